"""The fewest moves that can be found to make a waiting job fit. All of it happens in a trial."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import combinations, count, islice
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from berth.engine.cache import Assignment
from berth.engine.core import Engine
from berth.engine.diagnosis import Diagnosis
from berth.engine.queries.estimates import arrangement_of
from berth.engine.state import Task
from berth.engine.trial import Trial
from berth.fit.columns import Mask
from berth.model.cards import capacity_of
from berth.model.objects import Allotment
from berth.model.pod import Pod
from berth.queues.charges import amounts_of

MOST_JOBS = 50
MOST_TRIALS = 1_000
"""For one pod."""
MOST_SETS = 2_000
"""Of one size on one node. The sets of the largest pods come first."""


class Move(NamedTuple):
    """A running pod, and the node that it would go to."""

    pod: Pod
    to: str


class Proposal(NamedTuple):
    """The moves that make room for a job, and the places that the job then gets."""

    places: list[Assignment]
    moves: list[Move]


class _Target(NamedTuple):
    """A node that moves might clear."""

    column: int
    gaps: dict[str, int]
    movable: list[tuple[Assignment, dict[str, int]]]
    """With what each would free; the most useful first."""
    fewest: int


def proposals(engine: Engine, tasks: Iterable[Task]) -> list[Proposal]:
    """For the jobs in this order. Each counts on those before it, and no pod moves twice."""
    found: list[Proposal] = []
    hopeless, tried = set(), 0
    with Trial(engine.cache) as trial, engine.state.reservations.without_backfill():
        mover = _Mover(engine, trial)
        for task in tasks:
            if task.pod.uid in engine.cache.assignments or not (
                job := arrangement_of(engine, task)
            ):
                continue
            kind, arrangement = job
            if kind in hopeless:
                continue
            if (tried := tried + 1) > MOST_JOBS:
                break
            mark, before = trial.mark(), len(mover.moves)
            places = arrangement(trial, mover.place)
            if places and len(mover.moves) > before:
                found.append(Proposal(places, mover.moves[before:]))
            elif not (places and found):  # earlier moves may have made room for it too
                trial.roll_back(mark)
                hopeless.add(kind)
            else:
                found.append(Proposal(places, []))
    return found


class _Mover:
    def __init__(self, engine: Engine, trial: Trial) -> None:
        self._state, self._trial = engine.state, trial
        self._candidates = engine.evictions.candidates
        self.moves: list[Move] = []

    def place(self, pod: Pod, only: Mask | None) -> Assignment | None:
        """Sets of one pod are tried on every node, then sets of two, and so on."""
        state = self._state
        search = state.search(pod, only)
        if assignment := search.best(state.policy):
            return assignment
        nodes = Diagnosis(state.cluster, search).curable()
        targets = self._targets(pod, nodes if only is None else nodes & only)
        for column, leaving in islice(self._sets(targets), MOST_TRIALS):
            mark = self._trial.mark()
            if assignment := self._try(pod, column, leaving):
                return assignment
            self._trial.roll_back(mark)
        return None

    def _targets(self, pod: Pod, nodes: Mask) -> list[_Target]:
        state, targets = self._state, []
        need, table = state.quota.least_for(pod), state.cluster.table
        for name in table.named(nodes):
            offered = capacity_of(table.node(table.columns[name]))
            held = [(each, amounts_of(each.pod, each.grants)) for each in state.cache.on(name)]
            gaps = {
                resource: gap
                for resource, asked in need.items()
                if resource in offered
                if (gap := asked + sum(a.get(resource, 0) for _, a in held) - offered[resource]) > 0
            }
            movable = [(each, dict(amounts)) for each, amounts in held if self._may_move(each.pod)]
            movable.sort(key=lambda each: _usefulness(each[0].pod, each[1], gaps))
            fewest = max((_fewest(movable, *gap) for gap in gaps.items()), default=1)
            if fewest <= len(movable):
                targets.append(_Target(table.columns[name], gaps, movable, fewest))
        return targets

    def _may_move(self, pod: Pod) -> bool:
        """A gang would break, and some grants stay where they are."""
        ties = (each.ties_to_node(pod) for each in self._state.cluster.allocators)
        is_tied = pod.membership or pod.unmodelled or any(ties)
        is_ours = pod.node and pod.uid in self._state.applications.of_pod
        stays = is_tied or pod.terminating or pod.is_node_bound or pod.spared or pod.protected
        # The API server refuses to evict a pod that two budgets select.
        is_evictable = len(list(self._candidates.budgets_of(pod))) < 2
        return bool(is_ours) and not stays and is_evictable and self._within_budgets([pod])

    def _within_budgets(self, pods: list[Pod]) -> bool:
        candidates = self._candidates
        if not candidates.allowances:
            return True
        every = (*pods, *(move.pod for move in self.moves))
        spent = Counter(key for pod in every for key in candidates.budgets_of(pod))
        return all(number <= candidates.allowances[key] for key, number in spent.items())

    def _sets(self, targets: list[_Target]) -> Iterator[tuple[int, list[Assignment]]]:
        """The nodes take turns, so that one with many pods does not use up the trials."""
        for size in count(1):
            if not (targets := [target for target in targets if size <= len(target.movable)]):
                return
            turns = [self._sets_on(target, size) for target in targets if target.fewest <= size]
            for _ in range(MOST_TRIALS // 10):
                tried = [(each, found) for each in turns if (found := next(each, None))]
                turns = [each for each, _ in tried]
                yield from (found for _, found in tried)

    def _sets_on(self, target: _Target, size: int) -> Iterator[tuple[int, list[Assignment]]]:
        for chosen in islice(combinations(target.movable, size), MOST_SETS):
            enough = all(
                sum(amounts.get(name, 0) for _, amounts in chosen) >= gap
                for name, gap in target.gaps.items()
            )
            if enough and self._within_budgets([assignment.pod for assignment, _ in chosen]):
                yield target.column, [assignment for assignment, _ in chosen]

    def _try(self, pod: Pod, column: int, leaving: list[Assignment]) -> Assignment | None:
        state, trial = self._state, self._trial
        for each in leaving:
            trial.release(each.pod.uid)
        if (assignment := state.search(pod).on(column)) is None:
            return None
        trial.take(assignment)
        for each in leaving:
            details = tuple(d for d in each.pod.details if not isinstance(d, Allotment))
            remade = replace(each.pod, node=None, details=details)
            if (elsewhere := state.search(remade).best("pack")) is None:
                return None
            trial.take(elsewhere)
            self.moves.append(Move(each.pod, elsewhere.node))
            trial.on_rollback(self.moves.pop)
        trial.release(pod.uid)
        return assignment


def _usefulness(pod: Pod, frees: dict[str, int], gaps: dict[str, int]) -> tuple[object, ...]:
    """The most of the gaps; then one that a controller makes again; then the least."""
    closes = sum(min(frees.get(name, 0) / gap, 1) for name, gap in gaps.items())
    return -closes, pod.owner is None, pod.priority, sum(frees.values()), pod.full_name


def _fewest(movable: list[tuple[Assignment, dict[str, int]]], resource: str, gap: int) -> int:
    largest_first = sorted((amounts.get(resource, 0) for _, amounts in movable), reverse=True)
    return int(np.searchsorted(np.cumsum(largest_first, dtype=np.float64), gap)) + 1
