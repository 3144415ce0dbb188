"""Free CPUs and devices per NUMA node, as arrays over all nodes.

Kubelet's exact answer takes too long to ask of every node for every pod. These counts rule out
most nodes that would refuse, and estimate how well the rest would align the pod.
"""

import math
from collections.abc import Callable, Iterable
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from berth.fit.capacity import Capacity, DeviceLimits, Limit
from berth.fit.columns import Floats, Mask, Memo
from berth.fit.cpus.admission import Kubelet, Usage
from berth.fit.cpus.cpu_manager import reach
from berth.model.cpus import Amounts, Asks, Pinning, left_of, peak
from berth.model.cpusets import union
from berth.model.frozen import EMPTY, of_type
from berth.model.pod import Pod
from berth.model.resources import CPU

Counts = NDArray[np.int32]
"""A row for each NUMA node, and a column for each node."""

_CPUS = CPU, "exclusive"
_PLENTY = 2**30
"""Stands for what a node does not manage, which so never rules it out."""


class _Terms(NamedTuple):
    """What one need asks of each node, whatever is running there."""

    cpus: NDArray[np.int32]
    """How many must be free; more than plenty where kubelet would never agree."""
    confined: list[tuple[Amounts, Mask]]
    """Amounts that must all be free on one NUMA node, and the nodes that insist on that."""
    unguided: Mask
    """Where kubelet starts on its fullest NUMA node, however little is free there."""
    peak: Amounts


class NumaColumns:
    """Columns are brought up to date when they are read, so a trial pays nothing for them."""

    def __init__(self, usage: Callable[[int], Usage]) -> None:
        self._usage = usage
        self._kubelets: list[Kubelet | None] = []
        self._outdated: set[int] = set()
        self._depth = 1
        self._version = 0
        self._free: dict[str, Counts] = {}
        self._best_reach = self._packed_reach = self._padded(None)
        """The CPUs that one NUMA node gives, then two: at best, and in the picker's order."""
        self._terms: Memo[Asks, _Terms] = Memo(self._work_out_terms, limit=256)

    def put(self, column: int, kubelet: Kubelet | None) -> None:
        self._kubelets[column : column + 1] = [kubelet]
        self._depth = max(self._depth, len(kubelet.machine.topology.numa) if kubelet else 1)
        self._outdated.add(column)
        self._terms.clear()
        self._version += 1

    def touch(self, column: int) -> None:
        self._outdated.add(column)

    def screen(self, asks: Asks, nodes: Mask) -> None:
        self._refresh()
        terms = self._terms[asks]
        nodes &= self._best_reach[-1] >= terms.cpus
        for amounts, insisting in terms.confined:
            nodes &= self._on_one_numa_node(amounts) | ~insisting

    def add_limits(self, asks: Asks, capacity: Capacity) -> None:
        """On exclusive CPUs. Kubelet keeps an init container's too, so the peak is what stays."""
        self._refresh()
        terms = self._terms[asks]
        if CPU not in terms.peak or CPU not in self._free:
            return
        total, by_numa = self._best_reach[-1].copy(), self._free[CPU].copy()
        capacity.limits.append(Limit(_CPUS, terms.cpus, lambda: total, self._held, self._version))
        for amounts, insisting in terms.confined:
            if count := amounts.get(CPU):
                key = _CPUS, "by NUMA node"
                limit = Limit(key, count, lambda: by_numa, self._held_by_numa, self._version)
                capacity.device_limits.append(DeviceLimits([limit], waived=~insisting))

    def _held(self, pod: Pod, grants: Iterable[object], column: int) -> float:
        return sum(self._held_by_numa(pod, grants, column))

    def _held_by_numa(self, _: Pod, grants: Iterable[object], column: int) -> list[float]:
        pinning, kubelet = of_type(Pinning, grants), self._kubelets[column]
        cpus = union(pinning.cpus.values()) if pinning else 0
        numa = kubelet.machine.topology.numa if kubelet else ()
        return list(self._filled([(own & cpus).bit_count() for _, own in numa], 0))

    def misalignment(self, asks: Asks) -> Floats | None:
        """The NUMA nodes beyond the first that the pod would span; None if that is 0 everywhere."""
        self._refresh()
        terms = self._terms[asks]
        count = min(terms.peak.get(CPU, 0), _PLENTY)
        short = self._best_reach < count
        if terms.unguided.any():
            short |= (self._packed_reach < count) & terms.unguided
        if any(resource != CPU and resource in self._free for resource in terms.peak):
            short[0] |= ~self._on_one_numa_node(terms.peak)
        return short.sum(axis=0, dtype=np.uint16).astype(np.float64) if short[0].any() else None

    def _on_one_numa_node(self, amounts: Amounts) -> Mask:
        enough = np.ones(self._best_reach.shape, dtype=np.bool_)
        for resource, amount in amounts.items():
            if resource in self._free:
                enough &= self._free[resource] >= min(amount, _PLENTY)
        return np.asarray(enough.any(axis=0))

    def _work_out_terms(self, asks: Asks) -> _Terms:
        most = peak(asks)
        step = math.gcd(*[ask.amounts.get(CPU, 0) for ask in asks])
        largest = max((ask.amounts for ask in asks), key=lambda amounts: amounts.get(CPU, 0))
        kinds = {kubelet: kind for kind, kubelet in enumerate(dict.fromkeys(self._kubelets))}
        cpus = np.zeros(len(kinds), dtype=np.int32)
        unguided = np.zeros(len(kinds), dtype=np.bool_)
        confined: dict[Amounts, Mask] = {}
        for kubelet, kind in kinds.items():
            # On an uneven machine kubelet can hand out more than is free, so counts prove nothing.
            if kubelet is None or (kubelet.static and not kubelet.static.picker.is_even):
                continue
            if static := kubelet.static:
                cpus[kind] = _PLENTY + 1 if step % static.step else min(most.get(CPU, 0), _PLENTY)
                small = most.get(CPU, 0) < max(map(int.bit_count, static.picker.numa))
                unguided[kind] = small and kubelet.rules.policy == "none"
            if amounts := _confined(kubelet, most if kubelet.rules.pod_scope else largest):
                confined.setdefault(amounts, np.zeros(len(kinds), dtype=np.bool_))[kind] = True
        of_node = np.array([kinds[kubelet] for kubelet in self._kubelets], dtype=np.int64)
        insisting = [(amounts, mask[of_node]) for amounts, mask in confined.items()]
        return _Terms(cpus[of_node], insisting, unguided[of_node], most)

    def _refresh(self) -> None:
        if self._best_reach.shape != (self._depth, len(self._kubelets)):
            if len(self._best_reach) != self._depth:
                self._outdated.update(range(len(self._kubelets)))
            self._best_reach = self._padded(self._best_reach)
            self._packed_reach = self._padded(self._packed_reach)
            self._free = {resource: self._padded(each) for resource, each in self._free.items()}
        while self._outdated:
            self._write(self._outdated.pop())

    def _write(self, column: int) -> None:
        kubelet, usage = self._kubelets[column], self._usage(column)
        free: dict[str, list[int]] = {}
        best = packed = [_PLENTY]
        if kubelet and (static := kubelet.static):
            cpus = static.picker.cpus & ~static.reserved & ~usage.cpus
            free[CPU] = [(own & cpus).bit_count() for _, own in kubelet.machine.topology.numa]
            best = packed = reach(free[CPU])
            if cpus and kubelet.rules.policy == "none":
                in_order = static.picker.numa_in_order(cpus)
                packed = list(accumulate([(own & cpus).bit_count() for own in in_order]))
        if kubelet:
            free |= {name: _free_devices(kubelet, name, usage) for name in kubelet.devices}
        self._best_reach[:, column] = self._filled(best, best[-1])
        self._packed_reach[:, column] = self._filled(packed, packed[-1])
        for resource in free.keys() - self._free.keys():
            self._free[resource] = self._padded(None)
        for resource, counts in self._free.items():
            counts[:, column] = self._filled(free[resource], 0) if resource in free else _PLENTY

    def _filled(self, counts: list[int], filler: int) -> list[int]:
        return (counts + [filler] * self._depth)[: self._depth]

    def _padded(self, old: Counts | None) -> Counts:
        new = np.full((self._depth, len(self._kubelets)), _PLENTY, dtype=np.int32)
        if old is not None:
            new[: old.shape[0], : old.shape[1]] = old
        return new


def _confined(kubelet: Kubelet, amounts: Amounts) -> Amounts:
    """`amounts`, if kubelet would admit them only on a single NUMA node."""
    rules, static = kubelet.rules, kubelet.static
    if rules.policy == "single-numa-node":
        return amounts
    if rules.policy == "restricted" and static and not rules.by_socket and CPU in amounts:
        return amounts if static.width(amounts[CPU]) == 1 else EMPTY
    return EMPTY


def _free_devices(kubelet: Kubelet, resource: str, usage: Usage) -> list[int]:
    free = left_of(kubelet.machine.stock[resource], usage.numa.get(resource, ())).items()
    return [
        min(sum(count for nodes, count in free if nodes >> number & 1), _PLENTY)
        for number, _ in kubelet.machine.topology.numa
    ]
