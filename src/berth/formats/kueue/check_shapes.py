"""The fields of a Workload that only the controller of an admission check reads."""

from berth.formats.kubernetes import schema
from berth.formats.kubernetes.schema import Int32, Named
from berth.formats.kueue import shapes


class PodSetAssignment(shapes.PodSetAssignment, frozen=True):
    """With whether its domains are still to come."""

    delayed_topology_request: str | None = None


class Admission(shapes.Admission, frozen=True):
    """With its pod sets' domains."""

    pod_set_assignments: tuple[PodSetAssignment, ...] | None = None


class PodSetUpdate(Named, frozen=True):
    """What a check has Kueue add to the pods of one pod set."""

    labels: schema.StringMap | None = None
    annotations: schema.StringMap | None = None
    node_selector: schema.StringMap | None = None
    tolerations: tuple[schema.Toleration, ...] | None = None


class CheckState(shapes.CheckState, frozen=True):
    """All of one check's answer."""

    message: str | None = None
    retry_count: Int32 | None = None
    pod_set_updates: tuple[PodSetUpdate, ...] | None = None


class WorkloadStatus(shapes.WorkloadStatus, frozen=True):
    """With whole answers, and domains."""

    admission: Admission | None = None
    admission_checks: tuple[CheckState, ...] | None = None


class Workload(schema.Object, frozen=True):
    """As an API server gives it."""

    spec: shapes.WorkloadSpec = shapes.WorkloadSpec()
    status: WorkloadStatus = WorkloadStatus()
