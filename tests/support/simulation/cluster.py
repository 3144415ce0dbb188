"""The API server's objects and watches, with the controllers and kubelets that act on them."""

from collections import defaultdict, deque
from itertools import count

from msgspec.structs import replace

from berth.engine.messages import (
    NodeGone,
    NodeSeen,
    ObjectGone,
    ObjectSeen,
    PodGone,
    PodSeen,
    QueuesSeen,
)
from berth.model.claims import Claim, ClaimKey
from berth.model.gangs import Budget, Gang
from berth.model.volumes import Attachment, Disk, Volume, VolumeClaim, VolumeRequest
from tests.support.simulation import dialects
from tests.support.simulation.chores import Chores
from tests.support.simulation.things import NUMA_CPUS, ZONE, reach


class Objects:
    """What some events add up to: all that were written, or all that a watch has shown."""

    def __init__(self):
        self.nodes, self.pods, self.cluster_objects = {}, {}, defaultdict(dict)

    def apply(self, event):
        match event:
            case NodeSeen(node):
                self.nodes[node.name] = node
            case NodeGone(name):
                del self.nodes[name]
            case PodSeen(pod):
                self.pods[pod.uid] = pod
            case PodGone(uid):
                self.pods.pop(uid, None)
            case ObjectSeen(cluster_object):
                self.cluster_objects[type(cluster_object)][cluster_object.key] = cluster_object
            case ObjectGone(kind, key):
                self.cluster_objects[kind].pop(key, None)


class Cluster(Objects):
    def __init__(self, chance, dialect=None):
        super().__init__()
        self.dialect = dialect
        self.chance, self.chores = chance, Chores()
        self.now = 1000.0
        self.trouble = 0.0
        """How likely a write is to fail."""
        self.watches = defaultdict(deque)
        """By kind, the events that Berth has yet to hear of."""
        self.machines, self.jobs, self.job_of = {}, {}, {}
        self.queue_file = None
        self.cores = defaultdict(dict)
        """By node and pod, the CPUs that kubelet has handed out."""
        self.succeeded = {}
        self.rejections = []
        """The pods that a kubelet has turned away."""
        self._serial = count(1)

    def fails(self):
        return self.chance.random() < self.trouble

    def write(self, event):
        self.apply(event)
        self._publish(event)

    def put(self, cluster_object):
        self.write(ObjectSeen(cluster_object))

    def delete(self, cluster_object):
        self.write(ObjectGone(type(cluster_object), cluster_object.key))

    def change(self, uid, **fields):
        if pod := self.pods.get(uid):
            self.write(PodSeen(replace(pod, **fields)))

    def relist(self):
        """What a scheduler is told that starts now, in no useful order."""
        self.watches.clear()
        cluster_objects = [
            cluster_object
            for kind in self.cluster_objects.values()
            for cluster_object in kind.values()
        ]
        events = [*map(NodeSeen, self.nodes.values()), *map(ObjectSeen, cluster_objects)]
        events += [*map(PodSeen, self.pods.values()), self.queues_seen()]
        for event in self.chance.sample(events, len(events)):
            self._publish(event)
        for pod in self.succeeded.values():
            self._publish(PodSeen(replace(pod, node=None, terminating=False)))
            self._publish(PodGone(pod.uid, succeeded=True))

    def queues_seen(self):
        return QueuesSeen(self.queue_file and self.queue_file.config())

    def put_machine(self, machine):
        is_new = machine.name not in self.nodes
        self.machines[machine.name] = machine
        self.write(NodeSeen(machine.node(self.cores[machine.name])))
        for cluster_object in machine.cluster_objects() if is_new else ():
            self.put(cluster_object)

    def lose_machine(self, name):
        self.write(NodeGone(name))
        for cluster_object in self.machines[name].cluster_objects():
            self.delete(cluster_object)
        self.chores.add(self._collect_orphans(name))

    def submit(self, job):
        self.jobs[job.name] = job
        if job.gang == "Strict":
            self.chores.add(self._declare(job))
        for member in range(job.size):
            self.chores.add(self._make_member(job, member))

    def cancel(self, name):
        job = self.jobs.pop(name)
        self.succeeded = {u: p for u, p in self.succeeded.items() if self.job_of[u] != job}
        for uid in [uid for uid in self.pods if self.job_of[uid] == job]:
            self.terminate(uid)
        if group := self.cluster_objects[Gang].get(job.pod_group().key):
            self.delete(group)
        self.chores.add(self._delete_kept_claims(job))

    def create(self, job, member, node=None):
        uid = f"{job.name}-{member}-{next(self._serial)}"
        self.job_of[uid] = job
        pod = replace(job.pod(uid, member), created=self.now, node=node)
        self.write(PodSeen(dialects.named(self.dialect, job, pod) if self.dialect else pod))
        self.chores.add(self._make_claims(job, uid, member))

    def terminate(self, uid):
        if (pod := self.pods.get(uid)) and not pod.terminating:
            self.change(uid, terminating=True)
            self.chores.add(self._shut_down(uid))

    def remove(self, uid, *, succeeded=False):
        if (pod := self.pods.get(uid)) is None:
            return
        job = self.job_of[uid]
        self.write(PodGone(uid, succeeded))
        if pod.node and self.cores[pod.node].pop(uid, None):
            self.chores.add(self._report(pod.node))
        self.chores.add(self._clean_up(job, pod))
        if succeeded and job.gang:
            self.succeeded[uid] = pod
        elif not succeeded and not job.foreign:
            self.chores.add(self._make_member(job, int(uid.split("-")[1])))

    def bind(self, uid, node, record):
        """False if the API server refuses."""
        pod = self.pods.get(uid)
        if pod is None or pod.terminating or pod.node:
            return False
        self.change(uid, node=node, nominated=None, details=pod.details + record)
        job = self.job_of[uid]
        if job.pinned and self.machines[node].static:
            self._admit(uid, node, job.cpu)
        if job.disk == "fast":
            self.chores.add(self._attach(job, uid, node))
        if node not in self.nodes:
            self.chores.add(self._collect_orphans(node))
        return True

    def evict(self, uid):
        """False if a disruption budget forbids it."""
        for budget in list(self.cluster_objects[Budget].values()) if uid in self.pods else ():
            if budget.allowed <= 0:
                return False
            self.put(replace(budget, allowed=budget.allowed - 1, version=str(next(self._serial))))
        self.terminate(uid)
        return True

    def reserve_claim(self, claim, allocation, uid):
        self.put(replace(claim, allocation=allocation, reserved_for=(*claim.reserved_for, uid)))
        if uid not in self.pods:  # The controller looks at every claim that changes.
            self.chores.add(self._unreserve(claim.key, uid))

    def reserve_volume(self, volume, claim):
        self.put(replace(volume, claim=claim.key, claim_uid=claim.uid))
        self.chores.add(self._bind_volume(volume.name))

    def select_node(self, claim, node):
        self.put(replace(claim, selected_node=node))
        self.chores.add(self._provision(claim.key))

    def _publish(self, event):
        match event:
            case ObjectSeen(cluster_object):
                kind = type(cluster_object).__name__
            case ObjectGone(kind):
                kind = kind.__name__
            case _:
                kind = type(event).__name__.removesuffix("Seen").removesuffix("Gone")
        self.watches[kind].append(event)

    def _declare(self, job):
        yield
        if job.name in self.jobs:
            self.put(job.pod_group())

    def _make_member(self, job, member):
        def lead_runs():
            pods = (pod for pod in self.pods.values() if self.job_of[pod.uid] == job)
            return job.name not in self.jobs or any(pod.node for pod in pods)

        # As a Spark driver does, a task group's lead makes the others.
        yield lead_runs if member and job.gang in ("Soft", "Hard") else None
        if job.name in self.jobs:
            self.create(job, member)

    def _make_claims(self, job, uid, member):
        if job.gpus and uid in self.pods:
            self.put(Claim("default", f"{uid}-gpus", uid, job.claim_spec(), owner=uid))
            yield
            self.change(uid, details=job.pod(uid, member, claim_made=True).details)
        name = job.disk_claim(uid)
        if (
            job.disk
            and uid in self.pods
            and ("default", name) not in self.cluster_objects[VolumeClaim]
        ):
            owner = None if job.keeps_disk else uid
            self.put(
                VolumeClaim(
                    "default", name, uid, VolumeRequest(job.disk, job.disk_size), owner=owner
                )
            )

    def _shut_down(self, uid):
        for _ in range(self.chance.randint(0, 4)):
            yield
        self.remove(uid)

    def _collect_orphans(self, node):
        for _ in range(self.chance.randint(0, 8)):
            yield
        for pod in [pod for pod in self.pods.values() if pod.node == node]:
            if node not in self.nodes:
                self.remove(pod.uid)

    def _unreserve(self, key, uid):
        if (claim := self.cluster_objects[Claim].get(key)) and uid in claim.reserved_for:
            self.put(claim.without({uid}))
            yield

    def _clean_up(self, job, pod):
        """Kubernetes' claim controller, and its garbage collector."""
        for name in (f"{pod.uid}-gpus", job.nic):
            yield from self._unreserve(ClaimKey("default", name), pod.uid)
        if claim := self.cluster_objects[Claim].get(("default", f"{pod.uid}-gpus")):
            self.delete(claim)
        if claim := self.cluster_objects[VolumeClaim].get(("default", f"{pod.uid}-data")):
            yield from self._delete_claim(claim)

    def _delete_kept_claims(self, job):
        yield lambda: all(self.job_of[uid] != job for uid in self.pods)
        for member in range(job.size):
            if claim := self.cluster_objects[VolumeClaim].get(("default", f"{job.name}-{member}")):
                yield from self._delete_claim(claim)

    def _delete_claim(self, claim):
        self.delete(claim)
        yield
        for volume in [it for it in self.cluster_objects[Volume].values() if it.claim == claim.key]:
            self._reclaim(volume)

    def _reclaim(self, volume):
        if volume.disk:
            self.delete(volume)
        else:
            self.put(replace(volume, claim=None, claim_uid=""))

    def _bind_volume(self, name):
        yield
        if (volume := self.cluster_objects[Volume].get(name)) is None or volume.claim is None:
            return
        claim = self.cluster_objects[VolumeClaim].get(volume.claim)
        if claim is None or claim.volume not in ("", name):
            self._reclaim(volume)
        else:
            self.put(replace(claim, volume=name, bound=True))

    def _provision(self, key):
        yield
        if (claim := self.cluster_objects[VolumeClaim].get(key)) is None:
            return
        if self.fails():
            self.put(replace(claim, selected_node=""))
            return
        name, zone = f"pv-{next(self._serial)}", self.machines[claim.selected_node].zone
        made = Volume(name, "fast", claim.ask.size, reach=reach(ZONE, zone), disk=Disk("csi", name))
        self.reserve_volume(made, claim)

    def _attach(self, job, uid, node):
        if uid in self.pods:
            volume = self.cluster_objects[VolumeClaim]["default", job.disk_claim(uid)].volume
            self.put(attachment := Attachment(uid, node, "csi", volume))
            yield lambda: uid not in self.pods
            self.delete(attachment)

    def _admit(self, uid, node, cpus):
        """This kubelet picks at random, so that Berth's predictions are often wrong."""
        taken = {cpu for held in self.cores[node].values() for cpu in held}
        free = [[cpu for cpu in numa if cpu not in taken] for numa in NUMA_CPUS]
        if cpus % 2 == 0 and (roomy := [each for each in free if len(each) >= cpus]):
            self.cores[node][uid] = self.chance.choice(roomy)[:cpus]
            self.chores.add(self._report(node))
        else:
            self.rejections.append((uid, node))
            self.remove(uid)

    def _report(self, node):
        yield
        if node in self.nodes:
            self.put_machine(self.machines[node])
