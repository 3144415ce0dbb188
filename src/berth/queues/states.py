"""The life of an application and of a task, each as one table. Names are YuniKorn's."""

from collections.abc import Mapping
from enum import StrEnum
from typing import TypeVar


class ApplicationState(StrEnum):
    """Where an application is in its life."""

    NEW = "New"
    ACCEPTED = "Accepted"
    REJECTED = "Rejected"
    RUNNING = "Running"
    RESUMING = "Resuming"
    """A Soft gang has timed out, and its pods go one by one."""
    COMPLETING = "Completing"
    COMPLETED = "Completed"
    FAILING = "Failing"
    FAILED = "Failed"
    EXPIRED = "Expired"


class Stage(StrEnum):
    """Where a pod is on its way to being bound. Scripts read the values at `/waiting`."""

    NEW = "New"
    """It has neither room nor a place in line, as while its application is not accepted yet."""
    BLOCKED = "Blocked"
    """No node could help: it has a gate, or was rejected."""
    WAITING = "Waiting"
    ASSUMED = "Promised"
    """It holds room, but nothing was sent, so the decision can be taken back."""
    BINDING = "Binding"
    BOUND = "Bound"
    ENDED = "Ended"


_A, _T = ApplicationState, Stage

APPLICATION_MOVES: Mapping[ApplicationState, set[ApplicationState]] = {
    _A.NEW: {_A.ACCEPTED, _A.REJECTED, _A.EXPIRED},
    _A.ACCEPTED: {_A.RUNNING, _A.RESUMING, _A.COMPLETING, _A.FAILING},
    _A.REJECTED: {_A.NEW, _A.EXPIRED},
    _A.RUNNING: {_A.COMPLETING, _A.FAILING},
    _A.RESUMING: {_A.ACCEPTED},
    _A.COMPLETING: {_A.RUNNING, _A.COMPLETED},
    _A.COMPLETED: {_A.EXPIRED},
    _A.FAILING: {_A.FAILED},
    _A.FAILED: {_A.EXPIRED},
    _A.EXPIRED: set(),
}

# Any pod may be deleted, or bound by somebody else.
TASK_MOVES: Mapping[Stage, set[Stage]] = {
    _T.NEW: {_T.BLOCKED, _T.WAITING, _T.BOUND, _T.ENDED},
    _T.BLOCKED: {_T.NEW},
    _T.WAITING: {_T.ASSUMED, _T.NEW},
    _T.ASSUMED: {_T.BINDING, _T.BOUND, _T.NEW},
    _T.BINDING: {_T.BOUND, _T.NEW},
    _T.BOUND: set(),
    _T.ENDED: set(),
}

S = TypeVar("S", ApplicationState, Stage)


def moved(table: Mapping[S, set[S]], old: S, new: S) -> S:
    assert new in table[old], f"no way from {old} to {new}"
    return new
