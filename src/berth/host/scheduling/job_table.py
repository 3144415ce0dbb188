"""The unfinished jobs, in memory: which tasks each has left, and which jobs it waits for."""

import asyncio
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from berth.host.jobs.values import Dependency, JobHeader, JobRef
from berth.host.scheduling.progress import JobProgress
from berth.host.storage.store import Restarts
from berth.model.pod import Pod

Index = int | None
"""Of a task in its array; None for a job's only task."""


class Backoff(NamedTuple):
    """When a failed task is retried, and why it failed."""

    until: float
    why: str


class PendingDependency(NamedTuple):
    """A job that another still waits for."""

    ref: JobRef
    awaits_rerun: bool


@dataclass(slots=True, eq=False)
class Job:
    """An unfinished job, with the state of each task that it has left."""

    header: JobHeader
    held_back: list[Index]
    """The tasks that the engine has not seen, the next one last."""
    offered: dict[Index, Pod] = field(default_factory=dict)
    """Those that it has, whether they wait or run."""
    backing_off: dict[Index, Backoff] = field(default_factory=dict)
    """Those that failed, and will be retried."""
    active: set[Index] = field(default_factory=set)
    """The offered ones that run, or whose end is being stored."""
    blockers: dict[Dependency, PendingDependency] = field(default_factory=dict)
    """By each of `after` that it still waits for."""
    restarts: dict[Index, Restarts] = field(default_factory=dict)
    progress: JobProgress | None = None
    """If it has a policy."""
    started: float | None = None
    """When its first task did."""
    cancelling: bool = False
    """Its cancellation is being stored, so no more of it may start."""
    has_claims: bool = False
    """Set only in a gang."""
    unmountable: bool = False
    """In a gang, a driver has refused one of its claims for good."""
    client_left: bool = False
    """The client that waited for it to start has gone."""
    _changed: asyncio.Event | None = None

    def __len__(self) -> int:
        return len(self.held_back) + len(self.offered) + len(self.backing_off)

    def has(self, index: Index) -> bool:
        if index is None:
            return len(self) > 0
        return index in self.offered or index in self.backing_off or index in self.held_back

    def states(self) -> Iterator[tuple[Index, str]]:
        """Of each task that it has left."""
        waiting = "held" if self.header.spec.held_by else "waiting"
        for index in (*self.offered, *self.backing_off, *reversed(self.held_back)):
            yield index, "running" if index in self.active else waiting

    @property
    def deadline(self) -> float:
        policy = self.header.spec.policy
        if self.started is None or not (policy and policy.deadline):
            return math.inf
        return self.started + policy.deadline

    async def changed(self) -> None:
        self._changed = self._changed or asyncio.Event()
        await self._changed.wait()

    def notify(self) -> None:
        if self._changed:
            self._changed.set()
            self._changed = None


class JobTable:
    """The unfinished jobs, by id and by gang."""

    def __init__(self) -> None:
        self.jobs: dict[int, Job] = {}
        self.gpu_jobs = 0
        """How many of them ask for a GPU."""
        self._gangs: defaultdict[str, list[Job]] = defaultdict(list)

    def __contains__(self, ref: JobRef) -> bool:
        return ref.job in self.jobs and self.jobs[ref.job].has(ref.task)

    def add(self, header: JobHeader, indices: list[Index]) -> Job:
        job = self.jobs[header.id] = Job(header, indices)
        self.gpu_jobs += bool(header.spec.resources.gpus)
        if gang := header.spec.gang:
            self._gangs[gang.name].append(job)
        return job

    def remove(self, job: Job) -> bool:
        """Whether it was still here."""
        header = job.header
        if self.jobs.pop(header.id, None) is None:
            return False
        self.gpu_jobs -= bool(header.spec.resources.gpus)
        if gang := header.spec.gang:
            self._gangs[gang.name].remove(job)
            if not self._gangs[gang.name]:
                del self._gangs[gang.name]
        return True

    def minimum(self, job: Job) -> int:
        """Of its gang. That cannot wait for members that have ended, or that a cap holds back."""
        gang = job.header.spec.gang
        at_once = sum(min(len(it), it.header.spec.cap or len(it)) for it in self.gang_of(job))
        return min(gang.minimum, at_once) if gang else 0

    def gang_of(self, job: Job) -> list[Job]:
        """With the job itself; empty if it is in no gang."""
        gang = job.header.spec.gang
        return self._gangs.get(gang.name, []) if gang else []
