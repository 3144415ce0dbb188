"""Which gang a pod is in, by any convention but task groups. The first that applies wins."""

import re

from berth.formats.dialects.naming import KAI_GROUP, VOLCANO_GROUPS
from berth.formats.gangs.conventions import (
    CHECKED_LEVELS,
    CHECKED_POD_SET,
    CHECKED_WORKLOAD,
    RESERVATION,
    Convention,
    checked_role,
)
from berth.formats.kubernetes import schema
from berth.formats.kubernetes.pods.owners import apparent_owner
from berth.formats.kubernetes.schema import first_of
from berth.formats.topology import constraints, pod_sets
from berth.formats.yunikorn.task_groups import PARAMETERS, TASK_GROUP_NAME, TASK_GROUPS
from berth.model.gangs import Gang, Membership

MIN_MEMBER = "scheduling.volcano.sh/group-min-member"
VOLCANO_TASK = "volcano.sh/task-spec"
KAI_MIN_MEMBER = "kai.scheduler/batch-min-member"

_VOLCANO_GROUP = tuple(("annotations", key) for key in VOLCANO_GROUPS)
_VOLCANO_ROLE = (("annotations", VOLCANO_TASK), ("labels", VOLCANO_TASK))
_COSCHEDULING_GROUP = "scheduling.x-k8s.io/pod-group"
_KAI_ROLE = "kai.scheduler/subgroup-name"
_KOORDINATOR_GROUP = (
    ("labels", "pod-group.scheduling.sigs.k8s.io"),
    ("labels", "pod-group.scheduling.sigs.k8s.io/name"),
    ("annotations", "gang.scheduling.koordinator.sh/name"),
)
_KOORDINATOR_SIZE = (
    ("labels", "pod-group.scheduling.sigs.k8s.io/min-available"),
    ("annotations", "gang.scheduling.koordinator.sh/min-available"),
)
_KUEUE_GROUP = pod_sets.KUEUE + "pod-group-name"
_KUEUE_SIZE = pod_sets.KUEUE + "pod-group-total-count"
_SIZE = re.compile(r"[1-9][0-9]{0,8}")

LABELS = frozenset((_COSCHEDULING_GROUP, *(key for _, key in _KOORDINATOR_GROUP)))
ANNOTATIONS = frozenset(
    (
        *(key for _, key in (*_VOLCANO_GROUP, *_KOORDINATOR_GROUP, *_KOORDINATOR_SIZE)),
        KAI_GROUP,
        *constraints.ANNOTATIONS,
        *(MIN_MEMBER, VOLCANO_TASK, _KUEUE_SIZE, RESERVATION),
        *(CHECKED_WORKLOAD, CHECKED_POD_SET, CHECKED_LEVELS),
        *(TASK_GROUPS, TASK_GROUP_NAME, PARAMETERS),
    )
)
"""A pod with none of these, and no group in its spec, is in no gang."""


def stated_size(metadata: schema.Metadata, annotation: str) -> int | None:
    text = (metadata.annotations or {}).get(annotation) or ""
    return int(text) if _SIZE.fullmatch(text) else None


def checked_gang(pod: schema.Pod) -> Membership | None:
    """The one that Berth's admission check holds room for. It goes before any other."""
    annotations, selector = pod.metadata.annotations or {}, pod.spec.node_selector or {}
    if not (attempt := annotations.get(CHECKED_WORKLOAD)):
        return None
    levels = filter(None, (annotations.get(CHECKED_LEVELS) or "").split(","))
    domain = (selector.get(level) or "" for level in levels)
    role = checked_role(annotations.get(CHECKED_POD_SET) or "", domain)
    return Membership(Convention.KUEUE.gang(attempt), role, optional=True)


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


def _kai(pod: schema.Pod) -> Membership | None:
    name = (pod.metadata.annotations or {}).get(KAI_GROUP)
    role = (pod.metadata.labels or {}).get(_KAI_ROLE) or ""
    return Membership(Convention.KAI.gang(name), role) if name else None


def _koordinator(pod: schema.Pod) -> Membership | None:
    """Without a minimum of its own, it waits for a PodGroup."""
    if not (name := first_of(pod.metadata, _KOORDINATOR_GROUP)):
        return None
    gang, size = Convention.KOORDINATOR.gang(name), first_of(pod.metadata, _KOORDINATOR_SIZE)
    return _self_described(pod, gang, int(size)) if _SIZE.fullmatch(size) else Membership(gang)


def _owned(pod: schema.Pod) -> Membership | None:
    size = stated_size(pod.metadata, MIN_MEMBER)
    if size and (owner := apparent_owner(pod.metadata)):
        return _self_described(pod, Convention.OWNER.gang(owner.kind, owner.name), size)
    return None


def _kueue(pod: schema.Pod) -> Membership | None:
    """Kueue's group of plain pods, where it asks for a topology that Kueue has not chosen."""
    name = (pod.metadata.labels or {}).get(_KUEUE_GROUP)
    size = stated_size(pod.metadata, _KUEUE_SIZE)
    if name and size and pod_sets.asks_for_domains(pod.metadata):
        return _self_described(pod, Convention.KUEUE.gang(name), size)
    return None


def _self_described(pod: schema.Pod, name: str, size: int) -> Membership:
    return Membership(name, declared=Gang(pod.namespace, name, size))


def named_gang(pod: schema.Pod) -> Membership | None:
    readers = _kubernetes, _coscheduling, _volcano, _kai, _koordinator, _owned, _kueue
    return next(filter(None, (read(pod) for read in readers)), None)
