"""Process trees, read from /proc. Every supervisor loads this, so it imports little."""

import os
import resource
import signal
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from berth.machine import pidfds
from berth.machine.caller import LIMITS
from berth.machine.files import read_text

_PARENT, _TICKS, _RESIDENT_PAGES = 1, slice(11, 15), 21
"""Fields of /proc/PID/stat, counted from the one after the name."""
_PR_SET_CHILD_SUBREAPER = 36


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def _read(pid: int, name: str) -> bytes:
    """Empty if the process has gone, or may not be looked at."""
    try:
        return Path(f"/proc/{pid}/{name}").read_bytes()
    except OSError:
        return b""


def _fields(pid: int) -> list[bytes]:
    return _read(pid, "stat").rpartition(b")")[2].split()


def _stat(pid: int, field: int) -> int:
    fields = _fields(pid)
    return int(fields[field]) if fields else 0


def _numbers(folder: str) -> list[int]:
    try:
        return [int(entry.name) for entry in Path(folder).iterdir() if entry.name.isdecimal()]
    except OSError:
        return []


def threads(pid: int) -> list[int]:
    return _numbers(f"/proc/{pid}/task")


def ancestors(pid: int) -> Iterator[int]:
    while pid := _stat(pid, _PARENT):
        yield pid


def descendants(root: int) -> list[int]:
    """Parents come before their children."""
    children = _listed_children if Path("/proc/thread-self/children").exists() else _scan()
    found = children(root)
    for pid in found:
        found += children(pid)
    return found


def _listed_children(pid: int) -> list[int]:
    lists = (_read(pid, f"task/{thread}/children") for thread in threads(pid))
    return [int(child) for each in lists for child in each.split()]


def _scan() -> Callable[[int], list[int]]:
    """For kernels that were built without lists of children."""
    children: dict[int, list[int]] = {}
    for pid in _numbers("/proc"):
        children.setdefault(_stat(pid, _PARENT), []).append(pid)
    return lambda pid: children.pop(pid, [])


def adopt_orphans() -> None:
    """From now on, a descendant whose parent ends becomes this process's child."""
    import ctypes

    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def signal_if(pid: int, number: int, is_meant: Callable[[int], bool]) -> bool:
    """The process is held by a descriptor before it is judged, so a reused PID is never hit."""
    with suppress(ProcessLookupError, PermissionError), pidfds.opened(pid) as handle:
        if is_meant(pid):
            pidfds.send_signal(handle, number)
            return True
    return False


def signal_descendants(number: int) -> None:
    own = os.getpid()
    for pid in descendants(own):
        signal_if(pid, number, lambda pid: own in ancestors(pid))


def kill_marked(variable: bytes) -> int:
    """Kill the processes that started with `NAME=value` in their environment; returns how many."""

    def is_marked(pid: int) -> bool:
        return variable in _read(pid, "environ").split(b"\0")

    marked = filter(is_marked, _numbers("/proc"))
    return sum(signal_if(pid, signal.SIGKILL, is_marked) for pid in marked)


def uses_more_than(pids: Collection[int], limit: int) -> bool:
    """Resident sizes count shared pages many times, and mapped files that could be dropped.

    They are cheap, though, so the exact figures are read only once their sum is too high.
    """
    if sum(_stat(pid, _RESIDENT_PAGES) for pid in pids) * os.sysconf("SC_PAGE_SIZE") <= limit:
        return False
    return kept_memory(pids) > limit


def kept_memory(pids: Collection[int]) -> int:
    """Anonymous and shared memory, with each page counted once."""
    lines = [line.split() for pid in pids for line in _read(pid, "smaps_rollup").splitlines()]
    kept = (b"Pss_Anon:", b"Pss_Shmem:", b"SwapPss:")
    return sum(int(line[1]) for line in lines if line[0] in kept) * 1024


def cpu_seconds(pids: Collection[int]) -> float:
    """With that of the children that they have reaped."""
    ticks = sum(int(each) for pid in pids for each in _fields(pid)[_TICKS])
    return ticks / os.sysconf("SC_CLK_TCK")


def oom_kills() -> int:
    """How many processes the kernel has killed for memory, on the whole machine."""
    return int(read_text(Path("/proc/vmstat")).partition("\noom_kill ")[2].partition("\n")[0] or 0)


def confine(pids: Collection[int], cpus: set[int]) -> None:
    """Pull back every thread that has widened its own affinity."""
    for thread in (thread for pid in pids for thread in threads(pid)):
        with suppress(OSError):
            if not (own := os.sched_getaffinity(thread)) <= cpus:
                os.sched_setaffinity(thread, own & cpus or cpus)


def set_soft_limits(limits: Mapping[int, int]) -> None:
    """As far as the hard limits allow, which stay as they are."""
    for number in LIMITS & limits.keys():
        soft, hard = limits[number], resource.getrlimit(number)[1]
        fits = hard == resource.RLIM_INFINITY or 0 <= soft <= hard
        resource.setrlimit(number, (soft if fits else hard, hard))


@contextmanager
def opening_as(uid: int, gid: int) -> Iterator[None]:
    """Like `acting_as`, but in this thread alone, and without the user's other groups."""
    import ctypes

    libc = ctypes.CDLL(None)
    own_gid, own_uid = libc.setfsgid(gid), libc.setfsuid(uid)
    try:
        yield
    finally:
        libc.setfsuid(own_uid)
        libc.setfsgid(own_gid)


@contextmanager
def acting_as(uid: int, gid: int, groups: Collection[int]) -> Iterator[None]:
    """Root, in all its threads, takes another user's rights. For anyone else it does nothing."""
    if os.geteuid() != 0 or uid == 0:
        yield
        return
    own_gid, own_groups = os.getegid(), os.getgroups()
    try:
        os.setgroups(list(groups))
        os.setegid(gid)
        os.seteuid(uid)
        yield
    finally:
        os.seteuid(0)
        os.setegid(own_gid)
        os.setgroups(own_groups)
