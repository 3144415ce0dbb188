"""Pods and nodes as they would be after a piece of advice, for a trial of it."""

from collections.abc import Collection, Iterable
from itertools import cycle, islice

from msgspec.structs import replace

from berth.model.cards import Cards
from berth.model.cpus import Containers, CoreRequest
from berth.model.demand import NodeTerm, Spread, Toleration
from berth.model.frozen import FrozenMap, Value, of_type
from berth.model.node import CORDON, Node, Taint
from berth.model.pod import Pod
from berth.model.resources import CPU
from berth.model.selectors import Requirement, Selector
from berth.model.shares import ShareRequest, Shares
from berth.model.vendors import VENDORS


def tolerating(taints: Iterable[Taint], pod: Pod) -> Pod:
    more = (Toleration(taint.key, taint.value, taint.effect) for taint in taints)
    return _demanding(pod, tolerations=(*pod.demand.tolerations, *more))


def not_requiring(dropped: Collection[Requirement], pod: Pod) -> Pod:
    def without(selector: Selector) -> Selector:
        return Selector(tuple(each for each in selector.requirements if each not in dropped))

    if (affinity := pod.demand.node_affinity) is None:
        return pod
    terms = affinity.required and tuple(
        NodeTerm(without(term.labels), without(term.fields)) for term in affinity.required
    )
    relaxed = replace(affinity, selector=without(affinity.selector), required=terms)
    return _demanding(pod, node_affinity=relaxed)


def with_skew(spread: Spread, skew: int, pod: Pod) -> Pod:
    rules = (replace(each, max_skew=skew) if each == spread else each for each in pod.demand.spread)
    return _demanding(pod, spread=tuple(rules))


def without_affinity(pod: Pod) -> Pod:
    terms = pod.demand.pod_affinity
    return _demanding(pod, pod_affinity=terms and replace(terms, required=()))


def without_anti_affinity(pod: Pod) -> Pod:
    terms = pod.demand.pod_affinity
    return _demanding(pod, pod_affinity=terms and replace(terms, forbidden=()))


def preferring_topology(pod: Pod) -> Pod:
    if (member := pod.membership) is None:
        return pod
    topology = tuple(replace(each, required=False) for each in member.topology)
    return replace(pod, membership=replace(member, topology=topology))


def asked(pod: Pod, resource: str) -> int:
    """Of a card's memory, what it asks on each card."""
    shares = of_type(Shares, pod.details)
    asks = (each for each in (shares.asks if shares else ()) if resource == each.vendor.memory)
    on_a_card = (each.memory // each.vendor.memory_unit for each in asks)
    return max(on_a_card, default=pod.demand.resources.get(resource, 0))


def asking(pod: Pod, resource: str, most: int) -> Pod | None:
    """With at most so much. None if it is not clear which of its containers would give way."""
    if (less := asked(pod, resource) - most) <= 0:
        return pod
    details = [_asking(each, resource, less) for each in pod.details]
    if None in details:
        return None
    pod = replace(pod, details=tuple(details))
    if resource not in (requests := pod.demand.resources):
        return pod
    return _demanding(pod, resources=FrozenMap({**requests, resource: most}))


def _asking(detail: Value, resource: str, less: int) -> Value | None:
    def smaller(ask: ShareRequest) -> ShareRequest:
        if resource == ask.vendor.count:
            return replace(ask, count=ask.count - less)
        return replace(ask, memory=ask.memory - less * ask.vendor.memory_unit)

    if isinstance(detail, CoreRequest) and resource == CPU:
        return CoreRequest(max(detail.threads - less // 1000, 1))
    if isinstance(detail, Shares):
        own = [each for each in detail.asks if resource in (each.vendor.count, each.vendor.memory)]
        asks = tuple(smaller(each) if each in own else each for each in detail.asks)
        return replace(detail, asks=asks) if len(own) < 2 else None
    if isinstance(detail, Containers):
        takers = [each for each in detail.asks if resource in each.amounts]
        units, rest = divmod(less, 1000 if resource == CPU else 1)
        if not takers:
            return detail
        if len(takers) > 1 or rest or (left := takers[0].amounts[resource] - units) <= 0:
            return None
        changed = replace(takers[0], amounts=FrozenMap({**takers[0].amounts, resource: left}))
        return replace(detail, asks=tuple(changed if it in takers else it for it in detail.asks))
    return detail


def offering(node: Node, resource: str, amount: int) -> Node:
    """With that much. For shared cards, that many, or that much memory on each."""
    cards = of_type(Cards, node.details)
    vendor = next((it for it in VENDORS if resource in (it.count, it.memory)), None)
    if not (cards and vendor and (present := cards.by_vendor.get(vendor.word))):
        return replace(node, allocatable=FrozenMap({**node.allocatable, resource: amount}))
    if resource == vendor.count:
        more = enumerate(islice(cycle(present), amount))
        present = tuple(replace(card, index=at) for at, card in more)
        slots = sum(card.slots for card in present)
        node = replace(node, allocatable=FrozenMap({**node.allocatable, resource: slots}))
    else:
        present = tuple(replace(card, memory=amount * vendor.memory_unit) for card in present)
    by_vendor = FrozenMap({**cards.by_vendor, vendor.word: present})
    return _with_cards(node, replace(cards, by_vendor=by_vendor, links=FrozenMap()))


def cordons(node: Node) -> list[str]:
    """The ids of its cordoned cards, after an empty one if the node itself is cordoned."""
    cards = of_type(Cards, node.details) if node.details else None
    listed = (card for each in cards.by_vendor.values() for card in each) if cards else ()
    return [*[""] * node.cordoned, *(card.id for card in listed if card.cordoned)]


def uncordoned(node: Node, lifted: Collection[str]) -> Node:
    """`lifted` are among its `cordons`."""
    if "" in lifted:
        taints = tuple(each for each in node.taints if each.key != CORDON.key)
        node = replace(node, cordoned=False, taints=taints)
    if (cards := of_type(Cards, node.details)) is None:
        return node
    by_vendor = {
        word: tuple(replace(it, cordoned=False) if it.id in lifted else it for it in present)
        for word, present in cards.by_vendor.items()
    }
    return _with_cards(node, replace(cards, by_vendor=FrozenMap(by_vendor)))


def _with_cards(node: Node, cards: Cards) -> Node:
    details = (cards if isinstance(each, Cards) else each for each in node.details)
    return replace(node, details=tuple(details))


def _demanding(pod: Pod, **changes: object) -> Pod:
    return replace(pod, demand=replace(pod.demand, **changes))
