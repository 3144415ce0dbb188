"""The bound pods that could be evicted, as arrays, so that all nodes can be judged at once."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce

import numpy as np

from berth.engine.cache import Assignment
from berth.fit.capacity import Limit, SharedLimit
from berth.fit.columns import Floats, Integers, Mask
from berth.fit.pod_index import SelectorIndex
from berth.fit.resources import SIZES
from berth.model.demand import PodSet
from berth.model.gangs import Budget
from berth.model.pod import Pod
from berth.model.resources import Resources, beyond

BudgetKey = tuple[str, str]

SPARED = 2.0**33
"""Added to the priority of a pod that asks to be spared, which puts it above all that do not."""
_OBJECTS = 0.5
"""Added for one that asks not to be disrupted, which puts it above its equals only."""
_UNDATED = 1e12
"""Later than any date, for the pods that go by their place in the input."""
_MOST_LIMITS = 64
_beyond = lru_cache(maxsize=4096)(beyond)


@dataclass(slots=True)
class _Holdings:
    """What each pod holds of one limit. It is worked out for a pod when it is first asked."""

    version: Hashable
    amounts: Floats
    known: Mask


class Candidates:
    """Each pod has a slot in every array."""

    def __init__(self) -> None:
        self.slots: dict[str, int] = {}
        self.assignments: list[Assignment | None] = []
        self.priorities: Counter[int] = Counter()
        self.column: Integers = np.zeros(0, dtype=np.int64)
        self.queue: Integers = np.zeros(0, dtype=np.int64)
        """Its leaf's number, plus one. A vacant slot has 0."""
        self.priority: Floats = np.zeros(0)
        self.worth: Floats = np.zeros(0)
        self.born: Floats = np.zeros(0)
        self.requests: dict[str, Floats] = {name: np.zeros(0) for name in SIZES}
        self.extras: dict[str, Floats] = {}
        """What its queue is charged for it on top of its requests."""
        self.gang: Integers = np.zeros(0, dtype=np.int64)
        """One more than the slot of its gang's first member; 0 if it is in none."""
        self.gang_size: Integers = np.zeros(0, dtype=np.int64)
        """How many would go if its gang went whole."""
        self.is_needed: Mask = np.zeros(0, dtype=np.bool_)
        """Its gang cannot do without it."""
        self._vacant: list[int] = []
        self._holdings: dict[Hashable, _Holdings] = {}
        self.allowances: dict[BudgetKey, int] = {}
        self.covered: dict[BudgetKey, set[int]] = {}
        self._budgets: dict[BudgetKey, Budget] = {}
        self._index: SelectorIndex[BudgetKey] = SelectorIndex()
        self._in_namespace: dict[str, set[int]] = {}

    def put(
        self, assignment: Assignment, column: int, queue: int, charge: Resources, priority: int
    ) -> None:
        pod = assignment.pod
        self.discard(pod.uid)
        if not self._vacant:
            self._grow()
        slot = self.slots[pod.uid] = self._vacant.pop()
        self.assignments[slot] = assignment
        self.priorities[priority] += 1
        self.column[slot], self.queue[slot], self.priority[slot] = column, queue + 1, priority
        self.worth[slot] = priority + SPARED * pod.spared + _OBJECTS * pod.disruption.objects
        self.born[slot] = pod.created if math.isfinite(pod.created) else _UNDATED + pod.position
        requests = pod.demand.resources
        self._write(self.requests, slot, requests)
        if charge is not requests:
            self._write(self.extras, slot, _beyond(charge, requests))
        self._in_namespace.setdefault(pod.namespace, set()).add(slot)
        for key in self.budgets_of(pod):
            self.covered[key].add(slot)

    def discard(self, uid: str) -> None:
        if (slot := self.slots.pop(uid, None)) is None:
            return
        pod = self.assignment(slot).pod
        self.assignments[slot], self.queue[slot] = None, 0
        self.gang[slot], self.is_needed[slot] = 0, False
        self.priorities[priority := int(self.priority[slot])] -= 1
        if not self.priorities[priority]:
            del self.priorities[priority]
        for amounts in (*self.requests.values(), *self.extras.values()):
            amounts[slot] = 0
        for holdings in self._holdings.values():
            holdings.known[slot] = False
        self._in_namespace[pod.namespace].remove(slot)
        if not self._in_namespace[pod.namespace]:
            del self._in_namespace[pod.namespace]
        for key in self.budgets_of(pod):
            self.covered[key].remove(slot)
        self._vacant.append(slot)

    def assignment(self, slot: int) -> Assignment:
        assignment = self.assignments[slot]
        assert assignment is not None
        return assignment

    def slots_of(self, uids: Iterable[str]) -> list[int]:
        return [slot for uid in uids if (slot := self.slots.get(uid)) is not None]

    def charged(self, resource: str, slots: Integers) -> Floats:
        parts = [it[resource].take(slots) for it in (self.requests, self.extras) if resource in it]
        return reduce(np.add, parts) if parts else np.zeros(len(slots))

    def held(self, limit: Limit | SharedLimit, devices: int, slots: Integers) -> Floats:
        if limit.held is None:
            requests = self.requests.get(limit.key) if isinstance(limit.key, str) else None
            return np.zeros((1, len(slots))) if requests is None else requests.take(slots)[None]
        held, key = limit.held, _key(limit, devices)

        def measure(each: Assignment, column: int) -> float | Sequence[float]:
            return held(each.pod, each.granted, column)

        return self.figures(key, limit.version, devices, measure, slots)

    def learn_held(self, limit: Limit, devices: int, nodes: Mask, most: int) -> bool:
        """Measures so many pods on these nodes ahead of `held`. True if none was left to do."""
        key = _key(limit, devices)
        is_current = key in self._holdings and self._holdings[key].version == limit.version
        slots = self.unknown(key) if is_current else np.flatnonzero(self.queue > 0)
        slots = slots[nodes[self.column[slots]]]
        self.held(limit, devices, slots[:most])
        return not len(slots)

    def figures(
        self,
        key: Hashable,
        version: Hashable,
        rows: int,
        measure: Callable[[Assignment, int], float | Sequence[float]],
        slots: Integers,
    ) -> Floats:
        """A column for each pod. It is measured once, until the pod or the version changes."""
        holdings = self._holdings.pop(key, None)
        if holdings is None or holdings.version != version:
            size = len(self.assignments)
            holdings = _Holdings(version, np.zeros((rows, size)), np.zeros(size, np.bool_))
        if len(self._holdings) >= _MOST_LIMITS:
            del self._holdings[next(iter(self._holdings))]
        self._holdings[key] = holdings
        if np.count_nonzero(known := holdings.known.take(slots)) < len(slots):
            unknown = slots[~known]
            assignments = map(self.assignment, unknown.tolist())
            found = list(map(measure, assignments, self.column[unknown].tolist()))
            holdings.amounts[:, unknown] = np.reshape(found, (len(unknown), rows)).T
            holdings.known[unknown] = True
        amounts = holdings.amounts
        return amounts[0].take(slots)[None] if rows == 1 else amounts.take(slots, 1)

    def unknown(self, key: Hashable) -> Integers:
        """The pods for which these figures have yet to be measured."""
        holdings, occupied = self._holdings.get(key), self.queue > 0
        return np.flatnonzero(occupied & ~holdings.known if holdings else occupied)

    def spend_budgets(self, pod: Pod, count: int) -> None:
        """What is given back never passes what a budget was last seen to allow."""
        for key in self.budgets_of(pod):
            self.allowances[key] = min(self.allowances[key] - count, self._budgets[key].allowed)

    def budgets_of(self, pod: Pod) -> Iterator[BudgetKey]:
        labels = pod.demand.labels
        for key in self._index.candidates(pod.namespace, labels) if self._budgets else ():
            if key[0] == pod.namespace and self._budgets[key].selector.matches(labels):
                yield key

    def put_budget(self, budget: Budget) -> None:
        key, known = budget.key, self._budgets.get(budget.key)
        if known is None or known.selector != budget.selector:
            self.discard_budget(key)
            self._index.add(key, PodSet(budget.selector, (budget.namespace,)))
            self.covered[key] = {
                slot
                for slot in self._in_namespace.get(budget.namespace, ())
                if budget.selector.matches(self.assignment(slot).pod.demand.labels)
            }
        self._budgets[key], self.allowances[key] = budget, budget.allowed

    def discard_budget(self, key: BudgetKey) -> None:
        if self._budgets.pop(key, None):
            self._index.remove(key)
            del self.covered[key], self.allowances[key]

    def _write(self, arrays: dict[str, Floats], slot: int, amounts: Resources) -> None:
        for name, amount in amounts.items():
            if name not in arrays:
                arrays[name] = np.zeros(len(self.assignments))
            arrays[name][slot] = amount

    def _grow(self) -> None:
        size = len(self.assignments)
        more = max(size // 2, 16)
        self.assignments += [None] * more
        self._vacant += range(size + more - 1, size - 1, -1)
        for name in (
            "column",
            "queue",
            "priority",
            "worth",
            "born",
            "gang",
            "gang_size",
            "is_needed",
        ):
            setattr(self, name, np.pad(getattr(self, name), (0, more)))
        for amounts in (self.requests, self.extras):
            amounts.update({name: np.pad(each, (0, more)) for name, each in amounts.items()})
        for holdings in self._holdings.values():
            holdings.amounts = np.pad(holdings.amounts, ((0, 0), (0, more)))
            holdings.known = np.pad(holdings.known, (0, more))


def _key(limit: Limit | SharedLimit, devices: int) -> Hashable:
    return limit.key, isinstance(limit, Limit), devices
