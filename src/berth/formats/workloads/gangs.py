"""The gang that a workload's pods form although they do not say so themselves, and their ranks.

Either its operator would make a PodGroup for it, or an annotation asks for a gang whose size only
the workload knows: Volcano's `group-min-member`, Kueue's topology, or exclusive placement.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import count

from msgspec.structs import replace

from berth.formats.dialects.naming import KAI_QUEUE, SCHEDULERS
from berth.formats.gangs.conventions import Convention
from berth.formats.kubernetes import schema
from berth.formats.objects.members import MIN_MEMBER, stated_size
from berth.formats.topology import constraints, pod_sets, ranks
from berth.formats.topology.constraints import Position, gang_membership
from berth.formats.workloads.roles import Role, Workload
from berth.model.dialects import Dialect
from berth.model.gangs import Gang, Membership
from berth.model.pod import Owner, Pod
from berth.model.refusal import Refusal

Members = Sequence[tuple[Pod, Role | None]]


class ImpliedGangs:
    """Those of one workload."""

    def __init__(self, kind: str, workload: Workload, roles: Iterable[Role]) -> None:
        self._workload, self._owner, self._roles = workload, Owner(kind, workload.name), list(roles)
        self.of_operator = workload.gang()
        templates = list(filter(None, (role.template.metadata for role in self._roles)))
        sizes = (stated_size(each, MIN_MEMBER) for each in (workload.metadata, *templates))
        self._least = next(filter(None, sizes), None)
        self._is_whole = any(map(pod_sets.asks_for_domains, templates))
        self.has_any = bool(self.of_operator or self._least or self._is_whole) or any(
            role.topology or not constraints.ANNOTATIONS.isdisjoint(_annotations(role))
            for role in self._roles
        )
        """If not, the pods may still name a gang, or claim a ComputeDomain's channel."""

    def enlist(self, members: Members, with_operator: bool) -> tuple[list[Pod], list[Gang]]:
        """The pods as members, and their gangs. Pods join the gang that their siblings are in."""
        gangs = [self._gang(role, with_operator) if role else None for _, role in members]
        joined = {role.part: own for pod, role in members if role and (own := gang_membership(pod))}
        sizes = Counter(
            gang.name
            for gang, (pod, _) in zip(gangs, members, strict=True)
            if gang and not pod.terminating
        )
        pods, formed, faults = [], {}, tuple(self._faults())
        for (pod, role), gang, position in zip(members, gangs, _positions(members), strict=True):
            if role is None:
                pods.append(pod)
                continue
            member = gang_membership(pod)
            if gang and not member:
                sibling = joined.get(role.part)
                member = replace(sibling or Membership(gang.name), role="", noted=None)
                if member.declared is None and member.gang not in formed:
                    minimum = gang.minimum or sizes[gang.name] or 1
                    formed[member.gang] = replace(gang, name=member.gang, minimum=minimum)
            pods.append(self._enlisted(pod, role, member, position, faults))
        return pods, list(formed.values())

    def of_running(self, members: Members) -> list[Gang]:
        """The groups that bound pods name, as their operator will have made them."""
        named = {
            pod.membership.gang: gang
            for pod, role in members
            if pod.node and role and pod.membership and not pod.membership.declared
            if (gang := self._gang(role, True))
        }
        sizes = Counter(pod.membership.gang for pod, _ in members if pod.membership)
        return [
            replace(gang, name=name, minimum=gang.minimum or sizes[name])
            for name, gang in named.items()
        ]

    def _gang(self, role: Role, with_operator: bool) -> Gang | None:
        """A minimum of 0 stands for all the members that it turns out to have."""
        if self.of_operator and with_operator:
            return replace(self.of_operator, name=self.of_operator.name + role.part)
        if self._least:
            name = self._owner.name
        elif self._is_whole:
            name = self._owner.name + role.part
        elif role.exclusive and not self._is_grouped_whole(role):
            name = role.exclusive
        else:
            return None
        name = Convention.OWNER.gang(self._owner.kind, name)
        return Gang(self._workload.namespace, name, self._least or 0)

    def _is_grouped_whole(self, role: Role) -> bool:
        """KAI's pod-grouper makes one gang of a JobSet, and a constraint on all of it needs one."""
        is_kais = SCHEDULERS.get(role.template.spec.scheduler_name or "") is Dialect.KAI
        is_constrained = constraints.of_job(role.template.metadata, "")
        return not role.part and bool(
            is_constrained or is_kais or KAI_QUEUE in self._workload.labels
        )

    def _faults(self) -> Iterator[Refusal]:
        """Its parts are alike, so the first speaks for all."""
        counts, requests = Counter[str](), {}
        for role in self._roles if self._is_whole else ():
            if role.part == self._roles[0].part:
                counts[role.pod_set] += role.count
                with suppress(pod_sets.InvalidRequest):  # Its pods say so themselves.
                    requests[role.pod_set] = pod_sets.pending_request(role.template.metadata)
        asked = {name: (counts[name], it) for name, it in requests.items() if it}
        return map(constraints.refused_by_kueue, pod_sets.faults(asked))

    def _enlisted(
        self,
        pod: Pod,
        role: Role,
        member: Membership | None,
        position: Position,
        faults: tuple[Refusal, ...],
    ) -> Pod:
        """The workload knows better than the pod alone what the pod asks."""
        metadata = replace(role.template.metadata or schema.NO_METADATA, labels=pod.demand.labels)
        if member and (member.role or member.optional):
            position = position._replace(pod_set=member.role)
        position = position._replace(inherited=constraints.cliques(pod) + role.topology)
        asked = constraints.asked(metadata, pod.demand, position, member.gang if member else "")
        if member is None and not asked.is_stated:
            return pod
        member = member or constraints.siblings(pod, self._owner)
        others = tuple(each for each in pod.unmodelled if each != constraints.NO_RANK)
        return replace(
            pod,
            membership=replace(
                member, role=position.pod_set, topology=asked.topology, rank=position.rank
            ),
            unmodelled=others + asked.unmodelled,
            obstacles=pod.obstacles if pod.node else pod.obstacles + faults,
        )


def _annotations(role: Role) -> Iterable[str]:
    return (role.template.metadata and role.template.metadata.annotations) or ()


def _positions(members: Members) -> list[Position]:
    """Pods without an index take the ranks that are left, in their order. Nobody knows which of
    those a bound one had."""
    pod_sets: defaultdict[tuple[str, str], dict[int, int | None]] = defaultdict(dict)
    names = {id(role): role for _, role in members if role}
    keys = {at: (role.part, role.pod_set) for at, role in names.items()}
    for at, (pod, role) in enumerate(members):
        if role:
            rank = ranks.rank_of(pod.demand.labels, role.stride)
            own = None if rank is None or rank < role.first_index else rank - role.first_index
            pod_sets[keys[id(role)]][at] = own
    positions = [Position()] * len(members)
    for (_, name), known in pod_sets.items():
        taken = set(known.values())
        left = (rank for rank in count() if rank not in taken)
        is_exact = not any(rank is None and members[at][0].node for at, rank in known.items())
        for at, rank in known.items():
            positions[at] = Position(name, next(left) if rank is None else rank, is_exact)
    return positions
