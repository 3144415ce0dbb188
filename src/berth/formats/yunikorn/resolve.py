"""What a valid file means, with a warning wherever that is not what it seems to say."""

import math
from dataclasses import dataclass

from msgspec.structs import replace

from berth.formats.errors import InputError
from berth.formats.yunikorn import amounts, properties, rules, schema
from berth.formats.yunikorn.report import Report, Unloadable, quoted
from berth.formats.yunikorn.schema import Bounds, ChildTemplate, File, Partition, Queue
from berth.formats.yunikorn.subjects import read_acl
from berth.model.frozen import EMPTY, FrozenMap
from berth.model.queues import ROOT, Acl, Limit, NodeSortPolicy, QueueConfig, QueueSpec, Template
from berth.model.resources import Resources


def resolve(file: File, report: Report) -> QueueConfig:
    default = None
    for partition in file.partitions:
        if partition.key == "default":
            default = _partition(partition, report)
        else:
            # It can still keep the file from loading. Its own warnings would be noise.
            _partition(partition, Report(report.file, report.key, report.key_line, report.inline))
            unused = f"the partition {quoted(partition.name)} has no effect; pods use only default"
            report.warn(partition.at("name"), unused)
    if default is None:
        raise report.unloadable(None, "there is no partition named default, the one that pods use")
    return default


def _partition(partition: Partition, report: Report) -> QueueConfig:
    (root,) = partition.queues
    if root.name != ROOT:
        raise report.unloadable(root.at("name"), "the top queue must be spelt root, in lower case")
    preemption, policy = partition.preemption, partition.nodesortpolicy
    config = QueueConfig(
        _Tree(report, preemption.quotapreemptionenabled).queue(root, "", EMPTY, None),
        node_sort_policy=_node_sort_policy(policy),
        preemption=preemption.enabled,
        quota_preemption=preemption.quotapreemptionenabled,
    )
    if written := partition.placementrules:
        config = replace(config, rules=tuple(rules.resolve(rule, report) for rule in written))
    if policy.resourceweights:
        config = replace(config, node_sort_weights=_weights(policy, report))
    if (resolver := partition.usergroupresolver).type:
        message = "usergroupresolver has no effect; groups come from a pod's user.info"
        report.warn(resolver.at("type"), message)
    if all(queue.submit_acl == queue.admin_acl == Acl() for queue in config.root.walk()):
        report.warn(root.line, "no ACL admits anyone, so every new pod is rejected; set submitacl")
    return config


def _node_sort_policy(policy: schema.NodeSortPolicy) -> NodeSortPolicy | None:
    if policy.type == "binpacking":
        return "binpacking"
    return "fair" if policy.type or policy.resourceweights else None


def _weights(policy: schema.NodeSortPolicy, report: Report) -> FrozenMap[float]:
    weights = {}
    for name, written in amounts.renamed(policy.resourceweights, report).items():
        if math.isfinite(weight := policy.resourceweights[written]):
            weights[name] = weight
        else:
            report.warn(
                written.line, f"the weight of {quoted(written)} is not finite, so is ignored"
            )
    return FrozenMap(weights)


@dataclass
class _Tree:
    report: Report
    quota_preemption: bool

    def queue(
        self, queue: Queue, above: str, inherited: FrozenMap[str], template: Template | None
    ) -> QueueSpec:
        report, name = self.report, queue.name.lower()
        path = f"{above}.{name}" if above else name
        is_parent = queue.parent or bool(queue.queues)
        if is_parent:
            template = self._template(queue.childtemplate) or template
        elif queue.childtemplate.given:
            message = f"{path} is a leaf, so its childtemplate has no effect; set `parent: true`"
            report.warn(queue.at("childtemplate"), message)
        guaranteed, maximum = self._bounds(queue.resources)
        if name == ROOT and (guaranteed or maximum):
            report.warn(
                queue.at("resources"), "a queue named root takes no resources, at any level"
            )
            guaranteed = maximum = EMPTY
        own = properties.read(queue.properties, inherited, report)
        settings = properties.settings(own)
        if settings.quota_preemption_delay and not self.quota_preemption:
            self._warn_of_idle_delay(queue)
        if is_parent and not queue.queues:
            self._warn_of_idle_properties(queue, template)
        passed_down = properties.passed_down(own) if is_parent else EMPTY
        return QueueSpec(
            name,
            path,
            is_parent,
            tuple(self.queue(child, path, passed_down, template) for child in queue.queues),
            guaranteed,
            maximum,
            queue.maxapplications,
            read_acl(queue.submitacl, queue.at("submitacl"), report),
            read_acl(queue.adminacl, queue.at("adminacl"), report),
            tuple(map(self._limit, queue.limits)),
            template if is_parent else None,
            own,
            settings,
            node_limits=settings.gpu_models,
        )

    def _warn_of_idle_delay(self, queue: Queue) -> None:
        for key in queue.properties:
            if key == properties.QUOTA_PREEMPTION_DELAY:
                switch = "the partition's preemption.quotapreemptionenabled"
                self.report.warn(key.line, f"{key} has no effect without {switch}")

    def _warn_of_idle_properties(self, queue: Queue, template: Template | None) -> None:
        """A parent that only rules give children to passes nothing down."""
        for key in queue.properties:
            if key in properties.LEAVES_ONLY and not (template and key in template.properties):
                why = "queues that rules create do not inherit it; put it in childtemplate"
                self.report.warn(key.line, f"{key} has no effect here: {why}")

    def _bounds(self, written: Bounds) -> tuple[Resources, Resources]:
        if written.max and not any(amounts.parse(written.max, self.report).values()):
            message = "a max of only zeros limits nothing; add an amount above 0, such as for pods"
            self.report.warn(written.at("max"), message)
        guaranteed = amounts.to_model(written.guaranteed, self.report)
        return guaranteed, amounts.to_model(written.max, self.report)

    def _template(self, written: ChildTemplate) -> Template | None:
        maps = (written.properties, written.resources.guaranteed, written.resources.max)
        if not written.maxapplications and not any(all(pair) for m in maps for pair in m.items()):
            return None
        try:
            guaranteed, maximum = self._bounds(written.resources)
        except InputError as error:  # the validator does not look into templates
            raise Unloadable(error.file, error.line, error.cause) from None
        filled = {key: value for key, value in written.properties.items() if key and value}
        own = properties.read(filled, EMPTY, self.report)
        return Template(guaranteed, maximum, written.maxapplications, own, properties.settings(own))

    def _limit(self, written: schema.Limit) -> Limit:
        return Limit(
            str(written.limit),
            tuple(map(str, written.users)),
            tuple(map(str, written.groups)),
            amounts.to_model(written.maxresources, self.report),
            written.maxapplications,
        )
