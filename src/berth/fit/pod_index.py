"""Which pods run where, for the rules that select pods by their labels.

Pods that look alike to a selector form a cohort. A query is counted once, over the cohorts, and
from then on kept up to date. Both are filed under label values, so that neither a new pod nor a
new query has to meet all of the others.
"""

from collections.abc import Hashable, Iterable, Iterator
from itertools import chain
from typing import Generic, NamedTuple, TypeVar

from berth.fit.columns import NodeCounts
from berth.fit.hints import Changed, QueueingHints
from berth.model.demand import Demand, PodSet
from berth.model.node import NAMESPACE_NAME_LABEL
from berth.model.pod import Pod
from berth.model.selectors import Labels

T = TypeVar("T", bound=Hashable)

Feature = tuple[str, str]
"""A label and its value, or one of the two below, which no label can be."""
_NAMESPACE = " namespace"
_ANY_POD = (" any", "")

ARRIVES, LEAVES = 1, -1
_MOST_QUERIES = 2048


def _features(namespace: str, labels: Labels) -> tuple[Feature, ...]:
    return (_ANY_POD, (_NAMESPACE, namespace), *labels.items())


def _anchors(pods: PodSet) -> Iterator[list[Feature]]:
    """Lists of features. Each pod of the set has exactly one feature of each list."""
    for requirement in pods.selector.requirements:
        if requirement.operator == "In":
            yield [(requirement.key, value) for value in dict.fromkeys(requirement.values)]
    if pods.namespace_selector is None:
        yield [(_NAMESPACE, name) for name in dict.fromkeys(pods.namespaces)]
    yield [_ANY_POD]


def hints(pods: PodSet, *moves: int) -> QueueingHints:
    """What to watch for in order to learn that a pod of this set arrives or leaves."""
    yield from ((move, feature) for move in moves for feature in next(_anchors(pods)))
    if pods.namespace_selector is not None:
        yield Changed.NAMESPACE_LABELS


class SelectorIndex(Generic[T]):
    """Things that select pods, filed so that a pod meets only those that might select it."""

    def __init__(self) -> None:
        self._shelves: dict[Feature, dict[T, None]] = {}
        self._filed: dict[T, list[Feature]] = {}

    def add(self, item: T, pods: PodSet) -> None:
        def crowd(anchor: list[Feature]) -> tuple[bool, int]:
            return anchor == [_ANY_POD], sum(len(self._shelves.get(each, ())) for each in anchor)

        self._filed[item] = min(_anchors(pods), key=crowd)
        for feature in self._filed[item]:
            self._shelves.setdefault(feature, {})[item] = None

    def remove(self, item: T) -> None:
        _unfile(self._shelves, item, self._filed.pop(item))

    def candidates(self, namespace: str, labels: Labels) -> Iterator[T]:
        shelves = map(self._shelves.get, _features(namespace, labels))
        return chain.from_iterable(filter(None, shelves))


def _unfile(shelves: dict[Feature, dict[T, None]], item: T, features: Iterable[Feature]) -> None:
    for feature in features:
        del shelves[feature][item]
        if not shelves[feature]:
            del shelves[feature]


class Query(NamedTuple):
    """Some sets of pods, whose common members are to be counted on each node."""

    sets: tuple[PodSet, ...]
    """A pod counts if it is in all of these."""
    counts_terminating: bool


class _Cohort:
    __slots__ = ("counts", "epoch", "labels", "namespace", "tallies", "terminating")

    def __init__(self, namespace: str, labels: Labels, terminating: bool) -> None:
        self.namespace, self.labels, self.terminating = namespace, labels, terminating
        self.counts = NodeCounts()
        self.tallies: list[NodeCounts] = []
        self.epoch = 0

    def features(self, keys: set[str]) -> list[Feature]:
        return [each for each in _features(self.namespace, self.labels) if each[0] in keys]


class PodSelectorIndex:
    """Counts the pods that a selector matches on each node, and keeps that up to date."""

    def __init__(self) -> None:
        self.namespaces: dict[str, Labels] = {}
        self._cohorts: dict[tuple[str, Labels, bool], _Cohort] = {}
        self._shelves: dict[Feature, dict[_Cohort, None]] = {}
        self._shelved: set[str] = set()
        """The keys of the features that queries have used. A cluster without any pays nothing."""
        self._tallies: dict[Query, NodeCounts] = {}
        self._queries: SelectorIndex[Query] = SelectorIndex()
        self.version = 0
        """Rises when a namespace's labels change."""
        self._epoch = 0
        """Rises when the set of queries changes, which outdates each cohort's `tallies`."""

    def count(self, query: Query) -> NodeCounts:
        """How many pods on each node the query selects. Good until the next pod moves."""
        tally = self._tallies.pop(query, None) or self._start_tally(query)
        self._tallies[query] = tally
        return tally

    def move(self, pod: Pod, column: int, move: int) -> QueueingHints:
        demand = pod.demand
        key = (demand.namespace, demand.labels, pod.terminating)
        cohort = self._cohorts.get(key)
        if cohort is None:
            cohort = self._cohorts[key] = _Cohort(*key)
            if self._shelved:
                self._shelve(cohort, self._shelved)
        if cohort.epoch != self._epoch:
            candidates = self._queries.candidates(demand.namespace, demand.labels)
            cohort.tallies = [self._tallies[q] for q in candidates if self._counts(q, cohort)]
            cohort.epoch = self._epoch
        for tally in cohort.tallies:
            tally.add(column, move)
        cohort.counts.add(column, move)
        if not cohort.counts.nonzero:
            del self._cohorts[key]
            if self._shelved:
                _unfile(self._shelves, cohort, cohort.features(self._shelved))
        return _moved(demand, move)

    def label_namespace(self, name: str, labels: Labels | None) -> QueueingHints:
        before = self._namespace_labels(name)
        if labels is None:
            self.namespaces.pop(name, None)
        else:
            self.namespaces[name] = labels
        if before == self._namespace_labels(name):
            return ()
        self.version += 1
        for query in list(self._tallies):
            if any(pods.namespace_selector for pods in query.sets):
                self._stop_tally(query)
        return (Changed.NAMESPACE_LABELS,)

    def covers(self, pods: PodSet, namespace: str) -> bool:
        selector = pods.namespace_selector
        return namespace in pods.namespaces or (
            selector is not None and selector.matches(self._namespace_labels(namespace))
        )

    def selects(self, pods: PodSet, namespace: str, labels: Labels) -> bool:
        return pods.selector.matches(labels) and self.covers(pods, namespace)

    def selects_pod(self, pods: PodSet, pod: Pod) -> bool:
        return self.selects(pods, pod.namespace, pod.demand.labels)

    def usage(self, column: int) -> dict[tuple[str, Labels, bool], int]:
        counts = {key: cohort.counts.nonzero.get(column) for key, cohort in self._cohorts.items()}
        return {key: count for key, count in counts.items() if count}

    def _namespace_labels(self, name: str) -> dict[str, str]:
        # The API server labels every namespace with its name, so that holds for unseen ones too.
        return {NAMESPACE_NAME_LABEL: name, **self.namespaces.get(name, {})}

    def _counts(self, query: Query, cohort: _Cohort) -> bool:
        return (query.counts_terminating or not cohort.terminating) and all(
            self.selects(pods, cohort.namespace, cohort.labels) for pods in query.sets
        )

    def _shelve(self, cohort: _Cohort, keys: set[str]) -> None:
        for feature in cohort.features(keys):
            self._shelves.setdefault(feature, {})[cohort] = None

    def _start_tally(self, query: Query) -> NodeCounts:
        anchors = list(_anchors(query.sets[0]))
        # A label is nearly always the narrowest, and the others are on every pod.
        anchors = anchors[: max(len(anchors) - 2, 1)]
        if keys := {key for anchor in anchors for key, _ in anchor} - self._shelved:
            self._shelved |= keys
            for cohort in self._cohorts.values():
                self._shelve(cohort, keys)
        if len(self._tallies) >= _MOST_QUERIES:
            self._stop_tally(next(iter(self._tallies)))
        choices = [[self._shelves.get(f, {}) for f in anchor] for anchor in anchors]
        tally = NodeCounts()
        for shelf in min(choices, key=lambda shelves: sum(map(len, shelves))):
            for cohort in shelf:
                if self._counts(query, cohort):
                    for column, count in cohort.counts.nonzero.items():
                        tally.add(column, count)
        self._queries.add(query, query.sets[0])
        self._epoch += 1
        return tally

    def _stop_tally(self, query: Query) -> None:
        del self._tallies[query]
        self._queries.remove(query)
        self._epoch += 1


def _moved(demand: Demand, move: int) -> QueueingHints:
    # A generator, as nobody reads it unless a pod is waiting.
    for feature in _features(demand.namespace, demand.labels):
        yield move, feature
