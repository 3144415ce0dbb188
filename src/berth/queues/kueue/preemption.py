"""The victims of a workload without fair sharing, and the parts that both ways have in common.

Victims are taken in order until the workload fits. Then, from the last to the first, each is
spared if the workload fits without its quota.
"""

import heapq
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from berth.queues.kueue.tree import Holder, Node, Usage
from berth.queues.kueue.values import Preemption, PreemptionPolicy, Workload


class Preemptor(NamedTuple):
    """A workload that needs victims, and what for."""

    workload: Workload
    queue: Node
    rules: Preemption
    usage: Usage
    short: frozenset[int]
    """The slots in which it does not fit."""
    flavor: str | None
    """That of all those slots, if they have one."""

    @classmethod
    def of(
        cls, workload: Workload, queue: Node, rules: Preemption, usage: Usage, short: frozenset[int]
    ) -> "Preemptor":
        flavors = {queue.tree.pairs[slot][0] for slot in short}
        return cls(
            workload, queue, rules, usage, short, flavors.pop() if len(flavors) == 1 else None
        )


def candidates(
    preemptor: Preemptor, queue: Node, policy: PreemptionPolicy, below: int | None = None
) -> Iterator[Holder]:
    """Those of one ClusterQueue that hold some of what is short, with a priority `below` that."""
    own, short, flavor = preemptor.workload, preemptor.short, preemptor.flavor
    holders = queue.holders if flavor is None else queue.holders_of[flavor]
    for holder in holders if policy != "Never" else ():
        if policy != "Any" and holder.priority >= own.priority:
            if policy == "LowerPriority" or holder.priority > own.priority:
                return
            if not _is_newer(holder.workload, own):
                continue
        if below is not None and holder.priority >= below:
            return
        if not short.isdisjoint(holder.slots):
            yield holder


def above_quota(queues: list[Node], short: frozenset[int]) -> list[Node]:
    """Most searches are for one slot, and end here."""
    if len(short) > 1:
        return [queue for queue in queues if queue.is_above_quota(short)]
    (slot,) = short
    return [queue for queue in queues if queue.usage[slot] > queue.quota[slot]]


def _is_newer(one: Workload, other: Workload) -> bool:
    return (one.created, one.position) > (other.created, other.position)


def spare(preemptor: Preemptor, taken: list[Holder], may_borrow: bool) -> list[Holder]:
    """Of those whose usage has been removed, the ones that are needed. All get theirs back."""
    needed = [taken[-1]]
    for holder in reversed(taken[:-1]):
        holder.queue.add(holder.usage)
        if not preemptor.queue.fits(preemptor.usage, may_borrow):
            holder.queue.add(holder.usage, -1)
            needed.append(holder)
    restore(needed)
    return needed[::-1]


def restore(taken: Iterable[Holder]) -> None:
    for holder in taken:
        holder.queue.add(holder.usage)


class _Borrower(NamedTuple):
    queue: Node
    branch: tuple[Node, ...]
    """Itself, and its cohorts below the one that it shares with the preemptor."""


def victims(preemptor: Preemptor) -> list[Holder]:
    """Empty if no set will do. The tree is left as it was."""
    queue, usage = preemptor.queue, preemptor.usage
    entitled, others = _borrowers(preemptor)
    for may_borrow in _attempts(preemptor, entitled, others):
        taken = []
        for holder in _in_order(preemptor, entitled, others, may_borrow):
            holder.queue.add(holder.usage, -1)
            taken.append(holder)
            if queue.fits(usage, may_borrow):
                return spare(preemptor, taken, may_borrow)
        restore(taken)
    return []


def _borrowers(preemptor: Preemptor) -> tuple[list[_Borrower], list[_Borrower]]:
    """The other queues with candidates: first those outside a node whose quota has room for the
    preemptor, since they use what is its own; then the rest."""
    found: tuple[list[_Borrower], list[_Borrower]] = [], []
    policy, short = preemptor.rules.within_cohort, preemptor.short
    if policy == "Never":
        return found

    def collect(cohort: Node, but: Node | None, branch: tuple[Node, ...]) -> Iterator[_Borrower]:
        for child in cohort.cohorts:
            if child is not but and child.is_above_quota(short):
                yield from collect(child, None, (child, *branch))
        for child in above_quota(cohort.queues, short):
            if child is not but and next(candidates(preemptor, child, policy), None):
                yield _Borrower(child, (child, *branch))

    has_room, left = False, preemptor.usage
    for node in preemptor.queue.lineage:
        if node.parent is None:
            break
        has_room = has_room or all(node.usage[at] + n <= node.quota[at] for at, n in left)
        left = tuple((at, max(n - max(node.kept[at] - node.usage[at], 0), 0)) for at, n in left)
        found[not has_room].extend(collect(node.parent, node, ()))
    return found


def _attempts(
    preemptor: Preemptor, entitled: list[_Borrower], others: list[_Borrower]
) -> tuple[bool, ...]:
    """Whether the preemptor may end up borrowing, for each try. If not, it has more candidates."""
    queue = preemptor.queue
    if not entitled and not others:
        return (True,)
    if preemptor.rules.while_borrowing:
        return True, False
    if any(queue.usage[slot] >= queue.quota[slot] for slot in preemptor.short):
        return (True,)
    return (True, False) if entitled else (False, True)


def _in_order(
    preemptor: Preemptor, entitled: list[_Borrower], others: list[_Borrower], may_borrow: bool
) -> Iterator[Holder]:
    rules = preemptor.rules
    yield from _while_they_borrow(preemptor, entitled, None)
    if not may_borrow:
        yield from _while_they_borrow(preemptor, others, None)
    elif rules.while_borrowing:
        below, most = preemptor.workload.priority, rules.most_priority_while_borrowing
        below = below if most is None else min(below, most + 1)
        yield from _while_they_borrow(preemptor, others, below)
    yield from candidates(preemptor, preemptor.queue, rules.within_queue)


def _while_they_borrow(
    preemptor: Preemptor, borrowers: list[_Borrower], below: int | None
) -> Iterator[Holder]:
    """Merged in the order of victims. A queue drops out once its branch is within its quota."""
    policy, short = preemptor.rules.within_cohort, preemptor.short
    heads = []
    for queue, branch in borrowers:
        rest = candidates(preemptor, queue, policy, below)
        if first := next(rest, None):
            heads.append((first, rest, branch))
    heapq.heapify(heads)
    while heads:
        holder, rest, branch = heads[0]
        following = None
        if all(node.is_above_quota(short) for node in branch):
            yield holder
            following = next(rest, None)
        if following:
            heapq.heapreplace(heads, (following, rest, branch))
        else:
            heapq.heappop(heads)
