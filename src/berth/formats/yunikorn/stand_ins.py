"""The manifest of a stand-in: a pod that asks for another's room, and never runs."""

from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec.structs import replace

from berth.formats.kubernetes import schema
from berth.formats.kubernetes.names import digest
from berth.formats.yunikorn import task_groups
from berth.model.fractions import WHOLE_GPU, Fraction
from berth.model.frozen import of_type
from berth.model.node import HOSTNAME_LABEL, NAMESPACE_NAME_LABEL
from berth.model.pod import Pod
from berth.model.resources import CPU, PODS

LABEL = "berth/stand-in"
"""Its value is the owner's UID."""
SCHEDULER_SUFFIX = "-stand-in"
ITSELF = ""
"""The role of the one that stands in for its owner."""

_NO_WORK = schema.PodAffinityTerm(
    HOSTNAME_LABEL,
    schema.LabelSelector(
        match_expressions=tuple(
            schema.LabelExpression(key, "DoesNotExist")
            for key in (LABEL, "pod-template-generation")
        )
    ),
    namespace_selector=schema.LabelSelector(
        match_expressions=(
            schema.LabelExpression(NAMESPACE_NAME_LABEL, "NotIn", ("kube-system",)),
            # Cluster Autoscaler also tries the selector on no labels at all, which NotIn passes.
            schema.LabelExpression(NAMESPACE_NAME_LABEL, "Exists"),
        )
    ),
)
"""Every pod but stand-ins, daemons and kube-system's. Kept from those, a stand-in fits only on an
unused node. So one is added for it, and no more if that does not serve its owner either."""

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


def _like(pod: Pod, written: schema.PodSpec) -> tuple[schema.PodTemplate, schema.ResourceList]:
    """It asks for whole cards, and has no labels, which others might select it by."""
    amounts = {name: amount for name, amount in pod.demand.resources.items() if name != PODS}
    if fraction := of_type(Fraction, pod.details):
        amounts[WHOLE_GPU] = fraction.devices
    affinity = written.affinity or schema.Affinity()
    apart = affinity.pod_anti_affinity or schema.PodAffinity()
    apart = schema.PodAffinity((*(apart.required or ()), _NO_WORK))
    spec = schema.PodSpec(
        node_selector=written.node_selector,
        affinity=replace(affinity, pod_anti_affinity=apart),
        tolerations=written.tolerations,
        topology_spread_constraints=written.topology_spread_constraints,
        resource_claims=written.resource_claims,
        volumes=tuple(each for each in written.volumes or () if each.persistent_volume_claim),
    )
    sizes = {name: f"{amount}m" if name == CPU else str(amount) for name, amount in amounts.items()}
    return schema.PodTemplate(schema.NO_METADATA, spec), dict(sizes)


def _member(
    role: str, owner: Pod, declarer: schema.Pod
) -> tuple[schema.PodTemplate, schema.ResourceList] | None:
    text = (declarer.metadata.annotations or {}).get(task_groups.TASK_GROUPS)
    try:
        groups = task_groups.read_task_groups(text or "")
    except task_groups.Malformed:
        return None
    if (group := next((each for each in groups if each.name == role), None)) is None:
        return None
    pod = task_groups.placeholder(group, owner.namespace, owner.submission.application)
    return schema.PodTemplate(pod.metadata, pod.spec), dict(group.min_resource or {})


def manifest(
    name: str, role: str, owner: Pod, declarer: schema.Pod, image: str
) -> dict[str, Any] | None:
    """None if `declarer` does not describe the role."""
    found = _like(owner, declarer.spec) if role == ITSELF else _member(role, owner, declarer)
    if found is None:
        return None
    template, amounts = found
    container = {
        "name": "stand-in",
        "image": image or "pause",
        "resources": {"requests": amounts, "limits": amounts},
        "securityContext": _CONTAINER_SECURITY,
    }
    reference = {"apiVersion": "v1", "kind": "Pod", "name": owner.name, "uid": owner.uid}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "labels": {
                **((template.metadata or schema.NO_METADATA).labels or {}),
                LABEL: owner.uid,
            },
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
