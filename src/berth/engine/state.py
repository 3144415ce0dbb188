"""The life of a pod that is not bound yet: waiting, assumed or nominated."""

import math
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import partial

from berth.engine.cache import Assignment
from berth.engine.cluster_state import ClusterState
from berth.engine.messages import Decision, Nominated, Placed, Refused, Terminate, Withdrawn
from berth.engine.pod_group import PodGroupState
from berth.engine.progress import Progress
from berth.engine.room.reservation import Reservation
from berth.engine.room.reservations import KEPT
from berth.engine.timers import Timers
from berth.engine.waiting.backlog import Alarm, Backlog, ParkedGroup, Tier
from berth.engine.waiting.keys import WaitKey
from berth.engine.waiting.openings import Proof
from berth.fit.hints import QueueingHints
from berth.model.gangs import GangKey
from berth.model.pod import Pod
from berth.model.refusal import Reason, Refusal
from berth.model.times import backoff
from berth.policies import PolicyName
from berth.policies.preferences import uses_accelerators
from berth.queues.budgets import Balance, Budgets
from berth.queues.states import TASK_MOVES, ApplicationState, Stage, moved
from berth.queues.tree import Application

FIRST_BACKOFF = 0.5
LONGEST_BACKOFF = 60.0


@dataclass(slots=True)
class Task:
    """A pod that the engine must place, from its arrival until it is seen bound."""

    pod: Pod
    application: Application
    arrived: float
    stage: Stage = Stage.NEW
    reasons: tuple[Reason, ...] = ()
    """The last that were sent."""
    failures: int = 0
    assumed_at: int = 0
    """The count of outside changes when its assumed room was last known to hold."""
    verdict: Refusal | None = None
    """Set once the engine has given up on it."""
    start: str = ""
    """The last estimate that was sent."""
    progress: Progress | None = None
    """Of a search for victims that is undecided."""
    note: Reason | None = None
    """The moves after which it would fit."""

    @property
    def told(self) -> tuple[Reason, ...]:
        return (*self.reasons, self.note) if self.note and self.reasons else self.reasons

    def move(self, stage: Stage) -> None:
        self.stage = moved(TASK_MOVES, self.stage, stage)


def codes(reasons: Iterable[Reason]) -> set[str]:
    return {reason.refusal.code for reason in reasons}


class EngineState(ClusterState):
    """Adds the waiting pods, timers and outgoing decisions, for the parts that decide."""

    def __init__(self, policy: PolicyName | None) -> None:
        super().__init__(policy)
        self.outbox: list[Decision] = []
        self.timers = Timers()
        self.backlog = Backlog(
            self.quota.policy.active, self.timers, self.reservations, self.node_changes
        )
        self.tasks: dict[str, Task] = {}
        self.budgets = Budgets(self.applications.tree, self.applications.meter)
        self.outside_changes = 0
        self.pod_groups: dict[GangKey, PodGroupState] = {}
        self.changed_gangs: dict[PodGroupState, None] = {}
        """Those whose order, deadlines and status are out of date."""

    def changed(self, touched: list[QueueingHints]) -> None:
        """Something happened that the engine did not decide."""
        self.outside_changes += 1
        if not self.backlog and not self.backlog.has_sleepers:
            return
        # Any change may leave room for both a preemptor and the pods that its nomination keeps out.
        self.backlog.wake([*touched, (KEPT,)] if self.reservations.nominations else touched)

    def enqueue(self, task: Task) -> None:
        """Give a new task its place, unless it has to wait for its application or a backoff."""
        pod, application = task.pod, task.application
        if application.state is ApplicationState.NEW:
            return
        if refusal := task.verdict or application.refusal:
            task.move(Stage.BLOCKED)
            self.tell(task, (Reason(refusal),))
            self._send(Terminate(pod, refusal))
        elif blockers := self.blockers(task):
            task.move(Stage.BLOCKED)
            self.tell(task, tuple(map(Reason, blockers)))
        elif not task.failures or (Task, pod.uid) not in self.timers:
            task.move(Stage.WAITING)
            pod_group = self.pod_group_of.get(pod.uid)
            nomination = self.reservations.nomination_of.get(pod.uid)
            is_nominated = pod.nominated is not None or bool(nomination and not nomination.yields)
            is_urgent = is_nominated or (pod_group is not None and pod_group.is_urgent(pod))
            tier = Tier.LAST if self.spent_budget(pod, stops=False) else Tier.USUAL
            self.backlog.add(pod, Tier.URGENT if is_urgent else tier)

    def blockers(self, task: Task) -> tuple[Refusal, ...]:
        """Why no node is even tried: the pod's own causes, and its queue's."""
        queue = task.application.queue
        refusal = queue and self.quota.policy.refusal(task.pod, queue)
        if not refusal and (spent := self.spent_budget(task.pod, stops=True)):
            refusal = self.budgets.refusal(spent)
        return (*task.pod.blockers, refusal) if refusal else task.pod.blockers

    def spent_budget(self, pod: Pod, stops: bool) -> Balance | None:
        """One with that effect, that was spent before the pod's job started."""
        application = self.budgets.exist and self.applications.of_pod.get(pod.uid)
        if not (application and uses_accelerators(pod)):
            return None
        pod_group = self.pod_group_of.get(pod.uid)
        members = [pod_group.members[uid] for uid in pod_group.running] if pod_group else []
        runs = self.applications.meter.runs
        starts = (
            runs[it.uid].started if it.uid in runs else it.started or self.now
            for it in (pod, *members)
            if it.node
        )
        return self.budgets.spent(application, stops, by=min(starts, default=math.inf))

    def dequeue(self, task: Task, *, keep_reservation: bool = False) -> None:
        """Take back all that a task has: its place in line, or its room."""
        uid = task.pod.uid
        if task.stage is Stage.WAITING:
            self.backlog.remove(uid)
        elif task.stage in (Stage.ASSUMED, Stage.BINDING):
            self.timeline.since.pop(uid, None)
            self.changed(self.cache.release(uid))
        if task.stage is Stage.ASSUMED:
            self.outbox.append(Withdrawn(task.pod))
        if not keep_reservation:
            if nomination := self.reservations.nomination_of.get(uid):
                self.end_nomination(nomination)
            self.give_up_backfill(task)
        if task.stage is not Stage.NEW:
            task.move(Stage.NEW)

    def requeue(self, task: Task) -> None:
        self.dequeue(task)
        self.enqueue(task)

    def back_off(self, task: Task, refusal: Refusal, then: Callable[[], object]) -> None:
        delay = backoff(task.failures, FIRST_BACKOFF, LONGEST_BACKOFF)
        task.failures += 1
        self.timers.set((Task, task.pod.uid), self.now + delay, then)
        self.tell(task, (Reason(refusal),))

    def assume(self, task: Task, assignment: Assignment) -> None:
        """The assignment is taken already."""
        self.backlog.remove(task.pod.uid)
        task.move(Stage.ASSUMED)
        task.reasons, task.start, task.assumed_at = (), "", self.outside_changes
        if task.pod.time_limit is not None:
            self.timeline.since[task.pod.uid] = self.now
        task.progress = task.note = None
        if self.reservations.backfills:
            self.give_up_backfill(task)
        self.applications.runs(task.application, self.now)
        if task.pod.membership:
            task.application.revise()
        allotments = assignment.allotments if task.pod.details else ()
        self.outbox.append(Placed(task.pod, assignment.node, allotments))

    def park(
        self,
        tasks: Iterable[Task],
        key: WaitKey,
        proof: Proof,
        reasons: tuple[Reason, ...],
        subqueue: Hashable = None,
        *alarms: Alarm,
    ) -> None:
        """`subqueue` sets apart the pods that the `alarms` should have tried again."""
        group = None
        for task in tasks:
            group = self.backlog.park(
                task.pod.uid, key, self.backlog.subqueue_key(task.pod, subqueue), *alarms
            )
            self.tell(task, reasons)
        if group:
            self.put_to_sleep(group, proof, reasons)

    def put_to_sleep(self, group: ParkedGroup, proof: Proof, reasons: tuple[Reason, ...]) -> None:
        is_news = codes(group.reasons) != codes(reasons)
        if type(group.key) is PodGroupState:
            proof = self._lasting(proof, [self.tasks[it].pod for it in self.backlog.members(group)])
        self.backlog.sleep(group, proof, reasons)
        for uid in self.backlog.members(group) if is_news else ():
            self.tell(self.tasks[uid], reasons)

    def tell(self, task: Task, reasons: tuple[Reason, ...]) -> None:
        if task.reasons is not reasons and codes(task.reasons) != codes(reasons):
            task.reasons = reasons
            self._send(Refused(task.pod, task.told, task.start))

    def retell(self, task: Task, reasons: tuple[Reason, ...]) -> None:
        """Outside a cycle. A gang's next cycle may repeat its last reasons, so those change too."""
        pod_group = self.pod_group_of.get(task.pod.uid)
        if pod_group and pod_group.reasons and codes(pod_group.reasons) == codes(task.reasons):
            pod_group.reasons = reasons
        self.tell(task, reasons)
        task.reasons = reasons

    def tell_start(self, task: Task, start: str) -> None:
        """An estimate is in whole minutes, so that it is not sent again for every change."""
        if start != task.start:
            task.start = start
            if task.reasons:
                self._send(Refused(task.pod, task.told, start))

    def tell_note(self, task: Task, note: Reason | None) -> None:
        if note != task.note:
            task.note = note
            if task.reasons:
                self._send(Refused(task.pod, task.told, task.start))

    def nominate(self, nomination: Reservation, deadline: float) -> None:
        """Its pods go first once their victims have left, unless they must give way to others."""
        for uid in nomination.places:  # A pod has at most one.
            if earlier := self.reservations.nomination_of.get(uid):
                self.end_nomination(earlier)
        self.reservations.add(nomination)
        self.timers.set(nomination, deadline, partial(self.end_nomination, nomination))
        for uid, place in nomination.places.items():
            if task := self.tasks.get(uid):
                self._send(Nominated(place.pod, place.node))
                task.progress = task.note = None
                self._requeue_waiting(task)

    def end_nomination(self, nomination: Reservation, *, used: bool = False) -> None:
        self.end_reservation(nomination)
        for charge in self.reservations.charges(nomination):
            charge.application.revise()
        for uid, place in () if used else nomination.places.items():
            if task := self.tasks.get(uid):
                self._send(Nominated(place.pod, None))
                self._requeue_waiting(task)

    def give_up_backfill(self, task: Task) -> None:
        if self.reservations.backfills and (backfill := self.reservations.backfill_of(task.pod)):
            self.end_reservation(backfill)

    def end_reservation(self, reservation: Reservation) -> None:
        self.timers.cancel(reservation)
        self.backlog.wake(self.reservations.remove(reservation))

    def _lasting(self, proof: Proof, gang: list[Pod]) -> Proof:
        """Each gang is a group of its own, so no new reservation's room may wake them all."""
        limits = [pod.time_limit for pod in gang if pod.time_limit is not None]
        if not limits or any(it.is_node_bound or self.reservations.backfill_of(it) for it in gang):
            return proof
        return proof.with_time_limit(min(limits))

    def _send(self, decision: Refused | Nominated | Terminate) -> None:
        """No driver knows a placeholder, so its gang's status speaks for it."""
        if not decision.pod.is_placeholder:
            self.outbox.append(decision)
        elif pod_group := self.pod_group_of.get(decision.pod.uid):
            self.changed_gangs[pod_group] = None

    def _requeue_waiting(self, task: Task) -> None:
        if task.pod.uid in self.backlog:
            self.dequeue(task, keep_reservation=True)
            self.enqueue(task)
