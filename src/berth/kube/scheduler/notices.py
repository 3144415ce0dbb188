"""Tells a pod when it will be evicted, in an annotation that the downward API passes on."""

from datetime import UTC, datetime
from http import HTTPStatus

from berth.engine.api import Notice
from berth.formats.kubernetes.pods.disruption import EVICT_AT
from berth.kube.api import ApiError
from berth.kube.write.events import EventRecorder
from berth.kube.write.work_queue import WorkQueue
from berth.kube.write.writer import Writer

_GONE = HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT, HTTPStatus.UNPROCESSABLE_ENTITY
"""The last two are for a namesake."""


class NoticeWriter:
    """Carries out `Notice` decisions. The eviction does not wait for one that fails."""

    def __init__(self, writer: Writer, events: EventRecorder) -> None:
        self._writer, self._events = writer, events
        self._wanted: dict[str, Notice] = {}
        self.work_queue: WorkQueue[str] = WorkQueue("notice", self._attempt)

    def give(self, notice: Notice) -> None:
        self._wanted[notice.pod.uid] = notice
        self.work_queue.add(notice.pod.uid)
        when = _when(notice)
        note = f"will be evicted by {when}: {notice.why.message}" if when else "may stay after all"
        self._events.noticed(notice.pod, note)

    async def _attempt(self, uid: str) -> bool:
        if (notice := self._wanted.get(uid)) is None:
            return False
        metadata = {"uid": uid, "annotations": {EVICT_AT: _when(notice)}}
        try:
            await self._writer.patch_pod(notice.pod.namespace, notice.pod.name, metadata)
        except ApiError as error:
            if error.status not in _GONE:
                raise
        if self._wanted[uid] is notice:
            del self._wanted[uid]
        return True


def _when(notice: Notice) -> str | None:
    if notice.evict_at is None:
        return None
    return f"{datetime.fromtimestamp(notice.evict_at, UTC):%Y-%m-%dT%H:%M:%SZ}"
