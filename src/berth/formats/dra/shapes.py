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
List = tuple[str | int | bool, ...] | None


class Part(Fields, frozen=True):
    """All of its fields are known, so a stray one is a slip."""


class AttributeValue(Part, frozen=True):
    string: str | None = None
    int: Number = None
    bool: Flag = None
    version: str | None = None
    strings: List = None
    ints: List = None
    bools: List = None
    versions: List = None

    @property
    def is_list(self) -> Flag:
        return any((self.strings, self.ints, self.bools, self.versions))


class Range(Part, frozen=True):
    min: Quantity = None
    max: Quantity = None
    step: Quantity = None


class RequestPolicy(Part, frozen=True):
    default: Quantity = None
    valid_values: tuple[Quantity, ...] | None = None
    valid_range: Range | None = None


class Counter(Part, frozen=True):
    value: Quantity = None


class Capacity(Counter, frozen=True):
    request_policy: RequestPolicy | None = None


class CounterSet(Part, frozen=True):
    name: str | None = None
    counters: dict[str, Counter] | None = None


class Consumption(Part, frozen=True):
    counter_set: str | None = None
    counters: dict[str, Counter] | None = None


class DeviceTaint(Part, frozen=True):
    key: str | None = None
    value: str | None = None
    effect: str | None = None


class Reachable(Part, frozen=True):
    node_name: str | None = None
    node_selector: schema.NodeSelector | None = None
    all_nodes: Flag = None


class BasicDevice(Reachable, frozen=True):
    attributes: dict[str, AttributeValue] | None = None
    capacity: dict[str, Capacity] | None = None
    consumes_counters: tuple[Consumption, ...] | None = None
    taints: tuple[DeviceTaint, ...] | None = None
    allow_multiple_allocations: Flag = None
    binds_to_node: Flag = None
    binding_conditions: tuple[str, ...] | None = None
    node_allocatable_resources: dict[str, Fields] | None = None
    node_allocatable_resource_mappings: dict[str, Fields] | None = None


class Device(BasicDevice, frozen=True):
    name: str | None = None
    basic: BasicDevice | None = None


class Pool(Part, frozen=True):
    name: str | None = None
    generation: Number = None
    resource_slice_count: Number = None


class SliceSpec(Reachable, frozen=True):
    driver: str | None = None
    pool: Pool | None = None
    per_device_node_selection: Flag = None
    devices: tuple[Device, ...] | None = None
    shared_counters: tuple[CounterSet, ...] | None = None


class ResourceSlice(schema.Object, frozen=True):
    spec: SliceSpec | None = None


class Cel(Part, frozen=True):
    expression: str | None = None


class Selector(Part, frozen=True):
    cel: Cel | None = None


class ClassSpec(Part, frozen=True):
    selectors: tuple[Selector, ...] | None = None
    extended_resource_name: str | None = None


class DeviceClass(schema.Object, frozen=True):
    spec: ClassSpec | None = None


class TaintSelector(Part, frozen=True):
    device_class_name: str | None = None
    driver: str | None = None
    pool: str | None = None
    device: str | None = None
    selectors: tuple[Selector, ...] | None = None


class TaintRuleSpec(Part, frozen=True):
    device_selector: TaintSelector | None = None
    taint: DeviceTaint | None = None


class DeviceTaintRule(schema.Object, frozen=True):
    spec: TaintRuleSpec | None = None


class CapacityRequests(Part, frozen=True):
    requests: schema.ResourceList | None = None


class Wanted(Part, frozen=True):
    device_class_name: str | None = None
    selectors: tuple[Selector, ...] | None = None
    allocation_mode: str | None = None
    count: Number = None
    tolerations: tuple[schema.Toleration, ...] | None = None
    capacity: CapacityRequests | None = None


class Exactly(Wanted, frozen=True):
    admin_access: Flag = None


class Subrequest(Wanted, frozen=True):
    name: str | None = None


class Request(Exactly, frozen=True):
    name: str | None = None
    exactly: Exactly | None = None
    first_available: tuple[Subrequest, ...] | None = None


class Constraint(Part, frozen=True):
    requests: tuple[str, ...] | None = None
    match_attribute: str | None = None
    distinct_attribute: str | None = None


class DeviceClaim(Part, frozen=True):
    requests: tuple[Request, ...] | None = None
    constraints: tuple[Constraint, ...] | None = None


class ClaimSpec(Part, frozen=True):
    devices: DeviceClaim | None = None


class Result(Fields, frozen=True):
    request: str | None = None
    driver: str | None = None
    pool: str | None = None
    device: str | None = None
    admin_access: Flag = None
    share_id: str | None = msgspec.field(default=None, name="shareID")
    consumed_capacity: schema.ResourceList | None = None


class Results(Fields, frozen=True):
    results: tuple[Result, ...] | None = None


class Allocation(Fields, frozen=True):
    devices: Results | None = None
    node_selector: schema.NodeSelector | None = None


class Consumer(Fields, frozen=True):
    api_group: str | None = None
    resource: str | None = None
    name: str | None = None
    uid: str | None = None


class ClaimStatus(Fields, frozen=True):
    allocation: Allocation | None = None
    reserved_for: tuple[Consumer, ...] | None = None


class ResourceClaim(schema.Object, frozen=True):
    spec: ClaimSpec | None = None
    status: ClaimStatus | None = None


class TemplateSpec(Part, frozen=True):
    spec: ClaimSpec | None = None


class ResourceClaimTemplate(schema.Object, frozen=True):
    spec: TemplateSpec | None = None


UNREAD: dict[type, str] = {
    BasicDevice: "bindingFailureConditions",
    Device: "bindingFailureConditions",
    DeviceTaint: "timeAdded",
    ClassSpec: "config",
    DeviceClaim: "config",
    TemplateSpec: "metadata",
}
