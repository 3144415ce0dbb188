"""An explanation for people: the pods that fit nowhere come first."""

from berth.cli.common.terminal import MOST_ROWS, echo, listed, safe, styled
from berth.cli.reports.reasons import alike, echo_reasons, title
from berth.model.refusal import NOT_MODELLED
from berth.model.words import counted
from berth.offline.results import Explanation

_MOST_NODES_NAMED = 6


def echo_explanation(explanation: Explanation, show_all: bool) -> None:
    groups = alike(explanation.pods, lambda pod: (pod.fits, pod.reasons, pod.notes))
    groups.sort(key=lambda pods: bool(pods[0].fits))
    for pods in groups if show_all else groups[:MOST_ROWS]:
        if fits := pods[0].fits:
            share = styled(f"fits {len(fits):,} of {counted(explanation.nodes, 'node')}", "green")
            names = listed(fits, len(fits) if show_all else _MOST_NODES_NAMED)
            echo(f"{title(pods)}: {share}: {safe(names)}")
        elif any(reason.code == NOT_MODELLED for reason in pods[0].reasons):
            echo(f"{title(pods)}: {styled('undecided', 'yellow')}")
        else:
            echo(f"{title(pods)}: {styled('fits no node', 'red')}")
        echo_reasons(pods[0].reasons, pods[0].nearest_miss, pods[0].start)
        for note in pods[0].notes:
            echo(f"  {'Note:':8} {counted(note.nodes, 'node')} {safe(note.message)}")
        echo()
    if not show_all and (hidden := sum(map(len, groups[MOST_ROWS:]))):
        echo(f"{counted(hidden, 'more pod')}; --all shows them")
    fitting = sum(bool(pod.fits) for pod in explanation.pods)
    echo(f"{counted(len(explanation.pods), 'unbound pod')}, of which {fitting:,} would fit alone.")
