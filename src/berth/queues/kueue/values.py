"""Kueue's objects as values. Amounts are in the model's units, and keep their zeros."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from berth.model.demand import NodeAffinity, Toleration
from berth.model.frozen import EMPTY, FrozenMap, Value
from berth.model.node import Taint
from berth.model.refusal import Refusal
from berth.model.resources import Resources
from berth.model.selectors import NOTHING, Labels, Selector
from berth.model.topology import PodSetTopology

CAPACITY_CONTROLLER = "berth/capacity"
"""The `controllerName` of Berth's own check, which passes if the whole workload can be placed."""

StopPolicy = Literal["None", "Hold", "HoldAndDrain"]
PreemptionPolicy = Literal["Never", "LowerPriority", "LowerOrNewerEqualPriority", "Any"]
Strategy = Literal["LessThanOrEqualToFinalShare", "LessThanInitialShare"]
Setback = tuple[int, str]
"""A workload's number, and a flavor whose topology has no room for it. Without a flavor, it has
failed Berth's own check."""


class Flavor(Value, frozen=True):
    """A ResourceFlavor: one kind of node."""

    name: str
    labels: Labels = EMPTY
    taints: tuple[Taint, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    topology: str = ""
    levels: tuple[str, ...] = ()
    """Those of that Topology, if it is at hand."""


class Quota(Value, frozen=True):
    """What a ClusterQueue or a cohort has of one resource in one flavor. None is no limit."""

    flavor: str
    resource: str
    nominal: int
    borrowing_limit: int | None = None
    lending_limit: int | None = None


class ResourceGroup(Value, frozen=True):
    """Resources that a pod set takes from one flavor, and the flavors in the order of trying."""

    resources: tuple[str, ...]
    flavors: tuple[str, ...]


class Cohort(Value, frozen=True):
    """ClusterQueues and other cohorts that lend to each other."""

    name: str
    parent: str = ""
    quotas: tuple[Quota, ...] = ()
    """Beside those of its members."""
    weight: float = 1.0
    fault: str = ""
    """Why Kueue would not accept it."""


class Fungibility(Value, frozen=True):
    """When the search for a flavor may stop, and which of two is better if it does not."""

    stops_at_borrowing: bool = True
    stops_at_preemption: bool = False
    avoids_borrowing: bool = False


class Preemption(Value, frozen=True):
    """Whom a ClusterQueue's workloads may evict."""

    within_queue: PreemptionPolicy = "Never"
    within_cohort: PreemptionPolicy = "Never"
    while_borrowing: bool = False
    most_priority_while_borrowing: int | None = None


class CheckRule(Value, frozen=True):
    """An admission check of a ClusterQueue."""

    name: str
    flavors: tuple[str, ...] = ()
    """Empty for all."""


class ClusterQueue(Value, frozen=True):
    """A pool of quota, and the rules by which workloads get it."""

    name: str
    parent: str = ""
    """Its cohort."""
    quotas: tuple[Quota, ...] = ()
    weight: float = 1.0
    fault: str = ""
    """Why Kueue would not accept it."""
    groups: tuple[ResourceGroup, ...] = ()
    namespaces: Selector = NOTHING
    is_strict: bool = False
    """StrictFIFO: nothing passes its first workload."""
    stop: StopPolicy = "None"
    fungibility: Fungibility = Fungibility()
    preemption: Preemption = Preemption()
    checks: tuple[CheckRule, ...] = ()
    inactive: str = ""
    """Why it admits nothing, apart from a fault or a stop: a clause that follows its name."""
    orders_by_usage: bool = False
    """Admission fair sharing: the past usage of its LocalQueues comes before priority."""
    unmodelled: str = ""
    """What Berth cannot judge of it, as a noun phrase."""
    reported: tuple[tuple[str, str, int], ...] = ()
    """Flavor, resource and amount: what workloads hold that are not at hand."""


class LocalQueue(Value, frozen=True):
    """The way from a namespace into a ClusterQueue."""

    namespace: str
    name: str
    cluster_queue: str
    stop: StopPolicy = "None"
    fault: str = ""
    weight: float = 1.0
    consumed: FrozenMap[float] = EMPTY
    """Its decayed mean usage, as Kueue has noted it: in cores, bytes or units."""


class UsageOrder(Value, frozen=True):
    """The Configuration's `admissionFairSharing`."""

    weights: FrozenMap[float] = EMPTY
    """A resource that is not listed weighs 1."""
    penalty: float = 0.0
    """The part of its requests that an admission adds to the usage at once."""

    def weighed(self, amounts: Mapping[str, float], queue: LocalQueue) -> float:
        total = sum(self.weights.get(name, 1) * amount for name, amount in sorted(amounts.items()))
        return total / queue.weight if queue.weight else math.inf


@dataclass(frozen=True)
class Setup:
    """All that an administrator has given Kueue, each by its name."""

    cluster_queues: dict[str, ClusterQueue] = field(default_factory=dict)
    cohorts: dict[str, Cohort] = field(default_factory=dict)
    """Those that are declared. Any other that is named exists too."""
    flavors: dict[str, Flavor] = field(default_factory=dict)
    local_queues: dict[tuple[str, str], LocalQueue] = field(default_factory=dict)
    check_controllers: dict[str, str] = field(default_factory=dict)
    namespaces: dict[str, Labels] = field(default_factory=dict)
    strategies: tuple[Strategy, ...] = ()
    """Empty without fair sharing."""
    usage_order: UsageOrder | None = None
    """None also if the Configuration is not at hand."""
    ignores_undeclared: bool = False
    """A resource that a ClusterQueue does not cover is free, rather than forbidden."""


class PodSet(Value, frozen=True):
    """A workload's pods that come from one template."""

    name: str
    count: int
    requests: Resources
    """Of one pod, as Kueue counts them."""
    min_count: int | None = None
    node_affinity: NodeAffinity | None = None
    tolerations: tuple[Toleration, ...] = ()
    topology: PodSetTopology | None = None
    crowded: tuple[str, ...] = ()
    """The flavors in whose topology it has been found to have no room."""
    fault: str = ""
    """Why Kueue finds its resources invalid. It still queues, and so blocks a strict queue."""


class PodSetAssignment(Value, frozen=True):
    """What a pod set was given."""

    name: str
    count: int
    flavors: FrozenMap[str]
    """By resource."""
    usage: Resources
    """Of all its pods."""


class Reservation(Value, frozen=True):
    """The quota that a workload holds."""

    cluster_queue: str
    pod_sets: tuple[PodSetAssignment, ...]
    time: float = math.inf
    is_admitted: bool = False
    """It has passed its checks, so its pods may run."""
    passed: tuple[str, ...] = ()
    """The checks that are ready."""


class Workload(Value, frozen=True):
    """Pods that Kueue admits, and evicts, together."""

    namespace: str
    name: str
    queue: str
    """Its LocalQueue."""
    pod_sets: tuple[PodSet, ...]
    priority: int = 0
    created: float = math.inf
    """The time by which it queues. One without is younger than all that have one."""
    position: int = 0
    """Input order, which stands in for age among those without a time; 0 for the others."""
    uid: str = ""
    reservation: Reservation | None = None
    obstacle: Refusal | None = None
    """Why it does not queue."""
    is_leaving: bool = False
    """It has been evicted or deactivated, and has yet to give its quota back."""
    requeues: bool = True
    """False for pods that nothing makes again once they are evicted."""

    @property
    def full_name(self) -> str:
        return f"{self.namespace}/{self.name}"
