"""Evictions, through the Eviction API, so that the API server checks every disruption budget."""

import logging
from collections import Counter
from collections.abc import Callable
from http import HTTPStatus

from berth.engine.api import Event, Evict, EvictionFailed
from berth.kube import metrics
from berth.kube.api import PODS, ApiError
from berth.kube.watch.view import ClusterView
from berth.kube.write.events import EventRecorder
from berth.kube.write.work_queue import WorkQueue
from berth.kube.write.writer import Writer
from berth.model.pod import Pod

log = logging.getLogger(__name__)

MOST_UNCLEAR = 4
"""A pod that two budgets select is answered with a server error, for ever."""
_GONE = ("NotFound", "Conflict")
"""The second is for a namesake, but also for a budget that others keep changing."""


class Evictor:
    """Carries out `Evict` decisions, and tells the engine of those that fail."""

    def __init__(
        self,
        writer: Writer,
        view: ClusterView,
        events: EventRecorder,
        tell: Callable[[Event], object],
    ) -> None:
        self._writer, self._view, self._events, self._tell = writer, view, events, tell
        self._decisions: dict[str, Evict] = {}
        self._unclear: Counter[str] = Counter()
        self.work_queue: WorkQueue[str] = WorkQueue("eviction", self._attempt)

    def evict(self, decision: Evict) -> None:
        self._decisions[decision.pod.uid] = decision
        self.work_queue.add(decision.pod.uid)

    async def _attempt(self, uid: str) -> bool:
        if (decision := self._decisions.get(uid)) is None:
            return False
        await self._view.catch_up()
        pod = decision.pod
        if objection := self._view.objection_to_evicting(pod):
            self._give_up(pod, objection)
            return False
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name},
            "deleteOptions": {"preconditions": {"uid": uid}},
        }
        path = PODS.path(pod.namespace, pod.name, "eviction")
        try:
            await self._writer.write("POST", path, eviction)
        except ApiError as error:
            if not await self._went_anyway(pod, error):
                return False
        self._close(uid, "moved" if decision.to else "evicted")
        log.info("evicted", extra={"pod": pod.full_name, "why": decision.why.message})
        self._events.evicted(pod, decision.why)
        await self._mark(decision)
        return True

    async def _went_anyway(self, pod: Pod, error: ApiError) -> bool:
        """Raises `error` if the eviction is worth another try."""
        if error.uncertain or error.reason in _GONE or self._unclear[pod.uid]:
            stored = await self._writer.fetch_pod(pod)
            if stored is None:
                if not (error.uncertain or self._unclear[pod.uid]):
                    self._close(pod.uid, "gone")
                    return False
                return True
            if stored.metadata.deletion_timestamp:
                return True
        self._unclear[pod.uid] += 1
        passing = error.uncertain or error.status in (0, HTTPStatus.CONFLICT)
        if passing and self._unclear[pod.uid] < MOST_UNCLEAR:
            raise error
        self._give_up(pod, str(error))
        return False

    def _give_up(self, pod: Pod, why: str) -> None:
        log.warning("cannot evict a pod: %s", why, extra={"pod": pod.full_name})
        self._close(pod.uid, "refused")
        self._tell(EvictionFailed(pod.uid))

    def _close(self, uid: str, result: str) -> None:
        metrics.EVICTIONS.labels(result).inc()
        del self._decisions[uid], self._unclear[uid]

    async def _mark(self, decision: Evict) -> None:
        """The API server has set the condition under its own reason, over any that was there."""
        pod = decision.pod
        condition = {
            "type": "DisruptionTarget",
            "status": "True",
            "reason": "PreemptionByScheduler",
            "message": f"{pod.scheduler}: {decision.why.message}",
        }
        status = {"conditions": [condition]}
        try:
            await self._writer.patch_pod_status(pod.namespace, pod.name, status, {"uid": pod.uid})
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                log.warning("cannot say why a pod was evicted: %s", error)
