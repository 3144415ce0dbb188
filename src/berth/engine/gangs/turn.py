"""A gang's turn: all its lacking members get room in one trial, or it is told why not."""

from collections import Counter
from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from berth.engine.backfill.reservations import NO_CHANCE, Backfill, NextChance
from berth.engine.backlog import Alarm
from berth.engine.books import Booking
from berth.engine.gangs.room import RoomWatcher
from berth.engine.gangs.roster import LOST_MEMBER_HOLD, Roster, Selection, role_of
from berth.engine.gangs.search import GangSearch
from berth.engine.holds import Hold
from berth.engine.preemption.evictions import WOULD_PREEMPT, Evictions, Outcome, waiting_for
from berth.engine.state import EngineState, Task, codes
from berth.engine.trial import Arrangement, Trial
from berth.fit.ledger import Changed, Predicate, Topic
from berth.fit.puzzles import UNDECIDED
from berth.model.frozen import EMPTY, FrozenMap
from berth.model.refusal import Reason, Refusal
from berth.model.resources import Resources
from berth.queues.order import rank
from berth.queues.quota import summed
from berth.queues.states import Stage

INCOMPLETE = "GangIncomplete"
_NO_ROOM = "GangDoesNotFit"


class _Attempt(NamedTuple):
    selection: Selection
    search: GangSearch | None
    """None if too few members exist to try."""
    bar: Predicate | None = None
    """Quota's refusal of the gang as a whole."""
    placed: list[Booking] | None = None
    reasons: tuple[Reason, ...] = ()


class GangTurn:
    def __init__(
        self, state: EngineState, evictions: Evictions, roster: Roster, task: Task
    ) -> None:
        self._state, self._evictions, self._roster, self._task = state, evictions, roster, task
        tasks = (state.tasks.get(uid) for uid in roster.members)
        self._waiting = [task for task in tasks if task and task.stage is Stage.WAITING]
        holds = (state.holds.of_pod.get(task.pod.uid) for task in self._waiting)
        self._hold = next(filter(None, holds), None)
        self._spent: list[Booking] = []

    def end_own_reservations(self) -> None:
        """Those that members got while each could start alone."""
        reservations = self._state.holds.reservations
        for task in self._waiting if reservations else ():
            if own := reservations.get(task.pod.uid):
                self._state.unreserve(own)

    def run(self, backfill: Backfill, room: RoomWatcher) -> None:
        state, roster = self._state, self._roster
        hold = self._hold
        with state.holds.lifted(hold), Trial(state.books) as trial:
            attempt = self._try(trial, hold, recall=True)
            touched = trial.commit() if attempt.placed else []
        if attempt.search and not attempt.bar and roster.admitted is None:
            roster.admitted = state.now
        if hold and (attempt.placed or not hold.waits_on):
            state.drop_hold(hold, used=bool(attempt.placed))
            hold = None
        if attempt.placed:
            self._seat(attempt.placed)
            state.backlog.wake([*touched, (roster,)])
        elif attempt.search is None:
            self.refuse(attempt.reasons)
        else:
            hold, notes = Outcome(hold) if hold else self._preempt(attempt, dry=False)
            topics = attempt.search.topics.union(attempt.bar.topics if attempt.bar else ())
            if hold:
                self.refuse(waiting_for(hold), {hold, *topics})
            else:
                next_chance = NO_CHANCE
                if not attempt.bar:
                    backfill.attempt(self._task, roster, roster.key, attempt.search.by_making_room)
                    next_chance = backfill.next_chance(self._task, roster)
                alarm = self._evictions.next_attempt(self._task, attempt.search.replicas)
                # The watcher knows nothing of quota, of victims, or of the gang's own placeholders.
                by_count = not (attempt.bar or notes or self._spent)
                if by_count and (shortage := room.shortage(attempt.search.replicas)):
                    topics = {shortage, Changed.NODE_ADDED}
                self.refuse(attempt.reasons + notes, topics, alarm, next_chance)
            if not (hold or attempt.bar):
                imagined = (pod for pod in attempt.selection.chosen if pod.uid not in state.tasks)
                roster.missing = tuple(sorted(Counter(map(role_of, imagined)).items()))

    def judge(self) -> tuple[Reason, ...]:
        """Why the gang could not gather now; nothing, if it could. No trace is left."""
        if self._hold:
            return waiting_for(self._hold)
        with Trial(self._state.books) as trial:
            attempt = self._try(trial, None, recall=False)
        return attempt.reasons + (
            () if attempt.placed else self._preempt(attempt, dry=True).reasons
        )

    def arrangement(self) -> Arrangement | None:
        """None if it waits for more than room."""
        if self._hold:
            return None
        with Trial(self._state.books) as trial:
            attempt = self._try(trial, None, recall=True)
        return attempt.search.by_making_room if attempt.search and not attempt.bar else None

    def refuse(
        self,
        reasons: tuple[Reason, ...],
        topics: Iterable[Topic] = (),
        alarm: Alarm = None,
        next_chance: NextChance = NO_CHANCE,
    ) -> None:
        roster = self._roster
        if next_chance is NO_CHANCE:
            self._state.give_up_reservation(self._task)
        for task in self._waiting:
            self._state.tell_start(task, next_chance.start)
        roster.reasons, roster.missing = reasons, ()
        awaited = {roster, *topics, *next_chance.topics}
        self._state.park(self._waiting, roster, awaited, reasons, None, alarm, next_chance.alarm)

    def _try(self, trial: Trial, hold: Hold | None, recall: bool) -> _Attempt:
        state, roster = self._state, self._roster
        self._give_up_placeholders(trial)
        pods = sorted((task.pod for task in self._waiting), key=rank)
        selection = roster.select(pods, state.cluster.gangs.seated.get(roster.key, Counter()))
        if not selection.chosen or (selection.absent and not roster.running):
            return _Attempt(selection, None, reasons=self._incomplete(selection))
        search = GangSearch(state, selection)
        least = self._least_charge(selection)
        for bar in state.quota.predicates(state.quota.need_of(self._task.application, least)):
            return _Attempt(selection, search, bar, reasons=self._over_quota(bar))
        # Where counting shows that it still cannot fit, the last trial's findings will do.
        if recall and _NO_ROOM in codes(roster.reasons) and search.is_hopeless:
            notes = WOULD_PREEMPT, UNDECIDED.code
            known = tuple(each for each in roster.reasons if each.refusal.code not in notes)
            return _Attempt(selection, search, reasons=known)
        kept = hold or state.holds.reservation_of(self._task.pod)
        hints = self._hints(selection, [*self._spent, *(kept.places if kept else ())])
        unanswered = state.cluster.puzzles.unanswered
        if placed := search.on_free_room(trial, hints):
            return _Attempt(selection, search, placed=placed)
        if state.cluster.puzzles.unanswered != unanswered:
            return _Attempt(selection, search, reasons=(Reason(UNDECIDED),))
        return _Attempt(selection, search, reasons=self._no_room(search, selection))

    def _least_charge(self, selection: Selection) -> Resources:
        """To this member's accounts. Spares may stand in, so the smallest amounts count."""
        state, own = self._state, self._task.application
        charges = [
            state.quota.least_for(pod)
            if (state.applications.of(pod) or own).bounded == own.bounded
            else EMPTY
            for pod in (*selection.chosen, *selection.spares)
        ]
        count = len(selection.chosen)
        return FrozenMap(
            {
                name: sum(sorted(charge.get(name, 0) for charge in charges)[:count])
                for name in summed(charges)
            }
        )

    def _preempt(self, attempt: _Attempt, dry: bool) -> Outcome:
        if attempt.search is None or UNDECIDED.code in codes(attempt.reasons):
            return Outcome()
        pods, place_all = attempt.selection.chosen, attempt.search.by_preempting
        return self._evictions.attempt(
            self._task, pods, place_all, attempt.search.replicas, dry=dry
        )

    def _give_up_placeholders(self, trial: Trial) -> None:
        """Each waiting member may have the room that was kept for its role."""
        bookings = self._state.books.bookings
        for role, count in Counter(role_of(task.pod) for task in self._waiting).items():
            for uid in islice(self._roster.placeholders.get(role, ()), count):
                if uid in bookings:  # A trial of the future may have ended it already.
                    self._spent.append(bookings[uid])
                    trial.release(uid)

    def _hints(self, selection: Selection, kept: list[Booking]) -> dict[str, str]:
        """A member goes back to its own node, or else to one that was kept for its role."""
        chosen = {pod.uid for pod in selection.chosen}
        hints = {pod.uid: pod.nominated for pod in selection.chosen if pod.nominated}
        hints |= {place.pod.uid: place.node for place in kept if place.pod.uid in chosen}
        for_role: dict[str, list[str]] = {}
        for place in reversed(kept):
            if place.pod.uid not in chosen:
                for_role.setdefault(role_of(place.pod), []).append(place.node)
        for pod in selection.chosen:
            if pod.uid not in hints and (nodes := for_role.get(role_of(pod))):
                hints[pod.uid] = nodes.pop()
        return hints

    def _seat(self, placed: list[Booking]) -> None:
        state, roster = self._state, self._roster
        assert roster.spec is not None
        assert roster.admitted is not None
        for booking in self._spent:
            del roster.placeholders[role_of(booking.pod)][booking.pod.uid]
        for booking in placed:
            pod = booking.pod
            if task := state.tasks.get(pod.uid):
                state.promise(task, booking)
            else:
                roster.placeholders.setdefault(role_of(pod), {})[pod.uid] = pod
        if not roster.reserved and roster.has_templates:
            # A gang that gathered at the last moment still needs time to start its members.
            roster.holds_until = max(
                roster.admitted + roster.spec.timeout, state.now + LOST_MEMBER_HOLD
            )
        roster.reserved, roster.reasons, roster.missing = True, (), ()

    def _incomplete(self, selection: Selection) -> tuple[Reason, ...]:
        have, name = len(selection.chosen), self._roster.key[1]
        message = f'the gang "{name}" has {have:,} of the {have + selection.absent:,} pods it needs'
        return (Reason(Refusal(INCOMPLETE, message)),)

    def _over_quota(self, bar: Predicate) -> tuple[Reason, ...]:
        refusal = bar.refusal(self._state.cluster.table.occupied)
        message = f'for the gang "{self._roster.key[1]}" as a whole: {refusal.message}'
        return (Reason(replace(refusal, message=message, final=not refusal.curable)),)

    def _no_room(self, search: GangSearch, selection: Selection) -> tuple[Reason, ...]:
        where = f" within one {search.crowded_out}" if search.crowded_out else ""
        message = (
            f'the gang "{self._roster.key[1]}" needs room for {len(selection.chosen):,} at once'
            f"{where}, and found it for {search.most_placed:,}"
        )
        short_of_nodes = all(reason.nodes for reason in search.refusals)
        nodes = len(self._state.cluster.table.columns) if short_of_nodes else 0
        return Reason(Refusal(_NO_ROOM, message, curable=True), nodes), *search.refusals
