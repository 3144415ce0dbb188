"""Choosing cards on the NUMA nodes of their containers' CPUs."""

from collections.abc import Sequence

from berth.fit.shares.choice import Loads, Rank, attempts, choose, within
from berth.model.cards import NO_NUMA, Card, Cards
from berth.model.cpus import Locality
from berth.model.resources import Resources
from berth.model.shares import Container, Seat, Shares


def choose_near(
    shares: Shares,
    cards: Cards,
    loads: Loads,
    locality: Locality,
    budget: Resources | None = None,
    preferred: Rank | None = None,
) -> list[Seat] | None:
    """As `choose`, with few seats far from their CPUs. It finds seats wherever `choose` does."""
    best, fewest = None, 0
    if locality:
        for seats in attempts(
            shares, cards, loads, preferred, lambda it, card: _is_far(locality, it.container, card)
        ):
            if seats is None or not within(seats, budget):
                continue
            if not (far := count_far(seats, cards, locality)):
                return seats
            if best is None or far < fewest:
                best, fewest = seats, far
    return best or choose(shares, cards, loads, budget, preferred)


def count_far(seats: Sequence[Seat], cards: Cards, locality: Locality) -> int:
    return sum(
        _is_far(locality, seat.container, card)
        for seat in seats
        for card in cards.by_vendor[seat.vendor.word]
        if card.id == seat.card
    )


def _is_far(locality: Locality, container: Container, card: Card) -> bool:
    numa = locality.get(container.name)
    return numa is not None and card.numa > NO_NUMA and not numa >> card.numa & 1
