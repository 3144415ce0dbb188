"""What becomes of each workload, and why."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property
from typing import Literal, NamedTuple

from msgspec.structs import replace

from berth.model.refusal import NOT_MODELLED, FixKind, NearestMiss, Refusal, Shortfall, not_modelled
from berth.model.words import counted, first_few
from berth.queues.kueue import doubts, fixes
from berth.queues.kueue.admission import NOT_ADMITTED, Admission
from berth.queues.kueue.flavors import FIT, Assigner
from berth.queues.kueue.pending import Alike, Pending, State
from berth.queues.kueue.shortage import WAITING_FOR_QUOTA, Shortage, blockers, shortage_of
from berth.queues.kueue.tree import Node, Tree
from berth.queues.kueue.values import (
    CAPACITY_CONTROLLER,
    Reservation,
    Setup,
    Workload,
)

Manner = Literal["on", "report", "off", "alone"]
"""A plan's preemption mode, or each workload judged on its own against the quota as given."""

QUEUE_BLOCKED = "QueueBlocked"
_MOST_TRIALS = 24
MOST_TRIED = 20_000
"""Workloads that are admitted afresh, over all trials of all fixes."""


class Verdict(NamedTuple):
    """A workload's quota, and what keeps its pods from being scheduled."""

    reservation: Reservation | None
    refusals: tuple[Refusal, ...] = ()
    needs_capacity: bool = False
    """Berth's own check is to come, so its pods start all together or not at all."""


class Verdicts:
    """The outcome of admission, by a workload's place among those given."""

    def __init__(self, setup: Setup, workloads: Sequence[Workload], manner: Manner = "on") -> None:
        self.admission = admission = Admission(setup, workloads, evicts=manner == "on")
        self.states, self._manner = admission.states, manner
        if manner != "alone":
            admission.settle()
        self._shortages: dict[Alike, Shortage] = {}
        self._alone: dict[Hashable, Verdict] = {}
        self.after_fixes: dict[tuple[int, FixKind], Reservation] = {}
        """The quota that a workload would get after each fix of its `nearest_miss`."""
        self._misses: dict[Hashable, NearestMiss | None] = {}
        self._ahead: dict[State, State] = {}
        self._places: dict[State, int] = {}
        """For each that waits, how many wait before it in its queue."""
        self._verdicts = [self._held(state) for state in self.states]
        for cycles in admission.cycles.values():
            for pending in cycles.pending.values():
                self._judge_waiting(pending)
        self._doubt()

    def __getitem__(self, number: int) -> Verdict:
        return self._verdicts[number]

    def queue_of(self, number: int) -> Node | None:
        state = self.states[number]
        return state.holder.queue if state.holder else state.queue

    def _held(self, state: State) -> Verdict:
        if state.reservation:
            return self._checked(state.reservation)
        cause = state.eviction or "a workload that is admitted later needs it"
        gone = Refusal(NOT_ADMITTED, f"it loses its quota, as {cause}")
        return Verdict(None, (state.refusal or gone,))

    def _checked(self, reservation: Reservation) -> Verdict:
        setup = self.admission.setup
        queue = setup.cluster_queues.get(reservation.cluster_queue)
        if reservation.is_admitted or not (queue and queue.checks):
            return Verdict(reservation)
        flavors = {name for each in reservation.pod_sets for name in each.flavors.values()}
        due = [
            (rule.name, setup.check_controllers.get(rule.name, ""))
            for rule in queue.checks
            if flavors.intersection(rule.flavors or flavors) and rule.name not in reservation.passed
        ]
        refusals = tuple(
            Refusal(
                "AdmissionCheckPending",
                f'it has its quota, and waits for the admission check "{name}"'
                + f" of {controller}" * bool(controller),
            )
            for name, controller in due
            if controller != CAPACITY_CONTROLLER
        )
        return Verdict(reservation, refusals, bool(due) and not refusals)

    def _judge_waiting(self, pending: Pending) -> None:
        assigner, first = Assigner(pending.queue, preempts=self._manner != "off"), None
        for place, state in enumerate(pending.in_order()):
            self._places[state] = place
            verdict = self._waiting(state, assigner)
            if first is not None:
                self._ahead[state] = first
                cause = f"the first workload of its StrictFIFO {pending.queue} must start first"
                own = self._shortage(state).refusals
                verdict = Verdict(None, (Refusal(QUEUE_BLOCKED, cause, curable=True), *own))
            elif pending.is_strict and not verdict.reservation:
                first = state
            self._verdicts[state.number] = verdict

    def _waiting(self, state: State, assigner: Assigner) -> Verdict:
        if doubt := self.admission.vetoed.get(state):
            return Verdict(None, (not_modelled(doubt),))
        by_age = assigner.rules.within_queue == "LowerOrNewerEqualPriority" and self._manner != "on"
        key = state if by_age else state.line
        if key not in self._alone:
            self._alone[key] = self._on_its_own(state, assigner)
        return self._alone[key]

    def _on_its_own(self, state: State, assigner: Assigner) -> Verdict:
        if self._manner in ("alone", "report"):
            found = assigner.assign(state.workload, state.line.asks, {})
            if found.mode is FIT and self._manner == "alone":
                cycles = self.admission.cycles[state.line.queue.tree]
                return self._checked(cycles.reservation(state, found))
            if victims := [self.states[each.number] for each in found.victims]:
                if doubt := doubts.of_preemption(state, victims):
                    return Verdict(None, (not_modelled(doubt),))
                queues = ", ".join(sorted({each.queue.name for each in found.victims}))
                cause = f"Kueue would admit it by evicting {counted(len(victims), 'workload')}"
                refusal = Refusal("WouldPreempt", f"{cause} of {queues}")
                return Verdict(None, (*self._shortage(state).refusals, refusal))
        if refusals := self._shortage(state).refusals:
            return Verdict(None, refusals)
        if (first := fixes.ahead_of(state, self.admission)) and first.queue is not state.line.queue:
            cause = f"the quota is kept for the first workload of the StrictFIFO {first.queue}"
            return Verdict(None, (Refusal(QUEUE_BLOCKED, cause, curable=True),))
        cause = "the flavors that Kueue gives its first pod sets leave too little for the others"
        return Verdict(None, (Refusal(WAITING_FOR_QUOTA, cause, curable=True),))

    def _shortage(self, state: State) -> Shortage:
        if state.line not in self._shortages:
            self._shortages[state.line] = shortage_of(state)
        return self._shortages[state.line]

    def _doubt(self) -> None:
        """Quota that may go otherwise leaves in doubt those who get it, and those who lack it."""
        setup, verdicts = self.admission.setup, self._verdicts
        queues = setup.cluster_queues.values()
        has_topology = any(it.topology for it in setup.flavors.values())
        if not (has_topology or any(it.orders_by_usage for it in queues)):
            return
        new = [
            it for it in self.states if it.turn or (it.alike and verdicts[it.number].reservation)
        ]
        short = [it for it in self._places if any(r.curable for r in verdicts[it.number].refusals)]
        doubted: dict[State, str] = {}
        for state in new:
            reservation = verdicts[state.number].reservation
            if reservation and (doubt := doubts.of_reservation(state.workload, reservation, setup)):
                doubted[state] = doubt
        for state in short:
            if doubt := doubts.of_crowding(state, self._manner != "off"):
                doubted[state] = doubt
        contenders: defaultdict[Node, list[State]] = defaultdict(list)
        for state in (*(it for it in new if it.turn), *short):
            contenders[state.holder.queue if state.holder else state.line.queue].append(state)
        for queue, states in contenders.items():
            is_contested = states[-1].alike and (states[0].turn or queue.rules.is_strict)
            if is_contested and (doubt := doubts.of_order(queue, states)):
                doubted |= dict.fromkeys(states, doubt)
        slots = {
            (state.holder.queue.tree, slot): doubt
            for state, doubt in doubted.items()
            if state.holder
            for slot in state.holder.slots
        }
        for state in short if slots else ():
            asks, tree = state.line.asks, state.queue and state.queue.tree
            asked = ((tree, slot) for ask in asks for it in ask.options for slot, _ in it.usage)
            if doubt := next((slots[each] for each in asked if each in slots), ""):
                doubted.setdefault(state, doubt)
        for state, doubt in doubted.items():
            verdicts[state.number] = Verdict(None, (not_modelled(doubt),))

    def nearest_miss(
        self, number: int, asked: int, pods_of: Callable[[int], Iterable[str]]
    ) -> NearestMiss | None:
        """What it lacks, and what would mend that. The caller asks this of `asked` workloads."""
        state, refusals = self.states[number], self._verdicts[number].refusals
        if state not in self._places or not refusals or refusals[0].code == NOT_MODELLED:
            return None
        members = self._members[state.line.queue.tree]
        trials = min(MOST_TRIED // (asked * len(members)), _MOST_TRIALS)
        key = state if trials else (state.line, self._ahead.get(state), self._places[state] > 0)
        if key not in self._misses:
            shortfalls = self._shortfalls(state, refusals[0], trials, pods_of)
            self._misses[key] = NearestMiss(None, shortfalls, trials > 0) if shortfalls else None
        return self._misses[key]

    def _shortfalls(
        self, state: State, refusal: Refusal, trials: int, pods_of: Callable[[int], Iterable[str]]
    ) -> tuple[Shortfall, ...]:
        shortage, setup = self._shortage(state), self.admission.setup
        if shortage.uncovered:
            names = " and ".join(shortage.uncovered)
            hint = (
                f"add {names} to its coveredResources and flavors; or, if Kueue's Configuration"
                " excludes or transforms that, add the Configuration to the input"
            )
            return (
                Shortfall(refusal.code, f"{state.line.queue} has no quota of {names}", hint=hint),
            )
        found = []
        is_blocked = refusal.code == QUEUE_BLOCKED
        if is_blocked and (
            first := self._ahead.get(state) or fixes.ahead_of(state, self.admission)
        ):
            message = f"it waits behind {first.workload.full_name}, the first in {first.queue}"
            found.append(Shortfall(QUEUE_BLOCKED, message))
        holders: dict[int, Workload] = {}
        for gap in shortage.gaps:
            numbers = [each.number for each in blockers(state, gap)]
            holders |= {number: self.states[number].workload for number in numbers}
            pods = (name for number in numbers for name in pods_of(number))
            found.append(Shortfall(gap.code, gap.account(), blockers=tuple(pods)))
        members = self._members[state.line.queue.tree]
        if not found:
            return ()
        proved, last = [], found[-1]
        ending = tuple(name for number in holders for name in pods_of(number))
        gone = list(holders.values())
        if trials and ending and (given := fixes.by_waiting(state, self.admission, members, gone)):
            fix = f"wait for {first_few(ending)} to end"
            proved.append(replace(last, fix=fix, blockers=ending, kind=FixKind.WAIT))
            self.after_fixes[state.number, FixKind.WAIT] = given
        if raised := fixes.by_trial(state, self.admission, members, trials):
            proved.append(replace(last, fix=fixes.in_words(raised[0]), kind=FixKind.RAISE))
            self.after_fixes[state.number, FixKind.RAISE] = raised[1]
        if proved:
            return *found[:-1], *proved
        hint = "" if is_blocked else fixes.in_words(fixes.closing(shortage.gaps, setup))
        hint += "; other waiting workloads may take that first" * bool(hint and len(members) > 1)
        return (*found[:-1], replace(found[-1], hint=hint))

    @cached_property
    def _members(self) -> dict[Tree, list[Workload]]:
        members: defaultdict[Tree, list[Workload]] = defaultdict(list)
        for state in self.states:
            reservation = state.workload.reservation
            held = reservation and self.admission.queues.get(reservation.cluster_queue)
            for tree in {each.tree for each in (state.queue, held) if each}:
                members[tree].append(state.workload)
        return members
