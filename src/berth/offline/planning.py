"""`berth.plan`: run the engine on files until it comes to rest."""

import dataclasses
import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import NamedTuple, get_args

from msgspec.structs import replace

from berth.engine.api import (
    Adviser,
    CompactionMode,
    Engine,
    Event,
    Evict,
    Explanation,
    JobExplainer,
    PodGone,
    PodSeen,
    PreemptionMode,
    Task,
    TrialBudget,
    codes,
    replacement_of,
)
from berth.formats.errors import InputError
from berth.model.answers import public_reasons
from berth.model.pod import Pod
from berth.model.refusal import Reason
from berth.offline import results, summaries
from berth.offline.answers import PLAN_BUDGET, answers
from berth.offline.arguments import Progress, Sources, StrPath, as_names, collector_paused
from berth.offline.cores import core_warnings
from berth.offline.drawing import PlanDrawing
from berth.offline.network import gang_spans
from berth.offline.queues import queue_results
from berth.offline.scenario import Given, Scenario, scenario_of
from berth.offline.shares import guess_warnings
from berth.offline.summaries import compactions
from berth.offline.whatif import claims, volumes
from berth.offline.wording import gang_name, public_start, queue_name, result_fields, workload_name
from berth.picture.drawing import Drawing
from berth.picture.gpus import Survey, by_model
from berth.picture.journal import Journal
from berth.picture.wording import UNDECIDED_CODES, verdict
from berth.policies import POLICIES, PolicyName
from berth.queues.states import Stage

_PLACED = Explanation((), ())
_MOST_RETRIES = 10


class _Run(NamedTuple):
    scenario: Scenario
    engine: Engine
    journal: Journal | None
    evicted: dict[str, tuple[Pod, str | None]]
    """By UID: each victim, and its queue."""
    evicts: dict[str, list[str]]
    """The victims' names, by their preemptor's UID."""
    retried: dict[str, Explanation]
    """By UID: why the pods of a workload that gave its quota back had no room."""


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
    compaction: CompactionMode = "off",
    progress: Progress | None = None,
) -> results.Plan:
    """Place every unbound pod, as the scheduler would.

    A source is a file, a folder, `-`, an object in memory, or a list of those. The other
    arguments are `berth plan`'s options. Raises `InputError` for input that cannot be used.
    """
    [(result, _)] = plan_and_draw(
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
        compaction=[compaction],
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
    compaction: Sequence[CompactionMode],
    progress: Progress | None,
    draw: bool,
) -> list[tuple[results.Plan, Drawing | None]]:
    """One for each mode of compaction."""
    _check_choice("--policy", policy or "spread", POLICIES)
    _check_choice("--preemption", preemption, get_args(PreemptionMode))
    for mode in compaction:
        _check_choice("--compaction", mode, get_args(CompactionMode))
    deciding = 0.0

    def run(mode: CompactionMode, given: Given) -> _Run:
        """A workload that fails Berth's admission check, or has no room in its flavor's
        topology, gives its quota back for others."""
        nonlocal deciding
        failed, retried = frozenset[tuple[int, str]](), dict[str, Explanation]()
        for left in reversed(range(_MOST_RETRIES)):
            scenario = scenario_of(given, preemption, failed)
            started = time.perf_counter()
            engine = scenario.engine(policy, preemption, scheduler_names, mode)
            outcome = _Run(
                scenario, engine, Journal(engine, forgets=False) if draw else None, {}, {}, retried
            )
            _run(outcome, progress)
            deciding += time.perf_counter() - started
            if not (more := _failed_checks(outcome)):
                break
            failed |= more
            if not left:
                scenario.warnings.append(
                    "more of Kueue's workloads find no room than a plan retries;"
                    " the last of them keep their quota here"
                )
        return outcome

    def finished(mode: CompactionMode, given: Given) -> tuple[results.Plan, Drawing | None]:
        nonlocal deciding
        deciding, given.drains_by_moves = 0.0, mode != "off"
        outcome = run(mode, given)
        scenario, engine = outcome.scenario, outcome.engine
        stats = results.Stats(deciding, engine.search_steps, len(scenario.nodes))
        unbound, told = scenario.unbound, _answers(outcome, progress)
        survey = Survey(engine)
        result = results.Plan(
            pods=_pods(outcome, told),
            workloads=summaries.workloads(scenario, unbound, engine, headroom, progress),
            capacity=summaries.capacity(scenario, engine),
            changes=None if queues is None else _changes(given, outcome, partial(run, mode)),
            queues=queue_results(scenario, engine, survey),
            warnings=scenario.warnings
            + _unclaimed_evictions(outcome)
            + (_left_behind(outcome) if mode == "on" else [])
            + core_warnings(engine)
            + guess_warnings(engine)
            + engine.cluster.claims.catalog.rule_warnings(),
            stats=stats,
            compactions=compactions(engine, compact) if compact or mode != "off" else None,
            skipped=tuple(scenario.skipped),
            gangs=gang_spans(engine, unbound),
            moves=sum(len(each.moves) for each, _ in engine.compaction.carried_out),
            gpus=by_model(survey),
        )
        journal = outcome.journal
        return result, PlanDrawing(engine, journal, scenario, result, told) if journal else None

    with collector_paused():
        given = Given.read(sources, progress, queues)
        given.drain, given.add_nodes, given.like = as_names(drain), add_nodes, like
        return [finished(mode, given) for mode in compaction]


def _check_choice(option: str, given: str, choices: Sequence[str]) -> None:
    if given not in choices:
        raise InputError(option, None, f'must be {" or ".join(choices)}, not "{given}"')


def _run(run: _Run, progress: Progress | None) -> None:
    scenario, engine, journal = run[:3]
    total = len(engine.tasks)
    while engine.busy or engine.review_proofs():
        decisions = (journal or engine).decide(scenario.now)
        evictions = [each for each in decisions if type(each) is Evict]
        moved = [each.pod.written or each.pod for each in evictions if each.to]
        again = [replacement_of(engine.cluster, pod, f"{pod.uid} again") for pod in moved]
        for each in evictions:
            _evict(run, each, scenario.now)
        for pod in again:
            (journal or engine).handle(PodSeen(pod), scenario.now)
        if progress:
            progress("Placing", min(engine.steps, total), total)


def _failed_checks(run: _Run) -> set[tuple[int, str]]:
    """It also notes why. A workload of which Berth cannot tell has not failed."""
    engine, admission, failed = run.engine, run.scenario.admission, set()
    explainer = JobExplainer(engine, Adviser(engine, TrialBudget(PLAN_BUDGET[0] // _MOST_RETRIES)))
    for job, uids in admission.checked.items() if admission else ():
        left = [engine.tasks[uid] for uid in uids if uid not in engine.cache.assignments]
        answers = {task.pod.uid: explainer.advise(task) for task in left}
        if left and all(
            codes(each.reasons).isdisjoint(UNDECIDED_CODES) for each in answers.values()
        ):
            failed.add(job)
            run.retried.update(dict.fromkeys(uids, answers[left[0].pod.uid]) | answers)
    return admission.setbacks(failed) if admission and failed else set()


def _evict(run: _Run, eviction: Evict, now: float) -> None:
    """In a plan, a victim is gone at once."""
    engine, victim, preemptor = run.engine, eviction.pod, eviction.preemptor
    if preemptor and preemptor.membership and preemptor.uid not in engine.tasks:
        preemptor = engine.gangs.pod_groups[preemptor.namespace, preemptor.membership.gang].oldest
    if not eviction.to:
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


def _left_behind(run: _Run) -> list[str]:
    warnings = []
    for node in sorted(run.scenario.drained_nodes):
        pods = (each.pod for each in run.engine.cache.on(node) if not each.pod.is_node_bound)
        if names := sorted(pod.full_name for pod in pods):
            warnings.append(f"on {node}, these pods may not or cannot move: {', '.join(names)}")
    return warnings


def _answers(run: _Run, progress: Progress | None) -> dict[str, Explanation]:
    """A pod is explained against the finished plan, as its first refusal may be out of date."""
    engine = run.engine
    left = [pod for pod in run.scenario.unbound if pod.uid not in engine.cache.assignments]
    told = answers(run.scenario, engine, left, TrialBudget(*PLAN_BUDGET), progress)
    for uid, earlier in run.retried.items():
        if uid in told and engine.tasks[uid].stage is Stage.BLOCKED:
            reasons, nearest = told[uid].reasons + earlier.reasons, told[uid].nearest
            told[uid] = replace(
                earlier, reasons=reasons, nearest=nearest or earlier.nearest, start=None
            )
    return told


def _pods(run: _Run, told: Mapping[str, Explanation]) -> list[results.PlannedPod]:
    scenario, engine, admission, planned = run.scenario, run.engine, run.scenario.admission, []
    seats, victims = (admission.seats, admission.evicts) if admission else ({}, {})
    for pod in scenario.unbound:
        task, held = engine.tasks[pod.uid], engine.cache.assignments.get(pod.uid)
        answer = told.get(pod.uid, _PLACED)
        seat = seats.get(pod.uid)
        planned.append(
            results.PlannedPod(
                pod.namespace,
                pod.name,
                _state(task, answer.reasons),
                held.node if held else None,
                workload_name(pod),
                seat.queue if seat else queue_name(task.application),
                evicts=(*victims.get(pod.uid, ()), *run.evicts.get(pod.uid, ())),
                flavors=seat.flavors if seat else {},
                reasons=public_reasons(answer.reasons),
                nearest_miss=answer.nearest,
                gang=gang_name(pod),
                drained_from=scenario.drained_from.get(pod.uid),
                start=public_start(answer.start, scenario.now),
                **(result_fields(held.allotments) if held and pod.details else {}),
            )
        )
    return planned


def _state(task: Task, reasons: tuple[Reason, ...]) -> results.State:
    if task.stage is Stage.ASSUMED:
        return "placed"
    return verdict(reasons)


def _changes(
    given: Given, after: _Run, run: Callable[[Given], _Run]
) -> list[results.Change] | None:
    try:
        before = run(dataclasses.replace(given, change=None))
    except InputError as error:
        warning = f"nothing to compare with, as the input's queues fail: {error}"
        after.scenario.warnings.append(warning)
        return None
    old, new = _fates(before), _fates(after)
    absent = "absent", None
    changes = Counter(
        (*key[:2], old.get(key, absent), new.get(key, absent))
        for key in new | old
        if old.get(key) != new.get(key)
    )
    return [
        results.Change(namespace, workload, count, *was, *becomes)
        for (namespace, workload, was, becomes), count in changes.items()
    ]


def _fates(run: _Run) -> dict[tuple[str, str, str], tuple[str, str | None]]:
    """Each pod's state and queue, by its namespace, workload and UID."""
    engine, admission = run.engine, run.scenario.admission

    def fate(pod: Pod) -> tuple[str, str | None]:
        if task := engine.tasks.get(pod.uid):
            return _state(task, task.reasons), queue_name(task.application)
        if pod.uid in run.evicted:
            return "evicted", run.evicted[pod.uid][1]
        application = engine.applications.of_pod.get(pod.uid)
        return "running", application.path if application else None

    fates = {}
    for pod in run.scenario.pods:
        (state, queue), seat = fate(pod), admission.seats.get(pod.uid) if admission else None
        fates[pod.namespace, workload_name(pod), pod.uid] = state, seat.queue if seat else queue
    for namespace, owner, uid, is_evicted, queue in admission.admitted() if admission else ():
        key = namespace, f"{owner.kind}/{owner.name}", uid
        if is_evicted or key not in fates:
            fates[key] = "evicted" if is_evicted else "running", queue
    return fates
