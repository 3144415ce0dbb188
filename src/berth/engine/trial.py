"""Trying things out on the real cache. A trial works for every ledger, as it knows none."""

from collections.abc import Callable
from functools import partial
from typing import Self

from berth.engine.cache import Assignment, Cache
from berth.fit.columns import Mask
from berth.fit.hints import QueueingHints
from berth.model.pod import Pod


class Trial:
    """Use as a context manager: whatever was not committed is undone on the way out."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._columns = cache.cluster.table.columns
        self._undo: list[Callable[[], object]] = []
        self._touched: list[QueueingHints] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.roll_back(0)

    def mark(self) -> int:
        return len(self._undo)

    def roll_back(self, mark: int) -> None:
        while len(self._undo) > mark:
            self._undo.pop()()

    def on_rollback(self, undo: Callable[[], object]) -> None:
        """For a caller's own notes, which must keep step with the cache."""
        self._undo.append(undo)

    def take(self, assignment: Assignment) -> None:
        assert assignment.pod.uid not in self._cache.assignments, "a pod is placed twice"
        self._touched += self._cache.take(assignment)
        self._undo.append(partial(self._release, assignment.pod.uid))

    def release(self, uid: str) -> None:
        assignment = self._cache.assignments[uid]
        self._touched += self._release(uid)
        self._undo.append(partial(self._cache.take, assignment))

    def commit(self) -> list[QueueingHints]:
        touched, self._touched, self._undo = self._touched, [], []
        return touched

    def _release(self, uid: str) -> list[QueueingHints]:
        assignment = self._cache.assignments[uid]
        if assignment.pod.node and assignment.pod.details and assignment.node in self._columns:
            for ledger, grant in assignment.grants:
                ledger.presume_gone(grant)
        return self._cache.release(uid)


Placer = Callable[[Pod, Mask | None], Assignment | None]
"""Finds a pod room among some nodes, making it in the trial if need be, but does not take it."""
Arrangement = Callable[[Trial, Placer], list[Assignment] | None]
"""Takes room for all the pods of a job, or for none."""


def single(pod: Pod) -> Arrangement:
    def arrange(trial: Trial, place: Placer) -> list[Assignment] | None:
        if assignment := place(pod, None):
            trial.take(assignment)
        return [assignment] if assignment else None

    return arrange
