"""Runs the engine's solver jobs off the event loop, one at a time, so that a core is left to it."""

import asyncio
from collections.abc import Callable

from berth.engine.api import Event, Solve, Solved


class Solver:
    """Runs `Solve` decisions in a thread, and tells the engine each outcome."""

    def __init__(self, tell: Callable[[Event], object]) -> None:
        self._tell = tell
        self._decisions: asyncio.Queue[Solve] = asyncio.Queue()

    def submit(self, decision: Solve) -> None:
        self._decisions.put_nowait(decision)

    async def run(self) -> None:
        while True:
            decision = await self._decisions.get()
            outcome = await asyncio.to_thread(decision.solver_job.solve, decision.effort)
            self._tell(Solved(decision.solver_job, outcome))
