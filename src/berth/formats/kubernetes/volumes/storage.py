"""The storage kinds, and pods' references to them, as the model's values."""

from collections.abc import Iterable, Iterator

from berth.formats.kubernetes import schema
from berth.formats.kubernetes.pods import placement
from berth.formats.kubernetes.pods.placement import node_terms
from berth.formats.kubernetes.volumes import (
    BETA_CLASS,
    BIND_COMPLETED,
    DEFAULT_CLASS,
    SELECTED_NODE,
    shapes,
)
from berth.model.demand import NodeTerm
from berth.model.frozen import FrozenMap
from berth.model.quantities import to_millis
from berth.model.selectors import EVERYTHING, NOTHING, Requirement, Selector
from berth.model.volumes import (
    ZONE_LABELS,
    Attachment,
    Disk,
    DiskMount,
    InlineDisks,
    NodeDrivers,
    PodVolume,
    PodVolumes,
    Reach,
    StorageClass,
    StorageDriver,
    StoragePool,
    Volume,
    VolumeClaim,
    VolumeRequest,
)

_NO_PROVISIONER = "kubernetes.io/no-provisioner"
_ZONE_SEPARATOR = "__"
MIGRATED = (
    ("aws_elastic_block_store", "kubernetes.io/aws-ebs", "ebs.csi.aws.com"),
    ("azure_disk", "kubernetes.io/azure-disk", "disk.csi.azure.com"),
    ("cinder", "kubernetes.io/cinder", "cinder.csi.openstack.org"),
    ("gce_persistent_disk", "kubernetes.io/gce-pd", "pd.csi.storage.gke.io"),
    ("portworx_volume", "kubernetes.io/portworx-volume", "pxd.portworx.com"),
    ("vsphere_volume", "kubernetes.io/vsphere-volume", "csi.vsphere.vmware.com"),
)
"""Each source's field, its provisioner, and the driver that now serves it."""

_SUCCESSORS = {provisioner: driver for _, provisioner, driver in MIGRATED}


def claims(written: shapes.PersistentVolumeClaim) -> Iterator[VolumeClaim]:
    metadata, spec = written.metadata, written.spec or schema.VolumeClaimSpec()
    annotations = schema.strings(metadata.annotations)
    owners = (each for each in metadata.owner_references or () if each.kind == "Pod")
    yield VolumeClaim(
        namespace=written.namespace,
        name=written.name,
        uid=metadata.uid or "",
        ask=ask_of(schema.VolumeClaimTemplate(metadata, spec)),
        volume=spec.volume_name or "",
        bound=bool(spec.volume_name) and BIND_COMPLETED in annotations,
        selected_node=annotations.get(SELECTED_NODE, ""),
        lost=written.status is not None and written.status.phase == "Lost",
        deleting=bool(metadata.deletion_timestamp),
        owner=next((each.uid for each in owners if each.controller), None),
    )


def volumes(written: shapes.PersistentVolume) -> Iterator[Volume]:
    """One that is only written, and so has no phase, will be available."""
    metadata, spec = written.metadata, written.spec or shapes.VolumeSpec()
    name, labels, ref = written.name, schema.strings(metadata.labels), spec.claim_ref
    required = spec.node_affinity.required if spec.node_affinity else None
    # Kubernetes shows a volume's terms nothing of a node but its labels.
    terms = tuple(NodeTerm(term.labels) for term in node_terms(required)) if required else None
    zones = {k: tuple(labels[k].split(_ZONE_SEPARATOR)) for k in ZONE_LABELS if labels.get(k)}
    yield Volume(
        name=name,
        storage_class=_class_name(metadata, spec.storage_class_name) or "",
        size=_bytes((spec.capacity or {}).get("storage")) or 0,
        modes=spec.access_modes or (),
        block=spec.volume_mode == "Block",
        attributes_class=spec.volume_attributes_class_name or "",
        labels=FrozenMap(labels),
        reach=Reach(terms, FrozenMap(zones)),
        disk=_disk(name, spec),
        claim=(ref.namespace or "", ref.name or "") if ref else None,
        claim_uid=(ref and ref.uid) or "",
        available=written.status is None or written.status.phase in (None, "Available"),
        deleting=bool(metadata.deletion_timestamp),
    )


def classes(written: shapes.StorageClass) -> Iterator[StorageClass]:
    metadata, provisioner = written.metadata, written.provisioner or ""
    terms = tuple(map(_topology_term, written.allowed_topologies or ()))
    yield StorageClass(
        name=written.name,
        provisioner=_SUCCESSORS.get(provisioner, provisioner).removeprefix(_NO_PROVISIONER),
        waits=written.volume_binding_mode == "WaitForFirstConsumer",
        reach=Reach(terms or None),
        default=any((metadata.annotations or {}).get(key) == "true" for key in DEFAULT_CLASS),
        created=metadata.creation_timestamp.timestamp() if metadata.creation_timestamp else 0.0,
    )


def drivers(written: shapes.CsiDriver) -> Iterator[StorageDriver]:
    spec = written.spec or shapes.DriverSpec()
    is_required = bool(spec.prevent_pod_scheduling_if_missing)
    yield StorageDriver(written.name, bool(spec.storage_capacity), is_required)


def node_drivers(written: shapes.CsiNode) -> Iterator[NodeDrivers]:
    listed = (written.spec and written.spec.drivers) or ()
    limits = {it.name or "": it.allocatable.count if it.allocatable else None for it in listed}
    yield NodeDrivers(written.name, FrozenMap(limits))


def pools(written: shapes.StorageCapacity) -> Iterator[StoragePool]:
    yield StoragePool(
        namespace=written.namespace,
        name=written.name,
        storage_class=written.storage_class_name or "",
        nodes=_selector(written.node_topology),
        free=_bytes(written.capacity),
        largest=_bytes(written.maximum_volume_size),
    )


def attachments(written: shapes.VolumeAttachment) -> Iterator[Attachment]:
    if (spec := written.spec) and (volume := spec.source.persistent_volume_name):
        yield Attachment(written.name, spec.node_name or "", spec.attacher or "", volume)


def pod_volumes(written: tuple[schema.Volume, ...], planned: bool) -> PodVolumes | None:
    """With `planned`, no controller is at work, so claims from templates need not exist yet."""
    found = []
    for each in written:
        if isinstance(each, schema.MemberVolume):
            found.append(PodVolume(each.name or "", "member", ask_of(each.template)))
        elif each.persistent_volume_claim:
            found.append(PodVolume(each.persistent_volume_claim.claim_name or ""))
        elif each.ephemeral:
            template = each.ephemeral.volume_claim_template
            ask = ask_of(template) if planned and template else None
            found.append(PodVolume(each.name or "", "ephemeral", ask))
    return PodVolumes(tuple(dict.fromkeys(found))) if found else None


def ask_of(template: schema.VolumeClaimTemplate) -> VolumeRequest:
    spec = template.spec or schema.VolumeClaimSpec()
    requests = (spec.resources and spec.resources.requests) or {}
    return VolumeRequest(
        storage_class=_class_name(template.metadata, spec.storage_class_name),
        size=_bytes(requests.get("storage")) or 0,
        modes=tuple(sorted(set(spec.access_modes or ()))),
        block=spec.volume_mode == "Block",
        selector=_selector(spec.selector) if spec.selector else EVERYTHING,
        attributes_class=spec.volume_attributes_class_name or "",
    )


def _class_name(metadata: schema.Metadata, field: str | None) -> str | None:
    return (metadata.annotations or {}).get(BETA_CLASS, field)


def _bytes(quantity: schema.Quantity) -> int | None:
    return None if quantity is None else -(-to_millis(quantity) // 1000)


def _selector(written: schema.LabelSelector | None) -> Selector:
    try:
        return placement.label_selector(written)
    except placement.Unknown:
        return NOTHING


def _topology_term(term: shapes.TopologyTerm) -> NodeTerm:
    requirements = tuple(
        Requirement(each.key or "", "In", tuple(value or "" for value in each.values or ()))
        for each in term.match_label_expressions or ()
    )
    return NodeTerm(Selector(requirements) if requirements else NOTHING)


def _disk(name: str, spec: shapes.VolumeSpec) -> Disk | None:
    if spec.csi:
        return Disk(spec.csi.driver or "", spec.csi.volume_handle or name)
    sources = ((driver, getattr(spec, field)) for field, _, driver in MIGRATED)
    return next((Disk(driver, it.name or name) for driver, it in sources if it), None)


def inline_disks(volumes: Iterable[schema.Volume]) -> InlineDisks | None:
    """The disks from before CSI that a pod names itself, without a claim."""
    mounts, attached = dict[DiskMount, None](), dict[Disk, None]()
    for volume in (each for each in volumes if any(each.disks)):
        mounts |= dict.fromkeys(each for each in _mounts(volume) if each.name)
        for field, _, driver in MIGRATED:
            if (source := getattr(volume, field)) and source.name:
                attached[Disk(driver, source.name)] = None
    return InlineDisks(tuple(mounts), tuple(attached)) if mounts or attached else None


def _mounts(volume: schema.Volume) -> Iterator[DiskMount]:
    """As kube-scheduler tells them apart. Not even readers share an EBS volume."""
    if disk := volume.aws_elastic_block_store:
        yield DiskMount("awsElasticBlockStore", disk.name)
    if disk := volume.gce_persistent_disk:
        yield DiskMount("gcePersistentDisk", disk.name, bool(disk.read_only))
    if disk := volume.iscsi:
        yield DiskMount("iscsi", disk.name, bool(disk.read_only))
    if disk := volume.rbd:
        for monitor in disk.monitors or ():
            name = f"{monitor}/{disk.pool or 'rbd'}/{disk.name}"
            yield DiskMount("rbd", name, bool(disk.read_only))
