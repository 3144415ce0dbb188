"""Amounts of countable things: CPU in thousandths of a core, all else in whole units."""

import re
from collections.abc import Mapping

from berth.model.frozen import FrozenMap
from berth.model.words import counted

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


def format_amount(resource: str, amount: int) -> str:
    """An amount for people to read: `1.5`, `2 GiB`, `8`."""
    resource = resource.partition(ON_NODES)[0]
    if resource in IN_THOUSANDTHS:
        return f"{amount / 1000:,.3f}".rstrip("0").rstrip(".")
    if not is_bytes(resource) or not amount:
        return f"{amount:,}"
    power = min((abs(amount).bit_length() - 1) // 10, len(_BYTE_UNITS) - 1)
    number = f"{amount / 1024**power:.2f}".rstrip("0").rstrip(".")
    return f"{number} {_BYTE_UNITS[power]}"


def describe_amount(resource: str, amount: int) -> str:
    """An amount with its subject: `1.5 cpu`, `2 GiB of memory`, `8 nvidia.com/gpu`."""
    if resource == PODS:
        return counted(amount, "pod slot")
    joint = " of " if is_bytes(resource) else " "
    return f"{format_amount(resource, amount)}{joint}{resource}"


def beyond(total: Mapping[str, int], requests: Resources) -> Resources:
    """The part of `total` that a pod's own requests do not already count."""
    extra = {name: amount - requests.get(name, 0) for name, amount in total.items()}
    return FrozenMap({name: amount for name, amount in extra.items() if amount > 0})
