"""Placing a gang on the fewest switches, with consecutive ranks side by side."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from berth.engine.cache import Assignment
from berth.engine.cluster_state import ClusterState
from berth.engine.placement.bounds import Bounds
from berth.engine.placement.job import MemberKind, in_rank_order
from berth.engine.placement.spans import Layout, Spans
from berth.engine.trial import Trial
from berth.fit.columns import Integers, Mask
from berth.fit.gangs import Groups, required
from berth.fit.network import Tree
from berth.fit.room import Room
from berth.model.pod import Pod
from berth.model.topology import TopologyConstraint
from berth.policies.preferences import best_liked

_MOST_COUNTED = 1024
"""Copies on one node."""
_MOST_LAYOUTS = 8
_MOST_PLACEMENTS = 2500
_DOMAINS_OF_A_LEVEL = 4
_NEARLY_ALL = 0.9


@dataclass(slots=True)
class _Batch:
    """Kinds that are counted as one: a node that holds so many of each holds any mix of them."""

    kinds: list[MemberKind]

    @property
    def groups(self) -> Groups:
        return self.kinds[0].groups


class Tightest:
    """It is exact for like pods whose ledgers count exactly. Its failure proves nothing."""

    def __init__(self, state: ClusterState, bounds: Bounds, tree: Tree, trial: Trial) -> None:
        self._state, self._bounds, self._job = state, bounds, bounds.job
        self._tree, self._trial = tree, trial
        self._placed: list[Assignment] = []
        self._left = max(_MOST_PLACEMENTS, 3 * self._job.size)
        self._ceilings: dict[MemberKind, dict[int, int]] = {}
        """By column, what a trial has found a node to hold, where it was counted for more."""

    def place(self) -> list[Assignment] | None:
        batches = self._batches()
        for nodes in best_liked(self._state.cluster, batches[0].kinds[0].pods[0], self._job.nodes):
            if self._place(batches, nodes):
                return list(self._placed)
        return None

    def _batches(self) -> list[_Batch]:
        """The largest first, since the others can fill the gaps that it leaves."""
        kinds = [kind for kind in self._job.kinds if kind.chosen]
        kinds.sort(key=lambda kind: (not kind.uses_accelerators, -len(kind.pods)))
        batches: dict[object, list[_Batch]] = {}
        for kind in kinds:
            alike = batches.setdefault((kind.groups, kind.slices, kind.uses_accelerators), [])
            if batch := next((it for it in alike if self._matches(it.kinds[0], kind)), None):
                batch.kinds.append(kind)
            else:
                alike.append(_Batch([kind]))
        return [batch for alike in batches.values() for batch in alike]

    def _matches(self, main: MemberKind, other: MemberKind) -> bool:
        own, others = (self._room(kind, self._bounds.columns) for kind in (main, other))
        return not main.slices and np.minimum(own, others).sum() >= _NEARLY_ALL * max(
            own.sum(), others.sum()
        )

    def _place(self, batches: list[_Batch], only: Mask) -> bool:
        if len(batches) == 1:
            return self._fill(batches[0], only)
        shared, parts = _split(batches)
        for nodes in self._domains(batches, shared, only):
            mark = self._trial.mark()
            if all(self._place(part, nodes) for part in parts):
                return True
            self._trial.roll_back(mark)
        return False

    def _domains(self, batches: list[_Batch], shared: Groups, only: Mask) -> Iterator[Mask]:
        """Those that may hold all these: the narrowest level first, and there the tightest."""
        bounds, width = self._bounds, len(only)
        kinds = [kind for batch in batches for kind in batch.kinds]
        columns = bounds.columns[only[bounds.columns]]
        room, used = self._room(kinds[0], columns), self._used(kinds[0].pods[0])
        levels = [
            np.zeros(width, np.int64),
            *(it.of_node for it in self._tree.levels),
            np.arange(width),
        ]
        widest = max((self._level(it.topology) for it in required(shared)), default=0)
        for at in reversed(range(widest, len(levels))):
            of_node, hopeful = levels[at], bounds.hopeful(kinds, levels[at])
            free = np.bincount(of_node[columns], room, len(hopeful))
            domains, first = np.unique(of_node[columns], return_index=True)
            keep = hopeful[domains] & (free[domains] >= kinds[0].chosen)
            domains, first = domains[keep], first[keep]
            apart = [~each[columns[first]] for each in reversed(used[:at])]
            for domain in domains[np.lexsort((first, free[domains], *apart))][:_DOMAINS_OF_A_LEVEL]:
                yield only & (of_node == domain)

    def _fill(self, batch: _Batch, only: Mask) -> bool:
        """A node that takes fewer than it was counted for is counted anew."""
        pods = in_rank_order(pod for kind in batch.kinds for pod in kind.pods[: kind.chosen])
        by_name = self._bounds.columns
        for _ in range(_MOST_LAYOUTS):
            columns = by_name[only[by_name]]
            room = np.minimum.reduce([self._room(kind, columns) for kind in batch.kinds])
            columns, room = columns[room > 0], room[room > 0]
            if self._left <= 0 or not (layout := self._layout(batch, pods, columns, room)):
                return False
            mark = self._trial.mark()
            if self._follow(batch, pods, [(int(columns[node]), count) for node, count in layout]):
                return True
            self._trial.roll_back(mark)
        return False

    def _layout(
        self, batch: _Batch, pods: Sequence[Pod], columns: Integers, room: Integers
    ) -> Layout | None:
        """It leaves room for the spares, where there is any. Preferred slices are kept, or none."""
        if room.sum() < len(pods):
            return None
        gangs, slices = self._state.cluster.gangs, batch.kinds[0].slices
        unsettled = (it for it in required(batch.groups) if gangs.home(it) is None)
        within = max((self._level(group.topology) for group in unsettled), default=0)
        levels = [level.of_node[columns] for level in self._tree.levels]
        used = [each[columns] for each in self._used(pods[0])]
        everyone = sum(len(kind.pods) for kind in batch.kinds)
        for kept in dict.fromkeys((slices, tuple(it for it in slices if it.level.required))):
            spans = Spans(room, levels, {self._level(it.level): it.size for it in reversed(kept)})
            if (wanted := min(spans.most_in_one(within), everyone)) >= len(pods):
                return spans.fewest(wanted, used, within)
        return None

    def _follow(self, batch: _Batch, pods: Sequence[Pod], layout: Layout) -> bool:
        waiting, is_whole = iter(pods), True
        for column, count in layout:
            for taken, pod in enumerate(islice(waiting, count)):
                self._left -= 1
                if (assignment := self._state.search(pod).on(column)) is None:
                    self._ceilings.setdefault(self._job.kind_of[pod.uid], {})[column] = taken
                    is_whole = False
                    break
                self._trial.take(assignment)
                self._placed.append(assignment)
                self._trial.on_rollback(self._placed.pop)
            if not is_whole and batch.kinds[0].slices:  # The pods that follow are out of step.
                break
        return is_whole

    def _room(self, kind: MemberKind, columns: Integers) -> Integers:
        """As the cache is now, and not only up to the job's size."""
        job, reservations = self._job, self._state.reservations
        capacity = job.capacity_now(kind) if self._placed else job.capacities[job.kinds.index(kind)]
        kept = reservations.kept_from(kind.standing) if reservations.guards_any else {}
        room = Room(capacity, columns, _MOST_COUNTED, kept).copies().astype(np.int64)
        if ceilings := self._ceilings.get(kind):
            most = np.full(len(capacity.nodes), _MOST_COUNTED)
            most[list(ceilings)] = list(ceilings.values())
            room = np.minimum(room, most[columns])
        return room

    def _used(self, pod: Pod) -> list[Mask]:
        return self._state.cluster.gangs.spanned(pod, self._tree)

    def _level(self, constraint: TopologyConstraint) -> int:
        """Counted from 1, with the nodes last."""
        return self._state.cluster.network.depth(self._tree, constraint)


def _split(batches: list[_Batch]) -> tuple[Groups, list[list[_Batch]]]:
    """The groups that all are in, and the batches by the group that follows those."""
    depth, first = 0, batches[0].groups
    while depth < len(first) and all(
        it.groups[: depth + 1] == first[: depth + 1] for it in batches
    ):
        depth += 1
    parts: dict[object, list[_Batch]] = {}
    for at, batch in enumerate(batches):
        parts.setdefault(batch.groups[depth : depth + 1] or at, []).append(batch)
    return first[:depth], list(parts.values())
