"""Why no domain holds a gang that must stay in one, and whose jobs are in the way."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from berth.engine.cluster_state import ClusterState
from berth.engine.placement.bounds import Bounds, held
from berth.fit.columns import Floats, Integers
from berth.fit.gangs import TOPOLOGY, TopologyGroup
from berth.model.pod import Pod
from berth.model.refusal import Refusal, Shortfall
from berth.model.topology import level_word
from berth.model.words import and_more, counted
from berth.policies.preferences import uses_accelerators

_MOST_JOBS_NAMED = 5


class Crowding(NamedTuple):
    """A required topology for which, by counting, there is no room."""

    problem: str
    hint: str
    jobs: dict[str, list[Pod]]
    """By name, those that hold what the nearest domain lacks."""

    @property
    def refusal(self) -> Refusal:
        """It is written to pods, so it names no job."""
        holders = f"; {counted(len(self.jobs), 'job')} hold{'s' * (len(self.jobs) == 1)} the rest"
        return Refusal(TOPOLOGY, self.problem + holders * bool(self.jobs), curable=True)

    @property
    def shortfall(self) -> Shortfall:
        names = ", ".join(list(self.jobs)[:_MOST_JOBS_NAMED])
        more = and_more(len(self.jobs) - _MOST_JOBS_NAMED)
        message = self.refusal.message + f": {names}{more}" * bool(names)
        pods = tuple(pod.full_name for pods in self.jobs.values() for pod in pods)
        return Shortfall(TOPOLOGY, f"the gang {message}", blockers=pods, hint=self.hint)


def crowding(state: ClusterState, bounds: Bounds) -> Crowding | None:
    """None for one pod, whose own reasons say more."""
    return None if bounds.job.is_one_pod else next(_Counts(state, bounds).findings(), None)


class _Counts:
    """The members that each node holds now, and would hold if it were empty."""

    def __init__(self, state: ClusterState, bounds: Bounds) -> None:
        self._state, self._bounds, self._kinds = state, bounds, bounds.job.kinds
        self._now, self._at_best = bounds.copies(), bounds.when_empty()

    def findings(self) -> Iterator[Crowding]:
        """The smallest group first, since a larger one needs room for it."""
        bounds = self._bounds
        groups = (key for key in bounds.colocations if isinstance(key, TopologyGroup))
        for group in sorted(groups, key=lambda key: self._size(bounds.colocations[key][1])):
            if not bounds.domains(group).any():
                yield from self._of_group(group, bounds.colocations[group][1])
        for number in range(len(self._kinds)):
            yield from self._of_slices(number)

    def _size(self, numbers: Sequence[int]) -> int:
        return sum(self._kinds[number].least for number in numbers)

    def _of_group(self, group: TopologyGroup, numbers: list[int]) -> Iterator[Crowding]:
        domains = self._state.cluster.network.domains(group.topology)
        of_node, size = domains.of_node[self._bounds.columns], len(domains.values)
        main = max(numbers, key=lambda number: self._kinds[number].least)
        wanted, word = self._kinds[main].least, level_word(group.topology.key)
        now, at_best = (np.bincount(of_node, it[main], size) for it in (self._now, self._at_best))
        if size == 1 or not at_best[1:].any():
            return
        needs = f"needs {self._members(main, wanted)} in one {word}"
        if not (large := [it for it in range(1, size) if at_best[it] >= wanted]):
            best = min(range(1, size), key=lambda it: (-at_best[it], domains.values[it]))
            largest = f"the largest, {domains.values[best]}, has {at_best[best]:,.0f} when empty"
            yield Crowding(f"{needs}; {largest}", "require a wider level, or fewer pods", {})
            return
        best = min(large, key=lambda it: (-now[it], domains.values[it]))
        name = domains.values[best]
        if now[best] < wanted:
            jobs = self._holders(main, np.flatnonzero(of_node == best), wanted - now[best])
            roomiest = "the roomiest" + " that is large enough" * bool(now[1:].max() > now[best])
            yield Crowding(f"{needs}; {roomiest}, {name}, has {now[best]:,.0f}", "", jobs)
        elif slices := list(self._of_slices(main, of_node, f" in one {word}")):
            yield from slices
        elif others := self._size(numbers) - wanted:
            problem = (
                f"{needs}, beside {counted(others, 'other member')}; no {word} has room for all"
            )
            yield Crowding(problem, "", {})

    def _of_slices(
        self, number: int, domains: Integers | None = None, where: str = ""
    ) -> Iterator[Crowding]:
        kind, columns = self._kinds[number], self._bounds.columns
        levels = [each for each in kind.slices if each.level.required]
        slices = self._bounds.rooms[number].capacity.slices
        domains = np.ones(len(columns), np.int64) if domains is None else domains
        for depth in reversed(range(len(levels))):
            room = held(self._now[number], domains, 2, slices[depth:], columns)[1:].max()
            if room < kind.least:
                level, size = levels[depth]
                each = f"each with {self._members(number, size)} in one {level_word(level.key)}"
                problem = f"needs {counted(kind.least // size, 'slice')}{where}, {each}"
                yield Crowding(
                    f"{problem}; there is room for {room // size:,.0f}",
                    "make the slices smaller",
                    {},
                )
                return

    def _members(self, number: int, wanted: int) -> str:
        is_one_each = self._at_best[number].max(initial=0) <= 1
        return counted(wanted, "node") if is_one_each else f"room for {counted(wanted, 'pod')}"

    def _holders(self, number: int, nodes: Integers, lacking: float) -> dict[str, list[Pod]]:
        """Those on the nodes that gain most for each pod that would have to leave."""
        state, own = self._state, self._kinds[number]
        gains: Floats = self._at_best[number] - self._now[number]
        on_nodes = []
        for node in nodes[gains[nodes] > 0].tolist():
            name = state.cluster.table.node(int(self._bounds.columns[node])).name
            pods = [it.pod for it in state.cache.on(name) if not it.pod.is_node_bound]
            rivals = [pod for pod in pods if own.uses_accelerators and uses_accelerators(pod)]
            if pods:
                on_nodes.append((len(rivals or pods) / gains[node], node, rivals or pods))
        jobs: dict[str, list[Pod]] = {}
        for _, node, pods in sorted(on_nodes):
            for pod in pods if lacking > 0 else ():
                jobs.setdefault(_job_name(pod), []).append(pod)
            lacking -= gains[node]
        return dict(sorted(jobs.items())) if lacking <= 0 else {}


def _job_name(pod: Pod) -> str:
    name = pod.owner.name if pod.owner else pod.membership.gang if pod.membership else pod.name
    return f"{pod.namespace}/{name}"
