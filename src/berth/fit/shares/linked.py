"""Where the links between cards stand beside a pod's card policy."""

from collections.abc import Iterable, Mapping, Sequence

from berth.fit.links import Pick, Question, best_set
from berth.model.cards import Card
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
        self._cards, self._loads = cards, loads
        self._positions = {card.id: position for position, card in enumerate(cards)}

    def best(self, offers: Iterable[Offer], count: int) -> Sequence[Offer]:
        """The offers are in the order of their standings, and keep it."""
        rivals = self._rivals(offers, count)
        if len(rivals) <= count or any(allocation.span for _, allocation in rivals):
            return rivals  # MIG instances cannot use links.
        standings = {self._positions[card.id]: self._standings[card.id] for card, _ in rivals}
        tiers = self._tiers(standings, count)
        last = sorted(tiers.values())[count - 1]
        fixed = sum([1 << position for position, tier in tiers.items() if tier < last])
        tied = {position: standings[position] for position, tier in tiers.items() if tier == last}
        pick = Pick(sum([1 << position for position in tied]), count - fixed.bit_count())
        chosen = best_set(Question(self._links, (pick,), fixed, self._idle(), self._costs(tied)))
        return [offer for offer in rivals if chosen >> self._positions[offer[0].id] & 1]

    def pair_sum(self, allocations: Iterable[DeviceAllocation]) -> int:
        return sum(self._pair_scores(allocations))

    def nvlinks(self, allocations: Iterable[DeviceAllocation]) -> int:
        return sum(score // NVLINK for score in self._pair_scores(allocations))

    def _rivals(self, offers: Iterable[Offer], count: int) -> list[Offer]:
        """Where links only break ties, the offers after those are not even made."""
        if self._policy.by_links or (count > 1 and self._policy.puts_links_first):
            return list(offers)
        rivals: list[Offer] = []
        last = None
        for offer in offers:
            standing = self._standings[offer[0].id]
            if len(rivals) >= count and standing != last:
                break
            rivals.append(offer)
            last = standing
        return rivals

    def _idle(self) -> int:
        idle = 0
        for position, card in enumerate(self._cards):
            if card.healthy and not (card.cordoned or card.id in self._loads):
                idle |= 1 << position
        return idle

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
