"""Topology-aware admission, for the pods of one pod set: the domains that Kueue has chosen, or
the constraints under which the engine is to find some."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice

from msgspec.structs import replace

from berth.formats.files.kueue.members import Member
from berth.formats.kueue.assignments import TopologyAssignment
from berth.formats.topology import constraints, ranks
from berth.formats.workloads.roles import MAX_REPLICAS
from berth.model.frozen import EMPTY
from berth.model.pod import Pod, rank_of
from berth.model.refusal import Refusal
from berth.model.selectors import Labels, Requirement, Selector
from berth.model.topology import ANY_TREE, PodSetTopology, joined
from berth.queues.kueue.admission import NOT_ADMITTED
from berth.queues.kueue.values import Flavor, PodSetAssignment, Setup, Workload

Pods = Mapping[int, Pod]
"""By their places among the plan's."""
_ONE_TOO_MANY = Refusal(NOT_ADMITTED, "the domains that Kueue has chosen have their pods already")


def flavors_with_trees(
    workload: Workload, given: Mapping[str, PodSetAssignment], setup: Setup
) -> dict[str, Flavor]:
    """By pod set. A leader that asks for nothing of such a flavor still goes with its workers."""
    found = {
        name: flavor
        for name, each in given.items()
        for flavor in filter(None, map(setup.flavors.get, each.flavors.values()))
        if flavor.levels
    }
    groups = {it.name: it.topology.group for it in workload.pod_sets if it.topology}
    of_group = {groups[name]: flavor for name, flavor in found.items() if groups.get(name)}
    return {name: of_group[group] for name, group in groups.items() if group in of_group} | found


def requested(
    pods: Pods, pod_set: str, request: PodSetTopology | None, flavor: Flavor
) -> Iterator[tuple[int, Pod]]:
    """Kueue counts only free room, on the nodes that have all the Topology's labels."""
    labelled = Selector(tuple(Requirement(level, "Exists") for level in flavor.levels))
    request, tree = request or PodSetTopology(), flavor.topology
    for rank, (place, pod) in enumerate(_in_rank_order(pods)):
        pod = _without_request(pod).within(labelled)
        member = pod.membership or constraints.siblings(pod, pod.owner)
        wide, narrow = request.of_all(pod_set, tree), request.of_slices(pod_set, rank, tree)
        member = replace(member, topology=joined(wide, member.topology, narrow), rank=rank)
        if constraints.gang_membership(pod) is None:
            member = replace(member, role=pod_set)
        yield place, replace(pod, membership=member, preempts=False)


def whereabouts(member: Member, node_labels: Mapping[str, Labels]) -> Mapping[str, str | None]:
    """Labels that tell the domain of a pod that Kueue has let go."""
    selector = (member.stored and member.stored.spec.node_selector) or EMPTY
    return {**node_labels.get(member.pod.node or "", EMPTY), **selector}


def assigned(
    pods: Pods, chosen: TopologyAssignment, settled: Iterable[Mapping[str, str | None]]
) -> Iterator[tuple[int, Pod]]:
    """In the order of their ranks, they take what the `settled` pods have left of the domains."""
    used = Counter(tuple(map(labels.get, chosen.levels)) for labels in settled)
    left = (
        Selector.of(dict(zip(chosen.levels, domain.values, strict=False)))
        for domain in islice(chosen, MAX_REPLICAS)
        for _ in range(domain.count - used[domain.values])
    )
    for place, pod in _in_rank_order(pods):
        if (selector := next(left, None)) is None:
            yield place, replace(pod, obstacles=(_ONE_TOO_MANY, *pod.obstacles), unmodelled=())
        else:
            yield place, _without_request(pod).within(selector)


def behind(ahead: Sequence[Pod], pods: Pods) -> dict[int, Pod]:
    """Of no higher priority than those `ahead`, and younger."""
    if not ahead:
        return dict(pods)
    priority = min(pod.priority for pod in ahead)
    created = math.nextafter(max(pod.created for pod in ahead), math.inf)
    return {
        place: replace(
            pod,
            priority=min(pod.priority, priority),
            created=max(pod.created, created),
            position=pod.position or (place + 1) * (created == math.inf),
        )
        for place, pod in pods.items()
    }


def _in_rank_order(pods: Pods) -> list[tuple[int, Pod]]:
    def rank(each: tuple[int, Pod]) -> float:
        known = rank_of(each[1]) if each[1].membership else ranks.rank_of(each[1].demand.labels)
        return math.inf if known is None else known

    return sorted(pods.items(), key=rank)


def _without_request(pod: Pod) -> Pod:
    """Without what its annotations had it ask before its flavor was known."""
    if (member := pod.membership) is None:
        return pod
    others = tuple(each for each in member.topology if each.tree != ANY_TREE)
    unmodelled = tuple(each for each in pod.unmodelled if each != constraints.NO_RANK)
    return replace(pod, membership=replace(member, topology=others), unmodelled=unmodelled)
