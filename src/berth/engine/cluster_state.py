"""What a search for room or for victims may read, and run trials on."""

from berth.engine.cache import Assignment, Cache
from berth.engine.pod_group import PodGroupState
from berth.engine.room.reservations import Reservations
from berth.engine.room.timeline import Timeline
from berth.engine.search import Search, allocated
from berth.engine.trial import Trial
from berth.fit.cluster import Cluster
from berth.fit.columns import Mask, NodeStamps
from berth.fit.ledger import Allocator
from berth.model.pod import Pod
from berth.model.queues import QueueConfig
from berth.policies import Frugal, PolicyName, policy_of
from berth.policies.frugal import Forecast
from berth.queues.applications import Applications


class ClusterState:
    """Nodes, placed pods, queues and reservations. It knows no waiting pod, and sends nothing."""

    def __init__(self, policy: PolicyName | None) -> None:
        self.now = 0.0
        self.cluster = Cluster()
        self.applications = Applications()
        self.cache = Cache(self.cluster, self.applications)
        self.quota = self.cache.quota
        self.timeline = Timeline(self.cache)
        self.reservations = Reservations(
            self.cache, self.applications, self.timeline, lambda: self.now
        )
        self.node_changes = NodeStamps()
        """Where room was freed for good, or the pods that could be evicted have changed."""
        self.pod_group_of: dict[str, PodGroupState] = {}
        self.forecast = Forecast.of(self.cluster)
        self._chosen_policy = policy
        self.choose_policy(None)

    def choose_policy(self, config: QueueConfig | None) -> None:
        self.policy = policy_of(self._chosen_policy, config, self.forecast)
        self.forecast.order_cards(self.cluster, is_used=isinstance(self.policy, Frugal))

    def search(self, pod: Pod, only: Mask | None = None) -> Search:
        guard = self.reservations if self.reservations.guards_any else None
        return Search(self.cache, pod, only, guard)

    def find(self, pod: Pod, node: str | None, only: Mask | None = None) -> Assignment | None:
        return self.search(pod, only).preferring(node, self.policy)

    def still_fits(self, assignment: Assignment) -> bool:
        """Whether room that was assumed before an outside change can be kept as it is."""
        if (column := self.cluster.table.columns.get(assignment.node)) is None:
            return False
        with Trial(self.cache) as trial:
            trial.release(assignment.pod.uid)
            search = Search(self.cache, assignment.pod)
            needs = search.needs
            search.needs = tuple(
                [
                    each
                    for each in needs
                    if not (isinstance(each[0], Allocator) and each[0].confirms_alone)
                ]
            )
            return search.on(column) is not None and all(
                ledger.confirms(need, assignment.grant(ledger), column)
                for ledger, need in allocated(needs)
            )
