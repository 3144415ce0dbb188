"""A task's log files. The daemon opens them as their owner, and hands them to the client."""

import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from berth.host.jobs.values import HostError, Identity
from berth.host.storage.home import log_parts
from berth.machine import processes
from berth.model.words import strerror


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


def remove(path: Path) -> None:
    with suppress(OSError):
        for part in log_parts(path):
            part.unlink()
