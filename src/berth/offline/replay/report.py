"""A replay's figures and its page's curves, worked out from the jobs' runs alone."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike

from berth.engine.api import CompactionMode
from berth.formats.traces.trace import Trace
from berth.model.answers import Result
from berth.offline.replay.fill import Filling
from berth.offline.replay.simulation import Order, Run
from berth.picture.values import Plot

LARGE = 0.1
"""The share of the jobs that count as large, at most."""

POINTS = 200

Line = list[tuple[float, float]]
Span = tuple[float, float, int]
"""From when, until when, and how much."""


class Waits(Result, frozen=True):
    """Seconds from submission to the start of the run that finished."""

    jobs: int
    mean_seconds: float
    p95_seconds: float
    longest_seconds: float


class Report(Result, frozen=True):
    """The figures of one run, under one policy and order."""

    policy: str
    order: Order
    duration_seconds: float
    """From the first submission to the last end."""
    utilisation: float
    """The share of the capacity that went to runs that finished."""
    fragmentation: float
    """The share of the capacity that stood idle although waiting jobs wanted it."""
    evictions: int
    never_started: int
    waits: Waits
    large_jobs: Waits
    queues: dict[str, Waits]
    compaction: CompactionMode
    moves: int
    """Of pods."""
    spent_on_moves: float
    """The share of all use that went to checkpoints and resuming."""
    never_started_jobs: list[str]
    """Their names, in the trace's order."""


class Reports(Result, frozen=True):
    """What `berth replay` reports."""

    unit: str
    runs: list[Report]
    warnings: list[str]


def report(
    trace: Trace,
    policy: str,
    order: Order,
    runs: Sequence[Run],
    compaction: CompactionMode = "off",
    checkpoint_cost: float = 0,
) -> Report:
    finished = [run for run in runs if not run.evicted]
    first = min((run.job.submitted for run in runs), default=0)
    seconds = max((run.end for run in runs), default=0) - first
    offered = trace.capacity * seconds or 1
    large = _least_large([job.size for job in trace.jobs])
    used = sum(run.job.size * (run.end - run.start) for run in runs) or 1
    ran = {run.job.pod.uid for run in finished}
    by_queue: dict[str, list[Run]] = {}
    for run in finished:
        by_queue.setdefault(run.queue, []).append(run)
    return Report(
        policy,
        order,
        seconds,
        utilisation=sum(run.job.size * (run.job.runs_for or 0) for run in finished) / offered,
        fragmentation=_idle_while_wanted(runs, trace.capacity) / offered,
        evictions=len(runs) - len(finished),
        never_started=len(trace.jobs) - len(finished),
        waits=_waits(finished),
        large_jobs=_waits([run for run in finished if run.job.size >= large]),
        queues={name: _waits(by_queue[name]) for name in sorted(by_queue, key=str.casefold)},
        compaction=compaction,
        moves=sum(run.moves * (len(run.job.ranks) or 1) for run in runs),
        spent_on_moves=sum(run.moves * run.job.size for run in runs) * checkpoint_cost / used,
        never_started_jobs=[job.pod.name for job in trace.jobs if job.pod.uid not in ran],
    )


def _least_large(sizes: Sequence[int]) -> float:
    """Jobs of one size are all large or none. The largest are, unless there are no others."""
    distinct, counts = np.unique(sizes, return_counts=True)
    few = counts[::-1].cumsum()[::-1] <= LARGE * len(sizes)
    return math.inf if len(distinct) < 2 else float(distinct[few].min(initial=distinct[-1]))


def _waits(runs: Sequence[Run]) -> Waits:
    waits = np.array([run.start - run.job.submitted for run in runs] or [0.0])
    return Waits(
        len(runs), float(waits.mean()), float(np.percentile(waits, 95)), float(waits.max())
    )


def waiting_spans(runs: Sequence[Run]) -> Iterator[tuple[float, float]]:
    """Before each run: from its job's submission, or its eviction, to its start."""
    evicted_at: dict[str, float] = {}
    for job, _, start, end, *_ in runs:
        yield evicted_at.get(job.pod.uid, job.submitted), start
        evicted_at[job.pod.uid] = end


def _idle_while_wanted(runs: Sequence[Run], capacity: int) -> float:
    changes: list[tuple[float, int, int]] = []
    for (job, _, start, end, *_), (since, _) in zip(runs, waiting_spans(runs), strict=True):
        changes += (since, job.size, 0), (start, -job.size, job.size), (end, 0, -job.size)
    if not changes:
        return 0.0
    times, wanted, used = np.array(sorted(changes), dtype=np.float64).T
    lost = np.minimum(capacity - used.cumsum(), wanted.cumsum())
    return float(lost[:-1] @ np.diff(times))


def over_time(trace: Trace, runs_of_each: Sequence[Sequence[Run]]) -> list[Plot]:
    first = min((job.submitted for job in trace.jobs), default=0)
    used = [[(run.start, run.end, run.job.size) for run in runs] for runs in runs_of_each]
    waiting = [[(*span, 1) for span in waiting_spans(runs)] for runs in runs_of_each]
    lasts = [max((run.end for run in runs), default=first) for runs in runs_of_each]

    def lines(spans_of_each: list[list[Span]], whole: int) -> list[Line]:
        pairs = zip(spans_of_each, lasts, strict=True)
        return [_means(spans, first, last, whole) for spans, last in pairs]

    time, waits = "time since the first job", list(map(_percentiles, runs_of_each))
    return [
        Plot(f"{trace.unit} utilisation", "time", "share", time, lines(used, trace.capacity)),
        Plot("Jobs waiting", "time", "count", time, lines(waiting, 1)),
        Plot("Waits", "share", "time", "share of the jobs that waited no longer", waits),
    ]


def while_filling(trace: Trace, fillings: Sequence[Filling]) -> list[Plot]:
    sizes = np.array([job.size for job in trace.jobs], dtype=np.float64) / trace.capacity
    picked = np.unique(np.linspace(0, len(sizes), POINTS).astype(np.intp))

    def totals(each: ArrayLike) -> ArrayLike:
        return np.concatenate(([0], np.cumsum(each)))[picked]

    asked, title = totals(sizes), f"{trace.unit}s asked for, as a share of all"
    firsts = np.cumsum([0, *(len(job.ranks) or 1 for job in trace.jobs)])[:-1]
    fates = [np.array([it.node is not None for it in each.pods], bool)[firsts] for each in fillings]
    allocated = [_line(asked, totals(sizes * placed)) for placed in fates]
    dropped = [_line(asked, totals(~placed)) for placed in fates]
    return [
        Plot(f"{trace.unit} utilisation", "share", "share", title, allocated),
        Plot("Pods left waiting", "share", "count", title, dropped),
    ]


def _means(spans: Sequence[Span], first: float, last: float, whole: int) -> Line:
    """The mean of the spans' sum over each of `POINTS` periods, so that no burst is missed."""
    if not spans or last <= first:
        return []
    changes = [each for start, end, size in spans for each in ((start, size), (end, -size))]
    times, steps = np.array(sorted(changes), dtype=np.float64).T
    area = np.concatenate(([0], np.cumsum(steps.cumsum()[:-1] * np.diff(times))))
    edges = np.linspace(first, last, POINTS + 1)
    means = np.diff(np.interp(edges, times, area)) * POINTS / (last - first)
    return _line((edges[:-1] + edges[1:]) / 2 - first, means / whole)


def _percentiles(runs: Sequence[Run]) -> Line:
    waits = [run.start - run.job.submitted for run in runs if not run.evicted]
    shares = np.linspace(0, 1, POINTS + 1)
    return _line(shares, np.quantile(waits, shares)) if waits else []


def _line(xs: ArrayLike, ys: ArrayLike) -> Line:
    return [(x, y) for x, y in np.round(np.column_stack((xs, ys)), 4).tolist()]
