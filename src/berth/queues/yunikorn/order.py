"""YuniKorn's order: down the tree by priority and fair share, then by each leaf's sort policy."""

from collections.abc import Hashable, Mapping

from berth.model.pod import Pod
from berth.model.queues import QueueSettings
from berth.queues.applications import Applications
from berth.queues.fair_share import FairShare
from berth.queues.order import Position, rank
from berth.queues.tree import Application, Queue
from berth.queues.tree_order import Branch, TreeActiveQueue, UserInQueue

_LEVEL_WITHIN = 60.0
"""Seconds of the whole machine. Users who take turns do so while their use is that close."""


class FairActiveQueue(TreeActiveQueue):
    """YuniKorn's order."""

    def __init__(self, applications: Applications, capacity: Mapping[str, int]) -> None:
        super().__init__(applications, applications.tree.root)
        self._capacity = capacity
        self._capacity_seen = dict(capacity)
        self.over_time = FairShare(applications.meter, capacity)
        self.has_history = any(each.half_life for each in applications.tree.every_setting())
        for application in applications.active if self.has_history else ():
            self.over_time.usage_changed(application)

    def position(self, pod: Pod) -> Position:
        first = self._applications.of_pod[pod.uid].first
        priority, *rest = rank(pod)
        return priority, first.created, first.position, first.namespace, first.name, *rest

    def subqueue(self, pod: Pod) -> Hashable:
        application = self._applications.of_pod[pod.uid]
        assert application.queue is not None
        settings = application.queue.spec.settings
        fixed = settings.sort_policy == "fifo" and settings.sort_by_priority
        return self.holder_of(application) if fixed else application

    def holder_of(self, application: Application) -> UserInQueue | Queue | None:
        if (leaf := application.queue) and leaf.spec.settings.half_life:
            return UserInQueue(leaf, application.first.submission.user.name)
        return leaf

    def usage_moved(self, application: Application) -> None:
        if self.has_history:
            self.over_time.usage_changed(application)
        super().usage_moved(application)

    def first(self) -> Position | None:
        if self._capacity != self._capacity_seen:
            self._capacity_seen = dict(self._capacity)
            self.all_moved()
        return super().first()

    def sort_key(self, branch: Branch, parent: Queue) -> Position:
        subject, among = branch.subject, parent.spec.settings
        key: tuple[object, ...]
        if isinstance(subject, Application):
            first = subject.first
            fair = among.sort_policy == "fair"
            key = self._share(subject.used, parent) if fair else 0, first.created, first.position
            name = f"{first.namespace}/{first.name}/{first.uid}", subject.serial
        elif isinstance(subject, UserInQueue):
            key = self.over_time.of_user(*subject), branch.head().members[0][1]
            name, fair = (subject.name, 0), True
        else:
            served = subject.served if among.takes_turns else 0
            key = self._standing(subject, among), served, -branch.size
            name, fair = (subject.spec.name, 0), True
        # Priority goes first, or else after the policy's own key: the share, or the age.
        at = 0 if among.sort_by_priority else 1 if fair else len(key)
        return *key[:at], -branch.priority, *key[at:], name

    def _standing(self, queue: Queue, among: QueueSettings) -> tuple[float, ...]:
        """Past use does not hold back a queue that is below its guarantee."""
        if not among.half_life:
            return (self._share(queue.account.used, queue),)
        used, owed = queue.account.used, queue.spec.guaranteed
        is_owed = bool(owed) and all(used.get(name, 0) < owed[name] for name in owed)
        use = self.over_time.of_queue(queue)
        return not is_owed, int(use / _LEVEL_WITHIN) if among.takes_turns else use

    def _share(self, used: Mapping[str, int], queue: Queue) -> float:
        """The dominant share: of the guarantee, else the nearest maximum, else the cluster."""
        share = 0.0
        for name, amount in used.items():
            if not amount:
                continue
            whole = queue.spec.guaranteed.get(name)
            for each in () if whole else queue.lineage:
                if whole := each.spec.maximum.get(name):
                    break
            if whole := whole or self._capacity.get(name):
                share = max(share, amount / whole)
        return share
