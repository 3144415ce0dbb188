"""Mounts a gang's volumes before its members are offered, since none can give its room back alone.

Claims are asked for by as many members as the gang needs to start, together, or by none. Members
that held attachments without being enough to start could each wait for the other's for ever.
"""

import asyncio
from collections.abc import Callable, Sequence
from typing import NamedTuple

from berth.host.backlog import Job
from berth.host.jobs import Ref, new_token
from berth.host.store import Store
from berth.host.volumes.manager import VolumeManager


class _Request(NamedTuple):
    waiter: asyncio.Task[None] | None
    together: bool


class GangMounts:
    def __init__(
        self,
        store: Store,
        volumes: VolumeManager,
        tasks: asyncio.TaskGroup,
        show: Callable[[Ref], object],
        hide: Callable[[Ref], object],
        refuse: Callable[[Ref, str], object],
    ) -> None:
        """`refuse` is told of a member that the gang needs, and whose claim cannot be mounted."""
        self._store, self._volumes, self._tasks = store, volumes, tasks
        self._show, self._hide, self._refuse = show, hide, refuse
        self._requests: dict[Ref, _Request] = {}

    def __contains__(self, ref: Ref) -> bool:
        return ref in self._requests

    def update(self, gang: Sequence[Job], minimum: int) -> None:
        """After any change to the tasks of a gang's jobs."""
        waiting = {
            Ref(job.header.id, index): job
            for job in gang
            for index in job.offered
            if index not in job.active
        }
        missing = minimum - sum(len(job.active) for job in gang)
        needed = missing if any(job.claims for job in gang) else 0
        if needed > sum(self._requests[ref].together for ref in waiting if ref in self):
            for ref in filter(self.__contains__, waiting):
                self.forget(ref)
                self._hide(ref)
                self._volumes.release(ref)
            if len(waiting) < needed:
                return
            group = new_token()
            for ref in sorted(waiting, key=lambda ref: waiting[ref].claims)[:needed]:
                self._request(waiting[ref], ref, group)
        for ref, job in waiting.items():
            if ref not in self:
                self._request(job, ref, "")

    def forget(self, ref: Ref) -> None:
        """The task has been withdrawn, or its run has ended."""
        if (request := self._requests.pop(ref, None)) and request.waiter:
            request.waiter.cancel()

    def _request(self, job: Job, ref: Ref, group: str) -> None:
        async def show_once_mounted() -> None:
            await self._volumes.mounted(ref)
            if group and (why := self._volumes.refusal(ref)):
                self._refuse(ref, why)
            else:
                self._show(ref)

        program = self._store.program(ref.job)
        waits = self._volumes.mount_ahead(ref, job.header.owner, program, group)
        waiter = self._tasks.create_task(show_once_mounted()) if waits else None
        self._requests[ref] = _Request(waiter, bool(group))
        if not waits:
            self._show(ref)
