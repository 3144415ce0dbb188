"""Why pods fit nowhere, as `explain` and `plan` both print it."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

from berth.cli.common.terminal import MOST_ROWS, echo, echo_left_out, listed, safe, styled
from berth.model.refusal import NOT_MODELLED
from berth.model.words import counted
from berth.offline.results import ExplainedPod, Explanation, NearestMiss, PlannedPod, Reason, Start

_MOST_NODES_NAMED = 6

P = TypeVar("P", ExplainedPod, PlannedPod)


def echo_explanation(explanation: Explanation, show_all: bool) -> None:
    """The pods that fit nowhere come first."""
    groups = alike(explanation.pods, lambda pod: (pod.fits, pod.reasons, pod.notes))
    groups.sort(key=lambda pods: bool(pods[0].fits))
    for pods in groups if show_all else groups[:MOST_ROWS]:
        if fits := pods[0].fits:
            share = styled(f"fits {len(fits):,} of {counted(explanation.nodes, 'node')}", "green")
            names = listed(fits, _MOST_NODES_NAMED, show_all)
            echo(f"{title(pods)}: {share}: {safe(names)}")
        elif any(reason.code == NOT_MODELLED for reason in pods[0].reasons):
            echo(f"{title(pods)}: {styled('undecided', 'yellow')}")
        else:
            echo(f"{title(pods)}: {styled('fits no node', 'red')}")
        echo_reasons(pods[0].reasons, pods[0].nearest_miss, pods[0].start)
        for note in pods[0].notes:
            where = f"{counted(note.nodes, 'node')} " if note.nodes else ""
            echo(f"  {'Note:':8} {where}{safe(note.message)}")
        echo()
    echo_left_out(0 if show_all else sum(map(len, groups[MOST_ROWS:])), "pod")
    fitting = sum(bool(pod.fits) for pod in explanation.pods)
    echo(f"{counted(len(explanation.pods), 'unbound pod')}, of which {fitting:,} would fit alone.")


def alike(pods: Iterable[P], answer: Callable[[P], Hashable]) -> list[list[P]]:
    """The pods of one workload that got the same answer are told of once."""
    groups: dict[Hashable, list[P]] = {}
    for pod in pods:
        groups.setdefault((pod.namespace, pod.workload, answer(pod)), []).append(pod)
    return list(groups.values())


def title(pods: Sequence[P]) -> str:
    others = f" and {len(pods) - 1:,} more of {pods[0].workload}" if len(pods) > 1 else ""
    return styled(f"{pods[0].namespace}/{pods[0].name}", bold=True) + safe(others)


def echo_reasons(
    reasons: Sequence[Reason], nearest: NearestMiss | None, start: Start | None = None
) -> None:
    counts = [counted(reason.nodes, "node") if reason.nodes else "" for reason in reasons]
    count_width = max(map(len, counts), default=0)
    code_width = max((len(reason.code) for reason in reasons), default=0)
    for count, reason in zip(counts, reasons, strict=True):
        lead = f"{count:>{count_width}}  " if count_width else ""
        echo(f"  {lead}{styled(reason.code.ljust(code_width), 'cyan')}  {safe(reason.message)}")
    for number, shortfall in enumerate(nearest.shortfalls if nearest else ()):
        echo(f"  {'Also:' if number else 'Nearest:':8} {safe(shortfall.message)}")
        if shortfall.fix:
            echo(f"  {'Fix:':8} {styled(shortfall.fix, 'green')}")
    if start:
        echo(f"  {'Starts:':8} {safe(start.message)}")
