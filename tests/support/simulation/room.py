"""How many more of a job's pods fit, counted from the objects with none of Berth's rules."""

import math
from collections import Counter

from berth.model.claims import Claim
from berth.model.devices import Slice
from berth.model.frozen import of_type
from berth.model.shares import ShareGrant, ShareQuota
from berth.model.volumes import Attachment, NodeDrivers, Volume, VolumeClaim
from tests.support.simulation.things import (
    ATTACH_LIMIT,
    CARD_MEMORY,
    CARD_SLOTS,
    HOST,
    NUMA_CPUS,
    QUOTA_NAMES,
    ZONE,
    reach,
)

ANY = math.inf


def allocations_of(pod):
    share_grant = of_type(ShareGrant, pod.details)
    return share_grant.allocations if share_grant else ()


def reaches(machine, volume):
    return volume.reach in (reach(HOST, machine.name), reach(ZONE, machine.zone))


class Room:
    """`objects` are the cluster's or a view of them, and `pods` all that have a node."""

    def __init__(self, cluster, objects, pods):
        self._cluster, self._nodes, self._cluster_objects = (
            cluster,
            objects.nodes,
            objects.cluster_objects,
        )
        self._pods = [(pod, cluster.job_of[pod.uid]) for pod in pods if pod.node in objects.nodes]
        self._charged = [cluster.job_of[pod.uid] for pod in pods if pod.node]

    def on(self, name, uid):
        """By ledger, how many pods like this one the node has room for."""
        job, node = self._cluster.job_of[uid], self._nodes[name]
        here = [other for pod, other in self._pods if pod.node == name]
        is_tainted = any(taint.key == "special" for taint in node.taints)
        return {
            "labels": ANY if job.tier in ("", node.labels["tier"]) else 0,
            "taints": 0 if node.cordoned or (is_tainted and not job.tolerant) else ANY,
            "resources": (node.allocatable["cpu"] // 1000 - sum(it.cpu for it in here)) // job.cpu,
            "ports": 1 - sum(other.port for other in here) if job.port else ANY,
            "affinity": self._affinity(job, node, here),
            "spread": self._spread(job, node) if job.spread else ANY,
            "claims": min(self._gpus(job, name, uid), self._nic(job, name)),
            "shares": self._shares(job, name) if job.share else ANY,
            "cpus": self._cores(job, name) if job.pinned else ANY,
            "volumes": self._volumes(job, name, uid) if job.disk else ANY,
        }

    def in_quota(self, job, file, uncounted=()):
        counted = [it for it in self._charged if not it.foreign and it.name not in uncounted]
        rooms = [ANY]
        for path, maxima in file.maxima.items() if file and job.name not in uncounted else ():
            if f"{job.queue}.".startswith(f"{path}."):
                inside = [it for it in counted if f"{it.queue}.".startswith(f"{path}.")]
                rooms += [
                    (most - sum(getattr(other, field) for other in inside)) // getattr(job, field)
                    for field, most in maxima.items()
                    if getattr(job, field)
                ]
                others = {other.name for other in inside}
                if path == "c" and job.name not in others:
                    rooms += [0] if 0 < file.most_applications <= len(others) else []
        for quota in self._cluster_objects[ShareQuota].values() if job.share else ():
            used = sum(other.share for _, other in self._pods)
            rooms.append((quota.limits[QUOTA_NAMES["share"]] - used) // job.share)
        return min(rooms)

    def _zone(self, pod):
        return self._nodes[pod.node].labels[ZONE]

    def _affinity(self, job, node, here):
        zones = {self._zone(pod) for pod, other in self._pods if other.app == job.near}
        is_first_of_its_kind = not zones and job.app == job.near
        if job.near and node.labels[ZONE] not in zones and not is_first_of_its_kind:
            return 0
        if any(
            one.shuns and one.shuns == two.app for it in here for one, two in ((job, it), (it, job))
        ):
            return 0
        if job.shuns and job.shuns == job.app:
            return 1
        return 1 - here.count(job) if job.apart else ANY

    def _spread(self, job, node):
        eligible = {n: it for n, it in self._nodes.items() if job.tier in ("", it.labels["tier"])}
        counts = Counter(dict.fromkeys((it.labels[ZONE] for it in eligible.values()), 0))
        for pod, other in self._pods:
            if other.app == job.app and not pod.terminating and pod.node in eligible:
                counts[self._zone(pod)] += 1
        return int(counts[node.labels[ZONE]] == min(counts.values(), default=0))

    def _free_devices(self, driver, node):
        allocations = (claim.allocation for claim in self._cluster_objects[Claim].values())
        held = {result.device for each in allocations if each for result in each.results}
        listed = self._cluster_objects[Slice].get(f"{node}-{driver}")
        names = [device.name for device in listed.devices] if listed else []
        return [n for n, name in enumerate(names) if (driver, node, name) not in held]

    def _claimed(self, name, node, otherwise):
        if (claim := self._cluster_objects[Claim].get(("default", name))) is None:
            return 0
        if claim.allocation is None:
            return otherwise
        return ANY if claim.allocation.results[0].device.pool == node else 0

    def _gpus(self, job, node, uid):
        if not job.gpus:
            return ANY
        free = self._free_devices("gpu", node)
        groups = Counter(number // 2 if job.one_root else 0 for number in free)
        return self._claimed(f"{uid}-gpus", node, sum(n // job.gpus for n in groups.values()))

    def _nic(self, job, node):
        if not job.nic:
            return ANY
        return self._claimed(job.nic, node, ANY if self._free_devices("nic", node) else 0)

    def _shares(self, job, node):
        def copies(card):
            allocations = [
                allocation
                for pod, _ in self._pods
                for allocation in allocations_of(pod)
                if allocation.card == card
            ]
            memory = CARD_MEMORY - sum(allocation.memory for allocation in allocations)
            cores = 100 - sum(allocation.cores for allocation in allocations)
            by_cores = cores // job.share_cores if job.share_cores else ANY
            return min(CARD_SLOTS - len(allocations), memory // job.share, by_cores)

        return sum(map(copies, self._cluster.machines[node].card_names))

    def _cores(self, job, node):
        if not self._cluster.machines[node].static:
            return ANY
        taken = {cpu for held in self._cluster.cores[node].values() for cpu in held}
        return 0 if job.cpu % 2 else sum(len({*numa} - taken) // job.cpu for numa in NUMA_CPUS)

    def _volumes(self, job, node, uid):
        machine, volumes = self._cluster.machines[node], self._cluster_objects[Volume]
        if (
            claim := self._cluster_objects[VolumeClaim].get(("default", job.disk_claim(uid)))
        ) is None:
            return 0
        own = [it for it in volumes.values() if it.name == claim.volume or it.claim == claim.key]
        if own and not any(reaches(machine, volume) for volume in own):
            return 0
        if job.disk == "solo":
            return 1 - sum(other.disk == "solo" for _, other in self._pods)
        if job.disk == "local":
            free = (it for it in volumes.values() if it.claim is None and it.size >= job.disk_size)
            return ANY if own else sum(reaches(machine, volume) for volume in free)
        attached = {
            it.volume for it in self._cluster_objects[Attachment].values() if it.node == node
        }
        limit = ATTACH_LIMIT if node in self._cluster_objects[NodeDrivers] else ANY
        return limit - len(attached - {claim.volume})
