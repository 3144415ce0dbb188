"""What a pod's claims ask of a node, given where they stand now."""

from collections import defaultdict
from collections.abc import Collection, Iterator

from msgspec.structs import replace

from berth.fit.volumes.bindings import NOWHERE, Bindings
from berth.model.demand import NodeTerm
from berth.model.frozen import Value, of_type
from berth.model.pod import Pod
from berth.model.refusal import Refusal
from berth.model.selectors import Requirement, Selector
from berth.model.volumes import (
    MANY_NODES,
    ONE_POD,
    ClaimKey,
    Disk,
    InlineDisks,
    PodVolume,
    PodVolumes,
    Reach,
    Use,
    VolumeClaim,
    VolumeRequest,
)

NO_NAME = "", ""


class Pin(Value, frozen=True):
    """A claim whose place is settled."""

    use: Use
    reach: Reach


class Need(Value, frozen=True):
    """A pod's volume claims: those that tie it to some nodes, and those still unbound."""

    watched: tuple[ClaimKey, ...]
    rejections: tuple[Refusal, ...] = ()
    rivals: tuple[tuple[str, str, str], ...] = ()
    """Each claim for one pod that another has: its name, and that pod's UID and node."""
    pins: tuple[Pin, ...] = ()
    unbound: tuple[tuple[Use, ...], ...] = ()
    """The claims that need a volume, by class, the smallest first."""
    disks: tuple[tuple[Disk, ...], ...] = ()
    """By driver."""
    exclusive: bool = False
    inline: tuple[Disk, ...] = ()
    """Those among `disks` that no claim stands for."""


def volumes_of(pod: Pod) -> tuple[PodVolume, ...]:
    found = of_type(PodVolumes, pod.details)
    return found.volumes if found else ()


def inline_of(pod: Pod) -> tuple[Disk, ...]:
    found = of_type(InlineDisks, pod.details)
    return found.attached if found else ()


def has_volumes(pod: Pod) -> bool:
    return bool(volumes_of(pod) or inline_of(pod))


def uses_of(bindings: Bindings, pod: Pod) -> Iterator[tuple[PodVolume, VolumeClaim | None, Use]]:
    """Each of the pod's claims once, with nothing chosen for it."""
    for name, volume in {each.claim_name(pod.name): each for each in volumes_of(pod)}.items():
        if claim := bindings.claims.get((pod.namespace, name)):
            yield volume, claim, Use(claim.key, claim.uid, bindings.resolved(claim.ask))
        elif volume.template:
            yield volume, None, Use((pod.uid, name), "", bindings.resolved(volume.template))
        else:
            yield volume, None, Use((pod.namespace, name))


def need_of(bindings: Bindings, pod: Pod) -> Need:
    watched, rejections, pins, exclusive = [], [], [], False
    rivals: list[tuple[str, str, str]] = []
    unbound: defaultdict[str, list[Use]] = defaultdict(list)
    disks: defaultdict[str, dict[Disk, None]] = defaultdict(dict)
    for volume, claim, use in uses_of(bindings, pod):
        name, ask = use.key[1], use.ask
        watched.append((pod.namespace, name))
        if objection := _objection(bindings, pod, volume, claim, use):
            rejections.append(Refusal(objection[0], f'the volume claim "{name}" {objection[1]}'))
            continue
        assert ask is not None
        if ONE_POD in ask.modes:
            exclusive, holders = True, sorted(bindings.holders.get(use.key, {}).items())
            rivals += [(name, uid, node) for uid, (node, _) in holders if uid != pod.uid]
        pin = _pin(bindings, pod, use)
        if pin:
            pins.append(pin)
        else:
            unbound[ask.storage_class or ""].append(use)
        if disk := bindings.disk(use.key, pin.use.volume if pin else "", ask):
            disks[disk.driver][disk] = None
    for disk in inline_of(pod):
        disks[disk.driver][disk] = None
    return Need(
        tuple(watched),
        tuple(rejections),
        tuple(rivals),
        tuple(pins),
        tuple(tuple(sorted(uses, key=_size)) for uses in unbound.values()),
        tuple(map(tuple, disks.values())),
        exclusive,
        inline_of(pod),
    )


def asks_of(uses: tuple[Use, ...]) -> tuple[VolumeRequest, ...]:
    return tuple([use.ask for use in uses if use.ask])


def class_of(uses: tuple[Use, ...]) -> str:
    return (uses[0].ask and uses[0].ask.storage_class) or ""


def anonymous(bindings: Bindings, need: Need, shared: Collection[ClaimKey]) -> Need:
    """Without the names of the claims that are not `shared`, nor of their volumes and disks."""

    def unnamed(use: Use) -> Use:
        return use if use.key in shared else Use(NO_NAME, ask=use.ask)

    uses = (*(pin.use for pin in need.pins), *(use for each in need.unbound for use in each))
    common = {bindings.disk(use.key, use.volume, use.ask) for use in uses if use.key in shared}

    def own(disk: Disk) -> Disk:
        is_known = (
            disk in common or disk in need.inline or bindings.limits[disk.driver].is_attached(disk)
        )
        return disk if is_known else Disk(disk.driver, NO_NAME)

    return replace(
        need,
        watched=tuple(key for key in need.watched if key in shared),
        pins=tuple(Pin(unnamed(pin.use), pin.reach) for pin in need.pins),
        unbound=tuple(tuple(map(unnamed, uses)) for uses in need.unbound),
        disks=tuple(tuple(map(own, disks)) for disks in need.disks),
    )


def _size(use: Use) -> int:
    return use.ask.size if use.ask else 0


def _objection(
    bindings: Bindings, pod: Pod, volume: PodVolume, claim: VolumeClaim | None, use: Use
) -> tuple[str, str] | None:
    """Why no node will do: a code, and what to say of the claim."""
    if use.ask is None:
        made = volume.kind == "ephemeral"
        return "VolumeClaimMissing", "has not been created yet" if made else "does not exist"
    if claim:
        if claim.deleting:
            return "VolumeClaimUnusable", "is being deleted"
        if volume.kind == "ephemeral" and claim.owner != pod.uid:
            return "VolumeClaimUnusable", "exists, but was not made for this pod"
        if claim.lost or (claim.bound and claim.volume not in bindings.volumes):
            return "VolumeMissing", f'is bound to "{claim.volume}", which is lost or missing'
        if claim.bound:
            return None
        if claim.volume:
            return "VolumeClaimUnbound", f'names "{claim.volume}", but is not bound to it yet'
    if not (name := use.ask.storage_class):
        return "VolumeClaimUnbound", "is not bound, and has no storage class"
    if name not in bindings.classes:
        return "StorageClassMissing", f'needs the storage class "{name}", which does not exist'
    if not bindings.classes[name].waits:
        return "VolumeClaimUnbound", f'is not bound yet; its class "{name}" binds without a pod'
    return None


def _pin(bindings: Bindings, pod: Pod, use: Use) -> Pin | None:
    assert use.ask is not None
    location, named = bindings.locations.get(use.key, NOWHERE), (pod.namespace, use.key[1])
    volume = location.volume or bindings.reserved_for(named, use.uid, use.ask)
    if volume in bindings.volumes:
        return Pin(Use(use.key, use.uid, use.ask, volume), bindings.volumes[volume].reach)
    if not location.node:
        return None
    settled = Use(use.key, use.uid, use.ask, node=location.node)
    # A gang that shares one new volume could never start if all of it had to be on one node.
    if pod.membership and not MANY_NODES.isdisjoint(use.ask.modes):
        return Pin(settled, bindings.classes[use.ask.storage_class or ""].reach)
    only = Selector((Requirement("metadata.name", "In", (location.node,)),))
    return Pin(settled, Reach((NodeTerm(fields=only),)))
