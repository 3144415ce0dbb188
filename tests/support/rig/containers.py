"""A real kubelet that runs containers, with containerd and runc, inside `node.sh`'s fence.

Its pods get a network namespace with nothing in it, and its one image is the host's busybox.
"""

import contextlib
import hashlib
import io
import json
import os
import platform
import secrets
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

from tests.support.binaries import binary
from tests.support.control_plane import free_ports
from tests.support.machines import machine, write_machine
from tests.support.processes import wait_for
from tests.support.rig import kubelet

IMAGE = "rig.invalid/busybox:1"
NODE = "localhost"

_CONTAINERD = """\
version = 2
root = "{folder}/containerd"
state = "/run/containerd"
[grpc]
address = "{folder}/containerd.sock"
[plugins."io.containerd.internal.v1.opt"]
path = "/run/containerd-opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{image}"
stream_server_address = "127.0.0.1"
restrict_oom_score_adj = true
disable_apparmor = true
[plugins."io.containerd.grpc.v1.cri".containerd]
snapshotter = "native"
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "{folder}/cni"
conf_dir = "{folder}/cni"
[plugins."io.containerd.grpc.v1.cri".registry]
config_path = "{folder}/registries"
"""
_NO_NETWORK = """#!/bin/sh
echo '{"cniVersion": "0.3.1", "interfaces": [{"name": "eth0", "sandbox": "none"}],
"ips": [{"version": "4", "address": "127.0.0.2/8", "interface": 0}]}'
"""


def why_unavailable():
    missing = [name for name in ("containerd", "runc", "busybox") if not shutil.which(name)]
    if not missing and subprocess.run(["ldd", shutil.which("busybox")], capture_output=True).stdout:
        missing = ["a static busybox"]
    return kubelet.why_unavailable() or (missing and f"{', '.join(missing)} is not installed")


def _archive(files, links=()):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(data), 0o755
            archive.addfile(entry, io.BytesIO(data))
        for name in links:
            entry = tarfile.TarInfo(f"bin/{name}")
            entry.type, entry.linkname = tarfile.SYMTYPE, "busybox"
            archive.addfile(entry)
    return buffer.getvalue()


def _image():
    """It is also the sandbox's, so by default it sleeps."""
    program = Path(shutil.which("busybox")).read_bytes()
    layer = _archive(
        {"bin/busybox": program}, ["sh", "sleep", "cat", "echo", "env", "tail", "hostname"]
    )
    config = {
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
        "os": "linux",
        "config": {"Env": ["PATH=/bin"], "Cmd": ["sleep", "2147483647"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [IMAGE], "Layers": ["layer.tar"]}]
    described = {"config.json": config, "manifest.json": manifest}
    return _archive(
        {"layer.tar": layer} | {k: json.dumps(v).encode() for k, v in described.items()}
    )


def _write_files(folder, cluster, cpus):
    (port,) = free_ports(1)
    write_machine(machine(cores=cpus, threads=1), folder)
    (folder / "image.tar").write_bytes(_image())
    (folder / "containerd.toml").write_text(_CONTAINERD.format(folder=folder, image=IMAGE))
    (folder / "cni").mkdir()
    for name in ("loopback", "nothing"):
        (folder / "cni" / name).write_text(_NO_NETWORK)
        (folder / "cni" / name).chmod(0o755)
    network = {"cniVersion": "0.3.1", "name": "nothing", "type": "nothing"}
    (folder / "cni/nothing.conf").write_text(json.dumps(network))
    # Any pull goes to a closed port on loopback, and fails.
    (registry := folder / "registries/rig.invalid").mkdir(parents=True)
    (registry / "hosts.toml").write_text(f'server = "http://127.0.0.1:{free_ports(1)[0]}"')
    serving = {
        "containerRuntimeEndpoint": f"unix://{folder}/containerd.sock",
        "enableServer": True,
        "port": port,
        "authentication": {
            "anonymous": {"enabled": False},
            "webhook": {"enabled": False},
            "x509": {"clientCAFile": str(cluster.authority_file)},
        },
    }
    (folder / "kubelet.json").write_text(json.dumps(kubelet._FENCED | serving))


@contextlib.contextmanager
def container_node(cluster, cpus):
    """The node `NODE`, once it is ready. It claims so many CPUs, whatever the host has."""
    here = Path(__file__).parent
    log = cluster.folder / "kubelet-containers.log"
    with tempfile.TemporaryDirectory(prefix="rig") as name, log.open("w") as output:
        _write_files(folder := Path(name), cluster, cpus)
        arguments = here / "runtime.sh", folder, f"n{secrets.token_hex(4)}", cluster.kubeconfig
        env = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
        with subprocess.Popen(  # Leaving it closes the pipe, and waits.
            ["bash", here / "node.sh", *arguments],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            env=env | {"RIG_FOLDER": name, "RIG_KUBELET": str(binary("kubelet"))},
            start_new_session=True,
        ) as process:

            def is_ready():
                assert process.poll() is None, log.read_text()[-2000:]
                node = cluster.api.find(f"/api/v1/nodes/{NODE}") or {"status": {"conditions": []}}
                return ("Ready", "True") in [
                    (each["type"], each["status"]) for each in node["status"]["conditions"]
                ]

            wait_for("the node to be ready", is_ready, timeout=120)
            yield
