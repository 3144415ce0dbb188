"""Where a pod fits, why not elsewhere, and which node comes nearest. It changes nothing."""

from collections.abc import Callable, Hashable
from functools import partial

import numpy as np
from msgspec.structs import replace

from berth.engine.cache import Cache
from berth.engine.diagnosis import Diagnosis
from berth.engine.search import Search
from berth.fit.columns import Mask, Memo
from berth.fit.predicates import Miss, Predicate
from berth.model.frozen import Value
from berth.model.pod import Pod
from berth.model.refusal import NearestMiss, Reason, Shortfall
from berth.model.words import and_more

_MOST_BLOCKERS_NAMED = 3


class Explanation(Value, frozen=True):
    """The nodes that a pod fits, and the reasons against the others."""

    fits: tuple[str, ...]
    reasons: tuple[Reason, ...]
    nearest: NearestMiss | None = None
    """Only for a pod that fits nowhere."""
    notes: tuple[Reason, ...] = ()
    """On the nodes that fit."""


class Explainer:
    """Pods with equal needs share an answer, so it is good only until the cache next changes."""

    def __init__(self, cache: Cache, search: Callable[[Pod], Search] | None = None) -> None:
        self._search = search or partial(Search, cache)
        self._cache = cache
        self._cluster = cache.cluster
        self._answers: dict[Hashable, tuple[Explanation, Mask]] = {}
        self._node_lists: Memo[bytes, tuple[str, ...]] = Memo(self._name_nodes)

    def explain(self, pod: Pod) -> Explanation:
        if pod.blockers:
            return Explanation((), tuple(map(Reason, pod.blockers)))
        search = self._search(pod)
        # Pods of all queues share an answer, as long as their quota has no part in it.
        key = search.needs if search.is_admitted and not pod.details else search.key
        if key not in self._answers:
            fitting = search.all_fitting()
            fits = self._node_lists[fitting.tobytes()]
            diagnosis = Diagnosis(self._cluster, search)
            nearest = None if fits else self._nearest(search, diagnosis.predicates)
            self._answers[key] = Explanation(fits, diagnosis.reasons(), nearest), fitting
        answer, fitting = self._answers[key]
        notes = [note for ledger in self._cluster.ledgers for note in ledger.caveats(pod, fitting)]
        return replace(answer, notes=tuple(notes)) if notes else answer

    def _name_nodes(self, mask: bytes) -> tuple[str, ...]:
        return tuple(self._cluster.table.named(np.frombuffer(mask, dtype=np.bool_)))

    def _nearest(self, search: Search, predicates: list[Predicate]) -> NearestMiss | None:
        table = self._cluster.table
        if rejection := next(
            (predicate for predicate in predicates if predicate.is_rejection), None
        ):
            code, miss = rejection.refusal(table.occupied).code, rejection.miss(0)
            return NearestMiss(None, (self._shortfall("", code, miss),)) if miss.problem else None
        if not table.columns:
            return None
        distance = np.zeros(table.width)
        for predicate in predicates:
            # A failed predicate weighs 1, plus the part of the need that is missing.
            distance += ~predicate.passes * (
                2 - np.minimum(predicate.part(), 1) if predicate.part else 2
            )
            if predicate.hopeless is not None:
                distance += predicate.hopeless() * 2 * len(predicates)
        column = table.highest(-distance)
        node = table.node(column).name
        if (veto := search.vetoes.get(column)) and all(
            predicate.passes[column] for predicate in predicates
        ):
            code, message = veto.refusal.code, veto.refusal.message
            return NearestMiss(node, (Shortfall(code, f"{node}: {message}", veto.fix, ()),))
        only_this = np.arange(table.width) == column
        shortfalls = [
            self._shortfall(node, predicate.refusal(only_this).code, predicate.miss(column))
            for predicate in predicates
            if not predicate.passes[column]
        ]
        return NearestMiss(node, tuple(dict.fromkeys(shortfalls)))

    def _shortfall(self, node: str, code: str, miss: Miss) -> Shortfall:
        blockers = self._blockers(node, miss)
        message = f"{node} {miss.problem}".lstrip()
        if blockers:
            message += f", held by {', '.join(blockers[:_MOST_BLOCKERS_NAMED])}"
            message += and_more(len(blockers) - _MOST_BLOCKERS_NAMED)
        return Shortfall(code, message, miss.fix, blockers)

    def _blockers(self, node: str, miss: Miss) -> tuple[str, ...]:
        """Few pods that would close the gap: the largest, then the smallest that does the rest."""
        if miss.blame is None:
            return ()
        nodes = [node] if miss.around is None else self._cluster.table.named(miss.around)
        pods = [assignment.pod for name in nodes for assignment in self._cache.on(name)]
        pods += [held.pod for uid in miss.suspects if (held := self._cache.assignments.get(uid))]
        blamed = sorted((-share, pod.full_name) for pod in pods if (share := miss.blame(pod)))
        chosen: list[str] = []
        gap = miss.gap
        for position, (negated_share, name) in enumerate(blamed):
            if -negated_share >= gap:
                enough = [(-share, other) for share, other in blamed[position:] if -share >= gap]
                return (*chosen, min(enough)[1])
            chosen.append(name)
            gap += negated_share
        return tuple(chosen)
