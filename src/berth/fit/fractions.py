"""Fractions of GPUs. Each GPU group in use borrows one whole card from the ledger of resources."""

import uuid
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import combinations_with_replacement, count, islice
from typing import NamedTuple

import numpy as np

from berth.fit.capacity import Capacity, Limit
from berth.fit.columns import Integers, Mask
from berth.fit.hints import Changed, QueueingHints, StaleNode
from berth.fit.ledger import Chargeable, Draft, NodeChange
from berth.fit.predicates import Miss, Predicate
from berth.fit.resources import Loan, ResourceLedger
from berth.fit.table import NodeTable
from berth.model.cards import Cards
from berth.model.cpus import Locality
from berth.model.fractions import (
    MEMORY_LABEL,
    UNKNOWN_MEMORY,
    WHOLE_GPU,
    Fraction,
    FractionCards,
    GroupGrant,
)
from berth.model.frozen import EMPTY, of_type
from berth.model.node import Node
from berth.model.pod import Pod
from berth.model.refusal import Reason, Refusal
from berth.model.resources import PODS, Resources
from berth.model.words import counted


class _Layout(NamedTuple):
    """By node."""

    card: Integers
    is_labelled: Mask
    is_shareable: Mask
    """Its `WHOLE_GPU` counts cards, and not MIG instances or HAMi's slots."""


class FractionLedger(Chargeable[Fraction, GroupGrant]):
    """Puts a fraction in the fullest groups that have room, and else opens new ones, as in KAI."""

    borrows = True

    def __init__(self, table: NodeTable, resources: ResourceLedger) -> None:
        self._table, self._resources = table, resources
        self.groups: dict[int, dict[str, list[int]]] = {}
        """By column and name: the MiB that each of its pods has."""
        resources.loans[WHOLE_GPU] = Loan(self._part_of_cards)
        self._room: Integers = np.zeros((0, 0), dtype=np.int64)
        """The free MiB in each group, with a column for each node. It is mended when it is read."""
        self._outdated: set[int] = set()
        self._has_adopted = False

    def need(self, pod: Pod) -> Fraction | None:
        return of_type(Fraction, pod.details) if pod.details else None

    def predicates(self, need: Fraction) -> Iterator[Predicate]:
        possible = self._table.occupied.copy()
        for passes, code, problem, hint in self._lasting_rules(need):
            possible &= passes
            yield _lasting(passes, Refusal(code, problem), Miss(problem, hint))
        joined = self.joinable(need)
        has_room = joined + self._idle >= need.devices
        yield Predicate(
            has_room | ~possible,
            (Changed.ROOM, self),
            partial(self._refusal, need),
            partial(self._miss, need),
        )
        slots = self._resources.supplies[PODS].free
        message = "needs a second pod slot, for the reservation pod of a new GPU group"
        yield Predicate(
            (joined >= need.devices) | (slots != 1) | ~(has_room & possible),
            (Changed.ROOM, PODS, self),
            lambda _: Refusal(f"OutOf{PODS}", message, curable=True),
            lambda _: Miss("lacks 1 pod slot", blame=lambda _: 1, gap=1),
        )

    def joinable(self, need: Fraction) -> Integers:
        """For each node, how many of its groups have room for it."""
        joinable: Integers = (self._free() >= self._memory(need)).sum(axis=0)
        return joinable

    def caveats(self, pod: Pod, nodes: Mask) -> Iterator[Reason]:
        if (need := self.need(pod)) is None:
            return
        joined = self.joinable(need) * nodes
        if columns := np.flatnonzero(joined).tolist():
            node = self._table.node
            _, name, at = min((*self._with_room(need, it)[0], node(it).name) for it in columns)
            message = f"it can join a GPU group; the fullest is {name} on {at}"
            yield Reason(Refusal("JoinsGpuGroup", message), len(columns))
        if opening := int(np.count_nonzero(nodes & (joined < need.devices))):
            yield Reason(Refusal("OpensGpuGroup", "it would take an idle GPU"), opening)

    def limits(self, need: Fraction) -> Iterable[Limit]:
        places, freed = partial(self._places, need), partial(self._places_freed, need)
        return [Limit(need, need.devices, places, freed, self._table.version)]

    def is_counted(self, need: Fraction, column: int) -> bool:
        return False

    def capacity(self, need: Fraction, capacity: Capacity) -> None:
        for passes, *_ in self._lasting_rules(need):
            capacity.nodes &= passes
        capacity.limits += self.limits(need)
        capacity.exact = False

    def propose(self, need: Fraction, pod: Pod, draft: Draft) -> GroupGrant:
        fullest = [name for _, name in self._with_room(need, draft.column)[: need.devices]]
        return self._grant(need, pod, draft.column, fullest)

    def alternatives(
        self, need: Fraction, pod: Pod, draft: Draft, peers: Sequence[Fraction]
    ) -> Iterator[GroupGrant]:
        if need.devices == 1 and set(peers) <= {need}:  # Equal parts pack best as proposed.
            return
        alike: dict[int, list[str]] = {}
        for free, name in self._with_room(need, draft.column):
            alike.setdefault(free, []).append(name)
        for new in range(min(need.devices, int(self._idle[draft.column])) + 1):
            for frees in combinations_with_replacement(alike, need.devices - new):
                names = [name for free in alike for name in alike[free][: frees.count(free)]]
                if len(names) == len(frees):
                    yield self._grant(need, pod, draft.column, names)

    def confirms(self, need: Fraction, grant: GroupGrant | None, column: int) -> bool:
        if grant is None or grant.card != self._layout.card[column]:
            return False
        groups = self.groups.get(column, {})
        used = [sum(groups[name]) for name in grant.groups if name in groups]
        has_cards = len(grant.groups) - len(used) <= int(self._idle[column])
        return has_cards and max(used, default=0) + grant.memory <= grant.card

    def adopt(self, pod: Pod, earlier: GroupGrant | None) -> GroupGrant | None:
        """A pod whose groups are not known is taken to have cards of its own."""
        if (need := self.need(pod)) is None or pod.node is None:
            return earlier
        self._has_adopted = True
        known, node = of_type(GroupGrant, pod.details) or earlier, self._table.get(pod.node)
        cards = node.allocatable.get(WHOLE_GPU, 0) if node else 0
        guessed = islice(_names(pod, pod.node), min(need.devices, max(cards, 1)))
        return GroupGrant(known.groups if known else tuple(sorted(guessed)), need, _card(node))

    def least_charge(self, pod: Pod) -> Resources:
        if (need := self.need(pod)) is None:
            return EMPTY
        return need.charge_on(max(int(self._layout.card.max(initial=1)), need.memory))

    def charge_varies(self, pod: Pod) -> bool:
        return (need := self.need(pod)) is not None and need.memory > 0

    def remoteness(self, need: Fraction, pod: Pod, column: int, locality: Locality) -> float:
        return 0  # Kubelet picks a group's card.

    def take(self, grant: GroupGrant, column: int) -> QueueingHints:
        groups = self.groups.setdefault(column, {})
        before = len(groups)
        for name in grant.groups:
            groups.setdefault(name, []).append(grant.memory)
        self._changed(column)
        return (self,) * (len(groups) > before)

    def release(self, grant: GroupGrant, column: int) -> QueueingHints:
        groups = self.groups[column]
        for name in grant.groups:
            groups[name].remove(grant.memory)
            if not groups[name]:
                del groups[name]
        if not groups:
            del self.groups[column]
        self._changed(column)
        return ()

    def usage(self, column: int) -> dict[str, list[int]]:
        return {name: sorted(parts) for name, parts in self.groups.get(column, {}).items()}

    def observe(self, change: NodeChange) -> QueueingHints:
        column, old, new = change
        if old and new and (old.details, old.allocatable) == (new.details, new.allocatable):
            return ()
        self.__dict__.pop("_layout", None)
        if column in self.groups:
            self._outdated.add(column)
        is_stale = self._has_adopted and (old is None or _card(old) != _card(new))
        return (self, StaleNode(new.name)) if new and is_stale else (self,)

    def _changed(self, column: int) -> None:
        self._outdated.add(column)
        self._resources.lend(WHOLE_GPU, column, len(self.groups.get(column, ())))

    @cached_property
    def _layout(self) -> _Layout:
        nodes = self._table.nodes
        details = [node.details if node else () for node in nodes]
        cards = [of_type(FractionCards, each) or FractionCards() for each in details]
        shareable = [
            not it.is_mig and of_type(Cards, each) is None
            for it, each in zip(cards, details, strict=True)
        ]
        return _Layout(
            np.array([it.memory or UNKNOWN_MEMORY for it in cards], np.int64),
            np.array([it.memory is not None for it in cards], np.bool_),
            np.array(shareable, np.bool_),
        )

    @property
    def _idle(self) -> Integers:
        return self._resources.supplies[WHOLE_GPU].free

    def _free(self) -> Integers:
        rows = max((len(self.groups.get(column, ())) for column in self._outdated), default=0)
        more = max(rows - len(self._room), 0), self._table.width - self._room.shape[1]
        if any(more):
            self._room = np.pad(self._room, ((0, more[0]), (0, more[1])))
        while self._outdated:
            column = self._outdated.pop()
            card, groups = self._layout.card[column], self.groups.get(column, {}).values()
            self._room[:, column] = 0
            self._room[: len(groups), column] = [max(card - sum(parts), 0) for parts in groups]
        return self._room

    def _memory(self, need: Fraction) -> Integers:
        """`Fraction.memory_on` each node."""
        card = self._layout.card
        if need.memory:
            return np.full_like(card, need.memory)
        return np.maximum((card * need.portion).astype(np.int64), 1)

    def _lasting_rules(self, need: Fraction) -> Iterator[tuple[Mask, str, str, str]]:
        """Each with the nodes that pass, its code, the problem and a hint."""
        card, is_labelled, is_shareable = self._layout
        cards, wanted = self._resources.supplies[WHOLE_GPU].offer.allocatable, need.devices
        lack = f"has fewer than {wanted:,} GPUs" if wanted > 1 else "has no GPU"
        yield (
            cards >= wanted,
            f"OutOf{WHOLE_GPU}",
            lack,
            f"add a node with {counted(wanted, 'GPU')}",
        )
        divided = "has its cards divided by MIG or HAMi"
        yield is_shareable | (cards == 0), "ModeNotFit", divided, "use a node with whole cards"
        if need.memory:
            unknown = f"has no label {MEMORY_LABEL}"
            yield is_labelled | (cards == 0), "GpuMemoryUnknown", unknown, "give it that label"
            small = f"has cards of less than {need.memory:,} MiB"
            yield (card >= need.memory) | ~is_labelled, "CardTooSmall", small, "ask for less"

    def _places(self, need: Fraction) -> Integers:
        """For each node, how often the part of one card fits."""
        memory = self._memory(need)
        places: Integers = (self._free() // memory).sum(axis=0)
        return places + self._idle * (self._layout.card // memory)

    def _places_freed(
        self, need: Fraction, pod: Pod, grants: Iterable[object], column: int
    ) -> float:
        card = int(self._layout.card[column])
        memory, grant = need.memory_on(card), of_type(GroupGrant, grants)
        in_groups = len(grant.groups) * -(-grant.memory // memory) if grant else 0
        return in_groups + pod.demand.resources.get(WHOLE_GPU, 0) * (card // memory)

    def _part_of_cards(self, pod: Pod, grants: Iterable[object], column: int) -> float:
        """A group's card is free once all its pods have left, so each holds an equal part."""
        grant, groups = of_type(GroupGrant, grants), self.groups.get(column, {})
        return sum(1 / (len(groups.get(name, ())) or 1) for name in grant.groups) if grant else 0

    def _with_room(self, need: Fraction, column: int) -> list[tuple[int, str]]:
        """The free MiB and the name of each, the fullest first."""
        card, groups = int(self._layout.card[column]), self.groups.get(column, {})
        frees = ((card - sum(parts), name) for name, parts in groups.items())
        return sorted(each for each in frees if each[0] >= need.memory_on(card))

    def _grant(self, need: Fraction, pod: Pod, column: int, joined: list[str]) -> GroupGrant:
        node, groups = self._table.node(column), self.groups.get(column, {})
        unused = (name for name in _names(pod, node.name) if name not in groups)
        names = sorted([*joined, *islice(unused, need.devices - len(joined))])
        return GroupGrant(tuple(names), need, _card(node))

    def _refusal(self, need: Fraction, refused: Mask) -> Refusal:
        size = f"{need.memory:,} MiB" if need.memory else f"{need.portion:g}"
        if need.devices > 1:
            most = int((self.joinable(need) + self._idle)[refused].max())
            message = f"needs {size} of each of {need.devices:,} GPUs, and has that on {most:,}"
        else:
            free = self._free().max(axis=0, initial=0)[refused]
            part = (free / self._layout.card[refused]).max()
            left = f"{free.max():,} MiB" if need.memory else f"{part:.4g}"
            message = f"needs {size} of a GPU, and at most {left} of one is free"
        return Refusal("GpuGroupsFull", message, curable=True)

    def _miss(self, need: Fraction, column: int) -> Miss:
        card = int(self._layout.card[column])
        gap = need.devices - int(self.joinable(need)[column] + self._idle[column])

        def blame(pod: Pod) -> int:
            other = self.need(pod)
            is_enough = other is not None and other.memory_on(card) >= need.memory_on(card)
            return pod.demand.resources.get(WHOLE_GPU, 0) or is_enough

        lacking = f"room on {counted(gap, 'GPU')}"
        return Miss(f"lacks {lacking}", blame=blame, gap=gap)


def _lasting(passes: Mask, refusal: Refusal, miss: Miss) -> Predicate:
    hints = Changed.NODE_LABELS, Changed.ROOM
    return Predicate(passes, hints, lambda _: refusal, lambda _: miss, hopeless=lambda: ~passes)


def _card(node: Node | None) -> int:
    cards = of_type(FractionCards, node.details) if node else None
    return (cards.memory if cards else None) or UNKNOWN_MEMORY


def _names(pod: Pod, node: str) -> Iterator[str]:
    """For the groups that a pod opens. KAI's binder knows a group by its name alone."""
    return (str(uuid.uuid5(uuid.NAMESPACE_OID, f"{pod.uid}/{node}/{n}")) for n in count())
