"""From what the user named to the files to read: each once, in an order that never varies."""

import os
import stat
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from berth.formats.documents import folders
from berth.formats.documents.limits import MAX_FILE_BYTES, file_too_large
from berth.formats.documents.text import Text
from berth.formats.errors import InputError
from berth.model.words import strerror

Source = str | os.PathLike[str] | Mapping[str, Any]

Warn = Callable[[str, str], object]
"""It is told a file's name, and what to know of it."""

NOT_READ = "this file is not read: "


class File(NamedTuple):
    """One file, pipe or standard input that is yet to be read."""

    name: str
    path: Path | None  # None is standard input
    size: int  # 0 for a pipe
    source: str  # what the user named: this file, or a folder above it

    def read(self, limit: int | None = None) -> Text:
        try:
            if self.path is None:
                return Text.read(self.name, sys.stdin.buffer, limit)
            with self.path.open("rb") as stream:
                return Text.read(self.name, stream, limit)
        except OSError as error:
            raise _unreadable(self.name, error) from None


def expand(sources: Iterable[Source], warn: Warn) -> Iterator[File | Mapping[str, Any]]:
    """Replace folders with their files, and drop a file that was already named in any way."""
    seen: set[object] = set()
    skipped: dict[Path, str] = {}
    for source in sources:
        if isinstance(source, Mapping):
            yield source
            continue
        for identity, file in _files(source, skipped):
            if identity not in seen:
                seen.add(identity)
                yield file
    for path, reason in skipped.items():
        if _identity(path) not in seen:
            warn(_printable(path), NOT_READ + reason)


def read_file(path: str | os.PathLike[str], limit: int | None = None) -> Text:
    """Where only one file, or `-`, will do."""
    if path != "-" and os.path.isdir(path):  # noqa: PTH112 (Path raises on a name too long)
        raise InputError(_printable(path), None, "this is a folder; name the file")
    [(_, file)] = _files(path, {})
    return file.read(limit)


def _files(source: str | os.PathLike[str], skipped: dict[Path, str]) -> list[tuple[object, File]]:
    """Adds to `skipped` the files of a folder that may matter and are not read, with reasons."""
    if source == "-":
        if sys.stdin is None:
            raise InputError("<stdin>", None, "standard input is closed")
        return [(source, File("<stdin>", None, 0, "<stdin>"))]
    name = _printable(source)
    if "://" in name:
        raise InputError(name, None, "URLs are not fetched; download it, or pipe it to `-`")
    if not name or "\0" in name:
        raise InputError(repr(name), None, "this is not a file name")
    path = Path(source)
    try:
        found = dict(folders.walk(path)) if path.is_dir() else {path: None}
        files = [_file(each, name) for each, reason in found.items() if not reason]
    except OSError as error:
        raise _unreadable(_printable(error.filename or name), error) from None
    others = {each: reason for each, reason in found.items() if reason}
    if not files:
        cause = "the folder holds no .yaml, .yml or .json file"
        for each, reason in list(others.items())[:1]:
            cause += f". {_printable(each.relative_to(path))} is not read: {reason}"
        raise InputError(name, None, cause)
    skipped |= others
    return files


def _file(path: Path, source: str) -> tuple[object, File]:
    status = path.stat()
    size = status.st_size if stat.S_ISREG(status.st_mode) else 0
    if size > MAX_FILE_BYTES:
        raise InputError(_printable(path), None, file_too_large(MAX_FILE_BYTES))
    return _identity(path), File(_printable(path), path, size, source)


def _identity(path: Path) -> object:
    try:
        status = path.stat()
    except OSError:
        return path
    return status.st_dev, status.st_ino


def _printable(path: str | os.PathLike[str]) -> str:
    """A file's name may hold any bytes, but messages and JSON hold only text."""
    return os.fspath(path).encode(errors="surrogateescape").decode(errors="backslashreplace")


def _unreadable(name: str, error: OSError) -> InputError:
    return InputError(name, None, f"cannot be read: {strerror(error)}")
