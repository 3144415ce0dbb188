"""Racks of their own for new nodes: the switch of the node that they copy has no ports for them.

They fill one new domain after another, each as large as the model's at that level. Zones stay,
and so does a level above the racks of which the whole cluster has only one domain.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from berth.fit.network import Network, Tree
from berth.fit.table import NodeTable
from berth.model.frozen import FrozenMap, all_of
from berth.model.node import Node
from berth.model.objects import ClusterObject
from berth.model.topology import HYPER_NODES, HyperNode, MemberSelector, level_word


class _Domain(NamedTuple):
    """One that the model is in."""

    key: str
    name: str
    size: int
    """Of each new one. 0 if the copies join this one."""


class NewRacks:
    """For the copies of one node."""

    def __init__(
        self, table: NodeTable, network: Network, objects: Iterable[ClusterObject], like: str
    ) -> None:
        self._table, self._network, self._column = table, network, table.columns[like]
        self._hyper_nodes = {each.name: each for each in all_of(HyperNode, objects)}

    @classmethod
    def among(cls, nodes: Iterable[Node], trees: Sequence[ClusterObject], like: str) -> "NewRacks":
        table = NodeTable()
        for node in nodes:
            table.put(node)
        network = Network(table)
        for each in trees:
            network.learn(None, each)
        return cls(table, network, trees, like)

    def labelled(self, copies: Sequence[Node]) -> list[Node]:
        own, sizes = self._table.node(self._column).labels, dict[str, int]()
        for tree in self._network.trees:
            for key, _, size in self._domains(tree) if tree.name != HYPER_NODES else ():
                if size and key in own:
                    sizes.setdefault(key, size)
        return [
            replace(node, labels=FrozenMap({**node.labels, **changed})) if changed else node
            for at, node in enumerate(copies)
            for changed in [{key: _new(own[key], at // size) for key, size in sizes.items()}]
        ]

    def hyper_nodes(self, copies: Sequence[Node]) -> list[HyperNode]:
        """All of them. The old ones list their nodes by name, lest a pattern match a copy."""
        nodes, found = self._table.node, {}
        for name, each in self._hyper_nodes.items():
            names = tuple(nodes(column).name for column in self._network.members(each.nodes))
            found[name] = replace(each, nodes=MemberSelector(names))
        trees = (tree for tree in self._network.trees if tree.name == HYPER_NODES)
        members, below = [node.name for node in copies], 0
        for _, name, size in (each for tree in trees for each in self._domains(tree)):
            old = found[name]
            if not size:
                found[name] = replace(old, children=MemberSelector((*old.children.names, *members)))
                continue
            step, field = (size // below, "children") if below else (size, "nodes")
            parts = [tuple(members[at : at + step]) for at in range(0, len(members), step)]
            members, below = [_new(name, at) for at in range(len(parts))], size
            for new, part in zip(members, parts, strict=True):
                empty = HyperNode(new, old.tier, old.tier_name)
                found[new] = replace(empty, **{field: MemberSelector(part)})
        return list(found.values())

    def _domains(self, tree: Tree) -> Iterator[_Domain]:
        """The narrowest first. Each new one holds a whole number of those below it."""
        below, seen = 0, set()
        for level in reversed(tree.levels):
            name = level.domains.value(self._column)
            if name is None or name in seen or level_word(level.key) in ("zone", "region"):
                continue
            seen.add(name)
            of_node = level.domains.of_node
            size = int(np.count_nonzero(of_node == of_node[self._column]))
            if below and size == np.count_nonzero(level.domains.labelled):
                yield _Domain(level.key, name, 0)
                return
            below = max(round(size / below), 1) * below if below else size
            yield _Domain(level.key, name, below)


def _new(name: str, index: int) -> str:
    return f"{name}-new-{index + 1}"
