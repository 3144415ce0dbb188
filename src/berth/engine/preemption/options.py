"""The sets of victims that make room on a node, worked out for all nodes at once.

Sets grow by one unit at a time, as columns of arrays. One that cannot become enough is dropped.
"""

import math
from collections.abc import Iterator
from functools import cached_property, partial
from itertools import groupby
from typing import NamedTuple

import numpy as np

from berth.engine.preemption.units import Units
from berth.fit.columns import Floats, Integers, Mask
from berth.fit.room import Room

_COUNTS = (2, 2), (3, 3), (4, 4), (5, 6), (7, 8), (9, 16), (17, 64), (65, math.inf)
"""Numbers of victims that are looked at together. Most pods need very few."""
_MOST_SETS = 100_000
_FEWEST_SETS = 1_000
"""A search may grow the first many, a quarter of the rest at each size; and always the second."""
_MOST_ITEMS = 10
"""On one node, for a gang. Of more, only the first one, the first two, and so on are tried."""


class _Items(NamedTuple):
    """What each unit holds on each node, node by node."""

    node: Integers
    unit: Integers
    held: Floats
    ends: Integers
    """For each node, where its items end."""
    before: Floats
    """For each item, all that the earlier ones hold."""


class Sets(NamedTuple):
    """Many sets of victims as arrays, with an entry for each set."""

    node: Integers
    units: Integers
    """A row for each unit of a set; -1 where it has fewer."""
    victims: Integers
    copies: Floats
    """How many then fit on its node."""

    def of(self, at: int) -> list[int]:
        return [unit for unit in self.units[:, at].tolist() if unit >= 0]

    def where(self, chosen: Mask | Integers) -> "Sets":
        return Sets(
            self.node[chosen], self.units[:, chosen], self.victims[chosen], self.copies[chosen]
        )

    def total(self, values: Floats) -> Floats:
        total: Floats = np.append(values, 0)[self.units].sum(axis=0)
        return total


class _Growing(NamedTuple):
    sets: Sets
    free: Floats
    following: Integers
    """The first item that each may still take."""

    def where(self, chosen: Mask | Integers) -> "_Growing":
        chosen = np.flatnonzero(chosen) if chosen.dtype == np.bool_ else chosen
        return _Growing(
            self.sets.where(chosen), self.free.take(chosen, axis=1), self.following[chosen]
        )


class Options:
    """Lists the sets of victims that would let one need fit."""

    def __init__(self, room: Room, units: Units, usable: Mask) -> None:
        self._room, self._units, self._usable = room, units, usable
        self.is_complete = True
        """No set has been left out for lack of steps."""
        self.now, self._grown = room.copies(), 0

    @cached_property
    def at_best(self) -> Floats:
        return self._room.copies(self._units.gone(self._usable))

    def for_one(self) -> Iterator[tuple[int, list[int]]]:
        """Each node and set that leave room for one copy, the cheapest first."""
        room, units = self._room, self._units
        alone = np.flatnonzero(
            (self._usable & (units.size == 1))[units.unit_of] & (room.node_of >= 0)
        )
        nodes = room.node_of[alone]
        copies = room.copies_in(room.free_on(nodes) + room.held.take(alone, axis=1), nodes)
        ones = Sets(nodes, units.unit_of[alone][None], np.ones_like(nodes), copies)
        yield from self._cheapest_first(ones.where(copies > 0))
        hopeful = np.flatnonzero(self.at_best)
        items = self._items(self.at_best > 0)
        largest = np.zeros_like(room.free)
        np.maximum.at(largest.T, items.node, (items.held / units.size[items.unit]).T)
        most = np.bincount(items.node, units.size[items.unit], 1).max()
        for fewest, most_victims in (counts for counts in _COUNTS if counts[0] <= most):
            growing, found = self._empty(items, hopeful), []
            while len(growing.following):
                sets, spare = growing.sets, min(most_victims, most) - growing.sets.victims
                more = np.minimum(largest.take(sets.node, 1) * spare, self._rest(items, growing))
                growing = growing.where(room.copies_in(growing.free + more, sets.node) > 0)
                growing, _ = self._grow(items, growing)
                sets = growing.sets
                found.append(
                    sets.where(
                        (sets.copies > 0)
                        & (sets.victims >= fewest)
                        & (sets.victims <= most_victims)
                    )
                )
                # Where the count is exact, a set that suffices needs no more.
                is_short = (sets.copies == 0) | (not room.capacity.exact)
                growing = growing.where(is_short & (sets.victims < most_victims))
            yield from self._cheapest_first(_joined(found))

    def for_many(self, wanted: int) -> tuple[Sets, Floats]:
        """The sets of which each unit adds room, and how many copies each adds on all nodes."""
        room, now = self._room, self.now
        enough = np.minimum(self.at_best, now + wanted)
        items = self._items(enough > now)
        is_crowded = np.diff(items.ends, prepend=0) > _MOST_ITEMS
        growing, found = self._empty(items, np.flatnonzero(enough > now)), []
        while len(growing.following):
            growing, before = self._grow(items, growing, is_crowded)
            found.append(growing.sets.where(growing.sets.copies > before))
            growing = growing.where(growing.sets.copies < enough[growing.sets.node])
            at_best = room.copies_in(growing.free + self._rest(items, growing), growing.sets.node)
            growing = growing.where(at_best > growing.sets.copies)
        sets = _joined(found)
        # A whole gang leaves its other nodes too.
        alone = room.copies_in(room.free_on(items.node) + items.held, items.node) - now[items.node]
        everywhere = np.bincount(items.unit, alone, len(self._units)).astype(np.float64)
        here = np.zeros(len(sets.node))
        keys = items.node * len(self._units) + items.unit
        order = np.argsort(keys)
        for row in sets.units:
            at = np.searchsorted(keys, sets.node * len(self._units) + row, sorter=order)
            here += np.where(row >= 0, alone[order[np.minimum(at, len(order) - 1)]], 0)
        return sets, sets.copies - now[sets.node] + sets.total(everywhere) - here

    def on(self, node: int) -> list[int]:
        """The units with a pod on a node, the cheapest first."""
        units = self._units
        here = np.unique(units.unit_of[self._room.node_of == node])
        here = here[self._usable[here]]
        return sorted(here.tolist(), key=lambda unit: units.cost([unit]))

    def _items(self, nodes: Mask) -> _Items:
        """On each node, those that make up most of what is missing come first."""
        room, units = self._room, self._units
        holders = np.flatnonzero(
            self._usable[units.unit_of] & np.append(nodes, False)[room.node_of]
        )
        keys = room.node_of[holders] * len(units) + units.unit_of[holders]
        keys, item_of = np.unique(keys, return_inverse=True)
        node, unit = np.divmod(keys, max(len(units), 1))
        held = np.array(
            [np.bincount(item_of, row, len(keys)) for row in room.held[:, holders]], np.float64
        )
        size = (held / np.maximum(room.amounts.max(axis=1, initial=1), 1)[:, None]).sum(axis=0)
        order = np.lexsort((-size, room.missing(room.free_on(node) + held, node), node))
        ends = np.cumsum(np.bincount(node, minlength=len(nodes)))
        before = np.pad(np.cumsum(held[:, order], axis=1), ((0, 0), (1, 0)))
        return _Items(node[order], unit[order], held.take(order, 1), ends, before)

    def _empty(self, items: _Items, nodes: Integers) -> _Growing:
        sets = Sets(
            nodes, np.zeros((0, len(nodes)), np.int64), np.zeros_like(nodes), self.now[nodes]
        )
        return _Growing(sets, self._room.free_on(nodes), np.searchsorted(items.node, nodes))

    def _rest(self, items: _Items, growing: _Growing) -> Floats:
        """All that each set could still add. Sums of bytes over a cluster may be a little off."""
        upto = items.before.take(items.ends[growing.sets.node], 1)
        rest: Floats = upto - items.before.take(growing.following, 1) + upto * 1e-14
        return rest

    def _grow(
        self, items: _Items, growing: _Growing, in_order: Mask | None = None
    ) -> tuple[_Growing, Floats]:
        """Each set with each later item of its node; and how many copies fitted before.

        On the nodes `in_order`, only with the next.
        """
        choices = items.ends[growing.sets.node] - growing.following
        if in_order is not None:
            choices = np.where(in_order[growing.sets.node], np.minimum(choices, 1), choices)
        most = max((_MOST_SETS - self._grown) // 4, _FEWEST_SETS, choices.max(initial=0))
        if choices.sum() > most:
            self.is_complete = False
            missing = self._room.missing(growing.free, growing.sets.node)
            order = np.lexsort(
                (growing.sets.total(self._units.sizes[0]), growing.sets.victims, missing)
            )
            growing = growing.where(order := order[np.cumsum(choices[order]) <= most])
            choices = choices[order]
        parent = np.repeat(np.arange(len(choices)), choices)
        item = np.arange(len(parent)) + (growing.following - np.cumsum(choices) + choices)[parent]
        self._grown += len(parent)
        sets = growing.sets.where(parent)
        free = growing.free.take(parent, 1) + items.held.take(item, 1)
        units = np.concatenate((sets.units, items.unit[item][None]))
        victims = sets.victims + self._units.size[items.unit[item]]
        grown = Sets(sets.node, units, victims, self._room.copies_in(free, sets.node))
        return _Growing(grown, free, item + 1), sets.copies

    def _cheapest_first(self, sets: Sets) -> Iterator[tuple[int, list[int]]]:
        """The first usually serves, so the rest are not sorted until it has failed."""
        if not len(sets.node):
            return
        units, size = self._units, sets.total(self._units.sizes[0])
        fewest = sets.victims == sets.victims.min()
        leading = fewest & (size == size[fewest].min())
        for part in (leading, ~leading):
            some = sets.where(part)
            born = np.append(units.born, np.inf)[some.units].min(axis=0)
            keys = np.array(
                [some.node, -born, some.total(units.sizes[1]), size[part], some.victims]
            )
            for _, tied in groupby(np.lexsort(keys).tolist(), partial(_column, keys)):
                options = [(int(some.node[at]), some.of(at)) for at in tied]
                yield from (
                    sorted(options, key=lambda each: units.precedence(each[1]))
                    if options[1:]
                    else options
                )


def _joined(parts: list[Sets]) -> Sets:
    """The later parts have more units."""
    depth = len(parts[-1].units) if parts else 0
    units = np.full((depth, sum(len(part.node) for part in parts)), -1)
    start = 0
    for part in parts:
        units[: len(part.units), start : (start := start + len(part.node))] = part.units
    node, victims, copies = (
        np.concatenate([it[n] for it in parts] or [np.zeros(0)]) for n in (0, 2, 3)
    )
    return Sets(node.astype(np.int64), units, victims.astype(np.int64), copies.astype(np.float64))


def _column(array: Floats, at: int) -> object:
    return array[:, at].tolist()
