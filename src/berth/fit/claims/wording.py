"""Conflicts, in words."""

from collections.abc import Sequence
from typing import assert_never

from berth.fit.claims.matching import Matching, Note
from berth.fit.claims.problem import Conflict, Impossible, Lack
from berth.model.quantities import from_millis
from berth.model.refusal import Refusal
from berth.model.words import counted

_MOST_NAMED = 4
_CODES = {
    Lack.DEVICES: "OutOfDevices",
    Lack.COUNTER: "OutOfDevices",
    Lack.CAPACITY: "OutOfDevices",
    Lack.ONE_VALUE: "DeviceConstraint",
    Lack.DISTINCT_VALUES: "DeviceConstraint",
    Lack.GROUPS: "DeviceConstraint",
    Lack.CLAIM_SIZE: "ClaimTooLarge",
    Lack.COMBINATION: "OutOfDevices",
}


def refusal(impossible: Impossible, matching: Matching, *, curable: bool) -> Refusal:
    """`curable` says that the conflicts come of what is held."""
    clauses = [_clause(it, _note(it, matching), matching, curable) for it in impossible.conflicts]
    if curable and matching.device_set.supply.withheld & ~matching.device_set.supply.in_use:
        clauses[-1] += "; partitions are withheld while a held device is no longer listed"
    return Refusal(code(impossible, matching), "; or else ".join(dict.fromkeys(clauses)), curable)


def code(impossible: Impossible, matching: Matching) -> str:
    for conflict in impossible.conflicts if matching.notes else ():
        if note := _note(conflict, matching):
            return note.code
    return _CODES[impossible.conflicts[0].lack]


def _note(conflict: Conflict, matching: Matching) -> Note | None:
    notes = [note for note in matching.notes if _concerns(conflict, note.choice)]
    note = max(notes, key=lambda note: note.decisive, default=None)
    return None if conflict.lack is Lack.CLAIM_SIZE else note


def _concerns(conflict: Conflict, choice: str) -> bool:
    return choice in conflict.requests or choice.rpartition("/")[0] in conflict.requests


def _clause(conflict: Conflict, note: Note | None, matching: Matching, held: bool) -> str:
    if note and note.decisive:
        return f"request {note.choice} needs all matching devices, but {note.message}"
    several = len(conflict.requests) > 1
    subject = _requests(conflict.requests)
    text = f"{subject} {_complaint(conflict, 'need' if several else 'needs', matching, held)}"
    if conflict.beside:
        text = (
            f"no choice of devices works: with a start made on {_requests(conflict.beside)}, {text}"
        )
    return f"{text} ({note.message})" if note else text


def _complaint(conflict: Conflict, needs: str, matching: Matching, held: bool) -> str:
    _, _, need, have, subject, _ = conflict
    devices = counted(need, "device")
    are_free = held or conflict.beside is not None
    match conflict.lack:
        case Lack.DEVICES:
            return f"{needs} {devices}; {_supply(conflict, matching, are_free)}"
        case Lack.ONE_VALUE:
            free = " free" if are_free else ""
            return f"{needs} {devices} with the same {subject}; no value has more than {have}{free}"
        case Lack.DISTINCT_VALUES:
            return f"{needs} {devices} that differ in {subject}; only {have} can"
        case Lack.GROUPS:
            return (
                f"{needs} {need} sets of devices, each with one {subject}; only {have} can be made"
            )
        case Lack.COUNTER:
            left = f"only {from_millis(have)} is left"
            return f"{needs} {from_millis(need)} of the shared counter {subject}; {left}"
        case Lack.CAPACITY:
            left = f"those that match have only {from_millis(have)} left"
            return f"{needs} {from_millis(need)} of {subject}; {left}"
        case Lack.CLAIM_SIZE:
            return f"{needs} {devices}; a claim can hold only {have}"
        case Lack.COMBINATION:
            return "cannot be met: every choice breaks a constraint, a counter or a capacity"
        case _:
            assert_never(conflict.lack)


def _supply(conflict: Conflict, matching: Matching, are_free: bool) -> str:
    have, layout = conflict.have, matching.device_set.layout
    candidates = 0
    for choices in matching.ask.requests:
        for choice in choices:
            candidates |= choice.candidates if _concerns(conflict, choice.name) else 0
    only = f"only {have:,}" if have else "none"
    matches = "match" if have > 1 else "matches"
    if candidates & (layout.shareable | sum(layout.blocks)):
        return f"those that match have room for {only}"
    if are_free and candidates:
        verb = "are" if have > 1 else "is"
        if candidates.bit_count() == 1:
            return "only 1 matches" if have else "the one that matches is taken"
        return f"{only} of the {candidates.bit_count():,} that match {verb} free"
    which = {1: "", 2: " either"}.get(len(conflict.requests), " any of them")
    return f"{only} {matches}{which}"


def _requests(names: Sequence[str]) -> str:
    if len(names) == 1:
        return f"request {names[0]}"
    if len(names) > _MOST_NAMED:
        names = [*names[: _MOST_NAMED - 1], f"{len(names) - _MOST_NAMED + 1} more"]
    return f"requests {', '.join(names[:-1])} and {names[-1]}"
