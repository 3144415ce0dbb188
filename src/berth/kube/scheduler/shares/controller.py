"""All that a term as leader needs for shares, and the handshakes that show plugins alive."""

import asyncio
import logging
import time

from berth.engine.api import Cache
from berth.formats.hami.registration import answer_due, handshake_requests
from berth.formats.kubernetes import schema
from berth.kube.api import NODES, ApiError
from berth.kube.bind.shares.node_locks import NodeLockCache
from berth.kube.bind.shares.stages import Annotations, NodeLock, NodeQueue
from berth.kube.scheduler.shares.lock_reconciler import LockReconciler
from berth.kube.scheduler.shares.metrics import ShareMetrics
from berth.kube.watch.view import ClusterView
from berth.kube.write.conditions import ConditionWriter
from berth.kube.write.events import EventRecorder
from berth.kube.write.writer import Writer
from berth.model.selectors import Selector

log = logging.getLogger(__name__)

PERIOD = 15.0


class ShareController:
    """Owns the stages for shares, and runs the loops that keep locks and handshakes current."""

    def __init__(
        self,
        writer: Writer,
        view: ClusterView,
        conditions: ConditionWriter,
        events: EventRecorder,
        cache: Cache,
        nodes: Selector,
    ) -> None:
        self.lock_cache = lock_cache = NodeLockCache(writer, nodes)
        self.queue = NodeQueue(writer, view, conditions, lock_cache)
        self.stages = NodeLock(writer, lock_cache), Annotations(writer, view, cache.cluster.table)
        """They come just before the Binding."""
        self._view, self._metrics = view, ShareMetrics(cache)
        self._reconciler = LockReconciler(writer, view, lock_cache, events)
        self.locks = self._reconciler.judged
        self._handshakes = HandshakeRequester(writer, view, lock_cache)
        view.node_handlers += lock_cache, self._handshakes
        view.pod_handlers += lock_cache, self._metrics

    async def run(self) -> None:
        """Run until cancelled."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._reconciler.run())
            tasks.create_task(self._handshakes.run())

    async def metrics(self, workloads: bool) -> bytes:
        return await self._metrics.text(self._view.vendors, workloads)


class HandshakeRequester:
    """Asks each node's plugins for a handshake, and reads the node again if none comes."""

    def __init__(self, writer: Writer, view: ClusterView, lock_cache: NodeLockCache) -> None:
        self._writer, self._view, self._lock_cache = writer, view, lock_cache
        self._nodes: dict[str, schema.Node] = {}
        """Those with a registration."""

    def node_seen(self, stored: schema.Node) -> None:
        name, annotations = stored.metadata.name or "", stored.metadata.annotations or ()
        if any(vendor.register in annotations for vendor in self._view.vendors):
            self._nodes[name] = stored
        else:
            self.node_gone(name)

    def node_gone(self, name: str) -> None:
        self._nodes.pop(name, None)

    async def run(self) -> None:
        """Run until cancelled."""
        last_round = 0.0
        while True:
            await self._view.catch_up()
            started = time.time()
            for state in list(self._lock_cache):
                if state.node and (stored := self._nodes.get(state.name)):
                    await self._visit(stored, last_round)
            last_round = started
            await asyncio.sleep(PERIOD)

    async def _visit(self, stored: schema.Node, last_round: float) -> None:
        annotations, vendors = stored.metadata.annotations or {}, self._view.vendors
        now = time.time()
        if any(last_round <= answer_due(vendor, annotations) < now for vendor in vendors):
            self._view.node_seen(stored)  # Silence is no event, so the node is read again.
        if requests := handshake_requests(annotations, vendors, now):
            path, patch = NODES.path(name=stored.metadata.name or ""), {"annotations": requests}
            try:
                await self._writer.patch_metadata(path, patch, schema.Object)
            except ApiError as error:
                log.warning("cannot ask for a handshake: %s", error)
