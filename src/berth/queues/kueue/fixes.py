"""Which limits to raise, and how far, so that Kueue admits a waiting workload."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from msgspec.structs import replace

from berth.model.quantities import from_millis
from berth.model.resources import CPU, is_bytes
from berth.queues.kueue.admission import Admission
from berth.queues.kueue.pending import State
from berth.queues.kueue.shortage import Gap, shortage_of
from berth.queues.kueue.tree import Tree
from berth.queues.kueue.values import ClusterQueue, Cohort, Quota, Reservation, Setup, Workload

_EXACT_TRIALS = 8
"""After these, each trial raises twice as much as the last, to get past a long line."""


class Limit(NamedTuple):
    """One figure in the spec of a ClusterQueue or a Cohort."""

    owner: ClusterQueue | Cohort
    flavor: str
    resource: str
    field: Literal["nominalQuota", "borrowingLimit"]

    def of(self, quota: Quota) -> int:
        return quota.nominal if self.field == "nominalQuota" else quota.borrowing_limit or 0


Raises = Counter[Limit]


def closing(gaps: Iterable[Gap], setup: Setup) -> Raises:
    """Borrowing limits alone where the cohort has enough, as that takes no more hardware."""
    raises = Raises()
    for gap in gaps:
        pair = gap.queue.tree.pairs[gap.slot]
        tight = [(it, gap.needed - n) for it, n in gap.queue.bounds(gap.slot) if n < gap.needed]
        if tight[-1][0].parent is None:
            raises[Limit(setup.cluster_queues[gap.queue.name], *pair, "nominalQuota")] = gap.lacking
            continue
        for node, amount in tight:
            specs = setup.cohorts if isinstance(node.spec, Cohort) else setup.cluster_queues
            raises[Limit(specs[node.name], *pair, "borrowingLimit")] = amount
    return raises


def ahead_of(state: State, admission: Admission) -> State | None:
    """The head of a strict queue that holds it up: its own, or one for which quota is kept."""
    pending = admission.cycles[state.line.queue.tree].pending
    own = pending[state.line.queue]
    if own.is_strict and own.head() is not state:
        return own.head()
    if shortage_of(state).refusals:
        return None
    slots = _slots(state)
    heads = (each.head() for each in pending.values() if each.is_strict and each is not own)
    return next((head for head in heads if head and not slots.isdisjoint(_slots(head))), None)


def _slots(state: State) -> set[int]:
    asks = state.line.asks
    return {slot for ask in asks for option in ask.options for slot, _ in option.usage}


def by_trial(
    state: State, admission: Admission, members: Sequence[Workload], trials: int
) -> tuple[Raises, Reservation] | None:
    """More quota goes first to the workloads ahead, and may change their flavors. So the whole
    tree, whose workloads are the `members`, is admitted afresh until this one is among them."""
    setup, raises = _only(state.line.queue.tree), Raises()
    place = next(at for at, each in enumerate(members) if each is state.workload)
    for trial in range(trials):
        gaps = shortage_of(ahead_of(state, admission) or state).gaps
        if not (step := closing(gaps, setup)):
            return None
        raises.update({it: n << max(trial - _EXACT_TRIALS, 0) for it, n in step.items()})
        admission = Admission(_raised(setup, raises), members, admission.evicts)
        admission.settle()
        if reservation := (state := admission.states[place]).reservation:
            return raises, reservation
        if state.alike is None:  # It was admitted, and then evicted for good.
            return None
    return None


def by_waiting(
    state: State, admission: Admission, members: Sequence[Workload], gone: Sequence[Workload]
) -> Reservation | None:
    """The quota that it gets once those have ended."""
    ended = set(map(id, gone))
    staying = [each for each in members if id(each) not in ended]
    place = next(at for at, each in enumerate(staying) if each is state.workload)
    admission = Admission(_only(state.line.queue.tree), staying, admission.evicts)
    admission.settle()
    return admission.states[place].reservation


def _only(tree: Tree) -> Setup:
    specs = [node.spec for node in tree.nodes]
    return dataclasses.replace(
        tree.setup,
        cluster_queues={it.name: it for it in specs if isinstance(it, ClusterQueue)},
        cohorts={it.name: it for it in specs if isinstance(it, Cohort)},
    )


def _raised(setup: Setup, raises: Raises) -> Setup:
    queues, cohorts = dict(setup.cluster_queues), dict(setup.cohorts)
    for limit, amount in raises.items():
        name = limit.owner.name
        if isinstance(limit.owner, Cohort):
            cohorts[name] = replace(
                cohorts[name], quotas=_with(cohorts[name].quotas, limit, amount)
            )
        else:
            queues[name] = replace(queues[name], quotas=_with(queues[name].quotas, limit, amount))
    return dataclasses.replace(setup, cluster_queues=queues, cohorts=cohorts)


def _with(quotas: tuple[Quota, ...], limit: Limit, more: int) -> tuple[Quota, ...]:
    field = "nominal" if limit.field == "nominalQuota" else "borrowing_limit"
    return tuple(
        replace(each, **{field: limit.of(each) + more})
        if (each.flavor, each.resource) == (limit.flavor, limit.resource)
        else each
        for each in quotas
    )


def in_words(raises: Raises) -> str:
    parts = []
    for limit, amount in raises.items():
        owner, flavor, resource, field = limit
        now = next(limit.of(it) for it in owner.quotas if (it.flavor, it.resource) == limit[1:3])
        parts.append(
            f'the {field} of {resource} in the flavor "{flavor}" of {type(owner).__name__} '
            f'"{owner.name}" from {quantity(resource, now)} to {quantity(resource, now + amount)}'
        )
    return f"raise {', and '.join(parts)}" if parts else ""


def quantity(resource: str, amount: int) -> str:
    """As it is written in a manifest."""
    if is_bytes(resource):
        return from_millis(amount * 1000)
    if resource != CPU:
        return str(amount)
    return f"{amount}m" if amount % 1000 else str(amount // 1000)
