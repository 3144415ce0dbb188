"""Each gang's members as they come and go, and the placeholders for those that are absent."""

from collections import Counter

from berth.engine.cache import Booking
from berth.engine.pod_group import LOST_MEMBER_HOLD, Roster
from berth.engine.preemption.evictions import Evictions
from berth.engine.state import EngineState
from berth.model.gangs import Gang, GangKey
from berth.model.pod import Pod
from berth.queues.states import Stage


class Members:
    def __init__(self, state: EngineState, evictions: Evictions) -> None:
        self._state, self._evictions = state, evictions
        self.rosters, self.of_pod = state.rosters, state.roster_of
        self.changed = state.changed_gangs
        self.declared: set[GangKey] = set()
        """Those that exist as facts, and so outlive their members."""

    def declare(self, key: GangKey, spec: Gang | None) -> None:
        roster = self._roster(key)
        before, roster.spec = roster.spec, spec
        if before and before != spec:  # Members that waited alone may need the others now.
            self.line_up_again(roster)
        if spec:
            self.declared.add(key)
        else:
            self.declared.discard(key)
        self.unsettle(roster)

    def see(self, pod: Pod) -> None:
        """A pod is new or has changed."""
        member, roster = pod.membership, self.of_pod.get(pod.uid)
        key = None if member is None or pod.terminating else (pod.namespace, member.gang)
        if roster and roster.key != key:
            self.leave(pod.uid)
        if member is None or key is None:
            return
        roster = self.of_pod[pod.uid] = self._roster(key)
        if member.declared and not roster.spec:
            roster.spec = member.declared
        roster.members[pod.uid] = pod
        if pod.node:
            roster.running.add(pod.uid)
        self.unsettle(roster)

    def leave(self, uid: str, *, succeeded: bool = False) -> None:
        if roster := self.of_pod.pop(uid, None):
            del roster.members[uid]
            roster.running.discard(uid)
            roster.succeeded += succeeded
            self.unsettle(roster)

    def unsettle(self, roster: Roster) -> None:
        """After any change. A gang that is short, and has not started, goes back as a whole."""
        self.stir(roster)
        if roster.running:
            return
        if roster.members and self._may_start(roster):
            return
        self.drop_placeholders(roster)
        roster.reserved = False
        for uid in roster.members if self.seated(roster) else ():
            if (task := self._state.tasks.get(uid)) and task.stage is Stage.PROMISED:
                self._state.requeue(task)

    def line_up_again(self, roster: Roster) -> None:
        for uid in roster.members:
            task = self._state.tasks.get(uid)
            if task and task.stage is Stage.WAITING:
                self._state.dequeue(task, keep_reservation=True)
                self._state.enqueue(task)

    def keep_room(self, lost: Booking) -> None:
        """Hold a lost member's room a while, lest another pod take it before its replacement."""
        state, member = self._state, lost.pod.membership
        roster = member and self.rosters.get((lost.pod.namespace, member.gang))
        column = state.cluster.table.columns.get(lost.node)
        if not roster or column is None or not self.is_broken(roster):
            return
        if roster.running - self._evictions.evicted:
            self._hold(roster, state.search(roster.placeholder(lost.pod)).on(column))
            roster.holds_until = max(roster.holds_until, state.now + LOST_MEMBER_HOLD)

    def review_placeholders(self, node: str) -> None:
        """After a change on a node, move the placeholders that no longer fit there."""
        state = self._state
        for booking in list(state.books.on(node)) if state.reservations.placeholders else ():
            pod = booking.pod
            roster = self._holding_roster(pod)
            if roster and not state.still_fits(booking):
                roster.placeholders.discard(pod.uid)
                state.changed(state.books.release(pod.uid))
                self._hold(roster, state.find(pod, None))
                self.unsettle(roster)

    def restore(self, roster: Roster) -> None:
        """A gang that started before this engine did. Its note is a hint, and is proved again."""
        state, spec = self._state, roster.spec
        if roster.reserved or not roster.running or spec is None:
            return
        roster.reserved = True
        if (oldest := roster.oldest) is None or not roster.has_templates:
            return
        notes = [pod.membership.noted for pod in roster.members.values() if pod.membership]
        note = next(filter(None, notes), None)
        roster.admitted = min(oldest.created, state.now)
        roster.holds_until = (
            min(note.deadline, state.now + spec.timeout) if note else roster.admitted + spec.timeout
        )
        if roster.holds_until <= state.now or (note and not note.seats):
            return
        lacking, _ = roster.shortfall(self.seated(roster))
        for role in (role for role in spec.roles if role.template):
            seats = (seat for seat in (note.seats if note else ()) if seat[0] == role.name)
            nodes = (node for _, node, count in seats for _ in range(count))
            for pod in roster.imagined(role, lacking[role.name], oldest):
                if not (booking := state.find(pod, next(nodes, None))):
                    break
                self._hold(roster, booking)

    def drop_placeholders(self, roster: Roster) -> None:
        if roster.key in self._state.reservations.placeholders:
            self._state.changed(self._state.reservations.remove(roster.placeholders))

    def stir(self, roster: Roster) -> None:
        self.changed[roster] = None
        self._state.backlog.wake([(roster,)])

    def seated(self, roster: Roster) -> Counter[str]:
        return self._state.cluster.gangs.seated.get(roster.key) or Counter()

    def is_broken(self, roster: Roster) -> bool:
        started = roster.spec is not None and bool(roster.running) and not roster.dissolved
        return started and not self._is_whole(roster)

    def _may_start(self, roster: Roster) -> bool:
        if roster.spec is None:  # Its members go alone, unless they wait for a pod group.
            first = next(iter(roster.members.values())).membership
            return first is None or first.optional
        return roster.dissolved or self._is_whole(roster)

    def _is_whole(self, roster: Roster) -> bool:
        return not roster.shortfall(self.seated(roster))[1]

    def _roster(self, key: GangKey) -> Roster:
        return self.rosters.get(key) or self.rosters.setdefault(key, Roster(key))

    def _holding_roster(self, pod: Pod) -> Roster | None:
        roster = pod.membership and self.rosters.get((pod.namespace, pod.membership.gang))
        return roster if roster and pod.uid in roster.placeholders.places else None

    def _hold(self, roster: Roster, booking: Booking | None) -> None:
        if booking:
            self._state.backlog.wake([*self._state.books.take(booking), (roster,)])
            self._state.reservations.add(roster.placeholders.add([booking]))
            self.changed[roster] = None
