"""Made-up Kubernetes objects, as plain mappings that the API server accepts."""

import time


def node(name, *, cpu="8", memory="32Gi", pods="110", resources=None, labels=None, **spec):
    """A ready node. No kubelet stands behind it, so its pods stay in phase Pending."""
    room = {"cpu": cpu, "memory": memory, "pods": pods, **(resources or {})}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name, **(labels or {})}},
        "spec": spec,
        "status": {
            "capacity": room,
            "allocatable": room,
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }


def pod(
    name, *, namespace="default", cpu="100m", memory="64Mi", resources=None, labels=None, **spec
):
    """A pod for Berth. `resources` are extended ones; other keywords are fields of its spec."""
    container = {
        "name": "main",
        "image": "none.invalid/pause",
        "resources": {"requests": {"cpu": cpu, "memory": memory}, "limits": resources or {}},
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": namespace, "labels": labels or {}},
        "spec": {"schedulerName": "berth", "containers": [container], **spec},
    }


def namespace(name, *, labels=None):
    return {
        "apiVersion": "v1",
        "kind": "Namespace",
        "metadata": {"name": name, "labels": labels or {}},
    }


def custom_kind(group, version, kind, scope="Namespaced", **more):
    """The definition of a kind that takes any fields. `more` go to its version."""
    plural = f"{kind.lower()}s".replace("gys", "gies")
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": f"{plural}.{group}",
            "annotations": {"api-approved.kubernetes.io": "unapproved"},  # For `*.k8s.io`.
        },
        "spec": {
            "group": group,
            "scope": scope,
            "names": {"kind": kind, "plural": plural},
            "versions": [
                {"name": version, "served": True, "storage": True, "schema": schema, **more}
            ],
        },
    }


def priority_class(name, value, **fields):
    head = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
    return {**head, "metadata": {"name": name}, "value": value, **fields}


def timestamp():
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


def finished(pod, phase="Succeeded"):
    """The status that a kubelet writes as the pod's containers end."""
    state = {"terminated": {"exitCode": int(phase == "Failed"), "finishedAt": timestamp()}}
    rest = {"state": state, "ready": False, "restartCount": 0, "imageID": ""}
    statuses = [{"name": it["name"], "image": "", **rest} for it in pod["spec"]["containers"]]
    return {"phase": phase, "containerStatuses": statuses}
