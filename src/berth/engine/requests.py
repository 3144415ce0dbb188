"""Keeps the queues' requests in step with the pods, for the limits that follow demand."""

from collections.abc import Iterable

from berth.engine.state import EngineState
from berth.model.frozen import EMPTY
from berth.queues.requests import Request
from berth.queues.states import Stage


class RequestCounter:
    """Counts pods in batches, so that a burst of them moves the limits once."""

    def __init__(self, state: EngineState) -> None:
        self._state = state
        self._changed: set[str] = set()
        self.is_due = False

    def changed(self, uids: Iterable[str] = ()) -> None:
        """These pods have, or else the nodes."""
        if self._state.applications.tree.forest.roots:
            self._changed.update(uids)
            self.is_due = True

    def update_limits(self) -> None:
        state, quota = self._state, self._state.quota
        for uid in self._changed:
            quota.requests.put(uid, self._request(uid))
        self._changed, self.is_due = set(), False
        if (offered := quota.node_limits.offered()) != quota.requests.offered:
            quota.requests.offered = offered
            quota.requests.revision += 1
        if touched := quota.policy.update_limits():
            state.backlog.wake([touched, (quota,)])

    def check(self) -> None:
        state = self._state
        if state.applications.tree.forest.roots:
            counted = state.quota.requests.of_pod
            for uid in {*counted, *state.applications.of_pod} - self._changed:
                kept, fresh = counted.get(uid), self._request(uid)
                assert (kept and kept.leaf) is (fresh and fresh.leaf), f"request of {uid}"

    def _request(self, uid: str) -> Request | None:
        state, application = self._state, self._state.applications.of_pod.get(uid)
        leaf = application.queue if application else None
        if task := state.tasks.get(uid):
            # A share for what a budget stops would stand idle until the refill.
            has_room = task.stage in (Stage.ASSUMED, Stage.BINDING)
            is_stopped = not has_room and state.spent_budget(task.pod, stops=True)
            return Request(leaf, EMPTY if is_stopped else state.quota.least_for(task.pod), EMPTY)
        if (held := state.cache.assignments.get(uid)) is None or held.pod.is_placeholder:
            return None
        amounts = held.charge.amounts if held.charge and not held.pod.terminating else EMPTY
        holds = state.quota.node_limits.charged(held.pod.demand.resources, held.node)
        return Request(leaf, amounts, holds)
