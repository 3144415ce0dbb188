"""From YAML nodes to the schema, by the rules of Go's yaml.v3 with unknown keys refused."""

import base64
import math
from collections.abc import Iterator
from functools import cache
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

from berth.formats.documents import scalars
from berth.formats.errors import InputError
from berth.formats.kubernetes.names import suggestion
from berth.formats.yunikorn.nodes import Node
from berth.formats.yunikorn.report import Report, quoted
from berth.formats.yunikorn.schema import File, Section, Word

# Resources and properties are inherited, so their number multiplies that of the queues.
MAX_KEYS = 256

_EXPECTED = {bool: "true or false", int: "a whole number, 0 or more", float: "a number"}
_NULLS = {"", *(word for word, value in scalars.WORDS.items() if value is None)}

_keys = cache(get_type_hints)


def decode(root: Node | None, report: Report) -> File:
    if root is None or _is_null(root):
        return File()
    file: File = _Decoder(report).value(root, File, "the file")
    return file


class _Decoder:
    def __init__(self, report: Report) -> None:
        self._report = report

    def value(self, node: Node, type_: Any, key: str) -> Any:
        origin, arguments = get_origin(type_), get_args(type_)
        if origin is UnionType:
            return self.value(node, arguments[0], key)
        if origin is list:
            if node.kind != "list":
                raise self._mismatch(node, key, "a list; start each item with `- `")
            items = (item for item in node.children if not _is_null(item))
            return [self.value(item, arguments[0], key) for item in items]
        if origin is dict:
            return self._map(node, arguments[1], key)
        if issubclass(type_, Section):
            return self._section(node, type_, key)
        if issubclass(type_, str):
            return self._word(node, key)
        return self._typed(node, type_, key)

    def _section(self, node: Node, type_: type, key: str) -> Section:
        known = _keys(type_)
        section: Section = type_()
        section.line = node.line
        for name, value in self._entries(node, key):
            if name not in known:
                advice = suggestion(name, known) or f"; expected one of {', '.join(known)}"
                raise self._report.error(name.line, f"unknown key {quoted(name)} in {key}{advice}")
            if not _is_null(value):
                setattr(section, name, self.value(value, known[name], name))
                section.given[name] = name.line
        return section

    def _map(self, node: Node, type_: Any, key: str) -> dict[Word, Any]:
        found = {
            name: type_() if _is_null(value) else self.value(value, type_, name)
            for name, value in self._entries(node, key)
        }
        if len(found) > MAX_KEYS:
            raise self._report.error(node.line, f"{key} has more than the limit of {MAX_KEYS} keys")
        return found

    def _entries(self, node: Node, key: str) -> Iterator[tuple[Word, Node]]:
        """A mapping's own keys win over merged ones, and earlier merges over later ones."""
        seen = set()
        pending = [node]
        while pending:
            mapping = pending.pop()
            if mapping.kind != "mapping":
                raise self._mismatch(mapping, key if mapping is node else "<<", "a mapping")
            lines: dict[str, int] = {}
            for name_node, value in mapping.pairs():
                name = self._word(name_node, f"a key in {key}")
                if name in lines:
                    cause = f"the key {quoted(name)} is repeated in {key}"
                    raise self._report.error(name.line, cause)
                lines[name] = name.line
                if name == "<<" and name_node.tag in ("", "merge"):
                    pending += reversed(value.children) if value.kind == "list" else [value]
                elif name not in seen and not _is_null(name_node):
                    seen.add(name)
                    yield name, value

    def _word(self, node: Node, key: str) -> Word:
        if node.kind != "value":
            raise self._mismatch(node, key, "text")
        self._check_tag(node, key)
        if node.tag != "binary":
            return Word(node.text, node.line)
        try:
            return Word(base64.b64decode(node.text).decode(errors="replace"), node.line)
        except ValueError:
            raise self._mismatch(node, key, "base64") from None

    def _typed(self, node: Node, type_: type, key: str) -> bool | int | float:
        self._check_tag(node, key)
        value = _resolve(node)
        if type_ is bool:
            if isinstance(value, bool):
                return value
        elif isinstance(value, int | float) and not isinstance(value, bool):
            if type_ is float:
                return float(value)
            if 0 <= value <= 2**64:
                if value % 1:
                    self._report.warn(node.line, f"{key}: {node.text} counts as {int(value)}")
                return int(value)
        advice = ", without quotes" if node.tag == "str" else ""
        raise self._mismatch(node, key, _EXPECTED[type_] + advice)

    def _check_tag(self, node: Node, key: str) -> None:
        match node.tag:
            case "null":
                fits = _is_null(node)
            case "bool":
                fits = _resolve(node) is not None and node.text.lower() in ("true", "false")
            case "int" | "float":
                fits = type(_resolve(node)) in (int, float if node.tag == "float" else int)
            case _:
                fits = True
        if not fits:
            raise self._mismatch(node, key, f"what its tag !!{node.tag} says")

    def _mismatch(self, node: Node, key: str, expected: str) -> InputError:
        if "\xa0" in node.text:
            expected += "; it holds a non-breaking space (U+00A0), which YAML takes for a letter"
        got = quoted(node.text) if node.kind == "value" else f"a {node.kind}"
        return self._report.error(node.line, f"{key[:80]}: got {got}, expected {expected}")


def _is_null(node: Node) -> bool:
    return node.kind == "value" and node.tag in ("", "null") and node.text in _NULLS


def _resolve(node: Node) -> scalars.Scalar:
    """Numbers are spelt as for kubectl. `yes` and `off` are booleans even in quotes."""
    if node.kind != "value":
        return None
    if node.tag not in ("", "bool", "int", "float"):
        return None if node.text.lower() in ("true", "false") else scalars.WORDS.get(node.text)
    try:
        return scalars.resolve(node.text)
    except ValueError:
        return -math.inf if node.text.startswith("-") else math.inf
