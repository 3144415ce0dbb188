"""A Workload that has its quota, as the gang that its pods will be.

Each pod set is a role, or one role for each domain if Kueue has chosen some. A role's template
is the pod that the job's controller, Kueue and the API server will make between them.
"""

import math
from collections.abc import Container, Iterator, Mapping
from itertools import islice
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from berth.formats import kueue
from berth.formats.gangs.conventions import (
    CHECKED_LEVELS,
    CHECKED_POD_SET,
    CHECKED_WORKLOAD,
    Convention,
    checked_role,
)
from berth.formats.kubernetes import schema
from berth.formats.kubernetes.pods.owners import JOBSET_NAME, group_of
from berth.formats.kueue import shapes
from berth.formats.kueue.check_shapes import PodSetAssignment, Workload
from berth.formats.kueue.workloads import DEFAULT_POD_SET, pods_of
from berth.formats.topology.constraints import Position, asked, cliques
from berth.model.gangs import MOST_PLACEHOLDERS, Gang, Membership, Role
from berth.model.pod import Pod
from berth.model.refusal import Refusal, not_modelled
from berth.model.selectors import Selector

CLAIM_TEMPLATE = "template/"
"""Begins the name by which placeholders know a claim template. No real pod can name such a one,
and so none is placed before its claim has been made."""
_POD_GROUP = kueue.GROUP + "/is-group-workload"


class Surroundings(Protocol):
    """What the cluster would make of a new pod."""

    @property
    def flavors(self) -> Mapping[str, shapes.FlavorSpec]: ...

    def would_own(self, pod: schema.Pod) -> bool: ...

    def admitted(self, pod: schema.Pod) -> Pod:
        """With the API server's refusals among its obstacles."""

    def awaits_webhook(self, pod: schema.Pod) -> bool:
        """Whether its operator's webhook will add rules on where it may go."""


class Unreservable(Exception):
    """Berth cannot tell where its pods will go. The text is a clause that says why."""


class Wanted(NamedTuple):
    """The room that one Workload needs."""

    gang: Gang
    like: Pod
    """As for `RoomAsked`."""
    annotations: dict[str, dict[str, str]]
    """By pod set, those that make its pods members."""
    refusals: tuple[Refusal, ...]
    """Why no room would let them start."""


def wanted_by(
    workload: Workload, attempt: str, foreign: Container[str], around: Surroundings
) -> Wanted:
    """`attempt` sets this admission apart from its others. `foreign` pod sets are left out.

    Raises `Unreservable`, or `QuantityError` for a bad amount.
    """
    if kueue.REPLACES_SLICE in (workload.metadata.annotations or ()):
        raise Unreservable("it resizes an elastic job")
    roles, pods, annotations = list[Role](), list[Pod](), dict[str, dict[str, str]]()
    refusals: list[Refusal] = []
    for pod_set, given in _admitted(workload):
        name = given.name or DEFAULT_POD_SET
        count = pods_of(pod_set) if given.count is None else given.count
        written = _template(workload, pod_set, given, around.flavors)
        if count <= 0 or name in foreign or written.spec.node_name or not around.would_own(written):
            continue
        if given.delayed_topology_request == "Pending":
            raise Unreservable(f'Kueue has yet to choose the domains of the pod set "{name}"')
        if around.awaits_webhook(written):
            raise Unreservable(f'a webhook will choose the domains of the pod set "{name}"')
        pods.append(pod := around.admitted(written))
        roles += islice(_roles(name, count, given, written, pod), MOST_PLACEHOLDERS + 1)
        annotations[name] = {CHECKED_WORKLOAD: attempt, CHECKED_POD_SET: name}
        if given.topology_assignment:
            annotations[name][CHECKED_LEVELS] = ",".join(given.topology_assignment.levels)
        missing = sorted(set((given.flavors or {}).values()) - around.flavors.keys())
        refusals += (not_modelled(f'the flavor "{it}", which it cannot find') for it in missing)
        refusals += pod.blockers
    if not (roles := [role for role in roles if role.minimum > 0]):
        raise Unreservable("Berth schedules none of its pods")
    if (minimum := sum(role.minimum for role in roles)) > MOST_PLACEHOLDERS:
        raise Unreservable(f"it has more than {MOST_PLACEHOLDERS:,} pods")
    name = Convention.KUEUE.gang(attempt)
    gang = Gang(workload.namespace, name, minimum, tuple(roles), "Soft", ahead=True)
    return Wanted(gang, _like(workload, name, pods), annotations, tuple(dict.fromkeys(refusals)))


def _admitted(workload: Workload) -> Iterator[tuple[shapes.PodSet, PodSetAssignment]]:
    admission = workload.status.admission
    pod_sets = {each.name or DEFAULT_POD_SET: each for each in workload.spec.pod_sets or ()}
    for given in (admission and admission.pod_set_assignments) or ():
        if pod_set := pod_sets.get(given.name or DEFAULT_POD_SET):
            yield pod_set, given


def _like(workload: Workload, gang: str, pods: list[Pod]) -> Pod:
    """It has only the rights that all its pods have."""
    created, limits = workload.metadata.creation_timestamp, [pod.time_limit for pod in pods]
    return replace(
        pods[0],
        membership=Membership(gang),
        created=created.timestamp() if created else math.inf,
        priority=min(pod.priority for pod in pods),
        preempts=all(pod.preempts for pod in pods),
        time_limit=None if None in limits else max(filter(None, limits), default=None),
        obstacles=(),
        unmodelled=(),
        warnings=(),
    )


def _roles(
    name: str, count: int, given: PodSetAssignment, written: schema.Pod, pod: Pod
) -> Iterator[Role]:
    wish = asked(written.metadata, pod.demand, Position(name, inherited=cliques(pod))).topology
    if (chosen := given.topology_assignment) is None:
        yield Role(name, count, pod.demand, wish, pod.details)
        return
    for domain in chosen:
        there = pod.within(Selector.of(dict(zip(chosen.levels, domain.values, strict=False))))
        yield Role(checked_role(name, domain.values), domain.count, there.demand, wish, pod.details)


def _template(
    workload: Workload,
    pod_set: shapes.PodSet,
    given: PodSetAssignment,
    flavors: Mapping[str, shapes.FlavorSpec],
) -> schema.Pod:
    name, spec = given.name or DEFAULT_POD_SET, pod_set.template.spec
    metadata = pod_set.template.metadata or schema.NO_METADATA
    labels = _labels(workload, name) | (metadata.labels or {})
    annotations, selector = dict(metadata.annotations or {}), dict(spec.node_selector or {})
    tolerations = spec.tolerations or ()
    if given.topology_assignment:  # Its wishes for a topology have been met.
        annotations[kueue.WORKLOAD] = workload.name
    for flavor in filter(None, map(flavors.get, dict.fromkeys((given.flavors or {}).values()))):
        selector |= flavor.node_labels or {}
        tolerations += flavor.tolerations or ()
    for check in workload.status.admission_checks or ():
        for update in (each for each in check.pod_set_updates or () if each.name == name):
            labels |= update.labels or {}
            annotations |= update.annotations or {}
            selector |= update.node_selector or {}
            tolerations += update.tolerations or ()
    volumes = spec.volumes
    if pods_of(pod_set) > 1 and _POD_GROUP in (workload.metadata.annotations or ()):
        # The template is one of the pods, and the others may have claims of their own.
        volumes = tuple(each for each in volumes or () if not each.persistent_volume_claim)
    return schema.Pod(
        schema.Metadata(
            name=workload.name, namespace=workload.namespace, labels=labels, annotations=annotations
        ),
        replace(
            spec,
            node_selector=selector or None,
            tolerations=tuple(dict.fromkeys(tolerations)) or None,
            scheduling_gates=None,
            volumes=volumes,
            resource_claims=tuple(map(_claim, spec.resource_claims or ())) or None,
        ),
    )


def _labels(workload: Workload, pod_set: str) -> schema.StringMap:
    """Those that Kueue and the controllers add, as rules on affinity and spread may name them."""
    labels: schema.StringMap = {kueue.POD_SET: pod_set}
    for owner in workload.metadata.owner_references or ():
        kind = group_of(owner.api_version or ""), owner.kind
        if kind == ("batch", "Job"):
            for prefix in ("", "batch.kubernetes.io/"):
                labels |= {prefix + "job-name": owner.name, prefix + "controller-uid": owner.uid}
        elif kind == ("jobset.x-k8s.io", "JobSet"):
            labels |= {JOBSET_NAME: owner.name, "jobset.sigs.k8s.io/replicatedjob-name": pod_set}
    return labels


def _claim(entry: schema.PodClaim) -> schema.PodClaim:
    if not (template := entry.resource_claim_template_name):
        return entry
    return replace(entry, resource_claim_template_name=CLAIM_TEMPLATE + template)
