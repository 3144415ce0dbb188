"""Noting a gang's reservation on its oldest member, so that its holds survive a restart."""

import asyncio
from http import HTTPStatus

from msgspec.structs import replace

from berth.engine.messages import GangChanged
from berth.formats.gangs.reservations import RESERVATION, write_reservation
from berth.kube.api import ApiError
from berth.kube.scheduler.errands import Errands
from berth.kube.scheduler.placer import Placement
from berth.kube.scheduler.view import View
from berth.kube.scheduler.writer import Writer, pod_key
from berth.kube.waiting import until_set
from berth.model.gangs import GangKey, ReservationNote
from berth.model.pod import Pod

SPACING = 1.0
"""Seconds between two notes of one gang. Each member that arrives changes it."""
MOST_SEATS = 500
"""Annotations have a size limit. Room for the others is found anew."""
_POD_IS_GONE = (HTTPStatus.NOT_FOUND, HTTPStatus.UNPROCESSABLE_ENTITY)


class Reservations:
    def __init__(self, writer: Writer, view: View) -> None:
        self._writer, self._view = writer, view
        self._wanted: dict[GangKey, tuple[Pod, ReservationNote]] = {}
        self._first_notes: dict[GangKey, asyncio.Event] = {}
        self.errands: Errands[GangKey] = Errands("reservation", self._attempt, SPACING)

    def changed(self, status: GangChanged) -> None:
        key, carrier, reservation = status.gang.key, status.oldest, status.reservation
        if carrier and carrier.membership and reservation:
            reservation = replace(reservation, seats=reservation.seats[:MOST_SEATS])
            if reservation != carrier.membership.noted:
                self._wanted[key] = carrier, reservation
                if not status.bound:
                    self._first_notes.setdefault(key, asyncio.Event())
                self.errands.add(key)
                return
        self._wanted.pop(key, None)

    def concerns(self, placement: Placement) -> bool:
        return placement.pod.membership is not None

    async def prepare(self, placement: Placement) -> None:
        """Wait for the gang's first note; not for long, as a note is only a hint."""
        pod = placement.pod
        assert pod.membership is not None
        if first := self._first_notes.get((pod.namespace, pod.membership.gang)):
            await until_set(first, self._writer.client.write_timeout)

    async def undo(self, placement: Placement) -> None:
        """Nobody reads the note of a gang that has not started."""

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
        async with self._writer.turns.take(pod_key(pod), "reservation"):
            before = self._view.waiting.get(pod.uid)
            try:
                stored = await self._writer.patch_pod(pod.namespace, pod.name, metadata)
            except ApiError as error:
                if error.status in _POD_IS_GONE:
                    return
                raise
            after = self._view.read(stored)
            if before and after:
                self._view.wrote(before, after)
