"""Queues, their file, the partition, and what users and groups use."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import yaml

from berth.engine.api import Demands, Engine, QueueView, add_demands, nonzero, queue_tree
from berth.formats.yunikorn import nodes, schema
from berth.formats.yunikorn.decoding import decode
from berth.formats.yunikorn.report import Report
from berth.model.queues import ROOT, WILDCARD, Limit, QueueConfig, QueueSpec
from berth.queues.tree import Application, Queue
from berth.web.yunikorn.wire import PARTITION, Json, Pacer, amounts, duration, percentages, present

_TASKS_AT_ONCE = 1000

_TWO_WORDS = {
    name.lower(): name
    for name in (
        *("AdminACL", "SubmitACL", "ChildTemplate", "MaxApplications", "MaxResources"),
        *("NodeSortPolicy", "PlacementRules", "QuotaPreemptionEnabled", "ResourceWeights"),
        "UserGroupResolver",
    )
}


async def paced_tree(engine: Engine, pacer: Pacer) -> QueueView:
    tasks = list(engine.tasks.values())
    demands: Demands = defaultdict(Counter)
    async for start in pacer.over(range(0, len(tasks), _TASKS_AT_ONCE)):
        add_demands(demands, engine, tasks[start : start + _TASKS_AT_ONCE])
    return queue_tree(engine, demands)


def maximum_of(engine: Engine, spec: QueueSpec) -> Mapping[str, int]:
    is_root = spec.path == engine.applications.tree.root.spec.path
    return nonzero(engine.cluster.resources.total) if is_root else spec.maximum


async def queues_by_path(engine: Engine, pacer: Pacer) -> dict[str, Json]:
    """Each is linked to its children."""
    found: dict[str, Json] = {}
    headrooms: dict[str, dict[str, int]] = {}
    async for view in pacer.over((await paced_tree(engine, pacer)).walk()):
        path, maximum = view.spec.path, maximum_of(engine, view.spec)
        parent = path.rpartition(".")[0]
        headroom = headrooms[path] = dict(headrooms.get(parent, {}))
        for name, most in maximum.items():
            left = most - view.used.get(name, 0)
            headroom[name] = min(left, headroom.get(name, left))
        found[path] = _queue(view, maximum, headroom)
        if parent:
            found[parent].setdefault("children", []).append(found[path])
    return found


def _queue(view: QueueView, maximum: Mapping[str, int], headroom: Mapping[str, int]) -> Json:
    spec, settings, template = view.spec, view.spec.settings, view.spec.template
    return {
        "queuename": spec.path,
        "status": "Draining" if view.draining else "Active",
        "partition": PARTITION,
        "isLeaf": not spec.is_parent,
        "isManaged": spec.managed,
        "sortingPolicy": "fair" if spec.is_parent else settings.sort_policy,
        "prioritySorting": settings.sort_by_priority,
        "preemptionEnabled": settings.preemption_policy != "disabled",
        "isPreemptionFence": settings.preemption_policy == "fence",
        "preemptionDelay": duration(settings.preemption_delay),
        "quotaPreemptionDelay": duration(settings.quota_preemption_delay),
        "isPriorityFence": settings.priority_fence,
    } | present(
        parent=spec.path.rpartition(".")[0],
        childNames=[child.spec.path for child in view.children],
        pendingResource=amounts(view.demand),
        maxResource=amounts(maximum),
        guaranteedResource=amounts(spec.guaranteed),
        allocatedResource=amounts(view.used),
        headroom=amounts(headroom),
        absUsedCapacity=percentages(view.used, maximum),
        maxRunningApps=spec.max_applications,
        runningApps=view.running,
        priorityOffset=settings.priority_offset,
        properties=dict(spec.properties),
        template=template
        and present(
            maxApplications=template.max_applications,
            maxResource=amounts(template.maximum),
            guaranteedResource=amounts(template.guaranteed),
            properties=dict(template.properties),
        ),
    )


def partition(engine: Engine, cluster_id: str) -> Json:
    applications, config = engine.applications, engine.applications.tree.config
    capacity = nonzero(engine.cluster.resources.total)
    used = nonzero(applications.tree.root.account.used)
    states = Counter(each.state.value for each in (*applications.active, *applications.finished))
    return {
        "clusterId": cluster_id,
        "name": PARTITION,
        "state": "Active",
        "capacity": present(
            capacity=amounts(capacity),
            usedCapacity=amounts(used),
            utilization=percentages(used, capacity),
        ),
        "nodeSortingPolicy": {
            "type": config.node_sort_policy,
            "resourceWeights": amounts(config.node_sort_weights),
        },
        "preemptionEnabled": config.preemption,
        "quotaPreemptionEnabled": config.quota_preemption,
        "applications": {**states, "total": states.total()},
    } | present(
        totalNodes=len(engine.cluster.table.columns),
        totalContainers=sum(each.grants for each in applications.active),
    )


async def usage(engine: Engine, pacer: Pacer, of_groups: bool, only: str | None) -> list[Json]:
    """One entry for each user, or each group, that is charged for a running application."""
    found: dict[str, Json] = {}
    trees: defaultdict[str, dict[str, Json]] = defaultdict(dict)
    async for application in pacer.over(engine.applications.active):
        queue, user = application.queue, application.first.submission.user
        if queue is None or not application.grants:
            continue
        group = queue.group_of(user)
        name = group if of_groups else user.name
        if name is None or only not in (None, name):
            continue
        root = _charge(trees[name], application, queue, name, of_groups)
        if of_groups:
            listed = root["runningApplications"]
            found[name] = {"groupName": name, "applications": listed, "queues": root}
        else:
            entry = found.setdefault(name, {"userName": name, "queues": root})
            if group:
                entry.setdefault("groups", {})[application.id] = group
    return [found[name] for name in sorted(found)]


def _charge(
    tree: dict[str, Json], application: Application, leaf: Queue, name: str, is_group: bool
) -> Json:
    """Returns the root."""
    used = amounts(nonzero(application.used))
    for queue in reversed(leaf.lineage):
        path = queue.spec.path
        if path not in tree:
            limit = _limit(queue.spec, name, is_group)
            tree[path] = {"queuePath": path, "resourceUsage": Counter(), "runningApplications": []}
            tree[path] |= present(
                maxResources=amounts(limit.maximum), maxApplications=limit.max_applications
            )
            if queue.parent:
                tree[queue.parent.spec.path].setdefault("children", []).append(tree[path])
        tree[path]["resourceUsage"].update(used)
        tree[path]["runningApplications"].append(application.id)
    return tree[leaf.lineage[-1].spec.path]


def _limit(spec: QueueSpec, name: str, is_group: bool) -> Limit:
    if is_group:
        return next((each for each in spec.limits if name in each.groups), Limit())
    named = (each for user in (name, WILDCARD) for each in spec.limits if user in each.users)
    return next(named, Limit())


def config_as_json(config: QueueConfig) -> Json:
    return _written(config, lambda key: _TWO_WORDS.get(key, key.capitalize()))


def config_as_yaml(config: QueueConfig) -> str:
    return yaml.safe_dump(_written(config, str), sort_keys=False)


def _written(config: QueueConfig, spell: Callable[[str], str]) -> Json:
    """The queue file in force, as YuniKorn prints it: YAML, or JSON under its Go fields' names."""

    def plain(value: Any) -> Any:
        if isinstance(value, schema.Section):
            given = (key for key in value.__struct_fields__ if key in value.given)
            return {spell(key): plain(getattr(value, key)) for key in given}
        if isinstance(value, dict):
            return {str(key): plain(each) for key, each in value.items()}
        if isinstance(value, list):
            return [plain(each) for each in value]
        return str(value) if isinstance(value, str) else value

    report = Report(ROOT)
    file = decode(nodes.parse(config.source, report), report)
    return {**plain(file), spell("checksum"): config.checksum}
