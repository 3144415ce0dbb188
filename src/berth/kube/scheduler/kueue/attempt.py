"""One Workload's gang in the engine, and the answer that it comes to.

Room is held only in the engine, and only for what the Workload says now. So a leader that dies
leaves nothing to clear up, and the next one asks for all that was promised before it places a pod.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from berth.engine.api import (
    Engine,
    Event,
    GangChanged,
    ObjectGone,
    ObjectSeen,
    RoomAsked,
    codes,
)
from berth.formats.kueue import checks
from berth.formats.kueue.check_shapes import Workload
from berth.formats.kueue.checks import Answer, Promise, Step
from berth.formats.kueue.gangs import Unreservable, Wanted, wanted_by
from berth.kube.watch.kueue import KueueWatches
from berth.kube.write.conditions import condition_message
from berth.model.gangs import Gang, GangKey, Membership, ReservationNote
from berth.model.quantities import QuantityError
from berth.model.refusal import Reason, not_modelled
from berth.model.times import backoff

FIRST_DELAY = 2.0
LONGEST_DELAY = 30.0
RETRIES_A_SECOND = 2.0
"""Of all Workloads together. Where many are refused, the longest delay grows to keep to it."""
DELAY_WITH_HOLD = 10.0
HOLD_OUTLASTS = 120.0
"""Seconds after its delay for which a Workload keeps its hold without quota."""
LONGEST_SEARCH = 60.0
_UNDECIDED = "Undecided"
_WILL_PASS = frozenset(("WaitingForVictims", "GangBackingOff"))


class Shared(NamedTuple):
    """What all attempts of a term have in common."""

    engine: Engine
    tell: Callable[[Event], object]
    watches: KueueWatches
    by_gang: dict[GangKey, "Attempts"]
    refused: set["Attempts"]
    """Those whose last answer was Retry."""


class Attempts:
    """Keeps the engine in step with one Workload, through all its admissions."""

    def __init__(self, shared: Shared, stored: Workload) -> None:
        self.stored, self._shared = stored, shared
        self.status: GangChanged | None = None
        self.foreign: set[str] = set()
        """The pod sets whose pods have gone to another scheduler."""
        self.due = math.inf
        """When it must be reviewed even if nothing changes."""
        self._wanted: Wanted | None = None
        self._attempt = ""
        self._read: tuple[Workload, int] | None = None
        self._has_started = self._may_preempt = False
        self._undecided_since = math.inf
        self._retries = 0
        self._kept_until = self._not_before = 0.0

    def review(self, now: float, timeout: float) -> Answer | None:
        """`timeout` is how long room waits for its pods."""
        self.due, names = math.inf, self._shared.watches.checks
        step = checks.next_step(self.stored, names)
        promise = checks.promise_of(self.stored, names)
        if step is Step.KEEP and promise:
            return self._keep(promise, now, timeout)
        if step is Step.ANSWER and not self.stored.status.condition("Admitted"):
            return self._answer(now, timeout)
        if step is Step.LATER and self._wanted and now < self._kept_until:
            self.due = self._kept_until
            self._ask(self._wanted, None, may_preempt=False)
            return None
        if step is Step.ANSWER and promise:  # It has gained a second check of Berth's.
            self._keep(promise, now, timeout)
        elif self._wanted and checks.is_being_evicted(self.stored):
            self._give_up_room(self._wanted)
        else:
            self.release()
        if step is Step.NOTHING:
            self._shared.refused.discard(self)
        return checks.unreserved("it is admitted already") if step is Step.ANSWER else None

    def answered(self, answer: Answer, now: float) -> None:
        if answer.state == "Retry":
            # For a Kueue that does not know `requeueAfterSeconds`. Its own times are whole seconds.
            self._retries, self._not_before = (
                self._retries + 1,
                now + (answer.requeue_after or 0) - 1,
            )
            self._shared.refused.add(self)
        elif answer.state == "Ready":
            self._retries = 0
            self._shared.refused.discard(self)

    def release(self) -> None:
        if self._wanted:
            del self._shared.by_gang[self._wanted.gang.key]
            self._shared.tell(ObjectGone(Gang, self._wanted.gang.key))
        self._wanted = self._read = self.status = None
        self._attempt, self._has_started, self._kept_until = "", False, 0.0
        self._undecided_since = math.inf

    def _give_up_room(self, wanted: Wanted) -> None:
        """Its pods stay a gang until they are deleted, lest some of them start meanwhile."""
        plain = replace(wanted.gang, roles=(), ahead=False)
        self._read, self._kept_until = None, 0.0
        self._declare(wanted._replace(gang=plain))

    def _answer(self, now: float, timeout: float) -> Answer | None:
        if self._has_started:  # Its eviction was missed.
            self.release()
        self.foreign.clear()
        try:
            wanted = self._wanted_now(self._attempt, timeout)
            if self._wanted and wanted.gang != self._wanted.gang:  # as in another flavor
                self.release()
                wanted = self._wanted_now("", timeout)
        except Unreservable as cause:
            self.release()
            return checks.unreserved(str(cause))
        except QuantityError as error:
            self.release()
            return self._retry((Reason(not_modelled(f"its amounts: {error}")),), now)
        if wanted.refusals:
            self.release()
            return self._retry(tuple(map(Reason, wanted.refusals)), now)
        self._declare(wanted)
        self._ask(wanted, None, may_preempt=True)
        if self.status and self.status.reservation:
            self._kept_until = 0.0
            return checks.reserved(self.status.reservation, wanted.annotations)
        if reasons := self._refusal(now):
            return self._retry(reasons, now)
        if self.status and (self.status.reasons and _UNDECIDED not in codes(self.status.reasons)):
            return Answer("Pending", condition_message(self.status.reasons))
        return None

    def _keep(self, promise: Promise, now: float, timeout: float) -> Answer | None:
        """Once one of its pods is bound, it only goes forward."""
        if promise.attempt != self._attempt or not (self._wanted and self._wanted.gang.ahead):
            self.release()
        self._kept_until = 0.0
        try:
            wanted = self._wanted_now(promise.attempt, timeout)
        except (Unreservable, QuantityError):
            self.release()
            return None
        self._declare(wanted)
        self._has_started |= bool(self.status and self.status.bound)
        if self._has_started:
            return None
        if promise.note and now < promise.note.deadline:
            self._ask(wanted, promise.note, may_preempt=True)
        is_binding = self._shared.engine.gangs.pod_groups[wanted.gang.key].running
        reasons = () if is_binding else self._refusal(now)
        return self._retry(reasons, now) if reasons else None

    def _wanted_now(self, attempt: str, timeout: float) -> Wanted:
        """Earlier admissions' pods are no members, so each attempt has a name of its own."""
        stored, foreign = self.stored, self.foreign
        if (
            self._wanted
            and self._read
            and self._read[0] is stored
            and self._read[1] == len(foreign)
        ):
            return self._wanted
        self._attempt = attempt or f"{stored.metadata.resource_version}/{stored.name}"
        self._read = stored, len(foreign)
        wanted = wanted_by(stored, self._attempt, foreign, self._shared.watches)
        return wanted._replace(gang=replace(wanted.gang, timeout=timeout))

    def _declare(self, wanted: Wanted) -> None:
        if wanted is not self._wanted:
            self._wanted, self._shared.by_gang[wanted.gang.key] = wanted, self
            self._shared.tell(ObjectSeen(wanted.gang))

    def _ask(self, wanted: Wanted, note: ReservationNote | None, may_preempt: bool) -> None:
        pod_group = self._shared.engine.gangs.pod_groups[wanted.gang.key]
        if not (pod_group.reserved or (pod_group.request and may_preempt == self._may_preempt)):
            self.status, self._may_preempt = None, may_preempt
            membership = Membership(wanted.gang.name, noted=note)
            preempts = may_preempt and wanted.like.preempts
            like = replace(wanted.like, membership=membership, preempts=preempts)
            self._shared.tell(RoomAsked(like))

    def _refusal(self, now: float) -> tuple[Reason, ...]:
        """Why it has no room, unless that is about to change."""
        reasons = self.status.reasons if self.status and not self.status.reservation else ()
        if _UNDECIDED in codes(reasons):
            self._undecided_since = min(self._undecided_since, now)
            if now < self._undecided_since + LONGEST_SEARCH:
                self.due = self._undecided_since + LONGEST_SEARCH
                return ()
        else:
            self._undecided_since = math.inf
        return reasons if _WILL_PASS.isdisjoint(codes(reasons)) else ()

    def _retry(self, reasons: tuple[Reason, ...], now: float) -> Answer | None:
        """With a hold, it stays in line meanwhile, or smaller jobs would always take the room."""
        if now < self._not_before:
            self.due = self._not_before
            return None
        engine, names = self._shared.engine, self._shared.watches.checks
        counts = (each.retry_count or 0 for each in checks.own_states(self.stored, names))
        longest = max(LONGEST_DELAY, len(self._shared.refused) / RETRIES_A_SECOND)
        delay, start = backoff(max(self._retries, *counts), FIRST_DELAY, longest), ""
        self._kept_until = 0.0
        if self._wanted and (key := self._wanted.gang.key) in engine.reservations.backfills:
            delay = min(delay, DELAY_WITH_HOLD)
            self._kept_until = now + delay + HOLD_OUTLASTS
            task = engine.tasks.get(engine.gangs.pod_groups[key].request or "")
            start = task.start if task else ""
        return Answer("Retry", condition_message(reasons, start), round(delay))
