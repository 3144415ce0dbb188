"""Placing a gang's members in turn, the hardest first, and in one domain where they want that."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from berth.engine.cache import Assignment
from berth.engine.cluster_state import ClusterState
from berth.engine.diagnosis import Diagnosis
from berth.engine.placement.bounds import Bounds, held
from berth.engine.placement.job import MemberKind, in_rank_order
from berth.engine.trial import Placer, Trial
from berth.fit.columns import Floats, Integers, Mask
from berth.fit.gangs import TopologyGroup, groups_of
from berth.fit.table import Domains
from berth.model.pod import Pod
from berth.model.refusal import Reason
from berth.policies import DIRECTIONS, Policy

_MOST_PLACEMENTS = 2500
"""Over all of a gang's attempts, though it always gets two."""


class _Run(NamedTuple):
    """One way of trying."""

    trial: Trial
    place: Placer
    may_span: bool = True
    """A group that only prefers one domain may take several."""
    at_best: Mapping[MemberKind, Floats] | None = None
    """What each node would hold, if `place` may clear it."""


class Greedy:
    """The quick way to place a job. Its failure proves nothing."""

    def __init__(self, state: ClusterState, bounds: Bounds) -> None:
        self._state, self._job, self._bounds = state, bounds.job, bounds
        self._copies = dict(zip(self._job.kinds, bounds.copies(), strict=True))
        self._placed: list[Assignment] = []
        self._explains = False
        self.most_placed = 0
        self.refusals: tuple[Reason, ...] = ()
        """Why the member at which the best attempt ended found no node."""
        self.stuck: tuple[Pod, list[Assignment]] | None = None
        """That member, and the places of those before it."""
        self.crowded_out: str | None = None
        """The level at which no one domain had room, if that was the trouble."""

    def as_hinted(self, trial: Trial, preferred: Mapping[str, str]) -> list[Assignment] | None:
        """`preferred` has nodes by UID. A member that does not fit its own goes to the best."""

        def place(pod: Pod, only: Mask | None) -> Assignment | None:
            return self._state.find(pod, preferred.get(pod.uid), only)

        mark = trial.mark()
        if preferred and self._fill(trial, place, self._chosen, None):
            return list(self._placed)
        trial.roll_back(mark)
        return None

    def place(self, trial: Trial) -> list[Assignment] | None:
        state = self._state
        policies: list[Policy] = [state.policy]
        if len(self._job.kinds) > 1:
            policies += [policy for policy in reversed(DIRECTIONS) if policy != state.policy]
        policies = policies[: max(_MOST_PLACEMENTS // self._job.size, 2)]
        samples = (groups_of(kind.pods[0]) for kind in self._job.kinds)
        prefers = any(not group.topology.required for groups in samples for group in groups)
        for may_span in (False, True) if prefers and len(policies) > 1 else (True,):
            for policy in policies:
                if placed := self._run(_Run(trial, partial(self._best, policy), may_span)):
                    return placed
        return None

    def explain(self, trial: Trial) -> None:
        """For a gang that does not fit: see how far it gets, and why no further."""
        mark, self._explains = trial.mark(), True
        # Like members get as far in any order, and scoring is most of a large gang's time.
        kind, *others = self._job.kinds
        is_plain = self._job.tree and not (others or kind.pods[0].details)
        self._run(_Run(trial, self._first if is_plain else partial(self._best, self._state.policy)))
        trial.roll_back(mark)
        self._explains = False

    def by_making_room(self, trial: Trial, place: Placer) -> list[Assignment] | None:
        """For a `place` that may clear any node."""
        at_best = dict(zip(self._job.kinds, self._bounds.when_empty(), strict=True))
        if any(copies.sum() < kind.least for kind, copies in at_best.items()):
            return None
        return self._run(_Run(trial, place, at_best=at_best))

    @cached_property
    def hardest_first(self) -> list[MemberKind]:
        total = self._state.cluster.resources.total

        def ease(kind: MemberKind) -> tuple[float, float]:
            asked = kind.pods[0].demand.resources.items()
            size = max(amount / (total.get(name) or 1) for name, amount in asked)
            return float(np.count_nonzero(self._copies[kind])), -size

        return sorted(self._job.kinds, key=ease)

    def _best(self, policy: Policy, pod: Pod, only: Mask | None) -> Assignment | None:
        return self._state.search(pod, only).best(policy)

    def _first(self, pod: Pod, only: Mask | None) -> Assignment | None:
        search, by_name = self._state.search(pod, only), self._state.cluster.table.by_name
        columns = map(int, by_name[search.candidates()[by_name]])
        return next(filter(None, map(search.on, columns)), None)

    @cached_property
    def _chosen(self) -> list[Pod]:
        kinds = self.hardest_first
        return [pod for kind in kinds for pod in in_rank_order(kind.pods[: kind.chosen])]

    def _run(self, run: _Run) -> list[Assignment] | None:
        mark = run.trial.mark()
        if self._arrange(run, self._chosen, 0, None):
            return list(self._placed)
        run.trial.roll_back(mark)
        return None

    def _arrange(self, run: _Run, pods: list[Pod], depth: int, only: Mask | None) -> bool:
        """The pods share their first `depth` groups. Each of the next gets a domain in turn."""
        parts: dict[TopologyGroup, list[Pod]] = {}
        others: list[Pod] = []
        for pod in pods:
            inner = groups_of(pod)[depth:]
            (parts.setdefault(inner[0], []) if inner else others).append(pod)
        for group, members in parts.items():
            for nodes in self._domains(run, group, members, only):
                mark = run.trial.mark()
                if self._arrange(run, members, depth + 1, nodes):
                    break
                run.trial.roll_back(mark)
            else:
                is_whole = group.topology.required and len(members) == len(pods)
                self.crowded_out = group.topology.key if is_whole else None
                return False
        return self._fill(run.trial, run.place, others, only)

    def _domains(
        self, run: _Run, group: TopologyGroup, pods: list[Pod], only: Mask | None
    ) -> Iterator[Mask | None]:
        cluster, is_required = self._state.cluster, group.topology.required
        domains = cluster.network.domains(group.topology)
        if run.at_best and not is_required:  # It would wait longer for one domain.
            yield only
            return
        if (home := cluster.gangs.home(group)) is not None:
            yield home if only is None else home & only
        else:
            for domain in self._hopeful(run, domains, pods, only):
                yield (
                    domains.of_node == domain
                    if only is None
                    else only & (domains.of_node == domain)
                )
        has_none = is_required and not domains.labelled.any()  # The ledger then says why.
        if has_none or (run.may_span and not is_required):
            yield only

    def _hopeful(
        self, run: _Run, domains: Domains, pods: list[Pod], only: Mask | None
    ) -> list[int]:
        """The tightest comes first, to keep the large for large gangs.

        Where room has to be made, it is the one that may have it soonest, and then the roomiest.
        """
        bounds, size = self._bounds, len(domains.values)
        of_node = domains.of_node[bounds.columns] * (1 if only is None else only[bounds.columns])
        wanted = Counter(self._job.kind_of[pod.uid] for pod in pods)
        hopeful = np.arange(size) > 0
        for kind, count in wanted.items():
            is_whole, capacities = count == len(kind.pods), self._job.capacities
            slices = capacities[self._job.kinds.index(kind)].slices if is_whole else []
            left = self._left(kind, (run.at_best or self._copies)[kind])
            hopeful &= held(left, of_node, size, slices, bounds.columns) >= min(count, kind.least)
        kind, count = next(iter(wanted.items()))
        room = np.bincount(of_node, self._left(kind, self._copies[kind]), size)
        tried, names = np.flatnonzero(hopeful).tolist(), domains.values
        if not tried and self._explains:  # The roomiest shows what is lacking.
            inside = domains.of_node if only is None else domains.of_node[only]
            present = np.flatnonzero(np.bincount(inside)[1:]) + 1
            return sorted(present.tolist(), key=lambda it: (-room[it], names[it]))[:1]
        if not run.at_best:
            return sorted(tried, key=lambda it: (room[it], names[it]))
        starts = self._starts(kind, self._left(kind, run.at_best[kind]), count, of_node, size)
        return sorted(tried, key=lambda it: (starts[it], -room[it], names[it]))

    def _left(self, kind: MemberKind, copies: Floats) -> Floats:
        """Less those of the kind's earlier slices."""
        if not (kind.slices and self._placed):
            return copies
        table, kind_of = self._state.cluster.table, self._job.kind_of
        own = [table.columns[it.node] for it in self._placed if kind_of[it.pod.uid] is kind]
        left: Floats = copies - np.bincount(own, minlength=table.width)[self._bounds.columns]
        return np.maximum(left, 0)

    def _starts(
        self, kind: MemberKind, copies: Floats, wanted: int, of_node: Integers, size: int
    ) -> Floats:
        """For each domain, a time before which it cannot hold that many."""
        state, nodes = self._state, self._job.capacities[self._job.kinds.index(kind)].nodes
        times = state.timeline.bounds(state.quota.least_for(kind.pods[0]), state.now, nodes)
        times = np.where(self._copies[kind] > 0, state.now, times[self._bounds.columns])
        order = np.lexsort((times, of_node))
        totals, of_node = np.bincount(of_node, copies, size), of_node[order]
        enough = copies[order].cumsum() - (totals.cumsum() - totals)[of_node] >= wanted
        starts = np.full(size, np.inf)
        np.minimum.at(starts, of_node[enough], times[order][enough])
        return starts

    def _fill(self, trial: Trial, place: Placer, pods: list[Pod], only: Mask | None) -> bool:
        """A refused member gets another try after the others, as it may need one of them."""
        full: set[MemberKind] = set()

        def take(pod: Pod) -> bool:
            kind = self._job.kind_of[pod.uid]
            if kind in full or (assignment := place(pod, only)) is None:
                full.add(kind)
                return False
            trial.take(assignment)
            self._placed.append(assignment)
            trial.on_rollback(self._placed.pop)
            return True

        while len(refused := [pod for pod in pods if not take(pod)]) not in (0, len(pods)):
            pods = refused
            full.clear()
        for pod in refused:
            if not any(take(spare) for spare in self._stand_ins(pod, full)):
                self._note_failure(pod)
                return False
        return True

    def _stand_ins(self, pod: Pod, full: set[MemberKind]) -> Iterator[Pod]:
        own, any_role = self._job.kind_of[pod.uid], pod.uid not in self._job.selection.bound_to_role
        for spare in self._job.selection.spares:
            kind = self._job.kind_of[spare.uid]
            unused = kind not in full and spare.uid not in self._state.cache.assignments
            if unused and kind.groups == own.groups and (any_role or kind.role == own.role):
                yield spare

    def _note_failure(self, pod: Pod) -> None:
        if self._explains and (not self.refusals or len(self._placed) > self.most_placed):
            search = self._state.search(pod)
            search.all_fitting()
            self.most_placed, self.stuck = len(self._placed), (pod, list(self._placed))
            self.refusals = Diagnosis(self._state.cluster, search).reasons()
