"""A workload's roles, set against the pods that it already has: which to make, which to drop."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from msgspec.structs import replace

from berth.formats.files.inventory import Entry
from berth.formats.files.new_pods import NewPods
from berth.formats.kubernetes import schema
from berth.formats.kubernetes.names import derived_uid
from berth.formats.kubernetes.pods import placement
from berth.formats.kubernetes.schema import is_finished, walk
from berth.formats.objects.abridge import abridge, is_abridged
from berth.formats.topology import constraints, leader_worker_sets
from berth.formats.workloads import changes, gangs
from berth.formats.workloads.roles import Finder, Role, Slot, Workload, inheriting, within_limit
from berth.model.frozen import FrozenMap
from berth.model.gangs import Gang
from berth.model.node import Node
from berth.model.pod import Pod
from berth.model.queues import NOBODY

Marks = tuple[tuple[str, str | None], ...]


class Expansion:
    """Making one is cheap, so that a count past the limit is refused before any pod is made."""

    def __init__(
        self,
        entry: Entry,
        workload: Workload,
        nodes: Sequence[Node],
        new: NewPods,
        is_managed: bool,
        find: Finder,
    ):
        self._namespace, self._name, self._new = entry.key.namespace, entry.key.name, new
        self._roles = {} if workload.finished and not entry.previous else _roles(workload, nodes)
        # Only a manifest can take pods away. A dump is believed, even in mid-rollout.
        self._applied = not entry.dumped
        self._stale: set[Marks] | None = None
        self._workload = workload
        self.may_have_changed = False
        """It keeps pods that it might replace, for all that a snapshot can tell."""
        old = entry.previous
        if old and isinstance(old.object, Workload):
            before = old.object.completed(find)
            self._stale = self._changed(_roles(before, nodes))
            stored, written = (each.document.decode(dict[str, Any]) for each in (old, entry))
            if is_abridged(old.object):
                whole, written = written, abridge(workload)
                self.may_have_changed = not changes.same_templates(written, whole)
            self._applied = bool(self._stale) or not changes.same_spec(stored, written)
            if not self._applied:
                workload = self._workload = before
                self._roles = _roles(workload, nodes, entry.object.metadata)
            elif not changes.same_templates(stored, written):
                self._stale |= set(self._roles)
            self.may_have_changed &= not self._stale.issuperset(self._roles)
        has_ended = workload.finished or bool(workload.metadata.deletion_timestamp)
        self.is_managed = is_managed
        """The input shows that it is Kueue that starts it."""
        self.is_queued = is_queued = workload.is_queued or is_managed
        self.is_suspended = workload.suspended
        self.is_held = workload.suspended and is_queued and not self._applied
        """Kueue keeps it suspended. Its pods are made, to wait."""
        self.is_paused = workload.suspended and not is_queued and not has_ended
        """Its user has suspended it."""
        self._idle = self.is_paused or has_ended
        self._key_sets = dict.fromkeys(tuple(role.marks) for role in self._roles.values())
        self._gangs = gangs.ImpliedGangs(entry.key.kind, workload, self._roles.values())
        self._has_pods = False
        self.forms_gangs = self._gangs.has_any
        """After `run`: whether its pods need `enlist`."""

    @property
    def size(self) -> int:
        return sum(max(role.count, 1) for role in self._roles.values())

    @property
    def is_submitted(self) -> bool:
        """It is a manifest, and says something that no dump does."""
        return self._applied

    @property
    def is_empty(self) -> bool:
        return not any(role.count for role in self._roles.values())

    def run(
        self, pods: Sequence[schema.Pod], taken: set[str], least: int = 0
    ) -> tuple[list[Pod], list[schema.Pod]]:
        """The pods to make and those to drop. Updates `taken`, the namespace's pod names.

        `least` is its autoscaler's minimum, which leaves alone a workload that is scaled to zero.
        """
        if self._idle:
            return [], list(pods) if self._applied else []
        members = self._members(pods)
        made: list[Pod] = []
        dropped = [] if self._stale is None else members.get(None, [])
        for marks, role in self._roles.items():
            own = members.get(marks, [])
            count = (role.keeps_size and sum(map(_is_active, own))) or role.count
            count = count and max(count, least)
            kept: list[schema.Pod] = []
            stale: list[schema.Pod] = []
            for pod in own:
                (stale if self._is_stale(pod, marks, role) else kept).append(pod)
            self._has_pods |= bool(kept)
            taken.difference_update(pod.metadata.name for pod in stale)
            slots, surplus = _fill(role, count, kept, taken)
            taken.update(slot.name for slot in slots)
            made += self._make(role, slots, kept)
            dropped += stale + surplus
        return made, dropped if self._applied else []

    def enlist(self, pods: list[Pod]) -> tuple[list[Pod], list[Gang]]:
        """After `run`: all its pods, as members of the gangs that it implies, and those gangs."""
        # Its pods may show that its operator makes no PodGroups.
        with_operator = not self._has_pods or any(map(constraints.gang_membership, pods))
        return self._gangs.enlist(self._with_roles(pods), with_operator)

    def running_groups(self, pods: list[Pod]) -> list[Gang]:
        """For a dump that lacks its PodGroups."""
        return self._gangs.of_running(self._with_roles(pods))

    def role_of(self, pod: Pod) -> Role | None:
        marks = self._marks(pod.demand.labels)
        return None if marks is None else self._roles[marks]

    def _with_roles(self, pods: list[Pod]) -> list[tuple[Pod, Role | None]]:
        return [(pod, self.role_of(pod)) for pod in pods]

    def _marks(self, labels: Mapping[str, str | None]) -> Marks | None:
        """Those of the role that a pod with these labels has, if it has one."""
        shown = (tuple((key, labels.get(key)) for key in keys) for keys in self._key_sets)
        return next((marks for marks in shown if marks in self._roles), None)

    def _members(self, pods: Iterable[schema.Pod]) -> dict[Marks | None, list[schema.Pod]]:
        members = defaultdict(list)
        for pod in pods:
            members[self._marks(pod.metadata.labels or {})].append(pod)
        return members

    def _changed(self, before: Mapping[Marks, Role]) -> set[Marks]:
        """The roles whose pods would differ, with those that are new or gone."""

        def outcome(role: Role | None) -> Pod | None:
            if role is None:
                return None
            labels = _labels(role, dict.fromkeys(role.stand_ins, ""))
            sample = self._create(role, Slot("sample"), labels)
            # A gang's new size restarts no pod, and only the dump can have a webhook's stamp.
            unstamped = replace(sample.submission, user=NOBODY)
            return replace(sample, membership=None, warnings=(), submission=unstamped)

        return {
            marks
            for marks in before.keys() | self._roles.keys()
            if outcome(before.get(marks)) != outcome(self._roles.get(marks))
        }

    def _is_stale(self, pod: schema.Pod, marks: Marks, role: Role) -> bool:
        if self._stale is not None:
            return marks in self._stale
        return self._applied and not changes.made_from(pod, role.template)

    def _make(self, role: Role, slots: list[Slot], kept: Sequence[schema.Pod]) -> Iterator[Pod]:
        """The first pod passes admission; the others copy it where nothing else could differ."""
        if not slots:
            return
        newest = max(filter(_is_active, kept), key=_age, default=None)
        running = schema.strings(newest.metadata.labels if newest else None)
        labels = _labels(role, {key: running.get(key, own) for key, own in role.stand_ins.items()})
        first = self._create(role, slots[0], labels)
        self.forms_gangs |= first.membership is not None
        reads_labels = bool(slots[0].labels) and (
            leader_worker_sets.SUBGROUP_KEY in slots[0].labels
            or _reads_own_labels(role.template.spec)
        )
        reads_uid = first.submission.application.endswith(first.uid)
        for slot in slots:
            if slot.node or reads_labels or reads_uid:
                yield self._create(role, slot, labels)
                continue
            demand = first.demand
            if slot.labels:
                demand = replace(demand, labels=FrozenMap({**demand.labels, **slot.labels}))
            uid = derived_uid("Pod", self._namespace, slot.name)
            yield replace(first, uid=uid, name=slot.name, demand=demand)

    def _create(self, role: Role, slot: Slot, labels: Mapping[str, str]) -> Pod:
        metadata = schema.Metadata(
            name=slot.name,
            namespace=self._namespace,
            labels={**labels, **slot.labels},
            annotations=(role.template.metadata or schema.NO_METADATA).annotations,
        )
        pod = self._new.create(schema.Pod(metadata, role.template.spec), slot.node, self._name)
        if role.obstacles:
            pod = replace(pod, obstacles=role.obstacles + pod.obstacles)
        if unmodelled := role.unmodelled + self._workload.unmodelled:
            return replace(pod, unmodelled=pod.unmodelled + unmodelled)
        return pod


def _roles(
    workload: Workload, nodes: Sequence[Node], applied: schema.Metadata | None = None
) -> dict[Marks, Role]:
    """`applied` is the metadata of a manifest that leaves the workload's spec as it is."""
    roles: dict[Marks, Role] = {}
    total, applied = 0, applied or workload.metadata
    passes_down = not constraints.ANNOTATIONS.isdisjoint(applied.annotations or ())
    workload.stated_size()  # It refuses a count past the limit before the roles are made.
    try:
        for role in workload.roles(nodes):
            total = within_limit(total + role.count)
            if passes_down:
                owners = applied, role.template.metadata
                template = inheriting(role.template, constraints.WORKLOAD_ANNOTATIONS, *owners)
                role = dataclasses.replace(role, template=template)
            roles[tuple(role.marks.items())] = role
    except placement.Unknown:
        return {}  # Only a newer Kubernetes can say where this dumped DaemonSet belongs.
    return roles


def _labels(role: Role, stand_ins: Mapping[str, str]) -> dict[str, str]:
    own = schema.strings(role.template.metadata.labels if role.template.metadata else None)
    return {**own, **role.labels, **role.marks, **stand_ins}


def _reads_own_labels(spec: schema.PodSpec) -> bool:
    keys = ("match_label_keys", "mismatch_label_keys")
    return any(getattr(part, name, None) for _, part in walk(spec) for name in keys)


def _is_active(pod: schema.Pod) -> bool:
    return not is_finished(pod) and not pod.metadata.deletion_timestamp


def _age(pod: schema.Pod) -> float:
    created = pod.metadata.creation_timestamp
    return created.timestamp() if created else math.inf


def _fill(
    role: Role, count: int, pods: Sequence[schema.Pod], taken: set[str]
) -> tuple[list[Slot], list[schema.Pod]]:
    """The slots that need a pod, and the pods that are too many."""
    succeeded = [pod for pod in pods if pod.status and pod.status.phase == "Succeeded"]
    if role.fixed:
        slots = {slot.identity or slot.name: slot for slot in islice(role.slots, count)}
        unfinished = [pod for pod in pods if not is_finished(pod)]
        held = set(map(role.identify, unfinished + succeeded))
        empty = [slot for key, slot in slots.items() if key not in held and slot.vacant]
        surplus = [pod for pod in unfinished if role.identify(pod) not in slots]
        return [slot for slot in empty if slot.name not in taken], surplus
    # Like Kubernetes, scale down from the unbound pods, and then from the youngest.
    active = sorted(filter(_is_active, pods), key=lambda pod: (not pod.spec.node_name, _age(pod)))
    held = set(map(role.identify, active))
    if role.completions is not None:
        count = max(min(count, role.completions - len(succeeded)), 0)
        held.update(map(role.identify, succeeded))
    free = (s for s in role.slots if (s.identity or s.name) not in held and s.name not in taken)
    return list(islice(free, max(count - len(active), 0))), active[count:]
