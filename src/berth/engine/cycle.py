"""One cycle: the first pod in line is placed, preempts, or is parked."""

from collections.abc import Hashable

from berth.engine.backfill.reservations import NO_CHANCE, Backfill
from berth.engine.cache import Assignment
from berth.engine.diagnosis import Diagnosis
from berth.engine.gangs.lifecycle import Gangs
from berth.engine.moves.replacements import Replacements
from berth.engine.pod_group import Selection
from berth.engine.preemption.evictions import Evictions, waiting_for
from berth.engine.progress import Progress
from berth.engine.room.reservation import Reservation
from berth.engine.room.reservations import ReservationRank
from berth.engine.search import Search, limits_of
from berth.engine.state import EngineState, Task, codes
from berth.engine.trial import single
from berth.engine.waiting.backlog import Alarm, ParkedGroup
from berth.engine.waiting.keys import NoRoom, WaitKey, WithVictims
from berth.engine.waiting.openings import Proof, Shortage
from berth.fit.solver_jobs import UNDECIDED
from berth.model.refusal import Reason
from berth.queues.charges import QuotaNeed

LONG_BACKLOG = 3000
"""From here on, more groups cost less than moving pods between a few."""


class SchedulingCycle:
    """Takes the next pod of the active queue through one scheduling attempt."""

    def __init__(
        self,
        state: EngineState,
        gangs: Gangs,
        evictions: Evictions,
        backfill: Backfill,
        replacements: Replacements,
    ) -> None:
        self._backfill, self._replacements = backfill, replacements
        self._state, self._gangs, self._evictions = state, gangs, evictions

    def take_next(self) -> bool:
        """False if nobody is in line."""
        state = self._state
        backlog = state.backlog
        if probe := backlog.probe():
            self._probe(*probe)
            return True
        if (uid := backlog.first()) is None:
            return False
        task = state.tasks[uid]
        pod = task.pod
        if self._replacements.awaited and self._replacements.hand_over(task):
            return True
        if pod.membership and self._gangs.attempt(task):
            return True
        nomination = state.reservations.nomination_of.get(uid)
        if nomination and self._claim(task, nomination):
            return True
        search = state.search(pod)
        if backlog.has_sleepers and self._join_sleepers(task, search):
            return True
        pod_group = state.pod_group_of.get(uid)
        node = pod.nominated or (pod_group.planned.pop(uid, None) if pod_group else None)
        if assignment := search.preferring(node, state.policy):
            self._place(task, assignment)
        else:
            self._refuse(task, search)
        return True

    def _place(self, task: Task, assignment: Assignment) -> None:
        state = self._state
        touched = state.cache.take(assignment)
        state.assume(task, assignment)
        if state.backlog.has_sleepers:
            state.backlog.wake(touched)

    def _claim(self, task: Task, nomination: Reservation) -> bool:
        """A preemptor takes its room, or any other. False if its nomination has come to nothing."""
        state, pod = self._state, task.pod
        awaited = state.reservations.awaited_by(nomination)
        with state.reservations.lifted(nomination):
            assignment = state.find(pod, nomination.places[pod.uid].node)
            if not assignment and awaited:
                (search := state.search(pod)).all_fitting()
                proof = self._proof(search, Diagnosis(state.cluster, search), None)
        if not assignment and awaited:
            state.park([task], nomination, proof.also(*awaited), waiting_for(nomination))
            return True
        state.end_nomination(nomination, used=bool(assignment))
        if assignment:
            self._place(task, assignment)
        return bool(assignment)

    def _key(self, task: Task, search: Search) -> NoRoom | QuotaNeed:
        if type(search.admission) is QuotaNeed and not search.is_admitted:
            return search.admission
        quota = search.admission if any(it.is_by_quota for it in search.vetoes.values()) else None
        return NoRoom(search.needs, self._standing(task), quota)

    def _standing(self, task: Task) -> ReservationRank:
        reservations = self._state.reservations
        if len(self._state.backlog) < LONG_BACKLOG:
            return reservations.standing(task.pod)
        return reservations.lasting_standing(task.pod)

    def _subqueue(self, task: Task, search: Search, key: WaitKey) -> Hashable:
        """Sets apart the pods of a group that could evict differently."""
        rights = self._evictions.rights(task)
        return (rights, search.key) if rights and type(key) is QuotaNeed else rights

    def _diagnose(self, key: WaitKey, search: Search) -> Diagnosis:
        """It speaks for the whole group, and pods that wait on one quota differ in all else."""
        return Diagnosis(
            self._state.cluster, search.only_quota() if type(key) is QuotaNeed else search
        )

    def _proof(
        self, search: Search, diagnosis: Diagnosis, standing: ReservationRank | None
    ) -> Proof:
        hints, nodes = diagnosis.awaited()
        if not nodes.any():
            return Proof(hints)
        for ledger, need in search.needs:
            hints.update(ledger.hints(need))
        return Proof(hints, [Shortage(nodes, limits_of(search.needs), standing)])

    def _join_sleepers(self, task: Task, search: Search) -> bool:
        """A pod need not be tried if its like were refused, and nothing has changed since."""
        state, uid, key = self._state, task.pod.uid, self._key(task, search)
        group = state.backlog.group(key)
        if not (group and group.hints and state.backlog.may_join(uid, group)) or task.pod.nominated:
            return False
        if state.reservations.backfill_of(task.pod):  # It must keep or give up its reservation.
            return False
        next_chance = NO_CHANCE
        if type(key) is NoRoom:
            if self._backfill.may_reserve(task, key.needs):
                return False
            next_chance = self._backfill.next_chance(task, key.needs)
        if (outcome := self._evictions.known_outcome(task, Selection.of([task.pod]))) is None:
            return False
        subqueue = state.backlog.subqueue_key(task.pod, self._subqueue(task, search, key))
        state.backlog.park(uid, key, subqueue, *outcome.alarms, next_chance.alarm)
        task.start = next_chance.start
        state.tell(task, group.reasons)
        return True

    def _refuse(self, task: Task, search: Search) -> None:
        state, pod, solver_jobs = self._state, task.pod, self._state.cluster.solver_jobs
        search.all_fitting()
        own = self._key(task, search)
        standing, notes = self._standing(task), tuple[Reason, ...]()
        alarms: tuple[Alarm, ...] = ()
        if not (is_undecided := search.is_undecided):  # or else it may need no victim
            progress = Progress.of_cycle(task.progress, solver_jobs.deferring)
            outcome = self._evictions.attempt(task, Selection.of([pod]), progress)
            notes, alarms = outcome.reasons, outcome.alarms
            task.progress = progress if UNDECIDED.code in codes(notes) else None
            progress.conclude_cycle()
            if outcome.nomination:  # It stays in line, and its next cycle says what it waits for.
                state.give_up_backfill(task)
                task.start = ""
                return
        subqueue = self._subqueue(task, search, own)
        diagnosis = self._diagnose(own, search)
        proof = self._proof(search, diagnosis, standing)
        if is_undecided:
            state.give_up_backfill(task)
            state.park([task], own, proof, diagnosis.reasons())
            return
        key: NoRoom | QuotaNeed | Reservation = own
        next_chance, reasons = NO_CHANCE, diagnosis.reasons()
        if type(own) is NoRoom:
            reservation = self._backfill.attempt(task, own.needs, pod.uid, single(pod))
            next_chance = self._backfill.next_chance(task, own.needs)
            if task.start and task.start != next_chance.start:
                self._correct_estimates(own)
            if reservation:
                key, proof = reservation, proof.with_standing(state.reservations.standing(pod))
        else:
            state.give_up_backfill(task)
        state.tell_start(task, next_chance.start)
        proof = proof.also(*next_chance.hints, *[solver_jobs] * bool(notes))
        group = WithVictims(key, subqueue) if notes else key
        state.park([task], group, proof, reasons + notes, subqueue, *alarms, next_chance.alarm)

    def _correct_estimates(self, key: NoRoom) -> None:
        """The pods that sleep behind the first were told what it was."""
        state = self._state
        for uid in state.backlog.members(group) if (group := state.backlog.group(key)) else ():
            task = state.tasks[uid]
            state.tell_start(task, self._backfill.next_chance(task, key.needs).start)

    def _probe(self, group: ParkedGroup, uid: str | None) -> None:
        state = self._state
        if uid is not None:
            task = state.tasks[uid]
            search = state.search(task.pod)
            if not search.best(state.policy) and (key := self._key(task, search)) == group.key:
                diagnosis = self._diagnose(key, search)
                if isinstance(key, QuotaNeed):
                    proof = self._proof(search, diagnosis, None)
                    return state.put_to_sleep(group, proof, diagnosis.reasons())
                if not self._backfill.may_reserve(task, key.needs):
                    hints = self._backfill.next_chance(task, key.needs).hints
                    proof = self._proof(search, diagnosis, key.standing).also(*hints)
                    return state.put_to_sleep(group, proof, diagnosis.reasons())
        return state.backlog.open(group)
