"""Who may see a job, change it, or run the machine."""

import os

from berth.host.jobs.values import HostError, Identity, JobHeader, JobRef
from berth.host.scheduling.scheduler import Scheduler
from berth.model.queues import User

_MOST_ID = 2**63 - 1


class AccessControl:
    """Checks one caller's rights. It raises `HostError` for what is missing or forbidden."""

    def __init__(self, scheduler: Scheduler, caller: Identity) -> None:
        self.caller, self._scheduler = caller, scheduler

    @property
    def is_admin(self) -> bool:
        caller, queues = self.caller, self._scheduler.queues
        if caller.uid in (0, os.geteuid()):
            return True
        return bool(queues and queues.root.admin_acl.admits(User(caller.name, caller.group_names)))

    def require_admin(self, action: str) -> None:
        if not self.is_admin:
            raise HostError(f"only an administrator can {action}")

    def may_manage(self, job: JobHeader) -> bool:
        return job.owner.uid == self.caller.uid or self.is_admin

    def any_job(self, ref: JobRef) -> JobHeader:
        store = self._scheduler.store
        in_range = all(0 <= (number or 0) <= _MOST_ID for number in ref)
        job = store.header(ref.job) if in_range else None
        if job is None or (ref.task is not None and not store.tasks(ref)):
            raise HostError(f"there is no job {ref}")
        return job

    def own_job(self, ref: JobRef) -> JobHeader:
        if not self.may_manage(job := self.any_job(ref)):
            raise HostError(f"job {ref} is {job.owner.name}'s, and you are no administrator")
        return job

    def own_task(self, ref: JobRef) -> JobHeader:
        job = self.own_job(ref)
        if ref.task is None and (first := self._scheduler.store.tasks(ref)[0].ref) != ref:
            raise HostError(f"job {ref} is an array; name one of its tasks, such as {first}")
        return job
