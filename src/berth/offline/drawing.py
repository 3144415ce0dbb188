"""The picture of a finished plan or replay. Its engine rests, so all jobs can share one adviser."""

import time
from functools import cached_property
from itertools import starmap

from berth.engine.api import Engine, Estimate, JobExplainer, Task, each_alone, reserved_start
from berth.model.refusal import Reason
from berth.offline.locks import judged
from berth.offline.scenario import Scenario
from berth.picture import operations, wording
from berth.picture.drawing import Drawing
from berth.picture.journal import Journal
from berth.picture.values import Advice, Comparison, Picture, Plot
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
        self, engine: Engine, journal: Journal, scenario: Scenario, warnings: list[str]
    ) -> None:
        picture = Picture("plan", wording.moment(scenario.now), warnings=warnings)
        # By the clock, as `berth locks` does: a lock may be younger than every pod of the input.
        picture.operations += starmap(operations.lock, judged(scenario.objects(), time.time()))
        super().__init__(engine, journal, picture)


def replay_picture(
    columns: list[dict[str, str]], plots: list[Plot], warnings: list[str], filled: Engine | None
) -> Drawing | Picture:
    """A column's entry without a title names its run. A fill also shows the nodes as it ends."""
    figures = [{title: text for title, text in each.items() if title} for each in columns]
    comparison = Comparison([each[""] for each in columns], figures, plots)
    picture = Picture("replay", warnings=warnings, comparison=comparison)
    return RestingDrawing(filled, Journal(filled), picture) if filled else picture
