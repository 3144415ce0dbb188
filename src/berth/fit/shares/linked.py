"""Where the links between cards stand beside a pod's card policy."""

from collections.abc import Iterable, Mapping, Sequence

from berth.fit.links import Pick, Question, best_set
from berth.model.cards import Card
from berth.model.cpusets import members
from berth.model.links import NVLINK, Links
from berth.model.shares import CardPolicy, DeviceAllocation, Load

Offer = tuple[Card, DeviceAllocation]
Standing = tuple[bool, bool, tuple[float, ...]]
"""All but links that speaks against a card: that it is far from the container's CPUs, that an init
container would add it to its pod's cards, and its rank."""


class LinkedChoice:
    """Picks one container's cards on a node whose links are known.

    Links come first for several cards, unless the pod names an order of its own, and always under
    `topology-aware`. Otherwise they break that order's ties.
    """

    def __init__(
        self,
        links: Links,
        cards: Sequence[Card],
        loads: Mapping[str, Load],
        policy: CardPolicy,
        standings: Mapping[str, Standing],
    ) -> None:
        self._links, self._policy, self._standings = links, policy, standings
        self._positions = {card.id: position for position, card in enumerate(cards)}
        self._idle = self._set_of(
            card.id for card in cards if card.healthy and not (card.cordoned or card.id in loads)
        )

    def best(self, offers: Sequence[Offer], count: int) -> Sequence[Offer]:
        """The offers keep their order. MIG instances cannot use links."""
        if len(offers) <= count or any(allocation.span for _, allocation in offers):
            return offers
        standings = {self._positions[card.id]: self._standings[card.id] for card, _ in offers}
        tiers = self._tiers(standings, count)
        last = sorted(tiers.values())[count - 1]
        fixed = sum(1 << position for position, tier in tiers.items() if tier < last)
        tied = sum(1 << position for position, tier in tiers.items() if tier == last)
        chosen, pick = fixed | tied, Pick(tied, count - fixed.bit_count())
        if chosen.bit_count() > count:
            costs = self._costs({position: standings[position] for position in members(tied)})
            chosen = best_set(Question(self._links, (pick,), fixed, self._idle, costs))
        return [offer for offer in offers if chosen >> self._positions[offer[0].id] & 1]

    def pair_sum(self, allocations: Iterable[DeviceAllocation]) -> int:
        return sum(self._pair_scores(allocations))

    def nvlinks(self, allocations: Iterable[DeviceAllocation]) -> int:
        return sum(score // NVLINK for score in self._pair_scores(allocations))

    def _tiers(
        self, standings: Mapping[int, Standing], count: int
    ) -> Mapping[int, tuple[object, ...]]:
        """What counts for more than a set's links."""
        if count > 1 and self._policy.puts_links_first:
            return {position: (is_extra,) for position, (_, is_extra, _) in standings.items()}
        if not self._policy.by_links:
            return standings
        scores = self._links.scores  # As in HAMi: the card that is least linked to the others.
        return {
            position: (is_far, is_extra, sum(scores[position][n] for n in standings), rank)
            for position, (is_far, is_extra, rank) in standings.items()
        }

    def _costs(self, standings: Mapping[int, Standing]) -> tuple[int, ...]:
        """One far card outweighs the ranks of all."""
        if len(set(standings.values())) == 1:
            return ()
        ranks = sorted({rank for _, _, rank in standings.values()})
        costs = [0] * len(self._positions)
        for position, (is_far, _, rank) in standings.items():
            costs[position] = is_far * len(costs) ** 2 + ranks.index(rank)
        return tuple(costs)

    def _pair_scores(self, allocations: Iterable[DeviceAllocation]) -> list[int]:
        return self._links.pair_scores(self._set_of({each.card for each in allocations}))

    def _set_of(self, ids: Iterable[str]) -> int:
        return sum(1 << self._positions[each] for each in ids)
