"""Pod affinity and anti-affinity: the pod's own terms, and those that running pods have on it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from berth.fit import edits
from berth.fit.capacity import Capacity, Colocation, Order, SharedLimit
from berth.fit.columns import Floats, Mask, NodeCounts
from berth.fit.hints import Changed, QueueingHints
from berth.fit.ledger import Allocator, Draft
from berth.fit.pod_index import ARRIVES, LEAVES, PodSelectorIndex, Query, SelectorIndex, hints
from berth.fit.predicates import Edit, Miss, Predicate
from berth.fit.table import NodeTable
from berth.model.demand import Demand, PodAffinity, PodTerm
from berth.model.pod import Pod
from berth.model.refusal import Refusal

_NO_TERMS = PodAffinity()
_REQUIRED_WEIGHT = 1
"""What a running pod's required affinity adds to a newcomer's score, as in kube-scheduler."""


class RunningTerm(NamedTuple):
    """A term of a running pod: how much it wants the selected pods near; None if not at all."""

    term: PodTerm
    weight: int | None


class AffinityNeed(NamedTuple):
    """A pod's own affinity terms, and those of other pods that select it."""

    own: PodAffinity
    namespace: str
    labels_match_required: bool
    shunned_by: tuple[PodTerm, ...]
    selected_by: tuple[PodTerm, ...] = ()
    """In a gang: the members' terms that select it."""
    among: tuple[PodTerm, ...] = ()
    """In a gang: its own terms that select a member."""
    anchors: tuple[PodTerm, ...] = ()
    """In a gang: the required terms that just one member meets, if it has them or is that one."""


def _stances(affinity: PodAffinity) -> Iterator[RunningTerm]:
    yield from (RunningTerm(term, None) for term in affinity.forbidden)
    yield from (RunningTerm(term, _REQUIRED_WEIGHT) for term in affinity.required)
    yield from (RunningTerm(term, weight) for weight, term in affinity.preferred)


class AffinityLedger(Allocator[AffinityNeed, PodAffinity]):
    """Judges inter-pod affinity, and counts the terms of running pods by domain."""

    def __init__(self, table: NodeTable, pod_index: PodSelectorIndex) -> None:
        self._table = table
        self._pod_index = pod_index
        self._holders: dict[RunningTerm, NodeCounts] = {}
        self._index: SelectorIndex[RunningTerm] = SelectorIndex()

    @property
    def binds_others(self) -> bool:
        """Whether a pod without terms of its own may have a need."""
        return bool(self._holders)

    def need(self, pod: Pod) -> AffinityNeed | None:
        demand = pod.demand
        if not self._holders and demand.pod_affinity is None:
            return None
        shunned_by = [term for term, weight in self._stances_on(demand) if weight is None]
        if not shunned_by and demand.pod_affinity is None:
            return None
        if len(shunned_by) > 1:
            shunned_by.sort(key=repr)
        own = demand.pod_affinity or _NO_TERMS
        matches = all(term.pods.selector.matches(demand.labels) for term in own.required)
        return AffinityNeed(own, demand.namespace, matches, tuple(shunned_by))

    def needs_of_job(self, pods: Sequence[Pod]) -> Sequence[AffinityNeed | None]:
        needs = [self.need(pod) for pod in pods]
        if len(pods) == 1 or not any(needs):
            return needs
        terms = dict.fromkeys(t for n in needs if n for t in (*n.own.required, *n.own.forbidden))
        selecting = [
            tuple(term for term in terms if self._pod_index.selects_pod(term.pods, pod))
            for pod in pods
        ]
        among = Counter(term for each in selecting for term in each)
        required = (term for need in needs if need for term in need.own.required)
        anchors = [term for term in dict.fromkeys(required) if among[term] == 1]

        def together(need: AffinityNeed | None, by: tuple[PodTerm, ...]) -> AffinityNeed | None:
            if need is None and not by:
                return None
            need = need or AffinityNeed(_NO_TERMS, "", False, ())
            own = (*need.own.required, *need.own.forbidden)
            return need._replace(
                selected_by=by,
                among=tuple(term for term in own if term in among),
                anchors=tuple(term for term in anchors if term in by or term in need.own.required),
            )

        return list(map(together, needs, selecting))

    def capacity(self, need: AffinityNeed, capacity: Capacity) -> None:
        capacity.exact = False
        if required := need.own.required:
            capacity.monotone = False
            if all(term in need.among for term in required):  # a member may be its partner
                capacity.depends_on_order(Order.ANYWHERE)
                for term in required:
                    capacity.nodes &= self._table.domains[term.topology_key].labelled
            else:
                capacity.nodes &= self._attraction(need).passes
        for term in need.anchors:
            if not self._selected_near(term).any():
                domains = self._table.domains[term.topology_key]
                capacity.colocations.append(Colocation(term, domains.of_node))
        for term in need.own.forbidden:
            selected = self._pod_index.count(Query((term.pods,), counts_terminating=True))
            self._keep_clear(capacity, term, selected, is_own=True)
            if term in need.selected_by:
                domains = self._table.domains[term.topology_key]
                free = np.array([np.inf, *[1.0] * (len(domains.values) - 1)])
                capacity.shared.append(SharedLimit(term, 1, free, domains.of_node))
        for term in need.shunned_by:
            self._keep_clear(capacity, term, self._holders[RunningTerm(term, None)], is_own=False)

    def _keep_clear(
        self, capacity: Capacity, term: PodTerm, counts: NodeCounts, is_own: bool
    ) -> None:
        """Of the pods that the newcomer's own term selects, or else of those that have the term."""
        domains = self._table.domains[term.topology_key]
        free = -counts.by_domain(domains.of_node, len(domains.values))

        def held(pod: Pod, *_: object) -> float:
            if is_own:
                return self._pod_index.selects_pod(term.pods, pod)
            return (pod.demand.pod_affinity or _NO_TERMS).forbidden.count(term)

        key, version = (term, is_own), self._pod_index.version
        capacity.needs_clear(SharedLimit(key, 0, free, domains.of_node, held, version))

    def is_local(self, need: AffinityNeed) -> bool:
        return False

    def predicates(self, need: AffinityNeed) -> Iterable[Predicate]:
        if need.own.required:
            yield self._attraction(need)
        yield from map(self._own_aversion, need.own.forbidden)
        yield from map(self._others_aversion, need.shunned_by)

    def propose(self, need: AffinityNeed, pod: Pod, draft: Draft) -> PodAffinity | None:
        return pod.demand.pod_affinity

    def adopt(self, pod: Pod, earlier: PodAffinity | None) -> PodAffinity | None:
        return pod.demand.pod_affinity

    def take(self, grant: PodAffinity, column: int) -> QueueingHints:
        for running_term in _stances(grant):
            if running_term not in self._holders:
                self._holders[running_term] = NodeCounts()
                self._index.add(running_term, running_term.term.pods)
            self._holders[running_term].add(column, 1)
        return ()

    def release(self, grant: PodAffinity, column: int) -> QueueingHints:
        for running_term in _stances(grant):
            self._holders[running_term].add(column, -1)
            if not self._holders[running_term].nonzero:
                del self._holders[running_term]
                self._index.remove(running_term)
        return grant.forbidden

    def usage(self, column: int) -> dict[RunningTerm, int]:
        counts = {
            running_term: holders.nonzero.get(column)
            for running_term, holders in self._holders.items()
        }
        return {running_term: count for running_term, count in counts.items() if count}

    def pulls(self, demand: Demand) -> list[tuple[int, Floats]]:
        """Each preference of the pod or on it: its weight, and the pods near each node."""
        own = demand.pod_affinity.preferred if demand.pod_affinity else ()
        if not own and not self._holders:
            return []
        pulls = [(weight, self._selected_near(term)) for weight, term in own]
        stances = self._stances_on(demand)
        return pulls + [(s.weight, self._holders_near(s)) for s in stances if s.weight is not None]

    def _stances_on(self, demand: Demand) -> list[RunningTerm]:
        who = demand.namespace, demand.labels
        return [
            s for s in self._index.candidates(*who) if self._pod_index.selects(s.term.pods, *who)
        ]

    def _selected_near(self, term: PodTerm) -> Floats:
        selected = self._pod_index.count(Query((term.pods,), counts_terminating=True))
        return self._table.domains[term.topology_key].totals(selected)

    def _holders_near(self, running_term: RunningTerm) -> Floats:
        return self._table.domains[running_term.term.topology_key].totals(
            self._holders[running_term]
        )

    def _attraction(self, need: AffinityNeed) -> Predicate:
        terms = need.own.required
        # As in kube-scheduler, only a pod that matches every term counts for any of them.
        partners = self._pod_index.count(
            Query(tuple(t.pods for t in terms), counts_terminating=True)
        )
        topologies = [self._table.domains[term.topology_key] for term in terms]
        near = [topology.totals(partners) > 0 for topology in topologies]
        is_own_partner = need.labels_match_required and all(
            self._pod_index.covers(term.pods, need.namespace) for term in terms
        )
        # The first pod of a group that wants its own kind may go wherever the labels exist.
        if is_own_partner and not any(nodes.any() for nodes in near):
            near = [topology.labelled for topology in topologies]

        def refusal(_: Mask) -> Refusal:
            wanted = " and ".join(f"{t.pods.selector} in the same {t.topology_key}" for t in terms)
            nowhere = "" if partners.nonzero else ", and none is placed"
            return Refusal("PodAffinity", f"needs a pod with {wanted}{nowhere}")

        def miss(column: int) -> Miss:
            key = next(t for t, ok in zip(terms, near, strict=True) if not ok[column]).topology_key
            if self._table.domains[key].value(column) is None:
                return Miss(f"has no label {key}", f"label it with {key}")
            wanted = " and ".join(dict.fromkeys(str(term.pods.selector) for term in terms))
            return Miss(
                f"has no pod with {wanted} in {self._domain(key, column)}",
                "start such a pod there",
                edit=Edit("make the pod affinity preferred", edits.without_affinity),
            )

        moves = (ARRIVES, LEAVES) if need.labels_match_required else (ARRIVES,)
        watched = chain(
            hints(terms[0].pods, *moves),
            (Changed.NAMESPACE_LABELS for term in terms if term.pods.namespace_selector),
            (Changed.NODE_LABELS,),
        )
        return Predicate(np.logical_and.reduce(near), watched, refusal, miss)

    def _own_aversion(self, term: PodTerm) -> Predicate:
        key, selector = term.topology_key, term.pods.selector
        return Predicate(
            passes=self._selected_near(term) == 0,
            hints=chain(hints(term.pods, LEAVES), (Changed.NODE_LABELS,)),
            refusal=lambda _: Refusal(
                "PodAntiAffinity", f"must not share its {key} with a pod with {selector}", True
            ),
            miss=lambda column: Miss(
                f"needs {self._domain(key, column)} clear of pods with {selector}",
                edit=Edit("make the anti-affinity preferred", edits.without_anti_affinity),
                blame=lambda pod: self._pod_index.selects_pod(term.pods, pod),
                around=self._table.domains[key].beside(column),
            ),
        )

    def _others_aversion(self, term: PodTerm) -> Predicate:
        key, selector = term.topology_key, term.pods.selector
        return Predicate(
            passes=self._holders_near(RunningTerm(term, None)) == 0,
            hints=(term, Changed.NODE_LABELS, Changed.NAMESPACE_LABELS),
            refusal=lambda _: Refusal(
                "ExistingPodAntiAffinity", f"a pod in the same {key} keeps out {selector}", True
            ),
            miss=lambda column: Miss(
                f"is in {self._domain(key, column)}, which is closed to pods with {selector}",
                "change this pod's labels",
                blame=lambda pod: term in (pod.demand.pod_affinity or _NO_TERMS).forbidden,
                around=self._table.domains[key].beside(column),
            ),
        )

    def _domain(self, key: str, column: int) -> str:
        return f"{key}={self._table.domains[key].value(column)}"
