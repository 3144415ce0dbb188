"""`--after`: the state of each job that another comes after.

A job depends on the very jobs that it names. A rerun depends on their latest attempts, task by
task, so a chain can be rerun in any order and an array in any parts.
"""

from collections import defaultdict
from enum import Enum, auto

from berth.host.jobs.values import JobHeader, JobRef
from berth.host.scheduling.job_table import Job, JobTable
from berth.host.storage.store import JobStore


class DependencyState(Enum):
    """Whether a job that another comes after lets that one start."""

    SUCCEEDED = auto()
    FAILED = auto()
    UNFINISHED = auto()
    AWAITS_RERUN = auto()


class Dependencies:
    """Tracks which jobs come after which."""

    def __init__(self, store: JobStore, job_table: JobTable) -> None:
        self._store, self._job_table = store, job_table
        self._dependents: defaultdict[int, dict[tuple[Job, int], None]] = defaultdict(dict)
        """Each with the job that it names; by that job, or for a rerun by that job's original."""
        self._keys: dict[Job, dict[int, int]] = {}

    def watch(self, job: Job) -> None:
        follows_reruns = job.header.original is not None
        for number in job.header.spec.after:
            key = self._original(number) if follows_reruns else number
            self._keys.setdefault(job, {})[number] = key
            self._dependents[key][job, number] = None

    def forget(self, job: Job) -> None:
        for number, key in self._keys.pop(job, {}).items():
            del self._dependents[key][job, number]
            if not self._dependents[key]:
                del self._dependents[key]

    def concerned_by(self, header: JobHeader) -> list[tuple[Job, int]]:
        """The jobs whose state this one's arrival or end may change, and the job they name."""
        keys = dict.fromkeys((header.id, header.original or header.id))
        return [each for key in keys for each in self._dependents.get(key, ())]

    def state_of(self, job: Job, number: int) -> tuple[DependencyState, int]:
        """With the job that is the cause of it: `number`, or a rerun of that."""
        if job.header.original is not None:
            return self._of_latest_attempts(job.header, number)
        if number in self._job_table.jobs:
            return DependencyState.UNFINISHED, number
        worst = self._store.worst_ending(JobRef(number))
        failed = worst is not None and worst[1].state != "succeeded"
        return DependencyState.FAILED if failed else DependencyState.SUCCEEDED, number

    def _of_latest_attempts(self, rerun: JobHeader, number: int) -> tuple[DependencyState, int]:
        attempts = self._store.attempts(self._original(number), since=number)
        named = {each.ref.task for each in attempts if each.ref.job == number}  # None, if pruned.
        attempts = [each for each in attempts if not named or each.ref.task in named]
        for each in reversed(attempts):
            if each.ref.job in self._job_table.jobs:
                return DependencyState.UNFINISHED, each.ref.job
        latest = {each.ref.task: each for each in attempts}
        failed = [each for each in latest.values() if not each.succeeded]
        if not failed:
            return DependencyState.SUCCEEDED, number
        # Only a job that ends after the rerun was submitted cancels it, as nothing warned of that.
        recent = {each.ref.job for each in attempts if (each.ended or 0) > rerun.submitted}
        for each in failed:
            if each.ref.job in recent:
                return DependencyState.FAILED, each.ref.job
        return DependencyState.AWAITS_RERUN, failed[0].ref.job

    def _original(self, number: int) -> int:
        header = self._store.header(number)
        return (header and header.original) or number
