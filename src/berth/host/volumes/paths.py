"""Whether a job's paths answer. One on a dead file server would hang the job in its room."""

import asyncio
import math
import os
import subprocess
import time
from dataclasses import dataclass

from berth.host.jobs.values import Identity
from berth.machine import pidfds
from berth.operations.waiting import readable

_FRESH_SECONDS = 1.0
"""For which an answer serves other tasks too, since a probe costs more than a trivial job."""


@dataclass(slots=True)
class Probe:
    """One test of whether a path answers."""

    since: float
    answered: asyncio.Event
    """Also with an error, which the job then meets and reports itself."""
    seconds: float = math.inf
    """That the answer took."""


class PathProbes:
    """Runs probes, each in a process: a thread that hangs could keep the daemon from exiting."""

    def __init__(self, tasks: asyncio.TaskGroup) -> None:
        self._tasks = tasks
        self._recent: dict[tuple[int, bytes], Probe] = {}

    def probe(self, owner: Identity, path: bytes) -> Probe:
        if (key := (owner.uid, path)) not in self._recent:
            self._recent[key] = Probe(time.monotonic(), asyncio.Event())
            self._tasks.create_task(self._ask(owner, path))
        return self._recent[key]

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
            probe = self._recent[key := (owner.uid, path)]
            probe.seconds = time.monotonic() - probe.since
            probe.answered.set()
            asyncio.get_running_loop().call_later(_FRESH_SECONDS, self._recent.pop, key)


async def _exit_of(child: subprocess.Popen[bytes]) -> None:
    try:
        with pidfds.opened(child.pid) as handle:
            await readable(handle)
    finally:
        child.kill()  # It first reaps one that has ended.
