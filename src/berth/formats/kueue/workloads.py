"""Workload objects: their pod sets, their place in line, and the quota that they hold."""

import math
from collections.abc import Iterable

from msgspec.structs import replace

from berth.formats.kubernetes import schema
from berth.formats.kueue import GATED_BY, REPLACES_SLICE, shapes
from berth.formats.kueue.requests import Inadmissible, PodSets, amounts
from berth.formats.topology.constraints import refused_by_kueue
from berth.formats.topology.pod_sets import InvalidRequest, check
from berth.model.frozen import FrozenMap
from berth.model.gangs import SYSTEM_CLASSES
from berth.model.quantities import read_list
from berth.model.refusal import Refusal, not_modelled
from berth.model.resources import PODS, Resources
from berth.model.topology import PodSetTopology
from berth.queues.kueue.values import PodSet, PodSetAssignment, Reservation, Workload

_NO_SPEC, _NO_STATUS = shapes.WorkloadSpec(), shapes.WorkloadStatus()
_SENT_TO_THE_BACK = "PodsReadyTimeout", "AdmissionCheck"
DEFAULT_POD_SET = "main"


class Priorities:
    """The values of WorkloadPriorityClasses, and of the pods' own classes."""

    def __init__(self, objects: Iterable[schema.Object]) -> None:
        self.of_workloads: dict[str | None, int] = {}
        self.of_pods: dict[str | None, int] = {k: v.value for k, v in SYSTEM_CLASSES.items()}
        defaults = []
        for each in objects:
            if isinstance(each, shapes.WorkloadPriorityClass):
                self.of_workloads[each.metadata.name] = each.value or 0
            elif isinstance(each, schema.PriorityClass):
                self.of_pods[each.metadata.name] = each.value or 0
                defaults += [each.value or 0] if each.global_default else []
        self.default = min(defaults, default=0)

    def of(self, spec: shapes.WorkloadSpec) -> int:
        """Kueue keeps a Workload at the value of its WorkloadPriorityClass, but not of a pod's."""
        reference = spec.priority_class_ref
        name = reference.name if reference else spec.priority_class_name
        source = (reference.kind if reference else spec.priority_class_source) or ""
        if source.lower().endswith("workloadpriorityclass"):
            return self.of_workloads.get(name, spec.priority or 0)
        return spec.priority or 0


def is_finished(written: shapes.Workload) -> bool:
    return (written.status or _NO_STATUS).condition("Finished") is not None


def stated_cause(written: shapes.Workload) -> str:
    """Kueue's own word on why it has not admitted it."""
    status = written.status or _NO_STATUS
    unmet = filter(None, (status.condition(it, "False") for it in ("QuotaReserved", "Admitted")))
    return next(filter(None, (each.message or each.reason for each in unmet)), "")


def read_workload(written: shapes.Workload, pod_sets: PodSets, priorities: Priorities) -> Workload:
    """Of one that has not finished. Raises `QuantityError` for a bad amount."""
    metadata, spec, status = (
        written.metadata,
        written.spec or _NO_SPEC,
        written.status or _NO_STATUS,
    )
    namespace, obstacle = written.namespace, _obstacle(written)
    spare = {each.name: max(each.count or 0, 0) for each in status.reclaimable_pods or ()}
    counts = {
        name: max(pods_of(each) - spare.get(name, 0), 0)
        for each in spec.pod_sets or ()
        for name in (each.name or DEFAULT_POD_SET,)
    }
    counted = {} if pod_sets.is_configured else _counted(status, counts)
    try:
        read = tuple(
            _pod_set(each, counts, counted, namespace, pod_sets) for each in spec.pod_sets or ()
        )
    except Inadmissible as error:
        read, obstacle = (), obstacle or error.refusal
    evicted = status.condition("Evicted")
    since = metadata.creation_timestamp
    if evicted and evicted.reason in _SENT_TO_THE_BACK:
        since = evicted.last_transition_time or since
    return Workload(
        namespace,
        metadata.name or "",
        spec.queue_name or "",
        read,
        priorities.of(spec),
        since.timestamp() if since else math.inf,
        uid=metadata.uid or "",
        reservation=_reservation(status, counts),
        obstacle=obstacle,
        is_leaving=bool(evicted or spec.active is False or _failed_check(status)),
    )


def pods_of(written: shapes.PodSet) -> int:
    return 1 if written.count is None else max(written.count, 0)


def _counted(status: shapes.WorkloadStatus, counts: dict[str, int]) -> dict[str, Resources]:
    """For one pod of each pod set: Kueue's own sum, which shows the work of its Configuration."""
    totals = [
        (it.name, it.resources, counts.get(it.name or "")) for it in status.resource_requests or ()
    ]
    for each in (status.admission and status.admission.pod_set_assignments) or ():
        totals.append((each.name, each.resource_usage, each.count))
    return {
        name: FrozenMap(
            {it: n // count for it, n in amounts(read_list(total)).items() if it != PODS}
        )
        for name, total, count in totals
        if name and count and count > 0
    }


def _pod_set(
    written: shapes.PodSet,
    counts: dict[str, int],
    counted: dict[str, Resources],
    namespace: str,
    reader: PodSets,
) -> PodSet:
    name, template = written.name or DEFAULT_POD_SET, written.template
    if name in counted:
        template = replace(template, spec=replace(template.spec, resource_claims=None))
    read = reader.read(name, counts[name], template, namespace)
    read = replace(read, requests=counted.get(name, read.requests))
    least = written.min_count if (written.min_count or 0) > 0 else None
    return replace(read, min_count=least, topology=_topology(written) or read.topology)


def _topology(written: shapes.PodSet) -> PodSetTopology | None:
    """Kueue also writes a request that only names the labels of ranks."""
    if (asked := written.topology_request) is None or asked == shapes.TopologyRequest():
        return None
    layers = asked.podset_slice_required_topology_constraints or ()
    slices = tuple((each.topology, each.size) for each in layers)
    if not slices and asked.pod_set_slice_required_topology:
        slices = ((asked.pod_set_slice_required_topology, asked.pod_set_slice_size or 0),)
    level, group = asked.required or asked.preferred or "", asked.pod_set_group_name or ""
    request = PodSetTopology(level, bool(asked.required), group, slices)
    try:
        check(request)
    except InvalidRequest as fault:
        raise Inadmissible(refused_by_kueue(fault)) from None
    return request


def _reservation(status: shapes.WorkloadStatus, counts: dict[str, int]) -> Reservation | None:
    """Less what its reclaimable pods have given back."""
    if status.admission is None:
        return None
    assignments = []
    for each in status.admission.pod_set_assignments or ():
        name, usage = each.name or DEFAULT_POD_SET, amounts(read_list(each.resource_usage))
        count = counts.get(name, 0) if each.count is None else max(each.count, 0)
        if (left := counts.get(name, count)) < count:
            usage, count = FrozenMap({it: n // count * left for it, n in usage.items()}), left
        assignments.append(PodSetAssignment(name, count, FrozenMap(each.flavors or {}), usage))
    reserved, checks = status.condition("QuotaReserved"), status.admission_checks or ()
    since = reserved and reserved.last_transition_time
    return Reservation(
        status.admission.cluster_queue or "",
        tuple(assignments),
        since.timestamp() if since else math.inf,
        is_admitted=status.condition("Admitted") is not None,
        passed=tuple(each.name or "" for each in checks if each.state == "Ready"),
    )


def _failed_check(status: shapes.WorkloadStatus) -> shapes.CheckState | None:
    failed = (it for it in status.admission_checks or () if it.state in ("Retry", "Rejected"))
    return next(failed, None)


def _obstacle(written: shapes.Workload) -> Refusal | None:
    spec, status = written.spec or _NO_SPEC, written.status or _NO_STATUS
    annotations = written.metadata.annotations or {}
    unreserved = status.condition("QuotaReserved", "False")
    until = status.requeue_state and status.requeue_state.requeue_at
    if spec.active is False:
        cause = "its Workload is deactivated; set its spec.active to true"
    elif failed := _failed_check(status):
        cause = f'the admission check "{failed.name}" has answered {failed.state}'
    elif gate := annotations.get(GATED_BY):
        cause = f'its admission is gated by "{gate}"'
    elif status.condition("Requeued", "False") and until:
        cause = f"after its eviction, it backs off until {until:%Y-%m-%d %H:%M:%S %Z}"
    elif unreserved and unreserved.reason == "OnHold":
        cause = "its Workload is on hold"
    elif status.condition("WaitingForReplacementPods"):
        cause = "its pod group waits for pods in place of those that have gone"
    elif not spec.pod_sets:
        cause = "its Workload has no podSets"
    elif REPLACES_SLICE in annotations:
        return not_modelled("the resizing of one of Kueue's elastic jobs")
    else:
        return None
    return Refusal("NotAdmitted", cause)
