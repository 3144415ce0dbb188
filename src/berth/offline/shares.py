"""Shared cards in a plan's results, and in `berth devices`."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from berth.engine.api import Engine
from berth.fit.claims.survey import State
from berth.fit.shares.choice import instances
from berth.model.cards import MIG, Card
from berth.model.frozen import of_type
from berth.model.shares import IDLE, Load, ShareGrant, amounts, has_record
from berth.model.words import and_more
from berth.offline import results
from berth.offline.scenario import Scenario


class CardUse(NamedTuple):
    """One shared card, its load, and the pods on it."""

    node: str
    vendor: str
    card: Card
    load: Load
    pods: tuple[str, ...]
    """As `namespace/name`."""

    @property
    def free(self) -> Load:
        card, load = self.card, self.load
        left = card.slots - load.slots, card.memory - load.memory, card.cores - load.cores
        slots, memory, cores = (max(amount, 0) for amount in left)
        return Load(slots, memory, cores)

    @property
    def state(self) -> State:
        card, free = self.card, self.free
        if not card.healthy or card.cordoned:
            return "blocked"
        if not self.load.slots:
            return "free"
        spent = (
            not free.slots or (card.memory and not free.memory) or (card.cores and not free.cores)
        )
        return (
            "held"
            if spent or (card.mode == MIG and not any(instances(card, self.load)))
            else "shared"
        )


def card_uses(engine: Engine) -> Iterator[CardUse]:
    for column, node_cards in engine.cluster.shares.inventory.at.items():
        pods = defaultdict(set)
        for uid, share_grant in node_cards.grants.items():
            for allocation in share_grant.held:
                pods[allocation.card].add(engine.cache.assignments[uid].pod.full_name)
        for each, (word, _, card) in node_cards.rows.items():
            node, load = engine.cluster.table.node(column).name, node_cards.loads.get(each, IDLE)
            yield CardUse(node, word, card, load, tuple(sorted(pods[each])))


def card_capacity(scenario: Scenario, engine: Engine) -> list[results.Capacity]:
    """A row for each resource that only the cards count. What is most free is so on one card."""
    vendors = {vendor.word: vendor for vendor in scenario.vendors}
    offered, before, after, most_free = (Counter[str]() for _ in range(4))
    for use in card_uses(engine):
        if use.node not in scenario.drained_nodes:
            vendor, card = vendors[use.vendor], use.card
            offered.update(amounts([(vendor, Load(card.slots, card.memory, card.cores))]))
            after.update(amounts([(vendor, use.load)]))
            node = engine.cluster.table.get(use.node)
            if use.state in ("free", "shared") and node and not node.cordoned:
                most_free |= Counter(amounts([(vendor, use.free)]))
    for pod in (*scenario.pods, *scenario.replaced) if offered else ():
        held = engine.cache.assignments.get(pod.uid) if pod.node else None
        if share_grant := of_type(ShareGrant, held.allotments if held else pod.details):
            before.update(share_grant.total)
    advertised = {name for vendor in scenario.vendors for name in vendor.advertised}
    return [
        results.Capacity(name, offered[name], before[name], after[name], most_free[name])
        for name in sorted(offered.keys() - advertised)
    ]


def guess_warnings(engine: Engine) -> list[str]:
    guessed = [
        held.pod.full_name
        for node_cards in engine.cluster.shares.inventory.at.values()
        for uid in node_cards.grants
        if (held := engine.cache.assignments[uid]).pod.node and not has_record(held.pod)
    ]
    warning = "no annotation says which cards it runs on, so that is a guess"
    return [f"{min(guessed)}{and_more(len(guessed) - 1)}: {warning}"] if guessed else []
