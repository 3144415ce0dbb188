"""Each gang's members as they come and go, and the placeholders for those that are absent."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import chain, repeat

from berth.engine.cache import Assignment
from berth.engine.pod_group import LOST_MEMBER_GRACE, PodGroupState
from berth.engine.preemption.evictions import Evictions
from berth.engine.state import EngineState
from berth.model.gangs import Gang, GangKey, ReservationNote
from berth.model.pod import Pod, role_of
from berth.queues.states import Stage


class Members:
    """Keeps each `PodGroupState` in step with its pods and its declaration."""

    def __init__(self, state: EngineState, evictions: Evictions) -> None:
        self._state, self._evictions = state, evictions
        self.pod_groups, self.of_pod = state.pod_groups, state.pod_group_of
        self.changed = state.changed_gangs
        self.declared: set[GangKey] = set()
        """Those that exist as objects, and so outlive their members."""

    def declare(self, key: GangKey, spec: Gang | None) -> None:
        pod_group = self._pod_group(key)
        before, pod_group.spec = pod_group.spec, spec
        if before and before != spec:  # Members that waited alone may need the others now.
            self.requeue_members(pod_group)
        if spec:
            self.declared.add(key)
        else:
            self.declared.discard(key)
        if before and before.ahead and spec:
            self._drop_roles(pod_group, {it.name for it in before.roles}, spec)
        self.unsettle(pod_group)

    def see(self, pod: Pod) -> None:
        """A pod is new or has changed."""
        member, pod_group = pod.membership, self.of_pod.get(pod.uid)
        key = None if member is None or pod.terminating else (pod.namespace, member.gang)
        if pod_group and pod_group.key != key:
            self.leave(pod.uid)
        if member is None or key is None:
            return
        pod_group = self.of_pod[pod.uid] = self._pod_group(key)
        if member.declared and not pod_group.spec:
            pod_group.spec = member.declared
        pod_group.members[pod.uid] = pod
        if pod.node:
            pod_group.running.add(pod.uid)
        self.unsettle(pod_group)

    def leave(self, uid: str, *, succeeded: bool = False) -> None:
        if pod_group := self.of_pod.pop(uid, None):
            pod = pod_group.members.pop(uid)
            pod_group.running.discard(uid)
            pod_group.planned.pop(uid, None)
            pod_group.succeeded_in[role_of(pod)] += succeeded
            if uid == pod_group.request:
                pod_group.request = pod_group.promised = None
            self.unsettle(pod_group)

    def unsettle(self, pod_group: PodGroupState) -> None:
        """After any change. A gang that is short, and has not started, goes back as a whole."""
        self.stir(pod_group)
        if pod_group.running:
            return
        if (pod_group.members or pod_group.is_ahead) and self._may_start(pod_group):
            return
        self.drop_placeholders(pod_group)
        pod_group.reserved = False
        for uid in pod_group.members if self.with_room(pod_group) else ():
            if (task := self._state.tasks.get(uid)) and task.stage is Stage.ASSUMED:
                self._state.requeue(task)

    def requeue_members(self, pod_group: PodGroupState) -> None:
        for uid in pod_group.members:
            task = self._state.tasks.get(uid)
            if task and task.stage is Stage.WAITING:
                self._state.dequeue(task, keep_reservation=True)
                self._state.enqueue(task)

    def keep_room(self, lost: Assignment) -> None:
        """Hold a lost member's room a while, lest another pod take it before its replacement."""
        state, member = self._state, lost.pod.membership
        pod_group = member and self.pod_groups.get((lost.pod.namespace, member.gang))
        column = state.cluster.table.columns.get(lost.node)
        if not pod_group or column is None or not self.is_broken(pod_group):
            return
        if pod_group.running - self._evictions.evicted:
            self._hold(pod_group, state.search(pod_group.placeholder(lost.pod)).on(column))
            pod_group.holds_until = max(pod_group.holds_until, state.now + LOST_MEMBER_GRACE)

    def review_placeholders(self, node: str) -> None:
        """After a change on a node, move the placeholders that no longer fit there."""
        state = self._state
        for assignment in list(state.cache.on(node)) if state.reservations.placeholders else ():
            pod = assignment.pod
            pod_group = self._holding_pod_group(pod)
            if pod_group and not state.still_fits(assignment):
                pod_group.placeholders.discard(pod.uid)
                state.changed(state.cache.release(pod.uid))
                self._hold(pod_group, state.find(pod, None))
                self.unsettle(pod_group)

    def restore(self, pod_group: PodGroupState) -> None:
        """A gang that started before this engine did. Its note is a hint, and is proved again."""
        state, spec = self._state, pod_group.spec
        if pod_group.reserved or spec is None:
            return
        if spec.ahead:
            self._restore_promise(pod_group, spec)
            return
        if not pod_group.running:
            return
        pod_group.reserved = True
        if (oldest := pod_group.oldest) is None or not pod_group.has_templates:
            return
        notes = [pod.membership.noted for pod in pod_group.members.values() if pod.membership]
        note = next(filter(None, notes), None)
        pod_group.admitted = min(oldest.created, state.now)
        pod_group.holds_until = (
            min(note.deadline, state.now + spec.timeout)
            if note
            else pod_group.admitted + spec.timeout
        )
        if pod_group.holds_until <= state.now or (note and not note.places):
            return
        full: set[str] = set()
        for pod, node in self._lacking(pod_group, spec, oldest, _places(note)):
            if role_of(pod) not in full and (assignment := state.find(pod, node)):
                self._hold(pod_group, assignment)
            else:
                full.add(role_of(pod))

    def drop_placeholders(self, pod_group: PodGroupState) -> None:
        if pod_group.key in self._state.reservations.placeholders:
            self._state.changed(self._state.reservations.remove(pod_group.placeholders))

    def stir(self, pod_group: PodGroupState) -> None:
        self.changed[pod_group] = None
        self._state.backlog.wake([(pod_group,)])

    def with_room(self, pod_group: PodGroupState) -> Counter[str]:
        return self._state.cluster.gangs.with_room.get(pod_group.key) or Counter()

    def is_broken(self, pod_group: PodGroupState) -> bool:
        started = pod_group.spec is not None and bool(pod_group.running) and not pod_group.dissolved
        return started and not self._is_whole(pod_group)

    def _restore_promise(self, pod_group: PodGroupState, spec: Gang) -> None:
        """Only in its own places, as others may be another's. The rest is left to its cycle."""
        state = self._state
        task = state.tasks.get(pod_group.request or "")
        note, pod_group.promised = pod_group.promised, None
        if note and task and task.stage is Stage.WAITING:
            used = Counter((role_of(it), it.node or "") for it in pod_group.members.values())
            for pod, node in self._lacking(pod_group, spec, task.pod, _places(note) - used):
                if (column := state.cluster.table.columns.get(node or "")) is not None:
                    self._hold(pod_group, state.search(pod).on(column))
        is_asked = task is not None and state.now < pod_group.holds_until
        if (task and self._is_whole(pod_group)) or (pod_group.running and not is_asked):
            pod_group.reserved = True
        elif note and not pod_group.running:
            self.drop_placeholders(pod_group)

    def _lacking(
        self, pod_group: PodGroupState, spec: Gang, like: Pod, places: Counter[tuple[str, str]]
    ) -> Iterator[tuple[Pod, str | None]]:
        """A placeholder for each member without room, and a node from `places` if any is left."""
        lacking, _ = pod_group.shortfall(self.with_room(pod_group))
        nodes: defaultdict[str, list[str]] = defaultdict(list)
        for name, node in places.elements():
            nodes[name].append(node)
        for role in (role for role in spec.roles if role.template):
            pods = pod_group.placeholders_for(role, lacking[role.name], like)
            yield from zip(pods, chain(nodes[role.name], repeat(None)), strict=False)

    def _drop_roles(self, pod_group: PodGroupState, before: set[str], spec: Gang) -> None:
        for name in sorted(before - {role.name for role in spec.roles}):
            for uid in list(pod_group.placeholders.roles.get(name, ())):
                pod_group.placeholders.discard(uid)
                self._state.changed(self._state.cache.release(uid))

    def _may_start(self, pod_group: PodGroupState) -> bool:
        if pod_group.spec is None:  # Its members go alone, unless they wait for a pod group.
            first = next(iter(pod_group.members.values())).membership
            return first is None or first.optional
        return pod_group.dissolved or self._is_whole(pod_group)

    def _is_whole(self, pod_group: PodGroupState) -> bool:
        return pod_group.is_whole(self.with_room(pod_group))

    def _pod_group(self, key: GangKey) -> PodGroupState:
        return self.pod_groups.get(key) or self.pod_groups.setdefault(key, PodGroupState(key))

    def _holding_pod_group(self, pod: Pod) -> PodGroupState | None:
        pod_group = pod.membership and self.pod_groups.get((pod.namespace, pod.membership.gang))
        return pod_group if pod_group and pod.uid in pod_group.placeholders.places else None

    def _hold(self, pod_group: PodGroupState, assignment: Assignment | None) -> None:
        if assignment:
            self._state.backlog.wake([*self._state.cache.take(assignment), (pod_group,)])
            self._state.reservations.add(pod_group.placeholders.add([assignment]))
            self.changed[pod_group] = None


def _places(note: ReservationNote | None) -> Counter[tuple[str, str]]:
    return Counter({(role, node): count for role, node, count in (note.places if note else ())})
