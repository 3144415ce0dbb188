"""A job's output, from its pods' logs. A stream that breaks is taken up where it was."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing
from http import HTTPStatus

from berth.kube.api import PODS, ApiError
from berth.kube.jobs.client import Jobs, is_passing
from berth.kube.jobs.states import Ending, Job, StoredPod, Task

Write = Callable[[bytes], object]

_SILENCE_SECONDS = 600.0
_RETRY_SECONDS = 1.0
_MOST_FAILURES = 10
"""In a row, once the pod has ended."""
_QUIET_SECONDS = 2.0
"""A job that starts sooner is not said to wait."""


class PodLog:
    """Copies one pod's log. The server stamps each line, by which a repeated one is known."""

    def __init__(self, jobs: Jobs, task: Task, write: Write, label: bytes = b"") -> None:
        self._jobs, self._task, self._write, self._label = jobs, task, write, label
        self._latest, self._of_latest = b"", 0
        """The latest stamp so far, and how many lines had it."""

    async def copy(self, follow: bool = False) -> None:
        query = {"container": self._task.pod.spec.containers[0].name, "timestamps": "true"}
        query |= {"follow": "true"} if follow else {}
        query |= {"sinceTime": self._latest.decode()} if self._latest else {}
        latest, repeated = self._latest, self._of_latest
        async for lines in self._lines(query):
            fresh = []
            for line in lines:
                stamp, _, text = line.partition(b" ")
                if not stamp[:4].isdigit():  # Kubelet puts its own errors among the lines.
                    self._jobs.tell(line.decode(errors="replace").strip())
                elif stamp == latest and repeated:
                    repeated -= 1
                elif stamp >= latest:
                    fresh.append(self._label + text)
                    if stamp >= self._latest:
                        self._of_latest = self._of_latest + 1 if stamp == self._latest else 1
                        self._latest = stamp
            self._write(b"".join(fresh))

    async def follow(self) -> None:
        """Until the pod has ended or gone."""
        jobs, failures = self._jobs, 0
        while failures < _MOST_FAILURES:
            try:
                await self.copy(follow=not self._task.ending)
                if self._task.ending:
                    return
            except ApiError as error:
                if error.status in (HTTPStatus.NOT_FOUND, HTTPStatus.BAD_REQUEST):
                    return  # The pod has gone, or its container has.
                if not is_passing(error):
                    raise
                failures += bool(self._task.ending)
                await asyncio.sleep(_RETRY_SECONDS)
            await asyncio.sleep(_RETRY_SECONDS / 5)
            try:
                self._task = Task(await jobs.client.get(self._path(), StoredPod), self._task.index)
            except ApiError as error:
                if not is_passing(error):
                    return
        jobs.tell(f"the log of pod {self._task.pod.metadata.name} cannot be read to its end")

    async def _lines(self, query: dict[str, str]) -> AsyncIterator[list[bytes]]:
        rest = bytearray()
        chunks = self._jobs.client.chunks(self._path("log"), query, silence=_SILENCE_SECONDS)
        async with aclosing(chunks):
            async for chunk in chunks:
                rest += chunk
                if b"\n" in chunk:
                    *lines, rest = rest.split(b"\n")
                    yield [bytes(line) + b"\n" for line in lines]
        if rest:
            yield [bytes(rest) + b"\n" * bool(self._label)]

    def _path(self, part: str = "") -> str:
        return PODS.path(self._jobs.namespace, self._task.pod.metadata.name, part)


def logs_of(jobs: Jobs, job: Job, index: int | None, write: Write) -> dict[str, PodLog]:
    """By pod. The lines of a whole gang start with their member's rank."""
    is_labelled = index is None and job.size > 1
    return {
        task.pod.metadata.uid: PodLog(
            jobs, task, write, b"%d: " % (task.index or 0) if is_labelled else b""
        )
        for task in job.tasks
        if task.has_output and index in (None, task.index)
    }


async def follow(
    jobs: Jobs, job_id: str, index: int | None, write: Write, on_start: Callable[[Job], object]
) -> Ending:
    """Copy the output until the job or task has ended, and say why it waits meanwhile."""
    copies: dict[str, asyncio.Task[None]] = {}
    clock, told = asyncio.get_running_loop().time, set[str]()
    quiet_until = clock() + _QUIET_SECONDS
    try:
        async for job in jobs.states(job_id):
            if (logs := logs_of(jobs, job, index, write)) and not copies:
                on_start(job)
            for uid in logs.keys() - copies.keys():
                copies[uid] = asyncio.create_task(logs[uid].follow())
            for copy in filter(asyncio.Task.done, copies.values()):
                copy.result()
            if ending := job.ending(index):
                await asyncio.gather(*copies.values())
                return ending
            why = await jobs.why(job) if clock() > quiet_until else None
            if why and why.code not in told:
                told.add(why.code)
                jobs.tell(f"job {job_id} waits: {why.message}")
        raise AssertionError("the states have no end")
    finally:
        for copy in copies.values():
            copy.cancel()
