"""Why a search found no node, and what would have to change."""

from collections import Counter

import numpy as np

from berth.engine.search import Search
from berth.fit.cluster import Cluster
from berth.fit.columns import Mask
from berth.fit.hints import Changed, QueueingHint
from berth.fit.predicates import Predicate
from berth.model.refusal import Reason, Refusal

NO_NODES = Refusal("NoNodes", "there are no nodes")


class Diagnosis:
    """Why a search left out the nodes that it did."""

    def __init__(self, cluster: Cluster, search: Search) -> None:
        self._nodes, self._vetoes = cluster.table.occupied, search.vetoes
        self._by_ledger = search.predicates()
        self.predicates: list[Predicate] = [
            predicate for predicates in self._by_ledger for predicate in predicates
        ]

    def reasons(self) -> tuple[Reason, ...]:
        """A node counts once: under the first ledger that refuses it, and of that one's
        predicates under the one that refuses most. The others are still listed."""
        if is_rejection := [predicate for predicate in self.predicates if predicate.is_rejection]:
            return tuple(Reason(predicate.refusal(self._nodes)) for predicate in is_rejection)
        if not np.count_nonzero(self._nodes):
            return (Reason(NO_NODES),)
        counts: Counter[Refusal] = Counter()
        remaining = self._nodes
        for predicates in self._by_ledger:
            failed = []
            for predicate in predicates:
                if count := int(np.count_nonzero(refused := remaining & ~predicate.passes)):
                    failed.append((count, refusal := predicate.refusal(refused), predicate.passes))
                    counts[refusal] += 0
            failed.sort(key=lambda each: -each[0])
            for at, (count, refusal, passes) in enumerate(failed):
                counts[refusal] += int(np.count_nonzero(remaining & ~passes)) if at else count
                remaining = remaining & passes
        vetoed = [veto.refusal for column, veto in self._vetoes.items() if remaining[column]]
        counts.update(dict(sorted(Counter(vetoed).items(), key=lambda it: repr(it[0]))))
        return tuple(Reason(refusal, count) for refusal, count in counts.items())

    def curable(self) -> Mask:
        """The nodes that might fit if pods left them."""
        nodes = self._nodes.copy()
        for predicate in self.predicates:
            if predicate.hopeless:
                nodes &= ~predicate.hopeless()
            elif (refused := nodes & ~predicate.passes).any() and not predicate.refusal(
                refused
            ).curable:
                nodes &= predicate.passes
        return nodes

    def awaited(self) -> tuple[set[QueueingHint], Mask]:
        """What must change before a refused node can fit: these hints, or the room on these nodes.

        One failed predicate for each node will do, and one that seldom changes is the best.
        """
        lacking_room = np.zeros(len(self._nodes), dtype=np.bool_)
        if rejection := next(
            (predicate for predicate in self.predicates if predicate.is_rejection), None
        ):
            return set(rejection.hints), lacking_room
        hints: set[QueueingHint] = {Changed.NODE_ADDED}
        watched = [(predicate, tuple(predicate.hints)) for predicate in self.predicates]
        watched.sort(key=lambda it: 0 if it[0].seldom_changes else 2 - (Changed.ROOM in it[1]))
        uncovered = self._nodes
        for predicate, named in watched:
            if np.count_nonzero(failing := uncovered & ~predicate.passes):
                hints.update(named)
                uncovered = uncovered & predicate.passes
                if Changed.ROOM in named:
                    lacking_room |= failing
        for column, veto in self._vetoes.items():
            hints.update(veto.hints)
            lacking_room[column] = True
        return hints - {Changed.ROOM}, lacking_room
