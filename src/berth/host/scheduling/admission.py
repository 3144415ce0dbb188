"""Whether jobs could ever run: they are tried on an engine that has the machine to itself."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from msgspec.msgpack import encode
from msgspec.structs import replace

from berth.engine.api import Engine, JobExplainer, NodeSeen, PodSeen, QueuesSeen
from berth.formats.slurm.values import MOST_INDEX
from berth.host.jobs.settings import Settings
from berth.host.jobs.values import (
    MOST_GRACE_SECONDS,
    MOST_PROGRAM_MIB,
    MOST_TASKS,
    HostError,
    Identity,
    JobHeader,
    JobPolicy,
    JobRef,
    NewJob,
    ResourceRequest,
)
from berth.host.scheduling.queue_rules import diversion, with_caps
from berth.host.scheduling.workstation import Workstation
from berth.model.pod import Pod
from berth.model.queues import QueueConfig
from berth.model.refusal import Reason
from berth.model.resources import MEMORY, format_amount
from berth.model.times import format_duration
from berth.queues.states import Stage

_MOST_NAME_CHARACTERS = 253
_MOST_AMOUNT = 2**60
_MOST_COUNT = 2**31 - 1
_MOST_REMEMBERED = 1024
_CORDONED = "NodeUnschedulable"
_CARD_WORDS = {
    "of a model that it accepts": "other than MIG instances",
    "with a free slot": "with a free slot (in exclusive-process mode a card has one)",
    " that HAMi's plugin has registered": "",
}


class Admission:
    """Fills in a new job's defaults, and refuses one that is invalid or could never run."""

    def __init__(
        self, machine: Workstation, queues: QueueConfig | None, settings: Settings
    ) -> None:
        self._machine, self._queues, self._settings = machine, queues, settings
        self._passed: set[object] = set()

    def admit(self, owner: Identity, new_jobs: Sequence[NewJob]) -> tuple[list[NewJob], list[str]]:
        """The jobs with their defaults filled in, and warnings. Raises `HostError`."""
        groups: defaultdict[str | int, list[int]] = defaultdict(list)
        warnings: list[str] = []
        for new_job in new_jobs:
            self._check(new_job)
        new_jobs = list(map(self._within_time, new_jobs))
        for place, new_job in enumerate(new_jobs):
            groups[new_job.spec.gang.name if new_job.spec.gang else place].append(place)
        admitted: dict[int, NewJob] = {}
        for places in groups.values():
            asked = [new_jobs[place] for place in places]
            try:  # A job is killed once it passes its memory, so it gets its limit if it can.
                group = self._checked(owner, list(map(_at_limit, asked)))
            except HostError:
                if not any(map(_has_higher_limit, asked)):
                    raise
                group = self._checked(owner, asked)
                warnings += map(_without_limit, filter(_has_higher_limit, group))
            admitted.update(zip(places, group, strict=True))
        for wanted in dict.fromkeys(each.spec.resources.queue for each in new_jobs):
            if self._queues and wanted and (where := diversion(self._queues, owner, wanted)):
                warnings.append(f"the job {where}")
        for new_job in new_jobs:
            if new_job.program.warning and not new_job.spec.resources.time_limit:
                warnings.append("the job has no time limit, so its signal will never come")
        return [admitted[place] for place in range(len(new_jobs))], warnings

    def check_change(self, priority: int | None, time_limit: float | None, is_admin: bool) -> None:
        """An administrator may give a job more than the longest time."""
        if abs(priority or 0) > _MOST_COUNT or not 0 <= (time_limit or 0) < math.inf:
            raise HostError("a number is out of range")
        if time_limit is not None and not is_admin:
            self._check_time(time_limit)

    def _within_time(self, new_job: NewJob) -> NewJob:
        default = 0 if new_job.unlimited else self._settings.default_time or self._settings.max_time
        self._check_time(limit := new_job.spec.resources.time_limit or default)
        return _resized(new_job, lambda own: replace(own, time_limit=limit))

    def _check_time(self, limit: float) -> None:
        if (most := self._settings.max_time) and not 0 < limit <= most:
            asked = format_duration(limit) if limit else "no limit"
            raise HostError(f"a job may run for {format_duration(most)}, and this asks for {asked}")

    def _checked(self, owner: Identity, new_jobs: list[NewJob]) -> list[NewJob]:
        """One job, or those of a gang."""
        group = [_resized(each, self._machine.with_defaults) for each in new_jobs]
        cards = tuple((gpu.uuid, gpu.fault, gpu.is_exclusive) for gpu in self._machine.gpus)
        key = owner, group[0].spec.resources, cards
        if group[0].spec.gang:
            self._try(owner, group)
        elif key not in self._passed:
            self._try(owner, group)
            if len(self._passed) == _MOST_REMEMBERED:
                self._passed.clear()
            self._passed.add(key)
        return group

    def _check(self, new_job: NewJob) -> None:
        spec, resources, stages = new_job.spec, new_job.spec.resources, new_job.program.stages
        counts = resources.cpus, resources.gpus, resources.gpu_memory, abs(resources.priority)
        if not (stages and all(stages) and all(each.argv for stage in stages for each in stage)):
            raise HostError("a job needs a command")
        if len(encode(new_job.program)) > MOST_PROGRAM_MIB << 20:
            raise HostError(f"a job's commands and variables may take {MOST_PROGRAM_MIB} MiB")
        if not 0 < len(spec.name) <= _MOST_NAME_CHARACTERS:
            raise HostError(f"a job's name has 1 to {_MOST_NAME_CHARACTERS} characters")
        if len(new_job.indices) > MOST_TASKS or len(set(new_job.indices)) < len(new_job.indices):
            raise HostError(f"an array has at most {MOST_TASKS:,} indices, none of them twice")
        in_range = all(
            0 <= each <= _MOST_COUNT
            for each in (*counts, spec.cap, spec.requeue.at_limit, *new_job.indices)
        )
        if not (in_range and 0 <= resources.memory <= _MOST_AMOUNT):
            raise HostError(f"a number is out of range; this machine has {self._machine}")
        policy = spec.policy or JobPolicy()
        for what, amount, bound in (
            ("memory limit", new_job.memory_limit, _MOST_AMOUNT + 1),
            ("time limit", resources.time_limit, math.inf),
            ("delay between retries", policy.first_delay, math.inf),
            ("deadline", policy.deadline, math.inf),
        ):
            if not 0 <= amount < bound:
                raise HostError(f"the {what} is out of range")
        if not 0 <= (new_job.program.grace or 0) <= MOST_GRACE_SECONDS:
            raise HostError(f"a job's grace period is at most {MOST_GRACE_SECONDS} s")
        if (signal := new_job.program.warning) and not (
            0 < signal.number < 32 and signal.seconds >= 0
        ):
            raise HostError("the warning signal is out of range")
        if new_job.program.batch and max(new_job.indices, default=0) > MOST_INDEX:
            raise HostError(f"an index of a batch job's array is at most {MOST_INDEX:,}")
        if new_job.program.batch and sum(map(len, stages)) > 1:
            raise HostError("a batch job has one command")
        if resources.queue and self._queues is None:
            raise HostError(
                f'there is no queue "{resources.queue}", as the daemon has no queues.yaml'
            )

    def _try(self, owner: Identity, group: list[NewJob]) -> None:
        machine, spec = self._machine, group[0].spec
        needed = spec.gang.minimum if spec.gang else 1
        pods = list(islice(self._pods(owner, group), max(needed, 1) + machine.threads))
        subject = f"the gang of {needed} with {spec.name}" if spec.gang else spec.name
        if len(pods) < needed:
            raise HostError(f"{subject} can never start, as only {len(pods)} would run at once")
        engine = Engine(preemption="off", instant=True)
        engine.handle(
            QueuesSeen(with_caps(self._queues or machine.default_queues(), self._settings)), 0
        )
        engine.handle(NodeSeen(machine.node(empty=True)), 0)
        for pod in pods:
            engine.handle(PodSeen(pod), 0)
        while engine.busy:
            engine.decide(0)
        waiting = [task for task in engine.tasks.values() if task.stage is not Stage.ASSUMED]
        if len(pods) - len(waiting) < needed:
            why = "; ".join(map(reason_text, JobExplainer(engine).explain(waiting[0]).reasons))
            raise HostError(f"{subject} can never run: {why}. This machine has {machine}")

    def _pods(self, owner: Identity, group: list[NewJob]) -> Iterator[Pod]:
        for number, new_job in enumerate(group):
            at_once = (new_job.spec.cap or MOST_TASKS) if new_job.spec.gang else 1
            for index in new_job.indices[:at_once] or (None,):
                header = JobHeader(number, 0, owner, new_job.spec)
                yield self._machine.pod(header, JobRef(number, index), self._queues is not None)


def _resized(new_job: NewJob, resize: Callable[[ResourceRequest], ResourceRequest]) -> NewJob:
    return replace(new_job, spec=replace(new_job.spec, resources=resize(new_job.spec.resources)))


def _has_higher_limit(new_job: NewJob) -> bool:
    return new_job.memory_limit > new_job.spec.resources.memory


def _at_limit(new_job: NewJob) -> NewJob:
    return _resized(new_job, lambda own: replace(own, memory=max(own.memory, new_job.memory_limit)))


def _without_limit(new_job: NewJob) -> str:
    limit, given = (
        format_amount(MEMORY, it) for it in (new_job.memory_limit, new_job.spec.resources.memory)
    )
    return (
        f"{new_job.spec.name} runs without its memory limit of {limit}, with which it could never"
        f" start; it is killed if it uses more than {given}"
    )


def reason_text(reason: Reason) -> str:
    """The engine's words, without its choice among nodes."""
    if reason.refusal.code == _CORDONED:
        return "the machine is cordoned"
    message = reason.refusal.message.replace("a node has at most", "there are only")
    if reason.refusal.code.startswith("OutOf"):
        message = message.replace("the largest has", "the machine has")
    if reason.refusal.code == "CardTooSmall" and message.endswith("MiB"):
        message += " for jobs"
    if reason.refusal.code == "UserLimitExceeded":
        message = re.sub(r'user ("[^"]*") in root allows', r"the cap of user \1 allows", message)
        message = re.sub(r"^needs 1 pod slot", "is one more job", message)
        message = re.sub(r"held by namespace [^\s,]+", "held by their other jobs", message)
    for theirs, ours in _CARD_WORDS.items():
        message = message.replace(theirs, ours)
    return message
