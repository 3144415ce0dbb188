"""Pods, reduced to what scheduling reads. A finished pod holds nothing and has no value here."""

import math

from msgspec.structs import replace

from berth.model.demand import Demand, NodeAffinity
from berth.model.dialects import QueueRef
from berth.model.frozen import Value
from berth.model.gangs import Membership
from berth.model.queues import NOBODY, User
from berth.model.refusal import Refusal, not_modelled
from berth.model.selectors import Selector


class Owner(Value, frozen=True):
    """The workload that a person would name: the Deployment, not its ReplicaSet."""

    kind: str
    name: str


class Submission(Value, frozen=True):
    """What a pod says of the application that it belongs to."""

    application: str = ""
    """Empty for a pod that names none."""
    queue: str = ""
    user: User = NOBODY
    named: QueueRef | None = None
    """It counts only where that dialect's queues exist."""


LONGEST_NOTICE = 300.0
_RECREATING = ("Deployment", "ReplicaSet", "ReplicationController", "StatefulSet")


class Disruption(Value, frozen=True):
    """What a running pod says about being evicted or moved."""

    allowed: bool | None = None
    """Whether it may be moved. None leaves that to its queue."""
    objects: bool = False
    """It asks not to be disrupted, or has local data. It is never moved, and is a dearer victim."""
    notice: float = 0.0
    """Seconds that it wants before an eviction."""
    checkpointed: float | None = None
    """When it last saved its work."""
    survived: bool | None = None
    """Whether its workload would go on, and make it again. None if only its kind can tell."""


USUAL_DISRUPTION = Disruption()


class Pod(Value, frozen=True):
    """A pod that waits for a node, or holds room on one."""

    uid: str
    name: str
    demand: Demand
    node: str | None = None
    """Where it is bound."""
    priority: int = 0
    created: float = math.inf
    """Unix time. A pod without one is younger than all that have one."""
    position: int = 0
    """Input order, which stands in for age among pods without a time; 0 for the others."""
    terminating: bool = False
    scheduler: str = "default-scheduler"
    owner: Owner | None = None
    """A static pod's mirror is owned by its Node."""
    obstacles: tuple[Refusal, ...] = ()
    """What stops it whatever the nodes offer: a gate, a missing class, a LimitRange."""
    unmodelled: tuple[str, ...] = ()
    """Constraints that Berth cannot judge, as noun phrases: `the inline disk "data"`."""
    warnings: tuple[str, ...] = ()
    """What it says that is ignored, such as a malformed annotation. Live, only while unbound."""
    submission: Submission = Submission()
    membership: Membership | None = None
    preempts: bool = True
    """False for `preemptionPolicy: Never`."""
    spared: bool = False
    """It asks not to be preempted, which makes it the last choice."""
    protected: bool = False
    """It is never evicted or moved."""
    nominated: str | None = None
    """The node on which an earlier run of the scheduler was making room for it."""
    details: tuple[Value, ...] = ()
    """What only one ledger reads, at most one value of each type: its claims, its shares."""
    time_limit: float | None = None
    """The most seconds that it will run."""
    started: float | None = None
    """Unix time, from which a bound pod's limit counts. Without one: since the engine saw it."""
    is_placeholder: bool = False
    """It only keeps room for a gang's member, so no kubelet will see it."""
    written: "Pod | None" = None
    """The pod as the driver gave it, where its pod group has changed it."""
    disruption: Disruption = USUAL_DISRUPTION

    @property
    def comes_back(self) -> bool | None:
        """Whether a controller makes it again after an eviction. None if that is not known."""
        if self.disruption.survived is None and self.owner and self.owner.kind in _RECREATING:
            return True
        return self.disruption.survived

    @property
    def blockers(self) -> tuple[Refusal, ...]:
        """Why no node is even tried."""
        if not self.unmodelled:
            return self.obstacles
        return (*self.obstacles, *map(not_modelled, self.unmodelled))

    @property
    def namespace(self) -> str:
        return self.demand.namespace

    @property
    def is_node_bound(self) -> bool:
        """A daemon or a static pod: it comes and goes with its node, and evicting it is futile."""
        return self.owner is not None and self.owner.kind in ("DaemonSet", "Node")

    @property
    def full_name(self) -> str:
        return f"{self.demand.namespace}/{self.name}"

    def within(self, nodes: Selector) -> "Pod":
        """Confined to these nodes, as if its own node selector said so."""
        if not nodes.requirements:
            return self
        affinity = self.demand.node_affinity or NodeAffinity()
        selector = Selector(affinity.selector.requirements + nodes.requirements)
        narrowed = replace(self.demand, node_affinity=replace(affinity, selector=selector))
        return replace(self, demand=narrowed)

    def surviving(self, survived: bool | None) -> "Pod":
        """Only for a bound pod, as any change would unsettle one that waits."""
        if survived is None or not self.node:
            return self
        return replace(self, disruption=replace(self.disruption, survived=survived))

    def asks_the_same(self, other: "Pod") -> bool:
        """Berth's own notes on a pod come back as changes, and must not unsettle a decision."""
        if self.membership and other.membership:
            noted = replace(other.membership, noted=self.membership.noted)
            other = replace(other, membership=noted)
        return self == replace(other, nominated=self.nominated, written=self.written)


def role_of(pod: Pod) -> str:
    return pod.membership.role if pod.membership else ""


def rank_of(pod: Pod) -> int | None:
    return pod.membership.rank if pod.membership else None
