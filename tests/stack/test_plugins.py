"""HAMi's NVIDIA plugin and the DRA example driver, under a real kubelet."""

import base64
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import claims, fake_nvml
from tests.support.binaries import minor_version
from tests.support.control_plane import path_of
from tests.support.device_plugin import SHARED, Plugins
from tests.support.installed import NO_AUTOSCALER, Installation
from tests.support.machines import machine
from tests.support.objects import pod
from tests.support.rig.kubelet import Kubelet, verdict_on, why_unavailable
from tests.support.rig.peers import device_plugin
from tests.support.scheduler import condition_of
from tests.support.shares import GPU, RECORD, REGISTER, card, gpu, share_pod
from tests.support.stack import PEERS, needs

pytestmark = pytest.mark.skipif(bool(why_unavailable()), reason=why_unavailable() or "")

DCU = "hygon.com/dcunum"
HERE = Path(__file__).parent
UNREADY = {"tolerations": [{"operator": "Exists"}], "terminationGracePeriodSeconds": 1}
HAMI_CONFIG = {
    "resourceCountName": GPU,
    "deviceSplitCount": 10,
    "deviceMemoryScaling": 1,
    "deviceCoreScaling": 1,
    "libCudaLogLevel": "1",
}


@pytest.fixture
def kubelet(stack):
    return stack.enter_context(Kubelet(stack.cluster, machine(cores=16), {}))


def run_nvidia_plugin(stack, kubelet, cards):
    """Its sockets' folder is fixed, and it writes to /tmp, so it sees a file system of its own."""
    folder, library = stack.folder, stack.folder / "libnvidia-ml.so.1"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, HERE / "plugin_nvml.c"], check=True)
    fake_nvml.write(folder / "cards", cards)
    (folder / "hami.yaml").write_text(json.dumps({"nvidia": HAMI_CONFIG}))
    kept = (folder, stack.cluster.folder, PEERS / "bin")
    stack.run(
        shutil.which("bwrap"),
        *("--die-with-parent", "--ro-bind", "/", "/", "--dev", "/dev"),
        *("--tmpfs", "/tmp", "--tmpfs", "/var/lib"),
        *(word for each in kept for word in ("--bind", each, each)),
        *("--bind", kubelet.root / "device-plugins", "/var/lib/kubelet/device-plugins"),
        *(PEERS / "bin/hami-nvidia", f"--config-file={folder}/hami.yaml"),
        "--device-discovery-strategy=nvml",
        NODE_NAME=kubelet.name,
        HOOK_PATH=folder,
        FAKE_GPUS=folder / "cards",
        LD_LIBRARY_PATH=folder,
        DP_DISABLE_HEALTHCHECKS="all",
    )


def given_by_nvidia(kubelet):
    """By pod UID, the bytes of the plugin's answers, from kubelet's checkpoint."""
    checkpoint = json.loads(
        (kubelet.root / "device-plugins/kubelet_internal_checkpoint").read_text()
    )
    entries = (it for it in checkpoint["Data"]["PodDeviceEntries"] if it["ResourceName"] == GPU)
    return {each["PodUID"]: base64.b64decode(each["AllocResp"]) for each in entries}


@needs("hami-nvidia")
def test_two_vendors_pods_get_their_own_shares_while_the_lock_is_contended(stack, kubelet, start):
    """The second vendor's plugin is a stand-in, which finds its pod by the lock as HAMi's do."""
    cards = [{"uuid": fake_nvml.uuid(n), "bus": n + 1} for n in range(2)]
    run_nvidia_plugin(stack, kubelet, cards)
    hygon, served = Plugins(stack.cluster), []

    def allocate(request):
        served.append(hygon._allocate(kubelet.name, "dcu", request.count(b"gpu-")))

    stack.enter_context(device_plugin(kubelet.root / "device-plugins", [[]] * 10, DCU, allocate))
    dcus = json.dumps([card("DCU-0", type="DCU-K100", index=0)])
    path = f"/api/v1/nodes/{kubelet.name}"
    stack.api.patch(path, {"metadata": {"annotations": {"hami.io/node-dcu-register": dcus}}})

    def registered():
        node = kubelet.node()
        offered = node["status"]["allocatable"]
        is_known = REGISTER in node["metadata"]["annotations"]
        return is_known and (offered.get(GPU), offered.get(DCU)) == ("20", "10") and node

    node = stack.until("both plugins to register", registered)
    sizes = {f"nvidia-{n}": 2000 + n for n in range(14)}
    pods = [share_pod(name, gpu(size), **UNREADY) for name, size in sizes.items()]
    of_dcu = {DCU: 1, "hygon.com/dcumem": 1000, "hygon.com/dcucores": 10}
    pods += [share_pod(f"hygon-{n}", of_dcu, **UNREADY) for n in range(8)]
    stack.api.create_all(sorted(pods, key=lambda each: each["metadata"]["name"][::-1]))
    scheduler = Installation(stack.cluster, start, "hami.enabled=true", NO_AUTOSCALER).start()

    def judged():
        found = {each["metadata"]["name"]: each for each in stack.pods()}
        return all(map(verdict_on, found.values())) and found

    found = stack.until("kubelet to judge every pod", judged)
    assert {verdict_on(each) for each in found.values()} == {"admitted"}
    assert sorted(name for name, _ in served) == [f"hygon-{n}" for n in range(8)]
    answers = given_by_nvidia(kubelet)
    for name, size in sizes.items():
        metadata = found[name]["metadata"]
        card_id = metadata["annotations"][RECORD].partition(",")[0]
        assert all(each.encode() in answers[metadata["uid"]] for each in (f"{size}m", card_id))
    stack.until("the lock to go", lambda: SHARED not in kubelet.node()["metadata"]["annotations"])
    assert not scheduler.logged('"warning"')
    if os.environ.get("RECORD"):
        registration = json.loads(node["metadata"]["annotations"][REGISTER])
        (HERE / "made/hami-registration.json").write_text(json.dumps(registration, indent=1))


@needs("dra-example")
@pytest.mark.skipif(minor_version() < 37, reason="fetched peer: Kubernetes 1.37")
def test_a_claim_is_prepared_and_unprepared_and_its_device_used_again(stack, kubelet, start):
    specs = stack.folder / "cdi"
    stack.controllers("resourceclaim-controller", "garbage-collector-controller")
    stack.run(
        "dra-example",
        *(f"--node-name={kubelet.name}", f"--cdi-root={specs}", "--num-devices=2"),
        f"--kubelet-registrar-directory-path={kubelet.root}/plugins_registry",
        f"--kubelet-plugins-directory-path={kubelet.root}/plugins",
    )
    selector = 'device.capacity["gpu.example.com"].memory.isGreaterThan(quantity("40Gi"))'
    template = claims.claim_template("two", claims.request("gpu", 2, selector))
    claims.create(stack.cluster, claims.device_class("gpu", "gpu.example.com"), template)
    Installation(stack.cluster, start, NO_AUTOSCALER).start()
    # The runtime has no pod network, and kubelet prepares nothing for a pod that waits for one.
    named = [{"name": "gpus", "resourceClaimTemplateName": "two"}]
    first, second = (pod(it, hostNetwork=True, resourceClaims=named, **UNREADY) for it in "ab")

    def prepared(owner):
        stored = stack.api.items("/apis/resource.k8s.io/v1/resourceclaims")
        uids = [it["metadata"]["uid"] for it in stored if it["metadata"]["name"].startswith(owner)]
        files = [each for each in specs.glob("*") if "common" not in each.name]
        return (
            len(files) == 1 and any(uid in files[0].name for uid in uids) and files[0].read_text()
        )

    for each in (first, second):
        each["spec"]["containers"][0]["resources"]["claims"] = [{"name": "gpus"}]
        stack.api.create(each)
        text = stack.until("the first claim to be prepared", lambda: prepared("a-"))
    assert "gpu-0" in text
    assert "gpu-1" in text
    waiting = stack.until("its verdict", lambda: condition_of(stack.api.get(path_of(second))))
    assert waiting["reason"] == "Unschedulable"
    stack.api.delete(path_of(first), grace=1)
    stack.until("the second to be prepared in its place", lambda: prepared("b-"))
    if os.environ.get("RECORD"):
        [written] = stack.api.items("/apis/resource.k8s.io/v1/resourceslices")
        (HERE / "made/dra-slice.json").write_text(json.dumps(written["spec"], indent=1))
    stack.api.delete(path_of(second), grace=1)
    stack.until("it to be unprepared", lambda: all("common" in it.name for it in specs.glob("*")))
