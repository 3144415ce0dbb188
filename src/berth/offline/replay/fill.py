"""The fill experiment: pods arrive in order, none leaves, and one that does not fit is dropped."""

import time
from typing import TypedDict

from berth.engine.api import Engine, NodeSeen, ObjectSeen, PodSeen
from berth.formats.traces.trace import Trace
from berth.model.answers import Result, public_reasons
from berth.model.frozen import of_type
from berth.model.pod import Pod
from berth.model.shares import ShareGrant
from berth.offline import results
from berth.offline.arguments import Progress
from berth.policies import PolicyName


class TraceGpu(TypedDict):
    """A card, and the thousandths of it that a pod got."""

    device: str
    milli: int
    """1000 for a whole one."""


class FilledPod(results.PlannedPod, frozen=True):
    """A pod of a fill run, with its cards."""

    devices: tuple[TraceGpu, ...] = ()  # type: ignore[assignment]


class Filling(results.Plan, frozen=True, kw_only=True):
    """One policy's run: its placements, and how much was allocated."""

    pods: list[FilledPod]  # type: ignore[assignment]
    policy: PolicyName
    allocated: float
    """The share of the capacity that is taken in the end."""
    allocated_at_capacity: float | None
    """The same, when the arrivals had asked for all of it; None if they never did."""


class Fillings(Result, frozen=True):
    """What `berth replay --fill` reports."""

    runs: list[Filling]
    warnings: list[str]


def with_nodes(engine: Engine, trace: Trace) -> Engine:
    for node in sorted(trace.nodes, key=lambda node: node.name):
        engine.handle(NodeSeen(node), 0)
    for topology in trace.topologies:
        engine.handle(ObjectSeen(topology), 0)
    return engine


def filled(
    trace: Trace, policy: PolicyName, progress: Progress | None = None
) -> tuple[Filling, Engine]:
    """Nothing is ever freed, so a pod that waits is as good as dropped."""
    started = time.perf_counter()
    engine = with_nodes(Engine(policy, preemption="off", reserve_after=None), trace)
    asked = allocated = 0
    at_capacity = None
    for done, job in enumerate(trace.jobs):
        if progress and done % 256 == 0:
            progress(f"Filling ({policy})", done, len(trace.jobs))
        for pod in (pods := job.pods()):
            engine.handle(PodSeen(pod), 0)
        while engine.busy:
            engine.decide(0)
        asked += job.size
        allocated += job.size * (pods[0].uid in engine.cache.assignments)
        if at_capacity is None and asked >= trace.capacity:
            at_capacity = allocated / trace.capacity
    stats = results.Stats(time.perf_counter() - started, engine.search_steps, len(trace.nodes))
    filling = Filling(
        pods=[_outcome(engine, pod) for job in trace.jobs for pod in job.pods()],
        workloads=[],
        capacity=[],
        warnings=trace.warnings,
        stats=stats,
        policy=policy,
        allocated=allocated / trace.capacity,
        allocated_at_capacity=at_capacity,
    )
    return filling, engine


def _outcome(engine: Engine, pod: Pod) -> FilledPod:
    held = engine.cache.assignments.get(pod.uid)
    share_grant = of_type(ShareGrant, held.allotments) if held else None
    allocations = share_grant.allocations if share_grant else ()
    return FilledPod(
        pod.namespace,
        pod.name,
        "placed" if held else "waiting",
        held.node if held else None,
        f"Pod/{pod.name}",
        devices=tuple(
            {"device": allocation.card, "milli": allocation.memory} for allocation in allocations
        ),
        reasons=public_reasons(engine.tasks[pod.uid].reasons),
    )
