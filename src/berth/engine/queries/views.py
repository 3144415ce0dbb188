"""Read-only pictures of the queues and applications, for commands, routes and metrics.

None walks the pods unless it is told to, so that a server can take large pictures in parts.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from berth.engine.core import Engine
from berth.engine.state import Task
from berth.model.frozen import FrozenMap, Value
from berth.model.pod import Pod
from berth.model.queues import QueueSpec
from berth.model.refusal import Reason
from berth.model.resources import MAX_AMOUNT, ON_NODES, PODS, Resources
from berth.queues.states import Stage
from berth.queues.tree import Application, Queue


class QueueView(Value, frozen=True):
    """A queue and its subtree, with their usage and demand at one moment."""

    spec: QueueSpec
    draining: bool
    used: Resources
    """With what is assumed, and what is held for gangs and preemptors."""
    demand: Resources
    """What its waiting pods ask for."""
    running: int
    """Applications."""
    children: tuple["QueueView", ...]
    share: Resources
    """In a dialect's tree, what it is owed now."""

    @property
    def dialect(self) -> str:
        return self.spec.source.dialect.value if self.spec.source else "yunikorn"

    @property
    def inactive(self) -> str | None:
        """Why it takes no work."""
        source = self.spec.source
        return (source and (source.fault or (source.state and f"is {source.state}"))) or None

    @property
    def maximum(self) -> Resources:
        """With its node limits, but for those that only count or only keep it off."""
        limits = (each for each in self.spec.node_limits if each.resource != PODS or each.amount)
        shown = {each.name: each.amount for each in limits if each.amount < MAX_AMOUNT}
        return FrozenMap(self.spec.maximum | shown)

    def walk(self) -> list["QueueView"]:
        return [self, *(view for child in self.children for view in child.walk())]


class PodView(Value, frozen=True):
    """A pod's place and charge, or its reasons for waiting, at one moment."""

    pod: Pod
    application: str | None
    """None for another scheduler's pod."""
    node: str | None
    """Where it has room, bound or not."""
    resources: Resources
    """What it is charged or, while it waits, the least that it would be."""
    reasons: tuple[Reason, ...] = ()
    is_placeholder: bool = False
    is_first: bool = False
    """It speaks for its application."""


Demands = defaultdict[str, Counter[str]]
"""By the path of a leaf."""


def nonzero(amounts: Mapping[str, int]) -> Resources:
    return FrozenMap({name: amount for name, amount in amounts.items() if amount})


def add_demands(demands: Demands, engine: Engine, tasks: Iterable[Task]) -> None:
    waiting = Counter(
        (task.application.path, engine.quota.least_for(task.pod))
        for task in tasks
        if task.stage in (Stage.WAITING, Stage.NEW)
    )
    for (path, least), count in waiting.items():
        if path:
            demands[path].update({name: amount * count for name, amount in least.items()})


def queue_tree(engine: Engine, demands: Demands | None = None) -> QueueView:
    return _trees(engine, demands)[0]


def _trees(engine: Engine, demands: Demands | None) -> list[QueueView]:
    """The queue file's, or the default one, and then each dialect's."""
    if demands is None:
        demands = defaultdict(Counter)
        add_demands(demands, engine, engine.tasks.values())

    def view(queue: Queue) -> QueueView:
        children = tuple(view(queue.children[name]) for name in sorted(queue.children))
        demand = Counter(demands.get(queue.spec.path))
        for child in children:
            demand.update(child.demand)
        limited, running = queue.spec.maxima, len(queue.account.holders)
        used = nonzero(
            {
                name: amount
                for name, amount in queue.account.used.items()
                if ON_NODES not in name or limited.get(name, MAX_AMOUNT) < MAX_AMOUNT
            }
        )
        share = nonzero({name: int(owed) for name, owed in queue.share.items() if name != PODS})
        return QueueView(
            queue.spec, queue.draining, used, nonzero(demand), running, children, share
        )

    return [view(root) for root in engine.applications.tree.walk() if root.parent is None]


def shown_queues(engine: Engine, demands: Demands | None = None) -> list[QueueView]:
    """Parents first. Beside a dialect's, the default tree is shown only if it has pods."""
    own, *others = _trees(engine, demands)
    is_shown = own.children or not others or engine.applications.tree.has_file
    return [view for root in ([own, *others] if is_shown else others) for view in root.walk()]


def pods_of(engine: Engine, application: Application) -> tuple[str, ...]:
    """The UIDs of its pods, and of its gang's placeholders."""
    first = application.first
    pod_group = first.membership and engine.gangs.pod_groups.get(
        (first.namespace, first.membership.gang)
    )
    kept = pod_group.placeholders.places if pod_group and application.pods else ()
    return *application.pods, *kept


def pod_view(engine: Engine, uid: str) -> PodView | None:
    """None if it has gone."""
    if held := engine.cache.assignments.get(uid):
        if (charge := held.charge) is None:
            return PodView(held.pod, None, held.node, held.pod.demand.resources)
        application, is_placeholder = charge.application, uid not in engine.applications.of_pod
        is_first = application.first.uid == uid
        return PodView(
            held.pod, application.id, held.node, charge.amounts, (), is_placeholder, is_first
        )
    if task := engine.tasks.get(uid):
        application, least = task.application, engine.quota.least_for(task.pod)
        is_first = application.first.uid == uid
        return PodView(task.pod, application.id, None, least, task.reasons, is_first=is_first)
    return None
