"""The socket and the record of one run, which are all that a daemon knows of its supervisor."""

import os
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from berth.host.jobs.values import GpuUse, Used
from berth.host.supervisor.messages import DAEMONS_USE, SUPERVISORS_USE, RunRecord
from berth.machine.files import read_bytes


class RunFiles:
    """Reads the record anew each time, until the supervisor has gone."""

    def __init__(self, folder: Path, token: str) -> None:
        self.socket, self.record_path = f"{folder}/{token}.socket", f"{folder}/{token}.record"
        self._final: bytes | None = None

    def settle(self) -> None:
        """The supervisor has gone."""
        self._final = self._read()

    def record(self) -> RunRecord | None:
        return RunRecord.read(self._read())

    def used(self) -> Used:
        """So far, or in all."""
        with suppress(OSError):
            own = SUPERVISORS_USE.read(data := self._read())
            return replace(own, gpus=DAEMONS_USE.read(data).gpus)
        return Used()

    def keep_gpu_use(self, gpus: tuple[GpuUse, ...]) -> None:
        """For the next daemon too. Only the supervisor may begin the record."""
        if self._final is None and self.record():
            with suppress(OSError), open(self.record_path, "r+b", 0) as file:
                DAEMONS_USE.write(file.fileno(), Used(gpus=gpus))

    def mark_alive(self) -> None:
        with suppress(OSError):
            os.utime(self.record_path)

    def last_alive(self) -> float:
        """0 if it is not known."""
        with suppress(OSError):
            return os.stat(self.record_path).st_mtime
        return 0

    def remove(self) -> None:
        """Only once the run's end is in the store."""
        for path in (self.socket, self.record_path):
            with suppress(FileNotFoundError):
                os.unlink(path)

    def _read(self) -> bytes:
        with suppress(FileNotFoundError):
            return read_bytes(self.record_path) if self._final is None else self._final
        return b""
