"""The use of runs that have ended. Each is written with its run's end, so it is there just once."""

from collections.abc import Callable, Iterator
from typing import Any

from berth.host.jobs.values import Grant, Identity
from berth.host.storage.database import Database
from berth.model.usage import KEPT_FOR, Amounts, History, Span, UsageKey

_ADD = "INSERT INTO usage VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"

SpanOfRun = Callable[[str | None, str, Grant, float, float], Span]
"""From its queue, its user, its grant, its start and its end."""


def _row(span: Span) -> tuple[Any, ...]:
    return *span.key, span.start, span.end, *span.amounts


def _span(row: tuple[Any, ...]) -> Span:
    queue, user, model, start, end, *amounts = row
    return Span(UsageKey(queue, user, model), start, end, Amounts(*amounts))


class UsageStore:
    """It outlives the jobs, which are pruned."""

    def __init__(self, database: Database, staged: list[tuple[str, tuple[Any, ...]]]) -> None:
        """`staged` has the statements that await the next commit."""
        self._database, self._staged = database, staged

    def stage(self, span: Span) -> None:
        self._staged.append((_ADD, _row(span)))

    def spans(self) -> Iterator[Span]:
        staged = [row for statement, row in self._staged if statement == _ADD]
        return map(_span, [*self._database.select("* FROM usage"), *staged])

    def count_earlier_runs(self, span_of: SpanOfRun, now: float) -> None:
        """Those from before the table existed. Only this machine knows its cards' sizes."""
        database = self._database
        rows = database.select(
            'queue, owner, "grant", tasks.started, ended FROM uncounted JOIN tasks'
            " USING (job, task) JOIN jobs ON id = job"
        )
        spans = [
            span_of(
                queue,
                database.decode(owner, Identity).name,
                database.decode(grant, Grant),
                started,
                min(ended, now),
            )
            for queue, owner, grant, started, ended in rows
        ]
        with database.transaction() as db:
            db.executemany(_ADD, map(_row, spans))
            db.execute("DELETE FROM uncounted")

    def compact(self, now: float, kept: int) -> None:
        """Into hours and days, except for the last `kept` runs."""
        older = """usage WHERE rowid NOT IN (SELECT rowid FROM usage
            WHERE queue != '' AND ended > ? ORDER BY started DESC, rowid LIMIT ?)"""
        values = now - KEPT_FOR, kept
        history = History(map(_span, self._database.select(f"* FROM {older}", *values)), now)
        with self._database.transaction() as db:
            db.execute(f"DELETE FROM {older}", values)
            db.executemany(_ADD, map(_row, history.spans()))
