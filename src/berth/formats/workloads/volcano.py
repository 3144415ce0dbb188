"""Volcano's Job: tasks of numbered pods, which form one gang."""

from collections.abc import Iterator, Sequence

from berth.formats.gangs.conventions import Convention, volcano_queue
from berth.formats.kubernetes import schema
from berth.formats.objects.members import VOLCANO_TASK
from berth.formats.objects.pod_groups import PodGroupSpec, task_roles, with_topology
from berth.formats.objects.unmodelled import NUMA_POLICY, is_protected, marks_of
from berth.formats.topology.constraints import invalid
from berth.formats.topology.volcano import PARTITION, NetworkTopology, SubGroupPolicy
from berth.formats.workloads.roles import (
    Count,
    Role,
    Slot,
    Workload,
    annotated,
    numbered,
    with_spec,
)
from berth.model.gangs import Gang
from berth.model.node import Node

_ENDINGS = ("Aborting", "Aborted", "Completing", "Completed", "Terminating", "Terminated", "Failed")


class VolcanoVolume(schema.Fields, frozen=True):
    """A volume claim that all the job's pods mount."""

    volume_claim_name: str | None = None
    volume_claim: schema.Fields | None = None


class PartitionPolicy(schema.Fields, frozen=True):
    """Divides a task's pods, by their indices, into equal subgroups."""

    total_partitions: Count | None = None
    partition_size: Count | None = None
    min_partitions: Count | None = None
    network_topology: NetworkTopology | None = None

    @property
    def least(self) -> int:
        return (self.min_partitions or 0) * (self.partition_size or 0)

    def of_task(self, task: str) -> SubGroupPolicy:
        """As the controller writes it in the PodGroup."""
        return SubGroupPolicy(
            task,
            schema.LabelSelector({VOLCANO_TASK: task}),
            (PARTITION,),
            self.partition_size,
            self.min_partitions,
            self.network_topology,
        )


class VolcanoTask(schema.Fields, frozen=True):
    """The pods of one role, and their minimum."""

    template: schema.PodTemplate
    name: str | None = None
    replicas: Count | None = None
    min_available: Count | None = None
    partition_policy: PartitionPolicy | None = None
    topology_policy: str | None = None

    @property
    def least(self) -> int:
        if self.min_available is not None:
            return self.min_available
        return (self.partition_policy and self.partition_policy.least) or self.replicas or 0

    def slots(self, stem: str) -> Iterator[Slot]:
        slots = numbered(stem, range(self.replicas or 0), "volcano.sh/task-index")
        if not (size := self.partition_policy and self.partition_policy.partition_size):
            return slots
        return (
            slot._replace(labels={**slot.labels, PARTITION: str(index // size)})
            for index, slot in enumerate(slots)
        )


class VolcanoJobSpec(schema.Fields, frozen=True):
    """A job's tasks, minimum, queue and topology."""

    tasks: tuple[VolcanoTask, ...] | None = None
    min_available: Count | None = None
    queue: str | None = None
    scheduler_name: str | None = None
    priority_class_name: str | None = None
    network_topology: NetworkTopology | None = None
    volumes: tuple[VolcanoVolume, ...] | None = None

    def faults(self) -> Iterator[str]:
        """What Volcano's webhook refuses, of topologies and partitions."""
        topologies = [self.network_topology]
        for task in self.tasks or ():
            if (policy := task.partition_policy) is None:
                continue
            topologies.append(policy.network_topology)
            pods = (policy.total_partitions or 0) * (policy.partition_size or 0)
            if not pods or pods != task.replicas:
                yield "a task's replicas must be its totalPartitions times its partitionSize"
            if policy.least and policy.least != task.least:
                yield "a task's minAvailable must be its minPartitions times its partitionSize"
        for each in filter(None, topologies):
            if each.highest_tier_allowed is not None and each.highest_tier_name:
                yield "highestTierAllowed and highestTierName exclude each other"


class VolcanoStatus(schema.Fields, frozen=True):
    """The status of a Volcano job."""

    state: schema.Phase | None = None


class VolcanoJob(Workload, frozen=True, kw_only=True):
    """A Job of `batch.volcano.sh`."""

    spec: VolcanoJobSpec
    status: VolcanoStatus | None = None

    @property
    def finished(self) -> bool:
        state = self.status.state if self.status else None
        return state is not None and state.phase in _ENDINGS

    @property
    def unmodelled(self) -> tuple[str, ...]:
        is_made = any(
            it.volume_claim and not it.volume_claim_name for it in self.spec.volumes or ()
        )
        return ("the volume claim that Volcano would make",) if is_made else ()

    def _tasks(self) -> dict[str, VolcanoTask]:
        tasks = enumerate(self.spec.tasks or ())
        return {task.name or f"default{position}": task for position, task in tasks}

    def gang(self) -> Gang:
        minimums = {name: task.least for name, task in self._tasks().items()}
        minimum = self.spec.min_available or sum(minimums.values()) or 1
        gang = Gang(
            self.namespace,
            Convention.VOLCANO.gang(self.name),
            minimum,
            task_roles(minimums, minimum),
            queue=volcano_queue(self.spec.queue),
            priority_class=self.spec.priority_class_name or "",
            protected=is_protected(marks_of(self.metadata)),
        )
        partitions = ((name, task.partition_policy) for name, task in self._tasks().items())
        group = PodGroupSpec(
            network_topology=self.spec.network_topology,
            sub_group_policy=tuple(each.of_task(name) for name, each in partitions if each),
        )
        return with_topology(gang, group)

    def roles(self, nodes: Sequence[Node]) -> Iterator[Role]:
        job = self.spec
        claims = filter(None, (each.volume_claim_name for each in job.volumes or ()))
        volumes = [
            schema.Volume(name=it, persistent_volume_claim=schema.ClaimSource(it)) for it in claims
        ]
        obstacles = tuple(invalid(f"Volcano would refuse it: {it}") for it in job.faults())[:1]
        for name, task in self._tasks().items():
            count = task.replicas or 0
            own = task.template.spec
            template = with_spec(
                task.template,
                scheduler_name=own.scheduler_name or job.scheduler_name or "volcano",
                priority_class_name=own.priority_class_name or job.priority_class_name,
                volumes=(*(own.volumes or ()), *volumes),
            )
            if task.topology_policy:
                template = annotated(template, {NUMA_POLICY: task.topology_policy})
            yield Role(
                template,
                count,
                task.slots(f"{self.name}-{name}"),
                fixed=True,
                marks={VOLCANO_TASK: name},
                task=name,
                obstacles=obstacles,
                labels={
                    "volcano.sh/job-name": self.name,
                    "volcano.sh/job-namespace": self.metadata.namespace or "",
                    "volcano.sh/queue-name": job.queue or "default",
                },
            )
