"""CEL's own operators, conversions and functions. A `ValueError` is an evaluation's error."""

import math
import operator
import re
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from decimal import Decimal
from functools import partial
from itertools import product
from typing import Any
from zoneinfo import ZoneInfo

from berth.fit.claims.cel.values import (
    NUMBERS,
    TYPE_NAMES,
    Domains,
    Duration,
    Optional,
    Timestamp,
    TypeName,
    Uint,
    contains,
    equal,
    no_overload,
)
from berth.model import go_text
from berth.model.patterns import Pattern

Row = tuple[str, Callable[..., Any]]

NUMERIC = ("int", "uint", "double")
ORDERED = (*NUMERIC, "bool", "string", "bytes", "duration", "timestamp")

_SECOND = 10**9
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_RFC_3339 = re.compile(r"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(?:\.(\d{1,9})\d*)?(Z|[-+]\d\d:\d\d)")
_DATE_PARTS: dict[str, Callable[[datetime], int]] = {
    "FullYear": lambda it: it.year,
    "Month": lambda it: it.month - 1,
    "DayOfYear": lambda it: it.timetuple().tm_yday - 1,
    "DayOfMonth": lambda it: it.day - 1,
    "Date": lambda it: it.day,
    "DayOfWeek": lambda it: it.isoweekday() % 7,
    "Hours": lambda it: it.hour,
    "Minutes": lambda it: it.minute,
    "Seconds": lambda it: it.second,
    "Milliseconds": lambda it: it.microsecond // 1000,
}
_UNITS = {
    "Hours": 3600 * _SECOND,
    "Minutes": 60 * _SECOND,
    "Seconds": _SECOND,
    "Milliseconds": 10**6,
}


def rows() -> Iterator[Row]:
    yield from _logic()
    yield from _arithmetic()
    yield from _containers()
    yield from _conversions()
    yield from _times()


def _logic() -> Iterator[Row]:
    # The evaluator runs these four itself, as they need not evaluate every operand.
    for lazy in ("_&&_(bool, bool) bool", "_||_(bool, bool) bool", "_?_:_(bool, A, A) A"):
        yield lazy, bool
    yield "@not_strictly_false(bool) bool", bool
    yield "!_(bool) bool", operator.not_
    yield "_==_(A, A) bool", equal
    yield "_!=_(A, A) bool", _differ
    signs = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
    pairs = dict.fromkeys([*zip(ORDERED, ORDERED, strict=True), *product(NUMERIC, repeat=2)])
    for (sign, compare), (one, other) in product(signs.items(), pairs):
        yield f"_{sign}_({one}, {other}) bool", partial(_ordered, compare)


def _differ(one: object, other: object) -> bool:
    """Unlike `==`, it never fails."""
    try:
        return not equal(one, other)
    except ValueError:
        return True


def _ordered(compare: Callable[[Any, Any], bool], one: object, other: object) -> bool:
    if one != one or other != other:
        raise ValueError("NaN values cannot be ordered")
    return compare(one, other)


def to_int(value: float) -> int:
    if not -(2**63) <= value < 2**63:
        raise ValueError("integer overflow")
    return int(value)


def to_uint(value: float) -> Uint:
    if not 0 <= value < 2**64:
        raise ValueError("unsigned integer overflow")
    return Uint(value)


def _quotient(one: int, other: int) -> int:
    """Toward zero, as in Go."""
    if not other:
        raise ValueError("division by zero")
    return abs(one) // abs(other) * (-1 if (one < 0) != (other < 0) else 1)


def _real_quotient(one: float, other: float) -> float:
    return one / other if other else one * math.copysign(math.inf, other)


def _arithmetic() -> Iterator[Row]:
    def within(bounded: Callable[[int], int], operation: Callable[..., int], *values: int) -> int:
        return bounded(operation(*values))

    exact = {"+": operator.add, "-": operator.sub, "*": operator.mul}
    whole = exact | {"/": _quotient, "%": lambda a, b: a - b * _quotient(a, b)}
    for kind, bounded in (("int", to_int), ("uint", to_uint)):
        for sign, operation in whole.items():
            yield f"_{sign}_({kind}, {kind}) {kind}", partial(within, bounded, operation)
    for sign, operation in (exact | {"/": _real_quotient}).items():
        yield f"_{sign}_(double, double) double", operation
    yield "-_(int) int", partial(within, to_int, operator.neg)
    yield "-_(double) double", operator.neg
    for kind in ("string", "bytes", "list(A)"):
        yield f"_+_({kind}, {kind}) {kind}", operator.add


def find(whole: Any, key: Any) -> Optional:
    """An entry of a list or a map, or of an optional one."""
    if isinstance(whole, Optional):
        return find(whole.values[0], key) if whole.values else whole
    if isinstance(whole, dict) and type(key) in (*NUMBERS, str, bool):
        return Optional((whole[key],) if key in whole or type(whole) is Domains else ())
    if isinstance(whole, list) and type(key) in NUMBERS and key % 1 == 0:
        return Optional((whole[int(key)],) if 0 <= key < len(whole) else ())
    if isinstance(whole, list | dict):
        raise no_overload("_[_]", (whole, key))
    return Optional()


def index(whole: Any, key: Any) -> Any:
    found = find(whole, key)
    if isinstance(whole, Optional):
        return found
    if not found.values:
        is_list = isinstance(whole, list)
        raise ValueError(f"index out of bounds: {key}" if is_list else f'no such key: "{key}"')
    return found.values[0]


def _containers() -> Iterator[Row]:
    for whole, key in (("list(V)", "int"), ("map(K, V)", "K")):
        yield f"_[_]({whole}, {key}) V", index
        yield f"_[_](optional({whole}), {key}) optional(V)", index
        yield f"_[?_]({whole}, {key}) optional(V)", find
        yield f"_[?_](optional({whole}), {key}) optional(V)", find
    yield "_in_(A, list(A)) bool", lambda item, items: contains(items, item)
    yield "_in_(K, map(K, V)) bool", lambda key, entries: contains(entries, key)
    for name, kind in product(("size", ".size"), ("string", "bytes", "list(A)", "map(K, V)")):
        yield f"{name}({kind}) int", len
    yield ".contains(string, string) bool", operator.contains
    yield ".startsWith(string, string) bool", str.startswith
    yield ".endsWith(string, string) bool", str.endswith
    for name in ("matches", ".matches"):
        yield f"{name}(string, string) bool", lambda text, pattern: Pattern(pattern).matches(text)


def _same(value: object) -> object:
    return value


def _parse_double(text: str) -> float:
    if text != text.strip() or "_" in text or not text.isascii():
        raise ValueError("expected a number")
    return float(text)


def spelled(value: float) -> str:
    """As Go's `%g` with the fewest digits."""
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else "+Inf" if value > 0 else "-Inf"
    digits = Decimal(repr(value)).normalize()
    if -4 <= (exponent := digits.adjusted() if value else 0) < 21:
        return f"{digits:f}"
    return f"{digits.scaleb(-exponent):f}e{exponent:+03}"


def _conversions() -> Iterator[Row]:
    yield "dyn(A) dyn", _same
    yield "type(A) type", lambda value: TypeName(TYPE_NAMES[type(value)])
    for kind in ORDERED:
        yield f"{kind}({kind}) {kind}", _same
    yield "bool(string) bool", go_text.boolean
    yield "bytes(string) bytes", lambda text: text.encode(errors="replace")
    for kind in ("uint", "double"):
        yield f"int({kind}) int", to_int
    yield "int(string) int", go_text.integer
    for kind in ("int", "double"):
        yield f"uint({kind}) uint", to_uint
    yield "uint(string) uint", lambda text: to_uint(go_text.integer(f"+{text}", 65))
    for kind in ("int", "uint"):
        yield f"double({kind}) double", float
        yield f"string({kind}) string", int.__repr__
    yield "double(string) double", _parse_double
    yield "string(bool) string", lambda value: str(value).lower()
    yield "string(double) string", spelled
    yield "string(bytes) string", bytes.decode


def _timestamp(nanos: int) -> Timestamp:
    if not -62_135_596_800 <= nanos // _SECOND <= 253_402_300_799:
        raise ValueError("timestamp overflow")
    return Timestamp(nanos)


def _parse_timestamp(text: str) -> Timestamp:
    if not (parts := _RFC_3339.fullmatch(text)):
        raise ValueError("expected a time such as 2026-01-31T12:00:00Z")
    seconds = (datetime.fromisoformat(parts[1] + parts[3]) - _EPOCH) // timedelta(seconds=1)
    return _timestamp(seconds * _SECOND + int((parts[2] or "").ljust(9, "0")))


def _date(time: Timestamp, zone: str = "+00:00") -> datetime:
    try:
        if offset := re.fullmatch(r"([-+]?)(\d\d?):(\d\d)", zone):
            ahead = timedelta(hours=int(offset[2]), minutes=int(offset[3]))
            where: tzinfo = timezone(-ahead if offset[1] == "-" else ahead)
        else:
            where = ZoneInfo(zone or "UTC")
        return (_EPOCH + timedelta(microseconds=time.nanos // 1000)).astimezone(where)
    except (KeyError, OSError, OverflowError):
        raise ValueError(f'there is no such time in the zone "{zone[:64]}"') from None


def _spell_timestamp(time: Timestamp) -> str:
    fraction = f".{time.nanos % _SECOND:09}".rstrip("0").rstrip(".")
    return f"{_date(time).isoformat()[:19]}{fraction}Z"


def _times() -> Iterator[Row]:
    def part(read: Callable[[datetime], int], time: Timestamp, *zone: str) -> int:
        return read(_date(time, *zone))

    yield "timestamp(string) timestamp", _parse_timestamp
    yield "timestamp(int) timestamp", lambda seconds: _timestamp(seconds * _SECOND)
    yield "duration(string) duration", lambda text: Duration(round(go_text.seconds(text) * _SECOND))
    yield "int(timestamp) int", lambda time: time.nanos // _SECOND
    yield "int(duration) int", lambda span: span.nanos
    yield "string(timestamp) string", _spell_timestamp
    yield "string(duration) string", lambda it: f"{Decimal(it.nanos).scaleb(-9).normalize():f}s"
    # In CEL's order, since an operand of no known type takes that of the first overload.
    yield "_+_(duration, duration) duration", lambda a, b: Duration(to_int(a.nanos + b.nanos))
    for operands in ("duration, timestamp", "timestamp, duration"):
        yield f"_+_({operands}) timestamp", lambda a, b: _timestamp(a.nanos + b.nanos)
    for kind in ("duration", "timestamp"):
        yield f"_-_({kind}, {kind}) duration", lambda a, b: Duration(to_int(a.nanos - b.nanos))
    yield "_-_(timestamp, duration) timestamp", lambda a, b: _timestamp(a.nanos - b.nanos)
    for name, read in _DATE_PARTS.items():
        yield f".get{name}(timestamp) int", partial(part, read)
        yield f".get{name}(timestamp, string) int", partial(part, read)
    for name, unit in _UNITS.items():
        yield f".get{name}(duration) int", partial(lambda by, it: _quotient(it.nanos, by), unit)
