"""Integer programs, for HiGHS.

HiGHS computes in floating point and errs toward accepting, so every answer must be confirmed.
"""

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from berth.fit.solver_jobs import Outcome, SolverJob
from berth.model.frozen import Value

if TYPE_CHECKING:
    import highspy

NODES_PER_EFFORT = 2_000
SECONDS_PER_EFFORT = 5.0
"""Only a backstop: the node limit is the one that gives the same answer on every machine."""
SMALL = 160
"""Variables. A program of about so many takes milliseconds."""
_QUICK_NODES = 64

Terms = Sequence[tuple[int, int]]
"""Variables and their coefficients."""
Row = tuple[tuple[tuple[int, int], ...], int, bool]
"""Terms, a bound on their sum, and whether the sum must equal it."""


class Program(Value, frozen=True):
    """Whole numbers from 0 to their limits, under linear constraints."""

    limits: tuple[int, ...]
    rows: tuple[Row, ...]

    def load(self, most_nodes: int, seconds: float) -> "highspy.Highs":
        import highspy

        highs = highspy.Highs()  # type: ignore[no-untyped-call]
        highs.setOptionValue("output_flag", False)
        highs.setOptionValue("threads", 1)
        highs.setOptionValue("mip_max_nodes", most_nodes)
        highs.setOptionValue("time_limit", seconds)
        count = len(self.limits)
        highs.addVars(count, np.zeros(count), np.array(self.limits, dtype=np.float64))
        whole = np.full(count, highspy.HighsVarType.kInteger.value, dtype=np.uint8)
        highs.changeColsIntegrality(count, np.arange(count, dtype=np.int32), whole)
        for row in self.rows:
            add_row(highs, *row)
        return highs


class Minimum(Value, frozen=True):
    """The best values that the solver found, and whether they are proved best."""

    values: tuple[int, ...] | None
    """None if the program has no answer."""
    is_least: bool = True
    """False if the effort ran out first."""


class Minimizing(SolverJob, frozen=True):
    """Each objective breaks the ties of those before. Out of effort, the best so far stands."""

    program: Program
    objectives: tuple[tuple[tuple[int, int], ...], ...]

    def solve(self, effort: int) -> Outcome:
        import highspy

        if not effort and len(self.program.limits) > 2 * SMALL:
            return Outcome(None, 0)
        if not self.program.limits:
            holds = all(
                bound == 0 if exact else bound >= 0 for _, bound, exact in self.program.rows
            )
            return Outcome(Minimum(() if holds else None), 0)
        nodes = NODES_PER_EFFORT * effort or _QUICK_NODES
        highs = self.program.load(nodes, SECONDS_PER_EFFORT * max(effort, 1))
        highs.setOptionValue("mip_rel_gap", 0.0)
        highs.setOptionValue("mip_heuristic_run_feasibility_jump", False)
        steps, best = 0, None
        for terms in [each for each in self.objectives if each] or [()]:
            factor = math.gcd(*(weight for _, weight in terms)) or 1
            for variable, weight in terms:
                highs.changeColCost(variable, weight / factor)
            highs.run()
            steps += 1 + max(highs.getInfo().mip_node_count, 0)
            if best is None and highs.getModelStatus() == highspy.HighsModelStatus.kInfeasible:
                return Outcome(Minimum(None), steps)
            if not highs.getSolution().value_valid:
                return Outcome(best and Minimum(best.values, is_least=False), steps)
            is_least = highs.getModelStatus() == highspy.HighsModelStatus.kOptimal
            best = Minimum(values := tuple(values_of(highs)), is_least)
            if not is_least:
                break
            add_row(highs, terms, sum(values[variable] * weight for variable, weight in terms))
            for variable, _ in terms:
                highs.changeColCost(variable, 0)
        return Outcome(best, steps)


class ProgramBuilder:
    """Collects the variables and the rows of a program."""

    def __init__(self) -> None:
        self.limits: list[int] = []
        self._rows: list[Row] = []

    def variable(self, limit: int = 1) -> int:
        self.limits.append(limit)
        return len(self.limits) - 1

    def at_most(self, terms: Terms, bound: int) -> None:
        self._rows.append((_merged(terms), bound, False))

    def exactly(self, terms: Terms, bound: int) -> None:
        self._rows.append((_merged(terms), bound, True))

    def build(self) -> Program:
        return Program(tuple(self.limits), tuple(self._rows))


def _merged(terms: Terms) -> tuple[tuple[int, int], ...]:
    """HiGHS drops a row that names a variable twice."""
    weights: dict[int, int] = {}
    for variable, weight in terms:
        weights[variable] = weights.get(variable, 0) + weight
    return tuple(weights.items())


def add_row(highs: "highspy.Highs", terms: Terms, bound: int, exact: bool = False) -> None:
    # Amounts of memory are huge, but usually have a huge common factor.
    factor = math.gcd(*(weight for _, weight in terms), bound if exact else 0) or 1
    scale = max(1, max((abs(weight) for _, weight in terms), default=0) // factor >> 20)
    upper = bound // factor / scale
    highs.addRow(
        upper if exact else -math.inf,
        upper,
        len(terms),
        np.array([variable for variable, _ in terms], dtype=np.int32),
        np.array([weight // factor / scale for _, weight in terms]),
    )


def values_of(highs: "highspy.Highs") -> list[int]:
    return [round(value) for value in highs.getSolution().col_value]


def ones(variables: Iterable[int]) -> list[tuple[int, int]]:
    return [(variable, 1) for variable in variables]
