"""What Kubernetes does not copy from a Job to its pods: its deadline, size, retries and marks.

Jobs and pods come by different watches, in any order, so a Job's pods are kept to be read again.
"""

from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from berth.formats.kubernetes import schema
from berth.formats.kubernetes.pods.time_limits import Deadline, within
from berth.formats.objects.pods import NO_JOB, FromJob
from berth.formats.objects.unmodelled import of_workload
from berth.formats.topology import constraints, ranks
from berth.formats.workloads.batch import FailurePolicy, JobStatus, survives_eviction
from berth.kube.api import Ref, Resource
from berth.model.pod import Pod

JOBS = Resource("batch/v1", "Job", "jobs")


class _Spec(schema.Fields, frozen=True):
    active_deadline_seconds: int | None = None
    parallelism: int | None = None
    completions: int | None = None
    backoff_limit: int | None = None
    backoff_limit_per_index: int | None = None
    pod_failure_policy: FailurePolicy | None = None


class StoredJob(schema.Object, frozen=True):
    """The fields of a Job that bear on its pods."""

    spec: _Spec = _Spec()
    status: JobStatus = JobStatus()


class _Terms(NamedTuple):
    deadline: Deadline | None = None
    unmodelled: tuple[str, ...] = ()
    told: FromJob = NO_JOB
    survives: bool | None = None


_NO_TERMS = _Terms()


class Jobs:
    """Applies each Job's deadline and annotations to its pods."""

    def __init__(self, read_again: Callable[[schema.Pod], None]) -> None:
        self._read_again = read_again
        self._of_job: dict[str, _Terms] = {}
        self._job_of: dict[str, str] = {}
        self._pods: dict[str, dict[str, schema.Pod]] = {}
        """By their Job's UID, then by their own."""

    def told(self, stored: schema.Pod) -> FromJob:
        return self._of_job.get(_job_uid(stored), _NO_TERMS).told if self._of_job else NO_JOB

    def applied(self, stored: schema.Pod, pod: Pod) -> Pod:
        if not self._of_job:
            return pod
        deadline, unmodelled, _, survives = self._of_job.get(_job_uid(stored), _NO_TERMS)
        pod = pod.surviving(survives)
        if unmodelled:
            pod = replace(pod, unmodelled=tuple(dict.fromkeys(pod.unmodelled + unmodelled)))
        return within(pod, deadline) if deadline else pod

    def job_seen(self, job: StoredJob) -> None:
        deadline = Deadline.of(job.spec.active_deadline_seconds, job.status.start_time)
        size = min(filter(None, (job.spec.parallelism, job.spec.completions)), default=1)
        is_one_of_many = ranks.JOB_INDEX in (job.metadata.labels or ())
        told = FromJob(constraints.of_job(job.metadata, job.name), size if is_one_of_many else None)
        survives = survives_eviction(job.spec, job.status)
        self._set(
            job.metadata.uid or "", _Terms(deadline, of_workload(job.metadata), told, survives)
        )

    def job_gone(self, ref: Ref) -> None:
        self._set(ref.uid, _NO_TERMS)

    def pod_seen(self, stored: schema.Pod) -> None:
        self.pod_gone(uid := stored.metadata.uid or "")
        if job := _job_uid(stored):
            self._job_of[uid] = job
            self._pods.setdefault(job, {})[uid] = stored

    def pod_gone(self, uid: str) -> None:
        if job := self._job_of.pop(uid, None):
            del self._pods[job][uid]
            if not self._pods[job]:
                del self._pods[job]

    def _set(self, job: str, terms: _Terms) -> None:
        before = self._of_job.pop(job, _NO_TERMS)
        if terms != _NO_TERMS:
            self._of_job[job] = terms
        if terms != before:
            for stored in list(self._pods.get(job, {}).values()):
                self._read_again(stored)


def _job_uid(pod: schema.Pod) -> str:
    for owner in pod.metadata.owner_references or ():
        if owner.kind == JOBS.kind and owner.controller:
            return owner.uid or ""
    return ""
