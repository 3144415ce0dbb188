"""Mounts a gang's volumes before its members are offered, since none can give its room back alone.

Claims are asked for by as many members as the gang needs to start, together, or by none. Members
that held attachments without being enough to start could each wait for the other's for ever.
A driver tells its limit only once it is asked for a mount, so a refusal leads to a new choice.
"""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from berth.host.jobs.values import JobRef, new_token
from berth.host.scheduling.gang_choice import MemberRequest, choose, fit
from berth.host.scheduling.job_table import Job, JobTable
from berth.host.scheduling.workstation import Workstation
from berth.host.storage.store import JobStore
from berth.host.volumes.manager import VolumeManager, claims_of


class _Request(NamedTuple):
    waiter: asyncio.Task[None] | None
    together: bool


class GangMounts:
    """Chooses which members mount their claims, and offers each once it has them."""

    def __init__(
        self,
        machine: Workstation,
        job_table: JobTable,
        store: JobStore,
        volumes: VolumeManager,
        tasks: asyncio.TaskGroup,
        put_pod: Callable[[JobRef], object],
        remove_pod: Callable[[str], object],
        refuse: Callable[[JobRef, str], object],
    ) -> None:
        """`refuse` is told of a member whose claim cannot be mounted, if no others can start."""
        self._machine, self._job_table = machine, job_table
        self._store, self._volumes, self._tasks = store, volumes, tasks
        self._put_pod, self._remove_pod, self._refuse = put_pod, remove_pod, refuse
        self._requests: dict[JobRef, _Request] = {}

    def __contains__(self, ref: JobRef) -> bool:
        return ref in self._requests

    def update(self, gang: Sequence[Job], minimum: int) -> None:
        """After any change to the tasks of a gang's jobs."""
        waiting, needed = _waiting(gang), _needed(gang, minimum)
        if needed > len(self._together(waiting)):
            self._withdraw(waiting)
            if len(waiting) < needed:
                return
            chosen = self._choose(waiting, needed)
            if chosen is None and _may_change(gang):
                return
            # If none will do, any are asked for, so that their driver says why not.
            chosen = chosen or self._choose(waiting, needed, by_claims=False)
            group = new_token()
            for ref in chosen or list(waiting)[:needed]:
                self._request(waiting[ref], ref, group)
        for ref, job in waiting.items():
            if ref not in self:
                self._request(job, ref, "")

    def forget(self, ref: JobRef) -> None:
        """The task has been withdrawn, or its run has ended."""
        if (request := self._requests.pop(ref, None)) and request.waiter:
            request.waiter.cancel()

    def _request(self, job: Job, ref: JobRef, group: str) -> None:
        async def offer_once_mounted() -> None:
            await self._volumes.mounted(ref)
            if group and (why := self._volumes.refusal(ref)):
                self._choose_again(job, ref, why)
            else:
                self._put_pod(ref)

        program = self._store.program(ref.job)
        waits = self._volumes.mount_ahead(ref, job.header.owner, program, group)
        waiter = self._tasks.create_task(offer_once_mounted()) if waits else None
        self._requests[ref] = _Request(waiter, bool(group))
        if not waits:
            self._put_pod(ref)

    def _together(self, refs: Iterable[JobRef]) -> list[JobRef]:
        return [ref for ref in refs if ref in self and self._requests[ref].together]

    def _withdraw(self, refs: Iterable[JobRef]) -> None:
        for ref in filter(self.__contains__, refs):
            self.forget(ref)
            self._remove_pod(str(ref))
            self._volumes.release(ref)

    def _choose_again(self, job: Job, ref: JobRef, why: str) -> None:
        gang, minimum = self._job_table.gang_of(job), self._job_table.minimum(job)
        waiting = _waiting(gang)
        if fit(*self._needs([waiting[each] for each in self._together(waiting)])):
            job.unmountable = True  # No limit explains it, so the fault is its claim's.
        if _may_change(gang) or self._choose(waiting, _needed(gang, minimum)):
            self._withdraw(waiting)
            self.update(gang, minimum)
        else:
            self._refuse(ref, why)

    def _choose(
        self, waiting: dict[JobRef, Job], count: int, *, by_claims: bool = True
    ) -> list[JobRef] | None:
        refs = [ref for ref, job in waiting.items() if not (by_claims and job.unmountable)]
        members, limits = self._needs([waiting[ref] for ref in refs])
        places = choose(members, count, limits if by_claims else self._capacity())
        return None if places is None else [refs[place] for place in places]

    def _capacity(self) -> dict[str, int]:
        """Members that held the attachments and could never fit would keep out those that can."""
        machine = self._machine
        return {"cpus": machine.threads, "memory": machine.memory, "gpus": len(machine.gpus)}

    def _needs(self, members: Sequence[Job]) -> tuple[list[MemberRequest], dict[str, int]]:
        """With the limits that are known so far."""
        limits, by_job = self._capacity(), {}
        for job in dict.fromkeys(members):
            header, resources = job.header, job.header.spec.resources
            own = [("cpus", self._machine.whole(resources.cpus)), ("memory", resources.memory)]
            own.append(("gpus", 0 if resources.gpu_memory else resources.gpus))
            shared = set()
            claims = claims_of(self._store.program(header.id))
            for claim, driver, limit in self._volumes.attachments(header.owner, claims):
                limits |= {driver: limit} if limit else {}
                if claim.ephemeral:
                    own.append((driver, 1))
                    continue
                shared.add((driver, claim.name))
                if claim.exclusive:
                    own.append((lock := f"claim {claim.name}", 1))
                    limits[lock] = 1
            by_job[job] = MemberRequest(frozenset(shared), tuple(sorted(own)))
        return [by_job[job] for job in members], limits


def _waiting(gang: Sequence[Job]) -> dict[JobRef, Job]:
    return {
        JobRef(job.header.id, index): job
        for job in gang
        for index in job.offered
        if index not in job.active
    }


def _needed(gang: Sequence[Job], minimum: int) -> int:
    """How many more members must have their claims at once."""
    missing = minimum - sum(len(job.active) for job in gang)
    return missing if any(job.has_claims for job in gang) else 0


def _may_change(gang: Sequence[Job]) -> bool:
    """A member's end or retry may yet give it a set that can start."""
    return any(job.active or job.backing_off for job in gang)
