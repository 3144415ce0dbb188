"""Whether a job could fit at all, by counting, with any set of pods gone."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property

import numpy as np

from berth.engine.cluster_state import ClusterState
from berth.engine.placement.job import Job, MemberKind
from berth.fit.capacity import Colocation, SharedLimit, Slices
from berth.fit.columns import Floats, Integers, Mask
from berth.fit.room import Holders, Room, times


class Bounds:
    """Nodes go by their position in `columns`, which is the order of their names."""

    def __init__(
        self,
        state: ClusterState,
        job: Job,
        holders: Holders | None = None,
        only: Mask | None = None,
    ) -> None:
        self.job, self.holders, self._resources = job, holders, state.cluster.resources
        by_name, reservations = state.cluster.table.by_name, state.reservations
        nodes = job.nodes if only is None else job.nodes & only
        self.columns: Integers = by_name.compress(nodes.take(by_name))
        self.rooms = [
            Room(
                capacity,
                self.columns,
                min(len(kind.pods), job.size),
                reservations.kept_from(kind.standing) if reservations.guards_any else {},
                holders,
                is_alone=len(job.kinds) == 1,
            )
            for kind, capacity in zip(job.kinds, job.capacities, strict=True)
        ]

    def copies(self, gone: Mask | None = None) -> list[Floats]:
        """For each kind, at most how many fit on each node."""
        return [room.copies(gone) for room in self.rooms]

    def when_empty(self) -> list[Floats]:
        """The same with every pod gone, by counted resources alone."""
        copies = []
        for kind, capacity in zip(self.job.kinds, self.job.capacities, strict=True):
            asked = kind.pods[0].demand.resources.items()
            counts = np.minimum.reduce([self._resources.allocatable(it) // n for it, n in asked])
            copies.append((counts * capacity.nodes)[self.columns].astype(np.float64))
        return copies

    def suffice(self, gone: Mask | None = None) -> bool:
        if len((job := self.job).kinds) == 1:
            return self.total(0, self.copies(gone), gone) >= job.size
        frees = [room.free_without(gone) for room in self.rooms]
        copies = [room.copies_in(free) for room, free in zip(self.rooms, frees, strict=True)]
        by_role: Counter[str] = Counter()
        for number, kind in enumerate(job.kinds):
            most = min(self.total(number, copies, gone), len(kind.pods))
            if most < kind.least:
                return False
            by_role[kind.role] += most
        if by_role.total() < job.size or job.minima - by_role:
            return False
        everywhere = np.ones(len(self.columns), dtype=np.int64)
        return (
            bool(self._fit_together(range(len(job.kinds)), everywhere, 2, frees, copies)[1])
            and all(self._domains(key, frees, copies).any() for key in self.colocations)
            and self._shared_limits_suffice(copies, gone)
        )

    def on_nodes(self, number: int, copies: list[Floats], in_slices: bool = True) -> int:
        """At most how many of one kind the nodes hold, were there no other kind."""
        capacity, own = self.rooms[number].capacity, copies[number]
        slices = capacity.slices if in_slices else []
        everywhere = np.zeros(len(own), dtype=np.int64)
        totals = [held(own, everywhere, 1, slices, self.columns)[0] if slices else own.sum()]
        for _, domains in capacity.colocations:
            totals.append(held(own, domains[self.columns], 2, slices, self.columns)[1:].max())
        return int(min(totals))

    def total(self, number: int, copies: list[Floats], gone: Mask | None = None) -> int:
        """The same, within its shared limits."""
        capacity, own = self.rooms[number].capacity, copies[number]
        totals = [self.on_nodes(number, copies)]
        for limit in (each for each in capacity.shared if each.key in self.sharing):
            free = self.shared_free(limit, copies, gone)
            fit = times(free, limit.amount)
            totals.append(np.minimum(fit, self._by_domain(limit, own)).sum())
        return int(min(totals))

    def domains(self, key: Hashable, gone: Mask | None = None) -> Mask:
        """Those that could hold all the pods of a colocation."""
        frees = [room.free_without(gone) for room in self.rooms]
        copies = [room.copies_in(free) for room, free in zip(self.rooms, frees, strict=True)]
        return self._domains(key, frees, copies)

    def hopeful(self, kinds: Sequence[MemberKind], domains: Integers) -> Mask:
        """The domains that could hold all of these kinds now. `domains` has each column's."""
        numbers, count = list(map(self.job.kinds.index, kinds)), int(domains.max(initial=0)) + 1
        frees = [room.free for room in self.rooms]
        return self._fit_together(numbers, domains[self.columns], count, frees, self.copies())

    def shared_free(self, limit: SharedLimit, copies: list[Floats], gone: Mask | None) -> Floats:
        """By domain. A spread allows more once the emptiest domain has all that `copies` allow."""
        free = limit.free
        if gone is not None and self.holders and limit.held:
            held = self.holders.held(limit)[0] * gone
            if limit.domains is None:
                free = free + held.sum()
            else:
                free = free + np.bincount(limit.domains[self.holders.column], held, len(free))
        if limit.evened is None or limit.floor is None or not len(limit.evened):
            return free
        most = limit.floor + sum(
            self._by_domain(limit, copies[n]) for n, _ in self.sharing[limit.key]
        )
        allowed: Floats = free + most[limit.evened].min()
        return allowed

    @cached_property
    def colocations(self) -> dict[Hashable, tuple[Colocation, list[int]]]:
        """Each with the numbers of its kinds."""
        found: dict[Hashable, tuple[Colocation, list[int]]] = {}
        for number, room in enumerate(self.rooms):
            for each in room.capacity.colocations:
                found.setdefault(each.key, (each, []))[1].append(number)
        return found

    @cached_property
    def sharing(self) -> dict[Hashable, list[tuple[int, SharedLimit]]]:
        """By key, each kind's number and its shared limit; but for those that cannot run out."""
        found: dict[Hashable, list[tuple[int, SharedLimit]]] = {}
        for number, room in enumerate(self.rooms):
            for limit in room.capacity.shared:
                found.setdefault(limit.key, []).append((number, limit))
        return {key: takers for key, takers in found.items() if key in self.job.scarce}

    def _by_domain(self, limit: SharedLimit, copies: Floats) -> Floats:
        if limit.domains is None:
            return np.array([copies.sum()])
        return np.bincount(limit.domains[self.columns], copies, len(limit.free)).astype(np.float64)

    def _domains(self, key: Hashable, frees: list[Floats], copies: list[Floats]) -> Mask:
        (_, domains), numbers = self.colocations[key]
        count = int(domains.max(initial=0)) + 1
        hopeful = self._fit_together(numbers, domains[self.columns], count, frees, copies)
        hopeful[0] = False
        return hopeful

    def _fit_together(
        self,
        numbers: range | list[int],
        domains: Integers,
        count: int,
        frees: list[Floats],
        copies: list[Floats],
    ) -> Mask:
        """For each of `count` domains. Kinds that take of one limit must share it."""
        hopeful = np.ones(count, dtype=np.bool_)
        takers: dict[Hashable, list[tuple[float, int, Floats]]] = {}
        for number in numbers:
            if least := self.job.kinds[number].least:
                slices = self.rooms[number].capacity.slices
                hopeful &= held(copies[number], domains, count, slices, self.columns) >= least
                for key, amount, needed, free in self._uniform(number, frees[number]):
                    usable = np.maximum(free, 0) * (copies[number] > 0)
                    takers.setdefault(key, []).append((amount, least * needed, usable))
        for each in (each for each in takers.values() if len(each) > 1):
            each.sort(key=lambda taker: -taker[0])
            slots, wanted, usable = 0, 0.0, each[0][2]
            for amount, more, free in each:  # The largest alone, then the two largest, and so on.
                slots = slots + more
                wanted = wanted + more * amount
                usable = np.maximum(usable, free)
                hopeful &= np.bincount(domains, (usable // amount).sum(axis=0), count) >= slots
                hopeful &= np.bincount(domains, usable.sum(axis=0), count) >= wanted
        return hopeful

    def _uniform(self, number: int, free: Floats) -> Iterator[tuple[Hashable, float, int, Floats]]:
        """A kind's limits of which it takes the same everywhere, with what each device has free."""
        room = self.rooms[number]
        for rows, keys, devices, needed, waived in room.blocks:
            for at, key in enumerate(keys if waived is None and len(self.columns) else ()):
                own = slice(start := rows.start + at * devices, start + devices)
                if 0 < (amount := room.amounts[own].min()) == room.amounts[own].max():
                    yield key, amount, needed, np.minimum(free[own], 1e18)

    def _shared_limits_suffice(self, copies: list[Floats], gone: Mask | None) -> bool:
        for takers in (each for each in self.sharing.values() if len(each) > 1):
            wanted = sum(self.job.kinds[number].least * limit.amount for number, limit in takers)
            most = sum(self._by_domain(limit, copies[n]) * limit.amount for n, limit in takers)
            free = np.maximum(self.shared_free(takers[0][1], copies, gone), 0)
            if np.minimum(free, most).sum() < wanted:
                return False
        return True


def held(
    copies: Floats, domains: Integers, count: int, slices: Sequence[Slices], columns: Integers
) -> Floats:
    """For each of at least `count` domains, how many of the nodes' `copies` are in whole slices."""
    if slices:
        inner = slices[0].domains[columns]
        cells = domains * (inner.max(initial=0) + 1) + inner
        _, first, cell_of = np.unique(cells, return_index=True, return_inverse=True)
        copies = held(copies, cell_of, len(first), slices[1:], columns)
        copies, domains = copies // slices[0].size * slices[0].size, domains[first]
    return np.bincount(domains, copies, count).astype(np.float64, copy=False)
