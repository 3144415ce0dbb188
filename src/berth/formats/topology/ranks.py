"""A pod's pod set and its rank in that, by the labels that operators give it."""

from collections.abc import Mapping

from berth.formats.kubernetes import schema
from berth.formats.kubernetes.schema import first_of

COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"
JOB_INDEX = "jobset.sigs.k8s.io/job-index"
WORKER_INDEX = "leaderworkerset.sigs.k8s.io/worker-index"
_RAY_HOST, _RAY_REPLICA = "ray.io/replica-host-index", "ray.io/worker-group-replica-index"
_INDICES = (
    "kueue.x-k8s.io/pod-group-pod-index",
    WORKER_INDEX,
    "training.kubeflow.org/replica-index",
    "volcano.sh/task-index",
    _RAY_HOST,
    _RAY_REPLICA,
    COMPLETION_INDEX,
    "apps.kubernetes.io/pod-index",
)
"""An operator's own come before those of the Jobs and StatefulSets that it makes."""
_OUTER = {COMPLETION_INDEX: JOB_INDEX, _RAY_HOST: _RAY_REPLICA}
"""These begin anew in each Job of a JobSet, and in each replica of a Ray group."""
_UNKNOWN_STRIDE = 100_000
"""The most pods of an indexed Job. It keeps ranks in order, but leaves gaps between them."""
_POD_SETS = [
    ("labels", key)
    for key in (
        "jobset.sigs.k8s.io/replicatedjob-name",
        "training.kubeflow.org/replica-type",
        "training.kubeflow.org/job-role",
        "ray.io/group",
        "spark-role",
    )
]


def whole_number(text: str | None) -> int | None:
    return int(text) if text and len(text) < 10 and text.isascii() and text.isdigit() else None


def pod_set_of(metadata: schema.Metadata) -> str:
    """What tells the pods of one template from the workload's others."""
    return first_of(metadata, _POD_SETS)


def rank_of(labels: Mapping[str, str | None], stride: int | None = None) -> int | None:
    """`stride` is the size of its Job, or of its replica."""
    for key in _INDICES:
        if key in labels and (index := whole_number(labels[key])) is not None:
            outer = whole_number(labels.get(_OUTER[key])) if key in _OUTER else None
            return index + (outer or 0) * (stride or _UNKNOWN_STRIDE)
    return None


def needs_stride(labels: Mapping[str, str | None]) -> bool:
    """Without one, its rank is good only for putting pods in order."""
    is_one_job = labels.get("jobset.sigs.k8s.io/replicatedjob-replicas") == "1"
    return _RAY_HOST in labels or (JOB_INDEX in labels and not is_one_job)
