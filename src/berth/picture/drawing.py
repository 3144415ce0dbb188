"""One picture of an engine, and the details of its jobs.

The pods and nodes are listed in the first step, so they agree however long a picture takes; totals
and claims are read later. A driver overrides the methods for which it knows more than the engine.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import islice
from typing import TypeVar

from msgspec.structs import replace

from berth.engine.api import (
    Adviser,
    Assignment,
    Demands,
    Engine,
    Explanation,
    JobExplainer,
    Task,
    add_demands,
    shown_queues,
)
from berth.fit.cpus.ledger import STALE_AGENT
from berth.model.cpus import StaleAgent, Unreadable
from berth.model.cpusets import format_set
from berth.model.frozen import EMPTY, of_type
from berth.model.node import Node
from berth.model.pod import Pod
from berth.model.queues import NOBODY
from berth.model.refusal import Reason
from berth.model.resources import CPU, MEMORY, PODS, Resources, resource_titles, unit_of
from berth.model.steps import Steps
from berth.model.times import format_duration
from berth.model.topology import span_words
from berth.operations.waiting import steady_time
from berth.picture import cards, cores, operations, usage, values, wording
from berth.picture.gpus import CardsByQueue
from berth.picture.journal import Journal
from berth.picture.network import NetworkDrawing
from berth.picture.stranding import MinRequests
from berth.picture.values import Picture
from berth.queues.states import Stage

T = TypeVar("T")
H = TypeVar("H", bound=Hashable)
JobKey = tuple[str, str]
"""A namespace, and `Kind/name`."""

MOST_PODS_TOLD = 2000
"""In one job's story."""
MOST_ANSWERS = 8
"""For one live job whose pods differ."""
_BATCH = 128
_NODES_LAID_OUT = 16
_ORDINARY = frozenset({CPU, MEMORY, PODS, "ephemeral-storage"})
_ZONE = "topology.kubernetes.io/zone"


def batches(items: Iterable[T]) -> Iterator[list[T]]:
    rest = iter(items)
    while batch := list(islice(rest, _BATCH)):
        yield batch


class Table(dict[H, int]):
    """Values that many rows share, each with its place."""

    def __missing__(self, value: H) -> int:
        return self.setdefault(value, len(self))


class Drawing:
    """Draws an engine in steps, between which the engine may go on. Drivers extend it."""

    def __init__(self, engine: Engine, journal: Journal, picture: Picture) -> None:
        self.engine, self.journal, self.picture = engine, journal, picture
        self._pods: list[Pod] = []
        self._jobs: dict[JobKey, list[Pod]] | None = None
        self._plain_amounts: dict[int, int] = {}
        self.amounts, self.reasons = Table[Resources](), Table[values.Reasons]()
        self.job_table, self._layouts = Table[values.Job](), Table[values.Layout]()
        self._places: dict[str, int] = {}
        self.min_requests = MinRequests()

    def draw(self) -> Steps[Picture]:
        engine, picture = self.engine, self.picture
        held = engine.cache.assignments.copy()
        tasks = [task for uid, task in engine.tasks.items() if uid not in held]
        nodes = list(filter(None, engine.cluster.table.nodes))
        network = NetworkDrawing(engine.cluster)
        picture.operations += operations.holds(engine)
        on_node = yield from self._draw_assignments(held.values())
        yield from self.draw_roomless(tasks)
        yield from self.draw_queues(tasks)
        yield from self._draw_nodes(nodes, on_node, network)
        picture.trees = network.trees()
        yield from self.draw_operations()
        if picture.kind != "replay":
            picture.usage = yield from usage.chart(engine.accounting.history(self.now()))
        picture.resources = self._resources()
        picture.amounts, picture.reasons = list(self.amounts), list(self.reasons)
        picture.jobs, picture.layouts = list(self.job_table), list(self._layouts)
        return picture

    def jobs(self) -> Steps[dict[JobKey, list[Pod]]]:
        """After `draw`. Most pictures are never asked for details, so this waits until then."""
        if self._jobs is None:
            jobs = defaultdict(list)
            for batch in batches(self._pods):
                for pod in batch:
                    jobs[pod.namespace, self.job_of(pod)].append(pod)
                yield
            self._jobs = jobs
        return self._jobs

    def job_details(self, job: JobKey) -> Steps[values.JobDetails | None]:
        """For the pods that the job had when it was drawn, as they are now."""
        if not (pods := (yield from self.jobs()).get(job)):
            return None
        notes, before, grants = [], list[values.Event](), {}
        for batch in batches(pods[:MOST_PODS_TOLD]):
            for pod in batch:
                story = self.journal.stories.get(pod.uid, ())
                before += () if pod.is_placeholder else wording.past(pod, story)
                notes += [(note.serial, wording.event(pod, note)) for note in story]
                if pod.details and (held := self.engine.cache.assignments.get(pod.uid)):
                    grants[pod.name] = list(wording.grants(held.allotments))
            yield
        before.sort(key=lambda event: (event.time or 0, event.kind))
        notes.sort(key=lambda each: each[0])
        events = [*before, *(event for _, event in notes)]
        advice = yield from self.advice(pods[:MOST_PODS_TOLD])
        return values.JobDetails(self._summary(pods[0]), events, grants, advice)

    def advice(self, pods: Iterable[Pod]) -> Steps[list[values.Advice]]:
        """For those of the pods that wait. Pods that get the same are told of once."""
        names: dict[Explanation, list[str]] = {}
        for alike in self.alike([*filter(None, map(self._waiting_task, pods))]):
            if answer := (yield from self.explanation(alike[0])):
                names.setdefault(answer, []).extend(task.pod.name for task in alike)
        return [wording.advice(own, answer, self.engine.now) for answer, own in names.items()]

    def alike(self, tasks: Iterable[Task]) -> Iterable[list[Task]]:
        """Those that one explanation will do for."""
        groups: dict[Hashable, list[Task]] = {}
        for task in tasks:
            pod = task.pod
            asks = replace(pod.demand, labels=EMPTY), pod.details, pod.blockers, pod.priority
            groups.setdefault((asks, task.reasons), []).append(task)
        return islice(groups.values(), MOST_ANSWERS)

    def explanation(self, task: Task) -> Steps[Explanation | None]:
        """None if it has stopped waiting meanwhile."""
        yield from self._prepare_estimates()
        if self._waiting_task(task.pod) is not task:
            return None
        self.engine.cluster.solver_jobs.begin_attempt()
        return (yield from JobExplainer(self.engine, self.adviser()).advising(task))

    def adviser(self) -> Adviser:
        return Adviser(self.engine)

    def job_of(self, pod: Pod) -> str:
        if pod.membership:
            return f"Gang/{pod.membership.gang.rpartition('/')[2]}"  # Without its dialect.
        return f"{pod.owner.kind}/{pod.owner.name}" if pod.owner else f"Pod/{pod.name}"

    def now(self) -> float:
        """A live engine's own time stands still while nothing happens."""
        return self.engine.now if self.picture.kind == "plan" else steady_time()

    def queue_of(self, pod: Pod, path: str | None) -> str | None:
        """`path` is its queue in the engine."""
        return path

    def reasons_of(self, task: Task) -> tuple[Reason, ...]:
        return task.reasons

    def is_stopping(self, pod: Pod) -> bool:
        return pod.terminating

    def held_up(self) -> Iterable[Task]:
        """The tasks that have room, and yet wait."""
        return ()

    def pinned(self, node: Node, held: Sequence[Assignment]) -> cores.Pinned | None:
        return cores.by_kubelet(self.engine.cluster, node, held) if node.details else None

    def draw_operations(self) -> Steps[None]:
        yield

    def draw_roomless(self, tasks: Sequence[Task]) -> Steps[None]:
        """The pods that wait, and those that have ended."""
        firsts: dict[JobKey, Task] = {}
        counts = Counter[JobKey]()
        for batch in batches(tasks):
            for task in batch:
                pod, reasons = task.pod, self.reasons_of(task)
                state, least = wording.verdict(reasons), self.engine.quota.least_for(pod)
                self._add_pod(pod, task.application.path, state, None, least)
                self.picture.pods[-1].reasons = self.reasons[wording.reasons(reasons)]
                firsts.setdefault(job := (pod.namespace, self.job_of(pod)), task)
                counts[job] += state != "rejected"
            yield
        for task in self.held_up():
            firsts.setdefault(job := (task.pod.namespace, self.job_of(task.pod)), task)
            counts[job] += 1
        for jobs in batches(firsts.items()):
            self.picture.waiting += [self._waiting(job, task, counts[job]) for job, task in jobs]
            yield
        for ended in batches(list(reversed(self.journal.ended.values()))):
            for each in ended:
                if each.pod.uid not in self._places:
                    amounts = self.amounts[each.pod.demand.resources]
                    self._add_row(each.pod, each.queue, each.state, None, amounts)
                if each.state == "evicted":
                    self.picture.evictions += self._eviction(each.pod)
            yield

    def _eviction(self, pod: Pod) -> list[values.Eviction]:
        notes = [each for each in self.journal.stories.get(pod.uid, ()) if each.kind == "evicted"]
        return [values.Eviction(pod.full_name, it.node, it.other, it.text) for it in notes[-1:]]

    def _waiting_task(self, pod: Pod) -> Task | None:
        task = self.engine.tasks.get(pod.uid)
        return task if task and task.stage in (Stage.WAITING, Stage.BLOCKED) else None

    def _resources(self) -> dict[str, tuple[str, str]]:
        bounds = (it for q in self.picture.queues for it in (q.guaranteed, q.max, q.used, q.demand))
        names = {name for amounts in (*self.amounts, *bounds) for name in amounts}
        return {
            name: (title, unit_of(name)) for name, title in resource_titles(sorted(names)).items()
        }

    def _prepare_estimates(self) -> Steps[None]:
        """The first estimate would else lay out every node's future in one step."""
        engine = self.engine
        for _ in range(0, engine.cluster.table.width, _NODES_LAID_OUT):
            if engine.timeline.refresh(engine.now, _NODES_LAID_OUT):
                return
            yield

    def _add_pod(
        self, pod: Pod, queue: str | None, state: str, node: str | None, amounts: Resources
    ) -> None:
        # Pods that ask alike share their amounts, and an identity is quicker to find than a value.
        place = None if pod.details else self._plain_amounts.get(id(amounts))
        if place is None:
            self.min_requests.learn(pod)
            place = self.amounts[amounts]
            if amounts is pod.demand.resources and not (pod.details or pod.is_node_bound):
                self._plain_amounts[id(amounts)] = place
        self._add_row(pod, queue, state, node, place)

    def _add_row(
        self, pod: Pod, queue: str | None, state: str, node: str | None, amounts: int
    ) -> None:
        self._places[pod.uid] = len(self._pods)
        self._pods.append(pod)
        job = self.job_table[pod.demand.namespace, self.job_of(pod), self.queue_of(pod, queue)]
        self.picture.pods.append(values.Pod(pod.name, job, state, node, amounts))

    def _draw_assignments(self, held: Iterable[Assignment]) -> Steps[dict[str, list[Assignment]]]:
        """The result has, by node, the assignments that may hold cards or cores."""
        equipped, add = defaultdict(list), self._add_pod
        for assignments in batches(held):
            for assignment in assignments:
                pod, node, _, charge = assignment
                if pod.node:
                    state = "stopping" if self.is_stopping(pod) else "running"
                else:
                    state = "kept" if pod.is_placeholder else "placed"
                    self.picture.operations += operations.volume_bindings(self.engine, assignment)
                if charge:
                    add(pod, charge.application.path, state, node, charge.amounts)
                else:
                    add(pod, None, state, node, pod.demand.resources)
                if pod.details or not _ORDINARY.issuperset(pod.demand.resources):
                    equipped[node].append(assignment)
            yield
        return equipped

    def _waiting(self, job: JobKey, task: Task, count: int) -> values.Waiting:
        application, priority = task.application, task.pod.priority
        since = wording.moment(task.pod.created)
        reasons = self.reasons[wording.reasons(self.reasons_of(task))]
        queue = self.queue_of(task.pod, application.path)
        return values.Waiting(
            *job, application.id, queue, count, priority, since, reasons, task.start
        )

    def draw_queues(self, tasks: Iterable[Task]) -> Steps[None]:
        demands: Demands = defaultdict(Counter)
        for batch in batches(tasks):
            add_demands(demands, self.engine, batch)
            yield
        self.picture.queues = [
            values.Queue(
                view.spec.path,
                view.spec.guaranteed,
                view.maximum,
                view.used,
                view.demand,
                view.running,
                view.spec.max_applications or None,
                view.draining,
                view.dialect,
                inactive=view.inactive,
                owed=view.share,
            )
            for view in shown_queues(self.engine, demands)
        ]

    def _draw_nodes(
        self, nodes: Iterable[Node], on_node: dict[str, list[Assignment]], network: NetworkDrawing
    ) -> Steps[None]:
        ledger = self.engine.cluster.claims
        pools, devices = ledger.answers.device_sets.pools, defaultdict(list)
        for each in pools.ids():
            if pool := pools.get(each):
                for name, bank in cards.published(ledger, pool, self._places):
                    devices[name].append(bank)
                    if name is None:
                        nothing = self.amounts[EMPTY]
                        self.picture.nodes.append(
                            values.Node(str(pool), nothing, [bank], is_pool=True)
                        )
            yield
        jobs, pods = list(self.job_table), self.picture.pods
        by_queue = CardsByQueue(lambda holder: jobs[pods[holder].job][2])
        for node in nodes:
            held = on_node.pop(node.name, [])
            self.picture.nodes.append(self._node(node, held, devices.get(node.name, [])))
            network.add(self.picture.nodes[-1])
            by_queue.add(self.picture.nodes[-1].banks)
            yield
        totals = by_queue.totals(each.path for each in self.picture.queues)
        for queue in self.picture.queues:
            queue.cards = totals[queue.path]

    def _node(
        self, node: Node, held: Sequence[Assignment], banks: list[values.Bank]
    ) -> values.Node:
        places, min_requests = self._places, self.min_requests
        cluster = self.engine.cluster
        column = cluster.table.columns.get(node.name)
        used = {} if column is None else cluster.resources.usage(column)
        banks = cards.of_node(node, used, held, banks, places, min_requests)
        return values.Node(
            node.name,
            self.amounts[node.allocatable],
            banks,
            self._cores(node, held),
            min_requests.strands_cores(node, used),
            node.labels.get(_ZONE, ""),
            tuple(map(str, node.taints)),
            tuple(self._notes(node)),
        )

    def _cores(self, node: Node, held: Sequence[Assignment]) -> values.Cores | None:
        if (pinned := self.pinned(node, held)) is None:
            return None
        return values.Cores(
            self._layouts[cores.layout(pinned.topology)],
            format_set(pinned.reserved),
            [(self._places.get(uid), format_set(cpus)) for uid, cpus in pinned.holders],
        )

    def _notes(self, node: Node) -> Iterator[str]:
        if node.cordoned:
            yield "cordoned"
        if (StaleAgent, node.name) in self.engine.cache.cluster_objects:
            yield STALE_AGENT.message
        if unreadable := of_type(Unreadable, node.details):
            yield str(unreadable)

    def _summary(self, pod: Pod) -> dict[str, str]:
        application = self.engine.applications.of_pod.get(pod.uid)
        pod_group = self.engine.gangs.of_pod.get(pod.uid)
        summary = {
            "Application": application and application.id,
            "User": pod.submission.user != NOBODY and pod.submission.user.name,
            "Priority": pod.priority and f"{pod.priority:,}",
            "Time limit": pod.time_limit and format_duration(pod.time_limit),
            "Gang": pod_group
            and pod_group.spec
            and f"at least {pod_group.spec.minimum:,} together",
            "Spans": span_words(self.engine.cluster.gangs.span(pod)),
        }
        return {title: str(value) for title, value in summary.items() if value}
