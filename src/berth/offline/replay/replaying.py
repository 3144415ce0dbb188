"""From the command's options to a trace, and from a trace to reports."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from berth.engine.api import CompactionMode
from berth.formats.errors import InputError
from berth.formats.traces import machines, openb
from berth.formats.traces.jobs import trace_of
from berth.formats.traces.kinds import kind_of, read_log
from berth.formats.traces.machines import Machine
from berth.formats.traces.sheet import headers
from berth.formats.traces.swf import read_swf
from berth.formats.traces.trace import Job, Lines, Trace, read_lines
from berth.formats.yunikorn.reader import read_path
from berth.model.topology import Topology
from berth.offline.arguments import Progress, StrPath, collector_paused, collector_spared
from berth.offline.replay.report import Reports, over_time, report
from berth.offline.replay.simulation import CHECKPOINT_COST, Order, Simulation
from berth.picture.values import Plot
from berth.policies import PolicyName

Limits = Literal["trace", "exact", "none"]


def read_trace(nodes: StrPath | None, jobs: StrPath, processors: int | None = None) -> Trace:
    """`nodes` is a shape, openb's list or a dump. The Standard Workload Format needs none."""
    kind = kind_of(text := read_lines(jobs))
    if nodes is None:
        if kind == "swf":
            return read_swf(text, processors)
        what = "a CSV pod list" if kind == "openb" else "it lists no nodes, so it"
        raise InputError(text.file, None, f"{what} needs --nodes: a file, or {machines.SHAPES}")
    found, topologies = _read_machines(source := os.fspath(nodes))
    with collector_paused():
        if kind == "openb":
            trace = openb.openb_trace(text, found, source)
        else:
            trace = trace_of(read_log(text), found)
    if not trace.capacity:
        raise InputError(source, None, "it lists no node with a GPU or a CPU")
    return trace._replace(topologies=topologies)


def _read_machines(source: str) -> tuple[list[Machine], tuple[Topology, ...]]:
    if machines.is_shape(source) and not Path(source).exists():
        return machines.of_shape(source), ()
    if not Path(source).is_dir():
        if _is_table(text := read_lines(source)):
            return openb.read_machines(text), ()
        if not Path(source).is_file():
            raise InputError(text.file, None, "a dump cannot come from a pipe here; save it first")
    from berth.offline.scenario import read_scenario

    dump = read_scenario([source], None)
    topologies = tuple(each for each in dump.cluster_objects if isinstance(each, Topology))
    return machines.of_dump(dump.nodes, dump.cluster_objects), topologies


def _is_table(text: Lines) -> bool:
    if any(len(names.intersection(openb.NODE_COLUMNS)) > 1 for names in headers(text.lines)):
        return True
    return not any("kind" in line for line in text.lines)


def replay(
    trace: Trace,
    policies: Sequence[PolicyName | None] = (None,),
    orders: Sequence[Order] = ("backfill",),
    compactions: Sequence[CompactionMode] = ("off",),
    *,
    checkpoint_cost: float = CHECKPOINT_COST,
    queues: StrPath | None = None,
    limits: Limits = "trace",
    speedup: float = 1,
    progress: Progress | None = None,
) -> tuple[Reports, Callable[[], list[Plot]]]:
    """One run for each policy in each order and mode of compaction, and a way to draw them.

    `speedup` brings the submissions closer together.
    """
    if timeless := next((job for job in trace.jobs if job.runs_for is None), None):
        cause = f"{timeless.pod.name:.80} has no creation_time or deletion_time; --fill needs none"
        raise InputError(trace.file, None, cause)
    file = None if queues is None else read_path(queues)
    config = file.config if file else None
    trace = trace._replace(jobs=[_adjusted(job, limits, speedup) for job in trace.jobs])
    default = (config and config.node_sort_policy) or "frugal"
    reports, runs = [], []
    for policy, order, mode in product(policies, orders, compactions):
        with collector_spared():
            runs.append(
                Simulation(trace, policy, order, config, mode, checkpoint_cost).run(progress)
            )
        with collector_paused():
            reports.append(report(trace, policy or default, order, runs[-1], mode, checkpoint_cost))
    warnings = [*trace.warnings, *(file.warnings if file else ())]
    return Reports(trace.unit, reports, warnings), partial(over_time, trace, runs)


def _adjusted(job: Job, limits: Limits, speedup: float) -> Job:
    limit = {"trace": job.pod.time_limit, "exact": job.runs_for, "none": None}[limits]
    if limit == job.pod.time_limit and speedup == 1:
        return job
    return job._replace(pod=replace(job.pod, time_limit=limit), submitted=job.submitted / speedup)
