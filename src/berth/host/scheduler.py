"""The life of a task: offer it to the engine, start it once placed, and record or retry its end.

The engine sees only the tasks that could start: none whose job waits for another, and of an array
no more than its cap, or than the machine could run at once.
"""

import asyncio
import time
from collections.abc import Collection, Coroutine, Iterable, Sequence
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from berth.engine import messages
from berth.engine.core import Engine
from berth.engine.messages import Decision
from berth.host import workstation
from berth.host.backlog import Backlog, Backoff, Index, Job
from berth.host.jobs import CANCELLED_STATUS, Draft, HostError, Identity, Outcome, Ref
from berth.host.loop import EngineLoop
from berth.host.runs import Run, RunEnd, Runs, held_cpus
from berth.host.store import Header, Store
from berth.host.supervisor.messages import Stop
from berth.host.workstation import Workstation
from berth.model.frozen import of_type
from berth.model.pod import Pod
from berth.model.queues import QueueConfig
from berth.model.refusal import Refusal
from berth.model.shares import ShareGrant

_RETRIED = ("failed", "out-of-memory")
_NO_WHOLE_CORES = Refusal("OutOfcpu", "needs whole cores, and too few are free", curable=True)


class Scheduler:
    def __init__(
        self,
        machine: Workstation,
        queues: QueueConfig | None,
        store: Store,
        runs: Runs,
        tasks: asyncio.TaskGroup,
    ) -> None:
        self.machine, self.queues, self.store, self.runs = machine, queues, store, runs
        self.engine = Engine(schedulers={workstation.SCHEDULER})
        self.loop = EngineLoop(self.engine, self._act, self._free_cores, self.now)
        self.backlog = Backlog()
        self.running: dict[Ref, Run] = {}
        self.cordons = store.cordons()
        self._tasks, self._epoch = tasks, time.time() - time.monotonic()
        self._protected: set[str] = set()
        self.loop.tell(messages.QueuesSeen(queues or machine.default_queues()))
        self.see_machine()

    def now(self) -> float:
        """Unix time that never goes back."""
        return self._epoch + time.monotonic()

    def recover(self) -> None:
        """Take up where the last daemon left off."""
        jobs = {header.id: self._enter(header, []) for header in self.store.unfinished()}
        started = []
        for task in reversed(self.store.open_tasks()):
            job = jobs[task.ref.job]
            if task.grant:
                started.append(task)
            elif task.retry_at:
                self._back_off(job, task.ref.task, Backoff(task.retry_at, task.note))
                continue
            job.held_back.append(task.ref.task)
        for job in jobs.values():
            if job.header.spec.retries:
                job.failures = self.store.failures(job.header.id)
        for task in started:
            assert task.grant is not None
            job, stop = jobs[task.ref.job], Stop("cancelled", task.note)
            run = Run(job.header, task.ref, task.grant, task.started or 0)
            run.stop = stop if task.state == "stopping" else None
            job.offered[task.ref.task] = self._pod(job, task.ref.task)
            job.held_back.remove(task.ref.task)
            self._track(job, run, self.runs.adopt(run, job.notify))
        self.runs.forget_all_but(self.running.values())
        self.runs.volumes.recover([(ref, run.grant.token) for ref, run in self.running.items()])
        self._release(jobs.values())

    def configure(self, queues: QueueConfig | None) -> None:
        """With a file and without one, a job is another pod, so a change of that shows all anew."""
        switches, self.queues = (queues is None) != (self.queues is None), queues
        offered = [(job, i) for job in self.backlog.jobs.values() if switches for i in job.offered]
        shown = [
            (j, i) for j, i in offered if j.offered[i].uid in self.loop.shown
        ]  # Not those mounting.
        for job, index in shown:
            self.loop.hide(job.offered[index].uid)
        self.loop.tell(messages.QueuesSeen(queues or self.machine.default_queues()))
        for job, index in offered:
            job.offered[index] = self._pod(job, index)
        for job, index in shown:
            self._show(job, index)

    def see_machine(self) -> None:
        self.loop.tell(messages.NodeSeen(self.machine.node(self.cordons)))

    def submit(self, token: str, owner: Identity, drafts: Sequence[Draft]) -> tuple[int, ...]:
        headers = self.store.add(token, owner, drafts, time.time())
        pairs = zip(headers, drafts, strict=True)
        self._release([self._enter(h, [*sorted(d.indices)[::-1]] or [None]) for h, d in pairs])
        return tuple(header.id for header in headers)

    def cancel(self, refs: Collection[Ref], note: str) -> None:
        """A gang cannot do without a member, so it is cancelled whole."""
        members = [job for ref in refs for job in self.backlog.gang_of(self.backlog.jobs[ref.job])]
        refs = {*refs, *(Ref(job.header.id) for job in members)}
        self.store.cancel(refs, Outcome("cancelled", CANCELLED_STATUS, note), time.time())
        for run in self.running.values():
            if run.ref in refs or Ref(run.ref.job) in refs:
                run.end(Stop("cancelled", note))
        for ref in refs:
            self._withdraw(self.backlog.jobs[ref.job], ref)
        for number in sorted({ref.job for ref in refs}):
            if (job := self.backlog.jobs.get(number)) is not None:
                self._advance(job)

    def cordon(self, subject: str, closed: bool) -> None:
        self.store.cordon(subject, closed)
        self.cordons = self.store.cordons()
        self.see_machine()

    def queue_of(self, ref: Ref) -> str | None:
        """Known only while the engine sees the task."""
        application = self.engine.state.applications.of_pod.get(str(ref))
        return application.path if application else None

    def _free_cores(self) -> int:
        taken = held_cpus(self.running.values())
        return sum(not core & taken for core in self.machine.topology.cores)

    def _enter(self, header: Header, indices: list[Index]) -> Job:
        if (user := header.owner.name) not in self._protected:
            self._protected.add(user)
            self.loop.tell(messages.FactSeen(workstation.no_eviction_budget(user)))
        return self.backlog.add(header, indices)

    def _release(self, jobs: Iterable[Job]) -> None:
        """Offer new jobs, or have them wait for those that they come after."""
        for job in jobs:
            for number in job.blockers:
                if number not in self.backlog.jobs:
                    self._unblock(job, number)
            self._advance(job)

    def _unblock(self, job: Job, finished: int) -> None:
        job.blockers -= {finished}
        worst = self.store.worst_ending(Ref(finished))
        if len(job) and worst and worst[1].state != "succeeded":
            note = f"it was to run after job {finished}, which did not succeed"
            outcome = Outcome("cancelled", CANCELLED_STATUS, note)
            self.store.stage_end(Ref(job.header.id), outcome, time.time())
            job.blockers = frozenset({finished})
            self._tasks.create_task(self._drop(job))

    async def _drop(self, job: Job) -> None:
        await self.store.durable()
        job.held_back.clear()
        self._advance(job)

    def _advance(self, job: Job) -> None:
        """Offer what the job has room for, or retire it if nothing is left."""
        header = job.header
        window = min(header.spec.cap or len(job), 2 * self.machine.threads + 2)
        while job.held_back and not job.blockers and len(job.offered) < window:
            pod = self._pod(job, job.held_back[-1])
            job.offered[index := job.held_back.pop()] = pod
            if self._mounts_ahead(job, index):
                self._tasks.create_task(self._offer_once_mounted(job, index))
            else:
                self._show(job, index)
        if not len(job):
            for dependent in self.backlog.remove(job):
                self._unblock(dependent, header.id)
                self._advance(dependent)
        job.notify()

    def _mounts_ahead(self, job: Job, index: Index) -> bool:
        """A gang's member cannot give its room back alone, so its claims come first."""
        header = job.header
        if not header.spec.gang or index not in job.offered:
            return False
        program = self.store.program(header.id)
        return self.runs.volumes.mount_ahead(Ref(header.id, index), header.owner, program)

    async def _offer_once_mounted(self, job: Job, index: Index) -> None:
        await self.runs.volumes.mounted(Ref(job.header.id, index))
        if index in job.offered:
            self._show(job, index)

    def _show(self, job: Job, index: Index) -> None:
        pod = job.offered[index]
        if run := self.running.get(Ref(job.header.id, index)):
            pod = workstation.running(replace(pod, started=run.started), run.grant)
        self.loop.show(pod)

    def _pod(self, job: Job, index: Index) -> Pod:
        header = job.header
        if gang := header.spec.gang:  # It cannot wait for members that have ended.
            left = sum(map(len, self.backlog.gang_of(job)))
            gang = replace(gang, minimum=min(gang.minimum, left))
            header = header._replace(spec=replace(header.spec, gang=gang))
        return self.machine.pod(header, Ref(header.id, index), self.queues is not None)

    def _withdraw(self, job: Job, ref: Ref) -> None:
        """Drop the waiting tasks that `ref` covers."""
        job.held_back = [] if ref.task is None else [i for i in job.held_back if i != ref.task]
        job.backing_off = {i: b for i, b in job.backing_off.items() if ref.task not in (None, i)}
        for index in list(job.offered):
            if ref.covers(own := Ref(ref.job, index)) and own not in self.running:
                self.loop.hide(job.offered.pop(index).uid)
                self.runs.volumes.release(own)

    def _act(self, decision: Decision) -> None:
        match decision:
            case messages.Placed(pod, _, allotments):
                self._start(pod, of_type(ShareGrant, allotments))
            case messages.Evict(pod, why):
                run = self.running[ref_of(pod)]
                if run.job.spec.ask.preemptible:
                    run.end(run.stop or Stop("evicted", why.message))
                else:  # A budget keeps preemptors off, but not a broken gang's timeout.
                    self.loop.tell(messages.EvictionFailed(pod.uid))
            case messages.Terminate(pod, why):
                self._tasks.create_task(self._refuse(ref_of(pod), why))

    async def _refuse(self, ref: Ref, why: Refusal) -> None:
        """As when the queue file has changed since the job was admitted."""
        self.store.stage_end(ref, Outcome("cancelled", CANCELLED_STATUS, why.message), time.time())
        await self.store.durable()
        if (job := self.backlog.jobs.get(ref.job)) is not None:
            self._withdraw(job, ref)
            self._advance(job)

    def _start(self, pod: Pod, cards: ShareGrant | None) -> None:
        ref = ref_of(pod)
        job = self.backlog.jobs[ref.job]
        grant = self.runs.grant(self.machine, job.header.spec, cards, self.running.values())
        if grant is None:
            self.loop.tell(messages.BindStarting(pod.uid))
            self.loop.tell(messages.BindFailed(pod.uid, _NO_WHOLE_CORES))
            return
        run = Run(job.header, ref, grant, time.time())
        self.store.stage_start(ref, grant, self.queue_of(ref), run.started)
        self._track(job, run, self._launch(job, run))

    async def _launch(self, job: Job, run: Run) -> RunEnd:
        await self.store.durable()
        expects_client = job.header.spec.attached and not job.client_left
        return await self.runs.launch(run, expects_client, job.notify)

    def _track(self, job: Job, run: Run, ending: Coroutine[Any, Any, RunEnd]) -> None:
        self.running[run.ref] = run
        self._show(job, run.ref.task)
        self._tasks.create_task(self._await_end(job, run, ending))

    async def _await_end(self, job: Job, run: Run, ending: Coroutine[Any, Any, RunEnd]) -> None:
        outcome, ended = await ending
        is_cancelled = run.stop is not None and run.stop.cause == "cancelled"
        if outcome is None and run.stop and is_cancelled:
            outcome = Outcome("cancelled", CANCELLED_STATUS, run.stop.note)
        failed = outcome is not None and outcome.state in _RETRIED and not is_cancelled
        retried = failed and job.may_retry(run.ref.task)
        del self.running[run.ref]
        self.loop.hide(str(run.ref), succeeded=outcome is not None and not retried)
        if outcome is None:
            await self._requeue(job, run)
        elif retried:
            await self._retry(job, run, outcome, ended)
        else:
            await self._finish(job, run, outcome, ended)
            if failed:
                self._give_up(job, run.ref)
        self._advance(job)

    async def _requeue(self, job: Job, run: Run) -> None:
        self.store.stage_requeue(run.ref)
        job.notify()
        await self.store.durable()
        self.runs.forget(run)
        self._mounts_ahead(job, run.ref.task)
        await self._offer_once_mounted(job, run.ref.task)

    async def _finish(self, job: Job, run: Run, outcome: Outcome, ended: float) -> None:
        self.runs.volumes.release(run.ref)
        self.store.stage_end(run.ref, outcome, ended)
        await self.store.durable()
        self.runs.forget(run)
        job.offered.pop(run.ref.task, None)

    async def _retry(self, job: Job, run: Run, outcome: Outcome, ended: float) -> None:
        index, retries = run.ref.task, job.header.spec.retries
        assert retries is not None
        failures = job.failures[index] = job.failures.get(index, 0) + 1
        cause = outcome.note or f"exit status {outcome.status}"
        backoff = Backoff(ended + retries.delay(failures), f"attempt {failures} failed: {cause}")
        self.runs.volumes.release(run.ref)
        self.store.stage_retry(run.ref, failures, *backoff)
        del job.offered[index]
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

    def _give_up(self, job: Job, failed: Ref) -> None:
        """Once the retries that its tasks share are spent, the rest of a job is cancelled."""
        retries = job.header.spec.retries
        if retries and not retries.per_task and job.header.id in self.backlog.jobs:
            with suppress(HostError):  # On a full disk they go on, until the next one fails.
                self.cancel([Ref(failed.job)], f"{failed} failed, and its job has no retry left")


def ref_of(pod: Pod) -> Ref:
    return Ref(*map(int, pod.uid.split(".")))
