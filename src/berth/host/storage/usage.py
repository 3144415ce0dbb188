"""The use of runs that have ended. Each is written with its run's end, so it is there just once."""

from collections.abc import Callable, Iterator
from typing import Any

from berth.host.jobs.values import Grant, Identity
from berth.host.storage.database import Database
from berth.model.usage import Amounts, History, Span, UsageKey

_ADD = "INSERT INTO usage VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"

SpanOfRun = Callable[[str | None, str, Grant, float, float], Span]
"""From its queue, its user, its grant, its start and its end."""


def addition(span: Span) -> tuple[str, tuple[Any, ...]]:
    return _ADD, (*span.key, span.start, span.end, *span.amounts)


class UsageStore:
    """It outlives the jobs, which are pruned."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def history(self, now: float) -> History:
        return History(self._spans(), now)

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
            db.executemany(_ADD, (addition(span)[1] for span in spans))
            db.execute("DELETE FROM uncounted")

    def compact(self, now: float) -> None:
        """Into hours and days."""
        spans = self.history(now).spans()
        with self._database.transaction() as db:
            db.execute("DELETE FROM usage")
            db.executemany(_ADD, (addition(span)[1] for span in spans))

    def _spans(self) -> Iterator[Span]:
        for queue, user, model, start, end, *amounts in self._database.select("* FROM usage"):
            yield Span(UsageKey(queue, user, model), start, end, Amounts(*amounts))
