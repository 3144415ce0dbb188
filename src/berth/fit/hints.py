"""Queueing hints: the names of the changes after which a refused pod is worth trying again."""

import enum
from collections.abc import Hashable, Iterable
from typing import NamedTuple, Protocol

QueueingHint = Hashable
QueueingHints = Iterable[QueueingHint]
"""What a change may have made easier. It wakes the pods whose predicates name one of its hints."""


class Changed(enum.Enum):
    """Hints that several ledgers share."""

    NODE_ADDED = enum.auto()
    NODE_REMOVED = enum.auto()
    NODE_LABELS = enum.auto()
    NAMESPACE_LABELS = enum.auto()
    ROOM = enum.auto()
    """Named by a predicate that a node passes or fails by its own pods. `Freed` touches it."""


class Freed(NamedTuple):
    """This node may have more room. It wakes only the pods that could use that."""

    column: int


class Gauge(Protocol):
    """A hint for an amount that many wait for, and that the first in line may use up."""

    def free(self) -> float: ...

    def __hash__(self) -> int: ...


class Level(NamedTuple):
    """What a predicate waits for: that a gauge which was touched shows this much."""

    gauge: Gauge
    amount: float


class Stale(NamedTuple):
    """A hint by which `observe` or `learn` asks that a bound pod be adopted again."""

    uid: str


class StaleNode(NamedTuple):
    """The same, for every pod that is bound to a node."""

    name: str
