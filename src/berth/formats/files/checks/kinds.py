"""The kinds that Berth reads."""

from berth.formats import kueue, workloads
from berth.formats.kubernetes import schema
from berth.formats.objects.kinds import OBJECT_KINDS
from berth.formats.workloads import trainer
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
    **trainer.RUNTIMES,
    **{key: kind.shape for key, kind in OBJECT_KINDS.items()},
}
"""Without Kueue's, whose types are loaded on use."""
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
    "Cohort",
    "AdmissionCheck",
    "WorkloadPriorityClass",
    "Queue",
    "Topology",
    "HyperNode",
    "ClusterTrainingRuntime",
)


def every_type() -> dict[tuple[str, str], type[schema.Object]]:
    from berth.formats.kueue.shapes import KINDS

    return TYPES | KINDS


def type_of(group: str, kind: str) -> type[schema.Object] | None:
    if group != kueue.GROUP or (group, kind) in TYPES:
        return TYPES.get((group, kind))
    from berth.formats.kueue.shapes import KINDS

    return KINDS.get((group, kind))
