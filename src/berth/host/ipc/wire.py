"""`channel`'s messages as plain dicts, for clients: msgspec takes four starts of Python to load."""

from __future__ import annotations

import socket

import msgpack

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

VERSION = 9
"""Of the protocol between clients and the daemon."""
CHUNK = 1 << 16
HEADER = 4
READ_BYTES = 96 << 10
"""From 128 KiB on, each read would map and unmap its buffer."""


class Wire:
    """One end of a connection to a peer that is trusted. A message's `type` is its class's name."""

    def __init__(self, connection: socket.socket, unread: bytes = b"") -> None:
        self.socket, self._buffer = connection, bytearray(unread)

    def send(self, message: dict[str, Any]) -> None:
        body = msgpack.packb(message)
        self.socket.sendall(len(body).to_bytes(HEADER) + body)

    def fill(self) -> bool:
        """Read once. False if the other end has gone."""
        try:
            data = self.socket.recv(READ_BYTES)
        except ConnectionError:
            return False
        self._buffer += data
        return bool(data)

    def pop(self) -> dict[str, Any] | None:
        """The next message, if all of it has been read."""
        if len(self._buffer) < (end := HEADER + int.from_bytes(self._buffer[:HEADER])):
            return None
        message: dict[str, Any] = msgpack.unpackb(self._buffer[HEADER:end], strict_map_key=False)
        del self._buffer[:end]
        return message

    def receive(self) -> dict[str, Any] | None:
        while (message := self.pop()) is None and self.fill():
            pass
        return message
