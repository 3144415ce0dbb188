"""A CEL expression as a tree. The engine gives it only in the protocol buffers of `cel.expr`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from berth.model import wire

_PRIMITIVES = ("dyn", "bool", "int", "uint", "double", "string", "bytes")
_WELL_KNOWN = ("dyn", "dyn", "timestamp", "duration")
_SCALARS = frozenset(("bool", "int", "uint", "double", "timestamp", "duration"))
OPTIONAL = "optional_type"


class Type(NamedTuple):
    name: str
    parameter: "Type | None" = None
    """A list's items, a map's keys, or an optional's value."""

    @property
    def is_scalar(self) -> bool:
        if self.name == OPTIONAL and self.parameter:
            return self.parameter.is_scalar
        return self.name in _SCALARS


@dataclass(frozen=True)
class Constant:
    type: Type
    value: str | bytes | int | None
    """None for all but strings, bytes and `int`s, which are read as unsigned."""


@dataclass(frozen=True)
class Name:
    type: Type
    path: tuple[str, ...]


@dataclass(frozen=True)
class Select:
    type: Type
    operand: "Node"
    field: str
    only_tests: bool


@dataclass(frozen=True)
class Call:
    type: Type
    function: str
    operands: tuple["Node", ...]
    """A method's target is the first."""
    overloads: tuple[str, ...]


@dataclass(frozen=True)
class Aggregate:
    """A list or a map, written out."""

    type: Type
    keys: tuple["Node", ...]
    values: tuple["Node", ...]


@dataclass(frozen=True)
class Comprehension:
    """What every macro becomes, `cel.bind` too."""

    type: Type
    variables: tuple[str, ...]
    source: "Node"
    accumulator: str
    initial: "Node"
    condition: "Node"
    step: "Node"
    result: "Node"


Node = Constant | Name | Select | Call | Aggregate | Comprehension


def read_tree(serialized: bytes) -> Node:
    """From what `Expression.serialize` gives. In one that was only parsed, every type is `dyn`."""
    packed = wire.fields(serialized)
    body = _message(packed[2])
    if wire.text(packed[1]).endswith(".ParsedExpr"):
        return _Reader(_message([])).node(body[2])
    return _Reader(body).node(body[4])


def walk(node: Node) -> Iterator[Node]:
    yield node
    for value in vars(node).values():
        for part in value if isinstance(value, tuple) else (value,):
            if isinstance(part, Node):
                yield from walk(part)


class _Reader:
    def __init__(self, checked: wire.Message) -> None:
        self._references, self._types = (
            {_number(entry[1]): entry[2] for entry in map(wire.fields, checked[field])}
            for field in (2, 3)
        )

    def node(self, occurrences: list[bytes]) -> Node:
        expression = _message(occurrences)
        identifier = _number(expression[2])
        type_ = _type(self._types.get(identifier, []))
        kind = next(field for field in range(3, 10) if expression[field])
        own = _message(expression[kind])
        match kind:
            case 3:
                return Constant(type_, _constant(own))
            case 4:
                return Name(type_, tuple(wire.text(own[1]).split(".")))
            case 5:
                return Select(type_, self.node(own[1]), wire.text(own[2]), bool(_number(own[3])))
            case 6:
                overloads = _message(self._references.get(identifier, []))[3]
                names = tuple(each.decode() for each in overloads)
                return Call(type_, wire.text(own[2]), self._nodes(own[1] + own[3]), names)
            case 7:
                return Aggregate(type_, (), self._nodes(own[1]))
            case 8:
                entries = list(map(wire.fields, own[2]))
                keys, values = ([part for each in entries for part in each[n]] for n in (3, 4))
                return Aggregate(type_, self._nodes(keys), self._nodes(values))
        variables = tuple(filter(None, (wire.text(own[1]), wire.text(own[8]))))
        source, *loop = (self.node(own[field]) for field in (2, 4, 5, 6, 7))
        return Comprehension(type_, variables, source, wire.text(own[3]), *loop)

    def _nodes(self, occurrences: Sequence[bytes]) -> tuple[Node, ...]:
        return tuple(self.node([each]) for each in occurrences)


def _message(occurrences: list[bytes]) -> wire.Message:
    return wire.fields(b"".join(occurrences))


def _number(occurrences: list[bytes]) -> int:
    return wire.numbers(occurrences)[-1] if occurrences else 0


def _constant(constant: wire.Message) -> str | bytes | int | None:
    if constant[6]:
        return constant[6][-1].decode(errors="replace")
    if constant[7]:
        return constant[7][-1]
    return _number(constant[3]) if constant[3] else None


def _type(occurrences: list[bytes]) -> Type:
    type_ = _message(occurrences)
    if type_[6] or type_[7]:
        return Type("list" if type_[6] else "map", _type(_message(type_[6] or type_[7])[1]))
    if type_[14]:
        abstract = _message(type_[14])
        return Type(wire.text(abstract[1]), _type(abstract[2][:1]) if abstract[2] else None)
    return Type(_PRIMITIVES[_number(type_[3])] if type_[3] else _WELL_KNOWN[_number(type_[5])])
