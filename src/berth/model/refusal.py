"""Why not, as values. Every command, pod condition and event renders these."""

from berth.model.frozen import Value
from berth.model.words import counted


class Refusal(Value, frozen=True):
    """One cause for which a pod cannot be placed, with its reason code."""

    code: str
    """Stable, and kubelet's own where it has one."""
    message: str
    """A lower-case clause with the figures. It names no other pod, so it is safe on a pod."""
    curable: bool = False
    """Whether freeing room could cure it."""
    final: bool = False
    """The pod will never be accepted as written."""


class Reason(Value, frozen=True):
    """A refusal, and how many nodes it rules out: none, if it is about the pod itself."""

    refusal: Refusal
    nodes: int = 0

    def __str__(self) -> str:
        if not self.nodes:
            return self.refusal.message
        return f"{counted(self.nodes, 'node')}: {self.refusal.message}"


class Shortfall(Value, frozen=True):
    """What one node lacks under one rule, and what would mend that."""

    code: str
    message: str
    fix: str
    blockers: tuple[str, ...]
    """The pods whose leaving would mend it, as `namespace/name`."""


class NearestMiss(Value, frozen=True):
    """The node that comes closest to fitting, and all that it lacks."""

    node: str | None
    """None if it is not one node that refuses, but a quota or a topology."""
    shortfalls: tuple[Shortfall, ...]


NOT_MODELLED = "NotModelled"


def not_modelled(constraint: str) -> Refusal:
    return Refusal(NOT_MODELLED, f"Berth cannot judge {constraint}")
