"""Where a Workload stands with Berth's admission check, and the answers that Berth writes.

`Ready` carries all that a later leader needs, so one write makes the promise and records it:

    message:       room is reserved for 4 pods on 2 nodes: {"version":1,"deadline":...,"seats":...}
    podSetUpdates: annotations that make each pod a member of the gang that holds the room
"""

import enum
from collections.abc import Container, Mapping
from typing import Any, Literal, NamedTuple

from msgspec.structs import replace

from berth.formats.gangs.conventions import (
    CHECKED_WORKLOAD,
    read_reservation,
    write_reservation,
)
from berth.formats.kueue.check_shapes import CheckState, PodSetUpdate, Workload
from berth.model.gangs import ReservationNote
from berth.model.words import counted

_LONGEST_NOTE = 30_000
"""A message may have 32,768 bytes. Room for the members that are left out is found anew."""


class Step(enum.Enum):
    """What the check has to do for a Workload."""

    NOTHING = enum.auto()
    """It has ended, is deactivated, or does not have the check."""
    LATER = enum.auto()
    """It has no quota, is being evicted, or awaits another check. Berth's goes last."""
    ANSWER = enum.auto()
    KEEP = enum.auto()
    """It has passed."""


class Answer(NamedTuple):
    """A state for Berth's check."""

    state: Literal["Pending", "Ready", "Retry"]
    message: str
    requeue_after: int | None = None
    updates: tuple[PodSetUpdate, ...] = ()


class Promise(NamedTuple):
    """What an earlier `Ready` says."""

    attempt: str
    note: ReservationNote | None


def own_states(workload: Workload, checks: Container[str | None]) -> list[CheckState]:
    return [each for each in workload.status.admission_checks or () if each.name in checks]


def is_being_evicted(workload: Workload) -> bool:
    """It still has its quota, and may still have pods."""
    status = workload.status
    if status.admission is None or status.condition("Finished"):
        return False
    has_failed = any(it.state in ("Retry", "Rejected") for it in status.admission_checks or ())
    return has_failed or workload.spec.active is False or status.condition("Evicted") is not None


def next_step(workload: Workload, checks: Container[str]) -> Step:
    status, own = workload.status, own_states(workload, checks)
    if not own or status.condition("Finished") or workload.spec.active is False:
        return Step.NOTHING
    if status.admission is None or is_being_evicted(workload):
        return Step.LATER
    if all(each.state == "Ready" for each in own):
        return Step.KEEP
    states = status.admission_checks or ()
    is_last = all(each.state == "Ready" or each.name in checks for each in states)
    return Step.ANSWER if is_last else Step.LATER


def promise_of(workload: Workload, checks: Container[str]) -> Promise | None:
    """None if nothing was reserved."""
    for state in own_states(workload, checks):
        for update in (state.state == "Ready" and state.pod_set_updates) or ():
            if attempt := (update.annotations or {}).get(CHECKED_WORKLOAD):
                _, brace, rest = (state.message or "").partition("{")
                return Promise(attempt, read_reservation(brace + rest))
    return None


def reserved(note: ReservationNote, annotations: Mapping[str, Mapping[str, str]]) -> Answer:
    """`annotations` are by pod set."""
    pods = counted(sum(count for _, _, count in note.places), "pod")
    nodes = counted(len({node for _, node, _ in note.places}), "node")
    while len(text := write_reservation(note)) > _LONGEST_NOTE:
        note = replace(note, places=note.places[: len(note.places) * 3 // 4])
    updates = tuple(PodSetUpdate(name, annotations=dict(it)) for name, it in annotations.items())
    return Answer("Ready", f"room is reserved for {pods} on {nodes}: {text}", updates=updates)


def unreserved(cause: str) -> Answer:
    return Answer("Ready", f"nothing is reserved, as {cause}")


def patch_for(
    workload: Workload, checks: Container[str], answer: Answer, now: str
) -> list[dict[str, Any]]:
    """A JSON patch, which leaves other checks alone. Empty if the Workload says so already."""
    changes: list[tuple[str, object]] = []
    for at, state in enumerate(workload.status.admission_checks or ()):
        is_said = state.state == answer.state and (
            answer.state != "Pending" or state.message == answer.message
        )
        if state.name in checks and not is_said:
            fields = {
                "name": state.name,
                "state": answer.state,
                "message": answer.message,
                "lastTransitionTime": now,
                "retryCount": state.retry_count,
                "requeueAfterSeconds": answer.requeue_after,
                "podSetUpdates": answer.updates or None,
            }
            stated = {key: value for key, value in fields.items() if value is not None}
            changes.append((f"/status/admissionChecks/{at}", stated))
    if changes:
        changes.append(("/metadata/resourceVersion", workload.metadata.resource_version))
    return [{"op": "replace", "path": path, "value": value} for path, value in changes]
