"""A set of victims becomes a choice once the job has been placed on the real books without them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from berth.engine.cache import Booking
from berth.engine.cluster_state import ClusterState
from berth.engine.placement.job import Job
from berth.engine.placement.search import JobSearch
from berth.engine.preemption.units import Cost, Units
from berth.engine.progress import Progress
from berth.engine.trial import Trial


class Choice(NamedTuple):
    cost: Cost
    units: list[int]
    victims: list[Booking]
    places: list[Booking]


class Finding(NamedTuple):
    choice: Choice | None
    is_proved: bool
    """There is no better choice or, without one, none at all."""


class Choices:
    def __init__(
        self,
        state: ClusterState,
        job: Job,
        units: Units,
        is_lawful: Callable[[Choice], bool] = bool,
    ) -> None:
        """`is_lawful` has the last word on a choice, given which members and devices it takes."""
        self._state, self._job, self._units, self._is_lawful = state, job, units, is_lawful

    def of(self, units: list[int], places: list[Booking]) -> Choice | None:
        """For places that a trial has given. None if the laws forbid it."""
        choice = Choice(self._units.cost(units), units, self._units.bookings(units), places)
        return choice if self._is_lawful(choice) else None

    def confirm(
        self,
        units: list[int],
        progress: Progress,
        hints: Sequence[Booking] = (),
        layout: Sequence[dict[int, int]] = (),
    ) -> Finding:
        """The job placed with these victims gone, if they may go."""
        if not self._units.allow(units):
            return Finding(None, True)
        places, is_proved = self.place(units, progress, hints, layout)
        choice = self.of(units, places) if places else None
        return Finding(choice, is_proved and not choice)

    def place(
        self,
        units: list[int],
        progress: Progress,
        hints: Sequence[Booking] = (),
        layout: Sequence[dict[int, int]] = (),
    ) -> tuple[list[Booking] | None, bool]:
        """Its places with these gone, whatever the laws; and whether the search came to an end."""
        state, gone = self._state, {each.pod.uid: None for each in self._units.bookings(units)}
        with Trial(state.books) as trial:
            for uid in gone:
                trial.release(uid)
            job = self._job.afresh()
            search = JobSearch(state, job, progress, frozenset(gone), may_wait=bool(layout))
            nodes = {place.pod.uid: place.node for place in hints} or job.nominated
            places = search.follow(trial, layout) or search.place(trial, nodes)
        return places, not search.is_undecided
