"""The fields of Kueue's objects that admission reads. Each type takes both API versions."""

from berth.formats.kubernetes import schema
from berth.formats.kubernetes.schema import Fields, Int32, Named, Quantity, WhollyRead
from berth.formats.kueue import GROUP
from berth.formats.kueue.assignments import TopologyAssignment
from berth.formats.topology.pod_sets import Layer


class Condition(schema.Condition, frozen=True):
    """Kueue orders workloads by the times of theirs."""

    last_transition_time: schema.Time | None = None


class Conditions(Fields, frozen=True):
    """A status, of which at least the conditions are read."""

    conditions: tuple[Condition, ...] | None = None

    def condition(self, type_: str, status: str = "True") -> Condition | None:
        for each in self.conditions or ():
            if each.type == type_ and each.status == status:
                return each
        return None


class FlavorSpec(WhollyRead, frozen=True):
    """The nodes, taints and topology of a flavor."""

    node_labels: schema.StringMap | None = None
    node_taints: tuple[schema.Taint, ...] | None = None
    tolerations: tuple[schema.Toleration, ...] | None = None
    topology_name: str | None = None


class ResourceFlavor(schema.Object, frozen=True):
    """Kueue's name for one kind of node."""

    spec: FlavorSpec | None = None


class ResourceQuota(WhollyRead, frozen=True):
    """One resource's quota in one flavor."""

    name: str | None = None
    nominal_quota: Quantity = None
    borrowing_limit: Quantity = None
    lending_limit: Quantity = None


class FlavorQuotas(WhollyRead, frozen=True):
    """The quotas of one flavor."""

    name: str | None = None
    resources: tuple[ResourceQuota, ...] | None = None


class ResourceGroup(WhollyRead, frozen=True):
    """Flavors that can stand in for each other."""

    covered_resources: tuple[str, ...] | None = None
    flavors: tuple[FlavorQuotas, ...] | None = None


class FairSharing(WhollyRead, frozen=True):
    """A queue's or a cohort's weight."""

    weight: Quantity = None


class Fungibility(WhollyRead, frozen=True):
    """When the search for a flavor goes on."""

    when_can_borrow: str | None = None
    when_can_preempt: str | None = None
    preference: str | None = None


class BorrowWithinCohort(WhollyRead, frozen=True):
    """Whom a workload may evict although it will borrow."""

    policy: str | None = None
    max_priority_threshold: Int32 | None = None


class Preemption(WhollyRead, frozen=True):
    """A ClusterQueue's three policies."""

    within_cluster_queue: str | None = None
    reclaim_within_cohort: str | None = None
    borrow_within_cohort: BorrowWithinCohort | None = None


class CheckRule(WhollyRead, frozen=True):
    """An admission check, for some flavors or all."""

    name: str | None = None
    on_flavors: tuple[str, ...] | None = None


class CheckStrategy(WhollyRead, frozen=True):
    """A ClusterQueue's admission checks."""

    admission_checks: tuple[CheckRule, ...] | None = None


class AdmissionScope(WhollyRead, frozen=True):
    """Whether a ClusterQueue has admission fair sharing."""

    admission_mode: str | None = None


class ClusterQueueSpec(WhollyRead, frozen=True):
    """`cohort` and `admissionChecks` are v1beta1's."""

    resource_groups: tuple[ResourceGroup, ...] | None = None
    cohort_name: str | None = None
    cohort: str | None = None
    queueing_strategy: str | None = None
    namespace_selector: schema.LabelSelector | None = None
    flavor_fungibility: Fungibility | None = None
    preemption: Preemption | None = None
    admission_checks: tuple[str, ...] | None = None
    admission_checks_strategy: CheckStrategy | None = None
    stop_policy: str | None = None
    fair_sharing: FairSharing | None = None
    admission_scope: AdmissionScope | None = None
    concurrent_admission_policy: Fields | None = None


class ResourceTotal(Named, frozen=True):
    """How much of one resource is reserved."""

    total: Quantity = None


class FlavorTotals(Named, frozen=True):
    """What is reserved of one flavor."""

    resources: tuple[ResourceTotal, ...] | None = None


class ClusterQueueStatus(Conditions, frozen=True):
    """Whether a ClusterQueue is active, and what its workloads have reserved."""

    flavors_reservation: tuple[FlavorTotals, ...] | None = None
    fair_sharing: Fields | None = None
    """Kueue writes it only under fair sharing."""


class ClusterQueue(schema.Object, frozen=True):
    """Kueue's pool of quota."""

    api_version: str = ""
    spec: ClusterQueueSpec | None = None
    status: ClusterQueueStatus | None = None


class CohortSpec(WhollyRead, frozen=True):
    """A cohort's parent, own quota and weight."""

    parent_name: str | None = None
    resource_groups: tuple[ResourceGroup, ...] | None = None
    fair_sharing: FairSharing | None = None


class Cohort(schema.Object, frozen=True):
    """Queues that lend to each other."""

    spec: CohortSpec | None = None


class LocalQueueSpec(WhollyRead, frozen=True):
    """The ClusterQueue behind a LocalQueue, and whether it is stopped."""

    cluster_queue: str | None = None
    stop_policy: str | None = None
    fair_sharing: FairSharing | None = None


class Consumed(Fields, frozen=True):
    """A LocalQueue's decayed mean usage."""

    consumed_resources: schema.ResourceList | None = None


class LocalFairSharing(Fields, frozen=True):
    """What admission fair sharing has noted."""

    admission_fair_sharing_status: Consumed | None = None


class LocalQueueStatus(Fields, frozen=True):
    """What Kueue has noted on a LocalQueue."""

    fair_sharing: LocalFairSharing | None = None


class LocalQueue(schema.Object, frozen=True):
    """Kueue's way from a namespace into a ClusterQueue."""

    spec: LocalQueueSpec | None = None
    status: LocalQueueStatus | None = None


class AdmissionCheckSpec(Fields, frozen=True):
    """Who answers a check."""

    controller_name: str | None = None


class AdmissionCheck(schema.Object, frozen=True):
    """A condition for admission beside quota."""

    spec: AdmissionCheckSpec | None = None
    status: Conditions | None = None


class WorkloadPriorityClass(schema.Object, frozen=True):
    """A priority that only Kueue sees."""

    value: Int32 | None = None


class TopologyRequest(Fields, frozen=True):
    """The fields by which a pod set asks for a topology."""

    required: str | None = None
    preferred: str | None = None
    unconstrained: bool | None = None
    pod_set_slice_required_topology: str | None = None
    pod_set_slice_size: Int32 | None = None
    podset_slice_required_topology_constraints: tuple[Layer, ...] | None = None
    pod_set_group_name: str | None = None


class PodSet(Named, frozen=True):
    """Pods of one template."""

    template: schema.PodTemplate = schema.PodTemplate()
    count: Int32 | None = None
    min_count: Int32 | None = None
    topology_request: TopologyRequest | None = None


class PriorityClassReference(Named, frozen=True):
    """The class that a workload's priority comes from."""

    kind: str | None = None


class WorkloadSpec(Fields, frozen=True):
    """`priorityClassName` and `priorityClassSource` are v1beta1's."""

    pod_sets: tuple[PodSet, ...] | None = None
    queue_name: str | None = None
    priority: Int32 | None = None
    priority_class_ref: PriorityClassReference | None = None
    priority_class_name: str | None = None
    priority_class_source: str | None = None
    active: bool | None = None


class PodSetAssignment(Named, frozen=True):
    """The flavors, quota and domains of one pod set."""

    flavors: dict[str, str] | None = None
    resource_usage: schema.ResourceList | None = None
    count: Int32 | None = None
    topology_assignment: TopologyAssignment | None = None


class Admission(Fields, frozen=True):
    """A workload's reservation."""

    cluster_queue: str | None = None
    pod_set_assignments: tuple[PodSetAssignment, ...] | None = None


class CheckState(Named, frozen=True):
    """`Pending`, `Ready`, `Retry` or `Rejected`."""

    state: str | None = None


class ReclaimablePods(Named, frozen=True):
    """Pods of a pod set that no longer need quota."""

    count: Int32 | None = None


class PodSetRequest(Named, frozen=True):
    """What Kueue has counted for all pods of a pod set that waits."""

    resources: schema.ResourceList | None = None


class RequeueState(Fields, frozen=True):
    """Until when an evicted workload backs off."""

    requeue_at: schema.Time | None = None


class WorkloadStatus(Conditions, frozen=True):
    """What Kueue has decided about a workload."""

    admission: Admission | None = None
    admission_checks: tuple[CheckState, ...] | None = None
    reclaimable_pods: tuple[ReclaimablePods, ...] | None = None
    requeue_state: RequeueState | None = None
    resource_requests: tuple[PodSetRequest, ...] | None = None


class Workload(schema.Object, frozen=True):
    """Kueue's unit of admission."""

    spec: WorkloadSpec | None = None
    status: WorkloadStatus | None = None


KINDS: dict[tuple[str, str], type[schema.Object]] = {
    (GROUP, shape.__name__): shape
    for shape in (
        *(ResourceFlavor, ClusterQueue, Cohort, LocalQueue),
        *(AdmissionCheck, WorkloadPriorityClass, Workload),
    )
}
