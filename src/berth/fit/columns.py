"""Arrays with one entry per node, and the bounded cache that most of them live in."""

from collections.abc import Callable, Iterable
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.bool_]
Integers = NDArray[np.int64]
Floats = NDArray[np.float64]

K = TypeVar("K")
V = TypeVar("V")


class Memo(dict[K, V]):
    """Computes what it lacks, and forgets its oldest entry when full. A hit is a dict lookup."""

    def __init__(self, compute: Callable[[K], V], limit: int = 1024) -> None:
        self._compute = compute
        self._limit = limit

    def __missing__(self, key: K) -> V:
        value = self._compute(key)
        if len(self) >= self._limit:
            del self[next(iter(self))]
        self[key] = value
        return value


class NodeCounts:
    """A count per node. Most are nearly all zeros, so only the large ones keep an array."""

    __slots__ = ("_array", "nonzero")
    _WORTH_AN_ARRAY = 128

    def __init__(self) -> None:
        self.nonzero: dict[int, int] = {}
        self._array: Floats | None = None

    def add(self, column: int, change: int) -> None:
        count = self.nonzero.get(column, 0) + change
        if count:
            self.nonzero[column] = count
        else:
            del self.nonzero[column]
        if self._array is not None and column < len(self._array):
            self._array[column] = count
        else:
            self._array = None

    def by_domain(self, of_node: Integers, domains: int) -> Floats:
        """Summed over each domain's nodes. Domain 0 gets nothing."""
        if (size := len(self.nonzero)) < self._WORTH_AN_ARRAY:
            of_node = of_node.take(np.fromiter(self.nonzero, np.int64, size))
            counts: Floats = np.fromiter(self.nonzero.values(), np.float64, size)
        else:
            counts = self.array(len(of_node))
        sums = np.bincount(of_node, counts, domains).astype(np.float64, copy=False)
        sums[0] = 0
        return sums

    def array(self, width: int) -> Floats:
        """Floats, which `bincount` takes without a copy. Callers must not write to it."""
        if self._array is not None and len(self._array) == width:
            return self._array
        array = np.zeros(width)
        array[list(self.nonzero)] = list(self.nonzero.values())
        if len(self.nonzero) >= self._WORTH_AN_ARRAY:
            self._array = array
        return array


class NodeStamps:
    """When each node last changed, so that a cached column is mended only there."""

    def __init__(self) -> None:
        self.now = 0
        self._stamps: Integers = np.zeros(0, dtype=np.int64)

    def touch(self, column: int) -> None:
        if column >= len(self._stamps):
            self._stamps = widened(self._stamps, column * 9 // 8 + 1)
        self._stamps[column] = self.now = self.now + 1

    def touch_all(self, columns: Iterable[int]) -> None:
        for column in columns:
            self.touch(column)

    def of(self, column: int) -> int:
        return self._stamps.item(column) if column < len(self._stamps) else 0

    def since(self, then: int) -> Integers:
        """The columns touched after `now` was that. With 0, all that ever were."""
        return (self._stamps > then).nonzero()[0]


def widened(array: Integers, width: int) -> Integers:
    """With zeros for the nodes that have been added."""
    more = width - len(array)
    return np.concatenate((array, np.zeros(more, array.dtype))) if more > 0 else array
