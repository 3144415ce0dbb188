"""What the daemon's socket refuses. The server runs here, so that its limits can be lowered."""

import asyncio
from contextlib import ExitStack, asynccontextmanager

import pytest

from berth.host.daemon import server
from berth.host.ipc import protocol
from berth.host.ipc.channel import Channel, framed
from berth.host.jobs.selection import Selection
from berth.host.storage.home import Home
from berth.machine.sockets import connect, listen
from berth.operations.waiting import readable

LIST = framed(protocol.enveloped(protocol.ListJobs()))
WAIT = framed(protocol.enveloped(protocol.Wait(Selection())))


class Handlers:
    def __init__(self):
        self.waiting, self.ended = asyncio.Semaphore(0), asyncio.Event()

    async def answer(self, request, *_):
        if isinstance(request, protocol.Wait):
            self.waiting.release()
            await self.ended.wait()
        return protocol.Done()


@pytest.fixture
def handlers():
    return Handlers()


@pytest.fixture
def served(tmp_path, handlers):
    """Within it, a function that sends bytes on a new connection."""

    @asynccontextmanager
    async def serving():
        home = Home(tmp_path)

        def send(data):
            connection = stack.enter_context(connect(home.socket))
            connection.sendall(data)
            return connection

        with listen(home.socket) as listener, ExitStack() as stack:
            async with asyncio.timeout(100), asyncio.TaskGroup() as tasks:
                task = tasks.create_task(server.Server(home, handlers).serve(listener, tasks))
                yield send
                task.cancel()

    return serving


async def reply(connection):
    await readable(connection.fileno())
    return Channel(connection, protocol.Reply).receive()


async def test_a_request_is_refused_by_the_size_that_it_announces(served):
    async with served() as send:
        assert "limit of 64 MiB" in (await reply(send(((64 << 20) + 1).to_bytes(4)))).text


async def test_a_request_may_be_as_large_as_the_limit(served, monkeypatch):
    monkeypatch.setattr(protocol, "MOST_REQUEST_BYTES", len(LIST) - 4)
    async with served() as send:
        assert await reply(send(LIST)) == protocol.Done()


async def test_a_slow_request_is_dropped_but_an_answer_may_take_long(served, handlers, monkeypatch):
    async with served() as send:
        waiter = send(WAIT)
        await handlers.waiting.acquire()
        loop = asyncio.get_running_loop()
        now, slow = loop.time, send(LIST[:-1])
        assert await reply(send(LIST)) == protocol.Done()  # So the slow one has been accepted.
        monkeypatch.setattr(loop, "time", lambda: now() + 61)
        assert await reply(slow) is None
        handlers.ended.set()
        assert await reply(waiter) == protocol.Done()


@pytest.mark.parametrize(
    ("limit", "value", "refusal"),
    [
        ("_MOST_CONNECTIONS_PER_USER", 3, "one user may have 3 clients"),
        ("_MOST_BYTES_PER_USER", 3 * len(WAIT), "one user's open requests"),
    ],
)
async def test_a_user_has_only_so_much_until_it_is_answered(
    served, handlers, monkeypatch, limit, value, refusal
):
    monkeypatch.setattr(server, limit, value)
    async with served() as send:
        waiters = [send(WAIT) for _ in range(3)]
        for _ in waiters:
            await handlers.waiting.acquire()
        assert refusal in (await reply(send(LIST))).text
        handlers.ended.set()
        assert [await reply(each) for each in waiters] == [protocol.Done()] * 3
        assert await reply(send(LIST)) == protocol.Done()
