"""Whether a job's host paths answer. One on a dead file server would hang the job in its room."""

import asyncio
import os
import subprocess
import time
from typing import NamedTuple

from berth.host.jobs import Identity
from berth.host.waiting import readable
from berth.machine import pidfds


class Probe(NamedTuple):
    since: float
    answered: asyncio.Event
    """Also with an error, which the job then meets and reports itself."""


class PathProbes:
    """Each probe is a process, since a thread that hangs could keep the daemon from exiting."""

    def __init__(self, tasks: asyncio.TaskGroup) -> None:
        self._tasks = tasks
        self._running: dict[tuple[int, bytes], Probe] = {}

    def probe(self, owner: Identity, path: bytes) -> Probe:
        if (key := (owner.uid, path)) not in self._running:
            self._running[key] = Probe(time.monotonic(), asyncio.Event())
            self._tasks.create_task(self._ask(owner, path))
        return self._running[key]

    async def _ask(self, owner: Identity, path: bytes) -> None:
        is_own = owner.uid == os.geteuid()
        try:
            child = subprocess.Popen(
                [b"stat", b"-f", b"--", path],  # Unlike a file's status, this is never cached.
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                user=None if is_own else owner.uid,
                group=None if is_own else owner.gid,
                extra_groups=None if is_own else owner.groups,
            )
            await _exit_of(child)
        except (OSError, ValueError):
            pass  # Without a probe, the job tries the path itself.
        finally:
            self._running.pop((owner.uid, path)).answered.set()


async def _exit_of(child: subprocess.Popen[bytes]) -> None:
    try:
        with pidfds.opened(child.pid) as handle:
            await readable(handle)
    finally:
        child.kill()  # It first reaps one that has ended.
