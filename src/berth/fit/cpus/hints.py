"""The topology manager: each resource offers sets of NUMA nodes, and one set is chosen for all."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from berth.fit.columns import Integers
from berth.model.cpus import Rules, Topology
from berth.model.cpusets import NumaSet, members, set_of


class Hint(NamedTuple):
    """Kubelet's topology hint: a set of NUMA nodes that could serve a resource."""

    nodes: NumaSet
    """Empty where kubelet has no wish."""
    preferred: bool


NO_HINT = Hint(0, False)


class ResourceHints(NamedTuple):
    """The sets of NUMA nodes that could serve one resource's request."""

    resource: str
    possible: Sequence[NumaSet]
    preferred: Collection[NumaSet]
    width: int
    """How many NUMA nodes the request would take on an empty machine."""

    @classmethod
    def of(cls, resource: str, possible: Sequence[NumaSet], width: int) -> "ResourceHints":
        return cls(resource, possible, {n for n in possible if n.bit_count() == width}, width)


class Subsets:
    """Every set of the given NUMA nodes, the empty one first, and sums over each."""

    def __init__(self, nodes: NumaSet) -> None:
        self.nodes = nodes
        self._singles = [1 << number for number in members(nodes)]
        self.all = self._sums(self._singles)

    def totals(self, amounts: Iterable[tuple[NumaSet, int]]) -> list[int]:
        """For each set, the amounts that belong to any of its nodes."""
        remaining = dict(amounts)
        totals = self._sums([remaining.pop(single, 0) for single in self._singles])
        for nodes, amount in remaining.items():
            pairs = zip(self.all, totals, strict=True)
            totals = [total + amount if subset & nodes else total for subset, total in pairs]
        return totals

    def holding(self, amounts: Iterable[tuple[NumaSet, int]], wanted: int) -> list[NumaSet]:
        pairs = zip(self.all, self.totals(amounts), strict=True)
        return [subset for subset, total in pairs if total >= wanted and subset]

    def narrowest(self, subsets: Iterable[NumaSet]) -> int:
        return min(map(int.bit_count, subsets), default=len(self._singles))

    @staticmethod
    def _sums(values: list[int]) -> list[int]:
        sums = [0]
        for value in values:
            sums += [total + value for total in sums]
        return sums


class Merger:
    """Chooses the best of the resources' hints, under one topology policy."""

    def __init__(self, topology: Topology, rules: Rules) -> None:
        self._numbers = [number for number, _ in topology.numa]
        self._everything = set_of(self._numbers)
        self._single = rules.policy == "single-numa-node"
        self._insists = rules.policy != "best-effort"
        self._distances = topology.distances if rules.closest_numa and not self._single else ()

    def merge(self, offers: Sequence[ResourceHints]) -> Hint | None:
        """None if the policy refuses. A set is preferred only if every resource prefers it."""
        if not offers:
            return Hint(0 if self._single else self._everything, True)
        agreed = set(offers[0].preferred).intersection(*[each.preferred for each in offers[1:]])
        if self._single:
            agreed = {nodes for nodes in agreed if nodes.bit_count() == 1}
        if agreed:
            best = min(agreed, key=self._rank)
            return Hint(0 if self._single and best == self._everything else best, True)
        return None if self._insists else Hint(self._compromise(offers), False)

    def _compromise(self, offers: Sequence[ResourceHints]) -> NumaSet:
        """As wide as the widest request must be; failing that narrower, and failing that wider."""
        choices = [offer.possible for offer in offers if offer.possible]
        if not choices or not (merged := _intersections(choices, self._everything)):
            return self._everything
        target = max(min(map(int.bit_count, each)) for each in choices)
        width = min(set(map(int.bit_count, merged)), key=lambda w: (w > target, abs(w - target)))
        return min((nodes for nodes in merged if nodes.bit_count() == width), key=self._rank)

    def _rank(self, nodes: NumaSet) -> tuple[int, int, NumaSet]:
        distance = 0
        if self._distances:
            rows = [self._numbers.index(number) for number in members(nodes)]
            distance = sum(self._distances[one][other] for one in rows for other in rows)
        return nodes.bit_count(), distance, nodes


def _intersections(choices: Sequence[Sequence[NumaSet]], everything: NumaSet) -> Sequence[NumaSet]:
    """The non-empty sets that one of each choice have in common.

    Kubelet tries every combination. Counting instead, for each set, the choices that contain it
    turns that into one product, which inclusion and exclusion turn back.
    """
    depth = everything.bit_length()

    def over_supersets(counts: Integers, sign: int) -> Integers:
        for bit in range(depth):
            halves = counts.reshape(-1, 2, 1 << bit)
            halves[:, 0] += sign * halves[:, 1]
        return counts

    def containing(sets: Sequence[NumaSet]) -> Integers:
        return over_supersets(np.bincount(sets, minlength=1 << depth), 1)

    merged = choices[0]
    for choice in choices[1:]:
        ways = over_supersets(containing(merged) * containing(choice), -1)
        if not (merged := (np.flatnonzero(ways[1:]) + 1).tolist()):
            break
    return merged
