"""A small copy of the cluster, in which nodes can be changed and added.

In the engine's own cache that would empty every ledger's caches, and outdate every proof.
"""

from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np
from msgspec.structs import replace

from berth.engine.cache import Assignment
from berth.engine.cluster_state import ClusterState
from berth.engine.queries.fixes.case import Case, search_for
from berth.engine.trial import Trial
from berth.fit.gangs import groups_of
from berth.fit.new_nodes import bearing_on
from berth.model.node import Node
from berth.model.objects import ClusterObject
from berth.model.pod import Pod
from berth.queues.tree import QuotaLeft

ROOMY_NODES = 64
"""For each kind of member, so many of the nodes with room are copied, or one for each member."""
_MOST_COPIED = 3000
"""Nodes and pods, for a job whose rules look at all of them."""


class Sandbox:
    """It knows no quota. A node on which room is kept for others is closed."""

    def __init__(self, case: Case) -> None:
        self._case, state = case, case.state
        with state.quota.waived(case.pods):
            self.bounds = bounds = search_for(state, case.selection).bounds
        job, table = bounds.job, state.cluster.table
        shared = (limit for each in job.capacities for limit in each.shared)
        sees_all = (
            any(type(limit.key) is not QuotaLeft for limit in shared)
            or not all(each.monotone for each in job.capacities)
            or any(state.cluster.affinity.need(kind.pods[0]) for kind in job.kinds)
        )
        size = table.width + len(state.cache.assignments)
        self.is_possible = not sees_all or size <= _MOST_COPIED
        columns = set(table.columns.values() if sees_all else ())
        for kind, copies in zip(job.kinds, bounds.copies(), strict=True):
            roomiest = np.argsort(-copies, kind="stable")[: max(ROOMY_NODES, len(kind.pods))]
            columns.update(bounds.columns[roomiest[copies[roomiest] > 0]].tolist())
        member, on_nodes = case.task.pod.membership, state.cluster.gangs.on_nodes
        gang = member and (case.task.pod.namespace, member.gang)
        for group in {gang, *(it for pod in case.pods for it in groups_of(pod))}:
            columns.update(on_nodes[group].nonzero if group and group in on_nodes else ())
        self._nodes = {node.name: node for node in map(table.node, sorted(columns))}
        own = state.reservations.backfill_of(case.task.pod)
        kept = (each for each in state.reservations if each is not own and each.leader)
        self._closed = {node for each in kept for node in each.nodes}
        used = {ledger for kind in job.kinds for ledger, _ in kind.needs}
        unused = (each for each in state.cluster.ledgers if each not in used)
        reads = {kind for each in (*used, state.cluster.gangs) for kind in each.reads}
        unread = {kind for each in unused for kind in each.reads} - reads
        known = state.cache.cluster_objects
        self.objects = [each for (kind, _), each in known.items() if kind not in unread]
        """Those that may bear on the job."""

    def place(
        self, nodes: Sequence[Node], objects: Iterable[ClusterObject] = (), pods: Iterable[Pod] = ()
    ) -> list[Assignment] | None:
        """With these nodes and objects put in, and these pods running on the new nodes."""
        real, copy = self._case.state, ClusterState(None)
        cache, present = copy.cache, self._nodes | {node.name: node for node in nodes}
        copy.cluster.solver_jobs.deferring = True
        for name, labels in real.cluster.pod_index.namespaces.items():
            copy.cluster.pod_index.label_namespace(name, labels)
        for name, node in sorted(present.items()):
            cache.put_node(replace(node, cordoned=True) if name in self._closed else node)
        for each in (*bearing_on(self.objects, present), *objects):
            cache.learn(type(each), each.key, each)
        twins = dict(zip(real.cluster.allocators, copy.cluster.allocators, strict=True))
        for pod, name, grants, _ in chain.from_iterable(map(real.cache.on, present)):
            cache.take(Assignment(pod, name, [(twins[ledger], it) for ledger, it in grants]))
        for pod in pods:
            cache.take(cache.adopted(pod, pod.node or ""))
        copied = len(cache.assignments) + len(cache.cluster_objects) + len(self.objects) // 50
        size = len(self._case.selection.chosen)
        self._case.budget.spend(copy, 10 + size + (2 * len(present) + copied) // 4)
        return search_for(copy, self._case.selection).place(Trial(cache), {})
