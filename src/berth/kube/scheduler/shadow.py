"""Following the scheduler in charge without writing, and noting where Berth would differ.

The engine runs no cycle, so its cache is always the real cluster's. Each binding and each victim is
judged against it as it stood just before, and one difference never leads to another.
"""

import asyncio
import logging
from collections import Counter, deque
from collections.abc import Iterator
from itertools import chain
from typing import Literal

from berth.engine.api import (
    Decision,
    Diagnosis,
    Engine,
    Event,
    PodGone,
    PodSeen,
    Prospects,
    Search,
    Solve,
    codes,
)
from berth.fit.solver_jobs import UNDECIDED
from berth.formats.kubernetes import schema
from berth.kube import metrics
from berth.kube.api import Client
from berth.kube.scheduler.solver import Solver
from berth.kube.watch.scope import Scope
from berth.kube.watch.view import ClusterView
from berth.model.answers import Reason, Result
from berth.model.pod import Pod
from berth.operations.waiting import steady_time
from berth.policies import PolicyName

log = logging.getLogger(__name__)

SWEEP_SECONDS = 2.0
MOST_KEPT = 1000
"""Of each kind of difference."""

MOST_PREEMPTORS = 20
"""The unlike jobs for which victims are searched at one time."""

Outcome = Literal[
    "sameNode",
    "otherNode",
    "wouldRefuse",
    "wouldPlace",
    "wouldPreempt",
    "sameVictim",
    "otherVictim",
    "wouldSpare",
    "undecided",
]


class Difference(Result, frozen=True):
    """One pod on which Berth and the scheduler in charge disagree."""

    outcome: Outcome
    namespace: str
    name: str
    node: str | None
    """Where the scheduler in charge bound it."""
    berth: str | None
    """Where Berth would have."""
    reasons: tuple[Reason, ...] = ()
    """What Berth has against `node`."""
    victims: tuple[str, ...] = ()
    """Whom Berth would evict, as NAMESPACE/NAME."""


class Comparison(Result, frozen=True):
    """What `/shadow` answers."""

    counts: dict[Outcome, int]
    differences: list[Difference]


class Shadow:
    """Compares each binding and preemption in the cluster with what Berth would have decided."""

    def __init__(self, client: Client, scope: Scope, policy: PolicyName | None) -> None:
        self.engine = Engine(
            policy, preemption="report", schedulers=scope.schedulers or None, defer_solving=True
        )
        self._solver = Solver(self._observe)
        self.view = ClusterView(client, scope, self._observe)
        self.view.pod_handlers.append(self)
        self._prospects = Prospects(self.engine)
        self._unbound: dict[str, Pod] = {}
        self._counts: Counter[Outcome] = Counter()
        self._past: dict[Outcome, deque[Difference]] = {
            outcome: deque(maxlen=MOST_KEPT)
            for outcome in ("wouldRefuse", "wouldSpare", "otherVictim", "otherNode")
        }
        self._left_waiting: dict[str, Difference] = {}
        self._preempted: set[str] = set()
        self._own_victims: tuple[str, ...] = ()
        self._own_victims_until = 0.0
        self._changed = False

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.view.run())
            tasks.create_task(self._sweep())
            tasks.create_task(self._solver.run())

    def report(self) -> Comparison:
        differences = [*self._left_waiting.values(), *chain(*self._past.values())]
        return Comparison(dict(self._counts), differences)

    def pod_seen(self, stored: schema.Pod) -> None:
        """A scheduler marks its victim before it deletes it."""
        uid, conditions = stored.metadata.uid or "", stored.status and stored.status.conditions
        marks = ((each.type, each.status, each.reason) for each in conditions or ())
        if ("DisruptionTarget", "True", "PreemptionByScheduler") not in marks:
            self._preempted.discard(uid)
        elif uid not in self._preempted:
            self._preempted.add(uid)
            if (held := self.engine.cache.assignments.get(uid)) and not self.view.lag:
                self._compare_victim(held.pod)

    def pod_gone(self, uid: str) -> None:
        self._preempted.discard(uid)

    def _observe(self, event: Event) -> None:
        self._changed = True
        match event:
            case PodSeen(pod) if pod.node is None:
                self._unbound[pod.uid] = pod
            case PodSeen(pod):
                self._left_waiting.pop(pod.uid, None)
                if (unbound := self._unbound.pop(pod.uid, None)) and pod.node and not self.view.lag:
                    self._compare(unbound, pod.node)
            case PodGone(uid):
                self._left_waiting.pop(uid, None)
                self._unbound.pop(uid, None)
        self._submit(self.engine.handle(event, steady_time()))

    def _catch_up(self) -> None:
        """Admit new applications, and hand hard searches to the solver."""
        self._submit(self.engine.decide(steady_time(), steps=0))
        self.engine.gangs.drop_placeholders()  # The real cluster keeps no such room.
        self.engine.cluster.solver_jobs.begin_attempt()

    def _submit(self, decisions: list[Decision]) -> None:
        for each in decisions:
            if isinstance(each, Solve):
                self._solver.submit(each)

    def _compare(self, pod: Pod, node: str) -> None:
        cluster = self.engine.cluster
        column, task = cluster.table.columns.get(node), self.engine.tasks.get(pod.uid)
        if column is None or task is None:
            return  # The watch on nodes is a moment behind, or the pod is being deleted.
        self._catch_up()
        search = Search(self.engine.cache, task.pod)
        obstacles = self._prospects.against_starting(pod.uid)
        fits = not obstacles and search.on(column)
        best = None if obstacles else search.best(self.engine.policy)
        if search.is_undecided or UNDECIDED.code in codes(obstacles):
            self._count("undecided")
        elif best and best.node == node:
            self._count("sameNode")
        elif best and fits:
            self._keep(Difference("otherNode", pod.namespace, pod.name, node, best.node))
        else:
            own = tuple(Reason(it.refusal.code, it.refusal.message, it.nodes) for it in obstacles)
            why, instead = own or tuple(self._against(search, column)), best and best.node
            self._keep(Difference("wouldRefuse", pod.namespace, pod.name, node, instead, why))

    def _compare_victim(self, victim: Pod) -> None:
        """Victims come in bursts, and all are judged against the cluster before the first."""
        if self._own_victims_until < steady_time():
            self._catch_up()
            found = self._prospects.victims(self._unbound, MOST_PREEMPTORS).values()
            self._own_victims = tuple(dict.fromkeys(pod.full_name for pod in chain(*found)))
            self._own_victims_until = steady_time() + SWEEP_SECONDS
        if victim.full_name in (own := self._own_victims):
            self._count("sameVictim")
        elif victim.uid in self.engine.applications.of_pod:
            outcome: Outcome = "otherVictim" if own else "wouldSpare"
            self._keep(
                Difference(outcome, victim.namespace, victim.name, victim.node, None, (), own)
            )

    def _against(self, search: Search, column: int) -> Iterator[Reason]:
        if veto := search.vetoes.get(column):
            yield Reason(veto.refusal.code, veto.refusal.message, 1)
            return
        for predicate in Diagnosis(self.engine.cluster, search).predicates:
            if predicate.passes[column]:
                continue
            refusal = predicate.refusal(~predicate.passes)
            if predicate.is_rejection:
                yield Reason(refusal.code, refusal.message, 0)
            else:
                yield Reason(refusal.code, f"the node {predicate.miss(column).problem}", 1)

    async def _sweep(self) -> None:
        """A pod counts as left waiting if it is so twice in a row: the other may yet act."""
        earlier: set[str] = set()
        while True:
            await asyncio.sleep(SWEEP_SECONDS)
            if self.view.lag or not (self._changed or earlier != self._left_waiting.keys()):
                continue
            self._changed, found = False, dict(self._start_the_refused())
            known = self._left_waiting
            self._left_waiting = {uid: each for uid, each in found.items() if uid in earlier}
            for uid, each in self._left_waiting.items():
                if uid not in known or known[uid].outcome != each.outcome:
                    self._note(each)
            earlier = set(found)

    def _start_the_refused(self) -> Iterator[tuple[str, Difference]]:
        """By UID, what Berth would do for the pods that were given up on."""
        self._catch_up()
        refused = {uid: seen.pod for uid, seen in self.view.waiting.items() if seen.condition}
        for place in self._prospects.places(refused, MOST_KEPT):
            if pod := refused.pop(place.pod.uid, None):
                yield pod.uid, Difference("wouldPlace", pod.namespace, pod.name, None, place.node)
        unhelped = [uid for uid, pod in refused.items() if not pod.nominated]
        for uid, victims in self._prospects.victims(unhelped, MOST_PREEMPTORS).items():
            pod, names = refused[uid], tuple(victim.full_name for victim in victims)
            yield uid, Difference("wouldPreempt", pod.namespace, pod.name, None, None, (), names)
        self._catch_up()

    def _count(self, outcome: Outcome) -> None:
        self._counts[outcome] += 1
        metrics.SHADOW.labels(outcome).inc()

    def _keep(self, difference: Difference) -> None:
        self._past[difference.outcome].append(difference)
        self._note(difference)

    def _note(self, difference: Difference) -> None:
        self._count(difference.outcome)
        fields = {
            "outcome": difference.outcome,
            "pod": f"{difference.namespace}/{difference.name}",
            "node": difference.node,
            "berth": difference.berth,
            "why": [each.message for each in difference.reasons],
            "victims": difference.victims,
        }
        log.info("Berth would have decided otherwise", extra=fields)
