"""Extended resources that a DeviceClass serves, on the nodes where no device plugin does."""

from collections.abc import Iterable

import numpy as np

from berth.fit.columns import Integers, Mask, Memo
from berth.fit.table import NodeTable
from berth.model.devices import DeviceClass, UnhealthyPlugins
from berth.model.frozen import of_type


class ExtendedResources:
    """On each node, either the ledger of resources counts such a resource, or that of claims."""

    def __init__(self, table: NodeTable) -> None:
        self.classes: dict[str, str] = {}
        """By resource, the name of the class that serves it."""
        self._table = table
        self._masks: Memo[str, Mask] = Memo(self._find_nodes, limit=256)
        self.plenty: Memo[str, Integers] = Memo(lambda name: self._masks[name] * 2**40, limit=256)
        """More than any pod asks, on the nodes where the ledger of claims does the counting."""

    def set_classes(self, classes: Iterable[DeviceClass]) -> set[str]:
        """Returns the resources that another class serves now, or none."""
        before, self.classes = self.classes, {}
        for each in sorted(classes, key=lambda each: (-each.created, each.name)):
            for resource in each.resources:
                self.classes.setdefault(resource, each.name)
        self.forget_nodes()
        return {resource for resource, _ in before.items() ^ self.classes.items()}

    def forget_nodes(self) -> None:
        """Some node has come, gone, or changed what it lists."""
        self._masks.clear()
        self.plenty.clear()

    def from_slices(self, resource: str) -> Mask:
        """The nodes that serve it from slices, whether they have any or not."""
        return self._masks[resource]

    def is_from_slices(self, resource: str, column: int) -> bool:
        node = self._table.nodes[column]
        if resource not in self.classes or node is None or resource in node.allocatable:
            return False
        unhealthy = of_type(UnhealthyPlugins, node.details)
        return unhealthy is None or resource not in unhealthy.resources

    def _find_nodes(self, resource: str) -> Mask:
        columns = range(self._table.width)
        return np.array([self.is_from_slices(resource, at) for at in columns], dtype=np.bool_)
