"""rapidyaml for the YAML that kubectl prints, many times faster than `exact_yaml`.

rapidyaml has other scalar rules than kubectl, and ignores merge keys. So it gets only spans whose
every line is in a small grammar on which the two agree: block style, no anchors or tags, and no
unquoted scalar that could be read in two ways. Nearly all that kubectl prints is within it.
"""

import io
import re
from functools import lru_cache

import msgspec
import ryml  # type: ignore[import-untyped]
import yaml

from berth.formats.documents.limits import MAX_OBJECT_BYTES
from berth.formats.documents.scalars import WORDS
from berth.formats.documents.text import Span

# rapidyaml prints at most 64 levels, and no span within this indentation has more.
_INDENT = "[ ]{0,60}+"

# An unquoted scalar that either parser might take for something else than text.
_WORD = "|".join(map(re.escape, [*WORDS, "<<"]))
_NOT_FINITE = r"[-+]?\.?(?i:inf|infinity|nan)"
_NUMBER = (
    r"(?=[-+._]*+[0-9])[-+_]*+"
    r"(?:0_*+[xXbBoO][0-9a-fA-F_]*+|[0-9_]*+\.?[0-9_]*+(?:[eE][-+_0-9]*+)?)"
)
_AMBIGUOUS = rf"(?:{_WORD}|{_NOT_FINITE}|{_NUMBER}):?\s"

# Unquoted text starts with no indicator, holds no `: ` or ` #`, and does not end in a space.
_INDICATOR = r"""(?:[][ ,{}#&*!|>'"%@`]|[-?:]\s)"""
_TEXT = r"(?:[^ \n:]++|:(?![ \n])|[ ]++(?![#:\n]))++"
_PLAIN = rf"(?!{_INDICATOR}|{_AMBIGUOUS}){_TEXT}"
_IN_DOUBLE = r'(?:[^"\\\n]++|\\["\\nrt])*+'
_IN_SINGLE = r"(?:[^'\n]++|'')*+"
_QUOTED = rf"""(?:"{_IN_DOUBLE}"|'{_IN_SINGLE}')"""
_LITERAL = r"(?:true|false|null|0|-?[1-9][0-9]{0,17}+|\{\}|\[\])"
_KEY = rf"(?:{_PLAIN}|{_QUOTED}):(?<![^\n]{{500}})"  # libyaml refuses very long keys
_VALUE = rf"(?:{_PLAIN}|{_QUOTED}|{_LITERAL})"

_SIMPLE_LINE = rf"""
    (?P<indent>{_INDENT}) (?P<dash>-[ ])?
    (?: (?P<key>{_KEY}) (?:[ ]{_VALUE}|(?P<opens>)) | (?(dash){_VALUE}|(?:\#.*)?) ) \n"""

# A value over several lines. Its further lines lie deeper than its key, or else its dash.
_DEEPER = r"(?P=indent)(?(dash)(?(key)[ ][ ]))[ ]"
_LONG_VALUE = rf"""
    (?P<indent>{_INDENT}) (?P<dash>-[ ])? (?P<key>{_KEY}[ ])? (?(key)|(?(dash)|(?!)))
    (?: \|[-+]?\n (?P<margin>{_DEEPER}+) [^ \n][^\n]*+\n (?:(?P=margin)[ ]*+[^ \n][^\n]*+\n|\n)*
      | {_PLAIN}\n (?:{_DEEPER}++ (?![#:]) {_TEXT}\n)+
      | '{_IN_SINGLE} (?:\n+{_DEEPER}{_IN_SINGLE})+ '\n
      | "{_IN_DOUBLE} (?:(?<![ ])\n{_DEEPER}++(?:\\[ ])?{_IN_DOUBLE})+ "\n
    )"""

_simple_line = re.compile(_SIMPLE_LINE.encode(), re.VERBOSE).match
_long_value = re.compile(_LONG_VALUE.encode(), re.VERBOSE).match


_PRINTABLE_ASCII = bytes(range(0x20, 0x7F)) + b"\n"
_LONG_GAP = b" " * 256  # within a value, rapidyaml takes quadratic time over it


class Converter:
    """Turns the spans of one file into JSON, if they are within the grammar."""

    def __init__(self) -> None:
        self._tree = ryml.Tree()
        # A file's objects share most of their lines, and their nesting.
        self._line_structure = lru_cache(50_000)(_line_structure)
        self._is_valid = lru_cache(256)(_is_valid)

    def convert(self, span: Span) -> bytes | None:
        """The span as JSON, or None where only `exact_yaml` can say what it holds."""
        if span.size > MAX_OBJECT_BYTES:
            return None
        source = bytes(span.view())
        if _LONG_GAP in source or not _is_printable(source) or _repeats_kind(source):
            return None
        if not (structure := self._structure(source)) or not self._is_valid(structure):
            return None
        self._tree.clear()
        self._tree.clear_arena()
        try:
            ryml.parse_in_arena(source, self._tree)
            # Documents are kept, and without its indentation one is a third smaller.
            json = msgspec.json.format(ryml.emit_json(self._tree).encode(), indent=-1)
        except (ryml.ExceptionBasic, msgspec.DecodeError):
            return None
        # rapidyaml respells the keys "inf" and "nan", even in quotes.
        return None if b'.inf":' in json or b'.nan":' in json else json

    def _structure(self, source: bytes) -> bytes | None:
        """The source with all its keys and values made alike. None if it is outside the grammar."""
        lines, parts, end = io.BytesIO(source), list[bytes](), 0
        for part in map(self._line_structure, lines):
            if part is None:
                start = source.rfind(b"\n", 0, lines.tell() - 1) + 1
                long = _long_value(source, start)
                if long is None and start > end:  # Long unquoted text starts with a simple line.
                    parts.pop()
                    long = _long_value(source, source.rfind(b"\n", 0, start - 1) + 1)
                if long is None or long.end() <= start:
                    return None
                part, end = _emptied(long), lines.seek(long.end())
            parts.append(part)
        return b"".join(parts)


def _line_structure(line: bytes) -> bytes | None:
    return _emptied(match) if (match := _simple_line(line)) else None


def _emptied(line: re.Match[bytes]) -> bytes:
    """`- name: web` becomes `- k: ''`, and a comment nothing."""
    start = (line["dash"] or b"") + (b"k: " if line["key"] else b"")
    return start and line["indent"] + start + (b"\n" if line.lastgroup == "opens" else b"''\n")


def _is_valid(structure: bytes) -> bool:
    """rapidyaml would find a wrong indentation too, but prints its own lines before it raises."""
    try:
        yaml.CBaseLoader(structure).raw_parse()
    except yaml.YAMLError:
        return False
    return True


def _is_printable(source: bytes) -> bool:
    """No tab, control character or unusual space: YAML has special rules for them all."""
    return source.translate(None, _PRINTABLE_ASCII).decode().isprintable()


def _repeats_kind(source: bytes) -> bool:
    """Two objects that ran together. Here the second would hide the first."""
    content = source.lstrip(b" -")
    key = b"\n" + b" " * (len(source) - len(content)) + b"kind:"
    return content.startswith(b"kind:") + source.count(key) > 1
