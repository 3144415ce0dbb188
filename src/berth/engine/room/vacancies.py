"""How much more backfill may reserve. Blocked jobs wait on that, each for the nodes it needs."""

import math
from collections.abc import Callable, Hashable, Sequence
from weakref import WeakValueDictionary

from berth.engine.room.reservation import Reservation

MOST_BACKFILLS = 4
MOST_NODES_RESERVED = 1 / 4
"""Of the cluster, by all reservations together. The first reservation may be of any size."""


def nodes_left(rivals: Sequence[Reservation], nodes: int) -> float:
    """What one more reservation may take beside these, in a cluster of so many."""
    if not rivals:
        return math.inf
    return nodes * MOST_NODES_RESERVED - sum(len(each.nodes) for each in rivals)


class Vacancy:
    """A gauge: how many nodes a job of one rank could have reserved."""

    def __init__(self, free: Callable[[], float]) -> None:
        self.free = free


class Vacancies:
    """A gauge for each rank of which some job waits."""

    def __init__(self) -> None:
        self.by_rank = WeakValueDictionary[Hashable, Vacancy]()
        self.count = 0
        """How many reservations have ended."""
