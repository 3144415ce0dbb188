"""All trees and all workloads together: who queues where, and what Kueue would do next."""

from collections import defaultdict
from collections.abc import Sequence

from berth.model.frozen import FrozenMap
from berth.model.node import NAMESPACE_NAME_LABEL
from berth.model.refusal import Refusal, not_modelled
from berth.queues.kueue import doubts
from berth.queues.kueue.cycles import Cycles, hold
from berth.queues.kueue.pending import State
from berth.queues.kueue.tree import Node, Pair, Tree, trees_of
from berth.queues.kueue.values import Reservation, Setup, Workload

NOT_ADMITTED, _MISMATCH = "NotAdmitted", "NamespaceMismatch"
_MISSING, _INVALID, _STOPPED = "QueueNotFound", "QueueInvalid", "QueueStopped"


class Admission:
    """Workloads with the quota that they came with, until `settle` admits those that wait."""

    def __init__(self, setup: Setup, workloads: Sequence[Workload], evicts: bool = True) -> None:
        """Unless it `evicts`, there is no preemption, and `HoldAndDrain` only holds."""
        self.setup, self.evicts = setup, evicts
        self.states = [State(number, each) for number, each in enumerate(workloads)]
        held: defaultdict[str, dict[Pair, None]] = defaultdict(dict)
        for reservation in filter(None, (each.reservation for each in workloads)):
            for pod_set in reservation.pod_sets:
                held[reservation.cluster_queue] |= {
                    (f, r): None for r, f in pod_set.flavors.items()
                }
        self.trees = trees_of(setup, held)
        self.queues = {queue.name: queue for tree in self.trees for queue in tree.queues}
        self.cycles: dict[Tree, Cycles] = {
            tree: Cycles(tree, self.states, evicts, self._is_in_doubt) for tree in self.trees
        }
        self.vetoed: dict[State, str] = {}
        """Those that might have evicted, each with what Berth cannot judge of that."""
        self._routes: dict[tuple[str, str], tuple[Node | None, Refusal | None]] = {}
        for state in self.states:
            self._enter(state)

    def settle(self) -> None:
        for cycles in self.cycles.values():
            cycles.settle()

    def _is_in_doubt(self, state: State, victims: Sequence[State]) -> bool:
        if doubt := doubts.of_preemption(state, victims):
            self.vetoed[state] = doubt
        return bool(doubt)

    def _enter(self, state: State) -> None:
        workload = state.workload
        route = workload.namespace, workload.queue
        if route not in self._routes:
            self._routes[route] = self._route(*route)
        state.queue, refusal = self._routes[route]
        state.refusal = workload.obstacle or refusal
        if reservation := workload.reservation:
            state.eviction = self._eviction(workload, reservation)
            if not state.eviction:
                return self._hold(state, reservation)
            if not workload.requeues:
                return None
        if state.queue and not state.refusal:
            self.cycles[state.queue.tree].pending[state.queue].add(state)
        elif state.queue and workload.position and refusal and refusal.code == _MISMATCH:
            self.cycles[state.queue.tree].pending[state.queue].add_stranger(state)
        return None

    def _hold(self, state: State, reservation: Reservation) -> None:
        state.reservation = reservation
        if queue := self.queues.get(reservation.cluster_queue):
            amounts: defaultdict[int, int] = defaultdict(int)
            for pod_set in reservation.pod_sets:
                for resource, flavor in pod_set.flavors.items():
                    amounts[queue.tree.slots[flavor, resource]] += pod_set.usage.get(resource, 0)
            queue.add(usage := tuple(amounts.items()))
            hold(state, queue, reservation, usage)

    def _eviction(self, workload: Workload, reservation: Reservation) -> str:
        """Why it loses its quota at once. A stop takes it from any that is not admitted yet."""
        if workload.is_leaving:
            return "Kueue has evicted or deactivated its workload"
        local = self.setup.local_queues.get((workload.namespace, workload.queue))
        queue = self.setup.cluster_queues.get(reservation.cluster_queue)
        for kind, each in (("LocalQueue", local), ("ClusterQueue", queue)):
            if each is None or each.fault or each.stop == "None":
                continue
            if not reservation.is_admitted or (each.stop == "HoldAndDrain" and self.evicts):
                return f'its {kind} "{each.name}" has the stopPolicy {each.stop}'
        return ""

    def _route(self, namespace: str, name: str) -> tuple[Node | None, Refusal | None]:
        if not name:
            cause = "it names no LocalQueue, and Kueue manages such workloads too"
            return None, Refusal(_MISSING, cause)
        title = f'its LocalQueue "{name}"'
        if (local := self.setup.local_queues.get((namespace, name))) is None:
            return None, Refusal(_MISSING, f'{title} does not exist in "{namespace}"')
        queue = self.queues.get(local.cluster_queue)
        if local.fault:
            return queue, Refusal(_INVALID, f"{title} is invalid: {local.fault}")
        if local.stop != "None":
            cause = f"{title} is stopped by its stopPolicy {local.stop}"
            return queue, Refusal(_STOPPED, cause)
        if queue is None:
            cause = f'{title} names the ClusterQueue "{local.cluster_queue}", which does not exist'
            return None, Refusal(_MISSING, cause)
        return queue, self._barred(namespace, queue)

    def _barred(self, namespace: str, queue: Node) -> Refusal | None:
        spec = queue.rules
        if spec.unmodelled and not spec.fault and spec.stop == "None":
            return not_modelled(spec.unmodelled)
        if queue.stopped:
            code = _INVALID if spec.stop == "None" else _STOPPED
            return Refusal(code, f"its {queue} {queue.stopped}")
        labels, selector = self.setup.namespaces.get(namespace), spec.namespaces
        if labels is None:
            if any(each.key not in ("", NAMESPACE_NAME_LABEL) for each in selector.requirements):
                subject = f'the namespaceSelector of {queue} without the Namespace "{namespace}"'
                return not_modelled(subject)
            labels = FrozenMap({NAMESPACE_NAME_LABEL: namespace})
        if selector.matches(labels):
            return None
        cause = f'its {queue} admits only the namespaces that match {selector}, not "{namespace}"'
        if str(selector) == "nothing":
            cause = f"its {queue} has no namespaceSelector, so it admits nobody; {{}} admits all"
        return Refusal(_MISMATCH, cause)
