"""What a Job and its pods have come to, with the workstation's states and exit statuses."""

from collections.abc import Iterable
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from msgspec import Struct

from berth.kube.jobs.manifest import CANCELLED, COMPLETION_INDEX, INDICES, read_spans
from berth.model.answers import Reason

_CANCELLED, _TIMED_OUT, _LOST, _NOT_EXECUTABLE, _NOT_FOUND = 143, 124, 125, 126, 127
_STARTING = ("ContainerCreating", "PodInitializing")


class _Fields(Struct, frozen=True, rename="camel"):
    pass


class _Metadata(_Fields, frozen=True):
    name: str = ""
    uid: str = ""
    creation_timestamp: datetime | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class _Condition(_Fields, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None


class _Detail(_Fields, frozen=True):
    reason: str = ""
    message: str = ""
    exit_code: int = 0
    finished_at: datetime | None = None


class _State(_Fields, frozen=True):
    waiting: _Detail | None = None
    running: _Detail | None = None
    terminated: _Detail | None = None


class _ContainerStatus(_Fields, frozen=True):
    name: str
    state: _State = _State()


class _Status(_Fields, frozen=True):
    phase: str = ""
    reason: str = ""
    message: str = ""
    start_time: datetime | None = None
    conditions: list[_Condition] = []
    container_statuses: list[_ContainerStatus] = []
    succeeded: int = 0
    failed: int = 0

    def holds(self, *types: str) -> _Condition | None:
        return next(
            (it for it in self.conditions if it.type in types and it.status == "True"), None
        )


class _Resources(_Fields, frozen=True):
    requests: dict[str, str] = {}


class _Container(_Fields, frozen=True):
    name: str
    resources: _Resources = _Resources()


class _PodSpec(_Fields, frozen=True):
    containers: list[_Container]
    node_name: str = ""
    scheduler_name: str = ""
    active_deadline_seconds: int = 0


class StoredPod(_Fields, frozen=True):
    """A pod, or a Job's template for one."""

    spec: _PodSpec
    metadata: _Metadata = _Metadata()
    status: _Status = _Status()


class _JobSpec(_Fields, frozen=True):
    template: StoredPod
    completions: int = 1
    suspend: bool = False


class StoredJob(_Fields, frozen=True):
    """The fields of a Job that its state follows from."""

    metadata: _Metadata
    spec: _JobSpec
    status: _Status = _Status()


class Ending(NamedTuple):
    """How a task or a job ended."""

    state: str
    status: int
    note: str = ""
    time: float | None = None


class Task:
    """One pod: a job's only task, one of an array, or a member of a gang."""

    def __init__(self, pod: StoredPod, index: int | None) -> None:
        self.pod, self.index = pod, index
        own = pod.spec.containers[0].name
        states = (each.state for each in pod.status.container_statuses if each.name == own)
        self._state = next(states, _State())

    @property
    def has_output(self) -> bool:
        return bool(self._state.running or self._state.terminated)

    @property
    def ending(self) -> Ending | None:
        status, ended = self.pod.status, self._state.terminated or _Detail(exit_code=_LOST)
        when = seconds(ended.finished_at)
        if status.phase == "Succeeded":
            return Ending("succeeded", 0, "", when)
        if status.phase != "Failed":
            return None
        if status.reason == "DeadlineExceeded":
            note = f"it reached its time limit of {self.pod.spec.active_deadline_seconds} s"
            return Ending("timed-out", _TIMED_OUT, note, when)
        if ended.reason == "OOMKilled":
            return Ending("out-of-memory", 137, "it was killed for using too much memory", when)
        if ended.reason == "StartError":
            is_missing = "not found" in ended.message or "no such file" in ended.message
            return Ending(
                "failed", _NOT_FOUND if is_missing else _NOT_EXECUTABLE, ended.message, when
            )
        if cause := status.holds("DisruptionTarget") or (status.reason and status):
            return Ending("lost", _LOST, cause.message or cause.reason, when)
        return Ending("failed", ended.exit_code, "", when)

    @property
    def reason(self) -> Reason | None:
        """Why it has not started, if that is more than a moment's delay."""
        if (waiting := self._state.waiting) and waiting.reason not in _STARTING:
            return Reason(waiting.reason, waiting.message or waiting.reason, 0)
        if self.pod.spec.node_name:
            return None
        for each in self.pod.status.conditions:
            if each.type == "PodScheduled":
                return Reason(each.reason, each.message, 0)
        why = f'the scheduler "{self.pod.spec.scheduler_name}" has not looked at it yet'
        return Reason("InLine", why, 0)


class Job:
    """A Job with its pods, as they were at one moment."""

    def __init__(self, stored: StoredJob, pods: Iterable[StoredPod]) -> None:
        self.stored, self._pods, self.id = stored, pods, stored.metadata.name
        self.is_array = INDICES in stored.metadata.annotations
        self.size = stored.spec.completions

    @cached_property
    def indices(self) -> list[int]:
        """Of an array's tasks, or of a gang's members."""
        own = read_spans(self.stored.metadata.annotations.get(INDICES, ""))
        return own if len(own) == self.size else list(range(self.size))

    @cached_property
    def tasks(self) -> list[Task]:
        tasks = []
        for pod in self._pods:
            place = pod.metadata.annotations.get(COMPLETION_INDEX, "")
            is_indexed = place.isdecimal() and int(place) < self.size
            tasks.append(Task(pod, self.indices[int(place)] if is_indexed else None))
        return sorted(tasks, key=lambda task: task.index or 0)

    def ending(self, index: int | None = None) -> Ending | None:
        """Of one task, or of all: that of the first to fail."""
        own = (task.ending for task in self.tasks if index in (None, task.index))
        endings = [each for each in own if each]
        if index is not None and endings:
            return endings[-1]
        if not (verdict := self.stored.status.holds("Complete", "Failed")):
            return None
        when = seconds(verdict.last_transition_time)
        if verdict.type == "Complete":
            return Ending("succeeded", 0, "", when)
        if user := self.stored.metadata.annotations.get(CANCELLED):
            return Ending("cancelled", _CANCELLED, f"cancelled by {user}", when)
        lost = Ending("lost", _LOST, f"its pod is gone ({verdict.message})", when)
        failed = (each for each in endings if each.status)
        return min(failed, key=lambda each: each.time or 0, default=lost)


def seconds(moment: datetime | None) -> float | None:
    return moment.timestamp() if moment else None
