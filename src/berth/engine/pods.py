"""What the engine does as pods arrive, change, are bound and go."""

from collections.abc import Collection
from functools import partial
from operator import attrgetter

from berth.engine.accounting import Accounting
from berth.engine.backfill.reservations import Backfill
from berth.engine.gangs.lifecycle import Gangs
from berth.engine.messages import Withdrawn
from berth.engine.pod_group import PodGroupState
from berth.engine.preemption.evictions import Evictions
from berth.engine.requests import RequestCounter
from berth.engine.state import EngineState, Task
from berth.model.gangs import Gang, PriorityClass
from berth.model.members import as_member
from berth.model.pod import Pod
from berth.model.refusal import Refusal
from berth.queues.applications import application_key
from berth.queues.order import rank
from berth.queues.states import ApplicationState, Stage
from berth.queues.tree import Application

IDLE_BEFORE_COMPLETED = 30.0


class Pods:
    """Handles every event that is about one pod."""

    def __init__(
        self,
        state: EngineState,
        gangs: Gangs,
        evictions: Evictions,
        backfill: Backfill,
        requests: RequestCounter,
        accounting: Accounting,
        schedulers: Collection[str] | None,
    ) -> None:
        self._state, self._gangs, self._evictions = state, gangs, evictions
        self._backfill, self._requests, self._schedulers = backfill, requests, schedulers
        self._accounting = accounting
        self._classes: dict[str, PriorityClass] = {}

    def see(self, pod: Pod) -> None:
        state = self._state
        task = state.tasks.get(pod.uid)
        self._requests.changed((pod.uid,))
        self._accounting.changed((pod.uid,))
        if pod.membership:
            pod = self._as_member(pod, pod.membership.gang)
        if pod.node is not None:
            self._see_bound(pod, pod.node, task)
        elif task is None:
            if (
                not pod.terminating and pod.uid not in state.cache.assignments
            ):  # a binding is for ever
                if not pod.is_placeholder:
                    state.forecast.mix.see(pod)
                application = state.applications.join(pod, state.now)
                task = state.tasks[pod.uid] = Task(pod, application, min(pod.created, state.now))
                if pod.membership:
                    self._gangs.members.see(pod)
                state.enqueue(task)
        elif task.stage is Stage.BINDING or task.pod.asks_the_same(pod):
            task.pod = pod
        elif pod.terminating:
            self.forget(pod.uid)
        else:
            self._take_back(task)
            was, task.pod = task.pod, pod
            is_regrouped = task.application.route and application_key(was) != application_key(pod)
            if is_regrouped or was.submission != pod.submission:
                self.resubmit(task)
            self._rejoin(task)

    def forget(self, uid: str, succeeded: bool = False, ended: float | None = None) -> None:
        """Nothing is owed twice: whatever the pod's stage, a second call finds nothing to do."""
        state = self._state
        held = state.cache.assignments.get(uid)
        was_evicted = uid in self._evictions.evicted
        self._requests.changed((uid,))
        self._accounting.gone(uid, ended, was_evicted and not succeeded)
        if task := state.tasks.get(uid):
            state.dequeue(task)
            self._close(task, Stage.ENDED)
        elif held:
            state.changed(state.cache.release(uid))
        state.timeline.since.pop(uid, None)
        self._backfill.pod_changed(uid)
        self._evictions.forget(uid)
        self._gangs.members.leave(uid, succeeded=succeeded)
        self._leave_application(uid)
        if held and held.pod.membership and not (was_evicted or held.pod.is_placeholder):
            self._gangs.members.keep_room(held)

    def start_bind(self, uid: str) -> None:
        state = self._state
        task = state.tasks.get(uid)
        if task is None or task.stage is not Stage.ASSUMED:  # the driver has been told already
            return
        pod_group = self._gangs.of_pod.get(uid)
        # The first bind of a gang cannot be undone, so all its members must still fit.
        for other in list(pod_group.members) if pod_group and not pod_group.running else (uid,):
            if other in state.tasks:
                self._review(state.tasks[other])
        if task.stage is Stage.ASSUMED:
            task.move(Stage.BINDING)
            if pod_group:
                pod_group.running.add(uid)

    def fail_bind(self, uid: str, refusal: Refusal) -> None:
        state = self._state
        task = state.tasks.get(uid)
        if task is None or task.stage is not Stage.BINDING:
            return
        if task.pod.terminating:
            self.forget(uid)
        else:
            self._take_back(task)
            state.back_off(task, refusal, partial(self._rejoin, task))

    def resubmit(self, task: Task) -> None:
        """A pod without room leaves an application that is closed, and is judged anew."""
        state = self._state
        state.dequeue(task)
        self._leave_application(task.pod.uid)
        task.application = state.applications.join(task.pod, state.now)
        self._requests.changed((task.pod.uid,))
        state.enqueue(task)

    def gang_declared(self, gang: Gang) -> None:
        """A pod group may name a queue, and may come after its pods."""
        state, pod_group = self._state, self._gangs.pod_groups[gang.key]
        tasks = [state.tasks[uid] for uid in pod_group.members if uid in state.tasks]
        if (gang.queue or gang.named) and not any(task.application.grants for task in tasks):
            for application in {task.application for task in tasks}:
                state.applications.close(application)
            for task in tasks:
                if task.stage in (Stage.WAITING, Stage.BLOCKED):
                    self.resubmit(task)

    def gang_changed(self, pod_group: PodGroupState) -> None:
        """Its members take its priority and claims anew."""
        state = self._state
        for uid in list(pod_group.members):
            pod = (state.tasks.get(uid) or state.cache.assignments[uid]).pod
            if self._as_member(pod, pod_group.key[1]) != pod:
                self.see(pod)

    def route_anew(self, pod_group: PodGroupState) -> None:
        """Its queue or its priority may have changed, and with those whether it may be evicted."""
        state, applications = self._state, self._state.applications
        for uid in pod_group.members:
            application = applications.of_pod.get(uid)
            if application and application.queue and self._speaks_for(application, uid):
                if applications.tree.forest.roots:
                    application.first = (state.tasks.get(uid) or state.cache.assignments[uid]).pod
                application.gang = pod_group.spec or application.gang
                applications.tree.outdated |= applications.route(application) != application.route
                return

    def class_changed(self, name: str, new: PriorityClass | None) -> None:
        self._classes.pop(name, None)
        if new:
            self._classes[name] = new
        for pod_group in list(self._gangs.pod_groups.values()):
            if pod_group.spec and pod_group.spec.priority_class:
                self.gang_changed(pod_group)
                self.route_anew(pod_group)

    def node_changed(self, node: str, came_or_went: bool) -> None:
        state = self._state
        for assignment in list(state.cache.on(node)) if state.quota.node_limits else ():
            state.changed([state.cache.charge_anew(assignment.pod.uid)])
            self._requests.changed((assignment.pod.uid,))
        for assignment in list(state.cache.on(node)) if came_or_went else ():
            if assignment.pod.node:
                self._evictions.track(assignment.pod)
                self._gangs.members.see(assignment.pod)
        self._review_node(node)

    def accept_applications(self) -> None:
        state, running = self._state, list[Pod]()
        # The oldest first, as the first application in a queue decides whose annotations shape it.
        for application in sorted(state.applications.new, key=_age):
            assignments = state.cache.assignments
            bound = [assignments[uid].pod for uid in application.pods if uid not in state.tasks]
            pod_group = self._gangs.of_pod.get(application.first.uid)
            gang = pod_group.spec if pod_group else None
            state.applications.accept(application, gang, bool(bound), state.now)
            self._requests.changed(application.pods)
            self._accounting.changed(application.pods)
            for pod in bound if application.route else ():
                state.cache.charge_anew(pod.uid)
            running += bound
            for uid in application.pods:
                if task := state.tasks.get(uid):
                    if task.stage is not Stage.NEW:
                        state.dequeue(task)
                    state.enqueue(task)
        # By node, so that the pods of one pool lie together in the arrays of candidates.
        for pod in sorted(running, key=attrgetter("node")):
            self._evictions.track(pod)
        if running:
            state.changed([])

    def _speaks_for(self, application: Application, uid: str) -> bool:
        """For a member of a gang. Its first pod may have ended."""
        first, pod_group = application.first.membership, self._gangs.of_pod[uid]
        return first is not None and first.gang == pod_group.key[1]

    def _as_member(self, pod: Pod, gang: str) -> Pod:
        pod_group = self._gangs.pod_groups.get((pod.namespace, gang))
        return as_member(pod.written or pod, pod_group.spec if pod_group else None, self._classes)

    def _see_bound(self, pod: Pod, node: str, task: Task | None) -> None:
        state = self._state
        held = state.cache.assignments.get(pod.uid)
        if held is None and task is None:
            state.forecast.mix.see(pod)
        ours = self._schedulers is None or pod.scheduler in self._schedulers
        if ours and pod.uid not in state.applications.of_pod:
            state.applications.join(pod, state.now)
        if application := state.applications.of_pod.get(pod.uid):
            state.applications.runs(application, state.now)
        adopted = state.cache.adopted(pod, node)
        as_expected = (
            held is not None and held[1:] == adopted[1:] and _looks_the_same(held.pod, pod)
        )
        if as_expected:
            if task and task.stage is Stage.ASSUMED:
                state.outbox.append(Withdrawn(task.pod))
            state.cache.record(adopted)
        else:
            if task:
                state.dequeue(task)
            elif held:
                state.changed(state.cache.release(pod.uid))
            state.changed(state.cache.take(adopted))
        if task:
            self._close(task, Stage.BOUND)
        if pod.time_limit is not None:
            state.timeline.since.setdefault(pod.uid, state.now)
        if held and held.pod.time_limit != pod.time_limit:
            self._backfill.pod_changed(pod.uid)
        if application is None or application.queue or pod.terminating:  # else, once it has one
            self._evictions.track(pod)
        if pod.membership or pod.uid in self._gangs.of_pod:
            self._gangs.members.see(pod)
        if not as_expected:
            self._review_node(node)

    def _close(self, task: Task, stage: Stage) -> None:
        task.move(stage)
        del self._state.tasks[task.pod.uid]
        if task.failures:
            self._state.timers.cancel((Task, task.pod.uid))

    def _take_back(self, task: Task) -> None:
        uid = task.pod.uid
        held = self._state.cache.assignments.get(uid)
        self._state.dequeue(task)
        if pod_group := self._gangs.of_pod.get(uid):
            pod_group.running.discard(uid)
            self._gangs.members.unsettle(pod_group)
            if held:
                self._gangs.members.keep_room(held)

    def _rejoin(self, task: Task) -> None:
        if task.verdict is None:
            self._gangs.members.see(task.pod)
        self._state.requeue(task)

    def _review_node(self, node: str) -> None:
        """After a change on a node, take back what no longer fits there, the last in line first."""
        state = self._state
        self._gangs.members.review_placeholders(node)
        if not state.tasks:
            return
        tasks = [state.tasks.get(held.pod.uid) for held in state.cache.on(node)]
        for task in sorted(filter(None, tasks), key=lambda task: rank(task.pod), reverse=True):
            self._review(task)

    def _review(self, task: Task) -> None:
        state = self._state
        if task.stage is not Stage.ASSUMED or task.assumed_at == state.outside_changes:
            return
        if state.still_fits(state.cache.assignments[task.pod.uid]):
            task.assumed_at = state.outside_changes
        else:
            self._take_back(task)
            self._rejoin(task)

    def _leave_application(self, uid: str) -> None:
        if idle := self._state.applications.leave(uid, self._state.now):
            self._complete_later(idle)

    def _complete_later(self, application: Application) -> None:
        state = self._state
        when = state.now + IDLE_BEFORE_COMPLETED
        state.timers.set(application, when, partial(self._complete, application))

    def _complete(self, application: Application) -> None:
        if application.state is not ApplicationState.COMPLETING:
            return
        if application.grants:  # its gang still keeps room for a lost member
            self._complete_later(application)
        else:
            self._state.applications.finish(application, self._state.now)


def _looks_the_same(one: Pod, other: Pod) -> bool:
    return one.terminating == other.terminating and one.demand == other.demand


def _age(application: Application) -> tuple[float, int, str, str, str]:
    first = application.first
    return first.created, first.position, first.demand.namespace, first.name, first.uid
