"""YuniKorn's order: down the tree by priority and fair share, then by each leaf's sort policy."""

from collections import Counter
from collections.abc import Hashable, Mapping

from sortedcontainers import SortedList

from berth.model.pod import Pod
from berth.queues.applications import Applications
from berth.queues.order import Position, exposed_priority, rank
from berth.queues.tree import Application, Queue


class _Branch:
    """An application or a queue that has pods in line. Its members are sorted by their turn."""

    __slots__ = ("depth", "entry", "members", "parent", "priorities", "priority", "size", "subject")

    def __init__(self, subject: Application | Queue, parent: "_Branch | None") -> None:
        self.subject, self.parent = subject, parent
        self.depth: int = parent.depth + 1 if parent else 0
        self.members: SortedList[Position] = SortedList()
        self.priorities: Counter[int] = Counter()
        self.size = 0
        self.entry: Position | None = None
        """How it stands among its parent's members."""
        self.priority = 0


class TreeActiveQueue:
    """YuniKorn's order. Usage moves it, so a branch is sorted in again only when a turn is due."""

    def __init__(self, applications: Applications, capacity: Mapping[str, int]) -> None:
        self._applications = applications
        self._capacity = capacity
        self._capacity_seen = dict(capacity)
        self._root = _Branch(applications.tree.root, None)
        self._branches: dict[Application | Queue, _Branch] = {self._root.subject: self._root}
        self._moved: dict[_Branch, None] = {}

    def position(self, pod: Pod) -> Position:
        first = self._applications.of_pod[pod.uid].first
        priority, *rest = rank(pod)
        return priority, first.created, first.position, first.namespace, first.name, *rest

    def subqueue(self, pod: Pod) -> Hashable:
        application = self._applications.of_pod[pod.uid]
        assert application.queue is not None
        settings = application.queue.spec.settings
        fixed = settings.sort_policy == "fifo" and settings.sort_by_priority
        return application.queue if fixed else application

    def add(self, position: Position) -> None:
        branch = self._branch(self._applications.of_pod[position[-1]])
        branch.members.add(position)
        self._resize(branch, 1)

    def remove(self, position: Position) -> None:
        branch = self._branches[self._applications.of_pod[position[-1]]]
        branch.members.remove(position)
        self._resize(branch, -1)

    def first(self) -> Position | None:
        if self._capacity != self._capacity_seen:
            self._capacity_seen = dict(self._capacity)
            self._moved.update(dict.fromkeys(self._branches.values()))
        for branch in sorted(self._moved, key=lambda branch: -branch.depth):
            self._sort_in(branch)
        self._moved.clear()
        branch = self._root
        while branch.members:
            if isinstance(branch.subject, Application):
                return branch.members[0]
            branch = branch.members[0][-1]
        return None

    def usage_moved(self, application: Application) -> None:
        subjects: list[Application | Queue] = [application]
        subjects += application.queue.lineage if application.queue else ()
        for subject in subjects:
            if branch := self._branches.get(subject):
                self._moved[branch] = None

    def _branch(self, subject: Application | Queue) -> _Branch:
        if subject not in self._branches:
            parent = subject.queue if isinstance(subject, Application) else subject.parent
            assert parent is not None
            self._branches[subject] = _Branch(subject, self._branch(parent))
        return self._branches[subject]

    def _resize(self, branch: _Branch | None, change: int) -> None:
        while branch:
            branch.size += change
            self._moved[branch] = None
            branch = branch.parent

    def _sort_in(self, branch: _Branch) -> None:
        parent, subject = branch.parent, branch.subject
        if parent is None:
            return
        if branch.entry is not None:
            parent.members.remove(branch.entry)
            parent.priorities[branch.priority] -= 1
            if not parent.priorities[branch.priority]:
                del parent.priorities[branch.priority]
        if not branch.size:
            del self._branches[subject]
            return
        assert isinstance(parent.subject, Queue)
        among = parent.subject.spec.settings
        turn: tuple[float, ...]
        if isinstance(subject, Application):
            branch.priority = -branch.members[0][0]
            first = subject.first
            fair = among.sort_policy == "fair"
            share = self._share(subject.used, parent.subject) if fair else 0
            turn = share, first.created, first.position
            name = f"{first.namespace}/{first.name}/{first.uid}", subject.serial
        else:
            branch.priority = exposed_priority(subject, max(branch.priorities))
            served = subject.served if among.takes_turns else 0
            turn = self._share(subject.account.used, subject), served, -branch.size
            name, fair = (subject.spec.name, 0), True
        # Priority goes first, or else after the policy's own key: the share, or the age.
        at = 0 if among.sort_by_priority else 1 if fair else len(turn)
        branch.entry = (*turn[:at], -branch.priority, *turn[at:], name, branch)
        parent.members.add(branch.entry)
        parent.priorities[branch.priority] += 1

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
