"""Where each claim's data is or will be, and what that takes from supply and from attach limits.

All of it is derived, claim by claim, from the objects and the grants. What the cluster says of a
claim outranks what was assumed, so an assumption ends when the cluster catches up.
"""

import sys
from collections.abc import Hashable, Iterable
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from berth.fit.columns import Memo
from berth.fit.hints import QueueingHint
from berth.fit.volumes.limits import Limit
from berth.fit.volumes.reach import Reaches
from berth.fit.volumes.supply import ClassSupply
from berth.model.objects import ClusterObject
from berth.model.volumes import (
    Attachment,
    ClaimKey,
    Disk,
    NodeDrivers,
    StorageClass,
    StorageDriver,
    StoragePool,
    Use,
    Volume,
    VolumeClaim,
    VolumeRequest,
)

K = TypeVar("K", bound=Hashable)
V = TypeVar("V", bound=Hashable)


class Location(NamedTuple):
    """A claim has a volume, or a node for which one is being made, or neither."""

    volume: str = ""
    node: str = ""
    ask: VolumeRequest | None = None
    disk: Disk | None = None


NOWHERE = Location()


class _Index(dict[K, set[V]]):
    def note(self, key: K, value: V, present: bool) -> None:
        if present:
            self.setdefault(key, set()).add(value)
        else:
            self[key].remove(value)
            if not self[key]:
                del self[key]


class Bindings:
    """The volume or the selected node of every claim, observed or assumed."""

    def __init__(self, reaches: Reaches) -> None:
        self.claims: dict[ClaimKey, VolumeClaim] = {}
        self.volumes: dict[str, Volume] = {}
        self.classes: dict[str, StorageClass] = {}
        self.locations: dict[ClaimKey, Location] = {}
        self.holders: dict[ClaimKey, dict[str, tuple[str, Use]]] = {}
        """By their UIDs, the node and use of each pod that has the claim."""
        self.supplies: Memo[str, ClassSupply] = Memo(lambda _: ClassSupply(reaches), sys.maxsize)
        self._nodes: dict[str, NodeDrivers] = {}
        self.limits: Memo[str, Limit] = Memo(
            lambda driver: Limit(driver, reaches.table, self._nodes), sys.maxsize
        )
        self._drivers: dict[str, StorageDriver] = {}
        self._default_class = ""
        self._reserved = _Index[ClaimKey, str]()
        self._tenants = _Index[str, ClaimKey]()
        self._attachments = _Index[str, Attachment]()
        self._free_volumes: dict[str, Volume] = {}

    def resolved(self, ask: VolumeRequest) -> VolumeRequest:
        if ask.storage_class is None:
            return replace(ask, storage_class=self._default_class)
        return ask

    def reserved_for(self, key: ClaimKey, uid: str, ask: VolumeRequest) -> str:
        """The name of the volume whose `claimRef` awaits this claim, if one does."""
        for name in sorted(self._reserved.get(key, ())):
            volume = self.volumes[name]
            if volume.claim_uid in ("", uid) and volume.can_hold(ask):
                return name
        return ""

    def is_free(self, volume: str) -> bool:
        return volume in self._free_volumes

    def disk(self, key: ClaimKey, volume: str, ask: VolumeRequest | None) -> Disk | None:
        if volume:
            return self.volumes[volume].disk if volume in self.volumes else None
        maker = self.classes.get(ask.storage_class or "") if ask else None
        return Disk(maker.provisioner, key) if maker and maker.provisioner else None

    def hold(self, pod: str, node: str, use: Use) -> list[QueueingHint]:
        touched = self._count(self.locations.get(use.key, NOWHERE), [node], +1)
        self.holders.setdefault(use.key, {})[pod] = node, use
        return [*touched, *self._settle(use.key)]

    def let_go(self, pod: str, key: ClaimKey) -> list[QueueingHint]:
        node, _ = self.holders[key].pop(pod)
        if not self.holders[key]:
            del self.holders[key]
        return [*self._count(self.locations.get(key, NOWHERE), [node], -1), *self._settle(key)]

    def mount(self, disk: Disk, node: str, change: int) -> list[QueueingHint]:
        """For a disk that has no claim."""
        self.limits[disk.driver].use(disk, node, change)
        return [self.limits[disk.driver]] if change < 0 else []

    def presume_gone(self, pod: str, key: ClaimKey) -> None:
        if disk := self.locations.get(key, NOWHERE).disk:
            self.limits[disk.driver].presume_detached(disk, self.holders[key][pod][0])

    def attachments_of(self, key: ClaimKey, node: str) -> list[Attachment]:
        volume = self.locations.get(key, NOWHERE).volume
        return [each for each in self._attachments.get(volume, ()) if each.node == node]

    def forget_nodes(self) -> None:
        for supply in self.supplies.values():
            supply.forget_nodes()
        for limit in self.limits.values():
            limit.forget_nodes()

    def learn(self, old: ClusterObject | None, new: ClusterObject | None) -> list[QueueingHint]:
        """A change is a going and a coming, after which the claims in question are settled."""
        touched: list[QueueingHint] = []
        unsettled: set[ClaimKey] = set()
        for cluster_object, present in ((old, False), (new, True)):
            match cluster_object:
                case VolumeClaim():
                    _put(self.claims, cluster_object.key, cluster_object, present)
                    unsettled.add(cluster_object.key)
                case Volume():
                    touched += self._note_volume(cluster_object, present)
                    unsettled.update(
                        self._tenants.get(cluster_object.name, ()),
                        filter(None, [cluster_object.claim]),
                    )
                case StorageClass():
                    _put(self.classes, cluster_object.name, cluster_object, present)
                    touched += self._configure([cluster_object.name])
                    unsettled.update(self.claims, self.holders)
                case StorageDriver():
                    _put(self._drivers, cluster_object.name, cluster_object, present)
                    self.limits[cluster_object.name].declared = self._drivers.get(
                        cluster_object.name
                    )
                    touched += [*self._configure(self.classes), *self._relimit()]
                case NodeDrivers():
                    _put(self._nodes, cluster_object.node, cluster_object, present)
                    for driver in cluster_object.limits:
                        self.limits[driver].registrations += 1 if present else -1
                    touched += self._relimit()
                case StoragePool():
                    supply = self.supplies[cluster_object.storage_class]
                    (supply.add_pool if present else supply.remove_pool)(cluster_object)
                    touched.append(supply)
                case Attachment():
                    self._attachments.note(cluster_object.volume, cluster_object, present)
                    touched += self._attach([cluster_object], 1 if present else -1)
        return [*touched, *(hint for key in unsettled for hint in self._settle(key))]

    def _note_volume(self, volume: Volume, present: bool) -> list[QueueingHint]:
        attachments = self._attachments.get(volume.name, ())
        self._attach(attachments, -1)
        _put(self.volumes, volume.name, volume, present)
        if volume.claim:
            self._reserved.note(volume.claim, volume.name, present)
        return [*self._attach(attachments, +1), *self._resupply(volume.name)]

    def _attach(self, attachments: Iterable[Attachment], change: int) -> list[QueueingHint]:
        touched: list[QueueingHint] = []
        for each in attachments:
            volume = self.volumes.get(each.volume)
            disk = (volume and volume.disk) or Disk(each.driver, each.volume)
            self.limits[disk.driver].attach(disk, each.node, change)
            touched.append(self.limits[disk.driver])
        return touched

    def _configure(self, names: Iterable[str]) -> list[QueueingHint]:
        """Of several default classes, Kubernetes takes the newest."""
        defaults = [(-it.created, it.name) for it in self.classes.values() if it.default]
        self._default_class = min(defaults)[1] if defaults else ""
        for name in names:
            storage_class = self.classes.get(name)
            driver = self._drivers.get(storage_class.provisioner) if storage_class else None
            self.supplies[name].configure(storage_class, bool(driver and driver.reports_capacity))
        return [self]

    def _relimit(self) -> list[QueueingHint]:
        for limit in self.limits.values():
            limit.forget_nodes()
        return list(self.limits.values())

    def _location(self, key: ClaimKey) -> Location:
        claim = self.claims.get(key)
        volume, node, ask = "", "", None
        if claim:
            ask = self.resolved(claim.ask)
            volume = claim.volume or self.reserved_for(key, claim.uid, ask)
            node = "" if volume else claim.selected_node
        if not volume and not node:
            uses = (use for _, use in self.holders.get(key, {}).values())
            if (use := next((use for use in uses if use.volume or use.node), None)) is None:
                is_held = key in self.holders
                return Location(disk=self.disk(key, "", ask)) if is_held else NOWHERE
            volume, node, ask = use.volume, use.node, use.ask
        return Location(volume, node, ask if node else None, self.disk(key, volume, ask))

    def _settle(self, key: ClaimKey) -> list[QueueingHint]:
        old, new = self.locations.pop(key, NOWHERE), self._location(key)
        if new != NOWHERE:
            self.locations[key] = new
        touched: list[QueueingHint] = [key]
        if old == new:
            return touched
        nodes = [node for node, _ in self.holders.get(key, {}).values()]
        for location, change in ((old, -1), (new, +1)):
            touched += self._count(location, nodes, change)
            if location.volume:
                self._tenants.note(location.volume, key, change > 0)
                touched += self._resupply(location.volume)
            elif location.ask:
                supply = self.supplies[location.ask.storage_class or ""]
                supply.assume(location.node, change * location.ask.size)
                touched += [supply] if change < 0 else []
        return touched

    def _count(self, location: Location, nodes: list[str], change: int) -> list[QueueingHint]:
        if location.disk is None or not nodes:
            return []
        limit = self.limits[location.disk.driver]
        for node in nodes:
            limit.use(location.disk, node, change)
        return [limit] if change < 0 else []

    def _resupply(self, name: str) -> list[QueueingHint]:
        if old := self._free_volumes.pop(name, None):
            self.supplies[old.storage_class].remove(old)
        volume = self.volumes.get(name)
        if volume is None or not volume.is_free or name in self._tenants:
            return []
        self._free_volumes[name] = volume
        self.supplies[volume.storage_class].add(volume)
        return [self.supplies[volume.storage_class]]


def _put(known: dict[K, V], key: K, cluster_object: V, present: bool) -> None:
    if present:
        known[key] = cluster_object
    else:
        del known[key]
