"""Who holds what. Every grant is taken and released here, so the ledgers cannot drift apart."""

from collections.abc import Collection, Hashable
from typing import Any, NamedTuple

from berth.fit.cluster import Cluster
from berth.fit.hints import Freed, QueueingHint, QueueingHints
from berth.fit.ledger import Allocator, Grant, Grants
from berth.fit.pod_index import ARRIVES, LEAVES
from berth.model.node import Node
from berth.model.objects import Allotment, ClusterObject
from berth.model.pod import Pod
from berth.queues.applications import Applications
from berth.queues.charges import Charge
from berth.queues.quota import Quota


class Assignment(NamedTuple):
    """A pod with its node and all that it holds there, whether it is bound or only assumed."""

    pod: Pod
    node: str
    grants: Grants
    charge: Charge | None = None
    """None for a pod that is in no queue, and for room that backfill keeps."""

    def grant(self, ledger: Allocator[Any, Grant]) -> Grant | None:
        grant: Grant
        for owner, grant in self.grants:
            if owner is ledger:
                return grant
        return None

    @property
    def granted(self) -> list[object]:
        return [*[grant for _, grant in self.grants], self.charge]

    @property
    def allotments(self) -> tuple[Allotment, ...]:
        return tuple([grant for _, grant in self.grants if isinstance(grant, Allotment)])


class Cache:
    """An assignment on a node that is not known counts only toward quota."""

    def __init__(self, cluster: Cluster, applications: Applications | None = None) -> None:
        self.cluster = cluster
        self.quota = Quota(cluster, applications or Applications())
        self.assignments: dict[str, Assignment] = {}
        self.cluster_objects: dict[tuple[type[ClusterObject], Hashable], ClusterObject] = {}
        self._on_node: dict[str, dict[str, Assignment]] = {}
        self.moved: set[str] = set()
        """The known nodes whose assignments have changed since the timeline last looked."""

    def on(self, node: str) -> Collection[Assignment]:
        return self._on_node.get(node, {}).values()

    def adopted(self, pod: Pod, node: str) -> Assignment:
        """What a pod holds that is bound already, whether it fits or not."""
        held = self.assignments.get(pod.uid)
        earlier = dict(held.grants) if held and held.node == node else {}
        grants: Grants = []
        for ledger in self.cluster.allocators:
            if (grant := ledger.adopt(pod, earlier.get(ledger))) is not None:
                grants.append((ledger, grant))
        return Assignment(pod, node, grants, self.quota.adopt(pod, grants, node))

    def take(self, assignment: Assignment) -> list[QueueingHints]:
        self.record(assignment)
        return self._charge(assignment)

    def record(self, assignment: Assignment) -> None:
        """Replace an assignment's record without touching any ledger."""
        self.assignments[assignment.pod.uid] = assignment
        self._note_move(assignment.node)
        self._on_node.setdefault(assignment.node, {})[assignment.pod.uid] = assignment

    def charge_anew(self, uid: str) -> QueueingHints:
        """Its queue or its node has changed, and it may count otherwise there."""
        held = self.assignments[uid]
        charge = held.charge and self.quota.adopt(held.pod, held.grants, held.node)
        if not (held.charge and charge) or charge == held.charge:
            return ()
        touched = self.quota.release(held.charge)
        self.quota.take(charge)
        self.record(held._replace(charge=charge))
        return touched

    def release(self, uid: str) -> list[QueueingHints]:
        assignment = self.assignments.pop(uid)
        self._note_move(assignment.node)
        neighbours = self._on_node[assignment.node]
        del neighbours[uid]
        if not neighbours:
            del self._on_node[assignment.node]
        return self._refund(assignment)

    def put_node(self, node: Node) -> list[QueueingHints]:
        is_new = node.name not in self.cluster.table.columns
        assignments = list(self.on(node.name)) if is_new else []
        touched = [each for assignment in assignments for each in self._refund(assignment)]
        touched.append(self.cluster.put_node(node))
        if is_new:
            self.moved.add(node.name)
        return touched + [each for assignment in assignments for each in self._charge(assignment)]

    def remove_node(self, name: str) -> list[QueueingHints]:
        touched = [each for assignment in self.on(name) for each in self._refund(assignment)]
        touched.append(self.cluster.remove_node(name))
        self.moved.discard(name)
        return touched + [each for assignment in self.on(name) for each in self._charge(assignment)]

    def learn(
        self, kind: type[ClusterObject], key: Hashable, cluster_object: ClusterObject | None
    ) -> list[QueueingHint]:
        old = self.cluster_objects.pop((kind, key), None)
        if cluster_object is not None:
            self.cluster_objects[kind, key] = cluster_object
        return self.cluster.learn(old, cluster_object)

    def _note_move(self, node: str) -> None:
        if node in self.cluster.table.columns:
            self.moved.add(node)

    def _charge(self, assignment: Assignment) -> list[QueueingHints]:
        touched = [self.quota.take(assignment.charge)] if assignment.charge else []
        if (column := self.cluster.table.columns.get(assignment.node)) is not None:
            touched += [ledger.take(grant, column) for ledger, grant in assignment.grants]
            touched.append(self.cluster.pod_index.move(assignment.pod, column, ARRIVES))
        return touched

    def _refund(self, assignment: Assignment) -> list[QueueingHints]:
        touched = [self.quota.release(assignment.charge)] if assignment.charge else []
        if (column := self.cluster.table.columns.get(assignment.node)) is not None:
            touched += [ledger.release(grant, column) for ledger, grant in assignment.grants]
            touched += self.cluster.pod_index.move(assignment.pod, column, LEAVES), (Freed(column),)
        return touched
