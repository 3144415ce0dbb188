"""KubeRay's clusters, whether they stand alone or serve a RayJob or a RayService."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence

from berth.formats.gangs.conventions import Convention, volcano_queue
from berth.formats.kubernetes import schema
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
from berth.model.gangs import Gang
from berth.model.node import Node

_GANG_SCHEDULING = "ray.io/gang-scheduling-enabled"
_AUTOSCALER = schema.Requirements(
    {"cpu": "500m", "memory": "512Mi"}, {"cpu": "500m", "memory": "512Mi"}
)
_SUBMITTER = schema.Requirements({"cpu": "500m", "memory": "200Mi"}, {"cpu": "1", "memory": "1Gi"})
_DEFAULT_SUBMITTER = schema.PodTemplate(
    spec=schema.PodSpec((schema.Container("ray-job-submitter", resources=_SUBMITTER),))
)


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


class FaultTolerance(schema.Fields, frozen=True):
    """Where the head keeps its state."""

    backend: str | None = None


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

    @property
    def additions(self) -> Iterator[str]:
        """What KubeRay adds to its pods, and Berth does not."""
        if self.history_server_options and self.history_server_options.collector_options:
            yield "the sidecar of Ray's history server"
        if self.gcs_fault_tolerance_options == FaultTolerance("rocksdb"):
            yield "the volume of Ray's embedded store"


def _head(cluster: RayClusterSpec) -> schema.PodTemplate:
    head = cluster.head_group_spec.template
    if not cluster.enable_in_tree_autoscaling:
        return head
    resources = cluster.autoscaler_options.resources if cluster.autoscaler_options else None
    autoscaler = schema.Container("autoscaler", resources=resources or _AUTOSCALER)
    return with_spec(head, containers=(*(head.spec.containers or ()), autoscaler))


def _cluster_roles(owner: Workload, cluster: RayClusterSpec) -> Iterator[tuple[Role, int]]:
    """Each with the fewest pods that it can run with."""
    groups = [("head", "headgroup", f"{owner.name}-head", _head(cluster), 1, 1)]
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
        yield role, least


def _submitted(owner: Workload, roles: Iterable[tuple[Role, int]]) -> Iterator[Role]:
    """An operator's flag chooses the convention. An application ID shows that it is YuniKorn's."""
    own, roles = schema.strings(owner.metadata.labels), list(roles)
    copied = {"applicationId": own.get(APPLICATION), "queue": own.get(QUEUE)}
    labels, groups = {key: value for key, value in copied.items() if value}, ""
    if _GANG_SCHEDULING in own and APPLICATION in own:
        groups = (owner.metadata.annotations or {}).get(TASK_GROUPS) or write_task_groups(
            task_group(role.task, least, role.template) for role, least in roles
        )
    for role, _ in roles:
        notes = {TASK_GROUPS: groups, TASK_GROUP_NAME: role.task}
        template = annotated(role.template, notes) if groups else role.template
        yield dataclasses.replace(role, template=template, labels={**role.labels, **labels})


def _pod_group(owner: Workload, cluster: RayClusterSpec | None) -> Gang | None:
    """Volcano's, which leaves out a RayJob's submitter: that comes once the cluster runs."""
    own = schema.strings(owner.metadata.labels)
    if cluster is None or _GANG_SCHEDULING not in own or APPLICATION in own:
        return None
    sizes = _cluster_roles(owner, cluster)
    minimum = sum(n if cluster.enable_in_tree_autoscaling else role.count for role, n in sizes)
    name, queue = Convention.VOLCANO.gang(f"ray-{owner.name}-pg"), own.get("volcano.sh/queue-name")
    return Gang(
        owner.namespace,
        name,
        minimum,
        queue=volcano_queue(queue),
        priority_class=own.get("ray.io/priority-class-name", ""),
    )


class RayCluster(Suspendable, frozen=True, kw_only=True):
    """A head pod and its workers."""

    spec: RayClusterSpec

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
        sidecar = self.spec.submission_mode == "SidecarMode"
        return self.spec.unmodelled + (("a RayJob's submitter as a sidecar",) if sidecar else ())

    def roles(self, nodes: Sequence[Node]) -> Iterator[Role]:
        return _submitted(self, self._roles())

    def gang(self) -> Gang | None:
        return _pod_group(self, self.spec.ray_cluster_spec)

    def _roles(self) -> Iterator[tuple[Role, int]]:
        if self.spec.ray_cluster_spec:
            yield from _cluster_roles(self, self.spec.ray_cluster_spec)
        if self.spec.submission_mode in (None, "K8sJobMode"):
            job = JobSpec(self.spec.submitter_pod_template or _DEFAULT_SUBMITTER)
            submitter = job_role(self.metadata.namespace, self.name, job)
            marks = {"job-name": self.name}
            yield dataclasses.replace(submitter, marks=marks, task="submittergroup"), 1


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
