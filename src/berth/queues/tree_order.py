"""An order that goes down the queue tree, and that usage moves."""

from abc import ABC, abstractmethod
from bisect import bisect_left, insort
from collections.abc import Hashable, Iterable
from operator import attrgetter
from typing import NamedTuple

from berth.model.pod import Pod
from berth.queues.applications import Applications
from berth.queues.order import Position, exposed_priority
from berth.queues.tree import Application, Queue


class UserInQueue(NamedTuple):
    """One user's applications in a leaf."""

    leaf: Queue
    name: str


BranchSubject = Application | UserInQueue | Queue


class Branch:
    """A queue, user or application that has active pods. Its members are sorted, the next first."""

    __slots__ = ("depth", "entry", "members", "parent", "priorities", "priority", "size", "subject")

    def __init__(self, subject: BranchSubject, parent: "Branch | None") -> None:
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
        while not isinstance(branch.subject, Application):
            branch = branch.members[0][-1]
        return branch


class TreeActiveQueue(ABC):
    """A branch is sorted in again only when the next pod is asked for."""

    def __init__(self, applications: Applications, root: Queue) -> None:
        self._applications = applications
        self._root = Branch(root, None)
        self._branches: dict[BranchSubject, Branch] = {root: self._root}
        self._moved: dict[Branch, None] = {}

    @abstractmethod
    def position(self, pod: Pod) -> Position:
        """Within its application. It starts with the negated priority."""

    @abstractmethod
    def subqueue(self, pod: Pod) -> Hashable: ...

    @abstractmethod
    def sort_key(self, branch: Branch, parent: Queue) -> Position:
        """Unique among its siblings, and the least goes first."""

    def holder_of(self, application: Application) -> UserInQueue | Queue | None:
        """Among whose applications it is sorted."""
        return application.queue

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

    def queues_moved(self, queues: Iterable[Queue]) -> None:
        """The applications keep their order within each."""
        for queue in queues:
            self._moved.update(dict.fromkeys(filter(None, map(self._branches.get, queue.lineage))))

    def usage_moved(self, application: Application) -> None:
        subjects: list[BranchSubject | None] = [application, self.holder_of(application)]
        subjects += application.queue.lineage if application.queue else ()
        for subject in subjects:
            if subject and (branch := self._branches.get(subject)):
                self._moved[branch] = None

    def _branch(self, subject: BranchSubject) -> Branch:
        if subject not in self._branches:
            if isinstance(subject, Application):
                parent = self.holder_of(subject)
            else:
                parent = subject.parent if isinstance(subject, Queue) else subject.leaf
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
        queue = parent.subject.leaf if isinstance(parent.subject, UserInQueue) else parent.subject
        assert isinstance(queue, Queue)
        if isinstance(subject, Application):
            branch.priority = -branch.members[0][0]
        elif isinstance(subject, Queue):
            branch.priority = exposed_priority(subject, branch.priorities[-1])
        else:
            branch.priority = branch.priorities[-1]
        branch.entry = (*self.sort_key(branch, queue), branch)
        insort(parent.members, branch.entry)
        insort(parent.priorities, branch.priority)
