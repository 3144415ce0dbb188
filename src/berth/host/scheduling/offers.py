"""The tasks that the engine sees, as pods.

Those are only the ones that could start: none whose job waits for another, and of an array no more
than its cap, or than the machine could run at once.
"""

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from msgspec.structs import replace

from berth.host.jobs.values import JobRef
from berth.host.scheduling import workstation
from berth.host.scheduling.gang_mounts import GangMounts
from berth.host.scheduling.job_table import Index, Job, JobTable
from berth.host.scheduling.loop import EngineLoop
from berth.host.scheduling.runs import Run
from berth.host.scheduling.workstation import Workstation
from berth.host.storage.store import JobStore
from berth.host.volumes.manager import VolumeManager
from berth.model.pod import Pod


class Offers:
    """Moves a job's tasks between those that are held back and the engine."""

    def __init__(
        self,
        machine: Workstation,
        job_table: JobTable,
        running: Mapping[JobRef, Run],
        loop: EngineLoop,
        store: JobStore,
        volumes: VolumeManager,
        tasks: asyncio.TaskGroup,
        on_unmountable: Callable[[JobRef, str], None],
    ) -> None:
        self._machine, self._job_table, self._running = machine, job_table, running
        self._loop, self._volumes = loop, volumes
        self.has_queue_file = False
        self.gang_mounts = GangMounts(
            machine,
            job_table,
            store,
            volumes,
            tasks,
            self._put_member,
            loop.remove_pod,
            on_unmountable,
        )

    def offer(self, job: Job) -> None:
        """What it has room for, and so for the rest of its gang."""
        gang = self._job_table.gang_of(job)
        for each in gang or (job,):
            self._offer(each)
        if gang:
            self._lower_minimum(gang, minimum := self._job_table.minimum(job))
            self.gang_mounts.update(gang, minimum)

    @contextmanager
    def set_aside(self) -> Iterator[None]:
        """The engine loses all tasks, and afterwards gets them as the pods that they then are."""
        offered = [(job, index) for job in self._job_table.jobs.values() for index in job.offered]
        # The engine lacks those that are mounting.
        known = [(job, i) for job, i in offered if job.offered[i].uid in self._loop.pods]
        for job, index in known:
            self._loop.remove_pod(job.offered[index].uid)
        yield
        for job, index in offered:
            job.offered[index] = self.pod(job, index)
        for job, index in known:
            self.put_pod(job, index)

    def _offer(self, job: Job) -> None:
        spec = job.header.spec
        window = min(spec.cap or len(job), 2 * self._machine.threads + 2)
        may_start = not (job.blockers or job.cancelling or spec.held_by)
        while job.held_back and may_start and len(job.offered) < window:
            pod = self.pod(job, job.held_back[-1])
            job.offered[index := job.held_back.pop()] = pod
            if not spec.gang:  # A member is sent once its volumes are mounted.
                self.put_pod(job, index)

    def _lower_minimum(self, gang: Sequence[Job], minimum: int) -> None:
        """The engine forgets a gang once its members have gone, so those that wait say it anew."""
        for job in gang:
            for index, pod in list(job.offered.items()):
                declared = pod.membership and pod.membership.declared
                if index not in job.active and declared and declared.minimum > minimum:
                    job.offered[index] = self.pod(job, index)
                    if pod.uid in self._loop.pods:
                        self.put_pod(job, index)

    def put_pod(self, job: Job, index: Index) -> None:
        pod = job.offered[index]
        if run := self._running.get(JobRef(job.header.id, index)):
            pod = workstation.running(
                replace(pod, started=run.started), run.grant, run.is_over_budget
            )
        self._loop.put_pod(pod)

    def pod(self, job: Job, index: Index) -> Pod:
        header = job.header
        if gang := header.spec.gang:
            gang = replace(gang, minimum=self._job_table.minimum(job))
            header = header._replace(spec=replace(header.spec, gang=gang))
        return self._machine.pod(header, JobRef(header.id, index), self.has_queue_file)

    def hold_back(self, job: Job) -> None:
        """Take the waiting tasks from the engine again."""
        for index in reversed([index for index in job.offered if index not in job.active]):
            self._take_back(job, index)
            job.held_back.append(index)

    def withdraw(self, job: Job, tasks: set[Index]) -> None:
        """Drop those of these tasks that wait. None stands for all."""

        def stays(index: Index) -> bool:
            return None not in tasks and index not in tasks

        job.held_back = list(filter(stays, job.held_back))
        job.backing_off = {i: backoff for i, backoff in job.backing_off.items() if stays(i)}
        for index in list(job.offered):
            if not stays(index) and JobRef(job.header.id, index) not in self._running:
                self._take_back(job, index)

    def resend_gpu_pods(self) -> None:
        """Once MPS has come or gone, they are other pods."""
        for job in self._job_table.jobs.values():
            for index in list(job.offered) if job.header.spec.resources.gpus else ():
                job.offered[index] = self.pod(job, index)
                if job.offered[index].uid in self._loop.pods:
                    self.put_pod(job, index)

    def awaits_gang(self, job: Job) -> bool:
        """Whether it waits, and too few of its gang do for it to ask for its claims."""
        if not (job.header.spec.gang and (waiting := job.offered.keys() - job.active)):
            return False
        return not any(JobRef(job.header.id, index) in self.gang_mounts for index in waiting)

    def _take_back(self, job: Job, index: Index) -> None:
        ref = JobRef(job.header.id, index)
        self._loop.remove_pod(job.offered.pop(index).uid)
        self.gang_mounts.forget(ref)
        self._volumes.release(ref)

    def _put_member(self, ref: JobRef) -> None:
        self.put_pod(self._job_table.jobs[ref.job], ref.task)
