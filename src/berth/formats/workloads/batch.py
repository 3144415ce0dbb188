"""Workloads that run to an end: Job, CronJob and JobSet."""

import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol

from msgspec.structs import replace

from berth.formats.gangs.conventions import Convention
from berth.formats.kubernetes import schema
from berth.formats.kubernetes.names import derived_uid, digest
from berth.formats.kubernetes.pods.owners import JOBSET_NAME
from berth.formats.kubernetes.pods.time_limits import Deadline
from berth.formats.objects import unmodelled
from berth.formats.objects.pod_groups import (
    Constraints,
    DisruptionMode,
    PodGroupSpec,
    Policy,
    with_topology,
)
from berth.formats.topology import constraints, exclusive
from berth.formats.topology.ranks import COMPLETION_INDEX, JOB_INDEX
from berth.formats.workloads.roles import (
    Count,
    Finite,
    Role,
    Slot,
    Status,
    Suspendable,
    SuspendableSpec,
    generated,
    inheriting,
    or_one,
    other_controller,
    within_limit,
)
from berth.model.gangs import Gang
from berth.model.node import Node

JOB_NAME = "batch.kubernetes.io/job-name"
_JOBSET = "jobset.sigs.k8s.io/"
_BACKOFF_LIMIT = 6
_INTERVAL = re.compile(r"([0-9]{1,10})(?:-([0-9]{1,10}))?")


class _Condition(schema.Fields, frozen=True):
    type: str | None = None
    status: str | None = None


class _FailureRule(schema.Fields, frozen=True):
    action: str | None = None
    on_pod_conditions: tuple[_Condition, ...] | None = None


class FailurePolicy(schema.Fields, frozen=True):
    """A Job's `podFailurePolicy`."""

    rules: tuple[_FailureRule, ...] | None = None


class Retrying(Protocol):
    """The fields of a Job's spec that say how many of its pods may fail."""

    @property
    def parallelism(self) -> int | None: ...
    @property
    def backoff_limit(self) -> int | None: ...
    @property
    def backoff_limit_per_index(self) -> int | None: ...
    @property
    def pod_failure_policy(self) -> FailurePolicy | None: ...


class JobSpec(SuspendableSpec, frozen=True):
    """A Job's template, and how many pods run at once and in all."""

    template: schema.PodTemplate
    parallelism: Count | None = None
    completions: Count | None = None
    completion_mode: str | None = None
    active_deadline_seconds: int | None = None
    backoff_limit: int | None = None
    backoff_limit_per_index: int | None = None
    pod_failure_policy: FailurePolicy | None = None
    managed_by: str | None = None
    scheduling: PodGroupSpec | None = None

    @property
    def unmodelled(self) -> tuple[str, ...]:
        policy = self.scheduling.scheduling_policy if self.scheduling else None
        is_basic = self.scheduling in (None, PodGroupSpec(scheduling_policy=policy))
        grouped = () if is_basic and not (policy and policy.gang) else ("a Job's spec.scheduling",)
        return grouped + other_controller(self.managed_by, "kubernetes.io/job-controller")


class JobStatus(Status, frozen=True):
    """When a Job started, and which of its pods have ended."""

    start_time: schema.Time | None = None
    succeeded: Count | None = None
    failed: Count | None = None
    completed_indexes: str | None = None
    failed_indexes: str | None = None


_NOT_STARTED = JobStatus()


def survives_eviction(spec: Retrying, status: JobStatus) -> bool:
    """An evicted pod has failed, unless the first rule says otherwise. Any other might end it."""
    if rules := spec.pod_failure_policy and spec.pod_failure_policy.rules:
        conditions = ((it.type, it.status or "True") for it in rules[0].on_pod_conditions or ())
        return rules[0].action == "Ignore" and ("DisruptionTarget", "True") in conditions
    limit = _BACKOFF_LIMIT if spec.backoff_limit is None else spec.backoff_limit
    failures = (status.failed or 0) + or_one(spec.parallelism)
    return spec.backoff_limit_per_index is None and failures <= limit


def job_role(
    namespace: str | None,
    name: str,
    spec: JobSpec,
    status: JobStatus = _NOT_STARTED,
    default_mode: str = "NonIndexed",
) -> Role:
    """The pods that a Job runs at once."""
    count, succeeded = or_one(spec.parallelism), status.succeeded or 0
    completions = 1 if spec.completions is None and spec.parallelism is None else spec.completions
    if completions is not None:
        count = max(min(count, completions - succeeded), 0)
    elif succeeded:
        count = 0  # Such a Job drains a work queue, and one success means that it is empty.
    uid = derived_uid("Job", namespace or "", name)
    role = Role(
        spec.template,
        count,
        generated(name),
        stand_ins={
            JOB_NAME: name,
            "job-name": name,
            "batch.kubernetes.io/controller-uid": uid,
            "controller-uid": uid,
        },
        completions=completions,
        unmodelled=spec.unmodelled,
    )
    if (spec.completion_mode or default_mode) != "Indexed":
        return role
    slots = (
        Slot(f"{name}-{index}", {COMPLETION_INDEX: index}, identity=index)
        for index in map(str, _open_indices(completions or count, status))
    )
    return dataclasses.replace(role, slots=slots, identify=_completion_index)


def _open_indices(completions: int, status: JobStatus) -> Iterator[int]:
    done = _INTERVAL.findall(f"{status.completed_indexes},{status.failed_indexes}")
    start = 0
    for first, last in sorted((int(first), int(last or first)) for first, last in done):
        yield from range(start, min(first, completions))
        start = max(start, last + 1)
    yield from range(start, completions)


def _completion_index(pod: schema.Pod) -> str | None:
    marks = (pod.metadata.annotations or {}) | (pod.metadata.labels or {})
    return marks.get(COMPLETION_INDEX)


class Job(Finite, frozen=True, kw_only=True):
    """Pods that run until enough have succeeded."""

    spec: JobSpec
    status: JobStatus | None = None

    def roles(self, nodes: Sequence[Node]) -> Iterator[Role]:
        yield job_role(self.metadata.namespace, self.name, self.spec, self.status or _NOT_STARTED)

    def deadline(self, labels: Mapping[str, str]) -> Deadline | None:
        since = (self.status or _NOT_STARTED).start_time
        return Deadline.of(self.spec.active_deadline_seconds, since)

    def survives_eviction(self) -> bool | None:
        return survives_eviction(self.spec, self.status or _NOT_STARTED)


class JobTemplate(schema.Fields, frozen=True):
    """The Job that a CronJob or a JobSet makes."""

    spec: JobSpec
    metadata: schema.Metadata | None = None

    def role(self, namespace: str | None, name: str, default_mode: str = "NonIndexed") -> Role:
        role = job_role(namespace, name, self.spec, default_mode=default_mode)
        own = unmodelled.of_workload(self.metadata) if self.metadata else ()
        topology = constraints.of_job(self.metadata, name)
        return dataclasses.replace(role, unmodelled=role.unmodelled + own, topology=topology)


class CronJobSpec(SuspendableSpec, frozen=True):
    """The Job that each run of a CronJob makes."""

    job_template: JobTemplate


class CronJob(Suspendable, frozen=True, kw_only=True):
    """A Job on a schedule. A plan has one run of it."""

    spec: CronJobSpec

    @property
    def labels(self) -> dict[str, str]:
        return schema.strings((self.spec.job_template.metadata or schema.NO_METADATA).labels)

    def roles(self, nodes: Sequence[Node]) -> Iterator[Role]:
        """One run, toward which the successes of earlier runs do not count."""
        run = self.spec.job_template.role(self.metadata.namespace, f"{self.name}-run")
        yield dataclasses.replace(run, completions=None)

    def deadline(self, labels: Mapping[str, str]) -> Deadline | None:
        return Deadline.of(self.spec.job_template.spec.active_deadline_seconds)


class ReplicatedJob(schema.Fields, frozen=True):
    """A JobSet's Job template, and its number of copies."""

    name: str
    template: JobTemplate
    replicas: Count | None = None

    @property
    def size(self) -> int:
        """Toward the limit, a Job counts even if it runs no pod."""
        return or_one(self.replicas) * max(job_role(None, self.name, self.template.spec).count, 1)


class GroupScheduling(schema.Fields, frozen=True):
    """What a JobSet or a training runtime asks of Kubernetes' own PodGroups."""

    scheduling_policy: Policy | None = None
    scheduling_constraints: Constraints | None = None
    disruption_mode: DisruptionMode | None = None
    replicated_jobs: tuple[schema.Fields, ...] | None = None

    @property
    def unmodelled(self) -> tuple[str, ...]:
        return ("scheduling rules for single replicated jobs",) if self.replicated_jobs else ()

    def gang(self, namespace: str, name: str) -> Gang | None:
        """One for all the pods, unless the policy is `basic`."""
        if self.scheduling_policy and self.scheduling_policy.gang is None:
            return None
        spec = PodGroupSpec(
            scheduling_constraints=self.scheduling_constraints, disruption_mode=self.disruption_mode
        )
        gang = Gang(namespace, Convention.KUBERNETES.gang(name), 0, disruption=spec.disruption)
        return with_topology(gang, spec)


class JobSetSpec(SuspendableSpec, frozen=True):
    """The Jobs of a JobSet."""

    replicated_jobs: tuple[ReplicatedJob, ...] | None = None
    managed_by: str | None = None
    volume_claim_policies: tuple[schema.Fields, ...] | None = None
    scheduling: GroupScheduling | None = None
    active_deadline_seconds: int | None = None


class JobSet(Finite, frozen=True, kw_only=True):
    """Jobs that run as one workload."""

    spec: JobSetSpec

    @property
    def unmodelled(self) -> tuple[str, ...]:
        claims = ("a JobSet's volumeClaimPolicies",) if self.spec.volume_claim_policies else ()
        grouped = self.spec.scheduling.unmodelled if self.spec.scheduling else ()
        managed = other_controller(self.spec.managed_by, f"{_JOBSET}jobset-controller")
        return claims + grouped + managed

    def gang(self) -> Gang | None:
        return (
            self.spec.scheduling.gang(self.namespace, self.name) if self.spec.scheduling else None
        )

    def deadline(self, labels: Mapping[str, str]) -> Deadline | None:
        name = labels.get(f"{_JOBSET}replicatedjob-name")
        jobs = (it.template.spec for it in self.spec.replicated_jobs or () if it.name == name)
        seconds = self.spec.active_deadline_seconds, *(it.active_deadline_seconds for it in jobs)
        stated = map(Deadline.of, seconds)
        return min(filter(None, stated), key=lambda each: each.seconds, default=None)

    def _exclusive(self, role: Role, job: str, owners: Sequence[schema.Metadata | None]) -> Role:
        asking = [it for it in owners if it and exclusive.JOBSET in (it.annotations or ())]
        if not asking:
            return role
        if any(exclusive.BY_NODE_SELECTOR in (it.annotations or ()) for it in asking):
            spec = exclusive.by_node_selector(role.template.spec, self.namespace, job)
            return dataclasses.replace(role, template=replace(role.template, spec=spec))
        template = inheriting(role.template, [exclusive.JOBSET], *asking)
        return dataclasses.replace(role, template=template, exclusive=job)

    def stated_size(self) -> int:
        return within_limit(sum(each.size for each in self.spec.replicated_jobs or ()))

    def roles(self, nodes: Sequence[Node]) -> Iterator[Role]:
        namespace, replicated = self.metadata.namespace, self.spec.replicated_jobs or ()
        total = sum(or_one(each.replicas) for each in replicated)
        jobs = ((each, index) for each in replicated for index in range(or_one(each.replicas)))
        for global_index, (job, index) in enumerate(jobs):
            name = f"{self.name}-{job.name}-{index}"
            role = job.template.role(namespace, name, default_mode="Indexed")
            owners = self.metadata, job.template.metadata
            yield dataclasses.replace(
                self._exclusive(role, name, owners),
                stride=role.count,
                marks={f"{_JOBSET}replicatedjob-name": job.name, JOB_INDEX: str(index)},
                labels={JOBSET_NAME: self.name},
                stand_ins={
                    **role.stand_ins,
                    exclusive.JOB_KEY: digest(f"{namespace}/{name}".encode(), 40),
                    f"{_JOBSET}job-global-index": str(global_index),
                    f"{_JOBSET}global-replicas": str(total),
                    f"{_JOBSET}replicatedjob-replicas": str(or_one(job.replicas)),
                    f"{_JOBSET}restart-attempt": "0",
                },
            )
