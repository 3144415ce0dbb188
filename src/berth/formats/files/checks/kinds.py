"""The kinds that Berth reads."""

from berth.formats import other_queues, workloads
from berth.formats.kubernetes import schema
from berth.formats.objects.kinds import OBJECT_KINDS
from berth.formats.workloads.apps import Autoscaler

TYPES: dict[tuple[str, str], type[schema.Object]] = {
    ("", "Pod"): schema.Pod,
    ("", "Node"): schema.Node,
    ("", "Namespace"): schema.Namespace,
    ("", "LimitRange"): schema.LimitRange,
    ("scheduling.k8s.io", "PriorityClass"): schema.PriorityClass,
    ("node.k8s.io", "RuntimeClass"): schema.RuntimeClass,
    ("autoscaling", "HorizontalPodAutoscaler"): Autoscaler,
    **workloads.KINDS,
    **other_queues.KINDS,
    **{key: kind.shape for key, kind in OBJECT_KINDS.items()},
}
CLUSTER_WIDE = (
    "Node",
    "Namespace",
    "PriorityClass",
    "RuntimeClass",
    "DeviceClass",
    "DeviceTaintRule",
    "ResourceSlice",
    "PersistentVolume",
    "StorageClass",
    "CSIDriver",
    "CSINode",
    "VolumeAttachment",
    "ClusterQueue",
    "ResourceFlavor",
    "Queue",
)
