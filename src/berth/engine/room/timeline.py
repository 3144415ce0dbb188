"""When the pods on each node will end, and from that a bound on when a need could fit there."""

import math
from itertools import accumulate, islice, zip_longest

import numpy as np

from berth.engine.cache import Assignment, Cache
from berth.fit.columns import Floats, Mask
from berth.model.cards import capacity_of
from berth.model.node import Node
from berth.model.pod import Pod
from berth.model.resources import Resources
from berth.queues.charges import amounts_of

OVERRUN = 300.0
"""Seconds past its limit after which a pod counts as having none."""

UNKNOWN = 1e13
"""Ends that nobody knows sort after all that are known, and those of services after them."""
ENDLESS = 2e13
_SERVICES = ("Deployment", "ReplicaSet", "ReplicationController", "StatefulSet")


class Timeline:
    """The expected ends of the placed pods, node by node."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self.since: dict[str, float] = {}
        """For the pods with room and a time limit: when they were first known to have both."""
        self._stale: set[str] = set()
        self._untold: set[str] = set()
        self._version = -1
        self._nodes: list[Node | None] = []
        self._ends: Floats = np.zeros((0, 0))
        """A row for each node: the ends in order, padded with infinity."""
        self._rooms: dict[str, Floats] = {}
        """By resource: what is free once the pod in that place has ended."""

    def end(self, pod: Pod, now: float) -> float:
        """A time; or `UNKNOWN`, `ENDLESS` or, if its leaving cannot be counted on, infinity."""
        if pod.uid in self.since and pod.time_limit is not None:
            end = (self.since[pod.uid] if pod.started is None else pod.started) + pod.time_limit
            return end if now < end + OVERRUN else UNKNOWN
        if pod.is_node_bound:
            return math.inf
        is_service = pod.owner is not None and pod.owner.kind in _SERVICES
        return ENDLESS if is_service and not pod.terminating else UNKNOWN

    def in_order(self, node: str, now: float) -> list[tuple[float, Assignment]]:
        """The pods that may end, soonest first. Where that is not known, the oldest first."""
        ends = ((self.end(assignment.pod, now), assignment) for assignment in self._cache.on(node))
        return sorted((each for each in ends if each[0] < math.inf), key=_soonest)

    def take_moves(self) -> set[str]:
        """The nodes whose pods may have changed since this was last asked."""
        self._note_moves()
        moved, self._untold = self._untold, set()
        return moved

    def bounds(self, need: Resources, now: float, nodes: Mask) -> Floats:
        """For each of `nodes`, on which the need does not fit now, the earliest that it could."""
        self.refresh(now, among=nodes)
        ends = self._ends[columns := np.flatnonzero(nodes)]
        enough = np.ones(ends.shape, dtype=np.bool_)
        for name, amount in need.items():
            if name in self._rooms:
                uncounted = self._cache.cluster.extended.from_slices(name)[columns, None]
                enough &= (self._rooms[name][columns] >= amount) | uncounted
        soonest = np.full(len(nodes), math.inf)
        soonest[columns] = np.where(enough, ends, math.inf).min(axis=1)
        return soonest

    def _note_moves(self) -> None:
        self._stale |= self._cache.moved
        self._untold |= self._cache.moved
        self._cache.moved.clear()

    def refresh(self, now: float, most: int | None = None, among: Mask | None = None) -> bool:
        """Lay out the changed nodes: `most` of them, or those `among` some. True if all are."""
        self._note_moves()
        cache, table = self._cache, self._cache.cluster.table
        if table.version != self._version:
            pairs = zip_longest(table.nodes, self._nodes)
            self._stale.update(node.name for node, was in pairs if node and node is not was)
            self._version, self._nodes = table.version, list(table.nodes)
            self._untold.intersection_update(table.columns)
        self._stale = {name for name in self._stale if name in table.columns}
        wanted = (name for name in self._stale if among is None or among[table.columns[name]])
        stale, (width, depth) = list(islice(wanted, most)), self._ends.shape
        deepest = max([1, *(len(cache.on(node)) for node in stale)])
        if table.width > width or deepest > depth:
            more = (0, table.width - width), (0, deepest * 3 // 2 - depth if deepest > depth else 0)
            self._ends = np.pad(self._ends, more, constant_values=math.inf)
            self._rooms = {name: np.pad(rooms, more) for name, rooms in self._rooms.items()}
        for name in cache.cluster.resources.total.keys() - self._rooms.keys():
            self._rooms[name] = np.zeros_like(self._ends)  # the nodes that offer it are stale
        for node in stale:
            self._lay_out(node, now)
        self._stale.difference_update(stale)
        return not self._stale

    def _lay_out(self, name: str, now: float) -> None:
        table = self._cache.cluster.table
        column, leaving = table.columns[name], self.in_order(name, now)
        capacity = capacity_of(table.node(column))
        held = {each.pod.uid: amounts_of(each.pod, each.grants) for each in self._cache.on(name)}
        ends, unknown = [], 0
        for end, _ in leaving:
            # The fewer pods of unknown end a job waits on, the sooner it is likely to start.
            unknown += end >= UNKNOWN
            ends.append(end + unknown)
        self._ends[column] = math.inf
        self._ends[column, : len(ends)] = ends
        for resource, rooms in self._rooms.items():
            if not capacity.get(resource):
                rooms[column] = 0
                continue
            free = capacity.get(resource, 0) - sum(each.get(resource, 0) for each in held.values())
            freed = (held[each.pod.uid].get(resource, 0) for _, each in leaving)
            rooms[column, : len(ends)] = list(accumulate(freed, initial=free))[1:]


def _soonest(entry: tuple[float, Assignment]) -> tuple[object, ...]:
    end, pod = entry[0], entry[1].pod
    return end, not pod.terminating, pod.created, pod.position, pod.uid
