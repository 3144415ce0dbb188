"""Fair sharing's measure: the dominant share of what a node borrows from its cohort."""

from collections.abc import Sequence

from berth.queues.kueue.tree import Holder, Node

WEIGHTLESS = 2.0**600
"""Ranks a borrower without weight above all that have one, and keeps the order among those."""


def measure(node: Node, usage: Sequence[int]) -> float | None:
    """In thousandths, over the node's weight. None if it borrows nothing."""
    quota, most = node.quota, None
    for slots, lendable in node.lendable:
        borrowed = 0
        for slot in slots:
            if usage[slot] > quota[slot]:
                borrowed += usage[slot] - quota[slot]
        if borrowed:
            ratio = borrowed * 1000.0 / lendable if lendable else 0.0
            if most is None or ratio > most:
                most = ratio
    if most is None:
        return None
    return most / weight if (weight := node.spec.weight) else most * WEIGHTLESS


def share_of(node: Node) -> float:
    """At its present usage. It also brings `node.borrows` up to date."""
    if (share := node.share) is None:
        measured = measure(node, node.usage)
        node.borrows, node.shares_without = measured is not None, {}
        node.share = share = measured or 0.0
    return share


def share_without(node: Node, holder: Holder) -> float:
    """Of the holder's queue or a cohort above it, if the holder were gone. After `share_of`."""
    freed = holder.usage
    for each in holder.queue.lineage[: -len(node.lineage)]:
        if any(each.kept):
            freed = tuple((at, min(n, max(each.usage[at] - each.kept[at], 0))) for at, n in freed)
    if (share := node.shares_without.get(freed)) is None:
        usage = node.usage.copy()
        for slot, amount in freed:
            usage[slot] -= amount
        share = node.shares_without[freed] = measure(node, usage) or 0.0
    return share
