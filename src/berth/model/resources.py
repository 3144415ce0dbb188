"""Amounts of countable things: CPU in thousandths of a core, all else in whole units."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Literal

from berth.model.frozen import FrozenMap
from berth.model.vendors import VENDORS
from berth.model.words import plural

Resources = FrozenMap[int]

CPU = "cpu"
MEMORY = "memory"
PODS = "pods"
GPUS = "GPU"
"""In thousandths: the GPUs of all makers together, as KAI's queues count them."""
FRACTIONS = "gpu-fraction"
"""In thousandths of a GPU: what a queue is charged for KAI's fractions."""
ON_NODES = " on nodes with "
"""Joins a resource to a selector, in the name of what is used on those nodes."""
IN_THOUSANDTHS = CPU, GPUS, FRACTIONS
MAX_AMOUNT = 2**63 - 1

_BYTE_UNITS = ("B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB")
_GPU = re.compile(r"[^/]+/(?:gpu|mig-([0-9])g\..+)")
_CLAIMED_GPU = re.compile(r"gpu\.([^/]+)\.deviceclass\.resource\.k8s\.io/devices")
_ACCELERATOR = re.compile(r"[^/]+/(gpu|[tn]pu|gaudi|neuron|neuroncore|i915|xe|mig-.+|gpu\.shared)")
_CLAIMED = ".deviceclass.resource.k8s.io/devices"
_CARDS = {"nvidia.com": "GPU", "amd.com": "AMD GPU", "birentech.com": "Biren GPU"}
"""By the maker's domain."""
_CARD_MEMORY = {each.memory: each for each in VENDORS if each.memory and each.memory_unit == 1}
_CARD_CORES = {each.cores: each for each in VENDORS if each.cores}
_MIB = 2**20


def is_accelerator(resource: str) -> bool:
    """By the names that device plugins give them, such as `google.com/tpu`."""
    return _ACCELERATOR.fullmatch(resource) is not None


def is_accelerator_class(device_class: str) -> bool:
    """By the names that DRA drivers give them, such as `gpu.nvidia.com`."""
    return is_accelerator(f"class/{device_class.partition('.')[0]}")


def gpus_in(amounts: Mapping[str, int]) -> int:
    """In thousandths. A MIG instance counts as its compute slices, as in KAI."""
    found = ((_GPU.fullmatch(name), amount) for name, amount in amounts.items())
    whole = sum(amount * int(match[1] or 1) for match, amount in found if match)
    for name, amount in amounts.items():
        if match := _CLAIMED_GPU.fullmatch(name):  # Its class may serve the maker's own resource.
            whole += max(amount - amounts.get(f"{match[1]}/gpu", 0), 0)
    return 1000 * whole + amounts.get(FRACTIONS, 0)


def is_bytes(resource: str) -> bool:
    return resource in (MEMORY, "ephemeral-storage") or resource.startswith("hugepages-")


def is_extended(resource: str) -> bool:
    return "/" in resource and "kubernetes.io/" not in resource


def format_amount(resource: str, amount: int, beside: int | None = None) -> str:
    """An amount for people to read: `1.5`, `2 GiB`, `8`.

    It reads the same as the amount `beside` it only if it is. Beside itself, it is not rounded.
    """
    match unit_of(resource):
        case "thousandths":
            return f"{amount / 1000:,.3f}".rstrip("0").rstrip(".")
        case "percent":
            return f"{amount:,}%"
        case "MiB" if amount < 100_000:  # As HAMi's users write it.
            return f"{amount:,} MiB"
        case "MiB":
            return _bytes(amount * _MIB, None if beside is None else beside * _MIB)
        case "bytes" if amount:
            return _bytes(amount, beside)
    return f"{amount:,}"


def unit_of(resource: str) -> Literal["thousandths", "percent", "MiB", "bytes", "units"]:
    resource = resource.partition(ON_NODES)[0]
    if resource in IN_THOUSANDTHS:
        return "thousandths"
    if resource in _CARD_CORES or resource in _CARD_MEMORY:
        return "percent" if resource in _CARD_CORES else "MiB"
    return "bytes" if is_bytes(resource) else "units"


def _bytes(amount: int, beside: int | None) -> str:
    def rounded(size: int, power: int) -> str:
        return f"{size / 1024**power:,.2f}".rstrip("0").rstrip(".")

    def is_telling(power: int) -> bool:
        if beside == amount:
            return not amount * 4 % 1024**power
        return beside is None or rounded(amount, power) != rounded(beside, power)

    largest = min((abs(amount).bit_length() - 1) // 10, len(_BYTE_UNITS) - 1)
    power = next(filter(is_telling, range(largest, 0, -1)), 0)
    return f"{rounded(amount, power) if power else format(amount, ',')} {_BYTE_UNITS[power]}"


def resource_title(resource: str) -> str:
    """What people call it: `GPU`, `AMD GPU memory`, `nic.example.com device`, `cpu`."""
    name, joint, nodes = resource.partition(ON_NODES)
    if vendor := _CARD_MEMORY.get(name) or _CARD_CORES.get(name):
        card = _card(vendor.count) or vendor.word
        name = f"{card} {'memory' if name == vendor.memory else 'compute'}"
    return f"{_card(name) or name}{joint}{nodes}"


def resource_titles(resources: Iterable[str]) -> dict[str, str]:
    """No two are the same."""
    titles = {name: resource_title(name) for name in resources}
    uses = Counter(titles.values())

    def source(name: str) -> str:
        return "DRA" if _CLAIMED in name else "all makers" if name == GPUS else name

    return {name: it if uses[it] == 1 else f"{it} ({source(name)})" for name, it in titles.items()}


def _card(resource: str) -> str:
    """The noun for one unit, if the resource counts devices of a known kind."""
    domain, _, name = resource.partition("/")
    if not resource.endswith(_CLAIMED):
        return GPUS if resource == GPUS else _CARDS.get(domain, "") if name == "gpu" else ""
    device_class = resource.removesuffix(_CLAIMED)
    kind, _, domain = device_class.partition(".")
    return (kind == "gpu" and _CARDS.get(domain)) or f"{device_class} device"


def describe_amount(resource: str, amount: int, beside: int | None = None) -> str:
    """An amount with its subject: `1.5 cpu`, `2 GiB of memory`, `8 GPUs`."""
    name, joint, nodes = resource.partition(ON_NODES)
    figure = format_amount(name, amount, beside)
    if noun := "pod slot" if name == PODS else _card(name):
        return f"{figure} {plural(1 + (figure != '1'), noun)}{joint}{nodes}"
    has_unit = unit_of(name) in ("bytes", "MiB", "percent")
    return f"{figure}{' of' * has_unit} {resource_title(resource)}"


def rounded_down(resource: str, amount: int) -> int:
    """To a figure that someone would write."""
    step = 1000 if resource == CPU and amount >= 1000 else 1
    if is_bytes(resource) and amount > 1024:
        step = 1024 ** ((amount.bit_length() - 1) // 10) // 4
    return amount - amount % step


def beyond(total: Mapping[str, int], requests: Resources) -> Resources:
    """The part of `total` that a pod's own requests do not already count."""
    extra = {name: amount - requests.get(name, 0) for name, amount in total.items()}
    return FrozenMap({name: amount for name, amount in extra.items() if amount > 0})
