"""Rules of preemption: from which queues a pod may take, and up to which priority."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from berth.model.resources import Resources
from berth.queues.tree import Account, Queue, Tree

Leaving = Mapping[Queue, Mapping[str, int]]
"""Usage that is on its way out or merely held, and so keeps no queue at its guarantee."""


class Target(NamedTuple):
    """The terms on which one leaf's pods may be evicted."""

    ceiling: float
    """The highest priority of a victim."""
    guarded: tuple[Queue, ...]
    """The queues whose guarantees an eviction here must respect."""


VictimQueues = dict[Queue, Target]


class VictimRule(Protocol):
    """Whom a pod may evict. Rules that are equal give equal answers, and share their proofs."""

    @property
    def by_priority(self) -> bool:
        """Whether every victim is of lower priority. Its nomination then yields to a higher one."""

    @property
    def delay(self) -> float:
        """Seconds for which the pod must have waited."""

    def victim_queues(self, priority: int, charge: Resources) -> VictimQueues:
        """The leaves whose pods may go, for a job of this priority and size."""

    def widest(self, priority: int) -> VictimQueues:
        """Covers `victim_queues` of every rule of this class."""

    def is_satisfied(self, charge: Resources, leaving: Iterable[tuple[Queue, Resources]]) -> bool:
        """A quick proof that `victim_queues` is empty, even with these charges gone."""

    def depends_on(self) -> list[tuple[Account, str]]:
        """The usage, by account and resource, that can change `victim_queues`."""

    def __hash__(self) -> int: ...


@dataclass(frozen=True, slots=True)
class ByPriority:
    """Plain Kubernetes: anything of lower priority. A queue file's guarantees still hold."""

    tree: Tree
    by_priority = True
    delay = 0.0

    def victim_queues(self, priority: int, charge: Resources) -> VictimQueues:
        return self.widest(priority)

    def widest(self, priority: int) -> VictimQueues:
        return {
            queue: Target(priority - 1, guaranteed(queue.lineage) if self.tree.has_file else ())
            for queue in open_to_preemption(self.tree.queues.values())
        }

    def is_satisfied(self, charge: Resources, leaving: Iterable[tuple[Queue, Resources]]) -> bool:
        return False

    def depends_on(self) -> list[tuple[Account, str]]:
        return []


def within(top: Queue) -> VictimQueues:
    """For shrinking a queue to a lowered maximum, whatever the priorities."""
    return {
        queue: Target(math.inf, guaranteed(queue.lineage[: queue.lineage.index(top) + 1]))
        for queue in open_to_preemption(top.walk())
    }


def surplus_of(queue: Queue, leaving: Leaving) -> dict[str, int]:
    """How far it is above its guarantee, or below if negative."""
    used, surplus = queue.account.used, {}
    for name, owed in queue.spec.guaranteed.items():
        surplus[name] = used.get(name, 0) - owed
    if going := leaving.get(queue):
        return {name: spare - going.get(name, 0) for name, spare in surplus.items()}
    return surplus


def can_spare(surplus: Mapping[str, int], charge: Mapping[str, int]) -> bool:
    """A queue must be above its guarantee in something that it loses, and fall below in nothing.

    A resource of which it uses less than it is owed anyway does not shield the rest.
    """
    lost = [(spare, charge[name]) for name, spare in surplus.items() if charge.get(name)]
    if any(0 <= spare < amount for spare, amount in lost):
        return False
    return not lost or any(spare >= 0 for spare, _ in lost)


def open_to_preemption(queues: Iterable[Queue]) -> Iterator[Queue]:
    return (q for q in queues if q.applications and q.spec.settings.preemption_policy != "disabled")


def guaranteed(queues: tuple[Queue, ...]) -> tuple[Queue, ...]:
    return tuple(queue for queue in queues if queue.spec.guaranteed)
