"""Whether jobs could ever run: they are tried on an engine that has the machine to itself."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice

from msgspec.msgpack import encode
from msgspec.structs import replace

from berth.engine.advice import Adviser
from berth.engine.core import Engine
from berth.engine.messages import NodeSeen, PodSeen, QueuesSeen
from berth.host.jobs.values import (
    MOST_GRACE_SECONDS,
    MOST_PROGRAM_MIB,
    MOST_TASKS,
    Ask,
    Draft,
    Header,
    HostError,
    Identity,
    Ref,
)
from berth.host.scheduling.workstation import Workstation
from berth.model.pod import Pod
from berth.model.queues import QueueConfig
from berth.model.refusal import Reason
from berth.model.resources import MEMORY, format_amount
from berth.queues.states import Stage

_MOST_NAME_CHARACTERS = 253
_MOST_AMOUNT = 2**60
_MOST_COUNT = 2**31 - 1
_MOST_REMEMBERED = 1024
_CORDONED = "NodeUnschedulable"


class Admission:
    def __init__(self, machine: Workstation, queues: QueueConfig | None) -> None:
        self._machine, self._queues = machine, queues
        self._passed: set[object] = set()

    def admit(self, owner: Identity, drafts: Sequence[Draft]) -> tuple[list[Draft], list[str]]:
        """The drafts with their defaults filled in, and warnings. Raises `HostError`."""
        groups: defaultdict[str | int, list[int]] = defaultdict(list)
        for place, draft in enumerate(drafts):
            self._check(draft)
            groups[draft.spec.gang.name if draft.spec.gang else place].append(place)
        admitted: dict[int, Draft] = {}
        warnings: list[str] = []
        for places in groups.values():
            asked = [drafts[place] for place in places]
            try:  # A job is killed once it passes its memory, so it gets its limit if it can.
                group = self._passing(owner, list(map(_at_limit, asked)))
            except HostError:
                if not any(map(_has_higher_limit, asked)):
                    raise
                group = self._passing(owner, asked)
                warnings += map(_without_limit, filter(_has_higher_limit, group))
            admitted.update(zip(places, group, strict=True))
        return [admitted[place] for place in range(len(drafts))], warnings

    def _passing(self, owner: Identity, drafts: list[Draft]) -> list[Draft]:
        """One job, or those of a gang."""
        group = [_with_ask(draft, self._machine.completed(draft.spec.ask)) for draft in drafts]
        key = owner, group[0].spec.ask, tuple((gpu.uuid, gpu.fault) for gpu in self._machine.gpus)
        if group[0].spec.gang:
            self._try(owner, group)
        elif key not in self._passed:
            self._try(owner, group)
            if len(self._passed) == _MOST_REMEMBERED:
                self._passed.clear()
            self._passed.add(key)
        return group

    def _check(self, draft: Draft) -> None:
        spec, ask, stages = draft.spec, draft.spec.ask, draft.program.stages
        counts = ask.cpus, ask.gpus, ask.gpu_memory, abs(ask.priority), spec.cap, *draft.indices
        if not (stages and all(stages) and all(each.argv for stage in stages for each in stage)):
            raise HostError("a job needs a command")
        if len(encode(draft.program)) > MOST_PROGRAM_MIB << 20:
            raise HostError(f"a job's commands and variables may take {MOST_PROGRAM_MIB} MiB")
        if not 0 < len(spec.name) <= _MOST_NAME_CHARACTERS:
            raise HostError(f"a job's name has 1 to {_MOST_NAME_CHARACTERS} characters")
        if len(draft.indices) > MOST_TASKS or len(set(draft.indices)) < len(draft.indices):
            raise HostError(f"an array has at most {MOST_TASKS:,} indices, none of them twice")
        if min(counts) < 0 or max(counts) > _MOST_COUNT or not 0 <= ask.memory <= _MOST_AMOUNT:
            raise HostError(f"a number is out of range; this machine has {self._machine}")
        if not 0 <= draft.memory_limit <= _MOST_AMOUNT:
            raise HostError("the memory limit is out of range")
        if not 0 <= ask.time_limit < math.inf:
            raise HostError("the time limit is out of range")
        if (policy := spec.policy) and not 0 <= policy.first_delay < math.inf:
            raise HostError("the delay between retries is out of range")
        if policy and not 0 <= policy.deadline < math.inf:
            raise HostError("the deadline is out of range")
        if not 0 <= (draft.program.grace or 0) <= MOST_GRACE_SECONDS:
            raise HostError(f"a job's grace period is at most {MOST_GRACE_SECONDS} s")
        if ask.queue and self._queues is None:
            raise HostError(f'there is no queue "{ask.queue}", as the daemon has no queues.yaml')

    def _try(self, owner: Identity, group: list[Draft]) -> None:
        machine, spec = self._machine, group[0].spec
        needed = spec.gang.minimum if spec.gang else 1
        pods = list(islice(self._pods(owner, group), max(needed, 1) + machine.threads))
        subject = f"the gang of {needed} with {spec.name}" if spec.gang else spec.name
        if len(pods) < needed:
            raise HostError(f"{subject} can never start, as only {len(pods)} would run at once")
        engine = Engine(preemption="off", instant=True)
        engine.handle(QueuesSeen(self._queues or machine.default_queues()), 0)
        engine.handle(NodeSeen(machine.node()), 0)
        for pod in pods:
            engine.handle(PodSeen(pod), 0)
        while engine.busy:
            engine.decide(0)
        waiting = [task for task in engine.tasks.values() if task.stage is not Stage.PROMISED]
        if len(pods) - len(waiting) < needed:
            why = "; ".join(map(plainly, Adviser(engine).explain(waiting[0]).reasons))
            raise HostError(f"{subject} can never run: {why}. This machine has {machine}")

    def _pods(self, owner: Identity, group: list[Draft]) -> Iterator[Pod]:
        for number, draft in enumerate(group):
            at_once = (draft.spec.cap or MOST_TASKS) if draft.spec.gang else 1
            for index in draft.indices[:at_once] or (None,):
                header = Header(number, 0, owner, draft.spec)
                yield self._machine.pod(header, Ref(number, index), self._queues is not None)


def _with_ask(draft: Draft, ask: Ask) -> Draft:
    return replace(draft, spec=replace(draft.spec, ask=ask))


def _has_higher_limit(draft: Draft) -> bool:
    return draft.memory_limit > draft.spec.ask.memory


def _at_limit(draft: Draft) -> Draft:
    ask = draft.spec.ask
    return _with_ask(draft, replace(ask, memory=max(ask.memory, draft.memory_limit)))


def _without_limit(draft: Draft) -> str:
    limit, given = (format_amount(MEMORY, it) for it in (draft.memory_limit, draft.spec.ask.memory))
    return (
        f"{draft.spec.name} runs without its memory limit of {limit}, with which it could never"
        f" start; it is killed if it uses more than {given}"
    )


def plainly(reason: Reason) -> str:
    """The engine's words, without its choice among nodes."""
    if reason.refusal.code == _CORDONED:
        return "the machine is cordoned"
    message = reason.refusal.message.replace("a node has at most", "there are only")
    if reason.refusal.code.startswith("OutOf"):
        message = message.replace("the largest has", "the machine has")
    return message.replace(" that HAMi's plugin has registered", "")
