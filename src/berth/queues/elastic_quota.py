"""ElasticQuota, as the scheduler plugins read it and as Koordinator does."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from berth.model.dialects import Dialect
from berth.model.pod import Pod
from berth.model.resources import PODS, Resources
from berth.queues.policy import Raise
from berth.queues.preemption import (
    Reclaim,
    Target,
    VictimQueues,
    VictimRule,
    WithinQueue,
    above_share,
)
from berth.queues.sharing import Allowance, SharingPolicy, divided, source, stays_within
from berth.queues.tree import Account, Application, Queue


class ElasticQuotaPolicy(SharingPolicy):
    """A namespace may borrow, up to its `max`, the `min` that others leave unused, and no more."""

    dialect, share_word, ceiling_word = Dialect.ELASTIC_QUOTA, "min", "max"

    def divide(self) -> Mapping[Queue, Allowance]:
        names = {*self.capacity, *self.requests.of_queue[self.root]} - {PODS}
        all_mins, allowances = Counter(dict.fromkeys(names, 0)), {}
        for queue in self.usable(self.root):
            all_mins.update(queue.spec.guaranteed)
            share = dict.fromkeys(names, 0) | queue.spec.guaranteed
            allowances[queue] = Allowance(share, queue.spec.maximum)
        return allowances | {self.root: Allowance({}, all_mins)}

    def victim_rules(self, pod: Pod, application: Application) -> Sequence[VictimRule]:
        leaf = application.queue
        return (_ReclaimMin(leaf), _AboveMin(leaf)) if leaf else ()

    def limit_name(self, account: Account, resource: str) -> str:
        if account is not self.root.account:
            return "its max"
        return "; ".join(filter(None, ("the sum of every min", self.borrowers(resource))))

    def raises(self, account: Account, resource: str, total: int, leaf: Queue) -> list[Raise]:
        if account is not self.root.account:
            return super().raises(account, resource, total, leaf)
        least = leaf.spec.guaranteed.get(resource, 0) + total - account.maximum[resource]
        own = Raise(leaf.account, "min", resource, least, "guaranteed")
        return [own, *super().raises(leaf.account, resource, least, leaf)]


@dataclass(frozen=True, slots=True)
class _ReclaimMin(Reclaim):
    def may_reclaim(self, charge: Resources) -> bool:
        return stays_within(self.leaf, charge, self.leaf.share)

    def targets(self, charge: Resources) -> Iterable[tuple[Queue, Target]]:
        return ((queue, above_share(queue)) for queue in self.others())

    def widest(self, priority: int) -> VictimQueues:
        return {queue: above_share(queue) for queue in self.leaves()}


@dataclass(frozen=True, slots=True)
class _AboveMin(WithinQueue):
    def victim_queues(self, priority: int, charge: Resources) -> VictimQueues:
        is_owed = stays_within(self.leaf, charge, self.leaf.share)
        return {} if is_owed else WithinQueue.victim_queues(self, priority, charge)

    def depends_on(self) -> list[tuple[Account, str]]:
        return [(self.leaf.account, name) for name in self.leaf.share]


class KoordinatorPolicy(SharingPolicy):
    """A quota's `runtime` is its `min` and a weighted part of the surplus, as far as it asks."""

    dialect, share_word, ceiling_word = Dialect.KOORDINATOR, "runtime", "max"

    def divide(self) -> Mapping[Queue, Allowance]:
        tops = self.usable(self.root)
        outside = self.requests.held_outside(self.root)
        total = {name: amount - outside[name] for name, amount in self.capacity.items()}
        # What no node lists, such as claimed devices, only a `max` bounds.
        for name in {name for queue in self.root.walk() for name in queue.spec.maximum} - {*total}:
            total[name] = sum(top.spec.maximum.get(name, 0) for top in tops)
        allowances = dict(self._among([top for top in tops if not source(top).total], total))
        for top in (top for top in tops if source(top).total):
            allowances.update(self._among([top], source(top).total))
        return allowances

    def victim_rules(self, pod: Pod, application: Application) -> Sequence[VictimRule]:
        return (WithinQueue(application.queue),) if application.queue else ()

    def limit_name(self, account: Account, resource: str) -> str:
        if account.subject:
            return "its min"
        is_max = account.maximum[resource] == self.queue_of(account).spec.maximum.get(resource)
        return "its max" if is_max else "its runtime"

    def raises(self, account: Account, resource: str, total: int, leaf: Queue) -> list[Raise]:
        """The max first. If that is not what binds, it is the runtime, which a min assures."""
        own = Raise(self.queue_of(account).account, "min", resource, total, "guaranteed")
        return super().raises(own.account, resource, total, leaf) or [own]

    def _among(
        self, queues: list[Queue], total: Mapping[str, int]
    ) -> Iterator[tuple[Queue, Allowance]]:
        names = {name for queue in queues for name in queue.spec.maximum}
        runtimes = {name: self._runtimes(name, total.get(name, 0), queues) for name in names}
        for queue in queues:
            runtime = {name: runtimes[name][queue] for name in queue.spec.maximum}
            asked = self.requests.of_queue[queue]
            short = {name: amount for name, amount in runtime.items() if amount < asked[name]}
            # Only a leaf's is enforced. One that meets the demand would move with every pod.
            yield queue, Allowance(runtime, {} if queue.children else queue.spec.maximum | short)
            yield from self._among(self.usable(queue), runtime)

    def _runtimes(self, name: str, total: int, queues: list[Queue]) -> dict[Queue, int]:
        all_mins = sum(queue.spec.guaranteed.get(name, 0) for queue in queues)
        scale = min(max(total, 0) / all_mins, 1) if all_mins else 1
        asked = {queue: self._asked(queue, name) for queue in queues}
        own = {q: min(int(q.spec.guaranteed.get(name, 0) * scale), asked[q]) for q in queues}
        weights = {queue: source(queue).weights.get(name, 0) for queue in queues}
        more = divided(total - sum(own.values()), weights, {q: asked[q] - own[q] for q in queues})
        # What rounding down leaves goes to the largest fractions.
        spare = round(sum(amount % 1 for amount in more.values()))
        lucky = sorted(queues, key=lambda queue: (-round(more[queue] % 1, 6), queue.spec.name))[
            :spare
        ]
        return {queue: own[queue] + int(more[queue]) + (queue in lucky) for queue in queues}

    def _asked(self, queue: Queue, name: str) -> int:
        below = [self._asked(child, name) for child in self.usable(queue)]
        asked = sum(below) if below else self.requests.of_queue[queue][name]
        asked = max(asked, source(queue).withheld.get(name, 0))
        return min(asked, queue.spec.maximum.get(name, 0))
