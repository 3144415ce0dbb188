"""Noting a gang's reservation on its oldest member, so that its holds survive a restart."""

import asyncio
from http import HTTPStatus

from msgspec.structs import replace

from berth.engine.api import GangChanged
from berth.formats.gangs.conventions import RESERVATION, write_reservation
from berth.kube.api import ApiError
from berth.kube.bind.stage import Placement, Stage
from berth.kube.watch.view import ClusterView
from berth.kube.write.work_queue import WorkQueue
from berth.kube.write.writer import Writer, pod_key
from berth.model.gangs import GangKey, ReservationNote
from berth.model.pod import Pod
from berth.operations.waiting import until_set

SPACING = 1.0
"""Seconds between two notes of one gang. Each member that arrives changes it."""
MOST_NOTED = 500
"""Annotations have a size limit. Room for the others is found anew."""
_POD_IS_GONE = (HTTPStatus.NOT_FOUND, HTTPStatus.UNPROCESSABLE_ENTITY)


class ReservationWriter(Stage):
    """Keeps each gang's note up to date. As a stage, it has the first written before a Binding."""

    def __init__(self, writer: Writer, view: ClusterView) -> None:
        self._writer, self._view = writer, view
        self._wanted: dict[GangKey, tuple[Pod, ReservationNote]] = {}
        self._first_notes: dict[GangKey, asyncio.Event] = {}
        self.work_queue: WorkQueue[GangKey] = WorkQueue("reservation", self._attempt, SPACING)

    def changed(self, status: GangChanged) -> None:
        key, oldest, reservation = status.gang.key, status.oldest, status.reservation
        if oldest and oldest.membership and reservation:
            reservation = replace(reservation, places=reservation.places[:MOST_NOTED])
            if reservation != oldest.membership.noted:
                self._wanted[key] = oldest, reservation
                if not status.bound:
                    self._first_notes.setdefault(key, asyncio.Event())
                self.work_queue.add(key)
                return
        self._wanted.pop(key, None)

    def concerns(self, placement: Placement) -> bool:
        return placement.pod.membership is not None

    async def run(self, placement: Placement) -> None:
        """Wait for the gang's first note; not for long, as a note is only a hint."""
        pod = placement.pod
        assert pod.membership is not None
        if first := self._first_notes.get((pod.namespace, pod.membership.gang)):
            await until_set(first, self._writer.client.write_timeout)

    async def _attempt(self, key: GangKey) -> bool:
        try:
            if wanted := self._wanted.get(key):
                await self._write(*wanted)
                if self._wanted.get(key) is wanted:
                    del self._wanted[key]
            return wanted is not None
        finally:
            if first := self._first_notes.pop(key, None):
                first.set()

    async def _write(self, pod: Pod, reservation: ReservationNote) -> None:
        note = {RESERVATION: write_reservation(reservation)}
        metadata = {"uid": pod.uid, "annotations": note}
        async with self._writer.gate.take(pod_key(pod), "reservation"):
            before = self._view.waiting.get(pod.uid)
            try:
                stored = await self._writer.patch_pod(pod.namespace, pod.name, metadata)
            except ApiError as error:
                if error.status in _POD_IS_GONE:
                    return
                raise
            self._view.wrote(before, stored)
