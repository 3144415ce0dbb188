import asyncio

import pytest

from berth.kube.api import ApiError
from berth.kube.write.work_queue import WorkQueue


@pytest.mark.parametrize(
    ("statuses", "warnings"), [([404], 0), ([404, 404], 1), ([409, 409], 0), ([500], 1)]
)
async def test_a_write_that_crosses_a_change_or_a_deletion_is_no_warning(
    caplog, statuses, warnings
):
    left, written = list(statuses), asyncio.Event()

    async def attempt(_):
        if left:
            error = ApiError("PATCH: refused")
            error.status = left.pop(0)
            raise error
        written.set()
        return True

    queue = WorkQueue("test", attempt)
    queue.add("key")
    running = asyncio.create_task(queue.run())
    await written.wait()
    running.cancel()
    assert len(caplog.records) == warnings
