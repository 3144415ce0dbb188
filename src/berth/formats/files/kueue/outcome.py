"""The plan's pods after admission: held back, on their flavors' nodes, or evicted."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from berth.formats import kueue
from berth.formats.files.controllers import MAX_PODS
from berth.formats.files.inventory import Entry
from berth.formats.files.kueue import domains
from berth.formats.files.kueue.jobs import Job, JobFinder
from berth.formats.files.kueue.members import Member, Origins
from berth.formats.files.kueue.scope import Scope, owners_of
from berth.formats.files.new_pods import NewPods
from berth.formats.gangs.conventions import Convention
from berth.formats.kubernetes import schema
from berth.formats.kubernetes.admission.plugins import NOT_READY_TAINTS
from berth.formats.kubernetes.names import derived_uid
from berth.formats.kubernetes.pods.owners import Key
from berth.formats.kueue import shapes
from berth.formats.kueue.workloads import DEFAULT_POD_SET
from berth.formats.objects.pods import gate_refusals
from berth.formats.topology.constraints import gang_membership, regrouped
from berth.formats.workloads.roles import MAX_REPLICAS, within_limit
from berth.model import node
from berth.model.demand import Demand, NodeAffinity
from berth.model.frozen import EMPTY, FrozenMap
from berth.model.gangs import Gang, Membership
from berth.model.objects import ClusterObject
from berth.model.pod import Owner, Pod
from berth.model.refusal import FixKind, NearestMiss, Refusal
from berth.model.selectors import Selector
from berth.queues.kueue.admission import NOT_ADMITTED
from berth.queues.kueue.tree import Node
from berth.queues.kueue.values import PodSet, PodSetAssignment, Setback, Setup, Workload
from berth.queues.kueue.verdicts import Manner, Verdict, Verdicts

RETRY = Refusal(
    "AdmissionCheckRetry",
    "its pods cannot all be placed, so Berth's admission check has Kueue take its quota back",
)


class Seat(NamedTuple):
    """What admission says of one pod."""

    job: int
    queue: str | None
    pod_set: PodSetAssignment | None

    @property
    def flavors(self) -> dict[str, str]:
        return dict(self.pod_set.flavors) if self.pod_set else {}


class Outcome:
    """Making one runs the admission."""

    def __init__(
        self,
        origins: Origins,
        scope: Scope,
        cluster_objects: Sequence[ClusterObject],
        nodes: Sequence[node.Node],
        new: NewPods,
        manner: Manner,
        retried: frozenset[Setback] = frozenset(),
    ) -> None:
        """`retried` are the `setbacks` of earlier outcomes."""
        self._node_labels = {it.name: it.labels for it in nodes}
        finder = JobFinder(origins, scope, cluster_objects, self._node_labels)
        self._jobs, self._setup, self._new = finder.jobs, finder.setup, new
        for number, flavor in sorted(retried):
            self._jobs[number].workload = _set_back(self._jobs[number].workload, flavor)
        self.verdicts = Verdicts(self._setup, [job.workload for job in self._jobs], manner)
        self.seats: dict[str, Seat] = {}
        """By UID, as the next."""
        self.evicts: dict[str, list[str]] = {}
        self.leaving: list[Pod] = []
        self.checked: dict[int, list[str]] = {}
        """The jobs that keep their quota only if their pods, of these UIDs, are all placed."""
        self._seeking: dict[int, set[str]] = {}
        """The jobs that need room in a topology, each with its flavors that have one."""
        self._promised: list[int] = []
        """The places of the pods whose domains Kueue has chosen."""
        self.warnings: list[str] = []
        self._pods: list[Pod | None] = list(origins.pods)
        self._sources = list(origins.sources)
        self._demands: dict[tuple[Demand, FrozenMap[str]], Demand] = {}
        self._paths = {it: it.path for it in self.verdicts.admission.queues.values()}
        for number, job in enumerate(self._jobs):
            self._apply(number, job)
        self._tell_of_victims()
        self._keep_turns()
        self._order_by_turn()

    def pods(self) -> tuple[list[Pod], list[Key]]:
        """With where each comes from."""
        kept = [at for at, pod in enumerate(self._pods) if pod]
        return list(filter(None, self._pods)), [self._sources[at] for at in kept]

    def setbacks(self, failed: Iterable[int]) -> set[Setback]:
        """For checked jobs whose pods found no room. Those that wait and are alike would fail
        one after another."""
        found = {(job, flavor) for job in failed for flavor in self._seeking.get(job, ("",))}
        crowded = defaultdict[Hashable, set[str]](set)
        for number, flavor in found:
            crowded[_shape(self._jobs[number])].update(filter(None, [flavor]))
        for number, job in enumerate(self._jobs) if self._seeking else ():
            if not self.verdicts[number].reservation:
                found.update((number, flavor) for flavor in crowded.get(_shape(job), ()))
        return found

    def nearest_misses(self, uids: Iterable[str]) -> dict[str, NearestMiss]:
        """For those of these pods that wait for quota."""
        jobs = {uid: seat.job for uid in uids if (seat := self.seats.get(uid))}
        held = [job for job in dict.fromkeys(jobs.values()) if not self.verdicts[job].reservation]
        misses = {job: self.verdicts.nearest_miss(job, len(held), self._names) for job in held}
        return {uid: miss for uid, job in jobs.items() if (miss := misses.get(job))}

    def after_fix(self, number: int, kind: FixKind, pods: Mapping[str, Pod]) -> list[Pod]:
        """Those of the `pods`, by UID, that the job would start, with their flavors' rules."""
        job, reservation = self._jobs[number], self.verdicts.after_fixes[number, kind]
        given, starting = {each.name: each for each in reservation.pod_sets}, list[Pod]()
        trees = domains.flavors_with_trees(job.workload, given, self._setup)
        for pod_set in (each for each in job.workload.pod_sets if each.name in given):
            name = pod_set.name
            flavors, count = given[name].flavors, given[name].count
            members = [it for it, own in job.members if own == name and it.pod.uid in pods]
            flavored = {
                each.place: replace(pod, demand=self._flavored(pod.demand, flavors))
                for each in members[:count]
                for pod in [pods[each.pod.uid]]
            }
            if name in trees:
                flavored.update(domains.requested(flavored, name, pod_set.topology, trees[name]))
            starting += flavored.values()
        return starting

    def copies(self, pods: Iterable[Pod]) -> float:
        """How many more times their queues have the quota for all these pods, in their flavors."""
        asked = Counter[tuple[Node, int]]()
        for seat in filter(None, (self.seats.get(pod.uid) for pod in pods)):
            holder, given = self.verdicts.states[seat.job].holder, seat.pod_set
            if holder and given:
                for resource, flavor in given.flavors.items():
                    each = given.usage.get(resource, 0) // max(given.count, 1)
                    asked[holder.queue, holder.queue.tree.slots[flavor, resource]] += each
        left = (
            0 if it.stopped else it.available(slot) // n for (it, slot), n in asked.items() if n
        )
        return min(left, default=math.inf)

    def admitted(self) -> Iterator[tuple[str, Owner, str, bool, str | None]]:
        """The pods of the workloads that came admitted, whether or not they are in the input:
        the namespace, the owner, the UID, whether Kueue evicts it, and the queue."""
        for job, state in zip(self._jobs, self.verdicts.states, strict=True):
            before, namespace = job.workload.reservation, job.workload.namespace
            if before is None or not before.is_admitted:
                continue
            fate = bool(state.eviction), self._path_of(before.cluster_queue)
            if job.entry is None:
                for pod in (member.pod for member, _ in job.members):
                    yield namespace, pod.owner or Owner("Pod", pod.name), pod.uid, *fate
                continue
            for each in before.pod_sets:
                for index in range(min(each.count, MAX_REPLICAS)):
                    uid = derived_uid("Pod", namespace, f"{job.entry.key.name}-{each.name}-{index}")
                    yield namespace, _owner_of(job.entry), uid, *fate

    def _names(self, number: int) -> list[str]:
        job = self._jobs[number]
        return [member.pod.full_name for member, _ in job.members] or [job.workload.full_name]

    def _apply(self, number: int, job: Job) -> None:
        verdict, before = self.verdicts[number], job.workload.reservation
        is_stopped = bool(self.verdicts.states[number].eviction) or job.restarts
        was_admitted = before is not None and before.is_admitted
        chosen = EMPTY if is_stopped or before is None else job.domains
        if job.entry and (chosen or not was_admitted or (is_stopped and verdict.reservation)):
            job.members = list(self._made(job, job.entry))
        queue = self.verdicts.queue_of(number)
        path = self._paths[queue] if queue else None
        given = {it.name: it for it in verdict.reservation.pod_sets} if verdict.reservation else {}
        asked = {each.name: each for each in job.workload.pod_sets}
        seated = Counter(name for it, name in job.members if it.pod.node and not is_stopped)
        starting: list[int] = []
        for member, name in job.members:
            assignment, pod_set = given.get(name or ""), asked.get(name or "")
            self.seats[member.pod.uid] = Seat(number, path, assignment)
            pod = self._stopped(member, pod_set, job, verdict) if is_stopped else member.pod
            if pod and not pod.node:
                seated[name] += 1
                gates = {kueue.ADMISSION_GATE, *[kueue.TOPOLOGY_GATE] * (name in chosen)}
                is_let = was_admitted and not is_stopped and gates.isdisjoint(member.gates)
                pod = pod if is_let else _ungated(pod, member)
                if refusals := _refusals(verdict, name, seated[name], assignment, pod_set):
                    obstacles = tuple(dict.fromkeys(refusals + pod.obstacles))
                    pod = replace(pod, obstacles=obstacles, unmodelled=())
                elif assignment and not (is_let and member.stored):
                    pod = replace(pod, demand=self._flavored(pod.demand, assignment.flavors))
                    starting.append(member.place)
            self._pods[member.place] = pod
        if chosen and starting:
            self._send_to_domains(job, set(starting))
        elif starting and (is_stopped or before is None):
            self._seek_domains(number, given, set(starting))
        if starting and (verdict.needs_capacity or number in self._seeking):
            self._enlist(number, starting)

    def _by_pod_set(self, job: Job, places: set[int]) -> dict[str, dict[int, Pod]]:
        found = defaultdict[str, dict[int, Pod]](dict)
        for member, name in job.members:
            if member.place in places and (pod := self._pods[member.place]):
                found[name or ""][member.place] = pod
        return found

    def _send_to_domains(self, job: Job, places: set[int]) -> None:
        """Its pods have been promised their room since it got its quota."""
        time = job.workload.reservation.time if job.workload.reservation else math.inf
        for name, pods in self._by_pod_set(job, places).items():
            others = (it for it, own in job.members if own == name and it.place not in places)
            if chosen := job.domains.get(name):
                settled = [domains.whereabouts(each, self._node_labels) for each in others]
                for place, pod in domains.assigned(pods, chosen, settled):
                    created = min(pod.created, time if time < math.inf else 0.0)
                    self._pods[place] = replace(pod, created=created, position=0)
                    self._promised.append(place)

    def _seek_domains(
        self, number: int, given: Mapping[str, PodSetAssignment], places: set[int]
    ) -> None:
        job = self._jobs[number]
        if not (flavors := domains.flavors_with_trees(job.workload, given, self._setup)):
            return
        self._seeking[number] = {each.name for each in flavors.values()}
        requests = {each.name: each.topology for each in job.workload.pod_sets}
        for name, pods in self._by_pod_set(job, places).items():
            if flavor := flavors.get(name):
                for place, pod in domains.requested(pods, name, requests[name], flavor):
                    self._pods[place] = pod

    def _stopped(
        self, member: Member, pod_set: PodSet | None, job: Job, verdict: Verdict
    ) -> Pod | None:
        """The pod as it would be made again. None for a victim that is not admitted again."""
        pod = member.pod
        if pod.node:
            self.leaving.append(pod)
            if not (job.restarts or verdict.reservation):
                return None
            pod = replace(pod, node=None, started=None)
        is_as_written = job.restarts and not member.stored
        return pod if is_as_written or pod_set is None else _without_flavors(pod, pod_set)

    def _path_of(self, cluster_queue: str) -> str | None:
        queue = self.verdicts.admission.queues.get(cluster_queue)
        return self._paths[queue] if queue else None

    def _made(self, job: Job, entry: Entry) -> Iterator[tuple[Member, str]]:
        """The pods of a Workload whose job is not in the input, from its pod sets."""
        counts = {each.name: each.count for each in job.workload.pod_sets}
        assert isinstance(entry.object, shapes.Workload)
        pod_sets = (entry.object.spec and entry.object.spec.pod_sets) or ()
        with entry:
            if within_limit(sum(counts.values())) + len(self._pods) > MAX_PODS:
                cause = f"with {entry}, workloads ask for more than {MAX_PODS:,} pods, the limit"
                raise entry.document.error(("spec", "podSets"), cause)
            for name, template in {
                it.name or DEFAULT_POD_SET: it.template for it in pod_sets
            }.items():
                for index in range(counts.get(name, 1)):
                    metadata = replace(
                        template.metadata or schema.NO_METADATA,
                        name=f"{entry.key.name}-{name}-{index}",
                        namespace=entry.key.namespace,
                    )
                    written = schema.Pod(metadata, replace(template.spec, node_name=None))
                    pod = self._new.create(written, maker=entry.key.name)
                    place = len(self._pods)
                    pod = replace(pod, owner=_owner_of(entry), position=place + 1)
                    self._pods.append(pod)
                    self._sources.append(entry.key)
                    yield Member(place, pod, template, None), name

    def _flavored(self, demand: Demand, flavors: FrozenMap[str]) -> Demand:
        if (known := self._demands.get((demand, flavors))) is None:
            known = self._demands[demand, flavors] = _on_flavors(demand, flavors, self._setup)
        return known

    def _enlist(self, number: int, places: list[int]) -> None:
        """Pods stay in a gang that they have, unless Berth has only inferred it from a topology."""
        workload, seeks = self._jobs[number].workload, number in self._seeking
        pods = {place: pod for place in places if (pod := self._pods[place])}
        self.checked[number] = [pod.uid for pod in pods.values()]
        loose = [
            place
            for place, pod in pods.items()
            if (own := gang_membership(pod)) is None
            or (seeks and own.gang.startswith((Convention.OWNER, Convention.KUEUE)))
        ]
        name = Convention.KUEUE.gang(str(number), workload.name)
        gang = Membership(name, declared=Gang(workload.namespace, name, len(loose)))
        for place in loose if seeks or len(loose) > 1 else ():
            self._pods[place] = replace(pods[place], membership=regrouped(pods[place], gang))

    def _keep_turns(self) -> None:
        """Kueue gives out a topology's room in its own order, whatever the pods' priorities."""
        states = (self.verdicts.states[number] for number in self._seeking)
        ahead = [pod for place in self._promised if (pod := self._pods[place])]
        for state in sorted((it for it in states if it.turn), key=lambda it: it.turn):
            places = [member.place for member, _ in self._jobs[state.number].members]
            pods = {at: pod for at in places if (pod := self._pods[at]) and not pod.obstacles}
            pods = domains.behind(ahead, pods)
            for place, pod in pods.items():
                self._pods[place] = pod
            ahead = list(pods.values()) or ahead

    def _tell_of_victims(self) -> None:
        """A victim without a running pod goes by the name of its workload. The victims of a victim
        that the plan has no pod for count as its preemptor's."""
        states, claimed = self.verdicts.states, set()
        firsts = [
            next((it.pod for it, _ in job.members if self._pods[it.place]), None)
            for job in self._jobs
        ]
        for state, first in zip(states, firsts, strict=True):
            victims = list(state.victims)
            while first and victims:
                claimed.add(victim := victims.pop(0))
                victims += () if firsts[victim.number] else victim.victims
                members = self._jobs[victim.number].members
                running = [it.pod.full_name for it, _ in members if it.pod.node]
                self.evicts.setdefault(first.uid, []).extend(running or [victim.workload.full_name])
        for state in self.verdicts.states:
            if state.eviction and state not in claimed:
                self.warnings.append(
                    f"{state.workload.full_name} would be evicted, as {state.eviction}"
                )
        for tree, cycles in self.verdicts.admission.cycles.items():
            if cycles.is_restless:
                self.warnings.append(
                    f"in {tree.root}, Kueue's workloads would evict each other without end;"
                    " the plan shows one moment of that"
                )

    def _order_by_turn(self) -> None:
        """The pods of a workload that is admitted sooner are made sooner."""
        states = sorted((it for it in self.verdicts.states if it.turn), key=lambda it: it.turn)
        members = (member for it in states for member, _ in self._jobs[it.number].members)
        made = {it.place: pod for it in members if (pod := self._pods[it.place]) and pod.position}
        for (place, pod), position in zip(
            made.items(), sorted(it.position for it in made.values()), strict=True
        ):
            if pod.position != position:
                self._pods[place] = replace(pod, position=position)


def _set_back(workload: Workload, flavor: str) -> Workload:
    if not flavor:
        return replace(workload, reservation=None, obstacle=RETRY)
    pod_sets = tuple(replace(it, crowded=(*it.crowded, flavor)) for it in workload.pod_sets)
    return replace(workload, pod_sets=pod_sets)


def _shape(job: Job) -> Hashable:
    return job.workload.namespace, job.workload.queue, job.workload.pod_sets


def _owner_of(workload: Entry) -> Owner:
    key = next((each for each in owners_of(workload) if each.kind != "Pod"), workload.key)
    return Owner(key.kind, key.name)


def _refusals(
    verdict: Verdict,
    name: str | None,
    nth: int,
    given: PodSetAssignment | None,
    asked: PodSet | None,
) -> tuple[Refusal, ...]:
    """For the `nth` pod of the pod set of that name."""
    if name is None:
        return (Refusal(NOT_ADMITTED, "its pod group has all its pods without it"),)
    if given and asked and given.count < min(nth, asked.count):
        cause = f"Kueue admits its workload with {given.count:,} of {asked.count:,} pods"
        return (Refusal("PartiallyAdmitted", cause),)
    return verdict.refusals


def _ungated(pod: Pod, member: Member) -> Pod:
    if not (gates := member.gates):
        return pod
    others = [each for each in gates if each not in (kueue.ADMISSION_GATE, kueue.TOPOLOGY_GATE)]
    obstacles = tuple(each for each in pod.obstacles if each.code != "SchedulingGated")
    return replace(pod, obstacles=obstacles + (gate_refusals(others) if others else ()))


def _on_flavors(demand: Demand, flavors: Mapping[str, str], setup: Setup) -> Demand:
    affinity, tolerations = demand.node_affinity or NodeAffinity(), demand.tolerations
    requirements = affinity.selector.requirements
    for flavor in filter(None, map(setup.flavors.get, dict.fromkeys(flavors.values()))):
        requirements += Selector.of(flavor.labels).requirements
        tolerations += flavor.tolerations
    affinity = replace(affinity, selector=Selector(tuple(dict.fromkeys(requirements))))
    return replace(
        demand,
        node_affinity=None if affinity == NodeAffinity() else affinity,
        tolerations=tuple(dict.fromkeys(tolerations)),
    )


def _without_flavors(pod: Pod, pod_set: PodSet) -> Pod:
    """Kueue restores an evicted job's template from its Workload."""
    defaults = tuple(it for it in pod.demand.tolerations if it.key in NOT_READY_TAINTS)
    tolerations = tuple(dict.fromkeys(pod_set.tolerations + defaults))
    demand = replace(pod.demand, node_affinity=pod_set.node_affinity, tolerations=tolerations)
    return replace(pod, demand=demand)
