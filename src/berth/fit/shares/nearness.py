"""Choosing cards on the NUMA nodes of their containers' CPUs."""

from collections.abc import Sequence

from berth.fit.shares.choice import Loads, Rank, attempts, choose, within
from berth.model.cards import NO_NUMA, Card, Cards
from berth.model.cpus import Locality
from berth.model.resources import Resources
from berth.model.shares import Container, DeviceAllocation, Shares


def choose_near(
    shares: Shares,
    cards: Cards,
    loads: Loads,
    locality: Locality,
    budget: Resources | None = None,
    preferred: Rank | None = None,
) -> list[DeviceAllocation] | None:
    """As `choose`, with few allocations far from their CPUs. It succeeds wherever `choose` does."""
    best, fewest = None, 0
    if locality:
        for allocations in attempts(
            shares, cards, loads, preferred, lambda it, card: _is_far(locality, it.container, card)
        ):
            if allocations is None or not within(allocations, budget):
                continue
            if not (far := count_far(allocations, cards, locality)):
                return allocations
            if best is None or far < fewest:
                best, fewest = allocations, far
    return best or choose(shares, cards, loads, budget, preferred)


def count_far(allocations: Sequence[DeviceAllocation], cards: Cards, locality: Locality) -> int:
    return sum(
        _is_far(locality, allocation.container, card)
        for allocation in allocations
        for card in cards.by_vendor[allocation.vendor.word]
        if card.id == allocation.card
    )


def _is_far(locality: Locality, container: Container, card: Card) -> bool:
    numa = locality.get(container.name)
    return numa is not None and card.numa > NO_NUMA and not numa >> card.numa & 1
