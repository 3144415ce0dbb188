"""What a replay is judged by, worked out from the jobs' runs alone."""

from collections.abc import Iterator, Sequence

import numpy as np

from berth.formats.traces.trace import Trace
from berth.model.answers import Result
from berth.offline.replay.simulation import Order, Run

LARGE = 90
"""The percentile of size from which a job counts as large."""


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


class Reports(Result, frozen=True):
    """What `berth replay` reports."""

    unit: str
    runs: list[Report]
    warnings: list[str]


def report(trace: Trace, policy: str, order: Order, runs: Sequence[Run]) -> Report:
    finished = [run for run in runs if not run.evicted]
    first = min((run.job.submitted for run in runs), default=0)
    seconds = max((run.end for run in runs), default=0) - first
    offered = trace.capacity * seconds or 1
    large = np.percentile([run.job.size for run in finished] or [0], LARGE, method="higher")
    by_queue: dict[str, list[Run]] = {}
    for run in finished:
        by_queue.setdefault(run.queue, []).append(run)
    return Report(
        policy,
        order,
        seconds,
        utilisation=sum(run.job.size * (run.end - run.start) for run in finished) / offered,
        fragmentation=_idle_while_wanted(runs, trace.capacity) / offered,
        evictions=len(runs) - len(finished),
        never_started=len(trace.jobs) - len(finished),
        waits=_waits(finished),
        large_jobs=_waits([run for run in finished if run.job.size >= large]),
        queues={name: _waits(by_queue[name]) for name in sorted(by_queue, key=str.casefold)},
    )


def _waits(runs: Sequence[Run]) -> Waits:
    waits = np.array([run.start - run.job.submitted for run in runs] or [0.0])
    return Waits(
        len(runs), float(waits.mean()), float(np.percentile(waits, 95)), float(waits.max())
    )


def waiting_spans(runs: Sequence[Run]) -> Iterator[tuple[float, float]]:
    """Before each run: from its job's submission, or its eviction, to its start."""
    evicted_at: dict[str, float] = {}
    for job, _, start, end, _ in runs:
        yield evicted_at.get(job.pod.uid, job.submitted), start
        evicted_at[job.pod.uid] = end


def _idle_while_wanted(runs: Sequence[Run], capacity: int) -> float:
    changes: list[tuple[float, int, int]] = []
    for (job, _, start, end, _), (since, _) in zip(runs, waiting_spans(runs), strict=True):
        changes += (since, job.size, 0), (start, -job.size, job.size), (end, 0, -job.size)
    if not changes:
        return 0.0
    times, wanted, used = np.array(sorted(changes), dtype=np.float64).T
    lost = np.minimum(capacity - used.cumsum(), wanted.cumsum())
    return float(lost[:-1] @ np.diff(times))
