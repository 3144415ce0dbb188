"""What clients ask of the daemon, and what they are told.

Raise `VERSION` with any change. A daemon answers a client of another version only to say what to
do, or to stop. So `Envelope`, `Shutdown`, `Done` and `Failure` never change, and neither does what
a supervisor sends. A message's tag on the wire is the name of its class.
"""

from typing import Annotated

import msgspec

from berth.host.jobs.mounts import Claim
from berth.host.jobs.values import Draft, Grant, Outcome, Ref
from berth.model.answers import Reason, Start

VERSION = 3
MOST_REQUEST_BYTES = 64 << 20
"""Of a client's message. A reply is as large as the queue that it lists."""
CHUNK = 1 << 16


class Message(msgspec.Struct, frozen=True, tag=True):
    pass


# From a client to the daemon, one to a connection.


class Submit(Message, frozen=True):
    token: str
    """Makes it safe to repeat, if the daemon dies before it answers."""
    drafts: tuple[Draft, ...]


class Rerun(Message, frozen=True):
    token: str
    ref: Ref
    only_failed: bool = False


class Attach(Message, frozen=True):
    """After `Started`, the other end of the connection is the job's supervisor."""

    ref: Ref


class Wait(Message, frozen=True):
    refs: tuple[Ref, ...]
    """Empty for all of the caller's jobs."""


class Cancel(Message, frozen=True):
    refs: tuple[Ref, ...]


class ListJobs(Message, frozen=True):
    ended: bool = False
    most: Annotated[int, msgspec.Meta(ge=0)] | None = None


class Explain(Message, frozen=True):
    ref: Ref


class OpenLog(Message, frozen=True):
    ref: Ref


class Cordon(Message, frozen=True):
    card: str | None
    closed: bool


class GetStatus(Message, frozen=True):
    pass


class OpenPage(Message, frozen=True):
    """`Done` has the link."""


class ListVolumes(Message, frozen=True):
    pass


class CreateVolume(Message, frozen=True):
    claim: Claim


class DeleteVolume(Message, frozen=True):
    name: str


class PruneVolumes(Message, frozen=True):
    pass


class Shutdown(Message, frozen=True):
    pass


Request = (
    Submit
    | Rerun
    | Attach
    | Wait
    | Cancel
    | ListJobs
    | Explain
    | OpenLog
    | Cordon
    | GetStatus
    | OpenPage
    | ListVolumes
    | CreateVolume
    | DeleteVolume
    | PruneVolumes
    | Shutdown
)


class Envelope(msgspec.Struct):
    version: int
    request: msgspec.Raw


# To a client.


class Done(Message, frozen=True):
    text: str = ""


class Failure(Message, frozen=True):
    text: str


class Notice(Message, frozen=True):
    """More follows."""

    text: str


class Stopping(Message, frozen=True):
    """The daemon was told to stop, so a waiting client must not start it again."""


class Accepted(Message, frozen=True):
    jobs: tuple[int, ...]
    warnings: tuple[str, ...] = ()


class Started(Message, frozen=True):
    grant: Grant
    terminal: bool


class Ended(Message, frozen=True):
    ref: Ref
    outcome: Outcome


class Row(msgspec.Struct, rename="camel", gc=False):
    """One line of a listing: a task, or all the waiting tasks of an array."""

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


class Listing(Message, frozen=True):
    jobs: list[Row]
    counts: dict[str, int]
    """Tasks by state, with those that the list leaves out."""
    warnings: tuple[str, ...] = ()


class JobDetails(Message, frozen=True):
    jobs: list[Row]
    """The job's tasks."""
    details: list[str]
    command: list[str] | None
    """None for whoever may not see it."""
    folder: str | None
    warnings: tuple[str, ...] = ()


class Log(Message, frozen=True):
    """Comes with the open files, if there are any yet."""

    growing: bool


class Device(msgspec.Struct, rename="camel"):
    index: int
    uuid: str
    model: str
    state: str
    memory: int = msgspec.field(name="memoryMiB")
    free: int = msgspec.field(name="freeMiB")
    holders: list[str]


class Status(Message, frozen=True):
    facts: dict[str, str]
    devices: list[Device]
    warnings: tuple[str, ...]


class VolumeRow(msgspec.Struct, rename="camel"):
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
    volumes: list[VolumeRow]
    warnings: tuple[str, ...] = ()


class Output(Message, frozen=True):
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
    | Listing
    | JobDetails
    | Log
    | Status
    | Volumes
    | Output
    | Consumed
)


def enveloped(request: Request) -> Envelope:
    return Envelope(VERSION, msgspec.Raw(msgspec.msgpack.encode(request)))
