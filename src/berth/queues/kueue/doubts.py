"""Where an answer rests on what Berth does not model: topology, and admission fair sharing."""

from collections.abc import Sequence

from berth.queues.kueue.pending import State
from berth.queues.kueue.tree import Node
from berth.queues.kueue.values import Reservation, Setup


def of_reservation(reservation: Reservation, setup: Setup) -> str:
    """Kueue admits to such a flavor only if it also finds the nodes."""
    for pod_set in reservation.pod_sets:
        for name in pod_set.flavors.values():
            if name in setup.flavors and setup.flavors[name].topology:
                return _topology(name)
    return ""


def of_preemption(preemptor: State, victims: Sequence[State]) -> str:
    queue = preemptor.line.queue
    flavors = queue.tree.setup.flavors
    for ask in preemptor.line.asks:
        for option in ask.options:
            if not option.mismatch and flavors[option.flavor].topology:
                return _topology(option.flavor)
    for each in dict.fromkeys((queue, *(it.holder.queue for it in victims if it.holder))):
        routes = (
            it for it in queue.tree.setup.local_queues.values() if it.cluster_queue == each.name
        )
        if each.rules.orders_by_usage and len(list(routes)) > 1:
            return _usage_order(each)
    return ""


def of_order(queue: Node, contenders: Sequence[State]) -> str:
    """For workloads of which some, but not all, would get quota."""
    routes = {(each.workload.namespace, each.workload.queue) for each in contenders}
    return _usage_order(queue) if queue.rules.orders_by_usage and len(routes) > 1 else ""


def _topology(flavor: str) -> str:
    return f'Kueue\'s topology-aware admission to the flavor "{flavor}"'


def _usage_order(queue: Node) -> str:
    return f"the admission fair sharing of {queue}"
