"""What runs have used, and the time that the machine stood idle, kept in the store."""

import time
from collections.abc import Mapping

from berth.engine import api
from berth.engine.api import Engine
from berth.host.jobs.values import JobRef
from berth.host.scheduling.loop import EngineLoop
from berth.host.scheduling.runs import Run
from berth.host.scheduling.workstation import Workstation
from berth.host.storage.store import JobStore
from berth.model.usage import IDLE, Amounts, History, Span
from berth.operations.waiting import steady_time


class UsageRecorder:
    """Stages usage for the next commit, and gives a new engine all that is stored."""

    def __init__(
        self,
        machine: Workstation,
        store: JobStore,
        engine: Engine,
        loop: EngineLoop,
        running: Mapping[JobRef, Run],
    ) -> None:
        self._machine, self._store, self._running = machine, store, running
        self._engine, self._loop = engine, loop
        store.usage.count_earlier_runs(machine.use_of, time.time())
        self.restore()

    def restore(self) -> None:
        self._idle_stored = Span(IDLE, now := time.time(), now, Amounts())
        self._loop.send(api.UsageSeen(History(self._store.usage.spans(), now), has_running=False))

    def stage_idle_time(self) -> None:
        now, stored = self._engine.accounting.history(steady_time()).as_of, self._idle_stored
        total = self._engine.applications.meter.totals.get(IDLE, Amounts())
        self._idle_stored = stored._replace(end=now, amounts=total)
        if total != stored.amounts:
            self._store.usage.stage(Span(IDLE, stored.end, now, total.plus(stored.amounts, -1)))

    async def store_idle_time(self) -> None:
        """No run's end does that."""
        self.stage_idle_time()
        await self._store.durable()

    def spans(self) -> list[Span]:
        """Run by run, which the engine's history has only by hours and days."""
        self.stage_idle_time()
        now = time.time()
        return [
            *self._store.usage.spans(),
            *(self._use_of(it, now) for it in self._running.values()),
        ]

    def stage(self, run: Run, ended: float, is_evicted: bool) -> None:
        self._store.stage_used(run.ref, run.files.used())
        self._store.usage.stage(span := self._use_of(run, ended))
        if is_evicted and span.amounts.gpus:
            self._store.usage.stage(Span(span.key, ended, ended, Amounts(lost=span.amounts.gpus)))

    def _use_of(self, run: Run, until: float) -> Span:
        return self._machine.use_of(run.queue, run.job.owner.name, run.grant, run.started, until)
