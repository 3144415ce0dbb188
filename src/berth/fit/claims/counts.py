"""How many whole devices of a class each node has, and has free. Policies read it."""

import numpy as np

from berth.fit.claims.answers import Answers
from berth.fit.claims.matching import ClaimShape
from berth.fit.claims.partial import Partial
from berth.fit.claims.problem import Problem
from berth.fit.columns import Integers, Memo, widened
from berth.fit.table import NodeTable


class DeviceCounts:
    """Whole devices by class, as columns."""

    def __init__(self, table: NodeTable, answers: Answers, any_one: ClaimShape) -> None:
        """`any_one` asks for one device of the class."""
        self.stamps = answers.device_sets.stamps
        self._table, self._answers, self._shape = table, answers, any_one
        self._idle: Memo[Problem, int] = Memo(_idle)
        self._offered: Integers = np.zeros(0, dtype=np.int64)
        self._free: Integers = np.zeros(0, dtype=np.int64)
        self._as_of = 0

    @property
    def offered(self) -> Integers:
        self._refresh()
        return self._offered

    @property
    def free(self) -> Integers:
        self._refresh()
        return self._free

    def _refresh(self) -> None:
        if self._as_of == self.stamps.now:
            return
        self._offered = widened(self._offered, self._table.width)
        self._free = widened(self._free, self._table.width)
        for column in self.stamps.since(self._as_of).tolist():
            self._offered[column] = self._free[column] = 0
            if self._table.nodes[column]:
                matching = self._answers.matching(self._shape, column)
                self._offered[column] = self._idle[matching.problem(vacant=True)]
                self._free[column] = self._idle[matching.problem()]
        self._as_of = self.stamps.now


def _idle(problem: Problem) -> int:
    [want] = Partial.start(problem, problem.ask.requests[0]).wants
    return (want.open & ~problem.supply.in_use).bit_count()
