"""The status of waiting pods: `PodScheduled`, the nominated node, and perhaps their failure.

The condition has a reason, then prose, a start estimate and the codes. Whether it is still true is
told from its estimate and codes alone. So its figures may be old, and a new leader, which remembers
nothing, repeats nothing.
"""

import asyncio
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from berth.engine.api import NO_NODES
from berth.formats.kubernetes import schema
from berth.kube import metrics
from berth.kube.api import ApiError, timestamp
from berth.kube.watch.view import POD_SCHEDULED, ClusterView, ObservedPod
from berth.kube.write.events import EventRecorder
from berth.kube.write.writer import Writer, pod_key
from berth.model.pod import Pod
from berth.model.refusal import Reason, Refusal
from berth.model.words import clipped

log = logging.getLogger(__name__)

WRITERS = 8
UNSCHEDULABLE = "Unschedulable"
_NAME = "condition"

_LONGEST_PROSE = 600
_STARTS = ". Starts: "

Reasons = tuple[Reason, ...]


class ConditionWriter:
    """Keeps each waiting pod's status equal to the engine's latest word on it."""

    def __init__(self, writer: Writer, view: ClusterView, events: EventRecorder) -> None:
        self._writer, self._view, self._events = writer, view, events
        self.delays: dict[str, Reasons] = {}
        """By UID, why pods that the engine has placed are not being bound."""
        self._wanted: dict[str, tuple[Pod, Reasons, str]] = {}
        self._nominations: dict[str, str] = {}
        self._placed_on: dict[str, str] = {}
        """Of pods with `delays`."""
        self._instead: dict[str, str] = {}
        self._failures: dict[str, Refusal] = {}
        self._queue: asyncio.Queue[str] = asyncio.Queue()
        self._due: set[str] = set()
        """Queued, or being written."""
        self._pausing: dict[str, asyncio.TimerHandle] = {}

    def want(self, pod: Pod, reasons: Reasons, start: str = "") -> None:
        self._forget_reasons(pod.uid)
        # While a pod is gated, the condition is the API server's.
        if all(reason.refusal.code != "SchedulingGated" for reason in reasons):
            self._wanted[pod.uid] = pod, reasons, start
            self._enqueue(pod.uid)

    @contextmanager
    def delay(
        self, pod: Pod, node: str, after: float, reasons: Callable[[], Reasons]
    ) -> Iterator[None]:
        """While a placed pod waits in the block. Most waits are short, so it says why only `after`
        so many seconds. It then names its node too, so that no autoscaler takes that away."""
        waiter = asyncio.current_task()

        def report() -> None:
            if waiter and not waiter.cancelling():  # Once withdrawn, it may have newer reasons.
                if self._view.version.is_from(35):  # An older server keeps it after the Binding.
                    self._placed_on[pod.uid] = node
                self.report_delay(pod, reasons())

        reminder = asyncio.get_running_loop().call_later(after, report)
        try:
            yield
        finally:
            reminder.cancel()
            self._placed_on.pop(pod.uid, None)
            if pod.uid in self.delays:
                self.drop(pod.uid)

    def report_delay(self, pod: Pod, reasons: Reasons) -> None:
        if reasons:  # The wait may just have ended.
            self.want(pod, reasons)
            self.delays[pod.uid] = reasons

    def nominate(self, pod: Pod, node: str | None) -> None:
        """A nomination that no decision repeats is erased, or autoscalers would ignore the pod."""
        if node:
            self._nominations[pod.uid] = node
        else:
            self._nominations.pop(pod.uid, None)
        self._enqueue(pod.uid)

    def instead(self, uid: str, reason: str | None) -> None:
        """A reason to write instead of `Unschedulable`, so that no autoscaler heeds the pod."""
        if reason != self._instead.pop(uid, None) and uid in self._wanted:
            self._enqueue(uid)
        if reason:
            self._instead[uid] = reason

    def fail(self, pod: Pod, why: Refusal) -> None:
        """The write names the pod's version, so it cannot land on one that has been bound."""
        self.want(pod, (Reason(why),))
        self._failures[pod.uid] = why

    def drop(self, uid: str) -> None:
        """The pod has been placed, or has left."""
        self._forget_reasons(uid)
        self._nominations.pop(uid, None)

    def review(self, uid: str) -> None:
        """Write again if the pod does not say what it should; slowly, as another may disagree."""
        if uid not in self._view.waiting:
            self.drop(uid)
        elif uid not in self._due and uid not in self._pausing and (stale := self._stale(uid)):
            pause = self._writer.backoff.failed(pod_key(stale.pod), _NAME)
            self._pausing[uid] = asyncio.get_running_loop().call_later(pause, self._enqueue, uid)

    async def run(self) -> None:
        await asyncio.gather(*(self._work() for _ in range(WRITERS)))

    async def stop(self) -> None:
        """Finish the writes that have begun. The next leader will see to the others."""
        self._wanted.clear()
        await self._queue.join()

    async def write(self, seen: ObservedPod, reasons: Reasons, start: str = "") -> None:
        """The caller holds the pod's turn. It fails with 409 if the pod has moved on."""
        pod, message = seen.pod, condition_message(reasons, start)
        is_placed = reasons is self.delays.get(pod.uid)  # Nothing has failed, so it gets no event.
        condition = {
            "type": POD_SCHEDULED,
            "status": "False",
            "reason": self._instead.get(pod.uid) or condition_reason(reasons),
            "message": message,
        }
        if seen.condition is None or seen.condition.status != "False":
            condition["lastTransitionTime"] = timestamp()
        status: dict[str, object] = {"conditions": [condition]}
        if pod.nominated != (node := self._nomination(pod.uid)):
            status["nominatedNodeName"] = node
        if verdict := self._failures.get(pod.uid):
            status |= {"phase": "Failed", "reason": verdict.code, "message": verdict.message}
        only_if = {"resourceVersion": seen.version}
        stored = await self._writer.patch_pod_status(pod.namespace, pod.name, status, only_if)
        self._view.wrote(seen, stored)
        metrics.CONDITIONS.labels("written").inc()
        told = seen.condition.reason if seen.condition else None  # A new reason is no event.
        if not (is_placed or says(seen.condition, reasons, start, told)):
            self._events.failed_scheduling(pod, message)

    def _nomination(self, uid: str) -> str | None:
        return (self._placed_on if uid in self.delays else self._nominations).get(uid)

    def _forget_reasons(self, uid: str) -> None:
        self._failures.pop(uid, None)
        self.delays.pop(uid, None)
        if wanted := self._wanted.pop(uid, None):
            self._writer.backoff.forget(pod_key(wanted[0]), _NAME)
        if timer := self._pausing.pop(uid, None):
            timer.cancel()

    def _enqueue(self, uid: str) -> None:
        self._pausing.pop(uid, None)
        if uid not in self._due:
            self._due.add(uid)
            self._queue.put_nowait(uid)

    def _stale(self, uid: str) -> ObservedPod | None:
        seen, wanted = self._view.waiting.get(uid), self._wanted.get(uid)
        if not (seen and wanted) or seen.pod.terminating:
            return None
        settled = uid not in self._failures and seen.pod.nominated == self._nomination(uid)
        is_told = says(seen.condition, *wanted[1:], self._instead.get(uid))
        return None if settled and is_told else seen

    async def _work(self) -> None:
        while True:
            uid = await self._queue.get()
            if stale := self._stale(uid):
                async with self._writer.gate.take(pod_key(stale.pod), _NAME):
                    await self._update(uid)
            self._due.remove(uid)
            self.review(uid)
            self._queue.task_done()

    async def _update(self, uid: str) -> None:
        if (seen := self._stale(uid)) is None:
            return
        try:
            await self.write(seen, *self._wanted[uid][1:])
        except ApiError as error:
            if error.outdated:
                metrics.CONDITIONS.labels("outdated").inc()
            else:
                metrics.CONDITIONS.labels("failed").inc()
                log.warning("cannot write a condition: %s", error)


def condition_reason(reasons: Reasons) -> str:
    """Autoscalers add nodes for `Unschedulable`, so it is only for pods that nodes refused."""
    if any(reason.nodes or reason.refusal == NO_NODES for reason in reasons):
        return UNSCHEDULABLE
    return min(reason.refusal.code for reason in reasons)


def condition_message(reasons: Reasons, start: str = "") -> str:
    return clipped("; ".join(map(str, reasons)), _LONGEST_PROSE) + _ending(reasons, start)


def _ending(reasons: Reasons, start: str) -> str:
    return f"{_STARTS if start else ''}{start} {_codes(reasons)}"


def _codes(reasons: Reasons) -> str:
    return f"[{', '.join(sorted({reason.refusal.code for reason in reasons}))}]"


def says(
    condition: schema.Condition | None,
    reasons: Reasons,
    start: str = "",
    instead: str | None = None,
) -> bool:
    return (
        condition is not None
        and condition.status == "False"
        and condition.reason == (instead or condition_reason(reasons))
        and (condition.message or "").endswith(_ending(reasons, start))
        and (_STARTS in (condition.message or "")) == bool(start)
    )
