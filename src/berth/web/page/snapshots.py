"""Drawing live pictures on the loop that also decides, without holding it up or wearing it out.

Work is done in slices, one piece at a time, and all who see the same share one picture. After a
piece comes a rest in proportion to its cost, so open pages take a bounded share of the processor.
"""

import asyncio
import gzip
import hashlib
import time
from collections.abc import Callable, Hashable
from typing import Generic, NamedTuple, TypeVar

from msgspec import Raw
from msgspec.structs import replace

from berth.model.steps import Steps
from berth.picture.drawing import Drawing, JobKey, batches
from berth.picture.values import Picture
from berth.web.page.document import encode

T = TypeVar("T")
Viewer = TypeVar("Viewer", bound=Hashable)

SLICE = 0.003
FRESH_FOR = 0.5
PICTURE_REST = 15
"""Times its cost, for which a picture is served again rather than drawn anew."""
DOSSIER_REST = 4
_KEPT_FOR = 60.0


class Snapshot(NamedTuple):
    """A picture that was drawn for one viewer, and when it goes stale."""

    drawing: Drawing | None
    packed: bytes
    """JSON, in gzip."""
    tag: str
    stale_at: float


class SnapshotCache(Generic[Viewer]):
    """`begin` gives a drawing of what a viewer may see or, where there is no engine, a picture."""

    def __init__(self, begin: Callable[[Viewer], Drawing | Picture]) -> None:
        self._begin = begin
        self._prints: dict[Viewer, Snapshot] = {}
        self._drawing, self._advising = asyncio.Lock(), asyncio.Lock()
        self._advise_at = 0.0

    async def picture(self, viewer: Viewer) -> Snapshot:
        async with self._drawing:
            last = self._prints.get(viewer)
            if last is None or last.stale_at <= time.monotonic():
                self._prints[viewer] = await self._snapshot(viewer)
                stale_at = self._prints[viewer].stale_at
                kept_for = stale_at - time.monotonic() + _KEPT_FOR
                asyncio.get_running_loop().call_later(kept_for, self._forget, viewer, stale_at)
            return self._prints[viewer]

    async def job_details(self, viewer: Viewer, job: JobKey) -> bytes:
        if (drawing := (await self.picture(viewer)).drawing) is None:
            return encode(None)
        async with self._advising:
            await asyncio.sleep(max(self._advise_at - time.monotonic(), 0))
            job_details, cost = await _paced(drawing.job_details(job))
            self._advise_at = time.monotonic() + DOSSIER_REST * cost
        return encode(job_details)

    def _forget(self, viewer: Viewer, stale_at: float) -> None:
        if viewer in self._prints and self._prints[viewer].stale_at == stale_at:
            del self._prints[viewer]

    async def _snapshot(self, viewer: Viewer) -> Snapshot:
        (subject, text), cost = await _paced(self._drawn(viewer))
        packed, tag = await asyncio.to_thread(_packed, text)
        stale_at = time.monotonic() + max(FRESH_FOR, PICTURE_REST * cost)
        return Snapshot(subject if isinstance(subject, Drawing) else None, packed, tag, stale_at)

    def _drawn(self, viewer: Viewer) -> Steps[tuple[Drawing | Picture, bytes]]:
        subject = self._begin(viewer)
        return subject, (yield from _encoded(subject))


async def _paced(steps: Steps[T]) -> tuple[T, float]:
    """The result, and the seconds of this thread's own work that it took."""
    cost = 0.0
    while True:
        began, ends = time.thread_time(), time.monotonic() + SLICE
        try:
            while time.monotonic() < ends:
                next(steps)
        except StopIteration as done:
            return done.value, cost + time.thread_time() - began
        cost += time.thread_time() - began
        await asyncio.sleep(0)


def _encoded(subject: Drawing | Picture) -> Steps[bytes]:
    """The long lists are encoded, and so freed, a batch at a time."""
    picture = (yield from subject.draw()) if isinstance(subject, Drawing) else subject
    lists = {}
    for name in ("nodes", "pods", "jobs", "waiting"):
        rows, parts = getattr(picture, name), []
        rows.reverse()
        for batch in batches(rows.pop() for _ in range(len(rows))):
            parts.append(encode(batch)[1:-1])
            yield
        lists[name] = Raw(b"[%b]" % b",".join(parts))
    return encode(replace(picture, **lists))


def _packed(text: bytes) -> tuple[bytes, str]:
    return gzip.compress(text, 1, mtime=0), hashlib.sha256(text).hexdigest()[:32]
