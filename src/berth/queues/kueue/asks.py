"""What a workload's pod sets ask of one ClusterQueue, and which flavors could serve them at all."""

from itertools import pairwise
from typing import NamedTuple

from berth.model.frozen import FrozenMap
from berth.model.resources import PODS
from berth.model.selectors import Selector
from berth.model.topology import PodSetTopology
from berth.queues.kueue.tree import Node, Usage
from berth.queues.kueue.values import Flavor, PodSet, PodSetAssignment

CROWDED = "has no room for the pods in its topology"


class Option(NamedTuple):
    """One flavor for one ask."""

    flavor: str
    usage: Usage
    """Of one pod."""
    mismatch: str
    """Why the pods cannot have it, whatever its quota: a clause that follows its name."""


class Ask(NamedTuple):
    """What one pod set needs of one resource group. All of it comes from one flavor."""

    pod_set: int
    options: tuple[Option, ...]
    uncovered: tuple[str, ...] = ()
    """Resources for which the queue has no group. Such an ask has no options."""


def asks_of(pod_sets: tuple[PodSet, ...], queue: Node) -> tuple[Ask, ...]:
    spec, tree = queue.rules, queue.tree
    flavors, slots = tree.setup.flavors, tree.slots
    covered = {name for group in spec.groups for name in group.resources}
    only_topology = all(flavors[name].topology for group in spec.groups for name in group.flavors)
    asks = []
    for number, pod_set in enumerate(pod_sets):
        requests = {**pod_set.requests, PODS: 1} if PODS in covered else pod_set.requests
        uncovered = tuple(name for name, n in requests.items() if n and name not in covered)
        if pod_set.fault:
            asks.append(Ask(number, ()))
        elif uncovered and pod_set.count and not tree.setup.ignores_undeclared:
            asks.append(Ask(number, (), uncovered))
        for group in spec.groups:
            if asked := [(name, requests[name]) for name in group.resources if name in requests]:
                options = (
                    Option(
                        flavor,
                        tuple((slots[flavor, name], amount) for name, amount in asked),
                        _mismatch(pod_set, flavors[flavor], only_topology),
                    )
                    for flavor in group.flavors
                )
                asks.append(Ask(number, tuple(options)))
    return tuple(asks)


def _mismatch(pod_set: PodSet, flavor: Flavor, only_topology: bool) -> str:
    if pod_set.topology and not flavor.topology:
        return "has no topologyName, and the pods ask for a topology"
    if flavor.topology and not (pod_set.topology or only_topology):
        return "is only for pods that ask for a topology"
    if pod_set.topology and flavor.levels and (fault := _misfit(pod_set.topology, flavor)):
        return fault
    if flavor.name in pod_set.crowded:
        return CROWDED
    tolerations = pod_set.tolerations + flavor.tolerations
    for taint in flavor.taints:
        if taint.effect != "PreferNoSchedule" and not any(
            it.tolerates(taint) for it in tolerations
        ):
            return f"has the taint {taint}, which the pods do not tolerate"
    if affinity := pod_set.node_affinity:
        terms = [term.labels for term in affinity.required or ()]
        if not _allows(affinity.selector, flavor):
            return f"has node labels that contradict the node selector {affinity.selector}"
        if terms and not any(_allows(term, flavor) for term in terms):
            return "has node labels that contradict the pods' node affinity"
    return ""


def _misfit(request: PodSetTopology, flavor: Flavor) -> str:
    """The widest slices may be of the pod set's own level."""
    if lacking := [each for each in request.levels if each not in flavor.levels]:
        return f'has no level "{lacking[0]}" in its Topology "{flavor.topology}"'
    for wider, level in pairwise(request.levels):
        if flavor.levels.index(level) < flavor.levels.index(wider):
            return f'has "{level}" above "{wider}", but slices must go from wide to narrow'
    return ""


def _allows(selector: Selector, flavor: Flavor) -> bool:
    """Of the labels that a flavor does not name, its nodes may have any."""
    labels = flavor.labels
    return all(it.accepts(labels[it.key]) for it in selector.requirements if it.key in labels)


def assigned(
    pod_sets: tuple[PodSet, ...],
    counts: tuple[int, ...],
    choices: list[tuple[Ask, Option]],
    queue: Node,
) -> tuple[PodSetAssignment, ...]:
    flavors: list[dict[str, str]] = [{} for _ in pod_sets]
    usage: list[dict[str, int]] = [{} for _ in pod_sets]
    for ask, option in choices:
        for slot, amount in option.usage:
            flavor, resource = queue.tree.pairs[slot]
            flavors[ask.pod_set][resource] = flavor
            usage[ask.pod_set][resource] = amount * counts[ask.pod_set]
    return tuple(
        PodSetAssignment(each.name, counts[at], FrozenMap(flavors[at]), FrozenMap(usage[at]))
        for at, each in enumerate(pod_sets)
    )
