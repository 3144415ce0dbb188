"""The policy of a YuniKorn queue file."""

from berth.model.gangs import Gang
from berth.model.pod import Pod
from berth.model.refusal import Refusal
from berth.queues.policy import QueuePolicy
from berth.queues.preemption import VictimRule
from berth.queues.tree import Application, Queue
from berth.queues.yunikorn.order import TreeActiveQueue
from berth.queues.yunikorn.preemption import ByGuarantee


class YuniKornPolicy(QueuePolicy):
    """Fair share down the tree, and preemption only for a queue below its guarantee."""

    active: TreeActiveQueue

    def order(self) -> TreeActiveQueue:
        return TreeActiveQueue(self.applications, self.capacity)

    def usage_changed(self, application: Application) -> None:
        self.active.usage_moved(application)

    def gang_refusal(self, gang: Gang, queue: Queue) -> Refusal | None:
        if queue.spec.settings.sort_policy != "fair" or not any(it.template for it in gang.roles):
            return None
        message = f"queue {queue.spec.path} sorts by fair share, and so takes no task groups"
        return Refusal("GangInFairQueue", message, final=True)

    def victim_rule(self, pod: Pod, queue: Queue | None) -> VictimRule | None:
        tree = self.applications.tree
        if not tree.config.preemption:
            return None
        if pod.is_node_bound:
            return super().victim_rule(pod, queue)
        is_owed = queue and any(each.spec.guaranteed for each in queue.lineage)
        return ByGuarantee(tree, queue) if queue and is_owed else None

    def shrink_delay(self, queue: Queue) -> float | None:
        delay = queue.spec.settings.quota_preemption_delay
        return delay if delay and self.applications.tree.config.quota_preemption else None
