"""The network as trees of domains, from Topologies, HyperNodes or well-known node labels."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from berth.fit.columns import Integers, Mask, Memo
from berth.fit.table import Domains, NodeTable
from berth.model.node import HOSTNAME_LABEL
from berth.model.objects import ClusterObject
from berth.model.topology import (
    ANY_TREE,
    HYPER_NODES,
    WELL_KNOWN_LEVELS,
    ZONES,
    HyperNode,
    MemberSelector,
    Topology,
    TopologyConstraint,
)

NODE_LABELS = "node labels"
"""The name of the tree that well-known labels form."""


class Level(NamedTuple):
    """One level of a tree. Each of its domains lies within one of the level above."""

    key: str
    domains: Domains
    """Named by their paths, such as `b1/r2`. A node that the source leaves out is in none."""
    of_node: Integers
    """The same, but such a node is a domain of its own. Numbered by their first nodes' names."""


class Tree(NamedTuple):
    """The levels above the nodes, widest first."""

    name: str
    levels: tuple[Level, ...]
    covers: Mask

    @property
    def switches(self) -> tuple[Level, ...]:
        """The levels within a zone."""
        return tuple(level for level in self.levels if level.key not in ZONES)


class Network:
    """Derives its trees anew after any change to a node's labels, or to one of its objects."""

    def __init__(self, table: NodeTable) -> None:
        self._table = table
        self._topologies: dict[tuple[str, str], Topology] = {}
        self._hyper_nodes: dict[str, HyperNode] = {}
        self._domains: Memo[tuple[str, str | None], Domains] = Memo(self._resolve, limit=64)
        self._extended: Memo[tuple[int, tuple[tuple[str, str | None], ...]], Tree] = Memo(
            self._extend, limit=64
        )

    def learn(self, old: ClusterObject | None, new: ClusterObject | None) -> None:
        if isinstance(old, Topology):
            del self._topologies[old.key]
        elif isinstance(old, HyperNode):
            del self._hyper_nodes[old.name]
        if isinstance(new, Topology):
            self._topologies[new.key] = new
        elif isinstance(new, HyperNode):
            self._hyper_nodes[new.name] = new
        self.forget()

    def forget(self) -> None:
        self._domains.clear()
        self._extended.clear()
        for derived in ("trees", "_ancestors", "_well_known"):
            self.__dict__.pop(derived, None)

    @cached_property
    def trees(self) -> list[Tree]:
        """The deepest first. Labels count only for the nodes that no object's tree covers."""
        trees = [self._of_topology(self._topologies[key]) for key in sorted(self._topologies)]
        if self._hyper_nodes:
            tiers = sorted({each.tier for each in self._hyper_nodes.values()}, reverse=True)
            levels = [self._level(self._tier_key(tier), self._up_to(tier)) for tier in tiers]
            trees.append(Tree(HYPER_NODES, tuple(levels), levels[0].domains.labelled))
        trees = sorted((it for it in trees if it.levels), key=lambda tree: -len(tree.levels))
        levels = list(self._nested([(key, self._table.domains[key]) for key in self._well_known]))
        covers = np.zeros(self._table.width, dtype=np.bool_)
        for level in levels:
            covers |= level.domains.labelled
        for tree in trees:
            covers &= ~tree.covers
        return [*(it for it in trees if it.covers.any()), Tree(NODE_LABELS, tuple(levels), covers)]

    def domains(self, constraint: TopologyConstraint) -> Domains:
        return self._domains[constraint.key, constraint.tree]

    def tree(self, constraints: Iterable[TopologyConstraint], nodes: Mask) -> Tree:
        """The one that these name, or else that has most of the nodes; with their levels."""
        wanted = tuple(dict.fromkeys((each.key, each.tree) for each in constraints))
        named, trees = {name for _, name in wanted}, self.trees

        def merit(at: int) -> tuple[bool, int]:
            return trees[at].name in named, int(np.count_nonzero(trees[at].covers & nodes))

        return self._extended[max(range(len(trees)), key=merit) if trees[1:] else 0, wanted]

    def depth(self, tree: Tree, constraint: TopologyConstraint) -> int:
        """The widest level, from 1, at which no domain straddles the constraint's. Last: a node."""
        own = self.domains(constraint)
        for depth, of_node in enumerate((0 * own.of_node, *(it.of_node for it in tree.levels))):
            inner, outer = of_node[own.labelled], own.of_node[own.labelled]
            around = np.zeros(len(of_node), np.int64)
            around[inner] = outer
            if np.array_equal(around[inner], outer):
                return depth
        return len(tree.levels) + 1

    def lacks(self, constraint: TopologyConstraint) -> str | None:
        """The object or level that it names, if that does not exist."""
        key, name = constraint.key, constraint.tree
        if name == HYPER_NODES:
            return None if self._tier(key) is not None else f'a HyperNode of the tier "{key}"'
        if not name or self._topology(key, name):
            return None
        exists = any(each.name == name for each in self._topologies.values())
        return f'the level "{key}" in the Topology "{name}"' if exists else f'the Topology "{name}"'

    def _resolve(self, level: tuple[str, str | None]) -> Domains:
        key, name = level
        if name == HYPER_NODES and (tier := self._tier(key)) is not None:
            if tier and all(each.tier < tier for each in self._hyper_nodes.values()):
                return Domains("cluster" for _ in self._table.nodes)  # Volcano adds this root.
            return self._up_to(tier)
        if name is not None and (topology := self._topology(key, name)):
            depth = topology.levels.index(topology.aliases.get(key, key))
            return self._paths(topology, depth)
        if name == ANY_TREE and key in self._well_known:
            return self._well_known[key]
        return Domains(None for _ in self._table.nodes) if name else self._table.domains[key]

    def _extend(self, asked: tuple[int, tuple[tuple[str, str | None], ...]]) -> Tree:
        """A level that the tree lacks goes below the last that is no narrower."""
        tree = self.trees[asked[0]]
        levels = [(level.key, level.domains) for level in tree.levels]
        for key, name in asked[1]:
            domains = self._domains[key, name]
            is_known = any(np.array_equal(domains.of_node, it.of_node) for _, it in levels)
            if not is_known and _size(domains) > 1:
                wider = (at + 1 for at, it in enumerate(levels) if _size(it[1]) >= _size(domains))
                levels.insert(max(wider, default=0), (key, domains))
        if len(levels) == len(tree.levels):
            return tree
        return tree._replace(levels=tuple(self._nested(levels)))

    def _level(self, key: str, domains: Domains) -> Level:
        by_name, of_node = self._table.by_name, np.zeros(self._table.width, np.int64)
        own = np.where(domains.labelled, domains.of_node, -1 - np.arange(len(of_node)))
        _, first, inverse = np.unique(own[by_name], return_index=True, return_inverse=True)
        of_node[by_name] = first.argsort().argsort()[inverse]
        return Level(key, domains, of_node)

    def _nested(self, levels: Sequence[tuple[str, Domains]]) -> Iterator[Level]:
        for (key, _), paths in zip(levels, _as_paths([it for _, it in levels]), strict=True):
            yield self._level(key, paths)

    @cached_property
    def _well_known(self) -> dict[str, Domains]:
        """The labels that any node has, widest first, with their paths within their own series.

        Two series may label the same nodes, and only the sizes tell whose level is the wider.
        """
        present = set[str]().union(*(node.labels for node in self._table.nodes if node))
        paths, sizes = {}, {}
        for series in WELL_KNOWN_LEVELS:
            keys, size = [key for key in series if key in present], math.inf
            for depth, key in enumerate(keys, 1):
                *_, paths[key] = _as_paths([self._table.domains[it] for it in keys[:depth]])
                sizes[key] = size = math.inf if key in ZONES else min(size, _size(paths[key]))
        return {key: paths[key] for key in sorted(paths, key=lambda key: -sizes[key])}

    def _topology(self, key: str, name: str) -> Topology | None:
        """Of several that would do, the one with most nodes."""
        having = (
            each
            for _, each in sorted(self._topologies.items())
            if name in (ANY_TREE, each.name) and each.aliases.get(key, key) in each.levels
        )
        return max(having, key=lambda each: self._labelled(each).sum(), default=None)

    def _labelled(self, topology: Topology) -> Mask:
        """A node that lacks any of a Topology's labels is no part of it, for Kueue as for KAI."""
        nodes = self._table.occupied.copy()
        for key in topology.levels:
            nodes &= self._table.domains[key].labelled
        return nodes

    def _paths(self, topology: Topology, depth: int) -> Domains:
        keys, nodes = topology.levels[: depth + 1], self._table.nodes
        return Domains(
            "/".join([node.labels[key] for key in keys]) if node and is_part else None
            for node, is_part in zip(nodes, self._labelled(topology).tolist(), strict=True)
        )

    def _of_topology(self, topology: Topology) -> Tree:
        levels = (
            self._level(key, self._paths(topology, depth))
            for depth, key in enumerate(topology.levels)
            if key != HOSTNAME_LABEL
        )
        return Tree(topology.name, tuple(levels), self._labelled(topology))

    def _tier(self, key: str) -> int | None:
        tiers = (each.tier for each in self._hyper_nodes.values() if each.tier_name == key)
        return int(key) if key.isdecimal() else max(tiers, default=None)

    def _tier_key(self, tier: int) -> str:
        names = (each.tier_name for each in self._hyper_nodes.values() if each.tier == tier)
        return min(filter(None, names), default=str(tier))

    def _up_to(self, tier: int) -> Domains:
        """Each node's widest HyperNode that is of this tier or a tighter one."""
        return Domains(
            next((each.name for each in reversed(chain) if each.tier <= tier), None)
            for chain in self._ancestors
        )

    @cached_property
    def _ancestors(self) -> list[tuple[HyperNode, ...]]:
        """For each column, tightest first. A parent is of a higher tier, so there is no cycle."""
        ordered = sorted(self._hyper_nodes.values(), key=lambda each: (each.tier, each.name))
        parents: dict[str, HyperNode] = {}
        for parent in ordered:
            for name in _matching(parent.children, self._hyper_nodes):
                if self._hyper_nodes[name].tier < parent.tier:
                    parents.setdefault(name, parent)
        chains: dict[str, tuple[HyperNode, ...]] = {}
        for each in reversed(ordered):
            above = chains[parents[each.name].name] if each.name in parents else ()
            chains[each.name] = (each, *above)
        of_node: list[tuple[HyperNode, ...]] = [()] * self._table.width
        for each in reversed(ordered):
            for column in self.members(each.nodes):
                of_node[column] = chains[each.name]
        return of_node

    def members(self, selector: MemberSelector) -> Iterator[int]:
        """The columns of the nodes that it selects."""
        table = self._table
        yield from (table.columns[name] for name in _matching(selector, table.columns))
        for labels in selector.labels:
            nodes = table.occupied.copy()
            for requirement in labels.requirements:
                nodes &= table.domains[requirement.key].matching(requirement)
            yield from np.flatnonzero(nodes).tolist()


def _matching(selector: MemberSelector, names: dict[str, int] | dict[str, HyperNode]) -> list[str]:
    listed = [name for name in selector.names if name in names]
    return listed + [name for each in selector.patterns for name in names if each.matches(name)]


def _size(domains: Domains) -> float:
    """Of the mean domain."""
    return np.count_nonzero(domains.labelled) / max(len(domains.values) - 1, 1)


def _as_paths(levels: Sequence[Domains]) -> Iterator[Domains]:
    """A node is in the tree down to the last level for which it has a value."""
    rows = list(zip(*([it.values[at] for at in it.of_node.tolist()] for it in levels), strict=True))
    paths = {row: _path_names(row) for row in set(rows)}
    for depth in range(len(levels)):
        yield Domains(paths[row][depth] for row in rows)


def _path_names(row: Sequence[str | None]) -> list[str | None]:
    names: list[str | None] = []
    for depth, value in enumerate(row):
        above = names[-1] if names else ""
        own = "-" if value is None else value
        if all(each is None for each in row[depth:]):
            names.append(None)
        else:
            names.append(own if not above or own.startswith(f"{above}/") else f"{above}/{own}")
    return names
