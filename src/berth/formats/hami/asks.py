"""What a pod asks of cards, from its containers' limits and its annotations."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import cast, get_args

from msgspec.structs import astuple

from berth.formats.kubernetes import schema
from berth.model.cards import ALL_CORES, ANY_CARD, SOFT, Filter
from berth.model.go_text import BOOLEANS
from berth.model.quantities import to_millis
from berth.model.refusal import Refusal
from berth.model.shares import (
    CardOrder,
    CardPolicy,
    Container,
    NodeOrder,
    ShareRequest,
    Shares,
    Weights,
)
from berth.model.vendors import VENDORS, Vendor

NODE_POLICY = "hami.io/node-scheduler-policy"
CARD_POLICY = "hami.io/gpu-scheduler-policy"
WEIGHTS = "hami.io/device-scoring-weights"
VNPU_MODE = "huawei.com/vnpu-mode"

_LARGEST = 2**31 - 1
_MOST_MEMORY = 2**24
"""16 TiB. More than that was meant as bytes, as in `512Mi`."""
_IDLE_ONLY, _BY_LINKS = "mutex", "topology-aware"
_WEIGHT = re.compile(r"\s*(slot|core|memory)\s*=\s*([0-9]{1,18})\s*")
_OTHER_VENDORS = {
    "Iluvatar": r"iluvatar\.ai/.*(-vgpu|\.vMem|\.vCore)",
    "MetaX": r"metax-tech\.com/(sgpu|vmemory|vcore)",
    "Kunlun": r"kunlunxin\.com/vxpu(-memory)?",
    "Mthreads": r"mthreads\.com/(vgpu|sgpu-memory|sgpu-core)",
    "Enflame": r"enflame\.com/(drs-gcu|gcu-memory|gcu-core|vgcu|vgcu-percentage)",
    "Vastai": r"vastaitech\.com/va",
    "Volcano": r"volcano\.sh/vgpu-(number|memory|memory-percentage|cores)",
}
_UNCONFIGURED = re.compile(
    r"cambricon\.com/.*\.smlu\.(vmemory|vcore)|huawei\.com/Ascend.*-(memory|core)|"
    + "|".join(
        re.escape(n) for row in VENDORS for n in (row.memory, row.cores, row.percentage) if n
    )
)


class Refused(Exception):
    """The pod's shares cannot be granted as they are written."""

    def __init__(self, message: str, code: str = "InvalidShare") -> None:
        super().__init__(message)
        self.refusal = Refusal(code, message, final=True)


def annotation_keys(vendors: Sequence[Vendor]) -> set[str]:
    """The pod annotations that change what is asked."""
    filters = (key for vendor in vendors for key in astuple(vendor.filters) if key)
    return {NODE_POLICY, CARD_POLICY, WEIGHTS, VNPU_MODE, *filters}


def foreign_refusal(resource: str) -> Refusal | None:
    """For a resource that no vendor row names: why it is refused, if it is a share at all."""
    for vendor, pattern in _OTHER_VENDORS.items():
        if re.fullmatch(pattern, resource):
            message = f'it asks for "{resource}", and Berth does not share {vendor}\'s devices'
            return Refusal("UnsupportedVendor", message, final=True)
    if _UNCONFIGURED.fullmatch(resource):
        message = f'it asks for "{resource}", which HAMi\'s device configuration does not name'
        return Refusal("UnknownShareResource", message)
    return None


def containers(spec: schema.PodSpec) -> Iterator[tuple[Container, schema.Container]]:
    """In the order of the groups in an annotation."""
    for position, written in enumerate(spec.every_container):
        lasting = position >= len(spec.init_containers or ()) or written.is_sidecar
        yield Container(written.name or "", position, lasting), written


def stated(container: schema.Container, vendor: Vendor) -> dict[str, int]:
    """The vendor's resources that a container names. Limits win over requests."""
    resources = container.resources or schema.Requirements()
    written = (resources.requests or {}) | (resources.limits or {})
    return {n: -(-to_millis(written[n]) // 1000) for n in vendor.resources if n in written}


def lacks_count(amounts: Mapping[str, int], vendor: Vendor) -> bool:
    sized = any(name in amounts for name in (vendor.memory, vendor.percentage, vendor.cores))
    return sized and vendor.count not in amounts


def read_shares(
    spec: schema.PodSpec,
    annotations: Mapping[str, str],
    vendors: Sequence[Vendor],
    *,
    admitting: bool,
) -> Shares | None:
    """`admitting` first applies what the webhook would. Raises `Refused`."""
    every = list(containers(spec))
    asks, plain = [], True
    for container, written in every:
        for vendor in vendors:
            amounts = stated(written, vendor)
            if admitting:
                amounts |= admitted_count(amounts, vendor)
            if amounts and (ask := _ask(container, vendor, amounts, annotations)):
                asks.append(ask)
                counted = amounts.keys() == {vendor.count} and vendor.advertises == "count"
                plain = plain and counted and ask.filter == ANY_CARD
    if not asks:
        return None
    for vendor in {ask.vendor: None for ask in asks if ask.vendor.one_container}:
        if sum(ask.vendor == vendor for ask in asks) > 1:
            raise Refused(f"only one container of a pod may ask for {vendor.word} cards")
    return Shares(
        tuple(asks), len(every), plain, _card_policy(annotations), _node_policy(annotations)
    )


def admitted_count(amounts: Mapping[str, int], vendor: Vendor) -> dict[str, int]:
    """The count that the webhook would write, if any. Kubelet must see it in the pod."""
    if lacks_count(amounts, vendor) and vendor.default_count:
        return {vendor.count: vendor.default_count}
    if vendor.paired and amounts.get(vendor.count) == 1:
        return {vendor.count: 2}
    return {}


def refuse_privileged(spec: schema.PodSpec) -> None:
    for container, written in containers(spec):
        if written.security_context and written.security_context.privileged:
            raise Refused(f'the container "{container.name}" is privileged, so it sees every card')


def _ask(
    container: Container, vendor: Vendor, amounts: dict[str, int], annotations: Mapping[str, str]
) -> ShareRequest | None:
    def refused(name: str, fault: str) -> Refused:
        return Refused(f'the container "{container.name}" has {name}: {amounts[name]:,}, {fault}')

    for name, amount in amounts.items():
        if name == vendor.memory and amount * vendor.memory_unit > _MOST_MEMORY:
            unit = "MiB" if vendor.memory_unit == 1 else f"units of {vendor.memory_unit} MiB"
            raise refused(name, f"which is counted in {unit}: write a plain number")
        if not 0 <= amount <= (100 if name == vendor.percentage else _LARGEST):
            raise refused(name, "which is out of range" if amount < 0 else "which is too much")
    if lacks_count(amounts, vendor):
        raise refused(
            next(iter(amounts)), f"but no {vendor.count}, so kubelet would give it no card"
        )
    if not (count := amounts.get(vendor.count, 0)):
        return None
    if vendor.paired and count > 1 and count % 2:
        raise refused(vendor.count, "but these cards come in pairs")

    memory = amounts.get(vendor.memory, 0) * vendor.memory_unit
    percent = amounts.get(vendor.percentage, 0)
    cores = amounts.get(vendor.cores, vendor.default_cores)
    if vendor.compute_units and not 0 < cores <= ALL_CORES:
        raise refused(vendor.cores, "which must be a percentage from 1 to 100")
    whole = percent == 100 if vendor.percentage in amounts else vendor.memory not in amounts
    if vendor.whole_is_exclusive and whole and vendor.cores not in amounts:
        cores = ALL_CORES
    soft = annotations.get(VNPU_MODE) == SOFT
    if vendor.slicing and not soft:
        if cores:
            raise refused(vendor.cores, f"which needs the annotation {VNPU_MODE}: {SOFT}")
        if memory > vendor.slicing.capacity:
            raise refused(vendor.memory, f"but a card has {vendor.slicing.capacity:,} MiB")
        memory, template = vendor.slicing.round_up(memory) if memory else (0, "")
        if template and count > 1:
            raise refused(vendor.count, "but only whole cards can be had several at a time")
    if not memory and not percent and vendor.memory:
        memory, percent = vendor.default_memory, 100
    wanted = _filter(vendor, annotations, SOFT if soft and vendor.slicing else "")
    cores = min(cores, ALL_CORES)
    return ShareRequest(container, vendor, count, memory, 0 if memory else percent, cores, wanted)


def _filter(vendor: Vendor, annotations: Mapping[str, str], mode: str) -> Filter:
    def listed(key: str) -> tuple[str, ...]:
        return tuple(sorted({each.strip() for each in annotations.get(key, "").split(",")} - {""}))

    keys = vendor.filters
    wanted = Filter(
        listed(keys.ids),
        listed(keys.not_ids),
        tuple(each.upper() for each in listed(keys.models)),
        tuple(each.upper() for each in listed(keys.not_models)),
        mode or annotations.get(keys.modes, "").strip(),
        BOOLEANS.get(annotations.get(keys.one_numa, ""), False),
    )
    return ANY_CARD if wanted == ANY_CARD else wanted


def _node_policy(annotations: Mapping[str, str]) -> NodeOrder | None:
    name = annotations.get(NODE_POLICY, "").strip()
    return cast(NodeOrder, name) if name in get_args(NodeOrder) else None


def _card_policy(annotations: Mapping[str, str]) -> CardPolicy:
    """As in HAMi, a name that is not known is passed over."""
    names = dict.fromkeys(name.strip() for name in annotations.get(CARD_POLICY, "").split(","))
    order = tuple(cast(CardOrder, name) for name in names if name in get_args(CardOrder))
    weights = _weights(annotations[WEIGHTS]) if WEIGHTS in annotations else Weights()
    if not order and WEIGHTS in annotations:
        order = ("spread",)
    return CardPolicy(order, _IDLE_ONLY in names, _BY_LINKS in names, weights)


def unknown_policies(annotations: Mapping[str, str]) -> Iterator[str]:
    """A warning for each policy name that is passed over."""
    cards = (*get_args(CardOrder), _IDLE_ONLY, _BY_LINKS)
    for key, names, known in (
        (NODE_POLICY, [annotations.get(NODE_POLICY, "")], get_args(NodeOrder)),
        (CARD_POLICY, annotations.get(CARD_POLICY, "").split(","), cards),
    ):
        for name in dict.fromkeys(map(str.strip, names)):
            if name and name not in known:
                yield f'"{name[:40]}" in {key} is ignored; it knows {", ".join(known)}'


def _weights(text: str) -> Weights:
    parts = [_WEIGHT.fullmatch(part) for part in text.split(",")]
    named = {part[1]: int(part[2]) for part in parts if part}
    if len(parts) != 3 or len(named) != 3 or not any(named.values()):
        raise Refused(f"its {WEIGHTS} must read like slot=1,core=1,memory=3, and not be all zeros")
    return Weights(**named)
