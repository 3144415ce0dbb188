"""YAML read the way kubectl reads it. This is the reference; `fast_yaml` must agree with it.

libyaml, which kubectl's parser was ported from, gives the events. Values are built from them here,
on an explicit stack: PyYAML's own composer recurses in C, and bounds neither depth nor aliases.
"""

import base64
import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import yaml

from berth.formats.documents import limits, scalars
from berth.formats.documents.text import NO_COMMENTS, Span, Text
from berth.formats.errors import InputError

_TAG = "tag:yaml.org,2002:"
_RESOLVED_TAGS = {_TAG + name for name in ("bool", "float", "int", "null")}
_MERGE = "\0merge"  # stands for an unquoted `<<`, and is compared by identity

_NO_BREAK_SPACE = "a non-breaking space (U+00A0) stands where YAML needs an ordinary space"
_RUN_TOGETHER = "a second object starts inside the first; put `---` (in a list, `- `) before it"

# The parser notices these only further down, or at the end of the file.
_NOTICED_LATE = ("could not find expected ':'", "found unexpected end of stream")

# Indentation, `- item` or `key: value` with a non-breaking space for its ordinary one.
_MISPLACED_NO_BREAK_SPACE = re.compile(r"(?:\xa0|-\xa0|\S+:\xa0)")

# What a line that the parser failed on looks like, and what is then wrong with it.
_COMMON_MISTAKES = {
    rb"[^#\"']*\{\{": "this is an unrendered template; run `helm template` and read its output",
    rb"[ -]*\t": "a tab is used for indentation; YAML allows only spaces there",
    rb"[ -]*+(?:[^\s#]+:)?\xc2\xa0": _NO_BREAK_SPACE,
    rb" *```": "this is a Markdown code fence; remove it and the one that closes it",
    rb"<{7} |>{7} ": "this is an unresolved merge conflict",
    rb" *//": NO_COMMENTS,
}


class Mark(NamedTuple):
    """Where a field or list item is, counted from its span's first line, and how it was spelt."""

    line: int
    unquoted: str | None


Marks = dict[tuple[int, str | int], Mark]
"""By the `id` of the dict or list, and the key or index in it."""


class _Anchor(NamedTuple):
    value: Any
    size: int
    height: int


@dataclass(slots=True)
class _Open:
    """A dict or list whose end has not been reached."""

    value: Any
    anchor: str | None
    line: int
    size_before: int
    height: int = 1
    key: str | None = None
    key_line: int = 0
    merged: bool = False  # keys may then repeat on purpose
    repeated: dict[str, int] = field(default_factory=dict)


class Loader:
    """Reads the spans of one file. Anchors outlive a span, since a list is read item by item."""

    def __init__(self, text: Text) -> None:
        self.anchors: dict[str, _Anchor] = {}
        self.alias_budget = max(limits.MAX_ALIAS_BYTES, limits.MAX_ALIAS_FACTOR * len(text.data))

    def load(self, span: Span, marks: Marks | None = None) -> Any:
        """The value of a span that holds at most one document."""
        if span.size > limits.MAX_OBJECT_BYTES:
            raise span.error(limits.OBJECT_TOO_LARGE)
        source = bytes(span.view())
        builder = _Builder(self, marks)
        try:
            return builder.build(source)
        except yaml.MarkedYAMLError as error:
            line, cause = _syntax_error(error, source, span.text.line(span.start))
        except yaml.reader.ReaderError as error:
            line = source.count(b"\n", 0, error.position)
            cause = f"the control character U+{error.character:04X} is not allowed in YAML"
        except ValueError as error:
            line, cause = _likelier_cause(source, builder.line) or (builder.line, str(error))
        raise InputError(span.text.file, span.text.line(span.start) + line, cause)


class _Builder:
    """Turns the events of one document into dicts and lists. It refuses with ValueError."""

    def __init__(self, loader: Loader, marks: Marks | None) -> None:
        self.line = 0
        self._loader = loader
        self._marks = marks
        self._size = 0  # roughly the bytes so far, aliases expanded
        self._stack = [_Open([], None, 0, 0)]

    def build(self, source: bytes) -> Any:
        event: Any
        for event in iter(yaml.CBaseLoader(source).get_event, None):
            kind = type(event)
            self.line = event.start_mark.line
            if kind is yaml.ScalarEvent:
                self._scalar(event)
            elif kind is yaml.MappingStartEvent:
                self._open({}, event.anchor)
            elif kind is yaml.SequenceStartEvent:
                self._open([], event.anchor)
            elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
                self._close()
            elif kind is yaml.AliasEvent:
                self._alias(event.anchor)
        documents = self._stack[0].value
        if len(documents) > 1:
            raise ValueError("a document marker (`---`) must start a line of its own")
        return documents[0] if documents else None

    def _scalar(self, event: Any) -> None:
        text: str = event.value
        unquoted = not event.style and event.tag is None
        value: scalars.Scalar = text
        if unquoted:
            if "\xa0" in text:
                self._check_spaces(text)
            parent = self._stack[-1]
            merges = text == "<<" and parent.key is None and type(parent.value) is dict
            value = _MERGE if merges else scalars.resolve(text)
        elif event.tag in _RESOLVED_TAGS:
            value = scalars.resolve(text)
        elif event.tag == _TAG + "binary":
            value = base64.b64decode(text).decode(errors="replace")
        self._size += len(text) + 4
        if event.anchor:
            self._loader.anchors[event.anchor] = _Anchor(value, len(text) + 4, 0)
        self._add(value, self.line, text if unquoted else None)

    def _check_spaces(self, text: str) -> None:
        """Text copied from a web page parses, but into other fields than it appears to have."""
        parent = self._stack[-1]
        if type(parent.value) is dict and parent.key in (None, "apiVersion", "kind"):
            raise ValueError(_NO_BREAK_SPACE)
        # Any other value may hold such a space in earnest, but not at the start of its own line.
        on_own_line = parent.key is not None and parent.key_line != self.line
        if (on_own_line or len(self._stack) == 1) and _MISPLACED_NO_BREAK_SPACE.match(text):
            raise ValueError(_NO_BREAK_SPACE)

    def _open(self, value: Any, anchor: str | None) -> None:
        if len(self._stack) > limits.MAX_DEPTH:
            raise ValueError(limits.TOO_DEEP)
        self._stack.append(_Open(value, anchor, self.line, self._size))
        self._size += 4

    def _close(self) -> None:
        done = self._stack.pop()
        if "kind" in done.repeated and done.repeated.keys() & {"metadata", "items", "spec"}:
            self.line = min(done.repeated.values())
            raise ValueError(_RUN_TOGETHER)
        if done.anchor:
            size = self._size - done.size_before
            self._loader.anchors[done.anchor] = _Anchor(done.value, size, done.height)
        self._add_nested(done.value, done.line, done.height)

    def _alias(self, name: str) -> None:
        anchor = self._loader.anchors.get(name)
        if anchor is None:
            raise ValueError(f"*{name} names no complete anchor above it; quote it if it is text")
        self._size += anchor.size
        self._loader.alias_budget -= anchor.size
        if self._loader.alias_budget < 0:
            raise ValueError(limits.TOO_MANY_ALIASES)
        if self._size > limits.MAX_OBJECT_BYTES:
            raise ValueError(limits.OBJECT_TOO_LARGE)
        if len(self._stack) - 1 + anchor.height > limits.MAX_DEPTH:
            raise ValueError(limits.TOO_DEEP)
        self._add_nested(anchor.value, self.line, anchor.height)

    def _add_nested(self, value: Any, line: int, height: int) -> None:
        parent = self._stack[-1]
        parent.height = max(parent.height, height + 1)
        self._add(value, line, None)

    def _add(self, value: Any, line: int, unquoted: str | None) -> None:
        parent = self._stack[-1]
        container, key = parent.value, parent.key
        if type(container) is list:
            if self._marks is not None:
                self._marks[id(container), len(container)] = Mark(line, unquoted)
            container.append(value)
        elif key is None:
            parent.key = value if type(value) is str else _key(value)
            parent.key_line = line
        else:
            parent.key = None
            if key is _MERGE:
                self._merge(container, value)
                return
            if key in container and not parent.merged:
                parent.repeated.setdefault(key, parent.key_line)
            container[key] = value
            if self._marks is not None:
                self._marks[id(container), key] = Mark(parent.key_line, unquoted)

    def _merge(self, into: dict[str, Any], value: Any) -> None:
        """As in kubectl, a merge overrides the keys above it, and the first of several wins."""
        self._stack[-1].merged = True
        for source in reversed(value) if type(value) is list else [value]:
            if type(source) is not dict:
                raise ValueError("`<<` merges only a mapping, or a list of mappings")
            into.update(source)
            if self._marks is not None:
                for key in source:
                    self._marks[id(into), key] = self._marks[id(source), key]


def _key(value: Any) -> str:
    if isinstance(value, dict | list):
        raise ValueError("a key must be text, not a list or a mapping")
    return scalars.as_key(value)


def _syntax_error(error: yaml.MarkedYAMLError, source: bytes, first_line: int) -> tuple[int, str]:
    line = error.problem_mark.line if error.problem_mark else 0
    if "nesting depth" in str(error.problem):  # libyaml looks ahead, and has a limit of its own
        return line, limits.TOO_DEEP
    cause = f"invalid YAML: {error.problem}"
    if error.context and error.context_mark:
        if error.problem in _NOTICED_LATE:
            line = error.context_mark.line
        cause += f" {error.context}"
        if error.context_mark.line != line:
            cause += f" that starts on line {first_line + error.context_mark.line}"
    return _likelier_cause(source, line) or (line, cause)


def _likelier_cause(source: bytes, line: int) -> tuple[int, str] | None:
    """The parser names a symptom. Look near it, and at the very top, for a well-known cause."""
    lines = source.split(b"\n", line + 1)
    for number in (line, line - 1, 0):
        for pattern, cause in _COMMON_MISTAKES.items():
            if 0 <= number < len(lines) and re.match(pattern, lines[number]):
                return number, cause
    return None
