"""The ended tasks that a selection has, as rows: one each, or one for each array."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache

from berth.host.daemon.rows import ended_row, spans
from berth.host.ipc.protocol import JobRow
from berth.host.jobs.selection import Selection
from berth.host.jobs.values import JobRef
from berth.host.storage.store import JobStore, TaskRecord

_MOST_ID = 2**63 - 1
_MOST_SPANS_NAMED = 5


class EndedJobs:
    """The latest come first."""

    def __init__(self, store: JobStore, selection: Selection) -> None:
        self._store, self._selection, self._header = store, selection, cache(store.header)

    def counts(self) -> dict[str, int]:
        if not self._selection:
            return self._store.endings()
        return dict(Counter(task[1] for _, tasks in self._jobs() for task in tasks))

    def refs(self) -> list[JobRef]:
        selection, refs = self._selection, []
        for job, tasks in sorted(self._jobs()):
            is_part = selection.states or selection.task_ranges(job)
            refs += [JobRef(job, task[0]) for task in tasks] if is_part else [JobRef(job)]
        return refs

    def rows(self, most: int | None) -> Iterator[JobRow]:
        if not self._selection:
            return map(self._row, self._store.ended_tasks(most))
        every = [(task[3], job, task[0]) for job, tasks in self._jobs() for task in tasks]
        latest = heapq.nlargest(len(every) if most is None else most, every)
        return (self._row(self._store.tasks(JobRef(job, index))[0]) for _, job, index in latest)

    def folded(self) -> Iterator[JobRow]:
        """An array's row is that of its worst task, with the time and the tally of all."""
        for job, tasks in self._jobs():
            worst = min(tasks, key=lambda task: (task[1] == "succeeded", task[1] == "cancelled"))
            row = self._row(self._store.tasks(JobRef(job, worst[0]))[0])
            if len(tasks) > 1:
                by_state = defaultdict(list)
                for index, state, *_ in tasks:
                    by_state[state].append(index)
                row.id, row.tasks, row.cpus, row.gpu_indices = str(job), len(tasks), None, ()
                row.started = min((task[2] for task in tasks if task[2]), default=None)
                row.ended, row.used = max(task[3] for task in tasks), None
                if len(by_state) > 1:
                    row.message = ", ".join(_tally(*each) for each in sorted(by_state.items()))
            yield row

    def _jobs(self) -> Iterator[tuple[int, list[tuple[int | None, str, float | None, float]]]]:
        selection = self._selection
        ends = [
            n for it in selection.ranges for n in (it.first.job, max(it.first.job, it.last or 0))
        ]
        first, last = max(min(ends, default=0), 0), min(max(ends, default=_MOST_ID), _MOST_ID)
        for job, user, name in self._store.ended_jobs(min(first, last), last):
            tasks = self._store.ended_states(job) if selection.has_job(job, user, name) else []
            if selection.states or selection.ranges:
                tasks = [it for it in tasks if selection.has_task(JobRef(job, it[0]), it[1])]
            if tasks:
                yield job, tasks

    def _row(self, task: TaskRecord) -> JobRow:
        header = self._header(task.ref.job)
        assert header is not None
        return ended_row(header, task)


def _tally(state: str, indices: list[int | None]) -> str:
    parts = spans(indices).split(",")
    named = ",".join(parts[:_MOST_SPANS_NAMED]) + ",..." * (len(parts) > _MOST_SPANS_NAMED)
    return f"{len(indices):,} {state}" + f" ({named})" * (state != "succeeded")
