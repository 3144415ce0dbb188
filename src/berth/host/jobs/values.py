"""Jobs as values. They are stored, so their fields and defaults change only with `migrations`.

Arguments, variables and paths are bytes, since Linux does not require them to be text.
"""

import os
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec import Struct, field
from msgspec.structs import force_setattr

from berth.host.jobs.mounts import Mount
from berth.machine.bubblewrap import Sandbox

MOST_PROGRAM_MIB = 8
"""Of a job's commands and variables."""
MOST_TASKS = 100_000
"""In one array."""
MOST_GRACE_SECONDS = 300
"""That a job may ask for. It keeps its room for so long after it is cancelled."""
INDEX_REFERENCE = b"$(JOB_COMPLETION_INDEX)"
STEP_VARIABLE = b"BERTH_STEP"
"""Holds the process id of an `srun`, in its tasks' environment."""
STEP_COUNTER_VARIABLE = b"BERTH_STEP_COUNTER"
"""Names a file, to which each step of a batch job adds a byte."""

_LONGEST_RETRY_DELAY = 300.0

EndState = Literal["succeeded", "failed", "cancelled", "timed-out", "out-of-memory", "lost"]
StopCause = Literal["cancelled", "timed-out", "out-of-memory", "evicted"]
"""Why Berth ended a job."""


class HostError(Exception):
    """Something that the user is told in one line."""


def new_token() -> str:
    return os.urandom(12).hex()


def as_utf8(text: str) -> str:
    """The names of files and processes may hold bytes that can be neither stored nor sent."""
    return text.encode(errors="backslashreplace").decode()


class JobRef(NamedTuple):
    """`12` is a job, with all its tasks. `12.3` is one task of an array."""

    job: int
    task: int | None = None

    def __str__(self) -> str:
        return str(self.job) if self.task is None else f"{self.job}.{self.task}"

    def covers(self, other: "JobRef") -> bool:
        return self.job == other.job and self.task in (None, other.task)


class Identity(Struct, frozen=True):
    """A user, as the kernel reported them when they submitted or asked."""

    uid: int
    gid: int
    groups: tuple[int, ...]
    name: str
    group_names: tuple[str, ...] = ()


class ResourceRequest(Struct, frozen=True, omit_defaults=True):
    """What each task of a job wants. Zero CPUs or memory stands for the default share."""

    cpus: int = 0
    memory: int = 0
    gpus: int = 0
    gpu_memory: int = 0
    """MiB of each card; 0 for whole cards."""
    time_limit: float = 0
    priority: int = 0
    queue: str = ""
    preemptible: bool = False
    cards: tuple[str, ...] = ()
    """The UUIDs of those that will do; empty for any."""


class Command(Struct, frozen=True, omit_defaults=True):
    """One process of a job: a container of a manifest, or the command of `berth run`."""

    argv: tuple[bytes, ...]
    folder: bytes
    env: dict[bytes, bytes] = {}
    """On top of the program's."""
    mounts: tuple[Mount, ...] = ()
    sandbox: Sandbox | None = None
    """What `mounts` have become, once a run is prepared."""
    indexed_words: tuple[int, ...] = ()
    """The places in `argv` where `INDEX_REFERENCE` stands for the task's index."""


class Batch(Struct, frozen=True, omit_defaults=True):
    """What makes a job Slurm's kind. Its files are patterns, or empty for its own streams."""

    script: bytes = b""
    """As it was at submission. It takes the place of the command's first word."""
    interpreter: tuple[bytes, ...] = ()
    input: bytes = b""
    output: bytes = b""
    error: bytes = b""
    append: bool | None = None


class WarningSignal(Struct, frozen=True):
    """A signal that comes so many seconds before the time limit."""

    number: int
    seconds: float
    to_steps: bool = False
    """To the tasks of `srun`, in place of the command."""


class Program(Struct, frozen=True, omit_defaults=True):
    """The private part of a job, which is read from the store only when it is needed."""

    stages: tuple[tuple[Command, ...], ...]
    """A stage's commands run side by side. The next stage starts if they all succeed."""
    env: dict[bytes, bytes]
    umask: int = 0o022
    terminal: bool = False
    index_variable: bytes = b""
    """Another name under which an array's index is exported."""
    limits: dict[int, int] = {}
    """The submitter's soft limits, by resource."""
    grace: float | None = None
    """Seconds between TERM and KILL, if not the daemon's."""
    warning: WarningSignal | None = None
    batch: Batch | None = None
    on_end: bytes = b""
    """A shell command, for when the whole job has ended."""


class CallerContext(NamedTuple):
    """What a job inherits from the process that submits it."""

    folder: bytes
    env: dict[bytes, bytes]
    umask: int
    limits: dict[int, int]

    @classmethod
    def here(cls) -> "CallerContext":
        from berth.machine import caller  # It needs Linux, and `berth run --help` does not.

        try:
            return cls(bytes(Path.cwd()), caller.variables(), caller.umask(), caller.soft_limits())
        except FileNotFoundError:
            raise HostError("the current folder has been removed") from None

    def program(self, stages: tuple[tuple[Command, ...], ...]) -> Program:
        return Program(stages, self.env, self.umask, limits=self.limits)


class GangSpec(Struct, frozen=True):
    """A gang: at least `minimum` of the tasks that name it start together, or none does."""

    name: str
    minimum: int


class FailureRule(Struct, frozen=True, omit_defaults=True):
    """Of a `podFailurePolicy`. Without exit codes, it is about a disruption."""

    action: Literal["FailJob", "FailIndex", "Ignore", "Count"]
    exit_codes: tuple[int, ...] = ()
    negated: bool = False
    command: int | None = None
    """Its place among all the program's commands; None for any."""


class SuccessRule(Struct, frozen=True):
    """The job has succeeded once `count` of these indices have."""

    intervals: tuple[tuple[int, int], ...]
    """The first and last of each, in order."""
    count: int


class JobPolicy(Struct, frozen=True, omit_defaults=True):
    """When a task is retried, and when the whole job ends. None is no limit."""

    backoff_limit: int | None = None
    backoff_limit_per_index: int | None = None
    max_failed_indexes: int | None = None
    failure_rules: tuple[FailureRule, ...] = ()
    success_rules: tuple[SuccessRule, ...] = ()
    work_queue: bool = False
    """One task's success is the job's, and ends the retries of the others."""
    deadline: float = 0
    """Seconds from the job's first start; 0 for none."""
    first_delay: float = 10.0

    def delay(self, failures: int) -> float:
        return min(self.first_delay * (1 << min(failures - 1, 30)), _LONGEST_RETRY_DELAY)


class Dependency(Struct, frozen=True, omit_defaults=True):
    """A job, or one task of it, and what that must come to before another job starts."""

    job: int
    task: int | None = None
    on: Literal["success", "failure", "end", "start"] = "success"

    @property
    def ref(self) -> JobRef:
        return JobRef(self.job, self.task)


class Requeue(Struct, frozen=True, omit_defaults=True):
    """When a task that has started goes back into the queue, besides an eviction."""

    on_request: bool = True
    when_lost: bool = False
    at_limit: int = 0
    """How often, on reaching its time limit."""


class JobSpec(Struct, frozen=True, omit_defaults=True):
    """The public part of a job, which is all that scheduling reads."""

    name: str
    resources: ResourceRequest = field(default=ResourceRequest(), name="ask")
    cap: int = 0
    """The most tasks that run at once; 0 for no limit."""
    after: tuple[Dependency, ...] = ()
    gang: GangSpec | None = None
    attached: bool = False
    policy: JobPolicy | None = None
    """Without one, each task runs once."""
    held_by: str = ""
    requeue: Requeue = Requeue()
    numbered: tuple[int, int] | None = None
    """The first and last index of a batch array. The ids after the job's own are its tasks'."""

    def number_of(self, ref: JobRef) -> int:
        """Its `SLURM_JOB_ID`, which scripts count on to be unique."""
        if self.numbered is None or ref.task is None:
            return ref.job
        return ref.job + 1 + ref.task - self.numbered[0]


class NewJob(Struct, frozen=True):
    """A job that has no id yet."""

    spec: JobSpec
    program: Program
    indices: tuple[int, ...] = ()
    """Empty unless it is an array."""
    memory_limit: int = 0
    """Reserved in place of the requested memory, if it is more and the job could still run."""
    singleton: bool = False
    """It comes after its owner's unfinished jobs of the same name."""
    unlimited: bool = False
    """It asks for no time limit, rather than for the default one."""


class JobHeader(NamedTuple):
    """A stored job without its program: enough to schedule and list it."""

    id: int
    submitted: float
    owner: Identity
    spec: JobSpec
    original: int | None = None
    """Of a rerun, the job that was submitted first."""


class GrantedGpu(Struct, frozen=True):
    """A card that a run holds, or its share of one."""

    uuid: str
    index: int
    memory: int
    """MiB."""


class Grant(Struct, frozen=True):
    """What one run of a task holds."""

    token: str
    """Unique to the run. It names its files and cgroups, and marks its processes."""
    boot: str
    cpus: str
    held_cpus: str
    """The whole cores around `cpus`."""
    memory: int
    gpus: tuple[GrantedGpu, ...]
    shared: bool
    port: int
    cgroups: tuple[str, ...] = ()


class GpuUse(Struct, frozen=True, rename="camel"):
    """What a run did with one of its cards. None is what the driver does not say."""

    index: int
    memory: int | None = field(default=None, name="peakMemoryMiB")
    utilisation: float | None = None
    """The mean, from 0 to 1."""
    idle_seconds: float = 0
    """Since it last worked."""
    sampled_seconds: float = 0


class Used(Struct, frozen=True, rename="camel"):
    """What a run really used. None is what was not measured."""

    cpu_seconds: float | None = None
    memory: int | None = field(default=None, name="peakMemoryBytes")
    gpus: tuple[GpuUse, ...] = ()


class Outcome(Struct, frozen=True):
    """How a task or a job ended."""

    state: EndState
    status: int
    """As a shell would report it."""
    note: str = ""

    def __post_init__(self) -> None:
        force_setattr(self, "note", as_utf8(self.note))

    @classmethod
    def cancelled(cls, note: str) -> "Outcome":
        return cls("cancelled", CANCELLED_STATUS, note)


CANCELLED_STATUS = 143
TIMED_OUT_STATUS = 124
LOST_STATUS = 125
