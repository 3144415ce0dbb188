"""KAI's queues: a quota first, then a fair share of the rest, which other queues may reclaim."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import groupby, pairwise

from berth.fit.hints import QueueingHint
from berth.model.dialects import Dialect
from berth.model.frozen import FrozenMap
from berth.model.pod import Pod
from berth.model.refusal import Refusal
from berth.model.resources import CPU, GPUS, MEMORY, Resources, format_amount, gpus_in
from berth.queues.applications import Applications
from berth.queues.charges import summed
from berth.queues.kai_usage import mean_use, surplus_weights
from berth.queues.meter import Subject
from berth.queues.order import Position
from berth.queues.policy import Raise
from berth.queues.preemption import Floor, Reclaim, Target, VictimRule, WithinQueue
from berth.queues.requests import Requests
from berth.queues.sharing import Allowance, JobActiveQueue, SharingPolicy, source, stays_within
from berth.queues.tree import Account, Application, Queue
from berth.queues.tree_order import Branch

SCHEDULER = "kai-scheduler"
_STEPS = {GPUS: 1000, CPU: 1, MEMORY: 1}
"""The resources that KAI counts, and the unit in which it hands out a surplus of each."""
_WITHOUT_SHARE = 1000
"""How much each unit weighs in a queue that has no share of its resource."""


class KaiPolicy(SharingPolicy):
    """Reclaims between queues first, and then preempts by priority within one."""

    dialect, share_word, ceiling_word = Dialect.KAI, "fair share", "limit"

    def __init__(
        self, applications: Applications, capacity: Mapping[str, int], requests: Requests
    ) -> None:
        self._settings = applications.tree.forest.kai_usage
        self.reads_history = bool(self._settings)
        self._past: dict[Queue, dict[str, float]] = {}
        super().__init__(applications, capacity, requests)

    def history_changed(self) -> list[QueueingHint]:
        if not self._settings:
            return []
        meter = self.applications.meter
        starts = (span.start for span in meter.spans(Subject(self.root.spec.path)))
        first = min(starts, default=meter.now)
        self._past = {
            queue: mean_use(meter, queue, settings, first)
            for queue in self.root.walk()
            if queue.parent and (settings := self._settings.get(source(queue).node_pool))
        }
        self._divided_for = -1, {}
        return self.update_limits()

    def notes_on_order(self, application: Application) -> Iterator[Refusal]:
        for queue in reversed(application.queue.lineage) if application.queue else ():
            if (gpus := self._past.get(queue, {}).get(GPUS, 0)) >= 1:
                used = (
                    f"{queue.account} has used {format_amount(GPUS, round(gpus))} GPUs on average"
                )
                share = format_amount(GPUS, int(queue.share.get(GPUS, 0)))
                yield Refusal("PastUse", f"{used} lately, which leaves it a fair share of {share}")

    def order(self) -> JobActiveQueue:
        return _Order(self)

    def divide(self) -> Mapping[Queue, Allowance]:
        """Each node pool is divided on its own."""
        outside = _with_gpus(self.requests.held_outside(self.root))
        offered = _with_gpus(self.capacity) | self.requests.offered
        free = {name: amount - outside.get(name, 0) for name, amount in offered.items()}
        allowances = {self.root: Allowance({name: free.get(name, 0) for name in _STEPS}, {})}
        pools: dict[str, list[Queue]] = {}
        for queue in self.usable(self.root):
            pools.setdefault(source(queue).node_pool, []).append(queue)
        for queues in pools.values():
            names = {each.resource: each.name for each in queues[0].spec.node_limits}
            total = {name: free.get(names.get(name, name), 0) for name in _STEPS}
            allowances.update(self._among(queues, total, total))
        return allowances

    def refusal(self, pod: Pod, queue: Queue) -> Refusal | None:
        if pod.scheduler == SCHEDULER and pod.membership is None:
            return Refusal("PodGroupMissing", "KAI's pod-grouper has not given it a PodGroup")
        return super().refusal(pod, queue)

    def charge(self, pod: Pod, amounts: Resources) -> Resources:
        return _charge(amounts)

    def victim_rules(self, pod: Pod, application: Application) -> Sequence[VictimRule]:
        if (leaf := application.queue) is None:
            return ()
        delay = application.gang.preemption_delay if application.gang else 0
        stated = (source(queue).preempt_min_runtime for queue in leaf.lineage)
        return _ReclaimFairShare(leaf, delay), WithinQueue(leaf, _first(stated), delay)

    def limit_name(self, account: Account, resource: str) -> str:
        return "its quota" if account.subject else "its limit"

    def raises(self, account: Account, resource: str, total: int, leaf: Queue) -> list[Raise]:
        if not account.subject:
            return super().raises(account, resource, total, leaf)
        return [Raise(self.queue_of(account).account, "quota", resource, total, "guaranteed")]

    def _among(
        self, queues: list[Queue], total: Mapping[str, float], pool: Mapping[str, float]
    ) -> Iterator[tuple[Queue, Allowance]]:
        shares = {name: self._fair_shares(name, total[name], queues, pool[name]) for name in _STEPS}
        for queue in queues:
            share = {name: each[queue] for name, each in shares.items()}
            yield queue, Allowance(share, queue.spec.maximum)
            yield from self._among(self.usable(queue), share, pool)

    def _fair_shares(
        self, name: str, total: float, queues: list[Queue], pool: float
    ) -> dict[Queue, float]:
        most = {
            queue: min(self.requests.of_queue[queue][name], queue.spec.maximum.get(name, math.inf))
            for queue in queues
        }
        shares = {q: min(q.spec.guaranteed.get(name, total), most[q]) for q in queues}
        left, step = total - sum(shares.values()), _STEPS[name]
        by_priority = sorted(queues, key=lambda queue: -source(queue).priority)
        settings = self._settings.get(source(queues[0]).node_pool) if queues else None
        used = {it: self._past.get(it, {}).get(name, 0) / (pool or 1) for it in queues if settings}
        reweigh = (
            partial(surplus_weights, used=used, k_value=settings.k_value) if settings else None
        )
        claims: list[Queue] = []
        for _, equals in groupby(by_priority, lambda queue: source(queue).priority):
            weights = {queue: source(queue).weights.get(name, 0) for queue in equals}
            left, fractions = _hand_out(left, step, weights, most, shares, reweigh)
            claims += sorted(
                fractions, key=lambda q: (-fractions[q], source(q).created, q.spec.name)
            )
        for queue in claims:  # What rounding down has left goes to the largest fractions.
            shares[queue] += (more := min(max(left, 0), step))
            left -= more
        return shares


def _hand_out(
    left: float,
    step: int,
    weights: Mapping[Queue, float],
    most: Mapping[Queue, float],
    shares: dict[Queue, float],
    reweigh: Callable[[Mapping[Queue, float]], dict[Queue, float]] | None,
) -> tuple[float, dict[Queue, float]]:
    """Add whole steps to `shares`, by weight. Returns the rest, and what rounding has cost whom."""
    fractions: dict[Queue, float] = {}
    some_have_enough = True
    while some_have_enough and left > 0:
        unmet = {q: weight for q, weight in weights.items() if weight > 0 and shares[q] < most[q]}
        unmet = reweigh(unmet) if reweigh else unmet
        offered, all_weights, some_have_enough = left, sum(unmet.values()), False
        for queue, weight in unmet.items():
            due, wanted = offered * weight / all_weights, most[queue] - shares[queue]
            given = wanted if wanted <= due else due // step * step
            if wanted <= due:
                fractions.pop(queue, None)
            elif due > given:
                fractions[queue] = round(due - given, 6)
            some_have_enough |= wanted < due
            shares[queue] += given
            left -= given
    return left, fractions


@dataclass(frozen=True, slots=True)
class _ReclaimFairShare(Reclaim):
    def may_reclaim(self, charge: Resources) -> bool:
        return stays_within(self.leaf, charge, self.leaf.share)

    def targets(self, charge: Resources) -> Iterable[tuple[Queue, Target]]:
        """Two leaves are compared by their ancestors that are siblings."""
        for own, parent in pairwise(self.leaf.lineage):
            only_quota = stays_within(own, charge, own.spec.guaranteed)
            for other in parent.children.values():
                if other is own or source(own).node_pool != source(other).node_pool:
                    continue
                if _would_be_fuller(own, other, charge):
                    continue
                floor = _floor(other.spec.guaranteed, other.share, other.spec.maximum, only_quota)
                stated = (source(queue).reclaim_min_runtime for queue in other.lineage)
                target = Target(math.inf, (Floor(other, floor, False),), _first(stated))
                yield from ((leaf, target) for leaf in other.walk() if leaf.applications)

    def depends_on(self) -> list[tuple[Account, str]]:
        parents = [each for queue in self.leaf.lineage[2:] for each in queue.children.values()]
        return [(queue.account, name) for queue in (self.leaf, *parents) for name in _STEPS]


def _would_be_fuller(own: Queue, other: Queue, charge: Resources) -> bool:
    """A parent above its fair share takes only from one that stays further above its own."""
    for name, share in own.share.items():
        after, theirs = own.account.used.get(name, 0) + charge.get(name, 0), other.share.get(name)
        if charge.get(name) and after > share and theirs:
            left = other.account.used.get(name, 0) - charge[name]
            if after * theirs >= left * share:
                return True
    return False


@lru_cache(maxsize=4096)
def _floor(
    quota: Resources, share: FrozenMap[float], limit: Resources, only_quota: bool = False
) -> FrozenMap[float]:
    """What a queue may keep: its quota or its fair share, whichever is more, within its limit.

    From a queue that is within its own quota, it may keep `only_quota`. Unlisted is unbounded.
    """
    owed = {name: max(n, 0 if only_quota else share.get(name, 0)) for name, n in quota.items()}
    return FrozenMap(owed | {name: min(n, owed.get(name, n)) for name, n in limit.items()})


class _Order(JobActiveQueue):
    def __init__(self, policy: KaiPolicy) -> None:
        super().__init__(policy.applications, policy.root)
        self._policy = policy

    def queue_key(self, queue: Queue, head: Branch) -> Position:
        used, job = queue.account.used, self._next_charge(head)
        allocatable = _floor(queue.spec.guaranteed, queue.share, queue.spec.maximum)
        after = {name: used.get(name, 0) + job.get(name, 0) for name in _STEPS}
        return (
            all(used.get(name, 0) > share for name, share in queue.share.items()),
            not stays_within(queue, job, queue.spec.guaranteed),
            -source(queue).priority,
            any(amount and allocatable.get(name) == 0 for name, amount in after.items()),
            self._dominant(after, allocatable),
            self._dominant(used, allocatable),
            [allocatable.get(name, math.inf) for name in _STEPS],
        )

    def growth_key(self, application: Application) -> float:
        assert application.gang is not None
        return 1 + (application.grants > application.gang.minimum)

    def _next_charge(self, head: Branch) -> Resources:
        """Of the pods that its job needs at once."""
        job, requests = head.subject, self._policy.requests.of_pod
        assert isinstance(job, Application)
        first = head.members[: max(job.gang.minimum - job.grants, 1) if job.gang else 1]
        charges = [it.amounts for position in first if (it := requests.get(position[-1]))]
        return charges[0] if len(charges) == 1 else summed(charges)

    def _dominant(self, used: Mapping[str, int], allocatable: Mapping[str, float]) -> float:
        wholes = {**self._policy.root.share, **allocatable}
        return max(
            used.get(name, 0) / (wholes.get(name) or step / _WITHOUT_SHARE)
            for name, step in _STEPS.items()
        )


def _first(stated: Iterable[float | None]) -> float:
    return next((each for each in stated if each is not None), 0)


def _with_gpus(amounts: Mapping[str, int]) -> dict[str, int]:
    return {**amounts, GPUS: gpus} if (gpus := gpus_in(amounts)) else dict(amounts)


@lru_cache(maxsize=4096)
def _charge(amounts: Resources) -> Resources:
    return FrozenMap(_with_gpus(amounts))
