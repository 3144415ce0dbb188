"""Why not, and when, as scripts read them. Every driver's JSON has these same shapes."""

from collections.abc import Iterable

import msgspec

from berth.model import refusal


class Result(msgspec.Struct, frozen=True, rename="camel", gc=False):
    """The base of results that print themselves as JSON."""

    def to_json(self) -> str:
        return msgspec.json.encode(self).decode()


class Reason(Result, frozen=True):
    """One cause of waiting, and the number of nodes that it applies to."""

    code: str
    message: str
    nodes: int
    """Each node counts once. 0 if it is about the job, or other reasons count its nodes."""


class Start(Result, frozen=True):
    """When a waiting job is expected to start."""

    time: float | None
    """Unix time, or seconds from now for input without timestamps; None if nobody knows."""
    after: str
    """The last pod that must end first, as `namespace/name`."""
    message: str


class GpuModel(Result, frozen=True):
    """Counted in cards. A share of a card counts as its part of the card's memory or cores."""

    model: str
    source: str
    """`DevicePlugin`, `HAMi` or `ResourceSlice`."""
    resource: str
    """The extended resource, or the driver."""
    gpus: int
    free: float
    usable: float
    stranded: float
    """Free, but of no use to any pod like those that run or wait."""
    causes: dict[str, float]
    """Of stranding."""


class Skipped(Result, frozen=True):
    """An object or a file of the input that a plan leaves out."""

    api_version: str
    kind: str
    namespace: str
    name: str
    code: str
    """`UnknownKind`, `Suspended` or `FileNotRead`."""
    message: str
    fails_strict: bool
    """True for a file, or a manifest of an unknown kind: either may stand for pods."""


def public_reasons(reasons: Iterable[refusal.Reason]) -> tuple[Reason, ...]:
    return tuple(Reason(each.refusal.code, each.refusal.message, each.nodes) for each in reasons)


def in_words(reasons: Iterable[Reason]) -> str:
    return "; ".join(each.message for each in reasons)
