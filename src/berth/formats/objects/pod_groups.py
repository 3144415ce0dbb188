"""The objects that describe a gang: five kinds of PodGroup, and Kubernetes 1.35's Workload."""

from collections import Counter
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from berth.formats.dialects.naming import kai_preemptible
from berth.formats.gangs.conventions import Convention, volcano_queue
from berth.formats.kubernetes import schema
from berth.formats.kubernetes.pods.placement import Unknown
from berth.formats.kubernetes.schema import DEFAULT_NAMESPACE
from berth.formats.objects.unmodelled import KAI_GANG, KAI_POOL, is_protected, marks_of, of_workload
from berth.formats.topology import kai, volcano
from berth.model import go_text
from berth.model.claims import PodClaim
from berth.model.dialects import NODE_POOL, Dialect, QueueRef
from berth.model.gangs import Disruption, Gang, Role
from berth.model.selectors import Selector
from berth.model.topology import TopologyConstraint


class GangPolicy(schema.Fields, frozen=True):
    """The minimum of Kubernetes' own gang policy."""

    min_count: schema.Int32 | None = None


class Policy(schema.Fields, frozen=True):
    """Without `gang` it is `basic`, whose pods go one by one."""

    gang: GangPolicy | None = None


class DisruptionMode(schema.Fields, frozen=True):
    """Whether a group's pods are evicted singly or all together."""

    single: schema.Fields | None = None
    all: schema.Fields | None = None


class TopologyKey(schema.Fields, frozen=True):
    """A node label whose value all the pods share."""

    key: str | None = None


class Constraints(schema.Fields, frozen=True):
    """The topology that Kubernetes' own PodGroup requires."""

    topology: tuple[TopologyKey, ...] | None = None


class PodGroupSpec(schema.Fields, frozen=True):
    """The fields of all the kinds, no two of which give one name two meanings."""

    min_member: schema.Int32 | None = None
    min_task_member: dict[str, schema.Int32] | None = None
    queue: str | None = None
    scheduling_policy: Policy | None = None
    network_topology: volcano.NetworkTopology | None = None
    sub_group_policy: tuple[volcano.SubGroupPolicy, ...] | None = None
    scheduling_constraints: Constraints | None = None
    parent_composite_pod_group_name: str | None = None
    priority: schema.Int32 | None = None
    priority_class_name: str | None = None
    preemption_policy: str | None = None
    disruption_mode: DisruptionMode | str | None = None
    """Kubernetes 1.36 has a word, and later versions an object."""
    resource_claims: tuple[schema.PodClaim, ...] | None = None
    preemptibility: str | None = None
    preemption_delay: str | None = None
    sub_groups: tuple[kai.SubGroup, ...] | None = None
    min_sub_group: schema.Int32 | None = None
    topology_constraint: kai.Placement | None = None

    @property
    def disruption(self) -> Disruption:
        """A mode from a newer Kubernetes is safe if no pod goes alone."""
        if self.disruption_mode in (None, "", DisruptionMode()):
            return "Minimum"
        is_single = self.disruption_mode in ("Pod", DisruptionMode(single=schema.Fields()))
        return "Single" if is_single else "All"

    @property
    def unmodelled(self) -> Iterator[str]:
        """The fields that would change where its pods go."""
        if self.parent_composite_pod_group_name:
            yield "parentCompositePodGroupName"
        groups = self.sub_groups or ()
        parts: dict[str | None, PodGroupSpec | kai.SubGroup] = {
            None: self,
            **{it.name: it for it in groups},
        }
        children = Counter(each.parent for each in groups)
        if any(it.min_sub_group not in (None, children[name]) for name, it in parts.items()):
            yield "minSubGroup"


class SchedulingCondition(schema.Fields, frozen=True):
    """Why KAI's scheduler has not placed a group."""

    reason: str | None = None
    message: str | None = None


class PodGroupStatus(schema.Fields, frozen=True):
    """What controllers and schedulers have noted on a PodGroup."""

    phase: str | None = None
    running: schema.Int32 | None = None
    succeeded: schema.Int32 | None = None
    conditions: tuple[schema.Condition, ...] | None = None
    scheduling_conditions: tuple[SchedulingCondition, ...] | None = None
    resource_claim_statuses: tuple[schema.PodClaimStatus, ...] | None = None


class PodGroup(schema.Object, frozen=True):
    """A PodGroup of Volcano, KAI, Koordinator, the scheduler plugins, or Kubernetes."""

    spec: PodGroupSpec | None = None
    status: PodGroupStatus | None = None


class WorkloadGroup(schema.Fields, frozen=True):
    """One pod group of a Workload."""

    name: str | None = None
    policy: Policy | None = None


class WorkloadSpec(schema.Fields, frozen=True):
    """The pod groups of a Workload."""

    pod_groups: tuple[WorkloadGroup, ...] | None = None
    """Later versions hold only templates, from which controllers make PodGroups."""


class Workload(schema.Object, frozen=True):
    """Kubernetes 1.35's Workload, not Kueue's."""

    spec: WorkloadSpec | None = None


def pod_group_gangs(convention: Convention, group: PodGroup) -> Iterator[Gang]:
    """`minResources` is not read: a group reserves by its pods alone, so none can leak quota."""
    spec, status = group.spec or PodGroupSpec(), group.status or PodGroupStatus()
    minimum = max(spec.min_member or 1, _least(spec.scheduling_policy))
    made = {each.name: each.resource_claim_name for each in status.resource_claim_statuses or ()}
    gang = Gang(
        group.metadata.namespace or DEFAULT_NAMESPACE,
        convention.gang(group.metadata.name or ""),
        minimum,
        task_roles(spec.min_task_member or {}, minimum),
        unmodelled=(*spec.unmodelled, *of_workload(group.metadata)),
        queue=volcano_queue(spec.queue),
        succeeded=max(status.succeeded or 0, 0),
        priority=spec.priority,
        priority_class=spec.priority_class_name or "",
        preempts=spec.preemption_policy != "Never",
        protected=is_protected(marks_of(group.metadata)),
        disruption=spec.disruption,
        claims=tuple(
            PodClaim(each.name or "", made.get(each.name), each.resource_claim_template_name)
            for each in spec.resource_claims or ()
            if each.resource_claim_template_name
        ),
    )
    gang = with_topology(gang, spec)
    yield _as_kais(gang, spec, group.metadata) if convention is Convention.KAI else gang


def with_topology(gang: Gang, spec: PodGroupSpec) -> Gang:
    """Volcano needs some subgroups of each policy for a start. Tasks' minimums come first."""
    keys = (spec.scheduling_constraints and spec.scheduling_constraints.topology) or ()
    policies = spec.sub_group_policy or ()
    minimum = max(gang.minimum, sum(each.least for each in policies))
    minimums = {each.name or "": each.least for each in policies if each.match_label_keys}
    roles = () if gang.roles else task_roles(minimums, minimum)
    try:
        return replace(
            gang,
            minimum=minimum,
            roles=gang.roles or roles,
            survives_short_role=bool(roles),
            topology=(
                *(TopologyConstraint(each.key or "", True) for each in keys),
                *volcano.constraints(spec.network_topology),
                *kai.constraints(spec.topology_constraint),
            ),
            role_topology=kai.by_role(spec.sub_groups or ()),
            subgroups=tuple(volcano.subgroups(each, bool(roles)) for each in policies),
        )
    except Unknown as phrase:
        return replace(gang, unmodelled=(*gang.unmodelled, str(phrase)))


def _as_kais(gang: Gang, spec: PodGroupSpec, metadata: schema.Metadata) -> Gang:
    """Where it has subgroups, the minimums of those without children count, and not its own."""
    parents = {each.parent for each in spec.sub_groups or ()}
    leaves = [each for each in spec.sub_groups or () if each.name not in parents]
    minimums = {
        each.name or "": 1 if each.min_member is None else each.min_member for each in leaves
    }
    minimum, preemptible = (
        sum(minimums.values()) or gang.minimum,
        kai_preemptible(spec.preemptibility),
    )
    try:
        delay = go_text.seconds(spec.preemption_delay or "0s")
    except ValueError:
        return replace(gang, unmodelled=(*gang.unmodelled, "preemptionDelay"))
    return replace(
        kai_gang(gang, metadata.labels or {}),
        minimum=minimum,
        roles=task_roles(minimums, minimum),
        queue="",
        named=QueueRef(Dialect.KAI, spec.queue or "", preemptible),
        protected=preemptible is False,
        preemption_delay=delay,
    )


def kai_gang(gang: Gang, labels: Mapping[str, str | None]) -> Gang:
    """The pod-grouper has turned its workload's minimum and node pool into the group's own."""
    settles, pool = (KAI_GANG, KAI_POOL), labels.get(NODE_POOL)
    return replace(
        gang,
        settles=settles,
        node_selector=Selector.of({NODE_POOL: pool} if pool else {}),
        unmodelled=tuple(each for each in gang.unmodelled if not each.startswith(settles)),
    )


def workload_gangs(workload: Workload) -> Iterator[Gang]:
    metadata = workload.metadata
    for group in (workload.spec and workload.spec.pod_groups) or ():
        name = Convention.WORKLOAD.gang(metadata.name or "", group.name or "")
        yield Gang(metadata.namespace or DEFAULT_NAMESPACE, name, _least(group.policy))


def _least(policy: Policy | None) -> int:
    return max(policy.gang.min_count or 1, 1) if policy and policy.gang else 1


def task_roles(minimums: Mapping[str, int], minimum: int) -> tuple[Role, ...]:
    """As in Volcano, tasks' minimums count only if the group's own covers them all."""
    roles = tuple(Role(name, count) for name, count in sorted(minimums.items()) if count > 0)
    return roles if sum(role.minimum for role in roles) <= minimum else ()
