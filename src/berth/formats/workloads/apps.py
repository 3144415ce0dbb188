"""Workloads that keep pods running: those of the `apps` group, and LeaderWorkerSet."""

from collections.abc import Iterator, Sequence
from typing import Annotated

import msgspec
from msgspec.structs import replace

from berth.formats.kubernetes import schema
from berth.formats.kubernetes.admission.plugins import NOT_READY_TAINTS
from berth.formats.kubernetes.names import digest
from berth.formats.kubernetes.pods import placement
from berth.formats.kubernetes.pods.owners import LEADER_WORKER_SET_NAME, TEMPLATE_HASH
from berth.formats.objects.unmodelled import LWS_EXCLUSIVE, LWS_SUBGROUP_EXCLUSIVE
from berth.formats.workloads.roles import (
    MAX_REPLICAS,
    Count,
    Role,
    Slot,
    Workload,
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
from berth.model.node import Node

_REVISION = "controller-revision-hash"
_POD_INDEX = "apps.kubernetes.io/pod-index"
_POD_NAME = "statefulset.kubernetes.io/pod-name"
_LWS = "leaderworkerset.sigs.k8s.io/"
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


class LeaderWorkerTemplate(schema.Fields, frozen=True):
    """One group: a leader and its workers."""

    worker_template: schema.PodTemplate
    leader_template: schema.PodTemplate | None = None
    size: Count | None = None
    volume_claim_templates: tuple[schema.VolumeClaimTemplate, ...] | None = None


class LeaderWorkerSetSpec(schema.Fields, frozen=True):
    """A group, and how many copies of it should run."""

    leader_worker_template: LeaderWorkerTemplate
    replicas: Count | None = None


class LeaderWorkerSet(Workload, frozen=True, kw_only=True):
    """Groups of a leader and workers, as for serving a model on several nodes."""

    spec: LeaderWorkerSetSpec

    def stated_size(self) -> int:
        size = self.spec.leader_worker_template.size or 1
        return within_limit(or_one(self.spec.replicas) * size)

    def roles(self, nodes: Sequence[Node]) -> Iterator[Role]:
        group, groups = self.spec.leader_worker_template, or_one(self.spec.replicas)
        size, worker = group.size or 1, group.worker_template
        revision = {f"{_LWS}template-revision-hash": template_hash(worker)}
        leader_template, worker = (
            inheriting(
                with_member_volumes(each, group.volume_claim_templates),
                (LWS_EXCLUSIVE, LWS_SUBGROUP_EXCLUSIVE),
                self.metadata,
            )
            for each in (group.leader_template or worker, worker)
        )
        for index in range(groups):
            name, marks = f"{self.name}-{index}", {f"{_LWS}group-index": str(index)}
            key = digest(f"{self.metadata.namespace}/{name}".encode(), 40)
            leader = numbered(self.name, [index], _POD_INDEX, name_label=_POD_NAME)
            workers = numbered(
                name, range(1, size), _POD_INDEX, f"{_LWS}worker-index", name_label=_POD_NAME
            )
            for template, count, slots, own_marks in (
                (leader_template, 1, leader, {f"{_LWS}worker-index": "0"}),
                (worker, size - 1, workers, {}),
            ):
                yield Role(
                    template,
                    count,
                    slots,
                    fixed=True,
                    marks=marks | own_marks,
                    labels={LEADER_WORKER_SET_NAME: self.name},
                    stand_ins=revision | {f"{_LWS}group-key": key},
                    part=f"-{index}",
                )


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
