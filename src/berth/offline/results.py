"""What `plan` and `explain` return. `-o json` prints these, with their fields in camelCase."""

from typing import Literal, NotRequired, TypedDict, final

import msgspec

from berth.model.answers import GpuModel as GpuModel
from berth.model.answers import Reason as Reason
from berth.model.answers import Result
from berth.model.answers import Skipped as Skipped
from berth.model.answers import Start as Start
from berth.model.refusal import FixKind as FixKind
from berth.model.refusal import NearestMiss as NearestMiss
from berth.model.refusal import Shortfall as Shortfall

State = Literal["placed", "waiting", "rejected", "undecided"]


class ExplainedPod(Result, frozen=True):
    """Where one pod fits, or why it does not."""

    namespace: str
    name: str
    fits: tuple[str, ...]
    reasons: tuple[Reason, ...]
    nearest_miss: NearestMiss | None
    """Only for a pod whose job does not fit."""
    workload: str
    """As `Kind/name`."""
    queue: str | None
    notes: tuple[Reason, ...] = ()
    """On the nodes that fit: where Berth's word is worth less, and which GPU group it can join."""
    start: Start | None = None
    """For a pod that waits only for room."""
    flavors: dict[str, str] = msgspec.field(default_factory=dict)
    """By resource: the flavor that Kueue would give it."""
    gang: str | None = None


class Explanation(Result, frozen=True):
    """What `explain` returns."""

    pods: list[ExplainedPod]
    warnings: list[str]
    nodes: int


@final
class ClaimedDevice(TypedDict):
    """Given through a ResourceClaim. As in the claim's status, the last two are often absent."""

    claim: str
    request: str
    driver: str
    pool: str
    device: str
    adminAccess: NotRequired[bool]
    consumedCapacity: NotRequired[dict[str, str]]


class MigInstance(TypedDict):
    """The MIG profile and the slices that a share gets."""

    profile: str
    start: int
    size: int


@final
class CardShare(TypedDict):
    """All or part of a card that HAMi's device plugins serve."""

    container: str
    device: str
    memoryMiB: int
    cores: int
    mig: NotRequired[MigInstance]


class Volume(TypedDict):
    """A pod's volume claim, and the volume that it gets."""

    claim: str
    volume: str | None
    """None if one is yet to be provisioned."""


class PlannedPod(Result, frozen=True):
    """One pod's outcome: its node and devices, or its reasons."""

    namespace: str
    name: str
    state: State
    node: str | None
    workload: str
    """As `Kind/name`."""
    queue: str | None = None
    devices: tuple[ClaimedDevice | CardShare, ...] = ()
    cpus: dict[str, str] = msgspec.field(default_factory=dict)
    """For each container with CPUs of its own, their list."""
    volumes: tuple[Volume, ...] = ()
    evicts: tuple[str, ...] = ()
    reasons: tuple[Reason, ...] = ()
    nearest_miss: NearestMiss | None = None
    drained_from: str | None = None
    start: Start | None = None
    """For a pod that waits only for room."""
    flavors: dict[str, str] = msgspec.field(default_factory=dict)
    """By resource: the flavor that Kueue gives it."""
    gpu_groups: tuple[str, ...] = ()
    """For a fraction of a GPU: the group on each of its cards."""
    gang: str | None = None


class Headroom(Result, frozen=True):
    """How many more copies of a workload would fit."""

    copies: int
    """How many more whole copies of the workload fit beside the plan."""
    pods: int | None
    """How many more single pods fit, if the workload's pods all need the same."""
    exact: bool
    """False if counting stopped at its limit, with room to spare."""


class PlannedWorkload(Result, frozen=True):
    """One workload's outcome, summed over its pods."""

    namespace: str
    name: str
    """As `Kind/name`."""
    pods: int
    """Those that were unbound."""
    placed: int
    requests: dict[str, int]
    """Summed over those pods: CPU in thousandths of a core, all else in bytes or units."""
    headroom: Headroom | None = None


class PlannedGang(Result, frozen=True):
    """A gang of which the plan has placed a member."""

    namespace: str
    workload: str
    """Of its first such member, as `Kind/name`."""
    name: str
    pods: int
    """Those that have room."""
    span: dict[str, int]
    """How many domains it is in, by level, widest first. The last is `kubernetes.io/hostname`."""


class Domain(Result, frozen=True):
    """A zone, a block or a rack."""

    path: str
    level: str
    depth: int
    nodes: int
    idle: int
    """The nodes whose cards are all free."""
    cards: int
    free: float


class Tree(Result, frozen=True):
    """The domains of one Topology, of the HyperNodes, or of well-known labels; parents first."""

    name: str
    levels: list[str]
    domains: list[Domain]


class Network(Result, frozen=True):
    """What `berth topology --network` reports."""

    trees: list[Tree]
    outside: list[str]
    """The nodes that are in no domain."""
    warnings: list[str]


class Capacity(Result, frozen=True):
    """One resource over all nodes but the drained, in the units of `PlannedWorkload.requests`."""

    resource: str
    allocatable: int
    requested_before: int
    requested_after: int
    most_free_on_one_node: int
    """After the plan, among the nodes that are not cordoned."""


class FlavorQuota(Result, frozen=True):
    """One resource in one flavor of a ClusterQueue or a Cohort, in Kueue's own words."""

    flavor: str
    resource: str
    nominal: int
    """A cohort's includes what its members lend."""
    borrowing_limit: int | None
    lending_limit: int | None
    used: int
    """A cohort's leaves out what its members use of the quota that they do not lend."""
    borrowed: int


class Queue(Result, frozen=True):
    """Amounts are in the units of `PlannedWorkload.requests`, and include the queues below."""

    path: str
    guaranteed: dict[str, int]
    max: dict[str, int]
    used: dict[str, int]
    demand: dict[str, int]
    """What the pods that wait ask for."""
    applications: int
    """Those that run."""
    max_applications: int | None
    configured: bool
    """False for one that a placement rule made, or a cohort that is only named."""
    dialect: str = "yunikorn"
    """The system whose objects configure it. All but YuniKorn's paths start with that."""
    flavors: tuple[FlavorQuota, ...] = ()
    """Only Kueue's have these, `pending` and `share`."""
    pending: int | None = None
    """The workloads that wait for quota."""
    share: int | None = None
    """Under fair sharing: `weightedShare`, as in Kueue's status."""
    inactive: str | None = None
    """Why it admits nothing."""
    owed: dict[str, int] = msgspec.field(default_factory=dict)
    """As things stand: Volcano's deserved share, KAI's fair share, or Koordinator's runtime."""
    cards: dict[str, float] = msgspec.field(default_factory=dict)
    """For each resource that counts HAMi's shares: the cards that those in `used` add up to."""


class Queues(Result, frozen=True):
    """What `berth queues show` reports."""

    queues: list[Queue]
    warnings: list[str]


class Change(Result, frozen=True):
    """Pods of one workload that `--queues` treats otherwise than the input's own."""

    namespace: str
    workload: str
    pods: int
    state_before: str
    """A `State`; for a pod that was bound, `running` or `evicted`; `absent` for one that
    only the other side has."""
    queue_before: str | None
    state_after: str
    queue_after: str | None


class Move(Result, frozen=True):
    """A running pod that compaction would move."""

    namespace: str
    name: str
    from_node: str
    to_node: str
    has_controller: bool
    """Without one, nothing makes the pod again once it is evicted."""


class Compaction(Result, frozen=True):
    """A proposal: after these moves, and those of the earlier proposals, a waiting job fits.

    One that empties a node is for no job.
    """

    namespace: str
    workload: str
    pods: dict[str, str]
    """The job's pods, each with its node."""
    moves: tuple[Move, ...]
    empties: str | None = None
    lost_gpu_hours: float = 0.0


class Stats(Result, frozen=True):
    """How long a plan took to decide, and how much it searched."""

    decide_seconds: float
    search_steps: int
    nodes: int


class Plan(Result, frozen=True):
    """What `plan` returns."""

    pods: list[PlannedPod]
    """The pods that were unbound, in input order."""
    workloads: list[PlannedWorkload]
    capacity: list[Capacity]
    warnings: list[str]
    stats: Stats
    queues: list[Queue] | None = None
    """The tree after the plan, parents first; None without a queue file or a namespace's quota."""
    changes: list[Change] | None = None
    """Only with `queues=`."""
    compactions: list[Compaction] | None = None
    """Only with `compact=` or `compaction=`."""
    skipped: tuple[Skipped, ...] = ()
    gangs: tuple[PlannedGang, ...] = ()
    moves: int = 0
    """The pods that were moved, with `compaction="on"`."""
    gpus: tuple[GpuModel, ...] = ()
    """After the plan."""

    @property
    def complete(self) -> bool:
        """Whether every manifest was read, and every pod placed."""
        is_read = not any(each.fails_strict for each in self.skipped)
        return is_read and all(pod.state == "placed" for pod in self.pods)


class Plans(Result, frozen=True):
    """What `berth plan` prints for several modes of compaction."""

    runs: list[Plan]
    warnings: list[str]
