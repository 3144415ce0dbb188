"""The fields of Kubernetes objects that scheduling reads. Decoding skips all others.

Any field may be null, as in the API server. Enumerations are plain strings, so that a value from
a newer Kubernetes still decodes; `wellformed` judges those that people write.
"""

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Annotated, Any

import msgspec
from msgspec.structs import astuple

Path = tuple[str | int, ...]
"""The keys and indices that lead from an object to one of its parts."""

Quantity = str | int | float | None
ResourceList = dict[str, Quantity]
StringMap = dict[str, str | None]
Int32 = Annotated[int, msgspec.Meta(ge=-(2**31), lt=2**31)]
Time = Annotated[datetime, msgspec.Meta(tz=True)]

DEFAULT_NAMESPACE = "default"


class Fields(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True, gc=False):
    """A part of an object, under the API's camelCase names."""


class InvalidObject(Exception):
    """What an object's own system would refuse it for. It stops only what depends on it."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(cause)
        self.path = path


class WhollyRead(Fields, frozen=True):
    """A part that exists for scheduling alone, so that any stray field in it is a slip."""


class OwnerReference(Fields, frozen=True):
    """An entry of `ownerReferences`."""

    api_version: str | None = None
    kind: str | None = None
    name: str | None = None
    uid: str | None = None
    controller: bool | None = None


class Metadata(Fields, frozen=True):
    """An object's name, identity, labels and annotations."""

    name: str | None = None
    generate_name: str | None = None
    namespace: str | None = None
    uid: str | None = None
    resource_version: str | None = None
    creation_timestamp: Time | None = None
    deletion_timestamp: str | None = None
    labels: StringMap | None = None
    annotations: StringMap | None = None
    owner_references: tuple[OwnerReference, ...] | None = None
    generation: int | None = None


NO_METADATA = Metadata()


class Object(Fields, frozen=True):
    """The base of every kind."""

    metadata: Metadata = NO_METADATA

    @property
    def name(self) -> str:
        return self.metadata.name or ""

    @property
    def namespace(self) -> str:
        return self.metadata.namespace or DEFAULT_NAMESPACE


class Expression(WhollyRead, frozen=True):
    """An entry of `matchExpressions` or `matchFields`."""

    key: str | None = None
    operator: str | None = None
    values: tuple[str | None, ...] | None = None


class LabelExpression(Expression, frozen=True):
    """It has no `Gt` or `Lt`, which only nodes' selectors allow."""


class LabelSelector(WhollyRead, frozen=True):
    """Selects pods or namespaces by their labels."""

    match_labels: StringMap | None = None
    match_expressions: tuple[LabelExpression, ...] | None = None


class NodeSelectorTerm(WhollyRead, frozen=True):
    """Expressions that a node must all match."""

    match_expressions: tuple[Expression, ...] | None = None
    match_fields: tuple[Expression, ...] | None = None


class NodeSelector(WhollyRead, frozen=True):
    """Terms of which a node must match one."""

    node_selector_terms: tuple[NodeSelectorTerm, ...] | None = None


class WeightedNodeTerm(WhollyRead, frozen=True):
    """A preferred node term."""

    weight: Int32 | None = None
    preference: NodeSelectorTerm | None = None


NODE_NAME_FIELD = "metadata.name"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


class NodeAffinity(WhollyRead, frozen=True):
    """The nodes that a pod requires and prefers."""

    required: NodeSelector | None = msgspec.field(default=None, name=REQUIRED)
    preferred: tuple[WeightedNodeTerm, ...] | None = msgspec.field(default=None, name=PREFERRED)


class PodAffinityTerm(WhollyRead, frozen=True):
    """Some pods, and the topology key that says what is near them."""

    topology_key: str | None = None
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] | None = None
    namespace_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] | None = None
    mismatch_label_keys: tuple[str, ...] | None = None


class WeightedPodTerm(WhollyRead, frozen=True):
    """A preferred pod affinity term."""

    weight: Int32 | None = None
    pod_affinity_term: PodAffinityTerm | None = None


class PodAffinity(WhollyRead, frozen=True):
    """The terms of `podAffinity` or of `podAntiAffinity`."""

    required: tuple[PodAffinityTerm, ...] | None = msgspec.field(default=None, name=REQUIRED)
    preferred: tuple[WeightedPodTerm, ...] | None = msgspec.field(default=None, name=PREFERRED)


class Affinity(WhollyRead, frozen=True):
    """A pod's `affinity`."""

    node_affinity: NodeAffinity | None = None
    pod_affinity: PodAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None


class SpreadConstraint(WhollyRead, frozen=True):
    """An entry of `topologySpreadConstraints`."""

    max_skew: Int32 | None = None
    topology_key: str | None = None
    when_unsatisfiable: str | None = None
    label_selector: LabelSelector | None = None
    min_domains: Int32 | None = None
    node_affinity_policy: str | None = None
    node_taints_policy: str | None = None
    match_label_keys: tuple[str, ...] | None = None


class Toleration(WhollyRead, frozen=True):
    """The taints that a pod or a device request accepts."""

    key: str | None = None
    operator: str | None = None
    value: str | None = None
    effect: str | None = None
    toleration_seconds: int | None = None


class ContainerClaim(Fields, frozen=True):
    """A container's use of one of its pod's device claims."""

    name: str | None = None
    request: str | None = None


class Requirements(WhollyRead, frozen=True):
    """The `resources` of a container, a pod or a volume claim."""

    requests: ResourceList | None = None
    limits: ResourceList | None = None
    claims: tuple[ContainerClaim, ...] | None = None


class Port(Fields, frozen=True):
    """A container's port, which matters if it is also the host's."""

    container_port: Int32 | None = None
    host_port: Int32 | None = None
    protocol: str | None = None
    host_ip: str | None = msgspec.field(default=None, name="hostIP")


class SecurityContext(Fields, frozen=True):
    """Whether a container is privileged, and so sees every card."""

    privileged: bool | None = None


class RestartRule(Fields, frozen=True):
    """An entry of a container's `restartPolicyRules`."""

    action: str | None = None


class VolumeMount(Fields, frozen=True):
    """An entry of a container's `volumeMounts`."""

    bind_mount_options: tuple[str, ...] | None = None


class Container(Fields, frozen=True):
    """A container or an init container."""

    name: str | None = None
    image: str | None = None
    resources: Requirements | None = None
    ports: tuple[Port, ...] | None = None
    restart_policy: str | None = None
    security_context: SecurityContext | None = None
    restart_policy_rules: tuple[RestartRule, ...] | None = None
    volume_mounts: tuple[VolumeMount, ...] | None = None

    @property
    def is_sidecar(self) -> bool:
        """Asked of an init container: whether it keeps running beside the others."""
        return self.restart_policy == "Always"


class Named(Fields, frozen=True):
    """The base of list entries that have a `name`."""

    name: str | None = None


class PodClaim(Named, WhollyRead, frozen=True):
    """An entry of a pod's `resourceClaims`."""

    resource_claim_name: str | None = None
    resource_claim_template_name: str | None = None


class PodClaimStatus(Named, frozen=True):
    """The claim that was made for a pod from a template."""

    resource_claim_name: str | None = None


class ClaimSource(Fields, frozen=True):
    """The PersistentVolumeClaim that a volume mounts."""

    claim_name: str | None = None


class VolumeClaimSpec(Fields, frozen=True):
    """The size, class and modes that a volume claim asks for."""

    access_modes: tuple[str, ...] | None = None
    resources: Requirements | None = None
    selector: LabelSelector | None = None
    storage_class_name: str | None = None
    volume_attributes_class_name: str | None = None
    volume_mode: str | None = None
    volume_name: str | None = None


class VolumeClaimTemplate(Fields, frozen=True):
    """A pattern for volume claims."""

    metadata: Metadata = NO_METADATA
    spec: VolumeClaimSpec | None = None


class EphemeralSource(Fields, frozen=True):
    """A volume whose claim is made for the pod, and goes with it."""

    volume_claim_template: VolumeClaimTemplate | None = None


class DiskSource(Fields, frozen=True):
    """The fields of all kinds of disk. Each kind has one of those that name it."""

    volume_id: str | None = msgspec.field(default=None, name="volumeID")
    disk_uri: str | None = msgspec.field(default=None, name="diskURI")
    pd_name: str | None = None
    volume_path: str | None = None
    iqn: str | None = None
    image: str | None = None
    pool: str | None = None
    monitors: tuple[str, ...] | None = None
    read_only: bool | None = None

    @property
    def name(self) -> str:
        names = self.volume_id, self.disk_uri, self.pd_name, self.volume_path, self.iqn, self.image
        return next(filter(None, names), "")


class InTreeDisks(Fields, frozen=True):
    """The sources from before CSI that are attached to a node."""

    aws_elastic_block_store: DiskSource | None = None
    azure_disk: DiskSource | None = None
    cinder: DiskSource | None = None
    gce_persistent_disk: DiskSource | None = None
    iscsi: DiskSource | None = None
    portworx_volume: DiskSource | None = None
    rbd: DiskSource | None = None
    vsphere_volume: DiskSource | None = None

    @property
    def disks(self) -> tuple[DiskSource | None, ...]:
        return astuple(self)[: len(InTreeDisks.__struct_fields__)]


class EmptyDir(Fields, frozen=True):
    """A folder that goes with its pod."""

    medium: str | None = None


class Volume(InTreeDisks, frozen=True):
    """An entry of a pod's `volumes`."""

    name: str | None = None
    persistent_volume_claim: ClaimSource | None = None
    ephemeral: EphemeralSource | None = None
    empty_dir: EmptyDir | None = None
    host_path: Fields | None = None


class MemberVolume(Volume, frozen=True):
    """Never decoded: it stands for the claim that a StatefulSet makes for each of its pods."""

    template: VolumeClaimTemplate = VolumeClaimTemplate()


class SchedulingGroup(Fields, frozen=True):
    """A pod's reference to Kubernetes' own PodGroup."""

    pod_group_name: str | None = None


class WorkloadReference(Named, frozen=True):
    """A pod's reference to a group of Kubernetes 1.35's Workload."""

    pod_group: str | None = None
    pod_group_replica_key: str | None = None


class PodSpec(Fields, frozen=True):
    """What a pod asks for, and where it may run."""

    containers: tuple[Container, ...] | None = None
    init_containers: tuple[Container, ...] | None = None
    resources: Requirements | None = None
    overhead: ResourceList | None = None
    node_name: str | None = None
    node_selector: StringMap | None = None
    affinity: Affinity | None = None
    tolerations: tuple[Toleration, ...] | None = None
    topology_spread_constraints: tuple[SpreadConstraint, ...] | None = None
    host_network: bool | None = None
    host_users: bool | None = None
    os: Named | None = None
    active_deadline_seconds: int | None = None
    priority: Int32 | None = None
    priority_class_name: str | None = None
    preemption_policy: str | None = None
    runtime_class_name: str | None = None
    scheduler_name: str | None = None
    scheduling_gates: tuple[Named, ...] | None = None
    scheduling_group: SchedulingGroup | None = None
    workload_ref: WorkloadReference | None = None
    resource_claims: tuple[PodClaim, ...] | None = None
    volumes: tuple[Volume, ...] | None = None

    @property
    def every_container(self) -> tuple[Container, ...]:
        """In the order in which they start."""
        return (self.init_containers or ()) + (self.containers or ())


class Phase(Fields, frozen=True):
    """A status of which only the phase is read."""

    phase: str | None = None


class Condition(Fields, frozen=True):
    """An entry of a status's `conditions`."""

    type: str | None = None
    status: str | None = None
    reason: str | None = None
    message: str | None = None


class ContainerStatus(Fields, frozen=True):
    """The resources that a container really has, which differ during a resize."""

    name: str | None = None
    resources: Requirements | None = None
    allocated_resources: ResourceList | None = None


class RequestMapping(Fields, frozen=True):
    """Which request of a claim serves a container's extended resource."""

    container_name: str | None = None
    resource_name: str | None = None
    request_name: str | None = None


class ExtendedResourceClaimStatus(Fields, frozen=True):
    """The claim that a scheduler made for a pod's extended resources."""

    resource_claim_name: str | None = None
    request_mappings: tuple[RequestMapping, ...] | None = None


class ClaimedAmount(Named, frozen=True):
    """How much of a node's own resource a claim takes for a pod."""

    quantity: Quantity = None
    per_pod: Quantity = None
    per_container: Quantity = None


class NodeAllocatableClaimStatus(Fields, frozen=True):
    """What a claim's devices take of the node. Kubernetes 1.36 has `resources` for the last two."""

    containers: tuple[str, ...] | None = None
    resources: ResourceList | None = None
    mapping: tuple[ClaimedAmount, ...] | None = None
    overhead: tuple[ClaimedAmount, ...] | None = None


class PodStatus(Fields, frozen=True):
    """How far a pod has come, and what it holds."""

    phase: str | None = None
    conditions: tuple[Condition, ...] | None = None
    nominated_node_name: str | None = None
    start_time: Time | None = None
    container_statuses: tuple[ContainerStatus, ...] | None = None
    init_container_statuses: tuple[ContainerStatus, ...] | None = None
    resource_claim_statuses: tuple[PodClaimStatus, ...] | None = None
    extended_resource_claim_status: ExtendedResourceClaimStatus | None = None
    node_allocatable_resource_claim_statuses: tuple[NodeAllocatableClaimStatus, ...] | None = None
    resources: Requirements | None = None
    allocated_resources: ResourceList | None = None
    resize: str | None = None
    """Where Kubernetes before 1.33 says that a resize is infeasible."""


class Pod(Object, frozen=True):
    """A pod as it is written or stored."""

    spec: PodSpec = PodSpec()
    status: PodStatus | None = None


class PodTemplate(Fields, frozen=True):
    """The pod that a controller makes copies of."""

    metadata: Metadata | None = None
    spec: PodSpec = PodSpec()


class Taint(WhollyRead, frozen=True):
    """An entry of a node's `taints`."""

    key: str | None = None
    value: str | None = None
    effect: str | None = None


class NodeSpec(Fields, frozen=True):
    """A node's taints and cordon."""

    taints: tuple[Taint, ...] | None = None
    unschedulable: bool | None = None


class NodeInfo(Fields, frozen=True):
    """The version of a node's kubelet."""

    kubelet_version: str | None = None


class NodeStatus(Fields, frozen=True):
    """What a node has, and what of that pods may use."""

    capacity: ResourceList | None = None
    allocatable: ResourceList | None = None
    node_info: NodeInfo | None = None
    declared_features: tuple[str, ...] | None = None


class Node(Object, frozen=True):
    """A node as it is written or stored."""

    spec: NodeSpec | None = None
    status: NodeStatus | None = None


class Namespace(Object, frozen=True):
    """A namespace, of which only labels and annotations are read."""


class PriorityClass(Object, frozen=True):
    """A named priority, and its preemption policy."""

    value: Int32 | None = None
    global_default: bool | None = None
    preemption_policy: str | None = None


class ConfigMap(Object, frozen=True):
    """Settings by key. Those in `binary_data` are in base64."""

    data: StringMap | None = None
    binary_data: StringMap | None = None


class Overhead(WhollyRead, frozen=True):
    """What a runtime adds to the requests of each pod."""

    pod_fixed: ResourceList | None = None


class Scheduling(WhollyRead, frozen=True):
    """The node selector and tolerations that a runtime adds to each pod."""

    node_selector: StringMap | None = None
    tolerations: tuple[Toleration, ...] | None = None


class RuntimeClass(Object, frozen=True):
    """A container runtime, with its overhead and its nodes."""

    overhead: Overhead | None = None
    scheduling: Scheduling | None = None


class LimitRangeItem(WhollyRead, frozen=True):
    """Defaults and bounds for containers, or for pods."""

    type: str | None = None
    min: ResourceList | None = None
    max: ResourceList | None = None
    default: ResourceList | None = None
    default_request: ResourceList | None = None
    max_limit_request_ratio: ResourceList | None = None


class LimitRangeSpec(WhollyRead, frozen=True):
    """The items of a LimitRange."""

    limits: tuple[LimitRangeItem, ...] | None = None


class LimitRange(Object, frozen=True):
    """A namespace's defaults and bounds for requests and limits."""

    spec: LimitRangeSpec | None = None


def strings(mapping: StringMap | None) -> dict[str, str]:
    """A map as the API server stores it, with a null value as an empty one."""
    return {key: value or "" for key, value in mapping.items()} if mapping else {}


def by_name(part: Fields) -> dict[str, Any]:
    """Its fields, under the API's names."""
    return dict(zip(part.__struct_encode_fields__, astuple(part), strict=True))


def walk(value: object, path: Path = ()) -> Iterator[tuple[Path, Fields]]:
    """Every part of a decoded object, with its path in the document."""
    children: Any
    if isinstance(value, Fields):
        yield path, value
        children = by_name(value).items()
    elif isinstance(value, tuple):
        children = enumerate(value)
    else:
        children = value.items() if isinstance(value, dict) else ()
    for key, child in children:
        if child and not isinstance(child, str):
            yield from walk(child, (*path, key))


def first_of(metadata: Metadata, keys: Iterable[tuple[str, str]]) -> str:
    """`keys` are pairs of `labels` or `annotations`, and a key in it."""
    for place, key in keys:
        marks: StringMap | None = getattr(metadata, place)
        if marks and (value := marks.get(key)):
            return value
    return ""


def is_finished(pod: Pod) -> bool:
    return pod.status is not None and pod.status.phase in ("Succeeded", "Failed")
