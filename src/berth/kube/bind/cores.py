"""One exclusive pod at a time on each node, as kubelet's answer depends on their order.

Kubelet sorts the pods that reach it together by age, and picks devices as it likes. So a pod that
the engine has placed waits here until the agent has reported every pod before it on that node,
and is then judged again on the report alone. Other nodes, and other pods, do not wait.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterator
from itertools import combinations

from berth.engine.api import (
    Assignment,
    BindFailed,
    BindStarting,
    Engine,
    Event,
    NodeGone,
    NodeSeen,
    ObjectGone,
    ObjectSeen,
    Placed,
    PodGone,
    PodSeen,
)
from berth.kube import metrics
from berth.kube.bind.stage import Placement, Stage
from berth.kube.watch.view import ClusterView
from berth.model.claims import ClaimGrant
from berth.model.cpus import STALE_AFTER, Pinning, StaleAgent
from berth.model.frozen import of_type
from berth.model.refusal import Refusal
from berth.model.shares import ShareGrant
from berth.operations.waiting import until_set

log = logging.getLogger(__name__)

_MOST_LEAVING = 6
"""Past this many terminating pods on a node, not every way in which they might go is tried."""
_CPUS_MOVED = Refusal("BindFailed", "kubelet would now give it CPUs away from its devices")


class CoreOrderStage(Stage):
    """Holds an exclusive pod until `order` lets it through, or has told the engine of a refusal."""

    def __init__(self, engine: Engine, view: ClusterView, tell: Callable[[Event], object]) -> None:
        self.order, self._view = CoreOrder(engine, self._let_through, tell), view
        self._waiting: dict[str, asyncio.Event] = {}

    def concerns(self, placement: Placement) -> bool:
        return of_type(Pinning, placement.allotments) is not None

    async def run(self, placement: Placement) -> None:
        passed = self._waiting[placement.pod.uid] = asyncio.Event()
        try:
            self.order.submit(Placed(placement.pod, placement.node, placement.allotments))
            if not self._view.lag:  # At once, so that it reaches the barrier with its gang.
                self.order.advance_node(placement.node, time.monotonic())
            await passed.wait()
        finally:
            del self._waiting[placement.pod.uid]

    def _let_through(self, placed: Placed) -> None:
        if passed := self._waiting.get(placed.pod.uid):
            passed.set()


class CoreOrder:
    """Each node's queue of exclusive pods. `place` lets one through; `tell` reaches the engine."""

    def __init__(
        self, engine: Engine, place: Callable[[Placed], object], tell: Callable[[Event], object]
    ) -> None:
        self.stale: set[str] = set()
        self._engine, self._place, self._tell = engine, place, tell
        self._queues: dict[str, dict[str, Placed]] = {}
        """By node and UID, the placements that wait, in the order in which they were decided."""
        self._queued_on: dict[str, str] = {}
        self._passed: dict[str, str] = {}
        """By UID, the node of each pod that has been let through, and is not yet seen bound."""
        self._unreported: dict[str, dict[str, float]] = {}
        """By node and UID, since when a bound pod has been missing from the report."""
        self._changed: set[str] = set()
        self._wakeup = asyncio.Event()
        self._stopped = False

    def submit(self, placed: Placed) -> None:
        if of_type(Pinning, placed.allotments) is None:
            self._place(placed)
        else:
            self._queues.setdefault(placed.node, {})[placed.pod.uid] = placed
            self._queued_on[placed.pod.uid] = placed.node
            self._notify(placed.node)

    def withdraw(self, uid: str) -> None:
        if uid in self._queued_on:
            self._leave(uid)
        elif node := self._passed.pop(uid, None):  # The others on its node wait for it.
            self._notify(node)

    def notice(self, event: Event) -> None:
        """Call it before the engine is told, while the cache still shows where a pod was."""
        match event:
            case NodeSeen(node) if node.details or node.name in self._unreported:
                self._notify(node.name)
            case NodeGone(name):
                self._notify(name)
            case PodSeen(pod) if pod.node and pod.details:
                self.withdraw(pod.uid)
                self._notify(pod.node)
            case PodGone(uid) | BindFailed(uid):
                self.withdraw(uid)
                if (
                    held := self._engine.cache.assignments.get(uid)
                ) and held.node in self._unreported:
                    self._notify(held.node)

    def stop(self) -> None:
        """Let no more pods through."""
        self._stopped = True

    async def run(self, catch_up: Callable[[], Awaitable[None]]) -> None:
        metrics.STALE_AGENTS.set_function(lambda: len(self.stale))
        try:
            while True:
                await catch_up()
                self._wakeup.clear()
                pause = self.advance(time.monotonic())
                await until_set(self._wakeup, pause)
        finally:
            metrics.STALE_AGENTS.set_function(lambda: 0)

    def advance(self, now: float) -> float | None:
        """Do what is due. Returns the seconds until an agent would next turn stale, if one may."""
        self._changed.update(node for node, deadline in self._deadlines() if deadline <= now)
        while self._changed:
            self.advance_node(self._changed.pop(), now)
        return min((deadline - now for _, deadline in self._deadlines()), default=None)

    def advance_node(self, node: str, now: float) -> None:
        self._judge_agent(node, now)
        while node in self._queues and not self._stopped and self._is_clear(node):
            self._send_next(node)

    def _notify(self, node: str) -> None:
        self._changed.add(node)
        self._wakeup.set()

    def _deadlines(self) -> Iterator[tuple[str, float]]:
        for node, since in self._unreported.items():
            if node not in self.stale:
                yield node, min(since.values()) + STALE_AFTER

    def _pinned(self, node: str) -> list[tuple[Assignment, Pinning]]:
        if node not in self._engine.cluster.table.columns:
            return []
        ledger = self._engine.cluster.cpus
        return [(held, p) for held in self._engine.cache.on(node) if (p := held.grant(ledger))]

    def _judge_agent(self, node: str, now: float) -> None:
        known = self._unreported.pop(node, {})
        since = {
            held.pod.uid: known.get(held.pod.uid, now)
            for held, pinning in self._pinned(node)
            if held.pod.node and not pinning.reported
        }
        if since:
            self._unreported[node] = since
        overdue = any(start + STALE_AFTER <= now for start in since.values())
        if overdue and node not in self.stale:
            log.warning(
                "an agent is stale; its node is scheduled by quantity", extra={"node": node}
            )
            self.stale.add(node)
            self._tell(ObjectSeen(StaleAgent(node)))
        elif node in self.stale and not overdue:
            log.info("an agent is no longer stale", extra={"node": node})
            self.stale.remove(node)
            self._tell(ObjectGone(StaleAgent, node))

    def _is_clear(self, node: str) -> bool:
        passing = any(held.pod.uid in self._passed for held in self._engine.cache.on(node))
        return node in self.stale or not (passing or node in self._unreported)

    def _leave(self, uid: str) -> None:
        node = self._queued_on.pop(uid)
        del self._queues[node][uid]
        if not self._queues[node]:
            del self._queues[node]

    def _send_next(self, node: str) -> None:
        placed = next(iter(self._queues[node].values()))
        self._leave(placed.pod.uid)
        if refusal := self._refusal(placed):
            self._tell(BindStarting(placed.pod.uid))
            self._tell(BindFailed(placed.pod.uid, refusal))
        else:
            self._passed[placed.pod.uid] = node
            self._warn_of_half_cores(placed)
            self._place(placed)

    def _warn_of_half_cores(self, placed: Placed) -> None:
        cluster, pinning = self._engine.cluster, of_type(Pinning, placed.allotments)
        kubelet = cluster.cpus.kubelet(cluster.table.columns[placed.node])
        if kubelet and pinning and (warning := kubelet.split_cores(pinning)):
            log.warning("%s", warning, extra={"pod": placed.pod.full_name, "node": placed.node})

    def _refusal(self, placed: Placed) -> Refusal | None:
        """More room can move an init container's CPUs, and so turn an admission into a refusal.

        A terminating pod may let go at any moment, so the pod must fit whichever of them have.
        """
        reported = [each for each in self._pinned(placed.node) if each[1].reported]
        staying = [pinning for held, pinning in reported if not held.pod.terminating]
        leaving = [pinning for held, pinning in reported if held.pod.terminating]
        sizes = range(len(leaving) + 1) if len(leaving) <= _MOST_LEAVING else (0, len(leaving))
        ledger = self._engine.cluster.cpus
        for still_there in (some for size in sizes for some in combinations(leaving, size)):
            answer = ledger.answer_beside(placed.pod, placed.node, [*staying, *still_there])
            if isinstance(answer, Refusal):
                return answer
        is_apart = isinstance(answer, Pinning) and self._leaves_its_devices(placed, answer)
        return _CPUS_MOVED if is_apart else None

    def _leaves_its_devices(self, placed: Placed, pinning: Pinning) -> bool:
        """Its devices were chosen near CPUs that it will not get. It is placed again only once."""
        cluster, planned = self._engine.cluster, of_type(Pinning, placed.allotments)
        kubelet = cluster.cpus.kubelet(cluster.table.columns[placed.node])
        if not (kubelet and planned) or self._engine.tasks[placed.pod.uid].failures:
            return False
        has_devices = any(type(each) in (ClaimGrant, ShareGrant) for each in placed.allotments)
        return has_devices and kubelet.locality(pinning) != kubelet.locality(planned)
