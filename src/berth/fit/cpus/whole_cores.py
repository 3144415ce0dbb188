"""Whole cores on a node that has no kubelet, so that the choice is Berth's own.

Kubelet's CPUs are predicted first, and devices follow them. Here the cards are taken where
enough cores are free, and the cores follow them.
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache

from berth.fit.capacity import Capacity
from berth.fit.cpus.picker import Picker
from berth.fit.hints import QueueingHints
from berth.fit.ledger import Draft, NodeChange, PinsCpus
from berth.fit.predicates import Predicate
from berth.fit.table import NodeTable
from berth.model.cards import Cards
from berth.model.cpus import CoreGrant, CoreRequest, Locality, Topology
from berth.model.cpusets import CpuSet, members, set_of, union
from berth.model.frozen import EMPTY, of_type
from berth.model.pod import Pod
from berth.model.refusal import Refusal
from berth.model.shares import ShareGrant, Shares

_TOO_FEW = Refusal("OutOfcpu", "needs whole cores, and too few are free", curable=True)


class WholeCoreLedger(PinsCpus[int, CoreGrant]):
    """Picks a pod's cores on each node with a `Topology` detail. A need is a number of threads.

    The pod's CPU request counts them, so this refuses only where cores differ in size.
    """

    def __init__(self, table: NodeTable) -> None:
        self._table = table
        self._pickers: dict[int, Picker] = {}
        self._grants: defaultdict[int, list[CoreGrant]] = defaultdict(list)

    def need(self, pod: Pod) -> int | None:
        request = of_type(CoreRequest, pod.details) if self._pickers else None
        return request.threads if request else None

    def predicates(self, need: int) -> Iterable[Predicate]:
        return ()

    def admits(self, need: int, column: int) -> bool:
        return True

    def screens_exactly(self, need: int) -> bool:
        return all(picker.is_even for picker in self._pickers.values())

    def capacity(self, need: int, capacity: Capacity) -> None:
        capacity.exact &= self.screens_exactly(need)

    def propose(self, need: int, pod: Pod, draft: Draft) -> CoreGrant | Refusal | None:
        if (picker := self._pickers.get(draft.column)) is None:
            return None
        free = picker.cpus & ~self.usage(draft.column)
        if free.bit_count() < need:
            return _TOO_FEW
        return _choose(picker, free, free & self._near_cards(picker.topology, draft), need)

    def locality(self, need: int, pod: Pod, column: int) -> Locality:
        """The NUMA nodes that could each give all its cores, if some can and some cannot."""
        picker, shares = self._pickers.get(column), of_type(Shares, pod.details)
        if picker is None or shares is None:
            return EMPTY
        numa, free = picker.topology.numa, ~self.usage(column)
        roomy = [number for number, cpus in numa if (cpus & free).bit_count() >= need]
        if len(roomy) in (0, len(numa)):
            return EMPTY
        return {ask.container.name: set_of(roomy) for ask in shares.asks}

    def confirms(self, need: int, grant: CoreGrant | None, column: int) -> bool:
        return not (grant and grant.held & self.usage(column))

    def adopt(self, pod: Pod, earlier: CoreGrant | None) -> CoreGrant | None:
        return (of_type(CoreGrant, pod.details) if pod.details else None) or earlier

    def take(self, grant: CoreGrant, column: int) -> QueueingHints:
        self._grants[column].append(grant)
        return ()

    def release(self, grant: CoreGrant, column: int) -> QueueingHints:
        self._grants[column].remove(grant)
        return ()

    def observe(self, change: NodeChange) -> QueueingHints:
        self._pickers.pop(change.column, None)
        if topology := change.new and of_type(Topology, change.new.details):
            self._pickers[change.column] = Picker(topology)
        return ()

    def usage(self, column: int) -> CpuSet:
        return union(grant.held for grant in self._grants.get(column, ()))

    def _near_cards(self, topology: Topology, draft: Draft) -> CpuSet:
        shares = of_type(ShareGrant, (grant for _, grant in draft.grants))
        if not (shares and (cards := of_type(Cards, self._table.node(draft.column).details))):
            return 0
        ids = {allocation.card for allocation in shares.allocations}
        numa = {card.numa for each in cards.by_vendor.values() for card in each if card.id in ids}
        return union(cpus for number, cpus in topology.numa if number in numa)


@lru_cache(maxsize=4096)
def _choose(picker: Picker, free: CpuSet, near: CpuSet, count: int) -> CoreGrant:
    """Trials ask the same again and again."""
    held = picker.whole_cores(near, count)
    held |= picker.whole_cores(free & ~near, count - held.bit_count())
    threads = [cpu for core in picker.topology.cores for cpu in members(core & held)]
    return CoreGrant(set_of(threads[:count]), held)
