"""A set of victims becomes a choice once the job has been placed on the real cache without them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from berth.engine.cache import Assignment
from berth.engine.cluster_state import ClusterState
from berth.engine.placement.job import Job
from berth.engine.placement.search import JobSearch
from berth.engine.preemption.units import Cost, Units
from berth.engine.progress import Progress
from berth.engine.trial import Trial


class Choice(NamedTuple):
    """Victims that are known to make room, and the places that the job would then have."""

    cost: Cost
    units: list[int]
    victims: list[Assignment]
    places: list[Assignment]


class Finding(NamedTuple):
    """The best choice of a search, if any, and whether no other could be better."""

    choice: Choice | None
    is_proved: bool
    """There is no better choice or, without one, none at all."""


class Choices:
    """Turns sets of victims into choices, by trials."""

    def __init__(
        self,
        state: ClusterState,
        job: Job,
        units: Units,
        is_permitted: Callable[[Choice], bool] = bool,
    ) -> None:
        """`is_permitted` has the last word on a choice, given its members and devices."""
        self._state, self._job, self._units, self._is_permitted = state, job, units, is_permitted

    def of(self, units: list[int], places: list[Assignment]) -> Choice | None:
        """For places that a trial has given. None if the rules forbid it."""
        choice = Choice(self._units.cost(units), units, self._units.assignments(units), places)
        return choice if self._is_permitted(choice) else None

    def confirm(
        self,
        units: list[int],
        progress: Progress,
        preferred: Sequence[Assignment] = (),
        layout: Sequence[dict[int, int]] = (),
    ) -> Finding:
        """The job placed with these victims gone, if they may go."""
        if not self._units.allow(units):
            return Finding(None, True)
        places, is_proved = self.place(units, progress, preferred, layout)
        choice = self.of(units, places) if places else None
        return Finding(choice, is_proved and not choice)

    def place(
        self,
        units: list[int],
        progress: Progress,
        preferred: Sequence[Assignment] = (),
        layout: Sequence[dict[int, int]] = (),
    ) -> tuple[list[Assignment] | None, bool]:
        """Its places with these gone, whatever the rules; and whether the search came to an end."""
        state, gone = self._state, {each.pod.uid: None for each in self._units.assignments(units)}
        with Trial(state.cache) as trial:
            for uid in gone:
                trial.release(uid)
            job = self._job.afresh()
            search = JobSearch(state, job, progress, frozenset(gone), may_wait=bool(layout))
            nodes = {place.pod.uid: place.node for place in preferred} or job.nominated
            places = search.follow(trial, layout) or search.place(trial, nodes)
        return places, not search.is_undecided
