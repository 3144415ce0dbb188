"""Workloads that keep pods running: those of the `apps` group, and LeaderWorkerSet."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Annotated

import msgspec
from msgspec.structs import replace

from berth.formats.gangs.conventions import Convention, volcano_queue
from berth.formats.kubernetes import schema
from berth.formats.kubernetes.admission.plugins import NOT_READY_TAINTS
from berth.formats.kubernetes.pods import placement
from berth.formats.kubernetes.pods.owners import LEADER_WORKER_SET_NAME, TEMPLATE_HASH
from berth.formats.topology import constraints, exclusive, kai
from berth.formats.topology import leader_worker_sets as lws
from berth.formats.topology.ranks import WORKER_INDEX
from berth.formats.workloads.roles import (
    MAX_REPLICAS,
    Count,
    Role,
    Slot,
    Workload,
    annotated,
    generated,
    inheriting,
    numbered,
    or_one,
    template_hash,
    with_member_volumes,
    with_spec,
    within_limit,
)
from berth.model.demand import Toleration
from berth.model.gangs import Gang
from berth.model.node import Node
from berth.model.refusal import Refusal

_REVISION = "controller-revision-hash"
_POD_INDEX = "apps.kubernetes.io/pod-index"
_POD_NAME = "statefulset.kubernetes.io/pod-name"
_DAEMON_TAINTS = ("disk-pressure", "memory-pressure", "pid-pressure", "unschedulable")


class ReplicaSetSpec(schema.Fields, frozen=True):
    """A template, and how many copies of it should run."""

    template: schema.PodTemplate
    replicas: Count | None = None


class ReplicaSet(Workload, frozen=True, kw_only=True):
    """A number of equal pods."""

    spec: ReplicaSetSpec

    def roles(self, nodes: Sequence[Node]) -> Iterator[Role]:
        template, replicas = self.spec.template, self.spec.replicas
        yield Role(template, or_one(replicas), generated(self.name), keeps_size=replicas is None)


class Deployment(Workload, frozen=True, kw_only=True):
    """A number of equal pods, owned through ReplicaSets."""

    spec: ReplicaSetSpec

    def roles(self, nodes: Sequence[Node]) -> Iterator[Role]:
        revision = template_hash(self.spec.template)
        yield Role(
            self.spec.template,
            or_one(self.spec.replicas),
            generated(f"{self.name}-{revision}"),
            stand_ins={TEMPLATE_HASH: revision},
            keeps_size=self.spec.replicas is None,
        )


class Ordinals(schema.Fields, frozen=True):
    """The number of a StatefulSet's first pod."""

    start: Count | None = None


class StatefulSetSpec(ReplicaSetSpec, frozen=True):
    """Replicas that are numbered, and have volume claims of their own."""

    ordinals: Ordinals | None = None
    volume_claim_templates: tuple[schema.VolumeClaimTemplate, ...] | None = None


class StatefulSet(Workload, frozen=True, kw_only=True):
    """Numbered pods with lasting names and volumes."""

    spec: StatefulSetSpec

    def roles(self, nodes: Sequence[Node]) -> Iterator[Role]:
        spec = self.spec
        start = spec.ordinals.start or 0 if spec.ordinals else 0
        yield Role(
            with_member_volumes(spec.template, spec.volume_claim_templates),
            or_one(spec.replicas),
            numbered(self.name, range(start, 2**32), _POD_INDEX, name_label=_POD_NAME),
            fixed=True,
            stand_ins={_REVISION: template_hash(spec.template)},
            keeps_size=spec.replicas is None,
            first_index=start,
        )


class DaemonSetSpec(schema.Fields, frozen=True):
    """The pod that each suitable node runs."""

    template: schema.PodTemplate


class DaemonSet(Workload, frozen=True, kw_only=True):
    """One pod on each suitable node."""

    spec: DaemonSetSpec

    def roles(self, nodes: Sequence[Node]) -> Iterator[Role]:
        """A pod stays on a node that has since gained a NoSchedule taint, but no new one comes."""
        spec = self.spec.template.spec
        written = (*(spec.tolerations or ()), *_daemon_tolerations(bool(spec.host_network)))
        affinity = spec.affinity or schema.Affinity()
        wanted = placement.node_affinity(spec.node_selector, affinity.node_affinity)
        tolerations = placement.tolerations(written)
        slots = [
            Slot(f"{self.name}-{node.name}", identity=node.name, node=node.name, vacant=not taints)
            for node in nodes
            if (spec.node_name or node.name) == node.name
            and (wanted is None or wanted.matches(node))
            if "NoExecute" not in (taints := _untolerated(tolerations, node))
        ]
        # The pin to one node takes the place of the required terms.
        unpinned = replace(affinity.node_affinity or schema.NodeAffinity(), required=None)
        affinity = replace(affinity, node_affinity=unpinned)
        yield Role(
            with_spec(self.spec.template, tolerations=written, affinity=affinity),
            len(slots),
            slots,
            fixed=True,
            identify=_daemon_node,
            stand_ins={
                _REVISION: template_hash(self.spec.template),
                "pod-template-generation": "1",
            },
        )


def _daemon_tolerations(host_network: bool) -> Iterator[schema.Toleration]:
    for key in NOT_READY_TAINTS:
        yield schema.Toleration(key, "Exists", effect="NoExecute")
    for condition in _DAEMON_TAINTS + (("network-unavailable",) if host_network else ()):
        yield schema.Toleration(f"node.kubernetes.io/{condition}", "Exists", effect="NoSchedule")


def _untolerated(tolerations: Sequence[Toleration], node: Node) -> set[str]:
    """The effects of the taints that keep a new pod off the node."""
    return {
        taint.effect
        for taint in node.taints
        if taint.effect != "PreferNoSchedule" and not any(t.tolerates(taint) for t in tolerations)
    }


def _daemon_node(pod: schema.Pod) -> str | None:
    if pod.spec.node_name:
        return pod.spec.node_name
    affinity = pod.spec.affinity.node_affinity if pod.spec.affinity else None
    terms = affinity.required.node_selector_terms if affinity and affinity.required else None
    pins = (field.values for term in terms or () for field in term.match_fields or ())
    return next((names[0] for names in pins if names), None)


class SubGroupPolicy(schema.Fields, frozen=True):
    """How a group is divided, and whether its leader is in the first part."""

    sub_group_size: Count | None = None
    sub_group_policy_type: str | None = None


class LeaderWorkerTemplate(schema.Fields, frozen=True):
    """One group: a leader and its workers."""

    worker_template: schema.PodTemplate
    leader_template: schema.PodTemplate | None = None
    size: Count | None = None
    volume_claim_templates: tuple[schema.VolumeClaimTemplate, ...] | None = None
    sub_group_policy: SubGroupPolicy | None = None

    @property
    def annotations(self) -> dict[str, str]:
        """Those by which its controller tells each pod of the group."""
        told = {lws.SIZE: str(self.size or 1)}
        if (policy := self.sub_group_policy) and policy.sub_group_size:
            told[lws.SUBGROUP_SIZE] = str(policy.sub_group_size)
            told[lws.POLICY] = policy.sub_group_policy_type or "LeaderWorker"
        return told


class LeaderWorkerSetSpec(schema.Fields, frozen=True):
    """A group, and how many copies of it should run."""

    leader_worker_template: LeaderWorkerTemplate
    replicas: Count | None = None
    startup_policy: str | None = None


class LeaderWorkerSet(Workload, frozen=True, kw_only=True):
    """Groups of a leader and workers, as for serving a model on several nodes."""

    spec: LeaderWorkerSetSpec

    def stated_size(self) -> int:
        size = self.spec.leader_worker_template.size or 1
        return within_limit(or_one(self.spec.replicas) * size)

    def roles(self, nodes: Sequence[Node]) -> Iterator[Role]:
        group, groups = self.spec.leader_worker_template, or_one(self.spec.replicas)
        size, told, obstacles = group.size or 1, group.annotations, tuple(self._faults())
        revision = {f"{lws.PREFIX}template-revision-hash": template_hash(group.worker_template)}
        leader, worker = map(
            self._template, (group.leader_template or group.worker_template, group.worker_template)
        )
        is_exclusive = not {exclusive.GROUP, exclusive.SUBGROUP}.isdisjoint(
            self.metadata.annotations or ()
        )
        is_apart = group.leader_template is not None
        for index in range(groups):
            name, marks = f"{self.name}-{index}", {lws.GROUP_INDEX: str(index)}
            key = lws.key_of(self.namespace, name)
            first = numbered(self.name, [index], _POD_INDEX, name_label=_POD_NAME)
            others = numbered(name, range(1, size), _POD_INDEX, WORKER_INDEX, name_label=_POD_NAME)
            for task, template, start, count, slots, own_marks in (
                ("leader", leader, 0, 1, first, {WORKER_INDEX: "0"}),
                ("worker", worker, 1, size - 1, others, {}),
            ):
                yield Role(
                    template,
                    count,
                    _in_subgroups(slots, name, start, told) if group.sub_group_policy else slots,
                    fixed=True,
                    marks=marks | own_marks,
                    labels={LEADER_WORKER_SET_NAME: self.name},
                    stand_ins=revision | {lws.GROUP_KEY: key},
                    task=task * is_apart,
                    part=f"-{index}",
                    exclusive=name * is_exclusive,
                    first_index=start * is_apart,
                    obstacles=obstacles,
                )

    def gang(self) -> Gang | None:
        """Volcano's. The operator's configuration asks for them, and a manifest only hints."""
        group = self.spec.leader_worker_template
        queue = (self.metadata.annotations or {}).get("scheduling.volcano.sh/queue-name")
        if not queue and group.worker_template.spec.scheduler_name != "volcano":
            return None
        minimum = 1 if self.spec.startup_policy == "LeaderReady" else group.size or 1
        name = Convention.VOLCANO.gang(self.name)
        return Gang(self.namespace, name, minimum, queue=volcano_queue(queue))

    def _template(self, written: schema.PodTemplate) -> schema.PodTemplate:
        """KAI takes the segments of the leader, too, from the workers' template."""
        group = self.spec.leader_worker_template
        template = with_member_volumes(written, group.volume_claim_templates)
        template = inheriting(template, kai.SEGMENT_ANNOTATIONS, group.worker_template.metadata)
        passed_down = exclusive.GROUP, exclusive.SUBGROUP, kai.SEGMENT_SIZE
        return annotated(inheriting(template, passed_down, self.metadata), group.annotations)

    def _faults(self) -> Iterator[Refusal]:
        group = self.spec.leader_worker_template
        size, each = group.size or 1, (group.sub_group_policy or SubGroupPolicy()).sub_group_size
        if each and (each > size or size % each > 1):
            cause = f"subgroups of {each:,} divide neither its {size:,} pods nor its workers"
            yield constraints.invalid(f"LeaderWorkerSet would refuse it: {cause}")
        if not each and exclusive.SUBGROUP in (self.metadata.annotations or ()):
            cause = f"{exclusive.SUBGROUP} needs a subGroupSize"
            yield constraints.invalid(f"LeaderWorkerSet would refuse it: {cause}")


def _in_subgroups(
    slots: Iterable[Slot], leader: str, start: int, annotations: Mapping[str, str]
) -> Iterator[Slot]:
    for worker, slot in enumerate(slots, start):
        added = lws.subgroup_labels(leader, worker, annotations)
        yield slot._replace(labels={**slot.labels, **added})


class ScaleTarget(schema.Named, frozen=True):
    """The workload that an autoscaler resizes."""

    kind: str | None = None


class AutoscalerSpec(schema.Fields, frozen=True):
    """An autoscaler's target, and its least number of replicas."""

    scale_target_ref: ScaleTarget = ScaleTarget()
    min_replicas: Annotated[int, msgspec.Meta(ge=0, le=MAX_REPLICAS)] | None = None


class Autoscaler(schema.Object, frozen=True):
    """A HorizontalPodAutoscaler."""

    spec: AutoscalerSpec = AutoscalerSpec()
