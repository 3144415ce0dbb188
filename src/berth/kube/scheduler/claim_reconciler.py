"""What claims need between placements: leftovers, the controller's delay, and other schedulers."""

import asyncio
import contextlib
import logging
from collections.abc import Callable

from berth.engine.api import Engine, Event, PodGone, Refused
from berth.fit.claims.catalog import claims_of
from berth.fit.claims.extended import ALLOCATED_ELSEWHERE
from berth.formats.dra import requests, shapes
from berth.kube import metrics
from berth.kube.api import Ref
from berth.kube.bind.claims.allocations import ClaimAllocation
from berth.kube.bind.claims.extended import ExtendedClaims
from berth.kube.bind.claims.store import CLAIMS, ClaimStore
from berth.kube.watch.objects import KindKey
from berth.kube.watch.view import ClusterView
from berth.kube.write.work_queue import WorkQueue
from berth.kube.write.writer import Writer
from berth.model.claims import Allocation, Claim, ClaimKey
from berth.model.demand import NodeAffinity
from berth.model.selectors import Selector

log = logging.getLogger(__name__)

CONTROLLER_TIMEOUT = 10.0
"""How long a victim's room waits for Kubernetes' controller to release its claims."""


class ClaimReconciler:
    """Releases claims that a placement left reserved, and watches what others do with claims."""

    def __init__(
        self,
        writer: Writer,
        view: ClusterView,
        engine: Engine,
        nodes: Selector,
        tasks: asyncio.TaskGroup,
        tell: Callable[[Event], object],
    ) -> None:
        self._objects, self._engine, self._nodes = view.objects, engine, nodes
        self._tasks, self._tell = tasks, tell
        self._ledger = engine.cluster.claims
        self._store = ClaimStore(writer, view.objects)
        extended = ExtendedClaims(self._store, writer, view)
        self.allocations = ClaimAllocation(self._store, extended, engine, tasks, tell)
        self.leftovers: WorkQueue[str] = WorkQueue("claim release", self._release_leftovers)
        view.objects.handlers[CLAIMS].append(self)

    def refused(self, refused: Refused) -> None:
        uid = refused.pod.uid
        has_extended = uid in self._ledger.allocated.extended_claims
        if has_extended or any(claim.allocation for claim in self._of_waiting(uid)):
            self.leftovers.add(uid)

    def postpones(self, gone: PodGone) -> bool:
        """Whether the engine will be told later. A preemptor that found its victim gone, and the
        devices still held, would look for another victim."""
        held = self._engine.cache.assignments.get(gone.uid)
        grant = held.grant(self._ledger) if held else None
        if grant is None or gone.uid not in self._engine.evictions.leaving:
            return False
        self._tasks.create_task(self._once_released(gone, [each.key for each in grant.claims]))
        return True

    def seen(self, kind: KindKey, stored: shapes.ResourceClaim) -> None:
        if not (stored.status and stored.status.allocation and self._objects.is_current(kind)):
            return
        [claim] = requests.claims(stored)
        known = self._ledger.allocated.allocation(claim.key)
        if (given := claim.allocation) is None or (known and known.results == given.results):
            return
        devices = [str(result.device) for result in given.results if not result.admin]
        if devices and self._is_on_own_nodes(given):
            metrics.OTHER_SCHEDULERS.labels("claims").inc()
            where = {"claim": str(claim.key), "devices": devices}
            log.warning("another scheduler allocates devices on Berth's nodes", extra=where)

    def gone(self, kind: KindKey, ref: Ref) -> None:
        """Only allocations are of interest."""

    def _is_on_own_nodes(self, allocation: Allocation) -> bool:
        reach = NodeAffinity(self._nodes, allocation.nodes)
        return bool(self._engine.cluster.labels.allowed[reach].any())

    def _of_waiting(self, uid: str) -> list[Claim]:
        if (task := self._engine.tasks.get(uid)) is None:
            return []
        claims = (self._ledger.catalog.claim(task.pod, each) for each in claims_of(task.pod))
        return list(filter(None, claims))

    async def _release_leftovers(self, uid: str) -> bool:
        """A pod that cannot be placed gives up what an interrupted placement reserved for it, and
        any allocation that nobody uses and that keeps it off other nodes."""
        task, assignments = self._engine.tasks.get(uid), self._engine.cache.assignments
        pinned = task and any(each.refusal.code == ALLOCATED_ELSEWHERE for each in task.reasons)

        def still_waits() -> bool:
            return uid in self._engine.tasks and uid not in assignments

        wrote, extended = False, self._ledger.allocated.extended_claims.get(uid)
        if task and extended and still_waits():
            await self.allocations.remove(task.pod, extended, still_waits)
            wrote = True
        for claim in self._of_waiting(uid):
            unused = bool(
                pinned and claim.allocation and not self._ledger.allocated.consumers(claim.key)
            )
            if unused or uid in claim.reserved_for:
                release = self.allocations.release
                await release(claim.key, claim.uid, uid, still_waits, even_unreserved=unused)
                wrote = True
        return wrote

    async def _once_released(self, gone: PodGone, keys: list[ClaimKey]) -> None:
        claims = self._ledger.allocated.claims
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(CONTROLLER_TIMEOUT):
                for key in keys:
                    while (claim := claims.get(key)) and gone.uid in claim.reserved_for:
                        await self._store.next_change(claim.uid)
        self._tell(gone)
