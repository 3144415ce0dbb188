"""A queue file's quantities: whole numbers under YuniKorn's names, unlike Kubernetes' own."""

import re
from collections.abc import Mapping

from berth.formats.kubernetes.names import closest, is_domain, is_label_key
from berth.formats.yunikorn.report import Report, quoted
from berth.formats.yunikorn.schema import Word, Words
from berth.model.claims import quota_name
from berth.model.frozen import EMPTY, FrozenMap
from berth.model.resources import (
    CPU,
    MAX_AMOUNT,
    MEMORY,
    PODS,
    Resources,
    format_amount,
    is_accelerator_class,
)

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

_GPU = "nvidia.com/gpu"
_STANDARD = (MEMORY, PODS, "ephemeral-storage")
_HUGE_PAGES = re.compile(r"hugepages-[1-9][0-9]*(?:[KMGT]i|[kMGT])?")
_QUOTA_PREFIX = re.compile(r"^(?:requests\.|limits\.|count/)")  # ResourceQuota's spelling
_GPU_DOMAINS = {"nvidia": "nvidia.com", "amd": "amd.com"}
_NICKNAMES = {
    **dict.fromkeys(("gpu", "gpus", "gres/gpu"), _GPU),
    **dict.fromkeys(("cpu", "cpus", "core", "cores", "vcore", "vcores", "vcpu", "vcpus"), CPU),
    **dict.fromkeys(("mem", "ram"), MEMORY),
    "hugepages": "hugepages-2Mi",
}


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
        if advice := name_fault(name, VCORE):
            report.warn(name.line, f"the key {quoted(name)} has no effect: {advice}")
    return {CPU if name == VCORE else str(name): name for name in written if name != CPU}


def name_fault(name: str, cpu: str) -> str | None:
    """What is wrong with a resource's name, where CPUs go by the name `cpu`.

    Names in a quota that no pod can ask for. YuniKorn takes any, and such a bound binds nobody.
    """
    if name in (cpu, *_STANDARD) or _HUGE_PAGES.fullmatch(name):
        return None
    if name == CPU:
        return f"pods' CPUs are counted as {cpu}"
    bare = _QUOTA_PREFIX.sub("", name)
    meant = _meant(bare)
    if meant in (None, name) and bare == name and "/" in name and is_label_key(name):
        return None
    meant = cpu if meant == CPU else meant
    if meant or ("/" in bare and is_label_key(bare)):
        return f'it is no resource; did you mean "{meant or bare}"?'
    return f"it is no resource; pods ask for {cpu}, {MEMORY}, or a name such as {_GPU}"


def _meant(name: str) -> str | None:
    lower = name.lower()
    if lower in _NICKNAMES:
        return _NICKNAMES[lower]
    if "/" in name:
        # Anyone may define such a name, so only a slip for a known one is doubted.
        domain, _, rest = lower.partition("/")
        known = f"{_GPU_DOMAINS.get(domain, domain)}/{rest.removesuffix('s')}"
        is_known = known in (_GPU, "amd.com/gpu", "nvidia.com/gpumem")
        return known if is_known else None
    if "." in name and is_domain(name) and is_accelerator_class(name):
        return quota_name(name)
    return closest(name, (*_STANDARD, _GPU, "hugepages-2Mi", "hugepages-1Gi"))
