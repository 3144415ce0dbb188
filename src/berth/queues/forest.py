"""Each dialect's queue objects as a tree of its own, and the way of a pod into one."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from berth.model.dialects import (
    NODE_GROUP,
    NODE_POOL,
    Dialect,
    DialectObject,
    KaiUsageSettings,
    NodeLimit,
    QueueObject,
    QueueRef,
    VolcanoSettings,
)
from berth.model.frozen import of_type
from berth.model.gangs import SYSTEM_CLASSES, Gang
from berth.model.pod import Pod
from berth.model.queues import QueueSettings, QueueSpec
from berth.model.resources import CPU, GPUS, MEMORY, PODS
from berth.model.selectors import Requirement, Selector
from berth.queues.placement import MAX_DEPTH

_DEFAULTS = {Dialect.VOLCANO: "default", Dialect.KAI: "default-queue"}
_VOLCANO_ROOT = "root"
_KAI_NON_PREEMPTIBLE = 100
"""KAI evicts no work of this priority or above, unless that says otherwise."""
_CRITICAL = min(each.value for each in SYSTEM_CLASSES.values())


class Route(NamedTuple):
    """The queue that an application enters. It may be one that does not exist."""

    dialect: Dialect
    name: str
    preemptible: bool


class Forest:
    """Made anew whenever one of the objects changes."""

    def __init__(self, objects: Iterable[DialectObject] = ()) -> None:
        objects = list(objects)
        self.volcano = of_type(VolcanoSettings, objects) or VolcanoSettings()
        shards = (each for each in objects if isinstance(each, KaiUsageSettings))
        self.kai_usage = {each.node_pool: each for each in sorted(shards, key=lambda it: it.name)}
        self._named: defaultdict[Dialect, dict[str, QueueObject]] = defaultdict(dict)
        self._of_namespace: dict[str, QueueObject] = {}
        queues = (each for each in objects if isinstance(each, QueueObject))
        for queue in sorted(queues, key=lambda each: (each.created, each.key)):
            is_plugins = queue.dialect is Dialect.ELASTIC_QUOTA
            name = queue.namespace if is_plugins else queue.name
            if self._named[queue.dialect].setdefault(name, queue) is queue:
                for namespace in queue.namespaces:
                    if namespace == name or namespace not in self._of_namespace:
                        self._of_namespace[namespace] = queue
        if volcano := self._named.get(Dialect.VOLCANO):  # Its scheduler makes this one itself.
            volcano.setdefault("default", QueueObject(Dialect.VOLCANO, "default"))
        self._has_pools = any(it.node_pool for it in self._named.get(Dialect.KAI, {}).values())
        self.paths: dict[tuple[Dialect, str], str] = {}
        self.roots = [self._tree(each) for each in Dialect if each in self._named]

    def route(self, pod: Pod, gang: Gang | None, has_file: bool) -> Route | None:
        """None for a pod that goes by the queue file's rules, or by the default ones."""
        ref = self._named_by(pod, gang)
        if ref and ref.dialect in self._named:
            name = ref.name or _DEFAULTS.get(ref.dialect, "")
            is_known = name in self._named[ref.dialect]
            if is_known or (ref.dialect in _DEFAULTS and not (has_file and ref.name)):
                return Route(ref.dialect, name, _is_preemptible(ref, pod))
            if ref.name:
                return None
        quota = self._of_namespace.get(pod.namespace)
        if quota is None or (has_file and pod.submission.queue):
            return None
        if quota.dialect is Dialect.ELASTIC_QUOTA:
            return Route(quota.dialect, quota.namespace, preemptible=True)
        return Route(quota.dialect, quota.name, not ref or ref.preemptible is not False)

    def missing(self, route: Route) -> QueueSpec:
        """Holds the pods that name a queue which does not exist."""
        absent = QueueObject(route.dialect, route.name, fault="does not exist")
        return replace(_spec(route.dialect, route.name, absent), managed=False)

    def _named_by(self, pod: Pod, gang: Gang | None) -> QueueRef | None:
        own = pod.submission.named
        if gang and gang.named:
            stated = gang.named.preemptible
            return replace(
                gang.named,
                name=gang.named.name or (own.name if own else ""),
                preemptible=own.preemptible if own and stated is None else stated,
            )
        if gang and gang.queue and (own is None or own.dialect is Dialect.VOLCANO):
            return QueueRef(Dialect.VOLCANO, gang.queue)
        return own

    def _tree(self, dialect: Dialect) -> QueueSpec:
        named = dict(self._named[dialect])
        top = named.pop(_VOLCANO_ROOT, None) if dialect is Dialect.VOLCANO else None
        is_flat = dialect is Dialect.VOLCANO and not self.volcano.hierarchy
        children: defaultdict[str, list[str]] = defaultdict(list)
        for name, queue in named.items():
            fault = "" if is_flat else _fault_above(name, named)
            children["" if is_flat or fault else queue.parent].append(name)
            named[name] = replace(queue, fault=queue.fault or fault)

        def below(path: str, parent: str) -> tuple[QueueSpec, ...]:
            specs = [(name, _spec(path, name, named[name])) for name in children.get(parent, ())]
            self.paths |= {(dialect, name): spec.path for name, spec in specs}
            return tuple(
                replace(
                    spec,
                    is_parent=name in children,
                    children=below(spec.path, name),
                    node_limits=self._node_limits(named[name], is_leaf=name not in children),
                )
                for name, spec in specs
            )

        source = top if top and not is_flat else QueueObject(dialect, "")
        root = QueueSpec(dialect.value, dialect.value, True, below(dialect.value, ""))
        if top:
            self.paths[dialect, _VOLCANO_ROOT] = root.path
        return replace(root, maximum=source.ceiling, source=source)

    def _node_limits(self, queue: QueueObject, is_leaf: bool) -> tuple[NodeLimit, ...]:
        """A queue is kept off nodes by a limit of no pods there."""
        if queue.dialect is Dialect.VOLCANO and is_leaf and self.volcano.node_groups != "off":
            groups = self._node_groups(queue)
            is_lenient = groups is None and self.volcano.node_groups == "lenient"
            barred = Requirement(NODE_GROUP, "Exists" if is_lenient else "NotIn", groups or ())
            return NodeLimit(PODS, Selector((barred,)), 0), *queue.node_limits
        if queue.dialect is Dialect.KAI and self._has_pools and not queue.parent:
            pool = (queue.node_pool,) if queue.node_pool else ()
            own = Selector((Requirement(NODE_POOL, "In" if pool else "DoesNotExist", pool),))
            others = Selector((Requirement(NODE_POOL, "NotIn" if pool else "Exists", pool),))
            return NodeLimit(PODS, others, 0), *(NodeLimit(it, own) for it in (GPUS, CPU, MEMORY))
        return ()

    def _node_groups(self, queue: QueueObject) -> tuple[str, ...] | None:
        for _ in range(MAX_DEPTH if self.volcano.inherits_node_groups else 0):
            parent = self._named[Dialect.VOLCANO].get(queue.parent or _VOLCANO_ROOT)
            if queue.node_groups is None and parent:
                queue = parent
        return queue.node_groups


def _spec(parent: str, name: str, source: QueueObject) -> QueueSpec:
    name = name.replace(".", "_dot_")
    return QueueSpec(
        name,
        f"{parent}.{name}",
        guaranteed=source.entitlement,
        maximum=source.ceiling,
        settings=QueueSettings(
            budgets=source.budgets, spent_stops=source.spent_stops, movable=source.movable
        ),
        source=source,
    )


def _fault_above(name: str, named: Mapping[str, QueueObject]) -> str:
    seen = [name]
    while parent := named[seen[-1]].parent:
        if parent not in named:
            return f'is below "{parent}", which does not exist'
        if parent in seen:
            return f"is in or below a cycle of parents: {' > '.join([*seen, parent])}"
        if len(seen) == MAX_DEPTH:
            return f"is deeper than the limit of {MAX_DEPTH} levels"
        seen.append(parent)
    return ""


def _is_preemptible(ref: QueueRef, pod: Pod) -> bool:
    if ref.dialect is Dialect.VOLCANO:
        return pod.namespace != "kube-system" and pod.priority < _CRITICAL
    if ref.preemptible is None:
        return ref.dialect is not Dialect.KAI or pod.priority < _KAI_NON_PREEMPTIBLE
    return ref.preemptible
