"""The solver's program with victims in it: the rules that they obey, and their cost."""

from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from berth.engine.placement.bounds import Bounds
from berth.engine.placement.solver import Model
from berth.engine.preemption.units import Losses, Units
from berth.fit.columns import Floats, Mask
from berth.fit.program import SMALL, Terms, ones


class VictimModel(Model):
    """A job's program, with a variable for each unit that could be evicted."""

    def __init__(self, bounds: Bounds, units: Units, usable: Mask) -> None:
        super().__init__(bounds, np.where(usable[units.unit_of], units.unit_of, -1))
        self._units = units
        self._uids: dict[int, frozenset[str]] = {}
        """By variable. An answer may come back after the units have been numbered anew."""
        self.is_small = self.size <= SMALL

    def build_without(self, rejected: Iterable[frozenset[str]], in_slices: bool) -> None:
        """`rejected` has the sets of victims that a trial has refuted."""
        self.build(in_slices)
        units, job = self._units, self._bounds.job
        self._uids = {variable: units.uids(unit) for unit, variable in self.units.items()}
        self._add_allowances()
        # Which members are spares may decide what the job is allowed to evict.
        is_monotone = all(each.monotone for each in job.capacities) and not job.selection.spares
        for victims in rejected:
            self._exclude(victims, and_subsets=is_monotone)
        self.objectives = [self._highest(units.worth), self._total(units.size.astype(np.float64))]
        if self.is_small:
            self.objectives += map(self._total, units.sizes)
            self.objectives.append(self._highest(-units.born))

    def victims(self, values: Sequence[int]) -> list[frozenset[str]]:
        """The UIDs of each unit that leaves."""
        return [uids for variable, uids in self._uids.items() if values[variable]]

    def _add_allowances(self) -> None:
        spending: dict[Hashable, list[tuple[int, int]]] = {}
        for unit, variable in self.units.items():
            if (spends := self._units.spends(unit)) is None:
                self.program.limits[variable] = 0
            for key, amount in (spends or {}).items():
                spending.setdefault(key, []).append((variable, amount))
        for key, terms in spending.items():
            self.program.at_most(terms, self._units.allowed[key])
        for surplus, losses in self._units.in_turn(self.units):
            self._add_floor({name: spare for name, spare in surplus.items() if spare > 0}, losses)

    def _add_floor(self, above: dict[str, int], losses: Losses) -> None:
        """Before the last victim goes, its queue is still above the floor in some resource."""
        program, waived = self.program, []
        for name, spare in above.items():
            taken = [(self.units[unit], lost.get(name, 0)) for unit, lost in losses.items()]
            if (excess := sum(amount for _, amount in taken) - spare + 1) <= 0:
                return
            is_last = {amount: program.variable() for amount in sorted({n for _, n in taken if n})}
            for amount, last in is_last.items():
                program.at_most([(last, 1), *((it, -1) for it, n in taken if n == amount)], 0)
            program.at_most(ones(is_last.values()), 1)
            waived.append(program.variable())
            spared = ((last, -amount) for amount, last in is_last.items())
            program.at_most([*taken, *spared, (waived[-1], -excess)], spare - 1)
        if waived:
            program.at_most(ones(waived), len(waived) - 1)

    def _exclude(self, victims: frozenset[str], and_subsets: bool) -> None:
        """Some other pod must go or, unless subsets fail too, one of these must stay."""
        inside = [(it, len(uids)) for it, uids in self._uids.items() if uids <= victims]
        outside = [it for it, uids in self._uids.items() if not uids <= victims]
        if and_subsets:
            self.program.at_most([(variable, -1) for variable in outside], -1)
        else:
            others = [(variable, -len(victims) - 1) for variable in outside]
            self.program.at_most([*inside, *others], len(victims) - 1)

    def _total(self, values: Floats) -> Terms:
        return [(it, int(values[unit])) for unit, it in self.units.items() if values[unit]]

    def _highest(self, values: Floats) -> Terms:
        ranks = np.unique(values[list(self.units)], return_inverse=True)[1].tolist()
        if not any(ranks):
            return []
        top = self.program.variable(max(ranks))
        for variable, rank in zip(self.units.values(), ranks, strict=True):
            self.program.at_most([(variable, rank), (top, -1)], 0)
        return [(top, 1)]
