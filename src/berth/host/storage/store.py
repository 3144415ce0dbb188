"""The jobs, in SQLite. A write is on disk before anything is done on the strength of it."""

import asyncio
import logging
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple

from berth.host.jobs.settings import Settings
from berth.host.jobs.values import (
    Grant,
    HostError,
    Identity,
    JobHeader,
    JobRef,
    JobSpec,
    NewJob,
    Outcome,
    Program,
    Used,
)
from berth.host.storage.database import Database, as_json
from berth.host.storage.usage import UsageStore

_ONLY_TASK = -1
_RETRY_SECONDS = 1.0
_TASK = "job = ? AND task = ?"
_COVERED = "job = ? AND task = coalesce(?, task)"
_ADD_JOB = """
    INSERT INTO jobs (token, submitted, owner, spec, program, original) VALUES (?, ?, ?, ?, ?, ?)"""
_UNFINISHED = "(SELECT job FROM tasks WHERE ended IS NULL)"

log = logging.getLogger(__name__)


class Failures(NamedTuple):
    """How many of a task's attempts failed and were retried."""

    counted: int
    ignored: int


class Restarts(NamedTuple):
    """How often a task has gone back into the queue after a run, and how often for its limit."""

    total: int = 0
    at_limit: int = 0


class Attempt(NamedTuple):
    """A task of a job or of one of its reruns, as `--after` sees it."""

    ref: JobRef
    succeeded: bool
    """It, or its job as a whole."""
    ended: float | None


class TaskRecord(NamedTuple):
    """A row of the table `tasks`."""

    ref: JobRef
    state: str
    grant: Grant | None
    started: float | None
    ended: float | None
    status: int | None
    note: str
    retry_at: float | None
    queue: str | None = None
    restarts: Restarts = Restarts()
    used: Used | None = None


class JobStore:
    """Reads and writes jobs. Changes are staged, and the next commit syncs them all at once."""

    def __init__(self, database: Database) -> None:
        self._database, self._select, self._decode = database, database.select, database.decode
        self._staged: list[tuple[str, tuple[Any, ...]]] = []
        self.usage = UsageStore(database, self._staged)
        self._program = lru_cache(maxsize=4)(self._read_program)  # For an array's many tasks.
        self.fault = ""
        """Why the last write failed, if it did."""

    def skip_ids(self, last: int) -> None:
        """In a new database, number the jobs from after `last`."""
        with self._transaction() as db:
            db.execute("INSERT INTO sqlite_sequence VALUES ('jobs', ?)", (last,))

    def add(
        self,
        token: str,
        owner: Identity,
        new_jobs: Iterable[NewJob],
        now: float,
        original: int | None = None,
    ) -> list[JobHeader]:
        headers = []
        with self._transaction() as db:
            for new_job in new_jobs:
                row = token, now, as_json(owner), as_json(new_job.spec), as_json(new_job.program)
                job = db.execute(_ADD_JOB, (*row, original)).lastrowid
                assert job is not None
                tasks = ((job, index) for index in new_job.indices or (_ONLY_TASK,))
                db.executemany("INSERT INTO tasks (job, task) VALUES (?, ?)", tasks)
                if span := new_job.spec.numbered:
                    last = new_job.spec.number_of(JobRef(job, span[1]))
                    db.execute("UPDATE sqlite_sequence SET seq = ? WHERE name = 'jobs'", (last,))
                if new_job.program.on_end:
                    db.execute("INSERT INTO end_commands VALUES (?)", (job,))
                headers.append(JobHeader(job, now, owner, new_job.spec, original))
        return headers

    def cancel(self, refs: Iterable[JobRef], outcome: Outcome, now: float) -> None:
        """What waits ends at once. What runs is marked, so that a later daemon stops it too."""
        with self._transaction() as db:
            for statement in _cancelling(refs, outcome, now):
                db.execute(*statement)

    def change(self, specs: Mapping[int, JobSpec]) -> None:
        with self._transaction() as db:
            rows = ((as_json(spec), job) for job, spec in specs.items())
            db.executemany("UPDATE jobs SET spec = ? WHERE id = ?", rows)

    def keep_settings(self, settings: Settings) -> None:
        with self._transaction() as db:
            db.execute("REPLACE INTO settings (rowid, record) VALUES (1, ?)", (as_json(settings),))

    def cordon(self, subject: str, cordoned: bool) -> None:
        add, drop = "REPLACE INTO cordons VALUES (?)", "DELETE FROM cordons WHERE subject = ?"
        with self._transaction() as db:
            db.execute(add if cordoned else drop, (subject,))

    def forget(self, jobs: Iterable[int]) -> None:
        with self._transaction() as db:
            db.executemany("DELETE FROM jobs WHERE id = ?", ((job,) for job in jobs))

    def stage_start(self, ref: JobRef, grant: Grant, queue: str | None, now: float) -> None:
        start = """state = 'running', "grant" = ?, queue = ?, started = ?, retry_at = NULL"""
        values = as_json(grant), queue, now, *_key(ref)
        self._staged.append((f"UPDATE tasks SET {start} WHERE {_TASK}", values))

    def stage_used(self, ref: JobRef, used: Used) -> None:
        self._staged.append(
            (f"UPDATE tasks SET used = ? WHERE {_TASK}", (as_json(used), *_key(ref)))
        )

    def stage_first_start(self, job: int, now: float) -> None:
        self._staged.append(("UPDATE jobs SET started = ? WHERE id = ?", (now, job)))

    def stage_outcome(self, job: int, outcome: Outcome) -> None:
        self._staged.append(("UPDATE jobs SET outcome = ? WHERE id = ?", (as_json(outcome), job)))

    def stage_cancel(self, refs: Iterable[JobRef], outcome: Outcome, now: float) -> None:
        self._staged += _cancelling(refs, outcome, now)

    def stage_requeue(self, ref: JobRef) -> None:
        reset = """state = 'waiting', "grant" = NULL, started = NULL, used = NULL"""
        self._staged.append((f"UPDATE tasks SET {reset} WHERE {_TASK}", _key(ref)))

    def stage_restarts(self, ref: JobRef, restarts: Restarts) -> None:
        sql = f"UPDATE tasks SET restarts = ?, timeouts = ? WHERE {_TASK}"
        self._staged.append((sql, (*restarts, *_key(ref))))

    def stage_end_command(self, job: int) -> None:
        """It is due no longer."""
        self._staged.append(("DELETE FROM end_commands WHERE job = ?", (job,)))

    def stage_retry(self, ref: JobRef, failures: Failures, due: float, note: str) -> None:
        self.stage_requeue(ref)
        sql = f"UPDATE tasks SET failures = ?, ignored = ?, retry_at = ?, note = ? WHERE {_TASK}"
        self._staged.append((sql, (*failures, due, note, *_key(ref))))

    def stage_end(self, ref: JobRef, outcome: Outcome, now: float) -> None:
        """Of all that `ref` covers and has not ended."""
        self._staged.append(_ending(ref, outcome, now, None))

    async def durable(self) -> None:
        """Returns once all that is staged is on disk, however long the disk is full."""
        await asyncio.sleep(0)  # The end of one task and the start of the next share a sync.
        while self._staged:
            try:
                with self._transaction():
                    pass
            except HostError as error:
                log.warning("%s", error)
                await asyncio.sleep(_RETRY_SECONDS)

    def submitted_as(self, token: str) -> tuple[int, ...]:
        return tuple(
            job for (job,) in self._select("id FROM jobs WHERE token = ? ORDER BY id", token)
        )

    def header(self, job: int) -> JobHeader | None:
        return next(self._headers("id = ?", job), None)

    def task_numbered(self, number: int) -> JobRef | None:
        """The task of a batch array that has this as its `SLURM_JOB_ID`."""
        before = next(self._headers("id = (SELECT max(id) FROM jobs WHERE id <= ?)", number), None)
        if not (before and before.spec.numbered and before.id < number):
            return None
        ref = JobRef(before.id, before.spec.numbered[0] + number - before.id - 1)
        return ref if self.tasks(ref) else None

    def settings(self) -> Settings:
        rows = self._select("record FROM settings")
        return self._decode(rows[0][0], Settings) if rows else Settings()

    def end_commands_due(self) -> set[int]:
        return {job for (job,) in self._select("job FROM end_commands")}

    def unfinished(self) -> list[JobHeader]:
        return list(self._headers(f"id IN {_UNFINISHED}"))

    def program(self, job: int) -> Program:
        return self._program(job)

    def _read_program(self, job: int) -> Program:
        return self._decode(self._select("program FROM jobs WHERE id = ?", job)[0][0], Program)

    def tasks(self, ref: JobRef) -> list[TaskRecord]:
        return self._tasks(f"{_COVERED} ORDER BY task", *ref)

    def open_tasks(self) -> list[TaskRecord]:
        return self._tasks("ended IS NULL ORDER BY job, task")

    def failures(self, job: int) -> dict[int | None, Failures]:
        """By task."""
        query = (
            "nullif(task, -1), failures, ignored FROM tasks WHERE job = ? AND failures + ignored"
        )
        return {task: Failures(*counts) for task, *counts in self._select(query, job)}

    def first_start(self, job: int) -> float | None:
        rows = self._select("started FROM jobs WHERE id = ?", job)
        return rows[0][0] if rows else None

    def outcome(self, job: int) -> Outcome | None:
        """The one that its policy decided, if it did."""
        rows = self._select("outcome FROM jobs WHERE id = ? AND outcome NOTNULL", job)
        return self._decode(rows[0][0], Outcome) if rows else None

    def attempts(self, original: int, since: int) -> list[Attempt]:
        """The tasks of a job and of its reruns, from the job `since` on, oldest first."""
        rows = self._select(
            "job, nullif(task, -1), state, json_extract(outcome, '$.state'), ended"
            " FROM jobs JOIN tasks ON job = id WHERE (id = ? OR original = ?) AND id >= ?"
            " ORDER BY job, task",
            *(original, original, since),
        )
        return [
            Attempt(JobRef(job, task), "succeeded" in states, ended)
            for job, task, *states, ended in rows
        ]

    def ended_tasks(self, most: int | None) -> list[TaskRecord]:
        """The latest first."""
        return self._tasks("ended NOTNULL ORDER BY ended DESC LIMIT coalesce(?, -1)", most)

    def ended_jobs(self, first: int, last: int) -> list[tuple[int, str, str]]:
        """The id, user and name of each of these that has an ended task, the latest first."""
        return self._select(
            "id, json_extract(owner, '$.name'), json_extract(spec, '$.name') FROM jobs JOIN"
            " (SELECT job, max(ended) AS latest FROM tasks WHERE job BETWEEN ? AND ? GROUP BY job)"
            " ON id = job WHERE latest NOTNULL ORDER BY latest DESC",
            *(first, last),
        )

    def ended_states(self, job: int) -> list[tuple[int | None, str, float | None, float]]:
        """The index, state, start and end of each of its ended tasks."""
        columns = "nullif(task, -1), state, started, ended"
        return self._select(f"{columns} FROM tasks WHERE job = ? AND ended NOTNULL", job)

    def worst_ending(self, ref: JobRef) -> tuple[JobRef, Outcome] | None:
        """The first task that failed, or else was cancelled, or has a note; or else the first.

        A job whose policy decided its outcome has that instead.
        """
        if ref.task is None and (outcome := self.outcome(ref.job)):
            return ref, outcome
        order = "ORDER BY state = 'succeeded', state = 'cancelled',"
        order += " state = 'succeeded' AND note = '', task LIMIT 1"
        query = (
            f"nullif(task, -1), state, status, note FROM tasks WHERE {_COVERED} AND ended NOTNULL"
        )
        rows = self._select(f"{query} {order}", *ref)
        return (JobRef(ref.job, rows[0][0]), Outcome(*rows[0][1:])) if rows else None

    def endings(self) -> dict[str, int]:
        return dict(self._select("state, count(*) FROM tasks WHERE ended NOTNULL GROUP BY state"))

    def expired(self, before: float, kept: int) -> list[int]:
        """The finished jobs that ended before then, or are not among the latest `kept`.

        Those that an unfinished job comes after stay, with their reruns.
        """
        needed = self._select(
            "id FROM jobs WHERE coalesce(original, id) IN ("
            " SELECT coalesce(named.original, named.id)"
            " FROM jobs own, json_each(own.spec, '$.after')"
            " JOIN jobs named ON named.id = json_extract(value, '$.job')"
            f" WHERE own.id IN {_UNFINISHED}) UNION SELECT job FROM end_commands"
        )
        finished = self._select(
            "job, max(ended) FROM tasks GROUP BY job HAVING count(ended) = count(*) ORDER BY 2 DESC"
        )
        old = {job for rank, (job, ended) in enumerate(finished) if rank >= kept or ended < before}
        return sorted(old - {job for (job,) in needed})

    def cordons(self) -> set[str]:
        return {subject for (subject,) in self._select("subject FROM cordons")}

    def _headers(self, where: str, *values: object) -> Iterator[JobHeader]:
        owners: dict[str, Identity] = {}
        query = f"id, submitted, owner, spec, original FROM jobs WHERE {where} ORDER BY id"
        for job, submitted, owner, spec, original in self._select(query, *values):
            if owner not in owners:
                owners[owner] = self._decode(owner, Identity)
            yield JobHeader(job, submitted, owners[owner], self._decode(spec, JobSpec), original)

    def _tasks(self, where: str, *values: object) -> list[TaskRecord]:
        columns = 'job, nullif(task, -1), state, "grant", started, ended, status, note, retry_at'
        query = f"{columns}, queue, restarts, timeouts, used FROM tasks WHERE {where}"
        return [
            TaskRecord._make(
                (
                    *(JobRef(job, task), state, grant and self._decode(grant, Grant), *rest),
                    *(Restarts(total, at_limit), used and self._decode(used, Used)),
                )
            )
            for job, task, state, grant, *rest, total, at_limit, used in self._select(
                query, *values
            )
        ]

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._database.transaction() as db:
                for sql, values in self._staged:
                    db.execute(sql, values)
                yield db
        except HostError as error:
            self.fault = str(error)
            raise
        self._staged.clear()
        self.fault = ""


def _key(ref: JobRef) -> tuple[int, int]:
    return ref.job, _ONLY_TASK if ref.task is None else ref.task


def _cancelling(
    refs: Iterable[JobRef], outcome: Outcome, now: float
) -> Iterator[tuple[str, tuple[Any, ...]]]:
    stop = f"UPDATE tasks SET state = 'stopping', note = ? WHERE {_COVERED} AND state = 'running'"
    for ref in refs:
        yield _ending(ref, outcome, now, "waiting")
        yield stop, (outcome.note, *ref)


def _ending(
    ref: JobRef, outcome: Outcome, now: float, state: str | None
) -> tuple[str, tuple[Any, ...]]:
    where, key = ("job = ?", (ref.job,)) if ref.task is None else (_TASK, tuple(ref))
    sql = f"UPDATE tasks SET state = ?, status = ?, note = ?, ended = ? WHERE {where}"
    values = outcome.state, outcome.status, outcome.note, now, *key, state
    return f"{sql} AND ended IS NULL AND state = coalesce(?, state)", values
