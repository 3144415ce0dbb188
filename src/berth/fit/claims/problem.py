"""An allocation as pure combinatorics. Devices are numbered, and a set of them is a bit mask."""

import enum
from typing import NamedTuple

from berth.model.cpusets import union
from berth.model.frozen import Value

Amounts = tuple[int, ...]
Partition = tuple[int, ...]
"""Disjoint sets of devices."""


class Layout(Value, frozen=True):
    """How a node's devices get in each other's way."""

    shareable: int
    draws: tuple[tuple[tuple[int, int], ...], ...]
    """For each device, the counters that it draws on while in use, and the amounts."""
    capacity_names: tuple[tuple[str, ...], ...]
    """For each shareable device, what its rooms and costs are of."""
    counter_names: tuple[str, ...]
    counter_totals: Amounts
    blocks: Partition
    """The devices that are joined by counters, such as the partitions of one GPU."""
    topology: tuple[Partition, ...]
    """Groups that are best kept whole, the coarsest level first."""


class Supply(Value, frozen=True):
    """What is left of a node's devices."""

    in_use: int
    withheld: int
    """Not to be handed out, as nobody knows what is left of their counters."""
    rooms: tuple[Amounts, ...]
    """For each device, its free capacities if it is shareable."""
    counters: Amounts


class Rule(Value, frozen=True):
    """The devices of the choices under it lie all in one group, or no two in the same."""

    attribute: str
    groups: tuple[int, ...]
    distinct: bool

    @property
    def overlaps(self) -> bool:
        """Whether some device has a list of values, and so lies in several groups."""
        return sum(self.groups) != union(self.groups)


class Choice(Value, frozen=True):
    """An option of a request, as it applies to one node."""

    name: str
    claim: int
    count: int
    candidates: int
    admin: bool = False
    costs: tuple[Amounts, ...] = ()
    """For each device, what a share of it consumes. Empty if no share consumes anything."""
    rules: tuple[int, ...] = ()


class DeviceRequest(Value, frozen=True):
    """The requests of all of a pod's claims, and the constraints among them."""

    requests: tuple[tuple[Choice, ...], ...]
    rules: tuple[Rule, ...]


class Problem(Value, frozen=True):
    """Requests, and the devices to serve them from. Equal ones have equal answers."""

    layout: Layout
    supply: Supply
    ask: DeviceRequest


class Lack(enum.Enum):
    """What a set of requests has too little of."""

    DEVICES = enum.auto()
    ONE_VALUE = enum.auto()
    DISTINCT_VALUES = enum.auto()
    GROUPS = enum.auto()
    COUNTER = enum.auto()
    CAPACITY = enum.auto()
    CLAIM_SIZE = enum.auto()
    COMBINATION = enum.auto()
    """The solver's proof, which comes without figures."""


class Conflict(NamedTuple):
    """One cause for which no allocation exists."""

    lack: Lack
    requests: tuple[str, ...]
    need: int = 0
    have: int = 0
    subject: str = ""
    """The attribute, counter or capacity."""
    beside: tuple[str, ...] | None = None
    """The requests that had been given devices, if the conflict arose inside the search."""

    @property
    def gap(self) -> int:
        """About how many devices are lacking."""
        return 1 if self.lack in (Lack.COUNTER, Lack.CAPACITY) else self.need - self.have


class Solution(Value, frozen=True):
    """The devices that each request gets."""

    picks: tuple[tuple[int, int], ...]
    """For each request, the number of its choice and the devices for it."""


class Impossible(Value, frozen=True):
    """The proof that a problem has no solution."""

    conflicts: tuple[Conflict, ...]
    """One for each alternative that was tried."""
