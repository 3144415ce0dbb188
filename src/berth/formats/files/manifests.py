"""Files of Kubernetes objects, as the nodes, pods, objects and queues that a cluster would hold."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from berth.formats import dra, kueue
from berth.formats.documents import Document, Source, read
from berth.formats.errors import InputError
from berth.formats.files import configs
from berth.formats.files.checks import queue_objects, skipped
from berth.formats.files.controllers import complete, expand, expansions_of, with_group_claims
from berth.formats.files.cores import CoreInputs
from berth.formats.files.expansion import Expansion
from berth.formats.files.inventory import Entry, Inventory
from berth.formats.files.new_pods import NewPods
from berth.formats.files.pod_grouper import grouped
from berth.formats.kubernetes import budgets, schema
from berth.formats.kubernetes.admission.plugins import Admission
from berth.formats.kubernetes.admission.quotas import Quotas, ResourceQuota, count_key, unmarked
from berth.formats.kubernetes.pods.owners import Key, ancestors
from berth.formats.kubernetes.pods.time_limits import within
from berth.formats.kubernetes.schema import is_finished
from berth.formats.kubernetes.version import kubelet_version, newest
from berth.formats.objects import unmodelled
from berth.formats.objects.kinds import OBJECT_KINDS
from berth.formats.objects.nodes import namespace_quota, to_namespace, to_node
from berth.formats.objects.pods import PodReader
from berth.formats.topology.compute_domains import ComputeDomain
from berth.formats.topology.trees import HyperNode, Topology
from berth.formats.workloads.roles import Workload
from berth.model.answers import Skipped
from berth.model.cards import Cards
from berth.model.dialects import Dialect, QueueObject
from berth.model.frozen import all_of, of_type
from berth.model.gangs import Gang, GangKey, PriorityClass
from berth.model.node import Namespace, Node
from berth.model.objects import ClusterObject
from berth.model.pod import Owner, Pod
from berth.model.queues import QueueConfig
from berth.model.refusal import Refusal
from berth.model.versions import KubernetesVersion

if TYPE_CHECKING:
    from berth.formats.files.kueue.outcome import Outcome
    from berth.formats.files.kueue.scope import Scope
    from berth.queues.kueue.values import Setback
    from berth.queues.kueue.verdicts import Manner

_NO_OBJECTS = "it holds no Kubernetes object: nothing in it has a `kind`"


def load(
    sources: Iterable[Source], progress: Callable[[int, int], None] | None = None
) -> "Manifests":
    """Read files, folders, `-` and mappings. Bad input raises `InputError`, here or in `pods`."""
    return Manifests(take_inventory(sources, progress))


def take_inventory(
    sources: Iterable[Source], progress: Callable[[int, int], None] | None = None
) -> Inventory:
    has_objects: dict[str, bool] = {}
    missing: list[tuple[str, str]] = []
    inventory = Inventory(
        read(sources, progress, has_objects, lambda *it: missing.append(it)), missing
    )
    # An empty file or pipe is what a failed `kubectl get` or `helm template` leaves.
    for name in (name for name, has_any in has_objects.items() if not has_any):
        if any(Path(each.file).is_relative_to(name) for each in inventory.queue_files):
            continue
        if not inventory.entries and not any(has_objects.values()):
            raise InputError(name, None, _NO_OBJECTS)
        inventory.warn_at(name, _NO_OBJECTS)
        inventory.skipped = [
            (document, each)
            for document, each in inventory.skipped
            if each.fails_strict or not Path(document.file).is_relative_to(name)
        ]
    return inventory


class Manifests:
    """What `load` found: nodes, pods, other objects, queues and warnings."""

    def __init__(self, inventory: Inventory) -> None:
        self.nodes: list[Node] = []
        self.namespaces: list[Namespace] = []
        self._inventory, self._queue_warnings = inventory, tuple[str, ...]()
        self.replaced: list[Pod] = []
        """After `pods`: the dump's pods that a manifest has replaced or scaled away."""
        self.cluster_objects: list[ClusterObject] = []
        """After `pods`: the gangs, the budgets, and whatever else `OBJECT_KINDS` lists."""
        self.skipped = list(inventory.unread)
        """Unread files, objects of unknown kinds, and after `pods` the suspended workloads."""
        self.admission: Outcome | None = None
        """After `pods`, if the input has Kueue's queues."""
        self._kueue = _kueue_of(inventory)
        self._classes: list[PriorityClass] = []
        self._entries, self._warn = inventory.entries, inventory.warn
        self._metadata = {key: entry.object.metadata for key, entry in self._entries.items()}
        self.vendors = configs.vendors(inventory)
        self._reader = PodReader(movable=True, vendors=self.vendors)
        nodes = all_of(schema.Node, self.objects())
        self._reader.version = newest(kubelet_version(each.status) for each in nodes)
        self.quotas, admission = Quotas(), Admission(self.objects(), self._reader.version)
        self._new = NewPods(admission, self._reader, self.quotas)
        self._queues = self._read_queues()
        self._skip(inventory.skipped)
        cores = CoreInputs(inventory)
        for entry in self._entries.values():
            if isinstance(entry.object, schema.Node):
                with entry:
                    self.nodes.append(cores.completed(to_node(entry.object, self.vendors), entry))
                cards = of_type(Cards, self.nodes[-1].details)
                for word, fault in cards.faults.items() if cards else ():
                    warning = f"{entry} has no {word} cards to share: {fault}"
                    self._warn(entry.document, ("metadata", "annotations"), warning)
            elif isinstance(entry.object, schema.Namespace):
                self.namespaces.append(to_namespace(entry.object))
                for warning in namespace_quota(entry.object)[1]:
                    self._warn(entry.document, ("metadata", "annotations"), warning)
            elif isinstance(entry.object, schema.PriorityClass):
                self._classes.append(self._reader.class_seen(entry.object))
            elif isinstance(entry.object, ComputeDomain):
                self._reader.compute_domains.see(entry.object)
            elif isinstance(entry.object, ResourceQuota):
                with entry:
                    self.quotas.add(entry.object)

    def objects(self) -> list[schema.Object]:
        """As they were written, for what the model leaves out."""
        return [entry.object for entry in self._entries.values()]

    def trees(self) -> list[ClusterObject]:
        """The valid Topologies and HyperNodes, for those who need them before `pods`."""
        found: list[ClusterObject] = []
        for key, entry in self._entries.items():
            if isinstance(entry.object, Topology | HyperNode):
                with suppress(schema.InvalidObject):
                    found += OBJECT_KINDS[key.group, key.kind].convert(entry.object)
        return found

    @property
    def warnings(self) -> list[str]:
        """Complete after `pods`."""
        return [*self._queue_warnings, *self._inventory.warnings]

    @property
    def faults(self) -> list[InputError]:
        """Of queue objects that their own system would refuse."""
        return self._inventory.faults

    @property
    def queues(self) -> QueueConfig | None:
        """None without a queue file. A bad one raises only here, so that another can replace it."""
        if isinstance(self._queues, InputError):
            raise self._queues
        return self._queues

    def pods(
        self,
        nodes: Sequence[Node],
        manner: "Manner" = "alone",
        retried: frozenset["Setback"] = frozenset(),
    ) -> list[Pod]:
        """Every unfinished pod and those that workloads would make on `nodes`, in input order.

        `manner` and `retried` are for Kueue's admission.
        """
        owners = {key: ancestors(each, self._metadata) for key, each in self._metadata.items()}

        def is_managed(key: Key) -> bool:
            return self._kueue is not None and self._kueue.manages(self._entries[key], owners[key])

        expansions = expansions_of(self._inventory, self._new, nodes, owners, is_managed)
        made, dropped = expand(self._entries, expansions, owners)
        families: dict[Key, list[int]] = {k: [] for k, v in expansions.items() if v.forms_gangs}
        self.replaced = []
        pods: list[Pod] = []
        sources: list[Key] = []
        for key, entry in self._entries.items():
            start = len(pods)
            if key in made:
                pods += _owned(made[key], owners[key][-1] if owners[key] else key)
            elif isinstance(entry.object, schema.Pod):
                own = self._read(entry)
                target = self.replaced if key in dropped else pods
                target += _owned(own, owners[key][-1]) if owners[key] else own
                if entry.previous and not entry.dumped:
                    self.replaced += self._read(entry.previous)
            if key in made and (held := self._held(entry, expansions[key])):
                pods[start:] = (replace(it, obstacles=held, unmodelled=()) for it in pods[start:])
            elif pods[start:] and (workloads := self._workloads((key, *owners[key]))):
                pods[start:] = _under(workloads, pods[start:])
            sources += [key] * (len(pods) - start)
            self._warn_of(entry, pods[start:])
            for head in filter(families.__contains__, (key, *owners[key])) if families else ():
                families[head] += range(start, len(pods))
        cluster_objects = list(self._cluster_objects(pods))
        gangs = {
            cluster_object.key: cluster_object
            for cluster_object in cluster_objects
            if isinstance(cluster_object, Gang)
        }
        for key, positions in families.items():
            self._enlist(expansions[key], self._entries[key], pods, positions, gangs)
        if any(each.dialect is Dialect.KAI for each in all_of(QueueObject, cluster_objects)):
            pods = grouped(pods, gangs, self._entries, self._classes)
        completed, pods = complete(gangs, pods, self._succeeded())
        cluster_objects = [
            *self._classes,
            *completed,
            *(it for it in cluster_objects if not isinstance(it, Gang)),
        ]
        self.cluster_objects = with_group_claims(cluster_objects)
        pods = [
            replace(pod, position=position) if pod.created == math.inf else pod
            for position, pod in enumerate(pods, 1)
        ]
        if self._kueue and self._kueue.has_queues:
            from berth.formats.files.kueue.members import Origins
            from berth.formats.files.kueue.outcome import Outcome

            origins = Origins(pods, sources, owners, expansions, dropped)
            self.admission = Outcome(
                origins, self._kueue, self.cluster_objects, nodes, self._new, manner, retried
            )
            pods, sources = self.admission.pods()
            self.replaced += self.admission.leaving
        if self.quotas:
            pods = list(self._within_quotas(pods, sources))
            self.replaced = list(map(unmarked, self.replaced))
        self._name_unplanned(expansions)
        return pods

    def _held(self, entry: Entry, expansion: Expansion) -> tuple[Refusal, ...]:
        """For a workload that stays suspended, where admission will not judge it."""
        scope, written = self._kueue, entry.object
        if not (expansion.is_queued and isinstance(written, Workload)):
            return ()
        if scope and (cause := scope.holds(entry.key, written, expansion)):
            return (Refusal("NotAdmitted", cause),)
        is_held = expansion.is_held and not (scope and scope.has_queues and expansion.is_managed)
        cause = scope.stated_cause(entry.key) if scope and is_held else ""
        message = "Kueue has not admitted it" + f": {cause}" * bool(cause)
        return (Refusal("NotAdmitted", message),) if is_held else ()

    def _within_quotas(self, pods: list[Pod], sources: list[Key]) -> Iterator[Pod]:
        """Workloads are created in input order, and then their pods."""
        quotas, is_new = self.quotas, dict[Key, bool]()
        for key, entry in self._entries.items():
            if isinstance(entry.object, Workload):
                is_new[key] = not (entry.dumped or entry.previous)
        stored = ((it.namespace, count_key(it.group, it.kind)) for it in is_new if not is_new[it])
        written = {
            key[2:]
            for key, entry in self._entries.items()
            if key.kind.endswith("Claim") and not (entry.dumped or entry.previous)
        }
        quotas.count(pods, self.replaced, self.cluster_objects, stored, written)
        refusals = {
            key: quotas.create_object(key.namespace, count_key(key.group, key.kind))
            for key in filter(is_new.get, is_new)
        }
        return map(quotas.create_pod, pods, map(refusals.get, sources))

    def _workloads(self, keys: Iterable[Key]) -> list[Workload]:
        entries = filter(None, map(self._entries.get, keys))
        return [entry.object for entry in entries if isinstance(entry.object, Workload)]

    def _name_unplanned(self, expansions: dict[Key, Expansion]) -> None:
        found = []
        for key, expansion in expansions.items():
            entry = self._entries[key]
            if expansion.is_paused:
                identity = entry.document.api_version, key.kind, key.namespace, key.name
                cause = "a suspended workload makes no pods"
                found.append((entry.document, Skipped(*identity, skipped.SUSPENDED, cause, False)))
            elif expansion.is_submitted and expansion.is_queued and not self.admission:
                message = f"{entry} is planned as if admitted: the input has none of Kueue's queues"
                self._warn(entry.document, ("metadata", "labels"), message)
            elif self._kueue and (cause := self._kueue.bypass(key, expansion)):
                message = f"{entry} starts without its queue, as {cause}"
                self._warn(entry.document, ("metadata", "labels"), message)
        self._skip(found)

    def _skip(self, found: list[tuple[Document, Skipped]]) -> None:
        self.skipped += (each for _, each in found)
        for document, warning in skipped.warnings(found):
            self._warn(document, ("kind",), warning)

    def _read_queues(self) -> QueueConfig | InputError | None:
        try:
            file = configs.queue_file(self._inventory)
        except InputError as error:
            return error
        if file is None:
            return None
        self._queue_warnings = file.warnings
        self._reader.reads_task_groups = not file.settings.disable_gang_scheduling
        self._reader.unique_applications = file.settings.admission.generate_unique_app_id
        return file.config if file.present else None

    def _cluster_objects(self, pods: list[Pod]) -> Iterator[ClusterObject]:
        if self._reader.version != KubernetesVersion():
            yield self._reader.version
        yield from configs.volcano_settings(self._inventory)
        for template in self._reader.compute_domains.templates():
            if Key(dra.GROUP, "ResourceClaimTemplate", *template.key) not in self._entries:
                yield template
        counter, queues = None, dict[QueueObject, Entry]()
        for key, entry in self._entries.items():
            if (kind := OBJECT_KINDS.get((key.group, key.kind))) is None:
                continue
            value = entry.object
            if isinstance(value, budgets.DisruptionBudget) and not value.is_counted:
                counter = budgets.BudgetCounter(pods) if counter is None else counter
                value = budgets.with_status(value, counter)
            try:
                with entry:
                    converted = list(kind.convert(value))
            except schema.InvalidObject as fault:
                self._inventory.refuse(entry, fault.path, str(fault))
                continue
            queues.update(dict.fromkeys(all_of(QueueObject, converted), entry))
            yield from converted
        self._judge_queues(queues)

    def _judge_queues(self, entries: dict[QueueObject, Entry]) -> None:
        for queue, fault in queue_objects.faults(list(entries)):
            self._inventory.refuse(entries[queue], ("spec",), fault)
        for queue, entry in entries.items():
            for doubt in queue_objects.doubts(queue):
                self._inventory.warn(entry.document, ("spec",), f"{entry}: {doubt}")

    @staticmethod
    def _enlist(
        expansion: Expansion,
        entry: Entry,
        pods: list[Pod],
        positions: list[int],
        gangs: dict[GangKey, Gang],
    ) -> None:
        """A manifest changes its PodGroup. A dump's is already as its operator made it."""
        members, formed = expansion.enlist([pods[position] for position in positions])
        for position, member in zip(positions, members, strict=True):
            pods[position] = member
        gangs |= {gang.key: gang for gang in formed if not (entry.dumped and gang.key in gangs)}
        for gang in expansion.running_groups(members):
            gangs.setdefault(gang.key, gang)

    def _succeeded(self) -> Iterator[Pod]:
        for entry in self._entries.values():
            pod = entry.object
            if isinstance(pod, schema.Pod) and pod.status and pod.status.phase == "Succeeded":
                with entry:
                    yield self._reader.convert(pod)

    def _warn_of(self, entry: Entry, pods: list[Pod]) -> None:
        for warning in {warning: None for pod in pods for warning in pod.warnings}:
            self._warn(entry.document, ("metadata", "annotations"), f"{entry}: {warning}")

    def _read(self, entry: Entry) -> list[Pod]:
        """The entry's pod, unless it has finished."""
        if not isinstance(entry.object, schema.Pod) or is_finished(entry.object):
            return []
        with entry:
            if not entry.dumped:
                return [self._new.create(entry.object)]
            return [self.quotas.marked(self._reader.convert(entry.object), entry.object.spec, True)]


def _kueue_of(inventory: Inventory) -> "Scope | None":
    if not inventory.kueue_configs and all(key.group != kueue.GROUP for key in inventory.entries):
        return None
    from berth.formats.files.kueue.scope import Scope

    return Scope(inventory)


def _under(workloads: list[Workload], pods: list[Pod]) -> Iterator[Pod]:
    """With what their workloads, the nearest first, say of them."""
    unknown = tuple(each for it in workloads for each in unmodelled.of_workload(it.metadata))
    survives = workloads[0].survives_eviction() if pods else None
    for pod in pods:
        if deadline := workloads[0].deadline(pod.demand.labels):
            pod = within(pod, deadline)
        if unknown:
            pod = replace(pod, unmodelled=tuple(dict.fromkeys(pod.unmodelled + unknown)))
        yield pod.surviving(survives)


def _owned(pods: list[Pod], key: Key) -> list[Pod]:
    owner = Owner(key.kind, key.name)
    return [pod if pod.owner == owner else replace(pod, owner=owner) for pod in pods]
