"""How Berth is told to treat the pods that are its own."""

from dataclasses import dataclass

from berth.engine.api import RESERVE_AFTER, CompactionSettings, PreemptionMode
from berth.policies import PolicyName

_REPORTING = CompactionSettings("report")


@dataclass(frozen=True)
class SchedulerOptions:
    """The command-line options that shape a leader's decisions."""

    policy: PolicyName | None = None
    """None leaves it to the queue file."""
    preemption: PreemptionMode = "on"
    autoscaler: bool = False
    beside_volcano: bool = False
    reserve_after: float = RESERVE_AFTER
    compaction: CompactionSettings = _REPORTING
