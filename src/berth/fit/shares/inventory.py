"""What is taken of every card. Each vendor's table is made from this on demand."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from berth.fit.columns import Floats, Memo
from berth.fit.shares.table import CardTable
from berth.fit.table import NodeTable
from berth.model.cards import Card, Cards
from berth.model.frozen import EMPTY
from berth.model.shares import IDLE, Load, ShareGrant
from berth.model.vendors import Vendor

NO_CARDS = Cards(EMPTY)


@dataclass(slots=True)
class NodeCards:
    """One node. A load may be on a card that is not listed: it counts if the card comes back."""

    cards: Cards = NO_CARDS
    loads: dict[str, Load] = field(default_factory=dict)
    grants: dict[str, ShareGrant] = field(default_factory=dict)
    """By pod UID."""
    rows: dict[str, tuple[str, int, Card]] = field(default_factory=dict)
    """By card id: its vendor's word, its row in that vendor's table, and the card."""
    capacity: Load = IDLE

    def list_cards(self, cards: Cards) -> None:
        self.cards = cards
        self.rows = {
            card.id: (word, row, card)
            for word, present in cards.by_vendor.items()
            for row, card in enumerate(present)
        }
        self.capacity = IDLE
        for _, _, card in self.rows.values():
            self.capacity = self.capacity.plus(Load(card.slots, card.memory, card.cores))

    @property
    def fullness(self) -> float:
        """The used fractions of all its slots, cores and memory, summed."""
        slots = memory = cores = 0
        for card, load in self.loads.items():
            if card in self.rows:
                slots, memory, cores = slots + load.slots, memory + load.memory, cores + load.cores
        total = self.capacity
        return (
            slots / (total.slots or 1) + cores / (total.cores or 1) + memory / (total.memory or 1)
        )


class CardInventory:
    """Each node's cards, and the shares that are granted on them."""

    def __init__(self, table: NodeTable) -> None:
        self._table = table
        self.at: dict[int, NodeCards] = {}
        """By column, for the nodes that have or had cards or allocations."""
        self.listing_nodes = 0
        """How many nodes list cards."""
        self.version = 0
        """Rises when the tables are laid out anew."""
        self.tables: Memo[str, CardTable] = Memo(self._lay_out)
        self.verdicts: Memo[object, dict[int, bool]] = Memo(lambda _: {}, limit=256)
        """For a question about one node, the answers by column. A change there drops them."""

    def list_cards(self, column: int, cards: Cards | None) -> None:
        node = self.at.setdefault(column, NodeCards())
        self.listing_nodes += (cards is not None) - (node.cards is not NO_CARDS)
        node.list_cards(cards or NO_CARDS)

    def forget_layout(self) -> None:
        self.version += 1
        self.tables.clear()
        self.verdicts.clear()
        self.__dict__.pop("fullness", None)

    def add(
        self, column: int, grant: ShareGrant, loads: Iterable[tuple[Vendor, str, Load]]
    ) -> None:
        node = self.at.get(column) or self.at.setdefault(column, NodeCards())
        node.grants[grant.uid] = grant
        self._set(node, column, {c: node.loads.get(c, IDLE).plus(load) for _, c, load in loads})

    def remove(
        self, column: int, grant: ShareGrant, loads: Iterable[tuple[Vendor, str, Load]]
    ) -> None:
        node = self.at[column]
        del node.grants[grant.uid]
        self._set(node, column, {card: node.loads[card].minus(load) for _, card, load in loads})

    @cached_property
    def fullness(self) -> Floats:
        """HAMi's node score, without its factor of 10."""
        scores = np.zeros(self._table.width)
        for column, node in self.at.items():
            scores[column] = node.fullness
        return scores

    def _set(self, node: NodeCards, column: int, loads: dict[str, Load]) -> None:
        for card_id, load in loads.items():
            if load.slots:
                node.loads[card_id] = load
            else:
                del node.loads[card_id]
            if (place := node.rows.get(card_id)) and (table := self.tables.get(place[0])):
                table.update(place[1], column, place[2], load)
        if "fullness" in self.__dict__:
            self.fullness[column] = node.fullness
        for answers in self.verdicts.values():
            answers.pop(column, None)

    def _lay_out(self, word: str) -> CardTable:
        nodes = [self.at.get(column) for column in range(self._table.width)]
        table = CardTable([node.cards.by_vendor.get(word) if node else None for node in nodes])
        for column, node in self.at.items():
            for row, card in enumerate(node.cards.by_vendor.get(word, ())):
                if card.id in node.loads:
                    table.update(row, column, card, node.loads[card.id])
        return table
