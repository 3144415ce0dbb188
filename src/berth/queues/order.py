"""Which pod is next. Every order holds positions: tuples that sort, and end in a pod's UID."""

from collections.abc import Hashable
from typing import Any, Protocol

from sortedcontainers import SortedList

from berth.model.pod import Pod
from berth.queues.tree import Queue

Position = tuple[Any, ...]

_INT32 = 2**31


def rank(pod: Pod) -> Position:
    return -pod.priority, pod.created, pod.position, pod.demand.namespace, pod.name, pod.uid


class ActiveQueue(Protocol):
    """The pods that are ready to be tried, in a queue policy's order."""

    def position(self, pod: Pod) -> Position: ...

    def subqueue(self, pod: Pod) -> Hashable:
        """Pods of one subqueue always go in the order of their positions."""

    def add(self, position: Position) -> None: ...
    def remove(self, position: Position) -> None: ...
    def first(self) -> Position | None: ...


class PriorityActiveQueue:
    """Without a queue file: priority, then age, as in kube-scheduler."""

    def __init__(self) -> None:
        self._positions: SortedList[Position] = SortedList()
        self._first: Position | None = None
        """Kept apart, since it is asked for at every turn."""

    def position(self, pod: Pod) -> Position:
        return rank(pod)

    def subqueue(self, pod: Pod) -> None:
        return None

    def add(self, position: Position) -> None:
        if self._first is None:
            self._first = position
        elif position < self._first:
            self._positions.add(self._first)
            self._first = position
        else:
            self._positions.add(position)

    def remove(self, position: Position) -> None:
        if position is self._first:
            self._first = self._positions.pop(0) if self._positions else None
        else:
            self._positions.remove(position)

    def first(self) -> Position | None:
        return self._first


def exposed_priority(queue: Queue, priority: int) -> int:
    """A priority within a queue, as the queue's siblings see it."""
    settings = queue.spec.settings
    shifted = settings.priority_offset + (0 if settings.priority_fence else priority)
    return min(max(shifted, -_INT32), _INT32 - 1)


def priority_gap(one: tuple[Queue, int], other: tuple[Queue, int]) -> int:
    """How far the first priority is above the second, as seen where their queues' paths meet."""

    def seen_from(queue: Queue, priority: int, beside: Queue) -> int:
        for each in queue.lineage:
            if each not in beside.lineage:
                priority = exposed_priority(each, priority)
        return priority

    return seen_from(*one, other[0]) - seen_from(*other, one[0])
