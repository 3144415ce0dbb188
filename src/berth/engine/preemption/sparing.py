"""Leaving alone each victim that a job can do without, on whichever nodes."""

from functools import partial

import numpy as np

from berth.engine.cache import Assignment
from berth.engine.cluster_state import ClusterState
from berth.engine.placement.bounds import Bounds
from berth.engine.preemption.choices import Choice, Choices, Finding
from berth.engine.preemption.solver import VictimModel
from berth.engine.preemption.units import Units
from berth.engine.progress import MOST_SOLVES, STEPS_OF_A_PROGRAM, Progress
from berth.engine.trial import Trial, single
from berth.fit.columns import Mask
from berth.model.pod import Pod

_MOST_MOVES = 20_000
_MOST_MOVES_IN_A_SLICE = 2_000
"""Of victims and members, over all the trials in which the job is placed anew."""
_STEPS_OF_A_TRIAL = 2 * STEPS_OF_A_PROGRAM


class Sparing:
    """Takes needless victims out of a choice."""

    def __init__(self, state: ClusterState, bounds: Bounds, units: Units, choices: Choices) -> None:
        self._state, self._bounds, self._units, self._choices = state, bounds, units, choices

    def nearby(self, choice: Choice) -> Choice:
        """Put each back, and move only the members on its nodes. That is quick."""
        if not (doubtful := self._doubtful(choice)):
            return choice
        state, chosen, assignments = self._state, list(choice.units), self._state.cache.assignments
        uids = [place.pod.uid for place in choice.places]
        samples = {self._bounds.job.kind_of[uid]: uid for uid in uids}.values()
        with Trial(state.cache) as trial:
            for each in choice.victims:
                trial.release(each.pod.uid)
            for place in choice.places:
                trial.take(place)
            for unit in doubtful:
                mark, staying = trial.mark(), self._units.assignments([unit])
                nodes = {each.node for each in staying}
                movers = [assignments[uid] for uid in uids if assignments[uid].node in nodes]
                for each in movers:
                    trial.release(each.pod.uid)
                for each in staying:
                    trial.take(each)
                moved = (
                    single(each.pod)(trial, partial(_near, state, each.node)) for each in movers
                )
                # Quota and affinity reach beyond these nodes.
                if all(moved) and all(state.still_fits(assignments[uid]) for uid in samples):
                    chosen.remove(unit)
                else:
                    trial.roll_back(mark)
            places = [assignments[uid] for uid in uids]
        return (chosen != choice.units and self._confirm(chosen, places)) or choice

    def by_solver(self, choice: Choice, progress: Progress) -> Finding:
        """The fewest of its victims that will do. No choice if the driver has yet to answer."""
        if not self._doubtful(choice):
            return Finding(choice, True)
        if progress.sparing_solves >= MOST_SOLVES:
            return Finding(choice, False)
        progress.sparing_solves += 1
        units, solver_jobs = self._units, self._state.cluster.solver_jobs
        model = VictimModel(self._bounds, units, units.within(choice.units))
        model.build_without((), solver_jobs.deferring)
        if (answer := model.solve(solver_jobs, progress)) is None and progress.awaits_solver:
            progress.asked[VictimModel] = model
            return Finding(None, False)
        if answer is None or answer.values is None:
            return Finding(choice, False)
        is_least = answer.is_least and model.is_whole
        fewer = units.named(model.victims(answer.values))
        if units.cost(fewer) >= choice.cost:
            return Finding(choice, is_least)
        own = Progress(left=_STEPS_OF_A_TRIAL, may_wait=False)
        found, _ = self._choices.confirm(fewer, own, layout=model.layout(answer.values))
        return Finding(found, is_least) if found else Finding(choice, False)

    def by_trial(self, choice: Choice) -> Choice:
        """Put each back, and place the whole job anew. It is for what counts cannot tell."""
        in_slices = self._state.cluster.solver_jobs.deferring
        left = _MOST_MOVES_IN_A_SLICE if in_slices else _MOST_MOVES
        doubtful = self._doubtful(choice)
        while doubtful and left > 0:
            left -= len(choice.victims) + len(choice.places)
            unit = doubtful.pop(0)
            if found := self._confirm([it for it in choice.units if it != unit], choice.places):
                choice, untried = found, set(doubtful)
                doubtful = [each for each in self._doubtful(choice) if each in untried]
        return choice

    def _doubtful(self, choice: Choice) -> list[int]:
        """The victims that, by counting, could each stay; the dearest first."""
        units, chosen = self._units, choice.units
        if len(chosen) < 2:
            return []
        gone, only = units.gone(units.mask(chosen)), np.zeros_like(self._bounds.job.nodes)
        only[self._bounds.columns] = np.sum(self._bounds.copies(gone), axis=0) > 0
        bounds = Bounds(self._state, self._bounds.job, units.holders.among(gone), only)
        unit_of = units.unit_of[gone]
        doubtful = (unit for unit in chosen if bounds.suffice(unit_of != unit))
        return sorted(doubtful, key=lambda unit: units.cost([unit]), reverse=True)

    def _confirm(self, units: list[int], preferred: list[Assignment]) -> Choice | None:
        own = Progress(left=_STEPS_OF_A_TRIAL, may_wait=False)
        return self._choices.confirm(units, own, preferred).choice


def _near(state: ClusterState, node: str, pod: Pod, only: Mask | None) -> Assignment | None:
    return state.find(pod, node, only)
