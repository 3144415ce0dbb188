"""The daemon's side of a run: prepare it, hand it to a supervisor, see it end, and clean up.

A run is stored before it is launched, and its supervisor writes a record before it starts any
command. So after a crash the run's socket and record tell what happened:

    the socket answers         it runs, or is about to: adopt it
    a record with an end       that is its true outcome
    no record, the same boot   nothing ran: queue it again
    anything else              lost; it is never started twice
"""

import asyncio
import logging
import math
import os
import signal
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from berth.host.ipc.channel import Channel
from berth.host.jobs.values import (
    LOST_STATUS,
    Grant,
    GrantedGpu,
    HostError,
    JobHeader,
    JobRef,
    JobSpec,
    Outcome,
    Program,
    new_token,
)
from berth.host.scheduling import gpu_access
from berth.host.scheduling.batch import as_batch_job
from berth.host.scheduling.environment import free_port, with_variables
from berth.host.scheduling.launching import LauncherLink
from berth.host.scheduling.run_files import RunFiles
from berth.host.scheduling.workstation import Workstation
from berth.host.storage import logs, shims
from berth.host.storage.home import Home
from berth.host.storage.store import JobStore, Restarts
from berth.host.supervisor.messages import (
    RUN_VARIABLE,
    TAKES_GUESTS,
    FromDaemon,
    Launch,
    RunRecord,
    Stop,
)
from berth.host.volumes.manager import NotMounted, VolumeManager
from berth.machine import cgroups, processes
from berth.machine.bubblewrap import NOT_EXECUTABLE
from berth.machine.sockets import connect, listen
from berth.model.cpus import CoreGrant
from berth.model.cpusets import CpuSet, format_set, parse_set
from berth.model.frozen import of_type
from berth.model.objects import Allotment
from berth.model.shares import ShareGrant
from berth.operations.waiting import readable

_CLIENT_SECONDS = 10.0
"""Seconds for which a job that was submitted attached waits for its client to come back."""

_RETRY_SECONDS = 1.0
_POLL_SECONDS = 0.05

log = logging.getLogger(__name__)


RunEnd = tuple[Outcome | None, float]
"""How and when a run ended. Without an outcome, its task is to be queued again."""


@dataclass(eq=False)
class Run:
    """One attempt at a task, from its placement until its end."""

    job: JobHeader
    ref: JobRef
    grant: Grant
    started: float
    files: RunFiles
    stop: Stop | None = None
    """The order to end it, once there is one."""
    control: Channel[None] | None = None
    """To its supervisor, while that lives."""
    held_until: float | None = None
    """Once it has ended."""
    warning: str = ""
    idle: dict[int, str] = field(default_factory=dict)
    """By index, for how long each of its cards has been idle, once that is worth saying."""
    queue: str | None = None
    is_over_budget: bool = False
    """It started when its budget was spent, and so may be evicted."""
    deadline: float = math.inf
    """When its whole job must end. Its supervisor keeps that, as the daemon may be down by then."""
    restarts: Restarts = field(default_factory=Restarts)

    @cached_property
    def held_cpus(self) -> CpuSet:
        return parse_set(self.grant.held_cpus)

    @property
    def is_requeued_at_limit(self) -> bool:
        return self.restarts.at_limit < self.job.spec.requeue.at_limit

    def goes_back_after(self, outcome: Outcome) -> bool:
        """Unless it was cancelled here, that means that its supervisor got TERM."""
        if self.stop and self.stop.on_request:
            return True
        if outcome.state == "timed-out":
            return self.is_requeued_at_limit
        return self.job.spec.requeue.when_lost and outcome.state in ("lost", "cancelled")

    @property
    def idle_note(self) -> str:
        return "; ".join(
            f"GPU {index} has been idle for {time}" for index, time in self.idle.items()
        )

    def require_current(self) -> None:
        """A supervisor skips the messages that it does not know."""
        if not self.control:
            raise HostError(f"job {self.ref} is just starting or ending")
        if (record := self.files.record()) and record.version < TAKES_GUESTS:
            raise HostError(f"job {self.ref} was started by an older Berth, which cannot do that")

    def send(self, message: FromDaemon, descriptors: Collection[int] = ()) -> None:
        """A supervisor that has gone is noticed by whoever waits for it."""
        if self.control:
            with suppress(OSError):
                self.control.send(message, list(descriptors))

    def end(self, stop: Stop) -> None:
        self.stop = stop
        self.send(stop)


class RunOptions(NamedTuple):
    """The daemon's settings that apply to every run."""

    grace: float
    """Seconds between TERM and KILL."""
    log_limit: int
    """Bytes, for each task."""


class RunManager:
    """Launches and adopts runs, and cleans up after them."""

    def __init__(
        self,
        home: Home,
        machine: Workstation,
        store: JobStore,
        volumes: VolumeManager,
        launcher: LauncherLink,
        options: RunOptions,
    ) -> None:
        self.home, self._machine, self._store, self._options = home, machine, store, options
        self.boot, self._is_shared = processes.boot_id(), home.is_shared
        self.launcher, self.volumes = launcher, volumes
        self.fault = ""
        """Why the last launch failed, if it did."""
        self._has_shims = False

    @property
    def isolates_cards(self) -> bool:
        """Whether a job can open only its own. Under WSL, for one, cards have no files."""
        machine = self._machine
        has_files = machine.device_files and all(gpu.files or gpu.fault for gpu in machine.gpus)
        return bool(self._is_shared and self.launcher.cgroups.devices and has_files)

    def grant(
        self,
        spec: JobSpec,
        allotments: Collection[Allotment],
        others: Collection[Run],
    ) -> Grant:
        """The engine's choice of cores and cards, with a port and cgroups."""
        cores, cards = of_type(CoreGrant, allotments), of_type(ShareGrant, allotments)
        assert cores is not None
        resources = spec.resources
        places = {gpu.uuid: gpu.position for gpu in self._machine.gpus}
        allocations = sorted(
            cards.allocations if cards else (), key=lambda allocation: places[allocation.card]
        )
        gpus = tuple(
            GrantedGpu(allocation.card, places[allocation.card], allocation.memory)
            for allocation in allocations
        )
        token = new_token()
        member = next((run for run in others if spec.gang and run.job.spec.gang == spec.gang), None)
        ports = {run.grant.port for run in others}
        port = member.grant.port if member else free_port(ports, int(token, 16))
        cpus, held = format_set(cores.cpus), format_set(cores.held)
        self.launcher.revive()  # A new one has a new scope.
        leaves = self.launcher.cgroups.leaves(f"berth-{token}", with_devices=self.isolates_cards)
        shared = bool(resources.gpu_memory)
        return Grant(token, self.boot, cpus, held, resources.memory, gpus, shared, port, leaves)

    async def launch(self, run: Run, expects_client: bool, on_live: Callable[[], object]) -> RunEnd:
        try:
            launch = await self._prepare(run, _CLIENT_SECONDS if expects_client else 0)
            if run.stop is None:
                self._launch(run, launch)
        except NotMounted:
            return None, time.time()
        except HostError as error:
            self.volumes.release(run.ref, run.grant.token)
            return Outcome("failed", NOT_EXECUTABLE, str(error)), time.time()
        except OSError as error:
            log.warning("job %s cannot be launched: %s", run.ref, error)
        ending = await self.adopt(run, on_live)
        never_ran = ending[0] is None and run.stop is None
        self.fault = f"jobs cannot be launched; see {self.home.daemon_log}" if never_ran else ""
        if never_ran:
            await asyncio.sleep(_RETRY_SECONDS)
        return ending

    async def adopt(self, run: Run, on_live: Callable[[], object]) -> RunEnd:
        if connection := connect(run.files.socket):
            with connection:
                connection.setblocking(False)
                run.control = Channel(connection, None)
                if run.stop:
                    run.send(run.stop)
                on_live()
                await readable(connection.fileno())  # It says nothing, so this is its end.
                run.control = None
        run.files.settle()
        record = run.files.record()
        if record and record.ended is None:
            await self._kill_leftovers(run)
        cgroups.Group(run.grant.cgroups).remove()
        self.volumes.release(run.ref, run.grant.token)
        return self._outcome(run, record), (record and record.ended) or time.time()

    def held_until(self, run: Run, ended: float) -> float:
        """The end of a run that a power cut took is only noticed once the machine is up again."""
        if run.grant.boot == self.boot or ((record := run.files.record()) and record.ended):
            return ended
        return min(max(run.files.last_alive(), run.started), ended)

    def forget_all_but(self, runs: Collection[Run]) -> None:
        tokens = {run.grant.token for run in runs}
        for path in self.home.runs.iterdir():
            if path.stem not in tokens:
                path.unlink()

    async def _prepare(self, run: Run, client_timeout: float) -> Launch:
        """All that comes before a launch: what the job needs set up, and its final commands.

        Only this job waits for it. A `HostError` fails the job, with that text.
        """
        job, program = run.job, await self._with_volumes(run)
        log_file = self.home.log(job.owner.uid, run.ref)
        logs.make_folder(log_file.parent, job.owner)
        if program.batch and not self._has_shims:
            self.home.shims.mkdir(exist_ok=True)
            self.home.shims.chmod(0o755)
            shims.write(self.home.shims, self.home.path)
            self._has_shims = True
        program = as_batch_job(program, job, run.ref, run.grant, run.restarts.total, self.home)
        left = max(run.deadline - time.time(), _POLL_SECONDS)
        time_limit = min(job.spec.resources.time_limit or math.inf, left)
        devices = self.launcher.cgroups.devices
        isolated = self.isolates_cards and f"{devices}/berth-{run.grant.token}" in run.grant.cgroups
        gpus = gpu_access.access(
            self._machine, run.grant, job.owner.uid, program.env, isolated=isolated
        )
        return Launch(
            run.ref,
            job.owner,
            run.grant,
            with_variables(program, run.ref, run.grant, gpus, run.restarts.total),
            os.fsencode(log_file),
            self._options.log_limit,
            os.fsencode(run.files.record_path),
            time_limit if time_limit < math.inf else 0,
            self._options.grace if program.grace is None else program.grace,
            client_timeout,
            gpus.denied,
            run.is_requeued_at_limit,
        )

    async def _with_volumes(self, run: Run) -> Program:
        job, program = run.job, self._store.program(run.job.id)
        while True:
            try:
                return await self.volumes.prepare(run.ref, run.grant.token, job.owner, program)
            except NotMounted:
                if run.stop or not job.spec.gang:  # A gang's member must not give up its room.
                    raise
                await asyncio.sleep(_POLL_SECONDS)

    def _outcome(self, run: Run, record: RunRecord | None) -> Outcome | None:
        if record and record.outcome:
            return record.outcome
        if run.stop and run.stop.cause == "cancelled":
            return Outcome.cancelled(run.stop.note)
        if record and record.ended:
            return None
        if run.grant.boot != self.boot:
            return Outcome("lost", LOST_STATUS, "the machine restarted while it ran")
        return Outcome("lost", LOST_STATUS, "its supervisor was killed") if record else None

    async def _kill_leftovers(self, run: Run) -> None:
        """Kill what a dead supervisor left, before its room is given away."""
        group = cgroups.Group(run.grant.cgroups)

        def kill_members() -> int:
            def is_member(pid: int) -> bool:
                return pid in group.processes()

            return sum(processes.signal_if(p, signal.SIGKILL, is_member) for p in group.processes())

        while kill_members() + processes.kill_marked(
            b"%b=%b" % (RUN_VARIABLE, run.grant.token.encode())
        ):
            await asyncio.sleep(_POLL_SECONDS)

    def _launch(self, run: Run, launch: Launch) -> None:
        """The socket listens from here on, even while it is still on its way to a supervisor."""
        with listen(run.files.socket) as listener:
            self.launcher.send(launch, listener)
