"""A bound for when budgets or guarantees let only a few of the possible victims go."""

from typing import NamedTuple

import numpy as np

from berth.fit.columns import Floats, Mask
from berth.fit.room import Room

_PARTS = 16
"""Of an allowance, each of which is tried on every node."""


class Allowance(NamedTuple):
    """Several of one sort, added up as if any pod could draw on any of them."""

    total: float
    spent: Floats
    """By each holder, if it goes."""


def most_copies(room: Room, gone: Mask, allowance: Allowance, wanted: int) -> float:
    """At most how many fit if holders in `gone` leave. Infinite if the allowance is ample."""
    total, spent = allowance
    paid = np.flatnonzero(gone & (spent > 0) & (room.node_of >= 0))
    nodes, cheapest = room.node_of[paid], spent[paid].min(initial=np.inf)
    if total >= wanted * np.bincount(nodes, spent[paid], 1).max():
        return np.inf
    free, at_best = room.free_without(gone & (spent == 0)), room.free_without(gone)
    value = np.zeros_like(free)  # the most that one unit of the allowance frees
    np.maximum.at(value.T, nodes, (room.held[:, paid] / spent[paid]).T)
    unpaid = room.copies_in(free)
    gain = rate = np.zeros_like(unpaid)
    before = 0.0
    for part in np.unique(np.ceil(np.linspace(0, total, _PARTS + 1)[1:])).tolist():
        gain = room.copies_in(np.minimum(free + value * part, at_best)) - unpaid
        rate, before = np.maximum(rate, gain / max(before + 1, cheapest)), part
    # The nodes that give most for it are served first, and the last one in part.
    order = np.argsort(-rate)[: np.count_nonzero(rate)]
    costs, gains = np.cumsum([0, *gain[order] / rate[order]]), np.cumsum([0, *gain[order]])
    return float(unpaid.sum() + np.interp(total, costs, gains) + 1e-6)
