"""The queues of each dialect in a history, and the limits that its placements must keep."""

from collections import Counter

from msgspec.structs import replace

from berth.model.dialects import Dialect, QueueObject, QueueRef, VolcanoSettings
from berth.model.frozen import FrozenMap
from tests.support.simulation.judge import Judge
from tests.support.simulation.things import LEAVES, Job

DIALECTS = {
    "proportion": Dialect.VOLCANO,
    "capacity": Dialect.VOLCANO,
    "kai": Dialect.KAI,
    "elasticquota": Dialect.ELASTIC_QUOTA,
    "koordinator": Dialect.KOORDINATOR,
}
QUEUE_CODES = {"QueueQuotaExceeded", "QueueNotFound", "QueueInvalid", "QueueStopped"}
_PLAIN = Job._fields.index("gang")
_PLENTY = {"memory": 2**40, "nvidia.com/gpu": 100}
"""The scheduler plugins admit nothing of a resource that no `min` lists."""


def cpus(amount):
    return FrozenMap({} if amount is None else {"cpu": 1000 * amount})


def is_preemptible(job):
    return job.cpu != 3


def named(name, job, pod):
    """An ElasticQuota goes by namespace, and only a plain job can leave the default one."""
    dialect, leaf = DIALECTS[name], job.queue[-1]
    if dialect is Dialect.ELASTIC_QUOTA:
        is_plain = job[_PLAIN:] == Job("", "", 0)[_PLAIN:]
        return replace(pod, demand=replace(pod.demand, namespace=leaf if is_plain else "default"))
    ref = QueueRef(dialect, leaf, is_preemptible(job))
    return replace(pod, submission=replace(pod.submission, named=ref))


def random_objects(chance, name):
    """The last leaf comes and goes, and the parent is now and then its own child's."""
    dialect, pick = DIALECTS[name], chance.choice
    if dialect is Dialect.VOLCANO:
        evictions = pick([(), ("reclaim",), ("preempt", "reclaim"), ("reclaim", "preempt")])
        yield VolcanoSettings(plugin=name, hierarchy=name == "capacity", evictions=evictions)
    is_plugins = dialect is Dialect.ELASTIC_QUOTA
    for path in ["default" if is_plugins else "p", *LEAVES[: pick([3, 4, 4])]]:
        parent, _, leaf = path.rpartition(".")
        is_bounded = dialect is Dialect.KOORDINATOR or chance.random() < 0.6
        owed = pick([0, 2, 4, 6])
        yield QueueObject(
            dialect,
            leaf,
            leaf * is_plugins,
            parent="" if is_plugins else parent or pick([""] * 9 + ["a"]) * (leaf == "p"),
            entitlement=FrozenMap(cpus(owed) | (_PLENTY if is_plugins else {})),
            ceiling=cpus(owed + pick([0, 2, 4, 20]) if is_bounded else None),
            withheld=cpus(pick([None, None, owed // 2])),
            weight=pick([1, 2]),
            weights=FrozenMap({"cpu": pick([0, 1, 2])}),
            state=pick([""] * 9 + ["Closed"]),
            namespaces=(leaf,) * is_plugins,
            reclaim_min_runtime=pick([None, 40]),
        )


class DialectJudge(Judge):
    """Each placement keeps within the objects that the engine has been told of."""

    def placed(self, driver, placed):
        super().placed(driver, placed)
        cluster, job = self._cluster, self._cluster.job_of[placed.pod.uid]
        dialect = DIALECTS[cluster.dialect]
        queues = {it.name: it for it in driver.seen.cluster_objects[QueueObject].values()}
        if job.gang in ("Soft", "Hard") or not queues:  # It was admitted with its placeholders.
            return
        held = {uid: pod for uid, pod in driver.seen.pods.items() if pod.node}
        held |= {uid: each.pod for uid, each in driver.placements.items()}
        used, pinned = Counter(), Counter()
        for pod in [*held.values(), placed.pod]:
            other = cluster.job_of[pod.uid]
            for name in () if other.foreign else self._counted_in(pod, queues):
                used[name] += 1000 * other.cpu
                pinned[name] += 1000 * other.cpu * (not is_preemptible(other))
        for name in self._counted_in(placed.pod, queues):
            queue = queues[name]
            assert used[name] <= queue.ceiling.get("cpu", used[name]), f"{name} is over its limit"
            if dialect in (Dialect.KAI, Dialect.KOORDINATOR) and not is_preemptible(job):
                assert pinned[name] <= queue.entitlement["cpu"], f"{name} is over its quota"
        if dialect is Dialect.ELASTIC_QUOTA and placed.pod.namespace in queues:
            all_mins = sum(queue.entitlement["cpu"] for queue in queues.values())
            assert used.total() <= all_mins, "the quotas are over the sum of their mins"

    def eviction(self, driver, eviction):
        victim = self._cluster.job_of[eviction.pod.uid]
        assert not victim.foreign, f"{eviction.pod.uid} is evicted, but is another scheduler's"
        is_in_queue = victim.queue[-1] in {
            queue.name for queue in driver.seen.cluster_objects[QueueObject].values()
        }
        if self._cluster.dialect in ("kai", "koordinator") and is_in_queue and eviction.preemptor:
            assert is_preemptible(victim), f"{eviction.pod.uid} is evicted, but may not be"
        return {"quota"} if eviction.preemptor else set()

    def _must_wait(self, driver, room, job, uids, needed):
        if QUEUE_CODES.isdisjoint(driver.told[uids[0]]):
            super()._must_wait(driver, room, job, uids, needed)

    def _counted_in(self, pod, queues):
        name = pod.submission.named.name if pod.submission.named else pod.namespace
        if name not in queues:
            return []
        parent = (
            queues.get(queues[name].parent)
            if self._cluster.dialect in ("kai", "capacity")
            else None
        )
        return [name, parent.name] if parent else [name]
