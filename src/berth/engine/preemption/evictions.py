"""When a job may preempt, and the evictions and the nomination that follow if it does."""

import math
from functools import partial

from berth.engine.messages import Evict, PreemptionMode
from berth.engine.pod_group import PodGroupState, Selection
from berth.engine.preemption.attempt import Attempt, Outcome, Rights
from berth.engine.preemption.candidates import BudgetKey, Candidates
from berth.engine.preemption.choices import Choice
from berth.engine.preemption.departures import Departures
from berth.engine.preemption.no_victims import RETRY_INTERVAL, NoVictims
from berth.engine.preemption.notices import Notices
from berth.engine.preemption.units import Units
from berth.engine.progress import Progress
from berth.engine.room.reservation import Kind, Reservation
from berth.engine.state import EngineState, Task
from berth.engine.waiting.backlog import Alarm, SharedAlarm
from berth.fit.solver_jobs import UNDECIDED
from berth.model.gangs import Budget
from berth.model.pod import Pod, role_of
from berth.model.refusal import Reason, Refusal
from berth.model.words import counted
from berth.queues.preemption import OVER_BUDGET, OverBudget, within
from berth.queues.tree import Queue

WOULD_PREEMPT = "WouldPreempt"
PATIENCE = 600.0
"""How long a pod that is leaving is counted on to go."""
SPARED_AFTER_FAILURE = 60.0


class Evictions:
    """Finds and evicts a job's victims, and shrinks queues that are above their maximum."""

    def __init__(
        self, state: EngineState, mode: PreemptionMode, instant: bool, for_moves: bool
    ) -> None:
        """With `for_moves`, the candidates are kept even if none is to be preempted."""
        self._state, self.mode, self.instant = state, mode, instant
        self._has_candidates = mode != "off" or for_moves
        self._notices = Notices(state, self._call_off)
        self.candidates = Candidates()
        self.no_victims = NoVictims(state, instant)
        self._departures = Departures(state, self.no_victims)
        self.leaving = self._departures.leaving
        self.evicted: set[str] = set()
        self._without_lower: dict[int, SharedAlarm] = {}
        """By priority, for the pods that no running pod is below."""

    @property
    def out_of_reach(self) -> list[str]:
        """The pods that are leaving already, and those whose eviction was refused lately."""
        return [*self.leaving, *self._departures.refused]

    @property
    def refusals(self) -> int:
        """How many pods are left alone, since their eviction was refused lately."""
        return len(self._departures.refused)

    def track(self, pod: Pod) -> None:
        """A bound pod was seen, or its node or its application was."""
        state = self._state
        if pod.terminating and pod.uid not in self.leaving:
            self._departures.add(pod.uid, state.now + (0 if self.instant else PATIENCE))
        application = state.applications.of_pod.get(pod.uid)
        column = state.cluster.table.columns.get(pod.node or "")
        stays = (
            pod.is_node_bound or pod.protected or (application and not application.is_preemptible)
        )
        if pod.disruption.checkpointed:
            self._notices.see(pod)
        if not self._has_candidates or stays or column is None:
            self.candidates.discard(pod.uid)
        elif application and application.queue:
            assignment = state.cache.assignments[pod.uid]
            own = OVER_BUDGET if state.spent_budget(pod, stops=False) else pod.priority
            if charge := assignment.charge:
                queue = application.queue.number
                self.candidates.put(assignment, column, queue, charge.amounts, own)
            if pod_group := state.pod_group_of.get(pod.uid):
                state.changed_gangs[pod_group] = None
            for priority in [each for each in self._without_lower if each > own]:
                state.backlog.ring(self._without_lower.pop(priority))
        if column is not None and self.no_victims:
            state.node_changes.touch(column)

    def track_gang(self, pod_group: PodGroupState) -> None:
        """Its members or its minima have changed, and so which of them could go alone."""
        state, candidates = self._state, self.candidates
        staying = [
            uid
            for uid in pod_group.members
            if uid in state.cache.assignments and uid not in self.leaving
        ]
        kept = (place.pod for place in pod_group.placeholders.places.values())
        pod_group.count_spare(map(role_of, [*map(pod_group.members.__getitem__, staying), *kept]))
        candidates.gang[candidates.slots_of(pod_group.members)] = 0
        slots, spare = candidates.slots_of(staying), pod_group.spare
        for slot in slots:
            role = role_of(candidates.assignment(slot).pod)
            candidates.is_needed[slot] = spare is not None and not (spare[None] and spare[role])
        if slots and spare is not None:
            candidates.gang[slots], candidates.gang_size[slots] = slots[0] + 1, len(staying)
        state.node_changes.touch_all(candidates.column[slots].tolist() if self.no_victims else ())

    def see_budget(self, key: BudgetKey, new: Budget | None) -> None:
        candidates = self.candidates
        before = set(candidates.covered.get(key, ()))
        if new:
            candidates.put_budget(new)
        else:
            candidates.discard_budget(key)
        slots = list(before.union(candidates.covered.get(key, ())))
        gangs = candidates.gang[slots]
        if gangs.any():  # A gang that goes whole frees other nodes too.
            self._state.backlog.wake([(self.no_victims,)])
        self._state.node_changes.touch_all(set(candidates.column[slots].tolist()))

    def forget(self, uid: str) -> None:
        self.candidates.discard(uid)
        self.evicted.discard(uid)
        self._notices.forget(uid)
        if self.leaving.pop(uid, None) is None:
            return
        for nomination in self._state.reservations.nominations.values():
            if uid in nomination.waits_on:
                nomination.waits_on.remove(uid)
                self._state.backlog.wake([] if nomination.waits_on else [(nomination,)])

    def failed(self, uid: str) -> None:
        state = self._state
        if uid not in self.evicted or state.cache.assignments[uid].pod.terminating:
            return
        for key in self.candidates.budgets_of(state.cache.assignments[uid].pod):
            self.candidates.allowances[key] = min(self.candidates.allowances[key], 0)
        self._departures.refused.add(uid)
        state.timers.set(
            (Evict, uid), state.now + SPARED_AFTER_FAILURE, partial(self._forgive, uid)
        )
        self._stays(uid)

    def _call_off(self, uid: str) -> None:
        if not (pod := self._state.cache.assignments[uid].pod).terminating:
            self.candidates.spend_budgets(pod, -1)
            self._stays(uid)

    def _stays(self, uid: str) -> None:
        state = self._state
        self.evicted.remove(uid)
        del self.leaving[uid]
        state.backlog.wake([(self.no_victims,)])
        if pod_group := state.pod_group_of.get(uid):
            self.track_gang(pod_group)
        for nomination in list(state.reservations.nominations.values()):
            if uid in nomination.waits_on:
                state.end_nomination(nomination)

    def rights(self, task: Task) -> tuple[Rights, ...]:
        """One for each rule under which it could evict."""
        pod, application = task.pod, task.application
        state = self._state
        if self.mode == "off" or not pod.preempts or state.spent_budget(pod, stops=False):
            return ()
        rules = state.quota.policy.victim_rules(pod, application)
        if state.budgets.allow_evictions:
            rules = OverBudget(state.applications.tree), *rules
        pod_group = self._state.pod_group_of.get(pod.uid)
        gang = (pod_group,) if pod_group and pod_group.running else ()
        is_named = application.grants and (pod.membership or pod.submission.application)
        return tuple(
            [
                Rights(
                    rule,
                    pod.priority,
                    application.bounded,
                    (*gang, application) if is_named and rule.by_priority else gang,
                )
                for rule in rules
            ]
        )

    def known_outcome(self, task: Task, selection: Selection) -> Outcome | None:
        """What an attempt would come to, if that is known without one."""
        alarms: tuple[Alarm, ...] = ()
        for rights in self.rights(task):
            if not isinstance(known := self._prepare(task, selection, rights), Outcome):
                return None
            alarms += known.alarms
        return Outcome(alarms=alarms)

    def attempt(
        self, task: Task, selection: Selection, progress: Progress, *, dry: bool = False
    ) -> Outcome:
        """Evict only if the whole selection will then fit. A gang has the rights of `task`."""
        alarms: tuple[Alarm, ...] = ()
        for rights in self.rights(task):
            outcome = self._prepare(task, selection, rights)
            if not isinstance(outcome, Outcome):
                outcome = self._search(task, outcome, progress, dry)
            alarms += outcome.alarms
            if outcome.nomination or outcome.reasons:
                return outcome._replace(alarms=alarms)
        return Outcome(alarms=alarms)

    def evict(self, victim: Pod, why: Refusal) -> None:
        self.evict_together([Evict(victim, why, None)])

    def evict_together(self, evictions: list[Evict]) -> None:
        """A gang's members wait for each other's notice."""
        for each in evictions:
            self.evicted.add(each.pod.uid)
            self._departures.add(each.pod.uid, self._state.now + PATIENCE)
            self.candidates.spend_budgets(each.pod, 1)
        if self.instant:
            self._state.outbox += evictions
        else:
            self._notices.give(evictions)

    def watch_maximum(self, queue: Queue) -> None:
        """A queue above a lowered maximum is shrunk after its delay, if the file asks for that."""
        state, key = self._state, (Queue, queue.spec.path)
        if (delay := state.quota.policy.shrink_delay(queue)) is None or not _excess(queue):
            state.timers.cancel(key)
        elif self.mode == "on" and key not in state.timers:
            when = state.now + (0 if self.instant else delay)
            state.timers.set(key, when, partial(self._shrink, queue))

    def _prepare(self, task: Task, selection: Selection, rights: Rights) -> Attempt | Outcome:
        """An outcome, if that is known without an attempt."""
        due = task.arrived + rights.rule.delay
        if due > self._state.now and not (self.instant or task.pod.nominated):
            return Outcome(alarms=(due,))
        if (
            rights.rule.by_priority
            and min(self.candidates.priorities, default=math.inf) >= rights.priority
        ):
            return Outcome(alarms=(self._without_lower.setdefault(rights.priority, SharedAlarm()),))
        attempt = Attempt(self._state, self.candidates, self._departures, rights, selection)
        # A pod that has been refused before can wait for an old proof's review.
        is_patient = bool(task.reasons) and not self.instant
        alarm = self.no_victims and attempt.known_proof(self.no_victims, is_patient)
        return Outcome(alarms=(alarm,)) if isinstance(alarm, SharedAlarm) else attempt

    def _search(self, task: Task, attempt: Attempt, progress: Progress, dry: bool) -> Outcome:
        if attempt.is_satisfied:
            return Outcome(alarms=() if dry else (self.no_victims.add(*attempt.proof(None)),))
        state, unanswered = self._state, self._state.cluster.solver_jobs.unanswered
        with self._departures.gone() as going:
            search = attempt.search(progress, cache_changed=bool(going))
            if (choice := search and search.run()) and choice.victims:
                choice = attempt.closer_together(attempt.from_preferred_queues(choice))
            if state.cluster.solver_jobs.unanswered != unanswered:  # fewer victims may do
                progress.start_over()
                return Outcome(reasons=(Reason(UNDECIDED),), alarms=(state.now + RETRY_INTERVAL,))
            if search and search.is_undecided:
                return Outcome(reasons=(Reason(UNDECIDED),), alarms=(state.now + progress.pause,))
            is_in_vain = not choice or not (choice.victims or going)
            proof = attempt.proof(search) if is_in_vain and not dry else None
        if is_in_vain or not choice:
            return Outcome(alarms=(proof and self.no_victims.add(*proof),))
        if dry or self.mode == "report":
            victims = tuple(each.pod for each in choice.victims)
            return Outcome(None, _report(task.pod, victims), (state.now + RETRY_INTERVAL,), victims)
        return Outcome(self._carry_out(task, choice, going, attempt.rights.rule.yields))

    def _carry_out(
        self, task: Task, choice: Choice, going: dict[str, str], yields: bool
    ) -> Reservation:
        state, pod = self._state, task.pod
        members = {place.node: place.pod for place in reversed(choice.places)}
        evictions = []
        for victim in choice.victims:
            preemptor = members.get(victim.node, choice.places[0].pod)
            why = _why(victim.pod, preemptor, task.application.path)
            if state.spent_budget(victim.pod, stops=False):
                why = Refusal(why.code, f"started over its budget, and {why.message}")
            evictions.append(Evict(victim.pod, why, preemptor))
        self.evict_together(evictions)
        waits_on = {victim.pod.uid for victim in choice.victims}
        waits_on |= {uid for uid, node in going.items() if node in members}
        waits_on = waits_on or set(going)  # those elsewhere may be what frees its quota
        nomination = Reservation(Kind.NOMINATION, pod.uid, pod, waits_on, yields)
        state.nominate(nomination.add(choice.places), state.now + PATIENCE)
        return nomination

    def _forgive(self, uid: str) -> None:
        self._departures.refused.discard(uid)
        self._state.backlog.wake([(self.no_victims,)])

    def _shrink(self, queue: Queue) -> None:
        """Evict the cheapest pods that use a resource of which it has too much."""
        state, why = self._state, f"queue {queue.spec.path} is above its new maximum"
        with self._departures.gone():
            rules = self._departures.rules(within(queue))
            units = Units(state, self.candidates, rules, state.cluster.table.occupied)
            chosen = units.shed(_excess(queue))
        for victim in units.assignments(chosen):
            self.evict(victim.pod, Refusal("QueueQuotaLowered", why))
        if not self.instant:  # a budget may allow more later
            self.watch_maximum(queue)


def waiting_for(nomination: Reservation) -> tuple[Reason, ...]:
    nodes, pods = nomination.nodes, counted(len(nomination.waits_on), "pod")
    where = next(iter(nodes)) if len(nodes) == 1 else f"{len(nodes):,} nodes"
    awaited = f"{pods} to leave" if nomination.waits_on else "other pods to start there"
    message = f"will have room on {where}, and waits for {awaited}"
    return (Reason(Refusal("WaitingForVictims", message)),)


def _excess(queue: Queue) -> dict[str, int]:
    over = {
        name: queue.account.used.get(name, 0) - most for name, most in queue.account.maximum.items()
    }
    return {name: amount for name, amount in over.items() if amount > 0}


def _why(victim: Pod, preemptor: Pod, queue: str | None) -> Refusal:
    same = victim.namespace == preemptor.namespace
    who = f"the pod {preemptor.name}" if same else "a pod"
    return Refusal("Preempted", f"makes room for {who} of priority {preemptor.priority} in {queue}")


def _report(pod: Pod, victims: tuple[Pod, ...]) -> tuple[Reason, ...]:
    if not victims:
        return ()
    names = [victim.name for victim in victims if victim.namespace == pod.namespace][:3]
    among = f" ({', '.join(names)})" if names else ""
    pods = counted(len(victims), "pod")
    return (Reason(Refusal(WOULD_PREEMPT, f"would fit by evicting {pods}{among}")),)
