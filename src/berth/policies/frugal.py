"""The frugal policy: the node and the cards on which a pod adds least to the expected waste."""

from collections.abc import Iterable
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np

from berth.fit.cluster import Cluster
from berth.fit.columns import Floats, Mask
from berth.fit.shares.choice import Rank
from berth.model.cards import Card
from berth.model.pod import Pod
from berth.model.resources import CPU, MEMORY
from berth.model.shares import Load, ShareRequest, Shares
from berth.policies.mix import Kind, Mix, Seen
from berth.policies.waste import Waste

_Tables = tuple[dict[str, Seen], tuple[int, int], dict[str, Waste]]
"""The summary and the cluster's version that they were made for, and one for each resource."""


class Forecast:
    """What a placement would waste, if pods go on arriving as they have."""

    def __init__(self, mix: Mix) -> None:
        self.mix = mix
        self._tables: WeakKeyDictionary[Cluster, _Tables] = WeakKeyDictionary()

    def waste(
        self, cluster: Cluster, pod: Pod, wanted: Iterable[Kind], among: Mask | None = None
    ) -> Floats | None:
        """What the pod would add on each node; None if there are no accelerators to waste."""
        total = None
        kinds = {kind.resource: kind for kind in wanted}
        cpu, memory = pod.demand.resources.get(CPU, 0), pod.demand.resources.get(MEMORY, 0)
        for resource, waste in (wastes := self._wastes(cluster)).items():
            # Of several kinds, a node may serve one in place of another.
            is_sure = resource in kinds and len(kinds) == 1
            if among is not None and not (is_sure or np.count_nonzero(among & waste.has_cards)):
                continue
            added = waste.of_placing(kinds.get(resource), cpu, memory, among)
            if resource in kinds and (levels := cluster.network.tree((), waste.has_cards).switches):
                added = added + waste.of_breaking(levels)
            if resource in kinds and not is_sure:
                added = added * waste.has_cards
            total = added if total is None else total + added
        return np.zeros(cluster.table.width) if wastes and total is None else total

    @classmethod
    def of(cls, cluster: Cluster) -> "Forecast":
        return cls(Mix(cluster.claims.whole_devices))

    def order_cards(self, cluster: Cluster, is_used: bool) -> None:
        """Have shares go to the cards that waste least, or else as their pods ask."""
        cluster.shares.card_order = partial(self.card_order, cluster) if is_used else None

    def card_order(self, cluster: Cluster, shares: Shares) -> Rank | None:
        wastes, tables = self._wastes(cluster), {}
        for ask in shares.asks:
            waste = wastes.get(ask.vendor.count)
            table = cluster.shares.inventory.tables[ask.vendor.word]
            if waste is None or waste.table is not table:
                return None
            tables[ask] = waste.choices[ask].rank.item, table.state_of

        def rank(ask: ShareRequest, card: Card, load: Load) -> tuple[float, ...]:
            rank_of, state_of = tables[ask]
            return (-rank_of(state_of(card, load)),)

        return rank

    def _wastes(self, cluster: Cluster) -> dict[str, Waste]:
        summary, tables = self.mix.summary, self._tables.get(cluster)
        version = cluster.table.version, cluster.claims.version
        if tables is None or tables[0] is not summary or tables[1] != version:
            every = {name: Waste(cluster, name, seen) for name, seen in summary.items()}
            wastes = {name: waste for name, waste in every.items() if waste.exists}
            tables = self._tables[cluster] = summary, version, wastes
        return tables[2]
