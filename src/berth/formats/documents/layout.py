"""Cuts a text into documents, and a large list into items, by what starts its lines.

Small spans keep memory flat and let each object take the quickest parser that is right for it.
A cut can land inside a value only if a quote or bracket is open there; the span before it then
fails to parse, so a wrong cut is never silent.
"""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from berth.formats.documents.text import Span, Text

# Patterns start with a newline, not `^`: the engine finds a literal several times faster.
_MARKER = re.compile(rb"(?:---|\.\.\.)(?=[ \t\n]|\Z)")
_KEY = re.compile(rb"""["']?(\w[\w./-]*+)["']?:(?=[ \t\n]|\Z)""")
_MARKER_OR_KEY = re.compile(rb"\n(?=[^ \n])(?:%b|%b)" % (_MARKER.pattern, _KEY.pattern))
_BLANK = rb"(?:[ \t]*+(?:#[^\n]*+)?(?:\n|\Z))*+"
_PREAMBLE = re.compile(rb"(?:%(?:YAML|TAG) [^\n]*+\n|[ \t]*+(?:#[^\n]*+)?(?:\n|\Z))*+")
_DASH = re.compile(_BLANK + rb"(?P<indent> *)-[ \n]")
_ALIAS = re.compile(rb"[ \[]\*\w")
_MAPPING_ITEM = re.compile(rb" *-\s+(?:[{&*]|%b)" % _KEY.pattern)

_HELM_RELEASE = re.compile(rb"^NAME: .*\nLAST DEPLOYED: ", re.MULTILINE)
_HELM_MANIFESTS = re.compile(rb"\n(?:HOOKS|MANIFEST):(?=\n)")
_HELM_HEAD_BYTES = 4096


class Block(NamedTuple):
    """One document, with the offsets of its unindented keys."""

    span: Span
    keys: list[tuple[bytes, int]]


class BlockList(NamedTuple):
    """A list in block style: its items, each with its dash, and the fields on either side."""

    before: Span
    items: list[Span]
    after: Span


def documents(text: Text) -> Iterator[Block]:
    """The documents that hold more than comments, each from its first line of content."""
    for region in _regions(text):
        for span, keys in _between_markers(region):
            preamble = _PREAMBLE.match(text.data, span.start, span.end)
            start = preamble.end() if preamble else span.start
            if start < span.end:
                yield from _split_joined(Block(span._replace(start=start), keys))


def block_list(block: Block) -> BlockList | None:
    """Cut up a list of mappings that is the document, or its `items`. Else it stays whole."""
    text, start, end = block.span
    keys = dict(block.keys)
    if keys and (b"items" not in keys or len(keys) < len(block.keys)):
        return None
    value = text.data.index(b":", keys[b"items"]) + 1 if keys else start
    first = _DASH.match(text.data, value, end)
    if first is None or text.data.endswith(b":", 0, first.start("indent")):
        return None
    begin = first.start("indent")
    stop = next((offset for offset in keys.values() if offset > begin), end)
    if _ALIAS.search(text.data, stop, end):  # it may need an anchor from among the items
        return None
    dash = re.compile(rb"\n%b-[ \n]" % first["indent"])
    cuts = [begin, *(each.start() + 1 for each in dash.finditer(text.data, begin, stop))]
    if not all(_MAPPING_ITEM.match(text.data, cut) for cut in cuts):
        return None
    items = [Span(text, *pair) for pair in pairwise([*cuts, stop])]
    return BlockList(Span(text, start, begin), items, Span(text, stop, end))


def _regions(text: Text) -> list[Span]:
    """All of a file, but only the hooks and manifests of a release that `helm install` printed."""
    data = text.data
    if not _HELM_RELEASE.search(data, 0, _HELM_HEAD_BYTES):
        return [Span(text, 0, len(data))]
    notes = data.find(b"\nNOTES:\n") + 1 or len(data)
    headings = list(_HELM_MANIFESTS.finditer(data, 0, notes))
    ends = [each.start() + 1 for each in headings[1:]] + [notes]
    return [Span(text, each.end(), end) for each, end in zip(headings, ends, strict=False)]


def _between_markers(region: Span) -> Iterator[Block]:
    text, start, end = region
    keys: list[tuple[bytes, int]] = []
    if marker := _MARKER.match(text.data, start, end):
        start = marker.end()
    elif key := _KEY.match(text.data, start, end):
        keys.append((bytes(key[1]), start))
    for match in _MARKER_OR_KEY.finditer(text.data, start, end):
        if match[1]:
            keys.append((bytes(match[1]), match.start() + 1))
        else:
            yield Block(Span(text, start, match.start() + 1), keys)
            start, keys = match.end(), []
    yield Block(Span(text, start, end), keys)


def _split_joined(block: Block) -> list[Block]:
    """Split the objects that `>>` or `cat` joined without `---`, if each one is clearly whole."""
    groups: list[dict[bytes, int]] = [{}]
    for key, offset in block.keys:
        if key in groups[-1]:
            if key not in (b"apiVersion", b"kind", block.keys[0][0]):
                return [block]
            groups.append({})
        groups[-1][key] = offset
    if len(groups) == 1 or not all(map(_is_whole, groups)):
        return [block]
    text, start, end = block.span
    cuts = [start, *(min(group.values()) for group in groups[1:]), end]
    return [
        Block(Span(text, *pair), list(group.items()))
        for pair, group in zip(pairwise(cuts), groups, strict=True)
    ]


def _is_whole(keys: dict[bytes, int]) -> bool:
    return b"apiVersion" in keys and b"kind" in keys and len(keys) > 2
