"""A job or a task as a row of a listing."""

from collections.abc import Iterable

from berth.host.ipc.protocol import JobRow
from berth.host.jobs.values import Grant, JobHeader
from berth.host.storage.store import TaskRecord
from berth.model.resources import MEMORY, format_amount
from berth.model.words import plural


def row_of(job: JobHeader, name: str, state: str, grant: Grant | None) -> JobRow:
    asked = job.spec.resources
    amounts = asked.cpus, asked.memory, asked.gpus
    row = JobRow(name, job.spec.name, job.owner.name, state, *amounts, job.submitted)
    row.gpu_memory, row.time_limit_seconds = asked.gpu_memory or None, asked.time_limit or None
    row.priority = asked.priority
    if grant:
        row.cpus, row.gpu_indices = grant.cpus, tuple(gpu.index for gpu in grant.gpus)
    return row


def ended_row(job: JobHeader, task: TaskRecord) -> JobRow:
    row = row_of(job, str(task.ref), task.state, task.grant)
    row.queue, row.started, row.ended = task.queue, task.started, task.ended
    row.exit_status, row.message, row.used = task.status, task.note, task.used
    row.restarts = task.restarts.total
    return row


def spans(indices: Iterable[int | None]) -> str:
    """As in `3-9,12`."""
    found: list[list[int]] = []
    for index in sorted(each for each in indices if each is not None):
        if found and found[-1][1] == index - 1:
            found[-1][1] = index
        else:
            found.append([index, index])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in found)


def describe(grant: Grant) -> str:
    parts = [f"CPU{'' if grant.cpus.isdecimal() else 's'} {grant.cpus}"]
    parts.append(f"{format_amount(MEMORY, grant.memory)} of memory")
    cards = f"{plural(len(grant.gpus), 'GPU')} {','.join(str(gpu.index) for gpu in grant.gpus)}"
    if grant.shared:
        parts.append(f"{grant.gpus[0].memory:,} MiB of {cards} (not enforced, unless by MPS)")
    elif grant.gpus:
        parts.append(cards)
    return ", ".join(parts)
