"""From what the user named to the files to read: each once, in an order that never varies."""

import os
import re
import stat
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from berth.formats.documents import compression
from berth.formats.documents.limits import MAX_FILE_BYTES, file_too_large
from berth.formats.documents.text import Text, pieces
from berth.formats.errors import InputError
from berth.model.words import strerror

Source = str | os.PathLike[str] | Mapping[str, Any]

Warn = Callable[[str, str], object]
"""It is told a file's name, and what to know of it."""

NOT_READ = "this file is not read: "

SUFFIXES = (".yaml", ".yml", ".kyaml", ".json")

_LINES = (".jsonl", ".ndjson")
"""More often logs than objects."""
_ARCHIVES = (".tar", ".tgz", ".tbz", ".tbz2", ".txz", ".tzst", ".zip", ".7z", ".rar")
_OTHER_COMPRESSION = (".z", ".br", ".lz", ".lz4", ".lzma", ".lzo", ".sz", ".snappy")
_OTHER_NAME = "it seems to hold objects, but is not .yaml or .json; name it to have it read"

# Prose and programs may quote a manifest, but do not start as one.
_STARTS_AS_DATA = re.compile(r"(?:\s|#.*|---)*+(?:[\[{]|(?:- +)?[\"']?[\w./-]++[\"']?:\s)")
_TELLING_KEY = re.compile(r"\b(?:apiVersion|kind|partitions)[\"']? *+:")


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
        found = dict(walk(path)) if path.is_dir() else {path: None}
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


def walk(root: Path) -> Iterator[tuple[Path, str | None]]:
    """Each file to read, with None; and each that may matter but is not read, with the reason."""
    for path in _entries(root):
        name = Path(path.name.lower())
        is_compressed = name.suffix in compression.SUFFIXES
        suffix = Path(name.stem).suffix if is_compressed else name.suffix
        if suffix in SUFFIXES:
            # A pipe would block for ever. A broken link is kept, so that it is reported.
            is_file = path.is_file() or not path.exists()
            yield path, None if is_file else "it is a pipe or a device; name it to have it read"
        elif suffix in _ARCHIVES:
            yield path, "it is an archive; unpack it"
        elif suffix in _OTHER_COMPRESSION:
            yield path, "only gzip, bzip2, xz and zstd are unpacked"
        elif path.is_file():
            try:
                if _starts_as_objects(path):
                    # A date or a number is no suffix, but `.old` is.
                    is_dump = suffix in _LINES or (is_compressed and not suffix.islower())
                    yield path, None if is_dump else _OTHER_NAME
            except InputError as error:
                if is_compressed:  # Any other is no text at all.
                    yield path, error.cause
            except OSError as error:
                yield path, strerror(error)


def _entries(root: Path) -> Iterator[Path]:
    """Follow links, but enter no folder twice. Hidden names belong to Git, editors and kubelet."""
    entered: set[Path] = set()
    pending = [root]
    while pending:
        path = pending.pop()
        if not path.is_dir():
            yield path
        elif (real := path.resolve()) not in entered:
            entered.add(real)
            visible = (each for each in path.iterdir() if not each.name.startswith("."))
            pending += sorted(visible, reverse=True)


def _starts_as_objects(path: Path) -> bool:
    with path.open("rb") as stream:
        start = next(pieces(path.name, stream))
    return bool(_STARTS_AS_DATA.match(start) and _TELLING_KEY.search(start))
