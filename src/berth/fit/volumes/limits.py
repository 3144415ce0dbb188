"""One driver's disks on each node, against how many it can attach there.

A disk counts while a pod on the node uses it, and for as long after as it is still attached.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from berth.fit.columns import Floats
from berth.fit.table import NodeTable
from berth.model.volumes import Disk, NodeDrivers, StorageDriver

UNREGISTERED = -1.0
"""The limit of a node that the driver is expected on, and has not registered with."""


class Tally(NamedTuple):
    """For each node."""

    limit: Floats
    used: Floats
    attached: Floats
    """The disks in use, and those that linger."""


class _Presence:
    """Which disks are on which nodes, and for how many reasons."""

    def __init__(self) -> None:
        self.nodes: dict[Disk, Counter[str]] = {}
        self.counts: Counter[str] = Counter()

    def add(self, disk: Disk, node: str, change: int) -> None:
        nodes = self.nodes.setdefault(disk, Counter())
        self.counts[node] += bool(nodes[node] + change) - bool(nodes[node])
        nodes[node] += change
        if not nodes[node]:
            del nodes[node]
        if not nodes:
            del self.nodes[disk]
        if not self.counts[node]:
            del self.counts[node]

    def lacks(self, disks: Collection[Disk], node: str) -> int:
        return sum(node not in self.nodes.get(disk, ()) for disk in disks)


class Limit:
    """Counts one CSI driver's attachments on each node."""

    def __init__(self, driver: str, table: NodeTable, nodes: Mapping[str, NodeDrivers]) -> None:
        self.declared: StorageDriver | None = None
        self.registrations = 0
        self._driver, self._table, self._nodes = driver, table, nodes
        self._used, self._attached = _Presence(), _Presence()
        self._attachments: defaultdict[tuple[Disk, str], int] = defaultdict(int)
        self._presumed: set[tuple[Disk, str]] = set()
        self._tally: Tally | None = None

    def forget_nodes(self) -> None:
        self._tally = None

    def use(self, disk: Disk, node: str, change: int) -> None:
        if change > 0 and (disk, node) in self._presumed:
            self._presumed.remove((disk, node))
            self._attached.add(disk, node, self._attachments[disk, node])
        self._used.add(disk, node, change)
        self._count(disk, node, change)

    def attach(self, disk: Disk, node: str, change: int) -> None:
        self._attachments[disk, node] += change
        if not self._attachments[disk, node]:
            del self._attachments[disk, node]
        self._count(disk, node, change)

    def presume_detached(self, disk: Disk, node: str) -> None:
        """Until the disk is next used there, as it is when a trial is rolled back."""
        if (disk, node) in self._attachments and (disk, node) not in self._presumed:
            self._presumed.add((disk, node))
            self._count(disk, node, -self._attachments[disk, node])

    def on(self, node: str) -> tuple[int, int]:
        """How many disks are in use, and how many with those that linger."""
        return self._used.counts[node], self._attached.counts[node]

    def is_attached(self, disk: Disk) -> bool:
        return disk in self._attached.nodes

    def free(self) -> Floats:
        """How many more each node can attach."""
        tally = self._tally or self._count_all()
        return tally.limit - tally.attached

    def limit(self, node: str) -> float:
        """Kubelet makes a node's CSINode before the node is ready, and drivers fill it later."""
        if (listed := self._nodes.get(node)) is None:
            return UNREGISTERED if self.declared and self.declared.is_required else math.inf
        if self._driver not in listed.limits:
            return UNREGISTERED if self.declared or self.registrations else math.inf
        count = listed.limits[self._driver]
        return math.inf if count is None else count

    def admits(self, disks: Collection[Disk], node: str) -> bool:
        limit, more = self.limit(node), self._attached.lacks(disks, node)
        return limit != UNREGISTERED and (not more or self._attached.counts[node] + more <= limit)

    def after(self, disks: Collection[Disk]) -> Tally:
        """The counts if these disks were added. They are zero where that adds none."""
        tally, columns = self._tally or self._count_all(), self._table.columns

        def added(presence: _Presence, counts: Floats) -> Floats:
            more = np.full(len(counts), float(len(disks)))
            for disk in disks:
                more[[columns[n] for n in presence.nodes.get(disk, ()) if n in columns]] -= 1
            return np.where(more > 0, counts + more, 0.0)

        used, attached = added(self._used, tally.used), added(self._attached, tally.attached)
        return Tally(tally.limit, np.minimum(used, attached), attached)

    def _count(self, disk: Disk, node: str, change: int) -> None:
        self._attached.add(disk, node, change)
        if self._tally and (column := self._table.columns.get(node)) is not None:
            self._tally.used[column], self._tally.attached[column] = self.on(node)

    def _count_all(self) -> Tally:
        names = [node.name if node else "" for node in self._table.nodes]
        rows = np.array([(self.limit(name), *self.on(name)) for name in names], dtype=np.float64)
        self._tally = Tally(*rows.reshape(-1, 3).T.copy())
        return self._tally
