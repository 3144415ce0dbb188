"""From the command's options to a trace, and from a trace to reports."""

from collections.abc import Sequence
from itertools import product
from typing import Literal

from msgspec.structs import replace

from berth.formats.errors import InputError
from berth.formats.traces.openb import read_openb
from berth.formats.traces.swf import read_swf
from berth.formats.traces.trace import Job, Trace, read_lines
from berth.formats.yunikorn.reader import read_path
from berth.offline.arguments import Progress, StrPath
from berth.offline.replay.report import Reports, over_time, report
from berth.offline.replay.simulation import Order, Simulation
from berth.picture.values import Plot
from berth.policies import PolicyName

Limits = Literal["trace", "exact", "none"]


def read_trace(nodes: StrPath | None, pods: StrPath, processors: int | None = None) -> Trace:
    """With a node list, the pods are openb's; without, in the Standard Workload Format."""
    if nodes is None:
        return read_swf(read_lines(pods), processors)
    trace = read_openb(node_list := read_lines(nodes), read_lines(pods))
    if not trace.capacity:
        raise InputError(node_list.file, None, "it lists no node with a GPU or a CPU")
    return trace


def replay(
    trace: Trace,
    policies: Sequence[PolicyName | None] = (None,),
    orders: Sequence[Order] = ("backfill",),
    *,
    queues: StrPath | None = None,
    limits: Limits = "trace",
    speedup: float = 1,
    progress: Progress | None = None,
) -> tuple[Reports, list[Plot]]:
    """One run for each policy in each order. `speedup` brings the submissions closer together."""
    if timeless := next((job for job in trace.jobs if job.runs_for is None), None):
        cause = f"{timeless.pod.name:.80} has no creation_time or deletion_time; --fill needs none"
        raise InputError(trace.file, None, cause)
    file = None if queues is None else read_path(queues)
    config = file.config if file else None
    trace = trace._replace(jobs=[_adjusted(job, limits, speedup) for job in trace.jobs])
    default = (config and config.node_sort_policy) or "frugal"
    reports, runs = [], []
    for policy, order in product(policies, orders):
        runs.append(Simulation(trace, policy, order, config).run(progress))
        reports.append(report(trace, policy or default, order, runs[-1]))
    warnings = [*trace.warnings, *(file.warnings if file else ())]
    return Reports(trace.unit, reports, warnings), over_time(trace, runs)


def _adjusted(job: Job, limits: Limits, speedup: float) -> Job:
    limit = {"trace": job.pod.time_limit, "exact": job.runs_for, "none": None}[limits]
    return job._replace(pod=replace(job.pod, time_limit=limit), submitted=job.submitted / speedup)
