"""Workloads under Kubernetes' real controllers, on nodes whose kubelets are played here."""

import contextlib
import threading
import time

from tests.support.control_plane import Rejected, path_of
from tests.support.manifests import workload
from tests.support.objects import pod

GPU = "nvidia.com/gpu"
CONTROLLERS = "deployment", "replicaset", "statefulset", "job", "disruption"
_LONG_AGO = 3600
"""A pod's start is set back, so that it need not wait out its minimum run time."""


def movable(kind, name, replicas, gpus, annotations=None, labels=None):
    labels = {"app": name, **(labels or {})}
    metadata = {"labels": labels, "annotations": {"berth/movable": "true", **(annotations or {})}}
    template = {"metadata": metadata, "spec": pod(name, resources={GPU: str(gpus)})["spec"]}
    where = {"namespace": "default"}
    if kind == "Job":
        template["spec"]["restartPolicy"] = "Never"
        rules = [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]
        spec = {"parallelism": replicas, "backoffLimit": 0, "podFailurePolicy": {"rules": rules}}
        return workload("batch/v1", kind, name, where, {}, template=template, **spec)
    spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
    spec |= {"podManagementPolicy": "Parallel"} if kind == "StatefulSet" else {}
    return workload("apps/v1", kind, name, where, {"replicas": 0}, **spec)


def is_ready(stored):
    return stored["status"]["phase"] == "Running" and "deletionTimestamp" not in stored["metadata"]


@contextlib.contextmanager
def controllers_and_kubelets(cluster):
    """A bound pod is soon ready, and a deleted one soon gone."""
    stop, names = threading.Event(), ",".join(f"{each}-controller" for each in CONTROLLERS)

    def serve():
        while not stop.wait(0.25):
            for stored in cluster.api.items("/api/v1/pods"):
                with contextlib.suppress(Rejected):
                    _as_kubelet(cluster.api, stored | {"apiVersion": "v1", "kind": "Pod"})

    kubelets = threading.Thread(target=serve)
    with cluster.component("kube-controller-manager", f"--controllers={names}"):
        kubelets.start()
        try:
            yield
        finally:
            stop.set()
            kubelets.join()


def _as_kubelet(api, stored):
    path, own = path_of(stored), {"uid": stored["metadata"]["uid"]}
    if not stored["spec"].get("nodeName"):
        return
    if "deletionTimestamp" in stored["metadata"]:
        api.patch(f"{path}/status", {"metadata": own, "status": {"phase": "Failed"}})
        api.request("DELETE", path, {"gracePeriodSeconds": 0, "preconditions": own})
    elif stored["status"]["phase"] == "Pending":
        started = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() - _LONG_AGO))
        ready = [{"type": "Ready", "status": "True"}]
        status = {"phase": "Running", "startTime": started, "conditions": ready}
        api.patch(f"{path}/status", {"metadata": own, "status": status})
