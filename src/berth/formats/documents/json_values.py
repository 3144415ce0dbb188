"""JSON without copies: a value is a slice of its file, decoded only enough to tell what it is."""

import re
from itertools import accumulate
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw

from berth.formats.documents.limits import MAX_DEPTH, TOO_DEEP
from berth.formats.documents.origins import JsonOrigin, Origin, consecutive
from berth.formats.documents.text import Span

INCOMPLETE = "berth/incomplete"
"""A snapshot's key for the kinds of which it lacks objects."""
_START = re.compile(rb'\s*+(?=\{\s*+["}]|\[\s*+[\[{\]"])')
_COMPLAINT = re.compile(r"(?:JSON is malformed: )?(?P<problem>.*?)(?: \(byte (?P<at>\d+)\))?")

_AS_KUBECTL_STARTS = re.compile(
    rb'\{\s*+"apiVersion": ?"([\w./-]*+)",\s*+"kind": ?"(\w++)(?<!List)"'
)
_ONE_BRACKET = bytes.maketrans(b"{}", b"[]")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_NOT_OPENING = bytes(set(range(256)) - set(b"[{"))


class Header(msgspec.Struct, rename="camel", gc=False):
    """What tells an object from a list. A values file may use these names for anything."""

    api_version: Any = None
    kind: Any = None
    items: list[Raw] | dict[str, Raw] | str | float | bool | None = None
    incomplete: Any = msgspec.field(default=None, name=INCOMPLETE)

    @property
    def is_list(self) -> bool:
        """A kind such as `AllowList` may be no list of objects at all."""
        if self.kind == "List":
            return True
        if self.kind is None or (isinstance(self.kind, str) and self.kind.endswith("List")):
            return isinstance(self.items, list) and all(
                memoryview(item)[0] == ord("{") for item in self.items
            )
        return False


Outline = Header | list[Raw] | str | float | bool | None

_outliner: msgspec.json.Decoder[Outline] = msgspec.json.Decoder(Outline)
outline = _outliner.decode
_split_stream = msgspec.json.Decoder(Raw).decode_lines


def outline_item(json: Raw) -> Outline:
    """Reading the list has checked its items' syntax, so one that starts with its type is known."""
    if start := _AS_KUBECTL_STARTS.match(json):
        return Header(start[1].decode(), start[2].decode())
    return outline(json)


class Value(NamedTuple):
    """A value of a file as JSON, before any list in it is flattened."""

    json: bytes | Raw
    outline: Outline
    origin: Origin
    within: Header | None = None  # the list that it is an item of


def resembles(span: Span) -> bool:
    return _START.match(span.text.data, span.start, span.end) is not None


def parse(span: Span) -> list[Value]:
    """One value, or several in a row, as `>>` and `jq` leave them."""
    if leading := _START.match(span.text.data, span.start, span.end):
        span = span._replace(start=leading.end())
    try:
        values, outlines = _outline_all(span.view())
    except RecursionError:
        raise span.error(TOO_DEEP) from None
    except msgspec.DecodeError as error:
        complaint = _COMPLAINT.fullmatch(str(error))
        assert complaint is not None
        offset = span.start + int(complaint["at"] or span.size - 1)
        raise span.text.error(offset, f"invalid JSON: {complaint['problem'].lower()}") from None
    origins = map(JsonOrigin, consecutive(span, values))
    return list(map(Value, values, outlines, origins))


def _outline_all(json: memoryview) -> tuple[list[Raw], list[Outline]]:
    try:
        return [Raw(json)], [outline(json)]
    except msgspec.DecodeError:
        # Splitting first would cost the usual file, which holds one value, a further pass.
        values = _split_stream(json)
        return values, [outline(value) for value in values]


def too_deep(json: bytes | Raw) -> bool:
    """Most objects have fewer brackets than the limit has levels, which settles it in one pass."""
    source = bytes(json)
    if len(source.translate(None, _NOT_OPENING)) <= MAX_DEPTH:
        return False
    unescaped = source.replace(b"\\\\", b"").replace(b'\\"', b"")
    structure = unescaped.translate(_ONE_BRACKET, _NOT_STRUCTURE).replace(b'""', b"")
    brackets = b"".join(structure.split(b'"')[::2])
    # `[` and `]` are 91 and 93, so each is a step of one from the backslash between them.
    return max(accumulate(92 - bracket for bracket in brackets), default=0) > MAX_DEPTH
