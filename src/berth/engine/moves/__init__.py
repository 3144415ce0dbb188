"""Compaction: running pods are moved, to make room for a blocked job or to empty a node.

    movable, sets ─► search ─► compaction ─► replacements

A move is an eviction, and a reservation for the pod that its controller makes in its place.
"""

from typing import Literal, NamedTuple

CompactionMode = Literal["off", "report", "on"]

MIN_RUN_TIME = 600.0
LEAST_CAP, PODS_FOR_A_MOVE = 20, 20
"""A cap that is not stated is the first, or one move for so many pods if that is more."""


class CompactionSettings(NamedTuple):
    """Whether pods are moved, and how many."""

    mode: CompactionMode = "off"
    most_for_a_job: int | None = None
    most_an_hour: int | None = None
    empty_below: float = 0.0
    """A node of which no resource is used to this part is emptied, if no job waits for room."""


NO_COMPACTION = CompactionSettings()
