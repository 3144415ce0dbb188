"""YuniKorn's validator: partitions, and the tree of queues with its bounds."""

from collections import Counter

from berth.formats.kubernetes.names import suggestion
from berth.formats.yunikorn import amounts, rules
from berth.formats.yunikorn.amounts import Amounts, excess, show
from berth.formats.yunikorn.report import Report, quoted
from berth.formats.yunikorn.schema import File, Limit, Partition, Queue, Word
from berth.formats.yunikorn.subjects import check_acl
from berth.formats.yunikorn.user_limits import check_limits
from berth.model.queues import QUEUE_NAME, QUEUE_NAME_RULE, ROOT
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
