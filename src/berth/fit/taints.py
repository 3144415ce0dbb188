"""Taints and cordons."""

from collections.abc import Iterable
from functools import cached_property, partial

import numpy as np

from berth.fit import edits
from berth.fit.columns import Floats, Mask, Memo
from berth.fit.hints import QueueingHints
from berth.fit.ledger import Filter, NodeChange
from berth.fit.predicates import Edit, Miss, Predicate
from berth.fit.table import NodeTable
from berth.model.demand import Toleration
from berth.model.node import CORDON, Taint
from berth.model.pod import Pod
from berth.model.refusal import Refusal
from berth.model.words import and_more

Tolerations = tuple[Toleration, ...]

_MOST_TAINTS_NAMED = 3
_HINTS = (object(),)
"""A taint or a cordon was lifted."""


def _tolerates(tolerations: Tolerations, taint: Taint) -> bool:
    return any(toleration.tolerates(taint) for toleration in tolerations)


class TaintFilter(Filter[Tolerations]):
    """Passes the nodes whose taints and cordon a pod tolerates."""

    def __init__(self, table: NodeTable) -> None:
        self._table = table
        self._allowed: Memo[Tolerations, Mask] = Memo(self._allow)
        self.tolerated: Memo[Tolerations, Mask] = Memo(self._tolerate)
        """Nodes without a hard taint that is not tolerated, be they cordoned or not."""
        self.discouragement: Memo[Tolerations, Floats | None] = Memo(self._discourage, limit=256)
        """How many untolerated `PreferNoSchedule` taints each node has; None if none has any."""

    def need(self, pod: Pod) -> Tolerations:
        return pod.demand.tolerations

    def admits(self, need: Tolerations, column: int) -> bool:
        return self._allowed[need].item(column)

    def screen(self, need: Tolerations, nodes: Mask) -> None:
        nodes &= self._allowed[need]

    def predicates(self, need: Tolerations) -> Iterable[Predicate]:
        uncordoned = self._uncordoned(need)
        yield Predicate(
            passes=uncordoned,
            hints=_HINTS,
            seldom_changes=True,
            refusal=lambda _: Refusal("NodeUnschedulable", "cordoned"),
            miss=lambda _: Miss("is cordoned"),
        )
        # Uncordoning also lifts the cordon's own taint, so that is not a second fault.
        passes = self.tolerated[need].copy()
        for column in np.flatnonzero(~passes & ~uncordoned).tolist():
            passes[column] = self._barring(need, column) == [CORDON]
        yield Predicate(
            passes=passes,
            hints=_HINTS,
            seldom_changes=True,
            refusal=partial(self._refusal, need),
            miss=partial(self._miss, need),
        )

    def observe(self, change: NodeChange) -> QueueingHints:
        _, old, new = change
        if old and new and (old.taints, old.cordoned) == (new.taints, new.cordoned):
            return ()
        self.__dict__.pop("_bearers", None)
        for memo in (self._allowed, self.tolerated, self.discouragement):
            memo.clear()
        eased = old and new and (old.cordoned > new.cordoned or set(old.taints) - set(new.taints))
        return _HINTS if eased else ()

    @cached_property
    def _bearers(self) -> dict[Taint | None, list[int]]:
        """The columns that bear each taint; under None, the cordoned ones."""
        bearers: dict[Taint | None, list[int]] = {}
        for column, node in enumerate(self._table.nodes):
            if node:
                for taint in (*node.taints, None) if node.cordoned else node.taints:
                    bearers.setdefault(taint, []).append(column)
        return bearers

    def _untolerated(self, tolerations: Tolerations, *, soft: bool) -> dict[Taint, list[int]]:
        return {
            taint: columns
            for taint, columns in self._bearers.items()
            if taint
            and (taint.effect == "PreferNoSchedule") == soft
            and not _tolerates(tolerations, taint)
        }

    def _allow(self, tolerations: Tolerations) -> Mask:
        return self.tolerated[tolerations] & self._uncordoned(tolerations)

    def _uncordoned(self, tolerations: Tolerations) -> Mask:
        nodes = np.ones(self._table.width, dtype=np.bool_)
        if not _tolerates(tolerations, CORDON):
            nodes[self._bearers.get(None, [])] = False
        return nodes

    def _tolerate(self, tolerations: Tolerations) -> Mask:
        nodes = np.ones(self._table.width, dtype=np.bool_)
        for columns in self._untolerated(tolerations, soft=False).values():
            nodes[columns] = False
        return nodes

    def _discourage(self, tolerations: Tolerations) -> Floats | None:
        counts = np.zeros(self._table.width)
        for columns in self._untolerated(tolerations, soft=True).values():
            counts[columns] += 1
        return counts if counts.any() else None

    def _barring(self, tolerations: Tolerations, column: int) -> list[Taint]:
        return [
            taint
            for taint in self._table.node(column).taints
            if taint.effect != "PreferNoSchedule" and not _tolerates(tolerations, taint)
        ]

    def _refusal(self, tolerations: Tolerations, refused: Mask) -> Refusal:
        untolerated = self._untolerated(tolerations, soft=False).items()
        counted = [(-int(refused[columns].sum()), str(taint)) for taint, columns in untolerated]
        commonest = [taint for count, taint in sorted(counted) if count]
        named = ", ".join(commonest[:_MOST_TAINTS_NAMED])
        others = and_more(len(commonest) - _MOST_TAINTS_NAMED)
        return Refusal("TaintToleration", f"does not tolerate {named}{others}")

    def _miss(self, tolerations: Tolerations, column: int) -> Miss:
        barring = self._barring(tolerations, column)
        taints = ", ".join(map(str, barring))
        edit = Edit(f"tolerate {taints}", partial(edits.tolerating, barring))
        # A node that is not ready or is cordoned is to be mended, not put up with.
        is_passing = any(taint.key.startswith("node.kubernetes.io/") for taint in barring)
        return Miss(f"is tainted {taints}", edit=None if is_passing else edit)
