"""A node's score: how full it would be or what would go to waste, plus the pod's preferences."""

from collections.abc import Callable, Iterator

import numpy as np

from berth.fit.claims.catalog import claims_of
from berth.fit.cluster import Cluster
from berth.fit.columns import Floats, Mask
from berth.fit.resources import COMMON
from berth.model.frozen import FrozenMap, of_type
from berth.model.pod import Pod
from berth.model.resources import Resources
from berth.model.shares import NodeOrder, ShareRequest, Shares
from berth.policies import Direction, Frugal, Policy, Weighted
from berth.policies.preferences import PREFERENCES

_TIE_BREAK = 1e-4
"""In cards: what an empty node is worth to a pod that takes none."""

_CARD_SPAN = 3
"""The fractions of slots, cores and memory, summed."""


def score(
    policy: Policy,
    cluster: Cluster,
    pod: Pod,
    feasible: Callable[[], Mask],
    among: Mask | None = None,
) -> Floats:
    """Higher is better. The scores of nodes that are not feasible mean nothing.

    `among` has the feasible nodes if they are known already, which saves work on the others.
    """
    return _score(policy, cluster, pod, feasible, among)[0]


def nearest_first(
    policy: Policy,
    cluster: Cluster,
    pod: Pod,
    feasible: Mask,
    known: Floats,
    measure: Callable[[int], float],
) -> Iterator[int]:
    """The feasible nodes, best first, less a penalty for devices that are far from the CPUs.

    `known` is as `Remoteness` has it. A node's figure is measured only once it is in the lead.
    """
    scores, span = _score(policy, cluster, pod, feasible.view, feasible)
    span = span or _extent(scores, feasible) or 1

    def penalty(part: Floats) -> Floats:
        # Even one device of many outweighs the policy.
        return np.where(part > 0, (1 + part) * span, 0)

    scores = np.where(feasible, scores - penalty(known), -np.inf)
    while scores[column := cluster.table.highest(scores)] > -np.inf:
        if np.isnan(known[column]):
            known[column] = measure(column)
            scores[column] -= penalty(known[column])
        else:
            yield column
            scores[column] = -np.inf


def _score(
    policy: Policy, cluster: Cluster, pod: Pod, feasible: Callable[[], Mask], among: Mask | None
) -> tuple[Floats, float]:
    """With the span of the policy's own part, or 0 if only the scores themselves can tell it."""
    if not isinstance(policy, Frugal):
        scores, span = _by_fullness(policy, cluster, pod)
    elif policy.forecast.mix.is_empty:
        scores, span = _by_fullness(_otherwise(policy, pod), cluster, pod)
    else:
        scores, span = _by_waste(policy, cluster, pod, among)
    for weight, preference in PREFERENCES:
        liking = preference(cluster, pod)
        if liking is not None:
            span = span or _extent(scores, feasible()) or 1
            _add_scaled(scores, liking, feasible(), weight * span)
    return scores, span


def _by_waste(
    policy: Frugal, cluster: Cluster, pod: Pod, among: Mask | None
) -> tuple[Floats, float]:
    """The span is 0 where only the scores themselves can tell it."""
    asked, kinds = of_type(Shares, pod.details), policy.forecast.mix.kinds(pod)
    is_chosen = asked and asked.node_policy
    if is_chosen or (waste := policy.forecast.waste(cluster, pod, kinds, among)) is None:
        return _by_fullness(_otherwise(policy, pod), cluster, pod)
    if not kinds:
        scores, _ = _by_fullness(_otherwise(policy, pod), cluster, pod)
        scores *= _TIE_BREAK
        scores -= waste
        return scores, 0
    together = cohesion(cluster, asked) if asked else None
    return -waste if together is None else together * _CARD_SPAN - waste, 0


def _otherwise(policy: Frugal, pod: Pod) -> Direction | Weighted:
    """Devices that are not in the mix, such as partitions, are still best kept on few nodes."""
    return "pack" if pod.details and claims_of(pod) else policy.otherwise


def _by_fullness(policy: Direction | Weighted, cluster: Cluster, pod: Pod) -> tuple[Floats, float]:
    """The scores, and how far apart two of them can be."""
    if cluster.shares.inventory.listing_nodes and (asked := _shares_asked(cluster, pod)):
        order = asked.node_policy or ("spread" if policy == "spread" else "binpack")
        return card_scores(cluster, asked, order), _CARD_SPAN
    if isinstance(policy, Weighted):
        scores, span, policy = _weighted_room(cluster, policy.weights), 1, policy.name
    else:
        scores, span = _room_after(cluster, pod.demand.resources)
    if policy == "pack":
        np.negative(scores, out=scores)
    return scores, span


def _shares_asked(cluster: Cluster, pod: Pod) -> Shares | None:
    asked, tables = of_type(Shares, pod.details), cluster.shares.inventory.tables
    return asked if asked and any(tables[ask.vendor.word].sizes for ask in asked.asks) else None


def _room_after(cluster: Cluster, need: Resources) -> tuple[Floats, int]:
    """The fractions that would stay free, summed, and how many they are."""
    ledger = cluster.resources
    room, count = ledger.common_room() - ledger.footprints[need], len(COMMON)
    for name in need:
        if name not in COMMON:
            room += ledger.supplies[name].spare
            count += 1
    return room, count


def _weighted_room(cluster: Cluster, weights: FrozenMap[float]) -> Floats:
    room, ledger = np.zeros(cluster.table.width), cluster.resources
    for name, per_unit in ledger.weighted_units[weights]:
        room += ledger.supplies[name].free * per_unit
    return room


def _add_scaled(scores: Floats, liking: Floats, feasible: Mask, span: float) -> None:
    """Add `liking`, stretched so that the feasible nodes' best and worst lie `span` apart."""
    if extent := _extent(liking, feasible):
        scores += liking * (span / extent)


def _extent(values: Floats, feasible: Mask) -> float:
    among_feasible = values.compress(feasible)
    return float(among_feasible.max() - among_feasible.min()) if len(among_feasible) else 0


def card_scores(cluster: Cluster, shares: Shares, order: NodeOrder) -> Floats:
    """HAMi's node score, by how full a node's cards are now. Higher is better."""
    inventory = cluster.shares.inventory
    fullness = inventory.fullness
    if shares.plain:
        vendor = shares.asks[0].vendor
        counted = _CARD_SPAN * (1 - cluster.resources.supplies[vendor.count].spare)
        fullness = np.where(inventory.tables[vendor.word].managed, fullness, counted)
    scores = fullness * (1 if order == "binpack" else -1)
    together = cohesion(cluster, shares)
    return scores if together is None else scores + together


def cohesion(cluster: Cluster, shares: Shares) -> Floats | None:
    """How well each node keeps the cards that work together on one network, if that matters."""
    parts = [
        _cohesion(cluster, ask, shares.card_policy.idle_only)
        for ask in shares.asks
        if ask.count > 1 and cluster.shares.inventory.tables[ask.vendor.word].networks
    ]
    return np.sum(parts, axis=0) if parts else None


def _cohesion(cluster: Cluster, ask: ShareRequest, idle_only: bool) -> Floats:
    """The fraction of the cards that could come from one network."""
    table = cluster.shares.inventory.tables[ask.vendor.word]
    fitting = table.fitting(ask, idle_only)
    most = np.max(
        [(fitting & (table.network == each)).sum(axis=0) for each in table.networks], axis=0
    )
    cohesion: Floats = np.minimum(most / ask.count, 1)
    return cohesion
