"""Room that is kept for one job."""

import enum
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

from berth.engine.cache import Assignment
from berth.engine.room.timeline import UNKNOWN
from berth.model.pod import Pod, role_of


class Kind(enum.Enum):
    """What room is kept for: a preemptor, a job that backfill protects, or absent members."""

    NOMINATION = enum.auto()
    """For a preemptor, while its victims leave. It counts toward quota."""
    BACKFILL = enum.auto()
    """For a blocked job, until enough pods have ended. It counts toward no quota."""
    PLACEHOLDERS = enum.auto()
    """For a gang's absent members. The room is free now, so it is simply taken."""


@dataclass(slots=True, eq=False)
class Reservation:
    """Places for a job's pods, which will fit once the pods that it waits on have gone."""

    kind: Kind
    owner: Hashable
    """A pod's UID, or a gang's key."""
    leader: Pod | None = None
    """The pod whose cycle it was, and whose priority counts."""
    waits_on: set[str] = field(default_factory=set)
    yields: bool = False
    """Whether a pod of higher priority may take the room."""
    start: float = UNKNOWN
    after: Pod | None = None
    """The last of the pods that must end."""
    is_for_moved: bool = False
    """It is for the replacements of pods that were moved."""
    places: dict[str, Assignment] = field(default_factory=dict)
    """By UID. `nodes` and `roles` have the same, by node and by role."""
    nodes: dict[str, dict[str, Assignment]] = field(default_factory=dict)
    roles: dict[str, dict[str, Assignment]] = field(default_factory=dict)

    def add(self, places: Iterable[Assignment]) -> "Reservation":
        for place in places:
            self.places[place.pod.uid] = place
            self.nodes.setdefault(place.node, {})[place.pod.uid] = place
            self.roles.setdefault(role_of(place.pod), {})[place.pod.uid] = place
        return self

    def discard(self, uid: str) -> None:
        place = self.places.pop(uid)
        for index, key in ((self.nodes, place.node), (self.roles, role_of(place.pod))):
            del index[key][uid]
            if not index[key]:
                del index[key]
