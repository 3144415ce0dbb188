"""The admission webhook's certificate and registration."""

import trustme

from tests.support.control_plane import encoded, free_ports, path_of

_HOOK = {
    "name": "soak.example.com",
    "admissionReviewVersions": ["v1"],
    "sideEffects": "None",
    "failurePolicy": "Ignore",  # The replica that it points to may just have been killed.
    "timeoutSeconds": 2,
    "rules": [
        {"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}
    ],
}
_REGISTRATION = {
    "apiVersion": "admissionregistration.k8s.io/v1",
    "kind": "MutatingWebhookConfiguration",
    "metadata": {"name": "berth"},
}


class Webhook:
    def __init__(self, cluster):
        self._api, self._folder, authority = cluster.api, cluster.folder / "webhook", trustme.CA()
        self._folder.mkdir()
        issued = authority.issue_cert("127.0.0.1")
        issued.cert_chain_pems[0].write_to_path(self._folder / "tls.crt")
        issued.private_key_pem.write_to_path(self._folder / "tls.key")
        self._authority, self._port = encoded(authority.cert_pem.bytes()), None
        self._api.create(_REGISTRATION)

    def new_server(self):
        """A port, and the flags that make a replica serve there."""
        [port] = free_ports(1)
        listen = f"--webhook-listen=127.0.0.1:{port}"
        return port, (f"--webhook-tls={self._folder}", listen, "--webhook-cards")

    def point_to(self, port):
        """A Service would spread the reviews. Here the replica that is weighed gets them all."""
        if port != self._port:
            self._port = port
            client = {"url": f"https://127.0.0.1:{port}/mutate", "caBundle": self._authority}
            self._api.patch(
                path_of(_REGISTRATION), {"webhooks": [_HOOK | {"clientConfig": client}]}
            )
