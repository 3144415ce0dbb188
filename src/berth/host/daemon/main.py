"""The daemon's life: one to a folder, from recovery until it is told to stop."""

import asyncio
import fcntl
import logging
import os
import resource
import signal
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, closing, suppress
from typing import NamedTuple

from berth.host.daemon import callers
from berth.host.daemon.handlers import RequestHandler
from berth.host.daemon.logout import LogoutGuard
from berth.host.daemon.page_links import PageLinks, PageServer
from berth.host.daemon.server import Server
from berth.host.jobs.values import HostError, JobRef
from berth.host.scheduling.gpus import GpuMonitor
from berth.host.scheduling.launching import LauncherLink
from berth.host.scheduling.runs import RunManager, RunOptions
from berth.host.scheduling.scheduler import Scheduler
from berth.host.scheduling.workstation import Workstation
from berth.host.storage import logs
from berth.host.storage.database import Database
from berth.host.storage.home import Home
from berth.host.storage.queue_file import QueueFile
from berth.host.storage.store import JobStore
from berth.host.volumes.manager import VolumeManager
from berth.machine import mps, nvml, pidfds
from berth.machine.gpus import GpuSource
from berth.machine.pretend import PretendGpus
from berth.machine.sockets import connect, listen

_RUNS_COUNTED_SINGLY = 10_000
_PRUNE_SECONDS = 3600.0
_USAGE_SECONDS = 30.0
_ROUND_SECONDS = 10.0
_LOCK_SECONDS = 60.0

_Parts = tuple[Scheduler, GpuMonitor, RequestHandler]

log = logging.getLogger(__name__)


class AlreadyRunning(HostError):
    """Another daemon serves this folder."""


class MachineOptions(NamedTuple):
    """How the daemon treats the machine."""

    use_cgroups: bool
    may_linger: bool
    is_detached: bool
    pretend_gpus: tuple[int, ...]
    """Their MiB. Without any, NVML is asked."""
    idle_after: float
    """Seconds after which a held card is said to be idle."""


def serve(
    home: Home,
    options: RunOptions,
    settings: MachineOptions,
    page_server: PageServer,
    on_ready: Callable[[], object],
) -> None:
    """Raises `HostError` if it cannot start."""
    os.umask(0o077)
    if home.is_shared and os.geteuid() != 0:
        raise HostError("the shared daemon must run as root, to run jobs as their submitters")
    try:
        pidfds.require()
        home.path.mkdir(parents=True, exist_ok=True)
        home.require_own()
        _lock(home)
        database = Database(home.database)  # First, as it says whether the folder may be touched.
        for folder in (home.runs, home.logs):
            folder.mkdir(exist_ok=True)
        if home.is_shared:
            home.logs.chmod(0o711)
        queues, machine = QueueFile(home.queue_file), Workstation.discover()
    except OSError as error:
        raise HostError(f"the daemon cannot start: {error}") from None
    source: GpuSource = PretendGpus(settings.pretend_gpus) if settings.pretend_gpus else nvml.Nvml()
    with closing(database), closing(source), callers.advertise():
        store = JobStore(database)
        if database.is_new:  # The last one may have been moved away, and its logs are still here.
            store.skip_ids(home.last_logged_job())
        logout = LogoutGuard(may_move=settings.is_detached, may_linger=settings.may_linger)
        unit = logout.unit if logout.uses_scopes else None
        launcher = LauncherLink(use_cgroups=settings.use_cgroups, daemon_unit=unit)
        runs = RunManager(home, machine, store, VolumeManager(home, database), launcher, options)
        # Runs that ended meanwhile are counted at once, and a share by the size of its card.
        machine.see(source.read(), mps.find())

        def assemble(tasks: asyncio.TaskGroup, stack: AsyncExitStack) -> _Parts:
            scheduler = Scheduler(machine, queues.config, store, runs, tasks)
            gpus = GpuMonitor(scheduler, source, settings.idle_after)
            page = PageLinks(page_server, stack, home.page_links)
            handler = RequestHandler(home, scheduler, gpus, queues, page, logout)
            tasks.create_task(page.resume(handler.drawing))
            return scheduler, gpus, handler

        # A waiting client costs a descriptor. The launcher has started, so jobs keep the old limit.
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        try:
            asyncio.run(_serve(home, runs, assemble, on_ready))
        except* HostError as errors:
            first: BaseException = errors
            while isinstance(first, BaseExceptionGroup):
                first = first.exceptions[0]
            raise first from None


async def _serve(
    home: Home,
    runs: RunManager,
    assemble: Callable[[asyncio.TaskGroup, AsyncExitStack], _Parts],
    on_ready: Callable[[], object],
) -> None:
    async with runs.volumes.running(), AsyncExitStack() as stack, asyncio.TaskGroup() as tasks:
        scheduler, gpus, handlers = assemble(tasks, stack)
        scheduler.recover()
        await gpus.refresh()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, handlers.stopping.set)
        try:
            listener = listen(home.socket)
            home.socket.chmod(0o666 if home.is_shared else 0o600)
        except OSError as error:
            raise HostError(f"the daemon cannot listen on {home.socket}: {error}") from None
        with listener:
            tasks.create_task(scheduler.loop.run())
            tasks.create_task(gpus.serve())
            tasks.create_task(runs.volumes.serve())
            tasks.create_task(Server(home, handlers).serve(listener, tasks))
            tasks.create_task(_housekeep(home, scheduler.store, handlers))
            tasks.create_task(_keep_time(scheduler))
            log.info("serving %s", scheduler.machine)
            on_ready()
            await handlers.stopping.wait()
            others = asyncio.all_tasks() - {asyncio.current_task()}
            for task in others:
                task.cancel()
            await asyncio.wait(others)


async def _housekeep(home: Home, store: JobStore, handlers: RequestHandler) -> None:
    """A daemon whose folder was removed can never be reached again, so it stops."""
    pruned, settings = -_PRUNE_SECONDS, store.settings()
    while home.daemon_lock.exists():
        handlers.reload_queues()
        before, settings = settings, store.settings()
        if (
            time.monotonic() - pruned >= min(_PRUNE_SECONDS, settings.kept_seconds)
            or before != settings
        ):
            pruned = time.monotonic()
            try:
                prune(home, store, time.time())
            except HostError as error:
                log.warning("old jobs cannot be pruned: %s", error)
        await asyncio.sleep(_ROUND_SECONDS)
    handlers.stopping.set()


async def _keep_time(scheduler: Scheduler) -> None:
    """So that a crash, even of the machine, loses little of the usage."""
    while True:
        for run in scheduler.running.values():
            if run.control:
                run.files.mark_alive()
        await asyncio.sleep(_USAGE_SECONDS)
        await scheduler.usage.store_idle_time()


def prune(home: Home, store: JobStore, now: float) -> None:
    """Logs go first, which also helps on a full disk."""
    settings = store.settings()
    expired = store.expired(now - settings.kept_seconds, settings.kept_jobs)
    for header in filter(None, map(store.header, expired)):
        for task in store.tasks(JobRef(header.id)):
            logs.remove(home.log(header.owner.uid, task.ref))
    store.forget(expired)
    store.usage.compact(now, _RUNS_COUNTED_SINGLY)


def _lock(home: Home) -> None:
    """Held until the process ends. Its holder may be a daemon that is just starting or stopping."""
    lock = os.open(home.daemon_lock, os.O_RDWR | os.O_CREAT)
    deadline = time.monotonic() + _LOCK_SECONDS
    while time.monotonic() < deadline:
        with suppress(BlockingIOError):
            return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if connection := connect(home.socket):
            connection.close()
            raise AlreadyRunning(f"a daemon already runs in {home.path}")
        time.sleep(0.02)
    raise HostError(f"another daemon holds {home.daemon_lock}, and does not answer")
