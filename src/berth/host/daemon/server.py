"""The daemon's socket: one request to a connection, and its reply."""

import asyncio
import logging
import os
import socket
from collections import Counter
from contextlib import suppress

import msgspec

from berth.host.daemon import callers
from berth.host.daemon.handlers import RequestHandler
from berth.host.ipc import protocol
from berth.host.ipc.channel import Channel, framed
from berth.host.ipc.protocol import Envelope, Request
from berth.host.jobs.values import HostError, Identity
from berth.host.storage.home import Home
from berth.operations.waiting import readable

_REQUEST_SECONDS = 60.0
_RETRY_SECONDS = 0.25
_MOST_CONNECTIONS_PER_USER = 4096
_MOST_BYTES_PER_USER = 4 * protocol.MOST_REQUEST_BYTES
"""Of requests not yet answered. The other limits alone would let one user fill 256 GiB."""

log = logging.getLogger(__name__)


class Server:
    """Accepts clients, and reads their requests within each user's limits."""

    def __init__(self, home: Home, handlers: RequestHandler) -> None:
        self._home, self._handlers, self._shared = home, handlers, home.is_shared
        self._connections: Counter[int] = Counter()
        self._bytes: Counter[int] = Counter()

    async def serve(self, listener: socket.socket, tasks: asyncio.TaskGroup) -> None:
        listener.setblocking(False)
        while True:
            await readable(listener.fileno())
            try:
                tasks.create_task(self._serve_client(listener.accept()[0]))
            except OSError as error:
                log.warning("a client cannot be accepted: %s", error)
                await asyncio.sleep(_RETRY_SECONDS)

    async def _serve_client(self, connection: socket.socket) -> None:
        channel: Channel[Envelope] = Channel(
            connection, Envelope, most_bytes=protocol.MOST_REQUEST_BYTES
        )
        caller = callers.identify(connection)
        self._connections[caller.uid] += 1
        with connection, suppress(ConnectionError, TimeoutError):
            connection.setblocking(False)
            try:
                request = await self._read(channel, caller)
                reply = await self._handlers.answer(request, caller, channel)
            except HostError as error:
                reply = protocol.Failure(str(error))
            except asyncio.CancelledError:
                with suppress(OSError):
                    channel.send(protocol.Stopping())
                raise
            except (ConnectionError, TimeoutError):
                raise
            except Exception as error:
                log.exception("a request failed")
                reply = protocol.Failure(
                    f"the daemon failed ({error}); see {self._home.daemon_log}"
                )
            finally:
                self._connections[caller.uid] -= 1
                self._bytes[caller.uid] -= channel.received
            if reply is not None:
                await asyncio.get_running_loop().sock_sendall(connection, framed(reply))

    async def _read(self, channel: Channel[Envelope], caller: Identity) -> Request:
        if not self._shared and caller.uid not in (0, os.geteuid()):
            raise HostError("this daemon is private to another user")
        if self._connections[caller.uid] > _MOST_CONNECTIONS_PER_USER:
            raise HostError(f"one user may have {_MOST_CONNECTIONS_PER_USER:,} clients at once")
        try:
            async with asyncio.timeout(_REQUEST_SECONDS):
                while (envelope := channel.pop()) is None:
                    await readable(channel.socket.fileno())
                    self._fill(channel, caller)
            if envelope.version != protocol.VERSION:
                return self._across_versions(envelope)
            request: Request = msgspec.msgpack.decode(envelope.request, type=Request)
        except (ValueError, msgspec.DecodeError) as error:
            raise HostError(f"the daemon cannot read the request: {error}") from None
        return request

    def _fill(self, channel: Channel[Envelope], caller: Identity) -> None:
        before = channel.received
        if not channel.fill():
            raise ConnectionResetError
        self._bytes[caller.uid] += channel.received - before
        if self._bytes[caller.uid] > _MOST_BYTES_PER_USER:
            raise HostError(f"one user's open requests may take {_MOST_BYTES_PER_USER >> 20} MiB")

    def _across_versions(self, envelope: Envelope) -> protocol.Shutdown:
        with suppress(msgspec.DecodeError):
            return msgspec.msgpack.decode(envelope.request, type=protocol.Shutdown)
        if envelope.version > protocol.VERSION:
            advice = self._home.restart_advice
            raise HostError(f"the daemon is an older Berth than this command; {advice}")
        raise HostError(
            "the daemon is a newer Berth than this command; its jobs go on, and an upgraded"
            " `berth` can reach them"
        )
