"""The layout of like pods that spans the fewest domains of the widest level, then of the next.

Counting finds the narrowest domains that hold all the pods. Within one, the choice is a knapsack:
each domain offers so many pods at the least cost, given what its children offer.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from berth.fit.columns import Integers, Mask

Layout = list[tuple[int, int]]
"""Nodes, and how many pods each gets. The nodes of a domain are neighbours."""

MOST_CELLS = 25_000_000
"""Nodes times slices, which bounds the knapsack's time and memory."""
_CELLS_AT_ONCE = 250_000
_NEVER = 2**62


class _Offer(NamedTuple):
    """What a domain can take. Both arrays rise, and start with 0."""

    pods: Integers
    costs: Integers
    lay_out: Callable[[int], Layout]


class Spans:
    """Level 0 is the whole cluster, and the last is the node. Among equals, low numbers win."""

    def __init__(self, room: Integers, levels: Sequence[Integers], slices: dict[int, int]) -> None:
        """`room` is in pods, and `levels` have each node's domain, widest first.

        Each domain of a level in `slices` takes a multiple of that many pods.
        """
        self._room = room
        self._of_node = [np.zeros(len(room), np.int64), *levels, np.arange(len(room))]
        self._last = last = len(levels) + 1
        self._units = [
            max([1, *(n for at, n in slices.items() if at >= it)]) for it in range(last + 1)
        ]
        self._holds = [room // self._units[last] * self._units[last]]
        for level in reversed(range(last)):
            parents = np.zeros(len(self._holds[0]), np.int64)
            parents[self._of_node[level + 1]] = self._of_node[level]
            sums = np.bincount(parents, self._holds[0], 1).astype(np.int64)
            self._holds.insert(0, sums // self._units[level] * self._units[level])
        self._costs: dict[int, Integers] = {}

    def most_in_one(self, level: int) -> int:
        return int(self._holds[level].max(initial=0))

    def fewest(self, wanted: int, used: Sequence[Mask] = (), within: int = 0) -> Layout | None:
        """`used` has, from level 1 on, the nodes whose domains the gang spans already.

        None if no domain of the level `within` holds the pods, or they are past `MOST_CELLS`.
        """
        if wanted > self.most_in_one(within):
            return None
        if any(each.any() for each in used):
            return self._beside(wanted, used, within)
        level = max(it for it in range(self._last + 1) if self.most_in_one(it) >= wanted)
        best: tuple[list[int], Layout] | None = None
        for bound, domain in self._hopeful(level, wanted):
            if best and best[0] <= bound:
                continue
            nodes = np.flatnonzero(self._of_node[level] == domain)
            if layout := self._within(level, self._needed(level, nodes, wanted), wanted):
                taken = [node for node, _ in layout]
                spans = [len(set(each[taken].tolist())) for each in self._of_node[level + 1 :]]
                if not best or spans < best[0]:
                    best = spans, layout
        return best[1] if best else None

    def _beside(self, wanted: int, used: Sequence[Mask], within: int) -> Layout | None:
        """Keeps to the gang's own domains, down to the narrowest level at which those will do."""
        nodes, slices, narrowed = np.arange(len(self._room)), dict(enumerate(self._units)), self
        for each in used:
            inside = nodes[each[nodes]]
            part = Spans(self._room[inside], [it[inside] for it in self._of_node[1:-1]], slices)
            if part.most_in_one(within) < wanted:
                break
            nodes, narrowed = inside, part
        if not within:
            return self._within(0, nodes, wanted, used)
        layout = narrowed.fewest(wanted)
        return layout and [(int(nodes[at]), count) for at, count in layout]

    def _hopeful(self, level: int, wanted: int) -> Iterator[tuple[list[int], int]]:
        """The domains that may be best, tightest first, each with a bound on its spans below."""
        domains, nodes = np.unique(self._of_node[level], return_index=True)
        keep = self._holds[level][domains] >= wanted
        domains, nodes = domains[keep], nodes[keep]
        bounds = np.zeros((self._last - level, len(domains)), np.int64)
        if len(domains) > 1 and len(bounds):
            bounds[:] = [
                self._fewest_below(level, below, wanted)[domains]
                for below in range(level + 1, self._last + 1)
            ]
        rooms = [self._free(it)[self._of_node[it][nodes]] for it in range(1, level + 1)]
        order = np.lexsort((domains, *rooms))
        if len(bounds):
            order = order[bounds[0, order] == bounds[0].min()]
        for at in order.tolist() if len(bounds) > 1 else order[:1].tolist():
            yield bounds[:, at].tolist(), int(domains[at])

    def _fewest_below(self, level: int, below: int, wanted: int) -> Integers:
        """For each domain of `level`: how many of its roomiest in `below` hold the pods."""
        holds, count = self._holds[below], len(self._holds[level])
        above = np.zeros(len(holds), np.int64)
        above[self._of_node[below]] = self._of_node[level]
        order = np.lexsort((-holds, above))
        above, totals = above[order], np.bincount(above, holds, count)
        before = holds[order].cumsum() - holds[order] - (totals.cumsum() - totals)[above]
        return np.bincount(above[before < wanted], minlength=count)

    def _needed(self, level: int, nodes: Integers, wanted: int) -> Integers:
        """Leaves out the children that are too small to be among the fewest."""
        if level + 1 >= self._last:
            return nodes
        children = self._of_node[level + 1][nodes]
        holds = np.sort(self._holds[level + 1][np.unique(children)])[::-1].cumsum()
        others = holds[holds < wanted].max(initial=0)
        needed: Integers = nodes[self._holds[level + 1][children] + others >= wanted]
        return needed

    def _free(self, level: int) -> Integers:
        return np.bincount(self._of_node[level], self._room).astype(np.int64)

    def _within(
        self, level: int, nodes: Integers, wanted: int, used: Sequence[Mask] = ()
    ) -> Layout | None:
        if level + 1 >= self._last:
            return self._on_nodes(nodes, wanted)
        if len(nodes) * wanted // self._units[self._last - 1] > MOST_CELLS:
            return None
        self._weigh(level, nodes, wanted, used)
        return self._offer(level, nodes, wanted, is_top=True).lay_out(wanted)

    def _weigh(self, top: int, nodes: Integers, wanted: int, used: Sequence[Mask]) -> None:
        """One domain outweighs all of the levels below. What is left spares the roomy ones."""
        weight, present = _NEVER // 4, {}
        for level in range(top + 1, self._last + 1):
            present[level] = np.unique(self._of_node[level][nodes])
            weight //= min(wanted, len(present[level])) + 1
            self._costs[level] = np.full(len(self._holds[level]), weight)
        for level in reversed(range(top + 1, self._last)):
            squares = self._free(level)[present[level]].astype(np.float64) ** 2
            parts = squares / squares.sum() * (weight // 4)
            self._costs[level][present[level]] += parts.astype(np.int64)
            weight = int(parts.min() / len(parts) / 4)
        for level, each in enumerate(used[:-1], 1):
            self._costs[level][self._of_node[level][each]] = 0

    def _offer(self, level: int, nodes: Integers, wanted: int, is_top: bool = False) -> _Offer:
        unit = self._units[level]
        if level + 1 == self._last:
            pods = np.append(0, np.sort(self._holds[-1][nodes])[::-1].cumsum())
            costs = np.arange(len(pods)) * self._costs[self._last][0]
            lay_out: Callable[[int], Layout] = partial(self._on_nodes, nodes)
        else:
            children = self._of_node[level + 1][nodes]
            order = np.argsort(children, kind="stable")
            parts = np.split(nodes[order], np.flatnonzero(np.diff(children[order])) + 1)
            offers = [self._offer(level + 1, part, wanted) for part in parts]
            pods, costs, lay_out = _combined(offers, self._units[level + 1], wanted)
        if is_top:
            return _Offer(pods, costs, lay_out)
        pods = np.minimum(pods // unit * unit, wanted)
        rises = np.append(True, pods[1:] > pods[:-1])
        costs = costs[rises]
        costs[1:] += self._costs[level][self._of_node[level][nodes[0]]]
        return _Offer(pods[rises], costs, lay_out)

    def _on_nodes(self, nodes: Integers, wanted: int) -> Layout:
        """The fewest nodes, and of those the set whose roomiest has least room."""
        nodes = nodes[np.lexsort((-nodes, -self._holds[-1][nodes]))]
        holds = self._holds[-1][nodes]
        sums = np.append(0, holds.cumsum())
        count, start, chosen, left = int(sums.searchsorted(wanted)), 0, [], wanted
        while count:
            windows = sums[start + count :] - sums[start:-count]
            start += int(np.count_nonzero(windows >= left)) - 1
            run = count if holds[start] == holds[start + count - 1] else 1
            chosen += nodes[start : start + run].tolist()
            start, count, left = start + run, count - run, left - run * int(holds[start])
        layout = []
        for node in sorted(chosen, key=lambda node: (-self._holds[-1][node], node)):
            layout.append((node, taken := min(int(self._holds[-1][node]), wanted)))
            wanted -= taken
        return layout


def _combined(offers: Sequence[_Offer], unit: int, wanted: int) -> _Offer:
    """Each table has the least cost of so many units or more, from the offers up to one."""
    tables = [np.zeros(1, np.int64)]
    for offer in offers:
        tables.append(_with(tables[-1], offer.pods // unit, offer.costs, wanted // unit))

    def lay_out(count: int) -> Layout:
        left, parts = count // unit, []
        for offer, before, after in zip(offers[::-1], tables[-2::-1], tables[::-1], strict=False):
            if left < len(before) and before[left] == after[left]:
                continue
            rests = np.maximum(left - offer.pods // unit, 0)
            costs = np.append(before, _NEVER)[np.minimum(rests, len(before))] + offer.costs
            rest = int(rests[costs.argmin()])
            parts.append(((left - rest) * unit, offer))
            left = rest
        ordered = sorted(parts, key=lambda part: part[0])[::-1]
        return [place for pods, offer in ordered for place in offer.lay_out(pods)]

    steps = np.flatnonzero(np.append(tables[-1][:-1] < tables[-1][1:], True))
    steps = np.append(0, steps) if steps[0] else steps
    return _Offer(steps * unit, tables[-1][steps], lay_out)


def _with(table: Integers, units: Integers, costs: Integers, most: int) -> Integers:
    """The min-plus convolution of a table and an offer."""
    reach = int(units[-1])
    size = min(len(table) + reach, most + 1)
    padded = np.full(reach + size, _NEVER)
    padded[:reach], padded[reach : reach + len(table)] = 0, table
    shifted = as_strided(padded, (reach + 1, size), padded.strides * 2, writeable=False)
    result, step = np.full(size, _NEVER), max(_CELLS_AT_ONCE // size, 1)
    for at in range(0, len(units), step):
        sums = shifted[reach - units[at : at + step]]
        sums += costs[at : at + step, None]
        np.minimum(result, sums.min(axis=0), out=result)
    return result
