"""A queue file's quantities: whole numbers under YuniKorn's names, unlike Kubernetes' own."""

import re
from collections.abc import Mapping

from berth.formats.yunikorn import resource_names
from berth.formats.yunikorn.report import Report, quoted
from berth.formats.yunikorn.schema import Word, Words
from berth.model.frozen import EMPTY, FrozenMap
from berth.model.resources import CPU, MAX_AMOUNT, MEMORY, Resources, format_amount

VCORE = "vcore"

Amounts = dict[Word, int]
"""Under the names that are written, with `vcore` in thousandths."""

_SCALES = {
    "": 1,
    **{letter: 1000**power for power, letter in enumerate("kMGTPE", 1)},
    **{f"{letter}i": 1024**power for power, letter in enumerate("KMGTPE", 1)},
}
_QUANTITY = re.compile(r"([0-9]+)[ \t\n\f\r]*([A-Za-z]*)")
_TOO_LITTLE_MEMORY = 4 << 20  # no container starts in less


def parse(written: Words, report: Report) -> Amounts:
    amounts = {}
    for name, text in written.items():
        try:
            amounts[name] = _quantity(name, text)
        except ValueError as error:
            raise report.error(name.line, f"{name[:80]}: {quoted(text)} {error}") from None
    return amounts


def _quantity(name: str, text: str) -> int:
    parts = _QUANTITY.fullmatch(text.strip())
    if not parts:
        example = "1500m" if name == VCORE else "1536Mi"
        raise ValueError(f"is not a whole number with an optional suffix, such as 2 or {example}")
    digits, suffix = parts[1].lstrip("0") or "0", parts[2]
    if suffix == "m":
        if name != VCORE:
            raise ValueError(f"ends in m, which only {VCORE} may")
        scale = 1
    elif suffix in _SCALES:
        scale = _SCALES[suffix] * (1000 if name == VCORE else 1)
    else:
        raise ValueError(f"has an unknown suffix; use one of{' '.join(_SCALES)}")
    if len(digits) > len(str(MAX_AMOUNT)) or int(digits) * scale > MAX_AMOUNT:
        raise ValueError("is too large for 64 bits")
    return int(digits) * scale


def excess(amounts: Amounts, bound: Amounts) -> Word | None:
    """A resource that is over its bound. One that the bound does not list is unlimited."""
    return next((name for name, each in amounts.items() if each > bound.get(name, each)), None)


def tighter(outer: Amounts, inner: Amounts) -> Amounts:
    """Both bounds as one, where `inner` is known to be within `outer`."""
    return outer | inner if inner else outer


def show(name: str, amounts: Amounts) -> str:
    return format_amount({VCORE: CPU, CPU: ""}.get(name, name), amounts[Word(name)])


def to_model(written: Words, report: Report) -> Resources:
    """The bound that takes effect, with a warning for each part that does not."""
    amounts = parse(written, report)
    names = renamed(amounts, report)
    if not any(amounts.values()):
        return EMPTY
    for name, amount in amounts.items():
        if name == MEMORY and 0 < amount < _TOO_LITTLE_MEMORY:
            report.warn(name.line, f"memory is in bytes, so this is only {show(name, amounts)}")
    return FrozenMap({key: amounts[name] for key, name in names.items()})


def renamed(written: Mapping[Word, object], report: Report) -> dict[str, Word]:
    """The keys that count, by Berth's names for them."""
    for name in written:
        if advice := resource_names.fault(name, VCORE):
            report.warn(name.line, f"the key {quoted(name)} has no effect: {advice}")
    return {CPU if name == VCORE else str(name): name for name in written if name != CPU}
