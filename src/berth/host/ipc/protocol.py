"""What clients ask of the daemon, and what they are told.

Raise `wire.VERSION` with any change. A daemon answers a client of another version only to say what
to do, or to stop. So `Envelope`, `Shutdown`, `Done` and `Failure` never change, and neither does
what a supervisor sends. A message's tag on the wire is the name of its class.
"""

from typing import Annotated

import msgspec

from berth.host.ipc import wire
from berth.host.jobs.mounts import Claim
from berth.host.jobs.selection import Selection
from berth.host.jobs.settings import Settings
from berth.host.jobs.values import Grant, JobRef, NewJob, Outcome, Used
from berth.model.answers import Reason, Start
from berth.model.usage import Span

VERSION = wire.VERSION
MOST_REQUEST_BYTES = 64 << 20
"""Of a client's message. A reply is as large as the queue that it lists."""
CHUNK = wire.CHUNK


class Message(msgspec.Struct, frozen=True, tag=True):
    """The base of every request and reply."""


# From a client to the daemon, one to a connection.


class Submit(Message, frozen=True):
    """Queue all these jobs, or none."""

    token: str
    """Makes it safe to repeat, if the daemon dies before it answers."""
    new_jobs: tuple[NewJob, ...]
    only_test: bool = False


class Rerun(Message, frozen=True):
    """Queue an ended job again, under a new id."""

    token: str
    ref: JobRef
    only_failed: bool = False


class Attach(Message, frozen=True):
    """Follow a task. After `Started`, the other end of the connection is the job's supervisor."""

    ref: JobRef


class Enter(Message, frozen=True):
    """Like `Attach`, but to a new command inside a running task."""

    ref: JobRef
    argv: Annotated[tuple[bytes, ...], msgspec.Meta(min_length=1)]
    term: bytes | None
    """`TERM`, if it is to have a terminal."""


class Wait(Message, frozen=True):
    """Answer with `Ended` once these have ended."""

    selection: Selection
    """Empty for all of the caller's jobs."""


class Cancel(Message, frozen=True):
    """End these jobs or tasks, whether they wait or run."""

    selection: Selection


class Hold(Message, frozen=True):
    """Start no more of these jobs, or release them."""

    selection: Selection
    held: bool


class Update(Message, frozen=True):
    """Change what has not started of these jobs. A time limit of 0 is none."""

    selection: Selection
    priority: int | None
    time_limit: float | None


class Requeue(Message, frozen=True):
    """Stop these tasks, and queue them again under their own ids."""

    selection: Selection


class SendSignal(Message, frozen=True):
    """To these tasks' commands, to the tasks of their `srun`, or both."""

    selection: Selection
    number: Annotated[int, msgspec.Meta(ge=1, le=31)]
    to_commands: bool
    to_steps: bool


class ListJobs(Message, frozen=True):
    """Ask for a `Listing`."""

    ended: bool = False
    most: Annotated[int, msgspec.Meta(ge=0)] | None = None
    selection: Selection = Selection()
    fold: bool = False
    """The ended tasks of an array are to be one row."""
    as_json: bool = False
    """Answer with `Json`, which spares the client decoding and encoding a long listing."""


class GetSettings(Message, frozen=True):
    """Ask for the `CurrentSettings`."""


class SetSettings(Message, frozen=True):
    """Replace the settings, and ask for the `CurrentSettings`."""

    settings: Settings


class GetQueues(Message, frozen=True):
    """Ask for the `Queues`."""


class GetSite(Message, frozen=True):
    """Ask for the `Site`, with these of its partitions."""

    partitions: Annotated[tuple[str, ...], msgspec.Meta(max_length=100)]


class Explain(Message, frozen=True):
    """Ask for `JobDetails`."""

    ref: JobRef


class OpenLog(Message, frozen=True):
    """Ask for a task's `Log`."""

    ref: JobRef


class Cordon(Message, frozen=True):
    """Cordon a card, or without one the machine; or lift that."""

    card: str | None
    cordoned: bool


class GetStatus(Message, frozen=True):
    """Ask for the `Status`."""


class GetUsage(Message, frozen=True):
    """Asks for the history of everybody's use."""


class OpenPage(Message, frozen=True):
    """Ask for a link to the page, which comes in `Done`."""


class ListVolumes(Message, frozen=True):
    """Ask for the `Volumes` that the caller may see."""


class CreateVolume(Message, frozen=True):
    """Make a claim for the caller."""

    claim: Claim


class DeleteVolume(Message, frozen=True):
    """Delete one of the caller's claims."""

    name: str


class PruneVolumes(Message, frozen=True):
    """Retry every teardown, and remove ended runs' folders."""


class Shutdown(Message, frozen=True):
    """Stop the daemon. Its jobs go on."""


Request = (
    Submit
    | Rerun
    | Attach
    | Enter
    | Wait
    | Cancel
    | Hold
    | Update
    | Requeue
    | SendSignal
    | GetSettings
    | SetSettings
    | GetQueues
    | GetSite
    | ListJobs
    | Explain
    | OpenLog
    | Cordon
    | GetStatus
    | GetUsage
    | OpenPage
    | ListVolumes
    | CreateVolume
    | DeleteVolume
    | PruneVolumes
    | Shutdown
)


class Envelope(msgspec.Struct):
    """A request with its protocol's version, which any release can read."""

    version: int
    request: msgspec.Raw


# To a client.


class Done(Message, frozen=True):
    """The request succeeded."""

    text: str = ""


class Failure(Message, frozen=True):
    """The request was refused, or failed."""

    text: str


class Notice(Message, frozen=True):
    """A line for the user. More replies follow."""

    text: str


class Stopping(Message, frozen=True):
    """The daemon was told to stop, so a waiting client must not start it again."""


class Accepted(Message, frozen=True):
    """The ids of the jobs that were stored."""

    jobs: tuple[int, ...]
    warnings: tuple[str, ...] = ()


class Started(Message, frozen=True):
    """The attached task runs, on this grant."""

    grant: Grant
    terminal: bool
    description: str = ""


class Ended(Message, frozen=True):
    """The outcome of what was attached to, or waited for."""

    ref: JobRef
    outcome: Outcome


class JobRow(msgspec.Struct, rename="camel", gc=False):
    """One line of a listing: a task, or all the waiting or ended tasks of an array."""

    id: str
    name: str
    user: str
    state: str
    cpu_count: int
    memory: int = msgspec.field(name="memoryBytes")
    gpu_count: int
    submitted: float
    tasks: int = 1
    queue: str | None = None
    started: float | None = None
    ended: float | None = None
    exit_status: int | None = None
    message: str = ""
    """What Berth has to say about a task that runs or has ended."""
    reasons: tuple[Reason, ...] = ()
    """Why it waits."""
    start: Start | None = None
    cpus: str | None = None
    gpu_indices: tuple[int, ...] = ()
    gpu_memory: int | None = msgspec.field(default=None, name="gpuMemoryMiB")
    """The share that it asks for, of each card."""
    time_limit_seconds: float | None = None
    used: Used | None = None
    priority: int = 0
    restarts: int = 0
    indices: str = ""
    """Of an array's waiting tasks, as in `3-9,12`."""
    node: str | None = None
    """Only in a cluster."""


class Json(Message, frozen=True):
    """Another reply, as the client prints it."""

    text: bytes


class Listing(Message, frozen=True):
    """What `berth queue` shows."""

    jobs: list[JobRow]
    counts: dict[str, int]
    """Tasks by state, with those that the list leaves out."""
    warnings: tuple[str, ...] = ()


class JobDetails(Message, frozen=True):
    """What `berth explain` shows."""

    jobs: list[JobRow]
    """The job's tasks."""
    details: list[str]
    command: list[str] | None
    """None for whoever may not see it."""
    folder: str | None
    warnings: tuple[str, ...] = ()


class Log(Message, frozen=True):
    """A task's log. Comes with the open files, if there are any yet."""

    growing: bool
    files: tuple[bytes, ...] = ()
    """Where a batch job that has started writes instead."""
    owner: int = 0


class CurrentSettings(Message, frozen=True):
    """What `berth limits` and `berth config` show."""

    settings: Settings
    warnings: tuple[str, ...] = ()


class QueueRow(msgspec.Struct):
    """One queue of the daemon's tree."""

    path: str
    guaranteed: dict[str, int]
    max: dict[str, int]
    used: dict[str, int]
    demand: dict[str, int]
    applications: int
    max_applications: int | None
    configured: bool


class Queues(Message, frozen=True):
    """What `berth queues --local` shows."""

    queues: list[QueueRow]
    settings: Settings
    warnings: tuple[str, ...] = ()


class Site(Message, frozen=True):
    """What a batch script can ask for: see `formats.slurm.request.Site`."""

    host: str
    cpus: int
    memory: int
    cards: list[tuple[str, str]]
    """The UUID and model of each."""
    partitions: dict[str, str]
    caps: dict[str, int]


class Device(msgspec.Struct, rename="camel"):
    """One card, as `berth devices` shows it."""

    index: int
    uuid: str
    model: str
    state: str
    memory: int = msgspec.field(name="memoryMiB")
    free: int = msgspec.field(name="freeMiB")
    holders: list[str]


class Status(Message, frozen=True):
    """What `berth doctor` and `berth devices` show."""

    facts: dict[str, str]
    devices: list[Device]
    warnings: tuple[str, ...]


class VolumeRow(msgspec.Struct, rename="camel"):
    """One claim, and the state of its mounts."""

    name: str
    user: str
    storage_class: str
    size: int = msgspec.field(name="sizeBytes")
    state: str
    jobs: dict[str, str]
    """For each job that uses it, how its mount stands."""
    running: list[str]
    blocked: list[str]


class Volumes(Message, frozen=True):
    """What `berth volumes` shows."""

    volumes: list[VolumeRow]
    warnings: tuple[str, ...] = ()


class Usage(Message, frozen=True):
    """With that of the jobs that still run."""

    spans: list[Span]


class Output(Message, frozen=True):
    """Part of what an attached job wrote."""

    stream: int
    data: bytes


class Consumed(Message, frozen=True):
    """The job has taken the last `Input`, and the next may be sent."""


Reply = (
    Done
    | Failure
    | Notice
    | Stopping
    | Accepted
    | Started
    | Ended
    | Json
    | Listing
    | JobDetails
    | Log
    | CurrentSettings
    | Queues
    | Site
    | Status
    | Volumes
    | Usage
    | Output
    | Consumed
)


def enveloped(request: Request) -> Envelope:
    return Envelope(VERSION, msgspec.Raw(msgspec.msgpack.encode(request)))
