"""The daemon's scheduler: it takes in jobs and settings, and acts on the engine's decisions."""

import asyncio
import time
from collections.abc import Mapping, Sequence

from berth.engine import api
from berth.engine.api import Decision, Engine
from berth.host.jobs.settings import Settings
from berth.host.jobs.values import Identity, JobHeader, JobRef, JobSpec, NewJob, Outcome
from berth.host.scheduling import workstation
from berth.host.scheduling.attempts import Attempts
from berth.host.scheduling.end_commands import EndCommands
from berth.host.scheduling.job_table import Backoff, Index, Job, JobTable
from berth.host.scheduling.lifecycle import Lifecycle
from berth.host.scheduling.loop import EngineLoop
from berth.host.scheduling.offers import Offers
from berth.host.scheduling.progress import JobProgress
from berth.host.scheduling.queue_rules import with_caps
from berth.host.scheduling.runs import Run, RunManager
from berth.host.scheduling.usage import UsageRecorder
from berth.host.scheduling.workstation import Workstation
from berth.host.storage.store import JobStore
from berth.host.supervisor.messages import Stop
from berth.model.cpusets import union
from berth.model.pod import Pod
from berth.model.queues import QueueConfig
from berth.model.refusal import Refusal
from berth.operations.waiting import steady_time


class Scheduler:
    """Keeps the job table, the store and the engine in step."""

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
        self.offers = Offers(
            machine,
            self.job_table,
            self.running,
            self.loop,
            store,
            runs.volumes,
            tasks,
            self._fail_gang,
        )
        self.offers.has_queue_file = queues is not None
        self.lifecycle = Lifecycle(
            self.job_table, self.running, store, self.offers, self._end_commands, tasks
        )
        self.usage = UsageRecorder(machine, store, self.engine, self.loop, self.running)
        self._attempts = Attempts(
            self.running, store, runs, self.loop, self.offers, self.lifecycle, self.usage, tasks
        )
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
                self._attempts.back_off(job, task.ref.task, Backoff(task.retry_at, task.note))
                continue
            job.held_back.append(task.ref.task)
        for job in jobs.values():
            self._restore(job)
        for task in started:
            self._attempts.adopt(jobs[task.ref.job], task)
        self.runs.forget_all_but(self.running.values())
        self.runs.volumes.recover([(ref, run.grant.token) for ref, run in self.running.items()])
        for job in jobs.values():  # After the runs, so that those which ended in time count first.
            self.lifecycle.keep_deadline(job)
        self.engine.settle_arrivals(steady_time())  # So that a run which has ended is counted.
        self.lifecycle.release(jobs.values())
        self._end_commands.recover(jobs)

    def configure(self, queues: QueueConfig | None) -> None:
        """With a file and without one, a job is another pod, so a change of that resends all."""
        self.queues = queues
        if self.offers.has_queue_file == (queues is not None):
            self.loop.send(api.QueuesSeen(self.queues_in_force))
            return
        with self.offers.set_aside():
            self.offers.has_queue_file = queues is not None
            self.usage.stage_idle_time()
            self.usage.restore()  # What runs is counted from its start again.
            self.loop.send(api.QueuesSeen(self.queues_in_force))

    def keep_settings(self, settings: Settings) -> None:
        self.store.keep_settings(settings)
        self.settings = settings
        self.loop.send(api.QueuesSeen(self.queues_in_force))

    def update_node(self) -> None:
        self.loop.send(api.NodeSeen(self.machine.node(self.cordons)))

    def submit(
        self, token: str, owner: Identity, new_jobs: Sequence[NewJob], original: int | None
    ) -> tuple[int, ...]:
        headers = self.store.add(token, owner, new_jobs, time.time(), original)
        pairs = list(zip(headers, new_jobs, strict=True))
        self._end_commands.due.update(header.id for header, new in pairs if new.program.on_end)
        self.lifecycle.release(
            [self._enter(h, [*sorted(d.indices)[::-1]] or [None]) for h, d in pairs]
        )
        for header in headers if original else ():
            self.lifecycle.review_dependents(header)
        return tuple(header.id for header in headers)

    def change(self, specs: Mapping[Job, JobSpec]) -> None:
        """It applies to the tasks that start from now on."""
        self.store.change({job.header.id: spec for job, spec in specs.items()})
        for job, spec in specs.items():
            job.header = job.header._replace(spec=spec)
            self.offers.hold_back(job)
        for job in specs:
            self.lifecycle.advance(job)

    def cordon(self, subject: str, cordoned: bool) -> None:
        self.store.cordon(subject, cordoned)
        self.cordons = self.store.cordons()
        self.update_node()

    def queue_of(self, ref: JobRef) -> str | None:
        """Known only while the engine sees the task."""
        application = self.engine.applications.of_pod.get(str(ref))
        return application.path if application else None

    def _free_cores(self) -> int:
        taken = union(run.held_cpus for run in self.running.values())
        return sum(not core & taken for core in self.machine.topology.cores)

    def _enter(self, header: JobHeader, indices: list[Index]) -> Job:
        if (user := header.owner.name) not in self._protected:
            self._protected.add(user)
            self.loop.send(api.ObjectSeen(workstation.no_eviction_budget(user)))
        return self.lifecycle.add(header, indices)

    def _restore(self, job: Job) -> None:
        store, number = self.store, job.header.id
        job.started = store.first_start(number)
        if policy := job.header.spec.policy:
            tasks = store.tasks(JobRef(number))
            job.progress = JobProgress(policy, len(tasks))
            job.progress.restore(tasks, store.failures(number), store.outcome(number))

    def _act(self, decision: Decision) -> None:
        match decision:
            case api.Placed(pod, _, allotments):
                ref, is_over = ref_of(pod), self.engine.accounting.is_over_budget(pod)
                job = self.job_table.jobs[ref.job]
                self._attempts.start(job, ref, allotments, self.queue_of(ref), is_over)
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
        self.lifecycle.withdraw_all([ref])

    def _fail_gang(self, ref: JobRef, why: str) -> None:
        self.lifecycle.fail_gang(ref, why)


def ref_of(pod: Pod) -> JobRef:
    return JobRef(*map(int, pod.uid.split(".")))
