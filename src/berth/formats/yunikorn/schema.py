"""The file as it is written. Each field is a key, and its type says what the key may hold."""

from functools import cached_property
from typing import Self

from msgspec import Struct, field


class Word(str):
    """Text that knows its line."""

    line: int

    def __new__(cls, text: str = "", line: int = 0) -> Self:
        word = super().__new__(cls, text)
        word.line = line
        return word


Words = dict[Word, Word]


class Section(Struct, dict=True):
    """The base of the file's mappings. It remembers their lines, which no comparison reads."""

    line = 0

    @cached_property
    def given(self) -> dict[str, int]:
        """The line of each key that is present and not null."""
        return {}

    def at(self, key: str) -> int:
        return self.given.get(key, self.line)


class Bounds(Section):
    """A queue's `resources`."""

    guaranteed: Words = {}
    max: Words = {}


class ChildTemplate(Section):
    """What a queue's dynamic children get."""

    maxapplications: int = 0
    properties: Words = {}
    resources: Bounds = field(default_factory=Bounds)


class Limit(Section):
    """An entry of `limits`, for some users or groups."""

    limit: str = ""
    users: list[Word] = []
    groups: list[Word] = []
    maxresources: Words = {}
    maxapplications: int = 0


class Queue(Section):
    """An entry of `queues`."""

    name: str = ""
    parent: bool = False
    resources: Bounds = field(default_factory=Bounds)
    maxapplications: int = 0
    properties: Words = {}
    adminacl: str = ""
    submitacl: str = ""
    childtemplate: ChildTemplate = field(default_factory=ChildTemplate)
    queues: list["Queue"] = []
    limits: list[Limit] = []


class Filter(Section):
    """The users and groups that a placement rule applies to."""

    type: str = ""
    users: list[Word] = []
    groups: list[Word] = []


class Rule(Section):
    """An entry of `placementrules`."""

    name: str = ""
    create: bool = False
    filter: Filter = field(default_factory=Filter)
    parent: "Rule | None" = None
    value: str = ""


class Preemption(Section):
    """A partition's two switches for preemption."""

    enabled: bool = True
    quotapreemptionenabled: bool = False


class NodeSortPolicy(Section):
    """Whether nodes are packed or spread, and by which resources."""

    type: str = ""
    resourceweights: dict[Word, float] = {}


class UserGroupResolver(Section):
    """How YuniKorn would look up a user's groups."""

    type: str = ""


class Partition(Section):
    """One tree of queues, with its rules and policies."""

    name: str = ""
    queues: list[Queue] = []
    placementrules: list[Rule] = []
    limits: list[Limit] = []
    preemption: Preemption = field(default_factory=Preemption)
    nodesortpolicy: NodeSortPolicy = field(default_factory=NodeSortPolicy)
    usergroupresolver: UserGroupResolver = field(default_factory=UserGroupResolver)

    @property
    def key(self) -> str:
        return self.name.lower() or "default"


class File(Section):
    """The top of `queues.yaml`."""

    partitions: list[Partition] = []
    checksum: str = ""
