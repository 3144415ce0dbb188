"""One job's attempt to preempt: whom the laws let it evict, and the proof if that is not enough."""

from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import NamedTuple

import numpy as np

from berth.engine.gangs.roster import Selection
from berth.engine.placement.job import Job
from berth.engine.placement.progress import Progress
from berth.engine.preemption.candidates import Candidates
from berth.engine.preemption.no_victims import Grounds
from berth.engine.preemption.units import VictimRules
from berth.engine.preemption.victims import Choice, VictimSearch
from berth.engine.state import EngineState
from berth.engine.trial import Trial
from berth.fit.columns import Mask
from berth.model.frozen import FrozenMap
from berth.model.resources import Resources
from berth.queues import preemption as laws
from berth.queues.applications import Application, add_usage
from berth.queues.quota import summed
from berth.queues.tree import Account, Queue


class Rights(NamedTuple):
    """All that decides whom a job may evict."""

    queue: Queue | None
    """None if it goes by priority alone."""
    priority: int
    accounts: tuple[Account, ...]
    application: Application | None
    """Its own, if that has pods which it could otherwise evict."""


class Departures:
    """The bound pods that are on their way out, and those whose eviction was refused."""

    def __init__(self, state: EngineState) -> None:
        self._state = state
        self.leaving: dict[str, float] = {}
        """The pods that are evicted or terminating, and until when they are counted on to go."""
        self.refused: set[str] = set()

    @contextmanager
    def gone(self) -> Iterator[dict[str, str]]:
        """Meanwhile they have left, so that nobody is evicted in their stead. Yields their nodes."""
        state = self._state
        counted_on = [uid for uid, until in self.leaving.items() if until > state.now]
        going = {uid: state.books.bookings[uid].node for uid in counted_on}
        with Trial(state.books) as trial, state.reservations.without_backfill():
            for uid in going:
                trial.release(uid)
            yield going

    def rules(self, reach: laws.VictimQueues, own: Application | None = None) -> VictimRules:
        state, reservations = self._state, self._state.reservations
        # Only pods that run and stay can keep a queue at its guarantee.
        unsure = [held for uid in self.leaving if (held := state.books.bookings.get(uid))]
        for each in (*reservations.nominations.values(), *reservations.placeholders.values()):
            unsure += each.places.values()
        discount: dict[Queue, dict[str, int]] = {}
        for charge in filter(None, (booking.grant(state.quota) for booking in unsure)):
            for queue in charge.application.queue.lineage if charge.application.queue else ():
                add_usage(discount.setdefault(queue, {}), charge.amounts, 1)
        return VictimRules(
            reach, discount, [*self.leaving, *self.refused, *(own.pods if own else ())]
        )


class Attempt:
    """Its methods are for use while the departures are `gone`."""

    def __init__(
        self,
        state: EngineState,
        candidates: Candidates,
        departures: Departures,
        rights: Rights,
        selection: Selection,
    ) -> None:
        self._state, self._candidates, self._departures = state, candidates, departures
        self._rights, self._selection = rights, selection
        self.charge = least_charge(
            state.quota.least_for_each(selection.chosen + selection.spares), len(selection.chosen)
        )

    @cached_property
    def job(self) -> Job:
        """As the books are when it is first asked for."""
        return Job(self._state, self._selection)

    @cached_property
    def claim(self) -> Hashable:
        """Equal for the jobs that have the same queues within reach."""
        queue, _, accounts, _ = self._rights
        names = {name for account in accounts for name in account.maximum}
        names.update(name for it in (queue.lineage if queue else ()) for name in it.spec.guaranteed)
        return self._rights, *[each for each in self.charge.items() if each[0] in names]

    def reach(self, charge: Resources) -> laws.VictimQueues:
        queue, priority, accounts, _ = self._rights
        if any(account.subject and account.exceeded(charge) for account in accounts):
            return {}
        if queue is None:
            return laws.by_priority(self._state.applications.tree, priority)
        return laws.reach(queue, priority, charge)

    def search(self, job: Job, reach: laws.VictimQueues, progress: Progress) -> VictimSearch:
        rules = self._departures.rules(reach, self._rights.application)
        return VictimSearch(self._state, self._candidates, rules, job, progress, self._is_lawful)

    def without_reach(self) -> Grounds | None:
        """If its queue may evict nobody for so large a job."""
        return None if self.reach(self.charge) else Grounds(None, self._own_usage(), set())

    def grounds(
        self, job: Job, nodes: Mask, reach: laws.VictimQueues, for_any_queue: bool = False
    ) -> Grounds:
        candidates = self._candidates
        has_pods = set(
            np.flatnonzero(np.bincount(candidates.queue[nodes.take(candidates.column)])).tolist()
        )
        guarded = {
            q: None for leaf, it in reach.items() if leaf.number + 1 in has_pods for q in it.guarded
        }
        usage = [(queue.account, name) for queue in guarded for name in queue.spec.guaranteed]
        own = [] if for_any_queue else self._own_usage()
        return Grounds(nodes, usage + own, job.topics(job.kinds))

    def in_vain(self, shape: Hashable, for_any_queue: bool) -> Grounds | None:
        """If counting shows that no victims would do for a job that still has this shape."""
        state, (queue, priority, _, own) = self._state, self._rights
        job = Job(state, self._selection, with_quota=not for_any_queue)
        if job.shape != shape:  # Its needs change with the claims and volumes that it names.
            return None
        widest = laws.widest if queue else laws.by_priority
        reach = (
            widest(state.applications.tree, priority) if for_any_queue else self.reach(self.charge)
        )
        rules = self._departures.rules(reach, None if for_any_queue else own)
        search = VictimSearch(state, self._candidates, rules, job, Progress())
        return None if search.may_succeed else self.grounds(job, search.nodes, reach, for_any_queue)

    def _own_usage(self) -> list[tuple[Account, str]]:
        queue, _, accounts, _ = self._rights
        owed = (
            ((it.account, name) for it in queue.lineage for name in it.spec.guaranteed)
            if queue
            else ()
        )
        most = ((account, name) for account in accounts for name in account.maximum)
        return [
            each
            for each in dict.fromkeys([*owed, *most])
            if each[1] in self.charge or self._has_details
        ]

    @property
    def _has_details(self) -> bool:
        return any(pod.details for pod in self._selection.chosen)

    def _is_lawful(self, choice: Choice) -> bool:
        """A spare member, or a larger card, may take its queue past the guarantee."""
        quota = self._state.quota
        charge = summed(it.amounts for place in choice.places if (it := place.grant(quota)))
        if charge == self.charge or self._rights.queue is None:
            return True
        reach, charges = self.reach(charge), (each.grant(quota) for each in choice.victims)
        return all(each and each.application.queue in reach for each in charges)


def least_charge(charges: Iterable[Resources], count: int) -> Resources:
    """Of any `count` of these."""
    charges = list(charges)
    if len(charges) == count:
        return charges[0] if count == 1 else summed(charges)
    smallest = {
        name: sorted(each.get(name, 0) for each in charges)[:count] for name in summed(charges)
    }
    return FrozenMap({name: total for name, amounts in smallest.items() if (total := sum(amounts))})
