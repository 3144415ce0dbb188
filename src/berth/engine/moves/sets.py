"""The sets of units whose leaving would make room for one pod, by counting, the cheapest first."""

import heapq
from collections.abc import Iterator
from functools import cache

import numpy as np

from berth.engine.moves.movable import Movable
from berth.engine.progress import Progress
from berth.fit.columns import Floats, Integers, Mask
from berth.fit.room import Room

MOST_COMBINED = 10
"""Of a node's units, those that free most for their cost are tried in every combination."""
_MOST_SETS_ON_A_NODE, _STEPS_OF_A_NODE = 16, 3


def cheapest_sets(
    room: Room, movable: Movable, usable: Mask, progress: Progress
) -> Iterator[tuple[int, list[int]]]:
    """Each with its node's position. A node is looked at only once its bound is the least."""
    unit_of = movable.units.unit_of
    gone = usable[unit_of] & (room.node_of >= 0)
    holders = np.flatnonzero(gone)
    holders = holders[room.copies(gone)[room.node_of[holders]] > 0]
    holders = holders[np.argsort(room.node_of[holders], kind="stable")]
    nodes, firsts = np.unique(room.node_of[holders], return_index=True)
    bounds, ends = _bounds(room, movable, holders)[nodes], np.append(firsts[1:], len(holders))
    found: list[tuple[float, int, list[int]]] = []
    for at in np.argsort(bounds, kind="stable").tolist():
        while found and found[0][0] <= bounds[at]:
            yield heapq.heappop(found)[1:]
        if not progress.step(_STEPS_OF_A_NODE):
            break
        for cost, units in _on_node(room, movable, nodes[at], holders[firsts[at] : ends[at]]):
            heapq.heappush(found, (cost, int(nodes[at]), units))
    while found:
        yield heapq.heappop(found)[1:]


@cache
def subsets(count: int) -> Mask:
    """A row for each that is not empty."""
    return (np.arange(1, 1 << count)[:, None] >> np.arange(count) & 1).astype(np.bool_)


def _bounds(room: Room, movable: Movable, holders: Integers) -> Floats:
    """A node's cost if parts of pods could move: for its dearest limit, on the best card."""
    units, nodes = movable.units.unit_of[holders], room.node_of[holders]
    bounds = np.full(room.free.shape[1], np.inf)
    np.minimum.at(bounds, nodes, movable.cost[units])
    costs = movable.cost[units] / movable.units.size[units]

    def of_row(row: int) -> Floats:
        gaps, held = room.amounts[row] - room.free[row], room.held[row, holders]
        useful = np.flatnonzero((held > 0) & (gaps[nodes] > 0))
        useful = useful[np.lexsort((costs[useful] / held[useful], nodes[useful]))]
        held, on = held[useful], nodes[useful]
        before = held.cumsum() - held
        before -= before[np.searchsorted(on, on)]
        parts = np.clip((gaps[on] - before) / held, 0, 1)
        is_closed = np.bincount(on, held, len(bounds)) + 0.5 >= gaps
        return np.where(is_closed, np.bincount(on, parts * costs[useful], len(bounds)), np.inf)

    for rows, keys, devices, _, waived in room.blocks:
        each = np.array([of_row(row) for row in range(rows.start, rows.stop)])
        least = each.reshape(len(keys), devices, len(bounds)).max(axis=0).min(axis=0)
        bounds = np.maximum(bounds, least if waived is None else np.where(waived, 0, least))
    bounds *= 1 - 1e-12
    return bounds


def _on_node(
    room: Room, movable: Movable, node: int, holders: Integers
) -> Iterator[tuple[float, list[int]]]:
    units, position = np.unique(movable.units.unit_of[holders], return_inverse=True)
    held = room.held[:, holders] @ (position[:, None] == np.arange(len(units)))
    free = room.free[:, node : node + 1]

    def suffice(sets: Mask) -> Mask:
        return room.copies_in(free + held @ sets.T, np.full(len(sets), node)) > 0

    if len(units) <= MOST_COMBINED:
        sets = subsets(len(units))
    else:
        amounts = room.amounts[:, node : node + 1] if room.amounts.shape[1] > 1 else room.amounts
        gaps = np.maximum(amounts - free, 0)
        use = (np.minimum(held, gaps) / np.maximum(gaps, 1)).sum(axis=0)
        order = np.argsort(movable.cost[units] / np.maximum(use, 1e-9), kind="stable")
        sets = np.zeros((1 << MOST_COMBINED, len(units)), dtype=np.bool_)
        sets[1:, order[:MOST_COMBINED]] = subsets(MOST_COMBINED)
        sets[0] = takes_more = not suffice(sets[-1:])[0]
        for spared in order[::-1].tolist() if takes_more else ():  # As many as can be.
            sets[0, spared] = False
            sets[0, spared] = not suffice(sets[:1])[0]
    sizes = sets @ movable.units.size[units]
    sets = sets[suffice(sets) & (sizes > 0) & (sizes <= movable.most)]
    costs = sets @ movable.cost[units]
    for at in np.argsort(costs, kind="stable")[:_MOST_SETS_ON_A_NODE].tolist():
        yield float(costs[at]), units[sets[at]].tolist()
