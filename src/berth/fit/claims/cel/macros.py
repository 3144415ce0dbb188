"""Macros, expanded as Kubernetes expands them, since its cost counts the expansion."""

from collections.abc import Sequence

from berth.fit.claims.cel.tree import (
    Aggregate,
    Call,
    CompileError,
    Comprehension,
    Constant,
    Name,
    Node,
    Select,
)

UNUSED, TARGET, GOES_ON = "#unused", "@target", "@not_strictly_false"
"""Kubernetes writes the target of an `optMap` out twice. Here it is bound to `TARGET`."""

_SO_FAR, _UNSORTED = Name("@result"), Name("@unsorted")
_TRUE, _FALSE, _ONE = Constant(True), Constant(False), Constant(1)


def expanded(function: str, operands: Sequence[Node]) -> Node:
    """The call itself, if it is no macro."""
    match function, operands:
        case "has", [Select(operand, field, False)]:
            return Select(operand, field, True)
        case "has", [_]:
            raise CompileError("has() needs a field, as in has(a.b)")
        case ".bind", [Name("cel"), name, value, result]:
            return _bind(_variable(name), value, result)
        case ".optMap" | ".optFlatMap", [target, name, result]:
            own = (Name(TARGET),)
            found = _bind(_variable(name), Call(".value", own), result)
            found = Call("optional.of", (found,)) if function == ".optMap" else found
            choice = Call(".hasValue", own), found, Call("optional.none", ())
            return _bind(TARGET, target, Call("_?_:_", choice))
        case ".sortBy", [target, name, key]:
            keys = expanded(".map", [_UNSORTED, name, key])
            return _bind(_UNSORTED.name, target, Call(".@sortBy", (_UNSORTED, keys)))
        case ".all" | ".exists" | ".exists_one" | ".existsOne", [source, *names, test] if len(
            names
        ) in (1, 2):
            return _quantifier(function, source, names, test)
        case ".filter", [source, name, test]:
            return _collection(".map", source, [name], [test], name)
        case ".map", [source, name, *tests, item] if len(tests) < 2:
            return _collection(function, source, [name], tests, item)
        case ".transformList" | ".transformMap" | ".transformMapEntry", [
            source,
            key,
            value,
            *tests,
            item,
        ] if len(tests) < 2:
            return _collection(function, source, [key, value], tests, item)
    return Call(function, tuple(operands))


def _variable(name: Node) -> str:
    if not isinstance(name, Name):
        raise CompileError("a macro's variable must be a simple name")
    return name.name


def _bind(name: str, value: Node, result: Node) -> Node:
    return Comprehension((UNUSED,), Aggregate(None), name, value, _FALSE, Name(name), result)


def _loop(source: Node, names: Sequence[Node], *parts: Node) -> Node:
    variables = tuple(map(_variable, names))
    if len(set(variables)) < len(variables):
        raise CompileError(f"a macro has the variable {variables[0]} twice")
    return Comprehension(variables, source, _SO_FAR.name, *parts)


def _quantifier(function: str, source: Node, names: Sequence[Node], test: Node) -> Node:
    if function == ".all":
        step = Call("_&&_", (_SO_FAR, test))
        return _loop(source, names, _TRUE, Call(GOES_ON, (_SO_FAR,)), step, _SO_FAR)
    if function == ".exists":
        goes_on = Call(GOES_ON, (Call("!_", (_SO_FAR,)),))
        return _loop(source, names, _FALSE, goes_on, Call("_||_", (_SO_FAR, test)), _SO_FAR)
    step = Call("_?_:_", (test, Call("_+_", (_SO_FAR, _ONE)), _SO_FAR))
    return _loop(source, names, Constant(0), _TRUE, step, Call("_==_", (_SO_FAR, _ONE)))


def _collection(
    function: str, source: Node, names: Sequence[Node], tests: Sequence[Node], item: Node
) -> Node:
    if function in (".map", ".transformList"):
        initial, step = Aggregate(None), Call("_+_", (_SO_FAR, Aggregate(None, (item,))))
    else:
        key = names[:1] if function == ".transformMap" else ()
        initial, step = Aggregate(()), Call("@mapInsert", (_SO_FAR, *key, item))
    for test in tests:
        step = Call("_?_:_", (test, step, _SO_FAR))
    return _loop(source, names, initial, _TRUE, step, _SO_FAR)
