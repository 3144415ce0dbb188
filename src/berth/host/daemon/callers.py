"""Who is asking, by the kernel's word; what they may do; and which other daemons there are."""

import array
import grp
import os
import re
import socket
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from berth.host.jobs.selection import JobRange, Selection
from berth.host.jobs.values import HostError, Identity, JobHeader, JobRef
from berth.host.scheduling.scheduler import Scheduler
from berth.machine.sockets import peer
from berth.machine.users import user_name
from berth.model.queues import User

_SO_PEERGROUPS = 59
_MOST_OPTION_BYTES = 1024
_ADVERTISED = re.compile(rb"@berth-daemon-([0-9]+)-([0-9]+)$", re.MULTILINE)

_MOST_ID = 2**63 - 1


def identify(connection: socket.socket) -> Identity:
    _, uid, gid = peer(connection)
    name = user_name(uid)
    try:
        packed = connection.getsockopt(socket.SOL_SOCKET, _SO_PEERGROUPS, _MOST_OPTION_BYTES)
        groups = array.array("I", packed).tolist()
    except OSError:  # It has more groups than Python can ask for.
        groups = os.getgrouplist(name, gid)
    names = []
    for group in dict.fromkeys((gid, *groups)):
        with suppress(KeyError):
            names.append(grp.getgrgid(group).gr_name)
    return Identity(uid, gid, tuple(groups), name, tuple(names))


def advertise() -> socket.socket:
    """A name that other daemons can see, and that goes with this process. It accepts nothing."""
    marker = socket.socket(socket.AF_UNIX)
    with suppress(OSError):
        marker.bind(f"\0berth-daemon-{os.geteuid()}-{os.getpid()}")
    return marker


def other_daemon_warnings() -> tuple[str, ...]:
    try:
        found = _ADVERTISED.findall(Path("/proc/net/unix").read_bytes())
    except OSError:
        return ()
    others = [f"{user_name(int(uid))}, pid {int(p)}" for uid, p in found if int(p) != os.getpid()]
    if not others:
        return ()
    return (
        f"another Berth daemon runs here ({'; '.join(others)}), and may give out the same cores"
        " and cards; `sudo berth daemon install` sets up one for everyone",
    )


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

    def resolve(self, ref: JobRef) -> JobRef:
        """A task's `SLURM_JOB_ID` stands for it."""
        may_be = ref.task is None and 0 <= ref.job <= _MOST_ID
        return (may_be and self._scheduler.store.task_numbered(ref.job)) or ref

    def resolved(self, selection: Selection) -> Selection:
        ranges = (
            JobRange(self.resolve(it.first)) if it.last is None else it for it in selection.ranges
        )
        return replace(selection, ranges=tuple(ranges))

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
