"""What expressions evaluate to. Lists, maps and most scalars are Python's own."""

from collections.abc import Iterable
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Interface, IPv6Address, IPv6Interface
from typing import Any

from berth.fit.claims.cel.tree import OPTIONAL


class EvaluationError(ValueError):
    """Only `&&` and `||` go on after one, if their other side decides."""


class Uint(int):
    """An unsigned integer."""


@dataclass(frozen=True, order=True)
class Duration:
    """A length of time."""

    nanos: int


@dataclass(frozen=True, order=True)
class Timestamp:
    """A time, from the Unix epoch."""

    nanos: int


@dataclass(frozen=True)
class Optional:
    """A value, or the lack of one."""

    values: tuple[Any, ...] = ()


@dataclass(frozen=True)
class TypeName:
    """What `type()` gives."""

    name: str


@dataclass(frozen=True, order=True)
class Quantity:
    """An amount of a resource."""

    millis: int


@dataclass(frozen=True, order=True)
class Semver:
    """A semantic version. Its build metadata counts in no comparison."""

    precedence: tuple[Any, ...]


@dataclass(frozen=True)
class Url:
    """An absolute URL or path."""

    text: str


class Domains(dict[str, dict[str, Any]]):
    """A device's attributes or capacities. Any domain can be read, but only some are `in` it."""

    def __missing__(self, key: str) -> dict[str, Any]:
        return {}


TYPE_NAMES: dict[type, str] = {
    bool: "bool",
    int: "int",
    Uint: "uint",
    float: "double",
    str: "string",
    bytes: "bytes",
    type(None): "null_type",
    list: "list",
    **dict.fromkeys((dict, Domains), "map"),
    Duration: "duration",
    Timestamp: "timestamp",
    Optional: OPTIONAL,
    TypeName: "type",
    Quantity: "Quantity",
    Semver: "Semver",
    Url: "URL",
    **dict.fromkeys((IPv4Address, IPv6Address), "IP"),
    **dict.fromkeys((IPv4Interface, IPv6Interface), "CIDR"),
}
NUMBERS = (int, Uint, float)


def equal(one: Any, other: Any) -> bool:
    """Numbers of different types may be equal, but no `bool` equals a number."""
    kind = TYPE_NAMES[type(one)]
    if kind != TYPE_NAMES[type(other)]:
        if kind in ("Quantity", "Semver", "IP", "CIDR", "URL"):
            raise no_overload("==", (one, other))
        return type(one) in NUMBERS and type(other) in NUMBERS and one == other
    if kind == OPTIONAL:
        return equal(list(one.values), list(other.values))
    if kind == "list":
        return len(one) == len(other) and all(map(equal, one, other))
    if kind == "map":
        return one.keys() == other.keys() and all(equal(one[key], other[key]) for key in one)
    return bool(one == other)


def contains(items: Iterable[Any], wanted: Any) -> bool:
    return any(equal(wanted, each) for each in items)


def no_overload(function: str, operands: Iterable[object]) -> EvaluationError:
    return EvaluationError(mismatch(function, [TYPE_NAMES[type(each)] for each in operands]))


def mismatch(function: str, types: list[str]) -> str:
    message = f"{function.strip('_.@')} does not apply to ({', '.join(types)})"
    if function.startswith("_") and {"Quantity", "Semver"}.intersection(types):
        message += "; compare a quantity or a version with compareTo()"
    return message
