"""Trying things out on the real books. A trial works for every ledger, as it knows none."""

from collections.abc import Callable
from functools import partial
from typing import Self

from berth.engine.cache import Booking, Books
from berth.fit.columns import Mask
from berth.fit.hints import Touched
from berth.model.pod import Pod


class Trial:
    """Use as a context manager: whatever was not committed is undone on the way out."""

    def __init__(self, books: Books) -> None:
        self._books = books
        self._columns = books.cluster.table.columns
        self._undo: list[Callable[[], object]] = []
        self._touched: list[Touched] = []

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
        """For a caller's own notes, which must keep step with the books."""
        self._undo.append(undo)

    def take(self, booking: Booking) -> None:
        assert booking.pod.uid not in self._books.bookings, "a pod is placed twice"
        self._touched += self._books.take(booking)
        self._undo.append(partial(self._release, booking.pod.uid))

    def release(self, uid: str) -> None:
        booking = self._books.bookings[uid]
        self._touched += self._release(uid)
        self._undo.append(partial(self._books.take, booking))

    def commit(self) -> list[Touched]:
        touched, self._touched, self._undo = self._touched, [], []
        return touched

    def _release(self, uid: str) -> list[Touched]:
        booking = self._books.bookings[uid]
        if booking.pod.node and booking.pod.details and booking.node in self._columns:
            for ledger, grant in booking.grants:
                ledger.presume_gone(grant)
        return self._books.release(uid)


Placer = Callable[[Pod, Mask | None], Booking | None]
"""Finds a pod room among some nodes, making it in the trial if need be, but does not take it."""
Arrangement = Callable[[Trial, Placer], list[Booking] | None]
"""Takes room for all the pods of a job, or for none."""


def single(pod: Pod) -> Arrangement:
    def arrange(trial: Trial, place: Placer) -> list[Booking] | None:
        if booking := place(pod, None):
            trial.take(booking)
        return [booking] if booking else None

    return arrange
