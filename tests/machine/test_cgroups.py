"""Version 2, on a copy of its files. The daemon's tests use whichever version the kernel has."""

import pytest

from berth.machine.cgroups import Group, Parents, find_parents, memory_limit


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
    assert memory_limit(tmp_path / "proc") == 4096


def test_a_group_sets_the_limits_that_it_has_files_for(tmp_path):
    write(tmp_path, {"memory.max": "", "memory.swap.max": "", "memory.events": "oom 2\noom_kill 1"})
    group = Group([str(tmp_path)])
    group.create("0-3", 1 << 30)
    assert (group.holds_cpus, group.holds_memory, group.hit_its_limit()) == (False, True, True)
    limits = [(tmp_path / name).read_text() for name in ("memory.max", "memory.swap.max")]
    assert limits == [str(1 << 30), "0"]
