"""One vendor's cards on all nodes, as arrays: a row for each card, a column for each node."""

import enum
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from berth.fit.columns import Floats, Integers, Mask, Memo
from berth.fit.shares.choice import instances
from berth.model.cards import ALL_CORES, MIG, Card, Filter
from berth.model.shares import IDLE, Load, ShareRequest

Counts = NDArray[np.int32]
_LARGEST = 2**31 - 1

FULL = 100
LEVELS = FULL + 1
"""For policies, what is free of a card is a whole percentage. Only an idle card is at `FULL`."""


class Rule(enum.Enum):
    """What a card must pass, in the order in which a refusal is attributed. HAMi's own codes."""

    PRESENT = "NodeInsufficientDevice"
    MODEL = "CardTypeMismatch"
    MODE = "ModeNotFit"
    ID = "CardUuidMismatch"
    SIZE = "CardTooSmall"
    HEALTH = "CardNotHealth"
    CORDON = "CardCordoned"
    SLOTS = "CardTimeSlicingExhausted"
    MEMORY = "CardInsufficientMemory"
    CORES = "CardInsufficientCore"
    IDLE = "ExclusiveDeviceAllocateConflict"


Stages = list[tuple[Rule, Mask]]


class Portion(NamedTuple):
    """What an ask would take of each card, where that depends on the card."""

    memory: Counts | int
    cores: Counts | int
    exclusive: Mask | None


class CardTable:
    """Answers questions about one vendor's cards for all nodes at once."""

    def __init__(self, by_column: Sequence[Sequence[Card] | None]) -> None:
        """`by_column` has each column's cards; None where the node, if any, only counts them."""
        self.managed: Mask = np.array([cards is not None for cards in by_column], dtype=np.bool_)
        self._shape = max((len(cards) for cards in by_column if cards), default=0), len(by_column)
        self._cards = [card for cards in by_column for card in cards or ()]
        rows = [row for cards in by_column for row in range(len(cards or ()))]
        columns = [column for column, cards in enumerate(by_column) for _ in cards or ()]
        self._cells = np.array(rows, dtype=np.intp), np.array(columns, dtype=np.intp)

        self.present = self._where(lambda _: True)
        self.healthy = self._where(lambda card: card.healthy)
        self.uncordoned = self._where(lambda card: not card.cordoned)
        self.mig = self._where(lambda card: card.mode == MIG)
        self.has_mig = bool(self.mig.any())
        self.network = self._each(lambda card: -1 if card.network is None else card.network)
        self.networks = sorted({card.network for card in self._cards if card.network is not None})
        self.total_memory = self._each(lambda card: card.memory)
        self.total_cores = self._each(lambda card: card.cores)
        self.largest = self._each(lambda card: _largest_share(card, IDLE))
        self.sizes = list({_size(card): card for card in self._cards}.values())
        """One card of each size."""
        self.cards_by_size = list(Counter(map(_size, self._cards)).values())
        first_states = {_size(card): at * LEVELS for at, card in enumerate(self.sizes)}
        self._first_states = {card: first_states[_size(card)] for card in self._cards}

        # What is free. `memory` is the largest share that could be had.
        self.total_slots = self._each(lambda card: card.slots)
        self.slots = self.total_slots.copy()
        self.unused_memory = self.total_memory.copy()
        self.memory = self.largest.copy()
        self.cores = self.total_cores.copy()
        self.idle = self.present.copy()
        self.state = self._each(lambda card: self.state_of(card, IDLE)).astype(np.intp)
        self.free: Floats = (self.state % LEVELS).sum(axis=0, dtype=np.float64)
        """Each node's levels, summed."""
        self.idle_cards: Integers = (self.state % LEVELS == FULL).sum(axis=0)

        self._last: tuple[object, Mask] | None = None
        """A pod's score and its screen ask the same in turn."""
        self._filtered: Memo[Filter, Stages] = Memo(self._filter, limit=64)
        self._usable: Memo[Filter, Mask] = Memo(self._find_usable, limit=64)
        self.portions: Memo[ShareRequest, Portion] = Memo(self._portion, limit=128)

    def update(self, row: int, column: int, card: Card, load: Load) -> None:
        cell, self._last = (row, column), None
        self.slots[cell] = card.slots - load.slots
        self.unused_memory[cell] = max(min(card.memory - load.memory, _LARGEST), -_LARGEST)
        self.memory[cell] = max(_largest_share(card, load), -1)
        # A card whose cores are all taken refuses even a share that asks for none.
        free = card.cores - load.cores
        self.cores[cell] = free if free > 0 or not (card.cores or load.cores) else -1
        self.idle[cell] = not load.slots
        before, state = self.state.item(cell) % LEVELS, self.state_of(card, load)
        self.state[cell], after = state, state % LEVELS
        self.free[column] += after - before
        self.idle_cards[column] += (after == FULL) - (before == FULL)

    def state_of(self, card: Card, load: Load) -> int:
        """Its size's place in `sizes` times `LEVELS`, plus its level."""
        first = self._first_states[card]
        if load.slots >= card.slots or not card.healthy or card.cordoned:
            return first
        if not load.slots:
            return first + FULL
        used = max(load.memory / (card.memory or 1), load.cores / (card.cores or FULL))
        return first + min(max(round(FULL * (1 - used)), 0), FULL - 1)

    def suiting(self, ask: ShareRequest) -> Mask:
        """The cards that would do if they were idle."""
        suits: Mask = self._usable[ask.filter] & (self.largest >= self.portions[ask].memory)
        return suits

    def fitting(self, ask: ShareRequest, idle_only: bool) -> Mask:
        """The cards that pass every rule. Callers must not write to it."""
        question = ask.memory, ask.percent, ask.cores, ask.filter, idle_only
        if self._last is None or self._last[0] != question:
            cards = self._usable[ask.filter].copy()
            for _, passes in self._changing(ask, idle_only):
                cards &= passes
            self._last = question, cards
        return self._last[1]

    def stages(self, ask: ShareRequest, idle_only: bool) -> Stages:
        """The cards that pass each rule."""
        memory, cores, _ = self.portions[ask]
        return [
            (Rule.PRESENT, self.present),
            *self._filtered[ask.filter],
            (Rule.SIZE, (self.largest >= memory) & (self.total_cores >= cores)),
            (Rule.HEALTH, self.healthy),
            (Rule.CORDON, self.uncordoned),
            *self._changing(ask, idle_only),
        ]

    def at_least(self, cards: Mask, count: int) -> Mask:
        if count == 1:
            return np.asarray(cards.any(axis=0))
        return np.asarray(cards.view(np.uint8).sum(axis=0, dtype=np.uint16) >= count)

    def might_fit(self, cards: Mask, count: int) -> Mask:
        """The nodes where these cards may hold `count` allocations: one MIG card may hold all."""
        nodes = self.at_least(cards, count)
        if count > 1 and self.has_mig:
            nodes |= (cards & self.mig).any(axis=0)
        return nodes

    def _changing(self, ask: ShareRequest, idle_only: bool) -> Stages:
        memory, cores, exclusive = self.portions[ask]
        stages = [
            (Rule.SLOTS, self.slots > 0),
            (Rule.MEMORY, self.memory >= memory),
            (Rule.CORES, self.cores >= cores),
        ]
        if idle_only:
            stages.append((Rule.IDLE, self.idle))
        elif exclusive is not None:
            stages.append((Rule.IDLE, self.idle | ~exclusive))
        return stages

    def _portion(self, ask: ShareRequest) -> Portion:
        memory: Counts | int = ask.memory
        cores: Counts | int = ask.cores
        if not ask.memory and ask.percent:
            memory = _percent(self.total_memory, ask.percent)
        if ask.vendor.compute_units:
            cores = np.maximum(_percent(self.total_cores, ask.cores), 1)
        if ask.cores != ALL_CORES:
            return Portion(memory, cores, None)
        return Portion(memory, cores, self.total_cores == ALL_CORES)

    def _filter(self, wanted: Filter) -> Stages:
        rules = (
            (Rule.MODEL, wanted.models or wanted.not_models, wanted.accepts_model),
            (Rule.MODE, wanted.modes, wanted.accepts_mode),
            (Rule.ID, wanted.ids or wanted.not_ids, wanted.accepts_id),
        )
        return [(rule, self._where(accepts)) for rule, applies, accepts in rules if applies]

    def _find_usable(self, wanted: Filter) -> Mask:
        usable = self.healthy & self.uncordoned
        for _, passes in self._filtered[wanted]:
            usable &= passes
        return usable

    def _each(self, figure: Callable[[Card], int]) -> Counts:
        array = np.zeros(self._shape, dtype=np.int32)
        array[self._cells] = [min(figure(card), _LARGEST) for card in self._cards]
        return array

    def _where(self, holds: Callable[[Card], bool]) -> Mask:
        return self._each(holds).astype(np.bool_)


def _size(card: Card) -> object:
    return card.memory, card.cores, card.mode, card.profiles


def _percent(totals: Counts, percent: int) -> Counts:
    return (totals.astype(np.int64) * percent // 100).astype(np.int32)


def _largest_share(card: Card, load: Load) -> int:
    if card.mode != MIG:
        return card.memory - load.memory
    return max((profile.memory for profile, _ in instances(card, load)), default=-1)
