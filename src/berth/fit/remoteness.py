"""How far from its CPUs a pod's devices would lie on each node.

Only a proposal can tell, so a node is asked when it is about to be chosen, and its answer is kept
until it changes.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from berth.fit.claims.catalog import claims_of
from berth.fit.columns import Floats, Memo, NodeStamps
from berth.fit.ledger import Chargeable, Draft, Needs, PinsCpus
from berth.fit.table import NodeTable
from berth.model.cpus import Containers
from berth.model.frozen import of_type
from berth.model.pod import Pod


@dataclass(slots=True)
class _Sheet:
    parts: Floats
    as_of: list[int]


class Remoteness:
    """A node's figure is the part of the devices that are on other NUMA nodes; NaN if unknown."""

    def __init__(
        self, table: NodeTable, stamps: Sequence[NodeStamps], version: Callable[[], Hashable]
    ) -> None:
        """`stamps` follow what is taken on each node, and `version` all else that matters."""
        self._table, self._stamps, self._version = table, stamps, version
        self._sheets: Memo[Hashable, _Sheet] = Memo(self._blank, limit=256)

    def known(self, pod: Pod, needs: Needs) -> Floats | None:
        """None if the pod has no CPUs or no devices to bring together."""
        own = tuple([it for it in needs if isinstance(it[0], (PinsCpus, Chargeable))])
        if len(own) < 2 or not any(isinstance(ledger, PinsCpus) for ledger, _ in own):
            return None
        sheet = self._sheets[own, _containers(pod), self._table.version, self._version()]
        for stamps, then in zip(self._stamps, sheet.as_of, strict=True):
            sheet.parts[stamps.since(then)] = np.nan
        sheet.as_of = [each.now for each in self._stamps]
        return sheet.parts

    @staticmethod
    def measure(pod: Pod, needs: Needs, column: int) -> float:
        if not (locality := Draft(column, [], needs).locality(pod)):
            return 0
        parts = (
            it.remoteness(need, pod, column, locality)
            for it, need in needs
            if isinstance(it, Chargeable)
        )
        return max(parts, default=0)

    def _blank(self, _: Hashable) -> _Sheet:
        return _Sheet(np.full(self._table.width, np.nan), [each.now for each in self._stamps])


def _containers(pod: Pod) -> Hashable:
    """Needs leave out which container has which CPUs and uses which claim."""
    containers = of_type(Containers, pod.details)
    return containers and containers.names, *(each.users for each in claims_of(pod))
