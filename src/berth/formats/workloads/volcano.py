"""Volcano's Job: tasks of numbered pods, which form one gang."""

from collections.abc import Iterator, Sequence

from berth.formats.gangs.conventions import Convention, volcano_queue
from berth.formats.kubernetes import schema
from berth.formats.objects.members import VOLCANO_TASK
from berth.formats.objects.pod_groups import NetworkTopology, is_hard, task_roles
from berth.formats.objects.unmodelled import NUMA_POLICY, is_protected, marks_of
from berth.formats.workloads.roles import Count, Role, Workload, annotated, numbered, with_spec
from berth.model.gangs import Gang
from berth.model.node import Node

_ENDINGS = ("Aborting", "Aborted", "Completing", "Completed", "Terminating", "Terminated", "Failed")


class VolcanoVolume(schema.Fields, frozen=True):
    """A volume claim that all the job's pods mount."""

    volume_claim_name: str | None = None
    volume_claim: schema.Fields | None = None


class VolcanoTask(schema.Fields, frozen=True):
    """The pods of one role, and their minimum."""

    template: schema.PodTemplate
    name: str | None = None
    replicas: Count | None = None
    min_available: Count | None = None
    partition_policy: schema.Fields | None = None
    """Each partition is a gang of its own. Only its presence is read."""
    topology_policy: str | None = None

    @property
    def least(self) -> int:
        return (self.replicas if self.min_available is None else self.min_available) or 0


class VolcanoJobSpec(schema.Fields, frozen=True):
    """A job's tasks, minimum, queue and topology."""

    tasks: tuple[VolcanoTask, ...] | None = None
    min_available: Count | None = None
    queue: str | None = None
    scheduler_name: str | None = None
    priority_class_name: str | None = None
    network_topology: NetworkTopology | None = None
    volumes: tuple[VolcanoVolume, ...] | None = None

    @property
    def unmodelled(self) -> Iterator[str]:
        """The fields that its controller would copy to the PodGroup."""
        if is_hard(self.network_topology):
            yield "networkTopology"
        if any(task.partition_policy for task in self.tasks or ()):
            yield "partitionPolicy"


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
        return Gang(
            self.namespace,
            Convention.VOLCANO.gang(self.name),
            minimum,
            task_roles(minimums, minimum),
            queue=volcano_queue(self.spec.queue),
            unmodelled=tuple(self.spec.unmodelled),
            priority_class=self.spec.priority_class_name or "",
            protected=is_protected(marks_of(self.metadata)),
        )

    def roles(self, nodes: Sequence[Node]) -> Iterator[Role]:
        job = self.spec
        claims = filter(None, (each.volume_claim_name for each in job.volumes or ()))
        volumes = [
            schema.Volume(name=it, persistent_volume_claim=schema.ClaimSource(it)) for it in claims
        ]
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
                numbered(f"{self.name}-{name}", range(count), "volcano.sh/task-index"),
                fixed=True,
                marks={VOLCANO_TASK: name},
                task=name,
                labels={
                    "volcano.sh/job-name": self.name,
                    "volcano.sh/job-namespace": self.metadata.namespace or "",
                    "volcano.sh/queue-name": job.queue or "default",
                },
            )
