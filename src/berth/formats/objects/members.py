"""Which gang a pod is in, by any convention but task groups. The first that applies wins."""

import re

from berth.formats.gangs import topology
from berth.formats.gangs.conventions import RESERVATION, Convention
from berth.formats.kubernetes import schema
from berth.formats.kubernetes.pods.owners import apparent_owner
from berth.formats.kubernetes.schema import first_of
from berth.formats.yunikorn.task_groups import PARAMETERS, TASK_GROUP_NAME, TASK_GROUPS
from berth.model.gangs import Gang, Membership

MIN_MEMBER = "scheduling.volcano.sh/group-min-member"
VOLCANO_TASK = "volcano.sh/task-spec"

_VOLCANO_GROUP = (
    ("annotations", "scheduling.k8s.io/group-name"),
    ("annotations", "scheduling.volcano.sh/group-name"),
)
_VOLCANO_ROLE = (("annotations", VOLCANO_TASK), ("labels", VOLCANO_TASK))
_COSCHEDULING_GROUP = "scheduling.x-k8s.io/pod-group"
_KUEUE_GROUP = topology.KUEUE + "pod-group-name"
_KUEUE_SIZE = topology.KUEUE + "pod-group-total-count"
_SIZE = re.compile(r"[1-9][0-9]{0,8}")

LABELS = frozenset({_COSCHEDULING_GROUP})
ANNOTATIONS = frozenset(
    (
        *(key for _, key in _VOLCANO_GROUP),
        *topology.ANNOTATIONS,
        *(MIN_MEMBER, VOLCANO_TASK, _KUEUE_SIZE, RESERVATION),
        *(TASK_GROUPS, TASK_GROUP_NAME, PARAMETERS),
    )
)
"""A pod with none of these, and no group in its spec, is in no gang."""


def stated_size(metadata: schema.Metadata, annotation: str) -> int | None:
    text = (metadata.annotations or {}).get(annotation) or ""
    return int(text) if _SIZE.fullmatch(text) else None


def _kubernetes(pod: schema.Pod) -> Membership | None:
    group, reference = pod.spec.scheduling_group, pod.spec.workload_ref
    if group and group.pod_group_name:
        return Membership(Convention.KUBERNETES.gang(group.pod_group_name))
    if reference:
        replica = [key] if (key := reference.pod_group_replica_key) else []
        names = reference.name or "", reference.pod_group or "", *replica
        return Membership(Convention.WORKLOAD.gang(*names))
    return None


def _coscheduling(pod: schema.Pod) -> Membership | None:
    name = (pod.metadata.labels or {}).get(_COSCHEDULING_GROUP)
    return Membership(Convention.COSCHEDULING.gang(name)) if name else None


def _volcano(pod: schema.Pod) -> Membership | None:
    name, role = first_of(pod.metadata, _VOLCANO_GROUP), first_of(pod.metadata, _VOLCANO_ROLE)
    return Membership(Convention.VOLCANO.gang(name), role) if name else None


def _owned(pod: schema.Pod) -> Membership | None:
    size = stated_size(pod.metadata, MIN_MEMBER)
    if size and (owner := apparent_owner(pod.metadata)):
        return _self_described(pod, Convention.OWNER.gang(owner.kind, owner.name), size)
    return None


def _kueue(pod: schema.Pod) -> Membership | None:
    """Kueue's group of plain pods, where it asks for a topology that Kueue has not chosen."""
    name = (pod.metadata.labels or {}).get(_KUEUE_GROUP)
    size = stated_size(pod.metadata, _KUEUE_SIZE)
    if name and size and topology.asked_topology(pod.metadata):
        return _self_described(pod, Convention.KUEUE.gang(name), size)
    return None


def _self_described(pod: schema.Pod, name: str, size: int) -> Membership:
    return Membership(name, declared=Gang(pod.namespace, name, size))


def named_gang(pod: schema.Pod) -> Membership | None:
    return _kubernetes(pod) or _coscheduling(pod) or _volcano(pod) or _owned(pod) or _kueue(pod)
