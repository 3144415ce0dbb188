"""The best connected set among a node's free devices.

Sets are ordered by the sum of their pairs' scores, then by the caller's costs, then by how little
they are linked to the devices that stay free, which spares the good sets among those, and then by
how near they are to a NIC. Of equals, that with the earliest devices comes first.
"""

import math
from collections.abc import Iterator
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

import numpy as np

from berth.fit.columns import Floats
from berth.model.cpusets import members
from berth.model.links import Links

MOST_COMPARED = 250_000
"""Sets times free devices: any choice among 16, or among 8 cards and 8 NICs. Beyond it, only one
set for each device is compared, grown from it by the best linked device at each step."""


class Pick(NamedTuple):
    """So many of these devices. The picks of one question have no device in common."""

    free: int
    number: int


class Question(NamedTuple):
    """What a set must hold, and what decides between equally connected ones."""

    links: Links
    picks: tuple[Pick, ...]
    fixed: int = 0
    """The devices that are in the set anyway."""
    spare: int = 0
    """The devices that later jobs could get."""
    costs: tuple[int, ...] = ()
    """For each device, if there are any."""


@lru_cache(maxsize=16384)
def best_set(question: Question) -> int:
    return next(best_sets(question))


def best_sets(question: Question) -> Iterator[int]:
    """The best first. Each pick must have enough free devices."""
    links, picks, fixed, spare, costs = question
    devices = [device for pick in picks for device in members(pick.free)]
    rows = np.array([links.scores[device] for device in devices], dtype=np.float64)
    among, to_fixed = rows[:, devices], rows[:, list(members(fixed))].sum(axis=1)
    sizes = [(pick.free.bit_count(), pick.number) for pick in picks]
    if math.prod(math.comb(*size) for size in sizes) * len(devices) <= MOST_COMPARED:
        sets = _every_set(tuple(sizes))
    else:
        sets = _grown_sets(sizes, among, to_fixed)
    pair_sums = ((sets @ among) * sets).sum(axis=1) / 2 + sets @ to_fixed
    keys = [-pair_sums]
    if costs:
        keys.append(sets @ [costs[device] for device in devices])
    keys.append(sets @ rows[:, list(members(spare))].sum(axis=1))
    if links.nics:
        keys.append(-sets @ np.max(list(links.nics.values()), axis=0)[devices])
    for row in np.lexsort(keys[::-1]):
        yield fixed | sum(1 << devices[column] for column in np.flatnonzero(sets[row]))


@lru_cache(maxsize=64)
def _every_set(sizes: tuple[tuple[int, int], ...]) -> Floats:
    """A row of zeros and ones for each."""
    sets = np.zeros((1, 0))
    for free, number in sizes:
        chosen = np.array(list(combinations(range(free), number)), dtype=np.intp)
        own = np.zeros((len(chosen), free))
        np.put_along_axis(own, chosen, 1, axis=1)
        sets = np.hstack([np.repeat(sets, len(own), axis=0), np.tile(own, (len(sets), 1))])
    return sets


def _grown_sets(sizes: list[tuple[int, int]], among: Floats, to_fixed: Floats) -> Floats:
    pick_of = np.repeat(np.arange(len(sizes)), [free for free, _ in sizes])
    numbers = np.array([number for _, number in sizes])
    added = np.flatnonzero(numbers[pick_of])
    rows, sets = np.arange(len(added)), np.zeros((len(added), len(among)))
    left, gains = np.tile(numbers, (len(added), 1)), np.tile(to_fixed, (len(added), 1))
    for _ in range(numbers.sum()):
        sets[rows, added] = 1
        left[rows, pick_of[added]] -= 1
        gains += among[added]
        added = np.where((sets == 0) & (left[:, pick_of] > 0), gains, -1).argmax(axis=1)
    return sets
