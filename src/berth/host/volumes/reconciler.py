"""Drives each claim toward what its jobs want, through the operation table.

Every mount has a task of its own, and so has every volume that is to be let go. They wait only
for turns on that volume, and pause outside their turns, so a hung driver holds up nothing else.

    operation                          key
    mount, if it attaches or stages    volume
    any other mount; every unmount     volume, job
    create; unstage, detach, delete    volume
"""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path

from berth.host.ipc.protocol import VolumeRow
from berth.host.jobs.values import HostError
from berth.host.volumes.attachments import AttachQueue
from berth.host.volumes.steps import ATTACH, CREATE, STAGE, STAGING, CsiSteps
from berth.host.volumes.store import VolumeRecord, VolumeStore
from berth.machine import mounts
from berth.machine.csi import CsiError, Driver
from berth.operations.gate import Backoff, OperationGate
from berth.operations.table import Key, Operation
from berth.operations.waiting import until_set

log = logging.getLogger(__name__)


@dataclass(slots=True, eq=False)
class VolumeUse:
    """One job's mount of one volume."""

    volume: "Volume"
    job: str
    wanted: bool = False
    queued: bool = False
    """Its job awaits the driver's attachments, and meanwhile holds none."""
    since: float = 0.0
    group: str = ""
    """Names the members of a gang that need their volumes at the same time."""
    refusal: str = ""
    """Why it will never be mounted."""
    settled: asyncio.Event = field(default_factory=asyncio.Event)
    """It is mounted, refused, or no longer wanted."""
    tried: asyncio.Event = field(default_factory=asyncio.Event)
    """It is settled, or has failed at least once."""
    wakeup: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def state(self) -> str:
        if self.wanted and self.settled.is_set():
            return "refused" if self.refusal else "mounted"
        return "uncertain" if self.job in self.volume.record.jobs else "waiting"

    def refuse(self, why: str) -> None:
        self.refusal, self.queued = why, False
        self.settled.set()
        self.tried.set()


@dataclass(slots=True, eq=False)
class Volume:
    """A claim in memory: its record, its mounts and its failures."""

    record: VolumeRecord
    steps: CsiSteps
    uses: dict[str, VolumeUse] = field(default_factory=dict)
    faults: dict[str, str] = field(default_factory=dict)
    """By operation, why it last failed."""
    tearing_down: bool = False
    wakeup: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def state(self) -> str:
        record, done = self.record, self.steps.done
        if record.deleting:
            return "deleting"
        if any(use.state == "mounted" for use in self.uses.values()):
            return "mounted"
        if record.jobs or record.steps - done - ({CREATE} if record.handle else set()):
            return "uncertain"
        if done:
            return "staged" if STAGE in done else "attached"
        return "ready" if record.handle else "new"


class Reconciler:
    """Mounts and tears down volumes until they are as their jobs want."""

    def __init__(self, store: VolumeStore, root: Path, tasks: asyncio.TaskGroup) -> None:
        self.volumes: dict[str, Volume] = {}
        self.gate = OperationGate()
        self._store, self._root, self._tasks = store, root, tasks
        self._backoff = Backoff()
        self._drivers: dict[tuple[str, float], Driver] = {}
        self._attachments: defaultdict[str, AttachQueue] = defaultdict(AttachQueue)
        """By the driver's socket."""

    async def close(self) -> None:
        for driver in self._drivers.values():
            await driver.close()

    def add(self, record: VolumeRecord) -> Volume:
        self._store.save(record)
        address = record.storage.socket, record.storage.timeout_seconds
        if address not in self._drivers:
            self._drivers[address] = Driver(*address)
        steps = CsiSteps(record, self._drivers[address], self._store, self._root)
        self.volumes[record.id] = Volume(record, steps)
        return self.volumes[record.id]

    def want(self, volume: Volume, job: str, group: str = "") -> VolumeUse:
        use = self._use(volume, job)
        if not use.wanted:
            use.wanted, use.refusal, use.since = True, "", time.monotonic()
            use.group = group
            self._attach_queue(volume).ask(job, volume.record.id, group or job)
            use.settled.clear()
            use.tried.clear()
            use.wakeup.set()
        return use

    def release(self, use: VolumeUse) -> None:
        use.wanted = use.queued = False
        use.settled.set()
        use.tried.set()
        use.wakeup.set()
        self._attach_queue(use.volume).leave(use.job)
        self._advance(self._attach_queue(use.volume))

    def delete(self, volume: Volume) -> None:
        volume.record.deleting = True
        self._store.save(volume.record)
        volume.wakeup.set()
        self._tear_down_if_idle(volume)

    def audit(self) -> list[Path]:
        """Take on what the store or the mount table shows and nobody wants, such as a mount that
        a driver finished long after its call had timed out. Returns the mounts of no volume."""
        strays = []
        for point in mounts.mounts_under(self._root):
            name, part, *_ = *point.relative_to(self._root).parts, "", ""
            if name not in self.volumes or not part:
                strays += [point] if name else []
            elif part == STAGING:
                self.volumes[name].record.steps.add(STAGE)
            else:
                self.volumes[name].record.jobs.add(part)
        for volume in self.volumes.values():
            for job in volume.record.jobs:
                self._use(volume, job)
            self._tear_down_if_idle(volume)
        return strays

    def retry_now(self, volume: Volume) -> None:
        """End the pauses of whatever has failed."""
        volume.wakeup.set()
        for use in volume.uses.values():
            use.wakeup.set()

    def row(self, volume: Volume) -> VolumeRow:
        record, claim = volume.record, volume.record.claim
        own = [each for each in self.gate.table if each.key.subject == record.id]
        full = f"its turn: the driver attaches {self._attach_queue(volume).limit} at most"
        return VolumeRow(
            claim.name,
            record.owner.name,
            claim.storage_class,
            claim.size,
            volume.state,
            {job: use.state for job, use in volume.uses.items()},
            [each.name for each in own if not each.blocker],
            [f"{name} failed: {why}" for name, why in volume.faults.items()]
            + [f"{each.name} waits for {_running(each).name}" for each in own if each.blocker]
            + [
                f"mount for job {job} waits {full}"
                for job, use in volume.uses.items()
                if use.queued
            ],
        )

    def limit(self, socket: str) -> int:
        """How many volumes that driver attaches. 0 if it has no limit, or has not yet said."""
        return self._attachments[socket].limit or 0

    def _attach_queue(self, volume: Volume) -> AttachQueue:
        return self._attachments[volume.record.storage.socket]

    def _advance(self, queue: AttachQueue) -> None:
        own = (each.record for each in self.volumes.values() if self._attach_queue(each) is queue)
        for job, name in queue.grant(each.id for each in own if ATTACH in each.steps or each.jobs):
            if (use := self.volumes[name].uses[job]).queued:
                use.queued = False
                use.wakeup.set()

    def _may_attach(self, use: VolumeUse, limit: int) -> bool:
        """If not, it is queued or refused."""
        queue = self._attach_queue(use.volume)
        queue.limit = limit
        self._advance(queue)
        awaited = queue.awaited_with(use.job)
        if (use.job, use.volume.record.id) not in awaited:
            return not use.refusal
        if (needed := len({name for _, name in awaited})) <= limit:
            use.queued = True
            return False
        who = "gang" if use.group else "job"
        for job, name in awaited:
            why = f"its driver attaches {limit} at most, and the {who} needs {needed}"
            self.volumes[name].uses[job].refuse(why)
            queue.leave(job)
        self._advance(queue)
        return False

    def _use(self, volume: Volume, job: str) -> VolumeUse:
        if job not in volume.uses:
            volume.uses[job] = VolumeUse(volume, job)
            self._tasks.create_task(self._reconcile(volume.uses[job]))
        return volume.uses[job]

    def _tear_down_if_idle(self, volume: Volume) -> None:
        if not volume.tearing_down and _is_idle(volume):
            volume.tearing_down = True
            self._tasks.create_task(self._tear_down(volume))

    async def _reconcile(self, use: VolumeUse) -> None:
        volume, job = use.volume, use.job
        names = f"mount for job {job}", f"unmount for job {job}"
        while use.wanted or job in volume.record.jobs:
            use.wakeup.clear()
            pause: float | None = None
            if not use.wanted or (use.queued and job in volume.record.jobs):
                self._forget(volume, names[0])
                pause = await self._try(volume, names[1], lambda name: self._unmount(use, name))
            elif use.queued:
                self._tear_down_if_idle(volume)
            elif not use.settled.is_set():
                self._forget(volume, names[1])
                pause = await self._try(volume, names[0], lambda name: self._mount(use, name))
                use.tried.set()
            await until_set(use.wakeup, pause)
        for name in names:
            self._forget(volume, name)
        del volume.uses[job]
        volume.wakeup.set()  # A teardown that failed before this job came is a new one now.
        if volume.record.claim.exclusive and (waiter := _first_waiter(volume)):
            waiter.wakeup.set()
        self._tear_down_if_idle(volume)

    async def _mount(self, use: VolumeUse, name: str) -> None:
        volume, steps = use.volume, use.volume.steps
        whole = Key(volume.record.id)
        try:
            able = await steps.driver.capabilities()
            if not self._may_attach(use, able.most_attached):
                return
            if not volume.record.handle:
                async with self.gate.take(whole, f"create for job {use.job}"):
                    if use.wanted:
                        await steps.create()
            key = whole if able.attaches or able.stages else whole._replace(pod=use.job)
            async with self.gate.take(key, name):
                if not (use.wanted and volume.record.handle):
                    return
                if ahead := _job_ahead(use):
                    if use.group and ahead in volume.uses and volume.uses[ahead].group == use.group:
                        use.refuse(f"it is for one job at a time, and {ahead} of its gang has it")
                        return
                    raise HostError(f"it is for one job at a time, and job {ahead} comes first")
                await steps.mount(use.job)
            if not self._may_attach(use, able.most_attached):  # Its gang has asked anew meanwhile.
                return
        except CsiError as error:
            if not error.permanent:
                raise
            use.refusal = str(error)
        use.settled.set()

    async def _unmount(self, use: VolumeUse, name: str) -> None:
        async with self.gate.take(Key(use.volume.record.id, use.job), name):
            if not use.wanted or use.queued:
                await use.volume.steps.unmount(use.job)

    async def _tear_down(self, volume: Volume) -> None:
        record = volume.record

        async def tear_down(name: str) -> None:
            async with self.gate.take(Key(record.id), name):
                if _is_idle(volume):
                    await volume.steps.tear_down()
                    if record.deleting and not record.steps:
                        self._store.forget(record)
                        del self.volumes[record.id]

        while record.id in self.volumes and _is_idle(volume):
            volume.wakeup.clear()
            pause = await self._try(volume, "teardown", tear_down)
            self._advance(self._attach_queue(volume))
            await until_set(volume.wakeup, pause)
        self._forget(volume, "teardown")
        volume.tearing_down = False

    async def _try(
        self, volume: Volume, name: str, work: Callable[[str], Awaitable[None]]
    ) -> float | None:
        """Returns the pause that must follow. None lasts until somebody asks for another try."""
        try:
            await work(name)
        except (CsiError, HostError, OSError) as error:
            log.warning("volume %s: %s failed: %s", volume.record.claim.name, name, error)
            volume.faults[name] = str(error)
            if isinstance(error, CsiError) and error.permanent:
                volume.faults[name] += "; `berth volumes prune` tries again"
                return None
            return self._backoff.failed(Key(volume.record.id), name)
        self._forget(volume, name)
        return 0.0

    def _forget(self, volume: Volume, name: str) -> None:
        volume.faults.pop(name, None)
        self._backoff.forget(Key(volume.record.id), name)


def _is_idle(volume: Volume) -> bool:
    """No job has it, and something is left to undo."""
    used = any(not use.queued for use in volume.uses.values())
    return not (used or volume.record.jobs or volume.steps.is_torn_down)


def _first_waiter(volume: Volume) -> VolumeUse | None:
    wanted = (use for use in volume.uses.values() if use.wanted)
    return min(wanted, key=lambda use: use.since, default=None)


def _job_ahead(use: VolumeUse) -> str:
    """The job that goes before this one on a claim for one job at a time, if any does.

    A job asks for all its claims at once, so in order of asking no two can wait for each other.
    """
    record = use.volume.record
    if not record.claim.exclusive or use.job in record.jobs:
        return ""
    first = _first_waiter(use.volume) or use
    return min(record.jobs, default="" if first is use else first.job)


def _running(operation: Operation) -> Operation:
    while operation.blocker:
        operation = operation.blocker
    return operation
