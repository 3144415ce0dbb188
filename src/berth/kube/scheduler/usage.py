"""Keeps the usage history in ConfigMaps beside the Lease, for the next leader and `berth usage`."""

import asyncio
import logging
from collections.abc import Callable

from berth.engine.api import Engine, Event, UsageSeen
from berth.formats import usage
from berth.formats.kubernetes import schema
from berth.kube.api import ApiError, Resource
from berth.kube.scheduler.ended_pods import ended_pods
from berth.kube.watch.view import ClusterView
from berth.kube.write.writer import Writer
from berth.model.usage import History
from berth.operations.waiting import steady_time

log = logging.getLogger(__name__)

INTERVAL = 20.0
"""Seconds between writes. With the Lease's duration, a crash loses less than a minute."""
_BYTES_A_SECOND = 10_000
"""At this rate it writes sooner after a pod has gone, since the next leader cannot count that."""
_CONFIG_MAPS = Resource("v1", "ConfigMap", "configmaps")
_APPLY = "application/apply-patch+yaml"


class UsageKeeper:
    """Each write is a whole state with its time, so one that is repeated or late adds nothing."""

    def __init__(
        self, writer: Writer, view: ClusterView, engine: Engine, tell: Callable[[Event], object]
    ) -> None:
        self._writer, self._view, self._engine, self._tell = writer, view, engine, tell
        view.pod_handlers.append(self)
        self._seen: set[str] | None = set()
        """The pods that this leader counts, until it has added those that it came too late for."""
        self._last_save: usage.Part | None = None
        self._names = usage.names(f"{writer.lease.name}-usage")
        self._is_loaded = False
        self._months: dict[int, usage.Part] = {}
        """As they are stored."""
        self._saved: object = None
        self._archived_until = 0.0
        self._size = 0
        self._fault = ""
        self._lock = asyncio.Lock()

    def pod_seen(self, stored: schema.Pod) -> None:
        if self._seen is not None:
            self._seen.add(stored.metadata.uid or "")

    def pod_gone(self, uid: str) -> None:
        pass

    async def load(self) -> None:
        """What cannot be read is never written over."""
        try:
            found = await asyncio.gather(*map(self._read, self._names))
        except (ApiError, ValueError) as error:
            self._report(f"usage history cannot be read, so none is saved: {error}")
            self._seen = None
            return
        history = usage.history_of([[part for part in found if part]])
        self._months = {month: part for month, part in enumerate(found) if month and part}
        self._tell(UsageSeen(history or History(now=steady_time())))
        self._is_loaded, self._last_save = True, found[0]

    async def run(self, has_synced: Callable[[], bool]) -> None:
        meter, stops, last = self._engine.applications.meter, 0, steady_time()
        while True:
            await asyncio.sleep(1)
            is_pressing = meter.stops != stops and not self._fault
            pause = min(self._size / _BYTES_A_SECOND, INTERVAL) if is_pressing else INTERVAL
            if has_synced() and self._seen is not None:
                async with self._lock:
                    await self._count_ended_pods()
            if has_synced() and steady_time() >= last + pause:
                stops, last = meter.stops, steady_time()
                await (self.save() if self._is_loaded else self.load())

    async def save(self) -> None:
        if not self._is_loaded:
            return
        async with self._lock:
            await self._count_ended_pods()
            now = steady_time()
            self._engine.settle_arrivals(now)  # A pod in no queue yet would lose its time so far.
            history = self._engine.accounting.history(now)
            if (totals := dict(self._engine.applications.meter.totals)) == self._saved:
                return
            latest, since = usage.latest_part(history, self._view.pods_version), history.hourly_from
            months = usage.month_parts(history) if since != self._archived_until else {}
            try:
                for month, part in months.items():
                    if part != self._months.get(month):
                        await self._write(self._names[month], part)
                        self._months[month] = part
                await self._write(self._names[0], latest)
            except ApiError as error:
                self._report(f"usage history cannot be saved: {error}")
                return
            self._saved, self._archived_until, self._fault = totals, since, ""

    async def _count_ended_pods(self) -> None:
        """Once, and before the first save, which moves the time that they are counted from."""
        if self._seen is not None and (last := self._last_save):
            found = await ended_pods(self._writer.client, last.pods_version, last.as_of)
            self._engine.settle_arrivals(steady_time())
            for uid, (stored, started, ended, is_evicted) in found.items():
                if uid not in self._seen and (pod := self._view.read_ended(stored)):
                    key = pod.membership and (pod.namespace, pod.membership.gang)
                    group = self._engine.gangs.pod_groups.get(key) if key else None
                    gang = group.spec if group else None
                    self._engine.accounting.add_ended(pod, gang, started, ended, is_evicted)
        self._seen = self._last_save = None

    async def _read(self, name: str) -> usage.Part | None:
        stored = await self._writer.find(self._path(name), schema.ConfigMap)
        try:
            return usage.read_part(stored.binary_data) if stored else None
        except ValueError as error:
            raise ValueError(f"ConfigMap {name}: {error}; delete it to go on without") from None

    async def _write(self, name: str, part: usage.Part) -> None:
        body = await asyncio.to_thread(usage.config_map, self._names[0], name, part)
        query = "fieldManager=berth&force=true"
        self._size = len(await self._writer.write("PATCH", self._path(name), body, _APPLY, query))

    def _path(self, name: str) -> str:
        return _CONFIG_MAPS.path(self._writer.lease.namespace, name)

    def _report(self, fault: str) -> None:
        if fault != self._fault:
            log.warning("%s", fault)
        self._fault = fault
