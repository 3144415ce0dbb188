"""The devices that drivers publish for claims. All amounts are in thousandths."""

import math
from typing import Literal, NamedTuple

from berth.model.demand import NodeTerm
from berth.model.frozen import EMPTY, FrozenMap, Value
from berth.model.node import Taint
from berth.model.objects import Named

Reach = str | NodeTerm
"""Where a device can be used: on the node of that name, or on all that match."""

EVERYWHERE = NodeTerm()
Scalar = str | int | bool
MAX_LIST_ITEMS = 48
"""Of an attribute that holds a list."""


class DeviceId(NamedTuple):
    """Names a device in the whole cluster."""

    driver: str
    pool: str
    name: str

    def __str__(self) -> str:
        return "/".join(self)


class Attribute(NamedTuple):
    """The type is part of the value, since Python holds `True` and `1` equal."""

    type: Literal["string", "int", "bool", "version"]
    value: Scalar | tuple[Scalar, ...]

    @property
    def items(self) -> tuple[Scalar, ...]:
        """A constraint takes one value as a list of one."""
        return self.value if isinstance(self.value, tuple) else (self.value,)


class NodeResource(Value, frozen=True):
    """How much of its node's CPU, memory or huge pages a device takes while it is claimed."""

    per_device: int = 0
    capacity: str | None = None
    per_capacity: int = 1000
    """For each unit of that capacity which a share consumes."""
    per_pod: int = 0
    per_container: int = 0

    def mapped(self, share: FrozenMap[int] | None) -> int:
        if self.capacity is None:
            return self.per_device
        return -(-(share or EMPTY).get(self.capacity, 0) * self.per_capacity // 1000)


class Capacity(Value, frozen=True):
    """How much a device has of something, and in which portions a shareable one hands it out."""

    total: int
    default: int | None = None
    values: tuple[int, ...] = ()
    minimum: int = 0
    maximum: int | None = None
    step: int = 0

    def portion(self, asked: int | None) -> int | None:
        """What a request would consume, or None if the policy has no portion so large."""
        if asked is None:
            return self.total if self.default is None else self.default
        if self.values:
            return min((value for value in self.values if value >= asked), default=None)
        amount = max(asked, self.minimum)
        if self.step:
            amount += (self.minimum - amount) % self.step
        return amount if self.maximum is None or amount <= self.maximum else None


class Device(Value, frozen=True):
    """One device of a ResourceSlice."""

    name: str
    reach: Reach
    attributes: FrozenMap[Attribute] = EMPTY
    """By `domain/name`."""
    capacity: FrozenMap[Capacity] = EMPTY
    """By the name as published, which requests and results must repeat."""
    shareable: bool = False
    draws: FrozenMap[FrozenMap[int]] = EMPTY
    """What a partition takes from its parent, by counter set and counter."""
    taints: tuple[Taint, ...] = ()
    binds_to_node: bool = False
    has_binding_conditions: bool = False
    unjudged: str = ""
    """What it has that keeps Berth from telling whether it can be handed out."""
    node_resources: FrozenMap[NodeResource] = EMPTY


class Slice(Named, frozen=True):
    """A ResourceSlice: a part of one driver's pool of devices."""

    driver: str
    pool: str
    generation: int
    slices_in_pool: int
    reach: Reach | None
    """None if each device has its own."""
    devices: tuple[Device, ...] = ()
    counters: FrozenMap[FrozenMap[int]] = EMPTY


class DeviceClass(Named, frozen=True):
    """A name for the devices that match some selectors."""

    selectors: tuple[str, ...] = ()
    extended_resource: str | None = None
    created: float = math.inf
    """Unix time. Of the classes that name one extended resource, the newest serves it."""

    @property
    def resources(self) -> tuple[str, ...]:
        """The extended resources that it can serve."""
        implicit = f"deviceclass.resource.kubernetes.io/{self.name}"
        return (implicit, self.extended_resource) if self.extended_resource else (implicit,)


class UnhealthyPlugins(Value, frozen=True):
    """A node's detail: the extended resources that it lists at zero. Kubelet still takes them to
    be a device plugin's, and would refuse a pod that got them from a class."""

    resources: tuple[str, ...]


class TaintRule(Named, frozen=True):
    """An administrator's taint on every device that matches. None matches anything."""

    taint: Taint
    driver: str | None = None
    pool: str | None = None
    device: str | None = None
    device_class: str | None = None
    selectors: tuple[str, ...] = ()
    fault: str = ""
    """Why a selector was left out, so that the rule may match more than its author meant."""


def qualified(name: str, driver: str) -> str:
    """A name without a domain belongs to the driver's."""
    return name if "/" in name else f"{driver}/{name}"
