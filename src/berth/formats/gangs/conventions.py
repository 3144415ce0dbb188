"""A gang's name, by the system that declared it, and the note by which its room is kept."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Annotated, Literal

import msgspec

from berth.model.gangs import MOST_PLACEHOLDERS, ReservationNote

RESERVATION = "berth/reservation"
CHECKED_WORKLOAD, CHECKED_POD_SET, CHECKED_LEVELS = (
    "berth/workload",
    "berth/pod-set",
    "berth/topology-levels",
)
"""Kueue puts these on the pods of a workload for which Berth's admission check holds room."""


class Convention(StrEnum):
    """The systems whose labels or objects can declare a gang.

    A gang's name starts with its convention, so that no two in a namespace can collide.
    """

    VOLCANO = "volcano"
    COSCHEDULING = "coscheduling"
    KOORDINATOR = "koordinator"
    KAI = "kai"
    KUBERNETES = "podgroup"
    WORKLOAD = "workload"
    """Kubernetes 1.35: a Workload, one of its groups, and perhaps a replica key."""
    APPLICATION = "application"
    """YuniKorn's task groups."""
    KUEUE = "kueue"
    OWNER = "owner"
    """All pods of one workload: its kind and its name."""
    SIBLINGS = "siblings"
    """The same, where they share a domain but start one by one."""

    def gang(self, *names: str) -> str:
        return "/".join((self, *names))


POD_GROUP_APIS = {
    Convention.VOLCANO: "scheduling.volcano.sh",
    Convention.COSCHEDULING: "scheduling.x-k8s.io",
    Convention.KOORDINATOR: "scheduling.sigs.k8s.io",
    Convention.KAI: "scheduling.run.ai",
    Convention.KUBERNETES: "scheduling.k8s.io",
}
MAY_LACK_STATUS = POD_GROUP_APIS[Convention.VOLCANO], POD_GROUP_APIS[Convention.KOORDINATOR]
"""Koordinator's CRD, and Volcano's older ones, have no status subresource."""


def pod_group_of(gang: str) -> tuple[str, str] | None:
    """The API group and name of the gang's PodGroup, if its convention has one."""
    convention, _, name = gang.partition("/")
    return next(((api, name) for each, api in POD_GROUP_APIS.items() if each == convention), None)


def pattern_of(gang: str) -> str | None:
    """For one replica of a Workload's group: the gang whose object describes every replica."""
    convention, *names = gang.split("/")
    if convention == Convention.WORKLOAD and len(names) == 3:
        return Convention.WORKLOAD.gang(*names[:2])
    return None


def checked_role(pod_set: str, domain: Iterable[str]) -> str:
    """`domain` has a value for each level, if Kueue has chosen one."""
    return "/".join((pod_set, *domain))


def volcano_queue(name: str | None) -> str:
    """Volcano stores `default` where nobody wrote a queue, so that is no user's choice."""
    return "" if name in (None, "default") else name or ""


class _Note(msgspec.Struct):
    """The note on a pod that says what its gang holds for members that do not exist yet.

        berth/reservation: {"version":1,"deadline":1767225600.0,"seats":[["executor","node-1",4]]}

    Whoever can edit the pod can write one, so a note is only ever a hint.
    """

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
