"""The ledgers of one cluster, and the node table and pod index that they share."""

from typing import Any

from berth.fit.affinity import AffinityLedger
from berth.fit.claims.ledger import ClaimLedger
from berth.fit.claims.node_resources import NodeResourceLedger
from berth.fit.cpus.ledger import CpuLedger
from berth.fit.cpus.whole_cores import WholeCoreLedger
from berth.fit.extended import ExtendedResources
from berth.fit.features import FeatureFilter
from berth.fit.fractions import FractionLedger
from berth.fit.gangs import GangLedger
from berth.fit.hints import Changed, Freed, QueueingHint
from berth.fit.labels import LabelFilter
from berth.fit.ledger import Allocator, Filter, NodeChange
from berth.fit.mps import MpsLedger
from berth.fit.network import Network
from berth.fit.pod_index import PodSelectorIndex
from berth.fit.ports import PortLedger
from berth.fit.remoteness import Remoteness
from berth.fit.resources import ResourceLedger
from berth.fit.shares import ShareLedger
from berth.fit.solver_jobs import SolverJobs
from berth.fit.spread import SpreadFilter
from berth.fit.table import NodeTable
from berth.fit.taints import TaintFilter
from berth.fit.volumes.inline import InlineDiskLedger
from berth.fit.volumes.ledger import VolumeLedger
from berth.model.node import Node
from berth.model.objects import ClusterObject


class Cluster:
    """Lists the ledgers in the order in which they are asked, and passes changes to each."""

    def __init__(self) -> None:
        self.table = NodeTable()
        self.pod_index = PodSelectorIndex()
        self.labels = LabelFilter(self.table)
        self.taints = TaintFilter(self.table)
        self.cpus = CpuLedger(self.table)
        self.extended = ExtendedResources(self.table)
        self.resources = ResourceLedger(self.table, self.extended)
        self.fractions = FractionLedger(self.table, self.resources)
        self.solver_jobs = SolverJobs()
        self.claims = ClaimLedger(
            self.table, self.pod_index, self.labels, self.solver_jobs, self.extended
        )
        self.shares = ShareLedger(
            self.table, self.resources.total, self.extended, self.claims.numa_nodes
        )
        self.volumes = VolumeLedger(self.table, self.labels)
        self.affinity = AffinityLedger(self.table, self.pod_index)
        self.spread = SpreadFilter(self.table, self.pod_index, self.labels, self.taints)
        self.network = Network(self.table)
        self.gangs = GangLedger(self.table, self.network)
        stamps = self.cpus.stamps, self.resources.stamps, self.claims.answers.device_sets.stamps
        self.remoteness = Remoteness(self.table, stamps, lambda: self.claims.version)
        self.object_changes = 0
        self.best_node_fitted = True
        """Whether the next search had best try its best-scored node before it screens any."""
        # A refused node is counted under the first ledger that refuses it. What the pod chose
        # comes first, so that the later reasons speak only of nodes that it wants.
        self.ledgers: list[Filter[Any]] = [
            self.labels,
            self.taints,
            FeatureFilter(self.table),
            self.gangs,
            PortLedger(self.table),
            InlineDiskLedger(self.table),
            self.volumes,
            self.claims,
            self.cpus,  # Kubelet too counts quantities last.
            self.resources,
            NodeResourceLedger(self.claims, self.resources),
            self.fractions,
            MpsLedger(self.table),
            self.shares,
            WholeCoreLedger(self.table),  # It picks cores near the cards.
            self.spread,
            self.affinity,
        ]
        self.allocators = [each for each in self.ledgers if isinstance(each, Allocator)]

    def put_node(self, node: Node) -> list[QueueingHint]:
        old = self.table.get(node.name)
        column = self.table.put(node)
        touched = self._observe(NodeChange(column, old, node))
        return [*touched, Freed(column) if old else Changed.NODE_ADDED]

    def remove_node(self, name: str) -> list[QueueingHint]:
        old = self.table.get(name)
        return [
            *self._observe(NodeChange(self.table.remove(name), old, None)),
            Changed.NODE_REMOVED,
        ]

    def learn(self, old: ClusterObject | None, new: ClusterObject | None) -> list[QueueingHint]:
        self.object_changes += 1
        readers = [ledger for ledger in self.ledgers if isinstance(new or old, ledger.reads)]
        return [hint for ledger in readers for hint in ledger.learn(old, new)]

    def _observe(self, change: NodeChange) -> list[QueueingHint]:
        return [hint for ledger in self.ledgers for hint in ledger.observe(change)]
