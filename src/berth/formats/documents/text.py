"""A file as UTF-8 with LF line ends, however it was saved, so that no parser has to care.

The conversion runs block by block: a UTF-16 dump is twice the size of its text, and is never
in memory whole.
"""

import codecs
import io
import re
from collections.abc import Iterator
from itertools import chain
from typing import IO, Any, NamedTuple, Self

from berth.formats.documents.compression import BLOCK, unpacked
from berth.formats.documents.limits import MAX_FILE_BYTES, file_too_large
from berth.formats.errors import InputError

# With other legacy encodings to choose from, a few accented letters would be too little to go by.
_ENCODINGS = (
    *("utf-8", "utf-8-sig", "cp1252"),
    *("utf-16", "utf-16-le", "utf-16-be"),
    *("utf-32", "utf-32-le", "utf-32-be"),
)
_BOM_IN_CP1252 = codecs.BOM_UTF8.decode("cp1252")
_BINARY = "this is a binary file, or text in two encodings"
_ARCHIVES = re.compile(r"application/.*(tar|zip|7z|rar)\b.*")
NO_COMMENTS = "neither YAML nor JSON has `//` comments"


class Text:
    """The content of one file, and the way from an offset in it to a line."""

    def __init__(self, file: str, data: bytearray) -> None:
        self.file = file
        self.data = data
        self.last_parsed: tuple[int, tuple[Any, Any]] | None = None  # kept for `origins`
        self._line_at_block = [1]

    @classmethod
    def read(cls, file: str, stream: IO[bytes], limit: int | None = None) -> Self:
        """`limit` is a lower one than any file's, on its bytes as UTF-8."""
        text = cls(file, bytearray())
        for characters in pieces(file, stream, limit):
            text.data += characters.encode()
            if "\0" in characters:
                raise text.error(text.data.index(0), _BINARY)
            if limit and len(text.data) > limit:
                raise InputError(file, None, file_too_large(limit))
        return text

    def line(self, offset: int) -> int:
        """Count lines once per block, so that thousands of look-ups cost one pass in all."""
        known = self._line_at_block
        block = offset // BLOCK
        while len(known) <= block:
            end = len(known) * BLOCK
            known.append(known[-1] + self.data.count(b"\n", end - BLOCK, end))
        return known[block] + self.data.count(b"\n", block * BLOCK, offset)

    def error(self, offset: int, cause: str) -> InputError:
        return InputError(self.file, self.line(offset), cause)


class Span(NamedTuple):
    """A stretch of a text."""

    text: Text
    start: int
    end: int

    @property
    def size(self) -> int:
        return self.end - self.start

    def view(self) -> memoryview:
        return memoryview(self.text.data)[self.start : self.end]

    def error(self, cause: str) -> InputError:
        return self.text.error(self.start, cause)


def pieces(file: str, stream: IO[bytes], limit: int | None = None) -> Iterator[str]:
    """The characters of a file, a block at a time."""
    line_ends = io.IncrementalNewlineDecoder(None, translate=True)
    for characters in _decoded(file, _within_limit(file, stream, limit)):
        # Files joined with `cat` have byte order marks in the middle too.
        yield line_ends.decode(characters.replace("\ufeff", "").replace(_BOM_IN_CP1252, ""))
    yield line_ends.decode("", final=True)


def _within_limit(file: str, stream: IO[bytes], limit: int | None) -> Iterator[bytes]:
    size = 0
    for block in unpacked(file, stream, limit or MAX_FILE_BYTES):
        size += len(block)
        if size > MAX_FILE_BYTES:
            raise InputError(file, None, file_too_large(MAX_FILE_BYTES))
        yield block


def _decoded(file: str, blocks: Iterator[bytes]) -> Iterator[str]:
    # Plain ASCII tells the library nothing, and a dump's first accent may be a gigabyte in.
    for block in blocks:
        if not block.isascii() or 0 in block:
            break
        yield block.decode()
    else:
        return
    import chardet

    sample = block + next(blocks, b"")
    found = chardet.detect(sample, include_encodings=_ENCODINGS)
    if _ARCHIVES.fullmatch(found["mime_type"] or ""):
        raise InputError(file, None, "this is an archive; unpack it, and name the folder")
    encoding = found["encoding"]
    # Where PowerShell's `>>` has added UTF-16 to 8-bit text, the first part would be lost.
    if not encoding or (encoding.endswith(("-le", "-be")) and 0 not in sample[:2]):
        yield sample.decode(errors="replace")  # Its first zero byte gives the error a line.
        raise InputError(file, None, _BINARY)
    decoder = codecs.getincrementaldecoder(encoding)("replace")
    yield from map(decoder.decode, chain([sample], blocks))
    if decoder.decode(b"", final=True):
        raise InputError(file, None, f"it ends within a character of {encoding}; was it cut short?")
