"""The links between this machine's NVIDIA cards, and from each to the best NICs.

Links only rank cards, so a call that NVML refuses costs one link and nothing more.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pynvml  # type: ignore[import-untyped]
from msgspec.structs import replace

from berth.machine import pci
from berth.model.frozen import FrozenMap
from berth.model.links import NVLINK, Links, PciPath

REFUSALS = pynvml.NVMLError, pynvml.NVMLLibraryMismatchError
"""The binding raises the second for some calls that an older driver lacks."""
_SWITCH = "switch"
_HIDDEN_BUS = 0xFF
"""With this as its device number too, which no real device has, a remote is a hidden NVSwitch."""
_PATHS = {
    pynvml.NVML_TOPOLOGY_INTERNAL: PciPath.BOARD,
    pynvml.NVML_TOPOLOGY_SINGLE: PciPath.PIX,
    pynvml.NVML_TOPOLOGY_MULTIPLE: PciPath.PXB,
    pynvml.NVML_TOPOLOGY_HOSTBRIDGE: PciPath.PHB,
    pynvml.NVML_TOPOLOGY_NODE: PciPath.NODE,
    pynvml.NVML_TOPOLOGY_SYSTEM: PciPath.SYS,
}


def address_of(info: Any) -> str:
    """As sysfs writes it."""
    return f"{info.domain:04x}:{info.bus:02x}:{info.device:02x}.0"


def read_links(handles: Sequence[tuple[str, Any]], sysfs: Path) -> Links:
    """Each card's PCI address and handle, if it has them. A MIG instance has its card's."""
    addresses, cards = zip(*handles, strict=True)
    devices = [pci.at_address(sysfs, address) if address else None for address in addresses]
    remotes = [_remotes(card) if card else Counter() for card in cards]

    def score(one: int, other: int) -> int:
        if not (cards[one] and cards[other]):
            return _path(devices[one], devices[other])
        if cards[one] is cards[other]:
            return PciPath.BOARD
        level = ask(pynvml.nvmlDeviceGetTopologyCommonAncestor, cards[one], cards[other])
        path = _PATHS.get(level) or _path(devices[one], devices[other])
        direct = min(remotes[one][addresses[other]], remotes[other][addresses[one]])
        return path + NVLINK * (direct + min(remotes[one][_SWITCH], remotes[other][_SWITCH]))

    nics = {
        name: tuple(_path(device, nic) for device in devices)
        for name, nic in pci.best_nics(sysfs).items()
    }
    return replace(Links.of(len(cards), score), nics=FrozenMap(nics))


def _path(one: pci.PciDevice | None, other: pci.PciDevice | None) -> int:
    return int(one.path_to(other)) if one and other else 0


def _remotes(card: Any) -> Counter[str]:
    """How many active NVLinks lead to each PCI address, and to switches."""
    remotes: Counter[str] = Counter()
    for link in range(pynvml.NVML_NVLINK_MAX_LINKS):
        if ask(pynvml.nvmlDeviceGetNvLinkState, card, link) != pynvml.NVML_FEATURE_ENABLED:
            continue
        kind = ask(pynvml.nvmlDeviceGetNvLinkRemoteDeviceType, card, link)
        if kind == pynvml.NVML_NVLINK_DEVICE_TYPE_SWITCH:
            remotes[_SWITCH] += 1
        elif (info := ask(pynvml.nvmlDeviceGetNvLinkRemotePciInfo, card, link)) is not None:
            is_hidden = info.bus == info.device == _HIDDEN_BUS
            remotes[_SWITCH if is_hidden else address_of(info)] += 1
    return remotes


def ask(call: Callable[..., Any], *arguments: Any) -> Any:
    """None if NVML refuses."""
    try:
        return call(*arguments)
    except REFUSALS:
        return None
