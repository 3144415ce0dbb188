"""Slices, the pools that they add up to, and the devices that each node can reach."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from berth.model.devices import Device, DeviceId, Reach, Slice
from berth.model.node import Node
from berth.model.versions import KubernetesVersion

INCOMPLETE = "is not completely published"

PoolId = tuple[str, str]
"""Driver and pool."""


class CounterId(NamedTuple):
    """Names a counter that the partitions of a device share."""

    slice: str
    counter_set: str
    name: str


class ListedDevice(NamedTuple):
    """A device as its slice lists it, with what it draws from shared counters."""

    id: DeviceId
    device: Device
    slice: str
    draws: tuple[tuple[CounterId, int], ...] | None
    """None if it draws on a counter that is not published."""


class Pool:
    """The slices of a pool's highest generation. Nothing in it depends on the order of listing."""

    def __init__(self, slices: Iterable[Slice], strict: bool) -> None:
        """`strict`, as from Kubernetes 1.35, makes any flaw the whole pool's."""
        slices = sorted(slices, key=lambda each: (each.generation, each.name))
        last = slices[-1]
        self.id: PoolId = last.driver, last.pool
        self.slices = {each.name: each for each in slices if each.generation == last.generation}
        self.complete = all(s.slices_in_pool == len(self.slices) for s in self.slices.values())
        self.counters = {
            CounterId(each.name, counter_set, name): amount
            for each in self.slices.values()
            for counter_set, counters in each.counters.items()
            for name, amount in counters.items()
        }
        self._homes = {counter.counter_set: counter.slice for counter in self.counters}
        self.by_slice = {
            each.name: [self._offer(each, device) for device in each.devices]
            for each in self.slices.values()
        }
        listed = [offer for offers in self.by_slice.values() for offer in offers]
        self.offers = {offer.id.name: offer for offer in listed}
        self.fault = self._fault(listed, strict)
        """Why none of it can be used, if so. It continues "the pool"."""

    def __str__(self) -> str:
        return "/".join(self.id)

    def _fault(self, listed: list[ListedDevice], strict: bool) -> str:
        if strict and not self.complete:
            return INCOMPLETE
        names = Counter(offer.id.name for offer in listed)
        sets = Counter(name for each in self.slices.values() for name in each.counters if strict)
        if twice := [name for it in (names, sets) for name, count in it.items() if count > 1]:
            return f"lists {min(twice)} twice"
        if strict and (dangling := [offer.id.name for offer in listed if offer.draws is None]):
            return f"does not publish a counter of {min(dangling)}"
        return ""

    def _offer(self, home: Slice, device: Device) -> ListedDevice:
        """A counter set lies in the device's own slice or, since Kubernetes 1.35, in any."""
        draws = []
        for counter_set, amounts in device.draws.items():
            source = home.name if counter_set in home.counters else self._homes.get(counter_set, "")
            draws += [(CounterId(source, counter_set, name), n) for name, n in amounts.items()]
        known = all(counter in self.counters for counter, _ in draws)
        identity = DeviceId(home.driver, home.pool, device.name)
        return ListedDevice(identity, device, home.name, tuple(draws) if known else None)


View = tuple[tuple[PoolId, str, frozenset[Reach]], ...]
"""The slices that a node reaches, and by which of their devices' rules."""


class Pools:
    """A pool is put together when it is next read, so listing one of many slices costs little."""

    def __init__(self) -> None:
        self.with_node_resources: set[str] = set()
        """The slices of which some device takes of its node's own resources."""
        self._strict = False
        self._slices: dict[PoolId, dict[str, Slice]] = defaultdict(dict)
        self._built: dict[PoolId, Pool] = {}
        self._local: dict[str, set[tuple[PoolId, str]]] = defaultdict(set)
        self._roaming: dict[Reach, set[tuple[PoolId, str]]] = defaultdict(set)

    def __getitem__(self, pool: PoolId) -> Pool:
        if pool not in self._built:
            self._built[pool] = Pool(self._slices[pool].values(), self._strict)
        return self._built[pool]

    def __iter__(self) -> Iterator[Pool]:
        return (self[pool] for pool in sorted(self._slices))

    def ids(self) -> list[PoolId]:
        return list(self._slices)

    def get(self, pool: PoolId) -> Pool | None:
        return self[pool] if pool in self._slices else None

    def follow(self, version: KubernetesVersion) -> None:
        self._strict = version.minor >= 35
        self._built.clear()

    def add(self, new: Slice) -> None:
        pool = new.driver, new.pool
        self._built.pop(pool, None)
        self._slices[pool][new.name] = new
        if any(device.node_resources for device in new.devices):
            self.with_node_resources.add(new.name)
        for reach in reaches(new):
            index = self._local[reach] if isinstance(reach, str) else self._roaming[reach]
            index.add((pool, new.name))

    def remove(self, old: Slice) -> None:
        pool = old.driver, old.pool
        self._built.pop(pool, None)
        del self._slices[pool][old.name]
        self.with_node_resources.discard(old.name)
        if not self._slices[pool]:
            del self._slices[pool]
        for reach in reaches(old):
            index = self._local[reach] if isinstance(reach, str) else self._roaming[reach]
            index.remove((pool, old.name))
            if not index and isinstance(reach, str):
                del self._local[reach]
            elif not index:
                del self._roaming[reach]

    def view(self, node: Node) -> View:
        """It includes outdated slices, which come back into force if the newer ones go."""
        found: dict[tuple[PoolId, str], set[Reach]] = defaultdict(set)
        for each in self._local.get(node.name, ()):
            found[each].add(node.name)
        for reach, slices in self._roaming.items():
            for each in slices if reaches_node(reach, node) else ():
                found[each].add(reach)
        return tuple((pool, name, frozenset(found[pool, name])) for pool, name in sorted(found))


def reaches(published: Slice) -> set[Reach]:
    if published.reach is not None:
        return {published.reach}
    return {device.reach for device in published.devices}


def reaches_node(reach: Reach, node: Node) -> bool:
    if isinstance(reach, str):
        return reach == node.name
    return reach.labels.matches(node.labels) and all(
        requirement.accepts(node.name) for requirement in reach.fields.requirements
    )


def in_order(offers: Iterable[ListedDevice]) -> list[ListedDevice]:
    """By name, with `gpu-2` before `gpu-10`."""
    return sorted(offers, key=lambda offer: (*offer.id[:2], _natural(offer.id.name), offer.id))


@lru_cache(maxsize=4096)
def _natural(name: str) -> str:
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), name)
