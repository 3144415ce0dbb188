"""The idle devices that a request could use, counted on all nodes.

Devices that can be shared count as unlimited, and partitions as if they drew on no counter.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator

import numpy as np
from msgspec.structs import replace

from berth.fit.capacity import Capacity, DeviceLimits, Limit, cluster_wide
from berth.fit.claims.answers import Answers
from berth.fit.claims.matching import ClaimShape
from berth.fit.claims.partial import Partial
from berth.fit.claims.problem import Problem
from berth.fit.columns import Floats, Integers, Memo, widened
from berth.fit.table import NodeTable
from berth.model.claims import ClaimGrant, ClaimSpec, Constraint, Option
from berth.model.cpusets import members, union
from berth.model.frozen import FrozenMap, of_type
from berth.model.pod import Pod


class _IdleDevices:
    """For one request: a row for each value of the attribute that its devices must share."""

    def __init__(self, table: NodeTable, answers: Answers, request: ClaimShape) -> None:
        self._table, self._answers, self._request = table, answers, request
        self._groups: dict[int, list[int]] = {}
        self._free: Floats = np.zeros((1, 0))
        self._as_of = 0
        self.roaming: set[int] = set()
        """The nodes that reach a device which is not theirs alone."""

    def by_value(self) -> Floats:
        stamps = self._answers.device_sets.stamps
        if self._as_of != stamps.now:
            if more := self._table.width - self._free.shape[1]:
                self._free = np.pad(self._free, ((0, 0), (0, more)))
            for column in stamps.since(self._as_of).tolist():
                self._count(column)
            self._as_of = stamps.now
        return self._free

    def by_node(self) -> Floats:
        free: Floats = self.by_value()[0]
        return free

    def in_all(self) -> float:
        """Over all nodes, each device once."""
        if np.isinf(self.by_value()).any():
            return np.inf
        idle = set()
        sets = {self._answers.device_sets[column]: column for column in self._groups}
        for device_set, column in sets.items():
            devices = union(self._groups[column]) & ~device_set.supply.in_use
            idle.update([device_set.offers[number].id for number in members(devices)])
        return len(idle)

    def held_by_value(self, _: Pod, grants: Iterable[object], column: int) -> list[float]:
        grant, devices, rows = of_type(ClaimGrant, grants), 0, len(self.by_value())
        for claimed in grant.claims if grant and column in self._groups else ():
            numbers = self._answers.device_sets[column].numbers
            for result in claimed.allocation.results if claimed.allocation else ():
                devices |= 1 << numbers[result.device] if result.device in numbers else 0
        held = [float((devices & group).bit_count()) for group in self._groups.get(column, ())]
        return held + [0.0] * (rows - len(held))

    def held(self, pod: Pod, grants: Iterable[object], column: int) -> float:
        return self.held_by_value(pod, grants, column)[0]

    def _count(self, column: int) -> None:
        if self._groups.pop(column, None):
            self._free[:, column] = 0
            self.roaming.discard(column)
        if self._table.nodes[column] is None or not self._answers.device_sets[column].offers:
            return
        matching = self._answers.matching(self._request, column)
        device_set, [choices] = matching.device_set, matching.ask.requests
        candidates = union(choice.candidates for choice in choices)
        rules = (matching.ask.rules[number] for number in choices[0].rules if len(choices) == 1)
        values = next((rule.groups for rule in rules if not rule.distinct), (candidates,))
        if not (groups := [each & candidates for each in values if each & candidates]):
            return
        self._groups[column] = groups
        if len(groups) > len(self._free):
            self._free = np.pad(self._free, ((0, len(groups) - len(self._free)), (0, 0)))
        shareable, in_use = device_set.layout.shareable, device_set.supply.in_use
        for row, group in enumerate(groups):
            self._free[row, column] = np.inf if group & shareable else (group & ~in_use).bit_count()
        if not device_set.is_local:
            self.roaming.add(column)


class ClaimLimits:
    """A request goes by a shape that asks for one of its devices, so equal ones share a count."""

    def __init__(self, table: NodeTable, answers: Answers, version: Callable[[], Hashable]) -> None:
        self._version = version
        self._idle: Memo[ClaimShape, _IdleDevices] = Memo(
            lambda request: _IdleDevices(table, answers, request), limit=256
        )
        self._requests: Memo[ClaimShape, list[tuple[ClaimShape, int]]] = Memo(
            lambda shape: list(_requests(shape))
        )
        self._classes: Memo[ClaimShape, Counter[ClaimShape]] = Memo(_classes)

    def of_classes(self, shape: ClaimShape) -> list[Limit]:
        """What its requests take of each class, whichever of its devices they select."""
        return [self._by_node(request, count) for request, count in self._classes[shape].items()]

    def roaming(self, shape: ClaimShape) -> set[int]:
        """The nodes on which another node's pods may hold what it needs."""
        idle = [self._idle[request] for request, _ in self._requests[shape]]
        for each in idle:
            each.by_value()
        return set[int]().union(*(each.roaming for each in idle))

    def add_to(self, capacity: Capacity, shape: ClaimShape) -> None:
        limits, waived = self.of_classes(shape), None
        if not capacity.evicts_nearby and (roaming := self.roaming(shape)):
            waived = np.isin(np.arange(len(capacity.nodes)), list(roaming))
        for request, count in self._requests[shape]:
            idle = self._idle[request]
            if (rows := len(idle.by_value())) > 1:
                key, version = (request, rows), self._version()
                limit = Limit(key, count, idle.by_value, idle.held_by_value, version)
                capacity.device_limits.append(DeviceLimits([limit], waived=waived))
            elif request not in self._classes[shape]:
                limits.append(self._by_node(request, count))
            if idle.roaming:
                capacity.shared.append(cluster_wide(request, count, idle.in_all(), _devices_held))
        for limit in limits:
            free = limit.free if waived is None else np.where(waived, np.inf, limit.free()).copy
            capacity.limits.append(limit._replace(free=free))

    def _by_node(self, request: ClaimShape, count: int) -> Limit:
        idle = self._idle[request]
        return Limit(request, count, idle.by_node, idle.held, self._version())


def _one_of(shape: ClaimShape, options: Iterable[Option], *constraints: Constraint) -> ClaimShape:
    options = tuple(options)
    classes = FrozenMap({it.device_class: shape.classes[it.device_class] for it in options})
    return ClaimShape((("", ClaimSpec((options,), constraints)),), classes, shape.taint_rules)


def _requests(shape: ClaimShape) -> Iterator[tuple[ClaimShape, int]]:
    """Each with the fewest devices that would meet it. Admin access occupies none."""
    for _, spec in shape.claims:
        for options in (each for each in spec.requests if not any(it.admin for it in each)):
            constraints = [
                replace(constraint, requests=())
                for constraint in spec.constraints
                if all(constraint.covers(option.name) for option in options)
            ]
            ones = (replace(option, name="", count=1) for option in options)
            yield _one_of(shape, ones, *constraints), min(it.count or 1 for it in options)


def _classes(shape: ClaimShape) -> Counter[ClaimShape]:
    """A toleration or a capacity may open devices that the class alone does not."""
    counts: Counter[ClaimShape] = Counter()
    for request, count in _requests(shape):
        [(_, spec)] = request.claims
        if len(request.classes) == 1 and not any(
            o.tolerations or o.capacity for o in spec.requests[0]
        ):
            counts[_one_of(shape, [Option("", next(iter(request.classes)))])] += count
    return counts


def _devices_held(_: Pod, grants: Iterable[object], __: int) -> float:
    grant = of_type(ClaimGrant, grants)
    allocations = (claimed.allocation for claimed in grant.claims) if grant else ()
    return sum(len(allocation.results) for allocation in allocations if allocation)


class DeviceCounts:
    """How many whole devices of a class each node has, and has free. Policies read it."""

    def __init__(self, table: NodeTable, answers: Answers, any_one: ClaimShape) -> None:
        """`any_one` asks for one device of the class."""
        self.stamps = answers.device_sets.stamps
        self._table, self._answers, self._shape = table, answers, any_one
        self._idle: Memo[Problem, int] = Memo(_idle)
        self._offered: Integers = np.zeros(0, dtype=np.int64)
        self._free: Integers = np.zeros(0, dtype=np.int64)
        self._as_of = 0

    @property
    def offered(self) -> Integers:
        self._refresh()
        return self._offered

    @property
    def free(self) -> Integers:
        self._refresh()
        return self._free

    def _refresh(self) -> None:
        if self._as_of == self.stamps.now:
            return
        self._offered = widened(self._offered, self._table.width)
        self._free = widened(self._free, self._table.width)
        for column in self.stamps.since(self._as_of).tolist():
            self._offered[column] = self._free[column] = 0
            if self._table.nodes[column]:
                matching = self._answers.matching(self._shape, column)
                self._offered[column] = self._idle[matching.problem(vacant=True)]
                self._free[column] = self._idle[matching.problem()]
        self._as_of = self.stamps.now


def _idle(problem: Problem) -> int:
    [want] = Partial.start(problem, problem.ask.requests[0]).wants
    return (want.open & ~problem.supply.in_use).bit_count()
