"""gzip, bzip2, xz and zstd: told by content when a file is read, and by name when it is written."""

import importlib
import io
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import PurePath
from types import ModuleType
from typing import IO, Any, NamedTuple

from berth.formats.documents.limits import MIB, file_too_large
from berth.formats.errors import InputError

BLOCK = 1 << 16

# Real dumps seldom shrink this much. What does is measured before more of it is kept.
_USUAL_RATIO = 200
_UNMEASURED_BYTES = 32 * MIB
_LARGEST_XZ_WINDOW = 256 * MIB  # `xz -9` uses 64


def _blocks(stream: IO[bytes]) -> Iterator[bytes]:
    return iter(partial(stream.read, BLOCK), b"")


def _frames(start: Callable[[], Any], packed: IO[bytes]) -> Iterator[bytes]:
    """`bz2.open` and `lzma.open` would take a damaged later frame for the end of the file."""
    frame, block = start(), b""
    for data in iter(partial(packed.read, io.DEFAULT_BUFFER_SIZE), b""):
        while data or not (frame.eof or frame.needs_input):
            if frame.eof:
                if not (data := data.lstrip(b"\0")):  # Zeros may pad the space between frames.
                    break
                frame = start()
            block += frame.decompress(data, BLOCK - len(block))
            data = frame.unused_data if frame.eof else b""
            if len(block) == BLOCK:
                yield block
                block = b""
    if not frame.eof:
        raise EOFError
    if block:
        yield block


class _Format(NamedTuple):
    name: str
    magic: bytes
    """A regular expression."""
    module: str
    """It is imported on use, since a Python that was built from source may lack it."""
    read: Callable[[ModuleType, IO[bytes]], Iterator[bytes]]
    write: Callable[[ModuleType, IO[bytes]], AbstractContextManager[IO[bytes]]]
    error: Callable[[ModuleType], type[Exception]]

    def library(self, file: str) -> ModuleType:
        try:
            return importlib.import_module(self.module)
        except ImportError as error:
            raise InputError(file, None, f"this Python lacks {self.name}: {error}") from None


_FORMATS = {
    ".gz": _Format(
        "gzip",
        rb"\x1f\x8b",
        "gzip",
        lambda gzip, file: _blocks(gzip.open(file)),
        lambda gzip, file: gzip.GzipFile("", "wb", 6, file, mtime=0),
        lambda gzip: zlib.error,
    ),
    ".bz2": _Format(
        "bzip2",
        rb"BZh[1-9]",
        "bz2",
        lambda bz2, file: _frames(bz2.BZ2Decompressor, file),
        lambda bz2, file: bz2.open(file, "wb"),
        lambda bz2: OSError,
    ),
    ".xz": _Format(
        "xz",
        rb"\xfd7zXZ",
        "lzma",
        lambda xz, file: _frames(partial(xz.LZMADecompressor, memlimit=_LARGEST_XZ_WINDOW), file),
        lambda xz, file: xz.open(file, "wb"),
        lambda xz: xz.LZMAError,
    ),
    ".zst": _Format(
        "zstd",
        rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",  # pzstd starts with a skippable frame
        "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd",
        lambda zstd, file: _frames(zstd.ZstdDecompressor, file),
        lambda zstd, file: zstd.open(
            file, "wb", options={zstd.CompressionParameter.checksum_flag: True}
        ),
        lambda zstd: zstd.ZstdError,
    ),
}
_FORMATS |= {".gzip": _FORMATS[".gz"], ".bzip2": _FORMATS[".bz2"], ".zstd": _FORMATS[".zst"]}

SUFFIXES = tuple(_FORMATS)


def unpacked(file: str, stream: IO[bytes], limit: int) -> Iterator[bytes]:
    """The content, compressed or not, in blocks of which only the last is short.

    The caller refuses a file that grows past `limit`. One that is compressed far more than
    is usual is refused here, before it has filled the memory.
    """
    head = stream.read(BLOCK)
    form = next((each for each in _FORMATS.values() if re.match(each.magic, head)), None)
    if form is None:
        yield head
        yield from _blocks(stream)
        return
    # It is kept, because a pipe cannot be read a second time.
    packed = io.BytesIO()
    packed.write(head)
    for block in _blocks(stream):
        packed.write(block)
        if packed.tell() > limit:
            raise InputError(file, None, file_too_large(limit))
    library = form.library(file)
    try:
        yield from _measured(file, partial(form.read, library), packed.getvalue(), limit)
    except EOFError:
        raise InputError(file, None, f"this {form.name} file is cut short") from None
    except (OSError, form.error(library)) as error:
        raise InputError(file, None, f"this {form.name} file cannot be unpacked: {error}") from None


def _measured(
    file: str, read: Callable[[IO[bytes]], Iterator[bytes]], packed: bytes, limit: int
) -> Iterator[bytes]:
    stream, size, fits = io.BytesIO(packed), 0, False
    for block in read(stream):
        size += len(block)
        if not fits and size > _UNMEASURED_BYTES + _USUAL_RATIO * stream.tell():
            blocks = enumerate(read(io.BytesIO(packed)))
            if any(count * BLOCK + len(each) > limit for count, each in blocks):
                raise InputError(file, None, f"unpacked, {file_too_large(limit)}")
            fits = True
        yield block


def packing(name: str, file: IO[bytes]) -> AbstractContextManager[IO[bytes]]:
    """What is written to it reaches `file`, compressed if the name ends as such a file's does."""
    form = _FORMATS.get(PurePath(name).suffix.lower())
    return form.write(form.library(name), file) if form else nullcontext(file)
