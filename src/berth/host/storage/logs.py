"""A task's log. Its supervisor writes it, and the daemon opens it for clients, both as its owner.

A log is up to three files, each a third of the limit. The first keeps the start of the output for
good, and the other two rotate, and so keep its end.
"""

import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from berth.host.jobs.values import HostError, Identity
from berth.machine import processes
from berth.model.resources import MEMORY, format_amount
from berth.model.words import strerror

_FLAGS = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW | os.O_NONBLOCK
_RESERVE_BYTES, _RESERVE_PERCENT = 256 << 20, 5
"""The smaller of these is left free on the disk, for the daemon's database."""
_CHECK_BYTES = 1 << 20


def log_parts(log: Path) -> tuple[Path, Path, Path]:
    return log, Path(f"{log}.1"), Path(f"{log}.2")


@contextmanager
def opened(path: Path, owner: Identity) -> Iterator[list[int]]:
    """The log's parts in order, as far as its owner could open them."""
    files: dict[int, int] = {}
    with ExitStack() as stack:
        # The newest first: if it is rotated meanwhile, it is met twice instead of never.
        for part in reversed(log_parts(path)):
            try:
                with processes.opening_as(owner.uid, owner.gid):
                    file = os.open(part, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            except FileNotFoundError:
                continue
            except OSError as error:
                raise HostError(f"the log cannot be opened: {strerror(error)}") from None
            stack.callback(os.close, file)
            found = os.fstat(file)
            if not stat.S_ISREG(found.st_mode) or found.st_uid != owner.uid:
                raise HostError("the log has been replaced by something that is not its own file")
            files[found.st_ino] = file
        yield [*reversed(files.values())]


def make_folder(folder: Path, owner: Identity) -> None:
    folder.mkdir(0o700, exist_ok=True)
    if folder.stat().st_uid != owner.uid:
        os.chown(folder, owner.uid, owner.gid)


def remove(path: Path) -> None:
    with suppress(OSError):
        for suffix in (".script", ".steps"):  # A lost batch job leaves them.
            path.with_suffix(suffix).unlink(missing_ok=True)
        for part in log_parts(path):
            part.unlink()


class LogWriter:
    """Appends a run's output to its task's log. It opens files as the job's owner."""

    def __init__(self, path: Path, limit: int, owner: Identity) -> None:
        self._path, self._limit, self._owner = path, limit, owner
        self._part_bytes, self._part = limit // 3, 0
        self._file = self._open(path)
        self._capacity = self._part_bytes - os.fstat(self._file).st_size
        self._unchecked = _CHECK_BYTES
        self.fault = ""
        """Why output is missing, if any is."""

    def write(self, data: bytes) -> None:
        try:
            if self._is_disk_full(len(data)):
                self.fault = "its log is incomplete: the disk is nearly full"
                return
            while data:
                while self._capacity <= 0:
                    self._next_part()
                written = os.write(self._file, data[: self._capacity])
                data, self._capacity = data[written:], self._capacity - written
        except OSError as error:
            self.fault = f"its log is incomplete: {strerror(error)}"

    def close(self) -> None:
        os.close(self._file)

    def _is_disk_full(self, more: int) -> bool:
        self._unchecked += more
        if self._unchecked >= _CHECK_BYTES:
            disk = os.fstatvfs(self._file)
            reserve = min(_RESERVE_BYTES, disk.f_blocks * disk.f_frsize * _RESERVE_PERCENT // 100)
            if disk.f_bavail * disk.f_frsize < reserve:
                return True
            self._unchecked = 0
        return False

    def _next_part(self) -> None:
        first, older, newer = parts = log_parts(self._path)
        if self._part == len(parts) - 1:
            self._mark_gap(first)
            with processes.acting_as(self._owner.uid, self._owner.gid, self._owner.groups):
                newer.replace(older)
            self._part -= 1
        file = self._open(parts[self._part + 1])
        os.close(self._file)
        self._file, self._part = file, self._part + 1
        self._capacity = self._part_bytes - os.fstat(file).st_size

    def _mark_gap(self, first: Path) -> None:
        limit = format_amount(MEMORY, self._limit)
        self.fault = f"its log passed the limit of {limit}, and keeps only its start and its end"
        with os.fdopen(self._open(first), "ab") as file:
            if file.tell() <= self._part_bytes:  # A longer one has the mark already.
                file.write(f"\nberth: output is dropped here, as a log keeps {limit}\n".encode())

    def _open(self, path: Path) -> int:
        with processes.acting_as(self._owner.uid, self._owner.gid, self._owner.groups):
            return os.open(path, _FLAGS, 0o600)
