"""The pods that wait, and which is next.

A pod is in line, or parked in a group with the others that were refused for the same needs. A group
sleeps on the proof of its refusal, until a change touches one of the proof's hints. Then it sends
its first pod alone; the next follows only if that one is not refused. So a long backlog costs one
attempt per change, not one per pod.

Freed room and freed quota are wanted by many groups, and used up by few. They wake none. Instead,
for as long as some is left, the first pod of each queue that it might suffice for is put in line.

Which pod is first may depend on the queues' usage. So a group has a subqueue for each queue, and
sends the first of every subqueue, but only once a probe has shown that its needs can be met.
"""

import enum
from bisect import bisect_left, insort
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import NamedTuple
from weakref import WeakKeyDictionary

from berth.engine.room.reservations import Reservations
from berth.engine.timers import Timers
from berth.engine.waiting.keys import WaitKey
from berth.engine.waiting.openings import Openings, Proof
from berth.engine.waiting.sleepers import Sleeper, Sleepers
from berth.fit.columns import NodeStamps
from berth.fit.hints import Freed, Level, QueueingHint, QueueingHints
from berth.model.pod import Pod
from berth.model.refusal import Reason
from berth.queues.order import ActiveQueue, Position, PriorityActiveQueue

_MOST_EFFORT = 4096
_EFFORT_OF_A_ROUND = 16
"""In nodes looked at. Where room keeps being left over, waking all who want it costs less."""


class Tier(enum.Enum):
    """An urgent pod goes before all others, whatever its queue, and a last one after them."""

    URGENT = enum.auto()
    USUAL = enum.auto()
    LAST = enum.auto()


class SubqueueKey(NamedTuple):
    """Equal for the pods of a parked group that can be tried in one fixed order."""

    tier: object
    """The active queue that they go to."""
    order: Hashable
    """Pods with the same always go in the order of their positions."""
    distinction: Hashable


@dataclass(slots=True, eq=False)
class ParkedGroup(Sleeper):
    """Pods that were refused alike, like kube-scheduler's unschedulable pods."""

    key: WaitKey
    subqueues: dict[SubqueueKey, "_Subqueue"] = field(default_factory=dict)
    sending: dict["_Subqueue", None] = field(default_factory=dict)
    reasons: tuple[Reason, ...] = ()


@dataclass(slots=True, weakref_slot=True, eq=False)
class _Subqueue:
    group: ParkedGroup
    key: SubqueueKey
    parked: list[Position] = field(default_factory=list)
    sent: str | None = None
    ringing: bool = False
    """Its alarm sent the pod, so another subqueue's refusal does not speak for it."""


class SharedAlarm:
    """An alarm that many subqueues share, and that sounds when its owner rings it."""

    def __init__(self) -> None:
        self.subqueues: WeakKeyDictionary[_Subqueue, None] = WeakKeyDictionary()
        """Weak, since an alarm may outlast any number of them without ever sounding."""

    def listeners(self) -> list[_Subqueue]:
        return [subqueue for subqueue in self.subqueues if subqueue.sent or subqueue.parked]

    def waiting(self) -> list[str]:
        """The first pod of each subqueue that is not in line."""
        return [subqueue.parked[0][-1] for subqueue in self.listeners() if not subqueue.sent]


Alarm = float | SharedAlarm | None
"""When a parked pod is tried again even if none of its hints is touched."""


class Backlog:
    """Every waiting pod: in the active queue, or in a parked group."""

    def __init__(
        self, active: ActiveQueue, timers: Timers, reservations: Reservations, changes: NodeStamps
    ) -> None:
        """It notes in `changes` the nodes that gain room."""
        self.active = active
        self._urgent, self._last = PriorityActiveQueue(), PriorityActiveQueue()
        self._timers = timers
        self._places: dict[str, tuple[ActiveQueue, Position]] = {}
        self._active_count = 0
        self._groups: dict[WaitKey, ParkedGroup] = {}
        self._subqueue_of: dict[str, _Subqueue] = {}
        self._sleepers = Sleepers()
        self._woken: dict[ParkedGroup, None] = {}
        self._changes = changes
        self._openings: Openings[ParkedGroup] = Openings(reservations)
        self._offered: dict[_Subqueue, None] = {}
        """The subqueues of sleeping groups that have a pod in line, as what is open may suffice."""
        self._offers_lag = self._offers_may_be_void = False
        self._effort = 0
        self._serial = 0

    def __len__(self) -> int:
        return len(self._places)

    def __contains__(self, uid: str) -> bool:
        return uid in self._places

    @property
    def has_work(self) -> bool:
        return bool(self._active_count or self._woken or self._offers_lag)

    @property
    def has_sleepers(self) -> bool:
        return bool(self._sleepers)

    def add(self, pod: Pod, tier: Tier) -> None:
        other = self._urgent if tier is Tier.URGENT else self._last
        active = self.active if tier is Tier.USUAL else other
        position = active.position(pod)
        self._places[pod.uid] = active, position
        active.add(position)
        self._active_count += 1

    def first(self) -> str | None:
        """The pod which is next. It stays first until it is parked or removed."""
        if self._active_count and (urgent := self._urgent.first()):
            return str(urgent[-1])
        while True:
            if self._offers_lag:
                self._offer()
            position = self._active_count and self._first()
            uid: str | None = position[-1] if position else None
            if not (
                uid and self._offers_may_be_void and self._subqueue_of.get(uid) in self._offered
            ):
                return uid
            self._offers_lag = True

    def remove(self, uid: str) -> None:
        self._lift(uid)
        del self._places[uid]
        self._offers_may_be_void = True

    def group(self, key: WaitKey) -> ParkedGroup | None:
        return self._groups.get(key)

    def may_join(self, uid: str, group: ParkedGroup) -> bool:
        """A pod that this very group sent, or that an alarm did, is owed an attempt."""
        subqueue = self._subqueue_of.get(uid)
        return subqueue is None or not (subqueue.group is group or subqueue.ringing)

    def subqueue_key(self, pod: Pod, distinction: Hashable) -> SubqueueKey:
        active, _ = self._places[pod.uid]
        return SubqueueKey(active, active.subqueue(pod), distinction)

    def park(
        self, uid: str, key: WaitKey, subqueue_key: SubqueueKey, *alarms: Alarm
    ) -> ParkedGroup:
        """Move a pod into a group. The caller puts that to sleep, unless it sleeps already."""
        if (group := self._groups.get(key)) is None:
            self._serial += 1
            group = self._groups[key] = ParkedGroup(key, serial=self._serial)
        subqueue = group.subqueues.get(subqueue_key) or group.subqueues.setdefault(
            subqueue_key, _Subqueue(group, subqueue_key)
        )
        if self._subqueue_of.get(uid) is not subqueue:
            insort(subqueue.parked, self._places[uid][1])
            self._lift(uid)
            self._subqueue_of[uid] = subqueue
        elif subqueue.sent == uid:
            self._recall(subqueue)
        self._offers_lag |= self._is_open
        for alarm in alarms:
            if isinstance(alarm, SharedAlarm):
                alarm.subqueues[subqueue] = None
            elif alarm is not None:
                self._timers.set_by(subqueue, alarm, partial(self._ring, subqueue))
        return group

    def sleep(self, group: ParkedGroup, proof: Proof, reasons: tuple[Reason, ...]) -> None:
        self._woken.pop(group, None)
        self._unsubscribe(group)
        self._serial += 1
        group.reasons = reasons
        self._sleepers.add(group, proof.hints, self._serial)
        self._openings.add(group, proof.until_told(reasons).shortages, self._serial)
        self._offers_lag |= self._is_open
        for subqueue in [subqueue for subqueue in group.sending if not subqueue.ringing]:
            self._recall(subqueue)

    def watch(self, watch: Sleeper, hints: set[QueueingHint]) -> None:
        """For a sleeper without pods. Once one of the hints is touched, it has none."""
        self._serial += 1
        self._sleepers.remove(watch)
        self._sleepers.add(watch, {it for it in hints if type(it) is not Level}, self._serial)

    def members(self, group: ParkedGroup) -> Iterator[str]:
        return (
            position[-1] for subqueue in group.subqueues.values() for position in subqueue.parked
        )

    def firsts(self) -> list[str]:
        """The first parked pod of each subqueue."""
        subqueues = (each for group in self._groups.values() for each in group.subqueues.values())
        return [each.parked[0][-1] for each in subqueues if each.parked]

    def wake(self, changes: Iterable[QueueingHints]) -> None:
        woken: dict[Sleeper, None] = {}
        self._serial += 1
        for hint in chain.from_iterable(changes):
            if type(hint) is Freed:
                self._changes.touch(hint.column)
                if self._openings:
                    self._openings.nodes[hint.column] = self._serial
                    self._offers_lag = True
            elif sleepers := self._sleepers.of(hint):
                woken.update(dict.fromkeys(sleepers))
            elif self._sleepers.open_gauge(hint, self._serial):
                self._offers_lag = True
        for sleeper in sorted(woken, key=lambda each: each.serial):
            if isinstance(sleeper, ParkedGroup):
                self._wake(sleeper)
            else:
                self._sleepers.remove(sleeper)

    def ring(self, alarm: SharedAlarm) -> None:
        for subqueue in alarm.listeners():
            self._ring(subqueue)

    def rings_by(self, uid: str, when: float) -> bool:
        """Whether a parked pod will be tried again by then, whatever happens."""
        return self._timers.is_due_by(self._subqueue_of[uid], when)

    def probe(self) -> tuple[ParkedGroup, str | None] | None:
        """A woken group, and a pod to judge it by. The caller opens it or puts it to sleep."""
        if not self._woken:
            return None
        group = next(iter(self._woken))
        return group, next(self.members(group), None)

    def open(self, group: ParkedGroup) -> None:
        self._woken.pop(group, None)
        for subqueue in group.subqueues.values():
            self._send(subqueue)

    def sleeping(self) -> list[str]:
        """The pods that will not be tried again until something changes."""
        offered = {subqueue.group for subqueue in self._offered}
        groups = () if self._is_open or offered else self._groups.values()
        return [uid for group in groups if group.hints for uid in self.members(group)]

    def check(self) -> None:
        parked = [uid for group in self._groups.values() for uid in self.members(group)]
        assert len(set(parked)) == len(parked) == len(self._places) - self._active_count, (
            "a pod is lost"
        )
        assert bool(self._active_count) == bool(self._first())
        for group in self._groups.values():
            assert group.subqueues, "an empty group is kept"
            for subqueue in group.subqueues.values():
                assert subqueue.sent or subqueue.parked, "an empty subqueue is kept"
                assert subqueue.sent or group.hints or group in self._woken, "pods are forgotten"
        assert all(subqueue.sent and subqueue.group.hints for subqueue in self._offered), (
            "an offer is void"
        )
        is_offered = any(group.hints and group.sending for group in self._groups.values())
        assert self._offers_lag or is_offered or not self._is_open, "room is not offered"
        self._sleepers.check(self._groups.values())

    @property
    def _is_open(self) -> bool:
        return bool(self._openings.nodes or self._sleepers.open_gauges)

    def _first(self) -> Position | None:
        return self._urgent.first() or self.active.first() or self._last.first()

    def _wake(self, group: ParkedGroup) -> None:
        self._unsubscribe(group)
        self._offers_lag |= self._is_open
        for subqueue in group.sending:
            self._offered.pop(subqueue, None)
        if len(group.subqueues) == 1:
            self.open(group)
        else:
            self._woken[group] = None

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
                for subqueue in group.sending:
                    self._offered.pop(subqueue, None)
                self.open(group)
            hopeful.clear()
        firsts: dict[object, tuple[Position, _Subqueue]] = {}
        for group in hopeful:
            for key, subqueue in group.subqueues.items():
                position = self._places[subqueue.sent][1] if subqueue.sent else subqueue.parked[0]
                if (known := firsts.get(order := key[:2])) is None or position < known[0]:
                    firsts[order] = position, subqueue
        heads = {subqueue: None for _, subqueue in firsts.values()}
        for subqueue in [subqueue for subqueue in self._offered if subqueue not in heads]:
            self._recall(subqueue)
        for subqueue in heads:
            self._send(subqueue)
        self._offered = {subqueue: None for subqueue in heads if not subqueue.ringing}
        self._offers_lag = self._offers_may_be_void = False

    def _lift(self, uid: str) -> None:
        """Take a pod from wherever it is. If its subqueue had sent it, the next one follows."""
        active, position = self._places[uid]
        subqueue = self._subqueue_of.pop(uid, None)
        if subqueue is None or subqueue.sent == uid:
            active.remove(position)
            self._active_count -= 1
        else:
            del subqueue.parked[bisect_left(subqueue.parked, position)]
        if subqueue is None:
            return
        if subqueue.sent == uid:
            subqueue.sent = None
            del subqueue.group.sending[subqueue]
            self._offers_lag |= self._is_open
            if subqueue in self._offered:
                del self._offered[subqueue]
            else:
                self._send(subqueue)
        if not subqueue.sent and not subqueue.parked:
            self._drop(subqueue)

    def _send(self, subqueue: _Subqueue) -> None:
        if subqueue.parked and subqueue.sent is None:
            subqueue.sent = uid = subqueue.parked.pop(0)[-1]
            subqueue.group.sending[subqueue] = None
            active, position = self._places[uid]
            active.add(position)
            self._active_count += 1

    def _recall(self, subqueue: _Subqueue) -> None:
        assert subqueue.sent is not None
        active, position = self._places[subqueue.sent]
        active.remove(position)
        self._active_count -= 1
        insort(subqueue.parked, position)
        subqueue.sent, subqueue.ringing = None, False
        del subqueue.group.sending[subqueue]
        self._offered.pop(subqueue, None)

    def _ring(self, subqueue: _Subqueue) -> None:
        self._offered.pop(subqueue, None)
        subqueue.ringing = True
        self._send(subqueue)

    def _drop(self, subqueue: _Subqueue) -> None:
        group = subqueue.group
        self._timers.cancel(subqueue)
        del group.subqueues[subqueue.key]
        if not group.subqueues:
            self._unsubscribe(group)
            self._woken.pop(group, None)
            del self._groups[group.key]

    def _unsubscribe(self, group: ParkedGroup) -> None:
        self._sleepers.remove(group)
        self._openings.remove(group)
