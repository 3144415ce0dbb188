"""ClusterQueues, Cohorts, LocalQueues and ResourceFlavors, judged as Kueue's webhooks do.

One that they would refuse gets a `fault`, which stops only the queues that depend on it.
"""

from collections.abc import Iterator, Sequence
from typing import TypeVar, get_args

from berth.formats.kubernetes import schema
from berth.formats.kubernetes.pods import placement
from berth.formats.kubernetes.schema import Path
from berth.formats.kueue import shapes
from berth.formats.kueue.requests import in_units
from berth.model.frozen import FrozenMap
from berth.model.node import Taint
from berth.model.quantities import QuantityError, to_millis
from berth.queues.kueue.values import (
    CheckRule,
    ClusterQueue,
    Cohort,
    Flavor,
    Fungibility,
    LocalQueue,
    Preemption,
    PreemptionPolicy,
    Quota,
    ResourceGroup,
    StopPolicy,
)

T = TypeVar("T", bound=str)

_STOPS: tuple[StopPolicy, ...] = get_args(StopPolicy)
_WITHIN_QUEUE: tuple[PreemptionPolicy, ...] = "Never", "LowerPriority", "LowerOrNewerEqualPriority"
_WITHIN_COHORT: tuple[PreemptionPolicy, ...] = "Never", "LowerPriority", "Any"
_NEXT, _STOP = "TryNextFlavor", "MayStopSearch"


class Fault(Exception):
    """What Kueue would refuse an object for. Its path is below `spec`."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(cause)
        self.path = "spec", *path


def _choice(written: str | None, choices: Sequence[T], *path: str) -> T:
    """The first choice is the default."""
    for choice in choices:
        if choice == (written or choices[0]):
            return choice
    raise Fault(path, f'{path[-1]} "{written}" is not one of {", ".join(choices)}')


def flavor(written: shapes.ResourceFlavor) -> Flavor:
    spec = written.spec or shapes.FlavorSpec()
    try:
        tolerations = placement.tolerations(spec.tolerations or ())
    except placement.Unknown as phrase:
        raise Fault(("tolerations",), f"{phrase} is unknown") from None
    taints = (
        Taint(
            each.key or "", each.value or "", _choice(each.effect, placement.EFFECTS, "nodeTaints")
        )
        for each in spec.node_taints or ()
    )
    labels, name = FrozenMap(schema.strings(spec.node_labels)), written.name
    return Flavor(name, labels, tuple(taints), tolerations, spec.topology_name or "")


def local_queue(written: shapes.LocalQueue) -> LocalQueue:
    metadata, spec = written.metadata, written.spec or shapes.LocalQueueSpec()
    stop = _choice(spec.stop_policy, _STOPS, "stopPolicy")
    sharing = written.status and written.status.fair_sharing
    noted = sharing.admission_fair_sharing_status if sharing else None
    used = ((noted and noted.consumed_resources) or {}).items()
    return LocalQueue(
        metadata.namespace or "",
        metadata.name or "",
        spec.cluster_queue or "",
        stop,
        weight=_weight(spec.fair_sharing),
        consumed=FrozenMap((it, _millis(n, f"its use of {it}", ()) / 1000) for it, n in used),
    )


def cohort(written: shapes.Cohort) -> Cohort:
    spec = written.spec or shapes.CohortSpec()
    quotas = _quotas(spec.resource_groups or (), "" if spec.parent_name else "a parentName")
    name = written.name
    return Cohort(name, spec.parent_name or "", tuple(quotas), _weight(spec.fair_sharing))


def cluster_queue(written: shapes.ClusterQueue) -> ClusterQueue:
    """As its own object tells of it."""
    spec = written.spec or shapes.ClusterQueueSpec()
    _check_version(written.api_version, spec)
    parent, written_groups = spec.cohort_name or spec.cohort or "", spec.resource_groups or ()
    quotas = tuple(_quotas(written_groups, "" if parent else "a cohort"))
    for each in quotas:
        if (each.lending_limit or 0) > each.nominal:
            cause = (
                f'the lendingLimit of {each.resource} in "{each.flavor}" is above its nominalQuota'
            )
            raise Fault(("resourceGroups",), cause)
    groups = tuple(
        ResourceGroup(it.covered_resources or (), tuple(f.name or "" for f in it.flavors or ()))
        for it in written_groups
    )
    try:
        namespaces = placement.label_selector(spec.namespace_selector)
    except placement.Unknown as phrase:
        raise Fault(("namespaceSelector",), f"{phrase} is unknown") from None
    strategy = _choice(spec.queueing_strategy, ("BestEffortFIFO", "StrictFIFO"), "queueingStrategy")
    mode = spec.admission_scope and spec.admission_scope.admission_mode
    return ClusterQueue(
        written.name,
        parent,
        quotas,
        _weight(spec.fair_sharing),
        groups=groups,
        namespaces=namespaces,
        is_strict=strategy == "StrictFIFO",
        stop=_choice(spec.stop_policy, _STOPS, "stopPolicy"),
        fungibility=_fungibility(spec.flavor_fungibility or shapes.Fungibility()),
        preemption=_preemption(spec.preemption or shapes.Preemption()),
        checks=_checks(spec),
        orders_by_usage=mode == "UsageBasedAdmissionFairSharing",
        unmodelled=""
        if spec.concurrent_admission_policy is None
        else "Kueue's concurrent admission",
    )


def _check_version(api_version: str, spec: shapes.ClusterQueueSpec) -> None:
    """kubectl refuses a field of the other version."""
    version = api_version.rpartition("/")[2]
    for own, is_written, field, meant in (
        ("v1beta2", spec.cohort, "cohort", "cohortName"),
        ("v1beta2", spec.admission_checks, "admissionChecks", "admissionChecksStrategy"),
        ("v1beta1", spec.cohort_name, "cohortName", "cohort"),
    ):
        if version == own and is_written:
            raise Fault((field,), f"{version} has no {field}; write {meant}")


def _quotas(groups: Sequence[shapes.ResourceGroup], lacks: str) -> Iterator[Quota]:
    """`lacks` is what it would need to have limits."""
    seen: set[tuple[str, str | None]] = set()
    for number, group in enumerate(groups):
        path, covered = ("resourceGroups", number), group.covered_resources or ()
        if not covered or not group.flavors:
            raise Fault(path, "a resource group needs coveredResources and flavors")
        names = [("flavor", it.name) for it in group.flavors] + [("resource", it) for it in covered]
        for what, name in names:
            if not name or (what, name) in seen:
                cause = f'the {what} "{name}" is listed twice' if name else f"a {what} has no name"
                raise Fault(path, cause)
            seen.add((what, name))
        for place, each in enumerate(group.flavors):
            if tuple(it.name for it in each.resources or ()) != covered:
                cause = f'the flavor "{each.name}" must list {", ".join(covered)}, in that order'
                raise Fault((*path, "flavors", place), cause)
            for at, quota in enumerate(each.resources or ()):
                yield _quota(
                    each.name or "", quota, lacks, (*path, "flavors", place, "resources", at)
                )


def _quota(flavor: str, written: shapes.ResourceQuota, lacks: str, path: Path) -> Quota:
    resource = written.name or ""

    def amount(field: str, quantity: schema.Quantity) -> int | None:
        subject = f'the {field} of {resource} in "{flavor}"'
        if quantity is None:
            return None
        if lacks and field != "nominalQuota":
            raise Fault((*path, field), f"{subject} needs {lacks}")
        return in_units(resource, _millis(quantity, subject, (*path, field)))

    if (nominal := amount("nominalQuota", written.nominal_quota)) is None:
        raise Fault(path, f'{resource} in "{flavor}" has no nominalQuota')
    borrowing = amount("borrowingLimit", written.borrowing_limit)
    return Quota(
        flavor, resource, nominal, borrowing, amount("lendingLimit", written.lending_limit)
    )


def _millis(quantity: schema.Quantity, subject: str, path: Path) -> int:
    try:
        millis = to_millis(quantity)
    except QuantityError as error:
        raise Fault(path, f"{subject}: {error}") from None
    if millis < 0:
        raise Fault(path, f"{subject} is negative")
    return millis


def _weight(sharing: shapes.FairSharing | None) -> float:
    if sharing is None or sharing.weight is None:
        return 1.0
    return _millis(sharing.weight, "its weight", ("fairSharing", "weight")) / 1000


def _fungibility(written: shapes.Fungibility) -> Fungibility:
    """v1beta1 says `Borrow` and `Preempt` for `MayStopSearch`."""
    path = "flavorFungibility"
    borrow = _choice(written.when_can_borrow, (_STOP, _NEXT, "Borrow"), path, "whenCanBorrow")
    preempt = _choice(written.when_can_preempt, (_NEXT, _STOP, "Preempt"), path, "whenCanPreempt")
    preferences = "BorrowingOverPreemption", "PreemptionOverBorrowing"
    preference = _choice(written.preference, preferences, path, "preference")
    if written.preference and not borrow == preempt == _NEXT:
        cause = f"a preference needs whenCanBorrow and whenCanPreempt to be {_NEXT}"
        raise Fault((path, "preference"), cause)
    return Fungibility(borrow != _NEXT, preempt != _NEXT, preference == preferences[1])


def _preemption(written: shapes.Preemption) -> Preemption:
    path, borrowing = "preemption", written.borrow_within_cohort or shapes.BorrowWithinCohort()
    own = _choice(written.within_cluster_queue, _WITHIN_QUEUE, path, "withinClusterQueue")
    others = _choice(written.reclaim_within_cohort, _WITHIN_COHORT, path, "reclaimWithinCohort")
    policy = _choice(borrowing.policy, _WITHIN_COHORT[:2], path, "borrowWithinCohort", "policy")
    if policy != "Never" and others == "Never":
        raise Fault((path, "borrowWithinCohort"), "borrowWithinCohort needs reclaimWithinCohort")
    return Preemption(own, others, policy != "Never", borrowing.max_priority_threshold)


def _checks(spec: shapes.ClusterQueueSpec) -> tuple[CheckRule, ...]:
    rules = (spec.admission_checks_strategy or shapes.CheckStrategy()).admission_checks or ()
    return (
        *map(CheckRule, spec.admission_checks or ()),
        *(CheckRule(each.name or "", each.on_flavors or ()) for each in rules),
    )
