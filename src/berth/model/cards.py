"""The cards that a node offers for sharing, and filters on them.

Memory is in MiB. Cores are in percent of a card, except where a vendor counts compute units.
"""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from berth.model.frozen import EMPTY, FrozenMap, Value, of_type
from berth.model.links import Links, Location, inferred_links
from berth.model.node import Node
from berth.model.resources import Resources

SOFT = "hami-core"
MIG = "mig"
ALL_CORES = 100
NO_NUMA = -1
"""As Linux says of a device whose NUMA node it does not know."""


class Span(NamedTuple):
    """Where a MIG instance lies among its card's memory slices."""

    start: int
    size: int

    def overlaps(self, other: "Span") -> bool:
        return self.start < other.start + other.size and other.start < self.start + self.size


WHOLE_CARD = Span(0, 2**32)
"""Stands for an instance whose place is not known."""


class Profile(Value, frozen=True):
    """A size of MIG instance."""

    name: str
    memory: int
    cores: int
    spans: tuple[Span, ...]
    """Where it may lie, the preferred place first."""


class Card(Value, frozen=True):
    """One accelerator, as its device plugin registered it."""

    id: str
    index: int
    slots: int
    """How many containers may share it."""
    memory: int
    cores: int = ALL_CORES
    model: str = ""
    numa: int = 0
    mode: str = SOFT
    healthy: bool = True
    cordoned: bool = False
    profiles: tuple[Profile, ...] = ()
    """Smallest first."""
    network: int | None = None
    """Cards that work together are best taken from one."""


class Cards(Value, frozen=True):
    """A node's shareable cards."""

    by_vendor: FrozenMap[tuple[Card, ...]]
    """By the vendor's word. A vendor that is absent here has its cards counted plainly."""
    faults: FrozenMap[str] = EMPTY
    """Why a vendor that is listed has no cards."""
    offered: Resources = EMPTY
    """The cards' totals, of the resources that the node itself does not list."""
    links: FrozenMap[Links] = EMPTY
    """By the vendor's word, between its cards in their order here."""

    def has(self, ids: Iterable[str]) -> bool:
        return {card.id for cards in self.by_vendor.values() for card in cards}.issuperset(ids)

    def copied_to(self, node: str) -> "Cards":
        """The cards of a new machine that is built like this one."""
        fresh = {
            word: tuple(
                replace(card, id=f"{node}-{word}-{number}", healthy=True, cordoned=False)
                for number, card in enumerate(cards)
            )
            for word, cards in self.by_vendor.items()
        }
        return replace(self, by_vendor=FrozenMap(fresh))


def links_by_numa(cards: Iterable[Card]) -> Links | None:
    """For cards of which nothing better is known."""
    return inferred_links(tuple(Location(it.numa if it.numa > NO_NUMA else None) for it in cards))


def capacity_of(node: Node) -> dict[str, int]:
    """With its cards' memory and cores."""
    cards = of_type(Cards, node.details)
    return {**node.allocatable, **(cards.offered if cards else {})}


class Filter(Value, frozen=True):
    """Which cards will do. An empty field rules out none."""

    ids: tuple[str, ...] = ()
    not_ids: tuple[str, ...] = ()
    models: tuple[str, ...] = ()
    """Parts of a model's name, in upper case."""
    not_models: tuple[str, ...] = ()
    modes: str = ""
    """Text that must contain the card's mode."""
    one_numa: bool = False

    def accepts_model(self, card: Card) -> bool:
        named = card.model.upper().__contains__
        return (not self.models or any(map(named, self.models))) and not any(
            map(named, self.not_models)
        )

    def accepts_mode(self, card: Card) -> bool:
        return not self.modes or card.mode in self.modes

    def accepts_id(self, card: Card) -> bool:
        return (not self.ids or card.id in self.ids) and card.id not in self.not_ids

    def accepts(self, card: Card) -> bool:
        return self.accepts_model(card) and self.accepts_mode(card) and self.accepts_id(card)


ANY_CARD = Filter()
