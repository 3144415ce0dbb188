"""The pods of a plan, in the groups that Kueue admits together."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from berth.formats import kueue
from berth.formats.files.expansion import Expansion
from berth.formats.files.inventory import Entry
from berth.formats.files.kueue.scope import FRAMEWORKS, Scope
from berth.formats.kubernetes import schema
from berth.formats.kubernetes.pods.owners import Key
from berth.formats.workloads.roles import Workload
from berth.model.frozen import EMPTY
from berth.model.pod import Pod

_INHERITED = kueue.QUEUE_NAME, kueue.PRIORITY_CLASS


class Origins(NamedTuple):
    """A plan's pods, and where they come from."""

    pods: list[Pod]
    sources: list[Key]
    """For each pod, the object that it is, or the workload that makes it."""
    owners: Mapping[Key, list[Key]]
    expansions: Mapping[Key, Expansion]
    dropped: set[Key]
    """Pods of the dump that a manifest does away with."""


class Member(NamedTuple):
    """One pod of a group."""

    place: int
    """Among the plan's pods."""
    pod: Pod
    template: schema.PodTemplate
    stored: schema.Pod | None
    """None for one that a controller is yet to make."""

    def mark(self, key: str) -> str:
        """Kueue takes some from an annotation, or else from a label."""
        metadata = (self.stored or self.template).metadata
        annotations = (metadata and metadata.annotations) or EMPTY
        return annotations.get(key) or self.pod.demand.labels.get(key, "")

    @property
    def gates(self) -> list[str]:
        return [
            each.name or "" for each in (self.stored or self.template).spec.scheduling_gates or ()
        ]


@dataclass(slots=True)
class Group:
    """The pods of one of Kueue's workloads."""

    name: str
    namespace: str
    queue: str
    labels: Mapping[str, str]
    head: Entry | None
    """The object that Kueue suspends, or None for plain pods."""
    entry: Entry
    """Where its first pod comes from."""
    is_new: bool = False
    """A manifest submits it, perhaps in place of one that Kueue knows."""
    written: Entry | None = None
    """Its Workload."""
    members: list[Member] = field(default_factory=list)


def groups_of(origins: Origins, scope: Scope) -> list[Group]:
    """In input order. Groups that share a Workload, as below an AppWrapper, are one."""
    groups: dict[Hashable, Group] = {}
    for place, pod in enumerate(origins.pods):
        if not pod.terminating and (found := _alone(place, origins, scope)):
            _merge(groups, *found)
    merged: dict[Hashable, Group] = {}
    for key, group in groups.items():
        _merge(merged, group.written.key if group.written else (key,), group)
    return list(merged.values())


def _merge(groups: dict[Hashable, Group], key: Hashable, group: Group) -> None:
    if (first := groups.setdefault(key, group)) is not group:
        first.members += group.members
        first.written = first.written or group.written
        first.is_new |= group.is_new


def _alone(place: int, origins: Origins, scope: Scope) -> tuple[Hashable, Group] | None:
    """A group of that one pod, and what it has in common with the others of its workload. None if
    Kueue leaves it alone."""
    pod, entry = origins.pods[place], scope.inventory.entries[origins.sources[place]]
    chain = [entry.key, *origins.owners[entry.key]]
    top = next((key for key in reversed(chain) if key in origins.expansions), None)
    head, expansion = (
        (scope.inventory.entries[top], origins.expansions[top]) if top else (None, None)
    )
    role = expansion.role_of(pod) if expansion else None
    own = head.object.labels if head and isinstance(head.object, Workload) else {}
    written = entry.object if isinstance(entry.object, schema.Pod) else None
    stored = written if entry.dumped else None
    key: Hashable
    if head and expansion and role and expansion.is_managed and head.key[:2] in FRAMEWORKS:
        member, key = Member(place, pod, role.template, stored), (head.key, role.part)
        queue = scope.queue_of(FRAMEWORKS[head.key[:2]], pod.namespace, own, not head.dumped)
        group = Group(head.key.name + role.part, pod.namespace, queue or "", own, head, entry)
        group.is_new = expansion.is_submitted and not written
    elif (
        template := schema.PodTemplate(written.metadata, written.spec)
        if written
        else role and role.template
    ):
        member, is_new = Member(place, pod, template, stored), not (stored or pod.node)
        passes_down = top is not None and top.kind == "Deployment" and not written
        labels = {
            **pod.demand.labels,
            **{it: own[it] for it in _INHERITED if passes_down and it in own},
        }
        framework = "deployment" if passes_down and kueue.QUEUE_NAME in own else "pod"
        queue, name = (
            scope.queue_of(framework, pod.namespace, labels, is_new),
            member.mark(kueue.POD_GROUP),
        )
        key = (pod.namespace, name) if name else pod.uid
        group = Group(name or pod.name, pod.namespace, queue or "", labels, None, entry)
        group.is_new = (
            is_new and not name
        )  # A new pod of a group takes the place of one that has gone.
    else:
        return None
    group.members.append(member)
    group.written = _workload_of(member, group.labels, chain, scope)
    return (key, group) if queue is not None or group.written else None


def _workload_of(
    member: Member, labels: Mapping[str, str], chain: Sequence[Key], scope: Scope
) -> Entry | None:
    if not scope.workloads:
        return None
    names = [labels.get(kueue.PREBUILT_WORKLOAD, "")]
    names += map(member.mark, (kueue.WORKLOAD, kueue.PREBUILT_WORKLOAD, kueue.POD_GROUP))
    for name in names:
        if name and (found := scope.workloads.get((member.pod.namespace, name))):
            return found
    # A LeaderWorkerSet owns a Workload for each of its groups.
    owned = (scope.owned.get(key) for key in chain if key.kind != "LeaderWorkerSet")
    return next(filter(None, owned), None)
