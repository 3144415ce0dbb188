"""Fair sharing's measure: the dominant share of what a node borrows from its cohort."""

from collections.abc import Sequence

from berth.queues.kueue.tree import Holder, Node

WEIGHTLESS = 2.0**600
"""Ranks a borrower without weight above all that have one, and keeps the order among those."""


def measure(node: Node, usage: Sequence[int]) -> float | None:
    """In thousandths, over the node's weight. None if it borrows nothing."""
    if (parent := node.parent) is None:
        return None
    quota, pairs = node.quota, node.tree.pairs
    borrowed: dict[str, int] = {}
    for slot in node.listed:
        if (beyond := usage[slot] - quota[slot]) > 0:
            resource = pairs[slot][1]
            borrowed[resource] = borrowed.get(resource, 0) + beyond
    if not borrowed:
        return None
    most = 0.0
    for resource, amount in borrowed.items():
        if (lendable := parent.lendable[resource]) and (ratio := amount * 1000.0 / lendable) > most:
            most = ratio
    return most / weight if (weight := node.spec.weight) else most * WEIGHTLESS


def share_of(node: Node) -> float:
    """At its present usage. It also brings `node.borrows` up to date."""
    if (share := node.share) is None:
        measured = measure(node, node.usage)
        node.borrows = measured is not None
        node.share = share = measured or 0.0
    return share


def share_without(node: Node, holder: Holder) -> float:
    """Of the holder's queue or a cohort above it, if the holder were gone."""
    usage, below = node.usage.copy(), holder.queue.lineage[: -len(node.lineage)]
    for slot, amount in holder.usage:
        for each in below:
            if (charged := each.usage[slot] - each.kept[slot]) < amount:
                amount = charged if charged > 0 else 0
        usage[slot] -= amount
    return measure(node, usage) or 0.0
