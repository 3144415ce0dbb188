"""Kueue's workloads for a plan: as their objects have them, or as Kueue would make them."""

import dataclasses
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from berth.formats import kueue
from berth.formats.files.inventory import Entry
from berth.formats.files.kueue.members import Group, Member, Origins, groups_of
from berth.formats.files.kueue.scope import Scope, owners_of
from berth.formats.kubernetes import schema
from berth.formats.kubernetes.pods.defaults import with_defaults
from berth.formats.kubernetes.pods.owners import Key
from berth.formats.kueue import shapes
from berth.formats.kueue.assignments import TopologyAssignment
from berth.formats.kueue.requests import Inadmissible, PodSets, amounts
from berth.formats.kueue.workloads import DEFAULT_POD_SET, Priorities, read_workload
from berth.formats.workloads import roles
from berth.formats.workloads.apps import LeaderWorkerSet
from berth.formats.workloads.batch import CronJob
from berth.model.frozen import EMPTY, FrozenMap
from berth.model.objects import ClusterObject
from berth.model.quantities import QuantityError, read_list
from berth.model.refusal import Refusal
from berth.model.resources import PODS, describe_amount
from berth.model.selectors import Labels, Selector
from berth.queues.kueue.admission import NOT_ADMITTED
from berth.queues.kueue.values import PodSet, PodSetAssignment, Reservation, Setup, Workload

_NAMING_LABELS = (
    "jobset.sigs.k8s.io/replicatedjob-name",
    "training.kubeflow.org/replica-type",
    "training.kubeflow.org/job-role",
    "ray.io/group",
    "spark-role",
)
_REPLICA_TYPES = ["chief", "master", "launcher", "ps", "worker", "evaluator"]
"""Kueue puts a training job's pod sets in this order, however they are written."""
_Held = Counter[tuple[str, str, str]]
"""By ClusterQueue, flavor and resource."""


@dataclass(slots=True)
class Job:
    """One of Kueue's workloads, with those of the plan's pods that are its."""

    workload: Workload
    members: Sequence[tuple[Member, str | None]] = ()
    """Each with its pod set, or None if it is one too many."""
    entry: Entry | None = None
    """Its Workload, if the plan's pods come from nothing else."""
    restarts: bool = False
    """A manifest has changed it, so Kueue stops the pods that run and queues it anew."""
    domains: Mapping[str, TopologyAssignment] = EMPTY
    """By pod set, those that Kueue has chosen."""


class JobFinder:
    """Making one finds the `jobs`, and the `setup` with the quota that others than those hold."""

    def __init__(
        self,
        origins: Origins,
        scope: Scope,
        cluster_objects: Sequence[ClusterObject],
        node_labels: dict[str, Labels],
    ) -> None:
        self._origins, self._scope, self._node_labels = origins, scope, node_labels
        objects = [entry.object for entry in scope.inventory.entries.values()]
        self._pod_sets = PodSets(scope.config, (*objects, *cluster_objects))
        self._priorities = Priorities(objects)
        self._held = _Held()
        unmatched = {entry.key: entry for entry in scope.workloads.values()}
        found: list[tuple[Key, Job]] = []
        for group in groups_of(origins, scope):
            written = unmatched.pop(group.written.key) if group.written else None
            known = self._read(written) if written else None
            if known and written and not (group.is_new and written.dumped):
                found.append((group.entry.key, self._of_workload(known, group)))
            else:
                with group.head or group.entry:
                    found.append((group.entry.key, self._derived(group)))
        for entry in unmatched.values():
            workload = self._read(entry)
            if job := self._without_pods(workload, entry):
                found.append((entry.key, job))
        places = {key: place for place, key in enumerate(scope.inventory.entries)}
        self.jobs = [job for _, job in sorted(found, key=lambda each: places[each[0]])]
        for place, job in enumerate(self.jobs, 1):
            if job.workload.created == math.inf:
                job.workload = replace(job.workload, position=place)
        self.setup = self._with_reported(scope.setup)

    def _read(self, entry: Entry) -> Workload:
        assert isinstance(entry.object, shapes.Workload)
        with entry:
            workload = read_workload(entry.object, self._pod_sets, self._priorities)
        self._count(workload.reservation)
        return workload

    def _count(self, reservation: Reservation | None) -> None:
        if reservation is None:
            return
        for each in reservation.pod_sets:
            for resource, flavor in each.flavors.items():
                self._held[reservation.cluster_queue, flavor, resource] += each.usage.get(
                    resource, 0
                )

    def _of_workload(self, workload: Workload, group: Group) -> Job:
        names = [each.name for each in workload.pod_sets] or [DEFAULT_POD_SET]
        members = []
        for member in group.members:
            name = names[0]
            if len(names) > 1:
                told = (
                    member.mark(kueue.POD_SET),
                    member.mark(kueue.ROLE_HASH),
                    _name(member, group),
                )
                name = next(filter(names.__contains__, told), None) or self._alike(member, workload)
            members.append((member, name))
        workload = replace(workload, requeues=_is_made_again(group))
        return Job(workload, members, domains=_domains(group.written))

    def _alike(self, member: Member, workload: Workload) -> str:
        """The first pod set that asks for what the pod does."""
        try:
            requests = self._pod_sets.read("", 1, member.template, workload.namespace).requests
        except (Inadmissible, QuantityError):
            requests = None
        alike = (each.name for each in workload.pod_sets if each.requests == requests)
        return next(alike, workload.pod_sets[0].name)

    def _without_pods(self, workload: Workload, entry: Entry) -> Job | None:
        """None if it goes with the pods that a manifest takes away, or is for a job without any."""
        origins, entries, owners = self._origins, self._scope.inventory.entries, owners_of(entry)
        if (
            owners
            and entry.dumped
            and all(
                key in origins.dropped
                or (key in origins.expansions and origins.expansions[key].is_submitted)
                for key in owners
            )
        ):
            return None
        requeues = not owners or any(key.kind != "Pod" for key in owners)
        if entries.keys().isdisjoint(owners):
            return Job(replace(workload, requeues=requeues), entry=entry, domains=_domains(entry))
        return Job(replace(workload, requeues=False)) if workload.reservation else None

    def _derived(self, group: Group) -> Job:
        members, obstacle = list(group.members), _invalidity(group)
        surplus: list[Member] = []
        size = None if group.head else _stated_size(members[0])
        if size is not None:
            members, surplus = members[:size], members[size:]
        try:
            names, pod_sets = self._pod_sets_of(members, group)
        except Inadmissible as error:
            names, pod_sets, obstacle = (
                [DEFAULT_POD_SET] * len(members),
                [],
                obstacle or error.refusal,
            )
        if size is not None and len(members) < size and pod_sets:
            if members[0].mark(kueue.FAST_ADMISSION) == "true":
                names, pod_sets = (
                    [pod_sets[0].name] * len(names),
                    [replace(pod_sets[0], count=size)],
                )
            else:
                cause = f'its pod group "{group.name}" has {len(members):,} of its {size:,} pods'
                obstacle = obstacle or Refusal(NOT_ADMITTED, cause)
        priority, missing = self._priority(group)
        is_new = group.is_new or not (group.head or group.entry).dumped
        created = None if is_new else (group.head or group.entry).object.metadata.creation_timestamp
        workload = Workload(
            group.namespace,
            group.name,
            group.queue,
            tuple(pod_sets),
            priority,
            created.timestamp() if created else math.inf,
            obstacle=obstacle or missing,
            requeues=_is_made_again(group),
        )
        paired = [*zip(members, names, strict=True), *((each, None) for each in surplus)]
        if _has_started(group):
            reservation = self._inferred(workload, paired)
            self._count(reservation)
            workload = replace(workload, reservation=reservation)
        return Job(workload, paired, restarts=group.is_new)

    def _pod_sets_of(self, members: list[Member], group: Group) -> tuple[list[str], list[PodSet]]:
        """The name of each member's pod set, and the pod sets."""
        names, firsts, by_shape = [], dict[str, PodSet](), dict[PodSet, str]()
        for member in members:
            name = _name(member, group) if group.head else ""
            if name not in firsts:
                template = member.template
                if (
                    not group.head
                ):  # The API server has given a pod its defaults before Kueue sees it.
                    template = replace(template, spec=with_defaults(template.spec))
                read = self._pod_sets.read("", 0, template, group.namespace)
                if not name:
                    following = f"role-{len(by_shape) + 1}" if by_shape else DEFAULT_POD_SET
                    name = by_shape.setdefault(read, member.mark(kueue.ROLE_HASH) or following)
                firsts.setdefault(name, read)
            names.append(name)
        counts, least = Counter(names), _min_parallelism(group.head)
        order = list(firsts)
        if group.head and group.head.key.group == "kubeflow.org":
            order.sort(key=lambda name: (*_REPLICA_TYPES, name).index(name))
        elif not group.head and members[0].mark(kueue.ROLE_HASH):
            order.sort()
        return names, [
            replace(firsts[it], name=it, count=counts[it], min_count=least) for it in order
        ]

    def _priority(self, group: Group) -> tuple[int, Refusal | None]:
        known = self._priorities
        name = group.labels.get(kueue.PRIORITY_CLASS)
        if not name and not (group.head or group.entry).dumped and "default" in known.of_workloads:
            name = "default"
        if name and name not in known.of_workloads:
            cause = f'the WorkloadPriorityClass "{name}" does not exist'
            return 0, Refusal("PriorityClassMissing", cause)
        if name:
            return known.of_workloads[name], None
        head = group.head.object if group.head else None
        gang = head.gang() if isinstance(head, roles.Workload) else None
        if gang and group.head and group.head.key.group == "kubeflow.org" and gang.priority_class:
            return known.of_pods.get(gang.priority_class, 0), None
        classed = (it.pod.priority for it in group.members if it.template.spec.priority_class_name)
        return next(classed, known.default), None

    def _inferred(
        self, workload: Workload, members: Sequence[tuple[Member, str | None]]
    ) -> Reservation:
        """Of one that runs, and whose Workload is not in the input: by where its pods may be."""
        setup = self._scope.setup
        local = setup.local_queues.get((workload.namespace, workload.queue))
        queue = setup.cluster_queues.get(local.cluster_queue) if local else None
        assignments = []
        for pod_set in workload.pod_sets:
            pods = [member.pod for member, name in members if name == pod_set.name]
            node = next((self._node_labels.get(pod.node, EMPTY) for pod in pods if pod.node), EMPTY)
            likeness = partial(_likeness, setup, pod_set, node)
            requests = {**pod_set.requests, PODS: 1}
            flavors = {
                resource: max(group.flavors, key=likeness)
                for group in (queue.groups if queue else ())
                for resource in requests.keys() & group.resources
            }
            usage = FrozenMap(
                {resource: requests[resource] * pod_set.count for resource in flavors}
            )
            assignments.append(
                PodSetAssignment(pod_set.name, pod_set.count, FrozenMap(flavors), usage)
            )
        name = queue.name if queue else ""
        return Reservation(name, tuple(assignments), workload.created, is_admitted=True)

    def _with_reported(self, setup: Setup) -> Setup:
        """A ClusterQueue's status also counts the workloads that the input lacks."""
        queues = dict(setup.cluster_queues)
        for entry in self._scope.inventory.entries.values():
            if isinstance(entry.object, shapes.ClusterQueue):
                stored = entry.previous or entry
                if reported := tuple(self._unseen(stored)):
                    queues[entry.key.name] = replace(queues[entry.key.name], reported=reported)
                    listed = ", ".join(describe_amount(name, n) for _, name, n in reported)
                    warning = (
                        f"{entry} has reserved {listed} for workloads that are not in the input"
                    )
                    self._scope.inventory.warn(
                        stored.document, ("status",), f"{warning}, so the plan cannot evict those"
                    )
        return dataclasses.replace(setup, cluster_queues=queues)

    def _unseen(self, entry: Entry) -> Iterator[tuple[str, str, int]]:
        assert isinstance(entry.object, shapes.ClusterQueue)
        for flavor in (entry.object.status and entry.object.status.flavors_reservation) or ():
            with entry:
                totals = amounts(
                    read_list({it.name or "": it.total for it in flavor.resources or ()})
                )
            for resource, total in totals.items():
                if (more := total - self._held[entry.key.name, flavor.name or "", resource]) > 0:
                    yield flavor.name or "", resource, more


def _domains(entry: Entry | None) -> dict[str, TopologyAssignment]:
    status = entry.object.status if entry and isinstance(entry.object, shapes.Workload) else None
    given = (status and status.admission and status.admission.pod_set_assignments) or ()
    return {
        each.name or DEFAULT_POD_SET: each.topology_assignment
        for each in given
        if each.topology_assignment
    }


def _likeness(setup: Setup, pod_set: PodSet, node: Labels, flavor: str) -> tuple[int, bool]:
    """Kueue has added the labels of the flavor to the pods' node selector."""
    wanted = Selector.of(setup.flavors[flavor].labels if flavor in setup.flavors else {})
    selected = pod_set.node_affinity.selector.requirements if pod_set.node_affinity else ()
    is_selected = set(selected).issuperset(wanted.requirements)
    return len(wanted.requirements) if is_selected else -1, wanted.matches(node)


def _name(member: Member, group: Group) -> str:
    """Of its pod set, as Kueue's integration for its kind has it."""
    labels, head = member.pod.demand.labels, group.head.object if group.head else None
    if isinstance(head, LeaderWorkerSet) and head.spec.leader_worker_template.leader_template:
        return (
            "leader" if labels.get("leaderworkerset.sigs.k8s.io/worker-index") == "0" else "worker"
        )
    if labels.get("ray.io/node-type") == "head":
        return "head"
    if group.head and group.head.key.kind == "RayJob" and "ray.io/group" not in labels:
        return "submitter"
    return next(filter(None, map(labels.get, _NAMING_LABELS)), DEFAULT_POD_SET).lower()


def _is_made_again(group: Group) -> bool:
    """Kueue deletes the plain pods that it evicts."""
    return group.head is not None or group.members[0].pod.owner is not None


def _has_started(group: Group) -> bool:
    head = group.head.object if group.head else None
    if group.is_new or (isinstance(head, roles.Workload) and head.suspended):
        return False
    if any(kueue.ADMISSION_GATE in member.gates for member in group.members):
        return False
    is_running_job = group.head is not None and group.head.key.kind not in (
        "StatefulSet",
        "LeaderWorkerSet",
    )
    return is_running_job or any(it.stored or it.pod.node for it in group.members)


def _invalidity(group: Group) -> Refusal | None:
    """What keeps it from even queueing, whatever the quota."""
    for member in group.members:
        for each in member.pod.obstacles:
            if (
                each.final and each.code != "LimitRangeViolated"
            ) or each.code == "PriorityClassMissing":
                return each
    marks = (group.head or group.entry).object.metadata.annotations or {}
    if gate := marks.get(kueue.GATED_BY):
        return Refusal(NOT_ADMITTED, f'its admission is gated by "{gate}"')
    if (
        not group.head
        and group.members[0].mark(kueue.POD_GROUP)
        and not _stated_size(group.members[0])
    ):
        return Refusal(NOT_ADMITTED, f"its pod group needs a count in {kueue.POD_GROUP_SIZE}")
    return None


def _stated_size(member: Member) -> int | None:
    return _number(member.mark(kueue.POD_GROUP_SIZE)) if member.mark(kueue.POD_GROUP) else None


def _min_parallelism(head: Entry | None) -> int | None:
    if head is None or head.key.group != "batch":
        return None
    metadata = head.object.metadata
    if isinstance(head.object, CronJob):
        metadata = head.object.spec.job_template.metadata or schema.NO_METADATA
    return _number((metadata.annotations or {}).get(kueue.MIN_PARALLELISM) or "")


def _number(text: str) -> int | None:
    return (int(text) or None) if text.isascii() and text.isdigit() and len(text) < 10 else None
