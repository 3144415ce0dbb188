"""All that goes into the engine, and all that comes out."""

from collections.abc import Hashable
from typing import Literal, NamedTuple

from berth.fit.solver_jobs import Outcome, SolverJob
from berth.model.frozen import Value
from berth.model.gangs import Gang, ReservationNote
from berth.model.node import Namespace, Node
from berth.model.objects import Allotment, ClusterObject
from berth.model.pod import Pod
from berth.model.queues import QueueConfig
from berth.model.refusal import Reason, Refusal
from berth.model.usage import History

PreemptionMode = Literal["off", "report", "on"]


class NodeSeen(Value, frozen=True):
    """A node is new, or may have changed."""

    node: Node


class NodeGone(Value, frozen=True):
    """A node was deleted. Its pods count toward quota until they are gone too."""

    name: str


class NamespaceSeen(Value, frozen=True):
    """A namespace is new, or its labels or quota may have changed."""

    namespace: Namespace


class NamespaceGone(Value, frozen=True):
    """A namespace was deleted."""

    name: str


class ObjectSeen(Value, frozen=True):
    """An object other than a pod, node or namespace is new, or may have changed."""

    cluster_object: ClusterObject


class ObjectGone(Value, frozen=True):
    """Such an object was deleted."""

    kind: type[ClusterObject]
    key: Hashable


class PodSeen(Value, frozen=True):
    """A pod is new, or may have changed. Drivers send all bound pods, and their own unbound."""

    pod: Pod


class PodGone(Value, frozen=True):
    """A pod was deleted or has finished."""

    uid: str
    succeeded: bool = False
    ended: float | None = None
    """If that was a while ago."""


class UsageSeen(NamedTuple):
    """The stored history, which the engine adds to from now on."""

    history: History
    has_running: bool = True
    """Whether it has the use so far of the pods that still run."""


class RoomAsked(Value, frozen=True):
    """A gang that is declared `ahead` is to get its room. `GangChanged` answers, even if equal.

    It waits in line until it has the room, or is gone. Room that it loses must be asked for again.
    """

    like: Pod
    """Gives the gang, and its placeholders' priority, age and queue. With a note, the room was
    promised earlier: it is proved again before anything is placed, and keeps its deadline."""


class QueuesSeen(Value, frozen=True):
    """The queues' configuration is new, or may have changed."""

    config: QueueConfig | None
    """None if there is no queue file."""


class EvictionFailed(Value, frozen=True):
    """An `Evict` was refused. The pod is left alone for a while, and its preemptor tries again."""

    uid: str


class BindStarting(Value, frozen=True):
    """The driver is about to act on a `Placed`, and must not if the answer is `Withdrawn`.

    From here on the room stays taken until the pod is seen bound or gone, or the bind fails.
    """

    uid: str


class BindFailed(Value, frozen=True):
    """The bind is known not to have happened. The room is freed, and the pod backs off."""

    uid: str
    refusal: Refusal


class Reexplained(Value, frozen=True):
    """What `JobExplainer.current_reasons` says of a parked pod. If it is news, it is sent."""

    uid: str
    reasons: tuple[Reason, ...]


class Solved(Value, frozen=True):
    """The end of a `Solve`, with or without an answer."""

    solver_job: SolverJob
    outcome: Outcome


Event = (
    NodeSeen
    | NodeGone
    | NamespaceSeen
    | NamespaceGone
    | ObjectSeen
    | ObjectGone
    | PodSeen
    | PodGone
    | RoomAsked
    | BindStarting
    | BindFailed
    | QueuesSeen
    | EvictionFailed
    | Reexplained
    | Solved
    | UsageSeen
)


class Placed(Value, frozen=True):
    """The pod's room on this node is taken."""

    pod: Pod
    node: str
    allotments: tuple[Allotment, ...] = ()


class Withdrawn(Value, frozen=True):
    """A `Placed` that was not yet acted on no longer holds."""

    pod: Pod


class Refused(Value, frozen=True):
    """The pod waits. Sent again only when the codes of its reasons change, or its estimate."""

    pod: Pod
    reasons: tuple[Reason, ...]
    start: str = ""
    """When it will start, if that has been worked out. It names no pod of another namespace."""


class Evict(Value, frozen=True):
    """The driver is to evict this bound pod, and send `EvictionFailed` if it cannot."""

    pod: Pod
    why: Refusal
    preemptor: Pod | None = None
    """It may be a placeholder, for a member of a gang that does not exist yet."""
    to: str | None = None
    """For a move: the node on which room is kept for its replacement."""


class Notice(Value, frozen=True):
    """The driver is to tell a pod that it will be evicted, or that it no longer will."""

    pod: Pod
    why: Refusal
    evict_at: float | None


class Nominated(Value, frozen=True):
    """Room on this node is kept for the pod, or no longer. Its `nominated` should say so."""

    pod: Pod
    node: str | None


class Terminate(Value, frozen=True):
    """An unbound pod will never be placed, and is to be marked as failed."""

    pod: Pod
    why: Refusal


class GangChanged(Value, frozen=True):
    """A gang's status, for the driver to write to its pod group."""

    gang: Gang
    phase: Literal["Pending", "Admitted", "Running"]
    """Pending while quota holds it back. A gang without pods is admitted, so that it gets some."""
    bound: int
    oldest: Pod | None
    """The member that carries the reservation, and owns any stand-ins."""
    reasons: tuple[Reason, ...]
    reservation: ReservationNote | None
    missing: tuple[tuple[str, int], ...]
    """While it is short of nodes: each role's count of members that do not exist yet."""


class Solve(Value, frozen=True):
    """Call `solver_job.solve(effort)` off the event loop, and report its result as `Solved`."""

    solver_job: SolverJob
    effort: int


Decision = (
    Placed | Withdrawn | Refused | Evict | Notice | Nominated | Terminate | GangChanged | Solve
)
