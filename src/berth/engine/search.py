"""Finding a pod its node: admit it, screen all nodes, score them, and propose in that order."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from berth.engine.cache import Assignment, Cache
from berth.fit.capacity import Limit
from berth.fit.cluster import Cluster
from berth.fit.columns import Integers, Mask
from berth.fit.hints import Changed, QueueingHint
from berth.fit.ledger import Allocator, Draft, Grants, Needs
from berth.fit.predicates import Predicate
from berth.fit.solver_jobs import UNDECIDED
from berth.model.pod import Pod
from berth.model.refusal import Refusal
from berth.policies import Policy
from berth.policies.scoring import nearest_first, score
from berth.queues.charges import QuotaNeed
from berth.queues.quota import allowances

Allocated = list[tuple[Allocator[Any, Any], Hashable]]


class Veto(NamedTuple):
    """A refusal of a node that had passed the screen."""

    hints: tuple[QueueingHint, ...]
    refusal: Refusal
    is_by_quota: bool = False
    """The devices that it would get there cost more than its queue has left."""
    is_by_amounts: bool = False
    """No other choice of devices would mend it."""


class Guard(Protocol):
    """It has the last word on some nodes."""

    @property
    def reserved(self) -> Mask: ...

    def screen(self, pod: Pod, needs: Needs, columns: Integers) -> Iterable[tuple[Integers, Veto]]:
        """Those of the reserved nodes that it refuses."""

    def confirm(self, newcomer: Assignment) -> Veto | None:
        """For a reserved node that has passed its screen."""


class Search:
    """One pod's search. It is good only until the cache next changes."""

    __slots__ = (
        "_cluster",
        "_guard",
        "_only",
        "_pod",
        "_quota",
        "_screened",
        "admission",
        "needs",
        "vetoes",
    )

    def __init__(
        self,
        cache: Cache,
        pod: Pod,
        only: Mask | None = None,
        guard: Guard | None = None,
    ) -> None:
        """`only` confines it to some nodes."""
        self._guard = guard
        self._cluster = cluster = cache.cluster
        self._quota = cache.quota
        self._pod = pod
        self._only = cluster.table.occupied if only is None else only
        self._screened: Mask | None = None
        self.needs = needs_of(cluster, pod)
        self.admission = cache.quota.need(pod)
        self.vetoes: dict[int, Veto] = {}

    def without_quota(self) -> Self:
        """Only the nodes have a say, and an assignment costs nothing."""
        self.admission = None
        return self

    @property
    def key(self) -> Hashable:
        """Searches with the same have the same answers."""
        return self.needs, self.admission

    @property
    def is_admitted(self) -> bool:
        return self._quota.admits(self.admission)

    def predicates(self) -> list[list[Predicate]]:
        """Each ledger's verdicts, and then quota's rejection, if any."""
        verdicts = [list(ledger.predicates(need)) for ledger, need in self.needs]
        rejection = self._quota.rejection(self.admission)
        return [*verdicts, [rejection]] if rejection else verdicts

    def only_quota(self) -> Self:
        """For a pod that is not admitted: as if no ledger had a say."""
        self.needs, self.vetoes = (), {}
        return self

    def candidates(self) -> Mask:
        """The nodes that pass every screen, and that no ledger has vetoed so far."""
        if self._screened is None:
            self._screened = nodes = self._only.copy()
            if not len(nodes):
                return nodes
            if not self.is_admitted:
                nodes.fill(False)
                return nodes
            for ledger, need in self.needs:
                ledger.screen(need, nodes)
                if not nodes[nodes.argmax()]:
                    break
            for column in self.vetoes:
                nodes[column] = False
            if type(self.admission) is QuotaNeed and self.admission.varies:
                self._screen_by_quota(nodes)
            if self._guard and len(columns := np.flatnonzero(nodes & self._guard.reserved)):
                self._ask_guard(columns)
        return self._screened

    def best(self, policy: Policy) -> Assignment | None:
        table = self._cluster.table
        if not table.columns:
            return None
        cluster, pod = self._cluster, self._pod
        if pod.details and (known := cluster.remoteness.known(pod, self.needs)) is not None:
            measure = partial(cluster.remoteness.measure, pod, self.needs)
            columns = nearest_first(policy, cluster, pod, self.candidates(), known, measure)
            return next(filter(None, map(self.on, columns)), None)
        # Unless it is the fullest, the best node often fits, and then none need be screened.
        if cluster.best_node_fitted and policy != "pack":
            scores = score(policy, cluster, pod, self.candidates)
            if assignment := self.on(table.highest(scores)):
                return assignment
            cluster.best_node_fitted, candidates = False, self.candidates()
        else:
            count = int(np.count_nonzero(candidates := self.candidates()))
            cluster.best_node_fitted = 2 * count > len(table.columns)
            if count <= 1:
                return self.on(int(candidates.argmax())) if count else None
            scores = score(policy, cluster, pod, self.candidates, candidates)
        np.putmask(scores, ~candidates, -np.inf)
        while candidates[column := table.highest(scores)]:
            if assignment := self.on(column):
                return assignment
            scores[column] = -np.inf
        return None

    def preferring(self, node: str | None, policy: Policy) -> Assignment | None:
        """On `node` if it fits there, and else on the best."""
        column = self._cluster.table.columns.get(node) if node else None
        return (column is not None and self.on(column)) or self.best(policy)

    def on(self, column: int) -> Assignment | None:
        if column in self.vetoes or not self._passes(column):
            return None
        guard = self._guard if self._guard and self._guard.reserved[column] else None
        if guard and self._screened is None and not self._ask_guard(np.array([column])):
            return None
        pod = self._pod
        grants: Grants = []
        draft = Draft(column, grants, self.needs, allowances(self.admission))
        for ledger, need in self.needs:
            if (
                not isinstance(ledger, Allocator)
                or (grant := ledger.propose(need, pod, draft)) is None
            ):
                continue
            if type(grant) is Refusal:
                self._veto(column, Veto((*ledger.hints(need), Changed.ROOM), grant))
                return None
            grants.append((ledger, grant))
        node = self._cluster.table.node(column).name
        charge = self._quota.propose(self.admission, pod, grants, node)
        if isinstance(charge, Refusal):
            self._veto(
                column,
                Veto((self._quota, Changed.ROOM, Changed.NODE_LABELS), charge, is_by_quota=True),
            )
            return None
        assignment = Assignment(pod, node, grants, charge)
        if guard and (veto := guard.confirm(assignment)):
            self._veto(column, veto)
            return None
        return assignment

    def each_on(self, column: int, peers: Sequence[Needs]) -> Iterator[Assignment]:
        """First what `on` gives, then the assignments with other devices that might suit `peers`.

        The cache may change between two of them, if it is put back.
        """
        if first := self.on(column):
            yield first
        elif column not in self.vetoes or self.vetoes[column].is_by_amounts:
            return
        seen, node = {first and first.allotments}, self._cluster.table.node(column).name
        guard = self._guard if self._guard and self._guard.reserved[column] else None
        draft = Draft(column, [], self.needs, allowances(self.admission))
        for grants in self._all_grants(draft, allocated(self.needs), peers):
            charge = self._quota.propose(self.admission, self._pod, grants, node)
            if isinstance(charge, Refusal):
                continue
            assignment = Assignment(self._pod, node, grants, charge)
            if assignment.allotments not in seen and not (guard and guard.confirm(assignment)):
                seen.add(assignment.allotments)
                yield assignment

    def _all_grants(
        self, draft: Draft, rest: Allocated, peers: Sequence[Needs]
    ) -> Iterator[Grants]:
        if not rest:
            yield draft.grants
            return
        (ledger, need), pod = rest[0], self._pod
        if type(proposed := ledger.propose(need, pod, draft)) is Refusal:
            return
        theirs = [other for needs in peers for owner, other in needs if owner is ledger]
        for grant in chain([proposed], ledger.alternatives(need, pod, draft, theirs)):
            grants = draft.grants if grant is None else [*draft.grants, (ledger, grant)]
            yield from self._all_grants(draft._replace(grants=grants), rest[1:], peers)

    @property
    def is_exact(self) -> bool:
        """Whether every node that passes the ledgers' screens fits, unless it is reserved."""
        if type(self.admission) is QuotaNeed and self.admission.varies:
            return False
        return all(ledger.screens_exactly(need) for ledger, need in allocated(self.needs))

    @property
    def is_undecided(self) -> bool:
        """Whether some node may yet turn out to fit."""
        return any(veto.refusal is UNDECIDED for veto in self.vetoes.values())

    def all_fitting(self) -> Mask:
        if not (is_exact := self.is_exact) or self._guard:
            doubtful = (
                self.candidates() & self._guard.reserved
                if is_exact and self._guard
                else self.candidates()
            )
            for column in np.flatnonzero(doubtful).tolist():
                self.on(column)
        return self.candidates()

    def _screen_by_quota(self, nodes: Mask) -> None:
        hints = self._quota, Changed.ROOM, Changed.NODE_LABELS
        for closed, refusal in self._quota.closed_nodes(self.admission):
            veto = Veto(hints, refusal, is_by_quota=True, is_by_amounts=True)
            self.vetoes.update(dict.fromkeys(np.flatnonzero(nodes & closed).tolist(), veto))
            nodes &= ~closed

    def _ask_guard(self, columns: Integers) -> bool:
        """Whether they all pass."""
        assert self._guard is not None
        before = len(self.vetoes)
        for refused, veto in self._guard.screen(self._pod, self.needs, columns):
            self.vetoes.update(dict.fromkeys(refused.tolist(), veto))
            if self._screened is not None:
                self._screened[refused] = False
        return len(self.vetoes) == before

    def _veto(self, column: int, veto: Veto) -> None:
        self.vetoes[column] = veto
        if self._screened is not None:
            self._screened[column] = False

    def _passes(self, column: int) -> bool:
        if self._screened is not None or not self._only[column]:
            return bool(self.candidates()[column])
        for ledger, need in self.needs:
            if (admitted := ledger.admits(need, column)) is None:
                nodes = np.zeros(len(self._only), dtype=np.bool_)
                nodes[column] = True
                ledger.screen(need, nodes)
                admitted = nodes[column]
            if not admitted:
                return False
        return self.is_admitted


def needs_of(cluster: Cluster, pod: Pod) -> Needs:
    return tuple(
        [(ledger, need) for ledger in cluster.ledgers if (need := ledger.need(pod)) is not None]
    )


def needs_of_job(cluster: Cluster, pods: Sequence[Pod]) -> list[Needs]:
    """For counting: equal for the pods of one job that could trade places."""
    by_ledger = [ledger.needs_of_job(pods) for ledger in cluster.ledgers]
    return [
        tuple([each for each in zip(cluster.ledgers, needs, strict=True) if each[1] is not None])
        for needs in zip(*by_ledger, strict=True)
    ]


def allocated(needs: Needs) -> Allocated:
    """Those for which something is handed out."""
    return [(ledger, need) for ledger, need in needs if isinstance(ledger, Allocator)]


def limits_of(needs: Needs) -> list[Limit]:
    return [limit for ledger, need in allocated(needs) for limit in ledger.limits(need)]
