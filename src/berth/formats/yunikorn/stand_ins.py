"""The manifest of a stand-in: a pod that asks what a task group's member will, and never runs."""

from collections.abc import Iterable
from typing import Any

import msgspec

from berth.formats.kubernetes import schema
from berth.formats.kubernetes.names import digest
from berth.formats.yunikorn import task_groups
from berth.model.pod import Pod

LABEL = "berth/stand-in"
"""Its value is the owner's UID."""
SCHEDULER_SUFFIX = "-stand-in"

# These meet the strictest Pod Security Standard.
_POD_SECURITY = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
_CONTAINER_SECURITY = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}


def owner_of(pod: schema.Pod) -> str | None:
    """The UID of the pod that it stands in beside. None if it is no stand-in."""
    if pod.spec.node_name or not (pod.spec.scheduler_name or "").endswith(SCHEDULER_SUFFIX):
        return None
    return (pod.metadata.labels or {}).get(LABEL)


def names(owner: str, missing: Iterable[tuple[str, int]]) -> dict[str, str]:
    """Each stand-in's name, and its role. Every leader arrives at the same."""
    found: dict[str, str] = {}
    for role, count in missing:
        stem = digest(f"{owner} {role}".encode(), 12)
        found |= {f"stand-in-{stem}-{number}": role for number in range(count)}
    return found


def manifest(
    name: str, role: str, owner: Pod, declarer: schema.Pod, image: str
) -> dict[str, Any] | None:
    """None if `declarer` does not describe the role."""
    text = (declarer.metadata.annotations or {}).get(task_groups.TASK_GROUPS)
    try:
        groups = task_groups.read_task_groups(text or "")
    except task_groups.Malformed:
        return None
    if (group := next((each for each in groups if each.name == role), None)) is None:
        return None
    template = task_groups.placeholder(group, owner.namespace, owner.submission.application)
    container = {
        "name": "stand-in",
        "image": image or "pause",
        "resources": {"requests": group.min_resource, "limits": group.min_resource},
        "securityContext": _CONTAINER_SECURITY,
    }
    reference = {"apiVersion": "v1", "kind": "Pod", "name": owner.name, "uid": owner.uid}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "labels": {**(template.metadata.labels or {}), LABEL: owner.uid},
            # As its controller, so that no workload adopts it for its labels.
            "ownerReferences": [{**reference, "controller": True}],
        },
        "spec": {
            **msgspec.json.decode(msgspec.json.encode(template.spec)),
            "containers": [container],
            "schedulerName": owner.scheduler + SCHEDULER_SUFFIX,
            "priorityClassName": declarer.spec.priority_class_name,
            "automountServiceAccountToken": False,
            "securityContext": _POD_SECURITY,
        },
    }
