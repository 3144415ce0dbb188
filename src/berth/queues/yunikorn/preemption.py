"""YuniKorn's laws of preemption: a queue below its guarantee takes from those above theirs."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from berth.model.resources import Resources
from berth.queues.order import exposed_priority
from berth.queues.preemption import (
    Floor,
    Target,
    VictimQueues,
    guaranteed,
    open_to_preemption,
    surplus_of,
)
from berth.queues.tree import Account, Queue, Tree


@dataclass(frozen=True, slots=True)
class ByGuarantee:
    """The `VictimRule` for the pods of one leaf."""

    tree: Tree
    leaf: Queue
    by_priority = yields = False

    @property
    def delay(self) -> float:
        return self.leaf.spec.settings.preemption_delay

    def victim_queues(self, priority: int, charge: Resources) -> VictimQueues:
        """Climb from the leaf. At each step the siblings come within reach, provided that
        all that lies below on the preemptor's side stays within its guarantee."""
        targets: VictimQueues = {}
        owed = False
        for queue in self.leaf.lineage:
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

    def preferred(self, reach: VictimQueues) -> VictimQueues:
        return {}

    def widest(self, priority: int) -> VictimQueues:
        ceiling = math.inf if self.tree.shifts_priorities else priority
        return {
            queue: Target(ceiling, guaranteed((queue,)))
            for queue in open_to_preemption(self.tree.queues.values())
            if queue.spec.source is None
        }

    def is_satisfied(self, charge: Resources, leaving: Iterable[tuple[Queue, Resources]]) -> bool:
        for queue in self.leaf.lineage:
            if names := [name for name in queue.spec.guaranteed if charge.get(name)]:
                freed = [amounts for other, amounts in leaving if queue in other.lineage]
                surplus = surplus_of(Floor(queue, queue.spec.guaranteed), {})
                return any(
                    surplus[n] + charge[n] > sum(each.get(n, 0) for each in freed) for n in names
                )
        return True

    def depends_on(self) -> list[tuple[Account, str]]:
        return [(each.account, name) for each in self.leaf.lineage for name in each.spec.guaranteed]


def _descend(
    queue: Queue, ceiling: float, guarded: tuple[Floor, ...]
) -> Iterator[tuple[Queue, Target]]:
    settings = queue.spec.settings
    if settings.priority_fence:
        if settings.priority_offset > ceiling:
            return
        ceiling = math.inf
    ceiling -= settings.priority_offset
    guarded += guaranteed((queue,))
    if queue.applications and settings.preemption_policy != "disabled":
        yield queue, Target(ceiling, guarded)
    for child in queue.children.values():
        yield from _descend(child, ceiling, guarded)
