"""The fields of other systems' queues that tell whether they might refuse or move a pod."""

from berth.formats.kubernetes import schema
from berth.formats.kubernetes.schema import Fields, Named, Quantity

KUEUE = "kueue.x-k8s.io"


class FlavorSpec(Fields, frozen=True):
    """The nodes, taints and topology of a Kueue flavor."""

    node_labels: schema.StringMap | None = None
    node_taints: tuple[schema.Taint, ...] | None = None
    tolerations: tuple[schema.Toleration, ...] | None = None
    topology_name: str | None = None


class ResourceFlavor(schema.Object, frozen=True):
    """Kueue's name for one kind of node."""

    spec: FlavorSpec | None = None


class FlavorAmount(Named, frozen=True):
    """One resource's quota, or its reserved total, in one flavor."""

    nominal_quota: Quantity = None
    total: Quantity = None


class FlavorAmounts(Named, frozen=True):
    """The amounts of one flavor."""

    resources: tuple[FlavorAmount, ...] | None = None


class ResourceGroup(Fields, frozen=True):
    """Flavors that can stand in for each other."""

    flavors: tuple[FlavorAmounts, ...] | None = None


class ClusterQueueSpec(Fields, frozen=True):
    """A ClusterQueue's quotas, cohort and conditions for admission."""

    resource_groups: tuple[ResourceGroup, ...] | None = None
    namespace_selector: schema.LabelSelector | None = None
    stop_policy: str | None = None
    cohort: str | None = None
    cohort_name: str | None = None
    admission_checks: tuple[str, ...] | None = None
    admission_checks_strategy: Fields | None = None


class ClusterQueueStatus(Fields, frozen=True):
    """The quota that a ClusterQueue's workloads have reserved."""

    flavors_reservation: tuple[FlavorAmounts, ...] | None = None


class ClusterQueue(schema.Object, frozen=True):
    """Kueue's pool of quota."""

    spec: ClusterQueueSpec = ClusterQueueSpec()
    status: ClusterQueueStatus | None = None


class LocalQueueSpec(Fields, frozen=True):
    """The ClusterQueue behind a LocalQueue, and whether it is stopped."""

    cluster_queue: str | None = None
    stop_policy: str | None = None


class LocalQueue(schema.Object, frozen=True):
    """Kueue's way from a namespace into a ClusterQueue."""

    spec: LocalQueueSpec = LocalQueueSpec()


class WorkloadStatus(Fields, frozen=True):
    """Whether Kueue has admitted a workload."""

    conditions: tuple[schema.Condition, ...] | None = None


class KueueWorkload(schema.Object, frozen=True):
    """Kueue's unit of admission."""

    status: WorkloadStatus | None = None


KINDS: dict[tuple[str, str], type[schema.Object]] = {
    (KUEUE, "ClusterQueue"): ClusterQueue,
    (KUEUE, "LocalQueue"): LocalQueue,
    (KUEUE, "ResourceFlavor"): ResourceFlavor,
    (KUEUE, "Workload"): KueueWorkload,
}
