"""All that the rest of Berth may import of the engine: events, decisions and read-only queries."""

from berth.engine.backfill import RESERVE_AFTER
from berth.engine.backfill.lookahead import Estimate
from berth.engine.cache import Assignment, Cache
from berth.engine.core import Engine
from berth.engine.diagnosis import NO_NODES, Diagnosis
from berth.engine.gangs.lifecycle import Gangs
from berth.engine.messages import (
    BindFailed,
    BindStarting,
    Decision,
    Event,
    Evict,
    EvictionFailed,
    GangChanged,
    NamespaceGone,
    NamespaceSeen,
    NodeGone,
    NodeSeen,
    Nominated,
    Notice,
    ObjectGone,
    ObjectSeen,
    Placed,
    PodGone,
    PodSeen,
    PreemptionMode,
    QueuesSeen,
    Reexplained,
    Refused,
    RoomAsked,
    Solve,
    Solved,
    Terminate,
    UsageSeen,
    Withdrawn,
)
from berth.engine.moves import MIN_RUN_TIME, NO_COMPACTION, CompactionMode, CompactionSettings
from berth.engine.moves.movable import replacement_of
from berth.engine.moves.search import Proposal
from berth.engine.preemption.evictions import WOULD_PREEMPT
from berth.engine.queries.advice import JobExplainer
from berth.engine.queries.compaction import proposals
from berth.engine.queries.estimates import MOST_ESTIMATES, each_alone, in_turn, reserved_start
from berth.engine.queries.explain import Explanation
from berth.engine.queries.fixes.adviser import Adviser
from berth.engine.queries.fixes.case import TrialBudget
from berth.engine.queries.headroom import headroom
from berth.engine.queries.prospects import Prospects
from berth.engine.queries.views import (
    Demands,
    PodView,
    QueueView,
    add_demands,
    nonzero,
    pod_view,
    pods_of,
    queue_tree,
    shown_queues,
)
from berth.engine.room.reservation import Kind
from berth.engine.search import Search
from berth.engine.state import Task, codes
from berth.engine.trial import Trial

__all__ = [
    "MIN_RUN_TIME",
    "MOST_ESTIMATES",
    "NO_COMPACTION",
    "NO_NODES",
    "RESERVE_AFTER",
    "WOULD_PREEMPT",
    "Adviser",
    "Assignment",
    "BindFailed",
    "BindStarting",
    "Cache",
    "CompactionMode",
    "CompactionSettings",
    "Decision",
    "Demands",
    "Diagnosis",
    "Engine",
    "Estimate",
    "Event",
    "Evict",
    "EvictionFailed",
    "Explanation",
    "GangChanged",
    "Gangs",
    "JobExplainer",
    "Kind",
    "NamespaceGone",
    "NamespaceSeen",
    "NodeGone",
    "NodeSeen",
    "Nominated",
    "Notice",
    "ObjectGone",
    "ObjectSeen",
    "Placed",
    "PodGone",
    "PodSeen",
    "PodView",
    "PreemptionMode",
    "Proposal",
    "Prospects",
    "QueueView",
    "QueuesSeen",
    "Reexplained",
    "Refused",
    "RoomAsked",
    "Search",
    "Solve",
    "Solved",
    "Task",
    "Terminate",
    "Trial",
    "TrialBudget",
    "UsageSeen",
    "Withdrawn",
    "add_demands",
    "codes",
    "each_alone",
    "headroom",
    "in_turn",
    "nonzero",
    "pod_view",
    "pods_of",
    "proposals",
    "queue_tree",
    "replacement_of",
    "reserved_start",
    "shown_queues",
]
