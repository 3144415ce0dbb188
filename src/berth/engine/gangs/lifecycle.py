"""The engine's way in to gangs: a member's turn, and each gang's order and status."""

from collections import Counter
from itertools import islice
from typing import Literal

from berth.engine.backfill.reservations import Backfill
from berth.engine.gangs.cycle import INCOMPLETE, GangTurn
from berth.engine.gangs.deadlines import Deadlines
from berth.engine.gangs.members import Members
from berth.engine.messages import GangChanged
from berth.engine.pod_group import Roster
from berth.engine.preemption.evictions import Evictions
from berth.engine.state import EngineState, Task, codes
from berth.engine.trial import Arrangement, Trial
from berth.model.gangs import ReservationNote
from berth.model.pod import Pod, role_of
from berth.model.refusal import Reason, Refusal, not_modelled
from berth.queues.states import Stage

MOST_SWAPS_TRIED = 8


class Gangs:
    def __init__(self, state: EngineState, evictions: Evictions, backfill: Backfill) -> None:
        self._state, self._evictions, self._backfill = state, evictions, backfill
        self.rosters, self.of_pod = state.rosters, state.roster_of
        self.members = Members(state, evictions)
        self._deadlines = Deadlines(state, evictions, self.members)

    def needs_gang_turn(self, roster: Roster, pod: Pod) -> bool:
        """False if this member is free to go like any other pod."""
        if roster.spec is None:
            return pod.membership is not None and not pod.membership.optional
        if roster.spec.unmodelled:
            return True
        by_role, total = roster.shortfall(self.members.seated(roster))
        if roster.dissolved or not total:
            return False
        # In a gang that has started, a member that mends nothing need not wait for the others.
        return not roster.running or role_of(pod) in by_role or total > by_role.total()

    def attempt(self, task: Task) -> bool:
        """Take a member's turn. False if it is left to go like any other pod."""
        if (roster := self.of_pod.get(task.pod.uid)) is None:
            return False
        if not self._swap(roster, task):
            if not self.needs_gang_turn(roster, task.pod):
                return False
            turn = GangTurn(self._state, self._evictions, roster, task)
            turn.end_own_reservations()
            if refusal := self._impediment(roster, task):
                turn.refuse((Reason(refusal),))
            else:
                turn.run(self._backfill)
        self.members.changed[roster] = None
        return True

    def judge(self, roster: Roster, task: Task) -> tuple[Reason, ...]:
        """Why the gang could not gather now; nothing, if it could."""
        if refusal := self._impediment(roster, task):
            return (Reason(refusal),)
        return GangTurn(self._state, self._evictions, roster, task).judge()

    def arrangement(self, roster: Roster, task: Task) -> Arrangement | None:
        """How to place its lacking members. None if it waits for more than room."""
        if self._impediment(roster, task):
            return None
        return GangTurn(self._state, self._evictions, roster, task).arrangement()

    def refresh(self) -> None:
        """Bring order, deadlines and status in line with what has happened since the last time."""
        while self.members.changed:
            roster = next(iter(self.members.changed))
            self.members.restore(roster)
            self._deadlines.review(roster)
            self.members.changed.pop(roster)
            self._evictions.track_gang(roster)
            self._reorder(roster)
            self._report(roster)

    def _impediment(self, roster: Roster, task: Task) -> Refusal | None:
        name, queue = roster.key[1], task.application.queue
        if roster.spec is None:
            return Refusal("PodGroupMissing", f'the pod group "{name}" does not exist')
        if roster.spec.unmodelled:
            return not_modelled(f'{" and ".join(roster.spec.unmodelled)} in the gang "{name}"')
        unjudged = {uid for uid, pod in roster.members.items() if pod.unmodelled and not pod.node}
        if unjudged and _needs_one_of(roster, unjudged):
            return not_modelled(f'a member of the gang "{name}"')
        if roster.not_before > self._state.now:
            return Refusal(
                "GangBackingOff", f'the gang "{name}" timed out, and pauses before it retries'
            )
        if roster.has_templates and not roster.running and self._lacks_a_paused_member(roster):
            message = (
                f'a member of the gang "{name}" could not be bound, and pauses before it retries'
            )
            return Refusal("GangBackingOff", message)
        if queue is None or roster.spec is None:
            return None
        return self._state.quota.policy.gang_refusal(roster.spec, queue)

    def _lacks_a_paused_member(self, roster: Roster) -> bool:
        """A placeholder would stand in for it, and the others would start without it."""
        tasks = filter(None, map(self._state.tasks.get, roster.members))
        paused = {task.pod.uid for task in tasks if task.failures and task.stage is Stage.NEW}
        return bool(paused) and _needs_one_of(roster, paused)

    def _swap(self, roster: Roster, task: Task) -> bool:
        """Put a member where a placeholder of its role is, or anywhere if that frees its quota."""
        state, kept = self._state, roster.placeholders.roles.get(role_of(task.pod), {})
        if task.pod.uid in state.reservations.nomination_of:
            return False
        for uid in islice(kept, MOST_SWAPS_TRIED):
            node = state.books.bookings[uid].node
            with Trial(state.books) as trial:
                trial.release(uid)
                if booking := state.find(task.pod, node):
                    trial.take(booking)
                    roster.placeholders.discard(uid)
                    state.promise(task, booking)
                    state.backlog.wake(trial.commit())
                    return True
        return False

    def _reorder(self, roster: Roster) -> None:
        """A gang that has started is mended before anything else is placed."""
        urgent = self.members.is_broken(roster) or bool(
            roster.running and roster.placeholders.places
        )
        if urgent != roster.urgent:
            roster.urgent = urgent
            self.members.line_up_again(roster)

    def _report(self, roster: Roster) -> None:
        state, spec = self._state, roster.spec
        if spec is None:
            return
        bound = roster.bound
        phase: Literal["Pending", "Admitted", "Running"] = "Admitted"
        if bound and not roster.shortfall(bound)[1]:
            phase = "Running"
        elif roster.reasons and roster.admitted is None and INCOMPLETE not in codes(roster.reasons):
            phase = "Pending"
        reservation = None
        if roster.reserved and roster.has_templates:
            kept = roster.placeholders.places.values()
            seats = Counter((role_of(place.pod), place.node) for place in kept)
            listed = tuple((*seat, count) for seat, count in sorted(seats.items()))
            reservation = ReservationNote(roster.holds_until, listed)
        status = GangChanged(
            spec, phase, bound.total(), roster.oldest, roster.reasons, reservation, roster.missing
        )
        if status != roster.last_status:
            roster.last_status = status
            state.outbox.append(status)


def _needs_one_of(roster: Roster, members: set[str]) -> bool:
    others = (role_of(pod) for uid, pod in roster.members.items() if uid not in members)
    return bool(roster.shortfall(Counter(others))[1])
