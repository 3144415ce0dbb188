"""One storage class's free volumes, and its room for new ones.

Storage that the same nodes reach shares a bin, and nodes that reach the same bins share a group. A
group's answer is kept until one of its bins changes, so that taking a local disk makes one node's
answer stale, and taking a network volume makes one answer stale for all nodes.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from sortedcontainers import SortedKeyList

from berth.fit.columns import Integers, Mask, Memo
from berth.fit.volumes.reach import Reaches
from berth.model.demand import NodeTerm
from berth.model.volumes import Disk, Reach, StorageClass, StoragePool, Volume, VolumeRequest

Asks = tuple[VolumeRequest, ...]
"""One pod's unbound claims of this class, the smallest first."""

FITS, NO_VOLUME, WRONG_TOPOLOGY, NO_CAPACITY = range(4)


def _size_and_name(volume: Volume) -> tuple[int, str]:
    return volume.size, volume.name


@dataclass(slots=True, eq=False)
class _Bin:
    volumes: "SortedKeyList[Volume, tuple[int, str]]" = field(
        default_factory=lambda: SortedKeyList(key=_size_and_name)
    )
    pools: dict[tuple[str, str], StoragePool] = field(default_factory=dict)
    assumed: int = 0
    """Bytes that are being provisioned for its nodes, which the pools do not show yet."""
    columns: list[int] | None = None
    groups: list[int] = field(default_factory=list)

    def smallest(self, ask: VolumeRequest, taken: list[Volume | None]) -> Volume | None:
        large_enough = self.volumes.irange_key((ask.size, ""))
        return next((each for each in large_enough if each.suits(ask) and each not in taken), None)


class _Layout(NamedTuple):
    group_of: Integers
    bins: list[tuple[_Bin, ...]]
    changes: Integers
    """For each group, how often its bins have changed."""
    answers: Memo[Asks, tuple[Integers, Integers]]
    """For each group, its verdict and the `changes` that it was reached at."""


class ClassSupply:
    """What one storage class could give to an unbound claim on each node."""

    def __init__(self, reaches: Reaches) -> None:
        self._reaches = reaches
        self._bins: dict[Reach, _Bin] = {}
        self._assumed: Counter[str] = Counter()
        self._provisions: Reach | None = None
        self._counts_capacity = False
        self._layout: _Layout | None = None

    def configure(self, storage_class: StorageClass | None, counts_capacity: bool) -> None:
        makes = storage_class.reach if storage_class and storage_class.provisioner else None
        self._provisions, self._counts_capacity, self._layout = makes, counts_capacity, None

    def forget_nodes(self) -> None:
        self._layout = None
        for each in self._bins.values():
            each.columns = None

    def add(self, volume: Volume) -> None:
        self._changing(volume.reach).volumes.add(volume)

    def remove(self, volume: Volume) -> None:
        self._changing(volume.reach).volumes.remove(volume)

    def add_pool(self, pool: StoragePool) -> None:
        self._changing(Reach((NodeTerm(pool.nodes),))).pools[pool.key] = pool

    def remove_pool(self, pool: StoragePool) -> None:
        del self._changing(Reach((NodeTerm(pool.nodes),))).pools[pool.key]

    def assume(self, node: str, size: int) -> None:
        """A negative size takes an assumption back."""
        self._assumed[node] += size
        if not self._assumed[node]:
            del self._assumed[node]
        if self._layout:
            self._charge(self._layout, node, size)

    def assumed(self, node: str) -> int:
        return self._assumed[node]

    def choose(self, asks: Asks, column: int) -> tuple[int, list[Volume | None]]:
        """The verdict, and for each ask its volume, or None if one is to be made."""
        layout = self._layout or self._lay_out()
        return self._choose(asks, layout.bins[layout.group_of.item(column)])

    def verdicts(self, asks: Asks) -> Integers:
        layout = self._layout or self._lay_out()
        verdicts, reached_at = layout.answers[asks]
        for group in np.flatnonzero(reached_at != layout.changes).tolist():
            verdicts[group] = self._choose(asks, layout.bins[group])[0]
        reached_at[:] = layout.changes
        return verdicts.take(layout.group_of)

    def passing(self, asks: Asks) -> Mask:
        passes: Mask = self.verdicts(asks) == FITS
        return passes

    def choices(self, asks: Asks, column: int) -> Iterator[list[Volume | None]]:
        """Every way to give all asks a free volume, but one of those that differ only by name."""
        layout = self._layout or self._lay_out()
        alike: dict[Volume, list[Volume]] = {}
        for each in layout.bins[layout.group_of.item(column)]:
            for volume in each.volumes:
                disk = volume.disk and Disk(volume.disk.driver, "")
                alike.setdefault(replace(volume, name="", disk=disk), []).append(volume)
        for kinds in product(*([kind for kind in alike if kind.suits(ask)] for ask in asks)):
            if all(kinds.count(kind) <= len(alike[kind]) for kind in kinds):
                yield [alike[kind][kinds[:at].count(kind)] for at, kind in enumerate(kinds)]

    @property
    def provisions(self) -> bool:
        return self._provisions is not None

    @property
    def has_volumes(self) -> bool:
        return any(each.volumes for each in self._bins.values())

    def in_all(self, ask: VolumeRequest) -> float:
        """At most how many claims like this one all nodes together could serve."""
        if self._provisions is not None and not self._counts_capacity:
            return math.inf
        pools = (pool for each in self._bins.values() for pool in each.pools.values())
        made = sum(
            math.inf if pool.free is None else max(pool.free, pool.largest or 0) // (ask.size or 1)
            for pool in (pools if self._provisions is not None else ())
        )
        return made + sum(it.suits(ask) for each in self._bins.values() for it in each.volumes)

    def most_free(self, column: int) -> int | None:
        """None if the driver reports no capacity for the node."""
        layout = self._layout or self._lay_out()
        bins = layout.bins[layout.group_of.item(column)]
        left = (
            (pool.largest or 0) if pool.free is None else pool.free - each.assumed
            for each in bins
            for pool in each.pools.values()
        )
        return max((max(each, 0) for each in left), default=None)

    def _choose(self, asks: Asks, bins: tuple[_Bin, ...]) -> tuple[int, list[Volume | None]]:
        chosen: list[Volume | None] = []
        for ask in asks:
            found = (volume for each in bins if (volume := each.smallest(ask, chosen)))
            chosen.append(min(found, key=_size_and_name, default=None))
        sizes = [ask.size for ask, volume in zip(asks, chosen, strict=True) if volume is None]
        if not sizes:
            return FITS, chosen
        if self._provisions is None:
            return NO_VOLUME, chosen
        if self._bins[self._provisions] not in bins:
            return WRONG_TOPOLOGY, chosen
        covers = (pool.covers(sizes, it.assumed) for it in bins for pool in it.pools.values())
        return FITS if not self._counts_capacity or any(covers) else NO_CAPACITY, chosen

    def _changing(self, reach: Reach) -> _Bin:
        if reach not in self._bins:
            self._bins[reach], self._layout = _Bin(), None
        found = self._bins[reach]
        if self._layout:
            self._layout.changes[found.groups] += 1
        return found

    def _charge(self, layout: _Layout, node: str, size: int) -> None:
        if (column := self._reaches.table.columns.get(node)) is None:
            return
        for each in layout.bins[layout.group_of.item(column)]:
            each.assumed += size
            if each.pools:
                layout.changes[each.groups] += 1

    def _lay_out(self) -> _Layout:
        self._bins = {reach: it for reach, it in self._bins.items() if it.volumes or it.pools}
        if self._provisions is not None:
            self._bins.setdefault(self._provisions, _Bin())
        reached: list[list[_Bin]] = [[] for _ in range(self._reaches.table.width)]
        for reach, each in self._bins.items():
            if each.columns is None:
                each.columns = np.flatnonzero(self._reaches[reach]).tolist()
            each.assumed, each.groups = 0, []
            for column in each.columns:
                reached[column].append(each)
        groups: dict[tuple[_Bin, ...], int] = {}
        group_of = [groups.setdefault(tuple(bins), len(groups)) for bins in reached]
        for bins, group in groups.items():
            for each in bins:
                each.groups.append(group)

        def zeros() -> Integers:
            return np.zeros(len(groups), dtype=np.int64)

        answers = Memo[Asks, tuple[Integers, Integers]](lambda _: (zeros(), zeros() - 1), limit=256)
        self._layout = _Layout(np.array(group_of, dtype=np.int64), list(groups), zeros(), answers)
        for node, size in self._assumed.items():
            self._charge(self._layout, node, size)
        return self._layout
