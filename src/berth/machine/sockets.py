"""Unix sockets, at paths of any length."""

import os
import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_Path = str | os.PathLike[str]


@contextmanager
def _address(path: _Path) -> Iterator[str]:
    """A socket's address holds only 107 bytes, so it is reached through its open folder."""
    parent, name = os.path.split(path)
    folder = os.open(parent or ".", os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{folder}/{name}"
    finally:
        os.close(folder)


def listen(path: _Path) -> socket.socket:
    with suppress(FileNotFoundError):
        os.unlink(path)
    with _address(path) as address:
        return socket.create_server(address, family=socket.AF_UNIX, backlog=socket.SOMAXCONN)


def connect(path: _Path) -> socket.socket | None:
    """None if nothing listens there."""
    with socket.socket(socket.AF_UNIX) as attempt:
        try:
            with _address(path) as address:
                attempt.connect(address)
        except (FileNotFoundError, ConnectionError):
            return None
        return socket.socket(fileno=attempt.detach())


def peer(connection: socket.socket) -> tuple[int, int, int]:
    """The process, user and group at the other end, as the kernel vouches for them."""
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    return struct.unpack("iII", credentials)
