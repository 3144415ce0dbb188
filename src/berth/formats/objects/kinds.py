"""The kinds that become facts. `plan`, `snapshot` and the live scheduler all follow this table."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

from berth.formats.dra import GROUP, devices, requests, shapes
from berth.formats.gangs.conventions import POD_GROUP_APIS
from berth.formats.hami import quotas
from berth.formats.kubernetes import budgets, schema, volumes
from berth.formats.kubernetes.admission.quotas import ResourceQuota
from berth.formats.kubernetes.volumes import shapes as stored
from berth.formats.kubernetes.volumes import storage
from berth.formats.objects import pod_groups
from berth.model.objects import Fact


class FactKind(NamedTuple):
    shape: type[schema.Object]
    convert: Callable[[Any], Iterable[Fact]]
    """From one object of that shape. A bad amount in it raises `QuantityError`."""
    live: bool = True
    """False if it only stands in for a controller, so that a live scheduler must not follow it."""


FACT_KINDS: dict[tuple[str, str], FactKind] = {
    **{
        (api, "PodGroup"): FactKind(pod_groups.PodGroup, partial(pod_groups.pod_group_gangs, each))
        for each, api in POD_GROUP_APIS.items()
    },
    ("scheduling.k8s.io", "Workload"): FactKind(pod_groups.Workload, pod_groups.workload_gangs),
    ("policy", "PodDisruptionBudget"): FactKind(budgets.DisruptionBudget, budgets.budgets),
    ("", "ResourceQuota"): FactKind(ResourceQuota, quotas.share_quotas),
    (GROUP, "DeviceClass"): FactKind(shapes.DeviceClass, devices.classes),
    (GROUP, "DeviceTaintRule"): FactKind(shapes.DeviceTaintRule, devices.taint_rules),
    (GROUP, "ResourceSlice"): FactKind(shapes.ResourceSlice, devices.slices),
    (GROUP, "ResourceClaim"): FactKind(shapes.ResourceClaim, requests.claims),
    (GROUP, "ResourceClaimTemplate"): FactKind(
        shapes.ResourceClaimTemplate, requests.templates, live=False
    ),
    ("", "PersistentVolume"): FactKind(stored.PersistentVolume, storage.volumes),
    ("", "PersistentVolumeClaim"): FactKind(stored.PersistentVolumeClaim, storage.claims),
    (volumes.GROUP, "StorageClass"): FactKind(stored.StorageClass, storage.classes),
    (volumes.GROUP, "CSIDriver"): FactKind(stored.CsiDriver, storage.drivers),
    (volumes.GROUP, "CSINode"): FactKind(stored.CsiNode, storage.node_drivers),
    (volumes.GROUP, "CSIStorageCapacity"): FactKind(stored.StorageCapacity, storage.pools),
    (volumes.GROUP, "VolumeAttachment"): FactKind(stored.VolumeAttachment, storage.attachments),
}
"""By API group and kind, in whichever version a cluster serves."""
