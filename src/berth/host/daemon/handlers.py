"""What the daemon does for each request."""

import asyncio
from pathlib import Path
from typing import assert_never

from msgspec.structs import replace

from berth.host.daemon import callers, settings
from berth.host.daemon.callers import AccessControl
from berth.host.daemon.ended import EndedJobs
from berth.host.daemon.facts import facts
from berth.host.daemon.job_control import JobControl
from berth.host.daemon.logout import LogoutGuard
from berth.host.daemon.page import WorkstationDrawing
from berth.host.daemon.page_links import PageLinks
from berth.host.daemon.reports import Reporter
from berth.host.daemon.rows import describe
from berth.host.ipc import protocol
from berth.host.ipc.channel import Channel, as_json
from berth.host.ipc.protocol import Done, Ended, Envelope, Reply, Request, VolumeRow
from berth.host.jobs.selection import Selection
from berth.host.jobs.values import Dependency, HostError, Identity, JobRef, NewJob, Outcome
from berth.host.scheduling import batch
from berth.host.scheduling.admission import Admission
from berth.host.scheduling.gpus import GpuMonitor
from berth.host.scheduling.scheduler import Scheduler
from berth.host.scheduling.workstation import NODE
from berth.host.storage import logs
from berth.host.storage.home import Home
from berth.host.storage.queue_file import QueueFile
from berth.host.supervisor.messages import Serve, StartGuest
from berth.machine.files import stamp
from berth.model.answers import in_words
from berth.operations.waiting import readable

_INSTALLATION = Path(__file__)
"""An upgrade replaces this file."""
_QUIET_SECONDS = 0.25
"""A job that starts sooner is not said to wait."""
_AboutOneJob = (
    protocol.Attach | protocol.Enter | protocol.Explain | protocol.OpenLog | protocol.Rerun
)


class RequestHandler:
    """Carries out each request for its caller, and makes the reply."""

    def __init__(
        self,
        home: Home,
        scheduler: Scheduler,
        gpus: GpuMonitor,
        queue_file: QueueFile,
        page: PageLinks,
        logout: LogoutGuard,
    ) -> None:
        self._home, self._scheduler, self._gpus = home, scheduler, gpus
        self._store, self._job_table = scheduler.store, scheduler.job_table
        self._shared, self._page, self._logout = home.is_shared, page, logout
        self._admission = Admission(scheduler.machine, scheduler.queues, scheduler.settings)
        self._queue_file, self._installed = queue_file, stamp(_INSTALLATION)
        self.stopping = asyncio.Event()

    def reload_queues(self) -> None:
        if self._queue_file.reload():
            self._scheduler.configure(self._queue_file.config)
            self._renew_admission()

    def _renew_admission(self) -> None:
        scheduler = self._scheduler
        self._admission = Admission(scheduler.machine, scheduler.queues, scheduler.settings)

    async def answer(
        self, request: Request, caller: Identity, channel: Channel[Envelope]
    ) -> Reply | None:
        scheduler, volumes = self._scheduler, self._scheduler.runs.volumes
        self.reload_queues()
        access = AccessControl(scheduler, caller)
        if isinstance(request, _AboutOneJob):
            request = replace(request, ref=access.resolve(request.ref))
        match request:
            case protocol.Submit(token, new_jobs, only_test):
                completed = [self._completed(each, access) for each in new_jobs]
                return await self._submit(token, access, completed, only_test=only_test)
            case protocol.Rerun():
                return await self._rerun(request, access)
            case protocol.Attach() | protocol.Wait():
                return await self._while_connected(request, access, channel)
            case protocol.Enter():
                self._enter(request, access, channel)
                return None
            case protocol.Cancel(selection):
                return JobControl(scheduler, access, selection).cancel()
            case protocol.Hold(selection, held):
                return JobControl(scheduler, access, selection).hold(held)
            case protocol.Update(selection):
                return JobControl(scheduler, access, selection).update(request, self._admission)
            case protocol.Requeue(selection):
                return JobControl(scheduler, access, selection).requeue()
            case protocol.SendSignal(selection):
                return JobControl(scheduler, access, selection).signal(request)
            case protocol.ListJobs(ended, most, selection, fold):
                found = Reporter(scheduler).listing(ended, most, access.resolved(selection), fold)
                listing = protocol.Listing(*found, self._faults())
                return protocol.Json(as_json(listing)) if request.as_json else listing
            case protocol.GetSettings():
                return protocol.CurrentSettings(scheduler.settings)
            case protocol.SetSettings(new):
                access.require_admin("change the limits and settings")
                warnings = settings.change(scheduler, new)
                self._renew_admission()
                return protocol.CurrentSettings(new, warnings)
            case protocol.GetQueues():
                return protocol.Queues(
                    settings.queue_rows(scheduler), scheduler.settings, self._faults()
                )
            case protocol.GetSite(partitions):
                await self._gpus.refresh()
                return settings.site(scheduler, caller, partitions)
            case protocol.Explain(ref):
                header = access.any_job(ref)
                return Reporter(scheduler).details(header, ref, access.may_manage(header))
            case protocol.OpenLog(ref):
                self._send_log(ref, access, channel)
                return None
            case protocol.Cordon(card, cordoned):
                access.require_admin("cordon")
                scheduler.cordon(NODE if card is None else await self._uuid(card), cordoned)
                return Done()
            case protocol.GetStatus():
                return await self._status()
            case protocol.GetUsage():
                return protocol.Usage(scheduler.usage.spans())
            case protocol.OpenPage():
                return Done(await self._page.link(caller, self.drawing))
            case protocol.ListVolumes():
                return protocol.Volumes(self._volumes(access))
            case protocol.CreateVolume(claim):
                volumes.create(caller, claim)
                return Done()
            case protocol.DeleteVolume(name):
                volumes.delete(caller, name)
                return Done()
            case protocol.PruneVolumes():
                access.require_admin("prune volumes")
                return protocol.Volumes([], tuple(await volumes.prune()))
            case protocol.Shutdown():
                access.require_admin("stop the daemon")
                channel.send(Done())
                channel.socket.detach()  # It closes as the process exits, which the client awaits.
                self.stopping.set()
                return None
            case _:
                assert_never(request)

    def _completed(self, new_job: NewJob, access: AccessControl) -> NewJob:
        """With what only the daemon knows."""
        spec, caller, after = new_job.spec, access.caller, []
        for each in spec.after:
            access.any_job(ref := access.resolve(each.ref))
            after.append(Dependency(*ref, each.on))
        for job in self._job_table.jobs.values() if new_job.singleton else ():
            if (job.header.owner.uid, job.header.spec.name) == (caller.uid, spec.name):
                after.append(Dependency(job.header.id, on="end"))
        spec = replace(spec, after=tuple(after), held_by=spec.held_by and caller.name)
        return replace(new_job, spec=spec)

    async def _submit(
        self,
        token: str,
        access: AccessControl,
        new_jobs: list[NewJob],
        original: int | None = None,
        only_test: bool = False,
    ) -> protocol.Accepted:
        caller = access.caller
        if any(new_job.spec.resources.gpus for new_job in new_jobs):
            await self._gpus.refresh()
        await self._scheduler.runs.volumes.admit(caller, (new_job.program for new_job in new_jobs))
        token = f"{caller.uid}/{token}"
        warnings: list[str] = []
        if not (jobs := self._store.submitted_as(token)):
            for position, new_job in enumerate(new_jobs):
                gang, indices = new_job.spec.gang, new_job.indices
                if gang:  # No later submission joins it, and no other user can.
                    gang = replace(gang, name=f"{gang.name}#{token[-6:]}-{caller.uid}")
                span = (min(indices), max(indices)) if indices and new_job.program.batch else None
                spec = replace(new_job.spec, gang=gang, numbered=span)
                new_jobs[position] = replace(new_job, spec=spec)
            admitted, warnings = self._admission.admit(caller, new_jobs)
            jobs = () if only_test else self._scheduler.submit(token, caller, admitted, original)
        others = () if self._shared else callers.other_daemon_warnings()
        return protocol.Accepted(
            jobs, (*warnings, *self._faults(), *others, *await self._logout.protect())
        )

    async def _rerun(self, request: protocol.Rerun, access: AccessControl) -> Reply:
        header, tasks = access.any_job(request.ref), self._store.tasks(request.ref)
        if header.owner.uid != access.caller.uid:
            raise HostError(f"job {request.ref} is {header.owner.name}'s, who alone can rerun it")
        if any(task.ended is None for task in tasks):
            raise HostError(f"job {request.ref} has not ended")
        if request.only_failed and not (tasks := [t for t in tasks if t.state != "succeeded"]):
            raise HostError(f"nothing failed in job {request.ref}")
        indices = tuple(task.ref.task for task in tasks if task.ref.task is not None)
        gang = header.spec.gang
        if gang and len(tasks) < gang.minimum:
            raise HostError(f"job {request.ref} is part of a gang; apply its manifest again")
        pruned = (each.job for each in header.spec.after if not self._store.header(each.job))
        if self._store.first_start(header.id) is None and (unknown := next(pruned, None)):
            raise HostError(
                f"job {request.ref} was to run after job {unknown}, which has been pruned"
                " and may not have succeeded; submit both again"
            )
        program = replace(self._store.program(header.id), terminal=False)
        new_job = NewJob(replace(header.spec, attached=False, held_by=""), program, indices)
        accepted = await self._submit(
            request.token, access, [new_job], header.original or header.id
        )
        job = self._job_table.jobs.get(accepted.jobs[0])
        waits = (
            f"job {number} did not succeed, so this waits until `berth rerun {number}` does;"
            " if another job has done its work, cancel this and use `berth run --after`"
            for number, awaits_rerun in (job.blockers.values() if job else ())
            if awaits_rerun
        )
        return replace(accepted, warnings=(*accepted.warnings, *waits))

    async def _while_connected(
        self,
        request: protocol.Attach | protocol.Wait,
        access: AccessControl,
        channel: Channel[Envelope],
    ) -> Reply | None:
        """A client says nothing while it waits, so whatever comes from it means that it left."""
        work = asyncio.ensure_future(
            self._wait(self._awaited(request.selection, access))
            if isinstance(request, protocol.Wait)
            else self._await_start(request.ref, access, channel)
        )
        left = asyncio.ensure_future(readable(channel.socket.fileno()))
        try:
            await asyncio.wait((work, left), return_when=asyncio.FIRST_COMPLETED)
        finally:
            work.cancel()
            left.cancel()
            await asyncio.wait((work, left))
        if work.cancelled():
            return None
        if (reply := work.result()) is None and isinstance(request, protocol.Attach):
            self._hand_over(request.ref, channel)
        return reply

    async def _await_start(
        self, ref: JobRef, access: AccessControl, channel: Channel[Envelope]
    ) -> Ended | None:
        scheduler = self._scheduler
        access.own_task(ref)
        told = False
        while ref in self._job_table:
            job, run = scheduler.job_table.jobs[ref.job], scheduler.running.get(ref)
            if run and run.control:
                return None
            job.client_left = False
            try:
                async with asyncio.timeout(None if told or run else _QUIET_SECONDS):
                    await job.changed()
            except TimeoutError:
                if told := ref in self._job_table and ref not in scheduler.running:
                    reasons, _ = Reporter(scheduler).why(job)
                    channel.send(protocol.Notice(f"job {ref} waits: {in_words(reasons)}"))
            except asyncio.CancelledError:
                job.client_left = True
                raise
        return await self._wait([ref])

    def _hand_over(self, ref: JobRef, channel: Channel[Envelope]) -> None:
        """If the run has just ended, the client is hung up on, and asks again."""
        if run := self._scheduler.running.get(ref):
            terminal = self._store.program(ref.job).terminal
            channel.send(protocol.Started(run.grant, terminal, describe(run.grant)))
            run.send(Serve(), [channel.socket.fileno()])

    def _enter(
        self, request: protocol.Enter, access: AccessControl, channel: Channel[Envelope]
    ) -> None:
        owner = access.own_task(ref := request.ref).owner
        if access.caller.uid not in (0, owner.uid):
            raise HostError(f"job {ref} is {owner.name}'s, who alone can run commands in it")
        if (run := self._scheduler.running.get(ref)) is None:
            raise HostError(f"job {ref} is not running")
        run.require_current()
        if (
            sum(map(len, (*request.argv, request.term or b""))) + 5 * len(request.argv)
            > protocol.CHUNK
        ):
            raise HostError(f"a command inside a job may take {protocol.CHUNK >> 10} KiB")
        channel.send(protocol.Started(run.grant, request.term is not None))
        run.send(StartGuest(request.argv, request.term), [channel.socket.fileno()])

    def _awaited(self, selection: Selection, access: AccessControl) -> list[JobRef]:
        """Ids and ranges include jobs that have ended. Filters alone do not."""
        selection = access.resolved(selection)
        named = [each.first for each in selection.ranges if each.last is None]
        if named and selection == Selection.of(*named):
            for ref in named:
                access.any_job(ref)
            return named
        every = selection or Selection(names=("*",))
        refs = JobControl(self._scheduler, access, every, acts=False).refs()
        if selection.ranges:
            own = replace(selection, users=selection.users or (access.caller.name,))
            refs += EndedJobs(self._store, own).refs()
        return refs

    async def _wait(self, refs: list[JobRef]) -> Ended:
        jobs = self._scheduler.job_table.jobs
        endings = []
        for ref in refs:
            while ref in self._job_table:
                await jobs[ref.job].changed()
            if (ending := self._store.worst_ending(ref)) is None:
                raise HostError(f"job {ref} has been pruned meanwhile, so its status is not known")
            endings.append(ending)
        if worst := min(endings, key=lambda each: each[1].state == "succeeded", default=None):
            return Ended(*worst)
        return Ended(refs[0] if refs else JobRef(0), Outcome("succeeded", 0))

    def _send_log(self, ref: JobRef, access: AccessControl, channel: Channel[Envelope]) -> None:
        header = access.own_task(ref)
        owner, paths = header.owner, dict[bytes, None]()
        (task,) = self._store.tasks(ref)
        if (task.started or task.restarts.total) and self._store.program(ref.job).batch:
            own = batch.named(self._store.program(ref.job), header, ref)
            paths = dict.fromkeys(filter(None, (own.output, own.error)))
        reply = protocol.Log(ref in self._job_table, tuple(paths), owner.uid)
        with logs.opened(self._home.log(owner.uid, ref), owner) as files:
            channel.send(reply, files)

    def _volumes(self, access: AccessControl) -> list[VolumeRow]:
        return self._scheduler.runs.volumes.rows(None if access.is_admin else access.caller.uid)

    def drawing(self, viewer: Identity) -> WorkstationDrawing:
        volumes = self._volumes(AccessControl(self._scheduler, viewer))
        return WorkstationDrawing(self._scheduler, volumes, self._faults())

    async def _status(self) -> protocol.Status:
        await self._gpus.refresh()
        kind = "shared by all users" if self._shared else "private"
        found = {"daemon": f"{kind}, in {self._home.path}", **facts(self._scheduler)}
        found["logout"] = self._logout.fact
        warnings = *self._faults(), *callers.other_daemon_warnings()
        return protocol.Status(found, Reporter(self._scheduler).devices(), warnings)

    async def _uuid(self, card: str) -> str:
        await self._gpus.refresh()
        machine = self._scheduler.machine
        for gpu in machine.gpus:
            if card in (gpu.uuid, str(gpu.position)):
                return gpu.uuid
        if card in self._scheduler.cordons:
            return card
        raise HostError(f'there is no GPU "{card}"; this machine has {machine}')

    def _faults(self) -> tuple[str, ...]:
        faults = [self._store.fault, self._scheduler.runs.fault, self._queue_file.fault]
        faults.append(self._scheduler.runs.launcher.fault)
        if stamp(_INSTALLATION) != self._installed:
            faults.append(f"Berth was reinstalled under the daemon; {self._home.restart_advice}")
        return tuple(filter(None, faults))
