"""How many copies of a need fit on each node, with any set of pods gone."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple, Protocol

import numpy as np

from berth.fit.capacity import Array, Capacity, DeviceLimits, Limit, SharedLimit
from berth.fit.columns import Floats, Integers, Mask

_NOTHING = 1e-9
"""Stands for an amount of 0, so that one division judges every limit."""


def times(free: Floats, amount: float | Array) -> Floats:
    """How often a whole amount goes into what is free. The half guards against rounding."""
    count: Floats = np.floor(np.maximum(free + 0.5, 0) / np.maximum(amount, _NOTHING))
    return count


class Holders(Protocol):
    """The pods that might leave."""

    @property
    def column(self) -> Integers: ...

    def held(self, limit: Limit | SharedLimit, devices: int = 1) -> Floats:
        """A row for each device, and a column for each pod."""


class Block(NamedTuple):
    """The rows of limits that must be met on one device: each limit's, device by device."""

    rows: slice
    keys: list[Hashable]
    devices: int
    """How many a node may have. A limit of the node as a whole counts as one."""
    needed: int
    waived: Mask | None


class Room:
    """A capacity's limits as matrices, for some nodes and some pods. It does not follow changes.

    Nodes go by their position in `columns`, and pods by theirs among the holders.
    """

    def __init__(
        self,
        capacity: Capacity,
        columns: Integers,
        most: int,
        kept: Mapping[Hashable, Floats],
        holders: Holders | None = None,
        is_alone: bool = False,
    ) -> None:
        """Counts stop at `most`. `kept` is what reservations withhold, by key.

        If it `is_alone`, no other need competes, so a limit that it cannot reach is left out.
        """
        self.capacity, self.most = capacity, most
        self.ceiling: Floats = np.where(capacity.nodes[columns], float(most), 0.0)
        self.blocks: list[Block] = []
        self._columns, self._holders = columns, holders
        self._rows: list[tuple[Floats, float | Array, Floats]] = []
        self._add_node_limits(capacity.limits, kept, is_alone)
        for limits in capacity.device_limits:
            self._add_device_limits(limits)
        width = len(columns) if any(isinstance(it, np.ndarray) for _, it, _ in self._rows) else 1
        self.free: Floats = np.concatenate([free for free, _, _ in self._rows])
        self.amounts: Floats = np.concatenate(
            [np.full((len(free), width), amount, np.float64) for free, amount, _ in self._rows]
        )
        self._divisors = np.maximum(self.amounts, _NOTHING)
        self.held: Floats = np.concatenate([held for _, _, held in self._rows], axis=0)
        self.now = self.copies_in(self.free)
        self.node_of: Integers = columns[:0]
        """For each holder; -1 if it is on none of these nodes."""
        if holders:
            positions = np.full(len(capacity.nodes), -1)
            positions[columns] = np.arange(len(columns))
            self.node_of = positions[holders.column]

    def free_without(self, gone: Mask | None) -> Floats:
        if gone is None:
            return self.free
        pods, width = np.flatnonzero(gone & (self.node_of >= 0)), len(self._columns)
        cells = self.node_of[pods] + np.arange(len(self.free))[:, None] * width
        freed = np.bincount(cells.ravel(), self.held.take(pods, axis=1).ravel(), self.free.size)
        return self.free + freed.reshape(self.free.shape)

    def copies(self, gone: Mask | None = None) -> Floats:
        """For each node, once the holders in `gone` have left."""
        return self.now if gone is None else self.copies_in(self.free_without(gone))

    def lower(self, node: int, most: float) -> None:
        """A trial has shown that it holds no more."""
        self.ceiling[node], self.now[node] = most, min(self.now[node], most)

    def free_on(self, nodes: Integers) -> Floats:
        # Indexing would lay it out by column, which makes every later step slower.
        return self.free.take(nodes, axis=1)

    def copies_in(self, free: Floats, nodes: Integers | slice = slice(None)) -> Floats:
        """For each column of `free`, were that what is free on its node."""
        divisors = self._divisors[:, nodes] if self._divisors.shape[1] > 1 else self._divisors
        fits, copies = free + 0.5, self.ceiling[nodes]
        fits /= divisors
        for rows, keys, devices, needed, waived in self.blocks:
            each = fits[rows].reshape(len(keys), devices, len(copies)).min(axis=0)
            each = np.floor(np.minimum(np.maximum(each, 0), self.most))
            total = each[0] if devices == 1 else each.sum(axis=0)
            if needed > 1:
                total = np.where((each > 0).sum(axis=0) >= needed, total // needed, 0)
            if waived is not None:
                total = np.where(waived[nodes], self.most, total)
            copies = np.minimum(copies, total)
        return copies

    def missing(self, free: Floats, nodes: Integers) -> Floats:
        """The parts of each limit that one copy would lack, added up, on the best device."""
        amounts = self.amounts[:, nodes] if self.amounts.shape[1] > 1 else self.amounts
        parts = np.maximum(amounts - free, 0) / np.maximum(amounts, 1)
        missing = np.zeros(len(nodes))
        for rows, keys, devices, _, waived in self.blocks:
            least = parts[rows].reshape(len(keys), devices, len(nodes)).sum(axis=0).min(axis=0)
            missing += least if waived is None else np.where(waived[nodes], 0, least)
        return missing

    def _add_node_limits(
        self, limits: list[Limit], kept: Mapping[Hashable, Floats], is_alone: bool
    ) -> None:
        """Two limits of one key, as for two requests of one class, add up."""
        merged: dict[Hashable, Limit] = {}
        for limit in limits:
            same = merged.get(limit.key)
            merged[limit.key] = limit._replace(amount=limit.amount + same.amount) if same else limit
        keys: list[Hashable] = []
        for key, limit in merged.items():
            free = limit.free().take(self._columns).astype(np.float64)
            if key in kept:
                free -= kept[key].take(self._columns)
            is_ample = is_alone and keys and free.min(initial=np.inf) >= _largest(limit) * self.most
            if not is_ample:
                keys.append(key)
                self._add(limit, free[None])
        self.blocks.append(Block(slice(0, len(keys)), keys, 1, 1, None))

    def _add_device_limits(self, each: DeviceLimits) -> None:
        start = self.blocks[-1].rows.stop
        frees = [
            limit.free().take(self._columns, axis=1).astype(np.float64) for limit in each.limits
        ]
        if each.usable is not None:
            frees[0][~each.usable.take(self._columns, axis=1)] = -np.inf
        for limit, free in zip(each.limits, frees, strict=True):
            self._add(limit, free)
        rows, keys = slice(start, start + sum(map(len, frees))), [it.key for it in each.limits]
        waived = None if each.waived is None else each.waived[self._columns]
        self.blocks.append(Block(rows, keys, len(frees[0]), each.limits[0].devices, waived))

    def _add(self, limit: Limit, free: Floats) -> None:
        amount = limit.amount
        if isinstance(amount, np.ndarray):
            amount = amount[..., self._columns]
        held = self._holders.held(limit, len(free)) if self._holders else np.zeros((len(free), 0))
        self._rows.append((free, amount, held))


def _largest(limit: Limit) -> float:
    amount = limit.amount
    return float(amount.max(initial=0)) if isinstance(amount, np.ndarray) else amount
