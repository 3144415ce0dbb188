"""Why a node's cards cannot take a pod. A node fails only the first rule that leaves too few."""

import enum
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from berth.fit.columns import Mask
from berth.fit.hints import Changed
from berth.fit.predicates import Amount, Miss, Predicate
from berth.fit.shares.inventory import CardInventory, NodeCards
from berth.fit.shares.table import CardTable, Rule
from berth.model.cards import MIG, Card
from berth.model.pod import Pod
from berth.model.refusal import Refusal
from berth.model.shares import IDLE, Load, ShareRequest, Shares, card_loads
from berth.model.words import counted


class CardChange(enum.Enum):
    """The queueing hints of the ledger of shares."""

    CARDS = enum.auto()
    TAKEN = enum.auto()
    """Cards are chosen greedily, so a pod of several containers may fit after any change."""


_CURABLE = (Rule.SLOTS, Rule.MEMORY, Rule.CORES, Rule.IDLE)
_WORDS: dict[Rule, tuple[str, str]] = {
    # What the cards must be, and a hint.
    Rule.PRESENT: ("that HAMi's plugin has registered", "run HAMi's device plugin there"),
    Rule.MODEL: ("of a model that it accepts", "accept more models"),
    Rule.MODE: ("in the mode that it names", "accept another mode"),
    Rule.ID: ("with an id that it accepts", "accept more ids"),
    Rule.SIZE: ("with {size}", ""),
    Rule.HEALTH: ("in good health", "repair the card"),
    Rule.CORDON: ("without a cordon", ""),
    Rule.SLOTS: ("with a free slot", ""),
    Rule.MEMORY: ("with {memory} free", ""),
    Rule.CORES: ("with {cores} free", ""),
    Rule.IDLE: ("to itself", ""),
}


def ask_predicates(
    inventory: CardInventory, shares: Shares, ask: ShareRequest
) -> Iterator[Predicate]:
    table = inventory.tables[ask.vendor.word]
    cards = table.present
    standing = table.managed if shares.plain else np.ones_like(table.managed)
    for rule, passing in table.stages(ask, shares.card_policy.idle_only):
        entering, cards = cards, cards & passing
        failed = standing & ~table.might_fit(cards, ask.count)
        if np.count_nonzero(failed):
            standing = standing & ~failed
            shortage = _Shortage(inventory, table, ask, rule, entering, cards)
            curable = rule in _CURABLE
            yield Predicate(
                passes=~failed,
                hints=(CardChange.CARDS, Changed.ROOM) if curable else (CardChange.CARDS,),
                refusal=shortage.refusal,
                miss=shortage.miss,
                hopeless=None if curable else failed.copy,
                seldom_changes=not curable,
            )


def joint_predicate(inventory: CardInventory, shares: Shares, passes: Mask) -> Predicate:
    """For the nodes that have enough cards for each container, but not in the right places."""
    if len(shares.asks) > 1:
        code, need = "CardsInsufficientTogether", "cards for all of its containers at once"
    elif (ask := shares.asks[0]).filter.one_numa:
        code, need = "NumaNotFit", f"{_cards(ask)} with room on one NUMA node"
    elif ask.vendor.paired:
        code, need = "CardsNotPaired", f"{_cards(ask)} with room, in whole modules of two"
    else:
        code, need = "CardMigTopologyInfeasible", f"{ask.count} MIG instances of {_memory(ask)}"

    def miss(column: int) -> Miss:
        grants = inventory.at[column].grants
        return Miss(f"lacks {need}", blame=lambda pod: pod.uid in grants)

    hints = Changed.ROOM, *(CardChange if len(shares.asks) > 1 else [CardChange.CARDS])
    return Predicate(passes, hints, lambda _: Refusal(code, f"needs {need}", True), miss)


@dataclass
class _Shortage:
    inventory: CardInventory
    table: CardTable
    ask: ShareRequest
    rule: Rule
    entering: Mask
    """The cards that pass the earlier rules."""
    passing: Mask

    def refusal(self, nodes: Mask) -> Refusal:
        message = f"needs {self._wanted(self.ask.count)}, and {self._found(nodes)}"
        return Refusal(self.rule.value, message, curable=self.rule in _CURABLE)

    def miss(self, column: int) -> Miss:
        ask, node_cards = self.ask, self.inventory.at.get(column, NodeCards())
        short = ask.count - (have := int(self.passing[:, column].sum()))
        problem, hint = f"lacks {self._wanted(short)}", _WORDS[self.rule][1]
        if fault := node_cards.cards.faults.get(ask.vendor.word):
            return Miss(f"{problem}: {fault}", "mend its device plugin")
        present = node_cards.cards.by_vendor.get(ask.vendor.word, ())
        if self.rule is Rule.PRESENT and have:
            problem = f"lacks {_cards(ask, short)}: it has only {have:,}"
            return Miss(problem, amount=Amount(ask.vendor.count, ask.count, have, have))
        amount = self._amount(column, have)
        if self.rule not in _CURABLE:
            return Miss(problem, hint, amount=amount)
        rows = np.flatnonzero(self.entering[:, column] & ~self.passing[:, column]).tolist()
        by_gap = sorted((self._gap(present[row], node_cards), present[row].id) for row in rows)
        gaps = {card: gap for gap, card in by_gap[:short]}

        def blame(pod: Pod) -> int:
            grant = node_cards.grants.get(pod.uid)
            loads = card_loads(grant.held) if grant else ()
            held = [(self._held(load), gaps[card]) for _, card, load in loads if card in gaps]
            # What it frees of one card does nothing for another.
            return sum(min(amount, gap) if len(gaps) > 1 else amount for amount, gap in held)

        return Miss(problem, hint, blame, sum(gaps.values()), amount=amount)

    def _amount(self, column: int, have: int) -> Amount | None:
        """Less memory on each card, or else fewer cards."""
        ask, table, cards = self.ask, self.table, self.entering[:, column]
        if ask.memory and self.rule in (Rule.MEMORY, Rule.SIZE):
            unit = ask.vendor.memory_unit
            free, size = (
                int(np.sort(it[cards, column])[-ask.count :][0]) // unit
                for it in (table.memory, table.largest)
            )
            return Amount(ask.vendor.memory, ask.memory // unit, free, size)
        return Amount(ask.vendor.count, ask.count, have) if have else None

    def _held(self, load: Load) -> int:
        return {Rule.MEMORY: load.memory, Rule.CORES: load.cores}.get(self.rule, load.slots)

    def _gap(self, card: Card, node_cards: NodeCards) -> int:
        """How much of what is held on a card must go."""
        held = self._held(node_cards.loads.get(card.id, IDLE))
        if self.rule is Rule.MEMORY and card.mode != MIG:
            return held + self.ask.memory_on(card) - card.memory
        if self.rule is Rule.CORES:
            return held + max(self.ask.cores_on(card), 1) - card.cores
        return held + 1 - card.slots if self.rule is Rule.SLOTS else held

    def _wanted(self, count: int) -> str:
        ask = self.ask
        cores = f"{ask.cores}% of its cores" if ask.cores else "some of its cores"
        size = f"{_memory(ask)} and {cores}" if ask.cores else _memory(ask)
        quality = _WORDS[self.rule][0].format(memory=_memory(ask), cores=cores, size=size)
        return f"{_cards(ask, count)} {quality}"

    def _found(self, nodes: Mask) -> str:
        considered = self.entering & nodes
        if most := int((self.passing & nodes).sum(axis=0).max(initial=0)):
            return f"a node has at most {most}"
        if self.rule is Rule.MEMORY and (free := int(self.table.memory[considered].max())) > 0:
            return f"at most {free:,} MiB is free on one"
        if self.rule is Rule.SIZE:
            return f"the largest has {int(self.table.largest[considered].max(initial=0)):,} MiB"
        return "there is none"


def _cards(ask: ShareRequest, count: int = 0) -> str:
    return counted(count or ask.count, f"{ask.vendor.word} card")


def _memory(ask: ShareRequest) -> str:
    if ask.memory or not ask.percent:
        return f"{ask.memory:,} MiB"
    return f"{'all' if ask.percent == 100 else f'{ask.percent}%'} of its memory"
