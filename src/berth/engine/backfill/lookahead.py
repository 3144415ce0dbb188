"""A trial of the future: pods end in order, on the nodes where that makes room soonest."""

import math
from collections.abc import Iterable
from datetime import UTC, tzinfo
from typing import NamedTuple

from berth.engine.cache import Assignment
from berth.engine.cluster_state import ClusterState
from berth.engine.diagnosis import Diagnosis
from berth.engine.room.timeline import ENDLESS, UNKNOWN
from berth.engine.search import Search
from berth.engine.trial import Arrangement, Trial
from berth.fit.columns import Mask
from berth.fit.ledger import Needs
from berth.model.pod import Pod
from berth.model.times import format_duration, format_moment
from berth.policies.preferences import near_its_gang

MOST_NODES_TRIED = 24
"""For one pod. The soonest of those is still a time by which it fits."""


class Estimate(NamedTuple):
    """When a job could start, and which pod's end it waits for."""

    start: float
    """`UNKNOWN` or later if nobody knows."""
    after: Pod | None
    """The last of the pods that must end."""

    @property
    def is_known(self) -> bool:
        return self.start < UNKNOWN

    def describe(self, now: float, namespace: str | None, zone: tzinfo | None = UTC) -> str:
        """Only pods of `namespace` are named, if one is given. A `now` of 0 is no real time."""
        if (pod := self.after) is None:
            return "now"
        name = pod.name if namespace in (None, pod.namespace) else "a pod of another namespace"
        if not self.is_known:
            fault = "has no time limit" if pod.time_limit is None else "is past its time limit"
            return f"unknown: {name} {fault}"
        if not now:
            return f"within {format_duration(self.start)}, after {name} ends"
        note = " (times are UTC)" if zone is UTC else ""
        return f"by {format_moment(max(self.start, now), now, zone)}, after {name} ends{note}"


class FutureStart(NamedTuple):
    """An estimate, with the room that the job would then take."""

    estimate: Estimate
    places: list[Assignment]
    waits_on: set[str]


class Lookahead:
    """Use within a trial. It sees no reservation and no quota; `only` rules out nodes."""

    def __init__(self, state: ClusterState, trial: Trial, only: Mask | None = None) -> None:
        self._state, self._trial = state, trial
        self._only = state.cluster.table.occupied if only is None else only
        self._ended: list[tuple[float, Assignment]] = []
        self._staying: set[str] = set()
        self._starts: dict[int, dict[Needs, float]] = {}
        """What `_clear` found, for the nodes that no member has changed since."""

    def future_start(self, arrangement: Arrangement) -> FutureStart | None:
        if not (places := arrangement(self._trial, self._place)):
            return None
        start, last = max(self._ended, key=lambda each: each[0], default=(self._state.now, None))
        free_of_quota = [place._replace(charge=None) for place in places]
        waits_on = {assignment.pod.uid for _, assignment in self._ended}
        return FutureStart(Estimate(start, last.pod if last else None), free_of_quota, waits_on)

    def _search(self, pod: Pod, only: Mask | None = None) -> Search:
        return Search(self._state.cache, pod, only).without_quota()

    def _place(self, pod: Pod, only: Mask | None) -> Assignment | None:
        state = self._state
        self._staying.add(pod.uid)
        only = self._only if only is None else only & self._only
        search = self._search(pod, only)
        if assignment := search.best(state.policy):
            self._forget(state.cluster.table.columns[assignment.node])
            return assignment
        hopeful = only & Diagnosis(state.cluster, search).curable()
        bounds = state.timeline.bounds(state.quota.least_for(pod), state.now, hopeful)
        by_name = state.cluster.table.by_name
        soonest, chosen = math.inf, None
        if (nearness := near_its_gang(state.cluster, pod)) is not None:
            by_name = by_name[(-nearness[by_name]).argsort(kind="stable")]
        for column in by_name[bounds[by_name].argsort(kind="stable")[:MOST_NODES_TRIED]].tolist():
            if bounds[column] >= soonest:
                break
            if (start := self._start_on(pod, search.needs, column)) < soonest:
                soonest, chosen = start, column
        if chosen is None:
            return None
        self._forget(chosen)
        mark = self._trial.mark()
        if self._clear(pod, chosen) != soonest:  # A member on another node has a part in it.
            self._trial.roll_back(mark)
            self._starts.clear()
            return self._place(pod, only)
        return self._search(pod).on(chosen)

    def _start_on(self, pod: Pod, needs: Needs, column: int) -> float:
        """A gang's like members would each try the same few nodes."""
        known = self._starts.setdefault(column, {})
        if needs not in known:
            mark = self._trial.mark()
            known[needs] = self._clear(pod, column)
            self._trial.roll_back(mark)
        return known[needs]

    def _forget(self, column: int) -> None:
        self._starts.pop(column, None)
        self._trial.on_rollback(self._starts.clear)

    def _clear(self, pod: Pod, column: int) -> float:
        """End the node's pods until this one fits, and say when that is."""
        state, trial = self._state, self._trial
        leaving = state.timeline.in_order(state.cluster.table.node(column).name, state.now)
        ended = []
        for end, assignment in leaving:
            if assignment.pod.uid not in self._staying:
                trial.release(assignment.pod.uid)
                ended.append((end, assignment))
                if self._search(pod).on(column):
                    break
        else:
            return math.inf
        ended = [*self._needed(pod, column, ended[:-1]), ended[-1]]
        count = len(self._ended)
        self._ended += reversed(ended)  # among equal ends, the one that decided comes first
        trial.on_rollback(lambda: self._ended.__delitem__(slice(count, None)))
        return ended[-1][0] + sum(end >= UNKNOWN for end, _ in ended)

    def _needed(
        self, pod: Pod, column: int, ended: list[tuple[float, Assignment]]
    ) -> Iterable[tuple[float, Assignment]]:
        """A pod of unknown end is waited on only if it is in the way."""
        for end, assignment in reversed(ended):
            if end >= UNKNOWN:
                mark = self._trial.mark()
                self._trial.take(assignment)
                if self._search(pod).on(column):
                    continue
                self._trial.roll_back(mark)
            yield end, assignment


def can_be_held(estimate: Estimate) -> bool:
    """Waiting for a service to end would only keep the rest of its node idle."""
    return estimate.start < ENDLESS
