"""A throwaway control plane on loopback: real etcd and kube-apiserver, with no kubelets.

Tests get a shared, empty one from the `cluster` fixture. Others use `with ControlPlane(folder)`.
"""

import base64
import contextlib
import itertools
import json
import secrets
import socket
from concurrent.futures import ThreadPoolExecutor

import trustme
import urllib3

from tests.support.binaries import binary, minor_version
from tests.support.processes import Child, wait_for

_CONNECTIONS = 8
_ETCD_TRANSACTION_LIMIT = 128
_DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"

_NEWER = {
    35: ("v1alpha1", "GangScheduling NodeDeclaredFeatures RestartAllContainersOnContainerExits"),
    37: ("v1beta1", "DRAListTypeAttributes DRANodeAllocatableResources"),
}
"""By minor version: that of its PodGroups or Workloads, and features that it leaves off."""


def newer_features():
    """The gates with which the tests run on the Kubernetes that they were given."""
    if minor_version() not in _NEWER:
        return {}
    names = f"GenericWorkload TaintTolerationComparisonOperators {_NEWER[minor_version()][1]}"
    return dict.fromkeys(names.split(), True)


def _gates():
    return [f"--feature-gates={name}=true" for name in newer_features()]


class Rejected(Exception):
    def __init__(self, status, text):
        super().__init__(f"{status}: {text}")
        self.status = status


class Api:
    """A small synchronous client, which shares no code with the one under test."""

    def __init__(self, url, authority, token):
        self._url, self._token = url, token
        self._pool = urllib3.PoolManager(
            ca_certs=authority, maxsize=_CONNECTIONS, retries=False, timeout=60
        )

    def request(self, method, path, body=None, content_type="application/json"):
        reply = self._pool.request(
            method,
            self._url + path,
            body=None if body is None else json.dumps(body),
            headers={"Authorization": f"Bearer {self._token}", "Content-Type": content_type},
        )
        if reply.status >= 400:
            raise Rejected(reply.status, reply.data.decode())
        return reply.json() if "json" in reply.headers["Content-Type"] else reply.data.decode()

    def get(self, path):
        return self.request("GET", path)

    def find(self, path):
        """The object, or None while it or the server is not there."""
        with contextlib.suppress(Rejected, urllib3.exceptions.HTTPError):
            return self.get(path)

    def items(self, path):
        return self.get(path)["items"]

    def create(self, document):
        """The server learns of a new kind or class only after storing it, so this waits for it."""

        def attempt():
            try:
                return self.request("POST", _collection(document), document)
            except Rejected as rejection:
                needed = _needed_by(document, rejection)
                if not (needed and self.find(needed)):
                    raise

        created = wait_for(f"the server to take a {document['kind']}", attempt)
        if document["kind"] == "CustomResourceDefinition":
            wait_for("the kind to be served", lambda: self.serves(created["metadata"]["name"]))
        return created

    def serves(self, definition):
        """Whether discovery lists the kind whose definition has this name, and it can be read."""
        plural, _, group = definition.partition(".")
        for version in (self.find(f"/apis/{group}") or {}).get("versions", ()):
            root = f"/apis/{version['groupVersion']}"
            if plural in (each["name"] for each in (self.find(root) or {}).get("resources", ())):
                return self.find(f"{root}/{plural}") is not None
        return False

    def create_all(self, documents):
        """Create concurrently, so in no fixed order."""
        with ThreadPoolExecutor(_CONNECTIONS) as pool:
            return list(pool.map(self.create, documents))

    def patch(self, path, patch):
        return self.request("PATCH", path, patch, "application/merge-patch+json")

    def delete(self, path, grace=0):
        """With any grace, a bound pod stays terminating: no kubelet will finish it."""
        query = f"gracePeriodSeconds={grace}&propagationPolicy=Background"
        return self.request("DELETE", f"{path}?{query}")

    def close(self):
        self._pool.clear()


def path_of(document):
    return f"{_collection(document)}/{document['metadata']['name']}"


def _collection(document):
    version, kind = document["apiVersion"], document["kind"].lower()
    root = "/api/v1" if version == "v1" else f"/apis/{version}"
    if namespace := document["metadata"].get("namespace"):
        root += f"/namespaces/{namespace}"
    if kind.endswith(("ty", "gy")):
        return f"{root}/{kind[:-1]}ies"
    return f"{root}/{kind}es" if kind.endswith("s") else f"{root}/{kind}s"


def _needed_by(document, rejection):
    """The path of what the server may not have learnt of yet."""
    if "no PriorityClass" in str(rejection):
        return f"/apis/scheduling.k8s.io/v1/priorityclasses/{document['spec']['priorityClassName']}"
    if rejection.status in (404, 405, 503):
        plural, group = _collection(document).split("/")[-1], document["apiVersion"].split("/")[0]
        return f"{_DEFINITIONS}/{plural}.{group}"
    return None


def free_ports(count):
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in held]


def encoded(data):
    return base64.b64encode(data).decode()


class ControlPlane:
    """`api` and `kubeconfig` have every right. `flags` go to kube-apiserver."""

    def __init__(self, folder, flags=()):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self._flags = folder, flags
        self.port, etcd_port, self._peer_port = free_ports(3)
        self.url, self._etcd_url = f"https://127.0.0.1:{self.port}", f"http://127.0.0.1:{etcd_port}"
        self.token = secrets.token_hex(16)
        (folder / "tokens.csv").write_text(f"{self.token},admin,admin,system:masters\n")

        self.authority, self.authority_file = trustme.CA(), folder / "ca.pem"
        self.authority.cert_pem.write_to_path(self.authority_file)
        self.certificate = self.authority.issue_cert(
            "127.0.0.1", "kubernetes.default", common_name="kube-apiserver"
        )
        self.certificate.private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
        trustme.CA().private_key_pem.write_to_path(folder / "accounts.key")

        self._serial = itertools.count()
        self.api = Api(self.url, self.authority_file, self.token)
        self.kubeconfig = self.write_kubeconfig()

    def __enter__(self):
        peer = f"http://127.0.0.1:{self._peer_port}"
        with contextlib.ExitStack() as self._running:
            etcd = self._start(
                "etcd",
                "--data-dir=etcd",
                "--unsafe-no-fsync",
                f"--listen-client-urls={self._etcd_url}",
                f"--advertise-client-urls={self._etcd_url}",
                f"--listen-peer-urls={peer}",
                f"--initial-advertise-peer-urls={peer}",
                f"--initial-cluster=default={peer}",
            )
            self.etcd = self._running.enter_context(etcd)
            self._running.callback(self.api.close)
            self.start_api_server()
            self._built_in = self._keys()
            self._running = self._running.pop_all()
        return self

    def __exit__(self, *_):
        self._running.close()

    def start_api_server(self):
        newer = [row for minor, row in _NEWER.items() if minor == minor_version()]
        server = self._start(
            "kube-apiserver",
            f"--etcd-servers={self._etcd_url}",
            f"--secure-port={self.port}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--tls-cert-file=server.pem",
            "--tls-private-key-file=server.pem",
            "--client-ca-file=ca.pem",
            "--kubelet-client-certificate=server.pem",
            "--kubelet-client-key=server.pem",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
            "--service-account-issuer=https://kubernetes.default",
            "--service-cluster-ip-range=10.96.0.0/24",
            # A webhook's Service then fails for want of endpoints, and no address is dialled.
            "--enable-aggregator-routing",
            # Both wait for controllers that do not run here.
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            *_gates(),
            *[f"--runtime-config=scheduling.k8s.io/{it}=true" for it, _ in newer],
            *self._flags,
        )
        self.api_server = self._running.enter_context(server)

        def ready():
            server.assert_running()
            return self.api.find("/readyz") and self.api.find("/api/v1/namespaces/default")

        wait_for("the API server", ready, timeout=180)

    def stop_api_server(self):
        """Kill it, as a crash would."""
        self.api_server.stop()
        self.api.close()

    def restart_api_server(self):
        """It forgets its history, so watches that resume from before now get 410."""
        self.stop_api_server()
        self.start_api_server()

    def compact(self):
        """Drop etcd's history. The API server's watch cache keeps its own until a restart."""
        revision = self.ask_etcd("range", key=encoded(b"/"))["header"]["revision"]
        self.ask_etcd("compaction", revision=revision, physical=True)

    def component(self, name, *flags):
        """Run `kube-scheduler` or `kube-controller-manager` for the length of a `with` block."""
        usual = [f"--kubeconfig={self.kubeconfig}", "--leader-elect=false", "--secure-port=0"]
        return self._start(name, *usual, *_gates(), *flags)

    def reset(self):
        """Remove whatever was created, straight from etcd: it is quick, and no finalizer waits."""
        if self.api_server.poll() is not None:
            self.start_api_server()
        kinds = [each["metadata"]["name"] for each in self.api.items(_DEFINITIONS)]
        doomed = [{"request_delete_range": {"key": key}} for key in self._keys() - self._built_in]
        for start in range(0, len(doomed), _ETCD_TRANSACTION_LIMIT):
            self.ask_etcd("txn", success=doomed[start : start + _ETCD_TRANSACTION_LIMIT])
        wait_for("custom kinds to go", lambda: not any(map(self.api.serves, kinds)))

    def write_kubeconfig(self, user=None, **cluster):
        """A new kubeconfig file. `user` and `cluster` hold fields of those two entries."""
        authority = encoded(self.authority.cert_pem.bytes())
        cluster = {"server": self.url, "certificate-authority-data": authority, **cluster}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": self.token} if user is None else user}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        }
        path = self.folder / f"kubeconfig-{next(self._serial)}"
        path.touch(mode=0o600)
        path.write_text(json.dumps(config))
        return path

    def client_certificate(self, user, group="system:masters"):
        """A certificate and its key, in PEM."""
        issued = self.authority.issue_cert(
            "client.invalid", common_name=user, organization_name=group
        )
        return issued.cert_chain_pems[0].bytes(), issued.private_key_pem.bytes()

    def account_token(self, namespace, name):
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token"
        day = {"expirationSeconds": 24 * 3600}  # The default hour would end within a soak.
        return self.api.request("POST", path, {"spec": day})["status"]["token"]

    def user_with(self, *rules):
        """A kubeconfig user that has only these cluster-wide RBAC rules, none of them empty."""
        name, rbac = f"user-{next(self._serial)}", "rbac.authorization.k8s.io"
        common = {"apiVersion": f"{rbac}/v1", "metadata": {"name": name}}
        self.api.create({**common, "kind": "ClusterRole", "rules": rules})
        role = {"apiGroup": rbac, "kind": "ClusterRole", "name": name}
        subjects = [{"kind": "User", "name": name}]
        self.api.create(
            {**common, "kind": "ClusterRoleBinding", "roleRef": role, "subjects": subjects}
        )
        verb, group, resource = (rules[0][key][0] for key in ("verbs", "apiGroups", "resources"))
        target = rules[0].get("resourceNames", [""])[0]
        wait_for("the role to apply", lambda: self.allows(name, verb, resource, group, name=target))
        certificate, key = self.client_certificate(name, group="tests")
        return {"client-certificate-data": encoded(certificate), "client-key-data": encoded(key)}

    def allows(self, user, verb, resource, group="", **where):
        """Whether RBAC lets `user` do that. `where` may hold a `namespace` and a `name`."""
        resource, _, subresource = resource.partition("/")
        asked = {"verb": verb, "group": group, "resource": resource, "subresource": subresource}
        review = {"spec": {"user": user, "resourceAttributes": {**asked, **where}}}
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        return self.api.request("POST", path, review)["status"]["allowed"]

    def _start(self, name, *flags):
        return Child([binary(name), *flags], self.folder / f"{name}.log", cwd=self.folder)

    def _keys(self):
        everything = {"key": encoded(b"/registry/"), "range_end": encoded(b"/registry0")}
        return {row["key"] for row in self.ask_etcd("range", **everything, keys_only=True)["kvs"]}

    def ask_etcd(self, verb, **body):
        reply = urllib3.request("POST", f"{self._etcd_url}/v3/kv/{verb}", json=body, timeout=60)
        assert reply.status == 200, reply.data
        return reply.json()
