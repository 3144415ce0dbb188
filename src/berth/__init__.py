"""A scheduler for GPU and HPC work that explains every decision.

What this module exports is the whole public API. It loads on first use, so importing it is free.
"""

import importlib

TYPE_CHECKING = False  # Loading `typing` would take longer than Python's own start.
if TYPE_CHECKING:
    from berth.formats.errors import InputError
    from berth.offline.explaining import explain
    from berth.offline.planning import plan
    from berth.offline.results import (
        Capacity,
        CardShare,
        Change,
        ClaimedDevice,
        Compaction,
        ExplainedPod,
        Explanation,
        FixKind,
        FlavorQuota,
        GpuModel,
        Headroom,
        MigInstance,
        Move,
        NearestMiss,
        Plan,
        PlannedGang,
        PlannedPod,
        PlannedWorkload,
        Queue,
        Reason,
        Shortfall,
        Skipped,
        Start,
        Stats,
        Volume,
    )

__all__ = [
    "Capacity",
    "CardShare",
    "Change",
    "ClaimedDevice",
    "Compaction",
    "ExplainedPod",
    "Explanation",
    "FixKind",
    "FlavorQuota",
    "GpuModel",
    "Headroom",
    "InputError",
    "MigInstance",
    "Move",
    "NearestMiss",
    "Plan",
    "PlannedGang",
    "PlannedPod",
    "PlannedWorkload",
    "Queue",
    "Reason",
    "Shortfall",
    "Skipped",
    "Start",
    "Stats",
    "Volume",
    "explain",
    "plan",
]

_HOMES = {
    "InputError": "berth.formats.errors",
    "explain": "berth.offline.explaining",
    "plan": "berth.offline.planning",
}

if not TYPE_CHECKING:  # type checkers would take this to mean that every name exists

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'berth' has no attribute {name!r}")
        return getattr(importlib.import_module(_HOMES.get(name, "berth.offline.results")), name)


def __dir__() -> list[str]:
    return __all__
