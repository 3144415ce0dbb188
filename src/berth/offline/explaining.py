"""`berth.explain`: each unbound pod, judged on its own against the cluster as given."""

from collections.abc import Callable, Collection

from msgspec.structs import replace

from berth.engine.api import WOULD_PREEMPT, JobExplainer, each_alone
from berth.formats.errors import InputError
from berth.formats.kubernetes.names import suggestion
from berth.model.answers import public_reasons
from berth.model.pod import Pod
from berth.offline import results
from berth.offline.arguments import Progress, Sources, StrPath, collector_paused
from berth.offline.cores import core_warnings, mark_stale_agents
from berth.offline.scenario import Scenario, read_scenario
from berth.offline.wording import public_start, queue_name, workload_name


def explain(
    *sources: Sources,
    pod: str | None = None,
    queues: StrPath | None = None,
    scheduler_names: Collection[str] = (),
    now: float | None = None,
    progress: Progress | None = None,
) -> results.Explanation:
    """Say where each unbound pod fits, and what keeps it off the other nodes.

    A source is a file, a folder, `-`, an object in memory, or a list of those. `pod` keeps only
    the pods of that name, or of the workload `name` or `Kind/name`, with or without `namespace/`.
    `now` is the Unix time at which the input was read; only with it can an agent be stale.
    Raises `InputError` for input that cannot be used.
    """
    with collector_paused():
        scenario = read_scenario(sources, progress, queues=queues)
        pods = scenario.unbound if pod is None else _chosen(scenario, pod)
        engine = scenario.engine(scheduler_names=scheduler_names)
        if now is not None:
            mark_stale_agents(engine, scenario, now)
        explainer = JobExplainer(engine)
        admission, explained = scenario.admission, []
        seats = admission.seats if admission else {}
        misses = admission.nearest_misses(each.uid for each in pods) if admission else {}
        for done, each in enumerate(pods):
            if progress and done % 256 == 0:
                progress("Explaining", done, len(pods))
            task = engine.tasks[each.uid]
            answer, seat = explainer.explain(task), seats.get(each.uid)
            explained.append(
                results.ExplainedPod(
                    each.namespace,
                    each.name,
                    answer.fits,
                    public_reasons(answer.reasons),
                    misses.get(each.uid, answer.nearest),
                    workload_name(each),
                    seat.queue if seat else queue_name(task.application),
                    public_reasons(answer.notes),
                    flavors=seat.flavors if seat else {},
                )
            )
        tasks = [engine.tasks[each.uid] for each in pods]
        blocked = (t for t, each in zip(tasks, explained, strict=True) if _must_wait(t.pod, each))
        starts = each_alone(engine, blocked)
        for at, each in enumerate(pods) if starts else ():
            if start := public_start(starts.get(each.uid), scenario.now):
                explained[at] = replace(explained[at], start=start)
        return results.Explanation(
            explained, scenario.warnings + core_warnings(engine), len(scenario.nodes)
        )


def _must_wait(pod: Pod, answer: results.ExplainedPod) -> bool:
    """A pod that may preempt does not wait for the others to end."""
    preempts = any(reason.code == WOULD_PREEMPT for reason in answer.reasons)
    return not preempts and (not answer.fits or pod.membership is not None)


def _chosen(scenario: Scenario, wanted: str) -> list[Pod]:
    def named_so(name_of: Callable[[Pod], str]) -> list[Pod]:
        return [p for p in scenario.pods if wanted in (name_of(p), f"{p.namespace}/{name_of(p)}")]

    named = (
        named_so(lambda pod: pod.name)
        or named_so(lambda pod: (pod.owner or pod).name)
        or named_so(workload_name)
    )
    if unbound := [pod for pod in named if pod.node is None and not pod.terminating]:
        return unbound
    if not named:
        names = (pod.full_name if "/" in wanted else pod.name for pod in scenario.unbound)
        hint = suggestion(wanted, names, likeness=0.6)
        raise InputError("--pod", None, f'the input has no unfinished pod "{wanted}"{hint}')
    state = f"already bound to {named[0].node}" if named[0].node else "being deleted"
    raise InputError("--pod", None, f"{named[0].full_name} is {state}")
