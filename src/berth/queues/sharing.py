"""What Volcano, KAI and ElasticQuota have in common: each divides the cluster among its queues."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping
from typing import ClassVar, NamedTuple

from berth.fit.hints import QueueingHint
from berth.model.dialects import Dialect, QueueObject
from berth.model.frozen import FrozenMap
from berth.model.pod import Pod
from berth.model.refusal import Refusal, not_modelled
from berth.model.resources import MAX_AMOUNT, PODS, Resources, describe_amount, format_amount
from berth.queues.applications import Applications
from berth.queues.order import Position, rank
from berth.queues.policy import QueuePolicy, Raise
from berth.queues.requests import Requests
from berth.queues.tree import Account, Application, Queue, QuotaLeft
from berth.queues.tree_order import Branch, TreeActiveQueue

_MOST_BORROWERS_NAMED = 3


class Allowance(NamedTuple):
    """What the division gives one queue."""

    share: Mapping[str, float]
    """What it is owed now. Up to this it may reclaim, and above it, it has borrowed."""
    maximum: Mapping[str, int]


def source(queue: Queue) -> QueueObject:
    assert queue.spec.source is not None
    return queue.spec.source


def stays_within(queue: Queue, charge: Resources, bounds: Mapping[str, float]) -> bool:
    """What `bounds` does not list has none."""
    used = queue.account.used
    return all(used.get(name, 0) + charge.get(name, 0) <= most for name, most in bounds.items())


def divided(
    amount: float, weights: Mapping[Queue, float], wants: Mapping[Queue, float]
) -> dict[Queue, float]:
    """By weight. What one queue does not want goes to the others."""
    given = dict.fromkeys(wants, 0.0)
    unmet = [queue for queue, want in wants.items() if want > 0 and weights[queue] > 0]
    total = sum(weights[queue] for queue in unmet)
    for queue in sorted(unmet, key=lambda each: wants[each] / weights[each]):
        given[queue] = min(wants[queue], max(amount, 0) * weights[queue] / total)
        amount, total = amount - given[queue], total - weights[queue]
    return given


class SharingPolicy(QueuePolicy, ABC):
    """The policy for the tree of one dialect's objects."""

    dialect: ClassVar[Dialect]
    share_word: ClassVar[str]
    ceiling_word: ClassVar[str]
    follows_demand: ClassVar[bool] = True

    def __init__(
        self, applications: Applications, capacity: Mapping[str, int], requests: Requests
    ) -> None:
        self.root = applications.tree.queues[self.dialect]
        self._divided_for: tuple[int, dict[str, int]] = -1, {}
        super().__init__(applications, capacity, requests)

    @abstractmethod
    def divide(self) -> Mapping[Queue, Allowance]:
        """For the capacity and the requests as they are."""

    def update_limits(self) -> list[QueueingHint]:
        before, capacity = self._divided_for
        revision = self.requests.revision if self.follows_demand else 0
        if before == revision and capacity == self.capacity:
            return []
        self._divided_for = revision, dict(self.capacity)
        touched: list[QueueingHint] = []
        moved = []
        for queue, (share, maximum) in self.divide().items():
            old = queue.account.maximum
            # Pods wait on a gauge for each resource, so none may vanish.
            new = {**dict.fromkeys(old, MAX_AMOUNT), **maximum}
            new.update((each.name, each.amount) for each in queue.spec.node_limits)
            if share != queue.share or new != old:
                queue.share, queue.account.maximum = FrozenMap(share), FrozenMap(new)
                queue.account.revision += 1
                moved.append(queue)
                touched += [QuotaLeft(queue.account, it) for it in old if new[it] != old[it]]
        if isinstance(self.active, TreeActiveQueue):
            if capacity != self.capacity:
                self.active.all_moved()
            self.active.queues_moved(self.root.walk() if self.root in moved else moved)
        return [*moved, *touched]

    def usage_changed(self, application: Application) -> None:
        if isinstance(self.active, TreeActiveQueue):
            self.active.usage_moved(application)

    def refusal(self, pod: Pod, queue: Queue) -> Refusal | None:
        own = source(queue)
        for each in map(source, queue.lineage):
            title = f'the {self.dialect.noun} "{each.name}"'
            if each.fault:
                code = "QueueInvalid" if queue.spec.managed else "QueueNotFound"
                return Refusal(code, f"{title} {each.fault}")
            if each.unmodelled:
                return not_modelled(f"{' and '.join(each.unmodelled)} of {title}")
        title = f'the {self.dialect.noun} "{own.name}"'
        if own.state:
            return Refusal("QueueStopped", f"{title} is {own.state}")
        if queue.spec.is_parent:
            return Refusal("QueueInvalid", f"{title} is a parent, and only leaves take pods")
        return None

    def limit_name(self, account: Account, resource: str) -> str:
        return f"its {self.ceiling_word}"

    def raises(self, account: Account, resource: str, total: int, leaf: Queue) -> list[Raise]:
        is_lower = self.queue_of(account).spec.maximum.get(resource, total) < total
        return [Raise(account, self.ceiling_word, resource, total)] * is_lower

    def maxima(self) -> dict[Account, Mapping[str, int]]:
        return {queue.account: maximum for queue, (_, maximum) in self.divide().items()}

    def note_on_room(self, application: Application, charge: Resources) -> Refusal | None:
        queue = application.queue
        assert queue is not None
        for name, owed in queue.share.items():
            is_owed = name in charge and queue.account.used.get(name, 0) + charge[name] <= owed
            if is_owed and name != PODS and (borrowers := self.borrowers(name)):
                message = (
                    f"{queue.account} is within its {self.share_word} of"
                    f" {describe_amount(name, int(owed))}, and {borrowers}"
                )
                return Refusal("QuotaBorrowed", message + self.why_not_reclaimed(), curable=True)
        return None

    def why_not_reclaimed(self) -> str:
        """A clause to append, if the configuration is why."""
        return ""

    def borrowers(self, resource: str) -> str:
        """Empty if there are none."""
        above = (
            (int(leaf.account.used.get(resource, 0) - leaf.share[resource]), leaf.spec.path)
            for leaf in self.leaves()
            if resource in leaf.share
        )
        most = sorted((each for each in above if each[0] > 0), reverse=True)[:_MOST_BORROWERS_NAMED]
        return ", ".join(f"{path} has borrowed {format_amount(resource, n)}" for n, path in most)

    def leaves(self) -> Iterable[Queue]:
        """Those that have applications."""
        return (queue for queue in self.root.walk() if queue.applications)

    def usable(self, parent: Queue) -> list[Queue]:
        """The children that take part in the division."""
        return [queue for queue in parent.children.values() if not source(queue).fault]

    def queue_of(self, account: Account) -> Queue:
        return self.applications.tree.queues[account.queue]


class JobActiveQueue(TreeActiveQueue):
    """Within a leaf: priority; then the gangs that have yet to start; then age."""

    @abstractmethod
    def queue_key(self, queue: Queue, head: Branch) -> Position:
        """`head` is the branch of its next job."""

    @abstractmethod
    def growth_key(self, application: Application) -> float:
        """Positive. It orders the gangs that have their minimum, and want more."""

    def position(self, pod: Pod) -> Position:
        return rank(pod)

    def subqueue(self, pod: Pod) -> Hashable:
        return self._applications.of_pod[pod.uid]

    def sort_key(self, branch: Branch, parent: Queue) -> Position:
        subject = branch.subject
        if isinstance(subject, Queue):
            own = source(subject)
            return *self.queue_key(subject, branch.head()), own.created, subject.spec.name
        assert isinstance(subject, Application)
        # A pod that is in no gang is a job of its own.
        oldest = rank(subject.first) if subject.gang else branch.members[0]
        growth = self.growth_key(subject) if subject.has_minimum else 0
        return -branch.priority, growth, *oldest[1:], subject.serial
