"""An upper bound on the memory that evaluating a selector takes.

The cost is no such bound: a `replace`, a `format` or a sum of lists can be cheap by the
server's estimate, and still build terabytes.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from berth.fit.claims.cel.extensions import MOST_ITERATIONS
from berth.fit.claims.cel.tree import (
    Aggregate,
    Call,
    Comprehension,
    Constant,
    Name,
    Node,
    Select,
)
from berth.model.devices import MAX_LIST_ITEMS

MOST_MIB = 128
LONGEST_TEXT = 64
"""Of a device that an API server has stored."""
_SLOT = 32
"""Bytes, for a scalar or for an item's place in its list."""
_FORMAT_GROWTH = 200
"""Per character of a format, such as `%.999f`."""
_SHARING = frozenset(("_?_:_", "dyn", ".or", ".orValue", ".value", "optional.of"))
_PICKING = frozenset(("_[_]", "_[?_]", "_?._", ".min", ".max"))


class _Shape(NamedTuple):
    """The most that a value can be."""

    length: int
    total: int
    """Bytes, with all that is inside."""
    item: "_Shape | None" = None
    """Of its items, keys and values."""

    @property
    def inside(self) -> "_Shape":
        return self.item or _SCALAR


def _text(length: int) -> _Shape:
    return _Shape(length, length + _SLOT)


_SCALAR = _text(_SLOT)


def most_bytes(tree: Node, longest: int) -> int:
    """On a device none of whose names and attributes is longer than that."""
    device = _Shape(longest, MAX_LIST_ITEMS * (longest + _SLOT), _text(longest))
    for _ in ("a domain", "all domains", "the device"):
        device = _Shape(longest, 128 * (longest + _SLOT), device)
    meter = _Meter()
    meter.shape(tree, {"device": device}, 1)
    return meter.allocated + meter.largest


class _Meter:
    def __init__(self) -> None:
        self.allocated = 0
        """As if nothing were freed until the evaluation ends."""
        self.largest = 0
        """A value may hold another many times, and a comparison goes through it in full."""

    def shape(self, node: Node, scope: Mapping[str, _Shape], times: int) -> _Shape:
        """`times` is how often the node is evaluated."""
        match node:
            case Constant(value):
                found = _text(len(value)) if isinstance(value, str | bytes) else _SCALAR
            case Name(name):
                found = scope[name]
            case Select(operand):
                found = self.shape(operand, scope, times).inside
            case Aggregate(keys, values):
                parts = [self.shape(each, scope, times) for each in (*(keys or ()), *values)]
                total = sum(each.total + _SLOT for each in parts)
                found = _Shape(len(values), total, _union(parts))
                self.allocated += times * len(parts) * _SLOT
            case Comprehension():
                found = self._comprehension(node, scope, times)
            case Call():
                found = _result(node, [self.shape(each, scope, times) for each in node.operands])
                if not (node.type.is_scalar or node.function in _SHARING | _PICKING):
                    self.allocated += times * found.total
        if node.type.is_scalar:
            found = _SCALAR
        elif node.type.name == "string":
            found = _text(found.length)
        self.largest = max(self.largest, found.total)
        return found

    def _comprehension(
        self, node: Comprehension, scope: Mapping[str, _Shape], times: int
    ) -> _Shape:
        source, accumulator = (
            self.shape(each, scope, times) for each in (node.source, node.initial)
        )
        if count := min(source.length, MOST_ITERATIONS):
            inner = {**scope, node.accumulator: accumulator}
            inner |= dict.fromkeys(node.variables, _union([source.inside, _SCALAR]) or _SCALAR)
            step = self.shape(node.step, inner, min(times * count, MOST_ITERATIONS))
            accumulator = _Shape(count * step.length, count * step.total, step.item)
        return self.shape(node.result, {**scope, node.accumulator: accumulator}, times)


def _union(shapes: Sequence[_Shape]) -> _Shape | None:
    if not shapes:
        return None
    item = _union([each.item for each in shapes if each.item])
    return _Shape(max(each.length for each in shapes), max(each.total for each in shapes), item)


def _result(node: Call, operands: Sequence[_Shape]) -> _Shape:
    total = sum(each.total for each in operands)
    match node.function.lstrip("."), operands:
        case _, (whole, *_) if node.function in _PICKING:
            return whole.inside
        case "_+_" | "@mapInsert", (one, other):
            items = [each.item for each in operands if each.item]
            return _Shape(one.length + other.length, total, _union(items))
        case "@mapInsert", (whole, key, value):
            return _Shape(whole.length + 1, total, _union([whole.inside, key, value]))
        case "replace", (text, _, new, *_):
            old = node.operands[1]
            if isinstance(old, Constant) and isinstance(old.value, str) and old.value:
                return _text(
                    max(text.length, text.length // len(old.value) * new.length + len(old.value))
                )
            return _text(text.length + (text.length + 1) * new.length)
        case "join", (items, *separator):
            return _text(items.total + items.length * sum(each.length for each in separator))
        case "format", (text, values):
            return _text(_FORMAT_GROWTH * text.length + 8 * values.total)
        case "split" | "findAll", (text, *_):
            return _Shape(text.length + 1, (text.length + 1) * 2 * _SLOT, text)
        case "lists.range", _:
            return _Shape(MOST_ITERATIONS, MOST_ITERATIONS * _SLOT)
        case "flatten", (items, *_):
            inside = _union([items.inside, items.inside.inside])
            return _Shape(items.total // _SLOT, items.total, inside)
        case "getQuery", (text,):
            total = text.length * 4 * _SLOT
            return _Shape(text.length, total, _Shape(text.length, total, text))
        case "strings.quote" | "getEscapedPath" | "bytes", (text,):
            return _text(4 * text.length + 2)
    return _union([*operands, _SCALAR]) or _SCALAR
