"""The devices within a node's reach, numbered. Nodes that reach the same ones share a set."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from functools import cached_property, lru_cache

from msgspec.structs import replace

from berth.fit.claims.allocations import Allocations
from berth.fit.claims.pools import (
    CounterId,
    ListedDevice,
    Pool,
    PoolId,
    Pools,
    View,
    in_order,
    reaches,
)
from berth.fit.claims.problem import Amounts, Layout, Partition, Supply
from berth.fit.claims.symmetry import joined
from berth.fit.columns import NodeStamps
from berth.fit.table import NodeTable
from berth.model.cpusets import NumaSet, members
from berth.model.devices import Device, DeviceId, Slice
from berth.model.frozen import Value, interned
from berth.model.links import Location
from berth.model.versions import KubernetesVersion

_STANDARD_NUMA = "resource.kubernetes.io/numaNode"
_NUMA_NAME = re.compile(r".*numa(_?node)?(_?id)?", re.IGNORECASE)
"""Drivers had names of their own before there was a standard one, so any domain will do."""
_NUMA_NUMBER = re.compile("[0-9]{1,3}")
_CPU_DRIVER = "dra.cpu"
_PCIE_ROOT = "resource.kubernetes.io/pcieRoot"


class _Likeness(Value, frozen=True):
    layout: Layout
    devices: tuple[tuple[str, Device, bool], ...]


class DeviceSet:
    """The devices that some nodes can use, and which of them are taken."""

    def __init__(self, view: View, pools: Pools, allocated: Allocations) -> None:
        self.view = view
        self.columns: set[int] = set()
        self._allocated = allocated
        current = [(pools[pool], name, by) for pool, name, by in view if name in pools[pool].slices]
        self.pools: dict[PoolId, Pool] = {pool.id: pool for pool, _, _ in current}
        self.offers: list[ListedDevice] = in_order(
            offer
            for pool, name, by in current
            for offer in pool.by_slice[name]
            if offer.device.reach in by and not pool.fault
        )
        self.numbers = {offer.id: number for number, offer in enumerate(self.offers)}
        self._counters: dict[CounterId, int] = {}
        self._totals: list[int] = []
        self.layout = self._lay_out()

    def groups(self, value_of: Callable[[ListedDevice], Hashable | None]) -> Partition:
        """The devices that have a value, grouped by it."""
        groups: dict[Hashable, int] = defaultdict(int)
        for number, offer in enumerate(self.offers):
            if (value := value_of(offer)) is not None:
                groups[value] |= 1 << number
        return tuple(groups.values())

    def by_attribute(self, name: str) -> tuple[int, ...]:
        """For each value, the devices that have it. Where some have lists, these overlap."""
        groups: dict[Hashable, int] = defaultdict(int)
        for number, offer in enumerate(self.offers):
            if attribute := offer.device.attributes.get(name):
                for item in attribute.items:
                    groups[attribute.type, item] |= 1 << number
        return tuple(dict.fromkeys(groups.values()))

    def outside(self, numa: NumaSet) -> int:
        """The devices that are known to be on other NUMA nodes."""
        return sum(devices for number, devices in self._by_numa.items() if not numa >> number & 1)

    @cached_property
    def cpus(self) -> int:
        """The devices that are CPUs, which a claim picks in kubelet's place."""
        return sum(1 << n for n, offer in enumerate(self.offers) if offer.id.driver == _CPU_DRIVER)

    def numa_nodes(self, devices: int) -> list[int]:
        return sorted(number for number, own in self._by_numa.items() if own & devices)

    @cached_property
    def locations(self) -> tuple[Location, ...]:
        """A device that names only its PCIe root lies where the others under that root do."""
        said = [
            (_numa(offer), offer.device.attributes.get(_PCIE_ROOT))
            if isinstance(offer.device.reach, str)
            else (None, None)
            for offer in self.offers
        ]
        of_root = {root: numa for numa, root in said if root and numa is not None}
        found = (
            Location(of_root.get(root) if root and numa is None else numa, root)
            for numa, root in said
        )
        return interned(tuple(found))

    @cached_property
    def _by_numa(self) -> dict[int, int]:
        by_numa: dict[int, int] = defaultdict(int)
        for number, (numa, _) in enumerate(self.locations):
            if numa is not None:
                by_numa[numa] |= 1 << number
        return by_numa

    @cached_property
    def likeness(self) -> Hashable:
        """Equal for sets that no claim can tell apart, but by a taint rule or in a message."""
        devices = (
            (it.id.driver, replace(it.device, reach=""), it.draws is None) for it in self.offers
        )
        is_sound = all(pool.complete and not pool.fault for pool in self.pools.values())
        return interned(_Likeness(self.layout, tuple(devices))) if is_sound else self

    @cached_property
    def is_local(self) -> bool:
        """Whether no other node can reach any of them."""
        return all(isinstance(offer.device.reach, str) for offer in self.offers)

    @cached_property
    def vacant(self) -> Supply:
        """The supply if nothing were held."""
        rooms = tuple(
            tuple(each.total for each in device.capacity.values()) if device.shareable else ()
            for _, device, _, _ in self.offers
        )
        unknown = sum(1 << n for n, offer in enumerate(self.offers) if offer.draws is None)
        return Supply(0, unknown, rooms, self.layout.counter_totals)

    @cached_property
    def supply(self) -> Supply:
        in_use, withheld = 0, self.vacant.withheld
        rooms, counters = list(self.vacant.rooms), list(self.vacant.counters)
        for pool in self.pools.values():
            for name, uses in self._allocated.uses(pool.id).items():
                if (offer := pool.offers.get(name)) is None:
                    # What it draws is no longer published, so no counter here can be trusted.
                    withheld |= self._partitions_of(pool)
                    continue
                for counter, amount in offer.draws or ():
                    if counter in self._counters:
                        counters[self._counters[counter]] -= amount
                if (number := self.numbers.get(offer.id)) is None:
                    continue
                in_use |= 1 << number
                for use in uses.elements() if offer.device.shareable else ():
                    if use.result.share is None:
                        withheld |= 1 << number
                    else:
                        rooms[number] = _less(rooms[number], offer, use.result.share)
        return Supply(in_use, withheld, tuple(rooms), tuple(counters))

    def supply_of(self, devices: int) -> Supply:
        """The supply, as if no other device were in use."""
        supply, vacant = self.supply, self.vacant
        if not supply.in_use & ~devices:
            return supply
        rooms, counters = list(vacant.rooms), list(vacant.counters)
        for device in members(devices):
            rooms[device] = supply.rooms[device]
            for counter, _ in self.layout.draws[device]:
                counters[counter] = supply.counters[counter]
        withheld = supply.withheld & devices | vacant.withheld
        return Supply(supply.in_use & devices, withheld, tuple(rooms), tuple(counters))

    def forget_supply(self) -> None:
        self.__dict__.pop("supply", None)

    def _partitions_of(self, pool: Pool) -> int:
        numbered = enumerate(self.offers)
        return sum(1 << n for n, offer in numbered if offer.draws and offer.id[:2] == pool.id)

    def _lay_out(self) -> Layout:
        drawers: dict[int, int] = defaultdict(int)
        draws = []
        for number, offer in enumerate(self.offers):
            own = []
            for counter, amount in offer.draws or ():
                if counter not in self._counters:
                    self._counters[counter] = len(self._counters)
                    self._totals.append(self.pools[offer.id[:2]].counters[counter])
                own.append((self._counters[counter], amount))
                drawers[self._counters[counter]] |= 1 << number
            draws.append(tuple(own))
        levels = self.groups(_numa), self.groups(lambda o: o.device.attributes.get(_PCIE_ROOT))
        layout = Layout(
            shareable=sum(1 << n for n, offer in enumerate(self.offers) if offer.device.shareable),
            draws=tuple(draws),
            capacity_names=tuple(
                tuple(device.capacity) if device.shareable else ()
                for _, device, _, _ in self.offers
            ),
            counter_names=tuple(counter.name for counter in self._counters),
            counter_totals=tuple(self._totals),
            blocks=joined(drawers.values()),
            topology=tuple(groups for groups in levels if len(groups) > 1),
        )
        return interned(layout)


def _less(room: Amounts, offer: ListedDevice, share: dict[str, int]) -> Amounts:
    return tuple(
        n - share.get(name, 0) for n, name in zip(room, offer.device.capacity, strict=True)
    )


def _numa(offer: ListedDevice) -> int | None:
    """Linux gives -1 for a device whose NUMA node it does not know. A list has its own first."""
    attributes = offer.device.attributes
    for name in (_STANDARD_NUMA, *filter(_is_numa_name, attributes)):
        if (found := attributes.get(name)) and _NUMA_NUMBER.fullmatch(str(found.items[0])):
            return int(found.items[0])
    return None


@lru_cache(maxsize=1024)
def _is_numa_name(attribute: str) -> bool:
    return _NUMA_NAME.fullmatch(attribute) is not None


class DeviceSets:
    """Each node's set, made when first asked for."""

    def __init__(self, table: NodeTable, allocated: Allocations) -> None:
        self.stamps = NodeStamps()
        """Touched where a node's set or its supply changes."""
        self.pools = Pools()
        self._table = table
        self._allocated = allocated
        self._of_column: dict[int, DeviceSet] = {}
        self._of_view: dict[View, DeviceSet] = {}
        self._of_pool: dict[PoolId, set[DeviceSet]] = {}

    def __getitem__(self, column: int) -> DeviceSet:
        if (device_set := self._of_column.get(column)) is None:
            view = self.pools.view(self._table.node(column))
            if (device_set := self._of_view.get(view)) is None:
                device_set = self._of_view[view] = DeviceSet(view, self.pools, self._allocated)
                for pool, _, _ in view:
                    self._of_pool.setdefault(pool, set()).add(device_set)
            self._of_column[column] = device_set
            device_set.columns.add(column)
        return device_set

    def follow(self, version: KubernetesVersion) -> None:
        self.forget(self._of_column)
        self.pools.follow(version)

    def replace_slice(self, old: Slice | None, new: Slice | None) -> None:
        for each in filter(None, (old, new)):
            for device_set in list(self._of_pool.get((each.driver, each.pool), ())):
                self.forget(device_set.columns)
        if old:
            self.pools.remove(old)
        if new:
            self.pools.add(new)
            for reach in reaches(new):
                if not isinstance(reach, str):
                    self.forget(self._of_column)
                elif reach in self._table.columns:
                    self.forget([self._table.columns[reach]])

    def resupply(self, devices: Iterable[DeviceId]) -> list[DeviceSet]:
        """These were taken or freed. Returns the sets whose supply that changes."""
        changed = {
            device_set: None
            for device in devices
            for device_set in self._of_pool.get(device[:2], ())
            if device in device_set.numbers or device_set.layout.blocks
        }
        for device_set in changed:
            device_set.forget_supply()
            self.stamps.touch_all(device_set.columns)
        return list(changed)

    def forget(self, columns: Iterable[int]) -> None:
        columns = list(columns)
        self.stamps.touch_all(columns)
        for column in columns:
            if (device_set := self._of_column.pop(column, None)) is None:
                continue
            device_set.columns.remove(column)
            if not device_set.columns:
                del self._of_view[device_set.view]
                for pool in {pool for pool, _, _ in device_set.view}:
                    self._of_pool[pool].remove(device_set)
                    if not self._of_pool[pool]:
                        del self._of_pool[pool]
