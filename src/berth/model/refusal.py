"""Why not, as values. Every command, pod condition and event renders these."""

from enum import StrEnum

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
    """A refusal, and how many nodes it rules out that no other reason counts."""

    refusal: Refusal
    nodes: int = 0

    def __str__(self) -> str:
        if not self.nodes:
            return self.refusal.message
        return f"{counted(self.nodes, 'node')}: {self.refusal.message}"


class FixKind(StrEnum):
    """The cheapest first. A fix of several steps is of the kind of its dearest."""

    UNCORDON = "uncordon"
    WAIT = "wait"
    MOVE = "move"
    RAISE = "raise"
    ADD = "add"
    LESS = "less"
    RELAX = "relax"


class Shortfall(Value, frozen=True):
    """What a job lacks, and one change after which a trial has placed the whole job."""

    code: str
    message: str
    fix: str = ""
    blockers: tuple[str, ...] = ()
    """The pods in its way, as `namespace/name`. To wait or to move, these are all that must go."""
    kind: FixKind | None = None
    hint: str = ""
    """Where no fix was found: what to look into. No trial has confirmed it."""


class NearestMiss(Value, frozen=True):
    """A job's fixes, the cheapest first. Without any: all that the nearest node lacks."""

    node: str | None
    """That of the first shortfall. None if it is not a node that refuses, but a quota."""
    shortfalls: tuple[Shortfall, ...]
    tried: bool = False
    """Whether fixes were sought."""


NOT_MODELLED = "NotModelled"


def not_modelled(constraint: str) -> Refusal:
    return Refusal(NOT_MODELLED, f"Berth cannot judge {constraint}")
