"""The bound pods that are on their way out, and those whose eviction was refused."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial

from berth.engine.pod_group import PodGroupState
from berth.engine.preemption.no_victims import NoVictims
from berth.engine.preemption.units import VictimRules
from berth.engine.state import EngineState
from berth.engine.trial import Trial
from berth.model.resources import Resources
from berth.queues.preemption import VictimQueues
from berth.queues.states import ApplicationState
from berth.queues.tree import Application, Queue, add_usage


class Departures:
    """Lets a search for victims count on the room of pods that are leaving already."""

    def __init__(self, state: EngineState, no_victims: NoVictims) -> None:
        self._state, self._no_victims = state, no_victims
        self.leaving: dict[str, float] = {}
        """The pods that are evicted or terminating, and until when they are counted on to go."""
        self.refused: set[str] = set()

    def add(self, uid: str, until: float) -> None:
        state = self._state
        self.leaving[uid] = until
        if application := state.applications.of_pod.get(uid):
            application.revise()
        if (
            column := state.cluster.table.columns.get(state.cache.assignments[uid].node)
        ) is not None:
            state.node_changes.touch(column)
        if pod_group := state.pod_group_of.get(uid):
            state.changed_gangs[pod_group] = None

    @contextmanager
    def gone(self) -> Iterator[dict[str, str]]:
        """Meanwhile they have left, so nobody is evicted in their stead. Yields their nodes."""
        state = self._state
        counted_on = [uid for uid, until in self.leaving.items() if until > state.now]
        going = {uid: state.cache.assignments[uid].node for uid in counted_on}
        with Trial(state.cache) as trial, state.reservations.without_backfill():
            for uid in going:
                trial.release(uid)
            yield going

    def charges(self) -> Iterator[tuple[Queue, Resources]]:
        assignments = self._state.cache.assignments
        for charge in filter(None, (assignments[uid].charge for uid in self.leaving)):
            if charge.application.queue:
                yield charge.application.queue, charge.amounts

    def rules(
        self, reach: VictimQueues, own: Iterable[Application | PodGroupState] = ()
    ) -> VictimRules:
        state, reservations = self._state, self._state.reservations
        # Only pods that run and stay can keep a queue at its guarantee.
        unsure = [held for uid in self.leaving if (held := state.cache.assignments.get(uid))]
        for each in (*reservations.nominations.values(), *reservations.placeholders.values()):
            unsure += each.places.values()
        discount: dict[Queue, dict[str, int]] = {}
        for charge in filter(None, (assignment.charge for assignment in unsure)):
            for queue in charge.application.queue.lineage if charge.application.queue else ():
                add_usage(discount.setdefault(queue, {}), charge.amounts, 1)
        protected = [*self.leaving, *self.refused]
        for owner in own:
            protected += owner.members if isinstance(owner, PodGroupState) else owner.pods
        for queue, target in reach.items():
            for application in queue.applications if target.min_runtime else ():
                protected += self._too_young(application, target.min_runtime)
        return VictimRules(reach, discount, protected)

    def _too_young(self, job: Application, min_runtime: float) -> list[str]:
        """The pods that have not run for long enough, but for a gang's spare members."""
        state = self._state
        held = filter(None, map(state.cache.assignments.get, job.pods))
        since = next((when for when, it in job.log if it is ApplicationState.RUNNING), state.now)
        starts = sorted((each.pod.started or since, each.pod.uid) for each in held)
        if job.gang:
            starts = [(starts[0][0], uid) for _, uid in starts[: job.gang.minimum]]
        ends = [
            (start + min_runtime, uid) for start, uid in starts if start + min_runtime > state.now
        ]
        if ends and ends[0][0] < math.inf:
            wake = partial(state.backlog.wake, [(self._no_victims,)])
            state.timers.set_by((Departures, job), ends[0][0], wake)
        return [uid for _, uid in ends]
