"""An expression as a tree, and the types of its parts."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import astuple

OPTIONAL = "optional"
_SCALARS = frozenset(("bool", "int", "uint", "double", "timestamp", "duration"))


class CompileError(Exception):
    """An expression that cannot be run on any device."""


class Type(NamedTuple):
    """A name of one capital letter, perhaps numbered, stands for a type that is yet to be found."""

    name: str
    parameters: tuple["Type", ...] = ()

    def __str__(self) -> str:
        return self.name + f"({', '.join(map(str, self.parameters))})" * bool(self.parameters)

    @property
    def parameter(self) -> "Type | None":
        """A list's items, a map's keys, or an optional's value."""
        return self.parameters[0] if self.parameters else None

    @property
    def is_variable(self) -> bool:
        return self.name.isupper() and not self.name[1:].isalpha()

    @property
    def is_scalar(self) -> bool:
        return self.parameters[0].is_scalar if self.name == OPTIONAL else self.name in _SCALARS


DYN, BOOL = Type("dyn"), Type("bool")


class Overload(NamedTuple):
    """One signature of a function. A method's target is its first parameter."""

    parameters: tuple[Type, ...]
    result: Type
    body: Callable[..., Any]

    def takes(self, *names: str) -> bool:
        return tuple(each.name for each in self.parameters) == names


class _Typed(Struct, frozen=True, kw_only=True):
    type: Type = DYN


class Constant(_Typed, frozen=True):
    """A literal."""

    value: object


class Name(_Typed, frozen=True):
    """A variable."""

    name: str


class Select(_Typed, frozen=True):
    """`operand.field`, or `has(operand.field)`."""

    operand: "Node"
    field: str
    only_tests: bool = False


class Call(_Typed, frozen=True):
    """A call of a function, a method or an operator."""

    function: str
    """A method's starts with a dot, and its target is the first operand."""
    operands: tuple["Node", ...]
    overloads: tuple[Overload, ...] = ()
    """Those that its operands' types allow."""


class Aggregate(_Typed, frozen=True):
    """A list or a map, written out."""

    keys: tuple["Node", ...] | None
    """None for a list."""
    values: tuple["Node", ...] = ()
    optional: frozenset[int] = frozenset()
    """The positions marked `?`, which are left out if they have no value."""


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


def children(node: Node) -> Iterator[Node]:
    for value in astuple(node):
        parts = value if isinstance(value, tuple) else (value,)
        yield from (each for each in parts if isinstance(each, Node))


def levels(tree: Node) -> Iterator[list[Node]]:
    """From the root down, without recursion."""
    level = [tree]
    while level:
        yield level
        level = [child for node in level for child in children(node)]
