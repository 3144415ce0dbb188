"""A node's cards, whether it counts them, shares them or publishes them as devices."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

from berth.engine.api import Assignment
from berth.fit.cards_held import (
    card_name,
    is_accelerator_driver,
    labelled_model,
    model_of,
    part_of_card,
    part_of_device,
)
from berth.fit.claims.ledger import ClaimLedger
from berth.fit.claims.matching import taints_on
from berth.fit.claims.pools import ListedDevice, Pool, in_order
from berth.model.cards import Cards
from berth.model.fractions import WHOLE_GPU, GroupGrant
from berth.model.frozen import of_type
from berth.model.node import Node
from berth.model.resources import Resources, is_accelerator
from berth.model.shares import Load, ShareGrant, card_loads
from berth.model.vendors import VENDORS
from berth.picture.stranding import MinRequests
from berth.picture.values import Bank, Card, Holder

MOST_DRAWN = 64
"""Of the cards that a node only counts."""

Places = Mapping[str, int]
"""By UID, each pod's place in the picture."""

_COUNTS = {vendor.word: vendor.count for vendor in VENDORS}


def of_node(
    node: Node,
    used: Mapping[str, int],
    held: Sequence[Assignment],
    published: Sequence[Bank],
    places: Places,
    min_requests: MinRequests,
) -> list[Bank]:
    banks = [*published, *_counted(node, held, places)]
    if node.details:
        banks += _shared(node, held, places, min_requests)
    if banks and (why := min_requests.strands_cards(node, used)):
        for card in (card for bank in banks for card in bank.cards):
            card.stranded = card.stranded or why
    return banks


def _counted(node: Node, held: Sequence[Assignment], places: Places) -> Iterator[Bank]:
    """Nobody knows which card is whose, so they are dealt out in order."""
    cards = of_type(Cards, node.details)
    shared = {_COUNTS.get(word) for word in cards.by_vendor} if cards else ()
    for name, count in _accelerators(node.allocatable):
        if name in shared:
            continue
        parts: list[tuple[Holder, float]] = [
            (places[each.pod.uid], taken)
            for each in held
            if (taken := each.pod.demand.resources.get(name))
        ]
        groups = _gpu_groups(held, places) if name == WHOLE_GPU else []
        if count > MOST_DRAWN:
            drawn = [Card("", parts + [part for group in groups for part in group.parts], count)]
        else:
            holders = [holder for holder, taken in parts for _ in range(min(int(taken), count))]
            drawn = [*(Card("", [(holder, 1)]) for holder in holders), *groups][:count]
            drawn += [Card("", []) for _ in range(count - len(drawn))]
        is_whole = "/mig-" not in name
        model = node.labels.get(f"{name}.product") or (labelled_model(node) if is_whole else "")
        yield Bank(name, model, True, drawn, "DevicePlugin")


def _gpu_groups(held: Sequence[Assignment], places: Places) -> list[Card]:
    """Each takes a card, of which its pods have fractions."""
    groups: dict[str, Card] = {}
    for each in (each for each in held if each.pod.details):
        if grant := of_type(GroupGrant, each.granted):
            for name in grant.groups:
                card = groups.setdefault(name, Card(f"GPU group {name}", []))
                card.parts.append((places[each.pod.uid], grant.percent / 100))
    return list(groups.values())


@lru_cache(maxsize=1024)
def _accelerators(offered: Resources) -> list[tuple[str, int]]:
    return [(name, count) for name, count in offered.items() if count and is_accelerator(name)]


def _shared(
    node: Node, held: Sequence[Assignment], places: Places, min_requests: MinRequests
) -> Iterator[Bank]:
    if (cards := of_type(Cards, node.details)) is None:
        return
    loads: defaultdict[str, list[tuple[int, Load]]] = defaultdict(list)
    for pod, _, grants, _ in held:
        for _, grant in grants:
            if type(grant) is not ShareGrant:
                continue
            if len(allocations := grant.held) == 1:  # The usual case, and much quicker.
                loads[allocations[0].card].append((places[pod.uid], Load.of(allocations[0])))
            else:
                for _, card_id, load in card_loads(allocations):
                    loads[card_id].append((places[pod.uid], load))
    for word, present in cards.by_vendor.items():
        drawn = []
        for card in present:
            slots = memory = 0
            parts: list[tuple[Holder, float]] = []
            for holder, load in loads.get(card.id, ()):
                slots, memory = slots + load.slots, memory + load.memory
                parts.append((holder, int(part_of_card(card, load) * 1000 + 0.5) / 1000))
            drawn.append(Card(card.id, parts, 1, min_requests.strands_rest(card, slots, memory)))
        if drawn:
            yield Bank(_COUNTS.get(word, word), present[0].model, True, drawn, "HAMi")


def published(ledger: ClaimLedger, pool: Pool, places: Places) -> Iterator[tuple[str | None, Bank]]:
    """With each bank its node, if it has one. Partitions are drawn as parts of their parent."""
    by_node: defaultdict[str | None, list[ListedDevice]] = defaultdict(list)
    for listed in pool.offers.values():
        by_node[reach if isinstance(reach := listed.device.reach, str) else None].append(listed)
    driver, rules = pool.id[0], ledger.catalog.sound_rules()
    uses = ledger.allocated.uses(pool.id)
    for node, offers in by_node.items():
        cards: dict[str, Card] = {}
        usable = set()
        for listed in in_order(offers):
            name = card_name(listed)
            card = cards.get(name) or cards.setdefault(name, Card(name, []))
            for use in uses.get(listed.device.name, ()):
                holder = next(map(places.get, ledger.allocated.holders(use.claim)), None)
                card.parts.append(
                    (holder, round(part_of_device(pool, listed, use.result.share), 3))
                )
            taints = taints_on(listed, rules) if rules else listed.device.taints
            if not any(taint.effect in ("NoSchedule", "NoExecute") for taint in taints):
                usable.add(name)
        for name, card in cards.items():
            if pool.fault:
                card.stranded = f"its pool {pool.fault}"
            elif name not in usable:
                card.stranded = "the device is tainted"
        is_accelerator = is_accelerator_driver(driver)
        yield (
            node,
            Bank(
                driver, model_of(offers[0]), is_accelerator, list(cards.values()), "ResourceSlice"
            ),
        )
