"""A job: the pods that must get room together."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from operator import or_

from msgspec.structs import replace

from berth.engine.cache import Assignment
from berth.engine.cluster_state import ClusterState
from berth.engine.diagnosis import Diagnosis
from berth.engine.pod_group import Selection
from berth.engine.room.reservations import ReservationRank
from berth.engine.search import Search, needs_of, needs_of_job
from berth.fit.capacity import Capacity, Order, SharedLimit
from berth.fit.columns import Mask
from berth.fit.gangs import TopologyGroup, gang_grant
from berth.fit.hints import Changed, QueueingHint
from berth.fit.ledger import Needs
from berth.model.pod import Pod, role_of
from berth.queues.charges import QuotaNeed


@dataclass(slots=True, eq=False)
class MemberKind:
    """Pods that can trade places."""

    needs: Needs
    quota: QuotaNeed | None
    standing: ReservationRank
    role: str
    group: TopologyGroup | None
    pods: list[Pod] = field(default_factory=list)
    """The spares last."""
    chosen: int = 0
    """How many of them are not spares."""
    least: int = 0
    """With fewer, the job cannot start."""


class Job:
    """Any `size` of its pods will do, if they meet `minima`. It is good until the cache changes."""

    def __init__(
        self,
        state: ClusterState,
        selection: Selection,
        *,
        with_quota: bool = True,
        stays_together: bool = False,
        evicts_nearby: bool = False,
    ) -> None:
        """If it `stays_together`, a preferred topology counts as if it were required.

        If it `evicts_nearby`, each member's victims are on its own node, as a lone pod's are.
        """
        self._state, self.selection = state, selection
        self._stays_together, self._evicts_nearby = stays_together, evicts_nearby
        chosen, spares, bound_to_role, _ = selection
        self.size = len(chosen)
        self.minima = Counter(role_of(pod) for pod in chosen if pod.uid in bound_to_role)
        self.kind_of: dict[str, MemberKind] = {}
        kinds: dict[Hashable, MemberKind] = {}
        pods = chosen + spares
        each_needs, standing = needs_of_job(state.cluster, pods), state.reservations.standing
        quotas = state.quota.needs_of_job(pods) if with_quota else [None] * len(pods)
        for at, (pod, needs, quota) in enumerate(zip(pods, each_needs, quotas, strict=True)):
            key = needs, quota, standing(pod), role_of(pod), _group(pod)
            kind = self.kind_of[pod.uid] = kinds.get(key) or kinds.setdefault(key, MemberKind(*key))
            kind.pods.append(pod)
            kind.chosen += at < self.size
        self.kinds = list(kinds.values())
        for kind in self.kinds:
            in_role = (
                sum(len(it.pods) for it in self.kinds if it.role == kind.role) if spares else 0
            )
            dispensable = min(len(spares), max(in_role - self.minima[kind.role], 0))
            kind.least = max(len(kind.pods) - dispensable, 0)

    @classmethod
    def of(cls, state: ClusterState, pods: Sequence[Pod]) -> "Job":
        """All of these."""
        return cls(state, Selection.of(pods))

    def afresh(self) -> "Job":
        """For the cache as it is now."""
        return Job(self._state, self.selection, stays_together=self._stays_together)

    def relaxed(self) -> "Job":
        """Without spread and affinity, by which a pod's leaving may make it fit worse."""
        chosen, spares = (list(map(_relaxed, pods)) for pods in self.selection[:2])
        return Job(self._state, self.selection._replace(chosen=chosen, spares=spares))

    def part(self, pods: Sequence[Pod]) -> "Job":
        """Some of its pods, for the cache as it is now, to be given victims node by node."""
        selection, topology = Selection.of(pods), self._stays_together
        return Job(self._state, selection, stays_together=topology, evicts_nearby=True)

    @property
    def depends_on_others(self) -> bool:
        """Whether a pod's leaving may undo the place of a member that has one."""
        return not self.is_one_pod and any(
            it.order is not Order.NONE or not it.monotone for it in self.capacities
        )

    def spread_of(self, places: Sequence[Assignment]) -> int:
        """How many more domains these take than its preferred topologies ask for."""
        cluster, used = self._state.cluster, dict[TopologyGroup, set[int]]()
        for place in places:
            if group := self.kind_of[place.pod.uid].group:
                domains = cluster.table.domains[group.topology.key].of_node
                if group not in used:
                    home = cluster.gangs.home(group)
                    used[group] = set(() if home is None else domains[home].tolist())
                used[group].add(int(domains[cluster.table.columns[place.node]]))
        return sum(len(each) - 1 for each in used.values())

    @property
    def is_one_pod(self) -> bool:
        return len(self.kind_of) == 1

    @property
    def nominated(self) -> dict[str, str]:
        """By UID, where an earlier run of the scheduler was making room."""
        return {pod.uid: pod.nominated for pod in self.selection.chosen if pod.nominated}

    @cached_property
    def shape(self) -> Hashable:
        """Jobs of one shape fit the same nodes, whatever their quota."""
        kinds = tuple((kind.needs, len(kind.pods), kind.role) for kind in self.kinds)
        return kinds, self.size, *self.minima.items()

    @cached_property
    def capacities(self) -> list[Capacity]:
        """For each kind."""
        cluster, capacities = self._state.cluster, []
        for kind in self.kinds:
            capacity = Capacity(
                cluster.table.occupied.copy(), self._evicts_nearby or self.is_one_pod
            )
            for ledger, need in kind.needs:
                ledger.capacity(need, capacity)
            if kind.quota:
                self._state.quota.capacity(kind.quota, capacity)
            if self._stays_together and kind.group and not kind.group.topology.required:
                cluster.gangs.capacity(kind.group, capacity)
            capacities.append(capacity)
        return capacities

    @cached_property
    def nodes(self) -> Mask:
        """Where any of its pods could fit if others left."""
        return reduce(or_, (capacity.nodes for capacity in self.capacities))

    @cached_property
    def scarce(self) -> dict[Hashable, SharedLimit]:
        """The shared limits that its pods could use up."""
        wanted: dict[Hashable, float] = {}
        scarce = {}
        for kind, capacity in zip(self.kinds, self.capacities, strict=True):
            for limit in capacity.shared:
                wanted[limit.key] = wanted.get(limit.key, 0) + len(kind.pods) * limit.amount
                if limit.domains is not None or wanted[limit.key] > limit.free[0]:
                    scarce[limit.key] = limit
        return scarce

    def hints(self, kinds: Sequence[MemberKind]) -> set[QueueingHint]:
        """The changes, but for freed room and quota, after which these kinds might fit better."""
        cluster, cache = self._state.cluster, self._state.cache
        hints: set[QueueingHint] = {Changed.NODE_ADDED, Changed.NODE_LABELS}
        for kind in kinds:
            for pod in kind.pods if kind.pods[0].details else kind.pods[:1]:
                for ledger, need in needs_of(cluster, pod):
                    hints.update(ledger.hints(need))
            for predicate in Diagnosis(
                cluster, Search(cache, kind.pods[0]).without_quota()
            ).predicates:
                hints.update(predicate.hints)
        return hints - {Changed.ROOM}


def _relaxed(pod: Pod) -> Pod:
    demand = pod.demand
    affinity = demand.pod_affinity and replace(demand.pod_affinity, required=())
    return replace(pod, demand=replace(demand, spread=(), pod_affinity=affinity))


def _group(pod: Pod) -> TopologyGroup | None:
    member = gang_grant(pod)
    return TopologyGroup(member.gang, member.topology) if member and member.topology else None
