"""What has happened in each queue during a term. The engine keeps only what stands now."""

from collections import Counter
from itertools import takewhile

from berth.engine.messages import Event, PodGone, PodSeen
from berth.engine.state import EngineState
from berth.queues.tree import Application


class QueueCounters:
    """Counts each queue's pods and finished applications, for YuniKorn's metrics."""

    def __init__(self, state: EngineState) -> None:
        self._state = state
        self.pods: Counter[tuple[str, str]] = Counter()
        """By leaf, and `allocated` or `released`."""
        self.applications: Counter[tuple[str, str]] = Counter()
        """By leaf, and the state that they ended in."""
        self._last_counted: Application | None = None

    def notice(self, event: Event) -> None:
        """Call it before the engine is told."""
        state = self._state
        match event:
            case PodSeen(pod) if pod.node and pod.uid in state.tasks:
                self._count_pod(pod.uid, "allocated")
            case PodGone(uid) if uid not in state.tasks:
                self._count_pod(uid, "released")

    def count_finished(self) -> None:
        """Call it often, as the engine remembers only so many."""
        finished = self._state.applications.finished
        if finished and finished[-1] is not self._last_counted:
            for each in takewhile(lambda it: it is not self._last_counted, reversed(finished)):
                if each.path:
                    self.applications[each.path, each.state.lower()] += 1
            self._last_counted = finished[-1]

    def _count_pod(self, uid: str, change: str) -> None:
        if (application := self._state.applications.of_pod.get(uid)) and application.path:
            self.pods[application.path, change] += 1
