"""Where an answer rests on what Berth does not model: some of topology-aware admission, and
of admission fair sharing."""

from collections import defaultdict
from collections.abc import Sequence

from berth.queues.kueue.pending import State
from berth.queues.kueue.preemption import Preemptor, above_quota, candidates
from berth.queues.kueue.tree import Node
from berth.queues.kueue.values import Flavor, Reservation, Setup, Workload


def of_reservation(workload: Workload, reservation: Reservation, setup: Setup) -> str:
    """Kueue finds the nodes of a pod set, or of a group of them, in one flavor's Topology."""
    groups = {it.name: it.topology.group for it in workload.pod_sets if it.topology}
    given: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
    for pod_set in reservation.pod_sets:
        group = groups.get(pod_set.name, "")
        for flavor in filter(None, map(setup.flavors.get, pod_set.flavors.values())):
            if flavor.topology and not flavor.levels:
                return _unknown(flavor)
            if flavor.topology:
                given[group, "" if group else pod_set.name].add(flavor.name)
    for names in (sorted(each) for each in given.values() if len(each) > 1):
        return f'one topology for pods that get both the flavors "{names[0]}" and "{names[1]}"'
    return ""


def of_crowding(state: State, preempts: bool) -> str:
    """For one that waits. To find room in a topology, Kueue also evicts, and admits in part."""
    workload, queue = state.workload, state.line.queue
    for pod_set in workload.pod_sets:
        for flavor in pod_set.crowded:
            if pod_set.min_count is not None:
                return f'partial admission to the topology of the flavor "{flavor}"'
            if preempts and _has_candidates(workload, queue, flavor):
                return f'Kueue\'s evictions for room in the topology of the flavor "{flavor}"'
    return ""


def _has_candidates(workload: Workload, queue: Node, flavor: str) -> bool:
    rules = queue.rules.preemption
    slots = frozenset(slot for pair, slot in queue.tree.slots.items() if pair[0] == flavor)
    preemptor = Preemptor.of(workload, queue, rules, (), slots)
    borrowers = [it for it in above_quota(queue.tree.queues, slots) if it is not queue]
    policies = {queue: rules.within_queue} | dict.fromkeys(borrowers, rules.within_cohort)
    return any(next(candidates(preemptor, *each), None) for each in policies.items())


def of_preemption(preemptor: State, victims: Sequence[State]) -> str:
    queue = preemptor.line.queue
    flavors = queue.tree.setup.flavors
    for ask in preemptor.line.asks:
        for option in ask.options:
            flavor = flavors[option.flavor]
            if not option.mismatch and flavor.topology and not flavor.levels:
                return _unknown(flavor)
    for each in dict.fromkeys((queue, *(it.holder.queue for it in victims if it.holder))):
        routes = (
            it for it in queue.tree.setup.local_queues.values() if it.cluster_queue == each.name
        )
        if each.rules.orders_by_usage and len(list(routes)) > 1:
            return f"evictions under {_usage_order(each)}"
    return ""


def of_order(queue: Node, contenders: Sequence[State]) -> str:
    """For workloads of which some, but not all, would get quota."""
    routes = {(each.workload.namespace, each.workload.queue) for each in contenders}
    is_unknown = queue.rules.orders_by_usage and queue.tree.setup.usage_order is None
    return f"{_usage_order(queue)} without Kueue's Configuration" * (is_unknown and len(routes) > 1)


def _unknown(flavor: Flavor) -> str:
    return f'admission to the flavor "{flavor.name}" without its Topology "{flavor.topology}"'


def _usage_order(queue: Node) -> str:
    return f"the admission fair sharing of {queue}"
