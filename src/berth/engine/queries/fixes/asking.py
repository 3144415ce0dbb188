"""The remedies that change the job: fewer pods, smaller ones, or looser rules."""

from bisect import bisect_left
from functools import partial

from berth.engine.cache import Assignment
from berth.engine.placement.job import Job
from berth.engine.pod_group import Selection
from berth.engine.queries.fixes.case import Case, Remedy
from berth.fit import edits
from berth.fit.gangs import groups_of, required
from berth.fit.predicates import Amount, Edit
from berth.model.refusal import FixKind
from berth.model.resources import ON_NODES, PODS, describe_amount, rounded_down
from berth.queues.quota import breaches

_MOST_ROUNDS = 5
_LEAST_PART = 8
"""Less than one in so many of what it asks for would be another job."""


def fewer_pods(case: Case) -> Remedy | None:
    chosen, group = case.selection.chosen, case.engine.gangs.of_pod.get(case.task.pod.uid)
    size = len(chosen)
    if size < 3 or group is None or group.running or group.has_templates or case.selection.spares:
        return None
    kind, *others = Job(case.state, case.selection).kinds
    if others or kind.slices:
        return None

    def fails(count: int) -> bool:
        return not case.fit(Selection.of(chosen[:count]))

    least = max(2, size // _LEAST_PART)
    if fails(least):
        return None
    most = bisect_left(range(size), True, least + 1, key=fails) - 1
    places = case.fit(Selection.of(chosen[:most]))
    words = f"make it a gang of {most:,} pods, not {size:,}"
    return Remedy(FixKind.LESS, words, places) if places else None


def editing(case: Case) -> Remedy | None:
    """Whatever the nearest node or the quota refuses is given up, until the job fits."""
    selection: Selection | None = case.selection
    limits: dict[str, int] = {}
    others: list[str] = []
    for _ in range(_MOST_ROUNDS):
        if selection is None:
            return None
        steps: list[Amount | Edit | None]
        if places := case.room(selection):
            within_quota = case.fit(selection)
            # Giving up a rule is no reason to shrink as well: a limit can be raised instead.
            if within_quota or others:
                return _edited(case, limits, others, within_quota or places)
            pod, steps = places[0].pod, [_within_quota(case, selection, places)]
        elif (stuck := case.stuck(selection)) and stuck.misses.lacks:
            pod = stuck.pod
            steps = [each.miss.amount or each.miss.edit for each in stuck.misses.lacks]
        else:
            return None
        asked = partial(edits.asked, pod)
        for step in steps:
            if step is None or selection is None:
                return None
            if not isinstance(step, Amount):
                others.append(step.words)
                selection = case.changed(step.apply, selection)
                continue
            name = step.resource
            most = rounded_down(name, max(asked(name), step.wanted) - step.wanted + step.free)
            at_first = max(edits.asked(each, name) for each in case.pods)
            if name == PODS or not at_first / _LEAST_PART <= most < at_first:
                return None
            limits[name] = min(most, limits.get(name, most))
            selection = case.changed(partial(edits.asking, resource=name, most=most), selection)
    return None


def _edited(
    case: Case, limits: dict[str, int], others: list[str], places: list[Assignment]
) -> Remedy | None:
    amounts = " and ".join(describe_amount(name, n, n) for name, n in limits.items())
    each = " in each pod" * (len(case.pods) > 1)
    words = [f"ask for at most {amounts}{each}"] * bool(limits) + others
    kind = FixKind.RELAX if others else FixKind.LESS
    return Remedy(kind, ", and ".join(words), places) if words else None


def preferring_topology(case: Case) -> Remedy | None:
    if not any(required(groups_of(pod)) for pod in case.pods):
        return None
    places = case.room(case.changed(edits.preferring_topology, case.selection))
    return Remedy(FixKind.RELAX, "make the topology preferred", places) if places else None


def _within_quota(case: Case, selection: Selection, places: list[Assignment]) -> Amount | None:
    for need in case.charges(places):
        for account, resource in breaches(need):
            name = (resource or "").partition(ON_NODES)[0]
            asks = [amount for pod in selection.chosen if (amount := edits.asked(pod, name))]
            if not (resource and asks):
                return None
            left = account.maximum[resource] - account.used.get(resource, 0)
            return Amount(name, max(asks), left // len(asks))
    return None
