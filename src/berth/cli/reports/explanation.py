"""Why pods fit nowhere, as `explain` and `plan` both print it."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

from berth.cli.common.terminal import MOST_ROWS, echo, echo_left_out, listed, safe, styled
from berth.model.refusal import NOT_MODELLED
from berth.model.words import counted
from berth.offline.results import ExplainedPod, Explanation, PlannedPod

_MOST_NODES_NAMED = 6

P = TypeVar("P", ExplainedPod, PlannedPod)


def echo_explanation(explanation: Explanation, show_all: bool) -> None:
    """The verdict, and then the pods that fit nowhere."""
    fitting = sum(bool(pod.fits) for pod in explanation.pods)
    echo(f"{counted(len(explanation.pods), 'unbound pod')}, of which {fitting:,} would fit alone.")
    groups = alike(explanation.pods, lambda pod: (pod.fits, pod.notes))
    groups.sort(key=lambda pods: bool(pods[0].fits))
    for pods in groups if show_all else groups[:MOST_ROWS]:
        echo(f"\n{title(pods)}: {_verdict(pods[0], explanation.nodes, show_all)}")
        echo_reasons(pods[0])
        for note in pods[0].notes:
            where = f"{counted(note.nodes, 'node')} " if note.nodes else ""
            _echo_line("Note", where + note.message)
    if not show_all and groups[MOST_ROWS:]:
        echo()
        echo_left_out(sum(map(len, groups[MOST_ROWS:])), "pod")


def _verdict(pod: ExplainedPod, nodes: int, show_all: bool) -> str:
    codes = {reason.code for reason in pod.reasons}
    if "WouldPreempt" in codes:
        return styled("fits only by preempting", "yellow")
    if not pod.fits:
        return (
            styled("undecided", "yellow")
            if NOT_MODELLED in codes
            else styled("fits no node", "red")
        )
    share = f"fits {len(pod.fits):,} of {counted(nodes, 'node')}"
    # The nodes that a pod fits and those that refuse it add up, unless the reasons are its gang's.
    if pod.nearest_miss or len(pod.fits) + sum(each.nodes for each in pod.reasons) != nodes:
        return f"{styled('waits with its gang', 'red')}; alone it {share}"
    return f"{styled(share, 'green')}: {safe(listed(pod.fits, _MOST_NODES_NAMED, show_all))}"


def alike(pods: Iterable[P], more: Callable[[P], Hashable]) -> list[list[P]]:
    """The pods of one workload that got the same answer are told of once."""
    groups: dict[Hashable, list[P]] = {}
    for pod in pods:
        key = pod.namespace, job_name(pod), pod.reasons, pod.nearest_miss, more(pod)
        groups.setdefault(key, []).append(pod)
    return list(groups.values())


def job_name(pod: P) -> str:
    """A gang stands in for the workload that its bare pods lack."""
    is_bare = pod.workload.startswith("Pod/")
    return f"Gang/{pod.gang.rpartition('/')[2]}" if pod.gang and is_bare else pod.workload


def title(pods: Sequence[P]) -> str:
    others = f" and {len(pods) - 1:,} more of {job_name(pods[0])}" if len(pods) > 1 else ""
    return styled(f"{pods[0].namespace}/{pods[0].name}", bold=True) + safe(others)


def echo_reasons(pod: P) -> None:
    reasons, nearest = pod.reasons, pod.nearest_miss
    counts = [counted(reason.nodes, "node") if reason.nodes else "" for reason in reasons]
    count_width = max(map(len, counts), default=0)
    code_width = max((len(reason.code) for reason in reasons), default=0)
    for count, reason in zip(counts, reasons, strict=True):
        lead = f"{count:>{count_width}}  " if count_width else ""
        echo(f"  {lead}{styled(reason.code.ljust(code_width), 'cyan')}  {safe(reason.message)}")
    shortfalls = nearest.shortfalls if nearest else ()
    fixes = [each for each in shortfalls if each.fix]
    for number, each in enumerate(it for it in shortfalls if not it.fix or it is fixes[0]):
        _echo_line("Also" if number else "Nearest", each.message)
    for number, each in enumerate(fixes):
        _echo_line("Or" if number else "Fix", each.fix, "green")
    for hint in dict.fromkeys(each.hint for each in shortfalls if each.hint):
        _echo_line("Hint", hint)
    if nearest and not nearest.tried:
        _echo_line("Hint", f"to have fixes tried: berth explain --pod {pod.namespace}/{pod.name}")
    if pod.start:
        _echo_line("Starts", pod.start.message)


def _echo_line(label: str, text: str, colour: str | None = None) -> None:
    echo(f"  {label + ':':8} {styled(text, colour)}")
