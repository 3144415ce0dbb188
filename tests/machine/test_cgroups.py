"""Version 2, mostly on a copy of its files. `make test-vm` has the real thing."""

import os
import subprocess
from pathlib import Path

import pytest

from berth.machine.cgroups import Group, Parents, find_parents, memory_limit
from berth.machine.mounts import read_table


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.mark.parametrize("enabled", ["cpuset memory pids", "memory pids", "pids"])
def test_groups_go_below_the_nearest_ancestor_that_hands_out_memory(tmp_path, enabled):
    files = {
        "proc/cgroup": "0::/a.slice/b.service\n",
        "proc/mountinfo": f"30 24 0:26 / {tmp_path}/fs rw shared:4 - cgroup2 cgroup2 rw\n",
        "fs/a.slice/cgroup.procs": "",
        "fs/a.slice/cgroup.subtree_control": enabled,
        "fs/a.slice/memory.max": "4096\n",
        "fs/a.slice/b.service/cgroup.procs": "1",
        "fs/a.slice/b.service/memory.max": "max\n",
    }
    write(tmp_path, files)
    parent = tmp_path / "fs/a.slice"
    usable = Parents(2, parent if "cpuset" in enabled else None, parent)
    assert find_parents(tmp_path / "proc") == (usable if "memory" in enabled else Parents())
    assert find_parents(tmp_path / "proc", is_managed=True) == Parents()
    assert memory_limit(tmp_path / "proc") == 4096


def test_a_group_sets_the_limits_that_it_has_files_for(tmp_path):
    write(tmp_path, {"memory.max": "", "memory.swap.max": "", "memory.events": "oom 2\noom_kill 1"})
    group = Group([str(tmp_path)])
    group.create("0-3", 1 << 30)
    assert (group.holds_cpus, group.holds_memory, group.hit_its_limit()) == (False, True, True)
    limits = [(tmp_path / name).read_text() for name in ("memory.max", "memory.swap.max")]
    assert limits == [str(1 << 30), "0"]


def test_the_kernel_runs_the_device_filter():
    """It needs no controller, so the empty tree beside version 1 will do."""
    mounts = read_table(Path("/proc/self/mountinfo").read_bytes())
    tree = next((point for _, point, kind, _ in mounts if kind == "cgroup2"), None)
    if not (tree and os.geteuid() == 0 and os.access(tree, os.W_OK)):
        pytest.skip("kernel feature: a writable cgroup2 tree")
    group = Group([f"{tree}/berth-test-{os.getpid()}"])
    try:
        group.create("", 1 << 30)
        group.deny([(1, 5), (5, 3), (1, 9)])
        script = "for f in null zero random urandom; do (: < /dev/$f) 2>&- && echo $f; done"
        done = subprocess.run(["sh", "-c", script], preexec_fn=group.enter, stdout=subprocess.PIPE)
    finally:
        group.remove()
    assert done.stdout.split() == [b"null", b"random"]
