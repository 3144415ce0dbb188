"""The pod annotations in which a scheduler tells device plugins what it chose, both ways."""

import re
from collections.abc import Iterator, Mapping, Sequence

import msgspec

from berth.formats.hami.asks import containers, stated
from berth.formats.kubernetes import schema
from berth.model.cards import SOFT, WHOLE_CARD, Card, Cards, Span
from berth.model.shares import DeviceAllocation, Shares
from berth.model.vendors import Vendor

NODE = "hami.io/vgpu-node"
"""Also a label, by which HAMi's monitor finds its pods."""
CHOICE_TIME = "hami.io/vgpu-time"
BIND_TIME = "hami.io/bind-time"
BIND_PHASE = "hami.io/bind-phase"
MIG_INSTANCES = "hami.io/vgpu-mig-allocations"
DSMLU_FLAGS = ("CAMBRICON_DSMLU_ASSIGHED", "CAMBRICON_DSMLU_ASSIGNED")
"""Cambricon's plugin reads the first. HAMi writes the second."""
RECORD = re.compile(r"hami\.io/(?P<stem>.+)-devices-(?P<kind>allocated|to-allocate)")

_ENTRY = re.compile(
    r"\s*+(?P<card>[^,\[]++)(?P<old_mig>\[[^,]*\])?,[^,]*,"
    r"(?P<memory>[0-9]{1,9}),(?P<cores>[0-9]{1,6})\s*(,.*)?"
)


class Placement(msgspec.Struct):
    """The memory slices of a card that a MIG instance takes."""

    start: int
    size: int


class MigInstance(msgspec.Struct, rename="camel", omit_defaults=True, kw_only=True):
    """One MIG instance, as HAMi's annotation lists it."""

    container_index: int
    device_index: int
    card: str = msgspec.field(name="gpuUUID")
    profile: str
    placement: Placement
    # The plugin adds these once the instance exists.
    uuid: str = msgspec.field(default="", name="migUUID")
    gpu_instance: int | None = msgspec.field(default=None, name="gpuInstanceID")
    compute_instance: int | None = msgspec.field(default=None, name="computeInstanceID")


class _Vnpu(msgspec.Struct, omit_defaults=True):
    UUID: str
    temp: str = ""
    memory: int = 0
    core: int = 0


def allocated_key(vendor: Vendor) -> str:
    return f"hami.io/{vendor.stem}-devices-allocated"


def annotate(
    shares: Shares, allocations: Sequence[DeviceAllocation], node: str, cards: Cards, now: float
) -> dict[str, str | None]:
    """A merge patch's annotations. None removes what an earlier attempt may have left."""
    seconds = str(int(now))
    annotations: dict[str, str | None] = {
        NODE: node,
        CHOICE_TIME: seconds,
        BIND_TIME: seconds,
        BIND_PHASE: "allocating",
        MIG_INSTANCES: None,
    }
    for vendor in dict.fromkeys(allocation.vendor for allocation in allocations):
        by_id = {card.id: card for card in cards.by_vendor[vendor.word]}
        own = [allocation for allocation in allocations if allocation.vendor == vendor]
        groups = [[s for s in own if s.container.position == n] for n in range(shares.containers)]
        record = "".join(
            "".join(_entry(allocation, by_id[allocation.card]) for allocation in group) + ";"
            for group in groups
        )
        annotations[allocated_key(vendor)] = record
        annotations[f"hami.io/{vendor.stem}-devices-to-allocate"] = record
        if instances := list(_instances(groups)):
            annotations[MIG_INSTANCES] = msgspec.json.encode(instances).decode()
        if vendor.dialect == "dsmlu":
            first = own[0]
            profile = by_id[first.card].index, first.cores, first.memory // vendor.memory_unit
            annotations["CAMBRICON_DSMLU_PROFILE"] = "_".join(map(str, profile))
            annotations |= dict.fromkeys(DSMLU_FLAGS, "false")
        elif vendor.dialect == "vnpu":
            soft = any(ask.vendor == vendor and ask.filter.modes == SOFT for ask in shares.asks)
            vnpus = [_vnpu(allocation, soft) for allocation in own]
            annotations[f"huawei.com/{vendor.word}"] = msgspec.json.encode(vnpus).decode()
            annotations["predicate-time"] = seconds
    return annotations


def read_allocations(
    spec: schema.PodSpec, annotations: Mapping[str, str], vendors: Sequence[Vendor]
) -> list[DeviceAllocation]:
    """A record that cannot be read counts as none, and the pod's limits then speak for it."""
    if not (recorded := [vendor for vendor in vendors if allocated_key(vendor) in annotations]):
        return []
    every = list(containers(spec))
    instances = mig_instances(annotations.get(MIG_INSTANCES))
    allocations = []
    for vendor in recorded:
        groups = [_group(each) for each in annotations[allocated_key(vendor)].split(";")]
        filled = {position: group for position, group in enumerate(groups) if group}
        asking = [each for each, written in every if stated(written, vendor).get(vendor.count)]
        # HAMi 2.10.0 leaves out the groups of containers that ask for nothing.
        if len(asking) != len(filled):
            asking = [every[min(position, len(every) - 1)][0] for position in filled if every]
        for container, (position, group) in zip(asking, filled.items(), strict=False):
            for number, entry in enumerate(group):
                profile, span = "", WHOLE_CARD if entry["old_mig"] else None
                if (mig := instances.get((position, number))) and mig.card == entry["card"]:
                    profile, span = mig.profile, Span(mig.placement.start, mig.placement.size)
                sizes = int(entry["memory"]), int(entry["cores"])
                allocations.append(
                    DeviceAllocation(container, vendor, entry["card"], *sizes, profile, span)
                )
    return sorted(
        allocations, key=lambda allocation: (allocation.container.position, allocation.vendor.word)
    )


def mig_instances(text: str | None) -> dict[tuple[int, int], MigInstance]:
    """By the positions of their group and of their entry in it."""
    try:
        listed = msgspec.json.decode(text, type=list[MigInstance]) if text else []
    except (msgspec.DecodeError, RecursionError):
        return {}
    return {(each.container_index, each.device_index): each for each in listed}


def _group(text: str) -> list[re.Match[str]]:
    return [entry for each in text.split(":") if (entry := _ENTRY.fullmatch(each))]


def _entry(allocation: DeviceAllocation, card: Card) -> str:
    # Compute units mean nothing without the model, so such a record names it.
    word = (
        re.sub("[,:;]", " ", card.model)
        if allocation.vendor.compute_units
        else allocation.vendor.word
    )
    return f"{allocation.card},{word},{allocation.memory},{allocation.cores}:"


def _instances(groups: list[list[DeviceAllocation]]) -> Iterator[MigInstance]:
    for position, group in enumerate(groups):
        for number, allocation in enumerate(group):
            if allocation.span:
                yield MigInstance(
                    container_index=position,
                    device_index=number,
                    card=allocation.card,
                    profile=allocation.profile,
                    placement=Placement(*allocation.span),
                )


def _vnpu(allocation: DeviceAllocation, soft: bool) -> _Vnpu:
    slicing = allocation.vendor.slicing
    template = slicing.round_up(allocation.memory)[1] if slicing and not soft else ""
    return _Vnpu(allocation.card, template, allocation.memory, allocation.cores)
