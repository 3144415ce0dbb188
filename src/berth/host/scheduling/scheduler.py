"""The life of a task: offer it to the engine, start it once placed, and record or retry its end.

The engine sees only the tasks that could start: none whose job waits for another, and of an array
no more than its cap, or than the machine could run at once.
"""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Collection, Coroutine, Iterable, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from berth.engine import api
from berth.engine.api import Decision, Engine
from berth.host.jobs.settings import Settings
from berth.host.jobs.values import (
    Dependency,
    Identity,
    JobHeader,
    JobRef,
    JobSpec,
    NewJob,
    Outcome,
    StopCause,
)
from berth.host.scheduling import workstation
from berth.host.scheduling.dependencies import Dependencies, DependencyState, why_never
from berth.host.scheduling.end_commands import EndCommands
from berth.host.scheduling.gang_mounts import GangMounts
from berth.host.scheduling.job_table import Backoff, Index, Job, JobTable, PendingDependency
from berth.host.scheduling.loop import EngineLoop
from berth.host.scheduling.progress import FailedAttempt, JobProgress
from berth.host.scheduling.queue_rules import with_caps
from berth.host.scheduling.runs import Run, RunEnd, RunManager
from berth.host.scheduling.workstation import Workstation
from berth.host.storage.store import JobStore, Restarts
from berth.host.supervisor.messages import Stop
from berth.host.volumes.manager import claims_of
from berth.machine.bubblewrap import NOT_EXECUTABLE
from berth.model.cpusets import parse_set, union
from berth.model.objects import Allotment
from berth.model.pod import Pod
from berth.model.queues import QueueConfig
from berth.model.refusal import Refusal
from berth.model.usage import IDLE, Amounts, History, Span
from berth.operations.waiting import steady_time


class Scheduler:
    """Keeps the job table, the store and the engine in step, and acts on decisions."""

    def __init__(
        self,
        machine: Workstation,
        queues: QueueConfig | None,
        store: JobStore,
        runs: RunManager,
        tasks: asyncio.TaskGroup,
    ) -> None:
        self.machine, self.queues, self.store, self.runs = machine, queues, store, runs
        self.engine = Engine(schedulers={workstation.SCHEDULER})
        self.loop = EngineLoop(self.engine, self._act, self._free_cores)
        self.job_table = JobTable()
        self.running: dict[JobRef, Run] = {}
        self.cordons, self.settings = store.cordons(), store.settings()
        self._tasks, self._end_commands = tasks, EndCommands(runs.home, store, tasks)
        self._protected: set[str] = set()
        self._dependencies = Dependencies(store, self.job_table)
        self._gang_mounts = GangMounts(
            machine,
            self.job_table,
            store,
            runs.volumes,
            tasks,
            self._put_member,
            self.loop.remove_pod,
            self._fail_gang,
        )
        self._deadlines: dict[Job, asyncio.Task[None]] = {}
        store.usage.count_earlier_runs(machine.use_of, time.time())
        self._restore_usage()
        self.loop.send(api.QueuesSeen(self.queues_in_force))
        self.update_node()

    @property
    def queues_in_force(self) -> QueueConfig:
        return with_caps(self.queues or self.machine.default_queues(), self.settings)

    def recover(self) -> None:
        """Take up where the last daemon left off."""
        jobs = {header.id: self._enter(header, []) for header in self.store.unfinished()}
        started = []
        for task in reversed(self.store.open_tasks()):
            job = jobs[task.ref.job]
            if any(task.restarts):
                job.restarts[task.ref.task] = task.restarts
            if task.grant:
                started.append(task)
            elif task.retry_at:
                self._back_off(job, task.ref.task, Backoff(task.retry_at, task.note))
                continue
            job.held_back.append(task.ref.task)
        for job in jobs.values():
            self._restore(job)
        for task in started:
            assert task.grant is not None
            job, stop = jobs[task.ref.job], Stop("cancelled", task.note)
            run = Run(job.header, task.ref, task.grant, task.started or 0, queue=task.queue)
            run.stop = stop if task.state == "stopping" else None
            run.restarts = task.restarts
            job.offered[task.ref.task] = self._pod(job, task.ref.task)
            job.held_back.remove(task.ref.task)
            self._track(job, run, self.runs.adopt(run, job.notify))
        self.runs.forget_all_but(self.running.values())
        self.runs.volumes.recover([(ref, run.grant.token) for ref, run in self.running.items()])
        for job in jobs.values():  # After the runs, so that those which ended in time count first.
            self._keep_deadline(job)
        self.engine.settle_arrivals(steady_time())  # So that a run which has ended is counted.
        self._release(jobs.values())
        self._end_commands.recover(jobs)

    def configure(self, queues: QueueConfig | None) -> None:
        """With a file and without one, a job is another pod, so a change of that resends all."""
        switches, self.queues = (queues is None) != (self.queues is None), queues
        offered = [
            (job, i) for job in self.job_table.jobs.values() if switches for i in job.offered
        ]
        # The engine lacks those that are mounting.
        known = [(job, i) for job, i in offered if job.offered[i].uid in self.loop.pods]
        for job, index in known:
            self.loop.remove_pod(job.offered[index].uid)
        if switches:  # What runs is counted from its start again.
            self._stage_idle_time()
            self._restore_usage()
        self.loop.send(api.QueuesSeen(self.queues_in_force))
        for job, index in offered:
            job.offered[index] = self._pod(job, index)
        for job, index in known:
            self._put_pod(job, index)

    def keep_settings(self, settings: Settings) -> None:
        self.store.keep_settings(settings)
        self.settings = settings
        self.loop.send(api.QueuesSeen(self.queues_in_force))

    def update_node(self) -> None:
        self.loop.send(api.NodeSeen(self.machine.node(self.cordons)))

    def resend_gpu_pods(self) -> None:
        """Once MPS has come or gone, they are other pods."""
        for job in self.job_table.jobs.values():
            for index in list(job.offered) if job.header.spec.resources.gpus else ():
                job.offered[index] = self._pod(job, index)
                if job.offered[index].uid in self.loop.pods:
                    self._put_pod(job, index)

    def submit(
        self, token: str, owner: Identity, new_jobs: Sequence[NewJob], original: int | None
    ) -> tuple[int, ...]:
        headers = self.store.add(token, owner, new_jobs, time.time(), original)
        pairs = list(zip(headers, new_jobs, strict=True))
        self._end_commands.due.update(header.id for header, new in pairs if new.program.on_end)
        self._release([self._enter(h, [*sorted(d.indices)[::-1]] or [None]) for h, d in pairs])
        for header in headers if original else ():
            self._review_dependents(header)
        return tuple(header.id for header in headers)

    def cancel(self, refs: Collection[JobRef], note: str) -> None:
        """A gang cannot do without a member, so it is cancelled whole."""
        refs = self._with_gangs(refs)
        self.store.cancel(refs, Outcome.cancelled(note), time.time())
        for run in self._runs_of(refs):
            run.end(Stop("cancelled", note))
        self._withdraw_all(refs)

    def change(self, specs: Mapping[Job, JobSpec]) -> None:
        """It applies to the tasks that start from now on."""
        self.store.change({job.header.id: spec for job, spec in specs.items()})
        for job, spec in specs.items():
            job.header = job.header._replace(spec=spec)
            self._hold_back(job)
        for job in specs:
            self._advance(job)

    def cordon(self, subject: str, cordoned: bool) -> None:
        self.store.cordon(subject, cordoned)
        self.cordons = self.store.cordons()
        self.update_node()

    async def store_idle_time(self) -> None:
        """No run's end does that."""
        self._stage_idle_time()
        await self.store.durable()

    def usage(self) -> list[Span]:
        """Run by run, which the engine's history has only by hours and days."""
        self._stage_idle_time()
        now = time.time()
        return [*self.store.usage.spans(), *(self._use_of(it, now) for it in self.running.values())]

    def queue_of(self, ref: JobRef) -> str | None:
        """Known only while the engine sees the task."""
        application = self.engine.applications.of_pod.get(str(ref))
        return application.path if application else None

    def awaits_gang(self, job: Job) -> bool:
        """Whether it waits, and too few of its gang do for it to ask for its claims."""
        waiting = [JobRef(job.header.id, index) for index in job.offered.keys() - job.active]
        asked = any(ref in self._gang_mounts for ref in waiting)
        return bool(job.header.spec.gang and waiting) and not asked

    def _restore_usage(self) -> None:
        self._idle_stored = Span(IDLE, now := time.time(), now, Amounts())
        self.loop.send(api.UsageSeen(History(self.store.usage.spans(), now), has_running=False))

    def _stage_idle_time(self) -> None:
        now, stored = self.engine.accounting.history(steady_time()).as_of, self._idle_stored
        total = self.engine.applications.meter.totals.get(IDLE, Amounts())
        self._idle_stored = stored._replace(end=now, amounts=total)
        if total != stored.amounts:
            self.store.usage.stage(Span(IDLE, stored.end, now, total.plus(stored.amounts, -1)))

    def _use_of(self, run: Run, until: float) -> Span:
        return self.machine.use_of(run.queue, run.job.owner.name, run.grant, run.started, until)

    def _free_cores(self) -> int:
        taken = union(parse_set(run.grant.held_cpus) for run in self.running.values())
        return sum(not core & taken for core in self.machine.topology.cores)

    def _enter(self, header: JobHeader, indices: list[Index]) -> Job:
        if (user := header.owner.name) not in self._protected:
            self._protected.add(user)
            self.loop.send(api.ObjectSeen(workstation.no_eviction_budget(user)))
        job = self.job_table.add(header, indices)
        self._dependencies.watch(job)
        if header.spec.policy:
            job.progress = JobProgress(header.spec.policy, len(indices))
        if header.spec.gang:
            job.has_claims = bool(claims_of(self.store.program(header.id)))
        return job

    def _restore(self, job: Job) -> None:
        store, number = self.store, job.header.id
        job.started = store.first_start(number)
        if policy := job.header.spec.policy:
            tasks = store.tasks(JobRef(number))
            job.progress = JobProgress(policy, len(tasks))
            job.progress.restore(tasks, store.failures(number), store.outcome(number))

    def _release(self, jobs: Collection[Job]) -> None:
        """Offer new jobs, or have them wait for those that they come after."""
        for job in jobs:
            for dependency in job.header.spec.after:
                self._review(job, dependency)
        for job in jobs:
            self._advance(job)

    def _review(self, job: Job, dependency: Dependency) -> None:
        """See how one of those that this job comes after stands."""
        if job.started is not None or job.cancelling or not len(job):
            return
        state, cause = self._dependencies.state_of(job, dependency)
        if state is DependencyState.MET:
            job.blockers.pop(dependency, None)
            return
        job.blockers[dependency] = PendingDependency(cause, state is DependencyState.AWAITS_RERUN)
        self._hold_back(job)
        if state is DependencyState.NEVER:
            note = why_never(dependency, cause)
            self._stop_jobs({JobRef(job.header.id)}, Stop("cancelled", note))

    def _review_dependents(self, header: JobHeader, tasks: Iterable[Index] | None = None) -> None:
        for job, dependency in self._dependencies.concerned_by(header, tasks):
            self._review(job, dependency)
            self._advance(job)

    def _advance(self, job: Job) -> None:
        """Offer what the job has room for, or retire it if nothing is left."""
        gang = self.job_table.gang_of(job)
        for each in gang or (job,):
            self._offer(each)
        if gang:
            self._lower_minimum(gang, minimum := self.job_table.minimum(job))
            self._gang_mounts.update(gang, minimum)
        if not len(job) and self.job_table.remove(job):
            self._dependencies.forget(job)
            if timer := self._deadlines.pop(job, None):
                timer.cancel()
            self._end_commands.job_ended(job.header)
            self._review_dependents(job.header)
        job.notify()

    def _offer(self, job: Job) -> None:
        spec = job.header.spec
        window = min(spec.cap or len(job), 2 * self.machine.threads + 2)
        may_start = not (job.blockers or job.cancelling or spec.held_by)
        while job.held_back and may_start and len(job.offered) < window:
            pod = self._pod(job, job.held_back[-1])
            job.offered[index := job.held_back.pop()] = pod
            if not spec.gang:  # A member is sent once its volumes are mounted.
                self._put_pod(job, index)

    def _lower_minimum(self, gang: Sequence[Job], minimum: int) -> None:
        """The engine forgets a gang once its members have gone, so those that wait say it anew."""
        for job in gang:
            for index, pod in list(job.offered.items()):
                declared = pod.membership and pod.membership.declared
                if index not in job.active and declared and declared.minimum > minimum:
                    job.offered[index] = self._pod(job, index)
                    if pod.uid in self.loop.pods:
                        self._put_pod(job, index)

    def _put_member(self, ref: JobRef) -> None:
        self._put_pod(self.job_table.jobs[ref.job], ref.task)

    def _fail_gang(self, ref: JobRef, why: str) -> None:
        self.store.stage_end(ref, Outcome("failed", NOT_EXECUTABLE, why), time.time())
        self._stop_jobs(
            self._with_gangs([ref]), Stop("cancelled", f"{ref} of its gang failed: {why}")
        )

    def _put_pod(self, job: Job, index: Index) -> None:
        pod = job.offered[index]
        if run := self.running.get(JobRef(job.header.id, index)):
            pod = workstation.running(
                replace(pod, started=run.started), run.grant, run.is_over_budget
            )
        self.loop.put_pod(pod)

    def _pod(self, job: Job, index: Index) -> Pod:
        header = job.header
        if gang := header.spec.gang:
            gang = replace(gang, minimum=self.job_table.minimum(job))
            header = header._replace(spec=replace(header.spec, gang=gang))
        return self.machine.pod(header, JobRef(header.id, index), self.queues is not None)

    def _with_gangs(self, refs: Collection[JobRef]) -> set[JobRef]:
        members = [
            job for ref in refs for job in self.job_table.gang_of(self.job_table.jobs[ref.job])
        ]
        return {*refs, *(JobRef(job.header.id) for job in members)}

    def _runs_of(self, refs: Collection[JobRef]) -> list[Run]:
        return [
            run for run in self.running.values() if run.ref in refs or JobRef(run.ref.job) in refs
        ]

    def _stop_jobs(self, refs: Collection[JobRef], stop: Stop) -> None:
        """Cancel whole jobs in the same commit as what is staged, however long the disk is full."""
        runs = self._runs_of(refs)

        async def finish() -> None:
            await self.store.durable()
            for run in runs:
                run.end(stop)
            self._withdraw_all(refs)

        self.store.stage_cancel(refs, Outcome.cancelled(stop.note), time.time())
        for run in runs:
            run.stop = stop
        for job in (self.job_table.jobs[ref.job] for ref in refs):
            job.cancelling = True
            self._hold_back(job)
        self._tasks.create_task(finish())

    def _hold_back(self, job: Job) -> None:
        """Take the waiting tasks from the engine again."""
        for index in reversed([index for index in job.offered if index not in job.active]):
            self._take_back(job, index)
            job.held_back.append(index)

    def _take_back(self, job: Job, index: Index) -> None:
        ref = JobRef(job.header.id, index)
        self.loop.remove_pod(job.offered.pop(index).uid)
        self._gang_mounts.forget(ref)
        self.runs.volumes.release(ref)

    def _withdraw_all(self, refs: Collection[JobRef]) -> None:
        jobs, tasks = self.job_table.jobs, defaultdict[int, set[Index]](set)
        for ref in refs:
            tasks[ref.job].add(ref.task)
        withdrawn = [jobs[number] for number in sorted(tasks) if number in jobs]
        for job in withdrawn:
            self._withdraw(job, tasks[job.header.id])
        for job in withdrawn:
            self._advance(job)
            self._review_dependents(job.header)

    def _withdraw(self, job: Job, tasks: set[Index]) -> None:
        """Drop those of these tasks that wait. None stands for all."""

        def stays(index: Index) -> bool:
            return None not in tasks and index not in tasks

        job.held_back = list(filter(stays, job.held_back))
        job.backing_off = {i: backoff for i, backoff in job.backing_off.items() if stays(i)}
        for index in list(job.offered):
            if not stays(index) and JobRef(job.header.id, index) not in self.running:
                self._take_back(job, index)

    def _act(self, decision: Decision) -> None:
        match decision:
            case api.Placed(pod, _, allotments):
                self._start(pod, allotments)
            case api.Evict(pod, why):
                run = self.running[ref_of(pod)]
                if run.job.spec.resources.preemptible or self.engine.accounting.is_over_budget(pod):
                    run.end(run.stop or Stop("evicted", why.message))
                else:  # A budget keeps preemptors off, but not a broken gang's timeout.
                    self.loop.send(api.EvictionFailed(pod.uid))
            case api.Terminate(pod, why):
                self._tasks.create_task(self._refuse(ref_of(pod), why))

    async def _refuse(self, ref: JobRef, why: Refusal) -> None:
        """As when the queue file has changed since the job was admitted."""
        self.store.stage_end(ref, Outcome.cancelled(why.message), time.time())
        await self.store.durable()
        self._withdraw_all([ref])

    def _start(self, pod: Pod, allotments: Collection[Allotment]) -> None:
        ref = ref_of(pod)
        job = self.job_table.jobs[ref.job]
        grant = self.runs.grant(job.header.spec, allotments, self.running.values())
        run = Run(job.header, ref, grant, time.time(), queue=self.queue_of(ref))
        run.is_over_budget = self.engine.accounting.is_over_budget(pod)
        if job.started is None:
            job.started = run.started
            self.store.stage_first_start(ref.job, run.started)
            self._keep_deadline(job)
        run.deadline, run.restarts = job.deadline, job.restarts.get(ref.task, Restarts())
        self.store.stage_start(ref, grant, run.queue, run.started)
        self._track(job, run, self._launch(job, run))

    async def _launch(self, job: Job, run: Run) -> RunEnd:
        await self.store.durable()
        self._review_dependents(job.header, [run.ref.task])
        expects_client = job.header.spec.attached and not job.client_left
        return await self.runs.launch(run, expects_client, job.notify)

    def _track(self, job: Job, run: Run, ending: Coroutine[Any, Any, RunEnd]) -> None:
        self.running[run.ref] = run
        job.active.add(run.ref.task)
        self._put_pod(job, run.ref.task)
        self._tasks.create_task(self._await_end(job, run, ending))

    async def _await_end(self, job: Job, run: Run, ending: Coroutine[Any, Any, RunEnd]) -> None:
        outcome, ended = await ending
        stop = run.stop if run.stop and run.stop.cause != "evicted" else None
        is_evicted = outcome is None and run.stop is not None and not (stop or run.stop.on_request)
        if stop:
            outcome = outcome or Outcome.cancelled(stop.note)
        elif outcome is None or run.goes_back_after(outcome):
            self._count_restart(job, run, outcome)
            outcome = None
        del self.running[run.ref]
        self._stage_usage(run, ended, is_evicted)
        self._gang_mounts.forget(run.ref)
        if outcome is None:
            await self._requeue(job, run)
        elif job.progress and not job.progress.is_over and (not stop or not outcome.status):
            await self._apply_policy(job, job.progress, run, outcome, ended)
        else:
            self._stage_end(run, outcome, ended)
            await self._finish(job, run)
        self._advance(job)
        self._review_dependents(job.header, [run.ref.task])

    def _count_restart(self, job: Job, run: Run, outcome: Outcome | None) -> None:
        if self.runs.record(run):  # Or nothing ran.
            is_late = outcome is not None and outcome.state == "timed-out" and not run.stop
            restarts = Restarts(run.restarts.total + 1, run.restarts.at_limit + is_late)
            job.restarts[run.ref.task] = restarts
            self.store.stage_restarts(run.ref, restarts)

    def _stage_usage(self, run: Run, ended: float, is_evicted: bool) -> None:
        run.held_until = ended = self.runs.held_until(run, ended)
        self.store.stage_used(run.ref, self.runs.used(run))
        self.store.usage.stage(span := self._use_of(run, ended))
        if is_evicted and span.amounts.gpus:
            self.store.usage.stage(Span(span.key, ended, ended, Amounts(lost=span.amounts.gpus)))

    async def _requeue(self, job: Job, run: Run) -> None:
        index = run.ref.task
        self.loop.remove_pod(str(run.ref), ended=run.held_until)
        self.store.stage_requeue(run.ref)
        job.notify()
        await self.store.durable()
        self.runs.forget(run)
        job.active.discard(index)
        if job.cancelling or job.header.spec != run.job.spec or job.header.spec.held_by:
            self._hold_back(job)
        elif not job.header.spec.gang:
            await self.runs.volumes.mounted(run.ref)
            if index in job.offered and index not in job.active:
                self._put_pod(job, index)

    def _stage_end(self, run: Run, outcome: Outcome, ended: float) -> None:
        self.loop.remove_pod(str(run.ref), succeeded=True, ended=run.held_until)
        self.runs.volumes.release(run.ref)
        self.store.stage_end(run.ref, outcome, ended)

    async def _finish(self, job: Job, run: Run) -> None:
        await self.store.durable()
        self.runs.forget(run)
        job.offered.pop(run.ref.task, None)
        job.active.discard(run.ref.task)

    async def _apply_policy(
        self, job: Job, progress: JobProgress, run: Run, outcome: Outcome, ended: float
    ) -> None:
        """The task's end and the job's are one commit, so a restart sees both or neither."""
        if outcome.state == "succeeded":
            progress.succeed(run.ref)
        elif ended >= job.deadline:
            progress.time_out()
        else:
            # Nobody here cancelled it, so its supervisor got TERM, as when the machine shuts down.
            disrupted = outcome.state in ("lost", "cancelled")
            if outcome.state == "cancelled":
                outcome = replace(outcome, state="failed")
            record = self.runs.record(run)
            failure = FailedAttempt(outcome, record.exit_codes if record else (), disrupted)
            if progress.fail(run.ref, failure):
                await self._retry(job, progress, run, outcome, ended)
                return
        self._stage_end(run, outcome, ended)
        self._conclude(job, progress)
        await self._finish(job, run)

    def _conclude(self, job: Job, progress: JobProgress) -> None:
        """Act on the job's own outcome, if it has one."""
        outcome, whole = progress.outcome, JobRef(job.header.id)
        if outcome is None:
            return
        self.store.stage_outcome(whole.job, outcome)
        if progress.is_over:
            refs = {whole} if outcome.state == "succeeded" else self._with_gangs([whole])
            cause: StopCause = "timed-out" if time.time() >= job.deadline else "cancelled"
            self._stop_jobs(refs, Stop(cause, outcome.note))
        else:
            retries = [JobRef(whole.job, index) for index in job.backing_off]
            self.store.stage_cancel(retries, Outcome.cancelled(outcome.note), time.time())
            job.backing_off.clear()

    def _keep_deadline(self, job: Job) -> None:
        async def expire() -> None:
            await asyncio.sleep(job.deadline - time.time())
            ending = sum(JobRef(job.header.id, index) not in self.running for index in job.active)
            if job.progress and not job.progress.is_over and len(job) > ending:
                job.progress.time_out()
                self._conclude(job, job.progress)

        if job.deadline < math.inf:
            self._deadlines[job] = self._tasks.create_task(expire())

    async def _retry(
        self, job: Job, progress: JobProgress, run: Run, outcome: Outcome, ended: float
    ) -> None:
        index, policy = run.ref.task, job.header.spec.policy
        assert policy is not None
        attempts = sum(failures := progress.failures[index])
        cause = outcome.note or f"exit status {outcome.status}"
        backoff = Backoff(ended + policy.delay(attempts), f"attempt {attempts} failed: {cause}")
        self.loop.remove_pod(str(run.ref), ended=run.held_until)
        self.runs.volumes.release(run.ref)
        self.store.stage_retry(run.ref, failures, *backoff)
        del job.offered[index]
        job.active.discard(index)
        self._back_off(job, index, backoff)
        await self.store.durable()
        self.runs.forget(run)

    def _back_off(self, job: Job, index: Index, backoff: Backoff) -> None:
        async def resume() -> None:
            await asyncio.sleep(backoff.until - time.time())
            if job.backing_off.pop(index, None):
                job.held_back.append(index)
                self._advance(job)

        job.backing_off[index] = backoff
        self._tasks.create_task(resume())


def ref_of(pod: Pod) -> JobRef:
    return JobRef(*map(int, pod.uid.split(".")))
