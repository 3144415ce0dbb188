"""The order in which one cycle serves the heads of a tree's ClusterQueues."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from berth.queues.kueue.flavors import Assignment
from berth.queues.kueue.pending import Pending, State
from berth.queues.kueue.shares import measure
from berth.queues.kueue.tree import Node, Usage


@dataclass(slots=True, eq=False)
class Head:
    """A queue's first workload, with what it was assigned at the start of a cycle."""

    state: State
    pending: Pending
    assignment: Assignment
    usage_before: list[int]
    """Of its queue, at that time."""
    charged: Usage = ()
    """What its turn has added to its queue's usage."""


def by_borrowing(heads: list[Head]) -> list[Head]:
    return sorted(heads, key=lambda head: (head.assignment.borrowing, head.state.rank))


_Bid = tuple[tuple[bool, float, tuple[object, ...]], Head]


class ByShare:
    """Each cohort puts forward the head of the member whose share would then be the lowest.

    Kueue's victims count in the shares until the cycle ends, so this keeps its own usage.
    """

    def __init__(self, heads: Sequence[Head]) -> None:
        self._root = heads[0].pending.queue.lineage[-1]
        self._usage: dict[Node, list[int]] = {}
        self._queues: defaultdict[Node, list[_Bid]] = defaultdict(list)
        """By cohort, the best last. A queue's own share does not change during a cycle."""
        self._cohorts: dict[Node, _Bid | None] = {}
        for head in heads:
            queue = head.pending.queue
            self._usage[queue] = head.usage_before
            for cohort in queue.lineage[1:-1]:
                if cohort not in self._usage:
                    self._usage[cohort] = cohort.usage.copy()
            self._queues[queue.parent or queue].append(self._bid(head, queue))
        for bids in self._queues.values():
            bids.sort(reverse=True)

    def __iter__(self) -> Iterator[Head]:
        while head := self._best(self._root):
            yield head
            queue = head.pending.queue
            self._queues[queue.parent or queue].pop()
            for cohort in queue.lineage[1:-1]:
                del self._cohorts[cohort]
            if len(queue.lineage) > 2 and head.charged:
                for node, usage in self._with(queue, head.charged, queue.lineage[-2]):
                    self._usage[node] = usage

    def _best(self, cohort: Node) -> Head | None:
        bids = self._queues[cohort][-1:]
        for child in cohort.cohorts:
            if child not in self._cohorts:
                head = self._best(child)
                self._cohorts[child] = self._bid(head, child) if head else None
            if bid := self._cohorts[child]:
                bids.append(bid)
        return min(bids)[1] if bids else None

    def _bid(self, head: Head, member: Node) -> _Bid:
        """Those that borrow nothing of what they ask for come first."""
        asked = head.assignment.usage
        _, usage = self._with(head.pending.queue, asked, member)[-1]
        share, quota = measure(member, usage), member.quota
        borrows = share is not None and any(n and usage[at] > quota[at] for at, n in asked)
        return (borrows, share or 0.0, head.state.rank), head

    def _with(self, queue: Node, added: Usage, top: Node) -> list[tuple[Node, list[int]]]:
        """The usage of each node from the queue up to `top`, with that much more."""
        result = []
        for node in queue.lineage:
            before, after, kept = self._usage[node], self._usage[node].copy(), node.kept
            for slot, amount in added:
                after[slot] += amount
            result.append((node, after))
            if node is top:
                break
            added = tuple(
                [(at, max(after[at], kept[at]) - max(before[at], kept[at])) for at, _ in added]
            )
        return result
