"""What must hold, judged from the cluster's objects and the engine's decisions, never its cache."""

from collections import Counter

from berth.model.claims import Claim
from berth.model.cpus import Pinning, Report
from berth.model.frozen import of_type
from berth.model.volumes import Volume, VolumeClaim
from tests.support.simulation.coverage import LEDGERS
from tests.support.simulation.room import Room, allocations_of, reaches
from tests.support.simulation.things import ATTACH_LIMIT, CARD_MEMORY, CARD_SLOTS

KEPT_FOR_OTHERS = "RoomIsReserved"


def _once(things, what):
    twice = [thing for thing, count in Counter(things).items() if count > 1]
    assert not twice, f"{what} is given out twice: {twice}"


class Judge:
    def __init__(self, cluster):
        self._cluster = cluster
        self.strays = set()
        """The jobs whose queue is in doubt: they ran without a file, or have named another."""
        self.unwatched = set()
        """The nodes that have been scheduled by quantity, where kubelet may refuse a pod."""
        self._started = set()

    def holdings(self):
        """Nothing is overcommitted or given out twice, and every pod can reach what it has."""
        cluster = self._cluster
        allocations = (claim.allocation for claim in cluster.cluster_objects[Claim].values())
        _once((result.device for it in allocations if it for result in it.results), "a device")
        _once(
            (it.volume for it in cluster.cluster_objects[VolumeClaim].values() if it.bound),
            "a volume",
        )
        bound = [(pod, cluster.job_of[pod.uid]) for pod in cluster.pods.values() if pod.node]
        there = [job for pod, job in bound if pod.node in cluster.nodes]
        _once((job.disk for job in there if job.disk == "solo"), "a volume for one pod")
        _once((pod.node for pod, job in bound if job.port), "a port")
        _once(((pod.node, job.name) for pod, job in bound if job.apart), "a node")
        for name, machine in cluster.machines.items():
            jobs = [job for pod, job in bound if pod.node == name]
            assert sum(job.cpu for job in jobs) <= machine.cpu, f"{name} is overcommitted"
            assert sum(job.disk == "fast" for job in jobs) <= ATTACH_LIMIT, f"{name}'s disks"
            for card in machine.card_names:
                allocations = [
                    allocation
                    for pod, _ in bound
                    for allocation in allocations_of(pod)
                    if allocation.card == card
                ]
                assert len(allocations) <= CARD_SLOTS, f"{card} is overcommitted"
                assert sum(allocation.memory for allocation in allocations) <= CARD_MEMORY, (
                    f"{card} is overcommitted"
                )
                assert sum(allocation.cores for allocation in allocations) <= 100, (
                    f"{card} is overcommitted"
                )
        for pod, job in bound:
            self._has_its_things(pod, job)
        while cluster.rejections:
            uid, node = cluster.rejections.pop()
            assert node in self.unwatched, f"{node}'s kubelet has no cores for {uid}"

    def placed(self, driver, placed):
        """A new placement fits beside all that the engine has been told of, or has promised."""
        uid, node = placed.pod.uid, placed.node
        assert uid not in driver.placements, f"{uid} is placed twice"
        lacking = self._lacking(driver, uid, node, driver.placements.values()) - {"cpus"}
        assert not lacking, f"{uid} is placed on {node} against {sorted(lacking)}"
        report = of_type(Report, driver.seen.nodes[node].details)
        pinning = of_type(Pinning, placed.allotments)
        for other, held in report.pods.items() if pinning else ():
            is_there = other in driver.seen.pods and driver.seen.pods[other].node
            overlap = held.cpus["main"] & pinning.cpus["main"]
            assert not (is_there and overlap), f"a core of {other} is given out twice, to {uid}"

    def binding(self, driver, placement):
        """The last moment at which a change can still be honoured."""
        uid, node = placement.placed.pod.uid, placement.placed.node
        assert node in driver.seen.nodes, f"{uid} is bound to {node}, which is gone"
        sent = [each for each in driver.placements.values() if each.step == "binding"]
        job = self._cluster.job_of[uid]
        admitted = job.gang in ("Soft", "Hard")  # By its placeholders, it runs already.
        lacking = self._lacking(driver, uid, node, sent, admitted) - {"cpus", "spread", "affinity"}
        assert not lacking, f"{uid} is bound to {node} against {sorted(lacking)}"
        if job.gang == "Strict":
            self._has_quorum(driver, job)

    def _has_quorum(self, driver, job):
        """A gang's first Binding is sent only while enough of its members have room."""
        placed = sum(self._cluster.job_of[uid] == job for uid in driver.placements)
        assert job in self._started or placed >= job.minimum, f"{job.name} is partly bound"
        self._started.add(job)

    def eviction(self, driver, eviction):
        """Returns the ledgers in which the preemptor lacks room on the victim's node."""
        job_of, uid = self._cluster.job_of, eviction.pod.uid
        victim, pod = job_of[uid], driver.seen.pods[uid]
        assert pod.node, f"{uid} is evicted, but is not bound"
        assert not victim.foreign, f"{uid} is evicted, but is another scheduler's"
        if eviction.preemptor is None or eviction.preemptor.is_placeholder:
            return set()
        job = job_of[eviction.preemptor.uid]
        assert job != victim, f"{uid} is evicted for its own job"
        if self._cluster.queue_file is None:
            assert job.priority > victim.priority, f"{uid} is evicted for no higher priority"
        elif self.strays.isdisjoint([job.name, victim.name]):
            assert job.priority >= victim.priority, f"{uid} is evicted for a lower priority"
            assert job.queue != victim.queue, f"{uid} is evicted within its queue"
        lacking = self._lacking(driver, eviction.preemptor.uid, pod.node, [])
        return lacking | ({"gangs"} if job.gang else set())

    def at_rest(self, driver, may_evict):
        """No gang is half bound, no claim is left over, and whoever waits must, and knows why."""
        cluster = self._cluster
        bound = {uid: pod for uid, pod in cluster.pods.items() if pod.node}
        for claim in cluster.cluster_objects[Claim].values():
            assert {*claim.reserved_for} <= bound.keys(), f"{claim.name} is reserved in vain"
        room = Room(cluster, cluster, bound.values())
        for job in cluster.jobs.values():
            uids = [uid for uid in cluster.pods if cluster.job_of[uid] == job]
            waiting = [uid for uid in uids if uid not in bound]
            for uid in waiting:
                assert driver.told.get(uid), f"{uid} waits, and is not told why"
            finished = sum(cluster.job_of[uid] == job for uid in cluster.succeeded)
            lacking = job.minimum - finished - (len(uids) - len(waiting))
            if job.gang == "Strict" and lacking > 0 and len(waiting) < len(uids):
                assert not may_evict, f"the gang {job.name} is left partly bound"
            elif job.gang == "Strict" and lacking > 0:
                self._must_wait(driver, room, job, waiting, lacking)
            elif not job.gang:
                for uid in waiting:
                    self._must_wait(driver, room, job, [uid], 1)

    def _must_wait(self, driver, room, job, uids, needed):
        cluster = self._cluster
        # Backfill keeps room only for another job that waits.
        others = (pod for pod in cluster.pods.values() if pod.uid not in uids and not pod.node)
        if KEPT_FOR_OTHERS in driver.told[uids[0]] and any(others):
            return
        if not self.strays.isdisjoint(cluster.jobs) and driver.told[uids[0]][0] in LEDGERS["quota"]:
            return  # A stray may fill its queue, which keeps its limits even if it left the file.
        if job.gang and (job.nic or job.disk == "solo" or any(map(self._has_volume, uids))):
            return  # Its members are tied to places, and counting does not settle that.
        if job.topology == "sliced":
            return  # Brute force judges those, on small trees.
        rooms = Counter()
        for name in cluster.nodes:
            domain = cluster.machines[name].zone if job.topology == "required" else ""
            rooms[domain] += max(min(room.on(name, uids[0]).values()), 0)
        fitting = min(max(rooms.values(), default=0), room.in_quota(job, cluster.queue_file))
        assert fitting < needed, f"{uids[0]} fits, but is left asleep with {driver.told[uids[0]]}"

    def _has_volume(self, uid):
        cluster = self._cluster
        claim = cluster.cluster_objects[VolumeClaim].get(
            ("default", cluster.job_of[uid].disk_claim(uid))
        )
        return claim is not None and claim.bound

    def _lacking(self, driver, uid, node, placements, admitted=False):
        cluster, seen, file = self._cluster, driver.seen, self._cluster.queue_file
        if admitted and file:
            file = file._replace(most_applications=0)
        room = Room(cluster, seen, [*seen.pods.values(), *(each.pod for each in placements)])
        quota = room.in_quota(cluster.job_of[uid], file, self.strays)
        rooms = room.on(node, uid) | {"quota": quota}
        return {ledger for ledger, count in rooms.items() if count < 1}

    def _has_its_things(self, pod, job):
        cluster_objects, machine = self._cluster.cluster_objects, self._cluster.machines[pod.node]
        for name, count in ((f"{pod.uid}-gpus", job.gpus), (job.nic, 1 if job.nic else 0)):
            if count:
                claim = cluster_objects[Claim]["default", name]
                assert pod.uid in claim.reserved_for, f"{pod.uid} runs without {name}"
                pools = [result.device.pool for result in claim.allocation.results]
                assert pools == [pod.node] * count, f"{pod.uid} has devices on {pools}"
        allocations = [
            (allocation.card in machine.card_names, allocation.memory)
            for allocation in allocations_of(pod)
        ]
        assert allocations == [(True, job.share)] * bool(job.share), (
            f"{pod.uid} has the wrong share"
        )
        if job.disk:
            claim = cluster_objects[VolumeClaim]["default", job.disk_claim(pod.uid)]
            assert claim.bound, f"{pod.uid} runs without its volume"
            assert reaches(machine, cluster_objects[Volume][claim.volume]), (
                f"{pod.uid} is far from its data"
            )
