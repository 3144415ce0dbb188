"""What a term as leader reports: `/waiting`, and the counts in YuniKorn's metrics."""

from collections import Counter
from itertools import takewhile

from berth.engine.api import Engine, Event, PodGone, PodSeen
from berth.model.answers import Reason, Result
from berth.queues.tree import Application


class UnboundPod(Result, frozen=True):
    """One of Berth's pods that is not bound, and why."""

    namespace: str
    name: str
    state: str
    reasons: tuple[Reason, ...]


class Waiting(Result, frozen=True):
    """The leader, and its unbound pods."""

    leader: str | None
    pods: list[UnboundPod] | None
    """In scheduling order. A standby does not know them."""


class QueueCounters:
    """Counts each queue's pods and finished applications, for YuniKorn's metrics.

    The engine keeps only what stands now.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.pods: Counter[tuple[str, str]] = Counter()
        """By leaf, and `allocated` or `released`."""
        self.applications: Counter[tuple[str, str]] = Counter()
        """By leaf, and the state that they ended in."""
        self._last_counted: Application | None = None

    def notice(self, event: Event) -> None:
        """Call it before the engine is told."""
        engine = self._engine
        match event:
            case PodSeen(pod) if pod.node and pod.uid in engine.tasks:
                self._count_pod(pod.uid, "allocated")
            case PodGone(uid) if uid not in engine.tasks:
                self._count_pod(uid, "released")

    def count_finished(self) -> None:
        """Call it often, as the engine remembers only so many."""
        finished = self._engine.applications.finished
        if finished and finished[-1] is not self._last_counted:
            for each in takewhile(lambda it: it is not self._last_counted, reversed(finished)):
                if each.path:
                    self.applications[each.path, each.state.lower()] += 1
            self._last_counted = finished[-1]

    def _count_pod(self, uid: str, change: str) -> None:
        if (application := self._engine.applications.of_pod.get(uid)) and application.path:
            self.pods[application.path, change] += 1
