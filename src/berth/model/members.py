"""What a pod group decides for its members: their priority, and shared claims and domains."""

from collections.abc import Mapping

from msgspec.structs import replace

from berth.model.claims import PodClaim, PodClaims
from berth.model.frozen import Value
from berth.model.gangs import SYSTEM_CLASSES, Gang, PriorityClass
from berth.model.pod import Pod
from berth.model.topology import joined


def as_member(written: Pod, gang: Gang | None, classes: Mapping[str, PriorityClass]) -> Pod:
    """The same pod, if its group changes nothing."""
    if gang is None:
        return written
    pod = _ranked(written, gang, classes)
    if gang.settles:
        left = tuple(each for each in pod.unmodelled if not each.startswith(gang.settles))
        pod = replace(pod, unmodelled=left).within(gang.node_selector)
    if gang.claims:
        pod = replace(pod, details=tuple(_shared(each, gang) for each in pod.details))
    if gang.topology or gang.role_topology or gang.subgroups:
        pod = _constrained(pod, gang)
    return written if pod is written or pod == written else replace(pod, written=written)


def _ranked(pod: Pod, gang: Gang, classes: Mapping[str, PriorityClass]) -> Pod:
    if not gang.preempts:
        pod = replace(pod, preempts=False)
    if gang.protected:
        pod = replace(pod, protected=True)
    if gang.priority is not None:
        return replace(pod, priority=gang.priority)
    if named := classes.get(gang.priority_class) or SYSTEM_CLASSES.get(gang.priority_class):
        return replace(
            pod,
            priority=named.value,
            preempts=pod.preempts and named.preempts,
            spared=pod.spared or named.spared,
            protected=pod.protected or named.protected,
        )
    # Every cluster has classes. With none in sight, the group's may be above any preemptor's.
    return replace(pod, protected=True) if gang.priority_class and not classes else pod


def _constrained(pod: Pod, gang: Gang) -> Pod:
    if (member := pod.membership) is None:
        return pod
    inner, role = gang.role_topology.get(member.role, ()), member.role
    for subgroups in gang.subgroups:
        if name := subgroups.of(pod.demand.labels):
            inner += tuple(replace(each, group=name) for each in subgroups.topology)
            role = subgroups.name if subgroups.is_role else role
            break
    topology = joined(gang.topology, inner, member.topology)
    return replace(pod, membership=replace(member, role=role, topology=topology))


def _shared(detail: Value, gang: Gang) -> Value:
    """An entry that equals its group's stands for the group's one claim."""
    if not isinstance(detail, PodClaims):
        return detail
    made = {(each.entry, each.template): PodClaim(each.entry, each.claim) for each in gang.claims}
    shared = {key: each for key, each in made.items() if each.claim}
    return PodClaims(tuple(shared.get((it.entry, it.template), it) for it in detail.claims))
