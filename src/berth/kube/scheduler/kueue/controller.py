"""The controller of the AdmissionChecks whose `controllerName` is Berth's."""

import asyncio
import logging
import math
from collections.abc import Callable
from http import HTTPStatus

from berth.engine.api import Engine, Event, GangChanged
from berth.formats.gangs.conventions import CHECKED_POD_SET, CHECKED_WORKLOAD, Convention
from berth.formats.kubernetes import schema
from berth.formats.kueue import checks
from berth.formats.kueue.check_shapes import Workload
from berth.formats.kueue.checks import Answer
from berth.kube import metrics
from berth.kube.api import MERGE_PATCH, ApiError, Ref, timestamp
from berth.kube.scheduler.kueue.attempt import Attempts, Shared
from berth.kube.watch.kueue import CHECK, WORKLOAD, KueueWatches
from berth.kube.watch.scope import Scope
from berth.kube.watch.view import ClusterView
from berth.kube.write.work_queue import WorkQueue
from berth.kube.write.writer import Writer
from berth.model.gangs import GangKey
from berth.model.times import duration
from berth.operations.waiting import steady_time

log = logging.getLogger(__name__)

TIMEOUT = "berth/timeout"
"""On an AdmissionCheck: how long room waits for its pods."""
_USUAL_TIMEOUT = 900.0
_STATUS_INTERVAL = 5.0
_JSON_PATCH = "application/json-patch+json"


class CheckController:
    """Reviews each Workload that has changed before the engine next decides, and answers it."""

    def __init__(
        self,
        writer: Writer,
        view: ClusterView,
        scope: Scope,
        engine: Engine,
        tell: Callable[[Event], object],
        wake: Callable[[], object],
    ) -> None:
        self._writer, self._view, self._scope, self._wake = writer, view, scope, wake
        self._watches = KueueWatches(writer.client, view, self, tell)
        self._shared = Shared(engine, tell, self._watches, {}, set())
        self._workloads: dict[str, Attempts] = {}
        """By UID, as the next three. Only those that have any check."""
        self._changed: dict[str, None] = {}
        self._written: set[str] = set()
        """Those that were answered, until the watch shows that."""
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._strays: dict[str, tuple[GangKey, str]] = {}
        """The members that another scheduler has, by their UID: their gang and pod set."""
        self._timeouts: dict[str | None, float] = {}
        self._answer_queue: WorkQueue[str] = WorkQueue("admissionCheck", self._write_answer)
        self._status_queue: WorkQueue[str] = WorkQueue("admissionCheckStatus", self._write_status)
        view.followers.append(self._watches)
        view.pod_handlers.append(self)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._watches.run())
            tasks.create_task(self._answer_queue.run())
            tasks.create_task(self._status_queue.run())
            while True:  # Rights may come and go.
                await asyncio.sleep(_STATUS_INTERVAL)
                for name in self._watches.checks:
                    self._status_queue.add(name)

    def review(self) -> None:
        """Call it with the watches current, before each slice of decisions."""
        while self._changed:
            changed, self._changed = self._changed, {}
            for uid in changed:
                if self._review(uid):
                    self._answer_queue.add(uid)
            for key, pod_set in set(self._strays.values()):
                self._stray(key, pod_set)

    def gang_changed(self, status: GangChanged) -> None:
        if attempts := self._shared.by_gang.get(status.gang.key):
            attempts.status = status
            self._touch(attempts.stored.metadata.uid or "")

    def checks_changed(self) -> None:
        self._timeouts = {name: _timeout(it) for name, it in self._watches.checks.items()}
        for name in self._watches.checks:
            self._status_queue.add(name)
        for uid in self._workloads:
            self._touch(uid)

    def workload_seen(self, stored: Workload) -> None:
        uid, namespaces = stored.metadata.uid or "", self._scope.namespaces
        self._written.discard(uid)
        if attempts := self._workloads.get(uid):
            attempts.stored = stored
        elif stored.status.admission_checks and (not namespaces or stored.namespace in namespaces):
            self._workloads[uid] = Attempts(self._shared, stored)
        else:
            return
        self._touch(uid)

    def workload_gone(self, ref: Ref) -> None:
        if attempts := self._workloads.pop(ref.uid, None):
            attempts.release()
            self._shared.refused.discard(attempts)
            self._written.discard(ref.uid)
            self._touch(ref.uid)

    def pod_seen(self, stored: schema.Pod) -> None:
        annotations = stored.metadata.annotations
        if not (annotations and (attempt := annotations.get(CHECKED_WORKLOAD))):
            return
        if not self._scope.covers(stored.spec.scheduler_name or "", stored.namespace):
            key = stored.namespace, Convention.KUEUE.gang(attempt)
            pod_set = annotations.get(CHECKED_POD_SET) or ""
            self._strays[stored.metadata.uid or ""] = key, pod_set
            self._stray(key, pod_set)

    def pod_gone(self, uid: str) -> None:
        self._strays.pop(uid, None)

    def _stray(self, key: GangKey, pod_set: str) -> None:
        attempts = self._shared.by_gang.get(key)
        if attempts and pod_set not in attempts.foreign:
            attempts.foreign.add(pod_set)
            self._touch(attempts.stored.metadata.uid or "")

    def _touch(self, uid: str) -> None:
        self._changed[uid] = None
        self._wake()

    def _review(self, uid: str) -> Answer | None:
        if timer := self._timers.pop(uid, None):
            timer.cancel()
        attempts = self._workloads.get(uid)
        if attempts is None or uid in self._written:
            return None
        own, now = checks.own_states(attempts.stored, self._timeouts), steady_time()
        timeout = min((self._timeouts[each.name] for each in own), default=_USUAL_TIMEOUT)
        answer = attempts.review(now, timeout)
        if attempts.due < math.inf:
            later = asyncio.get_running_loop().call_later
            self._timers[uid] = later(attempts.due - now, self._touch, uid)
        return answer

    async def _write_answer(self, uid: str) -> bool:
        """The answer is worked out anew, as the room may have gone while this waited its turn."""
        await self._view.catch_up()
        answer, resource = self._review(uid), self._watches.resource(WORKLOAD)
        if not (answer and resource):
            return False
        stored = (attempts := self._workloads[uid]).stored
        if not (patch := checks.patch_for(stored, self._watches.checks, answer, _whole_second())):
            return False
        path = resource.path(stored.namespace, stored.name, "status")
        try:
            await self._writer.write("PATCH", path, patch, _JSON_PATCH)
        except ApiError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return False
            raise
        if uid in self._workloads:
            attempts.answered(answer, steady_time())
            if attempts.stored is stored:
                self._written.add(uid)
        is_empty = answer.state == "Ready" and not answer.updates
        metrics.ADMISSION_CHECKS.labels("unreserved" if is_empty else answer.state.lower()).inc()
        where = {"workload": f"{stored.namespace}/{stored.name}", "why": answer.message[:200]}
        log.debug("answered %s", answer.state, extra=where)
        return True

    async def _write_status(self, name: str) -> bool:
        await self._view.catch_up()
        stored, resource = self._watches.checks.get(name), self._watches.resource(CHECK)
        if not (stored and resource and self._watches.resource(WORKLOAD)):
            return False
        status, reason, message = "True", "Active", "Berth answers it"
        if forbidden := self._watches.forbidden:
            status, reason = "False", "Forbidden"
            message = f"Berth may not list and watch {' and '.join(forbidden)}"
        known = stored.status and stored.status.condition("Active", status)
        if known and known.message == message:
            return False
        condition = {"type": "Active", "status": status, "reason": reason, "message": message}
        patch = {
            "metadata": {"resourceVersion": stored.metadata.resource_version},
            "status": {"conditions": [{**condition, "lastTransitionTime": _whole_second()}]},
        }
        await self._writer.write("PATCH", resource.path("", name, "status"), patch, MERGE_PATCH)
        return True


def _timeout(check: schema.Object) -> float:
    text = (check.metadata.annotations or {}).get(TIMEOUT)
    try:
        return duration(text) if text else _USUAL_TIMEOUT
    except ValueError as error:
        log.warning("%s of the AdmissionCheck %s is ignored: %s", TIMEOUT, check.name, error)
        return _USUAL_TIMEOUT


def _whole_second() -> str:
    return timestamp().partition(".")[0] + "Z"
