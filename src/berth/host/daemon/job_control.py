"""The requests that act on a selection of jobs: cancel, hold, change, requeue and signal."""

from collections.abc import Callable, Iterator

from msgspec.structs import replace

from berth.host.daemon.callers import AccessControl
from berth.host.ipc import protocol
from berth.host.ipc.protocol import Done
from berth.host.jobs.selection import Selection
from berth.host.jobs.values import HostError, JobRef, JobSpec
from berth.host.scheduling.admission import Admission
from berth.host.scheduling.job_table import Job
from berth.host.scheduling.runs import Run
from berth.host.scheduling.scheduler import Scheduler
from berth.host.supervisor.messages import SignalJob, Stop
from berth.model.words import counted


class JobControl:
    """One caller's request. A range or filter takes only their jobs, unless it names users."""

    def __init__(
        self,
        scheduler: Scheduler,
        access: AccessControl,
        selection: Selection,
        *,
        acts: bool = True,
    ) -> None:
        """Unless it `acts`, other users' jobs may be among them."""
        self._scheduler, self._access, self._acts = scheduler, access, acts
        self._selection = selection = access.resolved(selection)
        self._named = [each.first for each in selection.ranges if each.last is None]
        for ref in self._named:
            (access.own_job if acts else access.any_job)(ref)
        self._is_listed = selection == Selection.of(*self._named) and bool(self._named)
        """It names each job by its id."""

    def cancel(self) -> Done:
        refs = self.refs()
        self._scheduler.lifecycle.cancel(refs, f"cancelled by {self._access.caller.name}")
        if not self._is_listed:
            return self._tally("cancelled", {ref.job for ref in refs})
        over = ", ".join(str(ref) for ref in self._named if not any(r.covers(ref) for r in refs))
        return Done(over and f"job {over} had ended already")

    def hold(self, held: bool) -> Done:
        caller = self._access.caller

        def changed(job: Job) -> JobSpec:
            holder = job.header.spec.held_by
            if holder not in ("", caller.name) and not self._access.is_admin:
                raise HostError(f"job {job.header.id} is held by {holder}, an administrator")
            return replace(job.header.spec, held_by=caller.name if held else "")

        return self._change("held" if held else "released", changed)

    def update(self, request: protocol.Update, admission: Admission) -> Done:
        admission.check_change(request.priority, request.time_limit, self._access.is_admin)

        def changed(job: Job) -> JobSpec:
            resources = job.header.spec.resources
            if request.priority is not None:
                resources = replace(resources, priority=request.priority)
            if request.time_limit is not None:
                resources = replace(resources, time_limit=request.time_limit)
            return replace(job.header.spec, resources=resources)

        return self._change("changed", changed)

    def requeue(self) -> Done:
        runs = self._runs()
        for run in runs:
            if run.job.spec.gang or not run.job.spec.requeue.on_request:
                why = "is part of a gang" if run.job.spec.gang else "has --no-requeue"
                raise HostError(f"job {run.ref} {why}, and cannot be requeued")
        for run in runs:
            if run.stop is None or run.stop.cause == "evicted":
                run.end(Stop("evicted", f"requeued by {self._access.caller.name}", True))
        return self._tally("requeued", {run.ref.job for run in runs})

    def signal(self, request: protocol.SendSignal) -> Done:
        runs = self._runs()
        for run in runs:
            run.require_current()
        for run in runs:
            run.send(SignalJob(request.number, request.to_commands, request.to_steps))
        return self._tally("signalled", {run.ref.job for run in runs})

    def refs(self) -> list[JobRef]:
        """The unfinished jobs that it has whole, and the tasks of those that it has in part."""
        selection, refs = self._selection, []
        for job in self._jobs() if selection else ():
            number, ranges = job.header.id, selection.task_ranges(job.header.id)
            own = [
                JobRef(number, index)
                for index, state in (job.states() if ranges or selection.states else ())
                if selection.has_state(state)
                and (not ranges or any(each.has_task(index) for each in ranges))
            ]
            is_whole = not ranges and (not selection.states or len(own) == len(job))
            refs += [JobRef(number)] if is_whole else own
        return refs

    def _jobs(self) -> Iterator[Job]:
        table, selection, access = self._scheduler.job_table.jobs, self._selection, self._access
        named = {ref.job for ref in self._named}
        for number in sorted(named & table.keys()) if self._is_listed else list(table):
            header = table[number].header
            is_meant = selection.users or number in named or header.owner.uid == access.caller.uid
            if is_meant and selection.has_job(number, header.owner.name, header.spec.name):
                if self._acts and not access.may_manage(header):
                    access.own_job(JobRef(number))
                yield table[number]

    def _runs(self) -> list[Run]:
        refs, running = set(self.refs()), self._scheduler.running.values()
        runs = [run for run in running if run.ref in refs or JobRef(run.ref.job) in refs]
        for ref in self._named if self._is_listed else ():
            if not any(ref.covers(run.ref) for run in runs):
                raise HostError(f"job {ref} is not running")
        return runs

    def _change(self, done: str, changed: Callable[[Job], JobSpec]) -> Done:
        """Of each job that has a waiting task, and of the rest of its gang."""
        table = self._scheduler.job_table
        for each in self._selection.ranges:
            if each.first.task is not None:
                raise HostError(f"an array is {done} whole; name job {each.first.job}")
        numbers = dict.fromkeys(ref.job for ref in self.refs())
        jobs = [job for job in map(table.jobs.__getitem__, numbers) if len(job) > len(job.active)]
        waiting = {job.header.id for job in jobs}
        for ref in self._named if self._is_listed else ():
            if ref.job not in waiting:
                raise HostError(f"job {ref} {'runs already' if ref in table else 'has ended'}")
        self._scheduler.change(
            {it: changed(it) for job in jobs for it in table.gang_of(job) or [job]}
        )
        return self._tally(done, waiting)

    def _tally(self, done: str, jobs: set[int]) -> Done:
        if self._is_listed:
            return Done()
        whose = "" if self._selection.users else " of yours"
        return Done(f"{done} {counted(len(jobs), 'job')}" if jobs else f"no job{whose} matches")
