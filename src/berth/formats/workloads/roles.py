"""The terms in which every kind of workload describes its pods."""

import itertools
from abc import ABCMeta, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import msgspec
from msgspec.structs import replace

from berth.formats.kubernetes import schema
from berth.formats.kubernetes.names import digest
from berth.formats.kubernetes.pods.owners import Key
from berth.formats.kubernetes.pods.requests import limits_of, peak, requests_of
from berth.formats.kubernetes.pods.time_limits import Deadline
from berth.formats.kubernetes.schema import Path
from berth.formats.kueue import QUEUE_NAME
from berth.formats.topology.ranks import pod_set_of
from berth.formats.yunikorn.task_groups import TaskGroup
from berth.model.frozen import EMPTY
from berth.model.gangs import Gang
from berth.model.node import Node
from berth.model.refusal import Refusal
from berth.model.topology import Constraints

MAX_REPLICAS = 250_000

Count = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]

_ENDINGS = ("Complete", "Completed", "Succeeded", "Failed", "SuccessCriteriaMet", "FailureTarget")


class BadWorkload(Exception):
    """Bad input that shows only when a workload's pods are worked out."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(cause)
        self.path = path


class Slot(NamedTuple):
    """A place for one pod."""

    name: str
    labels: Mapping[str, str] = EMPTY
    identity: str | None = None
    """What `Role.identify` says of the pod that fills it, if that is not the name."""
    node: str | None = None
    """The only node that may run it."""
    vacant: bool = True
    """False where a pod may stay, but no new one is made."""


@dataclass(frozen=True, slots=True)
class Role:
    """Pods that come from one template."""

    template: schema.PodTemplate
    count: int
    """How many run at once."""
    slots: Iterable[Slot]
    fixed: bool = False
    """Every slot has its own pod. Otherwise any `count` pods will do."""
    identify: Callable[[schema.Pod], str | None] = lambda pod: pod.metadata.name
    marks: Mapping[str, str] = EMPTY
    """Labels that tell these pods from the workload's others."""
    labels: Mapping[str, str] = EMPTY
    stand_ins: Mapping[str, str] = EMPTY
    """Labels whose values a controller makes up. Those of pods that already run come first."""
    completions: int | None = None
    """How many must succeed in all."""
    keeps_size: bool = False
    """The manifest states no count, so applying it leaves the count as it is."""
    unmodelled: tuple[str, ...] = ()
    task: str = ""
    """Its name among the roles of a gang."""
    part: str = ""
    """Ends the name of its gang, in a workload that has several."""
    exclusive: str = ""
    """The name of its job or group, if that is to have a domain to itself."""
    topology: Constraints = ()
    """What its Job's annotations ask."""
    stride: int | None = None
    """The size of its Job or replica, where each of several counts its pods from 0."""
    first_index: int = 0
    """That of the pod whose rank is 0."""
    obstacles: tuple[Refusal, ...] = ()
    """Why its operator would make no pods."""

    @property
    def pod_set(self) -> str:
        return self.task or pod_set_of(schema.Metadata(labels={**self.labels, **self.marks}))


Finder = Callable[[Key], schema.Object | None]


class _Abstract(msgspec.StructMeta, ABCMeta):
    pass


class Workload(schema.Object, frozen=True, metaclass=_Abstract):
    """The base of every kind whose controller makes pods."""

    @property
    def labels(self) -> dict[str, str]:
        """Those by which a queue system finds its queue."""
        return schema.strings(self.metadata.labels)

    @property
    def is_queued(self) -> bool:
        """Kueue's users submit a workload suspended, for Kueue to start."""
        return QUEUE_NAME in (self.metadata.labels or ())

    @property
    def suspended(self) -> bool:
        return False

    @property
    def finished(self) -> bool:
        return False

    @property
    def unmodelled(self) -> tuple[str, ...]:
        """Its fields that would change the pods that it makes, or where they go."""
        return ()

    @abstractmethod
    def roles(self, nodes: Sequence[Node]) -> Iterable[Role]:
        """The pods that its controller would make, on a cluster of these nodes."""

    def completed(self, find: Finder) -> "Workload":
        """With what it takes from other objects, if its pods are described there."""
        return self

    def stated_size(self) -> int | None:
        """For a kind with a role for each replica: its pods, counted without making the roles."""
        return None

    def deadline(self, labels: Mapping[str, str]) -> Deadline | None:
        """When it ends its pod with these labels."""
        return None

    def survives_eviction(self) -> bool | None:
        """Whether it would make an evicted pod again, and go on. None if it does not tell."""
        return None

    def gang(self) -> Gang | None:
        """That of the PodGroup which its operator would make, or make for each `Role.part`."""
        return None


class SuspendableSpec(schema.Fields, frozen=True, kw_only=True):
    """The base of specs that have `suspend`."""

    suspend: bool | None = None


class Suspendable(Workload, frozen=True, kw_only=True):
    """A workload that has no pods while `spec.suspend` is set."""

    spec: SuspendableSpec

    @property
    def suspended(self) -> bool:
        return bool(self.spec.suspend)


class Status(schema.Fields, frozen=True):
    """The conditions by which a workload says that it has ended."""

    conditions: tuple[schema.Condition, ...] | None = None

    @property
    def has_ended(self) -> bool:
        return any(it.type in _ENDINGS and it.status == "True" for it in self.conditions or ())


class Finite(Suspendable, frozen=True, kw_only=True):
    """Its conditions say when it has ended."""

    status: Status | None = None

    @property
    def finished(self) -> bool:
        return self.status is not None and self.status.has_ended


def within_limit(count: int) -> int:
    if count > MAX_REPLICAS:
        cause = f"asks for {count:,} pods or more; the limit for one workload is {MAX_REPLICAS:,}"
        raise BadWorkload(("spec", "replicas"), cause)
    return count


def other_controller(managed_by: str | None, own: str) -> tuple[str, ...]:
    """For `unmodelled`. Such a one may run the pods in another cluster, as MultiKueue does."""
    return () if managed_by in (None, "", own) else (f'what "{managed_by}" will make of it',)


def with_member_volumes(
    template: schema.PodTemplate, claims: Iterable[schema.VolumeClaimTemplate] | None
) -> schema.PodTemplate:
    """As a StatefulSet gives them: they take the place of the template's volumes of their names."""
    own = tuple(schema.MemberVolume(name=it.metadata.name, template=it) for it in claims or ())
    names = {each.name for each in own}
    others = tuple(each for each in template.spec.volumes or () if each.name not in names)
    return with_spec(template, volumes=own + others)


def or_one(count: int | None) -> int:
    return 1 if count is None else count


def generated(stem: str) -> Iterator[Slot]:
    """Where a controller ends each name with five random characters, these count up."""
    return (Slot(f"{stem}-{number:05}") for number in itertools.count(1))


def numbered(
    stem: str, indices: Iterable[int], *index_labels: str, name_label: str | None = None
) -> Iterator[Slot]:
    for index in map(str, indices):
        name, labels = f"{stem}-{index}", dict.fromkeys(index_labels, index)
        yield Slot(name, labels | {name_label: name} if name_label else labels)


def template_hash(template: schema.PodTemplate) -> str:
    return digest(msgspec.json.encode(template, order="sorted"), 10)


def with_spec(template: schema.PodTemplate, **changes: object) -> schema.PodTemplate:
    return replace(template, spec=replace(template.spec, **changes))


def annotated(template: schema.PodTemplate, added: Mapping[str, str]) -> schema.PodTemplate:
    metadata = template.metadata or schema.NO_METADATA
    annotations = {**(metadata.annotations or {}), **added}
    return replace(template, metadata=replace(metadata, annotations=annotations))


def inheriting(
    template: schema.PodTemplate, keys: Sequence[str], *owners: schema.Metadata | None
) -> schema.PodTemplate:
    """With the annotations of these keys that a controller passes down. The last owner's win."""
    written = ((owner and owner.annotations) or {} for owner in owners)
    found = {key: value for each in written for key in keys if (value := each.get(key))}
    return annotated(template, found) if found else template


def task_group(name: str, count: int, template: schema.PodTemplate) -> TaskGroup:
    """How operators describe the pods of a template to YuniKorn."""
    spec = template.spec
    amounts = peak(spec, lambda container: limits_of(container) | requests_of(container))
    return TaskGroup(
        name,
        count,
        {resource: f"{millis}m" for resource, millis in amounts.items()},
        node_selector=spec.node_selector,
        tolerations=spec.tolerations,
        affinity=spec.affinity,
    )
