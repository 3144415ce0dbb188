"""Rules of preemption: from which queues a pod may take, and up to which priority."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from berth.fit.columns import Memo
from berth.model.dialects import Dialect
from berth.model.frozen import FrozenMap
from berth.model.resources import Resources
from berth.queues.tree import Account, Queue, Tree

Leaving = Mapping[Queue, Mapping[str, int]]
"""Usage that is on its way out or merely held, and so keeps no queue at its guarantee."""


OVER_BUDGET = -(2**32)
"""As a victim, the priority of a pod that started when its budget was spent. No pod's is so low."""


class Floor(NamedTuple):
    """What evictions must leave a queue."""

    queue: Queue
    amounts: FrozenMap[int] | FrozenMap[float]
    is_firm: bool = True
    """Otherwise pods go for as long as it is above this, though the last may take it below."""


class Target(NamedTuple):
    """The terms on which one leaf's pods may be evicted."""

    ceiling: float
    """The highest priority of a victim."""
    guarded: tuple[Floor, ...]
    min_runtime: float = 0.0
    """Seconds after its start for which a job keeps its minimum of members."""


VictimQueues = dict[Queue, Target]


class VictimRule(Protocol):
    """Whom a pod may evict. Rules that are equal give equal answers, and share their proofs."""

    @property
    def by_priority(self) -> bool:
        """Whether every victim is of lower priority."""

    @property
    def yields(self) -> bool:
        """Whether a pod of higher priority may take the room that it has made."""

    @property
    def delay(self) -> float:
        """Seconds for which the pod must have waited."""

    def victim_queues(self, priority: int, charge: Resources) -> VictimQueues:
        """The leaves whose pods may go, for a job of this priority and size."""

    def preferred(self, reach: VictimQueues) -> VictimQueues:
        """Those of them that lose pods first, if that suffices. Empty if all are alike."""

    def widest(self, priority: int) -> VictimQueues | None:
        """Covers `victim_queues` of every rule of this class. None if they share no proofs."""

    def is_satisfied(self, charge: Resources, leaving: Iterable[tuple[Queue, Resources]]) -> bool:
        """A quick proof that `victim_queues` is empty, even with these charges gone."""

    def depends_on(self) -> list[tuple[Account, str]]:
        """The usage, by account and resource, that can change `victim_queues`."""

    def __hash__(self) -> int: ...


@dataclass(frozen=True, slots=True)
class ByPriority:
    """Plain Kubernetes: anything of lower priority. A queue file's guarantees still hold."""

    tree: Tree
    by_priority = yields = True
    delay = 0.0

    def victim_queues(self, priority: int, charge: Resources) -> VictimQueues:
        return self.widest(priority)

    def preferred(self, reach: VictimQueues) -> VictimQueues:
        return {}

    def widest(self, priority: int) -> VictimQueues:
        """An ElasticQuota's pods give way only to those of an ElasticQuota."""
        return {
            queue: Target(priority - 1, guaranteed(queue.lineage) if self.tree.has_file else ())
            for queue in open_to_preemption(self.tree.queues.values())
            if queue.lineage[-1].spec.path != Dialect.ELASTIC_QUOTA
        }

    def is_satisfied(self, charge: Resources, leaving: Iterable[tuple[Queue, Resources]]) -> bool:
        return False

    def depends_on(self) -> list[tuple[Account, str]]:
        return []


@dataclass(frozen=True, slots=True)
class OverBudget(ByPriority):
    """The pods that started when their budget was spent, whatever their queue is owed."""

    def widest(self, priority: int) -> VictimQueues:
        return dict.fromkeys(open_to_preemption(self.tree.queues.values()), Target(OVER_BUDGET, ()))


@dataclass(frozen=True, slots=True)
class WithinQueue:
    """Anything of lower priority in the preemptor's own leaf."""

    leaf: Queue
    min_runtime: float = 0.0
    delay: float = 0.0
    by_priority, yields = True, False

    def victim_queues(self, priority: int, charge: Resources) -> VictimQueues:
        return {self.leaf: Target(priority - 1, (), self.min_runtime)}

    def preferred(self, reach: VictimQueues) -> VictimQueues:
        return {}

    def widest(self, priority: int) -> None:
        return None

    def is_satisfied(self, charge: Resources, leaving: Iterable[tuple[Queue, Resources]]) -> bool:
        return False

    def depends_on(self) -> list[tuple[Account, str]]:
        return []


@dataclass(frozen=True, slots=True)
class Reclaim(ABC):
    """A leaf within its share takes from the leaves of its tree that are above theirs."""

    leaf: Queue
    delay: float = 0.0
    by_priority = yields = False

    @abstractmethod
    def may_reclaim(self, charge: Resources) -> bool: ...

    @abstractmethod
    def targets(self, charge: Resources) -> Iterable[tuple[Queue, Target]]: ...

    def leaves(self) -> Iterator[Queue]:
        return (queue for queue in self.leaf.lineage[-1].walk() if queue.applications)

    def others(self) -> Iterator[Queue]:
        return (queue for queue in self.leaves() if queue is not self.leaf)

    def victim_queues(self, priority: int, charge: Resources) -> VictimQueues:
        return dict(self.targets(charge)) if self.may_reclaim(charge) else {}

    def preferred(self, reach: VictimQueues) -> VictimQueues:
        """The one that is furthest above its share."""
        is_above, saturation = Memo(_is_above).__getitem__, Memo(_saturation)
        above = [leaf for leaf, target in reach.items() if all(map(is_above, target.guarded))]
        if len(above) < 2:
            return {}
        fullest = max(above, key=lambda leaf: [saturation[it] for it in leaf.lineage[-2::-1]])
        return {fullest: reach[fullest]}

    def widest(self, priority: int) -> VictimQueues | None:
        return None

    def is_satisfied(self, charge: Resources, leaving: Iterable[tuple[Queue, Resources]]) -> bool:
        return not self.may_reclaim(charge) and all(queue is not self.leaf for queue, _ in leaving)

    def depends_on(self) -> list[tuple[Account, str]]:
        return [(queue.account, name) for queue in self.leaf.lineage[:-1] for name in queue.share]


def above_share(leaf: Queue) -> Target:
    """Any of its pods, for as long as it has borrowed."""
    return Target(math.inf, (Floor(leaf, leaf.share, False),) if leaf.share else ())


def _is_above(floor: Floor) -> bool:
    used = floor.queue.account.used
    return any(used.get(name, 0) > int(owed) for name, owed in floor.amounts.items())


def _saturation(queue: Queue) -> float:
    """How many times its share it uses, of the resource where most."""
    used = queue.account.used
    return max([used.get(it, 0) / (owed or 0.001) for it, owed in queue.share.items()], default=0)


def within(top: Queue) -> VictimQueues:
    """For shrinking a queue to a lowered maximum, whatever the priorities."""
    return {
        queue: Target(math.inf, guaranteed(queue.lineage[: queue.lineage.index(top) + 1]))
        for queue in open_to_preemption(top.walk())
    }


def surplus_of(floor: Floor, leaving: Leaving) -> dict[str, int]:
    """How far its queue is above it, or below if negative."""
    used, going = floor.queue.account.used, leaving.get(floor.queue, {})
    return {
        name: used.get(name, 0) - going.get(name, 0) - int(owed)
        for name, owed in floor.amounts.items()
    }


def can_go_in_turn(surplus: Mapping[str, int], charges: list[dict[str, int]]) -> bool:
    """Whether in some order each goes while its queue is above a floor in something that it uses.

    One that uses nothing which the floor lists is free to go.
    """
    staying = [each for each in charges if any(map(each.get, surplus))]
    left = {name: spare - sum(it.get(name, 0) for it in staying) for name, spare in surplus.items()}
    while staying:  # Those that could be the last are put back.
        before, staying = staying, []
        for each in before:
            if any(each.get(name) and spare + each[name] > 0 for name, spare in left.items()):
                left = {name: spare + each.get(name, 0) for name, spare in left.items()}
            else:
                staying.append(each)
        if len(staying) == len(before):
            return False
    return True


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


def guaranteed(queues: tuple[Queue, ...]) -> tuple[Floor, ...]:
    """The floors of those in a queue file."""
    owed = (queue for queue in queues if queue.spec.guaranteed and queue.spec.source is None)
    return tuple(Floor(queue, queue.spec.guaranteed) for queue in owed)
