"""A CEL expression as a tree. The engine gives it only in the protocol buffers of `cel.expr`."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import astuple

from berth.model.protobuf import CEL, Message

_PRIMITIVES = ("dyn", "bool", "int", "uint", "double", "string", "bytes")
_WELL_KNOWN = ("dyn", "dyn", "timestamp", "duration")
_SCALARS = frozenset(("bool", "int", "uint", "double", "timestamp", "duration"))
OPTIONAL = "optional_type"


class Type(NamedTuple):
    """The type that the checker gave an expression."""

    name: str
    parameter: "Type | None" = None
    """A list's items, a map's keys, or an optional's value."""

    @property
    def is_scalar(self) -> bool:
        if self.name == OPTIONAL and self.parameter:
            return self.parameter.is_scalar
        return self.name in _SCALARS


class _Typed(Struct, frozen=True):
    type: Type


class Constant(_Typed, frozen=True):
    """A literal."""

    value: str | bytes | int | None
    """None for all but strings, bytes and `int`s, which are read as unsigned."""


class Name(_Typed, frozen=True):
    """A variable, with the fields that the checker took as part of its name."""

    path: tuple[str, ...]


class Select(_Typed, frozen=True):
    """`operand.field`, or `has(operand.field)`."""

    operand: "Node"
    field: str
    only_tests: bool


class Call(_Typed, frozen=True):
    """A call of a function, a method or an operator."""

    function: str
    operands: tuple["Node", ...]
    """A method's target is the first."""
    overloads: tuple[str, ...]


class Aggregate(_Typed, frozen=True):
    """A list or a map, written out."""

    keys: tuple["Node", ...]
    values: tuple["Node", ...]


class Comprehension(_Typed, frozen=True):
    """What every macro becomes, `cel.bind` too."""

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
    packed = CEL.decode("Any", serialized)
    if packed.type_url.endswith(".ParsedExpr"):
        return _Reader((), ()).node(CEL.decode("ParsedExpr", packed.value).expr)
    checked = CEL.decode("CheckedExpr", packed.value)
    return _Reader(checked.reference_map, checked.type_map).node(checked.expr)


def walk(node: Node) -> Iterator[Node]:
    yield node
    for value in astuple(node):
        for part in value if isinstance(value, tuple) else (value,):
            if isinstance(part, Node):
                yield from walk(part)


class _Reader:
    def __init__(self, references: Iterable[Message], types: Iterable[Message]) -> None:
        self._references = {each.key: each.value for each in references}
        self._types = {each.key: each.value for each in types}

    def node(self, data: bytes) -> Node:
        expression = CEL.decode("Expr", data)
        type_ = _type(self._types.get(expression.id, b""))
        kind, own = expression.ListFields()[-1]  # The only other is `id`, which comes first.
        match kind.name:
            case "const_expr":
                return Constant(type_, _constant(own))
            case "ident_expr":
                return Name(type_, tuple(own.name.split(".")))
            case "select_expr":
                return Select(type_, self.node(own.operand), own.field, own.test_only)
            case "call_expr":
                reference = CEL.decode("Reference", self._references.get(expression.id, b""))
                operands = self._nodes([own.target, *own.args])
                return Call(type_, own.function, operands, tuple(reference.overload_id))
            case "list_expr":
                return Aggregate(type_, (), self._nodes(own.elements))
            case "struct_expr":
                keys = self._nodes(each.map_key for each in own.entries)
                return Aggregate(type_, keys, self._nodes(each.value for each in own.entries))
        variables = tuple(filter(None, (own.iter_var, own.iter_var2)))
        loop = self._nodes([own.accu_init, own.loop_condition, own.loop_step, own.result])
        return Comprehension(type_, variables, self.node(own.iter_range), own.accu_var, *loop)

    def _nodes(self, parts: Iterable[bytes]) -> tuple[Node, ...]:
        """An empty part is one that is not set, such as a function's target."""
        return tuple(self.node(each) for each in parts if each)


def _constant(constant: Message) -> str | bytes | int | None:
    if constant.HasField("string_value"):
        return str(constant.string_value, errors="replace")
    return next((value for _, value in constant.ListFields()), None)


def _type(data: bytes) -> Type:
    type_ = CEL.decode("Type", data)
    if type_.HasField("list_type"):
        return Type("list", _type(type_.list_type.elem_type))
    if type_.HasField("map_type"):
        return Type("map", _type(type_.map_type.key_type))
    if type_.HasField("abstract_type"):
        parameters = type_.abstract_type.parameter_types
        return Type(type_.abstract_type.name, _type(parameters[0]) if parameters else None)
    return Type(_PRIMITIVES[type_.primitive] if type_.primitive else _WELL_KNOWN[type_.well_known])
