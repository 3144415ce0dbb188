"""KubeRay's clusters, whether they stand alone or serve a RayJob or a RayService."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from berth.formats.dialects.naming import KAI_QUEUE, KAI_SCHEDULER
from berth.formats.gangs.conventions import Convention, volcano_queue
from berth.formats.kubernetes import schema
from berth.formats.objects.pod_groups import task_roles
from berth.formats.topology import volcano
from berth.formats.workloads.batch import JobSpec, job_role
from berth.formats.workloads.roles import (
    Count,
    Role,
    Suspendable,
    SuspendableSpec,
    Workload,
    annotated,
    generated,
    other_controller,
    task_group,
    with_spec,
)
from berth.formats.yunikorn.submissions import APPLICATION, QUEUE
from berth.formats.yunikorn.task_groups import TASK_GROUP_NAME, TASK_GROUPS, write_task_groups
from berth.model import go_text
from berth.model.gangs import Gang
from berth.model.node import Node

_GANG_SCHEDULING = "ray.io/gang-scheduling-enabled"
_AUTOSCALER = schema.Requirements(
    {"cpu": "500m", "memory": "512Mi"}, {"cpu": "500m", "memory": "512Mi"}
)
_SUBMITTER = schema.Requirements({"cpu": "500m", "memory": "200Mi"}, {"cpu": "1", "memory": "1Gi"})
_SUBMITTER_CONTAINER = schema.Container("ray-job-submitter", resources=_SUBMITTER)
_DEFAULT_SUBMITTER = schema.PodTemplate(spec=schema.PodSpec((_SUBMITTER_CONTAINER,)))
_WAITING = schema.Container(
    "wait-gcs-ready", resources=schema.Requirements(limits={"cpu": "200m", "memory": "256Mi"})
)
_VOLCANO_QUEUE = "volcano.sh/queue-name"
_VOLCANO_MODE = "volcano.sh/network-topology-mode"
_VOLCANO_TIER = "volcano.sh/network-topology-highest-tier-allowed"


class HeadGroup(schema.Fields, frozen=True):
    """The head pod of a Ray cluster."""

    template: schema.PodTemplate
    labels: schema.StringMap | None = None


class WorkerGroup(schema.Fields, frozen=True):
    """Equal workers, with one or more hosts for each replica."""

    group_name: str
    template: schema.PodTemplate
    replicas: Count | None = None
    min_replicas: Count | None = None
    max_replicas: Count | None = None
    num_of_hosts: Count | None = None
    suspend: bool | None = None
    labels: schema.StringMap | None = None

    @property
    def pods(self) -> int:
        replicas = max(self.replicas or 0, self.min_replicas or 0)
        if self.max_replicas is not None:
            replicas = min(replicas, self.max_replicas)
        return 0 if self.suspend else replicas * (self.num_of_hosts or 1)

    @property
    def least(self) -> int:
        return (self.min_replicas or 0) * (self.num_of_hosts or 1)


class AutoscalerOptions(schema.Fields, frozen=True):
    """The resources of the head's autoscaler sidecar."""

    resources: schema.Requirements | None = None


class HistoryServer(schema.Fields, frozen=True):
    """The options of the collector sidecar that each pod gets."""

    collector_options: schema.Fields | None = None


class StandbyHead(schema.Fields, frozen=True):
    """Whether there is a second head."""

    enabled: bool | None = None


class FaultTolerance(schema.Fields, frozen=True):
    """Where the head keeps its state."""

    backend: str | None = None
    active_passive_head_options: StandbyHead = StandbyHead()


class ManagedSpec(SuspendableSpec, frozen=True, kw_only=True):
    """The base of specs that another controller may be told to manage."""

    managed_by: str | None = None

    @property
    def unmodelled(self) -> tuple[str, ...]:
        return other_controller(self.managed_by, "ray.io/kuberay-operator")


class RayClusterSpec(ManagedSpec, frozen=True):
    """A head, its worker groups, and the sidecars that KubeRay adds."""

    head_group_spec: HeadGroup
    worker_group_specs: tuple[WorkerGroup, ...] | None = None
    enable_in_tree_autoscaling: bool | None = None
    autoscaler_options: AutoscalerOptions | None = None
    history_server_options: HistoryServer | None = None
    gcs_fault_tolerance_options: FaultTolerance | None = None
    idle_suspend: bool | None = None

    @property
    def additions(self) -> Iterator[str]:
        """What KubeRay adds to its pods, and Berth does not."""
        if self.history_server_options and self.history_server_options.collector_options:
            yield "the sidecar of Ray's history server"
        tolerance = self.gcs_fault_tolerance_options or FaultTolerance()
        if tolerance.backend == "rocksdb":
            yield "the volume of Ray's embedded store"
        if tolerance.active_passive_head_options.enabled:
            yield "Ray's standby head"


def _with_sidecar(template: schema.PodTemplate, sidecar: schema.Container) -> schema.PodTemplate:
    return with_spec(template, containers=(*(template.spec.containers or ()), sidecar))


def _as_made(cluster: RayClusterSpec, role: Role) -> schema.PodTemplate:
    """With the containers that KubeRay adds, and that its task groups leave out."""
    template = role.template
    if role.task != "headgroup":
        return with_spec(
            template, init_containers=(*(template.spec.init_containers or ()), _WAITING)
        )
    if not cluster.enable_in_tree_autoscaling:
        return template
    resources = cluster.autoscaler_options.resources if cluster.autoscaler_options else None
    return _with_sidecar(
        template, schema.Container("autoscaler", resources=resources or _AUTOSCALER)
    )


class _Group(NamedTuple):
    role: Role
    least: int
    """The fewest pods that it can run with."""
    written: schema.PodTemplate


def _cluster_roles(owner: Workload, cluster: RayClusterSpec) -> Iterator[_Group]:
    groups = [("head", "headgroup", f"{owner.name}-head", cluster.head_group_spec.template, 1, 1)]
    labels = {"headgroup": cluster.head_group_spec.labels}
    hosts = {each.group_name: each.num_of_hosts for each in cluster.worker_group_specs or ()}
    for each in cluster.worker_group_specs or ():
        labels[each.group_name] = each.labels
        stem = f"{owner.name}-{each.group_name}-worker".lower()
        groups.append(("worker", each.group_name, stem, each.template, each.pods, each.least))
    for node_type, group, stem, template, count, least in groups:
        role = Role(
            template,
            count,
            generated(stem),
            marks={"ray.io/node-type": node_type, "ray.io/group": group},
            labels=schema.strings(labels[group]) | {"ray.io/is-ray-node": "yes"},
            stand_ins={"ray.io/cluster": owner.name},
            task=group,
            stride=hosts.get(group) or 1,
            unmodelled=(*cluster.unmodelled, *cluster.additions),
        )
        yield _Group(dataclasses.replace(role, template=_as_made(cluster, role)), least, template)


def _submitted(owner: Workload, roles: Iterable[_Group]) -> Iterator[Role]:
    """An operator's flag chooses the convention. Labels show that it is YuniKorn's, or KAI's."""
    own, roles = schema.strings(owner.metadata.labels), list(roles)
    copied = {"applicationId": own.get(APPLICATION), "queue": own.get(QUEUE)}
    copied[KAI_QUEUE] = None if APPLICATION in own else own.get(KAI_QUEUE)
    labels, groups = {key: value for key, value in copied.items() if value}, ""
    if _GANG_SCHEDULING in own and APPLICATION in own:
        groups = (owner.metadata.annotations or {}).get(TASK_GROUPS) or write_task_groups(
            task_group(role.task, least, written) for role, least, written in roles
        )
    for role, _, _ in roles:
        notes = {TASK_GROUPS: groups, TASK_GROUP_NAME: role.task}
        template = annotated(role.template, notes) if groups else role.template
        if KAI_QUEUE in labels and not template.spec.scheduler_name:
            template = with_spec(template, scheduler_name=KAI_SCHEDULER)
        yield dataclasses.replace(role, template=template, labels={**role.labels, **labels})


def _pod_group(owner: Workload, cluster: RayClusterSpec | None) -> Gang | None:
    """Volcano's, which leaves out a RayJob's submitter: that comes once the cluster runs."""
    own = schema.strings(owner.metadata.labels)
    # Under Volcano every cluster gets one, so any sign of that scheduler will do.
    signs = own.keys() & {_GANG_SCHEDULING, _VOLCANO_QUEUE, _VOLCANO_MODE}
    is_volcanos = signs or own.get("ray.io/scheduler-name") == "volcano"
    if cluster is None or not is_volcanos or APPLICATION in own or KAI_QUEUE in own:
        return None
    tier = None
    with suppress(ValueError):
        tier = go_text.integer(own.get(_VOLCANO_TIER, ""))
    topology = volcano.NetworkTopology(own[_VOLCANO_MODE], tier) if _VOLCANO_MODE in own else None
    scales = cluster.enable_in_tree_autoscaling
    minimums = Counter[str]()
    for role, least, _ in _cluster_roles(owner, cluster):
        minimums[role.task] += min(least, role.count) if scales else role.count
    name, queue = Convention.VOLCANO.gang(f"ray-{owner.name}-pg"), own.get(_VOLCANO_QUEUE)
    return Gang(
        owner.namespace,
        name,
        minimums.total(),
        task_roles(minimums, minimums.total()),
        survives_short_role=True,
        queue=volcano_queue(queue),
        priority_class=own.get("ray.io/priority-class-name", ""),
        topology=volcano.constraints(topology),
    )


class RayCluster(Suspendable, frozen=True, kw_only=True):
    """A head pod and its workers."""

    spec: RayClusterSpec

    @property
    def suspended(self) -> bool:
        return bool(self.spec.suspend or self.spec.idle_suspend)

    def roles(self, nodes: Sequence[Node]) -> Iterator[Role]:
        return _submitted(self, _cluster_roles(self, self.spec))

    def gang(self) -> Gang | None:
        return _pod_group(self, self.spec)


class RayJobSpec(ManagedSpec, frozen=True):
    """A cluster, and how the job is submitted to it."""

    ray_cluster_spec: RayClusterSpec | None = None
    submission_mode: str | None = None
    submitter_pod_template: schema.PodTemplate | None = None


class RayJobStatus(schema.Fields, frozen=True):
    """Whether a RayJob has ended."""

    job_deployment_status: str | None = None


class RayJob(Suspendable, frozen=True, kw_only=True):
    """A Ray cluster for one job, and perhaps a submitter pod."""

    spec: RayJobSpec
    status: RayJobStatus | None = None

    @property
    def finished(self) -> bool:
        status = self.status.job_deployment_status if self.status else None
        return status in ("Complete", "Failed", "ValidationFailed")

    @property
    def unmodelled(self) -> tuple[str, ...]:
        return self.spec.unmodelled

    def roles(self, nodes: Sequence[Node]) -> Iterator[Role]:
        return _submitted(self, self._roles())

    def gang(self) -> Gang | None:
        return _pod_group(self, self.spec.ray_cluster_spec)

    def _roles(self) -> Iterator[_Group]:
        cluster, mode = self.spec.ray_cluster_spec, self.spec.submission_mode or "K8sJobMode"
        for group in _cluster_roles(self, cluster) if cluster else ():
            if mode == "SidecarMode" and group.role.task == "headgroup":
                head = _with_sidecar(group.role.template, _SUBMITTER_CONTAINER)
                group = group._replace(role=dataclasses.replace(group.role, template=head))
            yield group
        if mode != "K8sJobMode":
            return
        template = self.spec.submitter_pod_template or _DEFAULT_SUBMITTER
        job = JobSpec(template)
        submitter = job_role(self.metadata.namespace, self.name, job)
        marks = {"job-name": self.name}
        yield _Group(
            dataclasses.replace(submitter, marks=marks, task="submittergroup"), 1, template
        )


class RayServiceSpec(ManagedSpec, frozen=True):
    """The cluster behind a RayService."""

    ray_cluster_config: RayClusterSpec


class RayService(Suspendable, frozen=True, kw_only=True):
    """A Ray cluster that serves until it is deleted."""

    spec: RayServiceSpec

    @property
    def unmodelled(self) -> tuple[str, ...]:
        return self.spec.unmodelled

    def roles(self, nodes: Sequence[Node]) -> Iterator[Role]:
        return _submitted(self, _cluster_roles(self, self.spec.ray_cluster_config))

    def gang(self) -> Gang | None:
        return _pod_group(self, self.spec.ray_cluster_config)
