"""Tries each kind of remedy on a job, mends its quota too, and words what has worked."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple

from msgspec.structs import replace

from berth.engine.backfill.lookahead import Estimate
from berth.engine.cache import Assignment
from berth.engine.core import Engine
from berth.engine.gangs.cycle import NO_ROOM
from berth.engine.moves.jobs import blocked_job
from berth.engine.moves.movable import MoveRules, learn, learn_devices
from berth.engine.moves.search import MoveSearch
from berth.engine.placement.crowding import crowding
from berth.engine.placement.job import Job
from berth.engine.pod_group import Selection
from berth.engine.queries.fixes import asking, nodes, waiting
from berth.engine.queries.fixes.case import (
    Case,
    Remedy,
    Stuck,
    TrialBudget,
    are_admitted,
    search_for,
)
from berth.engine.queries.misses import held_by, misses
from berth.engine.state import Task
from berth.engine.trial import Trial
from berth.fit import edits
from berth.model.node import Node
from berth.model.pod import Pod
from berth.model.refusal import FixKind, NearestMiss, Shortfall
from berth.model.shares import ShareGrant
from berth.model.steps import Steps
from berth.queues import raising
from berth.queues.charges import QuotaNeed
from berth.queues.states import Stage

_RANKS = {kind: rank for rank, kind in enumerate(FixKind)}
_MOST_PREPARING = 500
"""Steps. While nodes keep changing, what was measured is forgotten again."""


class Advice(NamedTuple):
    """A job's fixes, and the start that waiting would bring."""

    nearest: NearestMiss | None = None
    start: Estimate | None = None


@dataclass
class _Findings:
    node: str | None = None
    facts: list[Shortfall] = field(default_factory=list)
    """What it lacks on the nodes, and then of its quota."""
    has_room: bool = False
    """The nodes would take it as it is."""
    stuck: Stuck | None = None
    crowded: Shortfall | None = None
    fixes: dict[FixKind, tuple[str | None, Shortfall]] = field(default_factory=dict)
    start: Estimate | None = None


@dataclass
class Adviser:
    """`closed` are the nodes whose cordon is wanted. Only fixes of `kinds` are sought."""

    engine: Engine
    budget: TrialBudget = field(default_factory=TrialBudget)
    kinds: Collection[FixKind] = tuple(FixKind)
    closed: Collection[str] = ()
    name_of: Callable[[Pod], str] = field(default=lambda pod: pod.full_name)

    def advising(self, task: Task, pods: Sequence[Pod] = ()) -> Steps[Advice]:
        """It pauses between remedies, where a live engine may go on.

        `pods` are those of a job that another system has yet to admit.
        """
        found = _Findings()
        self.budget.jobs -= 1
        if not self._try(task, pods, lambda case: self._survey(case, found)):
            return Advice()
        remedies: list[tuple[FixKind, Callable[[Case], Remedy | None]]] = [
            (FixKind.UNCORDON, lambda case: nodes.uncordoning(case, self._cordoned)),
            (FixKind.WAIT, waiting.for_room),
            (FixKind.MOVE, _moving),
            (FixKind.ADD, nodes.adding),
            (FixKind.LESS, asking.fewer_pods),
            (FixKind.LESS, asking.editing),
            (FixKind.RELAX, asking.preferring_topology),
        ]
        if found.has_room:
            remedies = [
                (FixKind.WAIT, _as_it_is),
                *(it for it in remedies if it[0] is FixKind.LESS),
            ]
        for kind, remedy in remedies:
            if kind in self.kinds and (kind is FixKind.WAIT or kind not in found.fixes):
                yield
                if kind is FixKind.MOVE:
                    yield from self._prepare_moves(task)
                self._try(task, pods, partial(self._prove, remedy, found))
        return Advice(_told(found), found.start)

    def has_room(self, pods: Sequence[Pod], gone: Iterable[str]) -> bool:
        """For such a job, once the pods of these UIDs are gone."""
        task = self.engine.tasks[pods[0].uid]
        with Trial(self.engine.cache) as trial:
            for uid in gone:
                trial.release(uid)
            case = Case(self.engine, task, Selection.of(pods), trial, self.budget, self.name_of)
            return case.room() is not None

    def _prepare_moves(self, task: Task) -> Steps[None]:
        """The first search would else measure every running pod in one step."""
        engine, state, evictions = self.engine, self.engine.state, self.engine.evictions
        for _ in range(_MOST_PREPARING):
            if engine.tasks.get(task.pod.uid) is not task:
                return
            if (job := blocked_job(state, engine.gangs, task)) is None:
                return
            if learn(state, evictions) and learn_devices(evictions, Job(state, job.selection)):
                return
            yield

    @cached_property
    def _cordoned(self) -> list[Node]:
        known = filter(None, self.engine.cluster.table.nodes)
        return [node for node in known if node.name not in self.closed and edits.cordons(node)]

    def _try(self, task: Task, pods: Sequence[Pod], work: Callable[[Case], None]) -> bool:
        """False if the job waits for more than room and quota, or no longer waits."""
        engine, pod = self.engine, task.pod
        if engine.tasks.get(pod.uid) is not task or not (pods or task.stage is Stage.WAITING):
            return False
        with Trial(engine.cache) as trial:
            selection: Selection | None = Selection.of(pods or [pod])
            group = engine.gangs.of_pod.get(pod.uid)
            if group and not pods and engine.gangs.needs_gang_cycle(group, pod):
                selection = engine.gangs.lacking(group, task, trial)
            if selection:
                work(Case(engine, task, selection, trial, self.budget, self.name_of))
        return selection is not None

    def _survey(self, case: Case, found: _Findings) -> None:
        state, chosen = case.state, case.selection.chosen
        if places := case.room():
            found.has_room, needs = True, case.charges(places)
        else:
            found.stuck, needs = case.stuck(), state.quota.needs_in_all(chosen)
            with state.quota.waived(case.pods):
                crowded = crowding(state, search_for(state, case.selection).bounds)
            if crowded:
                found.crowded = crowded.shortfall
                found.facts.append(found.crowded)
            elif found.stuck:
                found.node = found.stuck.misses.node
                found.facts += _of_room(case, found.stuck)
        found.facts += _of_quota(case, needs)

    def _prove(self, find: Callable[[Case], Remedy | None], found: _Findings, case: Case) -> None:
        mark = case.trial.mark()
        if (remedy := find(case)) is None:
            return
        mended = list(_with_quota(case, remedy))
        case.trial.roll_back(mark)
        for each, raises, is_admitted in mended:
            kinds = [each.kind, *[FixKind.WAIT] * bool(each.gone), *[FixKind.RAISE] * bool(raises)]
            kind, final = max(kinds, key=_RANKS.__getitem__), each
            if kind in found.fixes or kind not in self.kinds:
                continue
            waited = found.fixes.get(FixKind.WAIT)
            if raises and waited and 2 * len(each.gone) > len(waited[1].blockers):
                continue  # It would wait almost as long.
            if (
                each.gone
                and each.kind is not FixKind.WAIT
                and waiting.fits_without(case, each.gone)
            ):
                continue  # Those who hold its quota hold the room too, so waiting is enough.
            if kind is each.kind is FixKind.WAIT and not each.words:
                if (confirmed := waiting.pruned(case, each)) is None or not confirmed.gone:
                    continue
                final = confirmed
                found.start = each.start if is_admitted else None
            steps = final.words, final.gone and waiting.in_words(case, final.gone), raises
            node, lack = _lack(case, final, found)
            fix = ", and ".join(step for step in steps if isinstance(step, str) and step)
            found.fixes[kind] = node, replace(lack, fix=fix, kind=kind, hint="")


def _as_it_is(case: Case) -> Remedy | None:
    places = case.room()
    return Remedy(FixKind.WAIT, "", places) if places else None


def _moving(case: Case) -> Remedy | None:
    """As `plan --compact` proposes it."""
    engine = case.engine
    if (job := blocked_job(engine.state, engine.gangs, case.task)) is None:
        return None
    search = MoveSearch(engine.state, engine.evictions, MoveRules(False, 0), job.selection)
    proposal = search.for_job()
    case.budget.spend(case.state, max(search.steps, 40 + 10 * len(case.pods)))
    if proposal is None or not proposal.moves:
        return None
    moves = [f"{case.name_of(pod)} to {_target(pod, place)}" for pod, place in proposal.moves]
    moved = [pod for pod, _ in proposal.moves]
    return Remedy(FixKind.MOVE, f"move {', '.join(moves)}", proposal.places, blockers=moved)


def _target(pod: Pod, place: Assignment) -> str:
    """A pod that keeps its node changes devices."""
    if place.node != pod.node:
        return place.node
    shares = (each for each in place.allotments if isinstance(each, ShareGrant))
    cards = dict.fromkeys(it.card for each in shares for it in each.allocations)
    devices = " and ".join(f"the card {card}" for card in cards) or "other devices"
    return f"{devices} of {place.node}"


def _with_quota(case: Case, remedy: Remedy) -> Iterator[tuple[Remedy, str, bool]]:
    """Each with the limits to raise, in words, and whether quota had no part."""
    needs, mark = case.charges(remedy.places, remedy.copies_of), case.trial.mark()
    if are_admitted(needs):
        yield remedy, "", True
        return
    if gone := waiting.for_quota(case, needs):
        yield remedy._replace(gone=[*remedy.gone, *gone], start=None), "", False
    case.trial.roll_back(mark)
    leaf = case.task.application.queue
    if leaf and (raises := case.raising.until_admitted(needs, leaf)):
        yield remedy, raising.in_words(raises), False
    case.trial.roll_back(mark)


def _of_room(case: Case, stuck: Stuck) -> list[Shortfall]:
    size, placed, lacks = len(case.selection.chosen), len(stuck.placed), stuck.misses.lacks
    if not lacks:
        return []
    lead = f"with room for {placed:,} of its {size:,} pods, " if placed else ""
    names = tuple(dict.fromkeys(pod.full_name for each in lacks for pod in each.holders))
    hint = "; ".join(dict.fromkeys(each.miss.hint for each in lacks if each.miss.hint))
    message = lead + stuck.misses.problem + held_by(names)
    return [Shortfall(lacks[0].code, message, blockers=names, hint=hint)]


def _of_quota(case: Case, needs: Sequence[QuotaNeed]) -> list[Shortfall]:
    state = case.state
    for rejection in filter(None, map(state.quota.rejection, needs)):
        told = misses(state.cache, state.search(case.task.pod), [rejection]).told
        return list(told.shortfalls) if told else []
    return []


def _lack(case: Case, remedy: Remedy, found: _Findings) -> tuple[str | None, Shortfall]:
    """What the remedy mends. The pods that it names are those that its message blames."""
    pods = tuple(pod.full_name for pod in (*remedy.gone, *remedy.blockers))
    if remedy.lack:
        return remedy.lack[0], replace(remedy.lack[1], blockers=pods)
    if not (pods and remedy.kind in (FixKind.WAIT, FixKind.MOVE)):
        facts = found.facts or [Shortfall(NO_ROOM, "its pods do not fit together")]
        message = "; ".join(each.message for each in facts)
        blamed = tuple(dict.fromkeys(name for each in facts for name in each.blockers))
        return found.node, Shortfall(facts[0].code, message, blockers=pods or blamed)
    if found.crowded and set(found.crowded.blockers) == set(pods):
        return None, found.crowded
    there, state = case.lacking_at(remedy.places), case.state
    node, on_node = there
    rejections = filter(None, map(state.quota.rejection, case.charges(remedy.places)))
    search = state.search(case.task.pod)
    of_quota = [lack for each in rejections for lack in misses(state.cache, search, [each]).lacks]
    if not (lacks := on_node + of_quota):
        return _lack(case, remedy._replace(kind=FixKind.RAISE), found)
    nodes = {place.node for place in remedy.places}
    problems = [there.problem] * bool(on_node) + [each.problem for each in of_quota]
    if on_node and (others := len(nodes & {it.node for it in _assignments(case, remedy)} - {node})):
        more = f"{others:,} more {'node lacks' if others == 1 else 'nodes lack'} room"
        problems.insert(1, more)
    message = "; ".join(dict.fromkeys(problems)) + held_by(pods)
    return node, Shortfall(lacks[0].code, message, blockers=pods)


def _assignments(case: Case, remedy: Remedy) -> Iterator[Assignment]:
    uids = (pod.uid for pod in (*remedy.gone, *remedy.blockers))
    return filter(None, map(case.state.cache.assignments.get, uids))


def _told(found: _Findings) -> NearestMiss | None:
    """A hint stays if only new nodes or giving up a rule have helped, as it may cost far less."""
    fixes = [found.fixes[kind] for kind in FixKind if kind in found.fixes]
    if not fixes:
        is_news = found.facts and (found.node or found.stuck is None or found.stuck.misses.told)
        return (
            NearestMiss(found.node, tuple(found.facts), True) if is_news or found.crowded else None
        )
    (node, first), *others = fixes
    if first.kind in (FixKind.ADD, FixKind.RELAX):
        first = replace(first, hint=next((each.hint for each in found.facts if each.hint), ""))
    return NearestMiss(node, (first, *(each for _, each in others)), True)
