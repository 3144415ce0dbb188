"""A batch job's script and files, and the tasks that its `srun` has started."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from berth.host.jobs.values import STEP_VARIABLE, Batch, Identity
from berth.machine import processes
from berth.model.words import strerror


@contextmanager
def own_files(path: Path, text: bytes, owner: Identity) -> Iterator[None]:
    """The script, and the count of steps. In the owner's folder, only their rights are used."""
    with processes.acting_as(owner.uid, owner.gid, owner.groups):
        path.unlink(missing_ok=True)
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o700), "wb") as file:
            file.write(text)
    try:
        yield
    finally:
        with suppress(OSError), processes.acting_as(owner.uid, owner.gid, owner.groups):
            path.with_suffix(".steps").unlink(missing_ok=True)
            path.unlink()


def open_output(path: bytes, append: bool | None) -> int:
    """Its folder is made if need be. A pipe that nobody reads is an error, not a wait."""
    with suppress(OSError):
        Path(os.fsdecode(path)).parent.mkdir(parents=True, exist_ok=True)
    return _open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | (0 if append else os.O_TRUNC))


def redirect(batch: Batch) -> bool:
    """In the job's own process, once that has only its owner's rights. False if it cannot."""
    try:
        files = {0: _open(batch.input, os.O_RDONLY)} if batch.input else {}
        for stream, path in (1, batch.output), (2, batch.error or batch.output):
            if path:
                files[stream] = open_output(path, batch.append)
    except OSError as error:
        os.write(2, b"berth: %b: %b\n" % (error.filename[-1024:], strerror(error).encode()))
        return False
    for stream, file in files.items():
        os.dup2(file, stream)
    return True


def signal_tasks(number: int) -> None:
    """Not their children, such as data loaders, which would die of it."""

    def is_task(pid: int) -> bool:
        ancestors = list(processes.ancestors(pid))
        mark = b"%b=%d" % (STEP_VARIABLE, ancestors[0]) if os.getpid() in ancestors else None
        with suppress(OSError):
            return mark in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
        return False

    for pid in processes.descendants(os.getpid()):
        processes.signal_if(pid, number, is_task)


def _open(path: bytes, flags: int) -> int:
    file = os.open(path, flags | os.O_NONBLOCK | os.O_NOCTTY, 0o666)
    os.set_blocking(file, True)
    return file
