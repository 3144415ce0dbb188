"""Quota on some of the nodes, such as those with one model of GPU.

What a pod takes of such nodes is charged as one more resource, under the limit's `name`.
"""

from collections.abc import Iterable, Iterator
from functools import reduce
from operator import and_

from berth.fit.cluster import Cluster
from berth.fit.columns import Mask
from berth.model.dialects import NodeLimit
from berth.model.frozen import FrozenMap
from berth.model.resources import GPUS, MAX_AMOUNT, Resources, gpus_in
from berth.queues.tree import Account, Tree


def amount_for(limit: NodeLimit, amounts: Resources) -> int:
    return gpus_in(amounts) if limit.resource == GPUS else amounts.get(limit.resource, 0)


class NodeLimits:
    """Those of all queues."""

    def __init__(self, cluster: Cluster, tree: Tree) -> None:
        self._cluster = cluster
        specs = [queue.spec for queue in tree.queues.values()]
        limits = [each for spec in specs for each in spec.node_limits]
        limits += (each for it in specs if it.template for each in it.template.settings.gpu_models)
        self.by_name = {each.name: each for each in limits}

    def __bool__(self) -> bool:
        return bool(self.by_name)

    def charged(self, amounts: Resources, node_name: str) -> Resources:
        """With what they count as on this node."""
        node = self._cluster.table.get(node_name)
        more = {
            name: amount
            for name, limit in self.by_name.items()
            if node and limit.nodes.matches(node.labels) and (amount := amount_for(limit, amounts))
        }
        return FrozenMap(amounts | more) if more else amounts

    def bounding(
        self, accounts: Iterable[Account], amounts: Resources
    ) -> Iterator[tuple[Account, str, int]]:
        """Each limit that could refuse these amounts: its account, its name, and what they take."""
        for account in accounts:
            for name, most in account.maximum.items():
                limit = self.by_name.get(name)
                if limit and most < MAX_AMOUNT and (amount := amount_for(limit, amounts)):
                    yield account, name, amount

    def nodes(self, name: str) -> Mask:
        table, requirements = self._cluster.table, self.by_name[name].nodes.requirements
        masks = (table.domains[each.key].matching(each) for each in requirements)
        return reduce(and_, masks, table.occupied)

    def offered(self) -> dict[str, int]:
        """What the nodes offer under each name."""
        resources, found = self._cluster.resources, {}
        for name, limit in self.by_name.items():
            nodes = self.nodes(name)
            totals = {
                each: int(resources.allocatable(each)[nodes].sum()) for each in resources.total
            }
            found[name] = amount_for(limit, FrozenMap(totals))
        return found
