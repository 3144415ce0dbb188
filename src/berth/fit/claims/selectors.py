"""Device selectors in CEL. Import this only when one is to be evaluated: the engine is large."""

import json
import re
from collections.abc import Sequence
from functools import cache, lru_cache, partial
from typing import Any

from cel_expr_python import cel  # type: ignore[import-untyped]
from google.protobuf.descriptor_pool import DescriptorPool

from berth.fit.claims import cel_cost, cel_functions, cel_memory
from berth.fit.claims.cel_tree import Node, read_tree
from berth.model.devices import Attribute, Capacity, Device, qualified
from berth.model.frozen import EMPTY, FrozenMap

_EXTENSIONS = ("bindings", "optional", "sets", "strings", "two-var-comprehensions")
_ON_BYTES = {
    "_<_": "less_bytes",
    "_<=_": "less_equals_bytes",
    "_>_": "greater_bytes",
    "_>=_": "greater_equals_bytes",
    "_+_": "add_bytes",
}
"""Quantities and versions are evaluated as bytes, which must not make these apply to them."""
_TEXT_OR_LOOKUP = re.compile(
    r"""(?P<quote>["'])(?P<text>(?:\\.|(?!(?P=quote))[^\\\n])*+)(?P=quote)?"""
    r"|(?P<lookup>\bdevice\s*\.\s*(?:attributes|capacity))(?=\s*\[)"
)
_FIELD_TEST = re.compile(r"(\bhas\s*\(\s*device\s*\.\s*)\w(?=\w*\s*\))")
_FORMAT_CALL = re.compile(r"(?<![\w.])format\s*\.\s*\w+\s*\(")
_BY_NAME = partial(cel.Type.Map, cel.Type.STRING)
_PADDED = "OrEmpty"
_NO_KEY = re.compile(r'no such key: "(.*)"')
_MOST_MISSED = 32
_TOO_LARGE = f"it could build more than {cel_memory.MOST_MIB} MiB of strings and lists"
_STATUS = re.compile(r"^[A-Z_]+: (ERROR: <input>:)?| \[[A-Z_]+\]$| \(in container ''\)")


class BadSelector(Exception):
    """An expression that does not compile."""


class Selector:
    """Indexing by an unknown domain gives an empty map, though `in` denies that it is there. So
    an index reads a second map, which is padded with every string in the expression. A domain
    that is computed, or reached through a variable, is added once it has been missed."""

    def __init__(self, expression: str) -> None:
        self._domains = {each["text"] for each in _TEXT_OR_LOOKUP.finditer(expression)} - {None}
        self._reads_attributes = "attributes" in expression
        self._reads_capacity = "capacity" in expression
        padded = _TEXT_OR_LOOKUP.sub(lambda m: m[0] + _PADDED if m["lookup"] else m[0], expression)
        try:
            checked = _check(expression)
            self._program = _evaluator().compile(padded)
        except RuntimeError as error:
            if _FORMAT_CALL.search(_TEXT_OR_LOOKUP.sub("", expression)):
                raise BadSelector("Berth does not have Kubernetes' format library") from None
            raise BadSelector(_plain(str(error))) from None
        if not cel_functions.is_safe(self._program):
            raise BadSelector("Berth cannot evaluate optionals and list functions together")
        if (result := checked.return_type()) not in (cel.Type.BOOL, cel.Type.DYN):
            raise BadSelector(f"it gives {result.name().lower()}, not true or false")
        self._tree = read_tree(checked.serialize())
        _check_cost(self._tree)

    def judge(self, driver: str, device: Device) -> bool | str:
        """The verdict, or the error as text. Devices alike in what it reads share one answer."""
        attributes = device.attributes if self._reads_attributes else EMPTY
        capacity = device.capacity if self._reads_capacity else EMPTY
        return _judge(self, driver, attributes, capacity, device.shareable)

    def can_afford(self, longest: int) -> bool:
        """Whether it may run on a device with a name or an attribute of that length."""
        return longest <= cel_memory.LONGEST_TEXT or _fits_memory(self._tree, longest)

    def evaluate(self, device: dict[str, Any]) -> bool | str:
        missed: set[str] = set()
        while isinstance(verdict := self._run(device, missed), str):
            key = _NO_KEY.fullmatch(verdict)
            if not key or key[1] in missed or len(missed) == _MOST_MISSED:
                break
            missed.add(key[1])
        return verdict

    def _run(self, device: dict[str, Any], missed: set[str]) -> bool | str:
        device = device.copy()
        for field in ("attributes", "capacity"):
            device[field] = {domain: {} for domain in missed} | device[field]
            device[field + _PADDED] = {domain: {} for domain in self._domains} | device[field]
        try:
            result = self._program.eval(data={"device": device})
            if result.type() == cel.Type.BOOL:
                return bool(result.value())
            if result.type() == cel.Type.ERROR:
                return _plain(str(result.value()))
        except (RuntimeError, MemoryError) as error:
            return _plain(str(error))
        return "it gives something other than true or false"


def _check_cost(tree: Node) -> None:
    if (cost := cel_cost.estimate(tree)) > cel_cost.MOST_COST:
        limit = f"Kubernetes' cost limit of {cel_cost.MOST_COST:,}"
        if cost > cel_cost.UNBOUNDED >> 10:
            raise BadSelector(
                f"it passes {limit}, as it reads a value whose size has no known bound"
            )
        raise BadSelector(f"its estimated cost of {cost:,} passes {limit}")
    if not _fits_memory(tree, cel_memory.LONGEST_TEXT):
        raise BadSelector(_TOO_LARGE)


def _fits_memory(tree: Node, longest: int) -> bool:
    return cel_memory.most_bytes(tree, longest) <= cel_memory.MOST_MIB << 20


@lru_cache(maxsize=1024)
def compiled(expression: str) -> Selector:
    return Selector(expression)


@lru_cache(maxsize=65536)
def _judge(
    selector: Selector,
    driver: str,
    attributes: FrozenMap[Attribute],
    capacity: FrozenMap[Capacity],
    shareable: bool,
) -> bool | str:
    texts = driver, *attributes, *capacity, *(str(value) for _, value in attributes.values())
    if not selector.can_afford(max(map(len, texts))):
        return _TOO_LARGE
    values = {
        name: cel_functions.attribute_version(str(value)) if type_ == "version" else value
        for name, (type_, value) in attributes.items()
    }
    amounts = {name: cel_functions.amount(each.total) for name, each in capacity.items()}
    return selector.evaluate(
        {
            "driver": driver,
            "attributes": _by_domain(values, driver),
            "capacity": _by_domain(amounts, driver),
            "allowMultipleAllocations": shareable,
        }
    )


def _by_domain(values: dict[str, Any], driver: str) -> dict[str, dict[str, Any]]:
    domains: dict[str, dict[str, Any]] = {}
    for name, value in values.items():
        domain, _, short = qualified(name, driver).partition("/")
        domains.setdefault(domain, {})[short] = value
    return domains


def _check(expression: str) -> cel.Expression:
    if expression.count("{") > (most := cel_memory.MOST_COMPUTED_KEYS):
        parsed = _checker().compile(expression, disable_check=True)
        if cel_memory.computed_keys(read_tree(parsed.serialize())) > most:
            raise BadSelector(f"Berth cannot check more than {most} maps with computed keys")
    # The engine gives `has` of a declared field that field's type, so another is tested for.
    return _checker().compile(_FIELD_TEST.sub(r"\1_", expression))


@cache
def _checker() -> cel.Env:
    """With Kubernetes' types, an expression is checked as an API server would check it."""
    fields = {
        "device.driver": cel.Type.STRING,
        "device.attributes": _BY_NAME(_BY_NAME(cel.Type.DYN)),
        "device.capacity": _BY_NAME(_BY_NAME(cel.Type.AbstractType(cel_functions.QUANTITY))),
        "device.allowMultipleAllocations": cel.Type.BOOL,
    }
    functions, extension = cel_functions.declarations()
    return _environment(extension, fields, [{"name": "string"}], functions)


@cache
def _evaluator() -> cel.Env:
    excluded = [{"name": name, "overloads": [{"id": id_}]} for name, id_ in _ON_BYTES.items()]
    return _environment(cel_functions.extension(), {}, excluded, [])


def _environment(
    extension: cel.CelExtension,
    fields: dict[str, cel.Type],
    excluded: Sequence[object],
    functions: Sequence[object],
) -> cel.Env:
    config = {
        "extensions": [{"name": name} for name in _EXTENSIONS],
        "stdlib": {"exclude_functions": excluded},
        "functions": functions,
    }
    return cel.NewEnv(
        descriptor_pool=DescriptorPool(),
        config=cel.NewEnvConfigFromYaml(json.dumps(config)),
        variables={"device": _BY_NAME(cel.Type.DYN), **fields},
        extensions=[extension],
    )


def _plain(error: str) -> str:
    message = _STATUS.sub("", error.partition("\n")[0])
    if "overload" in message and "bytes" in message:
        message += '; "bytes" is a quantity or a version, so use compareTo()'
    elif "overload" in message and re.search("Quantity|Semver", message):
        message += "; compare a quantity or a version with compareTo()"
    return message.replace("Key not found in map :", "no such key:")
