"""A job: the pods that must get room together."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from operator import or_
from typing import NamedTuple

from msgspec.structs import replace

from berth.engine.cache import Assignment
from berth.engine.cluster_state import ClusterState
from berth.engine.diagnosis import Diagnosis
from berth.engine.pod_group import Selection
from berth.engine.room.reservations import ReservationRank
from berth.engine.search import Search, needs_of, needs_of_job
from berth.fit.capacity import Capacity, Colocation, Order, SharedLimit, Slices
from berth.fit.columns import Integers, Mask
from berth.fit.gangs import GangLedger, Groups, TopologyGroup, groups_of, required
from berth.fit.hints import Changed, QueueingHint
from berth.fit.ledger import Needs
from berth.fit.network import Tree
from berth.model.pod import Pod, rank_of, role_of
from berth.model.topology import TopologyConstraint
from berth.policies.preferences import uses_accelerators, wants_neighbours
from berth.queues.charges import QuotaNeed


class Slicing(NamedTuple):
    """Groups of one size that could trade places, each in a domain of one level."""

    level: TopologyConstraint
    size: int


@dataclass(slots=True, eq=False)
class MemberKind:
    """Pods that can trade places."""

    needs: Needs
    quota: QuotaNeed | None
    standing: ReservationRank
    role: str
    groups: Groups
    """Those that all its pods are in."""
    slices: tuple[Slicing, ...] = ()
    """Into which its pods fall, in their order; the largest first."""
    pods: list[Pod] = field(default_factory=list)
    """The spares last."""
    chosen: int = 0
    """How many of them are not spares."""
    least: int = 0
    """With fewer, the job cannot start."""

    @property
    def uses_accelerators(self) -> bool:
        return uses_accelerators(self.pods[0])


class Job:
    """Any `size` of its pods will do, if they meet `minima`. It is good until the cache changes."""

    def __init__(
        self,
        state: ClusterState,
        selection: Selection,
        *,
        with_quota: bool = True,
        stays_together: bool = False,
        within: Integers | None = None,
        evicts_nearby: bool = False,
    ) -> None:
        """If it `stays_together`, a preferred topology counts as if it were required.

        `within` has each node's domain, counted from 1, if all its pods are to share one.

        If it `evicts_nearby`, each member's victims are on its own node, as a lone pod's are.
        """
        self._state, self.selection = state, selection
        self._stays_together, self._within = stays_together, within
        self._evicts_nearby = evicts_nearby
        chosen, spares, bound_to_role, _ = selection
        self.size = len(chosen)
        # Roles matter only in choosing among spares.
        self.minima = Counter(role_of(it) for it in chosen if spares and it.uid in bound_to_role)
        kinds: dict[Hashable, MemberKind] = {}
        pods = chosen + spares
        each_needs, standing = needs_of_job(state.cluster, pods), state.reservations.standing
        quotas = state.quota.needs_of_job(pods) if with_quota else [None] * len(pods)
        for at, (pod, needs, quota) in enumerate(zip(pods, each_needs, quotas, strict=True)):
            key = needs, quota, standing(pod), role_of(pod) if spares else "", groups_of(pod)
            kind = kinds.get(key) or kinds.setdefault(key, MemberKind(*key))
            kind.pods.append(pod)
            kind.chosen += at < self.size
        self.kinds = list(kinds.values())
        if len(kinds) > 1 and not spares:
            self.kinds = _in_slices(state.cluster.gangs, self.kinds)
        self.kind_of = {pod.uid: kind for kind in self.kinds for pod in kind.pods}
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
        together, within = self._stays_together, self._within
        return Job(self._state, self.selection, stays_together=together, within=within)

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

    @cached_property
    def tree(self) -> Tree | None:
        """The levels of which it should span few domains; None if it has no such wish."""
        if self.is_one_pod or not any(wants_neighbours(kind.pods[0]) for kind in self.kinds):
            return None
        constraints = [it for kind in self.kinds for it in _constraints(kind)]
        tree = self._state.cluster.network.tree(constraints, self.nodes)
        return tree if constraints or tree.levels else None

    def spread_of(self, places: Sequence[Assignment]) -> list[int]:
        """The domains that its preferred topologies take too many; then its span at each level."""
        cluster, used = self._state.cluster, dict[TopologyGroup, set[int]]()
        columns = [cluster.table.columns[place.node] for place in places]
        for place, column in zip(places, columns, strict=True):
            for group in groups_of(place.pod):
                domains = cluster.network.domains(group.topology).of_node
                if group not in used:
                    home = cluster.gangs.home(group)
                    used[group] = set(() if home is None else domains[home].tolist())
                used[group].add(int(domains[column]))
        levels = self.tree.levels if self.tree else ()
        spans = (len(set(level.of_node[columns].tolist())) for level in levels)
        return [sum(len(each) - 1 for each in used.values()), *spans]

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
        kinds = tuple((kind.needs, len(kind.pods), kind.role, kind.slices) for kind in self.kinds)
        return kinds, self.size, *self.minima.items()

    @cached_property
    def capacities(self) -> list[Capacity]:
        """For each kind."""
        return list(map(self.capacity_now, self.kinds))

    def capacity_now(self, kind: MemberKind) -> Capacity:
        cluster = self._state.cluster
        capacity = Capacity(cluster.table.occupied.copy(), self._evicts_nearby or self.is_one_pod)
        if self._within is not None:
            capacity.colocations.append(Colocation("within", self._within))
        for ledger, need in kind.needs:
            is_all = self._stays_together and ledger is cluster.gangs
            ledger.capacity(kind.groups if is_all else need, capacity)
        if kind.quota:
            self._state.quota.capacity(kind.quota, capacity)
        for level, size in kind.slices:
            if level.required or self._stays_together:
                domains = cluster.network.domains(level)
                capacity.nodes &= domains.labelled
                capacity.slices.append(Slices(domains.of_node, size))
                capacity.depends_on_order(Order.ANYWHERE)
        return capacity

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


def in_rank_order(pods: Iterable[Pod]) -> list[Pod]:
    """A role of one pod, such as a master, comes first. Each group's pods are kept together."""
    pods = list(pods)
    sizes = Counter(map(role_of, pods))

    def position(pod: Pod) -> tuple[bool, str, float]:
        rank = rank_of(pod)
        return sizes[role_of(pod)] > 1, role_of(pod), math.inf if rank is None else rank

    pods.sort(key=position)
    first: dict[TopologyConstraint, int] = {}
    paths = {
        pod.uid: [first.setdefault(each, at) for each in pod.membership.topology] + [at]
        for at, pod in enumerate(pods)
        if pod.membership
    }
    return sorted(pods, key=lambda pod: paths.get(pod.uid, []))


def _constraints(kind: MemberKind) -> list[TopologyConstraint]:
    return [*(group.topology for group in kind.groups), *(it.level for it in kind.slices)]


def _in_slices(gangs: GangLedger, kinds: list[MemberKind]) -> list[MemberKind]:
    """Kinds that differ only in their smallest groups, which are theirs alone, become one."""
    sharing = Counter(group for kind in kinds for group in kind.groups)
    series: dict[Hashable, list[MemberKind]] = {}
    merged: dict[Hashable, MemberKind] = {}
    for kind in kinds:
        groups, slices = kind.groups, kind.slices
        while groups and sharing[groups[-1]] == 1 and groups[-1] not in gangs.on_nodes:
            slices = Slicing(replace(groups[-1].topology, group=""), len(kind.pods)), *slices
            groups = groups[:-1]
        needs = tuple((it, required(groups) if it is gangs else need) for it, need in kind.needs)
        fields = needs, kind.quota, kind.standing, kind.role, groups, slices
        key: Hashable = kind if groups == kind.groups else fields
        series.setdefault(key, []).append(kind)
        merged[key] = MemberKind(*fields) if key in merged else kind
    if len(series) == len(kinds):
        return kinds
    for key, alike in series.items():
        merged[key].pods = in_rank_order(pod for kind in alike for pod in kind.pods)
        merged[key].chosen = len(merged[key].pods)
    return _in_slices(gangs, list(merged.values()))
