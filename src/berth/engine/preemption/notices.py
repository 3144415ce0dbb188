"""The time that a pod is given to save its work before it is evicted."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from berth.engine.cache import Assignment
from berth.engine.diagnosis import Diagnosis
from berth.engine.messages import Evict, Notice
from berth.engine.search import Search
from berth.engine.state import EngineState
from berth.model.pod import Pod


@dataclass(slots=True, eq=False)
class _Held:
    """The evictions of a lone pod, or of one gang's members, none of which can save alone."""

    since: float
    evictions: dict[str, Evict] = field(default_factory=dict)
    saving: dict[str, float] = field(default_factory=dict)
    """By UID, the end of each notice that still runs."""


class Notices:
    """Holds an eviction back until the pod's notice is over, or it reports a checkpoint."""

    def __init__(self, state: EngineState, call_off: Callable[[str], None]) -> None:
        self._state, self._call_off = state, call_off
        self._held: dict[str, _Held] = {}

    def give(self, evictions: list[Evict]) -> None:
        """Those that need wait for no notice are sent at once."""
        state, by_job = self._state, dict[Hashable, _Held]()
        jobs = [state.pod_group_of.get(it.pod.uid, it.pod.uid) for it in evictions]
        for job, each in zip(jobs, evictions, strict=True):
            if notice := each.pod.disruption.notice:
                by_job.setdefault(job, _Held(state.now)).saving[each.pod.uid] = state.now + notice
                state.outbox.append(Notice(each.pod, each.why, state.now + notice))
        for job, each in zip(jobs, evictions, strict=True):
            if held := by_job.get(job):
                held.evictions[each.pod.uid], self._held[each.pod.uid] = each, held
            else:
                state.outbox.append(each)
        for held in by_job.values():
            state.timers.set(held, max(held.saving.values()), partial(self._end, held))

    def see(self, pod: Pod) -> None:
        held, saved = self._held.get(pod.uid), pod.disruption.checkpointed
        if held and saved is not None and saved >= math.floor(held.since):
            self._has_saved(held, pod.uid)

    def forget(self, uid: str) -> None:
        if held := self._held.pop(uid, None):
            del held.evictions[uid]
            self._has_saved(held, uid)

    def _has_saved(self, held: _Held, uid: str) -> None:
        if held.saving.pop(uid, None) is not None and not held.saving:
            self._state.timers.set(held, self._state.now, partial(self._end, held))

    def _end(self, held: _Held) -> None:
        is_wanted = self._is_wanted(held)
        for uid, each in held.evictions.items():
            del self._held[uid]
            if is_wanted:
                self._state.outbox.append(each)
                continue
            if each.pod.disruption.notice:
                self._state.outbox.append(Notice(each.pod, each.why, None))
            self._call_off(uid)

    def _is_wanted(self, held: _Held) -> bool:
        """Meanwhile the job may have gone or found other room, or a node may have closed."""
        reservations, evictions = self._state.reservations, held.evictions.values()
        jobs = (it.preemptor for it in evictions if it.preemptor)
        if any(job.uid not in reservations.nomination_of for job in jobs):
            return False
        if not any(it.to for it in evictions):
            return True
        nominations = reservations.nominations.values()
        awaiting = [it for it in nominations if not it.waits_on.isdisjoint(held.evictions)]
        nodes = {node for it in evictions for node in (it.pod.node, it.to) if node}
        places = (p for it in awaiting for node in nodes for p in it.nodes.get(node, {}).values())
        return bool(awaiting) and all(map(self._is_open, places))

    def _is_open(self, place: Assignment) -> bool:
        """Whether the node could take the pod, by its labels and taints."""
        state = self._state
        if (column := state.cluster.table.columns.get(place.node)) is None:
            return False
        alone = replace(place.pod, membership=None)  # Its gang has yet to leave its old domain.
        diagnosis = Diagnosis(state.cluster, Search(state.cache, alone).without_quota())
        return all(it.passes[column] for it in diagnosis.predicates if it.seldom_changes)
