"""Which slow operations may run together. It does no I/O, and reads no clock.

There is one rule: an operation runs once no earlier one that conflicts with it is left. So
conflicting operations never overlap, and one that needs a whole subject cannot be starved by a
stream of narrow ones. An operation is its own token: finishing one can never remove another.
"""

import itertools
from collections import OrderedDict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

ANY = None


class Key(NamedTuple):
    """Keys conflict if their subjects are equal, and each other part is equal or `ANY` in one."""

    subject: Hashable
    """The volume, claim, node or pod that is written to."""
    pod: str | None = ANY
    node: str | None = ANY


@dataclass(slots=True, eq=False)
class Operation:
    """One request to act on an object, running or waiting."""

    key: Key
    name: str
    serial: int
    blocker: "Operation | None" = None
    """An earlier operation in its way. It runs when there is none."""
    followers: "dict[Operation, None]" = field(default_factory=dict, repr=False)


_Shelf = tuple[Hashable, ...]
_UNREAD = object()
_serial = attrgetter("serial")


def _shelves_of(key: Key) -> list[_Shelf]:
    """An operation is filed four times, for askers that read both parts, either, or none."""
    return [(key.subject, p, n) for p in (key.pod, _UNREAD) for n in (key.node, _UNREAD)]


def _shelves_against(key: Key) -> list[_Shelf]:
    """At most four shelves, which hold exactly the operations that conflict with `key`."""
    pods = (_UNREAD,) if key.pod is ANY else (key.pod, ANY)
    nodes = (_UNREAD,) if key.node is ANY else (key.node, ANY)
    return [(key.subject, p, n) for p in pods for n in nodes]


class OperationTable:
    """Admits operations whose keys do not conflict, and queues the others."""

    def __init__(self) -> None:
        # A plain dict would be slow to find its first entry after many have left from the front.
        self._shelves: dict[_Shelf, OrderedDict[Operation, None]] = {}
        self._operations: dict[Operation, None] = {}
        self._serials = itertools.count()

    def __len__(self) -> int:
        return len(self._operations)

    def __iter__(self) -> Iterator[Operation]:
        """Running and waiting operations, in the order of their requests."""
        return iter(self._operations)

    def request(self, key: Key, name: str) -> Operation:
        """The operation runs at once, unless it has a `blocker`. Either way it must be finished."""
        operation = Operation(key, name, next(self._serials))
        # Following the latest makes a line into a chain, so that each finish wakes only one.
        latest = [next(reversed(shelf)) for shelf in self._conflicting(key)]
        _follow(operation, max(latest, key=_serial, default=None))
        self._operations[operation] = None
        for shelf in _shelves_of(key):
            self._shelves.setdefault(shelf, OrderedDict())[operation] = None
        return operation

    def finish(self, operation: Operation) -> list[Operation]:
        """End an operation, or take back one that waits. Returns those that now run."""
        del self._operations[operation]
        for shelf in _shelves_of(operation.key):
            del self._shelves[shelf][operation]
            if not self._shelves[shelf]:
                del self._shelves[shelf]
        if operation.blocker:
            del operation.blocker.followers[operation]
        for follower in operation.followers:
            firsts = (next(iter(shelf)) for shelf in self._conflicting(follower.key))
            earlier = [first for first in firsts if first.serial < follower.serial]
            _follow(follower, max(earlier, key=_serial, default=None))
        return sorted((each for each in operation.followers if not each.blocker), key=_serial)

    def _conflicting(self, key: Key) -> list[OrderedDict[Operation, None]]:
        return [self._shelves[shelf] for shelf in _shelves_against(key) if shelf in self._shelves]


def _follow(operation: Operation, blocker: Operation | None) -> None:
    operation.blocker = blocker
    if blocker:
        blocker.followers[operation] = None
