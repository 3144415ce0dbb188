"""What limits the copies of one need, in terms that name no ledger.

Every ledger adds its rules to a `Capacity`. It may leave a rule out, but never make one stricter
than it is. So a count from it is an upper bound: too little room is a proof, and enough room is
for a trial to confirm.
"""

import enum
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from berth.fit.columns import Floats, Integers, Mask
from berth.model.pod import Pod

Array = NDArray[Any]

Held = Callable[[Pod, Iterable[object], int], float | list[float]]
"""At most how much a pod frees by leaving, given its grants and column; by device, if it varies."""


class Limit(NamedTuple):
    """Something that is counted on each node, or on each of a node's devices."""

    key: Hashable
    """Needs with equal keys compete."""
    amount: float | Array
    """What one copy takes. With 0 it takes nothing, but what is free must not be negative."""
    free: Callable[[], Array]
    """By node; or a row for each device, and a column for each node."""
    held: Held | None = None
    """None if the key names a resource, of which a pod holds what it requests."""
    version: Hashable = None
    """Changes when `held` would answer otherwise."""
    devices: int = 1
    """On how many different devices one copy takes the amount."""

    def held_by(self, pod: Pod, grants: Iterable[object], column: int) -> float:
        """Of all the node's devices together."""
        if self.held is None:
            return pod.demand.resources.get(str(self.key), 0)
        held = self.held(pod, grants, column)
        return sum(held) if isinstance(held, list) else held


class DeviceLimits(NamedTuple):
    """Limits that must all be met on the same card, or the same NUMA node."""

    limits: Sequence[Limit]
    usable: Mask | None = None
    """By device and node."""
    waived: Mask | None = None
    """The nodes on which they do not apply."""


class SharedLimit(NamedTuple):
    """Something that is counted over several nodes: in each zone, or in the whole cluster."""

    key: Hashable
    amount: float
    free: Floats
    """By domain."""
    domains: Integers | None = None
    """Each node's. None for the whole cluster."""
    held: Held | None = None
    version: Hashable = None
    evened: Integers | None = None
    """For a spread: the domains of which the emptiest, once it is filled, adds to all."""
    floor: Floats | None = None
    """For a spread: the pods in each domain."""


class Colocation(NamedTuple):
    """All pods with this key go to nodes of one domain, which is not domain 0."""

    key: Hashable
    domains: Integers


class Slices(NamedTuple):
    """Each domain takes a multiple of `size` pods."""

    domains: Integers
    size: int


class Order(enum.IntEnum):
    """Where the order in which a gang's members are placed may decide whether they fit."""

    NONE = 0
    ON_NODE = 1
    ANYWHERE = 2


@dataclass(slots=True)
class Capacity:
    """The limits of one need, to which each ledger adds its own."""

    nodes: Mask
    """Where the need could fit if pods left."""
    evicts_nearby: bool = True
    """Only the pods on a copy's own node may leave for it."""
    limits: list[Limit] = field(default_factory=list)
    device_limits: list[DeviceLimits] = field(default_factory=list)
    shared: list[SharedLimit] = field(default_factory=list)
    colocations: list[Colocation] = field(default_factory=list)
    slices: list[Slices] = field(default_factory=list)
    """The largest first. Each lies within one of those before it."""
    exact: bool = True
    """No rule is left out."""
    monotone: bool = True
    """No pod's leaving can make it fit worse."""
    order: Order = Order.NONE

    def depends_on_order(self, where: Order) -> None:
        self.order = max(self.order, where)

    def needs_clear(self, limit: SharedLimit) -> None:
        """For pods that are in the way from other nodes too. A copy takes nothing of the limit."""
        if not (limit.free < 0).any():
            return
        domains = np.zeros(len(self.nodes), np.int64) if limit.domains is None else limit.domains
        # Where each short domain is one node, a node's limit says the same, and is quicker.
        if self.evicts_nearby or (limit.free[domains] < 0).sum() == (limit.free < 0).sum():
            free = limit.free[domains]
            self.limits.append(Limit(limit.key, 0, lambda: free, limit.held, limit.version))
        else:
            self.shared.append(limit)

    def needs_leaving(self, key: Hashable, refused: Mask, grant: type) -> None:
        """For a rule that is not counted: where it refuses, a pod with such a grant must leave."""
        if (refused & self.nodes).any():
            free = -refused.astype(np.float64)

            def held(_: Pod, grants: Iterable[object], __: int) -> float:
                return grant in map(type, grants)

            self.limits.append(Limit((grant, key), 0, lambda: free, held))


def cluster_wide(
    key: Hashable, amount: float, free: float, held: Held | None = None
) -> SharedLimit:
    return SharedLimit(key, amount, np.array([float(free)]), held=held)
