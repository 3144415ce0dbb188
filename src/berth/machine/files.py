"""Small things to ask of a file."""

from pathlib import Path
from typing import NamedTuple


class Stamp(NamedTuple):
    """The part of a file's status that shows whether it has changed."""

    inode: int
    written: int
    size: int


def stamp(path: Path) -> Stamp | None:
    """It differs once the file is written or replaced. None if there is no such file."""
    try:
        status = path.stat()
    except OSError:
        return None
    return Stamp(status.st_ino, status.st_mtime_ns, status.st_size)


def read_bytes(path: Path | str) -> bytes:
    """Unbuffered, which for a small file takes half the system calls."""
    with open(path, "rb", 0) as file:
        return file.readall()


def read_text(path: Path | str) -> str:
    """Empty if it cannot be read: sandboxes and virtual machines leave out much of /sys."""
    try:
        return read_bytes(path).decode(errors="replace").strip()
    except OSError:
        return ""
