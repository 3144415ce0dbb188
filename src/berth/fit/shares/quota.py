"""ResourceQuotas on cards' memory and cores, and the bounds on what a pod could be charged."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from berth.fit.shares.table import CardTable
from berth.model.cards import MIG, Card
from berth.model.frozen import EMPTY, FrozenMap
from berth.model.resources import Resources
from berth.model.selectors import EVERYTHING, Labels, Selector
from berth.model.shares import Load, ShareQuota, ShareRequest, Shares, amounts, peak


class QuotaOf(NamedTuple):
    """A hint: the namespace's limits changed, or some of its usage ended."""

    namespace: str


class Headroom(NamedTuple):
    """What a ResourceQuota leaves of one resource."""

    left: int
    limit: int


class Quotas:
    """Each namespace's limits on shares, and its usage."""

    def __init__(self) -> None:
        self.used: dict[str, dict[Labels, Counter[str]]] = {}
        """By namespace, and the scopes of the pods."""
        self.quotas: dict[str, dict[str, ShareQuota]] = {}
        """By namespace and name."""

    def replace(self, old: ShareQuota | None, new: ShareQuota | None) -> QuotaOf:
        quota = new or old
        assert quota is not None
        quotas = self.quotas.pop(quota.namespace, {})
        quotas.pop(quota.name, None)
        if new and new.limits:
            quotas[new.name] = new
        if quotas:
            self.quotas[quota.namespace] = quotas
        return QuotaOf(quota.namespace)

    def add(
        self, namespace: str, total: Mapping[str, int], sign: int, scopes: Labels = EMPTY
    ) -> None:
        by_scopes = self.used.setdefault(namespace, {})
        used = by_scopes.get(scopes) or by_scopes.setdefault(scopes, Counter())
        for name, amount in total.items():
            used[name] += sign * amount
            if not used[name]:
                del used[name]
        if not used:
            del by_scopes[scopes]
        if not by_scopes:
            del self.used[namespace]

    def used_in(self, namespace: str, scopes: Selector = EVERYTHING) -> Counter[str]:
        parts = self.used.get(namespace, {}).items()
        return sum((used for labels, used in parts if scopes.matches(labels)), Counter())

    def headroom(self, namespace: str, scopes: Labels | None = None) -> dict[str, Headroom]:
        """By resource, under the tightest quota that counts such a pod; with None, every pod."""
        found: dict[str, Headroom] = {}
        for quota in self.quotas.get(namespace, {}).values():
            if quota.scopes == EVERYTHING or (scopes is not None and quota.scopes.matches(scopes)):
                used = self.used_in(namespace, quota.scopes)
                for name, limit in quota.limits.items():
                    own = Headroom(max(limit - used[name], 0), limit)
                    found[name] = min(own, found.get(name, own))
        return found

    def left(self, namespace: str, scopes: Labels | None = None) -> dict[str, int]:
        return {name: each.left for name, each in self.headroom(namespace, scopes).items()}

    def budget(self, namespace: str, scopes: Labels, shares: Shares) -> Resources:
        """What remains of each limit that bears on these shares."""
        names = {name for ask in shares.asks for name in (ask.vendor.memory, ask.vendor.cores)}
        left = self.left(namespace, scopes)
        return FrozenMap({name: amount for name, amount in left.items() if name in names})


def least(shares: Shares, tables: Mapping[str, CardTable]) -> dict[str, int]:
    """No choice of cards is charged less."""
    vendors = dict.fromkeys(ask.vendor for ask in shares.asks)
    return amounts(
        (
            vendor,
            peak(
                (_bound(min, ask, tables[vendor.word].sizes), ask.container.lasting)
                for ask in shares.asks
                if ask.vendor == vendor
            ),
        )
        for vendor in vendors
    )


def most(shares: Shares, tables: Mapping[str, CardTable]) -> dict[str, int]:
    """No choice of cards is charged more."""
    loads = [(ask, _bound(max, ask, tables[ask.vendor.word].sizes)) for ask in shares.asks]
    # Each card's memory is rounded up to the vendor's unit on its own.
    return amounts(
        (ask.vendor, load._replace(memory=load.memory + (ask.vendor.memory_unit - 1) * ask.count))
        for ask, load in loads
    )


def _bound(pick: Callable[[Iterable[int]], int], ask: ShareRequest, sizes: list[Card]) -> Load:
    portions = [portion for card in sizes for portion in _portions(ask, card)]
    memory, cores = zip(*portions or [(ask.memory, ask.cores)], strict=True)
    return Load(ask.count, pick(memory) * ask.count, pick(cores) * ask.count)


def _portions(ask: ShareRequest, card: Card) -> list[tuple[int, int]]:
    memory = ask.memory_on(card)
    if card.mode == MIG:
        return [(size.memory, size.cores) for size in card.profiles if size.memory >= memory]
    return [(memory, ask.cores_on(card))]
