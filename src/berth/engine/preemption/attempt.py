"""One job's attempt to preempt: whom it may evict, and the proof if that is not enough."""

from collections.abc import Hashable
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from berth.engine.cluster_state import ClusterState
from berth.engine.placement.job import Job
from berth.engine.placement.search import JobSearch, review_progress
from berth.engine.pod_group import PodGroupState, Selection
from berth.engine.preemption.candidates import Candidates
from berth.engine.preemption.choices import Choice
from berth.engine.preemption.departures import Departures
from berth.engine.preemption.no_victims import NoVictims, ProofBasis, Prover, Usage
from berth.engine.preemption.victims import VictimSearch
from berth.engine.progress import STEPS_PER_CYCLE, Progress
from berth.engine.room.reservation import Reservation
from berth.engine.trial import Trial
from berth.engine.waiting.backlog import Alarm, SharedAlarm
from berth.fit.columns import Mask
from berth.model.pod import Pod
from berth.model.refusal import Reason
from berth.model.resources import Resources
from berth.queues.charges import least_charge, summed
from berth.queues.preemption import VictimQueues, VictimRule
from berth.queues.tree import Account, Application


class Rights(NamedTuple):
    """All that decides whom a job may evict."""

    rule: VictimRule
    priority: int
    accounts: tuple[Account, ...]
    own: tuple[Application | PodGroupState, ...]
    """Its application and its gang, if they have pods that it could otherwise evict."""


class Outcome(NamedTuple):
    """With none of these, the job has no victims, and nothing will give it any."""

    nomination: Reservation | None = None
    reasons: tuple[Reason, ...] = ()
    """To be added to the pod's own."""
    alarms: tuple[Alarm, ...] = ()
    """When to try again."""
    victims: tuple[Pod, ...] = ()
    """Those that a report is about."""


class Attempt:
    """Its searches are for use while the departures are `gone`."""

    def __init__(
        self,
        state: ClusterState,
        candidates: Candidates,
        departures: Departures,
        rights: Rights,
        selection: Selection,
    ) -> None:
        self._state, self._candidates, self._departures = state, candidates, departures
        self.rights, self._selection = rights, selection
        charges = state.quota.least_for_each(selection.chosen + selection.spares)
        self._charge = least_charge(charges, len(selection.chosen))
        self._job: Job | None = None
        self._searched: VictimQueues = {}

    def known_proof(self, no_victims: NoVictims, is_patient: bool) -> SharedAlarm | None:
        """The widest proof comes first, as it takes least to look up."""
        if alarm := no_victims.alarm_for(self._claim, is_patient):
            return alarm
        if self.is_satisfied:
            return None
        self._job = Job(self._state, self._selection)
        own, common = self._keys(self._job.shape)
        return no_victims.alarm_for(common, is_patient) or no_victims.alarm_for(own, is_patient)

    @property
    def is_satisfied(self) -> bool:
        """Whether its queue has all that it is owed. Unlike a search, this needs no trial."""
        return self.rights.rule.is_satisfied(self._charge, self._departures.charges())

    def search(self, progress: Progress, cache_changed: bool) -> VictimSearch | None:
        """None if its queue may evict nobody for so large a job."""
        if not (reach := self._reach(self._charge)):
            return None
        self._searched = reach
        if self._job is None or cache_changed:
            self._job = Job(self._state, self._selection)
        review_progress(self._state, self._job, progress)
        rules = self._departures.rules(reach, self.rights.own)
        return VictimSearch(
            self._state, self._candidates, rules, self._job, progress, self._is_permitted
        )

    def from_preferred_queues(self, choice: Choice) -> Choice:
        """One with victims only from the queues that its rule prefers instead, if there is one."""
        if not (self._job and (reach := self.rights.rule.preferred(self._searched))):
            return choice
        if not _are_within(reach, choice):
            if not (other := self._optional_search(reach, self._job)):
                return choice
            choice = other
        self._searched = reach
        return choice

    def closer_together(self, choice: Choice) -> Choice:
        """One that spans fewer domains instead, if that costs no more victims."""
        if not (self._job and self._job.tree):
            return choice
        spread_of, job = self._job.spread_of, partial(Job, self._state, self._selection)
        if spread_of(choice.places)[0]:
            choice = self._no_dearer(choice, job(stays_together=True)) or choice
        for depth, level in enumerate(self._job.tree.levels, 1):
            if spread_of(choice.places)[depth] > 1:
                if not (other := self._no_dearer(choice, job(within=level.of_node + 1))):
                    break  # A narrower domain would cost no less.
                choice = other
        return self._in_rank_order(choice, self._job)

    def _in_rank_order(self, choice: Choice, job: Job) -> Choice:
        """As the gang will be laid out, so that each member is nominated for its own node."""
        with Trial(self._state.cache) as trial:
            for victim in choice.victims:
                trial.release(victim.pod.uid)
            places = JobSearch(self._state, job.afresh(), Progress()).tightest(trial)
        if not places or job.spread_of(places) > job.spread_of(choice.places):
            return choice
        return other if self._is_permitted(other := choice._replace(places=places)) else choice

    def _no_dearer(self, choice: Choice, job: Job) -> Choice | None:
        """The stricter job's choice, if it is closer together too."""
        other = self._optional_search(self._searched, job)
        if other is None or other.cost[:2] > choice.cost[:2]:
            return None
        return other if job.spread_of(other.places) < job.spread_of(choice.places) else None

    def proof(self, search: VictimSearch | None) -> tuple[Hashable, ProofBasis, Prover]:
        """After a search in vain. If counting rules out every queue's job of this shape, say so."""
        if search is None or self._job is None:
            return self._claim, ProofBasis(None, self._own_usage(), set()), self._without_reach
        own, common = self._keys(shape := self._job.shape)
        if not search.may_succeed and (widest := self._in_vain(shape, for_any_queue=True)):
            return common, widest, partial(self._still_in_vain, shape, for_any_queue=True)
        basis = self._basis(self._job, search.nodes, self._searched, self._own_usage())
        return own, basis, partial(self._still_in_vain, shape, for_any_queue=False)

    def _optional_search(self, reach: VictimQueues, job: Job) -> Choice | None:
        rules = self._departures.rules(reach, self.rights.own)
        progress = Progress(left=STEPS_PER_CYCLE, may_wait=False)
        return VictimSearch(
            self._state, self._candidates, rules, job, progress, self._is_permitted
        ).run()

    @cached_property
    def _claim(self) -> Hashable:
        """Equal for the jobs that have the same queues within reach."""
        names = {name for _, name in self._bounds()}
        return self.rights, *[each for each in self._charge.items() if each[0] in names]

    def _keys(self, shape: Hashable) -> tuple[Hashable, Hashable]:
        """Of the proof for jobs with its rights, and of that for any queue's."""
        return (self._claim, shape), (type(self.rights.rule), self.rights.priority, shape)

    def _reach(self, charge: Resources) -> VictimQueues:
        rule, priority, accounts, _ = self.rights
        if any(account.subject and account.exceeded(charge) for account in accounts):
            return {}
        return rule.victim_queues(priority, charge)

    def _without_reach(self) -> ProofBasis | None:
        if not self.is_satisfied:
            with self._departures.gone():
                if self._reach(self._charge):
                    return None
        return ProofBasis(None, self._own_usage(), set())

    def _still_in_vain(self, shape: Hashable, for_any_queue: bool) -> ProofBasis | None:
        with self._departures.gone():
            return self._in_vain(shape, for_any_queue)

    def _in_vain(self, shape: Hashable, for_any_queue: bool) -> ProofBasis | None:
        """If counting shows that no victims would do for a job that still has this shape."""
        state, (rule, priority, _, own) = self._state, self.rights
        if for_any_queue:
            if (widest := rule.widest(priority)) is None:
                return None
            reach, usage, own = widest, [], ()
        else:
            reach, usage = self._reach(self._charge), self._own_usage()
        job = Job(state, self._selection, with_quota=not for_any_queue)
        if job.shape != shape:  # Its needs change with the claims and volumes that it names.
            return None
        search = VictimSearch(
            state, self._candidates, self._departures.rules(reach, own), job, Progress()
        )
        return None if search.may_succeed else self._basis(job, search.nodes, reach, usage)

    def _basis(self, job: Job, nodes: Mask, reach: VictimQueues, own: Usage) -> ProofBasis:
        candidates = self._candidates
        near = candidates.queue.compress(nodes.take(candidates.column))
        has_pods = set(np.flatnonzero(np.bincount(near)).tolist())
        guarded = dict.fromkeys(
            floor
            for leaf, it in reach.items()
            if leaf.number + 1 in has_pods
            for floor in it.guarded
        )
        usage = [(floor.queue.account, name) for floor in guarded for name in floor.amounts]
        return ProofBasis(nodes, usage + own, job.hints(job.kinds))

    def _bounds(self) -> Usage:
        """The guarantees and maxima that bear on its own queue."""
        rule, _, accounts, _ = self.rights
        return rule.depends_on() + [
            (account, name) for account in accounts for name in account.maximum
        ]

    def _own_usage(self) -> Usage:
        varies = any(pod.details for pod in self._selection.chosen) or self._selection.spares
        return [each for each in dict.fromkeys(self._bounds()) if varies or each[1] in self._charge]

    def _is_permitted(self, choice: Choice) -> bool:
        """A spare member, or a larger card, may take its queue past the guarantee."""
        charge = summed(it.amounts for place in choice.places if (it := place.charge))
        if charge == self._charge or self.rights.rule.by_priority:
            return True
        return _are_within(self._reach(charge), choice)


def _are_within(reach: VictimQueues, choice: Choice) -> bool:
    return all(each.charge and each.charge.application.queue in reach for each in choice.victims)
