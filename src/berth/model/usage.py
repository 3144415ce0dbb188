"""Who used how much, and when."""

from collections.abc import Collection, Iterable, Iterator
from datetime import UTC, datetime, timedelta
from typing import Literal, NamedTuple

from berth.model.frozen import Value

HOUR, DAY = 3600.0, 86_400.0
KEPT_FOR = 400 * DAY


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


Period = Literal["day", "week", "month"]


class GpuBudget(Value, frozen=True):
    """So many GPU hours in each period, for a queue with all below it."""

    hours: float
    period: Period
    user: str = ""
    """If given, the budget is this user's within the queue. `*` gives one to every other."""


def period_around(period: Period, time: float) -> tuple[float, float]:
    """By the calendar in UTC, where a week starts on Monday."""
    day = datetime.fromtimestamp(time // DAY * DAY, UTC)
    if period == "month":
        first = day.replace(day=1)
        return first.timestamp(), (first + timedelta(32)).replace(day=1).timestamp()
    start = day.timestamp() - DAY * day.weekday() * (period == "week")
    return start, start + DAY * (7 if period == "week" else 1)


def format_hours(seconds: float) -> str:
    return f"{seconds / HOUR:,.{1 if seconds >= HOUR else 2}f}".rstrip("0").rstrip(".")


class History:
    """Use by the hour for today and yesterday, and by the day for 400 days before, in UTC."""

    def __init__(self, spans: Iterable[Span] = (), now: float = 0.0) -> None:
        self.as_of = now
        """All use before this is counted."""
        self.hourly_from = now // DAY * DAY - DAY
        self._buckets: dict[UsageKey, dict[float, Amounts]] = {}
        """By their start."""
        for span in spans:
            self.add(span)

    @property
    def keys(self) -> Collection[UsageKey]:
        return self._buckets.keys()

    def add(self, span: Span) -> None:
        key, start, end, amounts = span
        buckets, at = self._buckets.setdefault(key, {}), max(start, self.hourly_from - KEPT_FOR)
        while at < end or at == start:
            size = HOUR if at >= self.hourly_from else DAY
            bucket = at // size * size
            part = (min(bucket + size, end) - at) / (end - start) if end > start else 1
            buckets[bucket] = buckets.get(bucket, _NOTHING).plus(amounts, part)
            at = bucket + size

    def advance(self, now: float) -> None:
        """All use before `now` has been added."""
        self.as_of = max(self.as_of, now)
        if self.as_of >= self.hourly_from + 2 * DAY:
            folded = History(self.spans(), self.as_of)
            self.hourly_from = folded.hourly_from
            self._buckets = {key: own for key, own in folded._buckets.items() if own}

    def spans(self, keys: Iterable[UsageKey] | None = None) -> Iterator[Span]:
        for key in self._buckets if keys is None else keys:
            for start, amounts in self._buckets.get(key, {}).items():
                end = start + (HOUR if start >= self.hourly_from else DAY)
                yield Span(key, start, self.as_of if start < self.as_of < end else end, amounts)


_NOTHING = Amounts()
