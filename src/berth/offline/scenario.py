"""The cluster that the files describe, with the what-if changes made."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from berth.engine.api import (
    CompactionMode,
    CompactionSettings,
    Engine,
    Event,
    NamespaceSeen,
    NodeSeen,
    ObjectSeen,
    PodSeen,
    PreemptionMode,
    QueuesSeen,
    UsageSeen,
)
from berth.fit.new_nodes import copied_objects
from berth.fit.new_racks import NewRacks
from berth.formats.errors import InputError
from berth.formats.files import manifests
from berth.formats.files.configs import usage_history
from berth.formats.files.inventory import Inventory
from berth.formats.kubernetes import schema
from berth.formats.kubernetes.admission.quotas import Quotas
from berth.model.answers import Skipped
from berth.model.devices import Slice
from berth.model.node import CORDON, Namespace, Node
from berth.model.objects import ClusterObject
from berth.model.pod import Pod
from berth.model.queues import QueueConfig
from berth.model.shares import has_record
from berth.model.topology import HyperNode
from berth.model.usage import History
from berth.model.vendors import Vendor
from berth.offline.arguments import Progress, Sources, StrPath, as_names, flattened, named_node
from berth.offline.caveats import caveats
from berth.offline.holders import Holders
from berth.offline.whatif import claims, volumes
from berth.offline.whatif.nodes import clones, start_daemons
from berth.policies import PolicyName

if TYPE_CHECKING:
    from berth.formats.files.kueue.outcome import Outcome
    from berth.formats.files.queue_change import QueueChange
    from berth.queues.kueue.values import Setback
    from berth.queues.kueue.verdicts import Manner


@dataclass
class Scenario:
    """The input of a plan, from which engines are made."""

    nodes: list[Node]
    namespaces: list[Namespace]
    pods: list[Pod]
    warnings: list[str]
    faults: list[InputError]
    """Of the queue objects that their own system would refuse."""
    skipped: list[Skipped]
    replaced: list[Pod]
    """Pods of the dump that a changed workload does away with."""
    added_nodes: set[str]
    drained_nodes: set[str]
    drained_from: dict[str, str]
    cluster_objects: list[ClusterObject]
    dumped_objects: Sequence[ClusterObject]
    """Before any what-if change."""
    vendors: Sequence[Vendor]
    queues: QueueConfig | None
    quotas: Quotas
    objects: Callable[[], list[schema.Object]]
    admission: "Outcome | None"
    """What Kueue has made of the pods, if the input has its queues."""
    history: History | None

    @property
    def unbound(self) -> list[Pod]:
        return [pod for pod in self.pods if pod.node is None and not pod.terminating]

    def engine(
        self,
        policy: PolicyName | None = None,
        preemption: PreemptionMode = "on",
        scheduler_names: Collection[str] = (),
        compaction: CompactionMode = "off",
    ) -> Engine:
        """An engine that has seen everything and placed nothing."""
        scheduler_names = as_names(scheduler_names)
        engine = Engine(
            policy,
            preemption=preemption,
            schedulers=scheduler_names or None,
            instant=True,
            compaction=CompactionSettings(compaction),
        )
        now = self.now
        for event in self._events():
            engine.handle(event, now)
        engine.settle_arrivals(now)
        return engine

    @cached_property
    def now(self) -> float:
        """The input's latest time, so that the same files always give the same plan."""
        times = (pod.created if pod.started is None else pod.started for pod in self.pods)
        return max([self.history.as_of if self.history else 0.0, *filter(math.isfinite, times)])

    def _events(self) -> Iterator[Event]:
        yield from map(NamespaceSeen, self.namespaces)
        if self.history:  # An engine adds to its own.
            yield UsageSeen(History(self.history.spans(), self.history.as_of))
        yield QueuesSeen(self.queues)
        yield from map(NodeSeen, sorted(self.nodes, key=lambda node: node.name))
        yield from map(ObjectSeen, self.cluster_objects)
        # A pod's cards are guessed from what the pods that name theirs have left.
        bound = (pod for pod in self.pods if pod.node is not None)
        yield from map(PodSeen, sorted(bound, key=has_record, reverse=True))
        yield from map(PodSeen, self.unbound)


@dataclass
class Given:
    """The input as it was read, once, and the what-if changes. Scenarios are made from it."""

    inventory: Inventory
    change: "QueueChange | None" = None
    drain: Sequence[str] = ()
    drains_by_moves: bool = False
    """The nodes are only cordoned, and the engine moves what it may."""
    add_nodes: int = 0
    like: str | None = None

    @classmethod
    def read(
        cls, sources: Iterable[Sources], progress: Progress | None, queues: StrPath | None
    ) -> "Given":
        change = None
        if queues is not None:
            from berth.formats.files.queue_change import read_change

            change = read_change(queues)
        reading = progress and partial(progress, "Reading")
        return cls(manifests.take_inventory(flattened(sources), reading), change)


def read_scenario(
    sources: Iterable[Sources], progress: Progress | None, queues: StrPath | None = None
) -> Scenario:
    """The cluster as given, in which Kueue judges each waiting workload on its own."""
    return scenario_of(Given.read(sources, progress, queues))


def scenario_of(
    given: Given, manner: "Manner" = "alone", retried: frozenset["Setback"] = frozenset()
) -> Scenario:
    change, drain, add_nodes, like = given.change, given.drain, given.add_nodes, given.like
    queues, warnings = _queue_file(change)
    inventory = given.inventory.overlaid(change.objects if change else ())
    history, loaded = usage_history(inventory), manifests.Manifests(inventory)
    nodes = {node.name: node for node in loaded.nodes}
    added = clones(nodes, add_nodes, like)
    if racks := NewRacks.among(loaded.nodes, loaded.trees(), like) if like else None:
        added = racks.labelled(added)
    for name in drain:
        node = named_node(nodes, name, "--drain")
        nodes[name] = replace(node, cordoned=True, taints=(*dict.fromkeys((*node.taints, CORDON)),))
    all_nodes = [*nodes.values(), *added]
    pods, cluster_objects = loaded.pods(all_nodes, manner, retried), loaded.cluster_objects
    if any(isinstance(cluster_object, Slice) for cluster_object in cluster_objects):
        holders = Holders(all_nodes, cluster_objects)
        pods, cluster_objects = list(map(holders.completed, pods)), list(holders.cluster_objects())
        warnings = [*warnings, *holders.warnings()]
    scenario = Scenario(
        nodes=all_nodes,
        namespaces=loaded.namespaces,
        pods=pods,
        warnings=[
            *warnings,
            *loaded.warnings,
            *(loaded.admission.warnings if loaded.admission else ()),
        ],
        faults=loaded.faults,
        skipped=loaded.skipped,
        replaced=loaded.replaced,
        added_nodes={node.name for node in added},
        drained_nodes=set(drain),
        drained_from={},
        cluster_objects=list(cluster_objects),
        dumped_objects=cluster_objects,
        vendors=loaded.vendors,
        queues=queues or loaded.queues,
        quotas=loaded.quotas,
        objects=loaded.objects,
        admission=loaded.admission,
        history=history,
    )
    if not given.drains_by_moves:
        _evacuate(scenario)
    if leaving := {*scenario.drained_from, *(pod.uid for pod in scenario.replaced)}:
        scenario.cluster_objects = claims.after_leaving(scenario.cluster_objects, leaving)
        scenario.cluster_objects = volumes.after_leaving(
            scenario.cluster_objects, leaving, scenario.replaced
        )
    if racks and like:
        others = (each for each in scenario.cluster_objects if not isinstance(each, HyperNode))
        scenario.cluster_objects = [*others, *racks.hyper_nodes(added)]
        start_daemons(scenario.pods, added, like)
        scenario.cluster_objects += copied_objects(scenario.cluster_objects, like, added)
    scenario.warnings += caveats(scenario)
    return scenario


def _queue_file(change: "QueueChange | None") -> tuple[QueueConfig | None, Sequence[str]]:
    if change is None or change.yunikorn is None:
        return None, ()
    from berth.formats.yunikorn.reader import read_whole

    file = read_whole(change.yunikorn)
    return file.config, file.warnings


def _evacuate(scenario: Scenario) -> None:
    for index, pod in enumerate(scenario.pods):
        if pod.node and pod.node in scenario.drained_nodes and not pod.is_node_bound:
            scenario.pods[index] = replace(pod, node=None)
            scenario.drained_from[pod.uid] = pod.node
            if pod.owner is None and not pod.terminating:
                scenario.warnings.append(
                    f"Pod {pod.full_name} has no controller: a real drain deletes it for good"
                )
