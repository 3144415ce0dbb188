"""The cheapest victims for a job, and the nodes that it then gets. The two are one choice."""

from bisect import bisect_left
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from berth.engine.books import Booking
from berth.engine.placement.bounds import Bounds
from berth.engine.placement.job import Job
from berth.engine.placement.progress import Progress
from berth.engine.placement.search import JobSearch
from berth.engine.placement.solver import Model
from berth.engine.preemption.candidates import Candidates
from berth.engine.preemption.greedy import GreedyVictims
from berth.engine.preemption.units import Cost, Holders, Units, VictimRules
from berth.engine.state import EngineState
from berth.engine.trial import Trial
from berth.fit.columns import Floats, Mask
from berth.fit.program import SMALL, Terms

_STEPS_OF_A_PROGRAM = 20
"""What a small one is counted as."""


class Choice(NamedTuple):
    cost: Cost
    units: list[int]
    victims: list[Booking]
    places: list[Booking]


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
        self._state, self._job, self._progress, self._is_lawful = state, job, progress, is_lawful
        self._candidates = candidates
        anywhere = any(limit.held and limit.domains is None for limit in job.scarce.values())
        self.nodes = state.cluster.table.occupied if anywhere else job.nodes
        """Where victims may be."""
        self._units = Units(state, candidates, rules, self.nodes)
        self._bounds = Bounds(state, job, self._units.holders)
        self.is_undecided = False
        self._level_of_best = 0.0

    @cached_property
    def may_succeed(self) -> bool:
        """By counting alone."""
        return self._bounds.suffice(self._units.gone(self._up_to(np.inf)))

    def run(self) -> Choice | None:
        if self._bounds.suffice() and (free := self._confirm([])[0]):
            return free
        if not len(levels := np.unique(self._units.worth).tolist()):
            return None
        if not self._is_hopeful(levels[0]):
            if not self.may_succeed:
                return None
            levels = levels[bisect_left(levels, True, 1, len(levels) - 1, key=self._is_hopeful) :]
        return self._at_lowest(levels)

    def _up_to(self, level: float) -> Mask:
        return self._units.worth <= level

    def _is_hopeful(self, level: float) -> bool:
        return self._bounds.suffice(self._units.gone(self._up_to(level)))

    def _at_lowest(self, levels: list[float]) -> Choice | None:
        """The dearest victim counts first, and what can be done up to one level can up to any higher."""
        if best := self._at(levels[0], is_last=len(levels) == 1):
            return best
        if len(levels) == 1 or not (best := self._at(levels[-1], is_last=True)):
            return None
        low, high = 1, bisect_left(levels, best.cost.dearest)
        while low < high:
            if found := self._at(levels[middle := (low + high) // 2], is_last=False):
                best, high = found, bisect_left(levels, found.cost.dearest)
            else:
                low = middle + 1
        # It was found among dearer pods too, which may have drawn the search from the best.
        if best.cost.dearest < self._level_of_best:
            best = min(
                filter(None, (best, self._at(best.cost.dearest, is_last=False))),
                key=lambda it: it.cost,
            )
        return best

    def _at(self, level: float, is_last: bool) -> Choice | None:
        """With no victim above `level`. Only for the last may the solver take long."""
        state, usable, best = self._state, self._up_to(level), None
        with Trial(state.books) as trial:
            greedy = GreedyVictims(state, trial, self._units, usable, self._progress)
            if greedy.run(self._bounds):
                best = self._choice(list(greedy.chosen), list(greedy.placed))
        is_settled = greedy.is_exact
        if best and not self._is_lawful(best):
            best, is_settled = None, False
        if not is_settled:
            best = best and self._spare(best)
            best, is_settled = self._solve(usable, best, is_last)
        self.is_undecided = is_last and not (best or is_settled)
        if best:
            self._level_of_best = level
        return best

    def _choice(self, units: list[int], places: list[Booking]) -> Choice:
        return Choice(self._units.cost(units), units, self._units.bookings(units), places)

    def _confirm(
        self,
        units: list[int],
        hints: Sequence[Booking] = (),
        layout: Sequence[dict[int, int]] = (),
    ) -> tuple[Choice | None, bool]:
        """The job placed with these victims gone; or else, whether that is proved impossible."""
        state, victims = self._state, self._units.bookings(units)
        with Trial(state.books) as trial:
            for each in victims:
                trial.release(each.pod.uid)
            job = Job(state, self._job.selection)
            context = frozenset(each.pod.uid for each in victims)
            search = JobSearch(state, job, self._progress, (context,))
            places = search.follow(trial, layout) if len(layout) == len(job.kinds) else None
            places = places or search.place(
                trial, {it.pod.uid: it.node for it in hints} or job.nominated
            )
        if places and self._is_lawful(choice := self._choice(units, places)):
            return choice, False
        return None, not search.is_undecided

    def _spare(self, choice: Choice) -> Choice:
        """Leave each victim that the job can do without, on whichever nodes; the dearest first."""
        units, chosen = self._units, choice.units
        if len(chosen) == 1 and len(choice.victims) == 1:
            return choice
        gone, only = units.gone(units.mask(chosen)), np.zeros_like(self.nodes)
        only[self._bounds.columns] = np.sum(self._bounds.copies(gone), axis=0) > 0
        bounds = Bounds(
            self._state, self._job, Holders(self._candidates, units.holders.slots[gone]), only
        )
        unit_of = units.unit_of[gone]
        for unit in sorted(chosen, key=lambda unit: units.cost([unit]), reverse=True):
            others = [each for each in choice.units if each != unit]
            if others and bounds.suffice(units.mask(others)[unit_of]):
                choice = self._confirm(others, choice.places)[0] or choice
        return choice

    def _solve(
        self, usable: Mask, best: Choice | None, is_last: bool
    ) -> tuple[Choice | None, bool]:
        """The solver names sets from the cheapest up, until a trial confirms one.

        Returns the best choice, and whether it is proved the best, or proved that there is none.
        """
        progress, units = self._progress, self._units
        if best:
            usable = usable & (units.worth <= best.cost.dearest)
        elif is_last and (late := self._late_answer()):
            return late, False
        is_proof = not progress.is_outdated
        while not progress.awaits_solver:
            model = Model(self._bounds, np.where(usable[units.unit_of], units.unit_of, -1))
            is_small = model.size <= SMALL
            if not (is_small or (is_last and best is None)) or not progress.step(
                _STEPS_OF_A_PROGRAM
            ):
                break
            model.build()
            answer = model.solve(
                self._state.cluster.puzzles,
                progress,
                self._add_victims(model, is_small),
                may_wait=best is None and is_last,
            )
            if answer is None:
                if progress.awaits_solver:
                    progress.asked[VictimSearch] = model
                break
            if answer.values is None:
                return best, is_proof
            chosen = [unit for unit, variable in model.units.items() if answer.values[variable]]
            if best and units.cost(chosen) >= best.cost:
                return best, is_proof
            found, is_refuted = (
                self._confirm(chosen, layout=model.layout(answer.values))
                if units.allow(chosen)
                else (None, True)
            )
            if found:
                return (
                    (found, True)
                    if is_proof and answer.is_least and is_small
                    else (self._spare(found), False)
                )
            if not is_refuted and not progress.is_spent:
                break
            is_proof &= is_refuted
            progress.is_outdated |= not is_refuted
            progress.rejected.append(frozenset(each.pod.uid for each in units.bookings(chosen)))
        return best, False

    def _late_answer(self) -> Choice | None:
        """The driver's, to a program of an earlier turn. Its victims are tried if they still may be."""
        progress, units = self._progress, self._units
        if (model := progress.asked.get(VictimSearch)) is None:
            return None
        answer = model.answer(self._state.cluster.puzzles, progress)
        if not progress.awaits_solver:
            del progress.asked[VictimSearch]
        if not (answer and answer.values):
            return None
        named = {uids for variable, uids in model.victims.items() if answer.values[variable]}
        slots = self._candidates.slots_of(uid for uids in named for uid in uids)
        near = np.unique(units.unit_of[np.isin(units.holders.slots, slots)]).tolist()
        chosen = [unit for unit in near if self._uids(unit) in named]
        if units.allow(chosen) and (
            found := self._confirm(chosen, layout=model.layout(answer.values))[0]
        ):
            return self._spare(found)
        return None

    def _uids(self, unit: int) -> frozenset[str]:
        return frozenset(each.pod.uid for each in self._units.bookings([unit]))

    def _add_victims(self, model: Model, is_small: bool) -> list[Terms]:
        """Adds the rules that victims obey, and returns their cost as objectives."""
        units, program = self._units, model.program
        model.victims = {variable: self._uids(unit) for unit, variable in model.units.items()}
        spending: dict[Hashable, list[tuple[int, int]]] = {}
        for unit, variable in model.units.items():
            if (spends := units.spends(unit)) is None:
                program.limits[variable] = 0
            for key, amount in (spends or {}).items():
                spending.setdefault(key, []).append((variable, amount))
        for key, terms in spending.items():
            program.at_most(terms, units.allowed[key])
        is_monotone = (
            all(each.monotone for each in self._job.capacities) and not self._job.selection.spares
        )
        for rejected in self._progress.rejected:
            inside = [variable for variable, uids in model.victims.items() if uids <= rejected]
            outside = [(it, -1) for it, uids in model.victims.items() if not uids <= rejected]
            if is_monotone:  # Fewer would not do either.
                program.at_most(outside, -1)
            elif rejected <= frozenset().union(*map(model.victims.__getitem__, inside)):
                sizes = [(variable, len(model.victims[variable])) for variable in inside]
                program.at_most(
                    [*sizes, *((it, -len(rejected) - 1) for it, _ in outside)], len(rejected) - 1
                )

        def total(values: Floats) -> Terms:
            return [(it, int(values[unit])) for unit, it in model.units.items() if values[unit]]

        def highest(values: Floats) -> Terms:
            ranks = np.unique(values[list(model.units)], return_inverse=True)[1].tolist()
            if not any(ranks):
                return []
            top = program.variable(max(ranks))
            for variable, rank in zip(model.units.values(), ranks, strict=True):
                program.at_most([(variable, rank), (top, -1)], 0)
            return [(top, 1)]

        first = [highest(units.worth), total(units.size.astype(np.float64))]
        return (
            [*first, total(units.cpu), total(units.memory), highest(-units.born)]
            if is_small
            else first
        )
