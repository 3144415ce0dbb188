"""Pod and Job manifests as jobs. They are sized as `plan` sizes them; their images are not used."""

import os
import re
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from berth.formats.documents import Source, read
from berth.formats.files.inventory import Entry
from berth.formats.files.manifests import Manifests
from berth.formats.kubernetes import schema
from berth.formats.topology.constraints import gang_membership
from berth.formats.workloads.batch import Job
from berth.host.jobs.values import (
    INDEX_REFERENCE,
    MOST_GRACE_SECONDS,
    MOST_PROGRAM_MIB,
    MOST_TASKS,
    CallerContext,
    Command,
    GangSpec,
    JobPolicy,
    JobSpec,
    NewJob,
    ResourceRequest,
)
from berth.host.manifests.fields import unapplied_constraints, unapplied_fields
from berth.host.manifests.job_policy import read_policy, unapplied_policy
from berth.host.manifests.objects import inventory_of
from berth.host.manifests.volumes import MountReader, Volume, VolumeMount, unenforced
from berth.model.frozen import all_of, of_type
from berth.model.gangs import Gang, GangKey
from berth.model.pod import Owner, Pod, Submission
from berth.model.quantities import to_millis
from berth.model.resources import CPU, MEMORY, PODS
from berth.model.shares import Shares
from berth.model.vendors import NVIDIA

_REFERENCE = re.compile(r"\$\$|\$\(([^()]*)\)")
_COMPLETION_INDEX = "JOB_COMPLETION_INDEX"
_MOST_BYTES = 2**60
_KNOWN = {CPU, MEMORY, PODS, "ephemeral-storage", *NVIDIA.resources}


class _Variable(schema.Fields, frozen=True):
    name: str
    value: str | None = None
    value_from: dict[str, object] | None = None


class _Container(schema.Fields, frozen=True):
    name: str = ""
    command: tuple[str, ...] | None = None
    args: tuple[str, ...] | None = None
    working_dir: str | None = None
    env: tuple[_Variable, ...] | None = None
    env_from: tuple[object, ...] | None = None
    restart_policy: str | None = None
    volume_mounts: tuple[VolumeMount, ...] | None = None
    volume_devices: tuple[object, ...] | None = None
    resources: schema.Requirements | None = None


class _PodSpec(schema.Fields, frozen=True):
    containers: tuple[_Container, ...] = ()
    init_containers: tuple[_Container, ...] | None = None
    volumes: tuple[Volume, ...] | None = None
    resource_claims: tuple[object, ...] | None = None
    restart_policy: str | None = None
    active_deadline_seconds: int | None = None
    termination_grace_period_seconds: int | None = None
    resources: schema.Requirements | None = None

    @property
    def every_container(self) -> tuple[_Container, ...]:
        return (*(self.init_containers or ()), *self.containers)


class _Pod(schema.Fields, frozen=True):
    spec: _PodSpec = _PodSpec()


class _JobSpec(schema.Fields, frozen=True):
    template: _Pod


class _Job(schema.Fields, frozen=True):
    spec: _JobSpec


def read_jobs(
    sources: Iterable[Source], context: CallerContext, has_queues: bool
) -> tuple[list[NewJob], list[str]]:
    """The jobs, and warnings. Raises `InputError`."""
    missing: list[tuple[str, str]] = []
    documents = list(read(sources, warn=lambda *it: missing.append(it)))
    inventory, reader = inventory_of(documents, missing, has_queues), MountReader(documents)
    manifests = Manifests(inventory)
    first: dict[tuple[str, Owner], Pod] = {}
    for pod in manifests.pods([]):
        if not any(each.code == "NotAdmitted" for each in pod.obstacles):  # Kueue suspended it.
            first.setdefault((pod.namespace, pod.owner or Owner("Pod", pod.name)), pod)
    gangs = {gang.key: gang for gang in all_of(Gang, manifests.cluster_objects)}
    named = {(each.kind, each.namespace, each.name) for each in manifests.skipped}
    new_jobs = []
    for key, entry in inventory.entries.items():
        if not isinstance(entry.object, schema.Pod | Job):
            continue
        if not (sample := first.get((key.namespace, Owner(key.kind, key.name)))):
            if (key.kind, key.namespace, key.name) not in named:
                inventory.warn(entry.document, ("spec",), f"{entry} is skipped: {_idle(entry)}")
            continue
        unused = []
        if sample.submission.queue and not has_queues:
            unused.append(f'its queue "{sample.submission.queue}": there is no queues.yaml')
            sample = replace(sample, submission=Submission())
        gang = _gang(entry, sample, gangs)
        with entry:
            unused += unapplied_constraints(entry, sample, gang)
            new_jobs.append(_new_job(entry, sample, gang, context, reader))
        for ignored in (*_ignored(entry, sample), *unused):
            inventory.warn(entry.document, ("spec",), f"{entry} runs without {ignored}")
    return new_jobs, inventory.warnings  # Without those about a queue file, which is not applied.


def _idle(entry: Entry) -> str:
    if not isinstance(job := entry.object, Job):
        return "it has finished, or belongs to another object in the input"
    if job.spec.suspend:
        return "it has suspend: true"
    return "its parallelism or completions is 0, or its status says that it is done"


def _pod_spec(entry: Entry) -> _PodSpec:
    if isinstance(entry.object, Job):
        return entry.document.decode(_Job).spec.template.spec
    return entry.document.decode(_Pod).spec


def _new_job(
    entry: Entry, pod: Pod, gang: Gang | None, context: CallerContext, reader: MountReader
) -> NewJob:
    if pod.obstacles:
        raise entry.error(f"{entry}: {pod.obstacles[0].message}")
    spec, count, cap, indexed = _pod_spec(entry), 1, 0, False
    policy: JobPolicy | None = None
    if isinstance(entry.object, Job):
        names = [each.name for each in spec.every_container]
        policy, counts = read_policy(entry, names, spec.restart_policy), entry.object.spec
        cap = counts.parallelism or 1
        count, indexed = counts.completions or cap, counts.completion_mode == "Indexed"
    elif spec.restart_policy in ("Always", "OnFailure"):
        policy = JobPolicy(deadline=spec.active_deadline_seconds or 0)
    if spec.resource_claims:
        cause = f"{entry} has resource claims, which need a cluster; ask for {NVIDIA.count} instead"
        raise entry.error(cause)
    if count > MOST_TASKS:
        raise entry.error(f"{entry} has more than {MOST_TASKS:,} pods, the limit")
    limits = policy.deadline if policy else 0, spec.active_deadline_seconds
    groups = [*((each,) for each in spec.init_containers or ()), spec.containers]

    def command(container: _Container) -> Command:
        mounts = reader.mounts(entry, spec.volumes or (), container.volume_mounts or ())
        return replace(_command(entry, container, context, indexed), mounts=mounts)

    stages = tuple(tuple(map(command, group)) for group in groups)
    resources = replace(_resources(entry, pod), time_limit=min(filter(None, limits), default=0))
    index_variable = _COMPLETION_INDEX.encode() * indexed
    return NewJob(
        JobSpec(
            entry.key.name, resources, cap, gang=_gang_spec(gang) if gang else None, policy=policy
        ),
        replace(context.program(stages), index_variable=index_variable, grace=_grace(spec)),
        tuple(range(count)) if count > 1 or indexed else (),
        min(_memory_limit(spec), _MOST_BYTES),
    )


def _grace(spec: _PodSpec) -> int | None:
    seconds = spec.termination_grace_period_seconds
    return None if seconds is None or seconds < 0 else min(seconds, MOST_GRACE_SECONDS)


def _memory_limit(spec: _PodSpec) -> int:
    """The most that the pod's limits let it use. A container without one counts its request."""

    def most(resources: schema.Requirements | None) -> int:
        amounts = (resources.requests or {}) | (resources.limits or {}) if resources else {}
        return to_millis(amounts.get(MEMORY)) // 1000

    together = sum(most(each.resources) for each in spec.containers)
    alone = (most(each.resources) for each in spec.init_containers or ())
    return max(most(spec.resources), together, *alone)


def _resources(entry: Entry, pod: Pod) -> ResourceRequest:
    resources, shares = pod.demand.resources, of_type(Shares, pod.details)
    if unknown := sorted(resources.keys() - _KNOWN):
        raise entry.error(f"{entry} asks for {unknown[0]}, which is not offered")
    asks = shares.asks if shares else ()
    if any(not each.memory and each.percent != 100 for each in asks):
        raise entry.error(f"{entry} asks for a percentage of a card; give {NVIDIA.memory} instead")
    whole = any(not each.memory for each in asks)
    return ResourceRequest(
        cpus=-(-resources.get(CPU, 0) // 1000),
        memory=resources.get(MEMORY, 0),
        gpus=resources.get(NVIDIA.count, 0) or sum(each.count for each in asks),
        gpu_memory=0 if whole else max((each.memory for each in asks), default=0),
        priority=pod.priority,
        queue=pod.submission.queue,
    )


def _gang(entry: Entry, pod: Pod, gangs: dict[GangKey, Gang]) -> Gang | None:
    if (member := gang_membership(pod)) is None:
        return None
    if gang := gangs.get((pod.namespace, member.gang)) or member.declared:
        return gang
    if member.optional:
        return None
    cause = f'{entry} is in the pod group "{member.gang}", which the input lacks'
    raise entry.document.error(("metadata",), cause)


def _gang_spec(gang: Gang) -> GangSpec:
    return GangSpec(gang.name, max(gang.minimum, sum(role.minimum for role in gang.roles), 1))


def _command(entry: Entry, container: _Container, context: CallerContext, indexed: bool) -> Command:
    fault = ""
    if not container.command:
        fault = "has no `command`, and images are not used"
    elif container.restart_policy == "Always":
        fault = "is a sidecar, which cannot run here"
    elif container.volume_devices:
        fault = "has volumeDevices, but block volumes are not offered here"
    elif container.env_from or any(each.value_from for each in container.env or ()):
        fault = "takes variables from another object; give each a `value`"
    if fault:
        raise entry.error(f'{entry}: the container "{container.name}" {fault}')
    env: dict[str, str] = {}
    room = MOST_PROGRAM_MIB << 20

    def resolved(reference: re.Match[str]) -> str:
        """As kubelet does: `$(NAME)` if the container defines it, and `$$` for one dollar."""
        nonlocal room
        value = "$" if reference[1] is None else env.get(reference[1], reference[0])
        if (room := room - len(value)) < 0:  # Variables that name each other can double each time.
            cause = f"{entry}: its variables expand past the limit of {MOST_PROGRAM_MIB} MiB"
            raise entry.error(cause)
        return value

    for variable in container.env or ():
        env[variable.name] = _REFERENCE.sub(resolved, variable.value or "")
    words: Sequence[str] = (*(container.command or ()), *(container.args or ()))
    # The Job's controller defines the index last, so only the command and arguments can name it.
    index = INDEX_REFERENCE.decode() if indexed else None
    references = ({each[0] for each in _REFERENCE.finditer(word)} for word in words)
    return Command(
        tuple(os.fsencode(_REFERENCE.sub(resolved, word)) for word in words),
        os.path.join(context.folder, os.fsencode(container.working_dir or ".")),  # noqa: PTH118 (bytes)
        {os.fsencode(name): os.fsencode(value) for name, value in env.items()},
        indexed_words=tuple(place for place, own in enumerate(references) if index in own),
    )


def _ignored(entry: Entry, pod: Pod) -> list[str]:
    demand, spec = pod.demand, _pod_spec(entry)
    placed = demand.node_affinity or demand.pod_affinity or demand.spread
    mounts = [m for each in spec.every_container for m in each.volume_mounts or ()]
    written = {
        "its rules for choosing a node": placed,
        "a restart after it succeeds": entry.key.kind == "Pod" and spec.restart_policy == "Always",
        f"its terminationGracePeriodSeconds, which can be from 0 to {MOST_GRACE_SECONDS} here": (
            _grace(spec) != spec.termination_grace_period_seconds
        ),
    }
    return [
        *(name for name, value in written.items() if value),
        *unapplied_fields(entry),
        *(unapplied_policy(entry) if isinstance(entry.object, Job) else ()),
        *unenforced(spec.volumes or (), mounts),
    ]
