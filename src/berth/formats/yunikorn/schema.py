"""The file as it is written. Each field is a key, and its type says what the key may hold."""

from dataclasses import dataclass, field
from typing import Self


class Word(str):
    """Text that knows its line."""

    line: int

    def __new__(cls, text: str = "", line: int = 0) -> Self:
        word = super().__new__(cls, text)
        word.line = line
        return word


Words = dict[Word, Word]


@dataclass
class Section:
    """The base of the file's mappings. It remembers the line of each key."""

    line: int = field(default=0, compare=False, init=False)
    given: dict[str, int] = field(default_factory=dict, compare=False, init=False)
    """The line of each key that is present and not null."""

    def at(self, key: str) -> int:
        return self.given.get(key, self.line)


@dataclass
class Bounds(Section):
    """A queue's `resources`."""

    guaranteed: Words = field(default_factory=dict)
    max: Words = field(default_factory=dict)


@dataclass
class ChildTemplate(Section):
    """What a queue's dynamic children get."""

    maxapplications: int = 0
    properties: Words = field(default_factory=dict)
    resources: Bounds = field(default_factory=Bounds)


@dataclass
class Limit(Section):
    """An entry of `limits`, for some users or groups."""

    limit: str = ""
    users: list[Word] = field(default_factory=list)
    groups: list[Word] = field(default_factory=list)
    maxresources: Words = field(default_factory=dict)
    maxapplications: int = 0


@dataclass
class Queue(Section):
    """An entry of `queues`."""

    name: str = ""
    parent: bool = False
    resources: Bounds = field(default_factory=Bounds)
    maxapplications: int = 0
    properties: Words = field(default_factory=dict)
    adminacl: str = ""
    submitacl: str = ""
    childtemplate: ChildTemplate = field(default_factory=ChildTemplate)
    queues: list["Queue"] = field(default_factory=list)
    limits: list[Limit] = field(default_factory=list)


@dataclass
class Filter(Section):
    """The users and groups that a placement rule applies to."""

    type: str = ""
    users: list[Word] = field(default_factory=list)
    groups: list[Word] = field(default_factory=list)


@dataclass
class Rule(Section):
    """An entry of `placementrules`."""

    name: str = ""
    create: bool = False
    filter: Filter = field(default_factory=Filter)
    parent: "Rule | None" = None
    value: str = ""


@dataclass
class Preemption(Section):
    """A partition's two switches for preemption."""

    enabled: bool = True
    quotapreemptionenabled: bool = False


@dataclass
class NodeSortPolicy(Section):
    """Whether nodes are packed or spread, and by which resources."""

    type: str = ""
    resourceweights: dict[Word, float] = field(default_factory=dict)


@dataclass
class UserGroupResolver(Section):
    """How YuniKorn would look up a user's groups."""

    type: str = ""


@dataclass
class Partition(Section):
    """One tree of queues, with its rules and policies."""

    name: str = ""
    queues: list[Queue] = field(default_factory=list)
    placementrules: list[Rule] = field(default_factory=list)
    limits: list[Limit] = field(default_factory=list)
    preemption: Preemption = field(default_factory=Preemption)
    nodesortpolicy: NodeSortPolicy = field(default_factory=NodeSortPolicy)
    usergroupresolver: UserGroupResolver = field(default_factory=UserGroupResolver)

    @property
    def key(self) -> str:
        return self.name.lower() or "default"


@dataclass
class File(Section):
    """The top of `queues.yaml`."""

    partitions: list[Partition] = field(default_factory=list)
    checksum: str = ""
