"""What a `PodScheduled` condition says: a reason, then prose, a start estimate and the codes.

Whether a condition is still true is told from its estimate and codes alone. So its figures may be
old, and a new leader, which remembers nothing, repeats nothing.
"""

from berth.engine.api import NO_NODES
from berth.formats.kubernetes import schema
from berth.model.refusal import Reason

_LONGEST_PROSE = 600
_STARTS = ". Starts: "

Reasons = tuple[Reason, ...]


def condition_reason(reasons: Reasons) -> str:
    """Autoscalers add nodes for `Unschedulable`, so it is only for pods that nodes refused."""
    if any(reason.nodes or reason.refusal == NO_NODES for reason in reasons):
        return "Unschedulable"
    return min(reason.refusal.code for reason in reasons)


def condition_message(reasons: Reasons, start: str = "") -> str:
    return clipped("; ".join(map(str, reasons)), _LONGEST_PROSE) + _ending(reasons, start)


def _ending(reasons: Reasons, start: str) -> str:
    return f"{_STARTS if start else ''}{start} {_codes(reasons)}"


def _codes(reasons: Reasons) -> str:
    return f"[{', '.join(sorted({reason.refusal.code for reason in reasons}))}]"


def says(condition: schema.Condition | None, reasons: Reasons, start: str = "") -> bool:
    return (
        condition is not None
        and condition.status == "False"
        and condition.reason == condition_reason(reasons)
        and (condition.message or "").endswith(_ending(reasons, start))
        and (_STARTS in (condition.message or "")) == bool(start)
    )


def clipped(text: str, size: int) -> str:
    """At most `size` bytes of it."""
    encoded = text.encode()
    return text if len(encoded) <= size else encoded[: size - 3].decode(errors="ignore") + "..."
