"""YuniKorn's laws of preemption: from which queues a pod may take, and up to which priority."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from berth.model.resources import Resources
from berth.queues.order import exposed_priority
from berth.queues.tree import Queue, Tree

Leaving = Mapping[Queue, Mapping[str, int]]
"""Usage that is on its way out or merely held, and so keeps no queue at its guarantee."""


class Target(NamedTuple):
    ceiling: float
    """The highest priority of a victim."""
    guarded: tuple[Queue, ...]
    """The queues whose guarantees an eviction here must respect."""


VictimQueues = dict[Queue, Target]


def has_guarantee(leaf: Queue) -> bool:
    return any(queue.spec.guaranteed for queue in leaf.lineage)


def is_satisfied(
    leaf: Queue, charge: Resources, leaving: Iterable[tuple[Queue, Resources]]
) -> bool:
    """A quick proof that `reach` is empty: it would pass its guarantee even with these gone."""
    for queue in leaf.lineage:
        if names := [name for name in queue.spec.guaranteed if charge.get(name)]:
            freed = [amounts for other, amounts in leaving if queue in other.lineage]
            surplus = surplus_of(queue, {})
            return any(
                surplus[n] + charge[n] > sum(each.get(n, 0) for each in freed) for n in names
            )
    return True


def reach(leaf: Queue, priority: int, charge: Resources) -> VictimQueues:
    """Climb from the preemptor's leaf. At each step the siblings come within reach, provided that
    all that lies below on the preemptor's side stays within its guarantee."""
    targets: VictimQueues = {}
    owed = False
    for queue in leaf.lineage:
        spec, used = queue.spec, queue.account.used
        relevant = {name: due for name, due in spec.guaranteed.items() if charge.get(name)}
        fenced = spec.settings.preemption_policy == "fence" or queue.account.exceeded(charge)
        beyond = any(used.get(name, 0) + charge[name] > most for name, most in relevant.items())
        if queue.parent is None or fenced or beyond:
            break
        owed = owed or bool(relevant)
        priority = exposed_priority(queue, priority)
        for sibling in queue.parent.children.values() if owed else ():
            if sibling is not queue:
                targets.update(_descend(sibling, priority, ()))
    return targets


def by_priority(tree: Tree, priority: int) -> VictimQueues:
    """Plain Kubernetes: anything of lower priority. A file's guarantees still hold."""
    return {
        queue: Target(priority - 1, _guaranteed(queue.lineage) if tree.has_file else ())
        for queue in _open_to_preemption(tree.queues.values())
    }


def widest(tree: Tree, priority: int) -> VictimQueues:
    """Covers the `reach` of every leaf at once."""
    return {
        queue: Target(math.inf if tree.shifts_priorities else priority, _guaranteed((queue,)))
        for queue in _open_to_preemption(tree.queues.values())
    }


def within(top: Queue) -> VictimQueues:
    """For shrinking a queue to a lowered maximum, whatever the priorities."""
    return {
        queue: Target(math.inf, _guaranteed(queue.lineage[: queue.lineage.index(top) + 1]))
        for queue in _open_to_preemption(top.walk())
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


def _open_to_preemption(queues: Iterable[Queue]) -> Iterator[Queue]:
    return (q for q in queues if q.applications and q.spec.settings.preemption_policy != "disabled")


def _guaranteed(queues: tuple[Queue, ...]) -> tuple[Queue, ...]:
    return tuple(queue for queue in queues if queue.spec.guaranteed)


def _descend(
    queue: Queue, ceiling: float, guarded: tuple[Queue, ...]
) -> Iterator[tuple[Queue, Target]]:
    settings = queue.spec.settings
    if settings.priority_fence:
        if settings.priority_offset > ceiling:
            return
        ceiling = math.inf
    ceiling -= settings.priority_offset
    guarded += _guaranteed((queue,))
    if queue.applications and settings.preemption_policy != "disabled":
        yield queue, Target(ceiling, guarded)
    for child in queue.children.values():
        yield from _descend(child, ceiling, guarded)
