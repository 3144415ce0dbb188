"""What some reservations withhold on each node: their places, less the pods that they wait on."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import NamedTuple

import numpy as np

from berth.engine.cache import Assignment
from berth.fit.capacity import Limit
from berth.fit.cluster import Cluster
from berth.fit.columns import Floats, Integers, Mask

_FEW = 16
"""Nodes that are sooner looked at one by one than as an array."""


class Claim(NamedTuple):
    """What reservations say of one node."""

    limits: list[Limit]
    """Of all their places there."""
    gone: list[Assignment]
    """The pods that will have left by then."""
    is_counted: bool
    """The limits tell whether the places still fit."""
    until: float = math.inf
    """When this must be asked again, even if the node has not changed."""


class KeptRoom:
    """The arrays are mended when they are read, and only for the nodes that have changed."""

    def __init__(
        self, cluster: Cluster, claim_on: Callable[[str], Claim | None], nodes: Iterable[str]
    ) -> None:
        self._cluster, self._claim_on = cluster, claim_on
        self.amounts: dict[Hashable, Floats] = {}
        self.needs_trial: Mask = np.zeros(0, dtype=np.bool_)
        self.outdated = set(nodes)
        self.edition = 0
        """Changes with `amounts`."""
        self._claimed: set[str] = set()
        self._mask: Mask = np.zeros(0, dtype=np.bool_)
        self._as_of, self._version, self._until = 0, -1, math.inf

    def refresh(self, now: float) -> "KeptRoom":
        table, stamps = self._cluster.table, self._cluster.resources.stamps
        if table.version != self._version or now >= self._until:
            self.amounts, self._version, self._until = {}, table.version, math.inf
            self.needs_trial, self._mask = np.zeros((2, table.width), dtype=np.bool_)
            self.outdated |= self._claimed
            self.edition += 1
        elif self._claimed and self._as_of != stamps.now:
            self._note_changes()
        self._as_of = stamps.now
        while self.outdated:
            self._write(self.outdated.pop())
        return self

    def _note_changes(self) -> None:
        table, stamps = self._cluster.table, self._cluster.resources.stamps
        if len(self._claimed) <= _FEW:
            for node in self._claimed:
                if stamps.of(table.columns[node]) > self._as_of:
                    self.outdated.add(node)
        else:
            changed = stamps.since(self._as_of)
            self.outdated.update([table.node(at).name for at in changed[self._mask[changed]]])

    def _write(self, node: str) -> None:
        claim, column = self._claim_on(node), self._cluster.table.columns.get(node)
        (self._claimed.add if claim else self._claimed.discard)(node)
        if column is None:
            return
        self.edition += 1
        for amounts in self.amounts.values():
            amounts[column] = 0
        self._mask[column] = claim is not None
        self.needs_trial[column] = claim is not None and not claim.is_counted
        if claim is None:
            return
        self._until = min(self._until, claim.until)
        net: dict[Hashable, float] = {}
        for limit in claim.limits:
            if limit.key not in net:
                net[limit.key] = -sum(
                    limit.held_by(it.pod, it.granted, column) for it in claim.gone
                )
            net[limit.key] += _total(limit)
        for key, amount in net.items():
            if key not in self.amounts:
                self.amounts[key] = np.zeros(len(self._mask))
            self.amounts[key][column] = max(amount, 0)


def most_kept(rooms: Iterable[KeptRoom]) -> dict[Hashable, Floats]:
    """By limit, the most that any of them withholds on each node."""
    kept: dict[Hashable, Floats] = {}
    for room in rooms:
        for key, amounts in room.amounts.items():
            kept[key] = np.maximum(kept[key], amounts) if key in kept else amounts
    return kept


def too_little(
    left: Mapping[Hashable, Floats], kept: Mapping[Hashable, Floats], columns: Integers
) -> Mask:
    """For each of these nodes: whether what is `left` there is less than is kept."""
    refused = np.zeros(len(columns), dtype=np.bool_)
    for key in left.keys() & kept.keys():
        refused |= left[key] < kept[key].take(columns)
    return refused


def left_after(limits: Iterable[Limit], columns: Integers) -> dict[Hashable, Floats]:
    """By limit, what a newcomer would leave free on each of these nodes."""
    left: dict[Hashable, Floats] = {}
    for limit in limits:
        if (free := left.get(limit.key)) is None:
            free = limit.free().take(columns, axis=-1)
            free = free if free.ndim == 1 else np.maximum(free, 0).sum(axis=0)
        left[limit.key] = free - _total(limit)
    return left


def _total(limit: Limit) -> float:
    return float(limit.amount) * limit.devices
