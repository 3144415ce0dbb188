"""Control groups for jobs, version 1 or 2, wherever this process is allowed to make them.

A job's groups are new leaves. Under systemd they go in a scope that is delegated to Berth. Without
it they go below this process's own in version 1, and in version 2 below the nearest ancestor that
already hands its children the controllers.
"""

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from berth.machine import device_filter
from berth.machine.files import read_text
from berth.machine.mounts import read_table

_CONTROLLERS = ("cpuset", "memory", "devices")
_SUPERVISORS = "supervisors"


class Parents(NamedTuple):
    """Where cgroups can be made, for each controller that is usable."""

    version: int = 0
    cpuset: Path | None = None
    memory: Path | None = None

    devices: Path | None = None

    def leaves(self, name: str, *, with_devices: bool) -> tuple[str, ...]:
        parents = self.cpuset, self.memory, self.devices if with_devices else None
        return tuple({f"{each}/{name}": None for each in parents if each})


def find_parents(proc: Path = Path("/proc/self"), *, is_managed: bool = False) -> Parents:
    """If the tree `is_managed`, by systemd, no ancestor is Berth's to use."""
    own = dict(_own_groups(proc))
    legacy = {name: own[name] for name in _CONTROLLERS if name in own and _is_usable(own[name])}
    if legacy:
        return Parents(1, *map(legacy.get, _CONTROLLERS))
    for group in _lineage(own[""]) if "" in own and not is_managed else ():
        enabled = read_text(group / "cgroup.subtree_control").split()
        if "memory" in enabled and os.access(group / "cgroup.procs", os.W_OK) and _is_usable(group):
            return _unified(group, enabled)
    return Parents()


def take_over(pid: int) -> Parents:
    """Make room for jobs in a delegated scope, which holds this one process."""
    proc = Path(f"/proc/{pid}")
    own = dict(_own_groups(proc))
    if "memory" in own or "" not in own:
        return find_parents(proc, is_managed=True)
    scope = own[""]
    (scope / _SUPERVISORS).mkdir()  # A cgroup that hands out controllers may hold no process.
    _write(scope / _SUPERVISORS, "cgroup.procs", pid)
    enabled = [it for it in read_text(scope / "cgroup.controllers").split() if it in _CONTROLLERS]
    _write(scope, "cgroup.subtree_control", " ".join(f"+{each}" for each in enabled))
    return _unified(scope, enabled)


def _unified(parent: Path, enabled: Collection[str]) -> Parents:
    cpuset, memory = (parent if name in enabled else None for name in ("cpuset", "memory"))
    return Parents(2, cpuset, memory, parent if _is_usable(parent, filters=True) else None)


def memory_limit(proc: Path = Path("/proc/self")) -> int | None:
    """The tightest limit above this process, as in a container."""
    own = dict(_own_groups(proc))
    group = own.get("memory") or own.get("")
    names = "memory.max", "memory.limit_in_bytes"
    limits = [
        read_text(each / name) for each in (_lineage(group) if group else ()) for name in names
    ]
    return min((int(limit) for limit in limits if limit.isdecimal()), default=None)


class Group:
    """One job's cgroups. Which controllers each has shows in the files that the kernel gives it.

    Its paths are strings: for a short job, `Path` would cost as much as the system calls.
    """

    def __init__(self, leaves: Iterable[str]) -> None:
        self._leaves = list(leaves)
        self.holds_cpus = False
        self._memory: str | None = None
        self._alarms: list[int] = []
        """In version 1, they count the times that the leaf and its parent ran out of memory."""
        self._hit_limit = False

    @property
    def holds_memory(self) -> bool:
        return self._memory is not None

    def create(self, cpus: str, memory: int) -> None:
        for leaf in self._leaves:
            with suppress(FileExistsError):
                os.mkdir(leaf)
            if _write(leaf, "cpuset.cpus", cpus):
                self.holds_cpus = True
                _write(leaf, "cpuset.mems", read_text(f"{leaf}/../cpuset.mems"))
            if _write(leaf, "memory.limit_in_bytes", memory):
                self._memory = leaf
                _write(leaf, "memory.memsw.limit_in_bytes", memory)
                self._alarms += map(_oom_alarm, (leaf, f"{leaf}/.."))
            elif _write(leaf, "memory.max", memory):
                self._memory = leaf
                _write(leaf, "memory.swap.max", 0)

    def deny(self, devices: Collection[tuple[int, int]]) -> None:
        """Character devices, by major and minor. The last leaf is the device controller's."""
        leaf = self._leaves[-1]
        if not all(_write(leaf, "devices.deny", "c {}:{} rwm".format(*it)) for it in devices):
            device_filter.deny(Path(leaf), devices)

    def enter(self) -> None:
        """Move the calling process, which has one thread. `tasks` spares a machine-wide lock."""
        for leaf in self._leaves:
            if not _write(leaf, "tasks", 0):
                _write(leaf, "cgroup.procs", 0)

    @contextmanager
    def visited(self) -> Iterator[bool]:
        """Be inside for a moment, so that a child is born there. False if that is not done.

        Only in version 1 is a leaf's parent the way back, and a move cheap.
        """
        entered = []
        try:
            for leaf in self._leaves:
                entered += [leaf] if _write(leaf, "tasks", 0) else []
            yield entered == self._leaves
        finally:
            for leaf in entered:
                _write(os.path.dirname(leaf), "tasks", 0)

    def has_oom_kills(self) -> bool:
        """Whether the kernel has killed a member for memory, whoever ran out of it."""
        return bool(
            self._counts("memory.oom_control" if self._alarms else "memory.events", "oom_kill")
        )

    def hit_its_limit(self) -> bool:
        """Whether this group ran out, as opposed to the machine or a cgroup above."""
        if not self._alarms:
            return bool(self._counts("memory.events", "oom"))
        own, above = map(_rung, self._alarms)  # An ancestor's lack rings all alarms below it.
        self._hit_limit = self._hit_limit or own > above
        return self._hit_limit

    def kept_memory(self) -> int:
        """Without the page cache. 0 if it is not known."""
        names = ("total_rss", "total_shmem") if self._alarms else ("anon", "shmem")
        return self._counts("memory.stat", *names)

    def peak_memory(self) -> int:
        """With the page cache. 0 if it is not known."""
        name = "memory.max_usage_in_bytes" if self._alarms else "memory.peak"
        return int(read_text(f"{self._memory}/{name}") or 0) if self._memory else 0

    def _counts(self, file: str, *names: str) -> int:
        lines = read_text(f"{self._memory}/{file}").splitlines() if self._memory else ()
        return sum(int(line[1]) for line in map(str.split, lines) if line[0] in names)

    def processes(self) -> set[int]:
        return {
            int(pid) for leaf in self._leaves for pid in read_text(f"{leaf}/cgroup.procs").split()
        }

    def remove(self) -> None:
        while self._alarms:
            os.close(self._alarms.pop())
        for leaf in self._leaves:
            with suppress(OSError):
                os.rmdir(leaf)


def _own_groups(proc: Path) -> Iterator[tuple[str, Path]]:
    """This process's folder by controller. Version 2's has the empty name."""
    paths = {}
    for line in read_text(proc / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        paths.update(dict.fromkeys(controllers.split(","), Path(path)))
    for root, mount_point, kind, options in read_table(os.fsencode(read_text(proc / "mountinfo"))):
        for name in {"cgroup": options, "cgroup2": [""]}.get(kind, ()):
            if name in paths and paths[name].is_relative_to(root):
                yield name, mount_point / paths[name].relative_to(root)


def _lineage(group: Path) -> list[Path]:
    return [each for each in (group, *group.parents) if os.access(each / "cgroup.procs", os.F_OK)]


def _is_usable(parent: Path, *, filters: bool = False) -> bool:
    """Permissions do not tell: a container may be refused all the same."""
    probe = parent / f"berth-probe-{os.getpid()}"
    try:
        probe.mkdir()
        try:
            if filters:
                device_filter.deny(probe, ())
        finally:
            probe.rmdir()
    except OSError:
        return False
    return True


def _oom_alarm(group: str) -> int:
    alarm = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
    with suppress(OSError), open(f"{group}/memory.oom_control", "rb", 0) as control:
        _write(group, "cgroup.event_control", f"{alarm} {control.fileno()}")
    return alarm


def _rung(alarm: int) -> int:
    """How often, since this was last asked."""
    with suppress(BlockingIOError):
        return os.eventfd_read(alarm)
    return 0


def _write(group: Path | str, name: str, value: object) -> bool:
    """False if the kernel offers no such file."""
    try:
        descriptor = os.open(f"{group}/{name}", os.O_WRONLY)
    except FileNotFoundError:
        return False
    try:
        os.write(descriptor, str(value).encode())
    finally:
        os.close(descriptor)
    return True
