"""All that a pod's own annotations and affinity ask of the network, as one list of constraints."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from berth.formats.gangs.conventions import Convention
from berth.formats.kubernetes import schema
from berth.formats.topology import exclusive, kai, leader_worker_sets, pod_sets, ranks, volcano
from berth.model.demand import Demand, PodAffinity, PodTerm
from berth.model.gangs import Gang, Membership
from berth.model.pod import Owner, Pod
from berth.model.refusal import Refusal
from berth.model.selectors import EVERYTHING
from berth.model.topology import Constraints, TopologyConstraint, joined

WORKLOAD_ANNOTATIONS = (*kai.WORKLOAD_ANNOTATIONS, *volcano.ANNOTATIONS)
"""On a workload, these are for all its pods."""
ANNOTATIONS = frozenset(
    (*WORKLOAD_ANNOTATIONS, *kai.SEGMENT_ANNOTATIONS, *pod_sets.ANNOTATIONS, *exclusive.KEY_LABELS)
)
"""A pod with none of these asks for no domain."""
QUALIFIERS = (pod_sets.ADMITTED, exclusive.BY_NODE_SELECTOR, *leader_worker_sets.ANNOTATIONS)
"""These are read only beside one of those."""
NO_RANK = "slices of pods whose ranks are not known"
INVALID = "InvalidTopology"


class Position(NamedTuple):
    """Where a pod stands in its workload."""

    pod_set: str = ""
    rank: int | None = None
    is_exact: bool = True
    """Otherwise the rank only puts the pods in order, and does not tell which share a slice."""
    inherited: Constraints = ()
    """From its Job, and from its ComputeDomain."""


class Asked(NamedTuple):
    """What a pod asks, and what is wrong with that."""

    topology: Constraints = ()
    is_stated: bool = False
    """It is more than pod affinity, which needs no gang to hold."""
    unmodelled: tuple[str, ...] = ()
    obstacles: tuple[Refusal, ...] = ()
    warnings: tuple[str, ...] = ()


def asked(metadata: schema.Metadata, demand: Demand, position: Position, gang: str = "") -> Asked:
    pod_set, rank, is_exact, inherited = position
    if ANNOTATIONS.isdisjoint(metadata.annotations or ()):
        return Asked(joined(inherited, _attractions(demand, inherited)), bool(inherited))
    annotations, rank = schema.strings(metadata.annotations), rank if is_exact else None
    warnings, obstacles = list[str](), list[Refusal]()
    wide = volcano.annotated(annotations, warnings)
    segment: Constraints | None = ()
    if gang.startswith(Convention.KAI):  # Its pod-grouper has put these in the PodGroup.
        inherited = tuple(each for each in inherited if each.across_gangs)
    else:
        wide += kai.annotated(annotations, "", warnings)
        segment = kai.segment(metadata, pod_set, rank, warnings)
    try:
        request = pod_sets.pending_request(metadata)
    except pod_sets.InvalidRequest as fault:
        request, obstacles = None, [refused_by_kueue(fault)]
    lacks_rank = segment is None or bool(request and request.slices and rank is None)
    wide += request.of_all(pod_set) if request else ()
    wide += inherited + exclusive.constraints(metadata)
    narrow = (request.of_slices(pod_set, rank) if request else ()) + (segment or ())
    return Asked(
        joined(wide, _attractions(demand, wide + narrow), narrow),
        bool(wide or narrow or lacks_rank),
        (NO_RANK,) * lacks_rank,
        tuple(obstacles),
        tuple(warnings),
    )


def of_job(metadata: schema.Metadata | None, name: str) -> Constraints:
    """What the annotations of a Job, perhaps one of a JobSet's, ask for its pods."""
    if metadata is None or ANNOTATIONS.isdisjoint(metadata.annotations or ()):
        return ()
    annotations = schema.strings(metadata.annotations)
    found = volcano.annotated(annotations, []) + kai.annotated(annotations, "", [])
    return tuple(replace(each, group=name) for each in found)


def invalid(cause: str) -> Refusal:
    return Refusal(INVALID, cause, final=True)


def refused_by_kueue(fault: object) -> Refusal:
    return invalid(f"Kueue would refuse it: {fault}")


def siblings(pod: Pod, owner: Owner | None) -> Membership:
    """For pods that form no gang. They start one by one, in a domain with room for the others."""
    owner = owner or Owner("Pod", pod.name)
    replica = pod.demand.labels.get(leader_worker_sets.GROUP_INDEX)
    name = Convention.SIBLINGS.gang(owner.kind, owner.name + f"-{replica}" * bool(replica))
    return Membership(name, declared=Gang(pod.namespace, name, 1, disruption="Single"))


def gang_membership(pod: Pod) -> Membership | None:
    """Unless it is only among `siblings`."""
    member = pod.membership
    return None if member is None or member.gang.startswith(Convention.SIBLINGS) else member


def cliques(pod: Pod) -> Constraints:
    """Those that its claims have given it."""
    return tuple(it for it in pod.membership.topology if it.across_gangs) if pod.membership else ()


def regrouped(pod: Pod, gang: Membership) -> Membership:
    """In another gang, with the role, rank and constraints that it has."""
    if own := pod.membership:
        return replace(gang, role=own.role, topology=own.topology, rank=own.rank)
    metadata = schema.Metadata(labels={**pod.demand.labels})
    return replace(gang, role=ranks.pod_set_of(metadata), rank=ranks.rank_of(pod.demand.labels))


def _attractions(demand: Demand, stated: Constraints) -> Constraints:
    """Every required affinity to its own kind. A preferred one counts only if it is alone."""
    if demand.pod_affinity is None:
        return ()
    found = tuple(_to_own_kind(demand.pod_affinity, demand))
    return tuple(each for each in found if each.required) or (() if stated else found[:1])


def _to_own_kind(affinity: PodAffinity, demand: Demand) -> Iterator[TopologyConstraint]:
    heaviest_first = sorted(affinity.preferred, key=lambda weighted: -weighted[0])
    preferred = [term for weight, term in heaviest_first if weight > 0]
    for terms, required in ((affinity.required, True), (preferred, False)):
        for term in terms:
            if _selects_own_kind(term, demand):
                yield TopologyConstraint(term.topology_key, required, str(term.pods.selector))


def _selects_own_kind(term: PodTerm, demand: Demand) -> bool:
    pods = term.pods
    at_home = demand.namespace in pods.namespaces or pods.namespace_selector == EVERYTHING
    return at_home and pods.selector.matches(demand.labels)
