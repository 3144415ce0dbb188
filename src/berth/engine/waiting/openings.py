"""Which of the blocked jobs could use the room that a node has gained.

A job that lacks room keeps its proof here, as a row: the nodes that it could use, what it takes,
and how many copies it is short of. So a pod that ends elsewhere, or frees too little, wakes nobody.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from berth.engine.room.reservations import RESERVED, ReservationRank, Reservations
from berth.fit.capacity import Limit
from berth.fit.columns import Floats, Integers, Mask
from berth.fit.hints import QueueingHint
from berth.fit.room import times
from berth.model.refusal import Reason

T = TypeVar("T")

_NODES_AT_ONCE = 64
_FEW = 64
"""Open nodes times kinds of shortage. Up to here, a loop is done sooner than arrays are set up."""
_ANY_NUMBER = 1e9

_Takes = tuple[tuple[Hashable, float], ...]


class Shortage(NamedTuple):
    """Too few copies of a need fit on these nodes, and no other node would do."""

    nodes: Mask
    limits: Sequence[Limit]
    standing: ReservationRank | None
    """None if reservations are not to count against it."""
    lacking: int = 1


class Proof(NamedTuple):
    """A job stays blocked until a hint is touched, or enough room is freed to end a shortage."""

    hints: set[QueueingHint]
    shortages: Sequence[Shortage] = ()

    def also(self, *hints: QueueingHint) -> "Proof":
        return Proof({*self.hints, *hints}, self.shortages)

    def until_told(self, reasons: Iterable[Reason]) -> "Proof":
        """Reserved room may stand idle for long, so it wakes a job once, to tell it so."""
        if any(reason.refusal.code == RESERVED.code for reason in reasons):
            return self
        shortages = [
            each._replace(standing=each.standing and each.standing._replace(bound_by=()))
            for each in self.shortages
        ]
        return Proof(self.hints, shortages)

    def with_time_limit(self, seconds: float) -> "Proof":
        """Reservations that are made later count against the job too, unless it ends first."""
        shortages = [
            each._replace(standing=it and it._replace(bound_by=None, time_limit=seconds))
            for each in self.shortages
            for it in [each.standing]
        ]
        return Proof(self.hints, shortages)

    def with_standing(self, standing: ReservationRank | None) -> "Proof":
        """For a job that has got a reservation of its own, which must not count against it."""
        shortages = [each._replace(standing=each.standing and standing) for each in self.shortages]
        return Proof(self.hints, shortages)


def _kind(shortage: Shortage) -> tuple[_Takes, ReservationRank | None]:
    takes: dict[Hashable, float] = {}
    for limit in shortage.limits:
        takes[limit.key] = max(takes.get(limit.key, 0), float(limit.amount))
    return tuple([each for each in takes.items() if each[1]]), shortage.standing


class Openings(Generic[T]):
    """A node is open from when it gains room until no waiting job could use it."""

    def __init__(self, reservations: Reservations) -> None:
        self._reservations = reservations
        self.nodes: dict[int, int] = {}
        """The open ones, and when each last gained room."""
        self._rows: dict[T, list[int]] = {}
        self._entries: list[tuple[T, Shortage] | None] = []
        self._vacant: list[int] = []
        self._wanted = np.zeros((0, 0), dtype=np.uint8)
        """A bit for each node: eight nodes to a row, and a column for each shortage."""
        self._since: Integers = np.zeros(0, dtype=np.int64)
        self._lacking: Floats = np.zeros(0)
        self._amounts: dict[Hashable, tuple[Limit, Floats]] = {}
        self._alike: dict[tuple[_Takes, ReservationRank | None], dict[int, int]] = {}
        """The rows that take the same, each with its `_since`."""
        self._users: Counter[Hashable] = Counter()

    def __bool__(self) -> bool:
        return bool(self._rows)

    def add(self, job: T, shortages: Sequence[Shortage], now: int) -> None:
        for shortage in shortages:
            bits = np.packbits(shortage.nodes)
            if not self._vacant or len(bits) > len(self._wanted):
                self._grow(len(bits))
            self._rows.setdefault(job, []).append(row := self._vacant.pop())
            self._entries[row] = job, shortage._replace(nodes=shortage.nodes[:0].copy())
            self._wanted[: len(bits), row] = bits
            self._since[row], self._lacking[row] = now, shortage.lacking
            self._alike.setdefault(_kind(shortage), {})[row] = now
            for limit in shortage.limits:
                known = self._amounts.get(limit.key)
                amounts = known[1] if known else np.zeros(len(self._entries))
                amounts[row] = max(amounts[row], float(limit.amount))
                self._amounts[limit.key] = limit, amounts
                self._users[limit.key] += 1

    def remove(self, job: T) -> None:
        for row in self._rows.pop(job, ()):
            del self._alike[kind := _kind(shortage := self._entry(row)[1])][row]
            if not self._alike[kind]:
                del self._alike[kind]
            for key, *_ in shortage.limits:
                self._amounts[key][1][row] = 0
                self._users[key] -= 1
                if not self._users[key]:
                    del self._users[key], self._amounts[key]
            self._entries[row], self._wanted[:, row] = None, 0
            self._vacant.append(row)

    def hopeful(self) -> list[T]:
        """The jobs that the open nodes may have room for. Nodes that help none of them close."""
        effort = len(self._alike) + (len(self._entries) - len(self._vacant)) // 8
        is_few = len(self.nodes) * effort <= _FEW
        rows = self._enough_by_loop() if is_few else self._enough_by_arrays()
        return [self._entry(row)[0] for row in rows]

    def _enough_by_loop(self) -> list[int]:
        by_node = {at: self._copies_on(at) for at in self.nodes if at >> 3 < len(self._wanted)}
        gained: dict[int, float] = {}
        for copies in by_node.values():
            for row, count in copies.items():
                gained[row] = gained.get(row, 0) + count
        enough = {row for row, count in gained.items() if count >= self._lacking.item(row)}
        opened, self.nodes = self.nodes, {}
        for column, copies in by_node.items():
            if not enough.isdisjoint(copies):
                self.nodes[column] = opened[column]
                continue
            for row, count in copies.items():
                self._lacking[row] -= count
        return sorted(enough)

    def _copies_on(self, column: int) -> dict[int, float]:
        """By row, at most how many copies the node holds, if any."""
        opened, bit, wanted = self.nodes[column], 128 >> (column & 7), self._wanted[column >> 3]
        free: dict[Hashable, list[float]] = {}
        found: dict[int, float] = {}
        for (takes, standing), rows in self._alike.items():
            if not (copies := self._count(column, takes, free)):
                continue
            here = [row for row, since in rows.items() if since < opened and wanted.item(row) & bit]
            if here and standing and self._is_reserved(column):
                kept = self._reservations.kept_from(standing)
                for key, amount in takes:
                    if key in kept:
                        spare = max(sum(free[key]) - kept[key].item(column), 0)
                        copies = min(copies, (spare + 0.5) // amount)
            if copies:
                found.update(dict.fromkeys(here, copies))
        return found

    def _is_reserved(self, column: int) -> bool:
        return self._reservations.guards_any and self._reservations.reserved.item(column)

    def _count(self, column: int, takes: _Takes, free: dict[Hashable, list[float]]) -> float:
        """`free` remembers what each limit has left on the node's devices."""
        copies = _ANY_NUMBER
        for key, amount in takes:
            if (left := free.get(key)) is None:
                each = self._amounts[key][0].free()
                left = [each.item(column)] if each.ndim == 1 else each[:, column].tolist()
                left = free[key] = [it for it in left if it > 0]
            fits = 0.0
            for it in left:
                fits += (it + 0.5) // amount  # as `times` does
            if not fits:
                return 0
            copies = min(copies, fits)
        return copies

    def _enough_by_arrays(self) -> list[int]:
        columns = np.array([at for at in self.nodes if at >> 3 < len(self._wanted)], np.int64)
        parts = [
            (part, *self._copies(part))
            for start in range(0, len(columns), _NODES_AT_ONCE)
            for part in [columns[start : start + _NODES_AT_ONCE]]
        ]
        gained = np.zeros(len(self._entries))
        for _, rows, copies in parts:
            gained[rows] += copies.sum(axis=0)
        enough, still_open = (gained > 0) & (gained >= self._lacking), []
        for part, rows, copies in parts:
            helps = copies[:, enough[rows]].any(axis=1)
            self._lacking[rows] -= copies[~helps].sum(axis=0)
            still_open += part[helps].tolist()
        self.nodes = {column: self.nodes[column] for column in still_open}
        return [*np.flatnonzero(enough).tolist()]

    def _copies(self, columns: Integers) -> tuple[Integers, Floats]:
        """The rows that want any of these nodes, and at most how many copies each node holds."""
        opened = np.array([self.nodes[column] for column in columns.tolist()])[:, None]
        wanted = self._wanted[columns >> 3] & (128 >> (columns & 7)).astype(np.uint8)[:, None]
        rows = np.flatnonzero(wanted.any(axis=0))
        copies = ((wanted[:, rows] > 0) & (self._since[rows] < opened)) * _ANY_NUMBER
        for limit, amounts in self._amounts.values() if len(rows) else ():
            if np.count_nonzero(each := amounts[rows]):
                free = np.atleast_2d(np.maximum(limit.free().take(columns, -1), 0))
                fits = times(free[:, :, None], each)
                np.minimum(copies, fits.sum(axis=0), out=copies)
        if self._reservations.guards_any and self._reservations.reserved[columns].any():
            self._deduct_kept(columns, rows, copies)
        return rows, copies

    def _deduct_kept(self, columns: Integers, rows: Integers, copies: Floats) -> None:
        alike: dict[ReservationRank | None, list[int]] = {}
        for at in np.flatnonzero(copies[self._reservations.reserved[columns]].any(axis=0)).tolist():
            alike.setdefault(self._entry(rows[at])[1].standing, []).append(at)
        merged: dict[ReservationRank | None, list[int]] = {}
        for standing, places in alike.items():
            merged.setdefault(standing and self._reservations.for_now(standing), []).extend(places)
        for standing, places in merged.items():
            kept = self._reservations.kept_from(standing) if standing else {}
            for key in kept.keys() & self._amounts.keys():
                limit, amounts = self._amounts[key]
                free = np.atleast_2d(np.maximum(limit.free().take(columns, -1), 0)).sum(axis=0)
                left = np.maximum(free - kept[key][columns], 0)[:, None]
                fits = times(left, amounts[rows[places]])
                copies[:, places] = np.minimum(copies[:, places], fits)

    def _entry(self, row: int) -> tuple[T, Shortage]:
        entry = self._entries[row]
        assert entry is not None
        return entry

    def _grow(self, height: int) -> None:
        size = len(self._entries)
        more = 0 if self._vacant else max(size // 2, 16)
        self._entries += [None] * more
        self._vacant += range(size + more - 1, size - 1, -1)
        self._wanted = np.pad(self._wanted, ((0, max(height - len(self._wanted), 0)), (0, more)))
        self._since, self._lacking = (
            np.pad(self._since, (0, more)),
            np.pad(self._lacking, (0, more)),
        )
        self._amounts = {
            k: (it, np.pad(each, (0, more))) for k, (it, each) in self._amounts.items()
        }
