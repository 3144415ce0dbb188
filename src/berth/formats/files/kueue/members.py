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
    entries = scope.inventory.entries
    for place, (pod, source) in enumerate(zip(origins.pods, origins.sources, strict=True)):
        if not pod.terminating:
            _add(groups, place, pod, entries[source], origins, scope)
    merged: dict[Hashable, Group] = {}
    for key, group in groups.items():
        first = merged.setdefault(group.written.key if group.written else (key,), group)
        if first is not group:
            first.members += group.members
            first.is_new |= group.is_new
    return list(merged.values())


def _add(
    groups: dict[Hashable, Group],
    place: int,
    pod: Pod,
    entry: Entry,
    origins: Origins,
    scope: Scope,
) -> None:
    chain = [entry.key, *origins.owners[entry.key]]
    top = next((key for key in reversed(chain) if key in origins.expansions), None)
    head = scope.inventory.entries[top] if top else None
    role = origins.expansions[top].role_of(pod) if top else None
    stored = entry.object if isinstance(entry.object, schema.Pod) else None
    is_whole = bool(top and role and top[:2] in FRAMEWORKS and origins.expansions[top].is_managed)
    if role and (is_whole or not stored):
        template = role.template
    elif stored:
        template = schema.PodTemplate(stored.metadata, stored.spec)
    else:
        return
    member = Member(place, pod, template, stored if entry.dumped else None)
    own = head.object.labels if head and isinstance(head.object, Workload) else {}
    key: Hashable
    if is_whole and top and role and head:
        key, name, labels = (top, role.part), top.name + role.part, own
        is_new = origins.expansions[top].is_submitted and not stored
        queue = scope.queue_of(FRAMEWORKS[top[:2]], pod.namespace, own, not head.dumped)
    else:
        is_deployment = top is not None and top.kind == "Deployment" and not stored
        labels = {
            **pod.demand.labels,
            **{it: own[it] for it in _INHERITED if is_deployment and it in own},
        }
        name, head = member.mark(kueue.POD_GROUP), None
        key, name = (pod.namespace, name) if name else pod.uid, name or pod.name
        is_new = not (stored and entry.dumped) and not pod.node
        is_labelled_above = is_deployment and kueue.QUEUE_NAME in own
        queue = scope.queue_of(
            "deployment" if is_labelled_above else "pod", pod.namespace, labels, is_new
        )
    written = _workload_of(member, own if is_whole else EMPTY, chain, scope)
    if queue is None and written is None:
        return
    if (group := groups.get(key)) is None:
        group = groups[key] = Group(name, pod.namespace, queue or "", labels, head, entry)
    group.members.append(member)
    group.written = group.written or written
    group.is_new |= is_new and (is_whole or not member.mark(kueue.POD_GROUP))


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
