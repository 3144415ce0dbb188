"""A selector's worst-case cost, to the unit as kube-apiserver 1.34 estimates it.

The estimate knows the size of literals, and of what is plainly a part of `device`. Any other size
is unbounded, so some cheap expressions are refused. Those are reproduced too.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

from berth.fit.claims.cel.checker import DEVICE
from berth.fit.claims.cel.macros import TARGET, UNUSED
from berth.fit.claims.cel.tree import (
    OPTIONAL,
    Aggregate,
    Call,
    Comprehension,
    Constant,
    Name,
    Node,
    Overload,
    Select,
    Type,
)
from berth.fit.claims.cel.values import TypeName

MOST_COST = 1_000_000
UNBOUNDED = 2**64 - 1

_PER_CHARACTER = 0.1
_PER_PATTERN_CHARACTER = 0.25
_AGGREGATE_COSTS = {"list": 10, "map": 30}
_KEYS, _VALUES = "@keys", "@values"


class _Size(NamedTuple):
    least: int
    most: int

    def plus(self, other: "_Size") -> "_Size":
        return _size(self.least + other.least, self.most + other.most)

    def union(self, other: "_Size") -> "_Size":
        return _Size(min(self.least, other.least), max(self.most, other.most))


_ONE, _UNKNOWN = _Size(1, 1), _Size(0, UNBOUNDED)


class _Entries(NamedTuple):
    """The sizes inside a list or map that was written out."""

    is_list: bool
    key: _Size
    value: _Size


class _Field(NamedTuple):
    """A part of `device`, with the most elements that the API allows it."""

    most: int
    parts: Mapping[str, "_Field"] = {}


def _by_domain(value: _Field) -> _Field:
    by_name = _Field(32, {_KEYS: _Field(32), _VALUES: value})
    return _Field(32, {_KEYS: _Field(63), _VALUES: by_name})


_ATTRIBUTE = _Field(64)
_DEVICE = _Field(
    0,
    {
        "driver": _Field(63),
        "allowMultipleAllocations": _Field(1),
        "attributes": _by_domain(_ATTRIBUTE),
        "capacity": _by_domain(_Field(0)),
    },
)


@dataclass(frozen=True)
class _Estimate:
    type: Type
    cost: int = 0
    known_size: _Size | None = None
    entries: _Entries | None = None
    field: _Field | None = None
    is_sized: bool = True
    """False below a map's entry that was named with a dot, unless that is an attribute."""

    @property
    def size(self) -> _Size:
        return self.known_size or _UNKNOWN

    def part(self, name: str, type_: Type, size: _Size | None = None) -> "_Estimate":
        parts = self.field.parts if self.field else {}
        field = parts.get(name) or parts.get(_VALUES)
        is_sized = self.is_sized and (name in parts or field is _ATTRIBUTE)
        size = size or (_Size(0, field.most) if field and is_sized else None)
        return _Estimate(type_, 0, size, None, field, is_sized)


def estimate(tree: Node) -> int:
    device = _Estimate(DEVICE, 0, _Size(0, 0), field=_DEVICE)
    return _estimate(tree, {"device": device}).cost


def _estimate(node: Node, scope: Mapping[str, _Estimate]) -> _Estimate:
    match node:
        case Constant(TypeName()):
            found = _Estimate(node.type, 1)
        case Constant(value):
            length = len(value) if isinstance(value, str | bytes) else 1
            found = _Estimate(node.type, 0, _Size(length, length))
        case Name(name) if name == TARGET:
            found = scope[TARGET]
        case Name(name):
            found = replace(scope[name], type=node.type, cost=1)
        case Select(operand, field, only_tests):
            whole = _estimate(operand, scope)
            found = _Estimate(node.type) if only_tests else whole.part(field, node.type)
            is_counted = whole.type.name in ("map", DEVICE.name) and not only_tests
            found = replace(found, cost=whole.cost + is_counted)
        case Aggregate():
            found = _aggregate(node, scope)
        case Comprehension():
            found = _comprehension(node, scope)
        case Call():
            found = _call(node, [_estimate(each, scope) for each in node.operands])
    size = found.known_size
    if found.type.is_scalar and (
        size in (None, _UNKNOWN) or (isinstance(node, Name) and not found.field)
    ):
        size = _ONE
    return replace(found, cost=min(found.cost, UNBOUNDED), known_size=size)


def _aggregate(node: Aggregate, scope: Mapping[str, _Estimate]) -> _Estimate:
    def sizes(parts: Sequence[_Estimate]) -> _Size:
        return reduce(_Size.union, (each.size for each in parts)) if parts else _Size(0, 0)

    keys, values = ([_estimate(it, scope) for it in own or ()] for own in (node.keys, node.values))
    is_list = node.keys is None
    cost = _AGGREGATE_COSTS[node.type.name] + sum(each.cost for each in (*keys, *values))
    entries = _Entries(is_list, _ONE if is_list else sizes(keys), sizes(values))
    return _Estimate(node.type, cost, _Size(len(values), len(values)), entries)


def _comprehension(node: Comprehension, scope: Mapping[str, _Estimate]) -> _Estimate:
    source, initial = _estimate(node.source, scope), _estimate(node.initial, scope)
    shadowed, scope = scope.get(node.accumulator), {**scope, node.accumulator: initial}
    result = _estimate(node.result, scope)
    if node.accumulator == TARGET:
        return result
    cost = source.cost + initial.cost + result.cost
    if node.variables == (UNUSED,):  # `cel.bind`
        if node.result == Name(node.accumulator, type=node.result.type):  # Out of scope by now.
            result = result if result.field else shadowed or _Estimate(node.type)
        return _Estimate(node.type, cost, result.known_size, result.entries)
    entries, unknown = source.entries, Type("dyn")
    key = source.part(_KEYS, unknown, entries.key if entries else None)
    value = source.part(_VALUES, unknown, entries.value if entries else None)
    is_list = entries.is_list if entries else source.type.name == "list"
    if len(node.variables) == 2 and value.field and not value.field.parts and value.is_sized:
        key = replace(key, known_size=value.known_size)  # The server mixes up the two in a domain.
    variables = (key, value) if len(node.variables) == 2 else (value if is_list else key,)
    scope = {**scope, **dict(zip(node.variables, variables, strict=True))}
    step = _estimate(node.step, scope)
    cost += source.size.most * (_estimate(node.condition, scope).cost + step.cost)
    if isinstance(node.initial, Aggregate):
        return _Estimate(node.type, cost, source.size, step.entries)
    return _Estimate(node.type, cost)


def _call(node: Call, operands: Sequence[_Estimate]) -> _Estimate:
    cost = sum(each.cost for each in operands)
    match node.function, operands:
        case "_&&_" | "_||_", _:
            return _Estimate(node.type, cost)
        case "_?_:_", (condition, one, other):
            cost = condition.cost + max(one.cost, other.cost)
            return _Estimate(node.type, cost, one.size.union(other.size), _entries(one, other))
        case "_?._", _:
            return _Estimate(node.type, cost + 1)
        case "dyn", (only,):
            return _Estimate(node.type, cost + 1, only.known_size, only.entries)
        case "_[_]", (whole, _) if whole.type.name != OPTIONAL:
            size = whole.entries.value if whole.entries else None
            return replace(whole.part(_VALUES, node.type, size), cost=cost + 1)
    costs, sizes = zip(*(_overload(node, each, operands) for each in node.overloads), strict=True)
    known = list(filter(None, sizes))
    size = reduce(_Size.union, known) if known else None
    entries = _entries(*operands) if node.function == "_+_" and size else None
    return _Estimate(node.type, cost + max(costs), size, entries)


def _overload(
    node: Call, overload: Overload, operands: Sequence[_Estimate]
) -> tuple[int, _Size | None]:
    """The call's own cost, and the size of its result if that follows from its operands'."""
    first, second, third, *_ = *(each.size for each in operands), _UNKNOWN, _UNKNOWN, _UNKNOWN
    kind, last = (overload.parameters[n].name if operands else "" for n in (0, -1))
    match function := node.function.lstrip("."):
        case "_+_" if kind in ("string", "bytes", "list"):
            both = first.plus(second)
            return 1 if kind == "list" else _scan(both.most), both
        case "_==_" if operands[0].type == operands[1].type and operands[0].type.name in _OPAQUE:
            return 1, None
        case "_==_" if operands[0].type.name == operands[1].type.name == "URL":
            return _scan(second.most if operands[1].known_size else 1), None
        case "_==_" | "_!=_":
            return _scan(min(first.most, second.most)), None
        case "_<_" | "_<=_" | "_>_" | "_>=_" if kind == "string":
            return _scan(min(first.most, second.most)), None
        case "_in_" if last == "list":
            return second.most, None
        case "sets.contains" | "sets.intersects" | "sets.equivalent":
            return (1 + (node.function == "sets.equivalent")) * first.most * second.most + 1, None
        case "startsWith" | "endsWith":
            return _scan(second.most), None
        case "contains":
            return _scan(first.most) * _scan(second.most), None
        case "matches" if node.function == ".matches":
            return _search(first, second), None
        case "find" | "findAll":
            return _search(first, second), _Size(0, first.most)
        case "lowerAscii" | "upperAscii" | "substring" | "trim" | "url":
            return _scan(first.most), first
        case "bytes" if kind == "string":
            return _scan(first.most), _size(first.least, first.most * 4)
        case "string" if kind == "bytes":
            return _scan(first.most), _Size(first.least // 4, first.most)
        case "strings.quote":
            return _scan(first.most), _size(first.least + 2, first.most * 2 + 2)
        case "replace":
            return _scan(first.most, 2), _replaced(first, second, third)
        case "split":
            limit = node.operands[-1] if len(operands) == 3 else None
            count = limit.value if isinstance(limit, Constant) else None
            return _scan(first.most, 2), _Size(
                0, count % 2**64 if isinstance(count, int) else first.most
            )
        case "join":
            joined = _joined(operands[0], second if len(operands) == 2 else _Size(0, 0))
            return _scan(joined.most), joined
        case "slice" | "flatten" | "reverse" | "distinct" | "sort" | "@sortBy" | "lists.range":
            size, factor = _new_list(node, overload, operands)
            return math.ceil(size.most * factor) + 1 + _AGGREGATE_COSTS["list"], size
        case "isSorted" | "sum" | "min" | "max" | "indexOf" | "lastIndexOf" | "includes":
            if (item := operands[0].type.parameter) is None:
                return first.most if function == "includes" else _scan(first.most), None
            return first.most * (1 + _scan(UNBOUNDED) * (item.name in ("string", "bytes"))), None
        case "ip" if kind == "CIDR":
            return 1, None
        case name if name in _PARSERS:
            return _scan(first.most, 1 + (name == "ip.isCanonical")), None
        case "containsIP" | "containsCIDR":
            parsing = _scan(second.most) if last == "string" else 0
            return (4 if function == "containsIP" else 7) + parsing, None
    return 1, None


def _new_list(node: Call, overload: Overload, operands: Sequence[_Estimate]) -> tuple[_Size, float]:
    """The size that the server gives the result, and the cost for each item of that."""

    def literal(position: int, otherwise: int) -> int:
        match node.operands[position]:
            case Constant(int(value)):
                return max(value, 0)
        return otherwise

    size = operands[-1 if node.function == ".@sortBy" else 0].size
    match node.function:
        case "lists.range":
            return _Size(*[literal(0, UNBOUNDED)] * 2), 1
        case ".slice":
            return _Size(*[(literal(2, size.most) - literal(1, 0)) % 2**64] * 2), 1
        case ".flatten" | ".reverse":
            return size, literal(1, UNBOUNDED) if operands[1:] else 1
    has_texts = str(overload.parameters[-1]) in ("list(string)", "list(bytes)")
    return _size(size.least**2, size.most**2), 2 + _PER_CHARACTER * has_texts


_OPAQUE = frozenset(("Quantity", "Semver", "IP", "CIDR"))
_PARSERS = frozenset(
    "format quantity isQuantity semver isSemver ip isIP ip.isCanonical cidr isCIDR".split()  # noqa: SIM905
)


def _size(least: int, most: int) -> _Size:
    return _Size(min(least, UNBOUNDED), min(most, UNBOUNDED))


def _scan(characters: int, times: int = 1) -> int:
    """In floating point, as the server does it: 30 characters cost 4."""
    return math.ceil(characters * (times * _PER_CHARACTER))


def _search(text: _Size, pattern: _Size) -> int:
    return _scan(text.most + 1) * math.ceil(pattern.most * _PER_PATTERN_CHARACTER)


def _entries(one: _Estimate, other: _Estimate) -> _Entries | None:
    if not (one.entries and other.entries):
        return None
    is_list, key, value = one.entries
    return _Entries(is_list, key.union(other.entries.key), value.union(other.entries.value))


def _replaced(text: _Size, old: _Size, new: _Size) -> _Size:
    def length(text: int, old: int, new: int, unchanged: bool) -> int:
        if old == 0:
            return text + (text + 1) * new
        return text if unchanged else math.ceil(text / old) * new

    return _size(
        length(text.least, old.most, new.least, old.most <= new.least),
        length(text.most, old.least, new.most, new.most <= old.least),
    )


def _joined(items: _Estimate, separator: _Size) -> _Size:
    least, most = (max(count - 1, 0) for count in items.size)
    texts = items.size.most * UNBOUNDED if items.type.parameter else 0
    return _size(least * separator.least, texts + most * separator.most)
