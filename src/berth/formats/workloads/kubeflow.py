"""Kubeflow's training jobs, which differ only in the field that holds their replica specs."""

import dataclasses
from collections.abc import Iterator, Sequence

from msgspec.structs import astuple

from berth.formats.gangs.conventions import Convention, volcano_queue
from berth.formats.kubernetes import schema
from berth.formats.workloads.batch import JobSpec, job_role
from berth.formats.workloads.roles import (
    Count,
    Role,
    Status,
    Workload,
    numbered,
    or_one,
    other_controller,
)
from berth.model.gangs import Gang
from berth.model.node import Node

_LABEL = "training.kubeflow.org/"
_LEADING_TYPES = ("master", "chief")


class ReplicaSpec(schema.Fields, frozen=True):
    """The pods of one role, such as the workers."""

    template: schema.PodTemplate
    replicas: Count | None = None


class SchedulingPolicy(schema.Fields, frozen=True):
    """What a training job passes on to its PodGroup."""

    min_available: Count | None = None
    queue: str | None = None
    priority_class: str | None = None


class RunPolicy(schema.Fields, frozen=True):
    """Whether a training job runs, who manages it, and how it is scheduled."""

    suspend: bool | None = None
    managed_by: str | None = None
    scheduling_policy: SchedulingPolicy | None = None


class TrainingJobSpec(schema.Fields, frozen=True):
    """The replica specs, under the field of whichever framework."""

    run_policy: RunPolicy | None = None
    jax_replica_specs: dict[str, ReplicaSpec] | None = None
    mpi_replica_specs: dict[str, ReplicaSpec] | None = None
    mx_replica_specs: dict[str, ReplicaSpec] | None = None
    paddle_replica_specs: dict[str, ReplicaSpec] | None = None
    pytorch_replica_specs: dict[str, ReplicaSpec] | None = None
    tf_replica_specs: dict[str, ReplicaSpec] | None = None
    xgb_replica_specs: dict[str, ReplicaSpec] | None = None


class TrainingJob(Workload, frozen=True, kw_only=True):
    """A PyTorchJob, TFJob, MPIJob or one of their like."""

    api_version: str
    spec: TrainingJobSpec
    status: Status | None = None

    @property
    def suspended(self) -> bool:
        return bool(self.spec.run_policy and self.spec.run_policy.suspend)

    @property
    def finished(self) -> bool:
        return self.status is not None and self.status.has_ended

    @property
    def unmodelled(self) -> tuple[str, ...]:
        own = "mpi-operator" if self._is_mpi_operators else "training-operator"
        return other_controller(
            (self.spec.run_policy or RunPolicy()).managed_by, f"kubeflow.org/{own}"
        )

    @property
    def _is_mpi_operators(self) -> bool:
        """Only MPIJob has a version 2, which belongs to an operator of its own."""
        return self.api_version.startswith("kubeflow.org/v2")

    def roles(self, nodes: Sequence[Node]) -> Iterator[Role]:
        for specs in astuple(self.spec):
            for type_, spec in specs.items() if isinstance(specs, dict) else ():
                yield self._role(type_.lower(), spec.template, spec.replicas)

    def gang(self) -> Gang | None:
        """An operator's flag chooses the kind of PodGroup, and only Volcano's has these fields."""
        policy = self.spec.run_policy.scheduling_policy if self.spec.run_policy else None
        if policy is None:
            return None
        name = (
            Convention.VOLCANO if policy.queue or policy.priority_class else Convention.COSCHEDULING
        ).gang(self.name)
        everyone = sum(role.count for role in self.roles(()))
        minimum = everyone if policy.min_available is None else policy.min_available
        return Gang(
            self.namespace,
            name,
            minimum or 1,
            queue=volcano_queue(policy.queue),
            priority_class=policy.priority_class or "",
        )

    def _role(self, type_: str, template: schema.PodTemplate, replicas: int | None) -> Role:
        stem, labels = f"{self.name}-{type_}", {f"{_LABEL}job-name": self.name}
        marks = {f"{_LABEL}{'job-role' if self._is_mpi_operators else 'replica-type'}": type_}
        if type_ == "launcher":
            launcher = job_role(self.metadata.namespace, stem, JobSpec(template))
            return dataclasses.replace(launcher, marks=marks, labels=labels)
        if type_ in _LEADING_TYPES:
            labels[f"{_LABEL}job-role"] = "master"
        count = replicas or 0 if self.spec.mpi_replica_specs else or_one(replicas)
        slots = numbered(stem, range(count), f"{_LABEL}replica-index")
        return Role(template, count, slots, fixed=True, marks=marks, labels=labels)
