"""A queue file, resolved: what is inherited is filled in, and no string is left to parse.

Resources have Berth's names, so YuniKorn's `vcore` is `cpu`. A resource that a maximum does not
list is unlimited, and one that it lists as 0 is forbidden. A count of 0 applications is no limit.
Times are in seconds.
"""

import re
from collections.abc import Iterator
from typing import Literal

from berth.model.dialects import NodeLimit, QueueObject
from berth.model.frozen import EMPTY, FrozenMap, Value
from berth.model.patterns import Pattern
from berth.model.resources import CPU, MEMORY, Resources
from berth.model.usage import GpuBudget

ROOT = "root"
DEFAULT_QUEUE = "root.default"
RECOVERY_QUEUE = "root.@recovery@"
"""Holds bound pods that no rule places. It has no quota, and nobody can submit to it."""

WILDCARD = "*"
QUEUE_NAME = re.compile(r"[a-zA-Z0-9_:#/@-]{1,64}")
QUEUE_NAME_RULE = "a name has 1 to 64 letters, digits or any of _ : # / @ -"

NAMESPACE_TAG = "namespace"
PARENT_QUEUE_TAG = "namespace.parentqueue"

SortPolicy = Literal["fifo", "fair"]
PreemptionPolicy = Literal["default", "fence", "disabled"]
NodeSortPolicy = Literal["fair", "binpacking"]
RuleKind = Literal["provided", "user", "tag", "fixed"]


class User(Value, frozen=True):
    """Who submitted a pod."""

    name: str
    groups: tuple[str, ...] = ()


NOBODY = User("nobody", ("nobody",))


class Acl(Value, frozen=True):
    """The users and groups that may use a queue."""

    users: frozenset[str] = frozenset()
    groups: frozenset[str] = frozenset()
    everyone: bool = False

    def admits(self, user: User) -> bool:
        return self.everyone or user.name in self.users or not self.groups.isdisjoint(user.groups)


class Limit(Value, frozen=True):
    """A bound for each name listed. User `*` is every other user; group `*` is one shared pool."""

    description: str = ""
    users: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    maximum: Resources = EMPTY
    max_applications: int = 0


class QueueSettings(Value, frozen=True):
    """What a queue's properties come to."""

    sort_policy: SortPolicy = "fifo"
    """Of a leaf's applications. A parent's children always sort by share."""
    sort_by_priority: bool = True
    takes_turns: bool = False
    """Among children with equal shares, the one served longest ago goes first. No file sets it."""
    priority_fence: bool = False
    priority_offset: int = 0
    preemption_policy: PreemptionPolicy = "default"
    preemption_delay: float = 30.0
    """Only a leaf's counts."""
    quota_preemption_delay: float = 0.0
    """The wait before evicting down to a lowered maximum; 0 is never."""
    gpu_models: tuple[NodeLimit, ...] = ()
    movable: bool = False
    """Whether compaction may move the pods that do not say."""
    half_life: float = 0.0
    """If set, its children, or a leaf's users, go by their use over time."""
    weight: float = 1.0
    """Among siblings that do."""
    user_weights: FrozenMap[float] = EMPTY
    """Of a leaf's users. One who is not listed has 1."""
    budgets: tuple[GpuBudget, ...] = ()
    spent_stops: bool = True
    """Otherwise the jobs that start over a budget go last, and may be evicted."""


class Template(Value, frozen=True):
    """The shape of the leaves that placement rules create."""

    guaranteed: Resources = EMPTY
    maximum: Resources = EMPTY
    max_applications: int = 0
    properties: FrozenMap[str] = EMPTY
    settings: QueueSettings = QueueSettings()


class QueueSpec(Value, frozen=True):
    """One queue's guarantee, limits, access rules and settings."""

    name: str
    """In lower case."""
    path: str
    is_parent: bool = False
    children: tuple["QueueSpec", ...] = ()
    """Those in the file, in its order."""
    guaranteed: Resources = EMPTY
    maximum: Resources = EMPTY
    """Its own; the ancestors' apply as well. Root has none, being the cluster."""
    max_applications: int = 0
    submit_acl: Acl = Acl()
    admin_acl: Acl = Acl()
    limits: tuple[Limit, ...] = ()
    template: Template | None = None
    """A parent's own, or else its nearest ancestor's."""
    properties: FrozenMap[str] = EMPTY
    """As written, with those inherited. They are for display; `settings` says what they mean."""
    settings: QueueSettings = QueueSettings()
    managed: bool = True
    """It is in the file. The others are created by placement rules."""
    source: QueueObject | None = None
    """Only in a dialect's tree."""
    node_limits: tuple[NodeLimit, ...] = ()

    @property
    def maxima(self) -> Resources:
        """With its node limits, by their names."""
        limits = {each.name: each.amount for each in self.node_limits}
        return FrozenMap(self.maximum | limits) if limits else self.maximum

    def admits(self, user: User) -> bool:
        """By its own ACLs. Whoever an ancestor admits may submit here too."""
        return self.submit_acl.admits(user) or self.admin_acl.admits(user)

    def walk(self) -> Iterator["QueueSpec"]:
        """This queue and all below it, parents first."""
        yield self
        for child in self.children:
            yield from child.walk()


class Names(Value, frozen=True):
    """The users, or the groups, of a filter."""

    listed: frozenset[str] = frozenset()
    pattern: Pattern | None = None

    def __contains__(self, name: str) -> bool:
        return name in self.listed or (self.pattern is not None and self.pattern.matches(name))


class Filter(Value, frozen=True):
    """Whom a rule is for. The default denies nobody."""

    deny: bool = True
    users: Names = Names()
    groups: Names = Names()

    def admits(self, user: User) -> bool:
        named = user.name in self.users or any(group in self.groups for group in user.groups)
        return named != self.deny


class PlacementRule(Value, frozen=True):
    """One way of finding an application's queue."""

    kind: RuleKind
    value: str = ""
    """In lower case: the queue of a `fixed` rule, or the tag of a `tag` rule."""
    create: bool = False
    parent: "PlacementRule | None" = None
    filter: Filter = Filter()


class NamespaceQuota(Value, frozen=True):
    """A namespace's annotations. The bounds apply only to queues that rules create."""

    guaranteed: Resources = EMPTY
    maximum: Resources = EMPTY
    max_applications: int = 0
    parent_queue: str = ""


class QueueConfig(Value, frozen=True):
    """The partition `default`, which is the only one that pods use."""

    root: QueueSpec
    rules: tuple[PlacementRule, ...] = (PlacementRule("provided"),)
    node_sort_policy: NodeSortPolicy | None = None
    """None if the file says nothing of it."""
    node_sort_weights: FrozenMap[float] = FrozenMap({CPU: 1.0, MEMORY: 1.0})
    """A resource that is not listed counts for nothing."""
    preemption: bool = True
    quota_preemption: bool = False
    checksum: str = ""
    source: str = ""
    """The text of the file."""


DEFAULT_QUEUES = QueueConfig(
    QueueSpec(ROOT, ROOT, is_parent=True, submit_acl=Acl(everyone=True)),
    rules=(PlacementRule("tag", NAMESPACE_TAG, create=True),),
    checksum="FD5D3726DF0F02416E02F3919D78F61B15D14425A34142D93B24C137ED056946",
    source="""
partitions:
  - name: default
    placementrules:
      - name: tag
        value: namespace
        create: true
    queues:
      - name: root
        submitacl: '*'
""",
)
"""What applies without a file: one queue for each namespace, open to all."""
