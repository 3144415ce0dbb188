"""Which blocked jobs get a reservation on the room that frees soonest, and for how long.

Jobs are refused in queue order, so the first to ask is the first in line. Reservations lie on
different nodes, and so none can delay another.
"""

import math
from collections.abc import Hashable, Iterable
from functools import partial
from typing import NamedTuple

from berth.engine.backfill.lookahead import Estimate, FutureStart, Lookahead, can_be_held
from berth.engine.backfill.width import fewest_nodes
from berth.engine.pod_group import PodGroupState
from berth.engine.room.reservation import Kind, Reservation
from berth.engine.room.timeline import OVERRUN, UNKNOWN
from berth.engine.room.vacancies import MOST_BACKFILLS, nodes_left
from berth.engine.search import needs_of
from berth.engine.state import EngineState, Task
from berth.engine.trial import Arrangement, Trial
from berth.fit.columns import Mask
from berth.fit.hints import Level, QueueingHint
from berth.model.pod import Pod
from berth.queues.charges import QuotaNeed

LONGEST_RESERVATION = 24 * 3600.0
"""Without a known start, and with none of the awaited pods leaving."""
DENIAL_STANDS = 60.0
"""Seconds for which a trial that led to no reservation speaks for all jobs of the same needs."""
REVIEW_DELAY = 5.0
"""Seconds from a change elsewhere until what it may have broken is proved again."""


class Ended(NamedTuple):
    """A hint: the pod has gone, or has another time limit."""

    uid: str


class NextChance(NamedTuple):
    """When a blocked job should ask for a reservation again, and its estimate meanwhile."""

    hints: set[QueueingHint]
    alarm: float | None
    """After those changes, and at this time, the job may get a reservation, or a better one."""
    start: str


NO_CHANCE = NextChance(set(), None, "")


class Backfill:
    """Makes, reviews and ends the reservations of blocked jobs."""

    def __init__(self, state: EngineState, reserve_after: float | None) -> None:
        self._state, self._patience = state, reserve_after
        self._denied: dict[Hashable, Estimate | None] = {}
        """By a job's kind and rivals, what the last trial found. None if it could never fit."""
        self._denied_at = -math.inf, (0, 0)
        self._awaited: set[str] = set()
        self._paused: dict[str, float] = {}
        """The jobs whose reservation lapsed, and when."""
        self._seen: dict[str, object] = {}
        """What each held node was like when its reservation was last proved."""
        self._quotas: dict[Reservation, list[QuotaNeed]] = {}
        """What each holder needs of its queues. One that they no longer admit must give up."""
        self._has_quotas = False
        self._version = 0
        self._changes = 0, 0
        self._all_local_at: tuple[int, int] | None = None
        """The versions of nodes and objects at which no reservation was exposed."""

    def may_reserve(self, task: Task, kind: Hashable) -> bool:
        """Whether a trial is worth making. Jobs of one `kind` fit the same room."""
        state = self._state
        if not (state.timeline.since or self._is_overdue(task)) or self._patience is None:
            return False
        if task.pod.is_node_bound or (rivals := self._rivals(task)) is None:
            return False
        if state.spent_budget(task.pod, stops=False):
            return False
        if self._width(kind) > self._nodes_left(rivals):
            return False
        denied, key = self._denials(), (kind, *rivals)
        return key not in denied or self._deserves(task, denied[key])

    def attempt(
        self, task: Task, kind: Hashable, owner: Hashable, arrangement: Arrangement
    ) -> Reservation | None:
        """For a job that the nodes have refused: its reservation, kept, bettered or new."""
        state = self._state
        old = state.reservations.backfill_of(task.pod)
        if old and not (old.owner == owner and state.reservations.still_stands(old)):
            state.end_reservation(old)
            old = None
        if old is None and not self.may_reserve(task, kind):
            return None
        if old and not state.timeline.since:  # nothing better can be known
            return self._keep(task, old)
        rivals = [each for each in self._rivals(task, old) or () if each is not old]
        with Trial(state.cache) as trial:
            found = Lookahead(state, trial, self._beside(rivals)).future_start(arrangement)
        if found and not self._within_cap(found, rivals):
            found = None
        if old and not (found and found.estimate.is_known and found.estimate.start < old.start):
            return self._keep(task, old)
        if not found or not self._deserves(task, found.estimate):
            self._deny((kind, *rivals), found)
            return None
        start, after = found.estimate
        new = Reservation(Kind.BACKFILL, owner, task.pod, found.waits_on, True, start, after)
        self._make_way(task, old)
        state.reservations.add(new.add(found.places))
        self._all_local_at = None
        return self._keep(task, new)

    def next_chance(self, task: Task, kind: Hashable) -> NextChance:
        """For a job that the nodes have refused, once it has had its `attempt`."""
        state, namespace = self._state, task.pod.namespace
        if self._patience is None:
            return NO_CHANCE
        if state.reservations.backfills and (
            reservation := state.reservations.backfill_of(task.pod)
        ):
            return NextChance(
                {reservation},
                None,
                Estimate(reservation.start, reservation.after).describe(state.now, namespace),
            )
        due = self._due(task)
        vacancy = Level(state.reservations.vacancy_for(task.pod), self._width(kind))
        rivals = self._rivals(task) if self._denied else None
        estimate = None if rivals is None else self._denials().get((kind, *rivals))
        if estimate is None or estimate.after is None or estimate.is_known:
            return NextChance({vacancy}, due if due > state.now else None, "")
        again = due if due > state.now else state.now + max(self._patience, DENIAL_STANDS)
        hints: set[QueueingHint] = {vacancy, Ended(estimate.after.uid)}
        return NextChance(hints, again, estimate.describe(state.now, namespace))

    def pod_changed(self, uid: str) -> None:
        """It has gone, or its time limit has changed."""
        self._paused.pop(uid, None)
        if uid in self._awaited:
            self._denied.clear()
            self._awaited.remove(uid)
            self._state.backlog.wake([(Ended(uid),)])

    def review(self) -> None:
        """Wake the jobs whose reserved nodes have changed, and the pods that were kept out."""
        state = self._state
        moved, version = state.timeline.take_moves(), state.cluster.table.version
        is_calm = version == self._version and moved.isdisjoint(self._seen) and not self._has_quotas
        for each in () if is_calm else state.reservations.backfills.values():
            nodes = each.nodes if version != self._version else moved & each.nodes.keys()
            if nodes and any(self._seen[node] != self._picture(node) for node in nodes):
                self._seen.update((node, self._picture(node)) for node in nodes)
                state.backlog.wake([(each,), state.reservations.touch(nodes)])
            if not all(map(state.quota.admits, self._quotas[each])):
                state.backlog.wake([(each,)])
        self._version = version
        before, self._changes = self._changes, (state.outside_changes, len(state.cache.assignments))
        if before != self._changes and Backfill not in state.timers and self._exposed():
            state.timers.set(Backfill, state.now + REVIEW_DELAY, self._wake_exposed)

    def _exposed(self) -> list[Reservation]:
        """The reservations that objects, or pods on other nodes, can break."""
        cluster = self._state.cluster

        def is_local(pod: Pod) -> bool:
            return all(ledger.is_local(need) for ledger, need in needs_of(cluster, pod))

        versions = cluster.table.version, cluster.object_changes
        if versions == self._all_local_at and not cluster.affinity.binds_others:
            return []
        reservations = self._state.reservations.backfills.values()
        exposed = [each for each in reservations if not all(map(is_local, _kinds(each)))]
        self._all_local_at = None if exposed else versions
        return exposed

    def _wake_exposed(self) -> None:
        self._state.backlog.wake([self._exposed()])

    def _picture(self, node: str) -> object:
        return self._state.cluster.table.get(node), self._ends(node)

    def _ends(self, node: str) -> dict[str, float]:
        state = self._state
        return {it.pod.uid: state.timeline.end(it.pod, state.now) for it in state.cache.on(node)}

    def _keep(self, task: Task, reservation: Reservation) -> Reservation:
        state, assignments = self._state, self._state.cache.assignments
        awaited = {uid for uid in reservation.waits_on if uid in assignments}
        if reservation.start < UNKNOWN:
            ends = (end for node in reservation.nodes for end in self._ends(node).values())
            deadline = min([reservation.start, *ends]) + OVERRUN
            state.timers.set(reservation, deadline, partial(self._overrun, task, reservation))
        elif reservation not in state.timers or awaited != reservation.waits_on:
            deadline = state.now + LONGEST_RESERVATION
            state.timers.set(reservation, deadline, partial(self._lapse, task, reservation))
        reservation.waits_on = awaited
        if awaited and not (reservation.after and reservation.after.uid in awaited):
            pods = (assignments[uid].pod for uid in sorted(awaited))
            reservation.after = max(pods, key=lambda pod: state.timeline.end(pod, state.now))
        backfills = state.reservations.backfills.values()
        self._quotas = {each: self._quotas.get(each, []) for each in backfills}
        self._quotas[reservation] = state.quota.needs_in_all(
            [it.pod for it in reservation.places.values()]
        )
        self._has_quotas = any(self._quotas.values())
        held = {node for each in backfills for node in each.nodes}
        self._seen = {node: self._seen[node] for node in held - reservation.nodes.keys()}
        self._seen.update((node, self._picture(node)) for node in reservation.nodes)
        return reservation

    def _lapse(self, task: Task, reservation: Reservation) -> None:
        self._paused[task.pod.uid] = self._state.now
        self._state.end_reservation(reservation)

    def _overrun(self, task: Task, reservation: Reservation) -> None:
        """A pod on its nodes has outlived its limit, and is no longer counted on to go."""
        state = self._state
        if state.now < reservation.start + OVERRUN and state.reservations.still_stands(reservation):
            self._keep(task, reservation)
        else:
            state.end_reservation(reservation)

    def _due(self, task: Task) -> float:
        since = self._paused.get(task.pod.uid, task.arrived)
        return math.inf if self._patience is None else since + self._patience

    def _is_overdue(self, task: Task) -> bool:
        return self._due(task) <= self._state.now

    def _deserves(self, task: Task, estimate: Estimate | None) -> bool:
        if estimate is None or estimate.after is None or not can_be_held(estimate):
            return False
        return estimate.is_known or self._is_overdue(task)

    def _rivals(self, task: Task, own: Reservation | None = None) -> list[Reservation] | None:
        """The reservations that it must leave alone; None if those are all that there may be."""
        reservations = self._state.reservations
        rivals = [
            each
            for each in reservations.backfills.values()
            if not reservations.outranks(task.pod, each)
        ]
        is_full = len(rivals) >= MOST_BACKFILLS or self._nodes_left(rivals) < 1
        return None if is_full and own is None else rivals

    def _nodes_left(self, rivals: list[Reservation]) -> float:
        return nodes_left(rivals, len(self._state.cluster.table.columns))

    def _width(self, kind: Hashable) -> int:
        return fewest_nodes(self._state.cluster, kind) if type(kind) is PodGroupState else 1

    def _within_cap(self, found: FutureStart, rivals: list[Reservation]) -> bool:
        return len({place.node for place in found.places}) <= self._nodes_left(rivals)

    def _beside(self, rivals: list[Reservation]) -> Mask:
        table = self._state.cluster.table
        nodes = table.occupied.copy()
        held = {node for each in rivals for node in each.nodes} & table.columns.keys()
        nodes[[table.columns[node] for node in held]] = False
        return nodes

    def _make_way(self, task: Task, old: Reservation | None) -> None:
        """Those of lower priority all go. Their jobs ask again, in order, for what is left."""
        for each in list(self._state.reservations.backfills.values()):
            if each is old or self._state.reservations.outranks(task.pod, each):
                self._state.end_reservation(each)

    def _deny(self, kind: Hashable, found: FutureStart | None) -> None:
        self._denials()[kind] = found.estimate if found else None
        if found and found.estimate.after:
            self._awaited.add(found.estimate.after.uid)

    def _denials(self) -> dict[Hashable, Estimate | None]:
        state, (since, versions) = self._state, self._denied_at
        current = state.cluster.table.version, state.reservations.vacancies.count
        if versions != current or state.now >= since + DENIAL_STANDS:
            self._denied.clear()
            self._denied_at = state.now, current
        return self._denied


def _kinds(reservation: Reservation) -> Iterable[Pod]:
    return {place.pod.demand: place.pod for place in reservation.places.values()}.values()
