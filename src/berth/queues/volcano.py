"""Volcano's queues, under its `proportion` plugin or its `capacity` plugin."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from berth.model.dialects import Dialect, VolcanoSettings
from berth.model.pod import Pod
from berth.model.refusal import Refusal
from berth.model.resources import MAX_AMOUNT, PODS, Resources
from berth.queues.order import Position
from berth.queues.policy import Raise
from berth.queues.preemption import (
    Floor,
    Reclaim,
    Target,
    VictimQueues,
    VictimRule,
    WithinQueue,
    above_share,
)
from berth.queues.sharing import (
    Allowance,
    JobActiveQueue,
    SharingPolicy,
    divided,
    source,
    stays_within,
)
from berth.queues.tree import Account, Application, Queue
from berth.queues.tree_order import Branch

_MOST_WEIGHT = 65_535
_DIGITS = 6
"""To which a share is rounded, lest a whole number come out as a little less."""


class VolcanoPolicy(SharingPolicy):
    """Without either plugin, queues bound nothing, and only `preempt` evicts."""

    dialect, share_word, ceiling_word = Dialect.VOLCANO, "deserved share", "capability"

    @property
    def settings(self) -> VolcanoSettings:
        return self.applications.tree.forest.volcano

    def order(self) -> JobActiveQueue:
        return _Order(self)

    def divide(self) -> Mapping[Queue, Allowance]:
        return {queue: Allowance({}, {}) for queue in self.root.walk()}

    def saturation(self, queue: Queue) -> Position:
        return ()

    def reclaim(self, leaf: Queue) -> Sequence[VictimRule]:
        return ()

    def refusal(self, pod: Pod, queue: Queue) -> Refusal | None:
        if fault := self.settings.fault:
            return Refusal("QueueInvalid", f"Volcano's configuration cannot be used: {fault}")
        return super().refusal(pod, queue)

    def victim_rules(self, pod: Pod, application: Application) -> Sequence[VictimRule]:
        if application.has_minimum or application.queue is None:
            return ()
        min_runtime = 0 if self.settings.preempts_gangs else math.inf
        rules = {
            "preempt": (WithinQueue(application.queue, min_runtime),),
            "reclaim": self.reclaim(application.queue),
        }
        return [rule for action in self.settings.evictions for rule in rules[action]]

    def why_not_reclaimed(self) -> str:
        is_on = "reclaim" in self.settings.evictions
        return "" if is_on else "; reclaim is not among the scheduler's actions"

    def ceilings(self, parent: Queue, total: Mapping[str, int]) -> dict[Queue, dict[str, int]]:
        """Each child's capability, less what the others' guarantees withhold from it."""
        queues, withheld = self.usable(parent), Counter[str]()
        for queue in queues:
            withheld.update(source(queue).withheld)
        ceilings = {queue: dict(queue.spec.maximum) for queue in queues}
        for queue, ceiling in ceilings.items():
            for name in total.keys() & {*withheld, *ceiling}:
                left = max(total[name] - withheld[name], 0) + source(queue).withheld.get(name, 0)
                ceiling[name] = min(left, ceiling.get(name, left))
        return ceilings

    def limit_name(self, account: Account, resource: str) -> str:
        if account.maximum[resource] == self.queue_of(account).spec.maximum.get(resource):
            return "its capability"
        return "what the other queues' guarantees leave"

    def raises(self, account: Account, resource: str, total: int, leaf: Queue) -> list[Raise]:
        """The capability first. If that is not what binds, it is the others' guarantees."""
        return super().raises(account, resource, total, leaf) or self._guarantee(
            account, resource, total
        )

    def _guarantee(self, account: Account, resource: str, total: int) -> list[Raise]:
        """Volcano refuses one that is above what the queue deserves."""
        is_above = source(self.queue_of(account)).entitlement.get(resource, total) < total
        deserved = [Raise(account, "deserved", resource, total, "guaranteed")] * is_above
        return [*deserved, Raise(account, "guarantee", resource, total, "withheld")]


class ProportionPolicy(VolcanoPolicy):
    """Queues deserve the cluster by weight, as far as they ask for it, and get no more."""

    def divide(self) -> Mapping[Queue, Allowance]:
        ceilings = self.ceilings(self.root, self.capacity)
        weights = {queue: source(queue).weight for queue in ceilings if queue.applications}
        shares = {name: self._deserved(name, weights, ceilings) for name in self.capacity}
        allowances = {}
        for queue, ceiling in ceilings.items():
            share = {name: each.get(queue, 0) for name, each in shares.items()}
            asked = self.requests.of_queue[queue]
            # A share that meets the demand bounds nothing, and would move with every pod.
            short = {
                name: int(each[queue])
                for name, each in shares.items()
                if each.get(queue, math.inf) < asked[name]
                and each[queue] < self.capacity[name]
                and name != PODS
            }
            allowances[queue] = Allowance(share, ceiling | short)
        return allowances

    def saturation(self, queue: Queue) -> Position:
        return (_dominant(queue.account.used, queue.share),)

    def reclaim(self, leaf: Queue) -> Sequence[VictimRule]:
        return (_ReclaimDeserved(leaf),)

    def limit_name(self, account: Account, resource: str) -> str:
        queue = self.queue_of(account)
        if account.maximum[resource] == self.ceilings(self.root, self.capacity)[queue].get(
            resource
        ):
            return super().limit_name(account, resource)
        return f"its deserved share, at weight {source(queue).weight:g}"

    def raises(self, account: Account, resource: str, total: int, leaf: Queue) -> list[Raise]:
        queue = self.queue_of(account)
        if resource not in self.capacity or queue.spec.maximum.get(resource, total) < total:
            return super().raises(account, resource, total, leaf)
        weights = {
            each: source(each).weight for each in self.usable(self.root) if each.applications
        }
        ceilings = self.ceilings(self.root, self.capacity)

        def suffices(weight: float) -> bool:
            return self._deserved(resource, weights | {queue: weight}, ceilings)[queue] >= total

        if not suffices(_MOST_WEIGHT):
            return self._guarantee(account, resource, total)
        weight = bisect_left(range(_MOST_WEIGHT), True, 1, key=suffices)
        return [Raise(account, "weight", resource, weight, "weight")]

    def _deserved(
        self, name: str, weights: Mapping[Queue, float], ceilings: Mapping[Queue, Mapping[str, int]]
    ) -> dict[Queue, float]:
        """A first round by weight is raised to each guarantee. What that leaves is divided."""
        total, all_weights = self.capacity[name], sum(weights.values())
        most = {
            queue: min(self.requests.of_queue[queue][name], ceilings[queue].get(name, total))
            for queue in weights
        }
        first = {
            queue: max(
                min(total * weight / all_weights, most[queue]), source(queue).withheld.get(name, 0)
            )
            for queue, weight in weights.items()
        }
        wants = {queue: most[queue] - amount for queue, amount in first.items()}
        more = divided(total - sum(first.values()), weights, wants)
        return {queue: round(amount + more[queue], _DIGITS) for queue, amount in first.items()}


class CapacityPolicy(VolcanoPolicy):
    """Queues deserve what they state, and may borrow up to their capability."""

    follows_demand = False

    def divide(self) -> Mapping[Queue, Allowance]:
        # In a hierarchy the nodes bound nothing, so only a capability can withhold a guarantee.
        total = self.root.spec.maximum if self.settings.hierarchy else self.capacity
        return dict(self._below(self.root, total))

    def saturation(self, queue: Queue) -> Position:
        return (_dominant(queue.account.used, queue.share), False) if queue.share else (1, True)

    def reclaim(self, leaf: Queue) -> Sequence[VictimRule]:
        return (_ReclaimStated(leaf, levels=self.settings.ancestor_reclaim_level),)

    def _below(self, parent: Queue, total: Mapping[str, int]) -> Iterator[tuple[Queue, Allowance]]:
        for queue, ceiling in self.ceilings(parent, total).items():
            own, deserved = source(queue), Counter(source(queue).entitlement)
            for name in () if self.settings.hierarchy else deserved:
                deserved[name] = min(deserved[name], ceiling.get(name, total.get(name, MAX_AMOUNT)))
            yield queue, Allowance(deserved | Counter(own.withheld), ceiling)
            yield from self._below(queue, {**total, **ceiling})


@dataclass(frozen=True, slots=True)
class _ReclaimDeserved(Reclaim):
    def may_reclaim(self, charge: Resources) -> bool:
        asked = {name: owed for name, owed in self.leaf.share.items() if name in charge}
        return stays_within(self.leaf, charge, asked | {PODS: math.inf})

    def targets(self, charge: Resources) -> Iterable[tuple[Queue, Target]]:
        return (each for each in self.widest(0).items() if each[0] is not self.leaf)

    def widest(self, priority: int) -> VictimQueues:
        return {q: above_share(q) for q in self.leaves() if source(q).reclaimable and q.share}


@dataclass(frozen=True, slots=True)
class _ReclaimStated(Reclaim):
    levels: int = 0
    """How many of the ancestors also have a say."""

    def may_reclaim(self, charge: Resources) -> bool:
        """It is enough to be owed one of the resources that it asks for."""
        return any(
            queue.account.used.get(name, 0) + amount <= queue.share.get(name, 0)
            for queue in self._line(self.leaf)
            for name, amount in charge.items()
            if name != PODS
        )

    def targets(self, charge: Resources) -> Iterable[tuple[Queue, Target]]:
        if self.leaf.account.exceeded(charge):
            return
        lineage = self.leaf.lineage
        for queue in self.others():
            if (own := source(queue)).reclaimable:
                apart = [each for each in self._line(queue) if each not in lineage]
                floors = [Floor(each, each.share, False) for each in apart if each.share]
                floors += [Floor(queue, own.withheld)] if own.withheld else []
                yield queue, Target(math.inf, tuple(floors))

    def widest(self, priority: int) -> VictimQueues:
        return {queue: above_share(queue) for queue in self.leaves() if source(queue).reclaimable}

    def _line(self, leaf: Queue) -> Sequence[Queue]:
        return leaf.lineage[:-1][: self.levels + 1]


class _Order(JobActiveQueue):
    def __init__(self, policy: VolcanoPolicy) -> None:
        super().__init__(policy.applications, policy.root)
        self._policy = policy

    def queue_key(self, queue: Queue, head: Branch) -> Position:
        """The leaves' priorities count, however far down they are."""
        assert head.parent is not None
        assert isinstance(head.parent.subject, Queue)
        return -source(head.parent.subject).priority, *self._policy.saturation(queue)

    def growth_key(self, application: Application) -> float:
        return 1 + _dominant(application.used, self._policy.capacity)


def _dominant(used: Mapping[str, int], whole: Mapping[str, float]) -> float:
    return max((used.get(name, 0) / amount for name, amount in whole.items() if amount), default=0)


def volcano_policy(settings: VolcanoSettings) -> type[VolcanoPolicy]:
    plugins = {"proportion": ProportionPolicy, "capacity": CapacityPolicy}
    return plugins.get(settings.plugin, VolcanoPolicy)
