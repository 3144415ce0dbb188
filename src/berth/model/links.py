"""How well a node's devices are connected, on HAMi's scale. A set of them is a bit mask."""

import enum
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

from berth.model.cpusets import members
from berth.model.frozen import EMPTY, FrozenMap, Value, interned

NVLINK = 100
"""What each NVLink adds to the score of a pair's PCIe path."""


class PciPath(enum.IntEnum):
    """The way between two devices, by its name in `nvidia-smi topo -m`."""

    SYS = 10
    """Across NUMA nodes."""
    NODE = 20
    """Across host bridges."""
    PHB = 30
    """Through one host bridge."""
    PXB = 40
    """Through several switches."""
    PIX = 50
    """Through one switch."""
    BOARD = 60


class Location(NamedTuple):
    """What is known of where a device lies."""

    numa: int | None
    pcie_root: Hashable | None = None

    def path_to(self, other: "Location") -> PciPath:
        if self.pcie_root is not None and self.pcie_root == other.pcie_root:
            return PciPath.PHB
        return PciPath.NODE if self.numa is not None and self.numa == other.numa else PciPath.SYS


class Links(Value, frozen=True):
    """The score of each pair of devices, by their positions. Higher is better, and 0 unknown."""

    scores: tuple[tuple[int, ...], ...]
    """Symmetric, with zeros on the diagonal."""
    nics: FrozenMap[tuple[int, ...]] = EMPTY
    """For each of the node's fastest NICs, by name, its score with each device."""
    inferred: bool = False
    """From locations alone, so a pair may be better connected than it seems."""

    @classmethod
    def of(cls, count: int, score: Callable[[int, int], int], *, inferred: bool = False) -> "Links":
        """`score` is asked once for each pair."""
        rows = [[0] * count for _ in range(count)]
        for one, other in combinations(range(count), 2):
            rows[one][other] = rows[other][one] = int(score(one, other))
        return interned(cls(tuple(map(tuple, rows)), inferred=inferred))

    def pair_scores(self, devices: int) -> list[int]:
        return [self.scores[one][other] for one, other in combinations(members(devices), 2)]


@lru_cache(maxsize=256)
def inferred_links(locations: Sequence[Location]) -> Links | None:
    """None if the locations tell no devices apart."""
    if len(set(locations)) < 2:
        return None
    return Links.of(len(locations), lambda a, b: locations[a].path_to(locations[b]), inferred=True)


def link_name(score: int) -> str:
    """As `nvidia-smi topo -m` has it. A score that is not on the scale stays a number."""
    nvlinks, path = divmod(score, NVLINK)
    names = {each.value: each.name for each in PciPath}
    if path and path not in names:
        return str(score)
    return f"NV{nvlinks}" if nvlinks else names.get(path, "?")
