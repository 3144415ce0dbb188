"""What `/waiting` answers."""

from berth.model.answers import Reason, Result


class UnboundPod(Result, frozen=True):
    """One of Berth's pods that is not bound, and why."""

    namespace: str
    name: str
    state: str
    reasons: tuple[Reason, ...]


class Waiting(Result, frozen=True):
    """The leader, and its unbound pods."""

    leader: str | None
    pods: list[UnboundPod] | None
    """In scheduling order. A standby does not know them."""
