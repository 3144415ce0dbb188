"""Following the scheduler in charge without writing, and noting where Berth would differ.

The engine runs no cycle, so its cache is always the real cluster's. Each binding is judged against
them as they stood just before, and one difference never leads to another. Pods are judged singly.
"""

import asyncio
import logging
from collections import Counter, deque
from collections.abc import Hashable, Iterator
from itertools import islice
from typing import Literal

from msgspec.structs import replace

from berth.engine.api import (
    Decision,
    Diagnosis,
    Engine,
    Event,
    PodGone,
    PodSeen,
    Search,
    Solve,
    Trial,
)
from berth.kube import metrics
from berth.kube.api import Client
from berth.kube.scheduler.solver import Solver
from berth.kube.watch.scope import Scope
from berth.kube.watch.view import ClusterView
from berth.model.answers import Reason, Result
from berth.model.pod import Pod
from berth.model.refusal import Refusal
from berth.operations.waiting import steady_time
from berth.policies import PolicyName
from berth.queues.order import rank

log = logging.getLogger(__name__)

SWEEP_SECONDS = 2.0
MOST_KEPT = 1000
"""Of each kind of difference."""

Outcome = Literal["sameNode", "otherNode", "wouldRefuse", "wouldPlace", "undecided"]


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


class Comparison(Result, frozen=True):
    """What `/shadow` answers."""

    counts: dict[Outcome, int]
    differences: list[Difference]


class Shadow:
    """Compares each binding in the cluster with what Berth would have decided."""

    def __init__(self, client: Client, scope: Scope, policy: PolicyName | None) -> None:
        self.engine = Engine(
            policy, preemption="off", schedulers=scope.schedulers or None, defer_solving=True
        )
        self._solver = Solver(self._observe)
        self.view = ClusterView(client, scope, self._observe)
        self._unbound: dict[str, Pod] = {}
        self._counts: Counter[Outcome] = Counter()
        self._refusals: deque[Difference] = deque(maxlen=MOST_KEPT)
        self._preferences: deque[Difference] = deque(maxlen=MOST_KEPT)
        self._placeable: dict[str, Difference] = {}
        self._changed = False

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.view.run())
            tasks.create_task(self._sweep())
            tasks.create_task(self._solver.run())

    def report(self) -> Comparison:
        differences = [*self._refusals, *self._placeable.values(), *self._preferences]
        return Comparison(dict(self._counts), differences)

    def _observe(self, event: Event) -> None:
        self._changed = True
        if isinstance(event, PodSeen) and event.pod.membership:  # A gang would hold room.
            event = PodSeen(replace(event.pod, membership=None))
        match event:
            case PodSeen(pod) if pod.node is None:
                self._unbound[pod.uid] = pod
            case PodSeen(pod):
                self._placeable.pop(pod.uid, None)
                if (unbound := self._unbound.pop(pod.uid, None)) and pod.node and not self.view.lag:
                    self._compare(unbound, pod.node)
            case PodGone(uid):
                self._placeable.pop(uid, None)
                self._unbound.pop(uid, None)
        self._submit(self.engine.handle(event, steady_time()))

    def _catch_up(self) -> None:
        """Admit new applications, and hand hard searches to the solver."""
        self._submit(self.engine.decide(steady_time(), steps=0))
        self.engine.cluster.solver_jobs.begin_attempt()

    def _submit(self, decisions: list[Decision]) -> None:
        for each in decisions:
            if isinstance(each, Solve):
                self._solver.submit(each)

    def _obstacles(self, pod: Pod) -> tuple[Refusal, ...]:
        application = self.engine.applications.of_pod.get(pod.uid)
        rejection = application.refusal if application else None
        return (*pod.blockers, rejection) if rejection else pod.blockers

    def _compare(self, pod: Pod, node: str) -> None:
        cluster = self.engine.cluster
        if (column := cluster.table.columns.get(node)) is None:
            return  # The watch on nodes is a moment behind.
        self._catch_up()
        search, obstacles = Search(self.engine.cache, pod), self._obstacles(pod)
        fits = not obstacles and search.on(column)
        best = None if obstacles else search.best(self.engine.policy)
        if search.is_undecided:
            self._count("undecided")
        elif best and best.node == node:
            self._count("sameNode")
        elif best and fits:
            self._preferences.append(self._note("otherNode", pod, node, best.node))
        else:
            own = tuple(Reason(each.code, each.message, 0) for each in obstacles)
            why = own or tuple(self._against(search, column))
            self._refusals.append(self._note("wouldRefuse", pod, node, best and best.node, why))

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
        """A pod counts as left waiting if it fits twice in a row: the other may be about to act."""
        earlier: dict[str, str] = {}
        while True:
            await asyncio.sleep(SWEEP_SECONDS)
            if self.view.lag or not (self._changed or earlier.keys() != self._placeable.keys()):
                continue
            self._changed, found = False, self._place_the_refused()
            self._placeable = {
                uid: self._still_placeable(uid, node)
                for uid, node in found.items()
                if uid in earlier
            }
            earlier = found

    def _still_placeable(self, uid: str, node: str) -> Difference:
        if known := self._placeable.get(uid):
            return replace(known, berth=node)
        return self._note("wouldPlace", self._unbound[uid], None, node)

    def _place_the_refused(self) -> dict[str, str]:
        """By UID, nodes for the pods that were given up on. Two never get the same room."""
        self._catch_up()
        refused = [
            self._unbound[uid]
            for uid, seen in self.view.waiting.items()
            if seen.condition and not self._obstacles(seen.pod) and not seen.pod.terminating
        ]
        found: dict[str, str] = {}
        applications = self.engine.applications
        hopeless: set[Hashable] = set()

        def kind(pod: Pod) -> Hashable:
            return pod.demand, pod.details, applications.of(pod)

        with Trial(self.engine.cache) as trial:
            pods = (pod for pod in sorted(refused, key=rank) if kind(pod) not in hopeless)
            for pod in islice(pods, MOST_KEPT):
                if assignment := Search(self.engine.cache, pod).best(self.engine.policy):
                    trial.take(assignment)
                    found[pod.uid] = assignment.node
                else:
                    hopeless.add(kind(pod))
        self._catch_up()
        return found

    def _count(self, outcome: Outcome) -> None:
        self._counts[outcome] += 1
        metrics.SHADOW.labels(outcome).inc()

    def _note(
        self,
        outcome: Outcome,
        pod: Pod,
        node: str | None,
        berth: str | None,
        reasons: tuple[Reason, ...] = (),
    ) -> Difference:
        self._count(outcome)
        fields = {
            "outcome": outcome,
            "pod": pod.full_name,
            "node": node,
            "berth": berth,
            "why": [each.message for each in reasons],
        }
        log.info("Berth would have decided otherwise", extra=fields)
        return Difference(outcome, pod.namespace, pod.name, node, berth, reasons)
