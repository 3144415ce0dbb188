"""Puts a generated cluster on an API server, which sets UIDs, priorities and statuses itself."""

from concurrent.futures import ThreadPoolExecutor

from tests.support.busy.running import NODE_CRITICAL
from tests.support.control_plane import path_of
from tests.support.installed import from_chart
from tests.support.objects import namespace

_FINALIZER = "resource.kubernetes.io/delete-protection"
"""Without it, the controller manager does not deallocate a claim."""


def install(api, items):
    """Pods are created oldest first, so their ages keep their order, to the second."""
    pods = [each for each in items if each["kind"] == "Pod"]
    pods.sort(key=lambda pod: pod["metadata"]["creationTimestamp"])
    others = [each for each in items if each["kind"] != "Pod"]
    api.create(from_chart("CustomResourceDefinition", "podGroups.installCRD=true"))
    wanted = {each["metadata"].get("namespace") for each in items} - {None}
    present = {each["metadata"]["name"] for each in api.items("/api/v1/namespaces")}
    api.create_all(map(namespace, wanted - present))
    priorities = {pod["spec"]["priority"] for pod in pods} - {NODE_CRITICAL}
    api.create_all(map(_priority_class, priorities))
    api.create_all(map(_protected, others))
    with ThreadPoolExecutor(8) as threads:
        uids = dict(threads.map(lambda pod: _create_pod(api, pod), pods))
        claims = filter(_is_allocated, others)
        list(threads.map(lambda claim: _allocate(api, claim, uids), claims))


def _class_name(priority):
    return "system-node-critical" if priority == NODE_CRITICAL else f"priority-{priority}"


def _priority_class(priority):
    kind = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
    return kind | {"metadata": {"name": _class_name(priority)}, "value": priority}


def _is_allocated(document):
    return document["kind"] == "ResourceClaim" and "status" in document


def _protected(document):
    if _is_allocated(document):
        return document | {"metadata": document["metadata"] | {"finalizers": [_FINALIZER]}}
    return document


def _create_pod(api, pod):
    """Returns its made-up UID, and its real one."""
    metadata = dict(pod["metadata"])
    made_up = metadata.pop("uid")
    del metadata["creationTimestamp"]
    spec = pod["spec"] | {"priorityClassName": _class_name(pod["spec"]["priority"])}
    created = api.create(pod | {"metadata": metadata, "spec": spec})
    if "nodeName" in spec:
        api.patch(f"{path_of(pod)}/status", {"status": pod["status"]})
    return made_up, created["metadata"]["uid"]


def _allocate(api, claim, uids):
    users = [user | {"uid": uids[user["uid"]]} for user in claim["status"]["reservedFor"]]
    api.patch(f"{path_of(claim)}/status", {"status": claim["status"] | {"reservedFor": users}})
