"""The kinds of `ClusterObject`. `plan`, `snapshot` and the scheduler all follow this table."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

from berth.formats.dialects import elastic_quota, kai, kai_shards, volcano
from berth.formats.dra import GROUP, devices, requests, shapes
from berth.formats.gangs.conventions import POD_GROUP_APIS
from berth.formats.hami.reading import share_quotas
from berth.formats.kubernetes import budgets, schema, volumes
from berth.formats.kubernetes.admission.quotas import ResourceQuota
from berth.formats.kubernetes.volumes import shapes as stored
from berth.formats.kubernetes.volumes import storage
from berth.formats.objects import pod_groups
from berth.formats.topology import compute_domains, trees
from berth.model.objects import ClusterObject


class ObjectKind(NamedTuple):
    """How one kind is decoded and converted, and where a live scheduler watches it."""

    shape: type[schema.Object]
    convert: Callable[[Any], Iterable[ClusterObject]]
    """From one object of that shape. It may raise `QuantityError` or `InvalidObject`."""
    live: bool = True
    """False if it only stands in for a controller, so that a live scheduler must not follow it."""
    dispensable: bool = False
    """One that cannot even be decoded is left out, as no room seems free for lack of it."""


OBJECT_KINDS: dict[tuple[str, str], ObjectKind] = {
    **{
        (api, "PodGroup"): ObjectKind(
            pod_groups.PodGroup, partial(pod_groups.pod_group_gangs, each)
        )
        for each, api in POD_GROUP_APIS.items()
    },
    ("scheduling.k8s.io", "Workload"): ObjectKind(pod_groups.Workload, pod_groups.workload_gangs),
    (volcano.GROUP, "Queue"): ObjectKind(volcano.Queue, volcano.queues),
    (kai.GROUP, "Queue"): ObjectKind(kai.Queue, kai.queues),
    kai_shards.KIND: ObjectKind(
        kai_shards.SchedulingShard, kai_shards.usage_settings, dispensable=True
    ),
    (elastic_quota.PLUGINS_GROUP, "ElasticQuota"): ObjectKind(
        elastic_quota.ElasticQuota, elastic_quota.of_plugins
    ),
    (elastic_quota.KOORDINATOR_GROUP, "ElasticQuota"): ObjectKind(
        elastic_quota.ElasticQuota, elastic_quota.of_koordinator
    ),
    trees.KUEUE_TOPOLOGY: ObjectKind(trees.KueueTopology, trees.topologies, dispensable=True),
    trees.KAI_TOPOLOGY: ObjectKind(trees.Topology, trees.topologies, dispensable=True),
    trees.HYPER_NODE: ObjectKind(trees.HyperNode, trees.hyper_nodes, dispensable=True),
    compute_domains.KIND: ObjectKind(
        compute_domains.ComputeDomain, compute_domains.checked, dispensable=True
    ),
    ("policy", "PodDisruptionBudget"): ObjectKind(budgets.DisruptionBudget, budgets.budgets),
    ("", "ResourceQuota"): ObjectKind(ResourceQuota, share_quotas),
    (GROUP, "DeviceClass"): ObjectKind(shapes.DeviceClass, devices.classes),
    (GROUP, "DeviceTaintRule"): ObjectKind(shapes.DeviceTaintRule, devices.taint_rules),
    (GROUP, "ResourceSlice"): ObjectKind(shapes.ResourceSlice, devices.slices),
    (GROUP, "ResourceClaim"): ObjectKind(shapes.ResourceClaim, requests.claims),
    (GROUP, "ResourceClaimTemplate"): ObjectKind(
        shapes.ResourceClaimTemplate, requests.templates, live=False
    ),
    ("", "PersistentVolume"): ObjectKind(stored.PersistentVolume, storage.volumes),
    ("", "PersistentVolumeClaim"): ObjectKind(stored.PersistentVolumeClaim, storage.claims),
    (volumes.GROUP, "StorageClass"): ObjectKind(stored.StorageClass, storage.classes),
    (volumes.GROUP, "CSIDriver"): ObjectKind(stored.CsiDriver, storage.drivers),
    (volumes.GROUP, "CSINode"): ObjectKind(stored.CsiNode, storage.node_drivers),
    (volumes.GROUP, "CSIStorageCapacity"): ObjectKind(stored.StorageCapacity, storage.pools),
    (volumes.GROUP, "VolumeAttachment"): ObjectKind(stored.VolumeAttachment, storage.attachments),
}
"""By API group and kind, in whichever version a cluster serves."""
