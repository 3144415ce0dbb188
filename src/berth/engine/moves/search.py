"""The moves that lose least work, and after which the job and every moved pod have room."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from berth.engine.cache import Assignment
from berth.engine.moves.movable import Movable, MoveRules, replacement_of
from berth.engine.moves.sets import MOST_COMBINED, cheapest_sets, subsets
from berth.engine.placement.bounds import Bounds
from berth.engine.placement.job import Job
from berth.engine.placement.search import JobSearch
from berth.engine.pod_group import Selection
from berth.engine.preemption.evictions import Evictions
from berth.engine.progress import Progress
from berth.engine.search import needs_of
from berth.engine.state import EngineState
from berth.engine.trial import Trial
from berth.fit.columns import Mask
from berth.model.pod import Pod
from berth.policies import Frugal, Policy

MOST_STEPS = 600
"""For a job, besides eight for each of its pods. A step places a pod; three look at a node."""
_STEPS_FOR_ALL_SETS = 6000
_FEW_PODS = 64
"""In so small a cluster, a pod may also move to make room for another that moves."""
_MOST_ROUNDS = 12
"""Sets of which some pod then finds no room."""


class Move(NamedTuple):
    """A running pod, and the place of a pod that stands for its replacement."""

    pod: Pod
    place: Assignment


class Proposal(NamedTuple):
    """Moves, and the places that the job then gets."""

    places: list[Assignment]
    units: list[list[Move]]
    """Each is a lone pod's move, or those of a whole gang."""
    lost: float = 0.0
    """GPU seconds of work."""

    @property
    def moves(self) -> list[Move]:
        return [move for unit in self.units for move in unit]

    @property
    def named_places(self) -> list[Assignment]:
        """Without those of placeholders, which nobody knows, unless the job has no other pod."""
        return [it for it in self.places if not it.pod.is_placeholder] or self.places


class MoveSearch:
    """It leaves no trace, and is good only until the cache next changes."""

    def __init__(
        self,
        state: EngineState,
        evictions: Evictions,
        rules: MoveRules,
        selection: Selection | Mask,
    ) -> None:
        """For a job, or else for emptying some nodes."""
        self._state, occupied = state, state.cluster.table.occupied
        self._policy: Policy = state.policy
        self._only: Mask | None = None
        self._job: Job | None = None
        self._is_small = len(evictions.candidates.slots) <= _FEW_PODS
        if isinstance(selection, Selection):
            self._job = Job(state, selection)
            self._policy = state.policy if isinstance(state.policy, Frugal) else "pack"
            nodes = occupied if self._is_small else self._job.nodes
        else:
            nodes, self._only = selection, occupied & ~selection
        self.movable = Movable(state, evictions, rules, nodes)
        self._progress = Progress(may_wait=False, left=MOST_STEPS)
        self._homeless: int | None = None
        """The unit that found no room in the last trial."""

    @property
    def steps(self) -> int:
        return self._progress.steps

    def for_job(self) -> Proposal | None:
        job, movable = self._job, self.movable
        assert job is not None
        if not movable.usable.any():
            return None
        self._progress.left += 8 * job.size
        bounds = Bounds(self._state, job, movable.units.holders)
        if not bounds.suffice(movable.usable[movable.units.unit_of]):
            return None
        if self._is_small and np.count_nonzero(movable.usable) <= MOST_COMBINED:
            self._progress.left = _STEPS_FOR_ALL_SETS
            best = self._of_all_sets(bounds)
            if best or self._progress.left >= 0:
                return best
            self._progress.left = MOST_STEPS
        usable = movable.usable & self._may_fit_elsewhere(job)
        if not bounds.suffice(usable[movable.units.unit_of]):
            return None
        return self._for_one_pod(bounds, usable) if job.is_one_pod else self._for_gang(usable)

    def off_node(self, column: int, as_a_whole: bool) -> Proposal | None:
        """All that can leave the node; or, `as_a_whole`, all of its pods or none."""
        units, state = self.movable.units, self._state
        here = np.unique(units.unit_of[units.holders.column == column])
        here = here[self.movable.usable[here]]
        chosen: list[int] = []
        moved: list[list[Move]] = []
        with Trial(state.cache) as trial:
            for unit in sorted(
                here.tolist(), key=lambda it: units.assignments([it])[0].pod.created
            ):
                mark = trial.mark()
                if self.movable.allow([*chosen, unit]) and (
                    moves := self._put(trial, self._take_out(trial, [unit])[unit])
                ):
                    chosen.append(unit)
                    moved.append(moves)
                else:
                    trial.roll_back(mark)
            left = state.cache.on(state.cluster.table.node(column).name)
            if not chosen or (as_a_whole and not all(it.pod.is_node_bound for it in left)):
                return None
        return Proposal([], moved, self.movable.lost[chosen].sum())

    def _may_fit_elsewhere(self, job: Job) -> Mask:
        """By what reservations leave free: in all for the job, and on one node for a pod."""
        state, units, kind = self._state, self.movable.units, job.kinds[0]
        kept = state.reservations.kept_from(kind.standing)
        too_large = np.zeros(len(units.unit_of), dtype=np.bool_)
        for limit in state.cluster.resources.limits(kind.pods[0].demand.resources):
            if limit.held is None:
                free = np.maximum(limit.free() - kept.get(limit.key, 0), 0)
                if free.sum(dtype=np.float64) < kind.least * limit.amount:
                    return units.mask(())
                too_large |= units.holders.held(limit)[0] > free.max(initial=0)
        fitting: Mask = (np.bincount(units.unit_of, too_large, len(units)) == 0) | (units.size > 1)
        return fitting

    def _for_one_pod(self, bounds: Bounds, usable: Mask) -> Proposal | None:
        uid, table = bounds.job.selection.chosen[0].uid, self._state.cluster.table
        hopeless, trials = list[set[int]](), 4 * _MOST_ROUNDS
        for node, units in cheapest_sets(bounds.rooms[0], self.movable, usable, self._progress):
            if any(each.issubset(units) for each in hopeless):
                continue
            if len(hopeless) == _MOST_ROUNDS or not (trials := trials - 1):
                break
            if found := self._confirm(units, {uid: table.node(bounds.columns[node]).name}):
                return found
            if self._homeless is not None:
                hopeless.append(set(units))
        return None

    def _for_gang(self, usable: Mask) -> Proposal | None:
        """Each member gets the cheapest node in turn. A unit that then finds no room stays."""
        state, job = self._state, self._job
        assert job is not None
        for _ in range(_MOST_ROUNDS):
            gone: list[int] = []
            with Trial(state.cache) as trial:
                place = partial(self._clear, trial, usable, gone, {})
                places = JobSearch(state, job, self._progress).greedy.by_making_room(trial, place)
                units = list(gone)
            if not (places and units):
                return None
            if found := self._confirm(units, {it.pod.uid: it.node for it in places}):
                return found
            if self._homeless is None or self._progress.left < 0:
                return None
            usable[self._homeless] = False
        return None

    def _clear(
        self,
        trial: Trial,
        usable: Mask,
        gone: list[int],
        sets: dict[Hashable, tuple[Bounds, Iterator[tuple[int, list[int]]]]],
        pod: Pod,
        only: Mask | None,
    ) -> Assignment | None:
        """Members that are alike go on through the same `sets`."""
        state, movable = self._state, self.movable
        if not self._progress.step():
            return None
        if assignment := state.search(pod, only).best(state.policy):
            return assignment
        key = needs_of(state.cluster, pod), None if only is None else only.tobytes()
        if key not in sets and self._progress.step(10):
            bounds = Bounds(state, Job.of(state, [pod]), movable.units.holders, only)
            left = usable & ~movable.units.mask(gone)
            sets[key] = bounds, cheapest_sets(bounds.rooms[0], movable, left, self._progress)
            trial.on_rollback(partial(sets.pop, key))
        for node, units in sets[key][1] if key in sets else ():
            more, mark = [each for each in units if each not in gone], trial.mark()
            if not self._progress.step():
                break
            if more and movable.allow([*gone, *more]):
                for held in movable.units.assignments(more):
                    trial.release(held.pod.uid)
                if assignment := state.search(pod, only).on(int(sets[key][0].columns[node])):
                    trial.on_rollback(partial(gone.__delitem__, slice(len(gone), None)))
                    gone += more
                    return assignment
                trial.roll_back(mark)
        return None

    def _of_all_sets(self, bounds: Bounds) -> Proposal | None:
        movable = self.movable
        units = np.flatnonzero(movable.usable)
        units = units[[movable.allow([it]) for it in units.tolist()]]
        sets = subsets(len(units))
        for at in np.argsort(sets @ movable.cost[units], kind="stable").tolist():
            chosen = units[sets[at]].tolist()
            if bounds.suffice(movable.units.gone(movable.units.mask(chosen))):
                if found := self._confirm(chosen, {}, in_any_order=True):
                    return found
                if self._progress.left < 0:
                    break
        return None

    def _confirm(
        self, units: list[int], nodes: Mapping[str, str], in_any_order: bool = False
    ) -> Proposal | None:
        """The job goes first, to `nodes` if it can; then the units, the largest first."""
        state, movable, self._homeless = self._state, self.movable, None
        if not (self._job and movable.allow(units)):
            return None
        selection, lost = self._job.selection, movable.lost[units].sum()
        sizes = movable.units.sizes
        units = sorted(units, key=lambda unit: [-each[unit] for each in sizes])
        with Trial(state.cache) as trial:
            leaving = self._take_out(trial, units)
            mark, moved = trial.mark(), []
            if not (places := self._place(trial, selection, nodes)):
                return None
            for unit, pods in leaving.items():
                if not (moves := self._put(trial, pods)):
                    self._homeless = unit
                    break
                moved.append(moves)
            else:
                return Proposal(places, moved, lost)
            if not in_any_order:
                return None
            trial.roll_back(mark)
            own = [place.pod for place in places]
            pods_to_come = [new for pods in leaving.values() for _, new in pods]
            if not (places := self._place(trial, Selection.of([*own, *pods_to_come]), {})):
                return None
        place_of = {place.pod.uid: place for place in places}
        moved = [[Move(old, place_of[new.uid]) for old, new in it] for it in leaving.values()]
        return Proposal([place_of[pod.uid] for pod in own], moved, lost)

    def _take_out(self, trial: Trial, units: list[int]) -> dict[int, list[tuple[Pod, Pod]]]:
        """Each unit's pods, with those that stand for their replacements."""
        cluster, held = self._state.cluster, self.movable.units.assignments
        leaving = {
            unit: [
                (each.pod, replacement_of(cluster, each.pod, f"{each.pod.uid} moved"))
                for each in held([unit])
            ]
            for unit in units
        }
        for each in held(units):
            trial.release(each.pod.uid)
        return leaving

    def _put(self, trial: Trial, pods: Sequence[tuple[Pod, Pod]]) -> list[Move] | None:
        state, only = self._state, self._only
        if len(pods) == 1:
            [(old, new)], _ = pods, self._progress.step()
            if (place := state.search(new, only).best(self._policy)) is None:
                return None
            trial.take(place)
            return [Move(old, place)]
        places = self._place(trial, Selection.of(new for _, new in pods), {}, only)
        place_of = {place.pod.uid: place for place in places or ()}
        return [Move(old, place_of[new.uid]) for old, new in pods] if places else None

    def _place(
        self, trial: Trial, selection: Selection, nodes: Mapping[str, str], only: Mask | None = None
    ) -> list[Assignment] | None:
        state, progress = self._state, self._progress
        progress.step(len(selection.chosen))
        progress.start_over()
        job = Job(state, selection, within=None if only is None else only.astype(np.int64))
        places = JobSearch(state, job, progress, may_wait=False).place(trial, nodes, not nodes)
        columns = (state.cluster.table.columns[place.node] for place in places or ())
        return places if only is None or all(only[column] for column in columns) else None
