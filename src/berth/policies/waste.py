"""How much of one sort of accelerator is likely to go unused, if the mix keeps arriving.

All figures are in cards. A placement costs what it adds to the sum of four terms:

    slivers    W(r), the part of a card that will stay unused when r of it is free
    stranded   the free cards for which a node has no CPU or memory left
    splinters  a node's idle cards that make up no whole multi-card job
    scarcity   what is taken of cards that pods with no other choice compete for
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from berth.fit.claims.limits import DeviceCounts
from berth.fit.cluster import Cluster
from berth.fit.columns import Floats, Integers, Mask, Memo, NodeStamps
from berth.fit.labels import LabelFilter
from berth.fit.network import Level
from berth.fit.shares.table import FULL, LEVELS
from berth.model.cards import Card
from berth.model.shares import ShareRequest
from berth.policies.mix import Kind, Seen
from berth.policies.stranded import Columns, CpuPodCosts, StrandedGpus

OFFERS = 12
"""How many cards' worth of pods a card can expect to be offered before the cluster is full."""
OPENING = 0.02
"""What an idle card is worth beyond that, as it alone can take a pod that wants a whole one."""
SPLINTERS = 0.01
EXPECTED_JOBS = {2: 0.05, 4: 0.05, 8: 0.05}
"""Shares of the demand that multi-card jobs are granted before any has been seen."""
SCARCITY = 0.3
EMPTINESS = 0.0035
"""For each free card, so that among equals the fuller node is taken."""
INTACT = 0.002
"""For the rack with most free cards, so that small jobs fill the others. Each level up has less."""
_MOST_IDLE = 256
_NEARLY_ALL = 0.999


class Choices(NamedTuple):
    """For one ask, the states that a card may be in, ranked. Rank 0 is a card that does not fit."""

    rank: NDArray[np.int32]
    """By state; higher is better."""
    slivers: Floats
    taken: Floats
    was_idle: Integers
    """These three by rank."""


@dataclass(slots=True)
class _Kept:
    added: Floats
    as_of: list[int] | None = None


class Waste:
    """The tables for one resource. They hold until the mix or a node changes."""

    def __init__(self, cluster: Cluster, resource: str, seen: Seen) -> None:
        self._resources, self._resource = cluster.resources, resource
        words = (kind.ask.vendor.word for kind, _ in seen.kinds if kind.ask)
        table = cluster.shares.inventory.tables[word] if (word := next(words, None)) else None
        self.table = table if table and table.sizes else None
        self._devices = cluster.claims.counts(resource) if seen.kinds[0][0].is_class else None
        source = self._devices or cluster.resources.supplies[resource]
        offered = source.offered if isinstance(source, DeviceCounts) else source.offer.allocatable
        self.has_cards: Mask = (offered > 0) | self.table.managed if self.table else offered > 0
        self._stamps = [each.stamps for each in (cluster.resources, self._devices) if each]
        self._counted = np.where(self.table.managed, 0, offered) if self.table else offered
        self._cards = self._counted + (self.table.present.sum(axis=0) if self.table else 0)
        self._is_counted = bool(self._counted.any())
        self.exists = self._is_counted or self.table is not None

        demand = [(kind, pods * kind.cards * self._size(kind)) for kind, pods in seen.kinds]
        cards = sum(amount for _, amount in demand)
        self._stranded = StrandedGpus(cluster.resources, cards, seen.cpu, seen.memory)
        self._cpu_pod_costs = CpuPodCosts(self._stranded, np.flatnonzero(offered), len(offered))
        self._mended = self._now()
        demand = [(kind, amount / cards) for kind, amount in demand]
        self._splinters = _splinters(demand)
        self._price = self._prices(demand, cluster.labels)
        self._kept: Memo[Hashable, _Kept] = Memo(lambda _: _Kept(np.empty(len(offered))), limit=256)
        sizes = self.table.sizes if self.table else ()
        self._slivers = [_slivers(card, seen.kinds) for card in sizes]
        by_levels: Memo[tuple[int, ...], Choices] = Memo(self._rank_states)
        self.choices: Memo[ShareRequest, Choices] = Memo(
            lambda ask: by_levels[tuple([min(_levels(ask, card), FULL) for card in sizes])]
        )

    def of_placing(self, kind: Kind | None, cpu: int, memory: int, among: Mask | None) -> Floats:
        """What a pod would add on the nodes `among`. `kind` is None if it takes no such cards.

        Callers must not write to it: for counted cards it is kept, and mended where nodes changed.
        """
        if self.table:
            added = np.zeros(len(self.has_cards))
            is_few = among is not None and 4 * len(few := among.nonzero()[0]) < len(added)
            some = few if is_few else slice(None)
            added[some] = self._on(some, kind, cpu, memory)
            return added
        if kind is None:
            return self._of_cpu_pod(cpu, memory)
        kept = self._kept[kind, cpu, memory]
        changed = None if kept.as_of is None else self._changed_since(kept.as_of)
        columns = slice(None) if changed is None or 4 * len(changed) > len(kept.added) else changed
        kept.added[columns] = self._on(columns, kind, cpu, memory)
        kept.as_of = self._now()
        return kept.added

    def of_breaking(self, levels: Sequence[Level]) -> Floats:
        """What it costs on each node to take cards from its rack, its block and so on."""
        free, cost = self._free(slice(None))[0], np.zeros(len(self.has_cards))
        for height, level in enumerate(reversed(levels)):
            around = np.bincount(level.of_node, free)
            if not height:  # A whole rack, however small, comes after the broken ones.
                size = np.bincount(level.of_node, self._cards)
                around += (around >= size) * (size.max() - size) * _NEARLY_ALL
            cost += (around * (INTACT / 8**height / (around.max() or 1))).take(level.of_node)
        return cost

    def _of_cpu_pod(self, cpu: int, memory: int) -> Floats:
        free, changed = self._count_free(), self._changed_since(self._mended)
        self._mended = self._now()
        if len(changed := changed[self.has_cards[changed]]):
            self._cpu_pod_costs.mend(changed, free)
        return self._cpu_pod_costs.of(cpu, memory, free)

    def _now(self) -> list[int]:
        return [each.now for each in self._stamps]

    def _changed_since(self, then: list[int]) -> Integers:
        changed = list(map(NodeStamps.since, self._stamps, then))
        return np.concatenate(changed) if changed[1:] else changed[0]

    def _count_free(self) -> Integers:
        """Of the cards that are not shared."""
        return (self._devices or self._resources.supplies[self._resource]).free

    def _on(self, columns: Columns, kind: Kind | None, cpu: int, memory: int) -> Floats:
        table, (free, idle) = self.table, self._free(columns)
        # Row 0 is each node as it is, row 1 as it would be. Fewer, larger steps are quicker.
        frees = np.empty((2, len(free)), dtype=np.float32)
        frees[:] = free
        food = self._stranded.taken_by(cpu, memory)
        eaten = np.array([[0.0] * len(food), food], dtype=np.float32)
        if kind is None:
            stranded = self._stranded.added(columns, frees, eaten)[0] * self.has_cards[columns]
            return np.asarray(stranded, dtype=np.float64)
        if table and kind.ask:
            choices = self.choices[kind.ask]
            ranks = choices.rank.take(table.state[:, columns])
            ranks *= table.fitting(kind.ask, idle_only=False)[:, columns]
            best = ranks.max(axis=0).astype(np.intp)
            cost, taken = choices.slivers.take(best), choices.taken.take(best)
            broken = choices.was_idle.take(best)
        else:
            cost, taken, broken = np.zeros(len(free)), np.ones(len(free)), np.ones_like(idle)
        if kind.cards > 1:
            cost, taken, broken = cost * kind.cards, taken * kind.cards, broken * kind.cards
        frees[1] -= taken
        cost += self._stranded.added(columns, frees, eaten)[0]
        cost += self._splinters.take(idle - broken, mode="clip")
        cost -= self._splinters.take(idle, mode="clip")
        cost += self._price[columns] * taken
        added: Floats = cost + EMPTINESS * free
        return added

    def _free(self, columns: Columns) -> tuple[Floats, Integers]:
        """Each node's free cards with their fractions, and its idle ones."""
        table = self.table
        if table and not self._is_counted:
            return table.free[columns] / FULL, table.idle_cards[columns]
        counted = self._count_free()[columns]
        if table is None:
            return counted.astype(np.float64), counted
        free = np.where(managed := table.managed[columns], table.free[columns] / FULL, counted)
        return free, np.where(managed, table.idle_cards[columns], counted)

    def _size(self, kind: Kind) -> float:
        """The part of a card that one share takes, on the mean card."""
        if not (self.table and kind.ask):
            return 1.0
        levels = [min(_levels(kind.ask, card), FULL) for card in self.table.sizes]
        return float(np.average(levels, weights=self.table.cards_by_size)) / FULL

    def _prices(self, demand: list[tuple[Kind, float]], labels: LabelFilter) -> Floats:
        """On each node, how many times over the cards are spoken for by choosy pods."""
        table = self.table
        shares: dict[object, tuple[Kind, float]] = {}
        for kind, share in demand:
            key = kind.affinity, kind.ask and kind.ask.filter, self._sizes_fitting(kind)
            shares[key] = kind, share + shares.get(key, (kind, 0.0))[1]
        price = np.zeros(len(self._cards))
        for kind, share in shares.values():
            cards = self._counted
            if table and kind.ask:
                cards = cards + table.suiting(kind.ask).sum(axis=0)
            allowed: Mask = cards > 0
            if kind.affinity:
                allowed &= labels.allowed[kind.affinity]
            if supply := cards[allowed].sum():
                price[allowed] += SCARCITY * share * self._cards.sum() / supply
        return price

    def _sizes_fitting(self, kind: Kind) -> tuple[bool, ...]:
        sizes = self.table.sizes if self.table else ()
        return tuple(kind.ask.memory <= card.memory for card in sizes) if kind.ask else ()

    def _rank_states(self, levels: tuple[int, ...]) -> Choices:
        free = np.tile(np.arange(LEVELS), len(self._slivers))
        size = np.repeat(levels, LEVELS)
        slivers = np.concatenate(self._slivers)
        added = slivers[np.arange(len(free)) - np.minimum(size, free)] - slivers
        worst_first = np.lexsort((-free, -added.round(9)))
        rank = np.empty(len(free), dtype=np.int32)
        rank[worst_first] = np.arange(1, len(free) + 1)
        # Where no card fits, the node may yet count its cards plainly: one whole card is taken.
        return Choices(
            rank,
            np.append(0.0, added[worst_first]),
            np.append(1.0, size[worst_first] / FULL),
            np.append(1, free[worst_first] == FULL),
        )


def _levels(ask: ShareRequest, card: Card) -> int:
    """How much of the card a share takes, by whichever of memory and cores it uses more of."""
    part = max(ask.memory_on(card) / (card.memory or 1), ask.cores_on(card) / (card.cores or FULL))
    return max(round(part * FULL), 1)


def _slivers(card: Card, kinds: list[tuple[Kind, float]]) -> Floats:
    """W(r). Offers come until the cluster is full; a card takes the first one that fits."""
    offers = np.zeros(LEVELS)
    for kind, pods in kinds:
        if (size := _levels(kind.ask, card) if kind.ask else FULL) <= FULL:
            offers[size] += pods * kind.cards
    offers *= OFFERS / (offers @ np.arange(LEVELS) / FULL or 1)
    fitting, waste = offers.cumsum(), np.zeros(LEVELS)
    for free in range(1, LEVELS):
        after = offers[free:0:-1] @ waste[:free]
        waste[free] = (free / FULL + after) / (1 + fitting[free])
    waste[FULL] -= OPENING
    return waste


def _splinters(demand: list[tuple[Kind, float]]) -> Floats:
    """By a node's count of idle cards."""
    jobs = [*EXPECTED_JOBS.items(), *((kind.cards, share) for kind, share in demand)]
    idle, left_over = np.arange(_MOST_IDLE + 1), np.zeros(_MOST_IDLE + 1)
    for cards, share in jobs:
        if 1 < cards <= _MOST_IDLE:
            left_over += SPLINTERS * share * (idle % cards)
    return left_over
