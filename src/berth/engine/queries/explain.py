"""Where a pod fits, why not elsewhere, and which node comes nearest. It changes nothing."""

from collections.abc import Callable, Hashable
from functools import partial

import numpy as np
from msgspec.structs import replace

from berth.engine.backfill.lookahead import Estimate
from berth.engine.cache import Cache
from berth.engine.diagnosis import Diagnosis
from berth.engine.queries.misses import misses
from berth.engine.search import Search
from berth.fit.columns import Mask, Memo
from berth.model.frozen import Value
from berth.model.pod import Pod
from berth.model.refusal import NearestMiss, Reason


class Explanation(Value, frozen=True):
    """All that is known of a waiting pod. The terminal, the JSON and the page render this."""

    fits: tuple[str, ...]
    reasons: tuple[Reason, ...]
    nearest: NearestMiss | None = None
    """Only for a job that does not fit."""
    notes: tuple[Reason, ...] = ()
    """On the nodes that fit."""
    start: Estimate | None = None


class Explainer:
    """Pods with equal needs share an answer, so it is good only until the cache next changes."""

    def __init__(self, cache: Cache, search: Callable[[Pod], Search] | None = None) -> None:
        self._search = search or partial(Search, cache)
        self._cache = cache
        self._cluster = cache.cluster
        self._answers: dict[Hashable, tuple[Explanation, Mask]] = {}
        self._node_lists: Memo[bytes, tuple[str, ...]] = Memo(self._name_nodes)

    def explain(self, pod: Pod, standing: Hashable = None) -> Explanation:
        """Pods of equal `standing` are kept out by the same reservations."""
        if pod.blockers:
            return Explanation((), tuple(map(Reason, pod.blockers)))
        search = self._search(pod)
        # Pods of all queues share an answer, as long as their quota has no part in it.
        is_plain = search.is_admitted and not pod.details and search.is_exact
        key = search.needs if is_plain else search.key, standing
        if key not in self._answers:
            fitting = search.all_fitting()
            fits = self._node_lists[fitting.tobytes()]
            diagnosis = Diagnosis(self._cluster, search)
            nearest = None if fits else misses(self._cache, search, diagnosis.predicates).told
            self._answers[key] = Explanation(fits, diagnosis.reasons(), nearest), fitting
        answer, fitting = self._answers[key]
        notes = [note for ledger in self._cluster.ledgers for note in ledger.caveats(pod, fitting)]
        return replace(answer, notes=tuple(notes)) if notes else answer

    def _name_nodes(self, mask: bytes) -> tuple[str, ...]:
        return tuple(self._cluster.table.named(np.frombuffer(mask, dtype=np.bool_)))
