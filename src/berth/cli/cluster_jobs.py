"""`run`, `queue`, `logs`, `wait` and `cancel` with `--cluster`."""

import asyncio
import getpass
import os
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import TypeVar

from berth.cli.common import host, terminal
from berth.cli.common.inputs import cluster_errors_exit
from berth.cli.common.targets import Chosen, Place
from berth.host.ipc.protocol import JobRow, Listing
from berth.host.jobs.mounts import Claim, HostPath, Mount, Scratch
from berth.kube.api import Client, ClusterError, find_access
from berth.kube.jobs import output
from berth.kube.jobs.client import Jobs
from berth.kube.jobs.manifest import NAME, USER, ClusterJob, Volume, new_id
from berth.kube.jobs.states import Ending, Job, Task, seconds
from berth.model.answers import Reason
from berth.model.quantities import to_millis
from berth.model.vendors import NVIDIA

T = TypeVar("T")


def _with_jobs(place: Place, work: Callable[[Jobs], Awaitable[T]]) -> T:
    async def connected() -> T:
        async with Client(access) as client:
            return await work(Jobs(client, namespace, host.tell))

    with cluster_errors_exit():
        access = find_access(place.kubeconfig, place.context)
        namespace = place.namespace or access.namespace or "default"
        return asyncio.run(connected())


def volume_of(mount: Mount) -> Volume:
    match mount.source:
        case Claim(name):
            source = {"persistentVolumeClaim": {"claimName": name}}
        case HostPath(path):
            source = {"hostPath": {"path": os.fsdecode(path), "type": "Directory"}}
        case other:
            assert isinstance(other, Scratch)
            source = {"emptyDir": {"medium": "Memory", "sizeLimit": str(other.size)}}
    return Volume(source, os.fsdecode(mount.target), mount.read_only)


def run(place: Place, job: ClusterJob, *, detach: bool, quiet: bool) -> int:
    job_id = new_id(job.name)

    def on_start(started: Job) -> None:
        nodes = dict.fromkeys(task.pod.spec.node_name for task in started.tasks)
        if not quiet:
            host.tell(f"job {job_id} runs on {', '.join(filter(None, nodes))}")

    async def work(jobs: Jobs) -> int:
        await jobs.submit(job, job_id)
        if detach:
            terminal.echo(job_id)
            return 0
        return _report(
            job_id, await output.follow(jobs, job_id, None, terminal.echo_bytes, on_start)
        )

    async def give_up(jobs: Jobs) -> None:
        await jobs.cancel(await jobs.find(job_id), job.user)

    try:
        return _with_jobs(place, work)
    except KeyboardInterrupt:
        _with_jobs(place, give_up)
        host.tell(f"job {job_id} is cancelled")
        return terminal.INTERRUPTED


def listing(place: Place, chosen: Chosen, ended: bool, fold: bool) -> Listing:
    async def work(jobs: Jobs) -> list[JobRow]:
        found = await _selected(jobs, chosen, only_own=False)
        whys = [None if job.ending() else await jobs.why(job) for job in found]
        return [row for pair in zip(found, whys, strict=True) for row in _rows(*pair, fold)]

    rows = [row for row in _with_jobs(place, work) if chosen.filters.has_state(row.state)]
    rows = [row for row in rows if ended or row.ended is None]
    rows.sort(key=lambda row: (row.ended is not None, -(row.ended or 0), row.state != "running"))
    counts = {"running": 0, "waiting": 0}
    for row in rows:
        counts[row.state] = counts.get(row.state, 0) + row.tasks
    return Listing(rows, counts)


def logs(place: Place, word: str, follow: bool) -> None:
    async def work(jobs: Jobs) -> None:
        job, index = await _named(jobs, word)
        if job.is_array and index is None:
            example = f"{job.id}.{job.indices[0]}"
            raise ClusterError(
                f"job {job.id} is an array; name one of its tasks, such as {example}"
            )
        found = output.logs_of(jobs, job, index, terminal.echo_bytes)
        if not found and job.ending(index):
            host.tell(f"job {word} has no pod any more, and so no log")
        elif follow:
            await output.follow(jobs, job.id, index, terminal.echo_bytes, lambda _: None)
        else:
            for log in found.values():
                await log.copy()

    _with_jobs(place, work)


def wait(place: Place, chosen: Chosen) -> int:
    async def work(jobs: Jobs) -> int:
        if chosen.jobs and not chosen.filters:
            named = [await _named(jobs, word) for word in chosen.jobs]
        else:
            named = [(job, None) for job in await _unfinished(jobs, chosen)]
        endings = []
        for first, index in named:
            async for job in jobs.states(first.id):
                if ending := job.ending(index):
                    endings.append((job.id if index is None else f"{job.id}.{index}", ending))
                    break
        for name, ending in (each for each in endings if each[1].status):
            if not ending.note:
                host.tell(f"job {name} failed with status {ending.status}")
            return _report(name, ending)
        return 0

    return _with_jobs(place, work)


def cancel(place: Place, chosen: Chosen) -> None:
    async def work(jobs: Jobs) -> None:
        found = await _unfinished(jobs, chosen)
        for job in found:
            await jobs.cancel(job, getpass.getuser())
        if chosen.filters:
            host.tell(f"cancelled {len(found):,} of the cluster's jobs")
        elif over := set(chosen.jobs) - {job.id for job in found}:
            host.tell(f"job {', '.join(sorted(over))} had ended already")

    _with_jobs(place, work)


async def _named(jobs: Jobs, word: str) -> tuple[Job, int | None]:
    name, dot, index = word.partition(".")
    job = await jobs.find(name or word)
    if not dot:
        return job, None
    if not (index.isdecimal() and int(index) in job.indices):
        raise ClusterError(f"there is no job {word}")
    return job, int(index) if job.is_array or job.size > 1 else None


async def _selected(jobs: Jobs, chosen: Chosen, *, only_own: bool) -> list[Job]:
    for word in chosen.jobs:
        if "." in word:
            raise ClusterError(f"in a cluster this takes whole jobs, such as {word.split('.')[0]}")
    found = [await jobs.find(word) for word in chosen.jobs] or await jobs.all()
    if only_own and not (chosen.jobs or chosen.users):
        chosen = chosen._replace(users=(getpass.getuser(),))
    return [job for job in found if chosen.filters.describes(*_user_and_name(job))]


async def _unfinished(jobs: Jobs, chosen: Chosen) -> list[Job]:
    """A job is running once any of its pods is."""
    found = [job for job in await _selected(jobs, chosen, only_own=True) if not job.ending()]
    states = ("running" if any(it.has_output for it in job.tasks) else "waiting" for job in found)
    return [job for job, it in zip(found, states, strict=True) if chosen.filters.has_state(it)]


def _user_and_name(job: Job) -> tuple[str, str]:
    annotations = job.stored.metadata.annotations
    return annotations.get(USER, ""), annotations.get(NAME, job.id)


def _report(name: str, ending: Ending) -> int:
    if ending.note:
        host.tell(f"job {name} {ending.state}: {ending.note}")
    return ending.status


def _rows(job: Job, why: Reason | None, fold: bool) -> Iterator[JobRow]:
    whole, started = job.ending(), [task for task in job.tasks if task.has_output or task.ending]
    if whole and (fold or job.size == 1):
        yield _row(job, started[:1], job.id, job.size, whole)
        return
    ended = [task for task in started if task.ending] if fold and job.is_array else []
    if len(ended) > 1:
        worst = max(ended, key=lambda task: bool(task.ending and task.ending.status))
        yield _row(job, [worst], job.id, len(ended), worst.ending)
    for task in (each for each in started if len(ended) < 2 or not each.ending):
        name = job.id if task.index is None else f"{job.id}.{task.index}"
        yield _row(job, [task], name, 1, task.ending or whole)
    if (left := job.size - len(started)) > 0:
        row = _row(job, [], job.id, left, whole)
        if not whole:
            row.reasons = (
                why or Reason("InLine", "it is about to start, or its array is full", 0),
            )
        yield row


def _row(job: Job, tasks: Sequence[Task], name: str, count: int, ending: Ending | None) -> JobRow:
    spec, (user, title) = job.stored.spec.template.spec, _user_and_name(job)
    asked = spec.containers[0].resources.requests
    cpus, memory, gpus = (
        to_millis(asked.get(it)) // 1000 for it in ("cpu", "memory", NVIDIA.count)
    )
    state = ending.state if ending else "running" if tasks else "waiting"
    submitted = seconds(job.stored.metadata.creation_timestamp) or 0
    row = JobRow(name, title, user, state, cpus, memory, gpus, submitted, count)
    row.time_limit_seconds = spec.active_deadline_seconds or None
    for task in tasks:
        row.started, row.node = seconds(task.pod.status.start_time), task.pod.spec.node_name
    if ending:
        row.ended, row.exit_status, row.message = ending.time or submitted, *ending[1:3]
    return row
