"""Taking each placement through its stages, many placements at once."""

import asyncio
import itertools
import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from berth.engine.api import BindFailed, BindStarting, Event, Placed
from berth.kube import metrics
from berth.kube.api import ApiError
from berth.kube.bind.barrier import GangBarrier
from berth.kube.bind.stage import Placement, Stage, Write
from berth.kube.watch.view import ClusterView
from berth.kube.write.writer import pod_key
from berth.model.gangs import GangKey
from berth.model.refusal import Refusal
from berth.operations.gate import OperationGate
from berth.operations.table import Key

log = logging.getLogger(__name__)

IN_FLIGHT = 32
LOOK_AHEAD = 64
"""Deciding pauses with this many unsent, so that an urgent pod never queues behind thousands.
A gang is one decision, whatever its size, so this never splits one."""


class Phases(NamedTuple):
    """The stages of each phase, in the order in which they run."""

    provision: Sequence[Stage] = ()
    """These may take minutes, so nothing that others need is held yet. A gang waits for all."""
    order: Sequence[Stage] = ()
    """Waits for earlier pods to be bound. They may be of its gang, so the gang does not wait."""
    reserve: Sequence[Stage] = ()
    """Writes that can be undone. A gang waits for all that have got this far."""
    permit: Sequence[Stage] = ()
    """Waits for its node, which holds up no other node."""
    bind: Sequence[Write] = ()


@dataclass(slots=True)
class _Attempt:
    placement: Placement
    gang: GangKey | None
    serial: int
    task: asyncio.Task[None] = field(init=False)
    is_ordered: bool = False
    """It is past the phases that may wait without end."""
    to_unreserve: list[Stage] = field(default_factory=list)


class Pipeline:
    """Runs one task for each placement, and reports its start and its failure with `tell`."""

    def __init__(
        self,
        phases: Phases,
        gate: OperationGate,
        view: ClusterView,
        tasks: asyncio.TaskGroup,
        tell: Callable[[Event], object],
    ) -> None:
        self._phases, self._gate, self._view = phases, gate, view
        self._tasks, self._tell = tasks, tell
        self._barrier, self._serials = GangBarrier(), itertools.count()
        self._slots = asyncio.Semaphore(IN_FLIGHT)
        self._unsent: dict[str, _Attempt] = {}
        self._ahead: set[str] = set()
        """The unsent that wait only for Berth's own writes, and so make up the look-ahead."""
        self._begun: set[asyncio.Task[None]] = set()

    @property
    def has_room(self) -> bool:
        return len(self._ahead) < LOOK_AHEAD

    def submit(self, placed: Placed) -> None:
        """Submit all of a gang's placements before yielding to the event loop."""
        pod, placement = placed.pod, Placement(placed.pod, placed.node, placed.allotments)
        gang = (pod.namespace, pod.membership.gang) if pod.membership else None
        if gang and _concerned(self._phases.provision, placement):
            self._barrier.join((gang, "provision"), pod.uid)
        attempt = self._unsent[pod.uid] = _Attempt(placement, gang, next(self._serials))
        attempt.task = self._tasks.create_task(self._run(attempt))

    def withdraw(self, uid: str) -> None:
        """It does nothing once the bind phase has begun."""
        if attempt := self._unsent.pop(uid, None):
            self._ahead.discard(uid)
            attempt.task.cancel()
            self._abandon(attempt)

    async def stop(self, must_finish: Callable[[str], bool]) -> None:
        """Drop the unsent that may be dropped, and wait until the outcome of the rest is known."""
        for uid, attempt in list(self._unsent.items()):
            if not (attempt.is_ordered and must_finish(uid)):
                self.withdraw(uid)
        while unsettled := {*self._begun, *(each.task for each in self._unsent.values())}:
            await asyncio.wait(unsettled)

    async def _run(self, attempt: _Attempt) -> None:
        placement = attempt.placement
        async with placement.held:
            refusal = await self._prepare(attempt) or await self._bind(attempt)
            if refusal and (placement.version or await self._begin(attempt)):
                where = {"pod": placement.pod.full_name, "node": placement.node}
                log.warning("cannot place a pod: %s", refusal.message, extra=where)
                self._abandon(attempt)
                self._tell(BindFailed(placement.pod.uid, refusal))

    async def _prepare(self, attempt: _Attempt) -> Refusal | None:
        """A member that is refused stays in the barrier until the engine has been told."""
        placement, uid, gang = attempt.placement, attempt.placement.pod.uid, attempt.gang
        if refusal := await _run_each(self._phases.provision, placement):
            return refusal
        if gang:
            await self._barrier.wait((gang, "provision"), uid, attempt.serial)
        if refusal := await _run_each(self._phases.order, placement):
            return refusal
        attempt.is_ordered = True
        if not _concerned(self._phases.permit, placement):
            self._ahead.add(uid)
        if gang:
            self._barrier.join((gang, "reserve"), uid)
        if stages := _concerned(self._phases.reserve, placement):
            attempt.to_unreserve += stages
            async with self._gate.take(_reserving(placement), "reserve"):
                if refusal := await _run_each(stages, placement):
                    return refusal
        if gang:
            await self._barrier.wait((gang, "reserve"), uid, attempt.serial)
        return await _run_each(self._phases.permit, placement)

    async def _bind(self, attempt: _Attempt) -> Refusal | None:
        placement, started = attempt.placement, time.monotonic()
        for write in self._phases.bind:
            if not write.concerns(placement):
                continue
            async with self._gate.take(pod_key(placement.pod), write.name):
                try:
                    async with self._slots:
                        if not placement.version and not await self._begin(attempt):
                            return None
                        attempt.to_unreserve.append(write)
                        refusal = await write.run(placement)
                except ApiError as error:
                    refusal = await write.recover(placement, error)
            if refusal:
                return refusal
        placement.done = True
        metrics.PLACEMENT_SECONDS.observe(time.monotonic() - started)
        return None

    async def _begin(self, attempt: _Attempt) -> bool:
        """At the last moment, ask the engine whether its decision still holds."""
        uid = attempt.placement.pod.uid
        await self._view.catch_up()
        if self._unsent.get(uid) is not attempt:  # A stage that fails may swallow its cancellation.
            return False
        self._tell(BindStarting(uid))
        if self._unsent.pop(uid, None) is None:
            return False
        self._ahead.discard(uid)
        self._wait_on_stop(attempt.task)
        attempt.placement.version = self._view.waiting[uid].version
        return True

    def _abandon(self, attempt: _Attempt) -> None:
        for phase in ("provision", "reserve"):
            self._barrier.leave((attempt.gang, phase), attempt.placement.pod.uid)
        if attempt.to_unreserve:
            self._wait_on_stop(self._tasks.create_task(self._unreserve(attempt)))

    async def _unreserve(self, attempt: _Attempt) -> None:
        async with self._gate.take(_reserving(attempt.placement), "unreserve"):
            for stage in reversed(attempt.to_unreserve):
                await stage.unreserve(attempt.placement)

    def _wait_on_stop(self, task: asyncio.Task[None]) -> None:
        self._begun.add(task)
        task.add_done_callback(self._begun.remove)


def _concerned(stages: Sequence[Stage], placement: Placement) -> list[Stage]:
    return [stage for stage in stages if stage.concerns(placement)]


async def _run_each(stages: Sequence[Stage], placement: Placement) -> Refusal | None:
    for stage in stages:
        if stage.concerns(placement) and (refusal := await stage.run(placement)):
            return refusal
    return None


def _reserving(placement: Placement) -> Key:
    """A pod that is placed again reserves only once its last placement has been undone."""
    return Key(("reserve", placement.pod.uid))
