"""What callers can learn: of a quota, only a real API server that shows its certificate."""

import json
import ssl

import pytest
import trustme
import urllib3

from tests.support.control_plane import ControlPlane, Rejected, encoded, free_ports
from tests.support.processes import wait_for
from tests.support.scheduler import Scheduler
from tests.support.shares import gpu, quota, share_pod

AUTHORITY, CLIENTS = trustme.CA(), trustme.CA()


@pytest.fixture(scope="module")
def control_plane(tmp_path_factory):
    """It is configured as docs/guides/webhook.md says."""
    folder = tmp_path_factory.mktemp("callers")
    pem = folder / "client.pem"
    CLIENTS.issue_cert("api.invalid").private_key_and_cert_chain_pem.write_to_path(pem)
    user = {"name": "*", "user": {"client-certificate": str(pem), "client-key": str(pem)}}
    kubeconfig = folder / "webhooks.json"
    kubeconfig.write_text(json.dumps({"apiVersion": "v1", "kind": "Config", "users": [user]}))
    version = {"apiVersion": "apiserver.config.k8s.io/v1"}
    own = version | {"kind": "WebhookAdmissionConfiguration", "kubeConfigFile": str(kubeconfig)}
    plugins = [{"name": "MutatingAdmissionWebhook", "configuration": own}]
    admission = folder / "admission.json"
    admission.write_text(
        json.dumps(version | {"kind": "AdmissionConfiguration", "plugins": plugins})
    )
    with ControlPlane(folder, [f"--admission-control-config-file={admission}"]) as running:
        running.api.create(quota(gpumem=4000))
        yield running


@pytest.fixture
def cluster(control_plane):
    return control_plane


def issue(folder):
    issued = AUTHORITY.issue_cert("127.0.0.1")
    issued.cert_chain_pems[0].write_to_path(folder / "tls.crt")
    issued.private_key_pem.write_to_path(folder / "tls.key")


def request(method, url, **options):
    AUTHORITY.configure_trust(context := ssl.create_default_context())
    with urllib3.PoolManager(ssl_context=context, retries=False) as pool:
        return pool.request(method, url, **options)


def webhook(cluster, folder, port):
    issue(folder)
    flags = f"--webhook-tls={folder}", f"--webhook-listen=127.0.0.1:{port}", "--webhook-cards"
    return Scheduler(cluster, *flags)


def ask_directly(port, memory):
    asked = {"uid": "1", "kind": {"kind": "Pod"}, "userInfo": {}, "namespace": "default"}
    review = {"request": asked | {"object": share_pod("new", gpu(memory))}}
    return request("POST", f"https://127.0.0.1:{port}/mutate", json=review)


def test_by_default_no_answer_depends_on_a_quota(cluster, tmp_path):
    (port,) = free_ports(1)
    with webhook(cluster, tmp_path, port) as berth:
        wait_for("readiness", lambda: berth.get("/readyz").status == 200)
        within, beyond = (ask_directly(port, memory).json() for memory in (4000, 4001))
    assert within == beyond
    assert beyond["response"]["allowed"]


def test_an_authenticated_api_server_is_told_and_nobody_else_is_answered(cluster, tmp_path):
    (port,) = free_ports(1)
    CLIENTS.cert_pem.write_to_path(tmp_path / "client-ca.crt")
    address = {"url": f"https://127.0.0.1:{port}/mutate"}
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
    hook = {
        "name": "route.berth.test",
        "clientConfig": address | {"caBundle": encoded(AUTHORITY.cert_pem.bytes())},
        "rules": [rule | {"resources": ["pods"]}],
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    kind = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration"}
    cluster.api.create(kind | {"metadata": {"name": "berth"}, "webhooks": [hook]})

    def refusal():
        try:
            pods = "/api/v1/namespaces/default/pods?dryRun=All"
            cluster.api.request("POST", pods, share_pod("new", gpu(4001)))
        except Rejected as error:
            return str(error)
        return ""

    with webhook(cluster, tmp_path, port):
        wait_for("the refusal", lambda: "ResourceQuota has 4,000 left" in refusal())
        with pytest.raises(urllib3.exceptions.HTTPError):
            ask_directly(port, 4001)


def test_the_token_can_travel_over_tls(cluster, tmp_path):
    issue(tmp_path)
    (token := tmp_path / "token").write_text("secret")
    with Scheduler(cluster, f"--tls={tmp_path}", f"--token-file={token}") as berth:
        assert berth.url.startswith("https://")
        assert request("GET", f"{berth.url}/waiting").status == 401
        headers = {"Authorization": "Bearer secret"}
        assert request("GET", f"{berth.url}/waiting", headers=headers).status == 200
