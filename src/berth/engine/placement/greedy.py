"""Placing a gang's members in turn, the hardest first, and in one domain where they want that."""

from collections.abc import Iterator, Mapping
from functools import cached_property, partial

import numpy as np

from berth.engine.cache import Assignment
from berth.engine.cluster_state import ClusterState
from berth.engine.diagnosis import Diagnosis
from berth.engine.placement.bounds import Bounds
from berth.engine.placement.job import MemberKind
from berth.engine.trial import Placer, Trial
from berth.fit.columns import Floats, Mask
from berth.fit.gangs import TopologyGroup
from berth.model.pod import Pod
from berth.model.refusal import Reason
from berth.policies import DIRECTIONS, Policy

_MOST_PLACEMENTS = 2500
"""Over all of a gang's attempts, though it always gets two."""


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
        self.crowded_out: str | None = None
        """The label of which no one value had room, if that was the trouble."""

    def place(self, trial: Trial, preferred: Mapping[str, str]) -> list[Assignment] | None:
        state = self._state
        if preferred and (
            placed := self._run(trial, partial(self._as_hinted, preferred), by_domain=False)
        ):
            return placed
        policies: list[Policy] = [state.policy]
        if len(self._job.kinds) > 1:
            policies += [policy for policy in reversed(DIRECTIONS) if policy != state.policy]
        policies = policies[: max(_MOST_PLACEMENTS // self._job.size, 2)]
        prefers = any(kind.group and not kind.group.topology.required for kind in self._job.kinds)
        for may_span in (False, True) if prefers and len(policies) > 1 else (True,):
            for policy in policies:
                if placed := self._run(trial, partial(self._best, policy), may_span=may_span):
                    return placed
        return None

    def explain(self, trial: Trial) -> None:
        """For a gang that does not fit: see how far it gets, and why no further."""
        mark, self._explains = trial.mark(), True
        self._run(trial, partial(self._best, self._state.policy))
        trial.roll_back(mark)
        self._explains = False

    def by_making_room(self, trial: Trial, place: Placer) -> list[Assignment] | None:
        """For a `place` that may clear any node."""
        resources, columns = self._state.cluster.resources, self._bounds.columns
        at_best = {}
        for kind, capacity in zip(self._job.kinds, self._job.capacities, strict=True):
            asked = kind.pods[0].demand.resources.items()
            counts = np.minimum.reduce([resources.allocatable(name) // n for name, n in asked])
            at_best[kind] = (counts * capacity.nodes)[columns].astype(np.float64)
        if any(copies.sum() < kind.least for kind, copies in at_best.items()):
            return None
        return self._run(trial, place, at_best=at_best)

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

    def _as_hinted(
        self, preferred: Mapping[str, str], pod: Pod, only: Mask | None
    ) -> Assignment | None:
        return self._state.find(pod, preferred.get(pod.uid), only)

    def _run(
        self,
        trial: Trial,
        place: Placer,
        *,
        by_domain: bool = True,
        may_span: bool = True,
        at_best: Mapping[MemberKind, Floats] | None = None,
    ) -> list[Assignment] | None:
        groups: dict[TopologyGroup | None, list[MemberKind]] = {}
        for kind in self.hardest_first:
            groups.setdefault(kind.group if by_domain else None, []).append(kind)
        start = trial.mark()
        for group in sorted(groups, key=lambda group: group is None):
            pods = [pod for kind in groups[group] for pod in kind.pods[: kind.chosen]]
            for only in self._domains(group, groups[group], at_best) if pods else [None]:
                mark, spans = trial.mark(), group and pods and only is None
                if (may_span or not spans) and self._fill(trial, place, pods, only):
                    break
                trial.roll_back(mark)
            else:
                self.crowded_out = group.topology.key if group and group.topology.required else None
                trial.roll_back(start)
                return None
        return list(self._placed)

    def _domains(
        self,
        group: TopologyGroup | None,
        kinds: list[MemberKind],
        at_best: Mapping[MemberKind, Floats] | None,
    ) -> Iterator[Mask | None]:
        """The tightest domain that may do comes first, to keep the large for large gangs.

        One that has to make room starts with the roomiest, to wait for the fewest pods.
        """
        cluster = self._state.cluster
        if group and (home := cluster.gangs.home(group)) is not None:
            yield home
        elif group:
            domains = cluster.table.domains[group.topology.key]
            total = partial(np.bincount, domains.of_node[self._bounds.columns])
            size = len(domains.values)
            room = total(self._copies[kinds[0]], size)
            hopeful = np.logical_and.reduce(
                [
                    total((at_best or self._copies)[kind], size) >= max(kind.least, 1)
                    for kind in kinds
                    if kind.least
                ]
                or [np.ones(size, dtype=np.bool_)]
            )
            sign = -1 if at_best else 1
            tried = np.flatnonzero(hopeful[1:]) + 1
            if (
                not len(tried) and size > 1 and self._explains
            ):  # The roomiest shows what is lacking.
                tried = np.flatnonzero(room[1:] == room[1:].max()) + 1
                tried = np.array([min(tried.tolist(), key=lambda d: domains.values[d] or "")])
            for domain in sorted(tried.tolist(), key=lambda d: (sign * room[d], domains.values[d])):
                yield domains.of_node == domain
            if size == 1 and group.topology.required:
                yield None
        if group is None or not group.topology.required:
            yield None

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
            if unused and kind.group == own.group and (any_role or kind.role == own.role):
                yield spare

    def _note_failure(self, pod: Pod) -> None:
        if self._explains and (not self.refusals or len(self._placed) > self.most_placed):
            search = self._state.search(pod)
            search.all_fitting()
            self.most_placed = len(self._placed)
            self.refusals = Diagnosis(self._state.cluster, search).reasons()
