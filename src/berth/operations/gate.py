"""The operation table for asyncio tasks, and their pauses after a failure."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from berth.operations.table import Key, Operation, OperationTable

FIRST_PAUSE = 0.5
LONGEST_PAUSE = 122.0


class OperationGate:
    """Has a task wait until the operation table lets its operation run."""

    def __init__(self) -> None:
        self.table = OperationTable()
        self._waiting: dict[Operation, asyncio.Event] = {}

    @asynccontextmanager
    async def take(self, key: Key, name: str) -> AsyncIterator[None]:
        """Wait for earlier conflicting operations, and keep later ones out until the block ends."""
        operation = self.table.request(key, name)
        try:
            if operation.blocker:
                self._waiting[operation] = asyncio.Event()
                await self._waiting[operation].wait()
            yield
        finally:
            self._waiting.pop(operation, None)
            for started in self.table.finish(operation):
                self._waiting[started].set()


class Backoff:
    """Pauses that grow with each failure, by key.

    It is kept apart from the table, so a failure blocks no other.
    """

    def __init__(self) -> None:
        self._pauses: dict[tuple[Key, str], float] = {}

    def failed(self, key: Key, name: str) -> float:
        """Seconds to pause before this work is tried again: twice as many as the last time."""
        pause = min(2 * self._pauses.get((key, name), FIRST_PAUSE / 2), LONGEST_PAUSE)
        self._pauses[key, name] = pause
        return pause

    def forget(self, key: Key, name: str) -> None:
        """The work has succeeded, or is no longer wanted."""
        self._pauses.pop((key, name), None)
