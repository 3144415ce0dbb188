"""Kubelet's static memory policy, for memory and huge pages.

A container that spans several NUMA nodes binds them into a group. Until the last such container
has gone they serve only that whole group; and a node that serves alone can join no group.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping

from berth.fit.cpus.hints import Hint, ResourceHints, Subsets
from berth.fit.cpus.rejection import (
    FREE_SOME,
    TOPOLOGY,
    UNEXPECTED,
    Rejected,
    Rejection,
    numa_nodes,
)
from berth.model.cpus import Amounts, ByNuma, CpuRequest, left_of
from berth.model.cpusets import NumaSet, members
from berth.model.resources import MEMORY, describe_amount, is_bytes

Sizes = dict[str, int]


class MemoryManager:
    """The policy's state while one pod is admitted."""

    def __init__(
        self,
        subsets: Subsets,
        stock: Mapping[str, ByNuma],
        held: Mapping[str, ByNuma],
        free: Mapping[str, ByNuma],
    ) -> None:
        self._subsets, self._stock = subsets, stock
        self._free: defaultdict[str, dict[NumaSet, int]] = defaultdict(dict)
        for name in filter(is_bytes, stock):
            self._free[name] = dict(free.get(name, ())) or left_of(stock[name], held.get(name, ()))
        self._groups: dict[NumaSet, NumaSet] = {}
        """For each NUMA node that is in use, the nodes that it serves with."""
        self._reusable: Counter[tuple[str, NumaSet]] = Counter()
        self.taken: defaultdict[str, Counter[NumaSet]] = defaultdict(Counter)
        groups = {nodes for name in filter(is_bytes, held) for nodes, _ in held[name]}
        for nodes in sorted(groups, key=lambda nodes: (-nodes.bit_count(), nodes)):
            self._bind(nodes)

    def offers(self, amounts: Amounts) -> list[ResourceHints]:
        """With nowhere to go, kubelet offers nothing at all, and fails later, in `allocate`."""
        sizes = _sizes(amounts)
        offer = self._offer(sizes)
        return [offer._replace(resource=name) for name in sizes if offer.possible]

    def allocate(self, ask: CpuRequest, hint: Hint) -> None:
        if not (sizes := _sizes(ask.amounts)):
            return
        nodes = hint.nodes
        if not nodes or any(self._spare(name, nodes) < size for name, size in sizes.items()):
            nodes = self._widened(sizes, hint)
        if nodes.bit_count() > 1 and not self._may_serve(nodes):
            raise Rejected(_rejection(UNEXPECTED, sizes, "on NUMA nodes that serve other groups"))
        for name, size in sizes.items():
            reusable = self._reusable[name, nodes]
            self._charge(name, nodes, max(size - reusable, 0))
            left = max(reusable, size) if ask.role == "init" else max(reusable - size, 0)
            self._reusable[name, nodes] = left
        self._bind(nodes)

    @staticmethod
    def misfit(amounts: Amounts, width: int) -> Rejection:
        where = f"within {numa_nodes(width)}, and so much is not free there"
        return _rejection(TOPOLOGY, _sizes(amounts), where)

    def _offer(self, sizes: Sizes) -> ResourceHints:
        subsets = self._subsets
        large_enough = set(subsets.all[1:]).intersection(
            *[subsets.holding(self._stock.get(name, ()), size) for name, size in sizes.items()]
        )
        roomy = large_enough.copy()
        for name, size in sizes.items():
            pairs = zip(subsets.all, subsets.totals(self._free[name].items()), strict=True)
            roomy &= {n for n, free in pairs if free + self._reusable.get((name, n), 0) >= size}
        possible = sorted(filter(self._may_serve, roomy))
        return ResourceHints.of(MEMORY, possible, subsets.narrowest(large_enough))

    def _widened(self, sizes: Sizes, hint: Hint) -> NumaSet:
        offer = self._offer(sizes)
        around = [nodes for nodes in offer.possible if nodes & hint.nodes == hint.nodes]
        best = min(around, key=lambda nodes: (nodes.bit_count(), nodes), default=0)
        if not best or (hint.preferred and best not in offer.preferred):
            where = "on NUMA nodes that may serve together, and so much is not free on any"
            raise Rejected(_rejection(UNEXPECTED, sizes, where))
        return best

    def _bind(self, nodes: NumaSet) -> None:
        self._groups.update({1 << number: nodes for number in members(nodes)})

    def _may_serve(self, nodes: NumaSet) -> bool:
        return all(group == nodes for node, group in self._groups.items() if node & nodes)

    def _spare(self, name: str, nodes: NumaSet) -> int:
        return sum(free for node, free in self._free[name].items() if node & nodes)

    def _charge(self, name: str, nodes: NumaSet, size: int) -> None:
        self._free[name] = left_of(tuple(self._free[name].items()), ((nodes, size),))
        self.taken[name][nodes] += size


def released(stock: ByNuma, free: Mapping[NumaSet, int], blocks: ByNuma) -> dict[NumaSet, int]:
    """Kubelet does not note where in its group a block lay, and refunds the lowest node first.

    So it may refund one node another pod's memory, and later find nothing there to refund.
    """
    free = dict(free)
    for nodes, size in blocks:
        for node, total in stock:
            if node & nodes:
                part = min(size, max(total - free.get(node, 0), 0))
                free[node], size = free.get(node, 0) + part, size - part
    return free


def _sizes(amounts: Amounts) -> Sizes:
    return {name: size for name, size in amounts.items() if is_bytes(name)}


def _rejection(code: str, sizes: Sizes, where: str) -> Rejection:
    wanted = " and ".join(describe_amount(name, size) for name, size in sizes.items() if size)
    return Rejection(code, MEMORY, f"needs {wanted} {where}", FREE_SOME)
