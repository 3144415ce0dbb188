"""The nodes, each in a column of its own, and their labels in a form that NumPy can judge."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from berth.fit.columns import Floats, Integers, Mask, Memo, NodeCounts
from berth.model.node import Node
from berth.model.selectors import Requirement


class Domains:
    """Nodes grouped by one value, such as a label's. Domain 0 holds those without a value."""

    def __init__(self, values: Iterable[str | None]) -> None:
        self._numbers: dict[str | None, int] = {None: 0}
        numbers = [self._numbers.setdefault(value, len(self._numbers)) for value in values]
        self.of_node: Integers = np.array(numbers, dtype=np.int64)
        self.values = list(self._numbers)
        self.labelled: Mask = self.of_node > 0

    def value(self, column: int) -> str | None:
        return self.values[int(self.of_node[column])]

    def beside(self, column: int) -> Mask:
        """The nodes that share this node's domain."""
        same: Mask = self.of_node == self.of_node[column]
        return same

    def matching(self, requirement: Requirement) -> Mask:
        if requirement.operator in ("In", "NotIn"):  # there may be as many values as nodes
            listed = np.zeros(len(self.values), dtype=np.bool_)
            listed[[self._numbers[v] for v in requirement.values if v in self._numbers]] = True
            accepted = listed if requirement.operator == "In" else ~listed
        else:
            accepted = np.array([requirement.accepts(value) for value in self.values])
        return accepted.take(self.of_node)

    def totals(self, counts: NodeCounts) -> Floats:
        """For each node, the sum of `counts` over its domain; 0 for a node in none."""
        return counts.by_domain(self.of_node, len(self.values)).take(self.of_node)


class NodeTable:
    """A column outlives its node and is reused, so its number must never decide anything."""

    def __init__(self) -> None:
        self.nodes: list[Node | None] = []
        self.columns: dict[str, int] = {}
        self.domains: Memo[str, Domains] = Memo(self._group_by_label, limit=256)
        self.version = 0
        """Rises with every change to a node."""
        self._vacant: list[int] = []

    @property
    def width(self) -> int:
        return len(self.nodes)

    def node(self, column: int) -> Node:
        node = self.nodes[column]
        assert node is not None, f"column {column} is vacant"
        return node

    def get(self, name: str) -> Node | None:
        return self.nodes[self.columns[name]] if name in self.columns else None

    def put(self, node: Node) -> int:
        if (known := self.get(node.name)) is None:
            if not self._vacant:
                self._vacant.append(self.width)
                self.nodes.append(None)
            self.columns[node.name] = self._vacant.pop()
            self._forget_layout()
        elif known.labels != node.labels:
            self.domains.clear()
        column = self.columns[node.name]
        self.nodes[column] = node
        self.version += 1
        return column

    def remove(self, name: str) -> int:
        column = self.columns.pop(name)
        self.nodes[column] = None
        self.version += 1
        self._vacant.append(column)
        self._forget_layout()
        return column

    @cached_property
    def occupied(self) -> Mask:
        return np.array([node is not None for node in self.nodes], dtype=np.bool_)

    @cached_property
    def names(self) -> Domains:
        return Domains(node.name if node else None for node in self.nodes)

    @cached_property
    def by_name(self) -> Integers:
        """The occupied columns, in the order of their nodes' names."""
        return np.array([self.columns[name] for name in sorted(self.columns)], dtype=np.int64)

    @cached_property
    def _in_name_order(self) -> bool:
        return bool(np.array_equal(self.by_name, np.arange(self.width)))

    def highest(self, scores: Floats) -> int:
        """The column with the highest score; among equals, the node whose name sorts first."""
        if self._in_name_order:
            return int(scores.argmax())
        return int(self.by_name[scores.take(self.by_name).argmax()])

    def named(self, nodes: Mask) -> list[str]:
        return [self.node(column).name for column in self.by_name[nodes[self.by_name]].tolist()]

    def _group_by_label(self, key: str) -> Domains:
        return Domains(node.labels.get(key) if node else None for node in self.nodes)

    def _forget_layout(self) -> None:
        self.domains.clear()
        for derived in ("occupied", "names", "by_name", "_in_name_order"):
            self.__dict__.pop(derived, None)
