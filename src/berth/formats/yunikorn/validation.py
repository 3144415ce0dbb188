"""YuniKorn's validator: partitions, the tree of queues with its bounds, and users' limits."""

from collections import ChainMap, Counter
from typing import NamedTuple

from berth.formats.kubernetes.names import suggestion
from berth.formats.yunikorn import amounts, rules
from berth.formats.yunikorn.amounts import Amounts, excess, show
from berth.formats.yunikorn.report import Report, quoted
from berth.formats.yunikorn.schema import File, Limit, Partition, Queue, Word
from berth.formats.yunikorn.subjects import NAMES, check_acl
from berth.model.queues import QUEUE_NAME, QUEUE_NAME_RULE, ROOT, WILDCARD
from berth.model.resources import MAX_AMOUNT

_NODE_POLICIES = ("fair", "binpacking")


def validate(file: File, report: Report) -> None:
    """Raise the first fault. Afterwards each partition has one top queue: root, with its limits."""
    seen = set()
    for partition in file.partitions:
        if partition.key in seen:
            cause = f"there are two partitions named {quoted(partition.key)}"
            raise report.error(partition.at("name"), cause)
        seen.add(partition.key)
        root = _root(partition, report)
        partition.queues = [root]
        _check_queue(root, ROOT, {}, report)
        check_limits(root, report)
        rules.check(partition.placementrules, root, report)
        _check_policies(partition, report)


def _root(partition: Partition, report: Report) -> Queue:
    if "queues" not in partition.given:
        raise report.error(partition.line, "a partition needs `queues`")
    if [queue.name.lower() for queue in partition.queues] == [ROOT]:
        root = partition.queues[0]
    else:
        root = Queue(name=ROOT, queues=partition.queues)
        root.line = partition.at("queues")
    root.parent = True
    if root.resources.given:
        raise report.error(root.at("resources"), "root takes no resources; it is the whole cluster")
    if partition.limits and root.limits and _spelt(partition.limits) != _spelt(root.limits):
        cause = "the partition and root both have limits, and they differ; keep one of the lists"
        raise report.error(partition.at("limits"), cause)
    root.limits = root.limits or partition.limits
    return root


def _spelt(limits: list[Limit]) -> list[tuple[Limit, set[str]]]:
    """To YuniKorn's comparison, an empty list differs from none."""
    return [(each, each.given.keys() & {"users", "groups", "maxresources"}) for each in limits]


def _check_queue(queue: Queue, path: str, inherited: Amounts, report: Report) -> Amounts:
    """Gives what the queue takes of its parent's guarantee: its own, or else its children's."""
    check_acl(queue.submitacl, queue.at("submitacl"), report)
    check_acl(queue.adminacl, queue.at("adminacl"), report)
    _check_children(queue, path, report)

    def require(less: Amounts, more: Amounts, problem: str, line: int | None = None) -> None:
        if (name := excess(less, more)) is not None:
            figures = f"{name[:80]} {show(name, less)} > {show(name, more)}"
            raise report.error(line or name.line, f"{path}: {problem} ({figures})")

    guaranteed = amounts.parse(queue.resources.guaranteed, report)
    own_maximum = amounts.parse(queue.resources.max, report)
    require(guaranteed, own_maximum, "its guarantee is above its max")
    require(own_maximum, inherited, "its max is above that of a queue over it")
    maximum = amounts.tighter(inherited, own_maximum)

    total = Counter[Word]()
    for child in queue.queues:
        total.update(_check_queue(child, f"{path}.{child.name.lower()}", maximum, report))
    below = {name: min(amount, MAX_AMOUNT) for name, amount in total.items()}
    too_much = "the guarantees below it add up to more than its"
    require(below, guaranteed, f"{too_much} guarantee", queue.resources.at("guaranteed"))
    require(below, maximum, f"{too_much} max", queue.resources.at("max") or queue.line)
    return guaranteed if any(guaranteed.values()) else below


def _check_children(queue: Queue, path: str, report: Report) -> None:
    seen = set()
    for child in queue.queues:
        name, line = child.name.lower(), child.at("name")
        if not QUEUE_NAME.fullmatch(child.name):
            raise report.error(line, f"{quoted(child.name)} cannot name a queue: {QUEUE_NAME_RULE}")
        if name in seen:
            raise report.error(line, f"{path} has two queues named {quoted(name)}, ignoring case")
        seen.add(name)
        if (most := queue.maxapplications) and not 0 < child.maxapplications <= most:
            cause = f"{path}.{name} needs maxapplications from 1 to {most}, as {path} has {most}"
            raise report.error(child.at("maxapplications"), cause)


def _check_policies(partition: Partition, report: Report) -> None:
    policy, resolver = partition.nodesortpolicy, partition.usergroupresolver
    if policy.type and policy.type not in _NODE_POLICIES:
        advice = suggestion(policy.type, _NODE_POLICIES) or "; expected fair or binpacking"
        raise report.error(policy.at("type"), f"unknown node policy {quoted(policy.type)}{advice}")
    for name, weight in policy.resourceweights.items():
        if weight < 0:
            raise report.error(name.line, f"the weight of {quoted(name)} is negative")
    if resolver.type == "ldap":
        cause = "Berth does not support the LDAP group resolver; groups come from a pod's user.info"
        raise report.error(resolver.at("type"), cause)


class _Ceiling(NamedTuple):
    """The nearest limit above a queue for one name."""

    path: str
    resources: Amounts
    applications: int


_Ceilings = ChainMap[tuple[str, str], _Ceiling]
"""By `user` or `group`, and name."""


def check_limits(root: Queue, report: Report) -> None:
    """User and group limits: within a queue, and against its ancestors."""
    _check(root, ROOT, ChainMap(), report)


def _check(queue: Queue, path: str, above: _Ceilings, report: Report) -> None:
    here: dict[tuple[str, str], _Ceiling] = {}
    seen: dict[str, set[str]] = {"user": set(), "group": set()}
    queue_maximum = {} if queue.name == ROOT else amounts.parse(queue.resources.max, report)
    for limit in queue.limits:
        subjects = [("user", name) for name in limit.users]
        subjects += [("group", name) for name in limit.groups]
        if not subjects:
            raise report.error(limit.line, "a limit needs users or groups")
        for kind, name in subjects:
            _check_subject(kind, name, seen[kind], report)
        resources = _bounds(limit, report)
        own = _Ceiling(path, queue_maximum, queue.maxapplications)
        _check_within(limit, resources, own, f"{path} itself", report)
        for kind, name in subjects:
            same = above.get((kind, name))
            if ceiling := same or above.get((kind, WILDCARD)):
                whose = f"the {kind} {quoted(name if same else WILDCARD)} in {ceiling.path}"
                if ceiling.applications and not limit.maxapplications:
                    cause = f"this limit needs maxapplications, as that for {whose} has it"
                    raise report.error(limit.line, cause)
                _check_within(limit, resources, ceiling, whose, report)
            merged = amounts.tighter(same.resources, resources) if same else resources
            here[kind, name] = _Ceiling(path, merged, limit.maxapplications)
    below = above.new_child(here) if here else above
    for child in queue.queues:
        _check(child, f"{path}.{child.name.lower()}", below, report)


def _check_subject(kind: str, name: Word, seen: set[str], report: Report) -> None:
    if name != WILDCARD and not NAMES[kind].fullmatch(name):
        problem = "is not a valid name"
    elif name in seen:
        problem = "has two limits in one queue"
    elif WILDCARD in seen:
        problem = 'comes after "*", which must be last'
    elif kind == "group" and name == WILDCARD and not seen:
        problem = "needs a limit for a named group before it"
    else:
        seen.add(name)
        return
    raise report.error(name.line, f"the {kind} {quoted(name)} {problem}")


def _bounds(limit: Limit, report: Report) -> Amounts:
    resources = amounts.parse(limit.maxresources, report)
    if resources and not any(resources.values()):
        raise report.error(limit.at("maxresources"), "maxresources needs an amount above 0")
    if not resources and not limit.maxapplications:
        raise report.error(limit.line, "a limit needs maxresources or maxapplications")
    return resources


def _check_within(
    limit: Limit, resources: Amounts, ceiling: _Ceiling, whose: str, report: Report
) -> None:
    if 0 < ceiling.applications < limit.maxapplications:
        line = limit.at("maxapplications")
        figures = f"maxapplications {limit.maxapplications} > {ceiling.applications}"
    elif (name := excess(resources, ceiling.resources)) is not None:
        line = name.line
        figures = f"{name[:80]} {show(name, resources)} > {show(name, ceiling.resources)}"
    else:
        return
    raise report.error(line, f"this limit is above that for {whose} ({figures})")
