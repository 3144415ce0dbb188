"""The fields of the storage kinds that scheduling reads."""

import msgspec

from berth.formats.kubernetes import schema
from berth.formats.kubernetes.schema import Fields, Int32, Object, Quantity

ACCESS_MODES = ("ReadWriteOnce", "ReadOnlyMany", "ReadWriteMany", "ReadWriteOncePod")
VOLUME_MODES = ("Filesystem", "Block")
BINDING_MODES = ("Immediate", "WaitForFirstConsumer")


class PersistentVolumeClaim(Object, frozen=True):
    """A request for storage."""

    spec: schema.VolumeClaimSpec | None = None
    status: schema.Phase | None = None


class ClaimReference(schema.Named, frozen=True):
    """The claim that a volume is bound to, or kept for."""

    namespace: str | None = None
    uid: str | None = None


class VolumeAffinity(Fields, frozen=True):
    """The nodes from which a volume can be used."""

    required: schema.NodeSelector | None = None


class CsiSource(Fields, frozen=True):
    """The driver of a volume, and its ID there."""

    driver: str | None = None
    volume_handle: str | None = None


class VolumeSpec(schema.InTreeDisks, frozen=True):
    """A volume's size, class, modes, reach and source."""

    capacity: schema.ResourceList | None = None
    access_modes: tuple[str, ...] | None = None
    storage_class_name: str | None = None
    volume_mode: str | None = None
    volume_attributes_class_name: str | None = None
    node_affinity: VolumeAffinity | None = None
    claim_ref: ClaimReference | None = None
    csi: CsiSource | None = None


class PersistentVolume(Object, frozen=True):
    """Storage that exists, bound or free."""

    spec: VolumeSpec | None = None
    status: schema.Phase | None = None


class TopologyLabel(Fields, frozen=True):
    """A node label, and its allowed values."""

    key: str | None = None
    values: tuple[str | None, ...] | None = None


class TopologyTerm(Fields, frozen=True):
    """An entry of a class's `allowedTopologies`."""

    match_label_expressions: tuple[TopologyLabel, ...] | None = None


class StorageClass(Object, frozen=True):
    """How, when and where volumes are provisioned."""

    provisioner: str | None = None
    volume_binding_mode: str | None = None
    allowed_topologies: tuple[TopologyTerm, ...] | None = None


class DriverSpec(Fields, frozen=True):
    """Whether a driver publishes its storage capacity, and must be on a pod's node."""

    storage_capacity: bool | None = None
    prevent_pod_scheduling_if_missing: bool | None = None


class CsiDriver(Object, frozen=True):
    """A CSIDriver."""

    spec: DriverSpec | None = None


class Limit(Fields, frozen=True):
    """How many volumes a driver can attach to a node."""

    count: Int32 | None = None


class NodeDriver(schema.Named, frozen=True):
    """One driver on one node."""

    allocatable: Limit | None = None


class CsiNodeSpec(Fields, frozen=True):
    """The drivers that a node has registered."""

    drivers: tuple[NodeDriver, ...] | None = None


class CsiNode(Object, frozen=True):
    """A CSINode, which has its node's name."""

    spec: CsiNodeSpec | None = None


class StorageCapacity(Object, frozen=True):
    """A CSIStorageCapacity: a class's room for new volumes near some nodes."""

    storage_class_name: str | None = None
    node_topology: schema.LabelSelector | None = None
    capacity: Quantity = None
    maximum_volume_size: Quantity = None


class AttachmentSource(Fields, frozen=True):
    """The volume that is attached."""

    persistent_volume_name: str | None = None


class AttachmentSpec(Fields, frozen=True):
    """Which driver attaches which volume to which node."""

    attacher: str | None = None
    node_name: str | None = None
    source: AttachmentSource = msgspec.field(default_factory=AttachmentSource)


class VolumeAttachment(Object, frozen=True):
    """A volume that is attached to a node, or about to be."""

    spec: AttachmentSpec | None = None


UNREAD: dict[type, str] = {
    schema.VolumeClaimSpec: "dataSource dataSourceRef",
    StorageClass: "allowVolumeExpansion mountOptions parameters reclaimPolicy",
}
