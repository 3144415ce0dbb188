"""A plan in one sentence, for the terminal and the page."""

from collections import Counter

from berth.model.words import counted
from berth.offline.results import Plan


def outcome(plan: Plan) -> str:
    nodes = counted(plan.stats.nodes, "node")
    if not plan.pods:
        return f"No pod needs a place; the cluster has {nodes}."
    states = Counter(pod.state for pod in plan.pods)
    placed = f"Placed {states.pop('placed', 0):,} of {counted(len(plan.pods), 'pod')}"
    rest = "".join(f", {count:,} {state}" for state, count in states.items())
    if evicted := sum(len(pod.evicts) for pod in plan.pods):
        rest += f", evicting {evicted:,}"
    return f"{placed}{rest}; the cluster has {nodes}."
