"""Maximum flow from demands to bins, on graphs so small that a library's set-up would dominate."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple


class Bottleneck(NamedTuple):
    """Demands that together want more than their bins supply."""

    demands: list[int]
    """Together they need more than the bins within their reach can give."""
    supplied: int


def bottleneck(
    needs: Sequence[int], edges: Sequence[dict[int, int]], sizes: Sequence[int]
) -> Bottleneck | None:
    """`edges[demand][bin]` is the most that the demand may take from that bin."""
    spare = list(sizes)
    flows = [dict.fromkeys(each, 0) for each in edges]
    for start, need in enumerate(needs):
        while need:
            end, bin_parents, demand_parents = _path(start, edges, flows, spare)
            if end is None:
                reached = sorted(demand_parents)
                return Bottleneck(reached, sum(needs[each] for each in reached) - need)
            forward, backward = [(bin_parents[end], end)], []
            while (demand := forward[-1][0]) != start:
                backward.append((demand, bin_ := demand_parents[demand]))
                forward.append((bin_parents[bin_], bin_))
            amount = min(
                need,
                spare[end],
                *(edges[demand][bin_] - flows[demand][bin_] for demand, bin_ in forward),
                *(flows[demand][bin_] for demand, bin_ in backward),
            )
            for demand, bin_ in forward:
                flows[demand][bin_] += amount
            for demand, bin_ in backward:
                flows[demand][bin_] -= amount
            spare[end] -= amount
            need -= amount
    return None


def _path(
    start: int, edges: Sequence[dict[int, int]], flows: list[dict[int, int]], spare: list[int]
) -> tuple[int | None, dict[int, int], dict[int, int]]:
    """The nearest bin with room, if any, and how each bin and demand was reached."""
    bin_parents: dict[int, int] = {}
    demand_parents = {start: -1}
    queue = deque([start])
    while queue:
        demand = queue.popleft()
        full = []
        for bin_, limit in edges[demand].items():
            if bin_ not in bin_parents and flows[demand][bin_] < limit:
                bin_parents[bin_] = demand
                if spare[bin_]:
                    return bin_, bin_parents, demand_parents
                full.append(bin_)
        for other in range(start + 1):
            if other not in demand_parents:
                shared = next((bin_ for bin_ in full if flows[other].get(bin_)), None)
                if shared is not None:
                    demand_parents[other] = shared
                    queue.append(other)
    return None, bin_parents, demand_parents
