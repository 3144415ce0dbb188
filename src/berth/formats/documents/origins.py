"""Where a value came from. Reading records only an offset; a line is found by parsing again."""

import re
from collections.abc import Iterator, Sequence
from itertools import count, repeat
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
from msgspec import Raw

from berth.formats.documents.text import Span
from berth.formats.errors import InputError

if TYPE_CHECKING:
    from berth.formats.documents.exact_yaml import Marks

FieldPath = Sequence[str | int]

_BEFORE_ITEM = re.compile(rb"[\s,]*")
_BEFORE_VALUE = re.compile(rb'\s*[{,]\s*(?P<key>"(?:[^"\\]|\\.)*+")\s*:\s*')


class Position(NamedTuple):
    """Where a field was written, for an error message."""

    line: int | None
    unquoted: str | None = None  # the value as it was typed, if it is a YAML scalar without quotes


class Origin(msgspec.Struct, frozen=True, gc=False):
    """Where a value came from. This base is for one that was given in Python, and has no lines."""

    span: Span

    @property
    def file(self) -> str:
        return self.span.text.file

    def find(self, path: FieldPath) -> Position:
        """The position of the deepest part of the path that exists."""
        return Position(None)

    def items(self, path: FieldPath, items: list[Raw]) -> Iterator["Origin"]:
        """The origins of the items of the list at a path."""
        return repeat(self)

    def error(self, path: FieldPath, cause: str) -> InputError:
        return InputError(self.file, self.find(path).line, cause)


class JsonOrigin(Origin, frozen=True):
    """The origin of a value in a JSON text."""

    def find(self, path: FieldPath) -> Position:
        span, offset = self.span, self.span.start
        for step in path:
            child = _json_children(span).get(step)
            if child is None:
                break
            offset, span = child
        return Position(span.text.line(offset))

    def items(self, path: FieldPath, items: list[Raw]) -> Iterator[Origin]:
        text, start, end = self.span
        if items and path:
            # A search, since walking there would be another pass over a whole dump.
            start = text.data.find(items[0], max(start, text.data.find(b'"items"', start, end)))
        else:
            start += 1
        return map(JsonOrigin, consecutive(Span(text, start, end), items))


class YamlOrigin(Origin, frozen=True):
    """The origin of a value in a YAML text."""

    prefix: tuple[str | int, ...] = ()  # leads from the span's own value to this one

    def find(self, path: FieldPath) -> Position:
        value, marks = _yaml_marks(self.span)
        line, unquoted = 0, None
        for step in (*self.prefix, *path):
            mark = marks.get((id(value), step))
            if mark is None:
                unquoted = None
                break
            value, (line, unquoted) = value[step], mark
        return Position(self.span.text.line(self.span.start) + line, unquoted)

    def items(self, path: FieldPath, items: list[Raw]) -> Iterator[Origin]:
        return (YamlOrigin(self.span, (*self.prefix, *path, index)) for index in count())


def consecutive(span: Span, values: list[Raw]) -> Iterator[Span]:
    """The spans of JSON values that follow each other, from the start of a span."""
    text, offset, _ = span
    for value in values:
        if gap := _BEFORE_ITEM.match(text.data, offset):
            offset = gap.end()
        yield Span(text, offset, offset + len(value))
        offset += len(value)


def _json_children(span: Span) -> dict[str | int, tuple[int, Span]]:
    """Where each field or item of a JSON value starts, and the span of its value."""
    text, offset, end = span
    children: dict[str | int, tuple[int, Span]] = {}
    if text.data.startswith(b"[", offset):
        items = msgspec.json.decode(span.view(), type=list[Raw])
        for index, item in enumerate(consecutive(Span(text, offset + 1, end), items)):
            children[index] = item.start, item
    elif text.data.startswith(b"{", offset):
        for key, value in msgspec.json.decode(span.view(), type=dict[str, Raw]).items():
            field = _BEFORE_VALUE.match(text.data, offset, end)
            if field is None or not text.data.startswith(value, field.end()):
                break  # a repeated key has put the dict out of step with the text
            offset = field.end() + len(value)
            children[key] = field.start("key"), Span(text, field.end(), offset)
    return children


def _yaml_marks(span: Span) -> tuple[Any, "Marks"]:
    """Messages come in runs about one document, so the text remembers its latest."""
    from berth.formats.documents.exact_yaml import Loader

    text = span.text
    if text.last_parsed is None or text.last_parsed[0] != span.start:
        marks: Marks = {}
        try:
            value = Loader(text).load(span, marks)
        except InputError:
            # An item that uses another item's anchor cannot be read alone. Its first line must do.
            value, marks = None, {}
        text.last_parsed = span.start, (value, marks)
    return text.last_parsed[1]
