"""Slices, classes and taint rules, as the model's objects."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from berth.formats.dra import shapes
from berth.formats.kubernetes import schema
from berth.formats.kubernetes.pods.placement import node_terms
from berth.formats.kubernetes.version import kubelet_version, newest
from berth.model.demand import NodeTerm
from berth.model.devices import (
    EVERYWHERE,
    Attribute,
    Capacity,
    Device,
    DeviceClass,
    NodeResource,
    Reach,
    Slice,
    TaintRule,
    UnhealthyPlugins,
    qualified,
)
from berth.model.frozen import EMPTY, FrozenMap
from berth.model.node import Effect, Taint
from berth.model.quantities import to_millis
from berth.model.selectors import NOTHING

NOWHERE = NodeTerm(NOTHING)
_EFFECTS: dict[str | None, Effect] = {"NoSchedule": "NoSchedule", "NoExecute": "NoExecute"}
"""Kubernetes asks that any other effect be taken as none."""


def slices(written: shapes.ResourceSlice) -> Iterator[Slice]:
    spec = written.spec or shapes.SliceSpec()
    pool, driver = spec.pool or shapes.Pool(), spec.driver or ""
    reach = None if spec.per_device_node_selection else _reach(spec)
    yield Slice(
        name=written.name,
        driver=driver,
        pool=pool.name or "",
        generation=pool.generation or 0,
        slices_in_pool=pool.resource_slice_count or 1,
        reach=reach,
        devices=tuple(_device(each, spec, reach) for each in spec.devices or ()),
        counters=_counters((each.name, each.counters) for each in spec.shared_counters or ()),
    )


def classes(written: shapes.DeviceClass) -> Iterator[DeviceClass]:
    spec = written.spec or shapes.ClassSpec()
    created = written.metadata.creation_timestamp
    yield DeviceClass(
        written.name,
        expressions(spec.selectors),
        spec.extended_resource_name,
        created.timestamp() if created else math.inf,
    )


def unhealthy_plugins(status: schema.NodeStatus) -> tuple[UnhealthyPlugins, ...]:
    """From Kubernetes 1.35, a resource that is listed at zero is served from slices."""
    if newest([kubelet_version(status)]).minor >= 35:
        return ()
    listed = (status.allocatable or status.capacity or {}).items()
    zeros = sorted(name for name, amount in listed if "/" in name and not to_millis(amount))
    return (UnhealthyPlugins(tuple(zeros)),) if zeros else ()


def taint_rules(written: shapes.DeviceTaintRule) -> Iterator[TaintRule]:
    """A rule without a selector matches no device."""
    if written.spec and written.spec.taint and (chosen := written.spec.device_selector):
        for taint in _taints([written.spec.taint]):
            where = chosen.driver, chosen.pool, chosen.device, chosen.device_class_name
            yield TaintRule(written.name, taint, *where, expressions(chosen.selectors))


def expressions(selectors: Iterable[shapes.Selector] | None) -> tuple[str, ...]:
    """A kind of selector from a newer Kubernetes comes out empty, and so fails to compile."""
    return tuple((each.cel.expression or "") if each.cel else "" for each in selectors or ())


def _reach(written: shapes.Reachable) -> Reach:
    if written.node_name:
        return written.node_name
    if written.node_selector:  # the API allows exactly one term
        return next(iter(node_terms(written.node_selector)), NOWHERE)
    return EVERYWHERE if written.all_nodes else NOWHERE


def _device(named: shapes.Device, home: shapes.SliceSpec, reach: Reach | None) -> Device:
    written, driver = named.basic or named, home.driver or ""
    attributes = {
        qualified(name, driver): attribute
        for name, value in (written.attributes or {}).items()
        if (attribute := _attribute(value))
    }
    capacity = {name: _capacity(each) for name, each in (written.capacity or {}).items()}
    draws = written.consumes_counters
    of_node = {
        k: _node_resource(it) for k, it in (written.node_allocatable_resources or {}).items()
    }
    return Device(
        name=named.name or "",
        reach=_reach(written) if reach is None else reach,
        attributes=FrozenMap(attributes) if attributes else EMPTY,
        capacity=FrozenMap(capacity) if capacity else EMPTY,
        shareable=bool(written.allow_multiple_allocations),
        draws=_counters((each.counter_set, each.counters) for each in draws) if draws else EMPTY,
        taints=_taints(written.taints or ()),
        binds_to_node=bool(written.binds_to_node),
        has_binding_conditions=bool(written.binding_conditions),
        unjudged=_unjudged(written, home),
        node_resources=FrozenMap(of_node) if of_node else EMPTY,
    )


def _unjudged(device: shapes.BasicDevice, home: shapes.SliceSpec) -> str:
    if device.node_allocatable_resource_mappings:
        return "node-allocatable resources in the form of Kubernetes 1.36"
    if any(each.compatibility_groups for each in device.consumes_counters or ()):
        return "compatibility groups"
    return "skipNodeOperations" if home.skip_node_operations else ""


def _node_resource(written: shapes.NodeResource) -> NodeResource:
    mapping = written.mapping or shapes.NodeMapping()
    overhead = written.overhead or shapes.NodeOverhead()
    return NodeResource(
        to_millis(mapping.device_multiplier),
        mapping.capacity_key or None,
        1000 if mapping.capacity_multiplier is None else to_millis(mapping.capacity_multiplier),
        to_millis(overhead.per_pod),
        to_millis(overhead.per_container),
    )


def _attribute(written: shapes.AttributeValue) -> Attribute | None:
    if (text := written.strings or written.string) is not None:
        return Attribute("string", text)
    if (number := written.ints or written.int) is not None:
        return Attribute("int", number)
    if (flag := written.bools or written.bool) is not None:
        return Attribute("bool", flag)
    version = written.versions or written.version
    return None if version is None else Attribute("version", version)


def _capacity(written: shapes.Capacity) -> Capacity:
    if (policy := written.request_policy) is None:
        return Capacity(to_millis(written.value))
    bounds = policy.valid_range or shapes.Range()
    return Capacity(
        total=to_millis(written.value),
        default=None if policy.default is None else to_millis(policy.default),
        values=tuple(map(to_millis, policy.valid_values or ())),
        minimum=to_millis(bounds.min),
        maximum=None if bounds.max is None else to_millis(bounds.max),
        step=to_millis(bounds.step),
    )


def _counters(
    sets: Iterable[tuple[str | None, Mapping[str, shapes.Counter] | None]],
) -> FrozenMap[FrozenMap[int]]:
    totals: dict[str, Counter[str]] = {}
    for name, counters in sets:
        amounts = {counter: to_millis(each.value) for counter, each in (counters or {}).items()}
        totals.setdefault(name or "", Counter()).update(amounts)
    return FrozenMap((name, FrozenMap(amounts)) for name, amounts in totals.items())


def _taints(written: Iterable[shapes.DeviceTaint]) -> tuple[Taint, ...]:
    return tuple(
        Taint(each.key or "", each.value or "", _EFFECTS[each.effect])
        for each in written
        if each.effect in _EFFECTS
    )
