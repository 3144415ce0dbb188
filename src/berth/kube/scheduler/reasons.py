"""Keeps the reasons of parked pods true.

A pod is tried again only when it might fit, so a cordon or a fuller node would never reach its
condition. They are explained anew while nothing else is to be decided.
"""

import asyncio
import time
from collections.abc import Callable

from berth.engine.api import Engine, Event, JobExplainer, Reexplained

_LOOK = 1.0
_AFTER_PODS = 60.0
"""Seconds between two passes while only pods come and go. That changes reasons back and forth."""
_SLICE = 0.003
_REST = 20
"""Times the length of a slice."""


async def keep_reasons_true(
    engine: Engine, is_idle: Callable[[], bool], tell: Callable[[Event], None]
) -> None:
    nodes, others, last = engine.cluster.table.version, engine.changes, time.monotonic()
    while True:
        await asyncio.sleep(_LOOK)
        is_due = others != engine.changes and time.monotonic() >= last + _AFTER_PODS
        if nodes == engine.cluster.table.version and not is_due:
            continue
        nodes, others, uids = engine.cluster.table.version, engine.changes, [*engine.tasks][::-1]
        while uids:
            began = time.thread_time()
            if is_idle():
                for event in changed_reasons(engine, uids, began + _SLICE):
                    tell(event)
            await asyncio.sleep(_REST * max(time.thread_time() - began, _SLICE))
        last = time.monotonic()


def changed_reasons(engine: Engine, uids: list[str], until: float) -> list[Reexplained]:
    """Takes them off the end of the list. A gang is judged once for all its members."""
    explainer, found, gang = JobExplainer(engine), [], None
    while uids and (
        time.thread_time() < until or (gang and gang is engine.gangs.of_pod.get(uids[-1]))
    ):
        gang = engine.gangs.of_pod.get(uid := uids.pop())
        task = engine.tasks.get(uid)
        if task and task.reasons and (reasons := explainer.current_reasons(task)):
            found += [Reexplained(uid, reasons)] * (reasons != task.reasons)
    return found
