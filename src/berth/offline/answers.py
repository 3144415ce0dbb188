"""The one explanation of each unbound pod. `plan`, `explain` and their page all give this."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from berth.engine.api import Adviser, Engine, Explanation, JobExplainer, TrialBudget
from berth.model.pod import Pod
from berth.model.refusal import FixKind, NearestMiss, Shortfall
from berth.model.steps import finish
from berth.offline.arguments import Progress
from berth.offline.scenario import Scenario

if TYPE_CHECKING:
    from berth.formats.files.kueue.outcome import Outcome

PLAN_BUDGET = 4_000, 3
EXPLAIN_BUDGET = 40_000, 10
"""Steps for the trials of fixes, and the jobs that are tried in any case: the first."""
_ON_NODES = FixKind.UNCORDON, FixKind.WAIT, FixKind.ADD


def answers(
    scenario: Scenario,
    engine: Engine,
    pods: Sequence[Pod],
    budget: TrialBudget,
    progress: Progress | None,
) -> dict[str, Explanation]:
    """By UID."""
    adviser = Adviser(engine, budget, closed=scenario.drained_nodes)
    explainer, found = JobExplainer(engine, adviser), {}
    for done, pod in enumerate(pods):
        if progress and done % 256 == 0:
            progress("Explaining", done, len(pods))
        found[pod.uid] = explainer.advise(engine.tasks[pod.uid])
    if admission := scenario.admission:
        kueue = _KueueFixes(scenario, admission, dataclasses.replace(adviser, kinds=_ON_NODES))
        for uid, miss in admission.nearest_misses(found).items():
            found[uid] = replace(found[uid], nearest=kueue.on_nodes(admission.seats[uid].job, miss))
    return found


class _KueueFixes:
    """Kueue's trials show that a job gets quota. It is a fix only if the nodes then have room."""

    def __init__(self, scenario: Scenario, admission: "Outcome", adviser: Adviser) -> None:
        self._admission, self._adviser, self._has_nodes = admission, adviser, bool(scenario.nodes)
        self._pods = {pod.uid: pod for pod in scenario.unbound}
        placed = adviser.engine.cache.assignments
        self._uids = {held.pod.full_name: uid for uid, held in placed.items()}
        self._known: dict[int, NearestMiss] = {}

    def on_nodes(self, job: int, told: NearestMiss) -> NearestMiss:
        if job not in self._known:
            self._known[job] = self._confirmed(job, told) if self._has_nodes else told
        return self._known[job]

    def _confirmed(self, job: int, told: NearestMiss) -> NearestMiss:
        fixes = {each.kind: each for each in told.shortfalls if each.kind}
        facts, adviser = [each for each in told.shortfalls if not each.kind], self._adviser
        confirmed, lacking = dict[FixKind, Shortfall](), None
        for kind, fix in fixes.items():
            if adviser.budget.is_spent or not (
                pods := self._admission.after_fix(job, kind, self._pods)
            ):
                continue
            ending = fix.blockers if kind is FixKind.WAIT else ()
            if adviser.has_room(pods, filter(None, map(self._uids.get, ending))):
                confirmed[kind] = fix
            elif kind is FixKind.RAISE:
                lacking = finish(adviser.advising(adviser.engine.tasks[pods[0].uid], pods)).nearest
                for each in (it for it in (lacking.shortfalls if lacking else ()) if it.kind):
                    if each.kind in confirmed:  # Waiting frees the quota too.
                        continue
                    both = FixKind.ADD if each.kind is FixKind.ADD else kind
                    message, words = f"{fix.message}; {each.message}", f"{each.fix}, and {fix.fix}"
                    confirmed.setdefault(both, replace(each, message=message, fix=words, kind=both))
        if confirmed or not fixes:
            return replace(told, shortfalls=(*facts, *confirmed.values()))
        *_, last = fixes.values()
        last = replace(last, fix="", kind=None, hint=f"for quota alone, {last.fix}")
        on_nodes = lacking.shortfalls if lacking else ()
        return NearestMiss(None, (*facts, last, *on_nodes), not adviser.budget.is_spent)
