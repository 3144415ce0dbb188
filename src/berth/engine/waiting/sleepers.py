"""Who waits for which change."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from sortedcontainers import SortedList

from berth.fit.hints import Level, QueueingHint


@dataclass(slots=True, eq=False, kw_only=True)
class Sleeper:
    """Something that waits for one of a set of queueing hints."""

    serial: int = 0
    """Those that one change wakes go in this order."""
    hints: set[QueueingHint] = field(default_factory=set)
    """Empty while it is awake."""
    since: int = 0
    """When it fell asleep."""


class Sleepers:
    """A hint wakes all its sleepers. A gauge wakes none, but is open while it may suffice."""

    def __init__(self) -> None:
        self._by_hint: dict[QueueingHint, dict[Sleeper, None]] = {}
        self._by_gauge: dict[Any, SortedList[tuple[Any, ...]]] = {}
        self.open_gauges: dict[Any, int] = {}
        """When each was last touched."""

    def __bool__(self) -> bool:
        return bool(self._by_hint or self._by_gauge)

    def add(self, sleeper: Sleeper, hints: set[QueueingHint], now: int) -> None:
        sleeper.hints, sleeper.since = hints, now
        for hint in hints:
            if isinstance(hint, Level):
                if hint.gauge not in self._by_gauge:
                    self._by_gauge[hint.gauge] = SortedList()
                self._by_gauge[hint.gauge].add((hint.amount, sleeper.serial, sleeper))
            else:
                self._by_hint.setdefault(hint, {})[sleeper] = None

    def remove(self, sleeper: Sleeper) -> None:
        for hint in sleeper.hints:
            if isinstance(hint, Level):
                self._by_gauge[hint.gauge].remove((hint.amount, sleeper.serial, sleeper))
                if not self._by_gauge[hint.gauge]:
                    del self._by_gauge[hint.gauge]
            else:
                del self._by_hint[hint][sleeper]
                if not self._by_hint[hint]:
                    del self._by_hint[hint]
        sleeper.hints = set()

    def of(self, hint: QueueingHint) -> Iterable[Sleeper]:
        return self._by_hint.get(hint, ())

    def open_gauge(self, hint: QueueingHint, now: int) -> bool:
        """False unless the hint is a gauge that somebody waits on."""
        if hint not in self._by_gauge:
            return False
        self.open_gauges[hint] = now
        return True

    def within_gauges(self) -> list[Any]:
        """Those for whom an open gauge shows enough. Gauges that help nobody close."""
        found = []
        for gauge, opened in list(self.open_gauges.items()):
            waiting = self._by_gauge.get(gauge)
            within = waiting.irange(maximum=(gauge.free(), math.inf)) if waiting else ()
            if hopeful := [sleeper for _, _, sleeper in within if sleeper.since < opened]:
                found += hopeful
            else:
                del self.open_gauges[gauge]
        return found

    def check(self, known: Iterable[Sleeper]) -> None:
        listed = {(hint, each) for hint, some in self._by_hint.items() for each in some}
        for gauge, waiting in self._by_gauge.items():
            listed.update((Level(gauge, amount), each) for amount, _, each in waiting)
        sleepers = {each for _, each in listed if type(each) is Sleeper}.union(known)
        assert listed == {(hint, each) for each in sleepers for hint in each.hints}
