"""The statuses of queues that a scheduler writes, where Berth has taken that scheduler's place.

KAI's and the scheduler plugins' come from controllers of their own, which go on running.
"""

import asyncio
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec

from berth.engine.api import Engine
from berth.formats.dialects import elastic_quota, volcano
from berth.formats.dialects.common import amounts
from berth.formats.dialects.naming import KOORDINATOR_SCHEDULER, VOLCANO_SCHEDULER
from berth.formats.kubernetes import schema
from berth.kube.api import MERGE_PATCH, Ref
from berth.kube.scheduler.options import SchedulerOptions
from berth.kube.watch.objects import KindKey, ObjectWatches
from berth.kube.watch.scope import Scope
from berth.kube.write.work_queue import WorkQueue
from berth.kube.write.writer import Writer
from berth.model.dialects import Dialect
from berth.model.resources import CPU, PODS
from berth.queues.tree import Queue

INTERVAL = 1.0
_KINDS = {
    VOLCANO_SCHEDULER: (volcano.GROUP, "Queue"),
    KOORDINATOR_SCHEDULER: (elastic_quota.KOORDINATOR_GROUP, "ElasticQuota"),
}
Stored = volcano.Queue | elastic_quota.ElasticQuota
Json = dict[str, Any]


class _Name(NamedTuple):
    kind: KindKey
    namespace: str
    name: str


class QueueStatusWriter:
    """Compares each queue's usage with its object once a second, and writes what differs."""

    def __init__(
        self,
        writer: Writer,
        objects: ObjectWatches,
        engine: Engine,
        scope: Scope,
        options: SchedulerOptions,
    ) -> None:
        self._writer, self._objects, self._engine = writer, objects, engine
        self._stored: dict[_Name, Stored] = {}
        self._work_queue: WorkQueue[_Name] = WorkQueue("queueStatus", self._attempt, INTERVAL)
        names = scope.schedulers - ({VOLCANO_SCHEDULER} if options.beside_volcano else set())
        self._kinds = [kind for name, kind in _KINDS.items() if name in names]
        for kind in self._kinds:
            objects.handlers[kind].append(self)

    def seen(self, kind: KindKey, stored: Stored) -> None:
        self._stored[_Name(kind, stored.metadata.namespace or "", stored.name)] = stored

    def gone(self, kind: KindKey, ref: Ref) -> None:
        self._stored.pop(_Name(kind, ref.namespace, ref.name), None)

    async def run(self, idle: asyncio.Event) -> None:
        """Until the engine has been `idle` once, a queue may only seem to be empty."""
        if not self._kinds:
            return
        await idle.wait()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._work_queue.run())
            while True:
                for name in filter(self._patch, self._stored):
                    self._work_queue.add(name)
                await asyncio.sleep(INTERVAL)

    def _patch(self, name: _Name) -> Json:
        stored, tree = self._stored.get(name), self._engine.applications.tree
        dialect = Dialect.VOLCANO if isinstance(stored, volcano.Queue) else Dialect.KOORDINATOR
        queue = tree.queues.get(tree.forest.paths.get((dialect, name.name), ""))
        if stored is None or queue is None:
            return {}
        if isinstance(stored, volcano.Queue):
            used = volcano.as_written(queue.account.used)
            return _status("allocated", used, stored.status.allocated if stored.status else None)
        used = {each: queue.account.used.get(each, 0) for each in queue.spec.maximum}
        patch = _status("used", used, stored.status.used if stored.status else None)
        notes = self._annotations(queue).items() - (stored.metadata.annotations or {}).items()
        return patch | {"metadata": {"annotations": dict(notes)}} if notes else patch

    def _annotations(self, queue: Queue) -> dict[str, str]:
        asked = self._engine.quota.requests.of_queue[queue]
        figures = {
            elastic_quota.RUNTIME: {name: int(owed) for name, owed in queue.share.items()},
            elastic_quota.REQUEST: {
                name: asked[name] for name in queue.spec.maximum if name != PODS
            },
        }
        return {key: msgspec.json.encode(_quantities(it)).decode() for key, it in figures.items()}

    async def _attempt(self, name: _Name) -> bool:
        patch, resource = self._patch(name), self._objects.resource(name.kind)
        if not (patch and resource):
            return False
        # Koordinator's kinds have no status subresource.
        path = resource.path(name.namespace, name.name) + "/status" * (name.kind[1] == "Queue")
        await self._writer.write("PATCH", path, patch, MERGE_PATCH)
        return True


def _status(field: str, used: Mapping[str, int], stored: schema.ResourceList | None) -> Json:
    wanted = {name: amount for name, amount in used.items() if amount}
    try:
        if wanted == {name: amount for name, amount in amounts(stored).items() if amount}:
            return {}
    except ValueError:
        pass
    # A merge patch keeps what it does not name.
    return {"status": {field: dict.fromkeys(stored or (), "0") | _quantities(wanted)}}


def _quantities(amounts: Mapping[str, int]) -> dict[str, str]:
    return {name: f"{amount}m" if name == CPU else str(amount) for name, amount in amounts.items()}
