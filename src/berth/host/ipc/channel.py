"""Messages on a Unix socket: four bytes of length, then MessagePack, and maybe descriptors."""

import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Generic, TypeVar

import msgspec

from berth.host.ipc.wire import HEADER, READ_BYTES
from berth.host.jobs.values import as_utf8

_MOST_DESCRIPTORS = 8

T = TypeVar("T")


class UnreadableMessage(ValueError):
    """One message was not understood. Those after it can still be read."""


def framed(message: object) -> bytes:
    body = _encoded(msgspec.msgpack.encode, message)
    return len(body).to_bytes(HEADER) + body


def as_json(message: msgspec.Struct) -> bytes:
    """Its fields, without its type."""
    return _encoded(msgspec.json.encode, msgspec.structs.asdict(message))


def _encoded(encode: Callable[[object], bytes], message: object) -> bytes:
    try:
        return encode(message)
    except UnicodeEncodeError:
        return encode(_encodable(msgspec.to_builtins(message, builtin_types=(bytes,))))


def _encodable(value: object) -> object:
    if isinstance(value, dict):
        return {key: _encodable(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_encodable, value))
    return as_utf8(value) if isinstance(value, str) else value


class Channel(Generic[T]):
    """One end of a connection. What cannot be read raises `ValueError`."""

    def __init__(
        self,
        connection: socket.socket,
        incoming: Any,
        descriptors: bool = False,
        most_bytes: int = 1 << 8 * HEADER,
    ) -> None:
        self.socket = connection
        self.descriptors: list[int] = []
        """Those received so far, in order."""
        self.received = 0
        """Bytes so far."""
        self._incoming, self._most_bytes = incoming, most_bytes
        self._most_descriptors = _MOST_DESCRIPTORS if descriptors else 0
        self._buffer = bytearray()

    @property
    def unread(self) -> bytes:
        return bytes(self._buffer)

    def send(self, message: object, descriptors: Sequence[int] = ()) -> None:
        data = framed(message)
        sent = socket.send_fds(self.socket, [data], descriptors) if descriptors else 0
        if sent < len(data):
            self.socket.sendall(data[sent:])

    def fill(self) -> bool:
        """Read once. False if the other end has gone."""
        try:
            data, descriptors, *_ = socket.recv_fds(self.socket, READ_BYTES, self._most_descriptors)
        except ConnectionError:
            return False
        self._buffer += data
        self.received += len(data)
        self.descriptors += descriptors
        return bool(data)

    def pop(self) -> T | None:
        """The next message, if all of it has been read."""
        size = int.from_bytes(self._buffer[:HEADER])
        if size > self._most_bytes:
            raise ValueError(f"a message is larger than the limit of {self._most_bytes >> 20} MiB")
        if len(self._buffer) < HEADER + size:
            return None
        body = self._buffer[HEADER : HEADER + size]
        del self._buffer[: HEADER + size]
        try:
            message: T = msgspec.msgpack.decode(body, type=self._incoming)
        except (ValueError, RecursionError) as error:
            raise UnreadableMessage(f"a message cannot be read: {error}") from None
        return message

    def pop_known(self) -> T | None:
        """Like `pop`, but it skips what a later release may have added."""
        while True:
            with suppress(UnreadableMessage):
                return self.pop()

    def receive(self) -> T | None:
        """Wait for the next message. None if the other end has gone."""
        while (message := self.pop()) is None and self.fill():
            pass
        return message
