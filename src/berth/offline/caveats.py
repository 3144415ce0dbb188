"""Where a scenario's answers may mislead, as warnings."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Protocol

from berth.formats.gangs.conventions import pod_group_of
from berth.model.dialects import DialectObject
from berth.model.frozen import all_of
from berth.model.gangs import SYSTEM_CLASSES, Budget, Gang, PriorityClass
from berth.model.node import Node
from berth.model.objects import ClusterObject
from berth.model.pod import Pod
from berth.model.words import and_more
from berth.queues.forest import Forest

NO_NODES = "the input has no nodes; add the output of `kubectl get nodes -o json`"


class Inputs(Protocol):
    """What the caveats read of a scenario."""

    nodes: list[Node]
    pods: list[Pod]
    cluster_objects: list[ClusterObject]
    drained_from: dict[str, str]

    @property
    def unbound(self) -> list[Pod]: ...


def caveats(scenario: Inputs) -> Iterator[str]:
    for find in (
        _broken_queues,
        _stalled_drains,
        _overfilled,
        _unknown_nodes,
        _unknown_classes,
        _unknown_groups,
    ):
        yield from find(scenario)


def _broken_queues(scenario: Inputs) -> Iterator[str]:
    forest = Forest(all_of(DialectObject, scenario.cluster_objects))
    for queue in (spec.source for root in forest.roots for spec in root.walk()):
        if queue and queue.fault:
            yield f'the {queue.dialect.noun} "{queue.name}" takes no work, as it {queue.fault}'


def _stalled_drains(scenario: Inputs) -> Iterator[str]:
    leaving: defaultdict[str, list[Pod]] = defaultdict(list)
    for pod in scenario.unbound:
        if pod.uid in scenario.drained_from:
            leaving[pod.namespace].append(pod)
    for budget in scenario.cluster_objects:
        if isinstance(budget, Budget) and not budget.allowed:
            kept = (
                p for p in leaving[budget.namespace] if budget.selector.matches(p.demand.labels)
            )
            if first := next(kept, None):
                yield (
                    f'PodDisruptionBudget "{budget.name}" allows no eviction:'
                    f" a real drain would wait at {first.full_name}"
                )


def _overfilled(scenario: Inputs) -> Iterator[str]:
    """A manifest's `nodeName` goes past every scheduler, but not past kubelet."""
    written = {pod.node for pod in scenario.pods if pod.node and pod.created == math.inf}
    asked: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for pod in scenario.pods:
        if pod.node and pod.node in written:
            asked[pod.node].update(pod.demand.resources)
    for node in (node for node in scenario.nodes if node.name in asked):
        if short := [
            name for name, has in node.allocatable.items() if asked[node.name][name] > has
        ]:
            yield (
                f"the pods whose nodeName is {node.name} ask for more {', '.join(sorted(short))}"
                " than it has: kubelet would refuse some"
            )


def _unknown_nodes(scenario: Inputs) -> Iterator[str]:
    known = {node.name for node in scenario.nodes}
    if not known:
        yield NO_NODES
    elif unknown := sorted({pod.node for pod in scenario.pods if pod.node} - known):
        nodes = f"{unknown[0]}{and_more(len(unknown) - 1)}, which the input lacks"
        yield f"pods are bound to {nodes}; they count only for quota"


def _unknown_classes(scenario: Inputs) -> Iterator[str]:
    known = {each.name for each in all_of(PriorityClass, scenario.cluster_objects)}
    gangs = all_of(Gang, scenario.cluster_objects)
    named = {gang.priority_class for gang in gangs if gang.priority is None}
    effect = "keep their own priority" if known else "keep their own priority, and are not evicted"
    for name in sorted(named - known - {"", *SYSTEM_CLASSES}):
        yield f'the input lacks the PriorityClass "{name}", so the pods of groups in it {effect}'


def _unknown_groups(scenario: Inputs) -> Iterator[str]:
    known = {gang.key for gang in all_of(Gang, scenario.cluster_objects)}
    for pod in scenario.pods if scenario.unbound else ():
        member = pod.membership
        if (
            pod.node
            and member
            and pod_group_of(member.gang)
            and (pod.namespace, member.gang) not in known
        ):
            yield (
                f"the input lacks the PodGroup of {pod.full_name}, so its pods are evicted one by"
                " one and by their own priority; add the PodGroups and PriorityClasses"
            )
            return
