"""Kueue's cohorts and ClusterQueues as results."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from berth.model.resources import MAX_AMOUNT
from berth.offline import results
from berth.queues.kueue.shares import share_of
from berth.queues.kueue.tree import DIALECT, Node
from berth.queues.kueue.values import Cohort
from berth.queues.kueue.verdicts import Verdicts


def queue_results(verdicts: Verdicts) -> list[results.Queue]:
    """Parents first, below one root that stands for all of Kueue."""
    admission = verdicts.admission
    demand: defaultdict[Node | None, Counter[str]] = defaultdict(Counter)
    pending, running = Counter[Node | None](), Counter[Node | None]()
    shapes = Counter(
        (state.queue, state.workload.pod_sets)
        for state in admission.states
        if not state.reservation and (state.workload.requeues or not state.eviction)
    )
    for (queue, pod_sets), count in shapes.items():
        for node in (None, *queue.lineage) if queue else ():
            pending[node] += count
            for each in pod_sets:
                demand[node].update({it: n * each.count * count for it, n in each.requests.items()})
    used: defaultdict[Node | None, Counter[str]] = defaultdict(Counter)
    for queue in admission.queues.values():
        for node in (None, *queue.lineage):
            running[node] += len(queue.holders)
            used[node].update(_by_resource(queue, queue.usage, range(len(queue.usage))))

    def result(node: Node | None) -> results.Queue:
        figures = dict(+used[node]), dict(+demand[node]), running[node], None
        if node is None:
            return results.Queue(DIALECT, {}, {}, *figures, True, DIALECT, pending=pending[node])
        is_implicit = isinstance(node.spec, Cohort) and node.name not in admission.setup.cohorts
        share = min(math.ceil(share_of(node)), MAX_AMOUNT) if admission.setup.strategies else None
        return results.Queue(
            node.path,
            _by_resource(node, node.quota, node.listed),
            _by_resource(node, node.potential, node.listed),
            *figures,
            not is_implicit,
            DIALECT,
            tuple(_flavors(node)),
            pending[node],
            share,
            node.stopped or None,
        )

    return [result(None), *(result(node) for tree in admission.trees for node in tree.nodes)]


def _by_resource(node: Node, amounts: list[int], slots: Iterable[int]) -> dict[str, int]:
    total = Counter[str]()
    for slot in slots:
        total[node.tree.pairs[slot][1]] += amounts[slot]
    return dict(total)


def _flavors(node: Node) -> Iterator[results.FlavorQuota]:
    """Also those that it no longer lists, and still holds."""
    own = {(each.flavor, each.resource): each for each in node.spec.quotas}
    for slot, pair in enumerate(node.tree.pairs):
        if slot in node.listed or node.usage[slot]:
            quota, used = own.get(pair), node.usage[slot]
            yield results.FlavorQuota(
                *pair,
                node.quota[slot],
                quota.borrowing_limit if quota else None,
                quota.lending_limit if quota else None,
                used,
                max(used - node.quota[slot], 0) if node.parent else 0,
            )
