"""Device plugins' devices, counted by NUMA node.

Among the devices near its hint kubelet picks at random, or as the plugin likes. So where a hint
covers more devices than were asked for on several NUMA nodes, the pick here is a guess.
"""

from collections import Counter
from collections.abc import Iterable

from berth.fit.cpus.hints import Hint, ResourceHints, Subsets
from berth.fit.cpus.rejection import (
    TOPOLOGY,
    UNEXPECTED,
    Rejected,
    Rejection,
    amount_of,
    ask_for,
    numa_nodes,
    only,
)
from berth.model.cpus import Amounts, ByNuma, CpuRequest, left_of
from berth.model.cpusets import NumaSet


class DeviceManager:
    """One resource's state while one pod is admitted."""

    def __init__(self, resource: str, subsets: Subsets, stock: ByNuma, held: ByNuma) -> None:
        self.resource, self._subsets, self._stock = resource, subsets, stock
        self._free = +Counter(left_of(stock, held))
        self._reusable: Counter[NumaSet] = Counter()
        self.taken: Counter[NumaSet] = Counter()

    def offers(self, amounts: Amounts) -> list[ResourceHints]:
        if (count := amounts.get(self.resource)) is None:
            return []
        subsets = self._subsets
        possible = subsets.holding((self._free + self._reusable).items(), count)
        for tied in filter(None, self._reusable):
            possible = [nodes for nodes in possible if nodes & tied]
        width = subsets.narrowest(subsets.holding(self._stock, count))
        return [ResourceHints.of(self.resource, possible, width)]

    def allocate(self, ask: CpuRequest, hint: Hint) -> None:
        if not (count := ask.amounts.get(self.resource)):
            return
        if count > (usable := self._free.total() + self._reusable.total()):
            problem = f"needs {amount_of(self.resource, count)}, and {only(usable)} free"
            raise Rejected(Rejection(UNEXPECTED, self.resource, problem, ask_for(usable), usable))
        reused = _first(count, self._reusable, sorted(self._reusable))
        nearest = sorted(self._free, key=lambda n: (not n & hint.nodes, not n, n.bit_count(), n))
        new = _first(count - reused.total(), self._free, nearest)
        self._free -= new
        self.taken += new
        self._reusable = self._reusable + new if ask.role == "init" else self._reusable - reused

    def misfit(self, count: int, width: int) -> Rejection:
        """Why `count` devices cannot be had on `width` NUMA nodes."""
        totals = self._subsets.totals((self._free + self._reusable).items())
        pairs = zip(self._subsets.all, totals, strict=True)
        most = max(total for nodes, total in pairs if nodes.bit_count() == width)
        need = f"needs {amount_of(self.resource, count)} within {numa_nodes(width)}"
        if most >= count:
            problem = f"{need}, but an init container ties it to others"
            return Rejection(TOPOLOGY, "init container", problem, "give it as many, or none")
        problem = f"{need}, and {only(most)} free there"
        return Rejection(TOPOLOGY, self.resource, problem, ask_for(most), most)


def _first(count: int, pool: Counter[NumaSet], order: Iterable[NumaSet]) -> Counter[NumaSet]:
    chosen: Counter[NumaSet] = Counter()
    for nodes in order:
        chosen[nodes] = min(pool[nodes], count - chosen.total())
    return +chosen
