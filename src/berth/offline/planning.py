"""`berth.plan`: run the engine on files until it comes to rest."""

import dataclasses
import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, get_args

from berth.engine.api import (
    Engine,
    Event,
    Evict,
    Explanation,
    JobExplainer,
    PodGone,
    PreemptionMode,
    Task,
    codes,
    reserved_start,
)
from berth.fit.solver_jobs import UNDECIDED
from berth.formats.errors import InputError
from berth.model.answers import public_reasons
from berth.model.pod import Pod
from berth.model.refusal import NOT_MODELLED, Reason
from berth.offline import results, summaries
from berth.offline.arguments import Progress, Sources, StrPath, as_names, collector_paused
from berth.offline.cores import core_warnings
from berth.offline.drawing import PlanDrawing
from berth.offline.queues import queue_results
from berth.offline.scenario import Scenario, read_scenario
from berth.offline.shares import guess_warnings
from berth.offline.summaries import compactions
from berth.offline.whatif import claims, volumes
from berth.offline.wording import public_start, queue_name, result_fields, workload_name
from berth.picture.drawing import Drawing
from berth.picture.journal import Journal
from berth.policies import POLICIES, PolicyName
from berth.queues.states import Stage

_PLACED = Explanation((), ())
_UNDECIDED = UNDECIDED.code, NOT_MODELLED, "DeviceBindingConditions"


class _Run(NamedTuple):
    engine: Engine
    journal: Journal | None
    evicted: dict[str, tuple[Pod, str | None]]
    """By UID: each victim, and its queue."""
    evicts: dict[str, list[str]]
    """The victims' names, by their preemptor's UID."""


def plan(
    *sources: Sources,
    policy: PolicyName | None = None,
    queues: StrPath | None = None,
    preemption: PreemptionMode = "on",
    scheduler_names: Collection[str] = (),
    drain: str | Sequence[str] = (),
    add_nodes: int = 0,
    like: str | None = None,
    headroom: bool = False,
    compact: bool = False,
    progress: Progress | None = None,
) -> results.Plan:
    """Place every unbound pod, as the scheduler would.

    A source is a file, a folder, `-`, an object in memory, or a list of those. The other
    arguments are `berth plan`'s options. Raises `InputError` for input that cannot be used.
    """
    result, _ = plan_and_draw(
        sources,
        policy=policy,
        queues=queues,
        preemption=preemption,
        scheduler_names=scheduler_names,
        drain=drain,
        add_nodes=add_nodes,
        like=like,
        headroom=headroom,
        compact=compact,
        progress=progress,
        draw=False,
    )
    return result


def plan_and_draw(
    sources: Sequence[Sources],
    *,
    policy: PolicyName | None,
    queues: StrPath | None,
    preemption: PreemptionMode,
    scheduler_names: Collection[str],
    drain: str | Sequence[str],
    add_nodes: int,
    like: str | None,
    headroom: bool,
    compact: bool,
    progress: Progress | None,
    draw: bool,
) -> tuple[results.Plan, Drawing | None]:
    _check_choice("--policy", policy or "spread", POLICIES)
    _check_choice("--preemption", preemption, get_args(PreemptionMode))

    def run(scenario: Scenario) -> _Run:
        engine = scenario.engine(policy, preemption, scheduler_names)
        return _run(scenario, engine, Journal(engine) if draw else None, progress)

    with collector_paused():
        scenario = read_scenario(sources, progress, as_names(drain), add_nodes, like, queues)
        started = time.perf_counter()
        outcome = run(scenario)
        engine, unbound = outcome.engine, scenario.unbound
        stats = results.Stats(
            time.perf_counter() - started, engine.search_steps, len(scenario.nodes)
        )
        tree = engine.applications.tree
        has_quotas = scenario.queues or tree.namespace_quotas or tree.forest.roots
        result = results.Plan(
            pods=_pods(scenario, outcome),
            workloads=summaries.workloads(scenario, unbound, engine, headroom, progress),
            capacity=summaries.capacity(scenario, engine),
            changes=None if queues is None else _changes(scenario, outcome, run),
            queues=queue_results(engine) if has_quotas else None,
            warnings=scenario.warnings
            + _unclaimed_evictions(outcome)
            + core_warnings(engine)
            + guess_warnings(engine)
            + engine.cluster.claims.catalog.rule_warnings(),
            stats=stats,
            compactions=compactions(engine) if compact else None,
            skipped=tuple(scenario.skipped),
        )
    journal = outcome.journal
    return result, PlanDrawing(engine, journal, scenario, result.warnings) if journal else None


def _check_choice(option: str, given: str, choices: Sequence[str]) -> None:
    if given not in choices:
        raise InputError(option, None, f'must be {" or ".join(choices)}, not "{given}"')


def _run(
    scenario: Scenario, engine: Engine, journal: Journal | None, progress: Progress | None
) -> _Run:
    run, total = _Run(engine, journal, {}, {}), len(engine.tasks)
    while engine.busy or engine.review_proofs():
        for decision in (journal or engine).decide(scenario.now):
            if type(decision) is Evict:
                _evict(run, decision, scenario.now)
        if progress:
            progress("Placing", min(engine.steps, total), total)
    return run


def _evict(run: _Run, eviction: Evict, now: float) -> None:
    """In a plan, a victim is gone at once."""
    engine, victim, preemptor = run.engine, eviction.pod, eviction.preemptor
    if preemptor and preemptor.membership and preemptor.uid not in engine.tasks:
        preemptor = engine.gangs.pod_groups[preemptor.namespace, preemptor.membership.gang].oldest
    run.evicted[victim.uid] = victim, engine.applications.of_pod[victim.uid].path
    run.evicts.setdefault(preemptor.uid if preemptor else "", []).append(victim.full_name)
    releases: list[Event] = [
        *claims.releases(engine, victim.uid),
        *volumes.releases(engine, victim.uid),
    ]
    (run.journal or engine).handle(PodGone(victim.uid), now)
    for event in releases:
        engine.handle(event, now)


def _unclaimed_evictions(run: _Run) -> list[str]:
    victims = run.evicts.get("", [])
    return [f"{name} would be evicted, as its queue is above its maximum" for name in victims]


def _pods(scenario: Scenario, run: _Run) -> list[results.PlannedPod]:
    # A pod is explained against the finished plan, as its first refusal may be out of date.
    engine, explainer = run.engine, JobExplainer(run.engine)
    planned = []
    for pod in scenario.unbound:
        task, held = engine.tasks[pod.uid], engine.cache.assignments.get(pod.uid)
        answer = _PLACED if held else explainer.explain(task)
        planned.append(
            results.PlannedPod(
                pod.namespace,
                pod.name,
                _state(task, answer.reasons),
                held.node if held else None,
                workload_name(pod),
                queue_name(task.application),
                evicts=tuple(run.evicts.get(pod.uid, ())),
                reasons=public_reasons(answer.reasons),
                nearest_miss=answer.nearest,
                drained_from=scenario.drained_from.get(pod.uid),
                start=None if held else public_start(reserved_start(engine, task), scenario.now),
                **(result_fields(held.allotments) if held and pod.details else {}),
            )
        )
    return planned


def _state(task: Task, reasons: tuple[Reason, ...]) -> results.State:
    if task.stage is Stage.ASSUMED:
        return "placed"
    if any(reason.refusal.final for reason in reasons):
        return "rejected"
    return "waiting" if codes(reasons).isdisjoint(_UNDECIDED) else "undecided"


def _changes(
    scenario: Scenario, after: _Run, run: Callable[[Scenario], _Run]
) -> list[results.Change] | None:
    try:
        before = run(dataclasses.replace(scenario, queues=scenario.own_queues()))
    except InputError as error:
        scenario.warnings.append(f"nothing to compare with, as the input's queues fail: {error}")
        return None

    def fate(run: _Run, pod: Pod) -> tuple[str, str | None]:
        if task := run.engine.tasks.get(pod.uid):
            return _state(task, task.reasons), queue_name(task.application)
        if pod.uid in run.evicted:
            return "evicted", run.evicted[pod.uid][1]
        application = run.engine.applications.of_pod.get(pod.uid)
        return "running", application.path if application else None

    fates = Counter(
        (pod.namespace, workload_name(pod), fate(before, pod), fate(after, pod))
        for pod in scenario.pods
    )
    return [
        results.Change(namespace, workload, count, *old, *new)
        for (namespace, workload, old, new), count in fates.items()
        if old != new
    ]
