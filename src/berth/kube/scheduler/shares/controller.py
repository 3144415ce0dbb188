"""All that a term as leader needs for shares, joined up."""

import asyncio

from berth.engine.api import Cache
from berth.kube.bind.shares.node_locks import NodeLockCache
from berth.kube.bind.shares.stages import Annotations, NodeLock, NodeQueue
from berth.kube.scheduler.shares.handshake import HandshakeRequester
from berth.kube.scheduler.shares.lock_reconciler import LockReconciler
from berth.kube.scheduler.shares.metrics import ShareMetrics
from berth.kube.watch.view import ClusterView
from berth.kube.write.conditions import ConditionWriter
from berth.kube.write.events import EventRecorder
from berth.kube.write.writer import Writer
from berth.model.selectors import Selector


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
