"""When waiting jobs will start. It changes nothing, and is good only until the engine next does.

A job with a reservation has a firm start. Others have a forecast, which later arrivals can upset.
"""

from collections.abc import Hashable, Iterable
from functools import partial
from itertools import islice

from berth.engine.backfill.lookahead import Estimate, FutureStart, Lookahead
from berth.engine.core import Engine
from berth.engine.pod_group import PodGroupState
from berth.engine.search import Search
from berth.engine.state import Task
from berth.engine.trial import Arrangement, Trial, single
from berth.fit.columns import Mask
from berth.queues.states import Stage

MOST_ESTIMATES = 200
"""Trials for one question."""


def arrangement_of(engine: Engine, task: Task) -> tuple[Hashable, Arrangement] | None:
    """The kind of a task's job, and how to place it. None if it waits for more than room."""
    state, pod = engine.state, task.pod
    if task.stage is not Stage.WAITING or pod.uid in state.reservations.nomination_of:
        return None
    pod_group = engine.gangs.of_pod.get(pod.uid)
    if pod_group and engine.gangs.needs_gang_cycle(pod_group, pod):
        arrangement = engine.gangs.arrangement(pod_group, task)
        return (pod_group, arrangement) if arrangement else None
    search = Search(state.cache, pod)
    return (search.key, single(pod)) if search.is_admitted else None


def reserved_start(engine: Engine, task: Task) -> Estimate | None:
    hold = engine.state.reservations.backfill_of(task.pod)
    return Estimate(hold.start, hold.after) if hold else None


def each_alone(engine: Engine, tasks: Iterable[Task]) -> dict[str, Estimate]:
    """By UID, as if no other job waited."""
    state, estimates = engine.state, {}
    found: dict[Hashable, FutureStart | None] = {}
    for task in tasks:
        key = _gang(engine, task) or Search(state.cache, task.pod).key
        if key not in found and len(found) < MOST_ESTIMATES:
            if (job := arrangement_of(engine, task)) is None:
                continue
            with Trial(state.cache) as trial:
                found[key] = Lookahead(state, trial).future_start(job[1])
        if task.stage is Stage.WAITING and (future_start := found.get(key)):
            estimates[task.pod.uid] = future_start.estimate
    return estimates


def in_turn(engine: Engine, tasks: Iterable[Task]) -> dict[str, Estimate]:
    """By UID, if the holders start first and then `tasks` in their order, each for its limit."""
    state = engine.state
    with Trial(state.cache) as trial:
        future = _Future(engine, trial)
        for hold in state.reservations.backfills.values():
            places = list(hold.places.values())
            future.start(FutureStart(Estimate(hold.start, hold.after), places, hold.waits_on))
        for task in islice(tasks, MOST_ESTIMATES):
            # A gang is started once, even if it has ended again by its spare member's cycle.
            pod_group = _gang(engine, task)
            uids = pod_group.members if pod_group else (task.pod.uid,)
            if future.starts.keys().isdisjoint(uids) and (job := arrangement_of(engine, task)):
                future.add(job[1])
    return {uid: estimate for uid, estimate in future.starts.items() if uid in state.tasks}


def _gang(engine: Engine, task: Task) -> PodGroupState | None:
    pod_group = engine.gangs.of_pod.get(task.pod.uid)
    return pod_group if pod_group and engine.gangs.needs_gang_cycle(pod_group, task.pod) else None


class _Future:
    """Each node has a clock of its own, which stands at the last start there."""

    def __init__(self, engine: Engine, trial: Trial) -> None:
        self._state, self._trial = engine.state, trial
        self.starts: dict[str, Estimate] = {}
        self._clocks: dict[str, Estimate] = {}
        self._untouched = engine.cluster.table.occupied.copy()

    def add(self, arrangement: Arrangement) -> None:
        """Room on a node whose clock has moved on is not as near as it looks, so both are tried."""
        found = (self._future_start(arrangement, only) for only in (self._untouched, None))
        if soonest := min(filter(None, found), key=lambda each: each.estimate.start, default=None):
            self.start(soonest)

    def start(self, future_start: FutureStart) -> None:
        state, trial, estimate = self._state, self._trial, future_start.estimate
        for uid in sorted(future_start.waits_on & state.cache.assignments.keys()):
            trial.release(uid)
        for place in future_start.places:
            uid = place.pod.uid
            self.starts[uid] = self._clocks[place.node] = estimate
            if (column := state.cluster.table.columns.get(place.node)) is not None:
                self._untouched[column] = False
                trial.take(place)
                if estimate.is_known:
                    state.timeline.since[uid] = max(estimate.start, state.now)
                    trial.on_rollback(partial(state.timeline.since.pop, uid))

    def _future_start(self, arrangement: Arrangement, only: Mask | None) -> FutureStart | None:
        mark = self._trial.mark()
        found = Lookahead(self._state, self._trial, only).future_start(arrangement)
        self._trial.roll_back(mark)
        if found is None:
            return None
        clocks = [self._clocks[place.node] for place in found.places if place.node in self._clocks]
        return found._replace(estimate=max([*clocks, found.estimate], key=lambda each: each.start))
