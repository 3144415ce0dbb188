"""How many cards a pod holds, and the nodes offer, whichever ledger hands them out."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache

from berth.fit.claims.pools import ListedDevice, Pool
from berth.fit.cluster import Cluster
from berth.model.cards import ALL_CORES, Card, Cards
from berth.model.claims import ClaimGrant
from berth.model.fractions import GroupGrant
from berth.model.frozen import of_type
from berth.model.node import Node
from berth.model.pod import Pod
from berth.model.resources import Resources, is_accelerator
from berth.model.shares import Load, ShareGrant, card_loads
from berth.model.vendors import VENDORS

_ACCELERATING = re.compile(r"\b(gpu|[tn]pu|gaudi|neuron)\b")
_MIG = re.compile(r"[^/]+/mig-([0-9])g\..+")
_MIG_SLICES = 7
_MODEL_ATTRIBUTES = ("/productName", "/model")
_MODEL_LABELS = (
    "nvidia.com/gpu.product",
    "amd.com/gpu.product-name",
    "cloud.google.com/gke-accelerator",
    "cloud.google.com/gke-tpu-accelerator",
)
_COUNTS = {vendor.word: vendor.count for vendor in VENDORS}


def cards_held(
    cluster: Cluster, pod: Pod, grants: Iterable[object], node: Node | None
) -> tuple[float, str]:
    """With fractions, and their model if that is known."""
    parts: list[tuple[float, str]] = []
    counted = dict(_counted(pod.demand.resources))
    for grant in grants if pod.details else ():
        if isinstance(grant, ShareGrant):
            parts += _of_shares(grant, node)
            counted = {name: n for name, n in counted.items() if name not in grant.total}
        elif isinstance(grant, ClaimGrant):
            parts += _of_claims(cluster, grant)
            extended = {it.resource for claim in grant.claims for it in claim.extended}
            counted = {name: n for name, n in counted.items() if name not in extended}
        elif isinstance(grant, GroupGrant):
            parts.append((grant.percent / 100 * grant.fraction.devices, ""))
    if not (total := sum(counted.values()) + sum(size for size, _ in parts)):
        return 0.0, ""
    models = (labelled_model(node) if node else "", *(model for _, model in parts))
    return total, next(filter(None, models), "")


def labelled_model(node: Node) -> str:
    return next(filter(None, map(node.labels.get, _MODEL_LABELS)), "")


def cards_offered(cluster: Cluster) -> float:
    total = 0.0
    for node in filter(None, cluster.table.nodes):
        cards = of_type(Cards, node.details)
        shared = (
            {_COUNTS.get(word): len(it) for word, it in cards.by_vendor.items()} if cards else {}
        )
        total += sum(n for name, n in _counted(node.allocatable) if name not in shared)
        total += sum(shared.values())
    for pool in cluster.claims.answers.device_sets.pools:
        if is_accelerator_driver(pool.id[0]):
            total += len(set(map(card_name, pool.offers.values())))
    return total


def is_accelerator_driver(driver: str) -> bool:
    return _ACCELERATING.search(driver) is not None


def card_name(listed: ListedDevice) -> str:
    """Partitions have that of the counters which they share."""
    return listed.draws[0][0].counter_set if listed.draws else listed.device.name


def part_of_card(card: Card, load: Load) -> float:
    """A share is as large as the larger of its parts of the card's memory and cores."""
    return max(load.memory / (card.memory or 1), load.cores / (card.cores or ALL_CORES))


def part_of_device(pool: Pool, listed: ListedDevice, share: Mapping[str, int] | None) -> float:
    def largest(parts: Iterable[tuple[int, int]]) -> float:
        return max((part / whole for part, whole in parts if whole), default=1)

    size = largest((amount, pool.counters[counter]) for counter, amount in listed.draws or ())
    capacity = listed.device.capacity if share else {}
    return size * largest(((share or {}).get(n, 0), each.total) for n, each in capacity.items())


def model_of(listed: ListedDevice) -> str:
    named = (v for k, (_, v) in listed.device.attributes.items() if k.endswith(_MODEL_ATTRIBUTES))
    return str(next(named, ""))


@lru_cache(maxsize=4096)
def _counted(resources: Resources) -> list[tuple[str, float]]:
    return [
        (name, count * int(mig[1]) / _MIG_SLICES if (mig := _MIG.fullmatch(name)) else count)
        for name, count in resources.items()
        if is_accelerator(name)
    ]


def _of_shares(grant: ShareGrant, node: Node | None) -> Iterator[tuple[float, str]]:
    """A card that is no longer listed counts whole."""
    cards = of_type(Cards, node.details) if node else None
    for vendor, name, load in card_loads(grant.held):
        listed = cards.by_vendor.get(vendor.word, ()) if cards else ()
        card = next((each for each in listed if each.id == name), None)
        yield (min(part_of_card(card, load), 1), card.model) if card else (1, "")


def _of_claims(cluster: Cluster, grant: ClaimGrant) -> Iterator[tuple[float, str]]:
    pools = cluster.claims.answers.device_sets.pools
    for claim in (each for each in grant.claims if each.charged):
        for result in claim.allocation.results if claim.allocation else ():
            if result.admin or not is_accelerator_driver(result.device.driver):
                continue
            pool = pools.get((result.device.driver, result.device.pool))
            if pool and (listed := pool.offers.get(result.device.name)):
                yield part_of_device(pool, listed, result.share), model_of(listed)
            else:
                yield 1, ""
