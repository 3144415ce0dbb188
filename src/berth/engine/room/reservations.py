"""All reservations, and whom they keep out.

A nomination or a backfill reservation is not usage: it covers room that is still in use. So a
newcomer is judged on real usage, and then on what will be left once the awaited pods have gone.
Arrays say that for all nodes. Where the kept room is not only a matter of amounts, as with devices,
a trial confirms it on the node that the newcomer is about to get.
"""

import math
from bisect import bisect_right
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np

from berth.engine.cache import Assignment, Cache
from berth.engine.room.kept import Claim, KeptRoom, left_after, most_kept, too_little
from berth.engine.room.reservation import Kind, Reservation
from berth.engine.room.timeline import OVERRUN, UNKNOWN, Timeline
from berth.engine.room.vacancies import MOST_BACKFILLS, Vacancies, Vacancy, nodes_left
from berth.engine.search import Search, Veto, limits_of, needs_of_job
from berth.engine.trial import Trial
from berth.fit.capacity import Limit
from berth.fit.columns import Floats, Integers, Mask, Memo
from berth.fit.hints import Changed, Freed, QueueingHint, QueueingHints
from berth.fit.ledger import Allocator, Needs
from berth.model.pod import Pod
from berth.model.refusal import Refusal
from berth.queues.applications import Applications
from berth.queues.charges import Charge
from berth.queues.order import priority_gap
from berth.queues.tree import Queue

KEPT = Refusal("RoomIsHeld", "the room is kept for a pod that has preempted for it")
RESERVED = Refusal(
    "RoomIsReserved", "the room is kept for a job ahead in line, and no time limit ends this first"
)

_ROUND_LIMITS = (
    *(0, 60, 120, 300, 600, 900, 1200, 1800, 2700, 3600, 5400),
    *(3600 * hours for hours in (2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24, 36)),
    *(86400 * days for days in (2, 3, 4, 5, 7, 10, 14, 21, 30)),
)
"""The time limits that people choose."""


class ReservationRank(NamedTuple):
    """All that decides which reservations keep a pod out."""

    priority: int
    queue: Queue | None
    """None unless some queue has a fence or an offset."""
    bound_by: tuple[Reservation, ...] | None = None
    """Of backfill's. None stands for all that it does not outrank, and also for later ones."""
    time_limit: float = math.inf
    """Where `bound_by` is None: one that starts after so long does not keep it out."""


class Reservations:
    """Keeps every reservation, and is the `Guard` of searches on reserved nodes."""

    def __init__(
        self,
        cache: Cache,
        applications: Applications,
        timeline: Timeline,
        clock: Callable[[], float],
    ) -> None:
        self._cache, self._quota, self._timeline, self._clock = cache, cache.quota, timeline, clock
        self._applications, self._table = applications, cache.cluster.table
        self.nominations: dict[Hashable, Reservation] = {}
        self.backfills: dict[Hashable, Reservation] = {}
        self.placeholders: dict[Hashable, Reservation] = {}
        """These three by owner."""
        self.nomination_of: dict[str, Reservation] = {}
        """By the UID of each of its pods."""
        self.vacancies = Vacancies()
        self._on_node: dict[str, dict[Reservation, None]] = {}
        self._reserved: tuple[int, Mask] = -1, np.zeros(0, dtype=np.bool_)
        self._limits: dict[Reservation, dict[str, tuple[Needs, list[Limit]]]] = {}
        self._backfill_room: dict[Reservation, KeptRoom] = {}
        self._nominated_room: Memo[float, KeptRoom] = Memo(self._room_above, limit=16)
        self._merged: tuple[list[tuple[KeptRoom, int]], dict[Hashable, Floats]] = [], {}
        self._last_screen: tuple[object, list[tuple[Integers, Veto]]] = None, []
        self._waived = False

    def __iter__(self) -> Iterator[Reservation]:
        for by_owner in (self.nominations, self.backfills, self.placeholders):
            yield from by_owner.values()

    @property
    def guards_any(self) -> bool:
        return bool(self._on_node)

    def add(self, new: Reservation) -> None:
        """The places of placeholders are in the cache already, and may change afterwards."""
        self._of_kind(new.kind)[new.owner] = new
        if new.kind is Kind.PLACEHOLDERS:
            return
        for node in new.nodes:
            self._on_node.setdefault(node, {})[new] = None
        if new.kind is Kind.BACKFILL:
            claim_on = partial(self._backfill_claim, new)
            self._backfill_room[new] = KeptRoom(self._cache.cluster, claim_on, new.nodes)
        else:
            self.nomination_of.update(dict.fromkeys(new.places, new))
            for charge in self.charges(new):
                self._quota.hold(charge)
        self.touch(new.nodes)

    def remove(self, old: Reservation) -> list[QueueingHints]:
        del self._of_kind(old.kind)[old.owner]
        if old.kind is Kind.PLACEHOLDERS:
            released = [each for uid in old.places for each in self._cache.release(uid)]
            for uid in list(old.places):
                old.discard(uid)
            return released
        for node in old.nodes:
            del self._on_node[node][old]
            if not self._on_node[node]:
                del self._on_node[node]
        self._limits.pop(old, None)
        touched: list[QueueingHints] = [(old,), self.touch(old.nodes)]
        if old.kind is Kind.BACKFILL:
            del self._backfill_room[old]
            self.vacancies.count += 1
            return [*touched, list(self.vacancies.by_rank.values())]
        for uid in old.places:
            del self.nomination_of[uid]
        return [*touched, *map(self._quota.unhold, self.charges(old))]

    def touch(self, nodes: Iterable[str]) -> list[QueueingHint]:
        """What is kept on these nodes may have changed, though no pod came or went."""
        nodes, (version, reserved) = list(nodes), self._reserved
        for room in (*self._backfill_room.values(), *self._nominated_room.values()):
            room.outdated.update(nodes)
        known = {node: at for node in nodes if (at := self._table.columns.get(node)) is not None}
        for node, column in known.items() if version == self._table.version else ():
            reserved[column] = node in self._on_node
        return list(map(Freed, known.values()))

    def charges(self, reservation: Reservation) -> list[Charge]:
        return [it for place in reservation.places.values() if (it := place.charge)]

    def awaited_by(self, nomination: Reservation) -> list[Reservation]:
        """What a nominated pod that does not fit goes on waiting for. With nothing, it gives up.

        That is its own victims. A moved pod also awaits the others that are nominated to its node,
        since their cores or cards may fit only if they are chosen first.
        """
        nodes = nomination.nodes if nomination.is_for_moved else ()
        others = (each for node in nodes for each in self._on_node.get(node, ()))
        awaited = [it for it in others if it is not nomination and it.kind is Kind.NOMINATION]
        return [nomination, *awaited] if awaited or nomination.waits_on else []

    def backfill_of(self, pod: Pod) -> Reservation | None:
        gang = pod.membership and (pod.namespace, pod.membership.gang)
        return self.backfills.get(pod.uid) or self.backfills.get(gang)

    def outranks(self, pod: Pod, backfill: Reservation) -> bool:
        return self._outranks(pod.priority, self._queue_of(pod), backfill)

    def vacancy_for(self, pod: Pod) -> Vacancy:
        rank = ReservationRank(pod.priority, self._queue_of(pod))
        known = self.vacancies.by_rank
        return known.get(rank) or known.setdefault(rank, Vacancy(partial(self._vacant, rank)))

    def standing(self, pod: Pod) -> ReservationRank:
        standing = ReservationRank(pod.priority, self._queue_of(pod))
        if pod.is_node_bound:  # it has no other node, and the holder may need it
            return standing._replace(bound_by=())
        own = self.backfill_of(pod) if self.backfills else None
        if pod.time_limit is None and own is None:
            return standing
        end = math.inf if pod.time_limit is None else self._clock() + pod.time_limit
        others = (each for each in self._binding(standing) if each is not own)
        return standing._replace(
            bound_by=tuple(it for it in others if not end <= it.start < UNKNOWN)
        )

    def lasting_standing(self, pod: Pod) -> ReservationRank:
        """By its limit, rounded down, where that comes to the same.

        Pods wait in groups of equal standing. If that named reservations, all would have to move
        to another group whenever one is made.
        """
        standing = self.standing(pod)
        if pod.time_limit is None or not self.backfills or pod.is_node_bound:
            return standing
        rounded = _ROUND_LIMITS[bisect_right(_ROUND_LIMITS, pod.time_limit) - 1]
        lasting = ReservationRank(standing.priority, standing.queue, None, rounded)
        is_same = self.for_now(lasting) == standing and not self.backfill_of(pod)
        return lasting if is_same else standing

    def for_now(self, standing: ReservationRank) -> ReservationRank:
        """Equal for all whom the same reservations keep out at present."""
        return ReservationRank(standing.priority, standing.queue, tuple(self._binding(standing)))

    def kept_from(self, standing: ReservationRank) -> dict[Hashable, Floats]:
        """By limit, what such a pod may not use of each node."""
        return dict(self._most_kept([room for _, room in self._rooms(standing)]))

    @property
    def reserved(self) -> Mask:
        if self._reserved[0] != self._table.version:
            self._reserved = self._table.version, np.zeros(self._table.width, dtype=np.bool_)
            self.touch(self._on_node)
        return self._reserved[1]

    def screen(self, pod: Pod, needs: Needs, columns: Integers) -> list[tuple[Integers, Veto]]:
        """Reserved room stands idle for long, so one pod after another is refused it alike."""
        rooms = self._rooms(self.standing(pod))
        question = needs, columns.tobytes(), [(room, room.edition) for _, room in rooms]
        if question == self._last_screen[0]:
            return self._last_screen[1]
        answer = list(self._screen(rooms, needs, columns))
        if all(ledger.is_local(need) for ledger, need in needs):
            self._last_screen = question, answer
        return answer

    def _screen(
        self, rooms: list[tuple[Refusal, KeptRoom]], needs: Needs, columns: Integers
    ) -> Iterator[tuple[Integers, Veto]]:
        left = left_after(limits_of(needs), columns) if rooms else {}
        passing = np.ones(len(columns), dtype=np.bool_)
        for refusal in RESERVED, KEPT:
            if not (alike := [room for each, room in rooms if each is refusal]):
                continue
            lacking = too_little(left, self._most_kept(alike), columns)
            if len(refused := (lacking & passing).nonzero()[0]):
                yield columns[refused], Veto((Changed.ROOM,), refusal, is_by_amounts=True)
                passing[refused] = False

    def confirm(self, newcomer: Assignment) -> Veto | None:
        pod, node = newcomer.pod, newcomer.node
        standing, column = self.standing(pod), self._table.columns[node]
        borrows = any(ledger.borrows for ledger, _ in newcomer.grants)
        for refusal, room in self._rooms(standing):
            if not (room.needs_trial[column] or pod.demand.pod_affinity or borrows):
                continue
            if refusal is KEPT:
                ahead = self._nominated(node, standing.priority)
            else:
                ahead = [it for it in self._on_node[node] if self._backfill_room.get(it) is room]
            if ahead and not self._fit(ahead, node, newcomer):
                pods = pod, *(place.pod for each in ahead for place in each.nodes[node].values())
                # Pods on other nodes may leave room for both, and then any change must wake it.
                depends_on_others = any(
                    each.demand.pod_affinity or each.demand.spread for each in pods
                )
                return Veto((Changed.ROOM, *ahead, *[refusal] * depends_on_others), refusal)
        return None

    def still_stands(self, backfill: Reservation) -> bool:
        known = self._table.columns
        return all(node in known and self._fit([backfill], node, None) for node in backfill.nodes)

    @contextmanager
    def without_backfill(self, waived: bool = True) -> Iterator[None]:
        """A pod that has the right to evict is not kept out by a job that merely waits."""
        before, self._waived = self._waived, waived or self._waived
        try:
            yield
        finally:
            self._waived = before

    @contextmanager
    def lifted(self, nomination: Reservation | None) -> Iterator[None]:
        """While its own pods are tried, a nomination must not stand in their way."""
        if nomination:
            self.remove(nomination)
        try:
            with self.without_backfill(nomination is not None):
                yield
        finally:
            if nomination:
                self.add(nomination)

    def _of_kind(self, kind: Kind) -> dict[Hashable, Reservation]:
        if kind is Kind.NOMINATION:
            return self.nominations
        return self.backfills if kind is Kind.BACKFILL else self.placeholders

    def _queue_of(self, pod: Pod) -> Queue | None:
        application = self._applications.tree.shifts_priorities and self._applications.of(pod)
        return application.queue if application else None

    def _outranks(self, priority: int, queue: Queue | None, backfill: Reservation) -> bool:
        """Fences and offsets count, as they do for the order of the queues."""
        assert backfill.leader is not None
        if not (queue and (other := self._queue_of(backfill.leader))):
            return priority > backfill.leader.priority
        return priority_gap((queue, priority), (other, backfill.leader.priority)) > 0

    def _binding(self, standing: ReservationRank) -> list[Reservation]:
        priority, queue, bound_by, time_limit = standing
        if bound_by is not None:
            return [each for each in bound_by if each in self._backfill_room]
        end = self._clock() + time_limit
        return [
            each
            for each in self.backfills.values()
            if not (end <= each.start < UNKNOWN or self._outranks(priority, queue, each))
        ]

    def _vacant(self, rank: ReservationRank) -> float:
        if len(self.backfills) >= MOST_BACKFILLS:
            return 0
        return nodes_left(self._binding(rank), len(self._table.columns))

    def _rooms(self, standing: ReservationRank) -> list[tuple[Refusal, KeptRoom]]:
        binding = [] if self._waived else self._binding(standing)
        rooms = [(RESERVED, self._backfill_room[each]) for each in binding]
        if self.nominations:
            rooms.append((KEPT, self._nominated_room[standing.priority]))
        return [(refusal, room.refresh(self._clock())) for refusal, room in rooms]

    def _most_kept(self, rooms: list[KeptRoom]) -> dict[Hashable, Floats]:
        if len(rooms) == 1:
            return rooms[0].amounts
        if (editions := [(room, room.edition) for room in rooms]) != self._merged[0]:
            self._merged = editions, most_kept(rooms)
        return self._merged[1]

    def _room_above(self, priority: float) -> KeptRoom:
        def claim_on(node: str) -> Claim | None:
            return self._claim(self._nominated(node, priority), node)

        return KeptRoom(self._cache.cluster, claim_on, self._on_node)

    def _nominated(self, node: str, priority: float) -> list[Reservation]:
        return [
            each
            for each in self._on_node.get(node, ())
            if each.kind is Kind.NOMINATION and each.leader
            if each.leader.priority >= priority or not each.yields
        ]

    def _backfill_claim(self, backfill: Reservation, node: str) -> Claim | None:
        return self._claim([backfill] if node in backfill.nodes else [], node)

    def _claim(self, ahead: list[Reservation], node: str) -> Claim | None:
        if not ahead or node not in self._table.columns:
            return None
        places = [self._limits_of(each)[uid] for each in ahead for uid in each.nodes[node]]
        limits = [limit for _, limits in places for limit in limits]
        gone, now = self._gone(ahead, node), self._clock()
        until = min(
            (self._timeline.end(each.pod, now) + OVERRUN for each in gone), default=math.inf
        )
        column = self._table.columns[node]
        is_counted = all(
            it.is_counted(need, column) if isinstance(it, Allocator) else it.is_local(need)
            for needs, _ in places
            for it, need in needs
        )
        return Claim(limits, gone, is_counted, until)

    def _limits_of(self, reservation: Reservation) -> dict[str, tuple[Needs, list[Limit]]]:
        if reservation not in self._limits:
            pods = [place.pod for place in reservation.places.values()]
            of_needs: Memo[Needs, tuple[Needs, list[Limit]]] = Memo(
                lambda needs: (needs, limits_of(needs))
            )
            each = map(of_needs.__getitem__, needs_of_job(self._cache.cluster, pods))
            self._limits[reservation] = dict(zip(reservation.places, each, strict=True))
        return self._limits[reservation]

    def _gone(self, ahead: list[Reservation], node: str) -> list[Assignment]:
        here, start, now = self._cache.on(node), ahead[0].start, self._clock()
        if start < UNKNOWN:
            return [each for each in here if self._timeline.end(each.pod, now) <= start]
        return [each for each in here if any(each.pod.uid in it.waits_on for it in ahead)]

    def _fit(self, ahead: list[Reservation], node: str, newcomer: Assignment | None) -> bool:
        cluster, gone = self._cache.cluster, self._gone(ahead, node)
        with Trial(self._cache) as trial:
            if newcomer:
                trial.take(newcomer)
            for each in gone:
                trial.release(each.pod.uid)
            for place in (place for each in ahead for place in each.nodes[node].values()):
                if place.pod.uid in self._cache.assignments:  # an outer trial has placed it
                    continue
                search = Search(self._cache, place.pod).without_quota()
                if not (assignment := search.on(cluster.table.columns[node])):
                    return False
                trial.take(assignment)
        return True
