"""`berth.explain`: each unbound pod, judged on its own against the cluster as given."""

from collections.abc import Callable, Collection

from berth.engine.api import WOULD_PREEMPT, Explanation, TrialBudget, codes, each_alone
from berth.formats.errors import InputError
from berth.formats.kubernetes.names import suggestion
from berth.model.answers import public_reasons
from berth.model.pod import Pod
from berth.offline import results
from berth.offline.answers import EXPLAIN_BUDGET, answers
from berth.offline.arguments import Progress, Sources, StrPath, collector_paused
from berth.offline.cores import core_warnings, mark_stale_agents
from berth.offline.scenario import Scenario, read_scenario
from berth.offline.wording import gang_name, public_start, queue_name, workload_name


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
        found = answers(scenario, engine, pods, TrialBudget(*EXPLAIN_BUDGET), progress)
        # An estimate costs less than the fixes, so some of the jobs past their budget get one.
        untried = (uid for uid, each in found.items() if _lacks_estimate(each))
        starts = each_alone(engine, map(engine.tasks.__getitem__, untried))
        seats, explained = scenario.admission.seats if scenario.admission else {}, []
        for each in pods:
            answer, seat = found[each.uid], seats.get(each.uid)
            explained.append(
                results.ExplainedPod(
                    each.namespace,
                    each.name,
                    answer.fits,
                    public_reasons(answer.reasons),
                    answer.nearest,
                    workload_name(each),
                    seat.queue if seat else queue_name(engine.tasks[each.uid].application),
                    public_reasons(answer.notes),
                    public_start(answer.start or starts.get(each.uid), scenario.now),
                    seat.flavors if seat else {},
                    gang_name(each),
                )
            )
        return results.Explanation(
            explained, scenario.warnings + core_warnings(engine), len(scenario.nodes)
        )


def _lacks_estimate(answer: Explanation) -> bool:
    """A pod that may preempt does not wait for the others to end."""
    is_untried = answer.nearest is not None and not answer.nearest.tried
    return is_untried and WOULD_PREEMPT not in codes(answer.reasons)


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
