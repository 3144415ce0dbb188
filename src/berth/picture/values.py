"""The picture, as the page's scripts get it in JSON. Its form is private to them.

Times are Unix times, and amounts are in the model's units. What there is much of is a `Row`.
"""

from typing import Literal, NamedTuple

import msgspec

from berth.model.frozen import EMPTY
from berth.model.refusal import Shortfall
from berth.model.resources import Resources


class Record(msgspec.Struct, rename="camel", gc=False):
    """The base of values that are sent as JSON objects."""


class Row(msgspec.Struct, array_like=True, gc=False):
    """The base of values that are sent as JSON arrays, since there are many."""


Holder = int | None
"""A place in `Picture.pods`; None for a holder that is no known pod."""


Job = tuple[str, str, str | None]
"""A namespace, `Kind/name`, and the queue of some of its pods."""


class Pod(Row, omit_defaults=True):
    """A pod's state, node and amounts."""

    name: str
    job: int
    """A place in `Picture.jobs`."""
    state: str
    node: str | None
    amounts: int
    """A place in `Picture.amounts`."""
    reasons: int | None = None
    """For a pod that is held back: a place in `Picture.reasons`."""


class Card(Row):
    """A card, and the parts of it that pods hold."""

    name: str
    parts: list[tuple[Holder, float]]
    """What each holder has, in cards."""
    size: int = 1
    """Above 1 for a heap of cards that a node only counts, and that are too many to draw."""
    stranded: str = ""
    """Why nothing can have the rest of it."""

    @property
    def free(self) -> float:
        return max(self.size - sum(taken for _, taken in self.parts), 0)


class Bank(Row):
    """A node's cards of one kind."""

    kind: str
    """A resource, or a driver."""
    model: str
    is_accelerator: bool
    cards: list[Card]
    source: Literal["DevicePlugin", "HAMi", "ResourceSlice"]


class Cores(Row):
    """For a node whose CPUs are handed out one by one. Sets are in the kernel's list syntax."""

    layout: int
    """A place in `Picture.layouts`."""
    reserved: str
    pinned: list[tuple[Holder, str]]


Layout = tuple[tuple[tuple[int, ...], ...], ...]
"""The CPUs of each core of each NUMA node."""


class Node(Record, omit_defaults=True):
    """A node with its cards and cores."""

    name: str
    amounts: int
    """What it offers, as a place in `Picture.amounts`."""
    banks: list[Bank]
    cores: Cores | None = None
    stranded: str = ""
    """Why nothing can have its free cores."""
    zone: str = ""
    taints: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    """What is amiss."""
    is_pool: bool = False
    """It stands for devices that belong to no one node."""
    domain: str = ""
    """The path of its narrowest."""


class Domain(Record):
    """A zone, a block or a rack."""

    path: str
    level: str
    depth: int
    nodes: int = 0
    idle: int = 0
    """The nodes whose cards are all free."""
    cards: int = 0
    free: float = 0
    """Without those that are stranded."""


class Tree(Record):
    """One source's domains, parents first."""

    name: str
    levels: list[str]
    domains: list[Domain]


class Queue(Record):
    """A queue's bounds, usage and demand."""

    path: str
    guaranteed: Resources
    max: Resources
    used: Resources
    demand: Resources
    applications: int
    max_applications: int | None
    draining: bool
    dialect: str = "yunikorn"
    pending: int | None = None
    inactive: str | None = None
    owed: Resources = EMPTY
    flavors: list[tuple[str, str, int, int]] = []
    """Kueue's: the flavor, the resource, the nominal quota, and what is used."""
    cards: dict[str, float] = {}
    """For each resource that counts HAMi's shares: the cards that those in use add up to."""


class Reason(NamedTuple):
    """One cause of waiting. Jobs refer to it by number."""

    code: str
    message: str
    nodes: int = 0


Reasons = tuple[Reason, ...]


class Waiting(Row):
    """A job that has pods without room."""

    namespace: str
    job: str
    application: str
    queue: str | None
    pods: int
    """Those that wait. With none, all are rejected."""
    priority: int
    since: float | None
    reasons: int
    """Of its first such pod: a place in `Picture.reasons`."""
    start: str
    """Only if it is known without a trial."""


class Eviction(Row):
    """Pods go by `namespace/name`."""

    pod: str
    node: str | None
    preemptor: str | None
    why: str


class Move(Row):
    """A pod that a plan takes off its node, or proposes to."""

    pod: str
    node: str
    to: str | None
    """None if it finds no other."""
    purpose: str
    is_done: bool


class Operation(Record):
    """Something under way, such as a bind or a reservation."""

    group: Literal["lock", "volume", "hold", "write"]
    subject: str
    state: str
    node: str | None = None
    pod: str | None = None
    """As `namespace/name`."""
    since: float | None = None
    is_trouble: bool = False


class Plot(Record):
    """A chart of lines."""

    title: str
    x: Literal["time", "share"]
    y: Literal["time", "share", "count"]
    x_title: str
    lines: list[list[tuple[float, float]]]
    """One for each run."""


class Ranking(Record):
    """Of the runs, by one figure."""

    best: list[int]
    """Their places."""
    differences: list[str]
    """Each run's from the best."""


class Comparison(Record):
    """The runs of a replay, or the queues' use, side by side."""

    runs: list[str]
    figures: list[dict[str, str]]
    """For each run, by title."""
    plots: list[Plot]
    rankings: dict[str, Ranking] = {}
    """By title, for the figures in which the runs differ."""


class Picture(Record):
    """All that the page shows before a job is opened."""

    kind: Literal["plan", "replay", "cluster", "workstation"]
    time: float | None = None
    """None for input without timestamps, and for a live picture, which is of now."""
    notice: str = ""
    """Why there is nothing to show."""
    outcome: str = ""
    """A plan's verdict."""
    warnings: list[str] = []
    nodes: list[Node] = []
    trees: list[Tree] = []
    pods: list[Pod] = []
    queues: list[Queue] = []
    """Parents first."""
    waiting: list[Waiting] = []
    operations: list[Operation] = []
    evictions: list[Eviction] = []
    moves: list[Move] | None = None
    """None if none were sought."""
    tallies: list[tuple[int, str, int]] = []
    """Of the ended pods that are not listed: a place in `jobs`, a state, and how many."""
    comparison: Comparison | None = None
    usage: Comparison | None = None
    jobs: list[Job] = []
    amounts: list[Resources] = []
    resources: dict[str, tuple[str, str]] = {}
    """Each one's title and unit."""
    layouts: list[Layout] = []
    reasons: list[Reasons] = []


class Event(Row):
    """One line of a job's history."""

    time: float | None
    pod: str
    """Its name; empty if the event is the whole job's."""
    kind: str
    text: str = ""
    node: str | None = None
    other: str | None = None
    """The other pod of an eviction, as `namespace/name`."""


class Advice(Record):
    """For the waiting pods of a job that have the same explanation."""

    pods: list[str]
    reasons: Reasons
    fits: int = 0
    """On how many nodes it would fit alone."""
    nearest: str | None = None
    shortfalls: tuple[Shortfall, ...] = ()
    notes: Reasons = ()
    start: str = ""
    is_untried: bool = False


class JobDetails(Row):
    """What is worked out for one job, on request."""

    summary: dict[str, str]
    events: list[Event]
    grants: dict[str, list[str]]
    """By pod name: its devices, cores and volumes, in words."""
    advice: list[Advice]
