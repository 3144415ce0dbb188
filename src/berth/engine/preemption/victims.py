"""The cheapest victims for a job, and the nodes that it then gets. The two are one choice.

The dearest victim counts first, so the search goes by levels of worth. At each, `greedy` finds a
valid set. Unless that is known to be the cheapest, the solver then names sets from the cheapest
up, until a trial confirms one. From a set that may not be the cheapest, `sparing` takes all it can.
"""

from bisect import bisect_left
from collections.abc import Callable
from functools import cached_property

import numpy as np

from berth.engine.cluster_state import ClusterState
from berth.engine.placement.bounds import Bounds
from berth.engine.placement.job import Job
from berth.engine.preemption.allowances import most_copies
from berth.engine.preemption.candidates import Candidates
from berth.engine.preemption.choices import Choice, Choices, Finding
from berth.engine.preemption.greedy import GreedyVictims
from berth.engine.preemption.solver import VictimModel
from berth.engine.preemption.sparing import Sparing
from berth.engine.preemption.units import Units, VictimRules
from berth.engine.progress import MOST_SOLVES, STEPS_OF_A_PROGRAM, STEPS_PER_CYCLE, Progress
from berth.engine.trial import Trial
from berth.fit.columns import Mask

_MOST_GONE_AT_ONCE = 2_000


class VictimSearch:
    """It leaves the cache as it was, and is good only until that next changes."""

    def __init__(
        self,
        state: ClusterState,
        candidates: Candidates,
        rules: VictimRules,
        job: Job,
        progress: Progress,
        is_permitted: Callable[[Choice], bool] = bool,
    ) -> None:
        self._state, self._job, self._progress = state, job, progress
        anywhere = any(limit.held for limit in job.scarce.values())
        self.nodes = state.cluster.table.occupied if anywhere else job.nodes
        """Where victims may be."""
        self._units = Units(state, candidates, rules, self.nodes)
        self._bounds = Bounds(state, job, self._units.holders)
        self._choices = Choices(state, job, self._units, is_permitted)
        self._sparing = Sparing(state, self._bounds, self._units, self._choices)
        self.is_undecided = False

    @cached_property
    def may_succeed(self) -> bool:
        """By counting alone."""
        return self._is_hopeful(np.inf)

    def run(self) -> Choice | None:
        """It has no victims if the job fits the cache as it is."""
        progress = self._progress
        if self._bounds.suffice() and (free := self._choices.confirm([], progress).choice):
            return free
        if not len(self._units):
            return None
        if late := self._late_answer():
            return self._sparing.by_trial(late)
        if VictimModel in progress.asked:
            self.is_undecided = True
            return None
        choice, is_proved = self._at_lowest()
        if choice and not is_proved:
            choice, is_proved = self._sparing.by_solver(choice, progress)
        if choice and not is_proved:
            choice = self._sparing.by_trial(choice)
        self.is_undecided = not (choice or is_proved)
        return choice

    def _is_hopeful(self, level: float) -> bool:
        gone = self._units.gone(self._units.worth <= level)
        return self._bounds.suffice(gone) and all(
            most_copies(room, gone, allowance, kind.least) >= kind.least
            for kind, room in zip(self._job.kinds, self._bounds.rooms, strict=True)
            for allowance in self._units.allowances
        )

    def _at_lowest(self) -> Finding:
        """What can be done up to one level can be done up to any higher."""
        levels = np.unique(self._units.worth).tolist()
        if not self._is_hopeful(levels[0]):
            if not self.may_succeed:
                return Finding(None, True)
            levels = levels[bisect_left(levels, True, 1, len(levels) - 1, key=self._is_hopeful) :]
        if len(levels) > 1 and (lowest := self._at(levels[0], is_last=False)).choice:
            return lowest
        best = self._at(levels[-1], is_last=True)
        low, tried = 1, len(levels) - 1
        while best.choice and low <= (
            high := min(bisect_left(levels, best.choice.cost.highest_priority), tried - 1)
        ):
            found = self._at(levels[middle := (low + high) // 2], is_last=False)
            if found.choice:
                best, tried = found if found.choice.cost < best.choice.cost else best, middle
            else:
                low = middle + 1
        return best

    def _at(self, level: float, is_last: bool) -> Finding:
        """With no victim above `level`. Only for the last may the solver take long."""
        usable, progress = self._units.worth <= level, self._progress
        with Trial(self._state.cache) as trial:
            greedy = GreedyVictims(self._state, self._job, trial, self._units, usable, progress)
            is_placed = greedy.run(self._bounds)
            chosen, places = list(greedy.chosen), list(greedy.placed)
        best = self._choices.of(chosen, places) if is_placed else None
        if greedy.is_exact and is_placed == bool(best):
            return Finding(best, True)
        if (
            best and self._job.depends_on_others
        ):  # Its first members were placed beside later victims.
            best = self._choices.confirm(chosen, progress, places).choice
        if not best and self._fails_with_all_gone(usable):
            return Finding(None, True)
        return self._solve(usable, best and self._sparing.nearby(best), is_last)

    def _fails_with_all_gone(self, usable: Mask) -> bool:
        """Where counts are too high, one trial may settle what the solver would ask set by set."""
        job, units = self._job.relaxed(), np.flatnonzero(usable).tolist()
        if all(it.exact for it in job.capacities) or not all(it.monotone for it in job.capacities):
            return False
        if self._units.size[units].sum() > _MOST_GONE_AT_ONCE:
            return False
        own = Progress(left=STEPS_PER_CYCLE, may_wait=False)
        return Choices(self._state, job, self._units).place(units, own) == (None, True)

    def _solve(self, usable: Mask, best: Choice | None, is_last: bool) -> Finding:
        progress, units, solver_jobs = self._progress, self._units, self._state.cluster.solver_jobs
        usable = usable & (units.worth <= best.cost.highest_priority) if best else usable
        while not progress.awaits_solver:
            model = VictimModel(self._bounds, units, usable)
            may_wait = is_last and best is None and progress.solves < MOST_SOLVES
            steps = STEPS_OF_A_PROGRAM + 2 * len(progress.rejected)  # each makes it harder
            if not ((model.is_small or may_wait) and progress.step(steps)):
                break
            model.build_without(progress.rejected, solver_jobs.deferring)
            if (answer := model.solve(solver_jobs, progress, may_wait)) is None:
                if progress.awaits_solver:
                    progress.asked[VictimModel] = model
                break
            if answer.values is None:
                return Finding(best, model.is_whole and progress.is_proof)
            chosen = units.named(model.victims(answer.values))
            if best and units.cost(chosen) >= best.cost:
                return Finding(best, answer.is_least and progress.is_proof)
            layout = model.layout(answer.values)
            found, is_refuted = self._choices.confirm(chosen, progress, layout=layout)
            if found:
                is_cheapest = model.is_small and answer.is_least and progress.is_proof
                return Finding(found if is_cheapest else self._sparing.nearby(found), is_cheapest)
            if not is_refuted and progress.may_go_on:
                break
            progress.is_proof &= is_refuted
            progress.rejected.append(frozenset().union(*model.victims(answer.values)))
        return Finding(best, False)

    def _late_answer(self) -> Choice | None:
        """The driver's, to an earlier cycle's program. Its victims that remain are tried."""
        progress, model = self._progress, self._progress.asked.get(VictimModel)
        if not isinstance(model, VictimModel):
            return None
        answer = model.answer(self._state.cluster.solver_jobs, progress)
        if not progress.awaits_solver:
            del progress.asked[VictimModel]
        if not (answer and answer.values):
            return None
        chosen = self._units.named(model.victims(answer.values))
        found, _ = self._choices.confirm(chosen, progress, layout=model.layout(answer.values))
        return found and self._sparing.nearby(found)
