"""An order that goes down the queue tree, and that usage moves."""

from abc import ABC, abstractmethod
from bisect import bisect_left, insort
from collections.abc import Hashable
from operator import attrgetter

from berth.model.pod import Pod
from berth.queues.applications import Applications
from berth.queues.order import Position, exposed_priority
from berth.queues.tree import Application, Queue


class Branch:
    """An application or a queue that has active pods. Its members are sorted, the next first."""

    __slots__ = ("depth", "entry", "members", "parent", "priorities", "priority", "size", "subject")

    def __init__(self, subject: Application | Queue, parent: "Branch | None") -> None:
        self.subject, self.parent = subject, parent
        self.depth: int = parent.depth + 1 if parent else 0
        self.members: list[Position] = []
        self.priorities: list[int] = []
        self.size = 0
        self.entry: Position | None = None
        """How it stands among its parent's members."""
        self.priority = 0

    def head(self) -> "Branch":
        """That of the application which is next, here or below."""
        branch = self
        while isinstance(branch.subject, Queue):
            branch = branch.members[0][-1]
        return branch


class TreeActiveQueue(ABC):
    """A branch is sorted in again only when the next pod is asked for."""

    def __init__(self, applications: Applications, root: Queue) -> None:
        self._applications = applications
        self._root = Branch(root, None)
        self._branches: dict[Application | Queue, Branch] = {root: self._root}
        self._moved: dict[Branch, None] = {}

    @abstractmethod
    def position(self, pod: Pod) -> Position:
        """Within its application. It starts with the negated priority."""

    @abstractmethod
    def subqueue(self, pod: Pod) -> Hashable: ...

    @abstractmethod
    def sort_key(self, branch: Branch, parent: Queue) -> Position:
        """Unique among its siblings, and the least goes first."""

    def add(self, position: Position) -> None:
        branch = self._branch(self._applications.of_pod[position[-1]])
        insort(branch.members, position)
        self._resize(branch, 1)

    def remove(self, position: Position) -> None:
        branch = self._branches[self._applications.of_pod[position[-1]]]
        del branch.members[bisect_left(branch.members, position)]
        self._resize(branch, -1)

    def first(self) -> Position | None:
        for branch in sorted(self._moved, key=attrgetter("depth"), reverse=True):
            self._sort_in(branch)
        self._moved.clear()
        return self._root.head().members[0] if self._root.members else None

    def all_moved(self) -> None:
        self._moved.update(dict.fromkeys(self._branches.values()))

    def usage_moved(self, application: Application) -> None:
        subjects: list[Application | Queue] = [application]
        subjects += application.queue.lineage if application.queue else ()
        for subject in subjects:
            if branch := self._branches.get(subject):
                self._moved[branch] = None

    def _branch(self, subject: Application | Queue) -> Branch:
        if subject not in self._branches:
            parent = subject.queue if isinstance(subject, Application) else subject.parent
            assert parent is not None
            self._branches[subject] = Branch(subject, self._branch(parent))
        return self._branches[subject]

    def _resize(self, branch: Branch | None, change: int) -> None:
        while branch:
            branch.size += change
            self._moved[branch] = None
            branch = branch.parent

    def _sort_in(self, branch: Branch) -> None:
        parent, subject = branch.parent, branch.subject
        if parent is None:
            return
        if branch.entry is not None:
            del parent.members[bisect_left(parent.members, branch.entry)]
            del parent.priorities[bisect_left(parent.priorities, branch.priority)]
        if not branch.size:
            del self._branches[subject]
            return
        assert isinstance(parent.subject, Queue)
        if isinstance(subject, Application):
            branch.priority = -branch.members[0][0]
        else:
            branch.priority = exposed_priority(subject, branch.priorities[-1])
        branch.entry = (*self.sort_key(branch, parent.subject), branch)
        insort(parent.members, branch.entry)
        insort(parent.priorities, branch.priority)
