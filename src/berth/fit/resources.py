"""Countable resources: CPU, memory, storage, huge pages, pod slots and extended resources."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from berth.fit.capacity import Capacity, Limit
from berth.fit.columns import Floats, Integers, Mask, Memo, NodeStamps
from berth.fit.extended import ExtendedResources
from berth.fit.hints import Changed, QueueingHints
from berth.fit.ledger import Allocator, Draft, NodeChange
from berth.fit.predicates import Amount, Miss, Predicate
from berth.fit.table import NodeTable
from berth.model.cards import Cards
from berth.model.frozen import FrozenMap, of_type
from berth.model.pod import Pod
from berth.model.refusal import Refusal
from berth.model.resources import (
    CPU,
    MEMORY,
    PODS,
    Resources,
    describe_amount,
    format_amount,
    is_accelerator,
    resource_title,
)
from berth.model.vendors import VENDORS
from berth.model.words import counted

COMMON = (CPU, MEMORY, PODS)
_VENDOR_WORDS = {vendor.count: vendor.word for vendor in VENDORS}
_NO_PLUGIN = "if a node has these devices, run their device plugin there"
SIZES = (CPU, MEMORY)
"""Which of two pods is the larger goes by the first of these, and then by the second."""


class Offer:
    """What all nodes offer of one resource."""

    __slots__ = ("allocatable", "offered", "unit")

    def __init__(self, allocatable: list[int]) -> None:
        self.allocatable: Integers = np.array(allocatable, dtype=np.int64)
        self.offered: Floats = (self.allocatable > 0).astype(np.float64)
        self.unit: Floats = 1 / np.maximum(self.allocatable, 1)
        """The fraction of each node that one unit takes."""


class Supply(NamedTuple):
    """One resource on all nodes: what each offers, and what is free."""

    offer: Offer
    free: Integers

    @property
    def spare(self) -> Floats:
        """The fraction of each node that is free."""
        return self.free * self.offer.unit


@dataclass(slots=True)
class Loan:
    """The units of a resource that another ledger has taken, for pods that do not request it."""

    part: Callable[[Pod, Iterable[object], int], float]
    """At most how many a pod's leaving gives back, given its grants and column."""
    takers: str = "pods share"
    """Who has them, for a message."""
    units: dict[int, int] = field(default_factory=dict)
    """By column."""
    version: int = 0


class ResourceLedger(Allocator[Resources, Resources]):
    """Counts pods' requests against what nodes can allocate."""

    def __init__(self, table: NodeTable, extended: ExtendedResources) -> None:
        self._table, self._extended = table, extended
        # Python integers are the truth: on an overcommitted node they go below zero, without bound.
        self._free: list[dict[str, int]] = []
        self.loans: dict[str, Loan] = {}
        self.total: dict[str, int] = {}
        """All that the nodes offer."""
        self._offers: Memo[str, Offer] = Memo(self._offer, limit=256)
        self._common_room: Floats | None = None
        self.stamps = NodeStamps()
        self.supplies: Memo[str, Supply] = Memo(self._supply, limit=256)
        self.footprints: Memo[Resources, Floats] = Memo(self._footprint, limit=256)
        self.weighted_units: Memo[FrozenMap[float], list[tuple[str, Floats]]] = Memo(self._weigh)
        """What one unit of each resource adds to a node's weighted mean of its free fractions."""

    def need(self, pod: Pod) -> Resources:
        return pod.demand.resources

    def admits(self, need: Resources, column: int) -> bool:
        free = self._free[column]
        for name, amount in need.items():
            if free.get(name, 0) < amount and not self._extended.is_from_slices(name, column):
                return False
        return True

    def screen(self, need: Resources, nodes: Mask) -> None:
        for name, amount in need.items():
            nodes &= self._at_least(name, self.supplies[name].free, amount)

    def predicates(self, need: Resources) -> Iterable[Predicate]:
        for name, amount in need.items():
            yield Predicate(
                passes=self._at_least(name, self.supplies[name].free, amount),
                hints=(Changed.ROOM, name),
                refusal=partial(self._refusal, name, amount),
                miss=partial(self._miss, name, amount),
                part=partial(self._part, name, amount),
                hopeless=partial(self._too_small, name, amount),
            )

    def limits(self, need: Resources) -> Iterable[Limit]:
        return [self._limit(name, amount) for name, amount in need.items()]

    def is_counted(self, need: Resources, column: int) -> bool:
        return not any(column in loan.units and name in need for name, loan in self.loans.items())

    def capacity(self, need: Resources, capacity: Capacity) -> None:
        capacity.limits += self.limits(need)
        for name, amount in need.items():
            capacity.nodes &= ~self._too_small(name, amount)
            capacity.exact &= not (name in self.loans and self.loans[name].units)

    def lend(self, name: str, column: int, units: int) -> None:
        """The loan on this node is now so many units, or other pods have a part in it."""
        loan = self.loans[name]
        self._add(FrozenMap({name: loan.units.pop(column, 0) - units}), column, 1)
        loan.version += 1
        if units:
            loan.units[column] = units

    def propose(self, need: Resources, pod: Pod, draft: Draft) -> Resources:
        return need

    def adopt(self, pod: Pod, earlier: Resources | None) -> Resources:
        return pod.demand.resources

    def take(self, grant: Resources, column: int) -> QueueingHints:
        self._add(grant, column, -1)
        return ()

    def release(self, grant: Resources, column: int) -> QueueingHints:
        self._add(grant, column, 1)
        return ()

    def observe(self, change: NodeChange) -> QueueingHints:
        column, old, new = change
        if old is None or new is None:
            self._free[column : column + 1] = [dict(new.allocatable) if new else {}]
            grown = []
        elif old.allocatable != new.allocatable:
            free = self._free[column]
            for name, amount in old.allocatable.items():
                free[name] -= amount
            for name, amount in new.allocatable.items():
                free[name] = free.get(name, 0) + amount
            grown = [
                n for n, amount in new.allocatable.items() if amount > old.allocatable.get(n, 0)
            ]
        else:
            return ()
        for node, sign in ((old, -1), (new, 1)):
            for name, amount in node.allocatable.items() if node else ():
                self.total[name] = self.total.get(name, 0) + sign * amount
        for memo in (self._offers, self.supplies, self.footprints, self.weighted_units):
            memo.clear()
        self._common_room = None
        self.__dict__.pop("_kinds", None)
        return grown

    def usage(self, column: int) -> dict[str, int]:
        allocatable = self._table.node(column).allocatable
        used = {name: allocatable.get(name, 0) - free for name, free in self._free[column].items()}
        return {name: amount for name, amount in used.items() if amount}

    def allocatable(self, name: str) -> Integers:
        """The most of it that pods may ask of each node, as far as this ledger has a say."""
        return self._or_plenty(name, self._offers[name].allocatable)

    def common_room(self) -> Floats:
        """Each node's free fractions of the resources that all nodes have, summed."""
        if self._common_room is None:
            self._common_room = np.array([self._room(each) for each in range(self._table.width)])
        return self._common_room

    def _room(self, column: int) -> float:
        room, free, node = 0.0, self._free[column], self._table.nodes[column]
        for name in COMMON:
            if node and (left := free.get(name, 0)) > 0:
                room += left / node.allocatable[name]
        return room

    def _add(self, grant: Resources, column: int, sign: int) -> None:
        free, supplies = self._free[column], self.supplies
        for name, amount in grant.items():
            left = free[name] = free.get(name, 0) + sign * amount
            if name in supplies:
                supplies[name].free[column] = left if left > 0 else 0
        if self._common_room is not None:
            self._common_room[column] = self._room(column)
        self.stamps.touch(column)

    def _limit(self, name: str, amount: int) -> Limit:
        free, loan = partial(self._free_of, name), self.loans.get(name)
        if loan is None or not loan.units:
            return Limit(name, amount, free)

        def held(pod: Pod, grants: Iterable[object], column: int) -> float:
            return pod.demand.resources.get(name, 0) + loan.part(pod, grants, column)

        return Limit(name, amount, free, held, loan.version)

    def _free_of(self, name: str) -> Integers:
        return self._or_plenty(name, self.supplies[name].free)

    def _part(self, name: str, amount: int) -> Floats:
        return self._free_of(name) / amount

    def _too_small(self, name: str, amount: int) -> Mask:
        return ~self._at_least(name, self._offers[name].allocatable, amount)

    def _at_least(self, name: str, amounts: Integers, amount: int) -> Mask:
        enough = amounts >= amount
        return (
            enough | self._extended.from_slices(name) if name in self._extended.classes else enough
        )

    def _or_plenty(self, name: str, amounts: Integers) -> Integers:
        return amounts + self._extended.plenty[name] if name in self._extended.classes else amounts

    def _offer(self, name: str) -> Offer:
        return Offer([node.allocatable.get(name, 0) if node else 0 for node in self._table.nodes])

    def _supply(self, name: str) -> Supply:
        free = [max(each.get(name, 0), 0) for each in self._free]
        return Supply(self._offers[name], np.array(free, dtype=np.int64))

    def _weigh(self, weights: FrozenMap[float]) -> list[tuple[str, Floats]]:
        total = sum(self._offers[name].offered * weight for name, weight in weights.items())
        share = 1 / np.where(np.asarray(total) > 0, total, 1)
        return [
            (name, self._offers[name].unit * weight * share) for name, weight in weights.items()
        ]

    def _footprint(self, need: Resources) -> Floats:
        """The fractions of each node that a need would take, summed over its resources."""
        kind_of, samples = self._kinds
        footprint = np.zeros(len(samples))
        for name, amount in need.items():
            footprint += self._offers[name].unit[samples] * amount
        return footprint.take(kind_of)

    @cached_property
    def _kinds(self) -> tuple[Integers, Integers]:
        """Nodes that offer the same are of one kind: each node's kind, and a node of each."""
        numbers: dict[Resources | None, int] = {}
        offers = (node.allocatable if node else None for node in self._table.nodes)
        kind_of = np.array([numbers.setdefault(each, len(numbers)) for each in offers], np.int64)
        return kind_of, np.unique(kind_of, return_index=True)[1]

    def _refusal(self, name: str, amount: int, refused: Mask) -> Refusal:
        supply = self.supplies[name]
        largest = int(supply.offer.allocatable[refused].max())
        most = largest if largest < amount else int(supply.free[refused].max())
        if not most:
            have = "none is free" if largest else "none is offered"
        elif largest < amount:
            have = f"the largest has {format_amount(name, most, amount)} in all"
        else:
            have = f"at most {format_amount(name, most, amount)} is free"
        offering = np.flatnonzero(refused & (supply.offer.allocatable > 0))
        message = f"needs {self._described(name, amount, offering, most)}, and {have}"
        return Refusal(f"OutOf{name}", message, curable=largest >= amount)

    def _miss(self, name: str, amount: int, column: int) -> Miss:
        allocatable = self._table.node(column).allocatable.get(name, 0)
        free = self._free[column].get(name, 0)
        figures = Amount(name, amount, free, allocatable)
        if allocatable < amount:
            has = f"only {self._described(name, allocatable, [column], amount)} in all"
            problem = f"has {has if allocatable else f'no {resource_title(name)}'}"
            is_unknown = not (self.total.get(name) or name in self._extended.classes)
            return Miss(problem, _NO_PLUGIN * (is_unknown and is_accelerator(name)), amount=figures)
        lacking = self._described(name, amount - free, [column])
        lent = self.loans[name].units.get(column, 0) if name in self.loans else 0
        part = f"{format_amount(name, lent)} of its {format_amount(name, allocatable)}"
        return Miss(
            f"lacks {lacking}" + (f", as {self.loans[name].takers} {part}" if lent else ""),
            blame=lambda pod: pod.demand.resources.get(name, 0),
            gap=amount - free,
            amount=figures,
        )

    def _described(
        self, name: str, amount: int, columns: Sequence[int] | Integers, beside: int | None = None
    ) -> str:
        """Where HAMi shares the cards, a node's count of GPUs is one of slots."""
        word = _VENDOR_WORDS.get(name)
        cards = (of_type(Cards, self._table.node(column).details) for column in columns)
        if word and len(columns) and all(each and word in each.by_vendor for each in cards):
            return counted(amount, f"{resource_title(name)} share")
        return describe_amount(name, amount, beside)
