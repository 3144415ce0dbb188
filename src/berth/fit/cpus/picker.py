"""Which CPUs to take: the largest free units first, and from the fullest part of the machine.

This is kubelet's allocator without its admission rules.
"""

from collections.abc import Iterable, Iterator, Sequence

from berth.model.cpus import Topology
from berth.model.cpusets import CpuSet, members, union


class _Basket:
    __slots__ = ("free", "needed", "taken")

    def __init__(self, free: CpuSet, needed: int) -> None:
        self.free, self.needed, self.taken = free, needed, 0

    def take(self, cpus: CpuSet) -> None:
        self.taken |= cpus
        self.free &= ~cpus
        self.needed -= cpus.bit_count()

    def take_whole(self, groups: Iterable[CpuSet], usual_size: int = 0) -> None:
        """Take the free groups that are not too large.

        Kubelet holds a core or socket to be free when it has as many free CPUs as the average
        one has CPUs. Where sizes differ, it so takes CPUs that are not free at all.
        """
        free = self.free
        for group in groups:
            if not self.needed:
                return
            size = group.bit_count()
            if size <= self.needed and (group & free).bit_count() == (usual_size or size):
                self.take(group)


def _fullest_first(groups: Iterable[CpuSet], free: CpuSet, within: CpuSet = -1) -> list[CpuSet]:
    """The groups with a free CPU in `within`. The sort is stable, so ties go by number."""
    within &= free
    return sorted([g for g in groups if g & within], key=lambda g: (g & free).bit_count())


class Picker:
    """Takes CPUs of one machine in the order in which kubelet does."""

    def __init__(self, topology: Topology) -> None:
        self.topology, self.cpus = topology, topology.cpus
        self.threads = self.cpus.bit_count() // len(topology.cores)
        """Per core, rounded down."""
        self.sockets = [cpus for _, cpus in topology.sockets]
        self.numa = [cpus for _, cpus in topology.numa if cpus]
        self._socket_size = self.cpus.bit_count() // len(self.sockets)
        self._numa_is_larger = len(self.sockets) >= len(self.numa)
        self._caches = _caches_as_kubelet_sees_them(topology)
        self._cores_in = {
            group: [core for core in topology.cores if core & group]
            for group in (*self.sockets, *self.numa, *self._caches)
        }
        self.is_even = all(c.bit_count() == self.threads for c in topology.cores) and all(
            socket.bit_count() == self._socket_size for socket in self.sockets
        )
        """Whether all cores are of one size, and all sockets."""

    def numa_in_order(self, free: CpuSet) -> list[CpuSet]:
        return self._in_order(self.numa, None if self._numa_is_larger else self.sockets, free)

    def sockets_in_order(self, free: CpuSet) -> list[CpuSet]:
        return self._in_order(self.sockets, self.numa if self._numa_is_larger else None, free)

    def cores_in_order(self, free: CpuSet) -> Iterator[CpuSet]:
        """The cores with a free CPU, in the order that leaves the most of the machine whole."""
        smaller = self.sockets_in_order if self._numa_is_larger else self.numa_in_order
        for group in smaller(free):
            yield from _fullest_first(self._cores_in[group], free)

    def pack(
        self, free: CpuSet, count: int, *, by_cache: bool = False, across_cores: bool = False
    ) -> CpuSet:
        """`count` CPUs, or none if so many are not free. See `is_even` and `take_whole`."""
        if not 0 < count <= free.bit_count():
            return 0
        basket = _Basket(free, count)
        units = [(self.numa, self.numa_in_order, 0)]
        sockets = self.sockets, self.sockets_in_order, self._socket_size
        units.insert(int(self._numa_is_larger), sockets)
        for groups, in_order, usual_size in units:
            if basket.needed >= min(map(int.bit_count, groups)):
                basket.take_whole(in_order(basket.free), usual_size)
        if by_cache:
            self._take_caches(basket)
        if not across_cores:
            basket.take_whole(self.cores_in_order(basket.free), self.threads)
        if basket.needed:
            self._take_threads(basket, across_cores)
        return basket.taken

    def whole_cores(self, free: CpuSet, count: int) -> CpuSet:
        """Cores with at least `count` threads, or all that are free. None of `free` is split."""
        if self.is_even:
            return self.pack(free, min(count + -count % self.threads, free.bit_count()))
        held = 0
        for core in sorted(self.cores_in_order(free), key=int.bit_count, reverse=True):
            if core.bit_count() <= count - held.bit_count():
                held |= core
        if held.bit_count() < count:
            held |= min(self.cores_in_order(free & ~held), key=int.bit_count, default=0)
        return held

    def _take_threads(self, basket: _Basket, across_cores: bool) -> None:
        free = basket.free
        for group in (self.sockets_in_order if across_cores else self.cores_in_order)(free):
            for cpu in members(group & free):
                basket.take(1 << cpu)
                if not basket.needed:
                    return

    def _take_caches(self, basket: _Basket) -> None:
        def in_order(free: CpuSet) -> list[CpuSet]:
            nodes = self.numa_in_order(free)
            return [cache for node in nodes for cache in _fullest_first(self._caches, free, node)]

        for cache in in_order(basket.free):
            if basket.needed >= self.cpus.bit_count() // len(self._caches):
                basket.take_whole(in_order(basket.free))
            if not basket.needed:
                return
            # The cache's lowest cores are taken only if they make up the rest exactly.
            cores = [core for core in self._cores_in[cache] if core & basket.free]
            cpus = basket.free & union(cores[: -(-basket.needed // self.threads)])
            if basket.needed % 2 and self.threads > 1 and cpus.bit_count() > basket.needed:
                cpus ^= 1 << (cpus.bit_length() - 1)
            if cpus.bit_count() == basket.needed:
                basket.take(cpus)

    @staticmethod
    def _in_order(
        groups: Sequence[CpuSet], parents: Sequence[CpuSet] | None, free: CpuSet
    ) -> list[CpuSet]:
        if parents is None:
            return _fullest_first(groups, free)
        parents = _fullest_first(parents, free)
        return [group for parent in parents for group in _fullest_first(groups, free, parent)]


def _caches_as_kubelet_sees_them(topology: Topology) -> list[CpuSet]:
    """A cache that exactly covers a NUMA node is ignored, and its socket stands in for it."""
    whole_nodes = {cpus for _, cpus in topology.numa}
    caches = {number: cpus for number, cpus in topology.l3 if cpus not in whole_nodes}
    cached = union(caches.values())
    for number, cpus in topology.sockets:
        if cpus & ~cached:
            caches[number] = caches.get(number, 0) | cpus & ~cached
    return [caches[number] for number in sorted(caches)]
