"""The ledger of shares. It names no vendor: all that differs between them is in the asks."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from berth.fit.capacity import Capacity, Limit, Order, cluster_wide
from berth.fit.columns import Mask, Memo
from berth.fit.extended import ExtendedResources
from berth.fit.hints import Changed, QueueingHints, StaleNode
from berth.fit.ledger import Chargeable, Draft, NodeChange
from berth.fit.predicates import Miss, Predicate, reject
from berth.fit.shares import quota
from berth.fit.shares.choice import (
    Rank,
    choose,
    choose_near,
    count_far,
    fits,
    guess,
    share_grants,
    still_fit,
    within,
)
from berth.fit.shares.inventory import CardInventory, NodeCards
from berth.fit.shares.limits import card_limits, counted
from berth.fit.shares.predicates import CardChange, ask_predicates, joint_predicate
from berth.fit.table import NodeTable
from berth.model.cards import Cards
from berth.model.cpus import Locality
from berth.model.cpusets import NumaSet
from berth.model.devices import DeviceClass
from berth.model.frozen import EMPTY, FrozenMap, of_type
from berth.model.objects import ClusterObject
from berth.model.pod import Pod
from berth.model.refusal import Refusal
from berth.model.resources import Resources, beyond, describe_amount, resource_title
from berth.model.selectors import Labels
from berth.model.shares import ShareGrant, ShareQuota, Shares, amounts, card_loads, scopes_of

_QUOTA = "ResourceQuotaNotFit"


class Need(NamedTuple):
    """A pod's shares, and what decides which ResourceQuotas bound them."""

    shares: Shares
    namespace: str
    """Empty unless it has a quota."""
    scopes: Labels = EMPTY
    """They tell which of its quotas count the pod."""
    among_others: bool = False
    """In a gang: some member asks for other shares."""


class Bounds(NamedTuple):
    """The least and the most that a pod's shares could be charged."""

    least: dict[str, int]
    most: dict[str, int]


class ShareLedger(Chargeable[Need, ShareGrant]):
    """Hands out parts of cards, as HAMi's scheduler does."""

    reads = (ShareQuota, DeviceClass)
    confirms_alone = True

    def __init__(
        self,
        table: NodeTable,
        capacity: dict[str, int],
        extended: ExtendedResources,
        claimed_numa: Callable[[Draft], NumaSet],
    ) -> None:
        """`capacity` is the cluster's, of which queues take fair shares. The cards add to it.

        `claimed_numa` tells where a pod's other devices lie.
        """
        self._claimed_numa = claimed_numa
        self._table, self._capacity, self._extended = table, capacity, extended
        self.inventory = CardInventory(table)
        self.quotas = quota.Quotas()
        self.card_order: Callable[[Shares], Rank | None] | None = None
        """The scheduler's own, for the pods that name none."""
        self._bounds: Memo[Shares, Bounds] = Memo(self._find_bounds)
        self._least_charges: Memo[tuple[Shares, Resources], Resources] = Memo(self._least_beyond)
        self._counted: Memo[tuple[str, str], bool] = Memo(self._is_counted_somewhere)

    def need(self, pod: Pod) -> Need | None:
        if not pod.details or (shares := of_type(Shares, pod.details)) is None:
            return None
        if shares.plain and not self.inventory.listing_nodes:
            return None
        if pod.namespace in self.quotas.quotas:
            return Need(shares, pod.namespace, scopes_of(pod))
        return Need(shares, "")

    def is_local(self, need: Need) -> bool:
        return not need.namespace

    def admits(self, need: Need, column: int) -> bool | None:
        node_cards, shares = self.inventory.at.get(column), need.shares
        if node_cards is None:
            return shares.plain
        if need.namespace or any(
            ask.vendor.word not in node_cards.cards.by_vendor for ask in shares.asks
        ):
            return None
        return fits(shares, node_cards.cards, node_cards.loads)

    def screen(self, need: Need, nodes: Mask) -> None:
        if not self._is_only_counted(need.shares, nodes):
            self._keep_grant(need.shares, self._budget(need), nodes)

    def predicates(self, need: Need) -> Iterator[Predicate]:
        shares, width = need.shares, self._table.width
        budget = self._budget(need)
        hints = quota.QuotaOf(need.namespace), *CardChange, Changed.NODE_REMOVED, Changed.ROOM
        if budget and not shares.plain and self._excess(shares, budget):
            yield reject(width, self._over_quota(need, budget), hints)
        possible = np.ones(width, dtype=np.bool_)
        for ask in shares.asks:
            for predicate in ask_predicates(self.inventory, shares, ask):
                possible &= predicate.passes
                yield predicate
        with_room = self._keep_grant(shares, None, possible.copy())
        yield joint_predicate(self.inventory, shares, with_room | ~possible)
        if budget:
            affordable = self._keep_grant(shares, budget, with_room.copy())
            refusal = self._over_quota(need, budget)
            miss = Miss("has no cards within the namespace's quota", "raise the quota")
            yield Predicate(affordable | ~with_room, hints, lambda _: refusal, lambda _: miss)

    def needs_of_job(self, pods: Sequence[Pod]) -> Sequence[Need | None]:
        needs = [self.need(pod) for pod in pods]
        if len(pods) == 1 or len(set(needs) - {None}) < 2:
            return needs
        return [need and need._replace(among_others=True) for need in needs]

    def hints(self, need: Need) -> QueueingHints:
        return (quota.QuotaOf(need.namespace), Changed.NODE_REMOVED) if need.namespace else ()

    def limits(self, need: Need) -> Iterable[Limit]:
        return counted(self.inventory, need.shares)

    def is_counted(self, need: Need, column: int) -> bool:
        return need.shares.plain and column not in self.inventory.at

    def capacity(self, need: Need, capacity: Capacity) -> None:
        shares, (first, *others) = need.shares, need.shares.asks
        if self._is_only_counted(shares, capacity.nodes):
            return
        for ask in shares.asks:
            table = self.inventory.tables[ask.vendor.word]
            possible = table.might_fit(table.suiting(ask), ask.count)
            capacity.nodes &= possible | ~table.managed if shares.plain else possible
            if table.sizes:
                capacity.device_limits.append(card_limits(self.inventory, shares, ask))
            capacity.exact &= not table.has_mig
        # A share that wants an idle card, or some of its cores, may be joined but not join.
        takes_cores = any(ask.cores for ask in shares.asks)
        if need.among_others and (shares.card_policy.idle_only or takes_cores):
            capacity.depends_on_order(Order.ON_NODE)
        if others or first.count > 1 or need.namespace or not capacity.exact:
            capacity.exact = False
            with_room = self._keep_grant(shares, None, capacity.nodes.copy())
            capacity.needs_leaving(shares, ~with_room, ShareGrant)
        if need.namespace and not shares.plain:
            least = self._bounds[shares].least
            for name, left in self.quotas.budget(need.namespace, need.scopes, shares).items():
                key = need.namespace, need.scopes, name
                capacity.shared.append(cluster_wide(key, least.get(name, 0), left))

    def alternatives(
        self, need: Need, pod: Pod, draft: Draft, peers: Sequence[Need]
    ) -> Iterator[ShareGrant]:
        if node_cards := self.inventory.at.get(draft.column):
            node, others = self._table.node(draft.column).name, [each.shares for each in peers]
            cards, loads = node_cards.cards, dict(node_cards.loads)
            for allocations in share_grants(need.shares, cards, loads, self._budget(need), others):
                yield ShareGrant.of(pod, node, allocations)

    def propose(self, need: Need, pod: Pod, draft: Draft) -> ShareGrant | None:
        if (node_cards := self.inventory.at.get(draft.column)) is None:
            return None
        order = None if need.shares.card_policy.order else self.card_order
        preferred = order(need.shares) if order else None
        budget = lowest = self._budget(need)
        if allowances := draft.allowances:
            limits = sorted([*allowances.items(), *(budget or EMPTY).items()], reverse=True)
            lowest = FrozenMap(dict(limits))
        cards, loads, locality = node_cards.cards, node_cards.loads, draft.locality(pod)
        if not locality and cards.links and (numa := self._claimed_numa(draft)):
            locality = {ask.container.name: numa for ask in need.shares.asks}
        allocations = choose_near(need.shares, cards, loads, locality, lowest, preferred)
        if allocations is None:  # All are too dear, and it is for the queue to say so.
            allocations = choose(need.shares, cards, loads, budget)
        assert allocations is not None, "the screen is exact"
        return (
            ShareGrant.of(pod, self._table.node(draft.column).name, allocations)
            if allocations
            else None
        )

    def remoteness(self, need: Need, pod: Pod, column: int, locality: Locality) -> float:
        if (node_cards := self.inventory.at.get(column)) is None:
            return 0
        allocations = choose_near(need.shares, node_cards.cards, node_cards.loads, locality)
        return (
            count_far(allocations, node_cards.cards, locality) / len(allocations)
            if allocations
            else 0
        )

    def confirms(self, need: Need, grant: ShareGrant | None, column: int) -> bool:
        node_cards = self.inventory.at.get(column) or NodeCards()
        allocations = grant.allocations if grant else ()
        return within(allocations, self._budget(need)) and still_fit(
            need.shares, allocations, node_cards.cards, node_cards.loads
        )

    def adopt(self, pod: Pod, earlier: ShareGrant | None) -> ShareGrant | None:
        if not pod.details or pod.node is None:
            return earlier
        record = of_type(ShareGrant, pod.details)
        if record and (record.uid, record.node) != (pod.uid, pod.node):
            record = None  # The pod is a copy of the one that the record is about.
        if record and record.allocations:
            return record
        initialised = bool(record and record.initialised)
        if earlier:
            return replace(earlier, initialised=initialised)
        shares = of_type(Shares, pod.details)
        node_cards = self.inventory.at.get(self._table.columns.get(pod.node, -1))
        allocations = (
            guess(shares, node_cards.cards, node_cards.loads) if shares and node_cards else None
        )
        return ShareGrant.of(pod, pod.node, allocations, initialised) if allocations else None

    def least_charge(self, pod: Pod) -> Resources:
        if (need := self.need(pod)) is None:
            return EMPTY
        return self._least_charges[need.shares, pod.demand.resources]

    def charge_varies(self, pod: Pod) -> bool:
        if (need := self.need(pod)) is None:
            return False
        least, most = self._bounds[need.shares]
        return least != most or self._may_be_counted(need.shares)

    def take(self, grant: ShareGrant, column: int) -> QueueingHints:
        loads = list(card_loads(grant.held))
        self.inventory.add(column, grant, loads)
        self.quotas.add(
            grant.namespace, amounts((v, load) for v, _, load in loads), 1, grant.scopes
        )
        return (CardChange.TAKEN,)

    def release(self, grant: ShareGrant, column: int) -> QueueingHints:
        loads = list(card_loads(grant.held))
        self.inventory.remove(column, grant, loads)
        self.quotas.add(
            grant.namespace, amounts((v, load) for v, _, load in loads), -1, grant.scopes
        )
        return (quota.QuotaOf(grant.namespace),)

    def observe(self, change: NodeChange) -> QueueingHints:
        column, old, new = change
        before, after = (of_type(Cards, node.details if node else ()) for node in (old, new))
        if old and new and before == after and old.allocatable == new.allocatable:
            return ()
        self.inventory.forget_layout()
        self._bounds.clear()
        self._least_charges.clear()
        self._counted.clear()
        if before == after:
            return ()
        for cards, sign in ((before, -1), (after, 1)):
            for name, amount in cards.offered.items() if cards else ():
                self._capacity[name] = self._capacity.get(name, 0) + sign * amount
        self.inventory.list_cards(column, after)
        return (CardChange.CARDS, StaleNode(new.name)) if new else (CardChange.CARDS,)

    def learn(self, old: ClusterObject | None, new: ClusterObject | None) -> QueueingHints:
        if isinstance(new or old, DeviceClass):  # It may serve whole cards, on nodes without HAMi.
            self._least_charges.clear()
            self._counted.clear()
            return ()
        assert isinstance(old, ShareQuota | None)
        assert isinstance(new, ShareQuota | None)
        return (self.quotas.replace(old, new),)

    def usage(self, column: int) -> object:
        node_cards = self.inventory.at.get(column)
        if node_cards is None or not node_cards.grants:
            return None
        namespaces = {grant.namespace for grant in node_cards.grants.values()}
        return node_cards.loads, {
            namespace: self.quotas.used[namespace] for namespace in namespaces
        }

    def _is_only_counted(self, shares: Shares, nodes: Mask) -> bool:
        """Whether these nodes all just count the cards that it asks for."""
        tables = (self.inventory.tables[ask.vendor.word] for ask in shares.asks)
        return shares.plain and not any(np.count_nonzero(it.managed & nodes) for it in tables)

    def _keep_grant(self, shares: Shares, budget: Resources | None, nodes: Mask) -> Mask:
        """Clear the nodes on which `choose` would fail."""
        doubtful = np.zeros_like(nodes)
        allocations = sum(ask.count for ask in shares.asks)
        for ask in shares.asks:
            table = self.inventory.tables[ask.vendor.word]
            cards = table.fitting(ask, shares.card_policy.idle_only)
            possible = table.might_fit(cards, ask.count)
            nodes &= possible | ~table.managed if shares.plain else possible
            if budget or (ask.count > 1 and (ask.filter.one_numa or ask.vendor.paired)):
                doubtful |= table.managed
            elif allocations > 1:  # With a card of its own for each, nothing can go wrong.
                doubtful |= table.managed & ~table.at_least(cards, allocations)
        if columns := (doubtful & nodes).nonzero()[0].tolist():
            self._try_each(shares, budget, columns, nodes)
        return nodes

    def _try_each(
        self, shares: Shares, budget: Resources | None, columns: Iterable[int], nodes: Mask
    ) -> None:
        answers = self.inventory.verdicts[shares, budget]
        for column in columns:
            if column not in answers:
                node_cards = self.inventory.at[column]
                answers[column] = (
                    choose(shares, node_cards.cards, node_cards.loads, budget) is not None
                )
            if not answers[column]:
                nodes[column] = False

    def _budget(self, need: Need) -> Resources | None:
        """What the namespace has left, if some choice of cards could exceed it."""
        if not need.namespace:
            return None
        left = self.quotas.budget(need.namespace, need.scopes, need.shares)
        most = self._bounds[need.shares].most
        return left if any(most.get(name, 0) > amount for name, amount in left.items()) else None

    def _excess(self, shares: Shares, budget: Resources) -> str | None:
        least = self._bounds[shares].least
        return next((name for name, left in budget.items() if least.get(name, 0) > left), None)

    def _over_quota(self, need: Need, budget: Resources) -> Refusal:
        least, most = self._bounds[need.shares]
        certain = self._excess(need.shares, budget)
        name = certain or next(name for name, left in budget.items() if most.get(name, 0) > left)
        limit = self.quotas.headroom(need.namespace, need.scopes)[name].limit
        wanted = describe_amount(name, least[name]) if certain else f"more {resource_title(name)}"
        return Refusal(
            _QUOTA,
            f"needs {wanted}, and its namespace's ResourceQuota has"
            f" {budget[name]:,} of {limit:,} left",
        )

    def _find_bounds(self, shares: Shares) -> Bounds:
        return Bounds(
            quota.least(shares, self.inventory.tables), quota.most(shares, self.inventory.tables)
        )

    def _least_beyond(self, asked: tuple[Shares, Resources]) -> Resources:
        shares, requests = asked
        return (
            EMPTY if self._may_be_counted(shares) else beyond(self._bounds[shares].least, requests)
        )

    def _may_be_counted(self, shares: Shares) -> bool:
        vendors = (ask.vendor for ask in shares.asks)
        return shares.plain and any(self._counted[each.word, each.count] for each in vendors)

    def _is_counted_somewhere(self, vendor: tuple[str, str]) -> bool:
        word, resource = vendor
        if resource in self._extended.classes:
            return True
        unmanaged = np.flatnonzero(~self.inventory.tables[word].managed).tolist()
        nodes = (self._table.nodes[column] for column in unmanaged)
        return any(node and node.allocatable.get(resource) for node in nodes)
