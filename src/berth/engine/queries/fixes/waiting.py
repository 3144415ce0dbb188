"""Whose end a job waits for. It is the same trial that gives its start estimate."""

from collections.abc import Iterable, Sequence
from itertools import islice

from berth.engine.backfill.lookahead import Estimate, FutureStart, Lookahead
from berth.engine.cache import Assignment
from berth.engine.queries.fixes.case import Case, Remedy, search_for
from berth.engine.queries.misses import fewest
from berth.engine.room.timeline import ENDLESS, UNKNOWN
from berth.engine.trial import Trial, single
from berth.fit.columns import Mask
from berth.model.pod import Pod
from berth.model.refusal import FixKind
from berth.model.words import first_few
from berth.queues.charges import QuotaNeed
from berth.queues.quota import breaches
from berth.queues.tree import Account

_MOST_ROUNDS = 16
_MOST_HOLDERS_READ = 1000
_MOST_PRUNING = 400
"""Placements."""


def for_room(case: Case) -> Remedy | None:
    reservations, mark = case.state.reservations, case.trial.mark()
    if kept := reservations.backfill_of(case.task.pod):
        start = Estimate(kept.start, kept.after)
        if found := _confirmed(case, FutureStart(start, [*kept.places.values()], kept.waits_on)):
            return found
    soonest = _soonest(case, None)
    if found := _confirmed(case, soonest):
        return found
    if soonest and reservations.guards_any:
        with reservations.without_backfill():
            behind = _confirmed(case, soonest)
        case.trial.roll_back(mark)
        if found := _confirmed(case, _soonest(case, ~reservations.reserved)):
            return found
        if behind:
            return _behind_others(case, behind)
    return _by_blame(case)


def for_quota(case: Case, needs: Sequence[QuotaNeed]) -> list[Pod] | None:
    """The pods after whose end these charges are admitted. They are released in the trial."""
    gone: list[Pod] = []
    for _ in range(_MOST_ROUNDS):
        found = ((need, *breach) for need in needs for breach in breaches(need))
        if (first := next(found, None)) is None:
            return gone
        if not (more := _quota_holders(case, *first)):
            return None
        gone += _release(case, more)
    return None


def pruned(case: Case, remedy: Remedy) -> Remedy | None:
    """Confirmed with quota, and without the pods that may stay. None of them is released yet."""
    gone, last = list(remedy.gone), remedy.start and remedy.start.after
    if not fits_without(case, gone, remedy.places):
        return None
    if 1 < len(gone) <= _MOST_PRUNING // len(remedy.places):
        for pod in (each for each in remedy.gone if not (last and each.uid == last.uid)):
            rest = [each for each in gone if each is not pod]
            if fits_without(case, rest, remedy.places):
                gone = rest
    return remedy._replace(gone=gone)


def fits_without(case: Case, pods: Iterable[Pod], near: Iterable[Assignment] = ()) -> bool:
    mark = case.trial.mark()
    _release(case, pods)
    places = case.fit(near=near)
    case.trial.roll_back(mark)
    return bool(places)


def in_words(case: Case, gone: Sequence[Pod]) -> str:
    names, state = first_few([*map(case.name_of, gone)]), case.state
    if any(state.timeline.end(pod, state.now) >= ENDLESS for pod in gone):
        return f"stop {names}"  # A service has no end to wait for.
    return f"wait for {names} to end"


def _release(case: Case, pods: Iterable[Pod]) -> list[Pod]:
    pods = list(pods)
    for pod in pods:
        case.trial.release(pod.uid)
    return pods


def _soonest(case: Case, only: Mask | None) -> FutureStart | None:
    state, pods = case.state, case.pods
    case.budget.spend(state, 20 + 6 * len(case.selection.chosen))
    with state.quota.waived(pods), Trial(state.cache) as trial:
        greedy = search_for(state, case.selection).greedy if len(pods) > 1 else None
        arrange = greedy.by_making_room if greedy else single(pods[0])
        return Lookahead(state, trial, only).future_start(arrange)


def _confirmed(case: Case, future: FutureStart | None) -> Remedy | None:
    if future is None or not case.own.isdisjoint(future.waits_on):
        return None
    held, mark = case.state.cache.assignments, case.trial.mark()
    pods = (held[uid].pod for uid in future.waits_on & held.keys())
    gone = _release(case, sorted(pods, key=lambda pod: pod.full_name))
    if places := case.room(near=future.places):
        return Remedy(FixKind.WAIT, "", places, gone, start=future.estimate)
    case.trial.roll_back(mark)
    return None


def _behind_others(case: Case, remedy: Remedy) -> Remedy | None:
    """The room that it would get is kept for jobs that are ahead in line."""
    reservations, nodes = case.state.reservations, {place.node for place in remedy.places}
    own = reservations.backfill_of(case.task.pod)
    kept = (it for it in reservations.backfills.values() if it is not own and nodes & {*it.nodes})
    ahead = [place.pod for each in kept for place in each.places.values()]
    _release(case, remedy.gone)
    words = f"let {first_few([*map(case.name_of, ahead)])}, ahead in line, run to the end"
    return remedy._replace(words=words, blockers=ahead, start=None) if ahead else None


def _by_blame(case: Case) -> Remedy | None:
    """For pods that are in the way from other nodes, as by anti-affinity or a volume."""
    gone: list[Pod] = []
    for _ in range(min(_MOST_ROUNDS, _MOST_PRUNING // (3 * len(case.pods)))):
        stuck = case.stuck()
        lacks = stuck.misses.lacks if stuck else []
        blamed = {pod.uid: pod for each in lacks for pod in each.holders if not pod.is_node_bound}
        if not (blamed and all(each.holders for each in lacks)):
            return None
        gone += _release(case, blamed.values())
        if places := case.room():
            return Remedy(FixKind.WAIT, "", places, gone)
    return None


def _quota_holders(
    case: Case, need: QuotaNeed, account: Account, resource: str | None
) -> list[Pod]:
    state, held = case.state, case.state.cache.assignments
    if resource is None:
        others = (each for each in account.holders if each is not need.starts)
        running = ([held[uid].pod for uid in each.pods if uid in held] for each in others)
        return min(islice(filter(None, running), _MOST_HOLDERS_READ), key=len, default=[])
    if need.least[resource] > account.maximum[resource]:
        return []
    gap = account.used.get(resource, 0) + need.least[resource] - account.maximum[resource]
    applications = (each for each in account.holders if each.used.get(resource))
    uids = (uid for each in applications for uid in each.pods if uid not in case.own)
    shares = [
        (amount, each.pod)
        for each in islice(filter(None, map(held.get, uids)), _MOST_HOLDERS_READ)
        if each.charge and not each.pod.is_node_bound
        if (amount := each.charge.amounts.get(resource, 0))
    ]
    soonest: list[Pod] = []
    for amount, pod in sorted(shares, key=lambda each: state.timeline.end(each[1], state.now)):
        if state.timeline.end(pod, state.now) >= UNKNOWN:
            break
        soonest.append(pod)
        if (gap := gap - amount) <= 0:
            return soonest
    return soonest or fewest(shares, gap)
