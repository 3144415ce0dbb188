"""The workloads that wait in one ClusterQueue, by priority and then by age.

Under admission fair sharing, those of the LocalQueue that has used least come first.
"""

import heapq
from dataclasses import dataclass, field

from berth.model.refusal import Refusal
from berth.model.resources import CPU
from berth.queues.kueue.asks import Ask, asks_of
from berth.queues.kueue.flavors import Assigner
from berth.queues.kueue.tree import Holder, Node
from berth.queues.kueue.values import LocalQueue, PodSet, Reservation, Workload

Rank = tuple[int, float, int, str, int]


@dataclass(slots=True, eq=False)
class State:
    """A workload, and what has become of it."""

    number: int
    """Its place among all workloads."""
    workload: Workload
    queue: Node | None = None
    reservation: Reservation | None = None
    holder: Holder | None = None
    refusal: Refusal | None = None
    """Why it does not even queue."""
    eviction: str = ""
    """Why it has lost the reservation that it came with, as a clause."""
    victims: list["State"] = field(default_factory=list)
    """Those that have lost to it the reservations that they came with."""
    turn: int = 0
    """Counts the reservations that were made here, from 1; 0 for any other."""
    preemptions: int = 0
    alike: "Alike | None" = None
    resume: dict[int, int] | None = None
    tried_in: int = 0
    """The cycle that `resume` is from."""

    @property
    def line(self) -> "Alike":
        """Of one that is known to wait."""
        assert self.alike is not None
        return self.alike

    @property
    def rank(self) -> Rank:
        own = self.workload
        return -own.priority, own.created, own.position, own.uid, self.number


@dataclass(slots=True, eq=False)
class Route:
    """The workloads of one LocalQueue, if its usage orders them; otherwise all."""

    usage: float = 0.0
    firsts: list[tuple[Rank, State]] = field(default_factory=list)
    """Has the first of each `Alike` that is not parked, and entries that are out of date."""

    def head(self) -> State | None:
        while self.firsts:
            state = self.firsts[0][1]
            if state.alike and not state.alike.is_parked:
                return state
            heapq.heappop(self.firsts)
        return None


@dataclass(slots=True, eq=False)
class Alike:
    """Waiting workloads of one priority and shape. If the first cannot fit, none can."""

    queue: Node
    asks: tuple[Ask, ...]
    route: Route
    heap: list[tuple[Rank, State]] = field(default_factory=list)
    is_parked: bool = False


class Pending:
    """Under BestEffortFIFO, those that do not fit are parked until quota may have come free."""

    def __init__(self, queue: Node, preempts: bool) -> None:
        self.queue, self.is_strict = queue, queue.rules.is_strict
        self.assigner = Assigner(queue, preempts)
        self.preemptor: State | None = None
        """It has evicted, so it comes first until it is admitted."""
        self._asks: dict[tuple[PodSet, ...], tuple[Ask, ...]] = {}
        self._alike: dict[tuple[int, tuple[PodSet, ...], Route], Alike] = {}
        self._order = queue.tree.setup.usage_order if queue.rules.orders_by_usage else None
        self._everyone = Route()
        self._routes: dict[LocalQueue, Route] = {}
        self._parked: list[Alike] = []
        self._strangers: list[Rank] = []

    def add_stranger(self, state: State) -> None:
        """A new workload of a namespace that is not admitted takes one turn, to be sent away."""
        heapq.heappush(self._strangers, state.rank)

    def spends_turn(self, head: State) -> bool:
        """On a stranger that comes before the head."""
        if not self._strangers or head is self.preemptor or head.rank < self._strangers[0]:
            return False
        heapq.heappop(self._strangers)
        return True

    def add(self, state: State) -> None:
        pod_sets, route = state.workload.pod_sets, self._route(state.workload)
        if (alike := self._alike.get(key := (state.workload.priority, pod_sets, route))) is None:
            if pod_sets not in self._asks:
                self._asks[pod_sets] = asks_of(pod_sets, self.queue)
            alike = self._alike[key] = Alike(self.queue, self._asks[pod_sets], route)
        state.alike, entry = alike, (state.rank, state)
        heapq.heappush(alike.heap, entry)
        if alike.heap[0] is entry and not alike.is_parked:
            heapq.heappush(route.firsts, entry)

    def head(self) -> State | None:
        if (first := self.preemptor) and first.alike and not first.alike.is_parked:
            return first
        if self._order is None:
            return self._everyone.head()
        return min(filter(None, map(Route.head, self._routes.values())), key=_place, default=None)

    def admitted(self, state: State) -> None:
        """It counts against its LocalQueue at once."""
        if self._order and state.reservation:
            for usage in (each.usage for each in state.reservation.pod_sets):
                units = {name: n / (1000 if name == CPU else 1) for name, n in usage.items()}
                penalty = {name: n * self._order.penalty for name, n in units.items()}
                state.line.route.usage += self._order.weighed(penalty, self._local(state.workload))
        self.remove(state)

    def remove(self, state: State) -> None:
        alike, state.alike = state.line, None
        if alike.heap[0][1] is state:
            heapq.heappop(alike.heap)
        else:
            alike.heap.remove((state.rank, state))
            heapq.heapify(alike.heap)
        if alike.heap:
            heapq.heappush(alike.route.firsts, alike.heap[0])
        if state is self.preemptor:
            self.preemptor = None

    def park(self, state: State) -> None:
        state.line.is_parked = True
        self._parked.append(state.line)

    def wake(self) -> None:
        for alike in self._parked:
            alike.is_parked = False
            heapq.heappush(alike.route.firsts, alike.heap[0])
        self._parked.clear()

    def in_order(self) -> list[State]:
        return sorted((it for each in self._alike.values() for _, it in each.heap), key=_place)

    def _local(self, workload: Workload) -> LocalQueue:
        return self.queue.tree.setup.local_queues[workload.namespace, workload.queue]

    def _route(self, workload: Workload) -> Route:
        if self._order is None:
            return self._everyone
        if (local := self._local(workload)) not in self._routes:
            self._routes[local] = Route(self._order.weighed(local.consumed, local))
        return self._routes[local]


def _place(state: State) -> tuple[float, Rank]:
    return state.line.route.usage, state.rank
