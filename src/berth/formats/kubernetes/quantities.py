"""Lists of Kubernetes quantities, as the model's resources.

The API server rounds each amount up to a thousandth, and the scheduler adds a pod's amounts
before it rounds up to whole units. So all arithmetic is on integer thousandths, until `whole`.
"""

from collections.abc import Mapping

from berth.formats.kubernetes.schema import ResourceList
from berth.model.frozen import FrozenMap
from berth.model.quantities import QuantityError as QuantityError
from berth.model.quantities import to_millis as to_millis
from berth.model.resources import CPU, MAX_AMOUNT, Resources, format_amount

Millis = dict[str, int]
"""Thousandths of a unit, by resource."""


def read_list(resources: ResourceList | None) -> Millis:
    return {name: to_millis(amount) for name, amount in resources.items()} if resources else {}


def _units(resource: str, millis: int) -> int:
    return min(millis if resource == CPU else -(-millis // 1000), MAX_AMOUNT)


def whole(amounts: Mapping[str, int]) -> Resources:
    """The model's units, rounded up and without zeros."""
    return FrozenMap((name, _units(name, each)) for name, each in amounts.items() if each > 0)


def show(resource: str, millis: int) -> str:
    """An amount for a message, which keeps a fraction that `whole` would round away."""
    if millis % 1000:
        return format_amount(CPU, millis)
    return format_amount(resource, _units(resource, millis))
