"""Kueue's scheduling cycles in one tree, until nothing more is admitted.

A cycle assigns flavors to the head of every queue against the same usage, and then serves those
in order. Kueue's own timing is left out: victims are gone when their cycle ends, and parked
workloads are tried again once nothing else moves.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence

from berth.queues.kueue.asks import assigned
from berth.queues.kueue.flavors import NO_FIT, Assigner, Assignment
from berth.queues.kueue.order import ByShare, Head, by_borrowing
from berth.queues.kueue.pending import Pending, State
from berth.queues.kueue.tree import Holder, Node, Tree, Usage
from berth.queues.kueue.values import PodSetAssignment, Reservation

MOST_PREEMPTIONS = 16
"""By one workload. Some settings let workloads evict each other for ever."""

Veto = Callable[[State, Sequence[State]], bool]
"""Whether a workload must leave these victims alone."""


def hold(state: State, queue: Node, reservation: Reservation, usage: Usage) -> None:
    """Make it a candidate for preemption. Its usage is the caller's to add."""
    own = state.workload
    age = -reservation.time, -own.position, own.uid
    slots = frozenset([slot for slot, _ in usage])
    state.reservation = reservation
    state.holder = Holder(own.priority, age, state.number, own, queue, usage, slots)
    queue.enlist(state.holder)


class Cycles:
    """The waiting workloads of one tree, and the cycles that admit them."""

    def __init__(self, tree: Tree, states: Sequence[State], preempts: bool, veto: Veto) -> None:
        self.tree, self._states, self._veto = tree, states, veto
        self.pending = {it: Pending(it, preempts) for it in tree.queues if not it.stopped}
        self.is_restless = False
        """Workloads kept evicting each other, until one was no longer let."""
        self._cycle = self._turns = self._changes = self._parkings = 0
        self._evicted: dict[int, State] = {}
        self._known_at: dict[Pending, int | None] = {}
        """After how many changes each queue has last searched. None if within a cycle."""
        self._assigned: dict[Hashable, tuple[PodSetAssignment, ...]] = {}

    def settle(self) -> None:
        while True:
            changes = self._changes
            self.run_until_idle()
            for pending in self.pending.values():
                pending.wake()
            if changes == self._changes:
                return

    def run_until_idle(self) -> None:
        """A strict queue's head is tried for ever, so idle is when a cycle repeats an earlier."""
        seen: set[Hashable] = set()
        while True:
            progress = self._changes, self._parkings
            heads = self.run_cycle()
            if progress != (self._changes, self._parkings):
                seen.clear()
                continue
            now = tuple((it.state, *(it.state.resume or {}).items()) for it in heads)
            if not heads or now in seen:
                return
            seen.add(now)

    def run_cycle(self) -> list[Head]:
        self._cycle += 1
        heads = []
        for pending in self.pending.values():
            if (state := pending.head()) and pending.spends_turn(state):
                self._parkings += 1
            elif state:
                resume = (state.tried_in + 1 == self._cycle and state.resume) or {}
                assignment = self._assign(state, pending, resume)
                heads.append(Head(state, pending, assignment, pending.queue.usage.copy()))
        order: Iterable[Head] = heads
        if len(heads) > 1 and _order_matters(heads):
            order = ByShare(heads) if self.tree.setup.strategies else by_borrowing(heads)
        admitted = [head for head in order if self._serve(head)]
        for head in heads:
            if head.charged and head not in admitted:
                head.pending.queue.add(head.charged, -1)
        for head in admitted:
            self._reserve(head)
        for victim in self._evicted.values():
            self.requeue(victim)
        self._evicted.clear()
        return heads

    def requeue(self, victim: State) -> None:
        if victim.workload.requeues and not victim.refusal and victim.queue in self.pending:
            self.pending[victim.queue].add(victim)

    def _assign(
        self,
        state: State,
        pending: Pending,
        resume: dict[int, int],
        only: Sequence[int] | None = None,
    ) -> Assignment:
        if only is not None or self._known_at.get(pending) != self._changes:
            pending.assigner.in_vain.clear()
        self._known_at[pending] = self._changes if only is None else None
        found = pending.assigner.assign(state.workload, state.line.asks, resume, only)
        if found.victims:
            is_spent = state.preemptions >= MOST_PREEMPTIONS
            self.is_restless |= is_spent
            if is_spent or self._veto(state, [self._states[it.number] for it in found.victims]):
                peaceful = Assigner(pending.queue, preempts=False)
                found = peaceful.assign(state.workload, state.line.asks, resume, only)
        state.resume, state.tried_in = found.resume, self._cycle
        return found

    def _serve(self, head: Head) -> bool:
        """Whether it is admitted. Any other that is charged keeps quota from the heads after it."""
        state, pending, found = head.state, head.pending, head.assignment
        overlaps = any(each.number in self._evicted for each in found.victims)
        if overlaps:
            found = head.assignment = self._assign(state, pending, {}, found.chosen)
        if not found.is_viable:
            if _keeps_quota(head):
                self._charge(head, _kept_for(head))
            if not pending.is_strict and not found.resume:
                pending.park(state)
                self._parkings += 1
            return False
        for each in found.victims:
            each.queue.add(each.usage, -1)
        if not pending.queue.fits(found.usage):
            for each in found.victims:
                each.queue.add(each.usage)
            return False
        self._charge(head, found.usage)
        if not (found.victims or overlaps):
            return True
        for each in found.victims:
            self._evict(self._states[each.number], state)
        state.preemptions += bool(found.victims)
        state.resume = None
        pending.preemptor = None if pending.is_strict else state
        return False

    @staticmethod
    def _charge(head: Head, usage: Usage) -> None:
        head.charged = usage
        head.pending.queue.add(usage)

    def _evict(self, victim: State, preemptor: State) -> None:
        """Its usage is gone already."""
        assert victim.holder is not None
        victim.holder.queue.delist(victim.holder)
        if not victim.turn:
            victim.eviction = f"{preemptor.workload.full_name} needs its quota"
            preemptor.victims.append(victim)
        victim.holder = victim.reservation = victim.resume = None
        victim.turn = 0
        self._evicted[victim.number] = victim
        self._changes += 1

    def _reserve(self, head: Head) -> None:
        state, queue = head.state, head.pending.queue
        self._turns += 1
        self._changes += 1
        state.turn = self._turns
        hold(state, queue, self.reservation(state, head.assignment), head.assignment.usage)
        head.pending.admitted(state)

    def reservation(self, state: State, found: Assignment) -> Reservation:
        """Of a workload that still waits."""
        alike, queue = state.line, state.line.queue
        key = alike, found.counts, found.chosen
        if key not in self._assigned:
            pairs = zip(alike.asks, found.chosen, strict=True)
            choices = [(ask, ask.options[place]) for ask, place in pairs]
            self._assigned[key] = assigned(state.workload.pod_sets, found.counts, choices, queue)
        return Reservation(queue.name, self._assigned[key])


def _order_matters(heads: list[Head]) -> bool:
    viable = sum([head.assignment.is_viable for head in heads])
    return viable > 1 or (
        viable == 1 and any(not it.assignment.is_viable and _keeps_quota(it) for it in heads)
    )


def _keeps_quota(head: Head) -> bool:
    """Of a head without victims: unless it could take back later whatever others borrow now."""
    return head.assignment.mode is not NO_FIT and head.pending.assigner.rules.within_cohort != "Any"


def _kept_for(head: Head) -> Usage:
    """For this cycle, up to its nominal quota, or to its borrowing limit if it would borrow."""
    queue, found, used = head.pending.queue, head.assignment, head.usage_before
    kept = []
    for slot, amount in found.usage:
        limit = queue.limit[slot] if found.borrowing else 0
        room = amount if limit is None else queue.nominal[slot] + limit - used[slot]
        kept.append((slot, max(min(amount, room), 0)))
    return tuple(kept)
