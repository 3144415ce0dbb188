"""HAMi's node score, for the pods that take shares: how full a node's cards are now."""

import numpy as np

from berth.fit.cluster import Cluster
from berth.fit.columns import Floats
from berth.model.shares import NodeOrder, ShareRequest, Shares

SPAN = 3
"""The fractions of slots, cores and memory, summed."""


def card_scores(cluster: Cluster, shares: Shares, order: NodeOrder) -> Floats:
    """Higher is better."""
    inventory = cluster.shares.inventory
    fullness = inventory.fullness
    if shares.plain:
        vendor = shares.asks[0].vendor
        counted = SPAN * (1 - cluster.resources.supplies[vendor.count].spare)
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
