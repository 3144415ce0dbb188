"""What a run really uses of CPU and memory. It needs no cgroup, but is more exact with one."""

import os
import resource
import time

from berth.host.jobs.values import Used
from berth.host.supervisor.messages import SUPERVISORS_USE
from berth.machine import cgroups, processes

_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 8.0


class Meter:
    """Adds up the processes that have ended, and samples those that run.

    A cgroup's own peak is no measure: it counts the page cache, which grows to any limit.
    """

    def __init__(self, group: cgroups.Group, limit: int, record: int) -> None:
        self._group, self._limit, self._record = group, limit, record
        self._reaped_seconds = self._sampled_seconds = 0.0
        self._peak = self._largest_process = 0
        self._due, self._pause = 0.0, _FIRST_PAUSE

    def count(self, ended: resource.struct_rusage) -> None:
        """A process that was reaped, with all that it had reaped itself."""
        self._reaped_seconds += ended.ru_utime + ended.ru_stime
        self._largest_process = max(self._largest_process, ended.ru_maxrss << 10)

    def sample(self) -> None:
        """Processes are dear to read, so that is done ever less often."""
        self._peak = max(self._peak, self._group.kept_memory())
        if (now := time.monotonic()) < self._due:
            return
        self._due, self._pause = now + self._pause, min(2 * self._pause, _LONGEST_PAUSE)
        pids = processes.descendants(os.getpid())
        self._sampled_seconds = self._reaped_seconds + processes.cpu_seconds(pids)
        if not self._group.holds_memory:
            self._peak = max(self._peak, processes.kept_memory(pids))
        self._write()

    def finish(self, *, hit_limit: bool) -> int | None:
        """Returns the peak of memory, if it is known."""
        # Until its exec, a command was as large as this process, so only more tells of a spike.
        if self._largest_process > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10:
            self._peak = max(self._peak, self._largest_process)
        self._peak = self._limit if hit_limit else self._peak or self._group.peak_memory()
        self._write()
        return min(self._peak, self._limit) or None

    def _write(self) -> None:
        seconds = round(max(self._reaped_seconds, self._sampled_seconds), 3)
        SUPERVISORS_USE.write(self._record, Used(seconds, min(self._peak, self._limit) or None))
