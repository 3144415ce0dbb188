"""The pods that wait, and whose turn it is.

A pod is in line, or parked in a group with the others that were refused for the same needs. A group
sleeps on the proof of its refusal, until a change touches one of the proof's topics. Then it sends
its first pod alone; the next follows only if that one is not refused. So a long backlog costs one
attempt per change, not one per pod.

Freed room and freed quota are wanted by many groups, and used up by few. They wake none. Instead,
for as long as some is left, the first pod of each queue that it might suffice for is put in line.

Which pod is first may depend on the queues' usage. A group therefore has a lane for each queue, and
sends the first of every lane, but only once a probe has shown that its needs can be met at all.
"""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import NamedTuple

from sortedcontainers import SortedList

from berth.engine.room.reservations import Reservations
from berth.engine.timers import Timers
from berth.engine.waiting.keys import WaitKey
from berth.engine.waiting.openings import Openings, Proof
from berth.engine.waiting.sleepers import Sleeper, Sleepers
from berth.fit.columns import NodeStamps
from berth.fit.hints import Freed, Level, Topic, Touched
from berth.model.pod import Pod
from berth.model.refusal import Reason
from berth.queues.order import Line, Position, PriorityLine

_MOST_EFFORT = 4096
_EFFORT_OF_A_ROUND = 16
"""In nodes looked at. Where room keeps being left over, waking all who want it costs less."""


class LaneKey(NamedTuple):
    is_urgent: bool
    order: Hashable
    """Pods with the same always go in the order of their positions."""
    distinction: Hashable


@dataclass(slots=True, eq=False)
class Group(Sleeper):
    key: WaitKey
    lanes: dict[LaneKey, "_Lane"] = field(default_factory=dict)
    sending: dict["_Lane", None] = field(default_factory=dict)
    reasons: tuple[Reason, ...] = ()


@dataclass(slots=True, eq=False)
class _Lane:
    group: Group
    key: LaneKey
    parked: SortedList[Position] = field(default_factory=SortedList)
    sent: str | None = None
    ringing: bool = False
    """Its alarm sent the pod, so another lane's refusal does not speak for it."""


class SharedAlarm:
    """An alarm that many lanes share, and that sounds when its owner rings it."""

    def __init__(self) -> None:
        self.lanes: dict[_Lane, None] = {}

    def listeners(self) -> list[_Lane]:
        self.lanes = {lane: None for lane in self.lanes if lane.sent or lane.parked}
        return list(self.lanes)

    def waiting(self) -> list[str]:
        """The first pod of each lane that is not in line."""
        return [lane.parked[0][-1] for lane in self.listeners() if not lane.sent]


Alarm = float | SharedAlarm | None
"""When a parked pod is tried again even if none of its topics is touched."""


class Backlog:
    def __init__(
        self, line: Line, timers: Timers, reservations: Reservations, changes: NodeStamps
    ) -> None:
        """It notes in `changes` the nodes that gain room."""
        self.line = line
        self._urgent = PriorityLine()
        self._timers = timers
        self._places: dict[str, tuple[Line, Position]] = {}
        self._in_line = 0
        self._groups: dict[WaitKey, Group] = {}
        self._lane_of: dict[str, _Lane] = {}
        self._sleepers = Sleepers()
        self._stirred: dict[Group, None] = {}
        self._changes = changes
        self._openings: Openings[Group] = Openings(reservations)
        self._offered: dict[_Lane, None] = {}
        """The lanes of sleeping groups that have a pod in line, as what is open may suffice."""
        self._offers_lag = self._offers_may_be_void = False
        self._effort = 0
        self._serial = 0

    def __len__(self) -> int:
        return len(self._places)

    def __contains__(self, uid: str) -> bool:
        return uid in self._places

    @property
    def has_work(self) -> bool:
        return bool(self._in_line or self._stirred or self._offers_lag)

    @property
    def has_sleepers(self) -> bool:
        return bool(self._sleepers)

    def add(self, pod: Pod, urgent: bool) -> None:
        """An urgent pod goes before all others, whatever its queue."""
        line = self._urgent if urgent else self.line
        position = line.position(pod)
        self._places[pod.uid] = line, position
        line.add(position)
        self._in_line += 1

    def first(self) -> str | None:
        """The pod whose turn it is. It stays first until it is parked or removed."""
        if self._in_line and (urgent := self._urgent.first()):
            return str(urgent[-1])
        while True:
            if self._offers_lag:
                self._offer()
            position = self._in_line and (self._urgent.first() or self.line.first())
            uid: str | None = position[-1] if position else None
            if not (uid and self._offers_may_be_void and self._lane_of.get(uid) in self._offered):
                return uid
            self._offers_lag = True

    def remove(self, uid: str) -> None:
        self._lift(uid)
        del self._places[uid]
        self._offers_may_be_void = True

    def group(self, key: WaitKey) -> Group | None:
        return self._groups.get(key)

    def may_join(self, uid: str, group: Group) -> bool:
        """A pod that this very group sent, or that an alarm did, is owed an attempt."""
        lane = self._lane_of.get(uid)
        return lane is None or not (lane.group is group or lane.ringing)

    def lane_key(self, pod: Pod, distinction: Hashable) -> LaneKey:
        line, _ = self._places[pod.uid]
        return LaneKey(line is self._urgent, line.lane(pod), distinction)

    def park(self, uid: str, key: WaitKey, lane_key: LaneKey, *alarms: Alarm) -> Group:
        """Move a pod into a group. The caller puts that to sleep, unless it sleeps already."""
        if (group := self._groups.get(key)) is None:
            self._serial += 1
            group = self._groups[key] = Group(key, serial=self._serial)
        lane = group.lanes.get(lane_key) or group.lanes.setdefault(lane_key, _Lane(group, lane_key))
        if self._lane_of.get(uid) is not lane:
            lane.parked.add(self._places[uid][1])
            self._lift(uid)
            self._lane_of[uid] = lane
        elif lane.sent == uid:
            self._recall(lane)
        self._offers_lag |= self._is_open
        for alarm in alarms:
            if isinstance(alarm, SharedAlarm):
                alarm.lanes[lane] = None
            elif alarm is not None:
                self._timers.set_by(lane, alarm, partial(self._ring, lane))
        return group

    def sleep(self, group: Group, proof: Proof, reasons: tuple[Reason, ...]) -> None:
        self._stirred.pop(group, None)
        self._unsubscribe(group)
        self._serial += 1
        group.reasons = reasons
        self._sleepers.add(group, proof.topics, self._serial)
        self._openings.add(group, proof.until_told(reasons).shortages, self._serial)
        self._offers_lag |= self._is_open
        for lane in [lane for lane in group.sending if not lane.ringing]:
            self._recall(lane)

    def watch(self, watch: Sleeper, topics: set[Topic]) -> None:
        """For a sleeper without pods. Once one of the topics is touched, it has none."""
        self._serial += 1
        self._sleepers.remove(watch)
        self._sleepers.add(watch, {it for it in topics if type(it) is not Level}, self._serial)

    def members(self, group: Group) -> Iterator[str]:
        return (position[-1] for lane in group.lanes.values() for position in lane.parked)

    def wake(self, changes: Iterable[Touched]) -> None:
        woken: dict[Sleeper, None] = {}
        self._serial += 1
        for topic in chain.from_iterable(changes):
            if type(topic) is Freed:
                self._changes.touch(topic.column)
                if self._openings:
                    self._openings.nodes[topic.column] = self._serial
                    self._offers_lag = True
            elif sleepers := self._sleepers.of(topic):
                woken.update(dict.fromkeys(sleepers))
            elif self._sleepers.open_gauge(topic, self._serial):
                self._offers_lag = True
        for sleeper in sorted(woken, key=lambda each: each.serial):
            if isinstance(sleeper, Group):
                self._wake(sleeper)
            else:
                self._sleepers.remove(sleeper)

    def ring(self, alarm: SharedAlarm) -> None:
        for lane in alarm.listeners():
            self._ring(lane)

    def probe(self) -> tuple[Group, str | None] | None:
        """A woken group, and a pod to judge it by. The caller opens it or puts it to sleep."""
        if not self._stirred:
            return None
        group = next(iter(self._stirred))
        return group, next(self.members(group), None)

    def open(self, group: Group) -> None:
        self._stirred.pop(group, None)
        for lane in group.lanes.values():
            self._send(lane)

    def sleeping(self) -> list[str]:
        """The pods that will not be tried again until something changes."""
        offered = {lane.group for lane in self._offered}
        groups = () if self._is_open or offered else self._groups.values()
        return [uid for group in groups if group.topics for uid in self.members(group)]

    def check(self) -> None:
        parked = [uid for group in self._groups.values() for uid in self.members(group)]
        assert len(set(parked)) == len(parked) == len(self._places) - self._in_line, "a pod is lost"
        assert bool(self._in_line) == bool(self._urgent.first() or self.line.first())
        for group in self._groups.values():
            assert group.lanes, "an empty group is kept"
            for lane in group.lanes.values():
                assert lane.sent or lane.parked, "an empty lane is kept"
                assert lane.sent or group.topics or group in self._stirred, "a lane is forgotten"
        assert all(lane.sent and lane.group.topics for lane in self._offered), "an offer is void"
        is_offered = any(group.topics and group.sending for group in self._groups.values())
        assert self._offers_lag or is_offered or not self._is_open, "room is not offered"
        self._sleepers.check(self._groups.values())

    @property
    def _is_open(self) -> bool:
        return bool(self._openings.nodes or self._sleepers.open_gauges)

    def _wake(self, group: Group) -> None:
        self._unsubscribe(group)
        self._offers_lag |= self._is_open
        for lane in group.sending:
            self._offered.pop(lane, None)
        if len(group.lanes) == 1:
            self.open(group)
        else:
            self._stirred[group] = None

    def _offer(self) -> None:
        """Of the pods that what is open may suffice for, put each queue's first in line."""
        hopeful = dict.fromkeys([*self._openings.hopeful(), *self._sleepers.within_gauges()])
        self._effort = (
            self._effort + _EFFORT_OF_A_ROUND + len(self._openings.nodes) if hopeful else 0
        )
        if self._effort > _MOST_EFFORT:
            self._effort, self._openings.nodes, self._sleepers.open_gauges = 0, {}, {}
            for group in sorted(hopeful, key=lambda each: each.serial):
                self._unsubscribe(group)
                for lane in group.sending:
                    self._offered.pop(lane, None)
                self.open(group)
            hopeful.clear()
        firsts: dict[Hashable, tuple[Position, _Lane]] = {}
        for group in hopeful:
            for key, lane in group.lanes.items():
                position = self._places[lane.sent][1] if lane.sent else lane.parked[0]
                if (known := firsts.get(order := key[:2])) is None or position < known[0]:
                    firsts[order] = position, lane
        heads = {lane: None for _, lane in firsts.values()}
        for lane in [lane for lane in self._offered if lane not in heads]:
            self._recall(lane)
        for lane in heads:
            self._send(lane)
        self._offered = {lane: None for lane in heads if not lane.ringing}
        self._offers_lag = self._offers_may_be_void = False

    def _lift(self, uid: str) -> None:
        """Take a pod from wherever it is. If its lane had sent it, the next one follows."""
        line, position = self._places[uid]
        lane = self._lane_of.pop(uid, None)
        if lane is None or lane.sent == uid:
            line.remove(position)
            self._in_line -= 1
        else:
            lane.parked.remove(position)
        if lane is None:
            return
        if lane.sent == uid:
            lane.sent = None
            del lane.group.sending[lane]
            self._offers_lag |= self._is_open
            if lane in self._offered:
                del self._offered[lane]
            else:
                self._send(lane)
        if not lane.sent and not lane.parked:
            self._drop(lane)

    def _send(self, lane: _Lane) -> None:
        if lane.parked and lane.sent is None:
            lane.sent = uid = lane.parked.pop(0)[-1]
            lane.group.sending[lane] = None
            line, position = self._places[uid]
            line.add(position)
            self._in_line += 1

    def _recall(self, lane: _Lane) -> None:
        assert lane.sent is not None
        line, position = self._places[lane.sent]
        line.remove(position)
        self._in_line -= 1
        lane.parked.add(position)
        lane.sent, lane.ringing = None, False
        del lane.group.sending[lane]
        self._offered.pop(lane, None)

    def _ring(self, lane: _Lane) -> None:
        self._offered.pop(lane, None)
        lane.ringing = True
        self._send(lane)

    def _drop(self, lane: _Lane) -> None:
        group = lane.group
        self._timers.cancel(lane)
        del group.lanes[lane.key]
        if not group.lanes:
            self._unsubscribe(group)
            self._stirred.pop(group, None)
            del self._groups[group.key]

    def _unsubscribe(self, group: Group) -> None:
        self._sleepers.remove(group)
        self._openings.remove(group)
