"""The fields of a Workload that only the controller of an admission check reads."""

from collections.abc import Iterator
from itertools import repeat

from berth.formats.kubernetes import schema
from berth.formats.kubernetes.schema import Fields, Int32, Named
from berth.formats.kueue import shapes


class Domain(Fields, frozen=True):
    """A value for each level, and how many pods go there."""

    values: tuple[str, ...] = ()
    count: Int32 = 0


class Roots(Fields, frozen=True):
    """Values, less the beginning and the end that they share."""

    prefix: str | None = None
    suffix: str | None = None
    roots: tuple[str, ...] = ()


class LevelValues(Fields, frozen=True):
    """One level's value in each domain of a slice."""

    universal: str | None = None
    individual: Roots | None = None

    def __iter__(self) -> Iterator[str]:
        if (each := self.individual) is None:
            return repeat(self.universal or "")
        return (f"{each.prefix or ''}{root}{each.suffix or ''}" for root in each.roots)


class PodCounts(Fields, frozen=True):
    """The pods in each domain of a slice."""

    universal: Int32 | None = None
    individual: tuple[Int32, ...] | None = None


class Slice(Fields, frozen=True):
    """Some domains, compressed."""

    domain_count: Int32 = 0
    values_per_level: tuple[LevelValues, ...] = ()
    pod_counts: PodCounts = PodCounts()


class TopologyAssignment(Fields, frozen=True):
    """The domains that Kueue has chosen: v1beta1 has `domains`, and v1beta2 `slices`."""

    levels: tuple[str, ...] = ()
    domains: tuple[Domain, ...] | None = None
    slices: tuple[Slice, ...] | None = None

    def __iter__(self) -> Iterator[Domain]:
        yield from self.domains or ()
        for each in self.slices or ():
            counts = each.pod_counts.individual or repeat(each.pod_counts.universal or 0)
            rows = zip(range(each.domain_count), counts, *each.values_per_level, strict=False)
            for _, count, *values in rows:
                yield Domain(tuple(values), count)


class PodSetAssignment(shapes.PodSetAssignment, frozen=True):
    """With its domains."""

    topology_assignment: TopologyAssignment | None = None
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
