"""The picture of a finished plan or replay. Its engine rests, so all jobs can share one adviser."""

import time
from collections.abc import Mapping
from functools import cached_property
from itertools import starmap

from berth.engine.api import (
    Engine,
    Estimate,
    Explanation,
    JobExplainer,
    Task,
    each_alone,
    reserved_start,
)
from berth.model.frozen import FrozenMap
from berth.model.pod import Pod
from berth.model.refusal import Reason
from berth.model.steps import Steps
from berth.offline import results
from berth.offline.locks import judged
from berth.offline.scenario import Scenario
from berth.picture import operations, wording
from berth.picture.drawing import Drawing
from berth.picture.journal import Journal
from berth.picture.values import Advice, Comparison, Picture, Plot, Queue
from berth.queues.states import Stage


class RestingDrawing(Drawing):
    """A drawing of an engine that no longer changes."""

    def reasons_of(self, task: Task) -> tuple[Reason, ...]:
        """A pod's first refusal may be out of date."""
        return self._explainer.explain(task).reasons

    def advise(self, task: Task) -> Advice:
        estimate = reserved_start(self.engine, task) or self._estimates.get(task.pod.uid)
        return wording.advice(self._explainer.explain(task), estimate, self.engine.now)

    @cached_property
    def _explainer(self) -> JobExplainer:
        return JobExplainer(self.engine)

    @cached_property
    def _estimates(self) -> dict[str, Estimate]:
        tasks = self.engine.tasks.values()
        return each_alone(self.engine, [task for task in tasks if task.stage is Stage.WAITING])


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
        # By the clock, as `berth locks` does: a lock may be younger than every pod of the input.
        picture.operations += starmap(operations.lock, judged(scenario.objects(), time.time()))
        super().__init__(engine, journal, picture)
        self._plan = plan
        self._seats = scenario.admission.seats if scenario.admission else {}
        self._planned = {(pod.namespace, pod.name): pod for pod in plan.pods} if self._seats else {}

    def draw(self) -> Steps[Picture]:
        """Kueue's queues are not the engine's."""
        picture = yield from super().draw()
        queues = self._plan.queues or ()
        if kueues := [each for each in queues if each.dialect == "kueue"]:
            picture.queues = picture.queues if len(kueues) < len(queues) else []
            picture.queues += map(_drawn, kueues)
        return picture

    def queue_of(self, pod: Pod, path: str | None) -> str | None:
        return seat.queue if (seat := self._seats.get(pod.uid)) else path

    def advise(self, task: Task) -> Advice:
        pod, advice = task.pod, super().advise(task)
        planned = self._planned.get((pod.namespace, pod.name)) if pod.uid in self._seats else None
        if planned and planned.nearest_miss:
            advice.shortfalls = planned.nearest_miss.shortfalls
        return advice


def _drawn(queue: results.Queue) -> Queue:
    figures = queue.guaranteed, queue.max, queue.used, queue.demand
    guaranteed, most, used, demand = map(FrozenMap, figures)
    drawn = Queue(queue.path, guaranteed, most, used, demand, queue.applications, None, False)
    drawn.dialect, drawn.pending, drawn.inactive = queue.dialect, queue.pending, queue.inactive
    drawn.flavors = [(it.flavor, it.resource, it.nominal, it.used) for it in queue.flavors]
    return drawn


def replay_picture(
    columns: list[dict[str, str]], plots: list[Plot], warnings: list[str], filled: Engine | None
) -> Drawing | Picture:
    """A column's entry without a title names its run. A fill also shows the nodes as it ends."""
    figures = [{title: text for title, text in each.items() if title} for each in columns]
    comparison = Comparison([each[""] for each in columns], figures, plots)
    picture = Picture("replay", warnings=warnings, comparison=comparison)
    return RestingDrawing(filled, Journal(filled), picture) if filled else picture
