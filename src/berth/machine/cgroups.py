"""Control groups for jobs, version 1 or 2, wherever this process is allowed to make them.

Nothing that exists is changed. A job's groups are new leaves: in version 1 below this process's
own, and in version 2 below the nearest ancestor that already hands its children the controllers.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from berth.machine.files import read_text
from berth.machine.mounts import read_table

_CONTROLLERS = ("cpuset", "memory")


class Parents(NamedTuple):
    """Where cgroups can be made, for each controller that is usable."""

    version: int = 0
    cpuset: Path | None = None
    memory: Path | None = None

    def leaves(self, name: str) -> tuple[str, ...]:
        return tuple({f"{each}/{name}": None for each in (self.cpuset, self.memory) if each})


def find_parents(proc: Path = Path("/proc/self")) -> Parents:
    own = dict(_own_groups(proc))
    legacy = {name: own[name] for name in _CONTROLLERS if name in own and _is_usable(own[name])}
    if legacy:
        return Parents(1, legacy.get("cpuset"), legacy.get("memory"))
    for group in _lineage(own[""]) if "" in own else ():
        enabled = read_text(group / "cgroup.subtree_control").split()
        if "memory" in enabled and os.access(group / "cgroup.procs", os.W_OK) and _is_usable(group):
            return Parents(2, group if "cpuset" in enabled else None, group)
    return Parents()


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
    """One job's cgroups. Which controllers each has shows in the files that the kernel gives it."""

    def __init__(self, leaves: Iterable[str]) -> None:
        self._leaves = [Path(leaf) for leaf in leaves]
        self.holds_cpus = self.holds_memory = False

    def create(self, cpus: str, memory: int) -> None:
        for leaf in self._leaves:
            leaf.mkdir(exist_ok=True)
            if _write(leaf / "cpuset.cpus", cpus):
                self.holds_cpus = True
                _write(leaf / "cpuset.mems", read_text(leaf.parent / "cpuset.mems"))
            if _write(leaf / "memory.limit_in_bytes", memory):
                self.holds_memory = True
                _write(leaf / "memory.memsw.limit_in_bytes", memory)
            elif _write(leaf / "memory.max", memory):
                self.holds_memory = True
                _write(leaf / "memory.swap.max", 0)

    def enter(self) -> None:
        """Move the calling process, which has one thread. `tasks` spares a machine-wide lock."""
        for leaf in self._leaves:
            if not _write(leaf / "tasks", 0):
                _write(leaf / "cgroup.procs", 0)

    @contextmanager
    def visited(self) -> Iterator[bool]:
        """Be inside for a moment, so that a child is born there. False if that is not done.

        Only in version 1 is a leaf's parent the way back, and a move cheap.
        """
        entered = []
        try:
            for leaf in self._leaves:
                entered += [leaf] if _write(leaf / "tasks", 0) else []
            yield entered == self._leaves
        finally:
            for leaf in entered:
                _write(leaf.parent / "tasks", 0)

    def ran_out_of_memory(self) -> bool:
        names = "memory.oom_control", "memory.events"
        texts = (read_text(leaf / name) for leaf in self._leaves for name in names)
        lines = (line.split() for text in texts for line in text.splitlines())
        return any(line[0] == "oom_kill" and line[1] != "0" for line in lines)

    def processes(self) -> set[int]:
        return {
            int(pid) for leaf in self._leaves for pid in read_text(leaf / "cgroup.procs").split()
        }

    def remove(self) -> None:
        for leaf in self._leaves:
            with suppress(OSError):
                leaf.rmdir()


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


def _is_usable(parent: Path) -> bool:
    """Permissions do not tell: a container may be refused all the same."""
    probe = parent / f"berth-probe-{os.getpid()}"
    try:
        probe.mkdir()
        probe.rmdir()
    except OSError:
        return False
    return True


def _write(path: Path, value: object) -> bool:
    """False if the kernel offers no such file."""
    try:
        descriptor = os.open(path, os.O_WRONLY)
    except FileNotFoundError:
        return False
    try:
        os.write(descriptor, str(value).encode())
    finally:
        os.close(descriptor)
    return True
