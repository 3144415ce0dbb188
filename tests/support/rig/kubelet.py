"""A real kubelet on a made-up machine, fenced off from the host. It judges pods, and runs none."""

import contextlib
import json
import os
import secrets
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.binaries import binary
from tests.support.control_plane import newer_features, path_of
from tests.support.machines import GPU, write_machine
from tests.support.processes import Child, wait_for
from tests.support.rig.peers import device_plugin, idle_runtime

CGROUPS = Path("/sys/fs/cgroup")

_FENCED = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "enableServer": False,
    "address": "127.0.0.1",
    "readOnlyPort": 0,
    "healthzPort": 0,
    "authentication": {"webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "cgroupDriver": "cgroupfs",
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "protectKernelDefaults": True,  # It refuses to start, rather than write a sysctl.
    "makeIPTablesUtilChains": False,
    "failSwapOn": False,
    "failCgroupV1": False,
    "featureGates": newer_features(),
    "oomScoreAdj": 0,
    "evictionHard": {"memory.available": "0%"},  # This replaces every default threshold.
    "imageGCHighThresholdPercent": 100,
    "localStorageCapacityIsolation": False,
    "volumePluginDir": "/var/lib/kubelet/volume-plugins",
    "resolvConf": "",
    "cpuManagerReconcilePeriod": "200ms",
    "nodeStatusUpdateFrequency": "1s",
    "kubeAPIQPS": 500,
    "kubeAPIBurst": 500,
}

STATIC_MEMORY = {
    "memoryManagerPolicy": "Static",
    "kubeReserved": {"memory": "256Mi"},
    "reservedMemory": [{"numaNode": 0, "limits": {"memory": "256Mi"}}],
}


def why_unavailable():
    if sys.platform != "linux" or os.geteuid() or not os.access(CGROUPS / "cpuset/tasks", os.W_OK):
        return "kernel feature: a real kubelet needs root and cgroup v1"
    return None


class Kubelet:
    """`rows` is a machine, `config` a KubeletConfiguration, `gpus` each one's NUMA nodes."""

    def __init__(self, cluster, rows, config, gpus=()):
        self.cluster, self.name = cluster, f"n{secrets.token_hex(4)}"
        self._rows, self._config, self._gpus = rows, config, gpus

    def __enter__(self):
        if reason := why_unavailable():
            raise RuntimeError(reason)
        with contextlib.ExitStack() as stack:
            # Not under pytest's own folder: the path of a socket must be short.
            self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="rig")))
            self.root, self.config = self.folder / "kubelet", self.folder / "kubelet.json"
            self.log = self.cluster.folder / f"kubelet-{self.name}.log"
            write_machine(self._rows, self.folder)
            endpoint = {"containerRuntimeEndpoint": f"unix://{self.folder}/runtime.sock"}
            self.config.write_text(json.dumps(_FENCED | endpoint | self._config))
            stack.enter_context(idle_runtime(self.folder / "runtime.sock"))
            script = Path(__file__).with_name("node.sh")
            arguments = binary("kubelet"), self.folder, self.name, self.cluster.kubeconfig
            self.process = subprocess.Popen(
                ["bash", script, *arguments],
                stdin=subprocess.PIPE,
                stdout=stack.enter_context(self.log.open("w")),
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
            stack.enter_context(self.process)  # Leaving it closes the pipe, and waits.
            self._wait_for("start", lambda: (self.root / "device-plugins/kubelet.sock").exists())
            if self._gpus:
                stack.enter_context(device_plugin(self.root / "device-plugins", self._gpus))
            self._wait_for("register", self._is_registered)
            self._running = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._running.close()

    def node(self):
        return self.cluster.api.find(f"/api/v1/nodes/{self.name}")

    def agent(self, *flags, kubeconfig=None):
        """A real `berth agent` for this node."""
        command = [sys.executable, "-m", "berth", "agent", f"--node={self.name}", *flags]
        command += [f"--kubelet-root={self.root}", f"--kubelet-config={self.config}"]
        command += [f"--sysfs={self.folder}/sys"]
        command += [f"--kubeconfig={kubeconfig or self.cluster.kubeconfig}"]
        return Child(command, self.cluster.folder / f"agent-{self.name}.log")

    def annotations(self):
        annotations = self.node()["metadata"].get("annotations", {})
        return {key: json.loads(text) for key, text in annotations.items() if "berth/" in key}

    def wait_for_report(self):
        return self._wait_for("be reported", self.annotations)

    def judge(self, pod):
        """Bind a new pod here, and return it once kubelet has admitted or rejected it."""
        spec = {"nodeName": self.name, "terminationGracePeriodSeconds": 1}
        self.cluster.api.create(pod | {"spec": pod["spec"] | spec})

        def judged():
            stored = self.cluster.api.get(path_of(pod))
            return verdict_on(stored) and stored

        return self._wait_for("judge a pod", judged)

    def remove(self, pod):
        """Kubelet learns of this before any pod that is bound later."""
        self.cluster.api.delete(path_of(pod))

    def _is_registered(self):
        """Without a pod network the node never becomes Ready."""
        node = self.node()
        gpus = node and node["status"].get("allocatable", {}).get(GPU, "0")
        return gpus == str(len(self._gpus)) and (self.root / "pod-resources/kubelet.sock").exists()

    def _wait_for(self, what, probe):
        def running_probe():
            assert self.process.poll() is None, self.log.read_text()[-2000:]
            return probe()

        return wait_for(f"kubelet to {what}", running_probe, timeout=120)


def verdict_on(pod):
    """`admitted`, or kubelet's reason; None while it has not answered."""
    status = pod["status"]
    if status["phase"] == "Failed":
        return status.get("reason", "admitted")
    return "admitted" if "containerStatuses" in status else None
