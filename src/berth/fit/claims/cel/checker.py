"""Giving each part of an expression its type, and refusing what an API server would."""

from collections import ChainMap
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from itertools import count

from msgspec.structs import replace

from berth.fit.claims.cel.library import functions, types
from berth.fit.claims.cel.tree import (
    BOOL,
    DYN,
    OPTIONAL,
    Aggregate,
    Call,
    CompileError,
    Comprehension,
    Constant,
    Name,
    Node,
    Overload,
    Select,
    Type,
)
from berth.fit.claims.cel.values import TYPE_NAMES, TypeName, mismatch

DEVICE = Type("Device")
FIELDS = dict(
    zip(
        ("driver", "allowMultipleAllocations", "attributes", "capacity"),
        types("string, bool, map(string, map(string, dyn)), map(string, map(string, Quantity))"),
        strict=True,
    )
)

_MOST_TYPE_PARTS = 256
_NAMED_TYPES = (
    "bool",
    "int",
    "uint",
    "double",
    "string",
    "bytes",
    "list",
    "map",
    "null_type",
    "type",
)
_NOT_NULLABLE = frozenset(_NAMED_TYPES) - {"null_type"}
_PARSED_AT_ONCE = ("duration", "timestamp", "matches", ".matches", ".find", ".findAll")
"""A literal as their last string is refused when the expression is compiled."""

Scope = Mapping[str, Type]


def check(tree: Node) -> Node:
    checked, _ = _Checker().typed(tree, {"device": DEVICE})
    return checked


class _Checker:
    def __init__(self) -> None:
        self._found: dict[str, Type] = {}
        """By type variable."""
        self._serial = count()

    def typed(self, node: Node, scope: Scope, is_mixed: bool = False) -> tuple[Node, Type]:
        """The type may have variables that later parts settle. In the node they are `dyn`."""
        match node:
            case Constant(value):
                found = Type(TYPE_NAMES[type(value)])
            case Name(name) if name in scope:
                found = scope[name]
            case Name(name) if name in _NAMED_TYPES:
                node, found = Constant(TypeName(name)), Type("type")
            case Name(name):
                raise CompileError(f"there is no variable {name}")
            case Select(operand, field, only_tests):
                operand, whole = self.typed(operand, scope)
                node, found = replace(node, operand=operand), self._field(whole, field)
                found = BOOL if only_tests else found
            case Aggregate():
                node, found = self._aggregate(node, scope, is_mixed)
            case Comprehension():
                node, found = self._comprehension(node, scope)
            case Call():
                node, found = self._call(node, scope)
        return replace(node, type=self._settled(found, DYN)), self._settled(found)

    def _settled(self, written: Type, unknown: Type | None = None) -> Type:
        parts = count()

        def settled(each: Type) -> Type:
            if next(parts) > _MOST_TYPE_PARTS:
                raise CompileError(f"it makes a type of more than {_MOST_TYPE_PARTS} parts")
            if each.is_variable:
                return (
                    settled(self._found[each.name]) if each.name in self._found else unknown or each
                )
            return Type(each.name, tuple(map(settled, each.parameters)))

        return settled(written)

    def _variable(self) -> Type:
        return Type(f"T{next(self._serial)}")

    def _field(self, whole: Type, field: str) -> Type:
        if whole.name == OPTIONAL:
            return Type(OPTIONAL, (self._field(whole.parameters[0], field),))
        if whole.name == "map":
            return whole.parameters[1]
        if whole == DEVICE and field in FIELDS:
            return FIELDS[field]
        if whole == DYN or whole.is_variable:
            return DYN
        raise CompileError(f"a {whole} has no field {field}")

    def _aggregate(self, node: Aggregate, scope: Scope, is_mixed: bool) -> tuple[Node, Type]:
        def items(parts: Sequence[Node], optional: frozenset[int]) -> tuple[tuple[Node, ...], Type]:
            checked, common = [], self._variable()
            for position, part in enumerate(parts):
                part, own = self.typed(part, scope, is_mixed)
                if position in optional and own != DYN:
                    if own.name != OPTIONAL:
                        raise CompileError(f"an item with ? must be an optional, not a {own}")
                    own = own.parameters[0]
                if not (agrees := self._assigns([common], [own])) and not is_mixed:
                    raise CompileError(f"it lists a {own} beside a {self._settled(common)}")
                if not agrees or self._settled(own) != self._settled(common):
                    common = DYN
                checked.append(part)
            return tuple(checked), common

        values, value = items(node.values, node.optional)
        if node.keys is None:
            return replace(node, values=values), Type("list", (value,))
        keys, key = items(node.keys, frozenset())
        return replace(node, keys=keys, values=values), Type("map", (key, value))

    def _comprehension(self, node: Comprehension, scope: Scope) -> tuple[Node, Type]:
        source, whole = self.typed(node.source, scope)
        initial, so_far = self.typed(node.initial, scope)
        if whole.name == "list":
            variables = (Type("int"), *whole.parameters)[-len(node.variables) :]
        elif whole.name == "map":
            variables = whole.parameters
        elif whole == DYN or whole.is_variable:
            variables = DYN, DYN
        else:
            raise CompileError(f"a macro cannot go through a {whole}")
        scope = {**scope, node.accumulator: so_far}
        inner = {**scope, **dict(zip(node.variables, variables, strict=False))}
        (condition, _), (step, next_) = (
            self.typed(it, inner) for it in (node.condition, node.step)
        )
        self._assigns([so_far], [next_])
        result, found = self.typed(node.result, scope)
        parts = initial, condition, step, result
        return Comprehension(node.variables, source, node.accumulator, *parts), found

    def _call(self, node: Call, scope: Scope) -> tuple[Node, Type]:
        function, written = node.function, node.operands
        match written:
            case Name(package), *rest if function[0] == "." and package + function in functions():
                function, written = package + function, tuple(rest)
            case Name("format"), *_ if function[0] == "." and "format" not in scope:
                raise CompileError("Berth does not have Kubernetes' format library")
        checked = [self.typed(each, scope, function == ".format") for each in written]
        operands, given = tuple(each for each, _ in checked), [own for _, own in checked]
        if function == "_?._" and isinstance(field := operands[1], Constant):
            whole = given[0].parameters[0] if given[0].name == OPTIONAL else given[0]
            return Call(function, operands), Type(OPTIONAL, (self._field(whole, str(field.value)),))
        if function not in functions():
            raise CompileError(f"there is no function {function.lstrip('.')}")
        if not (allowed := list(self._overloads(function, given))):
            raise CompileError(mismatch(function, [str(self._settled(it, DYN)) for it in given]))
        call = Call(function, operands, tuple(each for each, _ in allowed))
        if function in _PARSED_AT_ONCE:
            _parse_literal(call)
        results = {result for _, result in allowed}
        return call, results.pop() if len(results) == 1 else DYN

    def _overloads(self, function: str, given: list[Type]) -> Iterator[tuple[Overload, Type]]:
        suffix = str(next(self._serial))

        def fresh(each: Type) -> Type:
            return Type(each.name + suffix * each.is_variable, tuple(map(fresh, each.parameters)))

        for overload in functions()[function]:
            wanted, suffix = overload.parameters, str(next(self._serial))
            if len(wanted) == len(given) and self._assigns(given, list(map(fresh, wanted))):
                yield overload, self._settled(fresh(overload.result))

    def _assigns(self, some: Sequence[Type], others: Sequence[Type]) -> bool:
        """Whether they agree pair by pair. Only then is what that shows of variables kept."""
        found: ChainMap[str, Type] = ChainMap({}, self._found)
        if agree := all(_agree(one, other, found) for one, other in zip(some, others, strict=True)):
            self._found |= found.maps[0]
        return agree


def _agree(one: Type, other: Type, found: MutableMapping[str, Type]) -> bool:
    if one == other:
        return True
    if one.is_variable or other.is_variable:
        variable, value = (other, one) if other.is_variable else (one, other)
        if known := found.get(variable.name):
            if not _agree(value, known, found):
                return False
            value = DYN if value == DYN else known
        elif value.name in found:
            return _agree(found[value.name], variable, found)
        elif _mentions(value, variable, found):
            return False
        found[variable.name] = value
        return True
    if DYN in (one, other):
        return True
    if "null_type" in (one.name, other.name):
        return _NOT_NULLABLE.isdisjoint((one.name, other.name))
    pairs = zip(one.parameters, other.parameters, strict=True)
    return one.name == other.name and all(_agree(a, b, found) for a, b in pairs)


def _mentions(value: Type, variable: Type, found: Mapping[str, Type]) -> bool:
    inside = (found[value.name],) if value.name in found else value.parameters
    return value == variable or any(_mentions(each, variable, found) for each in inside)


def _parse_literal(call: Call) -> None:
    literal, [*_, overload] = call.operands[min(1, len(call.operands) - 1)], call.overloads
    if isinstance(literal, Constant) and isinstance(literal.value, str):
        try:
            overload.body(*[""] * (len(call.operands) > 1), literal.value)
        except ValueError as error:
            raise CompileError(f"{call.function.lstrip('.')}: {error}") from None
