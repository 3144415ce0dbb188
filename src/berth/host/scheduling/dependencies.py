"""`--after`: the state of each job or task that another job comes after.

A job depends on the very jobs that it names. A rerun that needs their success depends on their
latest attempts, task by task, so a chain can be rerun in any order and an array in any parts.
"""

from collections.abc import Iterable
from enum import Enum, auto

from berth.host.jobs.values import Dependency, JobHeader, JobRef
from berth.host.scheduling.job_table import Index, Job, JobTable
from berth.host.storage.store import JobStore


class DependencyState(Enum):
    """Whether a job that another comes after lets that one start."""

    MET = auto()
    NEVER = auto()
    UNFINISHED = auto()
    AWAITS_RERUN = auto()


_Part = Index | str
"""What a dependency is about: a whole job's end (None), one task, or any task's start."""
_ANY_START = "start"
_NEVER = {
    "success": "it was to run after job {}, which did not succeed",
    "failure": "it was to run if job {} failed, and that succeeded",
}


class Dependencies:
    """Tracks which jobs come after which."""

    def __init__(self, store: JobStore, job_table: JobTable) -> None:
        self._store, self._job_table = store, job_table
        self._dependents: dict[int, dict[_Part, dict[tuple[Job, Dependency], None]]] = {}
        """By the job that they name, or for a rerun by that job's original."""
        self._keys: dict[Job, dict[Dependency, int]] = {}

    def watch(self, job: Job) -> None:
        for each in job.header.spec.after:
            key = self._original(each.job) if _follows_reruns(job, each) else each.job
            self._keys.setdefault(job, {})[each] = key
            self._dependents.setdefault(key, {}).setdefault(_part(each), {})[job, each] = None

    def forget(self, job: Job) -> None:
        for each, key in self._keys.pop(job, {}).items():
            parts = self._dependents[key]
            del parts[_part(each)][job, each]
            if not parts[_part(each)]:
                del parts[_part(each)]
            if not parts:
                del self._dependents[key]

    def concerned_by(
        self, header: JobHeader, tasks: Iterable[Index] | None = None
    ) -> list[tuple[Job, Dependency]]:
        """Those that this job's arrival or end may change, or the start or end of these tasks."""
        keys = dict.fromkeys((header.id, header.original or header.id))
        wanted: list[_Part] = [_ANY_START, *(each for each in tasks or () if each is not None)]
        return [
            each
            for parts in filter(None, map(self._dependents.get, keys))
            for part in (list(parts) if tasks is None else wanted)
            for each in parts.get(part, ())
        ]

    def state_of(self, job: Job, dependency: Dependency) -> tuple[DependencyState, JobRef]:
        """With what is the cause of it: the job or task that it names, or a rerun of that."""
        if _follows_reruns(job, dependency):
            return self._of_latest_attempts(job.header, dependency.ref)
        if (ref := dependency.ref) in self._job_table:
            other = self._job_table.jobs[ref.job]
            has_started = ref.task in other.active or len(other) == len(other.active)
            is_met = dependency.on == "start" and has_started
            return DependencyState.MET if is_met else DependencyState.UNFINISHED, ref
        worst = self._store.worst_ending(ref) if dependency.on in _NEVER else None
        is_met = worst is None or (worst[1].state == "succeeded") == (dependency.on == "success")
        return DependencyState.MET if is_met else DependencyState.NEVER, ref

    def _of_latest_attempts(self, rerun: JobHeader, ref: JobRef) -> tuple[DependencyState, JobRef]:
        attempts = self._store.attempts(self._original(ref.job), since=ref.job)
        attempts = [each for each in attempts if ref.task in (None, each.ref.task)]
        named = {each.ref.task for each in attempts if each.ref.job == ref.job}  # None, if pruned.
        attempts = [each for each in attempts if not named or each.ref.task in named]
        for each in reversed(attempts):
            if (cause := JobRef(each.ref.job, ref.task)) in self._job_table:
                return DependencyState.UNFINISHED, cause
        latest = {each.ref.task: each for each in attempts}
        failed = [each for each in latest.values() if not each.succeeded]
        if not failed:
            return DependencyState.MET, ref
        # Only a job that ends after the rerun was submitted cancels it, as nothing warned of that.
        recent = {each.ref.job for each in attempts if (each.ended or 0) > rerun.submitted}
        for each in failed:
            if each.ref.job in recent:
                return DependencyState.NEVER, JobRef(each.ref.job, ref.task)
        return DependencyState.AWAITS_RERUN, JobRef(failed[0].ref.job, ref.task)

    def _original(self, number: int) -> int:
        header = self._store.header(number)
        return (header and header.original) or number


def why_never(dependency: Dependency, cause: JobRef) -> str:
    return _NEVER[dependency.on].format(cause)


def _follows_reruns(job: Job, dependency: Dependency) -> bool:
    return job.header.original is not None and dependency.on == "success"


def _part(dependency: Dependency) -> _Part:
    return _ANY_START if dependency.on == "start" else dependency.task
