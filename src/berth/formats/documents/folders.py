"""Which files of a folder are read, and why any other that may matter is not."""

import re
from collections.abc import Iterator
from pathlib import Path

from berth.formats.documents import compression
from berth.formats.documents.text import pieces
from berth.formats.errors import InputError
from berth.model.words import strerror

SUFFIXES = (".yaml", ".yml", ".kyaml", ".json")

_LINES = (".jsonl", ".ndjson")
"""More often logs than objects."""
_ARCHIVES = (".tar", ".tgz", ".tbz", ".tbz2", ".txz", ".tzst", ".zip", ".7z", ".rar")
_OTHER_COMPRESSION = (".z", ".br", ".lz", ".lz4", ".lzma", ".lzo", ".sz", ".snappy")
_OTHER_NAME = "it seems to hold objects, but is not .yaml or .json; name it to have it read"

# Prose and programs may quote a manifest, but do not start as one.
_STARTS_AS_DATA = re.compile(r"(?:\s|#.*|---)*+(?:[\[{]|(?:- +)?[\"']?[\w./-]++[\"']?:\s)")
_TELLING_KEY = re.compile(r"\b(?:apiVersion|kind|partitions)[\"']? *+:")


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
