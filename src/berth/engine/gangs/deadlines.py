"""Placeholders expire, and a gang that does not gather or is not mended in time is given up."""

import math
from collections import Counter
from functools import partial

from berth.engine.gangs.members import Members
from berth.engine.pod_group import Roster
from berth.engine.preemption.evictions import Evictions
from berth.engine.state import EngineState
from berth.model.gangs import Gang
from berth.model.pod import role_of
from berth.model.refusal import Refusal
from berth.model.times import backoff
from berth.queues.states import ApplicationState

FIRST_BACKOFF = 10.0
LONGEST_BACKOFF = 600.0
"""Between the attempts of a Hard gang whose controller keeps making its pods again."""


class Deadlines:
    def __init__(self, state: EngineState, evictions: Evictions, members: Members) -> None:
        self._state, self._evictions, self._members = state, evictions, members

    def review(self, roster: Roster) -> None:
        """Act on the deadlines that have passed, and set a timer for the next."""
        state, spec = self._state, roster.spec
        deadlines = [roster.not_before]
        if roster.placeholders.places:
            deadlines.append(roster.holds_until)
            if roster.holds_until <= state.now or spec is None:
                self._members.drop_placeholders(roster)
                self._members.unsettle(roster)
        if not roster.members:
            roster.admitted, roster.reasons, roster.missing = None, (), ()
            roster.dissolved = False
            forgotten = roster.not_before + LONGEST_BACKOFF if roster.timeouts else state.now
            if roster.key not in self._members.declared:
                roster.spec, roster.succeeded = None, 0
                if forgotten <= state.now:
                    self._members.drop_placeholders(roster)
                    del state.rosters[roster.key]
            deadlines.append(forgotten)
        elif spec and not roster.dissolved:
            if (deadline := self._deadline(roster, spec)) <= state.now:
                self._time_out(roster, spec)
            deadlines += [deadline, roster.not_before]
        if upcoming := [deadline for deadline in deadlines if state.now < deadline < math.inf]:
            state.timers.set(roster, min(upcoming), partial(self._members.stir, roster))
        else:
            state.timers.cancel(roster)

    def _deadline(self, roster: Roster, spec: Gang) -> float:
        """When a gang must have gathered, or be whole again."""
        state = self._state
        if not roster.running:
            gathering = not roster.reserved and spec.style != "Strict"
            return (
                roster.admitted + spec.timeout
                if gathering and roster.admitted is not None
                else math.inf
            )
        # A member that is absent may have been meant to go; only one that waits shows a break.
        everyone = Counter(map(role_of, roster.members.values()))
        if roster.shortfall(everyone)[1] == roster.shortfall(roster.bound)[1]:
            roster.broken_since = None
            return math.inf
        roster.broken_since = state.now if roster.broken_since is None else roster.broken_since
        return roster.broken_since + spec.timeout

    def _time_out(self, roster: Roster, spec: Gang) -> None:
        state, name = self._state, roster.key[1]
        self._members.drop_placeholders(roster)
        roster.admitted = roster.broken_since = None
        roster.missing = ()
        applications = dict.fromkeys(state.applications.of_pod.get(uid) for uid in roster.members)
        if spec.style == "Soft":
            roster.dissolved = True
            for application in filter(None, applications):
                if application.state is ApplicationState.ACCEPTED:
                    application.move(ApplicationState.RESUMING, state.now)
                    application.move(ApplicationState.ACCEPTED, state.now)
        elif roster.running:
            why = Refusal("GangBroken", f'the gang "{name}" was short for {spec.timeout:g} s')
            for uid, pod in roster.members.items() if self._evictions.mode == "on" else ():
                ours = pod.node and uid in state.applications.of_pod
                if ours and uid not in self._evictions.leaving:
                    self._evictions.evict(pod, why)
        else:
            message = f'the gang "{name}" found no room within {spec.timeout:g} s'
            why = Refusal("ResourceReservationTimeout", message, final=True)
            for application in filter(None, applications):
                if application.state in (ApplicationState.ACCEPTED, ApplicationState.RUNNING):
                    state.applications.fail(application, why, state.now)
            for uid in list(roster.members):
                self._members.leave(uid)
                state.tasks[uid].verdict = why
                state.requeue(state.tasks[uid])
            pause = backoff(roster.timeouts, FIRST_BACKOFF, LONGEST_BACKOFF)
            roster.not_before, roster.timeouts = state.now + pause, roster.timeouts + 1
        for uid in roster.members:
            if nomination := state.reservations.nomination_of.get(uid):
                state.end_nomination(nomination)
        self._members.stir(roster)
