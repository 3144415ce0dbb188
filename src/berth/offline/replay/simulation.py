"""A driver with a simulated clock: it submits jobs, binds what is placed, and ends it on time."""

import heapq
import math
from collections import Counter, deque
from collections.abc import Hashable
from typing import Literal, NamedTuple

from msgspec.structs import replace

from berth.engine import api
from berth.engine.api import RESERVE_AFTER, Engine, Search
from berth.formats.traces.trace import Job, Trace
from berth.model.pod import USUAL_DISRUPTION, Disruption, Pod, Submission
from berth.model.queues import NOBODY, QueueConfig, QueueSettings, QueueSpec, User
from berth.offline.arguments import Progress
from berth.offline.replay.fill import with_nodes
from berth.policies import PolicyName
from berth.queues.budgets import SPENT

Order = Literal["backfill", "greedy", "fifo"]
"""With holds; without, so that whatever fits starts; or strictly in the order of arrival."""
CHECKPOINT_COST = 120.0
"""Seconds that a job runs longer for each move."""
_RESUMES = Disruption(allowed=True, checkpointed=math.inf, survived=True)
LONGEST_LULL = 30 * 86400
"""Holds are renewed daily, for ever. Past this, each wait for the engine's timers doubles."""


class Run(NamedTuple):
    """A job's time on a node."""

    job: Job
    queue: str
    start: float
    end: float
    evicted: bool = False
    moves: int = 0
    """How often it was moved meanwhile."""


class Simulation:
    """Runs one trace through one engine."""

    def __init__(
        self,
        trace: Trace,
        policy: PolicyName | None,
        order: Order,
        queues: QueueConfig | None,
        compaction: api.CompactionMode = "off",
        checkpoint_cost: float = CHECKPOINT_COST,
    ) -> None:
        reserve_after = RESERVE_AFTER if order == "backfill" else None
        # A trace's jobs are of one priority, so only queues give a right to evict.
        engine = Engine(
            policy,
            preemption="on" if queues else "off",
            reserve_after=reserve_after,
            compaction=api.CompactionSettings(compaction),
        )
        self._engine = with_nodes(engine, trace)
        self._disruption = USUAL_DISRUPTION if compaction == "off" else _RESUMES
        self._checkpoint_cost = checkpoint_cost
        self._moving: dict[str, tuple[Run, float]] = {}
        """Each with the seconds that it has left."""
        queues = queues and replace(queues, root=_by_age(queues.root))
        self._engine.handle(api.QueuesSeen(queues), 0)
        self._in_turn, self._has_queues = order == "fifo", queues is not None
        self._paths = _paths(queues) if queues else {}
        self._fits: dict[Hashable, bool] = {}
        self._jobs = {job.pod.uid: job for job in trace.jobs if self._could_ever_fit(job.pod)}
        self._to_come = deque(sorted(self._jobs.values(), key=lambda job: job.submitted))
        self._arrived: deque[Job] = deque()
        self._job_of: dict[str, Job] = {}
        """By the UID of each pod that the engine has."""
        self._pods_of: dict[str, list[str]] = {}
        self._evictions = Counter[str]()
        self._running: dict[str, Run] = {}
        self._ends: list[tuple[float, str]] = []
        self._now = self._last_event = 0.0
        self._runs: list[Run] = []

    def run(self, progress: Progress | None = None) -> list[Run]:
        """It ends when nothing runs and nothing is to come; a job that waits then has no run."""
        while self._to_come or self._running or self._awaits_refill():
            self._now = self._next_moment()
            while self._ends and self._ends[0][0] <= self._now:
                _, uid = heapq.heappop(self._ends)
                if uid in self._running and self._running[uid].end <= self._now:
                    self._runs.append(self._running.pop(uid))
                    self._remove(uid, succeeded=True)
            while self._to_come and self._to_come[0].submitted <= self._now:
                self._arrived.append(self._to_come.popleft())
            self._settle()
            if progress:
                progress("Replaying", len(self._runs), len(self._jobs))
        return self._runs

    def _awaits_refill(self) -> bool:
        """A budget that has let nothing start for over a month never will."""
        is_held = any(SPENT in api.codes(task.reasons) for task in self._engine.tasks.values())
        wake = self._engine.next_wake
        return is_held and wake is not None and wake <= self._last_event + 32 * 86400

    def _could_ever_fit(self, pod: Pod) -> bool:
        if (kind := (pod.demand, pod.details)) not in self._fits:
            self._fits[kind] = bool(Search(self._engine.cache, pod).candidates().any())
        return self._fits[kind]

    def _next_moment(self) -> float:
        wake, lull = self._engine.next_wake, self._now - self._last_event
        earliest = self._now + lull if lull > LONGEST_LULL else self._now
        return min(
            self._to_come[0].submitted if self._to_come else math.inf,
            self._ends[0][0] if self._ends else math.inf,
            math.inf if wake is None else max(wake, earliest),
        )

    def _settle(self) -> None:
        engine = self._engine
        while True:
            while self._arrived and not (self._in_turn and engine.tasks):
                self._submit(self._arrived.popleft())
            for decision in engine.decide(self._now):
                self._carry_out(decision)
            if not engine.busy and (engine.tasks or not self._arrived):
                return

    def _submit(self, job: Job) -> None:
        uid, pods = job.pod.uid, job.pods(self._evictions[job.pod.uid])
        submission = self._submission(job) if self._has_queues else job.pod.submission
        self._pods_of[uid] = [pod.uid for pod in pods]
        for pod in pods:
            self._job_of[pod.uid] = job
            self._send(api.PodSeen(replace(pod, created=job.submitted, submission=submission)))

    def _resume(self, run: Run, moved: Pod) -> None:
        job, cost = run.job, self._checkpoint_cost
        self._moving[job.pod.uid] = run._replace(moves=run.moves + 1), run.end - self._now + cost
        if moved.time_limit is not None:
            limit = moved.time_limit - (self._now - (moved.started or 0)) + cost
            job = job._replace(pod=replace(job.pod, time_limit=max(limit, cost)))
        self._submit(job)

    def _submission(self, job: Job) -> Submission:
        """The queue's name is also the user's group, for a queue file's limits and ACLs."""
        name = job.queue.lower() or "default"
        user = User(job.user, (name,)) if job.user else NOBODY
        return Submission(job.pod.uid, self._paths.get(name) or f"root.{name}", user)

    def _remove(self, job: str, *, succeeded: bool = False) -> None:
        pods = self._pods_of.pop(job)
        for uid in pods:
            del self._job_of[uid]
        for uid in pods:
            self._send(api.PodGone(uid, succeeded))

    def _send(self, event: api.Event) -> None:
        self._last_event = self._now
        for decision in self._engine.handle(event, self._now):
            self._carry_out(decision)

    def _carry_out(self, decision: api.Decision) -> None:
        match decision:
            case api.Placed(pod, node) if job := self._job_of.get(pod.uid):
                if (uid := job.pod.uid) not in self._running:
                    path = self._engine.tasks[pod.uid].application.path
                    queue = (path if self._has_queues else job.queue) or "default"
                    fresh = Run(job, queue, self._now, 0), job.runs_for or 0
                    run, left = self._moving.pop(uid, fresh)
                    self._running[uid] = run._replace(end=self._now + left)
                    heapq.heappush(self._ends, (self._now + left, uid))
                bound = replace(pod, node=node, started=self._now, disruption=self._disruption)
                self._send(api.PodSeen(bound))
            case api.Evict(pod) if job := self._job_of.get(pod.uid):
                run = self._running.pop(uid := job.pod.uid)
                self._evictions[uid] += 1
                self._remove(uid)
                if decision.to:
                    self._resume(run, pod)
                else:  # It starts from the beginning.
                    self._runs.append(run._replace(end=self._now, evicted=True))
                    self._submit(run.job)
            case api.Terminate(pod) if job := self._job_of.get(pod.uid):
                self._remove(job.pod.uid)


def _by_age(spec: QueueSpec) -> QueueSpec:
    """A job that waits holds nothing, so every sort policy of a leaf comes to the order of age.

    Told so, the engine tries only the oldest of like jobs, instead of comparing them all.
    """

    def plain(settings: QueueSettings) -> QueueSettings:
        return replace(settings, sort_policy="fifo", sort_by_priority=True)

    return replace(
        spec,
        children=tuple(map(_by_age, spec.children)),
        settings=spec.settings if spec.is_parent else plain(spec.settings),
        template=spec.template and replace(spec.template, settings=plain(spec.template.settings)),
    )


def _paths(queues: QueueConfig) -> dict[str, str]:
    """By name, since a log does not say where an account stands in the tree. The highest wins."""
    below_root = [spec for spec in queues.root.walk() if spec is not queues.root]
    deepest_first = sorted(below_root, key=lambda spec: -spec.path.count("."))
    return {spec.name.lower(): spec.path for spec in deepest_first}
