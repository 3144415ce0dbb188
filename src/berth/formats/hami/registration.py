"""The cards that device plugins register on a node, and the handshake that shows they are alive.

A registration that cannot be read costs the node that vendor's cards, and stops nothing else.
"""

import math
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from typing import Annotated, Any

import msgspec
from msgspec.structs import replace

from berth.formats.kubernetes import schema
from berth.model.cards import ALL_CORES, NO_NUMA, SOFT, Card, Cards, Profile, Span, links_by_numa
from berth.model.frozen import FrozenMap
from berth.model.go_text import BOOLEANS
from berth.model.links import Links
from berth.model.node import Node
from berth.model.quantities import read_list, whole
from berth.model.shares import Load, amounts
from berth.model.vendors import Vendor

CORDON = "hami.io/device-cordon"
SOFT_NODE = "hami-vnpu-core"
MOST_CARDS = 256
"""Of one vendor on one node."""
HANDSHAKE_SECONDS = 60

_TEMPLATED = "template"
_REQUESTING = "Requesting"
_REQUEST_TIME = "%Y-%m-%d %H:%M:%S"
_SLOTS_BY_CAPACITY = 100
_HIGHEST_SCORE = 1_000_000
_SEPARATOR = re.compile("[,:;]")
_Amount = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


class _Placement(msgspec.Struct):
    start: _Amount = 0
    size: _Amount = 0


class _Profile(msgspec.Struct):
    name: str
    memory: _Amount = msgspec.field(name="memoryMB")
    core: _Amount = 0
    slices: _Amount = msgspec.field(default=0, name="sliceCount")
    placements: list[_Placement] | None = None


class _Device(msgspec.Struct):
    """Go omits zero values, so a card that does not say that it is healthy is not."""

    id: str
    count: _Amount = 0
    devmem: _Amount = 0
    devcore: _Amount = 0
    type: str = ""
    numa: schema.Int32 = 0
    health: bool = False
    index: _Amount = 0
    mode: str = ""
    profiles: list[_Profile] | None = msgspec.field(default=None, name="migProfiles")
    custominfo: dict[str, Any] | None = None


class _Scores(msgspec.Struct):
    uuid: str = ""
    score: dict[str, int] | None = None


def with_cards(node: Node, stored: schema.Node, vendors: Sequence[Vendor], now: float) -> Node:
    """`now` is Unix time. If it is infinite, a handshake request that stands is overdue."""
    annotations = schema.strings(stored.metadata.annotations)
    capacity = (stored.status and (stored.status.capacity or stored.status.allocatable)) or {}
    listed = (stored.status and stored.status.allocatable) or capacity
    found: dict[str, tuple[Card, ...]] = {}
    faults: dict[str, str] = {}
    links: dict[str, Links] = {}
    assumed: dict[str, int] = {}
    offered: dict[str, int] = {}
    for vendor in vendors:
        if not (vendor.register in annotations if vendor.register else vendor.cores in capacity):
            continue
        try:
            cards = _read(vendor, node.name, annotations, capacity)
            if vendor.count not in node.allocatable and answer_due(vendor, annotations) < now:
                raise ValueError("its plugin has not answered the handshake, and offers nothing")
            if (
                vendor.count in listed
                and not node.allocatable.get(vendor.count)
                and vendor.register
            ):
                raise ValueError(f"its {vendor.count} is allocatable at zero")
        except ValueError as error:
            cards, faults[vendor.word] = (), str(error)
        found[vendor.word] = cards
        scores = annotations.get(vendor.links, "")
        if known := _links(scores, tuple(card.id for card in cards)) or links_by_numa(cards):
            links[vendor.word] = known
        total = amounts((vendor, Load(card.slots, card.memory, card.cores)) for card in cards)
        # Kubelet does not check a resource that it does not list, so only the cards can.
        assumed |= {n: total[n] for n in vendor.advertised if n in total and n not in listed}
        offered |= {n: amount for n, amount in total.items() if n not in vendor.advertised}
    if not found:
        return node
    detail = Cards(FrozenMap(found), FrozenMap(faults), FrozenMap(offered), FrozenMap(links))
    return replace(
        node, allocatable=FrozenMap(node.allocatable | assumed), details=(*node.details, detail)
    )


def answer_due(vendor: Vendor, annotations: Mapping[str, str | None]) -> float:
    """The Unix time by which a plugin must answer; infinite if it has, or was not asked."""
    word, _, asked = (annotations.get(vendor.handshake) or "").partition("_")
    try:
        return _local_time(asked) + HANDSHAKE_SECONDS if word == _REQUESTING else math.inf
    except ValueError:
        return math.inf


def handshake_requests(
    annotations: Mapping[str, str | None], vendors: Sequence[Vendor], now: float
) -> dict[str, str]:
    """The annotations that ask again of each registered plugin that has answered."""
    request = f"{_REQUESTING}_{datetime.fromtimestamp(now):{_REQUEST_TIME}}"
    return {
        vendor.handshake: request
        for vendor in vendors
        if vendor.handshake
        and vendor.register in annotations
        and _REQUESTING not in (annotations.get(vendor.handshake) or "")
    }


@lru_cache(maxsize=1024)
def _local_time(text: str) -> float:
    return datetime.strptime(text, _REQUEST_TIME).timestamp()


def _read(
    vendor: Vendor, node: str, annotations: dict[str, str], capacity: schema.ResourceList
) -> tuple[Card, ...]:
    if not vendor.register:
        cards = _from_capacity(vendor, node, whole(read_list(capacity)))
    else:
        try:
            cards = _registered(annotations[vendor.register])
        except (ValueError, RecursionError) as error:
            raise ValueError(f"its {vendor.register} cannot be read: {error}") from None
    if vendor.slicing:
        said = annotations.get(SOFT_NODE)
        if vendor.slicing.soft if said is None else said == "true":
            cards = tuple(replace(card, mode=SOFT, cores=ALL_CORES) for card in cards)
        else:
            cards = tuple(replace(card, mode=_TEMPLATED) for card in cards)
    if listed := annotations.get(CORDON):
        cordoned = {each.strip() for each in listed.split(",")}
        cards = tuple(replace(card, cordoned=card.id in cordoned) for card in cards)
    return cards


def _from_capacity(vendor: Vendor, node: str, capacity: Mapping[str, int]) -> tuple[Card, ...]:
    cores = capacity.get(vendor.cores, 0)
    count = -(-cores // ALL_CORES)
    memory = capacity.get(vendor.memory, 0) * vendor.memory_unit * ALL_CORES // (cores or 1)
    if count > MOST_CARDS or memory >= 2**31:
        raise ValueError(f"its {vendor.cores} and {vendor.memory} are beyond any real machine's")
    return tuple(
        Card(
            f"{node}-{vendor.stem}-{index}",
            index,
            _SLOTS_BY_CAPACITY,
            memory,
            model=vendor.word,
            numa=NO_NUMA,
        )
        for index in range(count)
    )


@lru_cache(maxsize=8192)
def _registered(text: str) -> tuple[Card, ...]:
    """Cached, as a node changes twice for every lock that is taken on it."""
    text = text.strip()
    if text.startswith(("[", "{")) or text == "null":
        devices = msgspec.json.decode(text, type=list[_Device] | None) or []
    else:
        devices = [_legacy(entry, n) for n, entry in enumerate(text.split(":")) if entry.strip()]
    if len(devices) > MOST_CARDS:
        raise ValueError(f"it lists {len(devices):,} cards, and the limit is {MOST_CARDS}")
    ids = [device.id for device in devices]
    for each in ids:
        if not each or _SEPARATOR.search(each) or ids.count(each) > 1:
            raise ValueError(f'the id "{each[:80]}" is empty, repeated, or holds one of , : ;')
    return tuple(map(_card, devices))


def _legacy(entry: str, position: int) -> _Device:
    fields: list[Any] = [field.strip() for field in entry.split(",")]
    if len(fields) == 7:
        fields += position, SOFT
    if len(fields) != 9:
        raise ValueError(f"card {position + 1} has {len(fields)} fields, and not 7 or 9")
    fields[6] = BOOLEANS.get(fields[6])
    named = dict(zip(_Device.__struct_fields__, fields, strict=False))
    return msgspec.convert(named, _Device, strict=False)


@lru_cache(maxsize=8192)
def _links(text: str, ids: tuple[str, ...]) -> Links | None:
    """Links only rank cards, so ones that cannot be read are done without."""
    try:
        listed = msgspec.json.decode(text, type=list[_Scores]) if text else []
    except (ValueError, RecursionError):
        return None
    scores = {each.uuid: each.score or {} for each in listed}

    def score(one: int, other: int) -> int:
        ways = (ids[one], ids[other]), (ids[other], ids[one])
        said = [scores[start][end] for start, end in ways if end in scores.get(start, ())]
        return min(max(min(said, default=0), 0), _HIGHEST_SCORE)

    links = Links.of(len(ids), score) if scores else None
    return links if links and any(map(any, links.scores)) else None


def _card(device: _Device) -> Card:
    network = (device.custominfo or {}).get("NetworkID")
    by_size = sorted(device.profiles or (), key=lambda each: (each.memory, each.slices))
    return Card(
        device.id,
        device.index,
        device.count,
        device.devmem,
        device.devcore,
        device.type,
        device.numa,
        device.mode or SOFT,
        healthy=device.health,
        profiles=tuple(map(_profile, by_size)),
        network=network if isinstance(network, int) and network >= 0 else None,
    )


def _profile(written: _Profile) -> Profile:
    """Odd sizes fill a card from its far end, which leaves the even ones their aligned places."""
    spans = (Span(each.start, each.size) for each in written.placements or () if each.size)
    preferred = sorted(spans, reverse=written.name.startswith(("1g.", "3g.")))
    return Profile(written.name, written.memory, written.core, tuple(preferred))
