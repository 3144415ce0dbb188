"""The live queue tree: queues, their accounts, and the applications in them."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from berth.model.dialects import Dialect, DialectObject
from berth.model.frozen import EMPTY, FrozenMap
from berth.model.gangs import Gang
from berth.model.pod import Pod
from berth.model.queues import (
    DEFAULT_QUEUES,
    WILDCARD,
    Limit,
    NamespaceQuota,
    QueueConfig,
    QueueSettings,
    QueueSpec,
    User,
)
from berth.model.refusal import Refusal
from berth.model.resources import Resources
from berth.queues.forest import Forest, Route
from berth.queues.placement import Request, dynamic_spec, place
from berth.queues.states import APPLICATION_MOVES, ApplicationState, moved

_MOST_LOGGED = 20
_MOST_PATHS = 4096
_NON_PREEMPTIBLE = "non-preemptible work"


class Account:
    """A bound and what counts against it: a queue's, or a user's or group's within a queue."""

    __slots__ = (
        "holders",
        "max_applications",
        "maximum",
        "moves",
        "queue",
        "revision",
        "subject",
        "used",
    )

    def __init__(
        self,
        queue: str,
        subject: str = "",
        maximum: Resources = EMPTY,
        max_applications: int = 0,
        moves: bool = False,
    ) -> None:
        self.queue, self.subject = queue, subject
        self.moves = moves
        """It is a dialect's, whose policy may set its maximum anew at any time."""
        self.maximum, self.max_applications = maximum, max_applications
        self.used: dict[str, int] = {}
        self.revision = 0
        """Rises when its bounds move, or some of its usage starts or stops being sure to stay."""
        self.holders: dict[Application, None] = {}
        """The applications that run, which are those that hold anything."""

    def __str__(self) -> str:
        return f"{self.subject} in {self.queue}" if self.subject else f"queue {self.queue}"

    def exceeded(self, more: Mapping[str, int]) -> str | None:
        """A resource that would pass its maximum."""
        for name, most in self.maximum.items():
            if more.get(name) and self.used.get(name, 0) + more[name] > most:
                return name
        return None


class QuotaLeft(NamedTuple):
    """A gauge: what an account's maximum leaves of a resource or, with None, of applications."""

    account: Account
    resource: str | None

    def free(self) -> float:
        account, name = self
        if name is None:
            return account.max_applications - len(account.holders)
        return account.maximum[name] - account.used.get(name, 0)


class Accounts(NamedTuple):
    """Those that an application is charged to."""

    every: tuple[Account, ...]
    bounded: tuple[Account, ...]
    count_applications: bool

    @classmethod
    def of(cls, accounts: Iterable[Account]) -> "Accounts":
        every = tuple(accounts)
        bounded = tuple(
            each for each in every if each.maximum or each.max_applications or each.moves
        )
        return cls(every, bounded, any(each.max_applications for each in every))


class Queue:
    """One queue of the tree, with its account, children and applications."""

    def __init__(self, spec: QueueSpec, parent: "Queue | None", number: int) -> None:
        self.parent = parent
        self.lineage: tuple[Queue, ...] = (self, *(parent.lineage if parent else ()))
        self.number = number
        """Unique among the queues that exist, and small, so that it can index an array."""
        self.namespaces: dict[str, None] = {}
        """Those whose annotations may bound it, if a rule made it, in the order they came."""
        self.children: dict[str, Queue] = {}
        self.applications: dict[Application, None] = {}
        self.draining = False
        self.served = 0.0
        """When a pod below it last got room."""
        self.reset(spec)

    def reset(self, spec: QueueSpec) -> None:
        """Take a new spec, with empty accounts."""
        self.spec = spec
        self.account = Account(
            spec.path, "", spec.maxima, spec.max_applications, moves=spec.source is not None
        )
        self.share: FrozenMap[float] = EMPTY
        """In a dialect's tree, what its policy owes it now."""
        self.limit_accounts: dict[str, Account] = {}
        self._is_limited = any(queue.spec.limits for queue in self.lineage)
        self._everyones = Accounts.of(queue.account for queue in self.lineage)

    def walk(self) -> Iterator["Queue"]:
        yield self
        for name in sorted(self.children):
            if (child := self.children[name]).children:
                yield from child.walk()
            else:
                yield child

    def group_of(self, user: User) -> str | None:
        """The one group that an application is charged to: the first match, from leaf to root."""
        for queue in self.lineage:
            for limit in queue.spec.limits:
                for group in limit.groups:
                    if group in user.groups or (group == WILDCARD and user.groups):
                        return group
        return None

    def accounts_for(self, user: User, preemptible: bool = True) -> Accounts:
        if not preemptible:
            return Accounts.of([*self._everyones.every, *self._non_preemptible()])
        return Accounts.of(self._accounts(user)) if self._is_limited else self._everyones

    def _accounts(self, user: User) -> Iterator[Account]:
        group = self.group_of(user)
        for queue in self.lineage:
            yield queue.account
            limits = queue.spec.limits
            for name in (user.name, WILDCARD):
                if limit := next((each for each in limits if name in each.users), None):
                    yield queue._limit_account(f'user "{user.name}"', limit)
                    break
            if limit := next((each for each in limits if group in each.groups), None):
                yield queue._limit_account(f'group "{group}"', limit)

    def _non_preemptible(self) -> Iterator[Account]:
        """Work that cannot be evicted may not borrow."""
        bounded = {Dialect.KAI: self.lineage[:-1], Dialect.KOORDINATOR: self.lineage[:1]}
        for queue in bounded.get(self.spec.source.dialect, ()) if self.spec.source else ():
            fresh = Account(queue.spec.path, _NON_PREEMPTIBLE, queue.spec.guaranteed, moves=True)
            yield queue.limit_accounts.setdefault(_NON_PREEMPTIBLE, fresh)

    def _limit_account(self, subject: str, limit: Limit) -> Account:
        fresh = Account(self.spec.path, subject, limit.maximum, limit.max_applications)
        return self.limit_accounts.setdefault(subject, fresh)


def application_id(first: Pod) -> str:
    gang = first.membership and first.membership.gang
    return first.submission.application or gang or unnamed_id(first.namespace)


def unnamed_id(namespace: str) -> str:
    """Of the application of all its pods that name none."""
    return f"yunikorn-{namespace}-autogen"


def add_usage(used: dict[str, int], charge: Mapping[str, int], sign: int) -> None:
    for name, amount in charge.items():
        used[name] = used.get(name, 0) + sign * amount


class Application:
    """Pods that enter a queue together, and are charged together."""

    def __init__(self, first: Pod, serial: int, now: float) -> None:
        self.first = first
        """Its oldest pod, which speaks for it."""
        self.id = application_id(first)
        self.serial = serial
        self.state = ApplicationState.NEW
        self.log: list[tuple[float, ApplicationState]] = [(now, self.state)]
        self.submitted = min(first.created, now)
        self.pods: dict[str, None] = {}
        self.queue: Queue | None = None
        self.path: str | None = None
        """Its queue's, which it keeps when it has left."""
        self.refusal: Refusal | None = None
        self.gang: Gang | None = None
        """That of its first pod."""
        self.route: Route | None = None
        """If its queue is a dialect's."""
        self.used: dict[str, int] = {}
        self.grants = 0
        self.grants_on_hold = 0
        """Those of its grants that only keep room while victims leave."""
        self.accounts: tuple[Account, ...] = ()
        self.bounded: tuple[Account, ...] = ()
        """The accounts that can refuse it."""
        self.is_numbered = False
        """Whether one of those limits how many applications run."""
        self.tallies = [self.used]
        """All that a charge is added to: its own usage, and its accounts'."""

    @property
    def namespace(self) -> str:
        return self.first.namespace

    @property
    def has_minimum(self) -> bool:
        """It is a gang, and all the members that it needs have room."""
        return self.gang is not None and self.grants - self.grants_on_hold >= self.gang.minimum

    @property
    def is_preemptible(self) -> bool:
        return self.route is None or self.route.preemptible

    def move(self, state: ApplicationState, now: float) -> None:
        self.state = moved(APPLICATION_MOVES, self.state, state)
        self.log.append((now, state))
        del self.log[:-_MOST_LOGGED]

    def revise(self) -> None:
        """One of its pods is leaving, or has taken room that was only kept for it."""
        for account in self.accounts:
            account.revision += 1

    def enrol(self) -> None:
        """Charge what it uses to the accounts of its queue, in which it is not counted yet."""
        assert self.queue is not None
        # Else a cached account from before a reload would keep those of every later one alive.
        for replaced in self.accounts:
            replaced.holders.pop(self, None)
        self.accounts, self.bounded, self.is_numbered = self.queue.accounts_for(
            self.first.submission.user, self.is_preemptible
        )
        self.tallies = [self.used, *[account.used for account in self.accounts]]
        for account in self.accounts if self.grants else ():
            add_usage(account.used, self.used, 1)
            account.holders[self] = None


class Tree:
    """All queues by path. It makes and removes those that placement rules call for."""

    def __init__(self) -> None:
        self.config = DEFAULT_QUEUES
        self.has_file = False
        self.objects: dict[Hashable, DialectObject] = {}
        self.forest = Forest()
        """Made from `objects` by `configure`."""
        self.namespace_quotas: dict[str, NamespaceQuota] = {}
        self.outdated = False
        """Bounds, objects or routes have changed, and `configure` has yet to apply that."""
        self.generation = 0
        """Rises with each `configure`, which makes every account anew."""
        self.shifts_priorities = False
        """Whether any queue has a fence or an offset."""
        self.queues: dict[str, Queue] = {}
        self.highest_number = -1
        self._paths: dict[Request, str] = {}
        """What the rules have said since the queues last changed."""
        self._spare_numbers: list[int] = []
        self.root = self._add(self.config.root, None)

    def configure(self, config: QueueConfig | None) -> None:
        """Every account is empty afterwards, and the caller charges the applications anew."""
        self.config, self.has_file = config or DEFAULT_QUEUES, config is not None
        self.outdated = False
        self.generation += 1
        self._paths.clear()
        self.forest = Forest(self.objects.values())
        roots = self.config.root, *self.forest.roots
        specs = {spec.path: spec for root in roots for spec in root.walk()}
        for path, spec in specs.items():
            if path not in self.queues:
                self._add(spec, self.queues.get(path.rpartition(".")[0]))
        for queue in self.walk():
            old, parent = queue.spec, queue.parent
            if old.path in specs:
                queue.draining = False
                queue.reset(specs[old.path])
            elif old.managed or old.source or parent is None:
                queue.draining = old.managed
                queue.reset(old)
            else:
                queue.draining = parent.draining or not parent.spec.is_parent
                known = *queue.namespaces, *(each.namespace for each in queue.applications)
                queue.namespaces = {name: None for name in known if name in self.namespace_quotas}
                queue.reset(self._made_by_rule(parent, old.name, old.is_parent, queue.namespaces))
        for queue in reversed(list(self.walk())):
            self.prune(queue)
        self.shifts_priorities = any(_shifts(queue.spec) for queue in self.queues.values())

    def walk(self) -> Iterator[Queue]:
        """The queue file's queues and then each dialect's, parents first."""
        for root in [queue for queue in self.queues.values() if queue.parent is None]:
            yield from root.walk()

    def every_setting(self) -> Iterator[QueueSettings]:
        """Of the queues, and of those that rules may yet make."""
        for queue in self.queues.values():
            yield queue.spec.settings
            if queue.spec.template:
                yield queue.spec.template.settings

    def routed(self, route: Route) -> Queue:
        if path := self.forest.paths.get(route[:2]):
            return self.queues[path]
        spec = self.forest.missing(route)
        queue = self.queues.get(spec.path) or self._add(spec, self.queues[route.dialect])
        if queue.spec != spec:  # Its object was deleted.
            queue.draining = False
            queue.reset(spec)
        return queue

    def place(self, request: Request) -> str | Refusal:
        """The path that the placement rules choose."""
        path = self._paths.get(request) or place(self.config.rules, request, self.queues.get)
        if isinstance(path, str) and len(self._paths) < _MOST_PATHS:
            self._paths[request] = path
        return path

    def leaf(self, path: str, namespace: str) -> Queue:
        """The queue that the placement rules chose, made if need be."""
        queue = self.queues.get(path, self.root)
        names = path.split(".")[1:] if queue is self.root else []
        for depth, name in enumerate(names, 1):
            if name not in queue.children:
                spec = self._made_by_rule(queue, name, depth < len(names), [namespace])
                self._add(spec, queue)
            queue = queue.children[name]
        is_new = namespace in self.namespace_quotas and namespace not in queue.namespaces
        if is_new and queue.parent and not queue.spec.managed:
            queue.namespaces[namespace] = None
            spec = self._made_by_rule(queue.parent, queue.spec.name, False, queue.namespaces)
            self.outdated |= spec != queue.spec
        return queue

    def prune(self, queue: Queue) -> None:
        """A queue that is not in the file goes with its last application."""
        for each in queue.lineage:
            in_file = each.spec.managed and not each.draining
            if in_file or each.applications or each.children:
                return
            if self.queues.pop(each.spec.path, None):
                if each.parent:
                    del each.parent.children[each.spec.name]
                self._spare_numbers.append(each.number)
                self._paths.clear()

    def _made_by_rule(
        self, parent: Queue, name: str, is_parent: bool, namespaces: Iterable[str]
    ) -> QueueSpec:
        """The first namespace that sets amounts gives them, and likewise the count."""
        quotas = [*filter(None, map(self.namespace_quotas.get, namespaces))]
        bounds = next((q for q in quotas if q.maximum or q.guaranteed), NamespaceQuota())
        most = next((q.max_applications for q in quotas if q.max_applications), 0)
        return dynamic_spec(parent.spec, name, is_parent, replace(bounds, max_applications=most))

    def _add(self, spec: QueueSpec, parent: Queue | None) -> Queue:
        number = self._spare_numbers.pop() if self._spare_numbers else self.highest_number + 1
        self.highest_number = max(self.highest_number, number)
        queue = self.queues[spec.path] = Queue(spec, parent, number)
        self.shifts_priorities |= _shifts(spec)
        self._paths.clear()
        if parent:
            parent.children[spec.name] = queue
        return queue


def _shifts(spec: QueueSpec) -> bool:
    return bool(spec.settings.priority_fence or spec.settings.priority_offset)
