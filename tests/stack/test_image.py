"""The chart's command lines, run from the image as its pods would run them.

`IMAGE` names one that podman has, built from this tree's Dockerfile.
"""

import base64
import os
import subprocess
from pathlib import Path

import pytest
import urllib3

from tests.support import machines
from tests.support.installed import HOME, rendered, wait_for_bound
from tests.support.objects import namespace, node, pod
from tests.support.rig.kubelet import Kubelet
from tests.support.stack import needs

IMAGE = os.environ.get("IMAGE")
ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
RIGHTS = ("ServiceAccount", "Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding")

pytestmark = [needs(), pytest.mark.skipif(not IMAGE, reason="fetched peer: set IMAGE")]


@pytest.fixture
def chart(stack):
    documents = rendered("webhook.enabled=true", "agent.enabled=true")
    stack.api.create(namespace(HOME))
    stack.api.create_all(each for each in documents if each["kind"] in RIGHTS)
    return {(each["kind"], each["metadata"]["name"]): each for each in documents}


def folder_of(path, files, group):
    """As kubelet mounts a Secret for a pod with an `fsGroup`."""
    path.mkdir()
    for name, content in files.items():
        (path / name).write_bytes(content)
        (path / name).chmod(0o440)
        os.chown(path / name, 0, group)
    return path


def run_pod(stack, chart, spec, token, host_paths=None, *options):
    [container], security = spec["containers"], spec["securityContext"]
    assert container["securityContext"]["readOnlyRootFilesystem"]
    group, authority = security.get("fsGroup", 0), stack.cluster.authority.cert_pem.bytes()
    account = {"token": token.encode(), "ca.crt": authority, "namespace": HOME.encode()}
    mounts = {ACCOUNT: folder_of(stack.folder / "account", account, group)}
    sources = dict(host_paths or {})
    for volume in spec["volumes"]:
        if (name := volume["name"]) not in sources:
            secret = chart.get(("Secret", volume.get("secret", {}).get("secretName")), {})
            files = {key: base64.b64decode(it) for key, it in secret.get("data", {}).items()}
            sources[name] = folder_of(stack.folder / name, files, group)
    mounts |= {each["mountPath"]: sources[each["name"]] for each in container["volumeMounts"]}
    remove = "podman", "rm", "--force", "--time=0", container["name"]
    stack.callback(subprocess.run, remove, check=True)
    return stack.run(
        Path("/usr/bin/podman"),
        *(
            "run",
            f"--name={container['name']}",
            "--network=host",
            "--pull=never",
            "--ulimit=nofile=4096",
            "--ulimit=nproc=4096",
        ),
        *("--read-only", "--read-only-tmpfs=false", "--cap-drop=all"),
        *("--security-opt=no-new-privileges", f"--user={security['runAsUser']}:{group}"),
        *(f"--volume={source}:{target}:ro" for target, source in mounts.items()),
        "--env=KUBERNETES_SERVICE_HOST=127.0.0.1",
        f"--env=KUBERNETES_SERVICE_PORT={stack.cluster.port}",
        *(*options, IMAGE, *container["args"]),
    )


def test_the_scheduler_and_its_webhook(stack, chart):
    spec = chart["Deployment", "berth"]["spec"]["template"]["spec"]
    own_user = subprocess.check_output(["podman", "inspect", "--format={{.User}}", IMAGE])
    assert own_user.strip() == b"65532:65532"
    scheduler = run_pod(stack, chart, spec, stack.cluster.account_token(HOME, "berth"))
    stack.api.create_all([node("n1"), pod("p")])
    wait_for_bound(stack.cluster, "p")
    for path in ("healthz", "readyz", "metrics"):
        assert urllib3.request("GET", f"http://127.0.0.1:9080/{path}").status == 200
    token = {"Authorization": f"Bearer {(stack.folder / 'token/token').read_text()}"}
    assert b"<html" in urllib3.request("GET", "http://127.0.0.1:9080/", headers=token).data

    hooks = next(it for (kind, _), it in chart.items() if kind == "MutatingWebhookConfiguration")
    authority = base64.b64decode(hooks["webhooks"][0]["clientConfig"]["caBundle"]).decode()
    trust = {"ca_cert_data": authority, "server_hostname": f"berth.{HOME}.svc"}
    request = {"uid": "u", "operation": "CREATE", "namespace": "default", "object": pod("q")}
    request |= {"kind": {"group": "", "kind": "Pod"}, "userInfo": {"username": "ada"}}
    review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}
    with urllib3.HTTPSConnectionPool("127.0.0.1", 9443, **trust) as webhook:
        answer = webhook.request("POST", "/mutate", json=review).json()["response"]
    assert b"ada" in base64.b64decode(answer["patch"])

    subprocess.run(["podman", "stop", "scheduler"], check=True)
    assert scheduler.wait() == 0
    assert "Traceback" not in scheduler.log.read_text()


def test_the_agent(stack, chart):
    spec = chart["DaemonSet", "berth-agent"]["spec"]["template"]["spec"]
    kubelet = stack.enter_context(Kubelet(stack.cluster, machines.machine(), machines.static()))
    (kubelet.root / "config.yaml").write_text(kubelet.config.read_text())
    paths = {"kubelet": kubelet.root, "device-plugins": kubelet.root / "device-plugins"}
    run_pod(
        *(stack, chart, spec, stack.cluster.account_token(HOME, "berth-agent"), paths),
        f"--env=NODE_NAME={kubelet.name}",
        f"--volume={kubelet.folder}/sys/devices/system:/sys/devices/system:ro",
    )
    report = stack.until("its report", kubelet.annotations)
    assert report["berth/cpu-topology"]["kubelet"]["cpuManagerPolicy"] == "static"
