"""The fields of the storage kinds that scheduling reads."""

import msgspec

from berth.formats.kubernetes import schema
from berth.formats.kubernetes.schema import Fields, Int32, Object, Quantity

ACCESS_MODES = ("ReadWriteOnce", "ReadOnlyMany", "ReadWriteMany", "ReadWriteOncePod")
VOLUME_MODES = ("Filesystem", "Block")
BINDING_MODES = ("Immediate", "WaitForFirstConsumer")


class Phase(Fields, frozen=True):
    phase: str | None = None


class PersistentVolumeClaim(Object, frozen=True):
    spec: schema.VolumeClaimSpec | None = None
    status: Phase | None = None


class ClaimReference(schema.Named, frozen=True):
    namespace: str | None = None
    uid: str | None = None


class VolumeAffinity(Fields, frozen=True):
    required: schema.NodeSelector | None = None


class CsiSource(Fields, frozen=True):
    driver: str | None = None
    volume_handle: str | None = None


class VolumeSpec(schema.InTreeDisks, frozen=True):
    capacity: schema.ResourceList | None = None
    access_modes: tuple[str, ...] | None = None
    storage_class_name: str | None = None
    volume_mode: str | None = None
    volume_attributes_class_name: str | None = None
    node_affinity: VolumeAffinity | None = None
    claim_ref: ClaimReference | None = None
    csi: CsiSource | None = None


class PersistentVolume(Object, frozen=True):
    spec: VolumeSpec | None = None
    status: Phase | None = None


class TopologyLabel(Fields, frozen=True):
    key: str | None = None
    values: tuple[str | None, ...] | None = None


class TopologyTerm(Fields, frozen=True):
    match_label_expressions: tuple[TopologyLabel, ...] | None = None


class StorageClass(Object, frozen=True):
    provisioner: str | None = None
    volume_binding_mode: str | None = None
    allowed_topologies: tuple[TopologyTerm, ...] | None = None


class DriverSpec(Fields, frozen=True):
    storage_capacity: bool | None = None


class CsiDriver(Object, frozen=True):
    spec: DriverSpec | None = None


class Limit(Fields, frozen=True):
    count: Int32 | None = None


class NodeDriver(schema.Named, frozen=True):
    allocatable: Limit | None = None


class CsiNodeSpec(Fields, frozen=True):
    drivers: tuple[NodeDriver, ...] | None = None


class CsiNode(Object, frozen=True):
    spec: CsiNodeSpec | None = None


class StorageCapacity(Object, frozen=True):
    storage_class_name: str | None = None
    node_topology: schema.LabelSelector | None = None
    capacity: Quantity = None
    maximum_volume_size: Quantity = None


class AttachmentSource(Fields, frozen=True):
    persistent_volume_name: str | None = None


class AttachmentSpec(Fields, frozen=True):
    attacher: str | None = None
    node_name: str | None = None
    source: AttachmentSource = msgspec.field(default_factory=AttachmentSource)


class VolumeAttachment(Object, frozen=True):
    spec: AttachmentSpec | None = None


UNREAD: dict[type, str] = {
    schema.VolumeClaimSpec: "dataSource dataSourceRef",
    StorageClass: "allowVolumeExpansion mountOptions parameters reclaimPolicy",
}
