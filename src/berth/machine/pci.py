"""Where this machine's PCI devices lie, and which of them are its best NICs, from sysfs."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from berth.machine.files import read_text
from berth.model.links import PciPath

_HOP = re.compile(r"pci[0-9a-f]{4,}:[0-9a-f]{2}|[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")
_NUMBER = re.compile(r"[0-9]+(\.[0-9]+)?")


class PciDevice(NamedTuple):
    """A device's place in the PCI tree."""

    hops: tuple[str, ...]
    """Its host bridge, a root port, two ports for each switch, and itself."""
    numa: int | None

    def path_to(self, other: "PciDevice") -> PciPath:
        shared = len(set(self.hops) & set(other.hops))
        if not shared:
            return PciPath.NODE if self.numa == other.numa else PciPath.SYS
        if shared == 1:
            return PciPath.PHB
        return PciPath.PIX if max(len(self.hops), len(other.hops)) - shared <= 2 else PciPath.PXB


def at_address(sysfs: Path, address: str) -> PciDevice | None:
    return _behind(sysfs / "bus/pci/devices" / address)


def best_nics(sysfs: Path) -> dict[str, PciDevice]:
    """By name: the fastest RDMA devices that are up, or else the fastest interfaces."""
    for rates in (_rdma_rates(sysfs), _interface_rates(sysfs)):
        if found := [(rate, it.name, device) for it, rate in rates if (device := _behind(it))]:
            fastest = max(rate for rate, _, _ in found)
            return {name: device for rate, name, device in found if rate == fastest}
    return {}


def _rdma_rates(sysfs: Path) -> Iterator[tuple[Path, float]]:
    for port in sysfs.glob("class/infiniband/*/ports/*"):
        if read_text(port / "state").endswith(": ACTIVE"):
            yield port.parent.parent, _number(port / "rate") or 0


def _interface_rates(sysfs: Path) -> Iterator[tuple[Path, float]]:
    for state in sysfs.glob("class/net/*/operstate"):
        if read_text(state) == "up":
            yield state.parent, _number(state.parent / "speed") or 0


def _behind(link: Path) -> PciDevice | None:
    """The last PCI device on the way to what `link` names. None for a virtual one."""
    target = Path(os.path.realpath(link))
    hops = [each for each in (*reversed(target.parents), target) if _HOP.fullmatch(each.name)]
    if len(hops) < 2:
        return None
    numa = _number(hops[-1] / "numa_node")
    return PciDevice(tuple(each.name for each in hops), None if numa is None else int(numa))


def _number(file: Path) -> float | None:
    """Linux gives -1, or an error, for a speed or a NUMA node that it does not know."""
    found = _NUMBER.match(read_text(file))
    return float(found[0]) if found else None
