"""Gangs, whichever convention declared them, and the classes and budgets that rule evictions."""

from typing import Literal

from berth.model.claims import PodClaim
from berth.model.demand import Demand
from berth.model.dialects import QueueRef
from berth.model.frozen import EMPTY, FrozenMap, Value
from berth.model.objects import Named, Namespaced
from berth.model.selectors import EVERYTHING, Selector
from berth.model.topology import Constraints, Subgroups

GangKey = tuple[str, str]
"""A namespace, and a name that no other gang of any convention has in it."""

Disruption = Literal["Single", "Minimum", "All"]
"""What an eviction takes of a gang: any one pod; one above its minimum, or else all; or all."""

MOST_PLACEHOLDERS = 20_000
"""In one gang. A pod's annotation can ask for them, so they need a bound."""


class Role(Value, frozen=True):
    """One kind of member of a gang, and how many of it are needed."""

    name: str
    minimum: int
    template: Demand | None = None
    """If given, room is held for the members that do not exist yet."""
    topology: Constraints = ()
    """For those members."""
    details: tuple[Value, ...] = ()
    """For those members too, as `Pod.details`."""


class Gang(Namespaced, frozen=True):
    """Pods of which a minimum must start together."""

    minimum: int
    """Members of any role. Each role's own minimum must be met as well."""
    roles: tuple[Role, ...] = ()
    style: Literal["Strict", "Soft", "Hard"] = "Strict"
    """At its timeout a Soft gang dissolves and a Hard one fails. A Strict one waits for ever."""
    timeout: float = 900.0
    """Seconds to get room for its minimum, from admission; also to be whole again later."""
    queue: str = ""
    """Stands in for the provided queue of members that name none."""
    succeeded: int = 0
    """Members known to have finished well. They still count toward the minimum."""
    unmodelled: tuple[str, ...] = ()
    """Fields of its pod group that would change where it goes, and that Berth cannot judge."""
    priority: int | None = None
    """It takes the place of its members' own."""
    priority_class: str = ""
    """Stands in for a `priority` that is not stated."""
    preempts: bool = True
    protected: bool = False
    disruption: Disruption = "Minimum"
    claims: tuple[PodClaim, ...] = ()
    """Those that are made from a template once, for all members."""
    named: QueueRef | None = None
    """It takes the place of its members' own."""
    settles: tuple[str, ...] = ()
    """The beginnings of its members' `unmodelled` that it has taken over, and models."""
    node_selector: Selector = EVERYTHING
    preemption_delay: float = 0.0
    """Seconds for which it must have waited before it evicts."""
    ahead: bool = False
    """Its room is asked for before its members exist, and is kept while it has none."""
    topology: Constraints = ()
    """For all its members, before their own."""
    role_topology: FrozenMap[Constraints] = EMPTY
    """For those of each role."""
    subgroups: tuple[Subgroups, ...] = ()
    """A member is in the first that it matches."""
    survives_short_role: bool = False
    """Once it runs, it is not evicted whole for one role's minimum, only for the total."""


class ReservationNote(Value, frozen=True):
    """What a gang holds for members that do not exist yet. Noted on a pod, it outlives Berth."""

    deadline: float
    places: tuple[tuple[str, str, int], ...] = ()
    """A role, a node, and how many."""


class Membership(Value, frozen=True):
    """A pod's gang, and its role in that."""

    gang: str
    role: str = ""
    topology: Constraints = ()
    declared: Gang | None = None
    """The gang, where the pod itself describes it. Otherwise the pod waits for the object."""
    noted: ReservationNote | None = None
    optional: bool = False
    """No object will come: unless a member has declared the gang, the pod is scheduled alone."""
    rank: int | None = None
    """Its index among the members of its role. Consecutive ones are placed side by side."""


class PriorityClass(Named, frozen=True):
    """A named priority, and whether its pods evict or are spared."""

    value: int
    preempts: bool = True
    spared: bool = False
    protected: bool = False


SYSTEM_CLASSES = {
    name: PriorityClass(name, value)
    for name, value in (
        ("system-cluster-critical", 2_000_000_000),
        ("system-node-critical", 2_000_001_000),
    )
}
"""Every cluster has these."""


class Budget(Namespaced, frozen=True):
    """A PodDisruptionBudget."""

    selector: Selector
    allowed: int
    """How many of the selected pods may be evicted now."""
    version: str = ""
    """Changes with every write, so that an equal allowance given anew is seen as new."""
