"""Device selectors: CEL expressions over a device's driver, attributes and capacities."""

from functools import lru_cache
from typing import Any

from berth.fit.claims.cel import cost, memory
from berth.fit.claims.cel.checker import check
from berth.fit.claims.cel.evaluator import OverBudget, program
from berth.fit.claims.cel.kubernetes import semver
from berth.fit.claims.cel.parser import parse
from berth.fit.claims.cel.tree import BOOL, DYN, CompileError, Node
from berth.fit.claims.cel.values import Domains, Quantity
from berth.model.devices import Attribute, Capacity, Device, qualified
from berth.model.frozen import EMPTY, FrozenMap

BadSelector = CompileError

_TOO_LARGE = f"it could build more than {memory.MOST_MIB} MiB of strings and lists"


class Selector:
    """Making one raises `BadSelector` where an API server would refuse the expression."""

    def __init__(self, expression: str) -> None:
        self._reads_attributes = "attributes" in expression
        self._reads_capacity = "capacity" in expression
        self._tree = check(parse(expression))
        if self._tree.type not in (BOOL, DYN):
            raise BadSelector(f"it gives {self._tree.type}, not true or false")
        _check_cost(self._tree)
        self._run = program(self._tree)

    def judge(self, driver: str, device: Device) -> bool | str:
        """The verdict, or the error as text. Devices alike in what it reads share one answer."""
        attributes = device.attributes if self._reads_attributes else EMPTY
        capacity = device.capacity if self._reads_capacity else EMPTY
        return _judge(self, driver, attributes, capacity, device.shareable)

    def can_afford(self, longest: int) -> bool:
        """Whether it may run on a device with a name or an attribute of that length."""
        return longest <= memory.LONGEST_TEXT or _fits_memory(self._tree, longest)

    def evaluate(self, device: dict[str, Any]) -> bool | str:
        try:
            verdict = self._run(device)
        except (ValueError, OverBudget) as error:
            return str(error)
        return verdict if type(verdict) is bool else "it gives something other than true or false"


def _check_cost(tree: Node) -> None:
    if (estimate := cost.estimate(tree)) > cost.MOST_COST:
        limit = f"Kubernetes' cost limit of {cost.MOST_COST:,}"
        if estimate > cost.UNBOUNDED >> 10:
            raise BadSelector(
                f"it passes {limit}, as it reads a value whose size has no known bound"
            )
        raise BadSelector(f"its estimated cost of {estimate:,} passes {limit}")
    if not _fits_memory(tree, memory.LONGEST_TEXT):
        raise BadSelector(_TOO_LARGE)


def _fits_memory(tree: Node, longest: int) -> bool:
    return memory.most_bytes(tree, longest) <= memory.MOST_MIB << 20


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
    items = (str(item) for each in attributes.values() for item in each.items)
    if not selector.can_afford(max(map(len, (driver, *attributes, *capacity, *items)))):
        return _TOO_LARGE
    try:
        values = {name: _value(each) for name, each in attributes.items()}
    except ValueError as error:
        return str(error)
    amounts = {name: Quantity(each.total) for name, each in capacity.items()}
    return selector.evaluate(
        {
            "driver": driver,
            "attributes": _by_domain(values, driver),
            "capacity": _by_domain(amounts, driver),
            "allowMultipleAllocations": shareable,
        }
    )


def _value(attribute: Attribute) -> object:
    items = [semver(str(it)) if attribute.type == "version" else it for it in attribute.items]
    return items if isinstance(attribute.value, tuple) else items[0]


def _by_domain(values: dict[str, Any], driver: str) -> Domains:
    domains = Domains()
    for name, value in values.items():
        domain, _, short = qualified(name, driver).partition("/")
        domains.setdefault(domain, {})[short] = value
    return domains
