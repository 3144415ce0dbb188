"""Writing a file whole or not at all, and never over a file of another kind."""

import errno
import os
import secrets
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

_STREAMS = {"/dev/stdout": 1, "/dev/stderr": 2}


class OutputFile:
    """A file that the user has named for output.

    Its methods raise `OSError`; `FileExistsError` if the file is of another kind.
    """

    def __init__(
        self, name: str, kind: str, recognises: Callable[[IO[bytes]], bool], mode: int = 0o666
    ) -> None:
        """`kind` ends the sentence "it is not ...". `recognises` tells an earlier output of that
        kind, which may be overwritten. `mode` is the widest permissions that it may have."""
        self._name, self._kind, self._recognises, self._mode = name, kind, recognises, mode
        self._path = Path(os.path.realpath(name))  # A link stays, and its target is replaced.

    def check(self) -> None:
        """Fail now, before long work, if `writing` would."""
        if not self._is_stream():
            with self._temporary():
                pass

    @contextmanager
    def writing(self) -> Iterator[IO[bytes]]:
        if self._is_stream():
            descriptor = self._descriptor()
            # Opened anew, a file that the shell has opened would be emptied, even under `>>`.
            opened = os.open(self._name, os.O_WRONLY) if descriptor is None else os.dup(descriptor)
            with os.fdopen(opened, "wb") as file:
                yield file
            return
        with self._temporary() as (path, file):
            yield file
            file.flush()
            os.fsync(file.fileno())
            self._replaceable()  # Another may have come in the meantime.
            path.replace(self._path)

    def _descriptor(self) -> int | None:
        """That which a name such as /dev/stdout or /dev/fd/3 stands for."""
        path = Path(self._name)
        if path.name.isdecimal() and os.path.realpath(path.parent) == os.path.realpath("/dev/fd"):
            return int(path.name) if path.exists() else None
        return _STREAMS.get(str(path))

    def _is_stream(self) -> bool:
        path = Path(self._name)
        return self._descriptor() is not None or path.is_fifo() or path.is_char_device()

    def _replaceable(self) -> os.stat_result | None:
        """The status of the file that is there now, if there is one."""
        if self._name.endswith("/") or self._path.is_dir():
            raise _error(errno.EISDIR)
        try:
            status = self._path.stat()
        except FileNotFoundError:
            return None
        if not stat.S_ISREG(status.st_mode) or (status.st_size and not self._is_own_kind()):
            cause = f"it exists and is not {self._kind}; name another file, or remove it"
            raise FileExistsError(errno.EEXIST, cause)
        if not os.access(self._path, os.W_OK):  # A rename would not ask.
            raise _error(errno.EACCES)
        return status

    def _is_own_kind(self) -> bool:
        with self._path.open("rb") as file:
            return self._recognises(file)

    @contextmanager
    def _temporary(self) -> Iterator[tuple[Path, IO[bytes]]]:
        """Beside the file, so that a rename will do, and hidden, so that no command reads it."""
        older = self._replaceable()
        path = self._path.with_name(f".berth-{secrets.token_hex(8)}")
        mode = self._mode & (older.st_mode if older else 0o777)
        try:
            with open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                if older:
                    # Only root can give a file away, and some filesystems have no modes.
                    with suppress(OSError):
                        os.fchown(file.fileno(), -1, older.st_gid)
                        os.fchown(file.fileno(), older.st_uid, -1)
                    with suppress(OSError):
                        os.fchmod(file.fileno(), mode)
                yield path, file
        finally:
            with suppress(OSError):
                path.unlink()


def _error(number: int) -> OSError:
    return OSError(number, os.strerror(number))
