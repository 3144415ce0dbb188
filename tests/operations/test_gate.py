import asyncio

import pytest

from berth.operations.gate import Backoff, OperationGate
from berth.operations.table import Key


@pytest.mark.parametrize("cancelled", ["while it waits", "just as its turn comes"])
async def test_tasks_go_in_order_past_one_that_fails_and_one_that_is_cancelled(cancelled):
    gate, order, go = OperationGate(), [], asyncio.Event()

    async def work(name):
        try:
            async with gate.take(Key("volume"), name):
                order.append(name)
                await go.wait()
                raise OSError
        except OSError:
            if name == "first":
                tasks[1].cancel()

    tasks = [asyncio.create_task(work(name)) for name in ("first", "second", "third", "fourth")]
    await asyncio.sleep(0)
    assert order == ["first"]
    if cancelled == "while it waits":
        tasks[1].cancel()
    go.set()
    await asyncio.wait(tasks)
    assert order == ["first", "third", "fourth"]
    assert len(gate.table) == 0


def test_backoff_doubles_to_a_limit_for_each_key_and_name_apart():
    backoff, key = Backoff(), Key("volume")
    pauses = [backoff.failed(key, "mount") for _ in range(10)]
    assert pauses == [0.5, 1, 2, 4, 8, 16, 32, 64, 122, 122]
    assert backoff.failed(key, "unmount") == backoff.failed(Key("other"), "mount") == 0.5
    backoff.forget(key, "mount")
    assert backoff.failed(key, "mount") == 0.5
