"""The last month's use, as a chart with a line for each of the queues that used most."""

from collections import defaultdict
from collections.abc import Generator
from datetime import UTC, datetime
from itertools import accumulate

from berth.model.usage import DAY, HOUR, IDLE, Amounts, History, format_hours
from berth.picture.values import Comparison, Plot

_DAYS, _MOST_LINES = 30, 8
_TITLES = "GPU hours", "CPU hours", "GiB hours of memory", "GPU hours lost to eviction"


def chart(history: History) -> Generator[None, None, Comparison | None]:
    """It pauses after each key. None if nothing has been used."""
    by_queue: dict[str, dict[float, Amounts]] = {}
    first = history.as_of
    for key in [each for each in history.keys if each != IDLE]:
        for _, start, end, amounts in history.spans([key]):
            if end > history.as_of - _DAYS * DAY:
                own, first = by_queue.setdefault(key.queue, {}), min(first, start)
                own.setdefault(start, Amounts())  # The line is level until then.
                own[end] = amounts.plus(own.get(end, Amounts()))
        yield
    if not by_queue:
        return None
    for own in by_queue.values():
        own.setdefault(first, Amounts())
        own.setdefault(history.as_of, Amounts())
    totals = {queue: _sum(own) for queue, own in by_queue.items()}
    names = sorted(totals, key=lambda queue: ([-it for it in totals[queue]], queue))
    lines = {name: [by_queue[name]] for name in names[:_MOST_LINES]}
    if others := names[_MOST_LINES:]:
        lines[f"{len(others):,} more"] = [by_queue[name] for name in others]
    since = f"Since {datetime.fromtimestamp(first, UTC):%Y-%m-%d %H:%M} UTC"
    plots = [
        Plot(
            f"{title}, added up",
            "time",
            "count",
            since,
            [_line(it, at, first) for it in lines.values()],
        )
        for at, title in enumerate(_TITLES[:2])
        if any(total[at] for total in totals.values())
    ]
    sums = (_sum(*parts) for parts in lines.values())
    figures = [dict(zip(_TITLES, map(format_hours, each), strict=True)) for each in sums]
    return Comparison(list(lines), figures, plots)


def _sum(*parts: dict[float, Amounts]) -> Amounts:
    return Amounts(*map(sum, zip(*(it for part in parts for it in part.values()), strict=True)))


def _line(parts: list[dict[float, Amounts]], at: int, first: float) -> list[tuple[float, float]]:
    used: defaultdict[float, float] = defaultdict(float)
    for part in parts:
        for end, amounts in part.items():
            used[end] += amounts[at] / HOUR
    times = sorted(used)
    totals = accumulate(used[time] for time in times)
    return [(time - first, round(it, 3)) for time, it in zip(times, totals, strict=True)]
