"""The gang that a workload's pods form although they do not say so themselves.

Either its operator would make a PodGroup for it, or an annotation asks for a gang whose size only
the workload knows: Volcano's `group-min-member`, or Kueue's topology.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from berth.formats.gangs.conventions import Convention
from berth.formats.gangs.topology import asked_topology, topology, unmet_topology
from berth.formats.kubernetes import schema
from berth.formats.objects.members import MIN_MEMBER, stated_size
from berth.formats.workloads.roles import Role, Workload
from berth.model.gangs import Gang, Membership
from berth.model.pod import Pod


def implied_gangs(kind: str, workload: Workload, roles: Iterable[Role]) -> dict[str, Gang]:
    """By the `part` of the workload whose pods are its members."""
    if gang := workload.gang():
        return {"": gang}
    sizes, least = Counter[str](), stated_size(workload.metadata, MIN_MEMBER)
    asked = False
    for role in roles:
        sizes[role.part] += role.count
        if metadata := role.template.metadata:
            least = least or stated_size(metadata, MIN_MEMBER)
            asked = asked or asked_topology(metadata) is not None
    if least:
        name = Convention.OWNER.gang(kind, workload.name)
        return dict.fromkeys(sizes, Gang(workload.namespace, name, least))
    names = {part: Convention.OWNER.gang(kind, workload.name + part) for part in sizes if asked}
    return {part: Gang(workload.namespace, names[part], sizes[part] or 1) for part in names}


def enlist(
    gangs: dict[str, Gang], members: Sequence[tuple[Pod, Role | None]]
) -> tuple[list[Pod], list[Gang]]:
    """The pods as members, and their gangs. Pods join the gang that their siblings are in."""
    joined = {
        role.part: pod.membership for pod, role in members if role and pod.membership is not None
    }
    pods, formed = [], {}
    for pod, role in members:
        if role is None or pod.membership or role.part not in gangs:
            pods.append(pod)
            continue
        sibling, gang = joined.get(role.part), gangs[role.part]
        if sibling is None or sibling.declared is None:
            formed[role.part] = replace(gang, name=sibling.gang) if sibling else gang
        pods.append(_enlisted(pod, role, sibling or Membership(gang.name)))
    return pods, list(formed.values())


def _enlisted(pod: Pod, role: Role, like: Membership) -> Pod:
    metadata = replace(role.template.metadata or schema.NO_METADATA, labels=pod.demand.labels)
    wish = topology(metadata, pod.demand, role.task)
    met = unmet_topology(wish[0].key) if wish else None
    return replace(
        pod,
        membership=replace(like, role=role.task, topology=wish, noted=None),
        unmodelled=tuple(each for each in pod.unmodelled if each != met),
    )


def of_running(gangs: dict[str, Gang], members: Iterable[tuple[Pod, Role | None]]) -> list[Gang]:
    """The groups that bound pods name, as their operator will have made them."""
    named = {
        pod.membership.gang: gangs[role.part]
        for pod, role in members
        if pod.node
        and role
        and role.part in gangs
        and pod.membership
        and not pod.membership.declared
    }
    return [replace(gang, name=name) for name, gang in named.items()]
