"""A gang's cycle: all its lacking members get room in one trial, or it is told why not."""

import math
import re
from collections import Counter
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from berth.engine.backfill.reservations import NO_CHANCE, Backfill, NextChance
from berth.engine.cache import Assignment
from berth.engine.placement.crowding import crowding
from berth.engine.placement.job import Job
from berth.engine.placement.search import JobSearch, review_progress
from berth.engine.pod_group import LOST_MEMBER_GRACE, PodGroupState, Selection
from berth.engine.preemption.attempt import Outcome
from berth.engine.preemption.evictions import WOULD_PREEMPT, Evictions, waiting_for
from berth.engine.progress import STEPS_PER_CYCLE, Progress
from berth.engine.room.reservation import Kind, Reservation
from berth.engine.room.reservations import RESERVED
from berth.engine.state import EngineState, Task, codes
from berth.engine.trial import Arrangement, Trial
from berth.engine.waiting.backlog import Alarm
from berth.engine.waiting.openings import Proof
from berth.fit.gangs import groups_of
from berth.fit.hints import Changed
from berth.fit.predicates import Predicate
from berth.fit.solver_jobs import UNDECIDED
from berth.model.frozen import EMPTY
from berth.model.pod import Pod, rank_of, role_of
from berth.model.refusal import Reason, Refusal
from berth.model.resources import Resources
from berth.model.topology import level_word
from berth.policies.preferences import wants_neighbours
from berth.queues.charges import least_charge
from berth.queues.order import rank
from berth.queues.states import Stage

INCOMPLETE = "GangIncomplete"
NO_ROOM = "GangDoesNotFit"


class _Attempt(NamedTuple):
    selection: Selection
    search: JobSearch | None
    """None if too few members exist to try."""
    rejection: Predicate | None = None
    """Quota's refusal of the gang as a whole."""
    placed: list[Assignment] | None = None
    reasons: tuple[Reason, ...] = ()
    may_preempt: bool = True
    """False while it may yet turn out to need no victim."""


class GangCycle:
    """One scheduling attempt for all the waiting members of a gang."""

    def __init__(
        self, state: EngineState, evictions: Evictions, pod_group: PodGroupState, task: Task
    ) -> None:
        self._state, self._evictions, self._pod_group, self._task = (
            state,
            evictions,
            pod_group,
            task,
        )
        tasks = (state.tasks.get(uid) for uid in pod_group.members)
        self._waiting = [task for task in tasks if task and task.stage is Stage.WAITING]
        gangs = state.cluster.gangs
        is_whole = pod_group.is_whole(gangs.with_room.get(pod_group.key, Counter()))
        self._is_further = is_whole and not task.pod.is_placeholder
        """The gang has its minimum, so the attempt is for the next of its further groups."""
        if self._is_further:
            self._waiting = [
                it for it in self._waiting if it is task or gangs.first_unsettled(it.pod)
            ]
        nominations = (state.reservations.nomination_of.get(it.pod.uid) for it in self._waiting)
        self._nomination = next(filter(None, nominations), None)
        self._spent: list[Assignment] = []
        self._planned: dict[str, str] = {}
        self._progress = Progress.of_cycle(None, state.cluster.solver_jobs.deferring)

    def end_own_reservations(self) -> None:
        """Those that members got while each could start alone."""
        state, reservations = self._state, self._state.reservations
        for task in self._waiting if reservations.backfills or self._nomination else ():
            if own := reservations.backfills.get(task.pod.uid):
                state.end_reservation(own)
            # The gang goes on with one. Any other would keep its own members out.
            nomination = reservations.nomination_of.get(task.pod.uid)
            if nomination and nomination is not self._nomination:
                state.end_nomination(nomination)

    def run(self, backfill: Backfill) -> None:
        state, pod_group, nomination = self._state, self._pod_group, self._nomination
        self._progress = Progress.of_cycle(pod_group.progress, state.cluster.solver_jobs.deferring)
        with state.reservations.lifted(nomination), Trial(state.cache) as trial:
            attempt = self._try(trial, nomination, recall=True)
            touched = trial.commit() if attempt.placed else []
            proof = self._proof(attempt)
        if attempt.search and not attempt.rejection and pod_group.admitted is None:
            pod_group.admitted = state.now
        awaited = state.reservations.awaited_by(nomination) if nomination else []
        if nomination and (attempt.placed or not awaited):
            state.end_nomination(nomination, used=bool(attempt.placed))
            nomination = None
        pod_group.progress = None
        if attempt.placed:
            self._place(attempt.placed)
            state.backlog.wake([*touched, (pod_group,)])
        elif attempt.search is None:
            self.refuse(attempt.reasons)
        elif nomination:
            self.refuse(waiting_for(nomination), proof.also(*awaited))
        else:
            self._wait(attempt, proof, backfill)

    def judge(self) -> tuple[Reason, ...]:
        """Why the gang could not be placed now; nothing, if it could. No trace is left."""
        if self._nomination:
            return waiting_for(self._nomination)
        if self._pod_group.progress:
            return self._pod_group.reasons
        with Trial(self._state.cache) as trial:
            attempt = self._try(trial, None, recall=False)
        return _joined(attempt, Outcome() if attempt.placed else self._preempt(attempt, dry=True))

    def victims(self) -> tuple[Pod, ...]:
        """Whom the gang would evict now. No trace is left."""
        with Trial(self._state.cache) as trial:
            attempt = self._try(trial, None, recall=False)
        return () if attempt.placed else self._preempt(attempt, dry=True).victims

    def arrangement(self) -> Arrangement | None:
        """None if it waits for more than room."""
        if self._nomination:
            return None
        with Trial(self._state.cache) as trial:
            attempt = self._prepare(trial)
            return (
                attempt.search.greedy.by_making_room
                if attempt.search and not attempt.rejection
                else None
            )

    def selection(self) -> Selection | None:
        """The pods that need room. None if it waits for more than that, or holds some."""
        if self._nomination or self._pod_group.placeholders.places:
            return None
        with Trial(self._state.cache) as trial:
            attempt = self._prepare(trial)
        return attempt.selection if attempt.search and not attempt.rejection else None

    def lacking(self, trial: Trial) -> Selection | None:
        """The pods that need room, whatever quota says. The room kept for them is freed."""
        attempt = self._prepare(trial)
        return attempt.selection if attempt.search and not self._nomination else None

    def refuse(
        self,
        reasons: tuple[Reason, ...],
        proof: Proof | None = None,
        alarms: tuple[Alarm, ...] = (),
        next_chance: NextChance = NO_CHANCE,
    ) -> None:
        pod_group = self._pod_group
        if next_chance is NO_CHANCE:
            self._state.give_up_backfill(self._task)
        for task in self._waiting:
            self._state.tell_start(task, next_chance.start)
        pod_group.reasons, pod_group.missing = reasons, ()
        proof = (proof or Proof(set())).also(pod_group, *next_chance.hints)
        self._state.park(self._waiting, pod_group, proof, reasons, None, *alarms, next_chance.alarm)

    def _wait(self, attempt: _Attempt, proof: Proof, backfill: Backfill) -> None:
        """For a gang that does not fit the free room: it preempts, reserves, or just waits."""
        state, pod_group, search = self._state, self._pod_group, attempt.search
        assert search is not None
        outcome = self._preempt(attempt, dry=False)
        if nomination := outcome.nomination or self._await_departures(attempt):
            return self.refuse(waiting_for(nomination), proof.with_standing(None).also(nomination))
        next_chance, reasons, alarms = NO_CHANCE, _joined(attempt, outcome), outcome.alarms
        if not attempt.rejection:
            backfill.attempt(self._task, pod_group, pod_group.key, search.greedy.by_making_room)
            next_chance = backfill.next_chance(self._task, pod_group)
            if state.reservations.backfill_of(self._task.pod):
                proof = proof.with_standing(state.reservations.standing(self._task.pod))
        if UNDECIDED.code in codes(reasons):
            pod_group.progress, alarms = self._progress, (state.now + self._progress.pause,)
            if (
                state.cluster.solver_jobs.deferring
            ):  # Each cycle is long, so only time brings the next.
                proof = Proof({Changed.NODE_ADDED})
            proof = proof.also(state.cluster.solver_jobs)
            self._progress.conclude_cycle()
        self.refuse(reasons, proof, alarms, next_chance)
        if not attempt.rejection:
            is_placeholder = (pod for pod in attempt.selection.chosen if pod.is_placeholder)
            pod_group.missing = tuple(sorted(Counter(map(role_of, is_placeholder)).items()))
        return None

    def _await_departures(self, attempt: _Attempt) -> Reservation | None:
        """A request that is refused is not kept, so it must count on the pods that are leaving."""
        state, pod, leaving = self._state, self._task.pod, self._evictions.leaving
        if not self._pod_group.request:
            return None
        held = (state.cache.assignments[uid] for uid, until in leaving.items() if until > state.now)
        if not (going := {each.pod.uid: each.node for each in held}):
            return None
        with Trial(state.cache) as trial:
            for uid in going:
                trial.release(uid)
            progress = Progress(may_wait=False, left=STEPS_PER_CYCLE)
            places = JobSearch(state, Job(state, attempt.selection), progress).place(trial, {})
        if not places:
            return None
        nodes = {place.node for place in places}
        waits_on = {uid for uid, node in going.items() if node in nodes} or set(going)
        nomination = Reservation(Kind.NOMINATION, pod.uid, pod, waits_on, yields=True)
        state.nominate(nomination.add(places), max(leaving[uid] for uid in waits_on))
        return nomination

    def _proof(self, attempt: _Attempt) -> Proof:
        if attempt.rejection:
            return Proof(set(attempt.rejection.hints))
        if attempt.search is None or attempt.placed:
            return Proof(set())
        return attempt.search.proof(counts_hold=not (self._spent or self._nomination))

    def _prepare(self, trial: Trial) -> _Attempt:
        """All but the search."""
        state, pod_group = self._state, self._pod_group
        if not self._is_further:
            self._give_up_placeholders(trial)
        pods = sorted((task.pod for task in self._waiting), key=_member_order)
        gangs = state.cluster.gangs
        if self._is_further and pods:
            group = gangs.first_unsettled(pods[0])
            selection = Selection.of(pod for pod in pods if group in groups_of(pod))
        else:
            selection = pod_group.select(pods, gangs.with_room.get(pod_group.key, Counter()))
        if not selection.chosen or (selection.absent and not pod_group.running):
            return _Attempt(selection, None, reasons=self._incomplete(selection))
        search = JobSearch(state, Job(state, selection), self._progress)
        least = self._least_charge(selection)
        if rejection := state.quota.rejection(state.quota.need_of(self._task.application, least)):
            return _Attempt(selection, search, rejection, reasons=self._over_quota(rejection))
        return _Attempt(selection, search)

    def _try(self, trial: Trial, nomination: Reservation | None, recall: bool) -> _Attempt:
        state, pod_group, attempt = self._state, self._pod_group, self._prepare(trial)
        if (search := attempt.search) is None or attempt.rejection:
            return attempt
        review_progress(state, search.job, self._progress)
        kept = nomination or state.reservations.backfill_of(self._task.pod)
        preferred = self._preferred_nodes(
            attempt.selection, [*self._spent, *(kept.places.values() if kept else ())]
        )
        unanswered = state.cluster.solver_jobs.unanswered
        planned = {} if self._spent else self._plan_for_all(trial, search)
        if placed := search.place(trial, planned or preferred, not (self._spent or planned)):
            self._planned = planned
            return attempt._replace(placed=placed)
        if state.cluster.solver_jobs.unanswered != unanswered:
            self._progress.start_over()
            return attempt._replace(reasons=(Reason(UNDECIDED),), may_preempt=False)
        if search.is_undecided:
            search.greedy.explain(trial)
            reasons = Reason(UNDECIDED), *search.greedy.refusals
            return attempt._replace(reasons=reasons, may_preempt=not self._progress.may_go_on)
        told = codes(pod_group.reasons)
        is_news = state.reservations.backfills and RESERVED.code not in told
        if recall and NO_ROOM in told and not is_news:  # The last trial's findings will do.
            notes = WOULD_PREEMPT, UNDECIDED.code
            known = tuple(each for each in pod_group.reasons if each.refusal.code not in notes)
            return attempt._replace(reasons=known)
        return attempt._replace(reasons=self._no_room(trial, search))

    def _plan_for_all(self, trial: Trial, search: JobSearch) -> dict[str, str]:
        """A gang that may start with some of its members starts where the others fit too."""
        state, selection = self._state, search.job.selection
        everyone = {pod.uid: pod for pod in (*selection.chosen, *(it.pod for it in self._waiting))}
        if len(everyone) == len(selection.chosen) or not wants_neighbours(self._task.pod):
            return {}
        if (known := self._pod_group.planned) and everyone.keys() <= known.keys():
            return known
        whole = JobSearch(state, Job.of(state, list(everyone.values())), self._progress)
        mark = trial.mark()
        places = whole.tightest(trial) if whole.bounds.suffice() else None
        trial.roll_back(mark)
        return {place.pod.uid: place.node for place in places or ()}

    def _least_charge(self, selection: Selection) -> Resources:
        """To this member's accounts. Spares may stand in, so the smallest amounts count."""
        state, own, pods = self._state, self._task.application, selection.chosen + selection.spares
        charges = (
            charge if (state.applications.of(pod) or own).bounded == own.bounded else EMPTY
            for pod, charge in zip(pods, state.quota.least_for_each(pods), strict=True)
        )
        return least_charge(charges, len(selection.chosen))

    def _preempt(self, attempt: _Attempt, dry: bool) -> Outcome:
        if attempt.search is None or not attempt.may_preempt:
            return Outcome()
        return self._evictions.attempt(self._task, attempt.selection, self._progress, dry=dry)

    def _give_up_placeholders(self, trial: Trial) -> None:
        """Each waiting member may have the room that was kept for its role."""
        assignments = self._state.cache.assignments
        for role, count in Counter(role_of(task.pod) for task in self._waiting).items():
            for uid in islice(self._pod_group.placeholders.roles.get(role, ()), count):
                if uid in assignments:  # A trial of the future may have ended it already.
                    self._spent.append(assignments[uid])
                    trial.release(uid)

    def _preferred_nodes(self, selection: Selection, kept: list[Assignment]) -> dict[str, str]:
        """A member goes back to its own node, or else to one that was kept for its role."""
        chosen = {pod.uid for pod in selection.chosen}
        preferred = {pod.uid: pod.nominated for pod in selection.chosen if pod.nominated}
        preferred |= {place.pod.uid: place.node for place in kept if place.pod.uid in chosen}
        for_role: dict[str, list[str]] = {}
        for place in reversed(kept):
            if place.pod.uid not in chosen:
                for_role.setdefault(role_of(place.pod), []).append(place.node)
        for pod in selection.chosen:
            if pod.uid not in preferred and (nodes := for_role.get(role_of(pod))):
                preferred[pod.uid] = nodes.pop()
        return preferred

    def _place(self, placed: list[Assignment]) -> None:
        state, pod_group = self._state, self._pod_group
        assert pod_group.spec is not None
        assert pod_group.admitted is not None
        for assignment in self._spent:
            pod_group.placeholders.discard(assignment.pod.uid)
        pod_group.planned = self._planned
        if pod_group.request:
            state.dequeue(state.tasks[pod_group.request])
        for assignment in placed:
            if assignment.pod.is_placeholder:
                state.reservations.add(pod_group.placeholders.add([assignment]))
            else:
                state.assume(state.tasks[assignment.pod.uid], assignment)
        if pod_group.is_ahead:
            if not pod_group.reserved and pod_group.holds_until <= state.now:
                pod_group.holds_until = state.now + pod_group.spec.timeout
        elif not pod_group.reserved and pod_group.has_templates:
            # A gang that got its room at the last moment still needs time to start.
            pod_group.holds_until = max(
                pod_group.admitted + pod_group.spec.timeout, state.now + LOST_MEMBER_GRACE
            )
        pod_group.reserved, pod_group.reasons, pod_group.missing = True, (), ()

    def _incomplete(self, selection: Selection) -> tuple[Reason, ...]:
        have, name = len(selection.chosen), self._pod_group.key[1]
        message = f'the gang "{name}" has {have:,} of the {have + selection.absent:,} pods it needs'
        return (Reason(Refusal(INCOMPLETE, message)),)

    @property
    def _is_one_pod(self) -> bool:
        """Under KAI every pod has a group, but nobody thinks of a lone one as a gang."""
        return self._starts_singly and len(self._pod_group.members) == 1

    @property
    def _starts_singly(self) -> bool:
        spec = self._pod_group.spec
        return bool(spec and spec.minimum == 1 and not spec.ahead)

    def _over_quota(self, rejection: Predicate) -> tuple[Reason, ...]:
        refusal = rejection.refusal(self._state.cluster.table.occupied)
        whole = f'for the gang "{self._pod_group.key[1]}" as a whole: ' * (not self._is_one_pod)
        message = whole + refusal.message
        return (Reason(replace(refusal, message=message, final=not refusal.curable)),)

    def _no_room(self, trial: Trial, job_search: JobSearch) -> tuple[Reason, ...]:
        search, selection = job_search.greedy, job_search.job.selection
        found = crowding(self._state, job_search.bounds)
        search.explain(trial)
        if self._starts_singly and len(selection.chosen) == 1 and search.refusals and not found:
            return tuple(search.refusals)
        crowded = search.crowded_out if len(selection.chosen) > 1 else None
        where = f" within one {level_word(crowded)}" if crowded else ""
        message = (
            f'the gang "{self._pod_group.key[1]}" needs room for {len(selection.chosen):,} at once'
            f"{where}, and found it for {search.most_placed:,}"
        )
        members = [_beside(search.most_placed, reason) for reason in search.refusals]
        # The nodes that would take one more member are those that the gang as a whole cannot use.
        counted = sum(reason.nodes for reason in members)
        rest = len(self._state.cluster.table.columns) - counted if counted or not members else 0
        topology = [Reason(found.refusal, rest)] if found else []
        whole = Reason(Refusal(NO_ROOM, message, curable=True), 0 if found else rest)
        return whole, *topology, *members


def _beside(placed: int, reason: Reason) -> Reason:
    """What the first members would take is free now, so it must not read as if it were not."""
    if not (placed and reason.refusal.curable):
        return reason
    message = re.sub(r"\b(is|are) free\b", r"\1 left", reason.refusal.message)
    after = f"after {placed:,} of its pods, the next{'' if message.startswith('needs') else ':'}"
    return replace(reason, refusal=replace(reason.refusal, message=f"{after} {message}"))


def _joined(attempt: _Attempt, outcome: Outcome) -> tuple[Reason, ...]:
    """The gang does not fit only if that is proved, with victims as well as without."""
    if UNDECIDED.code not in codes(outcome.reasons):
        return attempt.reasons + outcome.reasons
    settled = (
        each for each in attempt.reasons if each.refusal.code not in (NO_ROOM, UNDECIDED.code)
    )
    return *outcome.reasons, *settled


def _member_order(pod: Pod) -> tuple[object, ...]:
    """A gang that starts with some of its members takes the lowest ranks, and whole groups."""
    member, index = pod.membership, rank_of(pod)
    groups = [each.group for each in member.topology] if member else []
    return -pod.priority, math.inf if index is None else index, groups, rank(pod)
