"""The queue tree as results: as the input has it, and as a plan leaves it."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from msgspec.structs import replace

from berth.engine.api import Engine, shown_queues
from berth.formats.errors import InputError
from berth.formats.files.inventory import Inventory
from berth.offline import results
from berth.offline.arguments import Progress, Sources, StrPath, collector_paused
from berth.offline.caveats import NO_NODES
from berth.offline.scenario import Given, Scenario, read_scenario, scenario_of
from berth.picture.gpus import CardsByQueue, Survey

if TYPE_CHECKING:
    from berth.formats.files.queue_change import QueueChange


def queues_as_given(
    *sources: Sources,
    queues: StrPath | None = None,
    scheduler_names: Collection[str] = (),
    progress: Progress | None = None,
) -> results.Queues:
    with collector_paused():
        scenario = read_scenario(sources, progress, queues=queues)
        engine = scenario.engine(scheduler_names=scheduler_names)
        found = queue_results(scenario, engine) or _with_cards(
            _engine_queues(engine), scenario, Survey(engine)
        )
        return results.Queues(found, [each for each in scenario.warnings if each != NO_NODES])


def judge_objects(change: "QueueChange") -> tuple[results.Queues, list[InputError]]:
    """The queues of a file of objects, and the objects that their own system would refuse."""
    scenario = scenario_of(Given(Inventory(()), change))
    queues, told = queue_results(scenario, scenario.engine()) or [], set(map(str, scenario.faults))
    warnings = [each for each in scenario.warnings if each != NO_NODES and each not in told]
    stopped = [(it.path, it.inactive) for it in queues if it.inactive and not told]
    warnings += [f"{path} {why}" for path, why in stopped if not any(why in it for it in warnings)]
    # The roots of the dialects' trees are no objects.
    queues = [each for each in queues if "." in each.path or each.dialect == "yunikorn"]
    return results.Queues(queues, warnings), scenario.faults


def queue_results(
    scenario: Scenario, engine: Engine, survey: Survey | None = None
) -> list[results.Queue] | None:
    """None where nobody has configured any."""
    tree = engine.applications.tree
    has_quotas = scenario.queues or tree.namespace_quotas or tree.forest.roots
    found = _engine_queues(engine) if has_quotas else []
    if scenario.admission:
        from berth.offline.kueue import queue_results as kueue_results

        found += kueue_results(scenario.admission.verdicts)
    return _with_cards(found, scenario, survey or Survey(engine)) if found else None


def _with_cards(
    queues: list[results.Queue], scenario: Scenario, survey: Survey
) -> list[results.Queue]:
    seats = scenario.admission.seats if scenario.admission else {}

    def queue_of(holder: int) -> str | None:
        pod, _, _, charge = survey.held[holder]
        return seat.queue if (seat := seats.get(pod.uid)) else charge and charge.application.path

    cards = CardsByQueue(queue_of)
    cards.add(bank for _, bank in survey.banks)
    totals = cards.totals(each.path for each in queues)
    return [replace(each, cards=totals[each.path]) for each in queues]


def _engine_queues(engine: Engine) -> list[results.Queue]:
    return [
        results.Queue(
            view.spec.path,
            dict(view.spec.guaranteed),
            dict(view.maximum),
            dict(view.used),
            dict(view.demand),
            view.running,
            view.spec.max_applications or None,
            view.spec.managed,
            view.dialect,
            inactive=view.inactive,
            owed=dict(view.share),
        )
        for view in shown_queues(engine)
    ]
