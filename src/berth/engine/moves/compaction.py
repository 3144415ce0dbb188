"""When moves are sought, for whom, and what is then reported or carried out."""

import math
from collections import deque
from collections.abc import Hashable, Iterator
from functools import partial
from itertools import islice

import numpy as np

from berth.engine.backfill.lookahead import Lookahead
from berth.engine.gangs.lifecycle import Gangs
from berth.engine.messages import Evict
from berth.engine.moves import LEAST_CAP, PODS_FOR_A_MOVE, CompactionSettings
from berth.engine.moves.jobs import (
    BlockedJob,
    beside_reservations,
    blocked_job,
    in_order,
    is_leaving,
    little_used,
)
from berth.engine.moves.movable import MoveRules, consents, learn
from berth.engine.moves.replacements import Replacements
from berth.engine.moves.search import MoveSearch, Proposal
from berth.engine.placement.job import Job
from berth.engine.placement.search import JobSearch
from berth.engine.preemption.evictions import PATIENCE, Evictions
from berth.engine.progress import STEPS_PER_CYCLE, Progress
from berth.engine.room.reservation import Kind, Reservation
from berth.engine.state import EngineState, Task
from berth.engine.trial import Trial, single
from berth.fit.cards_held import cards_held
from berth.fit.columns import Mask
from berth.model.pod import Pod
from berth.model.refusal import Reason, Refusal
from berth.model.usage import HOUR, format_hours
from berth.model.words import counted

WOULD_MOVE, MOVED = "WouldFitAfterMoves", "Moved"
MOST_JOBS, MOST_JOBS_IN_A_PLAN = 4, 50
"""Searched for in one round, of `_LOOKED_AT` times as many. So many nodes are emptied, too."""
_LOOKED_AT = 16
INTERVALS = {"on": 10.0, "report": 60.0}
"""Seconds between two rounds, at least."""
SOON = 600.0
"""No pod is moved for a job that time limits will let start within so many seconds."""
_MOST_NAMED = 4


class Compaction:
    """Works in rounds, one search in each slice, while no pod is waiting for its cycle."""

    def __init__(
        self, state: EngineState, evictions: Evictions, gangs: Gangs, settings: CompactionSettings
    ) -> None:
        self._state, self._evictions, self._gangs = state, evictions, gangs
        self._settings, self.mode = settings, settings.mode
        self.replacements = Replacements(state, gangs)
        self.carried_out: list[tuple[Proposal, str | None]] = []
        """In a plan. Each with the node that it empties, if it is for no job."""
        self._round: Iterator[None] | None = None
        self._last_round = -math.inf
        self._as_of: Hashable = None
        self._recent: deque[float] = deque()
        """When each pod was moved, for an hour."""
        self._moved_for: dict[Hashable, set[str]] = {}
        """By a waiting job's gang or UID: the pods that came of moves for it."""
        self._told: set[str] = set()
        self._leaving_nodes: tuple[int, Mask] = -1, np.zeros(0, dtype=np.bool_)

    @property
    def is_due(self) -> bool:
        return self._round is not None

    def step(self) -> None:
        """For when every waiting pod is parked."""
        if self._round is not None and next(self._round, self) is self:
            self._round, self._last_round = None, self._state.now

    def watch(self) -> None:
        """After any change, a round is due, if there is anything to move for."""
        state = self._state
        if self._round is None and self._as_of != self._stamp():
            is_emptying = self.mode == "on" and (
                self._settings.empty_below or self._leaving().any()
            )
            if len(state.backlog) or is_emptying:
                pause = 0 if self._evictions.instant else INTERVALS[self.mode]
                self._again(max(self._last_round + pause, state.now))

    def _stamp(self) -> Hashable:
        state = self._state
        pods = len(state.backlog), len(state.cache.assignments)
        moving = len(state.reservations.nominations), self._evictions.refusals
        return self.mode, state.outside_changes, pods, moving

    def _again(self, when: float) -> None:
        if when < math.inf:
            self._state.timers.set_by(Compaction, when, self._begin)

    def _begin(self) -> None:
        if self._round is None:
            self._round = self._steps()

    def _steps(self) -> Iterator[None]:
        state, told, kinds = self._state, set[str](), set[Hashable]()
        most = MOST_JOBS_IN_A_PLAN if self._evictions.instant else MOST_JOBS
        self._as_of = self._stamp()
        self._moved_for = {
            job: moved
            for job, moved in self._moved_for.items()
            if job in state.tasks or job in state.pod_groups
        }
        firsts = in_order(state, map(state.tasks.__getitem__, state.backlog.firsts()))
        for task in firsts[: most * _LOOKED_AT]:
            if not (job := blocked_job(state, self._gangs, task)) or job.kind in kinds:
                continue
            while not learn(state, self._evictions):
                yield
                job = None
            if job := job or blocked_job(state, self._gangs, task):
                kinds.add(job.kind)
                told.update(self._for_job(job))
                yield
            if len(kinds) == most:
                break
        for task in filter(None, map(state.tasks.get, self._told - told)):
            state.tell_note(task, None)
        self._told = told
        if self.mode == "on":
            yield from islice(self._empty_nodes(), most * _LOOKED_AT)

    def _for_job(self, job: BlockedJob) -> list[str]:
        """Returns the pods that it has told of moves."""
        state, pod = self._state, job.task.pod
        moved = self._moved_for.get(_key(pod), set())
        most = min(self._cap(self._settings.most_for_a_job) - len(moved), self._left_this_hour())
        if most <= 0:
            return []
        with beside_reservations(state, job.task):
            rules = MoveRules(self.mode == "on", most=most, staying=moved)
            search = MoveSearch(state, self._evictions, rules, job.selection)
            proposal = search.for_job()
            if proposal is None:
                self._again(search.movable.next_ripe)
                return []
            if self._can_wait(job, proposal):
                return []
        if self.mode == "on":
            self._carry_out(proposal, job.task, None)
            return []
        note = _report(pod, proposal)
        tasks = list(filter(None, (state.tasks.get(it.pod.uid) for it in proposal.places)))
        for task in tasks:
            state.tell_note(task, note)
        return [task.pod.uid for task in tasks]

    def _can_wait(self, job: BlockedJob, proposal: Proposal) -> bool:
        """For pods that are leaving; or for time limits, if that idles less than moves lose."""
        state, progress = self._state, Progress(may_wait=False, left=STEPS_PER_CYCLE)
        with Trial(state.cache) as trial:
            for uid, until in self._evictions.leaving.items():
                if until > state.now:
                    trial.release(uid)
            search, mark = JobSearch(state, Job(state, job.selection), progress), trial.mark()
            if search.place(trial, {}):
                return True
            trial.roll_back(mark)
            if not state.timeline.since:
                return False
            lone = single(job.task.pod) if search.job.is_one_pod else None
            found = Lookahead(state, trial).future_start(lone or search.greedy.by_making_room)
        if not (found and found.estimate.is_known):
            return False
        table, wait = state.cluster.table, found.estimate.start - state.now
        gpus = sum(
            cards_held(state.cluster, it.pod, it.granted, table.get(it.node))[0]
            for it in proposal.places
        )
        if is_soon := wait <= SOON or (gpus > 0 and wait * gpus <= proposal.lost):
            self._again(max(found.estimate.start, state.now) + SOON)  # A limit may be overrun.
        return is_soon

    def _empty_nodes(self) -> Iterator[None]:
        """Only a node that is worth a search takes a slice, so the others hold up none."""
        state, table = self._state, self._state.cluster.table
        for name in table.named(self._leaving()):
            if name in table.columns and any(self._consents(name)):
                self._empty(table.columns[name], self._leaving(), as_a_whole=False)
                yield
        version = table.version
        below = self._settings.empty_below
        for column, emptier in little_used(state, below) if below else ():
            # One at a time: a node that is being emptied, or filled, looks as it did before.
            if (
                self._evictions.evicted
                or state.reservations.nominations
                or len(state.backlog)
                or table.version != version
            ):
                return
            if all(self._consents(table.node(column).name)):
                self._empty(column, emptier | self._leaving(), as_a_whole=True)
                yield

    def _consents(self, node: str) -> Iterator[bool]:
        state = self._state
        return (consents(state, it.pod) for it in state.cache.on(node) if not it.pod.is_node_bound)

    def _empty(self, column: int, avoided: Mask, as_a_whole: bool) -> None:
        state = self._state
        if (most := self._left_this_hour()) > 0:
            search = MoveSearch(state, self._evictions, MoveRules(True, most=most), avoided)
            self._again(search.movable.next_ripe)
            if proposal := search.off_node(column, as_a_whole):
                self._carry_out(proposal, None, state.cluster.table.node(column).name)

    def _carry_out(self, proposal: Proposal, task: Task | None, node: str | None) -> None:
        state, moves = self._state, proposal.moves
        waits_on = {move.pod.uid for move in moves}
        moved = self._moved_for.setdefault(_key(task.pod), set()) if task else set()
        for unit in proposal.units:
            self.replacements.reserve([move.place for move in unit], waits_on, moved)
        beneficiary = None
        if task:
            beneficiary = proposal.named_places[0].pod
            state.give_up_backfill(task)
            nomination = Reservation(Kind.NOMINATION, task.pod.uid, task.pod, waits_on)
            state.nominate(nomination.add(proposal.places), state.now + PATIENCE)
        self._evictions.evict_together(
            [
                Evict(pod, _why(pod, beneficiary, node, place.node), beneficiary, place.node)
                for pod, place in moves
            ]
        )
        self._recent += [state.now] * len(moves)
        if self._evictions.instant:
            self.carried_out.append((proposal, node))

    def _cap(self, stated: int | None) -> int:
        pods = len(self._state.cache.assignments)
        return max(LEAST_CAP, pods // PODS_FOR_A_MOVE) if stated is None else stated

    def _left_this_hour(self) -> int:
        while self._recent and self._recent[0] <= self._state.now - HOUR:
            self._recent.popleft()
        if self._recent:  # A search that the cap has cut short may succeed then.
            self._again(self._recent[0] + HOUR)
        return self._cap(self._settings.most_an_hour) - len(self._recent)

    def _leaving(self) -> Mask:
        table = self._state.cluster.table
        if self._leaving_nodes[0] != table.version:
            flags = [node is not None and is_leaving(node) for node in table.nodes]
            self._leaving_nodes = table.version, np.array(flags, dtype=np.bool_)
        return self._leaving_nodes[1]


def _key(pod: Pod) -> Hashable:
    return (pod.namespace, pod.membership.gang) if pod.membership else pod.uid


def _why(moved: Pod, job: Pod | None, emptied: str | None, to: str) -> Refusal:
    who = f"the pod {job.name}" if job and job.namespace == moved.namespace else "a waiting job"
    cause = f"empties the node {emptied}" if emptied else f"makes room for {who}"
    return Refusal(MOVED, f"{cause}; its replacement goes to {to}")


def _report(pod: Pod, proposal: Proposal) -> Reason:
    """It names no pod of another namespace, and is rounded so that it seldom changes."""
    moves = proposal.moves
    name = partial(_name_for, pod.namespace)
    listed = [f"{name(old)} from {old.node} to {new.node}" for old, new in moves[:_MOST_NAMED]]
    more = f", and {len(moves) - _MOST_NAMED:,} more" * (len(moves) > _MOST_NAMED)
    hours = format_hours(2 ** math.ceil(math.log2(max(proposal.lost / HOUR, 1))) * HOUR)
    message = (
        f"would fit after {counted(len(moves), 'move')}, losing at most {hours} GPU hours:"
        f" {', '.join(listed)}{more}"
    )
    return Reason(Refusal(WOULD_MOVE, message))


def _name_for(namespace: str, pod: Pod) -> str:
    return pod.name if pod.namespace == namespace else "a pod of another namespace"
