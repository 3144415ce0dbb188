"""The operation table, for asyncio tasks."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from berth.operations.table import Key, Operation, OperationTable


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
