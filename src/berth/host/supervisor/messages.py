"""What a supervisor is told, and the record that it leaves for the daemon.

A supervisor lives as long as its job, and so meets the daemons and clients of later releases. They
must go on reading its record and its `protocol` replies, and it ignores a message that it does not
know. So add messages and fields, with a new `VERSION`, and change none.
"""

import os
import signal
from contextlib import suppress
from typing import Annotated, NamedTuple

import msgspec

from berth.host.ipc.protocol import Message, Notice
from berth.host.jobs.values import Grant, Identity, JobRef, Outcome, Program, StopCause, Used

VERSION = 4
TAKES_GUESTS = 4
"""The first version that knows `StartGuest` and `SignalJob`."""

RUN_VARIABLE = b"BERTH_RUN"
"""Holds the run's token in the job's environment."""

SHUTDOWN_SIGNAL = signal.SIGURG
"""What systemd sends to all in the jobs' scope, to stop it. Jobs ignore it, so none can end of it,
perhaps with status 0, before its supervisor knows why."""

_RECORD_BYTES = 2048
MOST_NOTE_CHARACTERS = 300


class Launch(msgspec.Struct, frozen=True):
    """All that a supervisor needs for one run."""

    ref: JobRef
    owner: Identity
    grant: Grant
    program: Program
    """With the whole environment, and the commands as they are to be executed."""
    log: bytes
    log_limit: int
    record: bytes
    time_limit: float
    grace: float
    """Seconds between TERM and KILL."""
    client_timeout: float
    """How long to wait for an attached client first, so that it misses no output."""
    denied_devices: tuple[tuple[int, int], ...] = ()
    """The major and minor of each that the job may not open."""
    is_requeued_at_limit: bool = False


class RunRecord(msgspec.Struct, frozen=True):
    """A run's state on disk. It is written before the first command: without it, none ran."""

    supervisor: int
    """Only for telling whose a process is. No signal is ever sent to it."""
    ended: float | None = None
    outcome: Outcome | None = None
    """None in a run that has ended, if it was evicted."""
    version: int = VERSION
    exit_codes: tuple[int, ...] = ()
    """Of the commands that were started, in order."""

    def write(self, descriptor: int) -> None:
        """Always of one size and in one place, so that a full disk cannot lose the end."""
        os.pwrite(descriptor, msgspec.json.encode(self).ljust(_RECORD_BYTES), 0)

    @classmethod
    def read(cls, data: bytes) -> "RunRecord | None":
        """From all that its file holds."""
        try:
            return msgspec.json.decode(data[:_RECORD_BYTES], type=cls) if data else None
        except msgspec.DecodeError:
            return cls(0)


class UseSlot(NamedTuple):
    """A place after the `RunRecord` in its file. Each has one writer, and outlasts both."""

    start: int
    size: int

    def write(self, descriptor: int, used: Used) -> None:
        with suppress(OSError):
            os.pwrite(
                descriptor, msgspec.json.encode(used).ljust(self.size)[: self.size], self.start
            )

    def read(self, data: bytes) -> Used:
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(data[self.start : self.start + self.size], type=Used)
        return Used()


SUPERVISORS_USE = UseSlot(_RECORD_BYTES, 128)
"""CPU and memory."""
DAEMONS_USE = UseSlot(_RECORD_BYTES + 128, 12_000)
"""The cards."""


# From an attached client to a supervisor.


class Input(Message, frozen=True):
    """Bytes for the job's standard input."""

    data: bytes
    """Empty at its end."""


class Signal(Message, frozen=True):
    """A signal for the job."""

    number: Annotated[int, msgspec.Meta(ge=1, le=31)]


class Resize(Message, frozen=True):
    """The size of the client's terminal."""

    rows: Annotated[int, msgspec.Meta(ge=0, le=0xFFFF)]
    columns: Annotated[int, msgspec.Meta(ge=0, le=0xFFFF)]


FromClient = Input | Signal | Resize


# From the daemon to a supervisor.


class Stop(Message, frozen=True, omit_defaults=True):
    """The order to end a run."""

    cause: StopCause
    note: str
    on_request: bool = False
    """The eviction is a requeue that someone asked for."""


class Serve(Message, frozen=True):
    """The order to serve a client, whose connection comes with it."""


class Remark(Message, frozen=True):
    """A line for attached clients. Unlike a `Notice`, it is not repeated in the outcome."""

    text: str


class StartGuest(Message, frozen=True):
    """The order to start a command in the run, for the client whose connection comes with it."""

    argv: tuple[bytes, ...]
    term: bytes | None
    """`TERM`, if it is to have a terminal."""


class SignalJob(Message, frozen=True):
    """A signal for the run's commands, for the tasks of its `srun`, or both."""

    number: int
    to_commands: bool
    to_steps: bool


FromDaemon = Stop | Serve | Notice | Remark | StartGuest | SignalJob
