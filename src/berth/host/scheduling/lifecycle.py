"""The life of a whole job: it waits for others, is offered, may be stopped, and is retired."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

from berth.host.jobs.values import Dependency, JobHeader, JobRef, Outcome, StopCause
from berth.host.scheduling.dependencies import Dependencies, DependencyState, why_never
from berth.host.scheduling.end_commands import EndCommands
from berth.host.scheduling.job_table import Index, Job, JobTable, PendingDependency
from berth.host.scheduling.offers import Offers
from berth.host.scheduling.progress import JobProgress
from berth.host.scheduling.runs import Run
from berth.host.storage.store import JobStore
from berth.host.supervisor.messages import Stop
from berth.host.volumes.manager import claims_of
from berth.machine.bubblewrap import NOT_EXECUTABLE


class Lifecycle:
    """Acts on whole jobs and gangs, and on the jobs that come after them."""

    def __init__(
        self,
        job_table: JobTable,
        running: Mapping[JobRef, Run],
        store: JobStore,
        offers: Offers,
        end_commands: EndCommands,
        tasks: asyncio.TaskGroup,
    ) -> None:
        self._job_table, self._running, self._store = job_table, running, store
        self._offers, self._end_commands, self._tasks = offers, end_commands, tasks
        self._dependencies = Dependencies(store, job_table)
        self._deadlines: dict[Job, asyncio.Task[None]] = {}

    def add(self, header: JobHeader, indices: list[Index]) -> Job:
        """Nothing of it is offered until it is released."""
        job = self._job_table.add(header, indices)
        self._dependencies.watch(job)
        if header.spec.policy:
            job.progress = JobProgress(header.spec.policy, len(indices))
        if header.spec.gang:
            job.has_claims = bool(claims_of(self._store.program(header.id)))
        return job

    def release(self, jobs: Collection[Job]) -> None:
        """Offer new jobs, or have them wait for those that they come after."""
        for job in jobs:
            for dependency in job.header.spec.after:
                self._review(job, dependency)
        for job in jobs:
            self.advance(job)

    def advance(self, job: Job) -> None:
        """Offer what the job has room for, or retire it if nothing is left."""
        self._offers.offer(job)
        if not len(job) and self._job_table.remove(job):
            self._dependencies.forget(job)
            if timer := self._deadlines.pop(job, None):
                timer.cancel()
            self._end_commands.job_ended(job.header)
            self.review_dependents(job.header)
        job.notify()

    def review_dependents(self, header: JobHeader, tasks: Iterable[Index] | None = None) -> None:
        for job, dependency in self._dependencies.concerned_by(header, tasks):
            self._review(job, dependency)
            self.advance(job)

    def cancel(self, refs: Collection[JobRef], note: str) -> None:
        """A gang cannot do without a member, so it is cancelled whole."""
        refs = self.with_gangs(refs)
        self._store.cancel(refs, Outcome.cancelled(note), time.time())
        for run in self._runs_of(refs):
            run.end(Stop("cancelled", note))
        self.withdraw_all(refs)

    def stop_jobs(self, refs: Collection[JobRef], stop: Stop) -> None:
        """Cancel whole jobs in the same commit as what is staged, however long the disk is full."""
        runs = self._runs_of(refs)

        async def finish() -> None:
            await self._store.durable()
            for run in runs:
                run.end(stop)
            self.withdraw_all(refs)

        self._store.stage_cancel(refs, Outcome.cancelled(stop.note), time.time())
        for run in runs:
            run.stop = stop
        for job in (self._job_table.jobs[ref.job] for ref in refs):
            job.cancelling = True
            self._offers.hold_back(job)
        self._tasks.create_task(finish())

    def with_gangs(self, refs: Collection[JobRef]) -> set[JobRef]:
        members = [
            job for ref in refs for job in self._job_table.gang_of(self._job_table.jobs[ref.job])
        ]
        return {*refs, *(JobRef(job.header.id) for job in members)}

    def withdraw_all(self, refs: Collection[JobRef]) -> None:
        jobs, tasks = self._job_table.jobs, defaultdict[int, set[Index]](set)
        for ref in refs:
            tasks[ref.job].add(ref.task)
        withdrawn = [jobs[number] for number in sorted(tasks) if number in jobs]
        for job in withdrawn:
            self._offers.withdraw(job, tasks[job.header.id])
        for job in withdrawn:
            self.advance(job)
            self.review_dependents(job.header)

    def keep_deadline(self, job: Job) -> None:
        async def expire() -> None:
            await asyncio.sleep(job.deadline - time.time())
            ending = sum(JobRef(job.header.id, index) not in self._running for index in job.active)
            if job.progress and not job.progress.is_over and len(job) > ending:
                job.progress.time_out()
                self.conclude(job, job.progress)

        if job.deadline < math.inf:
            self._deadlines[job] = self._tasks.create_task(expire())

    def conclude(self, job: Job, progress: JobProgress) -> None:
        """Act on the job's own outcome, if it has one."""
        outcome, whole = progress.outcome, JobRef(job.header.id)
        if outcome is None:
            return
        self._store.stage_outcome(whole.job, outcome)
        if progress.is_over:
            refs = {whole} if outcome.state == "succeeded" else self.with_gangs([whole])
            cause: StopCause = "timed-out" if time.time() >= job.deadline else "cancelled"
            self.stop_jobs(refs, Stop(cause, outcome.note))
        else:
            retries = [JobRef(whole.job, index) for index in job.backing_off]
            self._store.stage_cancel(retries, Outcome.cancelled(outcome.note), time.time())
            job.backing_off.clear()

    def _review(self, job: Job, dependency: Dependency) -> None:
        """See how one of those that this job comes after stands."""
        if job.started is not None or job.cancelling or not len(job):
            return
        state, cause = self._dependencies.state_of(job, dependency)
        if state is DependencyState.MET:
            job.blockers.pop(dependency, None)
            return
        job.blockers[dependency] = PendingDependency(cause, state is DependencyState.AWAITS_RERUN)
        self._offers.hold_back(job)
        if state is DependencyState.NEVER:
            note = why_never(dependency, cause)
            self.stop_jobs({JobRef(job.header.id)}, Stop("cancelled", note))

    def fail_gang(self, ref: JobRef, why: str) -> None:
        self._store.stage_end(ref, Outcome("failed", NOT_EXECUTABLE, why), time.time())
        self.stop_jobs(
            self.with_gangs([ref]), Stop("cancelled", f"{ref} of its gang failed: {why}")
        )

    def _runs_of(self, refs: Collection[JobRef]) -> list[Run]:
        return [
            run for run in self._running.values() if run.ref in refs or JobRef(run.ref.job) in refs
        ]
