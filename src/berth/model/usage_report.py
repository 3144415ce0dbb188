"""Usage in hours, cut to a window and summed by queue, user, model or period."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from functools import lru_cache
from typing import Literal, NamedTuple

import msgspec

from berth.model.answers import Result
from berth.model.usage import HOUR, IDLE, Amounts, Span

Period = Literal["day", "week", "month"]
PERIODS: tuple[Period, ...] = ("day", "week", "month")
GROUPS = ("queue", "user", "model", *PERIODS)
DEFAULT_GROUPS = "queue", "user"
MOST_YEARS = 50
"""Of usage that is divided into periods."""
_YEAR = 365 * 24 * HOUR
_LAST_MOMENT = 2.5e11


class Row(Result, frozen=True):
    """The hours of one group. What the rows are not grouped by is None."""

    period: str | None
    """Its first day, as `2025-01-31`."""
    queue: str | None
    user: str | None
    model: str | None
    gpu_hours: float
    cpu_hours: float
    memory_gib_hours: float = msgspec.field(name="memoryGiBHours")
    lost_gpu_hours: float
    """Those of runs that ended in an eviction. `gpu_hours` has counted them too."""


class Usage(Result, frozen=True):
    """What `berth usage` reports."""

    by: tuple[str, ...]
    since: float | None
    until: float | None
    """Unix times: the first and last use within the window. None if there is none."""
    rows: list[Row]
    idle_gpu_hours: float | None
    """Free while jobs waited for some. None if the source has no record of that."""
    warnings: list[str]


class Window(NamedTuple):
    """From one Unix time, up to another."""

    since: float = -math.inf
    until: float = math.inf

    def cut(self, span: Span) -> Span | None:
        key, start, end, amounts = span
        if self.since <= start < self.until and end <= self.until:
            return span
        first, last = max(start, self.since), min(end, self.until)
        if first >= last:
            return None
        return Span(key, first, last, Amounts().plus(amounts, (last - first) / (end - start)))


ALWAYS = Window()


class TooLong(ValueError):
    """The usage covers more time than can be divided into periods."""


def summarise(
    spans: Iterable[Span],
    by: Collection[str] = DEFAULT_GROUPS,
    window: Window = ALWAYS,
    zone: tzinfo | None = UTC,
    warnings: Sequence[str] = (),
) -> Usage:
    """Periods begin at midnight in `zone`, and weeks on Monday. A `zone` of None is local time."""
    period = next((each for each in PERIODS if each in by), None)
    sums: dict[tuple[str, str, str, str], Amounts] = {}
    first, last, idle = math.inf, -math.inf, None
    for whole in spans:
        if whole.key == IDLE:
            idle = (idle or 0.0) + (it.amounts.gpus / HOUR if (it := window.cut(whole)) else 0)
        elif span := window.cut(whole):
            first, last = min(first, span.start), max(last, span.end)
            if period and (last - first > MOST_YEARS * _YEAR or last > _LAST_MOMENT):
                raise TooLong(f"--by {period} has a limit of {MOST_YEARS} years")
            queue, user, model = span.key
            whose = queue * ("queue" in by), user * ("user" in by), model * ("model" in by)
            for day, amounts in _divided(span, period, zone):
                known = sums.get(key := (day, *whose))
                sums[key] = known.plus(amounts) if known else amounts
    rows = [
        Row(
            day or None,
            queue if "queue" in by else None,
            user if "user" in by else None,
            model if "model" in by else None,
            *(amount / HOUR for amount in amounts),
        )
        for (day, queue, user, model), amounts in sorted(sums.items())
    ]
    since, until = (first, last) if rows else (None, None)
    return Usage(tuple(by), since, until, rows, idle, list(warnings))


def _divided(
    span: Span, period: Period | None, zone: tzinfo | None
) -> Iterator[tuple[str, Amounts]]:
    if period is None:
        yield "", span.amounts
        return
    day = datetime.fromtimestamp(span.start, zone).date()
    while True:
        name, window, day = _period_of(day, period, zone)
        if part := window.cut(span):
            yield name, part.amounts
        if window.until >= span.end:
            return


@lru_cache(maxsize=32_768)
def _period_of(day: date, period: Period, zone: tzinfo | None) -> tuple[str, Window, date]:
    """Its name, its times, and the day after it."""
    if period == "month":
        first = day.replace(day=1)
        after = (first + timedelta(31)).replace(day=1)
    else:
        first = day - timedelta(day.weekday() if period == "week" else 0)
        after = first + timedelta(7 if period == "week" else 1)
    since, until = (datetime.combine(each, time(), zone).timestamp() for each in (first, after))
    return first.isoformat(), Window(since, until), after
