"""The room that is kept for moved pods' replacements, and its passing to the pods that come."""

from collections import Counter
from collections.abc import Hashable, Iterable
from functools import partial

from berth.engine.cache import Assignment
from berth.engine.gangs.lifecycle import Gangs
from berth.engine.preemption.evictions import PATIENCE
from berth.engine.room.reservation import Kind, Reservation
from berth.engine.state import EngineState, Task
from berth.model.pod import Pod, rank_of, role_of
from berth.queues.states import Stage

AWAITED_FOR = 120.0
"""Seconds from the moved pods' leaving."""


class Replacements:
    """Each unit's room is a nomination of pods that do not exist, and so ends as any does."""

    def __init__(self, state: EngineState, gangs: Gangs) -> None:
        self._state, self._gangs = state, gangs
        self.awaited: dict[Reservation, set[str]] = {}
        """Each with the set to which its pods' UIDs are added as they come."""

    def reserve(self, places: list[Assignment], waits_on: set[str], moved: set[str]) -> None:
        kept = self._nominate(places, waits_on)
        self.awaited[kept] = moved

    def pod_gone(self) -> None:
        state = self._state
        for kept in self._standing() if self.awaited else ():
            if not kept.waits_on:
                end = partial(state.end_nomination, kept)
                state.timers.set_by(kept, state.now + AWAITED_FOR, end)

    def hand_over(self, task: Task) -> bool:
        """Whether the pod, with its gang, has just been nominated to a moved pod's new place."""
        state, pod = self._state, task.pod
        if pod.uid in state.reservations.nomination_of:
            return False
        found = [it for it in self._standing() if _matched([pod], it.places.values())]
        if not found:
            return False
        named = (it for it in found if any(p.pod.name == pod.name for p in it.places.values()))
        kept, pods, takes_all = next(named, found[0]), [pod], False
        if pod_group := state.pod_group_of.get(pod.uid):
            tasks = filter(None, map(state.tasks.get, pod_group.members))
            pods = [
                each.pod
                for each in tasks
                if each.stage is Stage.WAITING
                if each.pod.uid not in state.reservations.nomination_of
            ]
            if self._gangs.needs_gang_cycle(pod_group, pod):
                if not pod_group.spec:  # Its coming would end the nomination.
                    return False
                present = self._gangs.members.with_room(pod_group) + Counter(map(role_of, pods))
                takes_all = pod_group.has_templates  # Its placeholders come with its first pod.
                if not (takes_all or pod_group.is_whole(present)):
                    return False
        matched = _matched([pod, *(it for it in pods if it is not pod)], kept.places.values())
        taken = [kept.places[uid]._replace(pod=new) for uid, new in matched.items()]
        rest = [place for uid, place in kept.places.items() if uid not in matched]
        moved = self.awaited.pop(kept)
        moved.update(place.pod.uid for place in taken)
        state.end_nomination(kept, used=True)
        if rest and not takes_all:
            self.reserve(rest, kept.waits_on, moved)
            self.pod_gone()
        self._nominate(taken + rest * takes_all, kept.waits_on)
        return True

    def _nominate(self, places: list[Assignment], waits_on: set[str]) -> Reservation:
        """Not even a higher priority may have the room: the pod was running, and was not beaten."""
        leader = places[0].pod
        kept = Reservation(Kind.NOMINATION, leader.uid, leader, set(waits_on), is_for_moved=True)
        kept.add(places)
        self._state.nominate(kept, self._state.now + PATIENCE)
        return kept

    def _standing(self) -> list[Reservation]:
        nominations = self._state.reservations.nominations
        self.awaited = {k: it for k, it in self.awaited.items() if nominations.get(k.owner) is k}
        return list(self.awaited)


def _matched(pods: list[Pod], places: Iterable[Assignment]) -> dict[str, Pod]:
    """By the UID of the pod that stood for each. A namesake is first, and then one of its rank."""
    stand_ins, matched = [place.pod for place in places], dict[str, Pod]()
    for closeness in range(3):
        free: dict[Hashable, list[Pod]] = {}
        for each in reversed([it for it in stand_ins if it.uid not in matched]):
            free.setdefault(_likeness(each, closeness), []).append(each)
        unmatched = []
        for pod in pods:
            if alike := free.get(_likeness(pod, closeness)):
                matched[alike.pop().uid] = pod
            else:
                unmatched.append(pod)
        pods = unmatched
    return matched


def _likeness(pod: Pod, closeness: int) -> Hashable:
    kind = pod.namespace, pod.owner or pod.name, pod.demand.resources, role_of(pod)
    return kind, (pod.name, rank_of(pod), None)[closeness]
