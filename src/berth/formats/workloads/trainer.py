"""Kubeflow Trainer's TrainJob: a JobSet that is made from a runtime, and some changes to that."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from msgspec.structs import asdict, replace

from berth.formats.gangs.conventions import Convention, volcano_queue
from berth.formats.kubernetes import schema
from berth.formats.kubernetes.pods.owners import Key
from berth.formats.kubernetes.pods.time_limits import Deadline
from berth.formats.topology import volcano
from berth.formats.workloads.batch import GroupScheduling, JobSet, JobSetSpec, ReplicatedJob
from berth.formats.workloads.roles import (
    BadWorkload,
    Count,
    Finder,
    Finite,
    Role,
    SuspendableSpec,
    Workload,
    generated,
    or_one,
    other_controller,
)
from berth.model.gangs import Gang
from berth.model.node import Node

T = TypeVar("T")

GROUP = "trainer.kubeflow.org"
_STEP = f"{GROUP}/trainjob-ancestor-step"
_NODE = "node"
"""The name of the container that trains, and under MPI of the workers' job."""


class Mpi(schema.Fields, frozen=True):
    """Whether the launcher trains too."""

    run_launcher_as_node: bool | None = None


class MlPolicy(schema.Fields, frozen=True):
    """How many pods train, unless the job says."""

    num_nodes: Count | None = None
    mpi: Mpi | None = None
    flux: schema.Fields | None = None


class VolcanoPolicy(schema.Fields, frozen=True):
    """What a runtime passes on to Volcano's PodGroup."""

    network_topology: volcano.NetworkTopology | None = None


class PodGroupPolicy(schema.Fields, frozen=True):
    """Which kind of PodGroup each job gets."""

    coscheduling: schema.Fields | None = None
    volcano: VolcanoPolicy | None = None


class JobSetTemplate(schema.Fields, frozen=True):
    """The JobSet that each job gets."""

    metadata: schema.Metadata | None = None
    spec: JobSetSpec = JobSetSpec()


class RuntimeSpec(schema.Fields, frozen=True):
    """A JobSet, and the policies by which a job's is sized and grouped."""

    template: JobSetTemplate = JobSetTemplate()
    ml_policy: MlPolicy | None = None
    pod_group_policy: PodGroupPolicy | None = None
    scheduling: GroupScheduling | None = None


class Runtime(schema.Object, frozen=True):
    """A TrainingRuntime or a ClusterTrainingRuntime."""

    spec: RuntimeSpec = RuntimeSpec()


RUNTIMES = dict.fromkeys(((GROUP, "TrainingRuntime"), (GROUP, "ClusterTrainingRuntime")), Runtime)


class JobSpecPatch(schema.Fields, frozen=True):
    """Changes to a Job's pods."""

    template: schema.PodTemplate | None = None


class JobPatch(schema.Fields, frozen=True):
    """Changes to a Job."""

    metadata: schema.Metadata | None = None
    spec: JobSpecPatch | None = None


class ReplicatedJobPatch(schema.Named, frozen=True):
    """Changes to the runtime's replicated job of that name."""

    template: JobPatch | None = None


class JobSetSpecPatch(schema.Fields, frozen=True):
    """Changes to a JobSet's Jobs."""

    replicated_jobs: tuple[ReplicatedJobPatch, ...] | None = None


class JobSetPatch(schema.Fields, frozen=True):
    """Changes to a JobSet."""

    metadata: schema.Metadata | None = None
    spec: JobSetSpecPatch | None = None


class RuntimeSpecPatch(schema.Fields, frozen=True):
    """Changes to a runtime."""

    template: JobSetPatch | None = None


class RuntimePatch(schema.Fields, frozen=True):
    """One manager's changes."""

    training_runtime_spec: RuntimeSpecPatch | None = None


class Trainer(schema.Fields, frozen=True):
    """How many pods train, and with what."""

    num_nodes: Count | None = None
    resources_per_node: schema.Requirements | None = None
    resource_claims_per_node: tuple[schema.PodClaim, ...] | None = None


class RuntimeRef(schema.Named, frozen=True):
    """Names a job's runtime."""

    kind: str | None = None


class TrainJobSpec(SuspendableSpec, frozen=True):
    """A runtime, and what the job changes of it."""

    runtime_ref: RuntimeRef
    trainer: Trainer | None = None
    runtime_patches: tuple[RuntimePatch, ...] | None = None
    pod_template_overrides: tuple[schema.Fields, ...] | None = None
    pod_spec_overrides: tuple[schema.Fields, ...] | None = None
    """These two are earlier forms of `runtimePatches`."""
    active_deadline_seconds: int | None = None
    managed_by: str | None = None


class TrainJob(Finite, frozen=True, kw_only=True):
    """As it is written. Without its runtime, one pod stands for all that it might make."""

    spec: TrainJobSpec

    def completed(self, find: Finder) -> Workload:
        named = self.spec.runtime_ref
        kind = named.kind or "ClusterTrainingRuntime"
        namespace = self.namespace if kind == "TrainingRuntime" else ""
        runtime = find(Key(GROUP, kind, namespace, named.name or ""))
        return (
            _Completed(**asdict(self), runtime=runtime.spec)
            if isinstance(runtime, Runtime)
            else self
        )

    def roles(self, nodes: Sequence[Node]) -> Iterator[Role]:
        template = schema.PodTemplate(spec=schema.PodSpec((schema.Container(_NODE),)))
        lacking = f'it without its runtime "{self.spec.runtime_ref.name}"'
        yield Role(template, 1, generated(self.name), unmodelled=(lacking,))

    def deadline(self, labels: Mapping[str, str]) -> Deadline | None:
        return Deadline.of(self.spec.active_deadline_seconds)


class _Completed(TrainJob, frozen=True, kw_only=True):
    runtime: RuntimeSpec

    @property
    def unmodelled(self) -> tuple[str, ...]:
        spec, runtime = self.spec, self.runtime
        found = other_controller(spec.managed_by, f"{GROUP}/trainjob-controller")
        if spec.pod_template_overrides or spec.pod_spec_overrides:
            found += ("a TrainJob's overrides, which runtimePatches have replaced",)
        if runtime.ml_policy and runtime.ml_policy.flux is not None:
            found += ("the containers that Flux adds",)
        return found + self._job_set().unmodelled

    def stated_size(self) -> int:
        return self._job_set().stated_size()

    def roles(self, nodes: Sequence[Node]) -> Iterator[Role]:
        return self._job_set().roles(nodes)

    def gang(self) -> Gang | None:
        """A minimum of 0 stands for all its pods."""
        policy, job_set = self.runtime.pod_group_policy or PodGroupPolicy(), self._job_set()
        if policy.coscheduling is not None:
            return Gang(self.namespace, Convention.COSCHEDULING.gang(self.name), 0)
        if policy.volcano is None:
            return job_set.gang()
        queue = (job_set.metadata.annotations or {}).get("scheduling.volcano.sh/queue-name")
        pods = (each.template.spec.template.spec for each in job_set.spec.replicated_jobs or ())
        classes = [each.priority_class_name for each in pods if each.priority_class_name]
        return Gang(
            self.namespace,
            Convention.VOLCANO.gang(self.name),
            0,
            queue=volcano_queue(queue),
            priority_class=classes[-1] if classes else "",
            topology=volcano.constraints(policy.volcano.network_topology),
        )

    def _job_set(self) -> JobSet:
        runtime = self.runtime
        for number, each in enumerate(self.spec.runtime_patches or ()):
            if lacking := next(_lacking(runtime, each), None):
                name = self.spec.runtime_ref.name
                cause = f'patches the {lacking}, which its runtime "{name}" lacks'
                raise BadWorkload(("spec", "runtimePatches", number), cause)
            runtime = _merged(runtime, each.training_runtime_spec)
        metadata, spec = runtime.template.metadata or schema.NO_METADATA, runtime.template.spec
        jobs = tuple(map(self._sized, spec.replicated_jobs or ()))
        return JobSet(
            replace(metadata, name=self.name, namespace=self.namespace),
            spec=replace(
                spec, replicated_jobs=jobs, scheduling=runtime.scheduling or spec.scheduling
            ),
        )

    def _sized(self, job: ReplicatedJob) -> ReplicatedJob:
        trainer, policy = self.spec.trainer or Trainer(), self.runtime.ml_policy
        labels = (job.template.metadata or schema.NO_METADATA).labels or {}
        trains, spec = labels.get(_STEP) == "trainer", job.template.spec
        replicas = or_one(job.replicas) or 1
        count = (
            or_one(policy.num_nodes) if trains and policy else or_one(spec.parallelism) * replicas
        )
        if policy and policy.mpi:
            launcher_trains = bool(policy.mpi.run_launcher_as_node)
            trains = job.name == _NODE or (trains and launcher_trains)
            if job.name == _NODE and trainer.num_nodes is not None:
                count = max(trainer.num_nodes - 1, 1) if launcher_trains else trainer.num_nodes
        elif trains and trainer.num_nodes is not None:
            count = trainer.num_nodes
        template = spec.template
        if trains and policy and any(it.name == _NODE for it in template.spec.containers or ()):
            template = _merged(template, _as_patch(trainer))
        each, rest = divmod(count, replicas)
        if rest:
            cause = f'has {count} nodes, which the {replicas} replicas of "{job.name}" cannot share'
            raise BadWorkload(("spec", "trainer", "numNodes"), cause)
        spec = replace(spec, template=template, parallelism=each, completions=each)
        return replace(job, template=replace(job.template, spec=spec))


def _lacking(runtime: RuntimeSpec, patch: RuntimePatch) -> Iterator[str]:
    """The jobs and containers that only the patch names. Trainer refuses such a TrainJob."""
    jobs = {each.name: each for each in runtime.template.spec.replicated_jobs or ()}
    job_set = (patch.training_runtime_spec or RuntimeSpecPatch()).template or JobSetPatch()
    for each in (job_set.spec or JobSetSpecPatch()).replicated_jobs or ():
        if not each.name or each.name not in jobs:
            yield f'replicated job "{each.name or ""}"'
        elif each.template and each.template.spec and each.template.spec.template:
            known = _container_names(jobs[each.name].template.spec.template)
            for name in sorted(_container_names(each.template.spec.template) - known):
                yield f'container "{name}" of the job "{each.name}"'


def _container_names(template: schema.PodTemplate) -> set[str]:
    spec = template.spec
    return {each.name or "" for each in (*(spec.init_containers or ()), *(spec.containers or ()))}


def _as_patch(trainer: Trainer) -> schema.PodTemplate:
    claims = trainer.resource_claims_per_node
    used = tuple(schema.ContainerClaim(each.name) for each in claims or ()) or None
    resources = replace(trainer.resources_per_node or schema.Requirements(), claims=used)
    container = schema.Container(_NODE, resources=resources)
    return schema.PodTemplate(spec=schema.PodSpec((container,), resource_claims=claims))


def _merged(base: T, patch: object) -> T:
    """A strategic merge patch: maps and structs by key, and lists of named things by name."""
    merged: Any = patch
    if patch is None:
        merged = base
    elif isinstance(base, schema.Fields) and isinstance(patch, schema.Fields):
        changes = {name: _merged(getattr(base, name), it) for name, it in asdict(patch).items()}
        merged = replace(base, **changes)
    elif isinstance(base, dict) and isinstance(patch, dict):
        merged = base | patch
    elif isinstance(base, tuple) and isinstance(patch, tuple) and _are_named(patch or base):
        merged = tuple(_by_name(base, patch))
    result: T = merged
    return result


def _are_named(items: Iterable[object]) -> bool:
    return all(getattr(each, "name", None) for each in items)


def _by_name(base: Iterable[Any], patch: Iterable[Any]) -> Iterator[Any]:
    changes = {each.name: each for each in patch}
    yield from [_merged(each, changes.pop(each.name, None)) for each in base]
    yield from changes.values()
