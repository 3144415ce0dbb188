"""Kubernetes' notation for amounts, read exactly, and written back.

The API server rounds each amount up to a thousandth, and the scheduler adds a pod's amounts
before it rounds up to whole units. So all arithmetic is on integer thousandths, until `whole`.
"""

import decimal
import re
import sys
from collections.abc import Mapping
from functools import lru_cache

from berth.model.frozen import FrozenMap, interned
from berth.model.resources import CPU, MAX_AMOUNT, Resources, format_amount

_MAX_MILLIS = MAX_AMOUNT * 1000
_POWERS_OF_TEN = dict(zip(["n", "u", "m", "", *"kMGTPE"], range(-9, 19, 3), strict=True))
_POWERS_OF_TWO = {f"{letter}i": 10 * power for power, letter in enumerate("KMGTPE", 1)}
_QUANTITY = re.compile(
    r"(?P<sign>[+-]?)(?P<whole>[0-9]*)(?:\.(?P<fraction>[0-9]*))?"
    r"(?:(?P<suffix>[KMGTPE]i|[numkMGTPE])|[eE](?P<exponent>[+-]?[0-9]{1,19}))?"
)
_WITH_UNIT = re.compile(r"([0-9]+(?:\.[0-9]+)?) *([KMGTPE])(i?)B?", re.IGNORECASE)
_UPWARD = decimal.Context(60, decimal.ROUND_CEILING, decimal.MIN_EMIN, decimal.MAX_EMAX)
_ABSURD_POWER = 40

Millis = dict[str, int]
"""Thousandths of a unit, by resource."""


class QuantityError(ValueError):
    """Text that the API server would not read as a quantity."""


@lru_cache(maxsize=4096)
def to_millis(quantity: str | int | float | None) -> int:
    """Thousandths of a unit, rounded away from zero and capped. Null is zero."""
    if quantity is None:
        return 0
    text = str(quantity).strip()
    parts = _QUANTITY.fullmatch(text) if text else None
    if not parts:
        raise QuantityError(f'"{text[:40]}" is not a quantity; {_advice(text)}')
    number = decimal.Decimal(f"0{parts['whole']}.{parts['fraction'] or ''}")
    if not number:
        return 0
    suffix = parts["suffix"] or ""
    power = 3 + _POWERS_OF_TEN.get(suffix, 0) + int(parts["exponent"] or 0)
    magnitude = number.adjusted() + power
    if abs(magnitude) > _ABSURD_POWER:
        millis = _MAX_MILLIS if magnitude > 0 else 1
    else:
        exact = _UPWARD.multiply(number, 2 ** _POWERS_OF_TWO.get(suffix, 0)).scaleb(power, _UPWARD)
        millis = min(int(_UPWARD.to_integral_value(exact)), _MAX_MILLIS)
    return -millis if parts["sign"] == "-" else millis


def _advice(text: str) -> str:
    if parts := _WITH_UNIT.fullmatch(text[:40]):
        number, letter = parts[1], parts[2].upper()
        if parts[3]:
            return f"write {number}{letter}i"
        return f"write {number}{letter}i or {number}{letter.replace('K', 'k')}"
    if "," in text:
        return "write a decimal point, as in 1.5, and no separators"
    return "write a number with an optional suffix, such as 2, 500m or 4Gi"


def from_millis(millis: int) -> str:
    """The shortest exact spelling with a binary suffix or none."""
    if millis % 1000:
        return f"{millis}m"
    units = millis // 1000
    for suffix, power in reversed(_POWERS_OF_TWO.items()):
        if units and not units % 2**power:
            return f"{units >> power}{suffix}"
    return str(units)


def read_list(resources: Mapping[str, str | int | float | None] | None) -> Millis:
    return {name: to_millis(amount) for name, amount in resources.items()} if resources else {}


def _units(resource: str, millis: int) -> int:
    return min(millis if resource == CPU else -(-millis // 1000), MAX_AMOUNT)


def whole(amounts: Mapping[str, int]) -> Resources:
    """The model's units, rounded up and without zeros."""
    units = {sys.intern(name): _units(name, each) for name, each in amounts.items() if each > 0}
    return interned(FrozenMap(units))


def show(resource: str, millis: int) -> str:
    """An amount for a message, which keeps a fraction that `whole` would round away."""
    if millis % 1000:
        return format_amount(CPU, millis)
    return format_amount(resource, _units(resource, millis))
