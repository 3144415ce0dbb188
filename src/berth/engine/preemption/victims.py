"""The cheapest victims for a job, and the nodes that it then gets. The two are one choice.

The dearest victim counts first, so the search goes by levels of worth. At each, `greedy` finds a
valid set. Unless that is known to be the cheapest, the solver then names sets from the cheapest
up, until a trial confirms one.
"""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from berth.engine.books import Booking
from berth.engine.placement.bounds import Bounds
from berth.engine.placement.job import Job
from berth.engine.placement.progress import STEPS_OF_A_PROGRAM, Progress
from berth.engine.placement.search import JobSearch
from berth.engine.preemption.allowances import most_copies
from berth.engine.preemption.candidates import Candidates
from berth.engine.preemption.greedy import GreedyVictims
from berth.engine.preemption.solver import VictimModel
from berth.engine.preemption.units import Cost, Holders, Units, VictimRules
from berth.engine.state import EngineState
from berth.engine.trial import Trial, single
from berth.fit.columns import Mask
from berth.model.pod import Pod


class Choice(NamedTuple):
    cost: Cost
    units: list[int]
    victims: list[Booking]
    places: list[Booking]


class _Finding(NamedTuple):
    choice: Choice | None
    is_proved: bool
    """There is no better choice or, without one, none at all."""


class VictimSearch:
    """It leaves the books as they were, and is good only until they next change."""

    def __init__(
        self,
        state: EngineState,
        candidates: Candidates,
        rules: VictimRules,
        job: Job,
        progress: Progress,
        is_lawful: Callable[[Choice], bool] = lambda _: True,
    ) -> None:
        """`is_lawful` has the last word on a choice, given which members and devices it takes."""
        self._state, self._candidates, self._job = state, candidates, job
        self._progress, self._is_lawful = progress, is_lawful
        anywhere = any(limit.held and limit.domains is None for limit in job.scarce.values())
        self.nodes = state.cluster.table.occupied if anywhere else job.nodes
        """Where victims may be."""
        self._units = Units(state, candidates, rules, self.nodes)
        self._bounds = Bounds(state, job, self._units.holders)
        self.is_undecided = False

    @cached_property
    def may_succeed(self) -> bool:
        """By counting alone."""
        return self._is_hopeful(np.inf)

    def run(self) -> Choice | None:
        """It has no victims if the job fits these books as they are."""
        if self._bounds.suffice() and (free := self._confirm([]).choice):
            return free
        if not len(self._units):
            return None
        levels = np.unique(self._units.worth).tolist()
        if not self._is_hopeful(levels[0]):
            if not self.may_succeed:
                return None
            levels = levels[bisect_left(levels, True, 1, len(levels) - 1, key=self._is_hopeful) :]
        return self._at_lowest(levels)

    def _is_hopeful(self, level: float) -> bool:
        gone = self._units.gone(self._units.worth <= level)
        return self._bounds.suffice(gone) and all(
            most_copies(room, gone, allowance, kind.least) >= kind.least
            for kind, room in zip(self._job.kinds, self._bounds.rooms, strict=True)
            for allowance in self._units.allowances
        )

    def _at_lowest(self, levels: list[float]) -> Choice | None:
        """What can be done up to one level can be done up to any higher."""
        if len(levels) > 1 and (lowest := self._at(levels[0], is_last=False).choice):
            return lowest
        best, is_proved = self._at(levels[-1], is_last=True)
        self.is_undecided = not (best or is_proved)
        low, tried = 1, len(levels) - 1
        while best and low <= (high := min(bisect_left(levels, best.cost.dearest), tried - 1)):
            if found := self._at(levels[middle := (low + high) // 2], is_last=False).choice:
                best, tried = min(best, found, key=lambda each: each.cost), middle
            else:
                low = middle + 1
        return best

    def _at(self, level: float, is_last: bool) -> _Finding:
        """With no victim above `level`. Only for the last may the solver take long."""
        usable, best = self._units.worth <= level, None
        with Trial(self._state.books) as trial:
            greedy = GreedyVictims(self._state, trial, self._units, usable, self._progress)
            if greedy.run(self._bounds):
                best = self._choice(list(greedy.chosen), list(greedy.placed))
        if best and not self._is_lawful(best):
            return self._solve(usable, None, is_last)
        if greedy.is_exact:
            return _Finding(best, True)
        return self._solve(usable, best and self._spare(best), is_last)

    def _solve(self, usable: Mask, best: Choice | None, is_last: bool) -> _Finding:
        progress, units = self._progress, self._units
        may_wait = is_last and best is None
        if may_wait and (late := self._late_answer()):
            return _Finding(late, False)
        usable = usable & (units.worth <= best.cost.dearest) if best else usable
        while not progress.awaits_solver:
            model = VictimModel(self._bounds, units, usable)
            if not ((model.is_small or may_wait) and progress.step(STEPS_OF_A_PROGRAM)):
                break
            model.build_without(progress.rejected, self._state.cluster.puzzles.deferring)
            if (answer := model.solve(self._state.cluster.puzzles, progress, may_wait)) is None:
                if progress.awaits_solver:
                    progress.asked[VictimModel] = model
                break
            if answer.values is None:
                return _Finding(best, model.is_whole and not progress.is_outdated)
            chosen = units.named(model.victims(answer.values))
            if best and units.cost(chosen) >= best.cost:
                return _Finding(best, answer.is_least and not progress.is_outdated)
            found, is_refuted = self._confirm(chosen, layout=model.layout(answer.values))
            if found:
                is_cheapest = model.is_small and answer.is_least and not progress.is_outdated
                return _Finding(found if is_cheapest else self._spare(found), is_cheapest)
            if not (is_refuted or progress.is_spent):
                break
            progress.is_outdated |= not is_refuted
            progress.rejected.append(frozenset().union(*model.victims(answer.values)))
        return _Finding(best, False)

    def _late_answer(self) -> Choice | None:
        """The driver's, to an earlier turn's program. Its victims that remain are tried."""
        progress, model = self._progress, self._progress.asked.get(VictimModel)
        if not isinstance(model, VictimModel):
            return None
        answer = model.answer(self._state.cluster.puzzles, progress)
        if not progress.awaits_solver:
            del progress.asked[VictimModel]
        if not (answer and answer.values):
            return None
        chosen = self._units.named(model.victims(answer.values))
        found, _ = self._confirm(chosen, layout=model.layout(answer.values))
        return found and self._spare(found)

    def _spare(self, choice: Choice) -> Choice:
        """Leave each victim that the job can do without, on whichever nodes; the dearest first."""
        units, chosen = self._units, choice.units
        if len(chosen) < 2:
            return choice
        gone, only = units.gone(units.mask(chosen)), np.zeros_like(self.nodes)
        only[self._bounds.columns] = np.sum(self._bounds.copies(gone), axis=0) > 0
        victims = Holders(self._candidates, units.holders.slots[gone])
        bounds, unit_of = Bounds(self._state, self._job, victims, only), units.unit_of[gone]

        def may_stay(unit: int, among: list[int]) -> bool:
            others = [each for each in among if each != unit]
            return bool(others) and bounds.suffice(units.mask(others)[unit_of])

        doubtful = [unit for unit in chosen if may_stay(unit, chosen)]
        doubtful.sort(key=lambda unit: units.cost([unit]), reverse=True)
        choice = self._spare_nearby(choice, doubtful, may_stay) if doubtful else choice
        for unit in (each for each in doubtful if each in choice.units):
            steps = (len(choice.victims) + len(choice.places)) // 2
            if may_stay(unit, choice.units) and self._progress.step(steps):
                others = [each for each in choice.units if each != unit]
                choice = self._confirm(others, hints=choice.places).choice or choice
        return choice

    def _spare_nearby(
        self, choice: Choice, doubtful: list[int], may_stay: Callable[[int, list[int]], bool]
    ) -> Choice:
        """Put each back, and move only the members on its nodes. That takes few steps."""
        state, chosen, bookings = self._state, list(choice.units), self._state.books.bookings
        uids = [place.pod.uid for place in choice.places]
        samples = {self._job.kind_of[uid]: uid for uid in uids}.values()
        with Trial(state.books) as trial:
            for each in choice.victims:
                trial.release(each.pod.uid)
            for place in choice.places:
                trial.take(place)
            for unit in (each for each in doubtful if may_stay(each, chosen)):
                mark, staying = trial.mark(), self._units.bookings([unit])
                nodes = {each.node for each in staying}
                movers = [bookings[uid] for uid in uids if bookings[uid].node in nodes]
                for each in movers:
                    trial.release(each.pod.uid)
                for each in staying:
                    trial.take(each)
                moved = (
                    single(each.pod)(trial, partial(_near, state, each.node)) for each in movers
                )
                # Quota and affinity reach beyond these nodes.
                if all(moved) and all(state.still_fits(bookings[uid]) for uid in samples):
                    chosen.remove(unit)
                else:
                    trial.roll_back(mark)
            places = [bookings[uid] for uid in uids]
        return (chosen != choice.units and self._confirm(chosen, hints=places).choice) or choice

    def _confirm(
        self, units: list[int], hints: Sequence[Booking] = (), layout: Sequence[dict[int, int]] = ()
    ) -> _Finding:
        """The job placed with these victims gone, if they may go."""
        if not self._units.allow(units):
            return _Finding(None, True)
        state, gone = self._state, [each.pod.uid for each in self._units.bookings(units)]
        with Trial(state.books) as trial:
            for uid in gone:
                trial.release(uid)
            job = Job(state, self._job.selection)
            search = JobSearch(state, job, self._progress, frozenset(gone), may_wait=bool(layout))
            nodes = {place.pod.uid: place.node for place in hints} or job.nominated
            places = search.follow(trial, layout) or search.place(trial, nodes)
        if places and self._is_lawful(choice := self._choice(units, places)):
            return _Finding(choice, False)
        return _Finding(None, not search.is_undecided)

    def _choice(self, units: list[int], places: list[Booking]) -> Choice:
        return Choice(self._units.cost(units), units, self._units.bookings(units), places)


def _near(state: EngineState, node: str, pod: Pod, only: Mask | None) -> Booking | None:
    return state.find(pod, node, only)
