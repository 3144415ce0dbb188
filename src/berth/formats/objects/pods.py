"""Pods that have passed admission, from the API's objects to the model's values."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import replace

from berth.formats.dialects import fractions, naming
from berth.formats.dialects.naming import KAI_SCHEDULER
from berth.formats.dra.requests import pod_claims
from berth.formats.gangs.conventions import RESERVATION, Convention, read_reservation
from berth.formats.hami.reading import ShareReader
from berth.formats.kubelet.containers import MIRROR, is_guaranteed, to_containers
from berth.formats.kubernetes import schema
from berth.formats.kubernetes.admission.quota_usage import scopes_of
from berth.formats.kubernetes.names import derived_uid
from berth.formats.kubernetes.pods import placement
from berth.formats.kubernetes.pods.defaults import with_defaults
from berth.formats.kubernetes.pods.disruption import disruption_of
from berth.formats.kubernetes.pods.features import needed_features
from berth.formats.kubernetes.pods.owners import apparent_owner
from berth.formats.kubernetes.pods.requests import (
    Given,
    effective_requests,
    given_to,
    host_ports,
    too_broad,
)
from berth.formats.kubernetes.pods.time_limits import TIME_LIMIT, time_limit
from berth.formats.kubernetes.schema import DEFAULT_NAMESPACE, is_finished
from berth.formats.kubernetes.volumes.storage import inline_disks, pod_volumes
from berth.formats.objects import members, unmodelled
from berth.formats.objects.memo import Memo
from berth.formats.topology import constraints, exclusive, ranks
from berth.formats.topology.compute_domains import ComputeDomains
from berth.formats.yunikorn import submissions, task_groups
from berth.model.cpus import Containers
from berth.model.demand import Demand
from berth.model.frozen import EMPTY, FrozenMap, interned
from berth.model.gangs import Membership, PriorityClass
from berth.model.pod import USUAL_DISRUPTION, Pod, Submission
from berth.model.queues import NOBODY
from berth.model.refusal import Refusal
from berth.model.selectors import Labels
from berth.model.shares import QuotaScopes
from berth.model.topology import Constraints
from berth.model.vendors import VENDORS, Vendor
from berth.model.versions import KubernetesVersion
from berth.model.words import plural

H = TypeVar("H", bound=Hashable)


_NO_AFFINITY = schema.Affinity()
_TELLING_LABELS = submissions.LABELS | members.LABELS | naming.LABELS
_TELLING_ANNOTATIONS = submissions.ANNOTATIONS | members.ANNOTATIONS


class FromJob(NamedTuple):
    """What only a pod's Job tells."""

    topology: Constraints = ()
    size: int | None = None
    """For one of a JobSet's, whose pods' ranks go on from those of the Job before."""


NO_JOB = FromJob()


class PodReader:
    """Converts pods, and lets those with equal specs share their values."""

    def __init__(self, *, movable: bool = False, vendors: Sequence[Vendor] = VENDORS) -> None:
        """`movable` is for a plan, which may place a bound pod again, and tells its warnings."""
        self.trusts: Callable[[schema.Pod], bool] = lambda pod: True
        """Whether a pod's user stamp is believed. Otherwise its user is nobody."""
        self.unique_applications = False
        """YuniKorn's `generateUniqueAppId`: a pod that names no application is one of its own."""
        self.reads_task_groups = True
        """False under YuniKorn's `disableGangScheduling`."""
        self.version, self.compute_domains = KubernetesVersion(), ComputeDomains()
        """They count for the pods that are read from now on."""
        self._classes: dict[str | None, PriorityClass] = {}
        self._movable = movable
        self._shares = ShareReader(vendors)
        self.memo = memo = Memo()
        self._part, self._intern = memo.part, memo.intern

    def share_by(self, vendors: Sequence[Vendor]) -> None:
        """These rows count for the pods that are read from now on."""
        self._shares = ShareReader(vendors)

    def class_seen(self, written: schema.PriorityClass) -> PriorityClass:
        """It counts for the pods that are read from now on."""
        metadata = written.metadata
        known = self._classes[metadata.name] = PriorityClass(
            metadata.name or "",
            written.value or 0,
            preempts=written.preemption_policy != "Never",
            spared=bool(submissions.asks_to_be_spared(metadata)),
            protected=unmodelled.is_protected(unmodelled.marks_of(metadata)),
        )
        return known

    def class_gone(self, name: str) -> None:
        self._classes.pop(name, None)

    def read(self, pod: schema.Pod, job: FromJob = NO_JOB) -> Pod | None:
        """None for a finished pod, which holds nothing."""
        return None if is_finished(pod) else self.convert(pod, job=job)

    def convert(self, pod: schema.Pod, *, stored: bool = True, job: FromJob = NO_JOB) -> Pod:
        """`stored` is false for a pod that no API server has seen."""
        pod = pod if stored else exclusive.as_stored(pod)
        metadata, spec = pod.metadata, pod.spec
        name, namespace = metadata.name or "", interned(metadata.namespace or DEFAULT_NAMESPACE)
        unknown: list[str] = []
        sized = schema.PodSpec(
            spec.containers,
            spec.init_containers,
            spec.resources,
            spec.overhead,
            host_network=spec.host_network,
            host_users=spec.host_users,
        )
        asked, containers = self._part(self._room, sized, given_to(pod, self.version))
        demand = self._demand(pod, namespace, asked, stored, unknown)
        if containers and (static_uid := (metadata.annotations or {}).get(MIRROR)):
            containers = replace(containers, static_uid=static_uid)
        owner = apparent_owner(metadata)
        created = metadata.creation_timestamp
        started = pod.status.start_time if pod.status else None
        waiting = not spec.node_name
        marks, class_ = unmodelled.marks_of(metadata), self._classes.get(spec.priority_class_name)
        unknown += unmodelled.of_pod(pod, marks, demand.resources, stored)
        disruption, ignored = disruption_of(pod)
        if class_ and spec.priority is None:  # A trimmed dump.
            policy = spec.preemption_policy or (None if class_.preempts else "Never")
            spec = replace(spec, priority=class_.value, preemption_policy=policy)
        obstacles = too_broad(spec, demand) if waiting else ()
        if waiting and spec.scheduling_gates:
            obstacles += gate_refusals([gate.name or "" for gate in spec.scheduling_gates])
        plain = Pod(
            uid=metadata.uid or derived_uid("Pod", namespace, name),
            name=name,
            demand=demand,
            node=spec.node_name or None,
            priority=spec.priority or 0,
            created=created.timestamp() if created else math.inf,
            terminating=bool(metadata.deletion_timestamp),
            scheduler=spec.scheduler_name or "default-scheduler",
            owner=owner,
            obstacles=obstacles,
            unmodelled=tuple(dict.fromkeys(unknown)) if unknown else (),
            preempts=spec.preemption_policy != "Never",
            spared=class_ is not None and class_.spared,
            protected=bool(
                (marks and unmodelled.is_protected(marks)) or (class_ and class_.protected)
            ),
            nominated=(pod.status.nominated_node_name or None) if waiting and pod.status else None,
            details=(containers,) if containers else (),
            started=started.timestamp() if started else None,
            disruption=USUAL_DISRUPTION if waiting else disruption,
            warnings=ignored if waiting or self._movable else (),
        )
        if spec.active_deadline_seconds or TIME_LIMIT in (metadata.annotations or ()):
            plain = self._timed(pod, plain)
        extended = None if waiting or not pod.status else pod.status.extended_resource_claim_status
        if spec.resource_claims or extended:
            plain = replace(plain, details=(*plain.details, pod_claims(pod)))
        if spec.volumes and (volumes := pod_volumes(spec.volumes, self._movable or not stored)):
            plain = replace(plain, details=(*plain.details, self._intern(volumes)))
        if spec.volumes and (disks := inline_disks(spec.volumes)):
            plain = replace(plain, details=(*plain.details, self._intern(disks)))
        if waiting and (slips := self._shares.misplaced(metadata)):
            plain = replace(plain, warnings=plain.warnings + slips)
        if self._shares.concerns(demand.resources):
            plain = self._sharing(pod, plain, stored)
        if metadata.annotations and not metadata.annotations.keys().isdisjoint(
            fractions.ANNOTATIONS
        ):
            plain = self._fractional(pod, plain)
        if fractions.reserved_group(plain):
            plain = fractions.as_reservation(plain)
        if spec.resource_claims and (cliques := self.compute_domains.constraints(pod)):
            job = job._replace(topology=cliques + job.topology)
        if not (self.unique_applications or job.topology) and _is_plain(pod):
            return plain
        spared = submissions.asks_to_be_spared(metadata)
        submitted = replace(
            plain,
            submission=self._submission(pod, plain),
            spared=plain.spared if spared is None else spared,
        )
        return self._enlisted(pod, submitted, job)

    def _fractional(self, written: schema.Pod, pod: Pod) -> Pod:
        """Under another name than KAI's, its webhook has not prepared the pod for a fraction."""
        if pod.scheduler == KAI_SCHEDULER:
            rest = tuple(each for each in pod.unmodelled if each not in unmodelled.FRACTIONS)
            pod = replace(pod, unmodelled=rest)
        return fractions.with_fraction(written, pod)

    def _timed(self, written: schema.Pod, pod: Pod) -> Pod:
        """Offline, a running pod's bad limit is told too: it is why a start is unknown."""
        limit, warnings = time_limit(written)
        told = warnings if self._movable or not pod.node else ()
        return replace(pod, time_limit=limit, warnings=pod.warnings + told)

    def _sharing(self, written: schema.Pod, pod: Pod, stored: bool) -> Pod:
        if scopes := scopes_of(written.spec):
            pod = replace(pod, details=(*pod.details, self._intern(QuotaScopes(scopes))))
        sized = schema.PodSpec(written.spec.containers, written.spec.init_containers)
        telling = self._shares.telling(written.metadata.annotations)
        asked = self._part(self._shares.asked, sized, telling, pod.demand.resources, not stored)
        if asked.requests != pod.demand.resources:
            pod = replace(pod, demand=self._intern(replace(pod.demand, resources=asked.requests)))
        record = self._shares.record(written, pod, asked.shares) if pod.node else None
        details = (*pod.details, *filter(None, (asked.shares, record)))
        if pod.node:
            return replace(pod, details=details)
        obstacles, warnings = pod.obstacles + asked.obstacles, pod.warnings + asked.warnings
        return replace(pod, details=details, obstacles=obstacles, warnings=warnings)

    def _submission(self, written: schema.Pod, pod: Pod) -> Submission:
        metadata, user = written.metadata, NOBODY
        application = submissions.named_application(metadata)
        if self.unique_applications and not application:
            application = submissions.generated_application(pod.namespace, unique=True)
        stamp = (metadata.annotations or {}).get(submissions.USER_STAMP)
        if stamp and self.trusts(written):
            user = self._part(submissions.stamped_user, stamp)
        application = submissions.with_uid(application, pod.uid)
        queue, named = submissions.named_queue(metadata), naming.named_queue(written)
        return self._intern(Submission(application, queue, user, named))

    def _enlisted(self, written: schema.Pod, pod: Pod, job: FromJob) -> Pod:
        """A bound pod keeps its membership, and loses what only a decision would need."""
        metadata = written.metadata
        membership, declaration = self._task_group(metadata, pod)
        membership = members.checked_gang(written) or membership or members.named_gang(written)
        position = _position(metadata, membership, job)
        gang = membership.gang if membership else ""
        asked = constraints.asked(metadata, pod.demand, position, gang)
        if membership or asked.is_stated:
            note = (metadata.annotations or {}).get(RESERVATION)
            membership = replace(
                membership or constraints.siblings(pod, pod.owner),
                role=position.pod_set,
                topology=self._intern(asked.topology),
                noted=self._part(read_reservation, note) if note else None,
                rank=position.rank,
            )
            is_shared = position.rank is None
            pod = replace(pod, membership=self._intern(membership) if is_shared else membership)
        unknown = declaration.unmodelled + asked.unmodelled
        if unknown:
            pod = replace(pod, unmodelled=tuple(dict.fromkeys(pod.unmodelled + unknown)))
        if pod.node:
            return pod
        warnings = pod.warnings + declaration.warnings + asked.warnings
        obstacles = pod.obstacles + declaration.obstacles + asked.obstacles
        return replace(pod, warnings=warnings, obstacles=obstacles)

    def _task_group(
        self, metadata: schema.Metadata, pod: Pod
    ) -> tuple[Membership | None, task_groups.Declaration]:
        annotations = (self.reads_task_groups and metadata.annotations) or {}
        role = annotations.get(task_groups.TASK_GROUP_NAME) or ""
        application = pod.submission.application or submissions.generated_application(pod.namespace)
        declaration = task_groups.Declaration()
        if text := annotations.get(task_groups.TASK_GROUPS):
            parameters = annotations.get(task_groups.PARAMETERS) or ""
            fields = pod.namespace, application, text, parameters, is_guaranteed(pod)
            declaration = self._part(self._declare, *fields)
        if declaration.gang is None and (text or not role):
            return None, declaration
        name = Convention.APPLICATION.gang(application)
        return Membership(name, role, declared=declaration.gang, optional=True), declaration

    def _declare(self, *fields: Any) -> task_groups.Declaration:
        return task_groups.declare(lambda template: self.convert(template, stored=False), *fields)

    def _demand(
        self,
        pod: schema.Pod,
        namespace: str,
        asked: Demand,
        stored: bool,
        unknown: list[str],
    ) -> Demand:
        spec, affinity = pod.spec, pod.spec.affinity or _NO_AFFINITY
        labels = self._part(_labels, pod.metadata.labels) if pod.metadata.labels else EMPTY
        node_affinity = pod_affinity = tolerations = spread = None
        if spec.node_selector or affinity.node_affinity or spec.os:
            wanted = spec.node_selector, affinity.node_affinity, spec.os
            node_affinity = self._rule(unknown, placement.node_affinity, *wanted)
        if affinity.pod_affinity or affinity.pod_anti_affinity:
            sides = affinity.pod_affinity, affinity.pod_anti_affinity
            pod_affinity = self._rule(
                unknown, placement.pod_affinity, *sides, namespace, EMPTY if stored else labels
            )
        if spec.tolerations:
            tolerations = self._rule(unknown, placement.tolerations, spec.tolerations)
        if rules := spec.topology_spread_constraints:
            read = labels if any(each.match_label_keys for each in rules) else EMPTY
            spread = self._rule(unknown, placement.spread, rules, read)
        return self._intern(
            Demand(
                asked.resources,
                namespace,
                labels,
                node_affinity,
                tolerations or (),
                asked.ports,
                pod_affinity,
                spread or (),
                asked.features,
            )
        )

    def _room(self, written: schema.PodSpec, given: Given) -> tuple[Demand, Containers | None]:
        """What follows from the containers."""
        spec = with_defaults(written)
        asked = Demand(
            self._intern(effective_requests(spec, given)),
            ports=self._intern(host_ports(spec)),
            features=tuple(needed_features(spec)),
        )
        return asked, self._intern(to_containers(spec))

    def _rule(self, unknown: list[str], convert: Callable[..., H], *fields: object) -> H | None:
        try:
            return self._part(convert, *fields)
        except placement.Unknown as phrase:
            unknown.append(str(phrase))
            return None


def _is_plain(pod: schema.Pod) -> bool:
    """Most pods say nothing of queues or gangs, and this is all that it costs them."""
    metadata = pod.metadata
    return (
        _TELLING_LABELS.isdisjoint(metadata.labels or ())
        and _TELLING_ANNOTATIONS.isdisjoint(metadata.annotations or ())
        and pod.spec.scheduler_name not in naming.SCHEDULERS
        and not (pod.spec.scheduling_group or pod.spec.workload_ref)
    )


def _position(
    metadata: schema.Metadata, member: Membership | None, job: FromJob
) -> constraints.Position:
    """Task groups and Berth's admission check name every role that their gangs have."""
    labels = metadata.labels or {}
    if ranks.COMPLETION_INDEX not in labels:  # Before Kubernetes 1.28, it is only an annotation.
        index = (metadata.annotations or {}).get(ranks.COMPLETION_INDEX)
        labels = labels | {ranks.COMPLETION_INDEX: index} if index else labels
    is_named = member is not None and (member.role or member.optional)
    return constraints.Position(
        member.role if member and is_named else ranks.pod_set_of(metadata),
        ranks.rank_of(labels, job.size),
        job.size is not None or not ranks.needs_stride(labels),
        job.topology,
    )


def _labels(labels: schema.StringMap) -> Labels:
    return FrozenMap(schema.strings(labels))


def gate_refusals(gates: Sequence[str]) -> tuple[Refusal, ...]:
    names = ", ".join(f'"{gate}"' for gate in gates)
    noun = plural(len(gates), "scheduling gate")
    return (Refusal("SchedulingGated", f"it is held by the {noun} {names}"),)
