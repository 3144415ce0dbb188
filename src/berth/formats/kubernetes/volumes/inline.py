"""The disks from before CSI that a pod names itself, without a claim."""

from collections.abc import Iterable, Iterator

from berth.formats.kubernetes import schema
from berth.model.volumes import Disk, DiskMount, InlineDisks

MIGRATED = (
    ("aws_elastic_block_store", "kubernetes.io/aws-ebs", "ebs.csi.aws.com"),
    ("azure_disk", "kubernetes.io/azure-disk", "disk.csi.azure.com"),
    ("cinder", "kubernetes.io/cinder", "cinder.csi.openstack.org"),
    ("gce_persistent_disk", "kubernetes.io/gce-pd", "pd.csi.storage.gke.io"),
    ("portworx_volume", "kubernetes.io/portworx-volume", "pxd.portworx.com"),
    ("vsphere_volume", "kubernetes.io/vsphere-volume", "csi.vsphere.vmware.com"),
)
"""Each source's field, its provisioner, and the driver that now serves it."""


def inline_disks(volumes: Iterable[schema.Volume]) -> InlineDisks | None:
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
