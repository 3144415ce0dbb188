"""The ledger of persistent volumes."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import product

import numpy as np
from msgspec.structs import replace

from berth.fit.capacity import Capacity
from berth.fit.columns import Mask
from berth.fit.hints import Changed, QueueingHint, QueueingHints
from berth.fit.labels import LabelFilter
from berth.fit.ledger import Allocator, Draft, NodeChange
from berth.fit.predicates import Miss, Predicate, reject
from berth.fit.table import NodeTable
from berth.fit.volumes import supply
from berth.fit.volumes.bindings import NOWHERE, Bindings
from berth.fit.volumes.capacity import add_limits
from berth.fit.volumes.limits import UNREGISTERED
from berth.fit.volumes.needs import (
    Need,
    Pin,
    anonymous,
    asks_of,
    class_of,
    has_volumes,
    inline_of,
    need_of,
    uses_of,
)
from berth.fit.volumes.reach import Reaches, describe
from berth.model import volumes
from berth.model.objects import ClusterObject
from berth.model.pod import Pod
from berth.model.refusal import Reason, Refusal
from berth.model.resources import MEMORY, format_amount
from berth.model.volumes import Disk, Use, VolumeGrant
from berth.model.words import plural

BINDING = "VolumeBinding"

_size = partial(format_amount, MEMORY)


class VolumeLedger(Allocator[Need, VolumeGrant]):
    """Binds and provisions volume claims, within reach, capacity and attach limits."""

    reads = (
        volumes.VolumeClaim,
        volumes.Volume,
        volumes.StorageClass,
        volumes.StorageDriver,
        volumes.NodeDrivers,
        volumes.StoragePool,
        volumes.Attachment,
    )

    def __init__(self, table: NodeTable, labels: LabelFilter) -> None:
        self._table, self._reaches = table, Reaches(table, labels)
        self.bindings = Bindings(self._reaches)

    def need(self, pod: Pod) -> Need | None:
        return need_of(self.bindings, pod) if pod.details and has_volumes(pod) else None

    def admits(self, need: Need, column: int) -> bool:
        node, limits = self._table.node(column).name, self.bindings.limits
        return (
            not (need.rejections or need.rivals)
            and all(self._reaches[pin.reach].item(column) for pin in need.pins)
            and all(limits[disks[0].driver].admits(disks, node) for disks in need.disks)
            and all(self._choose(uses, column)[0] == supply.FITS for uses in need.unbound)
        )

    def screen(self, need: Need, nodes: Mask) -> None:
        if need.rejections or need.rivals:
            nodes[:] = False
        for pin in need.pins:
            nodes &= self._reaches[pin.reach]
        for uses in need.unbound:
            nodes &= self._supply(uses).passing(asks_of(uses))
        for disks in need.disks:
            tally = self.bindings.limits[disks[0].driver].after(disks)
            nodes &= tally.attached <= tally.limit

    def predicates(self, need: Need) -> Iterable[Predicate]:
        hints = (self.bindings, Changed.NODE_LABELS, *need.watched)
        for refusal in need.rejections:
            yield reject(self._table.width, refusal, hints)
        for rival in need.rivals:
            yield from self._rival_predicates(*rival, hints)
        for pin in need.pins:
            yield self._pin_predicate(pin, hints)
        for uses in need.unbound:
            yield from self._supply_predicates(uses, hints)
        for disks in need.disks:
            yield from self._limit_predicates(disks, hints)

    def needs_of_job(self, pods: Sequence[Pod]) -> Sequence[Need | None]:
        needs = [self.need(pod) for pod in pods]
        if not any(needs):
            return needs
        users = Counter(key for need in needs if need for key in need.watched)
        shared = {key for key, count in users.items() if count > 1}
        return [need and anonymous(self.bindings, need, shared) for need in needs]

    def capacity(self, need: Need, capacity: Capacity) -> None:
        add_limits(self.bindings, self._reaches, need, capacity)

    def hints(self, need: Need) -> QueueingHints:
        supplies, limits = map(self._supply, need.unbound), self.bindings.limits
        return self.bindings, *need.watched, *supplies, *(limits[it[0].driver] for it in need.disks)

    def propose(self, need: Need, pod: Pod, draft: Draft) -> VolumeGrant:
        chosen = [self._choose(uses, draft.column)[1] for uses in need.unbound]
        return self._grant(need, pod, draft.column, chosen)

    def alternatives(
        self, need: Need, pod: Pod, draft: Draft, peers: Sequence[Need]
    ) -> Iterable[VolumeGrant]:
        choices = [
            list(self._supply(uses).choices(asks_of(uses), draft.column))
            or [self._choose(uses, draft.column)[1]]
            for uses in need.unbound
        ]
        return [self._grant(need, pod, draft.column, chosen) for chosen in product(*choices)]

    def confirms(self, need: Need, grant: VolumeGrant | None, column: int) -> bool:
        """The driver writes what was granted, so that must still be possible, or be overtaken."""
        granted = {use.key: use for use in grant.uses} if grant else {}
        for uses in need.unbound:
            for use in uses:
                was = granted.get(use.key)
                if was is None or (was.uid, was.ask) != (use.uid, use.ask):
                    return False
                if was.volume and not self.bindings.is_free(was.volume):
                    return False
        return all(p.use.key in granted and granted[p.use.key].uid == p.use.uid for p in need.pins)

    def caveats(self, pod: Pod, nodes: Mask) -> Iterable[Reason]:
        for _, claim, use in uses_of(self.bindings, pod) if nodes.any() else ():
            location = self.bindings.locations.get(use.key, NOWHERE)
            if claim and not claim.bound and (location.volume or location.node):
                waiting = awaited(replace(use, volume=location.volume, node=location.node))
                yield Reason(waiting, int(np.count_nonzero(nodes)))

    def adopt(self, pod: Pod, earlier: VolumeGrant | None) -> VolumeGrant | None:
        if not pod.details or not has_volumes(pod):
            return None
        # The pod's binding may be seen before its claims' are.
        return earlier or VolumeGrant(
            pod.uid, tuple([u for *_, u in uses_of(self.bindings, pod)]), inline_of(pod)
        )

    def take(self, grant: VolumeGrant, column: int) -> QueueingHints:
        node = self._table.node(column).name
        for disk in grant.inline:
            self.bindings.mount(disk, node, +1)
        return [hint for use in grant.uses for hint in self.bindings.hold(grant.pod, node, use)]

    def release(self, grant: VolumeGrant, column: int) -> QueueingHints:
        node = self._table.node(column).name
        touched = [hint for disk in grant.inline for hint in self.bindings.mount(disk, node, -1)]
        return touched + [
            it for use in grant.uses for it in self.bindings.let_go(grant.pod, use.key)
        ]

    def presume_gone(self, grant: VolumeGrant) -> None:
        for use in grant.uses:
            self.bindings.presume_gone(grant.pod, use.key)

    def observe(self, change: NodeChange) -> QueueingHints:
        _, old, new = change
        if not (old and new and old.labels == new.labels):
            self._reaches.clear()
            self.bindings.forget_nodes()
        return ()

    def learn(self, old: ClusterObject | None, new: ClusterObject | None) -> QueueingHints:
        return self.bindings.learn(old, new)

    def usage(self, column: int) -> object:
        node = self._table.node(column).name
        limits = {
            name: it.on(node) for name, it in self.bindings.limits.items() if any(it.on(node))
        }
        supplies = self.bindings.supplies.items()
        return limits, {name: it.assumed(node) for name, it in supplies if it.assumed(node)}

    def _grant(
        self, need: Need, pod: Pod, column: int, chosen: Iterable[Sequence[volumes.Volume | None]]
    ) -> VolumeGrant:
        node = self._table.node(column).name
        uses = {pin.use.key[1]: pin.use for pin in need.pins}
        for unbound, found in zip(need.unbound, chosen, strict=True):
            for use, volume in zip(unbound, found, strict=True):
                made = replace(use, volume=volume.name) if volume else replace(use, node=node)
                uses[use.key[1]] = made
        return VolumeGrant(pod.uid, tuple([uses[name] for _, name in need.watched]), need.inline)

    def _supply(self, uses: tuple[Use, ...]) -> supply.ClassSupply:
        return self.bindings.supplies[class_of(uses)]

    def _choose(self, uses: tuple[Use, ...], at: int) -> tuple[int, list[volumes.Volume | None]]:
        return self._supply(uses).choose(asks_of(uses), at)

    def _rival_predicates(
        self, claim: str, uid: str, node: str, hints: QueueingHints
    ) -> Iterator[Predicate]:
        problem = f'the volume claim "{claim}" is ReadWriteOncePod and in use'
        miss = Miss(problem, blame=lambda pod: int(pod.uid == uid), suspects=(uid,))
        yield reject(self._table.width, Refusal("VolumeInUse", problem, curable=True), hints, miss)
        # The rejection is all that is shown. This tells a preemptor which node to look at.
        there = np.arange(self._table.width) == self._table.columns[node]
        yield Predicate(there, hints, lambda _: Refusal("VolumeInUse", problem), lambda _: miss)

    def _pin_predicate(self, pin: Pin, hints: QueueingHints) -> Predicate:
        passes, use = self._reaches[pin.reach], pin.use
        code, where = "VolumeNodeAffinity", f"is being provisioned for {use.node}"
        if use.volume:
            code = code if pin.reach.terms is not None else "VolumeZone"
            where = f'has the volume "{use.volume}", which needs {describe(pin.reach)}'
        message = f'the volume claim "{use.key[1]}" {where}'
        return Predicate(
            passes=passes,
            hints=hints,
            refusal=lambda _: Refusal(code, message),
            miss=lambda _: Miss(f"is out of reach: {message}", "make room where the volume is"),
            hopeless=partial(np.invert, passes),
        )

    def _supply_predicates(
        self, uses: tuple[Use, ...], hints: tuple[QueueingHint, ...]
    ) -> Iterator[Predicate]:
        of_class, name = self._supply(uses), class_of(uses)
        verdicts, asks = of_class.verdicts(asks_of(uses)), asks_of(uses)
        claims = ", ".join(f'"{use.key[1]}"' for use in uses)
        sizes = " + ".join(_size(ask.size) for ask in asks)
        subject = f"the volume {plural(len(uses), 'claim')} {claims} ({sizes})"

        def predicate(verdict: int, code: str, lack: str, hint: str) -> Predicate:
            message = f'{lack} of the class "{name}" for {subject}'
            silent = f'its driver reports no capacity of the class "{name}", for {subject}'

            def is_unreported(columns: Iterable[int]) -> bool:
                free = map(of_class.most_free, columns)
                return verdict == supply.NO_CAPACITY and all(each is None for each in free)

            def refusal(nodes: Mask) -> Refusal:
                return Refusal(code, silent if is_unreported(np.flatnonzero(nodes)) else message)

            def miss(column: int) -> Miss:
                if is_unreported([column]):
                    how = "have it publish CSIStorageCapacity, or unset its storageCapacity"
                    return Miss(f"has no known storage: {silent}", f"check the driver: {how}")
                free = format_amount(MEMORY, of_class.most_free(column) or 0, asks[0].size)
                return Miss(
                    f"has {message}" + f"; {free} is free" * (verdict == supply.NO_CAPACITY), hint
                )

            return Predicate(verdicts != verdict, (of_class, *hints), refusal, miss)

        yield predicate(
            supply.NO_VOLUME, "NoMatchingVolume", "no free volume", "add a PersistentVolume"
        )
        yield predicate(
            supply.WRONG_TOPOLOGY, "VolumeTopology", "no storage", "widen its allowedTopologies"
        )
        yield predicate(supply.NO_CAPACITY, "StorageCapacity", "too little storage", "claim less")

    def _limit_predicates(
        self, disks: tuple[Disk, ...], hints: tuple[QueueingHint, ...]
    ) -> Iterator[Predicate]:
        driver = disks[0].driver
        limit = self.bindings.limits[driver]
        tally = limit.after(disks)
        absent = tally.limit == UNREGISTERED
        full = ~absent & (tally.used > tally.limit)
        lingering = ~absent & ~full & (tally.attached > tally.limit)

        def blame(pod: Pod) -> int:
            locations = (
                self.bindings.locations.get(u.key, NOWHERE) for *_, u in uses_of(self.bindings, pod)
            )
            held = (*(location.disk for location in locations), *inline_of(pod))
            return sum(bool(disk and disk.driver == driver) for disk in held)

        def crowded(column: int) -> Miss:
            most = int(tally.limit[column])
            problem = f"can attach {most:,} of {driver}'s volumes, and would need"
            needed = int(tally.used[column])
            return Miss(f"{problem} {needed:,}", blame=blame, gap=needed - most)

        def passing(failing: Mask, code: str, message: str, hint: str) -> Predicate:
            refusal, miss = Refusal(code, message), Miss(f"must wait: {message}", hint)
            return Predicate(~failing, (limit, *hints), lambda _: refusal, lambda _: miss)

        unregistered = f"the storage driver {driver} has not registered"
        yield passing(absent, "VolumeDriverMissing", unregistered, "run its node plugin there")
        refusal = Refusal("VolumeLimit", f"too many volumes of {driver} to attach", curable=True)
        yield Predicate(~full, (limit, *hints), lambda _: refusal, crowded)
        detaching = f"volumes of {driver} that no pod uses are still attached"
        yield passing(lingering, "VolumesDetaching", detaching, "look at its VolumeAttachments")


def awaited(use: Use) -> Refusal:
    how = f'bound to "{use.volume}"' if use.volume else f"provisioned for {use.node}"
    return Refusal(BINDING, f'it waits for the volume claim "{use.key[1]}" to be {how}')
