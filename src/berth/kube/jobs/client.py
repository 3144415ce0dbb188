"""Submits, reads and cancels the Jobs of one namespace."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from http import HTTPStatus
from typing import TypeVar

import msgspec

from berth.kube.api import MERGE_PATCH, PODS, ApiError, Client, ClusterError, Resource
from berth.kube.api.client import decode_reply
from berth.kube.api.pages import pages
from berth.kube.jobs import manifest
from berth.kube.jobs.manifest import CANCELLED, JOB_NAME, MARK, ClusterJob
from berth.kube.jobs.states import Job, StoredJob, StoredPod
from berth.model.answers import Reason

T = TypeVar("T")

_JOBS = Resource("batch/v1", "Job", "jobs")
_SERVICES = Resource("v1", "Service", "services")
_EVENTS = Resource("v1", "Event", "events")
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.1, 2.0
_WRITE_SECONDS = 30.0


class _Event(msgspec.Struct):
    reason: str = ""
    message: str = ""


class Jobs:
    """`tell` gets what the user should know while they wait."""

    def __init__(self, client: Client, namespace: str, tell: Callable[[str], object]) -> None:
        self.client, self.namespace, self.tell = client, namespace, tell

    async def submit(self, job: ClusterJob, job_id: str) -> None:
        try:
            reply = await self._write("POST", _JOBS, "", manifest.job_manifest(job, job_id))
        except ApiError as error:
            if error.uncertain:
                raise ClusterError(f"job {job_id} may or may not exist: {error}") from None
            raise
        if job.nodes:
            uid = decode_reply(reply, StoredJob, "the new Job").metadata.uid
            try:
                await self._write("POST", _SERVICES, "", manifest.service_manifest(job_id, uid))
            except ApiError:  # Its members could never find each other.
                await self._delete(job_id)
                raise

    async def find(self, job_id: str) -> Job:
        try:
            stored = await self.client.get(_JOBS.path(self.namespace, job_id), StoredJob)
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            raise ClusterError(f"there is no job {job_id} in namespace {self.namespace}") from None
        if MARK not in stored.metadata.labels:
            raise ClusterError(f"the Job {job_id} is not from `berth run`; kubectl can reach it")
        own = f"batch.kubernetes.io/controller-uid={stored.metadata.uid}"
        return Job(stored, await self._list(PODS, StoredPod, labelSelector=own))

    async def all(self) -> list[Job]:
        """The oldest first."""
        jobs = await self._list(_JOBS, StoredJob, labelSelector=MARK)
        pods = defaultdict(list)
        for pod in await self._list(PODS, StoredPod, labelSelector=MARK):
            pods[pod.metadata.labels.get(JOB_NAME)].append(pod)
        jobs.sort(key=lambda job: str(job.metadata.creation_timestamp))
        return [Job(job, pods[job.metadata.name]) for job in jobs]

    async def states(self, job_id: str) -> AsyncIterator[Job]:
        """Again and again. Once it has been seen, it outlasts a server that does not answer."""
        yield await self.find(job_id)
        pause, is_told = _SHORTEST_PAUSE, False
        while True:
            await asyncio.sleep(pause)
            pause = min(pause * 1.1, _LONGEST_PAUSE)
            try:
                job, is_told = await self.find(job_id), False
            except ApiError as error:
                if not is_passing(error):
                    raise
                if not is_told:
                    self.tell(f"{error}; trying again")
                is_told = True
            else:
                yield job

    async def cancel(self, job: Job, user: str) -> None:
        """A deadline ends it and keeps its record, but does not run while it is suspended."""
        if job.stored.spec.suspend:
            await self._delete(job.id)
            return
        patch = {
            "metadata": {"annotations": {CANCELLED: user}},
            "spec": {"activeDeadlineSeconds": 1},
        }
        await self._write("PATCH", _JOBS, job.id, patch)

    async def why(self, job: Job) -> Reason | None:
        """Why its next task waits. None if that is about to start, or there is none."""
        if job.stored.spec.suspend:
            return Reason("Suspended", "its Job is suspended", 0)
        waiting = [task for task in job.tasks if not (task.has_output or task.ending)]
        if reason := next(filter(None, (task.reason for task in waiting)), None):
            return reason
        if job.tasks and not waiting:
            return None
        # Only events say that a pod cannot be made, or that its volume cannot be mounted.
        subject = waiting[0].pod.metadata if waiting else job.stored.metadata
        about = f"involvedObject.uid={subject.uid},type=Warning,reason!=FailedScheduling"
        events = await self._list(_EVENTS, _Event, fieldSelector=about)
        return Reason(events[-1].reason, events[-1].message, 0) if events else None

    async def _delete(self, job_id: str) -> None:
        await self._write("DELETE", _JOBS, job_id, {"propagationPolicy": "Background"})

    async def _write(self, method: str, kind: Resource, name: str, body: object) -> bytes:
        content_type = MERGE_PATCH if method == "PATCH" else "application/json"
        path = kind.path(self.namespace, name)
        return await self.client.write(
            method, path, body, content_type=content_type, timeout=_WRITE_SECONDS
        )

    async def _list(self, kind: Resource, shape: type[T], **query: str) -> list[T]:
        return [
            decode_reply(bytes(item), shape, f"a {kind.kind}")
            async for page in pages(self.client, kind.path(self.namespace), query)
            for item in page.items or ()
        ]


def is_passing(error: ApiError) -> bool:
    return not error.status or error.status >= 500 or error.status == HTTPStatus.TOO_MANY_REQUESTS
