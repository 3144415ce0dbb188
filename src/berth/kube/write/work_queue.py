"""Writes that bring an object in line with what is wanted, however often that has changed."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Hashable
from http import HTTPStatus
from typing import Generic, TypeVar

from berth.kube import metrics
from berth.kube.api import ApiError
from berth.operations.gate import FIRST_PAUSE, Backoff
from berth.operations.table import Key

log = logging.getLogger(__name__)

K = TypeVar("K", bound=Hashable)

WRITERS = 8


class WorkQueue(Generic[K]):
    """Keys to reconcile, each queued at most once, as in client-go's work queue.

    `attempt` writes whatever its key lacks by then, and returns whether there was anything.
    One key's attempts never overlap, and `spacing` seconds follow each that wrote. One that
    raises ApiError is repeated, ever more slowly.
    """

    def __init__(
        self, name: str, attempt: Callable[[K], Awaitable[bool]], spacing: float = 0.0
    ) -> None:
        self._name, self._attempt, self._spacing = name, attempt, spacing
        self._queue: asyncio.Queue[K] = asyncio.Queue()
        self._due: set[K] = set()
        self._busy: set[K] = set()
        """Being attempted, or pausing after that."""
        self._backoff = Backoff()

    def add(self, key: K) -> None:
        if key not in self._due:
            self._due.add(key)
            if key not in self._busy:
                self._queue.put_nowait(key)

    async def run(self) -> None:
        await asyncio.gather(*(self._work() for _ in range(WRITERS)))

    async def flush(self) -> None:
        """Wait for all that are not pausing."""
        await self._queue.join()

    async def _work(self) -> None:
        while True:
            key = await self._queue.get()
            self._due.remove(key)
            self._busy.add(key)
            if pause := await self._try(key):
                asyncio.get_running_loop().call_later(pause, self._resume, key)
            else:
                self._resume(key)
            self._queue.task_done()

    async def _try(self, key: K) -> float:
        """Returns the pause that must follow."""
        try:
            wrote = await self._attempt(key)
        except ApiError as error:
            pause = self._backoff.failed(Key(key), self._name)
            # A 404 that recurs is no deletion: the kind may lack the subresource.
            outdated = error.status == HTTPStatus.CONFLICT or (
                error.outdated and pause == FIRST_PAUSE
            )
            metrics.WORK_ATTEMPTS.labels(self._name, "outdated" if outdated else "failed").inc()
            if not outdated:
                log.warning(
                    "cannot write, and will try again: %s", error, extra={"work": self._name}
                )
            self._due.add(key)
            return pause
        self._backoff.forget(Key(key), self._name)
        if wrote:
            metrics.WORK_ATTEMPTS.labels(self._name, "written").inc()
        return self._spacing if wrote else 0.0

    def _resume(self, key: K) -> None:
        self._busy.remove(key)
        if key in self._due:
            self._queue.put_nowait(key)
