"""What a waiting workload lacks in each flavor, in words and in figures."""

from typing import NamedTuple

from berth.model.refusal import Refusal
from berth.model.resources import describe_amount, format_amount
from berth.queues.kueue import preemption
from berth.queues.kueue.asks import CROWDED, Ask, Option
from berth.queues.kueue.pending import State
from berth.queues.kueue.tree import Holder, Node
from berth.queues.kueue.values import Preemption

WAITING_FOR_QUOTA, EXCEEDS_MAX_QUOTA = "WaitingForQuota", "ExceedsMaxQuota"
_MOST_FLAVORS_TOLD, _MOST_BORROWERS_NAMED = 8, 3
_ANYONE = Preemption("Any", "Any")


class Gap(NamedTuple):
    """One slot in which a queue has too little."""

    queue: Node
    slot: int
    needed: int

    @property
    def code(self) -> str:
        is_hopeless = self.needed > self.queue.potential[self.slot]
        return EXCEEDS_MAX_QUOTA if is_hopeless else WAITING_FOR_QUOTA

    @property
    def lacking(self) -> int:
        """More than `needed`, where others hold more than there is."""
        return self.needed - min(room for _, room in self.queue.bounds(self.slot))

    def refusal(self) -> Refusal:
        queue, slot = self.queue, self.slot
        flavor, resource = queue.tree.pairs[slot]
        asked = f'needs {describe_amount(resource, self.needed)} in the flavor "{flavor}"'
        if self.code == EXCEEDS_MAX_QUOTA:
            most = format_amount(resource, queue.potential[slot])
            return Refusal(self.code, f"{asked}, and {queue} can never have more than {most}")
        left = format_amount(resource, queue.available(slot))
        return Refusal(self.code, f"{asked}, and {queue} has {left} left", curable=True)

    def account(self) -> str:
        """How much is missing, and where the quota has gone."""
        queue, slot = self.queue, self.slot
        flavor, resource = queue.tree.pairs[slot]

        def shown(amount: int) -> str:
            return format_amount(resource, amount)

        lacks = f'{queue} lacks {describe_amount(resource, self.lacking)} in the flavor "{flavor}"'
        parts = [f"it uses {shown(queue.usage[slot])} of its nominal {shown(queue.nominal[slot])}"]
        for node, room in queue.bounds(slot):
            if node.parent and room < self.needed:
                who = "it" if node is queue else node
                parts.append(f"{who} may borrow {shown(node.limit[slot] or 0)}")
        beyond = ((it.quota[slot] - it.usage[slot], it.name) for it in queue.tree.queues)
        borrowers = sorted(each for each in beyond if each[0] < 0 and each[1] != queue.name)
        if borrowers:
            named = [f"{name} ({shown(-n)})" for n, name in borrowers[:_MOST_BORROWERS_NAMED]]
            others = len(borrowers) - len(named)
            parts.append(f"borrowed by {', '.join(named)}" + f" and {others:,} more" * bool(others))
        return f"{lacks}: {'; '.join(parts)}"


class Shortage(NamedTuple):
    """Why a workload does not fit. It is empty if it does."""

    refusals: tuple[Refusal, ...] = ()
    """For each flavor of the first ask that none can serve."""
    gaps: tuple[Gap, ...] = ()
    """In the flavors that come nearest. None, if no amount of quota would do."""
    uncovered: tuple[str, ...] = ()


def shortage_of(state: State) -> Shortage:
    """With the fewest pods that it accepts."""
    queue, pod_sets = state.line.queue, state.workload.pod_sets
    asks = state.line.asks
    if fault := next(filter(None, (each.fault for each in pod_sets)), ""):
        return Shortage((Refusal("NotAdmitted", fault),))
    if uncovered := tuple(dict.fromkeys(name for ask in asks for name in ask.uncovered)):
        cause = f"asks for {' and '.join(uncovered)}, which {queue} does not cover"
        return Shortage((Refusal("ResourceNotCovered", cause),), (), uncovered)
    taken: dict[int, int] = {}
    refusals: list[Refusal] = []
    for ask in asks:
        own = pod_sets[ask.pod_set]
        count = min(own.min_count or own.count, own.count)
        gaps = {it: _gaps(queue, it, count, taken) for it in ask.options if not it.mismatch}
        nearest = min(gaps, key=lambda option: _distance(gaps[option]), default=None)
        if nearest is None:
            return Shortage(tuple(_refusals(ask, gaps, own.name * (len(pod_sets) > 1))))
        if gaps[nearest] and not refusals:
            refusals = _refusals(ask, gaps, own.name * (len(pod_sets) > 1))
        for slot, amount in nearest.usage:
            taken[slot] = taken.get(slot, 0) + amount * count
    short = (Gap(queue, slot, n) for slot, n in taken.items() if n > queue.available(slot))
    return Shortage(tuple(refusals), tuple(short))


def _gaps(queue: Node, option: Option, count: int, taken: dict[int, int]) -> list[Gap]:
    needs = ((slot, amount * count + taken.get(slot, 0)) for slot, amount in option.usage)
    return [Gap(queue, slot, needed) for slot, needed in needs if needed > queue.available(slot)]


def _distance(gaps: list[Gap]) -> float:
    return sum(gap.lacking / gap.needed for gap in gaps)


def _refusals(ask: Ask, gaps: dict[Option, list[Gap]], pod_set: str) -> list[Refusal]:
    """The flavors that match come first."""
    found = [
        max(each, key=lambda gap: gap.code == EXCEEDS_MAX_QUOTA).refusal() for each in gaps.values()
    ]
    if pod_set:
        found = [
            Refusal(it.code, f'its pod set "{pod_set}" {it.message}', it.curable) for it in found
        ]
    for option in ask.options:
        if option.mismatch:
            cause = f'the flavor "{option.flavor}" {option.mismatch}'
            code = "WaitingForTopology" if option.mismatch == CROWDED else "NoMatchingFlavor"
            found.append(Refusal(code, cause, curable=option.mismatch == CROWDED))
    return found[:_MOST_FLAVORS_TOLD]


def blockers(state: State, gap: Gap) -> list[Holder]:
    """Few workloads, of its queue and of the borrowers, whose end would close the gap."""
    if gap.code == EXCEEDS_MAX_QUOTA:
        return []
    usage, short = ((gap.slot, gap.needed),), frozenset((gap.slot,))
    return preemption.victims(
        preemption.Preemptor.of(state.workload, gap.queue, _ANYONE, usage, short)
    )
