"""Choosing a pod's cards on one node: container by container, in the order of its policy."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import combinations_with_replacement, islice, product

from berth.fit.shares.linked import LinkedChoice, Offer
from berth.model.cards import (
    ALL_CORES,
    ANY_CARD,
    MIG,
    NO_NUMA,
    WHOLE_CARD,
    Card,
    Cards,
    Profile,
    Span,
)
from berth.model.cpus import Locality
from berth.model.frozen import EMPTY
from berth.model.links import Links
from berth.model.resources import Resources
from berth.model.shares import (
    IDLE,
    CardPolicy,
    Container,
    DeviceAllocation,
    Load,
    ShareRequest,
    Shares,
    Weights,
    amounts,
    card_loads,
)

Loads = Mapping[str, Load]
"""By card id; an idle card is absent."""
Rank = Callable[[ShareRequest, Card, Load], tuple[float, ...]]
"""The card with the lowest is taken first."""
IsFar = Callable[[ShareRequest, Card], bool]
"""Whether the card is on another NUMA node than the container's CPUs."""

MOST_SETS_COMPARED = 2_000
"""Beyond this many sets of cards, a gang's member is offered no more."""


def choose(
    shares: Shares,
    cards: Cards,
    loads: Loads,
    budget: Resources | None = None,
    preferred: Rank | None = None,
) -> list[DeviceAllocation] | None:
    """Allocations for every ask, within `budget`; in the `preferred` order, if it can.

    The policy's order may give a small container the only card that a large one fits, or pick a
    card of which a percentage is dearer. So before giving up, the tightest fit is tried. Links
    play no part here, so they never decide whether a pod fits.
    """
    for allocations in attempts(shares, cards, loads, preferred):
        if allocations is not None and within(allocations, budget):
            return allocations
    return None


def fits(shares: Shares, cards: Cards, loads: Loads) -> bool:
    """Whether `choose` would succeed. For one ask, the order of the cards cannot matter."""
    ask, *others = shares.asks
    if others or (present := cards.by_vendor.get(ask.vendor.word)) is None:
        return choose(shares, cards, loads) is not None
    return _place_one(ask, present, loads, shares.card_policy, None) is not None


def attempts(
    shares: Shares,
    cards: Cards,
    loads: Loads,
    preferred: Rank | None,
    is_far: IsFar | None = None,
    links: Mapping[str, Links] = EMPTY,
) -> Iterator[list[DeviceAllocation] | None]:
    """What each order gives: the preferred, the policy's, and the tightest fit."""
    policy = shares.card_policy
    for rank in (preferred, None) if preferred else (None,):
        allocations = _allocate_all(
            shares.asks, cards, loads, policy, rank or _by_policy(policy), is_far, links
        )
        yield allocations
    if allocations is not None or len(shares.asks) > 1:
        largest = sorted(shares.asks, key=lambda ask: (-ask.percent, -ask.memory, -ask.cores))
        yield _allocate_all(largest, cards, loads, policy, _tightest, is_far, links)


def guess(shares: Shares, cards: Cards, loads: Loads) -> list[DeviceAllocation]:
    """Where a pod that runs without a record may be: on cards that it fits, or else the idlest."""
    if allocations := choose(shares, cards, loads):
        return allocations
    allocations, loads = [], dict(loads)
    for ask in shares.asks:
        present = cards.by_vendor.get(ask.vendor.word, ())
        idlest = sorted(present, key=lambda card: fullness(card, loads.get(card.id, IDLE)))
        for card in idlest[: ask.count]:
            portion = ask.memory_on(card), ask.cores_on(card)
            span = WHOLE_CARD if card.mode == MIG else None
            allocations.append(
                DeviceAllocation(ask.container, ask.vendor, card.id, *portion, span=span)
            )
            loads[card.id] = loads.get(card.id, IDLE).plus(Load.of(allocations[-1]))
    return allocations


def still_fit(
    shares: Shares, allocations: Sequence[DeviceAllocation], cards: Cards, loads: Loads
) -> bool:
    """Whether allocations that were chosen earlier can be kept.

    The rules that ask for an idle card, or one with some cores left, held at the time. Pods that
    were placed later, by the same rules, do not undo that.
    """
    if not allocations:
        return shares.plain and all(ask.vendor.word not in cards.by_vendor for ask in shares.asks)
    present = {card.id: card for each in cards.by_vendor.values() for card in each}
    for _, card_id, own in card_loads(allocations):
        card, others = present.get(card_id), loads.get(card_id, IDLE)
        if not (card and card.healthy) or card.cordoned or (card.mode == MIG) != bool(own.spans):
            return False
        total = others.plus(own)
        if total.slots > card.slots or total.memory > card.memory:
            return False
        if any(span.overlaps(other) for span in own.spans for other in others.spans):
            return False
        if not own.spans and total.cores > card.cores:
            return False
    return True


def share_grants(
    shares: Shares, cards: Cards, loads: Loads, budget: Resources | None, peers: Sequence[Shares]
) -> Iterator[list[DeviceAllocation]]:
    """Every way to meet the asks, but one for each set of cards that `peers` cannot tell apart."""
    others = [ask for each in peers for ask in each.asks]
    several = len(shares.asks) > 1  # they may share a card or not, so its twins differ

    def traits(card: Card) -> Hashable:
        module = card.index // 2 if any(ask.vendor.paired for ask in others) else 0
        numa = card.numa if any(ask.filter.one_numa for ask in others) else 0
        accepted = tuple(ask.filter.accepts(card) for ask in others)
        size = card.slots, card.memory, card.cores, card.mode, card.profiles
        return several and card.id, module, numa, accepted, size, loads.get(card.id)

    def sets_for(ask: ShareRequest) -> list[set[str]]:
        alike: dict[Hashable, list[str]] = {}
        for card in cards.by_vendor.get(ask.vendor.word, ()):
            if _offer(ask, card, loads.get(card.id, IDLE), shares.card_policy.idle_only):
                alike.setdefault(traits(card), []).append(card.id)
        picks = combinations_with_replacement(alike, ask.count)
        return [
            {card for kind, number in Counter(pick).items() for card in alike[kind][:number]}
            for pick in islice(picks, MOST_SETS_COMPARED)
        ] or [set()]

    policy = CardPolicy(idle_only=shares.card_policy.idle_only)
    for sets in product(*map(sets_for, shares.asks)):
        first = dict(zip(shares.asks, sets, strict=True))
        allocations = _allocate_all(shares.asks, cards, loads, policy, partial(_first_of, first))
        if allocations and within(allocations, budget):
            yield allocations


def _first_of(
    first: Mapping[ShareRequest, set[str]], ask: ShareRequest, card: Card, _: Load
) -> tuple[float, ...]:
    return (card.id not in first[ask],)


def within(allocations: Sequence[DeviceAllocation], budget: Resources | None) -> bool:
    if budget is None:
        return True
    total = amounts((vendor, load) for vendor, _, load in card_loads(allocations))
    return all(total.get(name, 0) <= left for name, left in budget.items())


def fullness(card: Card, load: Load, weights: Weights = Weights()) -> float:  # noqa: B008
    """The used fractions of slots, cores and memory, summed."""
    return (
        weights.slot * load.slots / (card.slots or 1)
        + weights.core * load.cores / (card.cores or 1)
        + weights.memory * load.memory / (card.memory or 1)
    )


def instances(card: Card, load: Load) -> Iterator[tuple[Profile, Span]]:
    """For each size that a MIG card still has room for, smallest first, its best free place."""
    for profile in card.profiles:
        if profile.memory <= card.memory - load.memory:
            free = (span for span in profile.spans if not any(map(span.overlaps, load.spans)))
            yield from ((profile, span) for span in islice(free, 1))


def _offer(ask: ShareRequest, card: Card, load: Load, idle_only: bool) -> DeviceAllocation | None:
    """Every rule for one card. `CardTable.stages` states the same rules for all cards at once."""
    if load.slots >= card.slots or not card.healthy or card.cordoned:
        return None
    memory, cores, free_cores = ask.memory_on(card), ask.cores_on(card), card.cores - load.cores
    if memory > card.memory - load.memory or cores > free_cores or free_cores <= 0 < card.cores:
        return None
    if load.slots and (idle_only or cores == card.cores == ALL_CORES):
        return None
    if ask.filter is not ANY_CARD and not ask.filter.accepts(card):
        return None
    if card.mode != MIG:
        return DeviceAllocation(ask.container, ask.vendor, card.id, memory, cores)
    for size, span in instances(card, load):
        if size.memory >= memory:
            return DeviceAllocation(
                ask.container, ask.vendor, card.id, size.memory, size.cores, size.name, span
            )
    return None


def _by_policy(policy: CardPolicy) -> Rank:
    def rank(_: ShareRequest, card: Card, load: Load) -> tuple[float, ...]:
        score = fullness(card, load, policy.weights)
        keys = {"spread": score, "binpack": -score, "numa": card.numa}
        return tuple([keys[name] for name in policy.order or ("spread",)])

    return rank


def _tightest(ask: ShareRequest, card: Card, load: Load) -> tuple[float, ...]:
    return card.mode == MIG, ask.memory_on(card), card.memory - load.memory, card.cores - load.cores


def _allocate_all(
    asks: Sequence[ShareRequest],
    cards: Cards,
    loads: Loads,
    policy: CardPolicy,
    rank: Rank,
    is_far: IsFar | None = None,
    links: Mapping[str, Links] = EMPTY,
) -> list[DeviceAllocation] | None:
    """The containers that last come first. An init container then reuses their cards if it can."""
    allocations: list[DeviceAllocation] = []
    for ask in sorted(asks, key=lambda ask: not ask.container.lasting):
        if (present := cards.by_vendor.get(ask.vendor.word)) is None:
            continue  # The node counts this vendor's cards plainly.
        beside = _loads_beside(ask, allocations, loads) if allocations else loads
        own = None if ask.container.lasting else {each.card for each in allocations}
        standings = {
            card.id: (
                is_far is not None and is_far(ask, card),
                own is not None and card.id not in own,
                rank(ask, card, beside.get(card.id, IDLE)),
            )
            for card in present
        }
        ranked = sorted(present, key=lambda card: standings[card.id])
        known = links.get(ask.vendor.word)
        linked = LinkedChoice(known, present, beside, policy, standings) if known else None
        chosen = _place_one(ask, ranked, beside, policy, linked)
        if chosen is None:
            return None
        if is_far and any(standings[each.card][0] for each in chosen):
            # Links, pairs and networks choose among the near cards, unless that costs NVLinks.
            near_cards = [card for card in ranked if not is_far(ask, card)]
            near = _place_one(ask, near_cards, beside, policy, linked)
            if near and not (linked and linked.nvlinks(near) < linked.nvlinks(chosen)):
                chosen = near
        allocations += chosen
    return sorted(
        allocations, key=lambda allocation: (allocation.container.position, allocation.vendor.word)
    )


def _loads_beside(
    ask: ShareRequest, allocations: Iterable[DeviceAllocation], loads: Loads
) -> Loads:
    """The node's loads while this container runs, with its pod's other allocations."""
    beside, container = dict(loads), ask.container
    for allocation in allocations:
        earlier = allocation.container.position < container.position
        if allocation.span or (allocation.lasting and (container.lasting or earlier)):
            beside[allocation.card] = beside.get(allocation.card, IDLE).plus(Load.of(allocation))
    return beside


def _place_one(
    ask: ShareRequest,
    ranked: Sequence[Card],
    loads: Loads,
    policy: CardPolicy,
    linked: LinkedChoice | None,
) -> list[DeviceAllocation] | None:
    offers: Iterable[Offer] = _offers(ask, ranked, loads, policy.idle_only)
    ways = []
    for group in _numa_groups(offers) if ask.filter.one_numa else (offers,):
        if ask.count > 1 and ask.vendor.paired:
            group = _whole_modules(group)
        elif ask.count > 1 and all(card.network is not None for card in ranked):
            group = _fewest_networks(group)
        elif linked:
            group = linked.best(group, ask.count)
        if len(way := [allocation for _, allocation in islice(group, ask.count)]) == ask.count:
            ways.append(way)
    if linked and ways[1:] and policy.puts_links_first:
        return max(ways, key=linked.pair_sum)
    return ways[0] if ways else None


def _offers(
    ask: ShareRequest, ranked: Sequence[Card], loads: Loads, idle_only: bool
) -> Iterator[Offer]:
    """One allocation on each card that has room; on a MIG card, one for each instance."""
    for card in ranked:
        load = loads.get(card.id, IDLE)
        for _ in range(ask.count if card.mode == MIG else 1):
            if (allocation := _offer(ask, card, load, idle_only)) is None:
                break
            yield card, allocation
            load = load.plus(Load.of(allocation))


def _grouped(offers: Iterable[Offer], key: Callable[[Card], object]) -> list[list[Offer]]:
    """In the order of each group's best card."""
    groups: dict[object, list[Offer]] = {}
    for offer in offers:
        groups.setdefault(key(offer[0]), []).append(offer)
    return list(groups.values())


def _numa_groups(offers: Iterable[Offer]) -> Sequence[Iterable[Offer]]:
    return _grouped(offers, lambda card: card.numa)


def _whole_modules(offers: Iterable[Offer]) -> list[Offer]:
    modules = _grouped(offers, lambda card: card.index // 2)
    return [offer for module in modules if len(module) == 2 for offer in module]


def _fewest_networks(offers: Iterable[Offer]) -> list[Offer]:
    networks = sorted(_grouped(offers, lambda card: card.network), key=len, reverse=True)
    return [offer for network in networks for offer in network]


def choose_near(
    shares: Shares,
    cards: Cards,
    loads: Loads,
    locality: Locality,
    budget: Resources | None = None,
    preferred: Rank | None = None,
) -> list[DeviceAllocation] | None:
    """As `choose`, well linked and with few allocations far from their CPUs.

    It succeeds wherever `choose` does.
    """
    is_far = partial(_is_ask_far, locality) if locality else None
    for links in (cards.links, EMPTY) if cards.links else (EMPTY,):
        best, fewest = None, 0
        for allocations in attempts(shares, cards, loads, preferred, is_far, links):
            if allocations is None or not within(allocations, budget):
                continue
            if not locality or not (far := count_far(allocations, cards, locality)):
                return allocations
            if best is None or far < fewest:
                best, fewest = allocations, far
        if best:
            return best
    return choose(shares, cards, loads, budget, preferred) if locality else None


def count_far(allocations: Sequence[DeviceAllocation], cards: Cards, locality: Locality) -> int:
    return sum(
        _is_far(locality, allocation.container, card)
        for allocation in allocations
        for card in cards.by_vendor[allocation.vendor.word]
        if card.id == allocation.card
    )


def _is_ask_far(locality: Locality, ask: ShareRequest, card: Card) -> bool:
    return _is_far(locality, ask.container, card)


def _is_far(locality: Locality, container: Container, card: Card) -> bool:
    numa = locality.get(container.name)
    return numa is not None and card.numa > NO_NUMA and not numa >> card.numa & 1
