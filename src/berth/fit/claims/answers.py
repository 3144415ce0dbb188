"""Each claim shape's answer on each node, kept until that node's devices change."""

from collections.abc import Hashable, Iterator, Mapping
from functools import partial

import numpy as np

from berth.fit.claims import revision, wording
from berth.fit.claims.allocations import Allocations
from berth.fit.claims.device_sets import DeviceSet, DeviceSets
from berth.fit.claims.linking import Linking, best_linked
from berth.fit.claims.matching import ClaimShape, Matching
from berth.fit.claims.problem import Impossible, Problem, Solution
from berth.fit.claims.revision import Far
from berth.fit.claims.search import Search
from berth.fit.columns import Integers, Mask, Memo, widened
from berth.fit.hints import QueueingHint
from berth.fit.solver_jobs import UNDECIDED, Outcome, SolverJob, SolverJobs
from berth.fit.table import NodeTable
from berth.model.cpusets import members, set_of, union
from berth.model.refusal import Refusal

_PASSES = 0


class Allocating(SolverJob, frozen=True):
    """An allocation that is too hard for the quick search."""

    problem: Problem

    def solve(self, effort: int) -> Outcome:
        search = Search(self.problem)
        if (answer := search.solve()) is not None or not effort:
            return Outcome(answer, search.steps)
        from berth.fit.claims import solver

        answer, steps = solver.solve(self.problem, effort)
        return Outcome(answer, search.steps + steps)


class _Sheet:
    """One shape's screening of all nodes."""

    def __init__(self) -> None:
        self.kinds: Integers = np.zeros(0, dtype=np.int16)
        """For each node, the number of its refusal's code and curability."""
        self.as_of = 0
        self.gaps: Integers = np.zeros(0, dtype=np.int64)
        """How far each refused node is from fitting."""
        self.matchings: dict[int, Matching] = {}
        self.models: dict[Hashable, Matching] = {}
        """By the likeness of their device sets."""


class Answers:
    """Tells whether, and how, a claim shape can be allocated on a node."""

    def __init__(
        self, table: NodeTable, allocated: Allocations, solver_jobs: SolverJobs, hint: QueueingHint
    ) -> None:
        self.device_sets = DeviceSets(table, allocated)
        self._table = table
        self._solver_jobs = solver_jobs
        self._hint = hint
        self._sheets: Memo[ClaimShape, _Sheet] = Memo(lambda _: _Sheet(), limit=256)
        self._screened: Memo[Problem, Impossible | None] = Memo(self._screen, limit=8192)
        self._nearest: Memo[tuple[Problem, Solution, Far], Solution] = Memo(self._revise, 8192)
        self._linked: Memo[Linking, Solution] = Memo(self._link, 8192)
        self._kinds: dict[tuple[str, bool], int] = {}

    def matching(self, shape: ClaimShape, column: int) -> Matching:
        sheet, device_set = self._sheets[shape], self.device_sets[column]
        if (found := sheet.matchings.get(column)) and found.device_set is device_set:
            return found
        likeness = device_set if shape.taint_rules else device_set.likeness
        if known := sheet.models.get(likeness) or sheet.models.get(device_set):
            found = known if known.device_set is device_set else known.on(device_set)
        else:
            found = Matching(shape, device_set)
            if len(sheet.models) > 2 * self._table.width:
                sheet.models.clear()
            names_device = any(note.code == "DeviceSelectorError" for note in found.notes)
            sheet.models[device_set if names_device else likeness] = found
        sheet.matchings[column] = found
        return found

    def admits(self, shape: ClaimShape, column: int) -> bool:
        return self._screened[self.matching(shape, column).problem()] is None

    def passing(self, shape: ClaimShape) -> Mask:
        passes: Mask = self._filled(shape).kinds == _PASSES
        return passes

    def refusals(self, shape: ClaimShape) -> Iterator[tuple[Mask, bool]]:
        """For each kind of refusal, the nodes that do not get it, and whether it is curable."""
        kinds = self._filled(shape).kinds
        for (_, curable), number in sorted(self._kinds.items()):
            if np.count_nonzero(refused := kinds == number):
                yield ~refused, curable

    def refusal(self, shape: ClaimShape, nodes: Mask) -> Refusal:
        """That of the node which comes nearest."""
        nearest = self._table.highest(np.where(nodes, -self._filled(shape).gaps, -np.inf))
        return self.verdict(shape, nearest)[0]

    def verdict(self, shape: ClaimShape, column: int) -> tuple[Refusal, int]:
        """A refused node's reason, and how many devices it lacks."""
        refuted, curable = self._refutation(matching := self.matching(shape, column))
        if refuted is None:
            return UNDECIDED, 0
        return wording.refusal(refuted, matching, curable=curable), _gap(refuted)

    def solve(self, matching: Matching) -> Solution | Refusal:
        ask = partial(self._solver_jobs.answer, hint=self._hint)
        answer = ask(Allocating(matching.problem()))
        if isinstance(answer, Solution):
            return answer
        if not isinstance(answer, Impossible):
            return UNDECIDED
        if isinstance(anyway := ask(Allocating(matching.problem(vacant=True))), Impossible):
            return wording.refusal(anyway, matching, curable=False)
        return wording.refusal(answer, matching, curable=True)

    def affordable(
        self, shape: ClaimShape, matching: Matching, solution: Solution, left: Mapping[str, int]
    ) -> Solution | None:
        def solve(problem: Problem) -> object:
            return self._solver_jobs.answer(Allocating(problem), self._hint)

        return revision.affordable(matching.problem(), solution, shape.requests, left, solve)

    def nearest(self, matching: Matching, solution: Solution, far: Far) -> Solution:
        if not revision.count_far(solution, far):
            return solution
        return self._nearest[matching.problem(), solution, far]

    def far_from_claimed_cpus(self, matching: Matching, solution: Solution) -> Far:
        """If it has CPUs: all but one NUMA node that could serve it, or else all but theirs."""
        device_set, requests = matching.device_set, len(solution.picks)
        cpus = union(picked for _, picked in solution.picks) & device_set.cpus
        if not (own := device_set.numa_nodes(cpus)):
            return (0,) * requests
        for number in dict.fromkeys([*own, *device_set.numa_nodes(device_set.cpus)]):
            far = (device_set.outside(1 << number),) * requests
            if not revision.count_far(self.nearest(matching, solution, far), far):
                return far
        return (device_set.outside(set_of(own)),) * requests

    def best_linked(self, matching: Matching, solution: Solution, far: Far, held: int) -> Solution:
        """`held` has the devices of the pod's claims that are allocated already."""
        devices = held | union(picked for _, picked in solution.picks)
        if devices.bit_count() < 2:
            return solution
        locations = matching.device_set.locations
        first, *others = {locations[device] for device in members(devices)}
        if not others and (first.pcie_root or len(set(locations)) == 1):
            return solution
        return self._linked[Linking(matching.problem(), solution, locations, far, held)]

    def _link(self, linking: Linking) -> Solution:
        solution, steps = best_linked(linking)
        self._solver_jobs.steps += steps
        return solution

    def _revise(self, asked: tuple[Problem, Solution, Far]) -> Solution:
        solution, steps = revision.nearest(*asked)
        self._solver_jobs.steps += steps
        return solution

    def _screen(self, problem: Problem) -> Impossible | None:
        search = Search(problem)
        refuted = search.screen()
        self._solver_jobs.steps += search.steps
        return refuted

    def _filled(self, shape: ClaimShape) -> _Sheet:
        sheet, stamps = self._sheets[shape], self.device_sets.stamps
        if sheet.as_of == stamps.now:
            return sheet
        sheet.kinds = widened(sheet.kinds, self._table.width)
        sheet.gaps = widened(sheet.gaps, self._table.width)
        changed: dict[DeviceSet, list[int]] = {}
        for column in stamps.since(sheet.as_of).tolist():
            if self._table.nodes[column]:
                changed.setdefault(self.device_sets[column], []).append(column)
            else:
                sheet.kinds[column] = _PASSES
        for columns in changed.values():
            kind, gap = self._judge(self.matching(shape, columns[0]))
            at = columns if columns[1:] else columns[0]
            sheet.kinds[at], sheet.gaps[at] = kind, gap
        sheet.as_of = stamps.now
        return sheet

    def _judge(self, matching: Matching) -> tuple[int, int]:
        refuted, curable = self._refutation(matching)
        if refuted is None:
            return _PASSES, 0
        kind = wording.code(refuted, matching), curable
        return self._kinds.setdefault(kind, len(self._kinds) + 1), _gap(refuted)

    def _refutation(self, matching: Matching) -> tuple[Impossible | None, bool]:
        """Why it does not fit, if so, and whether that comes of what is held."""
        refuted = self._screened[matching.problem()]
        anyway = refuted and self._screened[matching.problem(vacant=True)]
        return anyway or refuted, anyway is None


def _gap(refuted: Impossible) -> int:
    return min([each.gap for each in refuted.conflicts])
