"""What a queue system decides: who is next, may it start, at what charge, and whom may it evict.

The engine asks only these questions, and does not know which system answers. A system's tree,
routing and access rules are not here: its reader turns those into a `QueueConfig`.
"""

from collections.abc import Mapping

from berth.model.gangs import Gang
from berth.model.pod import Pod
from berth.model.refusal import Refusal
from berth.model.resources import Resources
from berth.queues.applications import Applications
from berth.queues.order import ActiveQueue, PriorityActiveQueue
from berth.queues.preemption import ByPriority, VictimRule
from berth.queues.tree import Application, Queue


class QueuePolicy:
    """The answers without a queue file, which are kube-scheduler's. A dialect overrides some.

    A new one is made whenever the queues' configuration changes.
    """

    has_objections = False
    """Whether `objection` is asked. If so, the pods of different leaves never wait together."""

    def __init__(self, applications: Applications, capacity: Mapping[str, int]) -> None:
        """`capacity` is the cluster's total, and is kept up to date."""
        self.applications, self.capacity = applications, capacity
        self.active = self.order()

    def order(self) -> ActiveQueue:
        """Who is next: an empty container that keeps waiting pods in this policy's order."""
        return PriorityActiveQueue()

    def usage_changed(self, application: Application) -> None:
        """For an order that depends on usage, such as fair share."""

    def objection(self, queue: Queue, charge: Resources) -> Refusal | None:
        """May it start: why this leaf cannot take a pod or a gang now, though its maxima allow it.

        It is asked again when any queue's usage falls, and when the configuration changes.
        """
        return None

    def gang_refusal(self, gang: Gang, queue: Queue) -> Refusal | None:
        """May it start: why this queue takes no such gang, however much room there is."""
        return None

    def charge(self, pod: Pod, amounts: Resources) -> Resources:
        """At what charge, given its requests and devices. More of those must not cost less."""
        return amounts

    def victim_rule(self, pod: Pod, queue: Queue | None) -> VictimRule | None:
        """Whom may it evict. None for nobody."""
        return ByPriority(self.applications.tree)

    def shrink_delay(self, queue: Queue) -> float | None:
        """Seconds for which a queue may stay above a lowered maximum. None for ever."""
        return None
