"""All of an administrator's objects together, as one `Setup`."""

from collections.abc import Callable, Iterable
from contextlib import suppress

from msgspec.structs import replace

from berth.formats.kubernetes import schema
from berth.formats.kubernetes.schema import Path
from berth.formats.kueue import queues, shapes
from berth.formats.kueue.configuration import Configuration, ResourceRules
from berth.formats.topology import trees
from berth.model.frozen import FrozenMap
from berth.model.node import NAMESPACE_NAME_LABEL
from berth.queues.kueue.values import ClusterQueue, Cohort, LocalQueue, Setup

OnFault = Callable[[schema.Object, Path, str], None]


def read_setup(
    objects: Iterable[schema.Object],
    config: Configuration,
    on_fault: OnFault = lambda written, path, cause: None,
) -> Setup:
    """Of `objects`, it reads Kueue's and the Namespaces. It raises for none of them."""
    strategy = (config.resources or ResourceRules()).quota_check_strategy
    sharing = config.admission_fair_sharing
    setup = Setup(
        strategies=config.strategies,
        usage_order=sharing.order() if sharing else None,
        ignores_undeclared=strategy == "IgnoreUndeclared",
    )
    unusable: dict[tuple[type, str], str] = {}
    active: set[str] = set()
    levels: dict[str, tuple[str, ...]] = {}
    for each in objects:
        if isinstance(each, trees.KueueTopology):
            with suppress(schema.InvalidObject):  # It is reported with the other objects' faults.
                levels |= {it.name: it.levels for it in trees.topologies(each)}
        try:
            _add(each, setup)
        except queues.Fault as fault:
            on_fault(each, fault.path, str(fault))
            _add_faulty(each, str(fault), setup)
            unusable[type(each), each.name] = f"is invalid: {fault}"
        if isinstance(each, shapes.AdmissionCheck) and not _is_active(each):
            unusable[type(each), each.name] = "is not active"
        elif isinstance(each, shapes.ClusterQueue) and each.status:
            active.update([each.name] if each.status.condition("Active") else ())
    for name, flavor in setup.flavors.items():
        setup.flavors[name] = replace(flavor, levels=levels.get(flavor.topology, ()))
    has_usage_order = config.admission_fair_sharing is not None or not config.api_version
    for name, queue in setup.cluster_queues.items():
        queue = _with_references(queue, setup, unusable, name in active)
        by_usage = queue.orders_by_usage and has_usage_order
        setup.cluster_queues[name] = replace(queue, orders_by_usage=by_usage)
    return setup


def _add(written: schema.Object, setup: Setup) -> None:
    metadata = written.metadata
    name = metadata.name or ""
    if isinstance(written, shapes.ClusterQueue):
        queue = queues.cluster_queue(written)
        inactive = "is being deleted" if metadata.deletion_timestamp else ""
        setup.cluster_queues[name] = replace(queue, inactive=inactive)
    elif isinstance(written, shapes.Cohort):
        setup.cohorts[name] = queues.cohort(written)
    elif isinstance(written, shapes.LocalQueue):
        setup.local_queues[metadata.namespace or "", name] = queues.local_queue(written)
    elif isinstance(written, shapes.ResourceFlavor):
        setup.flavors[name] = queues.flavor(written)
    elif isinstance(written, shapes.AdmissionCheck):
        setup.check_controllers[name] = (written.spec and written.spec.controller_name) or ""
    elif isinstance(written, schema.Namespace):
        labels = schema.strings(metadata.labels) | {NAMESPACE_NAME_LABEL: name}
        setup.namespaces[name] = FrozenMap(labels)


def _add_faulty(written: schema.Object, fault: str, setup: Setup) -> None:
    namespace, name = written.metadata.namespace or "", written.name
    if isinstance(written, shapes.ClusterQueue):
        setup.cluster_queues[name] = ClusterQueue(name, fault=fault)
    elif isinstance(written, shapes.Cohort):
        setup.cohorts[name] = Cohort(name, fault=fault)
    elif isinstance(written, shapes.LocalQueue):
        behind = (written.spec and written.spec.cluster_queue) or ""
        setup.local_queues[namespace, name] = LocalQueue(namespace, name, behind, fault=fault)


def _is_active(check: shapes.AdmissionCheck) -> bool:
    """The controller of a check that no API server has seen is trusted to take it up."""
    if check.status and check.status.conditions:
        return check.status.condition("Active") is not None
    return not check.metadata.resource_version


def _with_references(
    queue: ClusterQueue, setup: Setup, unusable: dict[tuple[type, str], str], was_active: bool
) -> ClusterQueue:
    """Where its status says that it is active, what it names exists, if not among the objects."""
    named: list[tuple[type, str, bool]] = [
        *(
            (shapes.ResourceFlavor, it, it in setup.flavors)
            for g in queue.groups
            for it in g.flavors
        ),
        *(
            (shapes.AdmissionCheck, it.name, it.name in setup.check_controllers)
            for it in queue.checks
        ),
    ]
    for kind, name, is_known in named:
        subject = f'the {kind.__name__} "{name}"'
        if cause := unusable.get((kind, name)):
            return replace(queue, inactive=f"names {subject}, which {cause}")
        if not is_known and not was_active:
            return replace(queue, inactive=f"names {subject}, which does not exist")
        if not is_known and kind is shapes.ResourceFlavor:
            return replace(
                queue,
                inactive=f"names {subject}, which is not in the input",
                unmodelled=f'the ClusterQueue "{queue.name}" without {subject}',
            )
    return queue
