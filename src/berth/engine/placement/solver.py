"""A job's bounds as an integer program: which nodes its members take, and which pods must go.

It knows only what the ledgers count. So if it has no answer there is none, and an answer is a hint.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

import numpy as np

from berth.engine.placement.bounds import Bounds
from berth.engine.progress import Progress
from berth.fit.columns import Floats, Integers, Mask
from berth.fit.program import Minimizing, Minimum, ProgramBuilder, Terms, ones
from berth.fit.room import Room
from berth.fit.solver_jobs import SolverJobs

MOST_VARIABLES = 40_000
MOST_VARIABLES_IN_A_SLICE = 4_000
"""A program is written while other pods wait, though the driver solves it."""


@dataclass(slots=True)
class _Row:
    """One limit on one device, node or domain."""

    free: float = -math.inf
    takes: list[tuple[int, int]] = field(default_factory=list)
    freed: dict[int, int] = field(default_factory=dict)


class Model:
    """Builds the integer program for one job, and reads a layout from its answer."""

    def __init__(self, bounds: Bounds, unit_of: Integers | None = None) -> None:
        """Holders leave in units. `unit_of` gives each one's, or -1 if it must stay."""
        self.program = ProgramBuilder()
        self._bounds, self._unit_of = bounds, unit_of
        self._gone = None if unit_of is None else unit_of >= 0
        self._rows: dict[Hashable, _Row] = defaultdict(_Row)
        self._copies = bounds.copies(self._gone)
        self.members: list[dict[int, int]] = []
        """For each kind, the variable that counts it on each node."""
        self.units: dict[int, int] = {}
        """The variable that says whether each leaves."""
        for key, (colocation, numbers) in bounds.colocations.items():
            hopeful = bounds.domains(key, self._gone)[colocation.domains[bounds.columns]]
            for number in numbers:
                self._copies[number] = self._copies[number] * hopeful
        self._solver_job: Minimizing | None = None
        self.is_whole = True
        """False if it leaves out nodes, so that it proves nothing."""
        self.objectives: list[Terms] = []

    @property
    def size(self) -> int:
        """About how many variables it will have."""
        hopeful = np.sum(self._copies, axis=0) > 0
        devices = (sum(block.devices for block in room.blocks) for room in self._bounds.rooms)
        size = sum(
            np.count_nonzero(each) * n for each, n in zip(self._copies, devices, strict=True)
        )
        return int(size + np.count_nonzero(self._near(hopeful)) + len(self._elsewhere()))

    def build(self, in_slices: bool) -> None:
        bounds, most = self._bounds, MOST_VARIABLES_IN_A_SLICE if in_slices else MOST_VARIABLES
        if (size := self.size) > most:
            self._keep_roomiest(most / size)
        near = np.flatnonzero(self._near(np.sum(self._copies, axis=0) > 0)).tolist()
        on_node: dict[int, list[int]] = defaultdict(list)
        for holder in near:
            on_node[int(bounds.rooms[0].node_of[holder])].append(holder)
            self._leaves(holder)
        for room, copies in zip(bounds.rooms, self._copies, strict=True):
            nodes = np.flatnonzero(copies).tolist()
            self.members.append({node: self.program.variable(int(copies[node])) for node in nodes})
            at_best = room.free_without(self._gone)
            for node, variable in self.members[-1].items():
                self._add_limits(room, node, variable, at_best[:, node], on_node[node])
        self._add_shared_limits()
        for row in self._rows.values():
            self._add_row(row)
        self._add_counts()
        self._add_colocations()
        self._add_slices()

    def solve(
        self, solver_jobs: SolverJobs, progress: Progress, may_wait: bool = True
    ) -> Minimum | None:
        """None if the effort did not suffice, or the driver has yet to answer."""
        self._solver_job = Minimizing(self.program.build(), tuple(map(tuple, self.objectives)))
        if (answer := solver_jobs.quick_answer(self._solver_job)) or not (
            may_wait and progress.may_wait
        ):
            assert isinstance(answer, Minimum | None)
            return answer
        progress.solves += not solver_jobs.deferring
        return self.answer(solver_jobs, progress)

    def answer(self, solver_jobs: SolverJobs, progress: Progress) -> Minimum | None:
        """Also what the driver has made of it since an earlier cycle."""
        assert self._solver_job is not None
        answer = solver_jobs.optional_answer(self._solver_job)
        progress.awaits_solver |= answer is None and solver_jobs.is_pending(self._solver_job)
        assert isinstance(answer, Minimum | None)
        return answer

    def layout(self, values: Sequence[int]) -> list[dict[int, int]]:
        """For each kind, how many go on each column. The columns of a slice are neighbours."""
        columns, layout = self._bounds.columns, []
        for room, each in zip(self._bounds.rooms, self.members, strict=True):
            counts = {int(columns[node]): values[it] for node, it in each.items() if values[it]}
            paths = {at: [it.domains[at] for it in room.capacity.slices] for at in counts}
            layout.append({at: counts[at] for at in sorted(counts, key=paths.__getitem__)})
        return layout

    def _keep_roomiest(self, part: float) -> None:
        """For each kind, that part of its nodes. Ties keep neighbours, which may share a domain."""
        self.is_whole = False
        for copies in self._copies:
            order = np.argsort(-copies, kind="stable")
            copies[order[math.ceil(np.count_nonzero(copies) * part) :]] = 0

    def _near(self, hopeful: Mask) -> Mask:
        """The holders that may leave one of these nodes."""
        node_of = self._bounds.rooms[0].node_of
        if self._gone is None:
            return np.zeros(0, dtype=np.bool_)
        near: Mask = self._gone & np.append(hopeful, False)[node_of]
        return near

    def _elsewhere(self) -> Integers:
        """The holders that free a shared limit of which there may be too little."""
        bounds, frees = self._bounds, np.zeros(0 if self._gone is None else len(self._gone))
        for limit in bounds.job.scarce.values():
            if bounds.holders and limit.held:
                frees += bounds.holders.held(limit)[0] * self._gone
        return np.flatnonzero(frees)

    def _leaves(self, holder: int) -> int:
        assert self._unit_of is not None
        if (unit := int(self._unit_of[holder])) not in self.units:
            self.units[unit] = self.program.variable()
        return self.units[unit]

    def _freed(self, holders: Sequence[int], held: Floats) -> dict[int, int]:
        freed: dict[int, int] = defaultdict(int)
        for holder, amount in zip(holders, held.tolist(), strict=True):
            if amount:
                freed[self._leaves(holder)] += int(amount)
        return freed

    def _add_limits(
        self, room: Room, node: int, members: int, at_best: Floats, holders: list[int]
    ) -> None:
        amounts = room.amounts[:, node if room.amounts.shape[1] > 1 else 0]
        for rows, keys, devices, needed, waived in room.blocks:
            if waived is not None and waived[node]:
                continue
            slots = {0: members}
            if devices > 1 or needed > 1:
                fits = (at_best[rows] >= amounts[rows]).reshape(len(keys), devices).all(axis=0)
                most = self.program.limits[members]
                slots = {at: self.program.variable(most) for at in np.flatnonzero(fits).tolist()}
                self.program.exactly([*ones(slots.values()), (members, -needed)], 0)
                for slot in slots.values() if needed > 1 else ():
                    self.program.at_most([(slot, 1), (members, -1)], 0)
            for number, key in enumerate(keys):
                for device, slot in slots.items():
                    at, row = rows.start + number * devices + device, self._rows[node, key, device]
                    row.free = max(row.free, room.free[at, node])
                    row.takes.append((slot, int(amounts[at])))
                    row.freed = row.freed or self._freed(holders, room.held[at, holders])

    def _add_shared_limits(self) -> None:
        bounds = self._bounds
        for holder in self._elsewhere().tolist():
            self._leaves(holder)
        holders = np.zeros(0, dtype=np.int64)
        if self._unit_of is not None:
            holders = np.flatnonzero(np.isin(self._unit_of, list(self.units)))
        for key, takers in bounds.sharing.items():
            limit = takers[0][1]
            free = bounds.shared_free(limit._replace(held=None), self._copies, None)
            for number, each in takers:
                for node, variable in self.members[number].items():
                    domain = 0 if limit.domains is None else limit.domains[bounds.columns[node]]
                    self._rows[key, domain].free = free[domain]
                    self._rows[key, domain].takes.append((variable, int(each.amount)))
            for domain in range(len(free)) if bounds.holders and limit.held else ():
                if bounds.holders and (row := self._rows.get((key, domain))):
                    there = holders
                    if limit.domains is not None:
                        there = holders[limit.domains[bounds.holders.column[holders]] == domain]
                    row.freed = self._freed(there.tolist(), bounds.holders.held(limit)[0, there])

    def _add_row(self, row: _Row) -> None:
        program, takes = self.program, row.takes
        if sum(program.limits[variable] * amount for variable, amount in takes) <= row.free:
            return
        terms = [*takes, *((variable, -amount) for variable, amount in row.freed.items())]
        if row.free < 0:  # That binds only if something is taken here.
            used = program.variable()
            terms.append((used, -int(row.free)))
            for variable, _ in takes:
                program.at_most([(variable, 1), (used, -program.limits[variable])], 0)
        program.at_most(terms, max(int(row.free), 0))

    def _add_counts(self) -> None:
        job = self._bounds.job
        for kind, members in zip(job.kinds, self.members, strict=True):
            self.program.at_most(ones(members.values()), len(kind.pods))
        for role, minimum in job.minima.items():
            own = (
                each
                for kind, each in zip(job.kinds, self.members, strict=True)
                if kind.role == role
            )
            self.program.at_most([(it, -1) for each in own for it in each.values()], -minimum)
        self.program.exactly(ones(it for each in self.members for it in each.values()), job.size)

    def _add_colocations(self) -> None:
        bounds = self._bounds
        for (_, domains), numbers in bounds.colocations.values():
            chosen: dict[int, int] = defaultdict(self.program.variable)
            for number in numbers:
                within: dict[int, list[int]] = defaultdict(list)
                for node, variable in self.members[number].items():
                    within[int(domains[bounds.columns[node]])].append(variable)
                for domain, variables in within.items():
                    most = len(bounds.job.kinds[number].pods)
                    self.program.at_most([*ones(variables), (chosen[domain], -most)], 0)
            self.program.at_most(ones(chosen.values()), 1)

    def _add_slices(self) -> None:
        bounds = self._bounds
        for room, members in zip(bounds.rooms, self.members, strict=True):
            slices = room.capacity.slices
            for depth, (_, size) in enumerate(slices, 1):
                within: dict[Hashable, list[int]] = defaultdict(list)
                for node, variable in members.items():
                    path = (int(it.domains[bounds.columns[node]]) for it in slices[:depth])
                    within[tuple(path)].append(variable)
                for variables in within.values():
                    whole = self.program.variable(bounds.job.size // size)
                    self.program.exactly([*ones(variables), (whole, -size)], 0)
