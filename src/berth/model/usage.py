"""Who used how much, and when."""

from typing import NamedTuple

HOUR = 3600.0


class UsageKey(NamedTuple):
    """Whose use it is."""

    queue: str
    """A leaf's path."""
    user: str = ""
    model: str = ""
    """Of the GPUs, if it has any and that is known."""


IDLE = UsageKey("")
"""Holds the GPUs that were free while jobs waited for some."""


class Amounts(NamedTuple):
    """Each times seconds. A share counts as its fraction of a card."""

    gpus: float = 0.0
    cpus: float = 0.0
    gib: float = 0.0
    """Of memory."""
    lost: float = 0.0
    """The GPUs of runs that ended in an eviction, counted when that happened."""

    def plus(self, other: "Amounts", times: float = 1.0) -> "Amounts":
        return Amounts(*[own + more * times for own, more in zip(self, other, strict=True)])


class Span(NamedTuple):
    """Use that is spread evenly between two Unix times."""

    key: UsageKey
    start: float
    end: float
    amounts: Amounts
