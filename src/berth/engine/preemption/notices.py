"""The time that a pod is given to save its work before it is evicted."""

import math
from collections.abc import Callable
from functools import partial

from berth.engine.messages import Evict, Notice
from berth.engine.state import EngineState
from berth.model.pod import Pod


class Notices:
    """Holds an eviction back until the pod's notice is over, or it reports a checkpoint."""

    def __init__(self, state: EngineState, call_off: Callable[[str], None]) -> None:
        self._state, self._call_off = state, call_off
        self._given: dict[str, tuple[Evict, float]] = {}

    def give(self, eviction: Evict) -> None:
        state, pod = self._state, eviction.pod
        self._given[pod.uid] = eviction, state.now
        state.outbox.append(Notice(pod, eviction.why, end := state.now + pod.disruption.notice))
        state.timers.set((Notice, pod.uid), end, partial(self._end, pod.uid))

    def see(self, pod: Pod) -> None:
        given, saved = self._given.get(pod.uid), pod.disruption.checkpointed
        if given and saved is not None and saved >= math.floor(given[1]):
            self._state.timers.set((Notice, pod.uid), self._state.now, partial(self._end, pod.uid))

    def forget(self, uid: str) -> None:
        if self._given.pop(uid, None):
            self._state.timers.cancel((Notice, uid))

    def _end(self, uid: str) -> None:
        """Meanwhile the job may have gone, or have found other room."""
        state, (eviction, _) = self._state, self._given.pop(uid)
        nominated, job = state.reservations.nomination_of, eviction.preemptor
        is_awaited = any(uid in each.waits_on for each in state.reservations.nominations.values())
        if (job is None or job.uid in nominated) and (eviction.to is None or is_awaited):
            state.outbox.append(eviction)
        else:
            state.outbox.append(Notice(eviction.pod, eviction.why, None))
            self._call_off(uid)
