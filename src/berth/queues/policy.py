"""What a queue system decides: who is next, may it start, at what charge, and whom may it evict.

The engine asks only these questions, and does not know which system answers. A system's tree,
routing and access rules are not here: they come from a `QueueConfig`, or from `QueueObject`s.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from berth.fit.hints import QueueingHint
from berth.model.gangs import Gang
from berth.model.pod import Pod
from berth.model.refusal import Refusal
from berth.model.resources import Resources
from berth.queues.applications import Applications
from berth.queues.order import ActiveQueue, PriorityActiveQueue
from berth.queues.preemption import ByPriority, VictimRule
from berth.queues.requests import Requests
from berth.queues.tree import Account, Application, Queue


class Raise(NamedTuple):
    """A higher figure in the queues' configuration."""

    account: Account
    word: str
    """The setting, as its system names it."""
    resource: str
    amount: int
    field: Literal["maximum", "guaranteed", "withheld", "weight", "max_applications"] = "maximum"


class QueuePolicy:
    """The answers without a queue file, which are kube-scheduler's. A dialect overrides some.

    A new one is made whenever the queues' configuration changes.
    """

    reads_history = False
    """Whether it needs `applications.meter` to run."""

    def __init__(
        self, applications: Applications, capacity: Mapping[str, int], requests: Requests
    ) -> None:
        """`capacity` is the cluster's total. It and `requests` are kept up to date."""
        self.applications, self.capacity, self.requests = applications, capacity, requests
        self.active = self.order()

    def order(self) -> ActiveQueue:
        """Who is next: an empty container that keeps waiting pods in this policy's order."""
        return PriorityActiveQueue()

    def usage_changed(self, application: Application) -> None:
        """For an order that depends on usage, such as fair share."""

    def history_changed(self) -> list[QueueingHint]:
        """For an order or a limit that depends on past use. Returns what it has touched."""
        return []

    def notes_on_order(self, application: Application) -> Iterable[Refusal]:
        """How past use has set its place."""
        return ()

    def update_limits(self) -> list[QueueingHint]:
        """May it start: set the accounts' maxima that follow demand or capacity.

        It is called before each slice of decisions, and returns what it has touched.
        """
        return []

    def refusal(self, pod: Pod, queue: Queue) -> Refusal | None:
        """May it start: why this queue holds the pod back until it or the queues change."""
        return None

    def gang_refusal(self, gang: Gang, queue: Queue) -> Refusal | None:
        """May it start: why this queue takes no such gang, however much room there is."""
        return None

    def charge(self, pod: Pod, amounts: Resources) -> Resources:
        """At what charge, given its requests and devices. More of those must not cost less."""
        return amounts

    def victim_rules(self, pod: Pod, application: Application) -> Sequence[VictimRule]:
        """Whom may it evict. The first rule that yields victims is used."""
        return (ByPriority(self.applications.tree),)

    def shrink_delay(self, queue: Queue) -> float | None:
        """Seconds for which a queue may stay above a lowered maximum. None for ever."""
        return None

    def limit_name(self, account: Account, resource: str) -> str:
        """What sets this maximum, if the account's name does not say it all."""
        return ""

    def raises(self, account: Account, resource: str, total: int, leaf: Queue) -> list[Raise]:
        """The changes after which the account might allow `total`, for a job in `leaf`."""
        return [Raise(account, "limit", resource, total)]

    def maxima(self) -> dict[Account, Mapping[str, int]]:
        """What `update_limits` would set, for the queues as they are now."""
        return {}

    def note_on_room(self, application: Application, charge: Resources) -> Refusal | None:
        """What the queues have to do with a job that is admitted, and finds no room."""
        return None
