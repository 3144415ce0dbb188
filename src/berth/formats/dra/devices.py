"""Slices, classes and taint rules, as the model's objects."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from berth.formats.dra import shapes
from berth.formats.kubernetes import schema
from berth.formats.kubernetes.pods.placement import node_terms
from berth.model.demand import NodeTerm
from berth.model.devices import (
    EVERYWHERE,
    Attribute,
    Capacity,
    Device,
    DeviceClass,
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
_VERSION = re.compile(r"v?1\.([0-9]{1,4})")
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
        devices=tuple(_device(each, driver, reach) for each in spec.devices or ()),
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
    version = _VERSION.match((status.node_info and status.node_info.kubelet_version) or "")
    if version and int(version[1]) >= 35:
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


def _device(named: shapes.Device, driver: str, reach: Reach | None) -> Device:
    written = named.basic or named
    attributes = {
        qualified(name, driver): attribute
        for name, value in (written.attributes or {}).items()
        if (attribute := _attribute(value))
    }
    capacity = {name: _capacity(each) for name, each in (written.capacity or {}).items()}
    draws = written.consumes_counters
    takes_of_node = written.node_allocatable_resources or written.node_allocatable_resource_mappings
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
        unjudged="node-allocatable resources" if takes_of_node else "",
        lists=tuple(
            qualified(name, driver) for name, it in (written.attributes or {}).items() if it.is_list
        ),
    )


def _attribute(written: shapes.AttributeValue) -> Attribute | None:
    if written.string is not None:
        return Attribute("string", written.string)
    if written.int is not None:
        return Attribute("int", written.int)
    if written.bool is not None:
        return Attribute("bool", written.bool)
    return None if written.version is None else Attribute("version", written.version)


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
