"""Kubernetes events. They have writers of their own, and are dropped before they delay a bind."""

import asyncio
import logging
import time

from berth.formats.kubernetes import schema
from berth.formats.kubernetes.schema import DEFAULT_NAMESPACE
from berth.kube import metrics
from berth.kube.api import EVENTS, PROTOBUF, ApiError, protobuf
from berth.kube.write.writer import Writer
from berth.model.pod import Pod
from berth.model.refusal import Refusal
from berth.model.words import clipped

log = logging.getLogger(__name__)

WRITERS = 48
"""More than there are for binds, so that events keep pace with them."""
LONGEST_QUEUE = 10_000
_LONGEST_NOTE = 1024
_LONGEST_PREFIX = 200


class EventRecorder:
    """Queues Kubernetes events, and writes each once."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._queue: asyncio.Queue[tuple[str, bytes]] = asyncio.Queue(LONGEST_QUEUE)

    def scheduled(self, pod: Pod, node: str) -> None:
        note = f"Successfully assigned {pod.full_name} to {node}"
        self._record(pod, "Normal", "Scheduled", "Binding", note)

    def failed_scheduling(self, pod: Pod, note: str) -> None:
        self._record(pod, "Warning", "FailedScheduling", "Scheduling", note)

    def evicted(self, pod: Pod, why: Refusal) -> None:
        self._record(pod, "Normal", why.code, "Preempting", why.message)

    def noticed(self, pod: Pod, note: str) -> None:
        self._record(pod, "Warning", "EvictionNotice", "Preempting", note)

    def ignored(self, pod: Pod, warning: str) -> None:
        self._record(pod, "Warning", "SettingIgnored", "Scheduling", warning)

    def about_node(self, node: schema.Metadata, reason: str, action: str, note: str) -> None:
        regarding = {"kind": "Node", "name": node.name or "", "uid": node.uid or ""}
        self._put(regarding, "berth", "Warning", reason, action, note)

    async def run(self) -> None:
        await asyncio.gather(*(self._work() for _ in range(WRITERS)))

    async def flush(self) -> None:
        await self._queue.join()

    def _record(self, pod: Pod, severity: str, reason: str, action: str, note: str) -> None:
        regarding = {"kind": "Pod", "name": pod.name, "namespace": pod.namespace, "uid": pod.uid}
        self._put(regarding, pod.scheduler, severity, reason, action, note)

    def _put(
        self, regarding: dict[str, str], by: str, severity: str, reason: str, action: str, note: str
    ) -> None:
        if self._queue.full():
            metrics.EVENTS.labels("dropped").inc()
            return
        instance = self._writer.lease.identity
        self._queue.put_nowait(event_about(regarding, by, instance, severity, reason, action, note))

    async def _work(self) -> None:
        while True:
            path, event = await self._queue.get()
            try:
                await self._writer.write("POST", path, event, PROTOBUF)
                metrics.EVENTS.labels("written").inc()
            except ApiError as error:
                metrics.EVENTS.labels("failed").inc()
                log.warning("cannot write an event: %s", error)
            self._queue.task_done()


def event_about(
    regarding: dict[str, str],
    by: str,
    instance: str,
    severity: str,
    reason: str,
    action: str,
    note: str,
) -> tuple[str, bytes]:
    """Its path, and its body in protocol buffers."""
    seconds, nanos = divmod(now := time.time_ns(), 10**9)
    return EVENTS.path(regarding.get("namespace", DEFAULT_NAMESPACE)), protobuf.new_object(
        EVENTS.kind,
        metadata={"name": f"{regarding['name'][:_LONGEST_PREFIX].rstrip('.-')}.{now:x}"},
        eventTime={"seconds": seconds, "nanos": nanos},
        type=severity,
        reason=reason,
        action=action,
        note=clipped(note, _LONGEST_NOTE),
        regarding={"apiVersion": "v1", **regarding},
        reportingController=by,
        reportingInstance=instance[-128:],
    )
