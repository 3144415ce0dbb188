"""Which queue policies a configuration calls for, and how several of them act as one."""

from collections.abc import Hashable, Iterable, Mapping, Sequence

from berth.fit.hints import QueueingHint
from berth.model.dialects import Dialect
from berth.model.gangs import Gang
from berth.model.pod import Pod
from berth.model.refusal import Refusal
from berth.model.resources import Resources
from berth.queues.applications import Applications
from berth.queues.elastic_quota import ElasticQuotaPolicy, KoordinatorPolicy
from berth.queues.kai import KaiPolicy
from berth.queues.order import ActiveQueue, Position
from berth.queues.policy import QueuePolicy, Raise
from berth.queues.preemption import VictimRule
from berth.queues.requests import Requests
from berth.queues.tree import Account, Application, Queue
from berth.queues.volcano import volcano_policy
from berth.queues.yunikorn.policy import YuniKornPolicy


def policy_for(
    applications: Applications, capacity: Mapping[str, int], requests: Requests
) -> QueuePolicy:
    tree, given = applications.tree, (applications, capacity, requests)
    own = (YuniKornPolicy if tree.has_file else QueuePolicy)(*given)
    if not tree.forest.roots:
        return own
    kinds: dict[str, type[QueuePolicy]] = {
        Dialect.VOLCANO: volcano_policy(tree.forest.volcano),
        Dialect.KAI: KaiPolicy,
        Dialect.ELASTIC_QUOTA: ElasticQuotaPolicy,
        Dialect.KOORDINATOR: KoordinatorPolicy,
    }
    others = {tree.queues[root.path]: kinds[root.path](*given) for root in tree.forest.roots}
    return SeveralPolicies(own, others)


class SeveralPolicies(QueuePolicy):
    """Passes each question to the policy of the tree that it is about."""

    def __init__(self, own: QueuePolicy, others: Mapping[Queue, QueuePolicy]) -> None:
        """`others` are by their roots, and `own` has all that is below none of those."""
        self._own, self._others = own, others
        self.all = [own, *others.values()]
        self.reads_history = any(policy.reads_history for policy in self.all)
        super().__init__(own.applications, own.capacity, own.requests)

    def of(self, queue: Queue | None) -> QueuePolicy:
        return self._others.get(queue.lineage[-1], self._own) if queue else self._own

    def order(self) -> ActiveQueue:
        return _Merged(self)

    def usage_changed(self, application: Application) -> None:
        self.of(application.queue).usage_changed(application)

    def history_changed(self) -> list[QueueingHint]:
        return [hint for policy in self.all for hint in policy.history_changed()]

    def notes_on_order(self, application: Application) -> Iterable[Refusal]:
        return self.of(application.queue).notes_on_order(application)

    def update_limits(self) -> list[QueueingHint]:
        return [hint for policy in self.all for hint in policy.update_limits()]

    def refusal(self, pod: Pod, queue: Queue) -> Refusal | None:
        return self.of(queue).refusal(pod, queue)

    def gang_refusal(self, gang: Gang, queue: Queue) -> Refusal | None:
        return self.of(queue).gang_refusal(gang, queue)

    def charge(self, pod: Pod, amounts: Resources) -> Resources:
        application = self.applications.of(pod)
        return self.of(application.queue if application else None).charge(pod, amounts)

    def victim_rules(self, pod: Pod, application: Application) -> Sequence[VictimRule]:
        return self.of(application.queue).victim_rules(pod, application)

    def shrink_delay(self, queue: Queue) -> float | None:
        return self.of(queue).shrink_delay(queue)

    def limit_name(self, account: Account, resource: str) -> str:
        return self._of_account(account).limit_name(account, resource)

    def raises(self, account: Account, resource: str, total: int, leaf: Queue) -> list[Raise]:
        return self._of_account(account).raises(account, resource, total, leaf)

    def maxima(self) -> dict[Account, Mapping[str, int]]:
        return {account: most for policy in self.all for account, most in policy.maxima().items()}

    def note_on_room(self, application: Application, charge: Resources) -> Refusal | None:
        return self.of(application.queue).note_on_room(application, charge)

    def _of_account(self, account: Account) -> QueuePolicy:
        return self.of(self.applications.tree.queues.get(account.queue))


class _Merged:
    """Of the pods that the policies would each take next: by priority, and then by age."""

    def __init__(self, policies: SeveralPolicies) -> None:
        self._policies = policies

    def position(self, pod: Pod) -> Position:
        return self._of(pod.uid).position(pod)

    def subqueue(self, pod: Pod) -> Hashable:
        policy = self._policies.of(self._policies.applications.of_pod[pod.uid].queue)
        return policy, policy.active.subqueue(pod)

    def add(self, position: Position) -> None:
        self._of(position[-1]).add(position)

    def remove(self, position: Position) -> None:
        self._of(position[-1]).remove(position)

    def first(self) -> Position | None:
        firsts = filter(None, [policy.active.first() for policy in self._policies.all])
        return min(firsts, key=lambda position: position[:3], default=None)

    def _of(self, uid: str) -> ActiveQueue:
        return self._policies.of(self._policies.applications.of_pod[uid].queue).active
