"""The fields of `resource.k8s.io` that scheduling reads.

One shape serves all versions. `v1beta1` wraps a device's fields in `basic`, and writes a request's
without `exactly`. Drivers' opaque configuration is left out, so no snapshot carries it.
"""

from typing import Annotated

import msgspec

from berth.formats.kubernetes import schema
from berth.formats.kubernetes.schema import Fields, Quantity

Int64 = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
Flag = bool | None
Number = Int64 | None
Texts = tuple[str, ...] | None
Numbers = tuple[Int64, ...] | None
Flags = tuple[bool, ...] | None


class Part(schema.WhollyRead, frozen=True):
    """The base of the parts that `faults` checks."""


class AttributeValue(Part, frozen=True):
    """A device attribute. Exactly one field is set."""

    string: str | None = None
    int: Number = None
    bool: Flag = None
    version: str | None = None
    strings: Texts = None
    ints: Numbers = None
    bools: Flags = None
    versions: Texts = None


class NodeMapping(Part, frozen=True):
    """How much of a node's resource a device is, or a unit of one of its capacities."""

    capacity_key: str | None = None
    capacity_multiplier: Quantity = None
    device_multiplier: Quantity = None


class NodeOverhead(Part, frozen=True):
    """How much of a node's resource the use of a device costs."""

    per_pod: Quantity = None
    per_container: Quantity = None


class NodeResource(Part, frozen=True):
    """An entry of a device's `nodeAllocatableResources`."""

    mapping: NodeMapping | None = None
    overhead: NodeOverhead | None = None


class Range(Part, frozen=True):
    """The amounts of a capacity that a request may be rounded to."""

    min: Quantity = None
    max: Quantity = None
    step: Quantity = None


class RequestPolicy(Part, frozen=True):
    """How requests for a shared device's capacity are defaulted and rounded."""

    default: Quantity = None
    valid_values: tuple[Quantity, ...] | None = None
    valid_range: Range | None = None


class Counter(Part, frozen=True):
    """An amount in a counter set."""

    value: Quantity = None


class Capacity(Counter, frozen=True):
    """One capacity of a device."""

    request_policy: RequestPolicy | None = None


class CounterSet(Part, frozen=True):
    """Counters that the partitions of a device draw from."""

    name: str | None = None
    counters: dict[str, Counter] | None = None


class Consumption(Part, frozen=True):
    """What a device draws from one counter set."""

    counter_set: str | None = None
    counters: dict[str, Counter] | None = None
    compatibility_groups: Texts = None


class DeviceTaint(Part, frozen=True):
    """Keeps a device from the requests that do not tolerate it."""

    key: str | None = None
    value: str | None = None
    effect: str | None = None


class Reachable(Part, frozen=True):
    """The three ways of saying which nodes can use a device."""

    node_name: str | None = None
    node_selector: schema.NodeSelector | None = None
    all_nodes: Flag = None


class BasicDevice(Reachable, frozen=True):
    """A device's fields, which `v1beta1` nests under `basic`."""

    attributes: dict[str, AttributeValue] | None = None
    capacity: dict[str, Capacity] | None = None
    consumes_counters: tuple[Consumption, ...] | None = None
    taints: tuple[DeviceTaint, ...] | None = None
    allow_multiple_allocations: Flag = None
    binds_to_node: Flag = None
    binding_conditions: tuple[str, ...] | None = None
    node_allocatable_resources: dict[str, NodeResource] | None = None
    node_allocatable_resource_mappings: dict[str, Fields] | None = None


class Device(BasicDevice, frozen=True):
    """An entry of a slice's `devices`."""

    name: str | None = None
    basic: BasicDevice | None = None


class Pool(Part, frozen=True):
    """The pool that a slice belongs to, and how many slices complete it."""

    name: str | None = None
    generation: Number = None
    resource_slice_count: Number = None


class SliceSpec(Reachable, frozen=True):
    """The devices or the counters that one slice publishes."""

    driver: str | None = None
    pool: Pool | None = None
    per_device_node_selection: Flag = None
    devices: tuple[Device, ...] | None = None
    shared_counters: tuple[CounterSet, ...] | None = None
    skip_node_operations: Texts = None


class ResourceSlice(schema.Object, frozen=True):
    """A driver's list of devices."""

    spec: SliceSpec | None = None


class Cel(Part, frozen=True):
    """A CEL expression over a device."""

    expression: str | None = None


class Selector(Part, frozen=True):
    """A condition that a device must meet."""

    cel: Cel | None = None


class ClassSpec(Part, frozen=True):
    """Which devices a class has, and its extended resource name."""

    selectors: tuple[Selector, ...] | None = None
    extended_resource_name: str | None = None


class DeviceClass(schema.Object, frozen=True):
    """A named set of devices, which requests refer to."""

    spec: ClassSpec | None = None


class TaintSelector(Part, frozen=True):
    """The devices that a taint rule applies to."""

    device_class_name: str | None = None
    driver: str | None = None
    pool: str | None = None
    device: str | None = None
    selectors: tuple[Selector, ...] | None = None


class TaintRuleSpec(Part, frozen=True):
    """A taint, and the devices that get it."""

    device_selector: TaintSelector | None = None
    taint: DeviceTaint | None = None


class DeviceTaintRule(schema.Object, frozen=True):
    """An administrator's taint on some devices."""

    spec: TaintRuleSpec | None = None


class CapacityRequests(Part, frozen=True):
    """How much of each capacity a request wants of a device."""

    requests: schema.ResourceList | None = None


class Wanted(Part, frozen=True):
    """The fields that a request and a subrequest share."""

    device_class_name: str | None = None
    selectors: tuple[Selector, ...] | None = None
    allocation_mode: str | None = None
    count: Number = None
    tolerations: tuple[schema.Toleration, ...] | None = None
    capacity: CapacityRequests | None = None
    derived_attributes: tuple[schema.Named, ...] | None = None


class Exactly(Wanted, frozen=True):
    """A request without alternatives."""

    admin_access: Flag = None


class Subrequest(Wanted, frozen=True):
    """One alternative of `firstAvailable`."""

    name: str | None = None


class Request(Exactly, frozen=True):
    """An entry of a claim's `requests`. `v1beta1` has the fields of `exactly` inline."""

    name: str | None = None
    exactly: Exactly | None = None
    first_available: tuple[Subrequest, ...] | None = None


class Constraint(Part, frozen=True):
    """An attribute that allocated devices must match or differ in."""

    requests: tuple[str, ...] | None = None
    match_attribute: str | None = None
    distinct_attribute: str | None = None


class DeviceClaim(Part, frozen=True):
    """A claim's requests and constraints."""

    requests: tuple[Request, ...] | None = None
    constraints: tuple[Constraint, ...] | None = None


class ClaimSpec(Part, frozen=True):
    """What a claim, or a template's claims, ask for."""

    devices: DeviceClaim | None = None


class Result(Fields, frozen=True):
    """One allocated device."""

    request: str | None = None
    driver: str | None = None
    pool: str | None = None
    device: str | None = None
    admin_access: Flag = None
    share_id: str | None = msgspec.field(default=None, name="shareID")
    consumed_capacity: schema.ResourceList | None = None


class Results(Fields, frozen=True):
    """The devices of an allocation."""

    results: tuple[Result, ...] | None = None


class Allocation(Fields, frozen=True):
    """A claim's devices, and the nodes that can use them."""

    devices: Results | None = None
    node_selector: schema.NodeSelector | None = None


class Consumer(Fields, frozen=True):
    """An entry of `reservedFor`: a pod or a pod group."""

    api_group: str | None = None
    resource: str | None = None
    name: str | None = None
    uid: str | None = None


class ClaimStatus(Fields, frozen=True):
    """A claim's allocation, and who uses it."""

    allocation: Allocation | None = None
    reserved_for: tuple[Consumer, ...] | None = None


class ResourceClaim(schema.Object, frozen=True):
    """A request for devices, which pods can share."""

    spec: ClaimSpec | None = None
    status: ClaimStatus | None = None


class TemplateSpec(Part, frozen=True):
    """The spec that each claim made from a template gets."""

    spec: ClaimSpec | None = None


class ResourceClaimTemplate(schema.Object, frozen=True):
    """A pattern from which each pod gets a claim of its own."""

    spec: TemplateSpec | None = None


UNREAD: dict[type, str] = {
    BasicDevice: "bindingFailureConditions",
    Device: "bindingFailureConditions",
    DeviceTaint: "timeAdded",
    SliceSpec: "partitionTypeAttribute",
    ClassSpec: "config",
    DeviceClaim: "config",
    TemplateSpec: "metadata",
}
