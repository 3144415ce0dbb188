"""The extensions of cel-go that Kubernetes turns on: strings, lists, sets and optionals."""

import json
import re
import string
from collections.abc import Iterator
from typing import Any

from berth.fit.claims.cel.standard import ORDERED, Row, spelled
from berth.fit.claims.cel.values import TYPE_NAMES, Optional, TypeName, contains

MOST_ITERATIONS = 10_000
"""Over all loops of one evaluation, and so also the longest `lists.range`."""

_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_UPPER = str.maketrans(string.ascii_lowercase, string.ascii_uppercase)
_ESCAPES = dict(zip(map(ord, '\a\b\f\n\r\t\v\\"'), (f"\\{c}" for c in 'abfnrtv\\"'), strict=True))
_CLAUSE = re.compile(r"%(?:\.([0-9]{1,3}))?(.?)")


def rows() -> Iterator[Row]:
    yield from _strings()
    yield from _lists()
    yield from _optionals()


def _part(whole: Any, start: int, end: int | None = None) -> Any:
    if not 0 <= start <= (len(whole) if end is None else end) <= len(whole):
        raise ValueError("index out of range")
    return whole[start:end]


def _index_of(text: str, wanted: str, start: int = 0) -> int:
    if start < 0:
        raise ValueError("index out of range")
    return text.find(wanted, start) if wanted else min(start, len(text))


def _last_index_of(text: str, wanted: str, start: int | None = None) -> int:
    if start is None:
        return text.rfind(wanted)
    if start < 0:
        raise ValueError("index out of range")
    return -1 if wanted and start >= len(text) else text.rfind(wanted, 0, start + len(wanted))


def _split(text: str, separator: str, most: int = -1) -> list[str]:
    if not most:
        return []
    if separator:
        return text.split(separator, max(most - 1, -1))
    return [*text[: most - 1], text[most - 1 :]] if 0 < most <= len(text) else list(text)


def _join(items: list[Any], separator: str = "") -> str:
    if not all(isinstance(each, str) for each in items):
        raise ValueError("join needs a list of strings")
    return separator.join(items)


def _shown(value: Any, *, is_item: bool = False) -> str:
    match value:
        case bool() | None:
            return json.dumps(value)
        case int():
            return int.__repr__(value)
        case float():
            return f"{value:.6f}" if is_item else spelled(value)
        case str():
            return f'"{value.translate(_ESCAPES)}"' if is_item else value
        case bytes():
            return "b" * is_item + _shown(value.decode(), is_item=is_item)
        case TypeName(name):
            return name
        case list():
            return f"[{', '.join(_shown(each, is_item=True) for each in value)}]"
        case dict():
            entries = ([_shown(it, is_item=True) for it in each] for each in value.items())
            return "{" + ", ".join(map(":".join, sorted(entries))) + "}"
    raise ValueError(f"Berth cannot format a {TYPE_NAMES[type(value)]}")


def _format(text: str, values: list[Any]) -> str:
    left = values[::-1]

    def filled(clause: re.Match[str]) -> str:
        if clause[0] == "%%":
            return "%"
        if not left:
            raise ValueError("the format has more clauses than values")
        match clause[2], left.pop():
            case "s", value:
                return _shown(value)
            case "d" | "o" | "x" | "X" | "b" as verb, int(value) if (
                verb == "b" or type(value) is not bool
            ):
                return format(int(value), verb)
            case "x" | "X" as verb, str(value) | bytes(value):
                digits = (value.encode() if isinstance(value, str) else value).hex()
                return digits.upper() if verb == "X" else digits
            case "f", float(value):
                return f"{value:,.{clause[1] or 6}f}"
        raise ValueError(f"Berth cannot format that value by {clause[0]}")

    return _CLAUSE.sub(filled, text)


def _strings() -> Iterator[Row]:
    yield ".charAt(string, int) string", lambda text, position: _part(text, position)[:1]
    for more in ("", ", int"):
        yield f".indexOf(string, string{more}) int", _index_of
        yield f".lastIndexOf(string, string{more}) int", _last_index_of
        yield f".replace(string, string, string{more}) string", str.replace
        yield f".split(string, string{more}) list(string)", _split
        yield f".substring(string, int{more}) string", _part
    yield ".lowerAscii(string) string", lambda text: text.translate(_LOWER)
    yield ".upperAscii(string) string", lambda text: text.translate(_UPPER)
    yield ".trim(string) string", str.strip
    yield ".join(list(string)) string", _join
    yield ".join(list(string), string) string", _join
    yield ".format(string, list(dyn)) string", _format
    yield "strings.quote(string) string", lambda text: _shown(text, is_item=True)


def _flatten(items: list[Any], depth: int = 1) -> list[Any]:
    if depth < 0:
        raise ValueError("the depth must not be negative")
    parts = (_flatten(it, depth - 1) if depth and isinstance(it, list) else [it] for it in items)
    return [each for part in parts for each in part]


def comparable(items: list[Any]) -> list[Any]:
    kinds = {TYPE_NAMES[type(each)] for each in items}
    if len(kinds) > 1 or not kinds.issubset(ORDERED):
        raise ValueError("the items must be of one type that can be ordered")
    return items


def _sort_by(items: list[Any], keys: list[Any]) -> list[Any]:
    return [items[n] for n in sorted(range(len(items)), key=comparable(keys).__getitem__)]


def _range(count: int) -> list[int]:
    if not 0 <= count <= MOST_ITERATIONS:
        raise ValueError(f"a range must have from 0 to {MOST_ITERATIONS:,} items")
    return list(range(count))


def _inserted(entries: dict[Any, Any], more: dict[Any, Any]) -> dict[Any, Any]:
    if not entries.keys().isdisjoint(more):
        raise ValueError("the map has that key already")
    return entries | more


def _has_all(items: list[Any], wanted: list[Any]) -> bool:
    return all(contains(items, each) for each in wanted)


def _lists() -> Iterator[Row]:
    yield ".slice(list(A), int, int) list(A)", _part
    yield ".flatten(list(list(A))) list(A)", _flatten
    yield ".flatten(list(dyn), int) list(dyn)", _flatten
    yield ".reverse(list(A)) list(A)", lambda items: items[::-1]
    yield (
        ".distinct(list(A)) list(A)",
        lambda items: [it for n, it in enumerate(items) if not contains(items[:n], it)],
    )
    for kind in ORDERED:
        yield f".sort(list({kind})) list({kind})", lambda items: _sort_by(items, items)
        yield f".@sortBy(list(A), list({kind})) list(A)", _sort_by
    yield "lists.range(int) list(int)", _range
    yield "sets.contains(list(A), list(A)) bool", _has_all
    yield "sets.equivalent(list(A), list(A)) bool", lambda a, b: _has_all(a, b) and _has_all(b, a)
    yield "sets.intersects(list(A), list(A)) bool", lambda a, b: any(contains(b, it) for it in a)
    yield "@mapInsert(map(K, V), K, V) map(K, V)", lambda own, key, it: _inserted(own, {key: it})
    yield "@mapInsert(map(K, V), map(K, V)) map(K, V)", _inserted


def _value(optional: Optional) -> Any:
    if not optional.values:
        raise ValueError("the optional has no value")
    return optional.values[0]


def _unless_zero(value: Any) -> Optional:
    is_zero = not value or (TYPE_NAMES[type(value)] == "duration" and not value.nanos)
    return Optional(() if is_zero else (value,))


def _unwrap(items: list[Any]) -> list[Any]:
    if not all(isinstance(each, Optional) for each in items):
        raise ValueError("only optionals can be unwrapped")
    return [value for each in items for value in each.values]


def _optionals() -> Iterator[Row]:
    yield "optional.of(A) optional(A)", lambda value: Optional((value,))
    yield "optional.ofNonZeroValue(A) optional(A)", _unless_zero
    yield "optional.none() optional(A)", Optional
    yield ".value(optional(A)) A", _value
    yield ".hasValue(optional(A)) bool", lambda optional: bool(optional.values)
    yield ".first(list(A)) optional(A)", lambda items: Optional(tuple(items[:1]))
    yield ".last(list(A)) optional(A)", lambda items: Optional(tuple(items[-1:]))
    for name in ("optional.unwrap", ".unwrapOpt"):
        yield f"{name}(list(optional(A))) list(A)", _unwrap
    # The evaluator asks these only of an optional without a value.
    yield ".or(optional(A), optional(A)) optional(A)", lambda _, other: other
    yield ".orValue(optional(A), A) A", lambda _, other: other
