"""The picture of a finished plan or replay. Its engine rests, so all jobs can share one adviser."""

import time
from collections.abc import Iterable, Iterator, Mapping
from itertools import starmap

from berth.engine.api import (
    Adviser,
    Engine,
    Explanation,
    JobExplainer,
    Task,
    TrialBudget,
)
from berth.model.frozen import EMPTY, FrozenMap
from berth.model.pod import Pod
from berth.model.refusal import Reason
from berth.model.steps import Steps
from berth.offline import results
from berth.offline.answers import PLAN_BUDGET
from berth.offline.locks import judged
from berth.offline.outcome import outcome
from berth.offline.scenario import Scenario
from berth.picture import operations, wording
from berth.picture.drawing import Drawing
from berth.picture.journal import Journal
from berth.picture.values import Comparison, Eviction, Move, Picture, Plot, Queue, Ranking


class RestingDrawing(Drawing):
    """A drawing of an engine that no longer changes."""

    def __init__(
        self,
        engine: Engine,
        journal: Journal,
        picture: Picture,
        told: Mapping[str, Explanation] = EMPTY,
    ) -> None:
        """`told` has the explanations that are known already, by UID."""
        super().__init__(engine, journal, picture)
        self._told = told
        self._explainer = JobExplainer(engine, Adviser(engine, TrialBudget(*PLAN_BUDGET)))

    def reasons_of(self, task: Task) -> tuple[Reason, ...]:
        """A pod's first refusal may be out of date."""
        return (self._told.get(task.pod.uid) or self._explainer.explain(task)).reasons

    def alike(self, tasks: Iterable[Task]) -> Iterable[list[Task]]:
        return ([task] for task in tasks)

    def explanation(self, task: Task) -> Steps[Explanation | None]:
        return self._told.get(task.pod.uid) or (yield from self._explainer.advising(task))


class PlanDrawing(RestingDrawing):
    """A drawing that also shows what the plan has decided."""

    def __init__(
        self,
        engine: Engine,
        journal: Journal,
        scenario: Scenario,
        plan: results.Plan,
        told: Mapping[str, Explanation],
    ) -> None:
        picture = Picture("plan", wording.moment(scenario.now), warnings=plan.warnings)
        picture.outcome = outcome(plan)
        if scenario.drained_nodes or plan.compactions is not None:
            picture.moves = list(_moves(plan))
        # By the clock, as `berth locks` does: a lock may be younger than every pod of the input.
        picture.operations += starmap(operations.lock, judged(scenario.objects(), time.time()))
        super().__init__(engine, journal, picture, told)
        self._plan = plan
        self._seats = scenario.admission.seats if scenario.admission else {}
        if admission := scenario.admission:
            nodes = {pod.full_name: pod.node for pod in admission.leaving}
            names = {pod.uid: pod.full_name for pod in scenario.pods}
            picture.evictions += (
                Eviction(victim, nodes.get(victim), names.get(uid), "Kueue takes back its quota")
                for uid, victims in admission.evicts.items()
                for victim in victims
            )

    def draw_queues(self, tasks: Iterable[Task]) -> Steps[None]:
        """Kueue's queues are not the engine's."""
        yield from super().draw_queues(tasks)
        picture, queues = self.picture, self._plan.queues or ()
        if kueues := [each for each in queues if each.dialect == "kueue"]:
            picture.queues = picture.queues if len(kueues) < len(queues) else []
            picture.queues += map(_drawn, kueues)

    def queue_of(self, pod: Pod, path: str | None) -> str | None:
        return seat.queue if (seat := self._seats.get(pod.uid)) else path


def _moves(plan: results.Plan) -> Iterator[Move]:
    for pod in plan.pods:
        if node := pod.drained_from:
            yield Move(f"{pod.namespace}/{pod.name}", node, pod.node, f"To drain {node}", True)
    left = plan.moves
    for each in plan.compactions or ():
        purpose = (
            f"To empty {each.empties}"
            if each.empties
            else f"So that {each.namespace}/{each.workload} fits"
        )
        for move in each.moves:
            yield Move(
                f"{move.namespace}/{move.name}", move.from_node, move.to_node, purpose, left > 0
            )
        left -= len(each.moves)


def _drawn(queue: results.Queue) -> Queue:
    figures = queue.guaranteed, queue.max, queue.used, queue.demand
    guaranteed, most, used, demand = map(FrozenMap, figures)
    drawn = Queue(queue.path, guaranteed, most, used, demand, queue.applications, None, False)
    drawn.dialect, drawn.pending, drawn.inactive = queue.dialect, queue.pending, queue.inactive
    drawn.flavors = [(it.flavor, it.resource, it.nominal, it.used) for it in queue.flavors]
    return drawn


def replay_picture(
    columns: list[dict[str, str]],
    rankings: dict[str, Ranking],
    plots: list[Plot],
    warnings: list[str],
    filled: Engine | None,
) -> Drawing | Picture:
    """A column's entry without a title names its run. A fill also shows the nodes as it ends."""
    figures = [{title: text for title, text in each.items() if title} for each in columns]
    comparison = Comparison([each[""] for each in columns], figures, plots, rankings)
    picture = Picture("replay", warnings=warnings, comparison=comparison)
    return RestingDrawing(filled, Journal(filled), picture) if filled else picture
