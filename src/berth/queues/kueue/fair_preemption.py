"""The victims of a workload under fair sharing: from whichever queue has the highest share."""

from collections.abc import Iterator, Sequence
from itertools import chain

from berth.queues.kueue.preemption import Preemptor, above_quota, candidates, restore, spare
from berth.queues.kueue.shares import share_of, share_without
from berth.queues.kueue.tree import Holder, Node
from berth.queues.kueue.values import Strategy


class _Ranking:
    """The queues that have candidates left, found from the root down by the highest share."""

    def __init__(self, own: Node, first: dict[Node, Holder]) -> None:
        self.first = first
        """Each queue's next candidate. Whoever takes one replaces it, or removes the queue."""
        self._own = own
        self._spent: set[Node] = set()

    def __iter__(self) -> Iterator[Node]:
        root = self._own.lineage[-1]
        while self.first and root not in self._spent:
            if queue := root if root is self._own else self._highest(root):
                yield queue

    def _highest(self, cohort: Node) -> Node | None:
        """None if it has only found that a cohort has nothing left."""
        own, first = self._own, self.first
        best, most = None, -1.0
        for queue in cohort.queues:
            if queue not in first:
                continue
            share = share_of(queue)
            if not queue.borrows and queue is not own:
                del first[queue]
            elif share > most or (share == most and best and self._goes_first(queue, best)):
                best, most = queue, share
        inner = None
        for child in cohort.cohorts:
            if child in self._spent:
                continue
            share = share_of(child)
            if not child.borrows and child not in own.lineage:
                self._spent.add(child)
            elif share >= most:
                inner, most = child, share
        if inner:
            return self._highest(inner)
        if best is None:
            self._spent.add(cohort)
        return best

    def _goes_first(self, one: Node, other: Node) -> bool:
        return (one is self._own, self.first[one]) < (other is self._own, self.first[other])


class _Search:
    """While it runs, the preemptor's usage is in the tree, so that it counts in the shares."""

    def __init__(self, preemptor: Preemptor) -> None:
        self._preemptor, self._own = preemptor, preemptor.queue
        self.taken: list[Holder] = []
        self.passed_over: dict[Node, Holder] = {}
        """Each queue's first candidate that the first strategy has spared."""

    def by_first_strategy(
        self, rests: dict[Node, Iterator[Holder]], first: dict[Node, Holder], strategy: Strategy
    ) -> bool:
        own, ranking = self._own, _Ranking(self._own, first)
        reclaims = not own.is_above_quota(self._preemptor.short)
        for queue in ranking:
            holder: Holder | None = first[queue]
            if queue is not own and not reclaims:
                if own not in first and self.is_hopeless((queue, *first)):
                    self.passed_over = first | self.passed_over
                    return False
                holder = self._first_fair(first[queue], rests[queue], strategy)
            if holder and self._take(holder):
                return True
            if holder and (following := next(rests[queue], None)):
                first[queue] = following
            else:
                del first[queue]
        return False

    def by_initial_share(self) -> bool:
        """At most one more victim from each queue."""
        for queue in _Ranking(self._own, self.passed_over):
            if self.is_hopeless((queue, *self.passed_over)):
                return False
            ours, theirs = self._rivals(queue)
            holder = self.passed_over.pop(queue)
            if share_of(ours) < share_of(theirs) and self._take(holder):
                return True
        return False

    def _first_fair(
        self, first: Holder, rest: Iterator[Holder], strategy: Strategy
    ) -> Holder | None:
        queue = first.queue
        ours, theirs = self._rivals(queue)
        share, before = share_of(ours), share_of(theirs)
        if strategy == "LessThanInitialShare":
            return first if share < before else None
        if share > before:
            self.passed_over.setdefault(queue, first)
            return None
        for holder in chain((first,), rest):
            if share <= share_without(theirs, holder):
                return holder
            self.passed_over.setdefault(queue, holder)
        return None

    def is_hopeless(self, others: Sequence[Node]) -> bool:
        """None of these has a share as high as the preemptor's, so they need not be ranked."""
        for queue in others:
            ours, theirs = self._rivals(queue)
            if share_of(ours) <= share_of(theirs):
                return False
        return True

    def _rivals(self, queue: Node) -> tuple[Node, Node]:
        """The two members of the lowest common cohort whose shares are compared."""
        ours, theirs, depth = self._own.lineage, queue.lineage, -2
        while ours[depth] is theirs[depth]:
            depth -= 1
        return ours[depth], theirs[depth]

    def _take(self, holder: Holder) -> bool:
        """Whether that was enough."""
        holder.queue.add(holder.usage, -1)
        self.taken.append(holder)
        own, usage = self._own, self._preemptor.usage
        own.add(usage, -1)
        fits = own.fits(usage)
        own.add(usage)
        return fits


def victims(preemptor: Preemptor, strategies: Sequence[Strategy]) -> list[Holder]:
    """Empty if no set will do. The tree is left as it was."""
    _, own, rules, usage, short, _ = preemptor
    borrowers = above_quota(own.tree.queues, short) if rules.within_cohort != "Never" else []
    borrowers = [queue for queue in borrowers if queue is not own and not queue.stopped]
    rests = {own: candidates(preemptor, own, rules.within_queue)}
    first = {own: holder} if (holder := next(rests[own], None)) else {}
    if not first and not borrowers:
        return []
    search = _Search(preemptor)
    own.add(usage)
    if first or not own.is_above_quota(short) or not search.is_hopeless(borrowers):
        for queue in borrowers:
            rests[queue] = candidates(preemptor, queue, rules.within_cohort)
            if holder := next(rests[queue], None):
                first[queue] = holder
    fits = bool(first) and search.by_first_strategy(rests, first, strategies[0])
    fits = fits or (len(strategies) > 1 and search.by_initial_share())
    own.add(usage, -1)
    if fits:
        return spare(preemptor, search.taken, may_borrow=True)
    restore(search.taken)
    return []
