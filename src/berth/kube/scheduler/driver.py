"""One term as leader: a fresh engine, fed by fresh watches, with its decisions carried out."""

import asyncio
import contextlib
import logging
from typing import assert_never

from berth.engine import messages
from berth.engine.core import Engine
from berth.engine.messages import Decision, Event, Placed, PodGone, PodSeen
from berth.kube.scheduler import clock, metrics
from berth.kube.scheduler.binding import Binding
from berth.kube.scheduler.claims.keeper import Claims
from berth.kube.scheduler.conditions import Conditions
from berth.kube.scheduler.conduct import Conduct
from berth.kube.scheduler.cores import CoreOrder
from berth.kube.scheduler.events import Events
from berth.kube.scheduler.evictor import Evictor
from berth.kube.scheduler.gangs.herald import Herald
from berth.kube.scheduler.placer import Placer, Preparation, Stage
from berth.kube.scheduler.rivals import notice_rival
from berth.kube.scheduler.scope import Scope
from berth.kube.scheduler.shares.rehearsal import Rehearsal
from berth.kube.scheduler.shares.sharing import Sharing
from berth.kube.scheduler.solver import Solver
from berth.kube.scheduler.tally import Tally
from berth.kube.scheduler.view import View
from berth.kube.scheduler.volumes.gate import VolumeGate
from berth.kube.scheduler.waiting import UnboundPod
from berth.kube.scheduler.writer import Writer
from berth.kube.waiting import until_set
from berth.model.answers import public_reasons
from berth.model.pod import Pod
from berth.picture.journal import Journal
from berth.queues.order import rank

log = logging.getLogger(__name__)

SLICE = 64
"""Steps of the engine between two turns of the event loop."""


class Driver:
    def __init__(self, writer: Writer, scope: Scope, conduct: Conduct) -> None:
        self._preemption = conduct.preemption
        self.engine = Engine(
            conduct.policy,
            preemption=conduct.preemption,
            schedulers=scope.schedulers,
            defer_solving=True,
            reserve_after=conduct.reserve_after,
        )
        self.journal, self.operations = Journal(self.engine), writer.turns.table
        self.view = View(writer.client, scope, self._observe)
        self.tally = Tally(self.engine.state)
        self._scope, self._writer, self._tasks = scope, writer, asyncio.TaskGroup()
        self._events = Events(writer)
        self._conditions = Conditions(writer, self.view, self._events)
        self.delays = self._conditions.delays
        self._binding = Binding(writer, self.view, self._conditions, self._events)
        self.sharing = Sharing(
            writer, self.view, self._conditions, self._events, self.engine.books, scope.nodes
        )
        self._evictor = Evictor(writer, self.view, self._events, self._tell)
        self._herald = Herald(writer, self.view, scope, conduct, self.engine.gangs)
        self._solver = Solver(self._tell)
        self._claims = Claims(writer, self.view, self.engine, scope.nodes, self._tasks, self._tell)
        rehearsal = Rehearsal(self.sharing.queue, [*self.sharing.stages, self._binding])
        preparations: list[Preparation] = [
            rehearsal,
            self._herald.reservations,
            self._claims.allocations,
        ]
        stages: list[Stage] = [*self.sharing.stages, self._binding]
        self._placer = Placer(
            stages,
            writer.turns,
            self.view,
            self._tasks,
            self._tell,
            self.sharing.queue,
            preparations,
        )
        self._core_order = CoreOrder(self.engine, self._place, self._tell)
        self._volumes = VolumeGate(
            writer,
            self.view,
            scope,
            self._conditions,
            self.engine.cluster.volumes.bindings,
            self._tasks,
            self._carry_out,
            self._tell,
        )
        self._stirred, self._rested = asyncio.Event(), asyncio.Event()
        self.is_informed = self._stopping = False
        self._steps_counted = 0

    async def run(self) -> None:
        """Run until cancelled."""
        metrics.OPERATIONS.set_function(lambda: len(self._writer.turns.table))
        try:
            async with self._tasks:
                for work in (
                    self.view.run(),
                    self._conditions.run(),
                    self._events.run(),
                    self._decide(),
                    self._solver.run(),
                    self._claims.leftovers.run(),
                    self._evictor.errands.run(),
                    self._herald.run(self._rested),
                    self.sharing.run(),
                    self._core_order.run(self.view.catch_up),
                ):
                    self._tasks.create_task(work)
        finally:
            metrics.OPERATIONS.set_function(lambda: 0)

    async def settle(self) -> None:
        """Stop deciding, and return once no write that matters can still land."""
        self._stopping = True
        self._volumes.stop()
        self._core_order.stop()
        await self._placer.stop(must_finish=self._is_in_started_gang)
        await self._evictor.errands.flush()
        await self._conditions.stop()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._events.flush(), self._writer.client.write_timeout)

    def waiting(self) -> list[UnboundPod]:
        """Berth's unbound pods, first in line first."""
        return [
            UnboundPod(
                task.pod.namespace,
                task.pod.name,
                task.stage.name.lower(),
                public_reasons(task.reasons or self.delays.get(task.pod.uid, ())),
            )
            for task in sorted(self.engine.tasks.values(), key=lambda task: rank(task.pod))
        ]

    def _is_in_started_gang(self, uid: str) -> bool:
        roster = self.engine.gangs.of_pod.get(uid)
        return roster is not None and bool(roster.running)

    def _dispatch(self, decisions: list[Decision]) -> None:
        self.tally.count_finished()
        for decision in decisions:
            metrics.DECISIONS.labels(type(decision).__name__.lower()).inc()
        self._carry_out(self._volumes.sift(decisions))

    def _carry_out(self, decisions: list[Decision]) -> None:
        for decision in decisions:
            match decision:
                case messages.Placed(pod):
                    self._conditions.drop(pod.uid)
                    self._core_order.submit(decision)
                case messages.Withdrawn(pod):
                    self._core_order.withdraw(pod.uid)
                    self._placer.withdraw(pod.uid)
                case messages.Refused(pod, reasons, start):
                    self._conditions.want(pod, reasons, start)
                    self._claims.refused(decision)
                case messages.Nominated(pod, node):
                    self._conditions.nominate(pod, node)
                case messages.Terminate(pod, why):
                    self._conditions.fail(pod, why)
                case messages.Evict():
                    self._evictor.evict(decision)
                case messages.GangChanged():
                    self._herald.changed(decision)
                case messages.Solve():
                    self._solver.submit(decision)
                case _:
                    assert_never(decision)

    def _place(self, placed: Placed) -> None:
        self._placer.place(placed.pod, placed.node, placed.allotments)

    def _tell(self, event: Event) -> None:
        self._core_order.notice(event)
        self.tally.notice(event)
        self._dispatch(self.journal.handle(event, clock.now()))
        self._stirred.set()

    def _observe(self, event: Event) -> None:
        match event:
            case PodSeen(pod):
                if pod.node and self.is_informed:
                    sent_to = self._binding.sent.pop(pod.uid, None)
                    notice_rival(self.engine, self._scope, pod, sent_to)
                if pod.warnings:
                    self._warn(pod)
                self._conditions.review(pod.uid)
            case PodGone(uid):
                self._binding.sent.pop(uid, None)
                self._conditions.drop(uid)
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
        await self.view.catch_up()
        self.is_informed = True
        log.info("caught up, and deciding", extra={"waiting": len(self.view.waiting)})
        while True:
            while self._stopping or not self._placer.has_room:
                await self._rest(None)
            await self.view.catch_up()
            now, wake = clock.now(), self.engine.next_wake
            if self._stopping:
                continue
            if self.engine.busy or (wake is not None and wake <= now):
                barred = self._preemption == "on" and self.view.objection_to_evictions
                self.engine.evictions.mode = "report" if barred else self._preemption
                with metrics.DECIDE_SECONDS.time():
                    self._dispatch(self.journal.decide(now, SLICE))
                metrics.SEARCH_STEPS.inc(self.engine.search_steps - self._steps_counted)
                self._steps_counted = self.engine.search_steps
                await asyncio.sleep(0)
            else:
                await self._rest(None if wake is None else wake - now)

    async def _rest(self, seconds: float | None) -> None:
        self._rested.set()
        self._stirred.clear()
        await until_set(self._stirred, seconds)
