"""Which running pods may be moved, and how much work each would lose."""

import enum
import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from berth.engine.cache import Assignment
from berth.engine.moves import MIN_RUN_TIME
from berth.engine.placement.job import Job
from berth.engine.preemption.evictions import Evictions
from berth.engine.preemption.units import Units, VictimRules
from berth.engine.state import EngineState
from berth.fit.cards_held import cards_held
from berth.fit.cluster import Cluster
from berth.fit.columns import Floats, Integers, Mask
from berth.model.objects import Allotment
from berth.model.pod import Pod
from berth.queues.preemption import Target

_A_GPU, _A_POD = 1e-3, 1e-6
"""In GPU seconds. Where equal work is lost, fewer GPUs move, and then fewer pods."""
_LEARNT_AT_ONCE, _MEASURED_AT_ONCE = 2000, 1000
_ANY = Target(math.inf, ())


class Mobility(enum.IntEnum):
    """Who must agree before a pod is moved."""

    NEVER = 0
    BY_HAND = 1
    """No controller is known to bring it back."""
    BY_QUEUE = 2
    ALLOWED = 3


class MoveRules(NamedTuple):
    """Which pods one search may move."""

    needs_consent: bool
    """Only those that come back, and whose owner or queue allows it."""
    min_run_time: float = MIN_RUN_TIME
    most: float = math.inf
    staying: Iterable[str] = ()


class Movable:
    """The units on some nodes, with each one's cost. It is good until a pod comes or goes."""

    def __init__(
        self, state: EngineState, evictions: Evictions, rules: MoveRules, nodes: Mask
    ) -> None:
        self._state, self._candidates, self.most = state, evictions.candidates, rules.most
        tree, candidates = state.applications.tree, evictions.candidates
        reach = dict.fromkeys(tree.queues.values(), _ANY)
        staying = [*evictions.out_of_reach, *rules.staying]
        self.units = units = Units(state, candidates, VictimRules(reach, {}, staying), nodes)
        slots = units.holders.slots
        mobility, gpus, started, since = _figures(state, evictions, slots)
        needed: Floats | int = Mobility.BY_HAND
        if rules.needs_consent:
            by_queue = np.full(tree.highest_number + 2, float(Mobility.ALLOWED))
            by_queue[[it.number + 1 for it in reach if it.spec.settings.movable]] = (
                Mobility.BY_QUEUE
            )
            needed = by_queue[candidates.queue[slots]]
        willing = (self._sum(mobility < needed) == 0) & ~units.is_spare & (units.size <= rules.most)
        ripe_at = started + rules.min_run_time
        is_young = (ripe_at > state.now) & willing[units.unit_of] & bool(rules.min_run_time)
        self.next_ripe: float = ripe_at[is_young].min(initial=math.inf)
        """When the next pod will have run for long enough."""
        self.usable: Mask = willing & (self._sum(is_young) == 0)
        self.lost = self._sum(gpus * np.maximum(state.now - since, 0))
        self.cost: Floats = self.lost + _A_GPU * self._sum(gpus) + _A_POD * units.size
        self._comes_back: dict[int, bool] = {}

    def allow(self, units: list[int]) -> bool:
        """Whether these may all go, and their queues would then admit their replacements."""
        for unit in units:
            if unit not in self._comes_back:
                self._comes_back[unit] = all(map(self._may_return, self.units.assignments([unit])))
                self.usable[unit] &= self._comes_back[unit]
        is_few = self.units.size[units].sum() <= self.most
        return bool(is_few and self.usable[units].all() and self.units.allow(units))

    def _may_return(self, held: Assignment) -> bool:
        state, pod = self._state, held.pod
        application, pod_group = state.applications.of_pod[pod.uid], state.pod_group_of.get(pod.uid)
        assert application.queue is not None
        return not (
            # The API server refuses to evict a pod that two budgets select.
            len(list(self._candidates.budgets_of(pod))) > 1
            or not state.applications.is_open(application)
            or state.quota.policy.refusal(pod, application.queue)
            or any(state.budgets.spent(application, stops) for stops in (True, False))
            or (pod_group and len(pod_group.running) < len(pod_group.members))
            or (pod_group and pod_group.placeholders.places)
        )

    def _sum(self, of_holders: Floats | Mask) -> Floats:
        units = self.units
        return np.bincount(units.unit_of, of_holders, len(units)).astype(np.float64)


def learn(state: EngineState, evictions: Evictions) -> bool:
    """Works out the figures of some pods that are new. True if that was all of them."""
    unknown = evictions.candidates.unknown(Mobility)
    _figures(state, evictions, unknown[:_LEARNT_AT_ONCE])
    return len(unknown) <= _LEARNT_AT_ONCE


def learn_devices(evictions: Evictions, job: Job) -> bool:
    """The same for what pods hold of each card or NUMA node that the job could use."""
    blocks = (each for capacity in job.capacities for each in capacity.device_limits)
    return all(
        evictions.candidates.learn_held(limit, len(limit.free()), job.nodes, _MEASURED_AT_ONCE)
        for each in blocks
        for limit in each.limits
        if limit.held
    )


def consents(state: EngineState, pod: Pod) -> bool:
    """Whether it comes back, and its owner or its queue allows moves."""
    application = state.applications.of_pod.get(pod.uid)
    if not (application and application.queue):
        return False
    by_queue = application.queue.spec.settings.movable
    return _mobility(pod) >= (Mobility.BY_QUEUE if by_queue else Mobility.ALLOWED)


def replacement_of(cluster: Cluster, pod: Pod, uid: str) -> Pod:
    """The pod that its controller would make if this one were gone."""
    details = tuple(each for each in pod.details if not isinstance(each, Allotment))
    pod = replace(pod, details=details)
    for ledger in cluster.allocators if details else ():
        pod = ledger.remade(pod)
    return replace(pod, uid=uid, node=None, started=None, written=None)


def _figures(state: EngineState, evictions: Evictions, slots: Integers) -> Floats:
    """In files, a pod without a start has lost nothing. Live, it is just starting."""
    cluster = state.cluster

    def measure(held: Assignment, column: int) -> tuple[float, ...]:
        pod, grants = held.pod, (grant for _, grant in held.grants)
        gpus, _ = cards_held(cluster, pod, grants, cluster.table.node(column))
        started = state.now if pod.started is None else pod.started
        since = max(started, pod.disruption.checkpointed or 0)
        is_undated = pod.started is None and evictions.instant
        return _mobility(pod), gpus, -math.inf if is_undated else started, since

    return evictions.candidates.figures(Mobility, None, 4, measure, slots)


def _mobility(pod: Pod) -> Mobility:
    terms = pod.disruption
    if terms.objects or terms.allowed is False or pod.spared or pod.unmodelled:
        return Mobility.NEVER
    if pod.comes_back:
        return Mobility.ALLOWED if terms.allowed else Mobility.BY_QUEUE
    is_vouched_for = terms.allowed and pod.owner and pod.comes_back is None
    return Mobility.ALLOWED if is_vouched_for else Mobility.BY_HAND
