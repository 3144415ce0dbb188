"""Running a checked expression. Its tree becomes closures once, and they run for each device."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from berth.fit.claims.cel.extensions import MOST_ITERATIONS
from berth.fit.claims.cel.macros import GOES_ON, UNUSED
from berth.fit.claims.cel.standard import find, index
from berth.fit.claims.cel.tree import (
    Aggregate,
    Call,
    Comprehension,
    Constant,
    Name,
    Node,
    Select,
    levels,
)
from berth.fit.claims.cel.values import TYPE_NAMES, Optional, no_overload

MOST_STEPS = 1_000_000
"""Parts evaluated within loops. Kubernetes' cost leaves out literals and `&&`."""


class OverBudget(Exception):
    """It ends the evaluation, whatever stands around it."""


@dataclass(slots=True)
class _Budget:
    iterations: int = MOST_ITERATIONS
    steps: int = MOST_STEPS


Scope = dict[str, Any]
"""A variable whose evaluation failed holds the error, which counts only where it is read."""
Program = Callable[[Scope], Any]
_BUDGET = "@budget"


def program(tree: Node) -> Callable[[dict[str, Any]], Any]:
    """It takes the device, and may raise `ValueError` or `OverBudget`."""
    run = _program(tree)
    return lambda device: run({"device": device, _BUDGET: _Budget()})


def _program(node: Node) -> Program:
    match node:
        case Constant(value):
            return lambda _: value
        case Name(name):
            return lambda scope: _unless_error(scope[name])
        case Select(operand, field, only_tests):
            whole = _program(operand)
            if only_tests:
                return lambda scope: bool(find(whole(scope), field).values)
            return lambda scope: index(whole(scope), field)
        case Aggregate():
            return _aggregate(node)
        case Comprehension():
            return _comprehension(node)
        case Call():
            return _call(node, list(map(_program, node.operands)))


def _unless_error(value: Any) -> Any:
    if isinstance(value, ValueError):
        raise value.with_traceback(None)
    return value


def _or_error(run: Program, scope: Scope) -> Any:
    try:
        return run(scope)
    except ValueError as error:
        return error


def _aggregate(node: Aggregate) -> Program:
    keys, values = (list(map(_program, each)) for each in (node.keys or (), node.values))

    def items(scope: Scope) -> Iterable[tuple[int, Any]]:
        for position, run in enumerate(values):
            value = run(scope)
            if position not in node.optional:
                yield position, value
            elif isinstance(value, Optional):
                yield from ((position, each) for each in value.values)
            else:
                raise no_overload("?", [value])

    def key(position: int, scope: Scope) -> Any:
        if not isinstance(found := keys[position](scope), int | float | str):
            raise ValueError(f"a {TYPE_NAMES[type(found)]} cannot be a key")
        return found

    if node.keys is None:
        return lambda scope: [value for _, value in items(scope)]
    return lambda scope: {key(position, scope): value for position, value in items(scope)}


def _comprehension(node: Comprehension) -> Program:
    initial, result, name = _program(node.initial), _program(node.result), node.accumulator
    if node.variables == (UNUSED,):
        return lambda scope: result(scope | {name: _or_error(initial, scope)})
    source, condition, step = map(_program, (node.source, node.condition, node.step))
    steps = sum(map(len, levels(node.step)))

    def run(outer: Scope) -> Any:
        whole, budget = source(outer), outer[_BUDGET]
        scope = outer | {name: initial(outer)}
        if isinstance(whole, dict):
            entries: Iterable[tuple[Any, ...]] = whole.items()
        elif isinstance(whole, list):
            entries = enumerate(whole) if len(node.variables) == 2 else zip(whole, strict=True)
        else:
            raise no_overload("a macro", [whole])
        for entry in entries:
            scope.update(zip(node.variables, entry, strict=False))
            if not condition(scope):
                break
            budget.iterations, budget.steps = budget.iterations - 1, budget.steps - steps
            if budget.iterations < 0 or budget.steps < 0:
                limits = f"{MOST_ITERATIONS:,} iterations or {MOST_STEPS:,} steps"
                raise OverBudget(f"it passes the budget of {limits}")
            scope[name] = _or_error(step, scope)
        return result(scope)

    return run


def _call(node: Call, operands: list[Program]) -> Program:
    match node.function, operands:
        case "_&&_" | "_||_", [one, other]:
            return _logical(node.function, one, other)
        case "_?_:_", [test, one, other]:
            return lambda scope: (one if _boolean("?:", test(scope)) else other)(scope)
        case function, [test] if function == GOES_ON:
            return lambda scope: _or_error(test, scope) is not False
        case "_?._" | "_[?_]", [whole, key]:
            return lambda scope: find(whole(scope), key(scope))
        case "_[_]", [whole, key]:
            return lambda scope: index(whole(scope), key(scope))
        case ".or" | ".orValue", [first, other]:
            return _first_with_value(node.function, first, other)
    bodies: dict[tuple[type, ...], Callable[..., Any]] = {}

    def run(scope: Scope) -> Any:
        values = [operand(scope) for operand in operands]
        if (body := bodies.get(kinds := tuple(map(type, values)))) is None:
            body = bodies[kinds] = _body(node, values)
        return body(*values)

    return run


def _body(node: Call, values: list[Any]) -> Callable[..., Any]:
    names = [TYPE_NAMES[type(each)] for each in values]
    for overload in node.overloads:
        pairs = zip(overload.parameters, names, strict=True)
        if all(wanted.is_variable or wanted.name in (name, "dyn") for wanted, name in pairs):
            return overload.body
    raise no_overload(node.function, values)


def _boolean(function: str, value: Any) -> bool:
    if not isinstance(_unless_error(value), bool):
        raise no_overload(function, [value])
    return bool(value)


def _logical(function: str, one: Program, other: Program) -> Program:
    decisive = function == "_||_"

    def run(scope: Scope) -> Any:
        if (first := _or_error(one, scope)) is decisive:
            return decisive
        if (second := _or_error(other, scope)) is decisive:
            return decisive
        _boolean(function, first)
        return _boolean(function, second)

    return run


def _first_with_value(function: str, first: Program, other: Program) -> Program:
    def run(scope: Scope) -> Any:
        if not isinstance(found := first(scope), Optional):
            raise no_overload(function, [found])
        if not found.values:
            return other(scope)
        return found if function == ".or" else found.values[0]

    return run
