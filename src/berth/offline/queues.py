"""The queue tree as results: as the input has it, and as a plan leaves it."""

from collections.abc import Collection

from berth.engine.api import Engine, shown_queues
from berth.offline import results
from berth.offline.arguments import Progress, Sources, StrPath, collector_paused
from berth.offline.caveats import NO_NODES
from berth.offline.scenario import read_scenario


def queues_as_given(
    *sources: Sources,
    queues: StrPath | None = None,
    scheduler_names: Collection[str] = (),
    progress: Progress | None = None,
) -> results.Queues:
    with collector_paused():
        scenario = read_scenario(sources, progress, queues=queues)
        engine = scenario.engine(scheduler_names=scheduler_names)
        return results.Queues(
            queue_results(engine), [each for each in scenario.warnings if each != NO_NODES]
        )


def queue_results(engine: Engine) -> list[results.Queue]:
    return [
        results.Queue(
            view.spec.path,
            dict(view.spec.guaranteed),
            dict(view.spec.maximum),
            dict(view.used),
            dict(view.demand),
            view.running,
            view.spec.max_applications or None,
            view.spec.managed,
        )
        for view in shown_queues(engine)
    ]
