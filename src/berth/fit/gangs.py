"""Where each gang's members are, and the rule that keeps them in one zone, block or rack."""

from collections import Counter
from collections.abc import Hashable, Iterable
from typing import NamedTuple

import numpy as np

from berth.fit.capacity import Capacity, Colocation
from berth.fit.columns import Mask, NodeCounts
from berth.fit.hints import Changed, QueueingHints
from berth.fit.ledger import Allocator, Draft, NodeChange
from berth.fit.network import Network, Tree
from berth.fit.predicates import Miss, Predicate, reject
from berth.fit.table import NodeTable
from berth.model.gangs import GangKey
from berth.model.node import HOSTNAME_LABEL
from berth.model.objects import ClusterObject
from berth.model.pod import Pod
from berth.model.refusal import Refusal
from berth.model.topology import HYPER_NODES, HyperNode, Topology, TopologyConstraint, level_word

TOPOLOGY = "GangTopology"


class TopologyGroup(NamedTuple):
    """The members of a gang that belong in one domain."""

    gang: GangKey
    topology: TopologyConstraint


Groups = tuple[TopologyGroup, ...]


class GangGrant(NamedTuple):
    """A member's place in its gang's counts."""

    gang: GangKey
    role: str
    groups: Groups


def groups_of(pod: Pod) -> Groups:
    """The largest first."""
    if (member := pod.membership) is None or not member.topology:
        return ()
    own, namespace = (pod.demand.namespace, member.gang), (pod.demand.namespace, "")
    return tuple(
        [TopologyGroup(namespace if it.across_gangs else own, it) for it in member.topology]
    )


def required(groups: Groups) -> Groups:
    return tuple([group for group in groups if group.topology.required])


def gang_grant(pod: Pod) -> GangGrant | None:
    member = pod.membership
    if member is None or pod.terminating:
        return None
    return GangGrant((pod.demand.namespace, member.gang), member.role, groups_of(pod))


class GangLedger(Allocator[Groups, GangGrant]):
    """Counts the members that have room, and enforces a required topology."""

    reads = (Topology, HyperNode)

    def __init__(self, table: NodeTable, network: Network) -> None:
        self._table, self._network = table, network
        self.with_room: dict[GangKey, Counter[str]] = {}
        """How many members of each role hold room."""
        self.on_nodes: dict[GangKey | TopologyGroup, NodeCounts] = {}

    def need(self, pod: Pod) -> Groups | None:
        return None if pod.membership is None else required(groups_of(pod))

    def is_local(self, need: Groups) -> bool:
        return True

    def admits(self, need: Groups, column: int) -> bool:
        for group in need:
            of_node = self._network.domains(group.topology).of_node
            if not (domain := of_node.item(column)):
                return False
            members = self.on_nodes.get(group)
            if members and of_node.item(next(iter(members.nonzero))) != domain:
                home = self.home(group)
                if home is not None and not home[column]:
                    return False
        return True

    def predicates(self, need: Groups) -> Iterable[Predicate]:
        return map(self._predicate, need)

    def capacity(self, need: Groups, capacity: Capacity) -> None:
        for group in need:
            domains = self._network.domains(group.topology)
            if (home := self.home(group)) is None:
                capacity.colocations.append(Colocation(group, domains.of_node))
            capacity.nodes &= domains.labelled if home is None else home

    def home(self, group: TopologyGroup) -> Mask | None:
        """The nodes in the domains that the group has settled in, if it has."""
        if (members := self.on_nodes.get(group)) is None:
            return None
        home: Mask = self._network.domains(group.topology).totals(members) > 0
        return home if np.count_nonzero(home) else None

    def first_unsettled(self, pod: Pod) -> TopologyGroup | None:
        """The largest of its required groups in which no member has room yet."""
        return next((it for it in required(groups_of(pod)) if it not in self.on_nodes), None)

    def spanned(self, pod: Pod, tree: Tree) -> list[Mask]:
        """For each level, and last for the nodes: where the domains are that its gang is in."""
        members = pod.membership and self.on_nodes.get((pod.namespace, pod.membership.gang))
        if not members:
            return []
        columns, spanned = list(members.nonzero), []
        for of_node in (*(level.of_node for level in tree.levels), np.arange(self._table.width)):
            has_members = np.zeros(len(of_node), dtype=np.bool_)
            has_members[of_node[columns]] = True
            spanned.append(has_members[of_node])
        return spanned

    def span(self, pod: Pod) -> dict[str, int]:
        """By level, and last for the nodes: how many domains its gang is in. Empty if in none."""
        member = pod.membership
        if not (member and (members := self.on_nodes.get((pod.namespace, member.gang)))):
            return {}
        tree = self._network.tree(member.topology, members.array(self._table.width) > 0)
        columns = list(members.nonzero)
        levels = (it for it in tree.levels if it.domains.labelled[columns].any())
        span = {level.key: len(set(level.of_node[columns].tolist())) for level in levels}
        return span | {HOSTNAME_LABEL: len(columns)}

    def observe(self, change: NodeChange) -> QueueingHints:
        if not (change.old and change.new and change.old.labels == change.new.labels):
            self._network.forget()
        return ()

    def learn(self, old: ClusterObject | None, new: ClusterObject | None) -> QueueingHints:
        self._network.learn(old, new)
        self._table.version += 1  # To a search, it is as if the nodes' labels had changed.
        return (Changed.NODE_LABELS,)

    def propose(self, need: Groups, pod: Pod, draft: Draft) -> GangGrant | None:
        return gang_grant(pod)

    def adopt(self, pod: Pod, earlier: GangGrant | None) -> GangGrant | None:
        return gang_grant(pod)

    def take(self, grant: GangGrant, column: int) -> QueueingHints:
        return self._add(grant, column, 1)

    def release(self, grant: GangGrant, column: int) -> QueueingHints:
        return self._add(grant, column, -1)

    def usage(self, column: int) -> object:
        here = {key: counts.nonzero.get(column) for key, counts in self.on_nodes.items()}
        return self.with_room, here

    def _predicate(self, group: TopologyGroup) -> Predicate:
        constraint, hints = group.topology, (group, Changed.NODE_LABELS)
        if lacking := self._network.lacks(constraint):
            refusal = Refusal(TOPOLOGY, f"needs {lacking}, which does not exist")
            return reject(self._table.width, refusal, hints)
        word, home = level_word(constraint.key), self.home(group)
        by_label = f", by the label {constraint.key}" * (constraint.tree != HYPER_NODES)
        where = f"in a {word}{by_label}" if home is None else f"in its gang's {word}"
        labelled, hint = self._network.domains(constraint).labelled, ""
        lack = ""
        if not labelled.any():
            lack, hint = ", and there is none", "correct the level, or label the nodes"
        return Predicate(
            passes=labelled if home is None else home,
            seldom_changes=True,
            hints=hints,
            refusal=lambda _: Refusal(TOPOLOGY, f"needs a node {where}{lack}"),
            miss=lambda _: Miss(f"is not {where}", hint),
        )

    def _add(self, member: GangGrant, column: int, sign: int) -> Iterable[Hashable]:
        roles = self.with_room.get(member.gang) or self.with_room.setdefault(member.gang, Counter())
        roles[member.role] += sign
        if not roles[member.role]:
            del roles[member.role]
        if not roles:
            del self.with_room[member.gang]
        keys: list[GangKey | TopologyGroup] = [member.gang, *member.groups]
        for key in keys:
            counts = self.on_nodes.get(key) or self.on_nodes.setdefault(key, NodeCounts())
            counts.add(column, sign)
            if not counts.nonzero:
                del self.on_nodes[key]
        return member.groups
