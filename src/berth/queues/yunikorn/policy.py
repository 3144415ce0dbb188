"""The policy of a YuniKorn queue file."""

from collections.abc import Iterable, Sequence

from berth.fit.hints import QueueingHint
from berth.model.gangs import Gang
from berth.model.pod import Pod
from berth.model.refusal import Refusal
from berth.queues.policy import QueuePolicy
from berth.queues.preemption import VictimRule
from berth.queues.tree import Application, Queue
from berth.queues.yunikorn.order import FairActiveQueue
from berth.queues.yunikorn.preemption import ByGuarantee


class YuniKornPolicy(QueuePolicy):
    """Fair share down the tree, and preemption only for a queue below its guarantee."""

    active: FairActiveQueue

    def order(self) -> FairActiveQueue:
        return FairActiveQueue(self.applications, self.capacity)

    def usage_changed(self, application: Application) -> None:
        self.active.usage_moved(application)

    def history_changed(self) -> list[QueueingHint]:
        if self.active.has_history:
            self.active.all_moved()
        return []

    def notes_on_order(self, application: Application) -> Iterable[Refusal]:
        return self.active.over_time.notes(application)

    def gang_refusal(self, gang: Gang, queue: Queue) -> Refusal | None:
        if queue.spec.settings.sort_policy != "fair" or not any(it.template for it in gang.roles):
            return None
        message = f"queue {queue.spec.path} sorts by fair share, and so takes no task groups"
        return Refusal("GangInFairQueue", message, final=True)

    def victim_rules(self, pod: Pod, application: Application) -> Sequence[VictimRule]:
        tree, queue = self.applications.tree, application.queue
        if not tree.config.preemption:
            return ()
        if pod.is_node_bound:
            return super().victim_rules(pod, application)
        is_owed = queue and any(each.spec.guaranteed for each in queue.lineage)
        return (ByGuarantee(tree, queue),) if queue and is_owed else ()

    def shrink_delay(self, queue: Queue) -> float | None:
        delay = queue.spec.settings.quota_preemption_delay
        return delay if delay and self.applications.tree.config.quota_preemption else None
