"""Stranded cards: those that are free, but for which a node has no CPU or memory left."""

import numpy as np
from numpy.typing import NDArray

from berth.fit.columns import Floats, Integers
from berth.fit.resources import ResourceLedger
from berth.model.resources import CPU, MEMORY

STRANDED = 0.35
THRIFT = 1.15
"""Such a node still gets the smaller pods, so it uses more cards than the mean suggests."""
SOFTNESS = 0.125
"""Pods differ, so cards are stranded gradually."""

Singles = NDArray[np.float32]
"""Single precision is ample for cards, and twice as fast."""
Columns = Integers | slice
_PLENTY = 1e15
"""Cards. The square of much more would overflow a single."""


class StrandedGpus:
    """How many more cards a placement would leave without CPU or memory, on each node."""

    def __init__(self, resources: ResourceLedger, cards: float, cpu: float, memory: float) -> None:
        """The figures are what the pods that want cards have asked for, in all."""
        self._resources = resources
        totals = (CPU, cpu), (MEMORY, memory)
        self._rates = [(name, THRIFT * cards / total) for name, total in totals if total]

    def taken_by(self, cpu: int, memory: int) -> list[float]:
        """By resource, the cards that a pod's requests could have fed."""
        return [min((cpu if name == CPU else memory) * rate, _PLENTY) for name, rate in self._rates]

    def added(self, columns: Columns, free: Singles, taken: Singles) -> Singles:
        """A row for each pod, and a column for each node. It uses up `free`.

        `free` has the nodes' free cards, and `taken` has `taken_by`: in the first row for no pod,
        and then for each. The stranded are a smooth max(free - usable, 0).
        """
        short = None
        for at, (name, rate) in enumerate(self._rates):
            left = self._resources.supplies[name].free[columns].astype(np.float32)
            left *= rate
            fed = left - taken[:, at, None]
            short = fed if short is None else np.minimum(short, fed, out=short)
        if short is None:
            return np.zeros((len(taken) - 1, free.shape[-1]), dtype=np.float32)
        np.subtract(free, np.minimum(short, _PLENTY, out=short), out=short)
        free *= free
        free *= SOFTNESS
        root = short * short
        root += free
        short += np.sqrt(root, out=root)
        added: Singles = (short[1:] - short[0]) * (STRANDED / 2)
        return added


class CpuPodCosts:
    """The cards that pods without any would strand, for the shapes of pod seen lately.

    Such pods are many, and seldom land on a node with cards. So when one of those nodes changes,
    every shape's figure for it is mended in one step, and most pods find theirs ready.
    """

    _MOST = 256

    def __init__(self, stranded: StrandedGpus, nodes: Integers, width: int) -> None:
        """`nodes` are the columns of those with cards."""
        self._stranded, self._nodes = stranded, nodes
        self._rows: dict[tuple[int, int], int] = {}
        self._added = np.zeros((self._MOST, width))
        self._taken = np.zeros((self._MOST + 1, len(stranded.taken_by(0, 0))), dtype=np.float32)

    def mend(self, columns: Integers, free: Integers) -> None:
        count = len(self._rows)
        self._added[:count, columns] = self._stranded.added(
            columns, free[columns].astype(np.float32), self._taken[: count + 1]
        )

    def of(self, cpu: int, memory: int, free: Integers) -> Floats:
        if (row := self._rows.get((cpu, memory))) is None:
            is_full = len(self._rows) == self._MOST
            row = self._rows.pop(next(iter(self._rows))) if is_full else len(self._rows)
            self._rows[cpu, memory] = row
            self._taken[row + 1] = self._stranded.taken_by(cpu, memory)
            nodes, taken = self._nodes, self._taken[[0, row + 1]]
            self._added[row, nodes] = self._stranded.added(
                nodes, free[nodes].astype(np.float32), taken
            )[0]
        added: Floats = self._added[row]
        return added
