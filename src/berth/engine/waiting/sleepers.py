"""Who waits for which change."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from sortedcontainers import SortedList

from berth.fit.hints import Level, Topic


@dataclass(slots=True, eq=False, kw_only=True)
class Sleeper:
    serial: int = 0
    """Those that one change wakes go in this order."""
    topics: set[Topic] = field(default_factory=set)
    """Empty while it is awake."""
    since: int = 0
    """When it fell asleep."""


class Sleepers:
    """A topic wakes all its sleepers. A gauge wakes none, but is open while it may suffice."""

    def __init__(self) -> None:
        self._by_topic: dict[Topic, dict[Sleeper, None]] = {}
        self._by_gauge: dict[Any, SortedList[tuple[Any, ...]]] = {}
        self.open_gauges: dict[Any, int] = {}
        """When each was last touched."""

    def __bool__(self) -> bool:
        return bool(self._by_topic or self._by_gauge)

    def add(self, sleeper: Sleeper, topics: set[Topic], now: int) -> None:
        sleeper.topics, sleeper.since = topics, now
        for topic in topics:
            if isinstance(topic, Level):
                if topic.gauge not in self._by_gauge:
                    self._by_gauge[topic.gauge] = SortedList()
                self._by_gauge[topic.gauge].add((topic.amount, sleeper.serial, sleeper))
            else:
                self._by_topic.setdefault(topic, {})[sleeper] = None

    def remove(self, sleeper: Sleeper) -> None:
        for topic in sleeper.topics:
            if isinstance(topic, Level):
                self._by_gauge[topic.gauge].remove((topic.amount, sleeper.serial, sleeper))
                if not self._by_gauge[topic.gauge]:
                    del self._by_gauge[topic.gauge]
            else:
                del self._by_topic[topic][sleeper]
                if not self._by_topic[topic]:
                    del self._by_topic[topic]
        sleeper.topics = set()

    def of(self, topic: Topic) -> Iterable[Sleeper]:
        return self._by_topic.get(topic, ())

    def open_gauge(self, topic: Topic, now: int) -> bool:
        """False unless the topic is a gauge that somebody waits on."""
        if topic not in self._by_gauge:
            return False
        self.open_gauges[topic] = now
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
        listed = {(topic, each) for topic, some in self._by_topic.items() for each in some}
        for gauge, waiting in self._by_gauge.items():
            listed.update((Level(gauge, amount), each) for amount, _, each in waiting)
        sleepers = {each for _, each in listed if type(each) is Sleeper}.union(known)
        assert listed == {(topic, each) for each in sleepers for topic in each.topics}
