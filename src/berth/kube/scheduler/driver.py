"""One term as leader: a fresh engine, fed by fresh watches, with its decisions carried out."""

import asyncio
import contextlib
import logging
from typing import assert_never

from berth.engine import api
from berth.engine.api import BindFailed, Decision, Engine, Event, PodGone, PodSeen
from berth.kube import metrics
from berth.kube.bind.binding import Binding
from berth.kube.bind.claims.node_resources import NodeResourceStatus
from berth.kube.bind.cores import CoreOrderStage
from berth.kube.bind.fractions import BindRequests, ReservationsEnded
from berth.kube.bind.pipeline import Phases, Pipeline
from berth.kube.bind.shares.stages import DryRun
from berth.kube.bind.volumes import VolumeBinder, VolumeBinding
from berth.kube.scheduler.autoscalers.scale_up import ScaleUp
from berth.kube.scheduler.claim_reconciler import ClaimReconciler
from berth.kube.scheduler.evictor import Evictor
from berth.kube.scheduler.failures import FailureReader
from berth.kube.scheduler.gangs.status import GangStatusWriter
from berth.kube.scheduler.kueue.controller import CheckController
from berth.kube.scheduler.notices import NoticeWriter
from berth.kube.scheduler.options import SchedulerOptions
from berth.kube.scheduler.other_schedulers import warn_of_other_scheduler
from berth.kube.scheduler.queue_status import QueueStatusWriter
from berth.kube.scheduler.reasons import keep_reasons_true
from berth.kube.scheduler.shares.controller import ShareController
from berth.kube.scheduler.solver import Solver
from berth.kube.scheduler.usage import UsageKeeper
from berth.kube.scheduler.waiting import QueueCounters, UnboundPod
from berth.kube.watch.scope import Scope
from berth.kube.watch.view import ClusterView
from berth.kube.write.conditions import ConditionWriter
from berth.kube.write.events import EventRecorder
from berth.kube.write.writer import Writer
from berth.model.answers import public_reasons
from berth.model.pod import Pod
from berth.operations.waiting import steady_time, until_set
from berth.picture.journal import Journal
from berth.queues.order import rank

log = logging.getLogger(__name__)

SLICE = 64
"""Steps of the engine between two turns of the event loop."""


class Driver:
    """Feeds one engine from the watches, and hands each decision to whatever carries it out."""

    def __init__(self, writer: Writer, scope: Scope, options: SchedulerOptions) -> None:
        self._options = options
        self.engine = Engine(
            options.policy,
            preemption=options.preemption,
            schedulers=scope.schedulers,
            defer_solving=True,
            reserve_after=options.reserve_after,
            compaction=options.compaction,
        )
        self.journal, self.operations = Journal(self.engine), writer.gate.table
        self.view = ClusterView(writer.client, scope, self._observe)
        self.counters = QueueCounters(self.engine)
        self.failures = FailureReader(writer.client, self.journal)
        self._scope, self._writer, self._tasks = scope, writer, asyncio.TaskGroup()
        self._events = EventRecorder(writer)
        self._conditions = ConditionWriter(writer, self.view, self._events)
        self.delays = self._conditions.delays
        self._binding = Binding(writer, self.view, self._conditions, self._events)
        self.shares = ShareController(
            writer, self.view, self._conditions, self._events, self.engine.cache, scope.nodes
        )
        self._evictor = Evictor(writer, self.view, self._events, self._tell)
        self._notices = NoticeWriter(writer, self._events)
        self._gang_status = GangStatusWriter(writer, self.view, scope, options, self.engine.gangs)
        self._scale_up = ScaleUp(
            writer, self.view, scope, self.engine, self._conditions, options.autoscaler
        )
        self._queue_status = QueueStatusWriter(
            writer, self.view.objects, self.engine, scope, options
        )
        self._solver = Solver(self._tell)
        self._usage = UsageKeeper(writer, self.view, self.engine, self._tell)
        self._claims = ClaimReconciler(
            writer, self.view, self.engine, scope.nodes, self._tasks, self._tell
        )
        self._requests = BindRequests(
            writer, self.view, self._binding.sent, self._tasks, self._tell
        )
        cores = CoreOrderStage(self.engine, self.view, self._tell)
        self._core_order, bindings = cores.order, self.engine.cluster.volumes.bindings
        binder, writes = (
            VolumeBinder(writer, self.view, bindings),
            [*self.shares.stages, self._binding, self._requests],
        )
        phases = Phases(
            provision=[
                VolumeBinding(binder, bindings, scope, self._conditions),
                ReservationsEnded(self.engine),
            ],
            order=[cores],
            reserve=[
                DryRun(self.shares.queue, writes),
                self._gang_status.reservations,
                self._claims.allocations,
                NodeResourceStatus(writer, self.view),
            ],
            permit=[self.shares.queue],
            bind=writes,
        )
        self._pipeline = Pipeline(phases, writer.gate, self.view, self._tasks, self._tell)
        self._wakeup, self._idle = asyncio.Event(), asyncio.Event()
        self._checks = CheckController(
            writer, self.view, scope, self.engine, self._tell, self._wakeup.set
        )
        self.has_synced = self._stopping = False
        self._steps_counted = 0

    async def run(self) -> None:
        """Run until cancelled."""
        metrics.OPERATIONS.set_function(lambda: len(self._writer.gate.table))
        kept = self.engine.reservations.placeholders
        metrics.PLACEHOLDERS.set_function(lambda: sum(len(it.places) for it in kept.values()))
        try:
            async with self._tasks:
                for work in (
                    self.view.run(),
                    self._conditions.run(),
                    self._events.run(),
                    self._decide(),
                    self._solver.run(),
                    self.failures.run(),
                    keep_reasons_true(self.engine, self._is_idle, self._tell),
                    self._usage.run(lambda: self.has_synced),
                    self._claims.leftovers.run(),
                    self._evictor.work_queue.run(),
                    self._notices.work_queue.run(),
                    self._gang_status.run(self._idle),
                    self._queue_status.run(self._idle),
                    self._scale_up.run(self._idle),
                    self._checks.run(),
                    self.shares.run(),
                    self._core_order.run(self.view.catch_up),
                ):
                    self._tasks.create_task(work)
        finally:
            for gauge in (metrics.OPERATIONS, metrics.PLACEHOLDERS):
                gauge.set_function(lambda: 0)

    async def settle(self) -> None:
        """Stop deciding, and return once no write that matters can still land."""
        self._stopping = True
        self._core_order.stop()
        await self._pipeline.stop(must_finish=self._is_in_started_gang)
        await self._evictor.work_queue.flush()
        await self._conditions.stop()
        if self.has_synced:
            await self._usage.save()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._events.flush(), self._writer.client.write_timeout)

    def waiting(self) -> list[UnboundPod]:
        """Berth's unbound pods, in scheduling order."""
        return [
            UnboundPod(
                task.pod.namespace,
                task.pod.name,
                task.stage.lower(),
                public_reasons(task.told or self.delays.get(task.pod.uid, ())),
            )
            for task in sorted(self.engine.tasks.values(), key=lambda task: rank(task.pod))
            if not task.pod.is_placeholder
        ]

    def _is_idle(self) -> bool:
        return self.has_synced and not (self._stopping or self.view.lag or self.engine.busy)

    def _is_in_started_gang(self, uid: str) -> bool:
        pod_group = self.engine.gangs.of_pod.get(uid)
        return pod_group is not None and bool(pod_group.running)

    def _dispatch(self, decisions: list[Decision]) -> None:
        self.counters.count_finished()
        for decision in decisions:
            metrics.DECISIONS.labels(type(decision).__name__.lower()).inc()
            match decision:
                case api.Placed(pod):
                    self._conditions.drop(pod.uid)
                    self._scale_up.drop(pod.uid)
                    self._pipeline.submit(decision)
                case api.Withdrawn(pod):
                    self._core_order.withdraw(pod.uid)
                    self._pipeline.withdraw(pod.uid)
                case api.Refused(pod, reasons, start):
                    self._conditions.want(pod, reasons, start)
                    self._claims.refused(decision)
                    self._scale_up.refused(decision)
                case api.Nominated(pod, node):
                    self._conditions.nominate(pod, node)
                case api.Terminate(pod, why):
                    self._conditions.fail(pod, why)
                    self._scale_up.drop(pod.uid)
                case api.Evict():
                    self._evictor.evict(decision)
                case api.Notice():
                    self._notices.give(decision)
                case api.GangChanged():
                    self._gang_status.changed(decision)
                    self._checks.gang_changed(decision)
                    self._scale_up.gang_changed(decision)
                case api.Solve():
                    self._solver.submit(decision)
                case _:
                    assert_never(decision)
        self._scale_up.settle()

    def _tell(self, event: Event) -> None:
        self._core_order.notice(event)
        if isinstance(event, BindFailed):  # The core order refuses pods that still wait for it.
            self._pipeline.withdraw(event.uid)
        self.counters.notice(event)
        self._dispatch(self.journal.handle(event, steady_time()))
        self._wakeup.set()

    def _observe(self, event: Event) -> None:
        match event:
            case PodSeen(pod):
                if pod.node and self.has_synced:
                    sent_to = self._binding.sent.pop(pod.uid, None)
                    warn_of_other_scheduler(self.engine, self._scope, pod, sent_to)
                if pod.node or pod.terminating:
                    self._scale_up.drop(pod.uid)
                if pod.warnings:
                    self._warn(pod)
                self._conditions.review(pod.uid)
            case PodGone(uid):
                self._binding.sent.pop(uid, None)
                self._conditions.drop(uid)
                self._scale_up.drop(uid)
                if self._claims.postpones(event):
                    return
        self._tell(event)

    def _warn(self, pod: Pod) -> None:
        """Once: a pod that has a condition was seen by an earlier leader."""
        seen = self.view.waiting.get(pod.uid)
        if seen and seen.condition is None and pod.uid not in self.engine.tasks:
            for warning in pod.warnings:
                self._events.ignored(pod, warning)

    async def _decide(self) -> None:
        await self._usage.load()
        await self.view.catch_up()
        await self._requests.inherit(self._scope)
        self.has_synced = True
        log.info("caught up, and deciding", extra={"waiting": len(self.view.waiting)})
        while True:
            while self._stopping or not self._pipeline.has_room:
                await self._sleep(None)
            await self.view.catch_up()
            self._checks.review()
            now, wake = steady_time(), self.engine.next_wake
            if self._stopping:
                continue
            if self.engine.busy or (wake is not None and wake <= now):
                self.engine.evictions.mode = self._allowed(self._options.preemption)
                self.engine.compaction.mode = self._allowed(self._options.compaction.mode)
                with metrics.DECIDE_SECONDS.time():
                    self._dispatch(self.journal.decide(now, SLICE))
                metrics.SEARCH_STEPS.inc(self.engine.search_steps - self._steps_counted)
                self._steps_counted = self.engine.search_steps
                await asyncio.sleep(0)
            else:
                await self._sleep(None if wake is None else wake - now)

    def _allowed(self, mode: api.PreemptionMode) -> api.PreemptionMode:
        return "report" if mode == "on" and self.view.objection_to_evictions else mode

    async def _sleep(self, seconds: float | None) -> None:
        self._idle.set()
        self._wakeup.clear()
        await until_set(self._wakeup, seconds)
