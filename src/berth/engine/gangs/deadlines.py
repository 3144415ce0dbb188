"""Placeholders expire, and a gang that is not placed or made whole in time is given up."""

import math
from collections import Counter
from functools import partial

from berth.engine.gangs.members import Members
from berth.engine.pod_group import PodGroupState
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
    """Sets each gang's timers, and acts when they run out."""

    def __init__(self, state: EngineState, evictions: Evictions, members: Members) -> None:
        self._state, self._evictions, self._members = state, evictions, members

    def review(self, pod_group: PodGroupState) -> None:
        """Act on the deadlines that have passed, and set a timer for the next."""
        state, spec = self._state, pod_group.spec
        deadlines = [pod_group.not_before, pod_group.holds_until if pod_group.request else 0.0]
        if pod_group.placeholders.places:
            deadlines.append(pod_group.holds_until)
            if pod_group.holds_until <= state.now or spec is None:
                self._members.drop_placeholders(pod_group)
                self._members.unsettle(pod_group)
        if not pod_group.members:
            pod_group.admitted, pod_group.reasons, pod_group.missing = None, (), ()
            pod_group.dissolved = False
            forgotten = pod_group.not_before + LONGEST_BACKOFF if pod_group.timeouts else state.now
            if pod_group.key not in self._members.declared:
                pod_group.spec, pod_group.succeeded_in = None, Counter()
                if forgotten <= state.now:
                    self._members.drop_placeholders(pod_group)
                    del state.pod_groups[pod_group.key]
            deadlines.append(forgotten)
        elif spec and not pod_group.dissolved:
            if (deadline := self._deadline(pod_group, spec)) <= state.now:
                self._time_out(pod_group, spec)
            deadlines += [deadline, pod_group.not_before]
        if upcoming := [deadline for deadline in deadlines if state.now < deadline < math.inf]:
            state.timers.set(pod_group, min(upcoming), partial(self._members.stir, pod_group))
        else:
            state.timers.cancel(pod_group)

    def _deadline(self, pod_group: PodGroupState, spec: Gang) -> float:
        """When a gang must have been placed, or be whole again."""
        state = self._state
        if not pod_group.running:
            is_unplaced = not (pod_group.reserved or pod_group.request or spec.style == "Strict")
            return (
                pod_group.admitted + spec.timeout
                if is_unplaced and pod_group.admitted is not None
                else math.inf
            )
        # A member that is absent may have been meant to go; only one that waits shows a break.
        everyone = Counter(map(role_of, pod_group.members.values()))
        if pod_group.fatal_shortfall(everyone) == pod_group.fatal_shortfall(pod_group.bound):
            pod_group.broken_since = None
            return math.inf
        pod_group.broken_since = (
            state.now if pod_group.broken_since is None else pod_group.broken_since
        )
        return pod_group.broken_since + spec.timeout

    def _time_out(self, pod_group: PodGroupState, spec: Gang) -> None:
        state, name = self._state, pod_group.key[1]
        self._members.drop_placeholders(pod_group)
        pod_group.admitted = pod_group.broken_since = None
        pod_group.missing = ()
        applications = dict.fromkeys(
            state.applications.of_pod.get(uid) for uid in pod_group.members
        )
        if spec.style == "Soft":
            pod_group.dissolved = True
            for application in filter(None, applications):
                if application.state is ApplicationState.ACCEPTED:
                    application.move(ApplicationState.RESUMING, state.now)
                    application.move(ApplicationState.ACCEPTED, state.now)
        elif pod_group.running:
            why = Refusal("GangBroken", f'the gang "{name}" was short for {spec.timeout:g} s')
            for uid, pod in pod_group.members.items() if self._evictions.mode == "on" else ():
                ours = pod.node and uid in state.applications.of_pod
                if ours and uid not in self._evictions.leaving:
                    self._evictions.evict(pod, why)
        else:
            message = f'the gang "{name}" found no room within {spec.timeout:g} s'
            why = Refusal("ResourceReservationTimeout", message, final=True)
            for application in filter(None, applications):
                if application.state in (ApplicationState.ACCEPTED, ApplicationState.RUNNING):
                    state.applications.fail(application, why, state.now)
            for uid in list(pod_group.members):
                self._members.leave(uid)
                state.tasks[uid].verdict = why
                state.requeue(state.tasks[uid])
            pause = backoff(pod_group.timeouts, FIRST_BACKOFF, LONGEST_BACKOFF)
            pod_group.not_before, pod_group.timeouts = state.now + pause, pod_group.timeouts + 1
        for uid in pod_group.members:
            if nomination := state.reservations.nomination_of.get(uid):
                state.end_nomination(nomination)
        self._members.stir(pod_group)
