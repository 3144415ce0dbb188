"""One attempt at a task: start it once it is placed, and record, requeue or retry its end."""

import asyncio
import time
from collections.abc import Collection, Coroutine
from typing import Any

from msgspec.structs import replace

from berth.host.jobs.values import JobRef, Outcome
from berth.host.scheduling.job_table import Backoff, Index, Job
from berth.host.scheduling.lifecycle import Lifecycle
from berth.host.scheduling.loop import EngineLoop
from berth.host.scheduling.offers import Offers
from berth.host.scheduling.progress import FailedAttempt, JobProgress
from berth.host.scheduling.run_files import RunFiles
from berth.host.scheduling.runs import Run, RunEnd, RunManager
from berth.host.scheduling.usage import UsageRecorder
from berth.host.storage.store import JobStore, Restarts, TaskRecord
from berth.host.supervisor.messages import Stop
from berth.model.objects import Allotment


class Attempts:
    """Follows each run to its end. Nothing is done on a start or an end until that is stored."""

    def __init__(
        self,
        running: dict[JobRef, Run],
        store: JobStore,
        runs: RunManager,
        loop: EngineLoop,
        offers: Offers,
        lifecycle: Lifecycle,
        usage: UsageRecorder,
        tasks: asyncio.TaskGroup,
    ) -> None:
        self._running, self._store, self._runs, self._loop = running, store, runs, loop
        self._offers, self._lifecycle, self._usage, self._tasks = offers, lifecycle, usage, tasks

    def start(
        self,
        job: Job,
        ref: JobRef,
        allotments: Collection[Allotment],
        queue: str | None,
        is_over_budget: bool,
    ) -> None:
        grant = self._runs.grant(job.header.spec, allotments, self._running.values())
        run = Run(job.header, ref, grant, time.time(), RunFiles(self._runs.home.runs, grant.token))
        run.queue, run.is_over_budget = queue, is_over_budget
        if job.started is None:
            job.started = run.started
            self._store.stage_first_start(ref.job, run.started)
            self._lifecycle.keep_deadline(job)
        run.deadline, run.restarts = job.deadline, job.restarts.get(ref.task, Restarts())
        self._store.stage_start(ref, grant, run.queue, run.started)
        self._track(job, run, self._launch(job, run))

    def adopt(self, job: Job, task: TaskRecord) -> None:
        """One that an earlier daemon started."""
        assert task.grant is not None
        files = RunFiles(self._runs.home.runs, task.grant.token)
        run = Run(job.header, task.ref, task.grant, task.started or 0, files, queue=task.queue)
        run.stop = Stop("cancelled", task.note) if task.state == "stopping" else None
        run.restarts = task.restarts
        job.offered[task.ref.task] = self._offers.pod(job, task.ref.task)
        job.held_back.remove(task.ref.task)
        self._track(job, run, self._runs.adopt(run, job.notify))

    def _track(self, job: Job, run: Run, ending: Coroutine[Any, Any, RunEnd]) -> None:
        self._running[run.ref] = run
        job.active.add(run.ref.task)
        self._offers.put_pod(job, run.ref.task)
        self._tasks.create_task(self._await_end(job, run, ending))

    def back_off(self, job: Job, index: Index, backoff: Backoff) -> None:
        async def resume() -> None:
            await asyncio.sleep(backoff.until - time.time())
            if job.backing_off.pop(index, None):
                job.held_back.append(index)
                self._lifecycle.advance(job)

        job.backing_off[index] = backoff
        self._tasks.create_task(resume())

    async def _launch(self, job: Job, run: Run) -> RunEnd:
        await self._store.durable()
        self._lifecycle.review_dependents(job.header, [run.ref.task])
        expects_client = job.header.spec.attached and not job.client_left
        return await self._runs.launch(run, expects_client, job.notify)

    async def _await_end(self, job: Job, run: Run, ending: Coroutine[Any, Any, RunEnd]) -> None:
        outcome, ended = await ending
        stop = run.stop if run.stop and run.stop.cause != "evicted" else None
        is_evicted = outcome is None and run.stop is not None and not (stop or run.stop.on_request)
        if stop:
            outcome = outcome or Outcome.cancelled(stop.note)
        elif outcome is None or run.goes_back_after(outcome):
            self._count_restart(job, run, outcome)
            outcome = None
        del self._running[run.ref]
        run.held_until = self._runs.held_until(run, ended)
        self._usage.stage(run, run.held_until, is_evicted)
        self._offers.gang_mounts.forget(run.ref)
        if outcome is None:
            await self._requeue(job, run)
        elif job.progress and not job.progress.is_over and (not stop or not outcome.status):
            await self._apply_policy(job, job.progress, run, outcome, ended)
        else:
            self._stage_end(run, outcome, ended)
            await self._finish(job, run)
        self._lifecycle.advance(job)
        self._lifecycle.review_dependents(job.header, [run.ref.task])

    def _count_restart(self, job: Job, run: Run, outcome: Outcome | None) -> None:
        if run.files.record():  # Or nothing ran.
            is_late = outcome is not None and outcome.state == "timed-out" and not run.stop
            restarts = Restarts(run.restarts.total + 1, run.restarts.at_limit + is_late)
            job.restarts[run.ref.task] = restarts
            self._store.stage_restarts(run.ref, restarts)

    async def _requeue(self, job: Job, run: Run) -> None:
        index = run.ref.task
        self._loop.remove_pod(str(run.ref), ended=run.held_until)
        self._store.stage_requeue(run.ref)
        job.notify()
        await self._store.durable()
        run.files.remove()
        job.active.discard(index)
        if job.cancelling or job.header.spec != run.job.spec or job.header.spec.held_by:
            self._offers.hold_back(job)
        elif not job.header.spec.gang:
            await self._runs.volumes.mounted(run.ref)
            if index in job.offered and index not in job.active:
                self._offers.put_pod(job, index)

    def _stage_end(self, run: Run, outcome: Outcome, ended: float) -> None:
        self._loop.remove_pod(str(run.ref), succeeded=True, ended=run.held_until)
        self._runs.volumes.release(run.ref)
        self._store.stage_end(run.ref, outcome, ended)

    async def _finish(self, job: Job, run: Run) -> None:
        await self._store.durable()
        run.files.remove()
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
            record = run.files.record()
            failure = FailedAttempt(outcome, record.exit_codes if record else (), disrupted)
            if progress.fail(run.ref, failure):
                await self._retry(job, progress, run, outcome, ended)
                return
        self._stage_end(run, outcome, ended)
        self._lifecycle.conclude(job, progress)
        await self._finish(job, run)

    async def _retry(
        self, job: Job, progress: JobProgress, run: Run, outcome: Outcome, ended: float
    ) -> None:
        index, policy = run.ref.task, job.header.spec.policy
        assert policy is not None
        attempts = sum(failures := progress.failures[index])
        cause = outcome.note or f"exit status {outcome.status}"
        backoff = Backoff(ended + policy.delay(attempts), f"attempt {attempts} failed: {cause}")
        self._loop.remove_pod(str(run.ref), ended=run.held_until)
        self._runs.volumes.release(run.ref)
        self._store.stage_retry(run.ref, failures, *backoff)
        del job.offered[index]
        job.active.discard(index)
        self.back_off(job, index, backoff)
        await self._store.durable()
        run.files.remove()
