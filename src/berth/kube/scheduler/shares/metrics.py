"""Cards and shares under HAMi's metric names, so that its dashboards and alerts go on working.

A large cluster has 100,000 of these series. So the cache is only copied on the event loop, and
the text is made in a thread.
"""

import asyncio
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from berth.engine.api import Cache
from berth.formats.hami import records
from berth.formats.kubernetes import schema
from berth.model.cards import Card
from berth.model.shares import IDLE, Load, ShareGrant
from berth.model.vendors import Vendor

_MIB = 2**20
_ZONE = "vGPU"
_CARD = ("node", "device_uuid", "device_index")
_CONTAINER = ("namespace", "node", "pod", "container_index", "device_uuid")
_INSTANCE = ("mig_uuid", "profile", "gpu_instance_id", "compute_instance_id")
FAMILIES = {
    "gpu_memory_limit_bytes": ("A card's memory.", *_CARD, "device_type"),
    "gpu_core_limit_ratio": ("A card's cores, in percent.", *_CARD, "device_type"),
    "gpu_memory_allocated_bytes": ("Its memory in use.", *_CARD, "device_cores", "device_type"),
    "gpu_core_allocated_ratio": ("Its cores in use, in percent.", *_CARD, "device_type"),
    "gpu_shared_count": ("Containers that share it.", *_CARD, "device_type"),
    "node_gpu_overview": (
        "Its memory in use, with its size.",
        *(*_CARD, "device_cores", "device_memory_limit", "device_type"),
    ),
    "node_gpu_memory_allocated_ratio": ("That, from 0 to 1.", *_CARD, "device_type"),
    "node_gpu_mig_instance_info": (
        "A MIG instance that exists.",
        *(*_CARD, *_INSTANCE, "placement_start", "placement_size"),
    ),
    "vgpu_memory_allocated_bytes": ("A container's memory on a card.", *_CONTAINER),
    "vgpu_core_allocated_ratio": ("Its cores there, in percent.", *_CONTAINER),
    "resource_quota_used": ("A namespace's usage.", "namespace", "quota_name", "limit"),
    "resource_quota_limit": ("Its limit.", "namespace", "quota_name"),
}

Sample = tuple[str, tuple[object, ...], float]
"""A family's name, the values of its labels, and the figure."""


class _Node(NamedTuple):
    name: str
    cards: dict[str, tuple[Vendor, Card]]
    loads: dict[str, Load]
    grants: list[tuple[str, ShareGrant]]
    """With their pods' names."""


class _Samples(Collector):
    def __init__(self, samples: Iterable[Sample]) -> None:
        self._samples = samples

    def collect(self) -> Iterable[Metric]:
        families = {
            name: GaugeMetricFamily(f"hami_{name}", meaning, labels=[*labels, "zone"])
            for name, (meaning, *labels) in FAMILIES.items()
        }
        for name, labels, value in self._samples:
            families[name].add_metric([*map(str, labels), _ZONE], value)
        return [family for family in families.values() if family.samples]


class ShareMetrics:
    """Renders the use of cards as Prometheus text."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._instances: dict[str, str] = {}
        """By pod UID, its MIG annotation, to which the plugin adds what it has made."""

    def pod_seen(self, stored: schema.Pod) -> None:
        if text := (stored.metadata.annotations or {}).get(records.MIG_INSTANCES):
            self._instances[stored.metadata.uid or ""] = text

    def pod_gone(self, uid: str) -> None:
        self._instances.pop(uid, None)

    async def text(self, vendors: Iterable[Vendor], workloads: bool) -> bytes:
        """`workloads` adds the series whose labels name pods and namespaces."""
        cluster, by_word = self._cache.cluster, {vendor.word: vendor for vendor in vendors}
        assignments = self._cache.assignments
        nodes = [
            _Node(
                cluster.table.node(column).name,
                {each: (by_word[word], card) for each, (word, _, card) in node_cards.rows.items()},
                node_cards.loads.copy(),
                [
                    (assignments[uid].pod.name, s)
                    for uid, s in node_cards.grants.items()
                    if uid in assignments
                ],
            )
            for column, node_cards in cluster.shares.inventory.at.items()
            if node_cards.rows
        ]
        instances = self._instances.copy()
        quotas = list(self._quota_samples(by_word.values())) if workloads else []

        def samples() -> Iterator[Sample]:
            for node in nodes:
                yield from _card_samples(node)
                yield from _instance_samples(node, instances)
                yield from _container_samples(node) if workloads else ()
            yield from quotas

        return await asyncio.to_thread(generate_latest, _Samples(samples()))

    def _quota_samples(self, vendors: Iterable[Vendor]) -> Iterator[Sample]:
        quotas = self._cache.cluster.shares.quotas
        names = [name for vendor in vendors for name in (vendor.memory, vendor.cores)]
        for namespace in quotas.used.keys() | quotas.quotas.keys():
            used = quotas.used_in(namespace)
            limits = {name: each.limit for name, each in quotas.headroom(namespace).items()}
            for name in filter({*used, *limits}.__contains__, names):
                labels = namespace, name
                yield "resource_quota_used", (*labels, limits.get(name, 0)), used[name]
                if name in limits:
                    yield "resource_quota_limit", labels, limits[name]


def _percent(vendor: Vendor, card: Card, cores: int) -> float:
    return 100 * cores / card.cores if vendor.compute_units and card.cores else cores


def _card_samples(node: _Node) -> Iterator[Sample]:
    for vendor, card in node.cards.values():
        load, where = node.loads.get(card.id, IDLE), (node.name, card.id, card.index)
        labels, used = (*where, card.model), load.memory * _MIB
        yield "gpu_memory_limit_bytes", labels, card.memory * _MIB
        yield "gpu_core_limit_ratio", labels, _percent(vendor, card, card.cores)
        yield "gpu_memory_allocated_bytes", (*where, card.cores, card.model), used
        yield "gpu_core_allocated_ratio", labels, _percent(vendor, card, load.cores)
        yield "gpu_shared_count", labels, load.slots
        yield "node_gpu_overview", (*where, card.cores, card.memory, card.model), used
        yield "node_gpu_memory_allocated_ratio", labels, load.memory / (card.memory or 1)


def _instance_samples(node: _Node, annotations: dict[str, str]) -> Iterator[Sample]:
    for _, grant in node.grants:
        for each in records.mig_instances(annotations.get(grant.uid)).values():
            if each.uuid and each.card in node.cards:
                where = node.name, each.card, node.cards[each.card][1].index
                made = each.uuid, each.profile, each.gpu_instance, each.compute_instance
                place = each.placement.start, each.placement.size
                yield "node_gpu_mig_instance_info", (*where, *made, *place), 1


def _container_samples(node: _Node) -> Iterator[Sample]:
    for pod, grant in node.grants:
        # One container may have several MIG instances on a card, and they are one series.
        totals: dict[tuple[int, str], Load] = {}
        for allocation in grant.held:
            key = allocation.container.position, allocation.card
            totals[key] = totals.get(key, IDLE).plus(Load.of(allocation))
        for (position, card), load in totals.items():
            labels = grant.namespace, node.name, pod, position, card
            yield "vgpu_memory_allocated_bytes", labels, load.memory * _MIB
            if card in node.cards:
                yield "vgpu_core_allocated_ratio", labels, _percent(*node.cards[card], load.cores)
