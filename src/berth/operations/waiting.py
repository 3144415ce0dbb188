"""The ways in which a live driver waits, and its clock."""

import asyncio
import contextlib
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

_POLL = 0.02

T = TypeVar("T")

_ANCHOR = time.time() - time.monotonic()


async def until_set(event: asyncio.Event, seconds: float | None) -> None:
    """For at most that long. None is for ever."""
    if seconds is None:  # Twice for each pod of a burst, so it is spared the timeout's cost.
        await event.wait()
        return
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


async def as_long_as(condition: Callable[[], object]) -> None:
    """For conditions that are rare and brief, and have too many causes to announce their end."""
    while condition():
        await asyncio.sleep(_POLL)


async def first_of(*works: Coroutine[Any, Any, object]) -> object:
    """The result of the first to end, once the others have been cancelled and have ended too."""
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(work) for work in works]
        done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in pending:
            task.cancel()
    return next(task for task in tasks if task in done).result()


async def readable(descriptor: int) -> None:
    loop, event = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(descriptor, event.set)
    try:
        await event.wait()
    finally:
        loop.remove_reader(descriptor)


async def in_worker(work: Callable[..., T], *arguments: object) -> T:
    """A thread for each call: one that hangs on a dead mount takes no other's place in a pool."""
    result: Future[T] = Future()
    result.set_running_or_notify_cancel()

    def call() -> None:
        try:
            result.set_result(work(*arguments))
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    return await asyncio.wrap_future(result)


def steady_time() -> float:
    """The engine's time: Unix time, as deadlines are stored, yet never going back."""
    return _ANCHOR + time.monotonic()
