"""YAML as a tree of spellings.

Go types a scalar by the field that it lands in, so `010` can be text and `yes` a name. The
documents reader has typed them by kubectl's rules before any field is known, and cannot serve.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

import yaml

from berth.formats.documents.exact_yaml import Loader
from berth.formats.documents.limits import MAX_DEPTH, MIB, TOO_DEEP
from berth.formats.documents.text import Span, Text
from berth.formats.errors import InputError
from berth.formats.yunikorn.report import Report

MAX_BYTES = 8 * MIB
TOO_LARGE = f"the queue file is larger than the limit of {MAX_BYTES // MIB} MiB"

_MAX_ALIAS_FACTOR = 100
_TOO_MANY_ALIASES = (
    f"aliases expand past the limit of {_MAX_ALIAS_FACTOR} times the file's size, "
    f"or {MAX_BYTES // MIB} MiB"
)

# Go's parser, unlike libyaml, lets tabs indent a comment that follows another.
_COMMENTS = re.compile(rb"^ *+#.*+(?:\n[ \t\n]*+#.*+)+", re.MULTILINE)

_Parser = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


@dataclass(slots=True)
class Node:
    """One YAML value as it was spelt, with its line."""

    kind: Literal["value", "list", "mapping"]
    line: int
    text: str = ""
    tag: str = ""
    """Such as `str`, which quotes imply. Empty where the spelling decides."""
    children: list["Node"] = field(default_factory=list)
    """A mapping's keys and values take turns."""
    size: int = 1
    """The fewest bytes that could spell it without aliases."""
    height: int = 0

    def pairs(self) -> Iterator[tuple["Node", "Node"]]:
        return zip(self.children[::2], self.children[1::2], strict=True)


def parse(source: str, report: Report) -> Node | None:
    """The first document, which is all that YuniKorn reads."""
    data = source.encode(errors="replace")
    if len(data) > MAX_BYTES:
        raise report.error(None, TOO_LARGE)
    data = _COMMENTS.sub(lambda comments: comments[0].replace(b"\t", b" "), data)
    events = iter(_Parser(data).get_event, None)
    try:
        root = _compose(events, min(MAX_BYTES, _MAX_ALIAS_FACTOR * len(data)), report)
    except yaml.YAMLError as error:
        raise _syntax_error(error, data, report) from None
    if _has_more(events):
        report.warn(None, "only the first YAML document is read; the rest has no effect")
    return root


def _compose(events: Iterator[Any], max_size: int, report: Report) -> Node | None:
    anchors: dict[str, Node] = {}
    stack: list[tuple[Node, str | None]] = []
    for event in events:
        line, anchor = event.start_mark.line + 1, None
        if isinstance(event, yaml.CollectionStartEvent):
            is_list = isinstance(event, yaml.SequenceStartEvent)
            stack.append((Node("list" if is_list else "mapping", line, height=1), event.anchor))
            if len(stack) > MAX_DEPTH:
                raise report.error(line, TOO_DEEP)
            continue
        if isinstance(event, yaml.ScalarEvent):
            node = Node("value", line, event.value, _tag(event), size=len(event.value) + 1)
            anchor = event.anchor
        elif isinstance(event, yaml.CollectionEndEvent):
            node, anchor = stack.pop()
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                cause = f"*{event.anchor} names no complete anchor above it; quote it if it is text"
                raise report.error(line, cause)
            node = anchors[event.anchor]
        else:
            continue
        if anchor:
            anchors[anchor] = node
        if not stack:
            return node
        parent = stack[-1][0]
        parent.children.append(node)
        parent.size += node.size
        parent.height = max(parent.height, node.height + 1)
        if parent.size > max_size:
            raise report.error(line, _TOO_MANY_ALIASES)
        if len(stack) + node.height > MAX_DEPTH:
            raise report.error(line, TOO_DEEP)
    return None


def _tag(event: Any) -> str:
    if event.tag in (None, "!"):
        return "str" if event.style else ""
    return str(event.tag).removeprefix("tag:yaml.org,2002:")


def _has_more(events: Iterator[Any]) -> bool:
    try:
        return any(getattr(event, "value", "") for event in events)
    except yaml.YAMLError:
        return True


def _syntax_error(error: yaml.YAMLError, data: bytes, report: Report) -> InputError:
    """The documents reader stops at the same place, and knows the usual causes."""
    text = Text(report.file, bytearray(data))
    try:
        Loader(text).load(Span(text, 0, len(data)))
    except InputError as explained:
        return report.error(explained.line, explained.cause)
    return report.error(None, f"invalid YAML: {error}")
