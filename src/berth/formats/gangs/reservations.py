"""The note on a pod that says what its gang holds for members that do not exist yet.

    berth/reservation: {"version":1,"deadline":1767225600.0,"seats":[["executor","node-1",4]]}

Whoever can edit the pod can write one, so a note is only ever a hint.
"""

from typing import Annotated, Literal

import msgspec

from berth.model.gangs import MOST_PLACEHOLDERS, ReservationNote

RESERVATION = "berth/reservation"


class _Note(msgspec.Struct):
    version: Literal[1]
    deadline: float
    seats: tuple[tuple[str, str, Annotated[int, msgspec.Meta(gt=0)]], ...] = ()


def write_reservation(reservation: ReservationNote) -> str:
    return msgspec.json.encode(_Note(1, reservation.deadline, reservation.places)).decode()


def read_reservation(text: str) -> ReservationNote | None:
    """None for a note that is malformed, too large, or of another version."""
    try:
        note = msgspec.json.decode(text, type=_Note)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None
    if sum(count for _, _, count in note.seats) > MOST_PLACEHOLDERS:
        return None
    return ReservationNote(note.deadline, note.seats)
