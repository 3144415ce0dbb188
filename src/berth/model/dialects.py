"""The queues of Volcano, KAI and ElasticQuota, which are objects in the cluster, in one shape."""

import math
from enum import StrEnum
from typing import Literal

from berth.model.frozen import EMPTY, FrozenMap, Value
from berth.model.objects import ClusterObject
from berth.model.resources import MAX_AMOUNT, ON_NODES, Resources
from berth.model.selectors import Selector
from berth.model.usage import GpuBudget

NODE_POOL = "kai.scheduler/node-pool"
NODE_GROUP = "volcano.sh/nodegroup-name"


class Dialect(StrEnum):
    """A queue system. Its value is the path of the root of its queues."""

    VOLCANO = "volcano"
    KAI = "kai"
    ELASTIC_QUOTA = "elasticquota"
    KOORDINATOR = "koordinator"

    @property
    def noun(self) -> str:
        """What its users call one of its queues."""
        return {self.VOLCANO: "Volcano queue", self.KAI: "KAI queue"}.get(self, "ElasticQuota")


BOUND_WORDS: dict[str, dict[str, str]] = {
    Dialect.VOLCANO: {"owed": "deserved", "max": "capability"},
    Dialect.KAI: {"guaranteed": "quota", "owed": "fair share", "max": "limit"},
    Dialect.ELASTIC_QUOTA: {"guaranteed": "min", "max": "max"},
    Dialect.KOORDINATOR: {"guaranteed": "min", "owed": "runtime", "max": "max"},
}
"""What each dialect calls the bounds that it has, by their fields in a queue's result."""


class NodeLimit(Value, frozen=True):
    """The most that a queue may use of one resource on some nodes."""

    resource: str
    nodes: Selector
    amount: int = MAX_AMOUNT
    """With none, the use is only counted."""

    @property
    def name(self) -> str:
        return f"{self.resource}{ON_NODES}{self.nodes}"


class QueueRef(Value, frozen=True):
    """The queue that a pod or a pod group names."""

    dialect: Dialect
    name: str = ""
    """Empty for the dialect's default."""
    preemptible: bool | None = None
    """None if it does not say."""


class DialectObject(ClusterObject, frozen=True):
    """An object that shapes a dialect's queues."""

    dialect: Dialect


class QueueObject(DialectObject, frozen=True):
    """One queue. An amount that is listed as 0 allows nothing; what is unlisted has no bound."""

    name: str
    namespace: str = ""
    parent: str = ""
    created: float = math.inf
    entitlement: Resources = EMPTY
    """Volcano's `deserved`, KAI's `quota`, an ElasticQuota's `min`."""
    ceiling: Resources = EMPTY
    """Volcano's `capability`, KAI's `limit`, an ElasticQuota's `max`."""
    withheld: Resources = EMPTY
    """Lent to nobody, even when idle: Volcano's `guarantee`, or a `min` that Koordinator keeps."""
    weight: float = 1
    weights: FrozenMap[float] = EMPTY
    """By resource, in place of `weight`."""
    priority: int = 0
    reclaimable: bool = True
    state: str = ""
    """Set only if it takes no work."""
    namespaces: tuple[str, ...] = ()
    """Their pods enter it without naming it."""
    total: Resources = EMPTY
    """What it divides, if it heads a tree with nodes of its own."""
    node_pool: str = ""
    """KAI's queues of one pool divide that pool's nodes, and use no others."""
    node_groups: tuple[str, ...] | None = None
    """Those of Volcano's that it may use, if it says."""
    node_limits: tuple[NodeLimit, ...] = ()
    preempt_min_runtime: float | None = None
    reclaim_min_runtime: float | None = None
    movable: bool = False
    budgets: tuple[GpuBudget, ...] = ()
    spent_stops: bool = True
    unmodelled: tuple[str, ...] = ()
    fault: str = ""
    """Why it cannot be used."""

    @property
    def key(self) -> tuple[Dialect, str, str]:
        return self.dialect, self.namespace, self.name


class KaiUsageSettings(DialectObject, frozen=True):
    """A SchedulingShard's time-based fair share. Times are in seconds."""

    name: str
    node_pool: str
    k_value: float
    window: float
    half_life: float = 0.0
    """0 for no decay."""
    first_window: float | None = None
    """When the first of its tumbling windows began. None if the window slides."""

    @property
    def key(self) -> str:
        return self.name

    def window_start(self, now: float) -> float:
        if self.first_window is None:
            return now - self.window
        return now - max(now - self.first_window, 0) % self.window


class VolcanoSettings(DialectObject, frozen=True):
    """What the scheduler's ConfigMap comes to. The defaults are those of Volcano's chart."""

    dialect: Dialect = Dialect.VOLCANO
    plugin: str = "proportion"
    """Or `capacity`, or empty if queues bound nothing."""
    hierarchy: bool = False
    ancestor_reclaim_level: int = 0
    evictions: tuple[str, ...] = ()
    """Those of `reclaim` and `preempt` that are among its actions, in their order."""
    preempts_gangs: bool = True
    """False if `preempt` takes only the members above a gang's minimum."""
    node_groups: Literal["off", "strict", "lenient"] = "off"
    """If `lenient`, a queue that names no group may use the nodes that are in none."""
    inherits_node_groups: bool = False
    fault: str = ""

    @property
    def key(self) -> Dialect:
        return self.dialect
