"""The engine's one writer: it takes events, and hands out decisions in slices."""

from collections.abc import Collection, Hashable
from itertools import starmap
from typing import assert_never

from berth.engine import messages
from berth.engine.accounting import Accounting
from berth.engine.backfill import RESERVE_AFTER
from berth.engine.backfill.reservations import Backfill
from berth.engine.cache import Assignment
from berth.engine.check import check
from berth.engine.cycle import SchedulingCycle
from berth.engine.gangs.lifecycle import Gangs
from berth.engine.messages import Decision, Event, PreemptionMode
from berth.engine.moves import NO_COMPACTION, CompactionSettings
from berth.engine.moves.compaction import Compaction
from berth.engine.pods import Pods
from berth.engine.preemption.evictions import Evictions
from berth.engine.requests import RequestCounter
from berth.engine.state import EngineState
from berth.fit.hints import QueueingHints, Stale, StaleNode
from berth.fit.solver_jobs import Outcome, SolverJob
from berth.model.dialects import DialectObject
from berth.model.gangs import Budget, Gang, PriorityClass
from berth.model.node import Namespace
from berth.model.objects import ClusterObject
from berth.model.queues import QueueConfig
from berth.policies import Policy, PolicyName
from berth.queues.states import Stage


class Engine:
    """`now` is Unix time, and must never go back.

    `policy` overrides the queue file's. Bound pods are in queues, and can be evicted, only if
    their scheduler is one of `schedulers`; None stands for all. With `instant`, delays count as
    over and no terminating pod is expected to go, as in a plan. With `defer_solving`, a hard
    search goes to the driver as a `Solve`, or goes on in later slices, instead of holding up the
    other pods. Backfill reserves for a blocked job at once if its start is known, else after
    `reserve_after` seconds; with None, never.
    """

    def __init__(
        self,
        policy: PolicyName | None = None,
        *,
        preemption: PreemptionMode = "on",
        schedulers: Collection[str] | None = None,
        instant: bool = False,
        defer_solving: bool = False,
        reserve_after: float | None = RESERVE_AFTER,
        compaction: CompactionSettings = NO_COMPACTION,
    ) -> None:
        self.state = state = EngineState(policy)
        """For the engine's own queries. A driver reads only the other attributes."""
        self.applications, self.quota = state.applications, state.quota
        self.reservations, self.timeline = state.reservations, state.timeline
        self.cluster, self.cache, self.tasks = state.cluster, state.cache, state.tasks
        self.cluster.solver_jobs.deferring = defer_solving
        self.evictions = Evictions(state, preemption, instant, instant or compaction.mode != "off")
        self._backfill = Backfill(state, reserve_after)
        self.gangs = Gangs(state, self.evictions, self._backfill)
        self.compaction = Compaction(state, self.evictions, self.gangs, compaction)
        self._requests = RequestCounter(state)
        self.accounting = Accounting(state, self.evictions, self._requests)
        self._pods = Pods(
            state,
            self.gangs,
            self.evictions,
            self._backfill,
            self._requests,
            self.accounting,
            schedulers,
        )
        self._cycle = SchedulingCycle(
            state, self.gangs, self.evictions, self._backfill, self.compaction.replacements
        )
        self.steps = 0
        """Attempts to place a pod or a gang, so far."""

    @property
    def now(self) -> float:
        return self.state.now

    @property
    def policy(self) -> Policy:
        return self.state.policy

    @property
    def changes(self) -> int:
        """Rises with every event or attempt that may have changed an answer."""
        return self.state.outside_changes + self.steps

    @property
    def search_steps(self) -> int:
        """All work so far: the attempts, and the steps of the ledgers' own searches."""
        return self.steps + self.cluster.solver_jobs.steps

    @property
    def busy(self) -> bool:
        """Whether `decide` has work to do now."""
        state = self.state
        due = state.timers.next is not None and state.timers.next <= state.now
        due = (
            due
            or self._requests.is_due
            or self.accounting.is_due
            or self.compaction.is_due
            or state.applications.tree.outdated
        )
        return bool(
            state.backlog.has_work or state.applications.new or self.gangs.members.changed or due
        )

    @property
    def next_wake(self) -> float | None:
        """When `decide` will next have work to do, if no event comes first."""
        return self.state.timers.next

    def handle(self, event: Event, now: float) -> list[Decision]:
        """Bring the cache up to date. Nothing is placed here, so an event is always quick."""
        self.state.now = now
        match event:
            case messages.PodSeen():
                self._pods.see(event.pod)
            case messages.PodGone(uid, succeeded, ended):
                self._pods.forget(uid, succeeded, ended)
                self.compaction.replacements.pod_gone()
            case messages.RoomAsked(like):
                if placeholder := self.gangs.request(like):
                    self._pods.see(placeholder)
            case messages.BindStarting(uid):
                self._pods.start_bind(uid)
            case messages.BindFailed(uid, refusal):
                self._pods.fail_bind(uid, refusal)
            case messages.EvictionFailed(uid):
                self.evictions.failed(uid)
            case messages.NodeSeen(node):
                if node != (known := self.cluster.table.get(node.name)):
                    self._observed(self.cache.put_node(node))
                    self._pods.node_changed(node.name, came_or_went=known is None)
            case messages.NodeGone(name):
                if name in self.cluster.table.columns:
                    self._observed(self.cache.remove_node(name))
                    self._pods.node_changed(name, came_or_went=True)
            case messages.NamespaceSeen(namespace):
                self._see_namespace(namespace.name, namespace)
            case messages.NamespaceGone(name):
                self._see_namespace(name, None)
            case messages.ObjectSeen(cluster_object):
                self._learn(type(cluster_object), cluster_object.key, cluster_object)
            case messages.ObjectGone(kind, key):
                self._learn(kind, key, None)
            case messages.QueuesSeen(config):
                tree = self.state.applications.tree
                if config != (tree.config if tree.has_file else None):
                    self._configure(config)
            case messages.Reexplained(uid, reasons):
                self.state.retell(self.tasks[uid], reasons)
            case messages.Solved(solver_job, outcome):
                self._solved(solver_job, outcome)
            case messages.UsageSeen(history, has_running):
                self.accounting.restore(history, has_running)
            case _:
                assert_never(event)
        return self._sent()

    def settle_arrivals(self, now: float) -> None:
        """Put new applications in their queues and restore their placeholders; place no pod."""
        self.state.now = now
        self._accept_applications()
        self.accounting.update()
        self._refresh_gangs()
        if self._requests.is_due:
            self._requests.update_limits()

    def decide(self, now: float, steps: int = 256) -> list[Decision]:
        """Take at most `steps` cycles. A slice also ends with an eviction, which is urgent news."""
        self.settle_arrivals(now)
        evicted = len(self.evictions.evicted)
        self.state.timers.run(now)
        self.settle_arrivals(now)
        for _ in range(steps):
            self.cluster.solver_jobs.begin_attempt()
            if len(self.evictions.evicted) != evicted:
                break
            if not self._cycle.take_next():
                self.compaction.step()
                break
            self.steps += 1
        self._refresh_gangs()
        return self._sent()

    def still_fits(self, assignment: Assignment) -> bool:
        """Whether a pod could be given the same room and devices again."""
        return self.state.still_fits(assignment)

    def review_proofs(self) -> bool:
        """For `instant`, where no timer does it: look at each proof of no victims. True if busy."""
        self.evictions.no_victims.review_all()
        return self.busy

    def check(self, *, answers: bool = True) -> None:
        """Recompute everything from the nodes and pods, and raise AssertionError if it differs.

        Most of the time goes to `answers`: searching for each waiting pod again, with cold caches.
        """
        check(self.state, self.evictions, self.gangs, answers)
        self._requests.check()

    def _sent(self) -> list[Decision]:
        if self.state.reservations.backfills:
            self._backfill.review()
        if self.compaction.mode != "off":
            self.compaction.watch()
        decisions, self.state.outbox = self.state.outbox, []
        if self.cluster.solver_jobs.deferring:
            decisions += starmap(messages.Solve, self.cluster.solver_jobs.to_send())
        return decisions

    def _refresh_gangs(self) -> None:
        while spent := self.gangs.refresh():
            for uid in spent:
                self._pods.forget(uid)

    def _solved(self, solver_job: SolverJob, outcome: Outcome) -> None:
        state = self.state
        touched, retry = self.cluster.solver_jobs.solved(solver_job, outcome)
        state.backlog.wake([touched])
        if retry:
            when = state.now + retry.delay
            state.timers.set(solver_job, when, lambda: state.backlog.wake([(retry.allow(),)]))

    def _observed(self, touched: list[QueueingHints]) -> None:
        hints = [hint for each in touched for hint in each]
        self.state.changed([hints])
        self._requests.changed()
        stale = {hint.uid for hint in hints if isinstance(hint, Stale)}
        for node in {hint.name for hint in hints if isinstance(hint, StaleNode)}:
            stale.update(held.pod.uid for held in self.cache.on(node))
        for uid in sorted(stale):
            if (held := self.cache.assignments.get(uid)) and held.pod.node:
                self._pods.see(held.pod)
            elif (task := self.tasks.get(uid)) and task.stage is Stage.WAITING:
                self.state.dequeue(task, keep_reservation=True)
                self.state.enqueue(task)

    def _learn(
        self, kind: type[ClusterObject], key: Hashable, cluster_object: ClusterObject | None
    ) -> None:
        old = self.cache.cluster_objects.get((kind, key))
        if cluster_object == old:
            return
        self._observed([self.cache.learn(kind, key, cluster_object)])
        match cluster_object, old:
            case (Gang() as gang, _) | (None, Gang() as gang):
                self.gangs.members.declare(gang.key, gang if cluster_object else None)
                self._pods.gang_changed(self.gangs.pod_groups[gang.key])
                if old is None:
                    self._pods.gang_declared(gang)
                self._pods.route_anew(self.gangs.pod_groups[gang.key])
            case (DialectObject(), _) | (None, DialectObject()):
                tree = self.state.applications.tree
                tree.objects.pop((kind, key), None)
                if isinstance(cluster_object, DialectObject):
                    tree.objects[kind, key] = cluster_object
                tree.outdated = True
            case (PriorityClass() as named, _) | (None, PriorityClass() as named):
                self._pods.class_changed(named.name, named if cluster_object else None)
            case (Budget() as budget, _) | (None, Budget() as budget):
                self.evictions.see_budget(budget.key, budget if cluster_object else None)

    def _see_namespace(self, name: str, namespace: Namespace | None) -> None:
        labels, quota = (namespace.labels, namespace.quota) if namespace else (None, None)
        if touched := self.cluster.pod_index.label_namespace(name, labels):
            self.state.changed([touched])
        tree = self.state.applications.tree
        changed = quota != tree.namespace_quotas.pop(name, None)
        if quota:
            tree.namespace_quotas[name] = quota
        tree.outdated |= changed

    def _accept_applications(self) -> None:
        """The tree is made anew once for all the objects of a list."""
        tree = self.state.applications.tree
        while tree.outdated or self.state.applications.new:
            if tree.outdated:
                self._configure(tree.config if tree.has_file else None)
            self._pods.accept_applications()

    def _configure(self, config: QueueConfig | None) -> None:
        """Order and quota may both have changed, so every waiting pod gets in line anew."""
        state = self.state
        waiting = [
            task
            for task in self.tasks.values()
            if task.stage is Stage.WAITING
            or (task.stage is Stage.BLOCKED and not (task.verdict or task.application.refusal))
        ]
        charged_otherwise = bool(state.applications.tree.forest.roots or self.quota.node_limits)
        for task in waiting:
            state.dequeue(task, keep_reservation=True)
        state.applications.configure(config, state.now)
        state.choose_policy(config)
        state.backlog.active = self.quota.choose_policy().active
        self.accounting.configured()
        state.changed([(self.evictions.no_victims,)])
        if charged_otherwise or state.applications.tree.forest.roots or self.quota.node_limits:
            self._requests.changed([*self.tasks, *self.cache.assignments])
            for uid, held in list(self.cache.assignments.items()):
                self.cache.charge_anew(uid)
                if held.pod.node:
                    self.evictions.track(held.pod)
            self.gangs.members.changed.update(dict.fromkeys(self.gangs.pod_groups.values()))
        for task in waiting:
            state.enqueue(task)
        for task in self.tasks.values():
            roomless = task.stage in (Stage.WAITING, Stage.BLOCKED) and task.verdict is None
            kept = (
                state.applications.is_open(task.application)
                or task.pod.uid in state.reservations.nomination_of
            )
            if roomless and not kept:
                self._pods.resubmit(task)
        state.timers.set(QueueConfig, state.now, self._watch_maxima)

    def _watch_maxima(self) -> None:
        for queue in self.state.applications.tree.root.walk():
            self.evictions.watch_maximum(queue)
