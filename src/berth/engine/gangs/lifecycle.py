"""The engine's way in to gangs: a member's cycle, and each gang's order and status."""

from collections import Counter
from itertools import islice
from typing import Literal

from msgspec.structs import replace

from berth.engine.backfill.reservations import Backfill
from berth.engine.gangs.cycle import INCOMPLETE, GangCycle
from berth.engine.gangs.deadlines import Deadlines
from berth.engine.gangs.members import Members
from berth.engine.messages import GangChanged
from berth.engine.pod_group import PodGroupState, Selection
from berth.engine.preemption.evictions import Evictions
from berth.engine.state import EngineState, Task, codes
from berth.engine.trial import Arrangement, Trial
from berth.model.gangs import ReservationNote
from berth.model.pod import Pod, rank_of, role_of
from berth.model.refusal import Reason, Refusal, not_modelled
from berth.queues.states import Stage

MOST_SWAPS_TRIED = 8


class Gangs:
    """Runs a gang's cycle, and keeps its order, deadlines and status up to date."""

    def __init__(self, state: EngineState, evictions: Evictions, backfill: Backfill) -> None:
        self._state, self._evictions, self._backfill = state, evictions, backfill
        self.pod_groups, self.of_pod = state.pod_groups, state.pod_group_of
        self.members = Members(state, evictions)
        self._deadlines = Deadlines(state, evictions, self.members)

    def needs_gang_cycle(self, pod_group: PodGroupState, pod: Pod) -> bool:
        """False if this member is free to go like any other pod."""
        if pod_group.spec is None:
            return pod.membership is not None and not pod.membership.optional
        if pod_group.spec.unmodelled or pod.is_placeholder:
            return True
        by_role, total = pod_group.shortfall(self.members.with_room(pod_group))
        if pod_group.dissolved:
            return False
        if not total:  # A further slice or subgroup starts whole, in a domain with room for it.
            return self._state.cluster.gangs.first_unsettled(pod) is not None
        # In a gang that has started, a member that mends nothing need not wait for the others.
        return not pod_group.running or role_of(pod) in by_role or total > by_role.total()

    def attempt(self, task: Task) -> bool:
        """Take a member's cycle. False if it is left to go like any other pod."""
        if (pod_group := self.of_pod.get(task.pod.uid)) is None:
            return False
        if not self._swap(pod_group, task):
            if not self.needs_gang_cycle(pod_group, task.pod):
                return False
            cycle = GangCycle(self._state, self._evictions, pod_group, task)
            cycle.end_own_reservations()
            if refusal := self._impediment(pod_group, task):
                cycle.refuse((Reason(refusal),))
            else:
                cycle.run(self._backfill)
        self.members.changed[pod_group] = None
        return True

    def judge(self, pod_group: PodGroupState, task: Task) -> tuple[Reason, ...]:
        """Why the gang could not be placed now; nothing, if it could."""
        if refusal := self._impediment(pod_group, task):
            return (Reason(refusal),)
        return GangCycle(self._state, self._evictions, pod_group, task).judge()

    def lacking(self, pod_group: PodGroupState, task: Task, trial: Trial) -> Selection | None:
        if self._impediment(pod_group, task):
            return None
        return GangCycle(self._state, self._evictions, pod_group, task).lacking(trial)

    def victims(self, pod_group: PodGroupState, task: Task) -> tuple[Pod, ...]:
        if self._impediment(pod_group, task):
            return ()
        return GangCycle(self._state, self._evictions, pod_group, task).victims()

    def drop_placeholders(self) -> None:
        for pod_group in self.pod_groups.values() if self._state.reservations.placeholders else ():
            self.members.drop_placeholders(pod_group)

    def arrangement(self, pod_group: PodGroupState, task: Task) -> Arrangement | None:
        """How to place its lacking members. None if it waits for more than room."""
        if self._impediment(pod_group, task):
            return None
        return GangCycle(self._state, self._evictions, pod_group, task).arrangement()

    def selection(self, pod_group: PodGroupState, task: Task) -> Selection | None:
        if self._impediment(pod_group, task):
            return None
        return GangCycle(self._state, self._evictions, pod_group, task).selection()

    def request(self, like: Pod) -> Pod | None:
        """The placeholder that is to get in line for the gang's room, unless none is needed."""
        state, member = self._state, like.membership
        pod_group = member and self.pod_groups.get((like.namespace, member.gang))
        if not (member and pod_group and pod_group.spec and pod_group.spec.ahead):
            return None
        pod_group.last_status = None
        self.members.stir(pod_group)
        if pod_group.reserved:
            return None
        pod_group.reasons, pod_group.dissolved, pod_group.promised = (), False, member.noted
        latest = state.now + pod_group.spec.timeout
        pod_group.holds_until = min(member.noted.deadline, latest) if member.noted else 0.0
        if task := state.tasks.get(pod_group.request or ""):  # It keeps its place, and its hold.
            state.dequeue(task, keep_reservation=True)
            task.pod = pod_group.members[task.pod.uid] = replace(task.pod, preempts=like.preempts)
            state.enqueue(task)
            return None
        lacking, _ = pod_group.shortfall(self.members.with_room(pod_group))
        role = max(pod_group.spec.roles, key=lambda each: lacking[each.name])
        [pod] = pod_group.placeholders_for(role, 1, like)
        pod_group.request = pod.uid
        return pod

    def refresh(self) -> list[str]:
        """Bring order, deadlines and status in line with what has happened since the last time.

        Returns the requests that have no more to wait for, which must be forgotten.
        """
        spent: dict[str, None] = {}
        while self.members.changed:
            pod_group = next(iter(self.members.changed))
            self.members.restore(pod_group)
            self._deadlines.review(pod_group)
            self.members.changed.pop(pod_group)
            self._evictions.track_gang(pod_group)
            self._reorder(pod_group)
            self._report(pod_group)
            if pod_group.request and (pod_group.reserved or not pod_group.is_ahead):
                spent[pod_group.request] = None
        return list(spent)

    def _impediment(self, pod_group: PodGroupState, task: Task) -> Refusal | None:
        name, queue = pod_group.key[1], task.application.queue
        if pod_group.spec is None:
            return Refusal("PodGroupMissing", f'the pod group "{name}" does not exist')
        if pod_group.spec.unmodelled:
            return not_modelled(f'{" and ".join(pod_group.spec.unmodelled)} in the gang "{name}"')
        unjudged = {
            uid for uid, pod in pod_group.members.items() if pod.unmodelled and not pod.node
        }
        if unjudged and _needs_one_of(pod_group, unjudged):
            return not_modelled(f'a member of the gang "{name}"')
        if pod_group.not_before > self._state.now:
            return Refusal(
                "GangBackingOff", f'the gang "{name}" timed out, and pauses before it retries'
            )
        if (
            pod_group.has_templates
            and not pod_group.running
            and self._lacks_a_paused_member(pod_group)
        ):
            message = (
                f'a member of the gang "{name}" could not be bound, and pauses before it retries'
            )
            return Refusal("GangBackingOff", message)
        if queue is None or pod_group.spec is None:
            return None
        return self._state.quota.policy.gang_refusal(pod_group.spec, queue)

    def _lacks_a_paused_member(self, pod_group: PodGroupState) -> bool:
        """A placeholder would stand in for it, and the others would start without it."""
        tasks = filter(None, map(self._state.tasks.get, pod_group.members))
        paused = {task.pod.uid for task in tasks if task.failures and task.stage is Stage.NEW}
        return bool(paused) and _needs_one_of(pod_group, paused)

    def _swap(self, pod_group: PodGroupState, task: Task) -> bool:
        """Put a member where its rank's or its role's placeholder is, or else anywhere."""
        state, kept = self._state, pod_group.placeholders.roles.get(role_of(task.pod), {})
        if task.pod.is_placeholder or task.pod.uid in state.reservations.nomination_of:
            return False
        own = pod_group.placeholder_of.get((role_of(task.pod), rank_of(task.pod)))
        for uid in (*([own] if own and own in kept else []), *islice(kept, MOST_SWAPS_TRIED)):
            node = state.cache.assignments[uid].node
            with Trial(state.cache) as trial:
                trial.release(uid)
                # A job that merely waits has no claim to room that is its member's already.
                with state.reservations.without_backfill():
                    assignment = state.search(task.pod).on(state.cluster.table.columns[node])
                if assignment := assignment or state.find(task.pod, None):
                    trial.take(assignment)
                    pod_group.placeholders.discard(uid)
                    state.assume(task, assignment)
                    state.backlog.wake(trial.commit())
                    return True
        return False

    def _reorder(self, pod_group: PodGroupState) -> None:
        if (urgent := self._urgent_roles(pod_group)) != pod_group.urgent:
            pod_group.urgent = urgent
            self.members.requeue_members(pod_group)

    def _urgent_roles(self, pod_group: PodGroupState) -> frozenset[str] | None:
        """What a started gang lacks goes first, and so does a gang that was promised its room."""
        if (pod_group.running and pod_group.placeholders.places) or (
            pod_group.request and pod_group.holds_until
        ):
            return None
        if not self.members.is_broken(pod_group):
            return frozenset()
        by_role, total = pod_group.shortfall(self.members.with_room(pod_group))
        return None if total > by_role.total() else frozenset(by_role)

    def _report(self, pod_group: PodGroupState) -> None:
        state, spec = self._state, pod_group.spec
        if spec is None:
            return
        bound, reasons = pod_group.bound, pod_group.reasons
        if (task := state.tasks.get(pod_group.request or "")) and task.stage is Stage.BLOCKED:
            reasons = task.reasons
        phase: Literal["Pending", "Admitted", "Running"] = "Admitted"
        if bound and not pod_group.shortfall(bound)[1]:
            phase = "Running"
        elif reasons and pod_group.admitted is None and INCOMPLETE not in codes(reasons):
            phase = "Pending"
        reservation = None
        if pod_group.reserved and pod_group.has_templates:
            kept = pod_group.placeholders.places.values()
            counts = Counter((role_of(place.pod), place.node) for place in kept)
            listed = tuple((*where, count) for where, count in sorted(counts.items()))
            reservation = ReservationNote(pod_group.holds_until, listed)
        status = GangChanged(
            spec,
            phase,
            bound.total(),
            pod_group.oldest,
            reasons,
            reservation,
            pod_group.missing,
        )
        if status != pod_group.last_status:
            pod_group.last_status = status
            state.outbox.append(status)


def _needs_one_of(pod_group: PodGroupState, members: set[str]) -> bool:
    others = (role_of(pod) for uid, pod in pod_group.members.items() if uid not in members)
    return bool(pod_group.shortfall(Counter(others))[1])
