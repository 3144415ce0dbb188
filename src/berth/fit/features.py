"""Features that a pod's spec needs of its kubelet, and that nodes declare from Kubernetes 1.35."""

from collections.abc import Iterable

import numpy as np

from berth.fit.columns import Mask, Memo
from berth.fit.hints import QueueingHints
from berth.fit.ledger import Filter, NodeChange
from berth.fit.predicates import Miss, Predicate
from berth.fit.table import NodeTable
from berth.model.frozen import of_type
from berth.model.node import DeclaredFeatures, Node
from berth.model.pod import Pod
from berth.model.refusal import Refusal

Features = tuple[str, ...]


class FeatureFilter(Filter[Features]):
    """Passes the nodes that list every needed feature in `status.declaredFeatures`."""

    def __init__(self, table: NodeTable) -> None:
        self._table = table
        self._declaring: Memo[str, Mask] = Memo(
            lambda name: np.array([name in _declared(node) for node in table.nodes], np.bool_)
        )

    def need(self, pod: Pod) -> Features | None:
        return pod.demand.features or None

    def predicates(self, need: Features) -> Iterable[Predicate]:
        return map(self._predicate, need)

    def observe(self, change: NodeChange) -> QueueingHints:
        _, old, new = change
        if old and new and _declared(old) == _declared(new):
            return ()
        self._declaring.clear()
        return [self] if old and new else ()

    def _predicate(self, name: str) -> Predicate:
        return Predicate(
            passes=self._declaring[name],
            hints=(self,),
            seldom_changes=True,
            refusal=lambda _: Refusal("NodeDeclaredFeatures", f"needs a kubelet with {name}"),
            miss=lambda _: Miss(
                f"does not declare the feature {name}", f"turn on {name} in its kubelet"
            ),
        )


def _declared(node: Node | None) -> Features:
    found = of_type(DeclaredFeatures, node.details) if node else None
    return found.names if found else ()
