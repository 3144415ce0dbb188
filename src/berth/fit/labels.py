"""Node selectors and node affinity."""

from collections.abc import Iterable
from functools import partial

import numpy as np

from berth.fit import edits
from berth.fit.columns import Mask, Memo
from berth.fit.hints import Changed, QueueingHints
from berth.fit.ledger import Filter, NodeChange
from berth.fit.predicates import Edit, Miss, Predicate
from berth.fit.table import NodeTable
from berth.model.demand import NodeAffinity, NodeTerm
from berth.model.pod import Pod
from berth.model.refusal import Refusal
from berth.model.selectors import NOTHING, Requirement


class LabelFilter(Filter[NodeAffinity]):
    """Passes the nodes that match a pod's selector and required node affinity."""

    def __init__(self, table: NodeTable) -> None:
        self._table = table
        self.allowed: Memo[NodeAffinity, Mask] = Memo(self._allowed)
        self.matching: Memo[NodeTerm, Mask] = Memo(self._matching)

    def need(self, pod: Pod) -> NodeAffinity | None:
        return pod.demand.node_affinity

    def admits(self, need: NodeAffinity, column: int) -> bool:
        return self.allowed[need].item(column)

    def screen(self, need: NodeAffinity, nodes: Mask) -> None:
        nodes &= self.allowed[need]

    def predicates(self, need: NodeAffinity) -> Iterable[Predicate]:
        yield Predicate(
            passes=self.allowed[need],
            hints=(Changed.NODE_LABELS,),
            refusal=lambda _: Refusal("NodeAffinity", f"needs a node with {_describe(need)}"),
            miss=partial(self._miss, need),
            hopeless=partial(np.invert, self.allowed[need]),
            seldom_changes=True,
        )

    def observe(self, change: NodeChange) -> QueueingHints:
        _, old, new = change
        if old and new and old.labels == new.labels:
            return ()
        self.allowed.clear()
        self.matching.clear()
        return (Changed.NODE_LABELS,) if old and new else ()

    def _allowed(self, affinity: NodeAffinity) -> Mask:
        selected = self.matching[NodeTerm(affinity.selector)]
        if affinity.required is None:
            return selected
        any_term = np.zeros_like(selected)
        for term in affinity.required:
            any_term |= self.matching[term]
        return selected & any_term

    def _matching(self, term: NodeTerm) -> Mask:
        nodes = self._table.occupied.copy()
        for requirement in term.labels.requirements:
            nodes &= self._table.domains[requirement.key].matching(requirement)
        for requirement in term.fields.requirements:
            nodes &= self._table.names.matching(requirement)
        return nodes

    def _miss(self, affinity: NodeAffinity, column: int) -> Miss:
        node = self._table.node(column)

        def unmet(term: NodeTerm) -> list[Requirement]:
            labels = [r for r in term.labels.requirements if not r.accepts(node.labels.get(r.key))]
            return labels + [r for r in term.fields.requirements if not r.accepts(node.name)]

        terms = (NodeTerm(),) if affinity.required is None else affinity.required
        nearest_term = min(map(unmet, terms), key=len, default=list(NOTHING.requirements))
        failed = unmet(NodeTerm(affinity.selector)) + nearest_term
        if NOTHING.requirements[0] in failed:
            return Miss("matches no term, as an empty one matches nothing", "fill in the term")
        wanted = ", ".join(map(str, failed))
        has = ", ".join(f"{r.key}={node.labels[r.key]}" for r in failed if r.key in node.labels)
        return Miss(
            f"does not match {wanted}" + (f" (it has {has})" if has else ""),
            f"add a node with {wanted}",
            edit=Edit(f"drop the requirement {wanted}", partial(edits.not_requiring, failed)),
        )


def _describe(affinity: NodeAffinity) -> str:
    parts = [str(affinity.selector)] if affinity.selector.requirements else []
    if affinity.required is not None:
        terms = [
            ",".join(
                str(selector) for selector in (term.labels, term.fields) if selector.requirements
            )
            for term in affinity.required
        ]
        either = " or ".join(terms) or str(NOTHING)
        parts.append(f"({either})" if parts and len(terms) > 1 else either)
    return " and ".join(parts)
