"""Where each gang's members sit, and the rule that keeps them in one zone or rack."""

from collections import Counter
from collections.abc import Hashable, Iterable
from typing import NamedTuple

import numpy as np

from berth.fit.capacity import Capacity, Colocation
from berth.fit.columns import Mask, NodeCounts
from berth.fit.hints import Changed, QueueingHints
from berth.fit.ledger import Allocator, Draft
from berth.fit.predicates import Miss, Predicate
from berth.fit.table import NodeTable
from berth.model.gangs import GangKey, TopologyConstraint
from berth.model.pod import Pod
from berth.model.refusal import Refusal


class GangGrant(NamedTuple):
    """A member's place in its gang's counts."""

    gang: GangKey
    role: str
    topology: TopologyConstraint | None


class TopologyGroup(NamedTuple):
    """The members of a gang that belong in one domain."""

    gang: GangKey
    topology: TopologyConstraint


def gang_grant(pod: Pod) -> GangGrant | None:
    member = pod.membership
    if member is None or pod.terminating:
        return None
    return GangGrant((pod.demand.namespace, member.gang), member.role, member.topology)


class GangLedger(Allocator[TopologyGroup | tuple[()], GangGrant]):
    """Counts the members that have room, and enforces a required topology."""

    def __init__(self, table: NodeTable) -> None:
        self._table = table
        self.with_room: dict[GangKey, Counter[str]] = {}
        """How many members of each role hold room."""
        self._groups: dict[TopologyGroup, NodeCounts] = {}

    def need(self, pod: Pod) -> TopologyGroup | tuple[()] | None:
        if (member := pod.membership) is None:
            return None
        if member.topology is None or not member.topology.required:
            return ()
        return TopologyGroup((pod.demand.namespace, member.gang), member.topology)

    def admits(self, need: TopologyGroup | tuple[()], column: int) -> bool | None:
        return None if need else True

    def predicates(self, need: TopologyGroup | tuple[()]) -> Iterable[Predicate]:
        if not need:
            return
        key, home = need.topology.key, self.home(need)
        passes = self._table.domains[key].labelled if home is None else home
        where = f"a node with the label {key}" if home is None else f"its gang's {key}"
        yield Predicate(
            passes=passes,
            seldom_changes=True,
            hints=(need, Changed.NODE_LABELS),
            refusal=lambda _: Refusal("GangTopology", f"needs {where}"),
            miss=lambda _: Miss(f"is not {where}", "make the topology preferred"),
        )

    def capacity(self, need: TopologyGroup | tuple[()], capacity: Capacity) -> None:
        if need:
            self.screen(need, capacity.nodes)
            if self.home(need) is None:
                domains = self._table.domains[need.topology.key].of_node
                capacity.colocations.append(Colocation(need, domains))

    def home(self, group: TopologyGroup) -> Mask | None:
        """The nodes in the domains that the group has settled in, if it has."""
        if group not in self._groups:
            return None
        home: Mask = self._table.domains[group.topology.key].totals(self._groups[group]) > 0
        return home if np.count_nonzero(home) else None

    def propose(self, need: TopologyGroup | tuple[()], pod: Pod, draft: Draft) -> GangGrant | None:
        return gang_grant(pod)

    def adopt(self, pod: Pod, earlier: GangGrant | None) -> GangGrant | None:
        return gang_grant(pod)

    def take(self, grant: GangGrant, column: int) -> QueueingHints:
        return self._add(grant, column, 1)

    def release(self, grant: GangGrant, column: int) -> QueueingHints:
        return self._add(grant, column, -1)

    def usage(self, column: int) -> object:
        here = {group: counts.nonzero.get(column) for group, counts in self._groups.items()}
        return self.with_room, here

    def _add(self, member: GangGrant, column: int, sign: int) -> list[Hashable]:
        roles = self.with_room.get(member.gang) or self.with_room.setdefault(member.gang, Counter())
        roles[member.role] += sign
        if not roles[member.role]:
            del roles[member.role]
        if not roles:
            del self.with_room[member.gang]
        if member.topology is None:
            return []
        group = TopologyGroup(member.gang, member.topology)
        self._groups.setdefault(group, NodeCounts()).add(column, sign)
        if not self._groups[group].nonzero:
            del self._groups[group]
        return [group]
