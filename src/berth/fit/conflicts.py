"""Things on a node that one pod's use keeps from another: host ports, inline disks, and MPS."""

from abc import abstractmethod
from collections.abc import Hashable, Iterable
from functools import partial
from typing import TypeVar

import numpy as np

from berth.fit.capacity import Capacity, Limit
from berth.fit.columns import Floats, NodeCounts
from berth.fit.hints import Changed, QueueingHints
from berth.fit.ledger import Allocator, Draft
from berth.fit.predicates import Miss, Predicate
from berth.fit.table import NodeTable
from berth.model.pod import Pod
from berth.model.refusal import Refusal

Use = TypeVar("Use", bound=Hashable)


class ConflictLedger(Allocator[tuple[Use, ...], tuple[Use, ...]]):
    """A pod's need is its uses. No two pods on a node may have uses that clash."""

    code: str
    noun: str

    def __init__(self, table: NodeTable) -> None:
        self._table = table
        self._users: dict[Hashable, dict[Use, NodeCounts]] = {}

    @abstractmethod
    def subject(self, use: Use) -> Hashable:
        """Only uses of one subject can clash."""

    @abstractmethod
    def clash(self, one: Use, other: Use) -> bool:
        """Given two of one subject."""

    def refusal(self, wanted: Use) -> Refusal:
        return Refusal(self.code, f"{self.noun} {wanted} is in use", curable=True)

    def miss(self, wanted: Use) -> Miss:
        fix = f"use another {self.noun.split()[-1]}"
        return Miss(f"lacks {self.noun} {wanted}", fix, blame=partial(self._held, wanted))

    def predicates(self, need: tuple[Use, ...]) -> Iterable[Predicate]:
        return map(self._predicate, need)

    def limits(self, need: tuple[Use, ...]) -> Iterable[Limit]:
        return [
            Limit(use, self.clash(use, use), partial(self._free, use), partial(self._held, use))
            for use in dict.fromkeys(need)
        ]

    def is_counted(self, need: tuple[Use, ...], column: int) -> bool:
        """Unequal uses clash too, and each has a limit of its own."""
        return False

    def capacity(self, need: tuple[Use, ...], capacity: Capacity) -> None:
        capacity.limits += self.limits(need)

    def propose(self, need: tuple[Use, ...], pod: Pod, draft: Draft) -> tuple[Use, ...]:
        return need

    def adopt(self, pod: Pod, earlier: object) -> tuple[Use, ...] | None:
        return self.need(pod)

    def take(self, grant: tuple[Use, ...], column: int) -> QueueingHints:
        for use in grant:
            users = self._users.setdefault(self.subject(use), {})
            users.setdefault(use, NodeCounts()).add(column, 1)
        return ()

    def release(self, grant: tuple[Use, ...], column: int) -> QueueingHints:
        for use in grant:
            users = self._users[self.subject(use)]
            users[use].add(column, -1)
            if not users[use].nonzero:
                del users[use]
            if not users:
                del self._users[self.subject(use)]
        return ()

    def usage(self, column: int) -> dict[Use, int]:
        return {
            use: counts.nonzero[column]
            for users in self._users.values()
            for use, counts in users.items()
            if column in counts.nonzero
        }

    def _held(self, wanted: Use, pod: Pod, *_: object) -> int:
        rivals = (use for use in self.need(pod) or () if self.subject(use) == self.subject(wanted))
        return sum(self.clash(wanted, use) for use in rivals)

    def _free(self, wanted: Use) -> Floats:
        """What the use takes of its own limit, less the uses that clash with it."""
        free = np.full(self._table.width, float(self.clash(wanted, wanted)))
        for use, counts in self._users.get(self.subject(wanted), {}).items():
            if self.clash(wanted, use):
                free -= counts.array(self._table.width)
        return free

    def _predicate(self, wanted: Use) -> Predicate:
        return Predicate(
            passes=self._free(wanted) >= self.clash(wanted, wanted),
            hints=(Changed.ROOM,),
            refusal=lambda _: self.refusal(wanted),
            miss=lambda _: self.miss(wanted),
        )
