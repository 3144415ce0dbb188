"""A job's standard streams: its output goes to its log and its clients, and their input to it."""

import os
import select
import socket
import termios
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from berth.host.ipc import protocol
from berth.host.ipc.channel import Channel, framed
from berth.host.ipc.protocol import Reply
from berth.host.storage.logs import LogWriter
from berth.host.supervisor.messages import FromClient, Input, Resize, Signal

Watch = tuple[int, int, Callable[[], object]]
"""A descriptor, the poll event to wait for, and what to do then."""

_MOST_BUFFERED = 1 << 20
_MOST_DRAINED_CHUNKS = 64


class Relay:
    """Copies between a job's streams, its log and its attached clients."""

    def __init__(
        self, log: LogWriter | None, terminal: bool, on_signal: Callable[[int], object]
    ) -> None:
        self._log, self._on_signal = log, on_signal
        self.client_is_ready = False
        self._clients: dict[Channel[FromClient], bytearray] = {}
        """With the output that each has yet to take."""
        self._pending_input = bytearray()
        self._senders: set[Channel[FromClient]] = set()
        self._terminal = terminal
        self._input: int | None
        if terminal:
            self._input, theirs = os.openpty()
            self.streams = (theirs,) * 3
            self._outputs = {self._input: 1}
        else:
            (stdin, self._input), (out, stdout), (err, stderr) = os.pipe(), os.pipe(), os.pipe()
            self.streams = stdin, stdout, stderr
            self._outputs = {out: 1, err: 2}
        for descriptor in (self._input, *self._outputs):
            os.set_blocking(descriptor, False)

    @property
    def has_clients(self) -> bool:
        return bool(self._clients)

    @property
    def is_flushed(self) -> bool:
        return not any(self._clients.values())

    def serve(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        client: Channel[FromClient] = Channel(
            connection, FromClient, most_bytes=protocol.MOST_REQUEST_BYTES
        )
        self._clients[client] = bytearray()

    def broadcast(self, message: Reply) -> None:
        for unsent in self._clients.values():
            unsent += framed(message)

    def write_error(self, text: bytes) -> None:
        """As if the job had written it."""
        self._emit(2, text.replace(b"\n", b"\r\n") if self._terminal else text)

    def end_unattended_input(self) -> None:
        """A pipe that nobody can write to ends. A terminal waits for the next client."""
        if not self._clients:
            self._end_input()

    def watches(self) -> Iterator[Watch]:
        # A slow client slows the job, as a pipe would.
        if all(len(unsent) < _MOST_BUFFERED for unsent in self._clients.values()):
            for output in self._outputs:
                yield output, select.POLLIN, partial(self._copy, output)
        if self._pending_input and self._input is not None:
            yield self._input, select.POLLOUT, self._feed
        for client, unsent in self._clients.items():
            events = select.POLLIN | (select.POLLOUT if unsent else 0)
            yield client.socket.fileno(), events, partial(self._serve_client, client)

    def drain(self) -> None:
        for output in self._outputs:
            for _ in range(_MOST_DRAINED_CHUNKS):
                if not self._copy(output):
                    break

    def close(self, last: Reply, *, wait: bool = True) -> None:
        """With `wait`, only once every client has taken its output."""
        for client, unsent in self._clients.items():
            with client.socket, suppress(OSError):
                client.socket.setblocking(wait)
                client.socket.sendall(unsent + framed(last))
        self._end_input()
        for descriptor in {*self.streams, *self._outputs}:
            os.close(descriptor)

    def _copy(self, output: int) -> bool:
        try:
            data = os.read(output, protocol.CHUNK)
        except BlockingIOError:
            return False
        self._emit(self._outputs[output], data)
        return True

    def _emit(self, stream: int, data: bytes) -> None:
        self.broadcast(protocol.Output(stream, data))
        if self._log:
            self._log.write(data)

    def _serve_client(self, client: Channel[FromClient]) -> None:
        unsent = self._clients[client]
        try:
            with suppress(BlockingIOError):
                del unsent[: client.socket.send(unsent) if unsent else 0]
            if not client.fill():
                raise ConnectionResetError
            while (message := client.pop_known()) is not None:
                self._handle(message, client)
        except BlockingIOError:
            pass
        except (OSError, ValueError):
            del self._clients[client]
            self._senders.discard(client)
            client.socket.close()
            self.end_unattended_input()

    def _handle(self, message: FromClient, client: Channel[FromClient]) -> None:
        self.client_is_ready = True
        match message:
            case Signal(number):
                self._on_signal(number)
            case Resize(rows, columns) if self._terminal and rows:
                termios.tcsetwinsize(self.streams[0], (rows, columns))
            case Input(b""):
                self._end_input()
            case Input(data) if self._input is not None:
                if client in self._senders:
                    raise ValueError("the last input has not been consumed")
                self._pending_input += data
                self._senders.add(client)

    def _feed(self) -> None:
        if self._input is None:
            return
        with suppress(BlockingIOError):
            del self._pending_input[: os.write(self._input, self._pending_input)]
        while self._senders and not self._pending_input:
            self._clients[self._senders.pop()] += framed(protocol.Consumed())

    def _end_input(self) -> None:
        if self._input is not None and not self._terminal:
            os.close(self._input)
            self._input = None
