"""Cores, memory and time, read back from the kernel: with cgroups, and without."""

import os
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from berth.host.supervisor.messages import SHUTDOWN_SIGNAL
from berth.machine import cgroups, systemd
from berth.model.cpusets import members, parse_set
from tests.support.processes import wait_for
from tests.support.workstation import CPUS, Station, is_alive

STUBBORN = (
    "setsid sh -c 'trap \"\" TERM; echo $$ > {0}; exec sleep 99' & until [ -s {0} ]; do :; done"
)


@pytest.fixture(scope="module", params=["cgroup", "polling"])
def limited(request):
    with Station(BERTH_CGROUPS=str(request.param == "cgroup")) as station:
        if request.param not in station.json("doctor")["facts"]["memory"]:
            pytest.skip("kernel feature: cgroups that this user may create")
        yield station


def test_jobs_get_cores_of_their_own_and_cannot_widen_them(limited):
    widen = f"taskset -pc 0-{os.cpu_count()} $$; echo $$ > pid-$BERTH_JOB_ID"
    jobs = [limited.hold("--cpus", 1, first=widen) for _ in range(2)]
    granted = [set(members(parse_set(limited.row(job)["cpus"]))) for job in jobs]
    pids = [int(limited.words(f"pid-{job}")[0]) for job in jobs]
    wait_for("the affinity", lambda: list(map(os.sched_getaffinity, pids)) == granted)
    siblings = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    assert len({Path(siblings.format(*cpus)).read_text() for cpus in granted}) == 2
    limited.berth("cancel", *jobs)
    limited.wait()


def test_a_job_is_told_that_it_was_killed_for_memory(limited):
    hog = "import time; kept = b'x' * (200 << 20); time.sleep(99)"
    status, _, err = limited.run("--memory", "64M", sys.executable, "-c", hog)
    assert status == 137
    assert "killed for using more than its 64 MiB of memory" in err


def test_a_script_that_goes_on_after_a_kill_for_memory_has_not_succeeded(station):
    if "cgroup" not in station.json("doctor")["facts"]["memory"]:
        pytest.skip("kernel feature: cgroups that this user may create")
    job = station.submit("head -c 99M /dev/zero | tail; echo done", "--memory", "8M")
    assert (station.wait(job), station.row(job)["state"]) == (137, "out-of-memory")


def test_a_job_is_not_blamed_when_memory_runs_out_above_it(fresh):
    parent = cgroups.find_parents()
    if parent.version != 1 or not parent.memory or systemd.is_running():
        pytest.skip("kernel feature: cgroup v1 without systemd; `make test-vm` has the others")
    (machine := parent.memory / f"berth-test-{os.getpid()}").mkdir()
    try:
        join = partial((machine / "tasks").write_text, "0")
        fresh.spawn("daemon", "serve", preexec_fn=join, stderr=subprocess.DEVNULL)
        wait_for("the daemon", fresh.daemon_pid)
        (machine / "memory.limit_in_bytes").write_text("400M")
        (machine / "memory.swappiness").write_text("0")
        status, _, err = fresh.run("--memory", "1G", sys.executable, "-c", "b'x' * (900 << 20)")
        assert status == 137
        assert re.search(r"above the job, ran out of memory; it used 3\d\d.* of its 1 GiB", err)
    finally:
        fresh.kill_daemon()
        wait_for("the supervisors to end", lambda: not (machine / "tasks").read_text())
        machine.rmdir()


def test_what_a_job_used_is_shown_while_it_runs_and_kept(limited):
    work = "import time; kept = b'x' * (100 << 20)\nwhile time.process_time() < 0.3: pass"
    limited.folder.joinpath("work.py").write_text(f"{work}\ntime.sleep(99)")
    both = f"{sys.executable} work.py & {sys.executable} work.py &"
    job = limited.hold("--memory", "1G", "--time", "1h", first=f"{both} :")

    def has_both():
        used = limited.row(job)["used"]
        return (used["peakMemoryBytes"] or 0) > 200 << 20 and used["cpuSeconds"] > 0.55

    wait_for("a sample", has_both)
    limited.release(job)
    limited.wait(job)
    row = limited.row(job)
    assert 200 << 20 < row["used"]["peakMemoryBytes"] < 240 << 20
    assert 0.6 <= row["used"]["cpuSeconds"] <= row["ended"] - row["started"]
    story = limited.berth("explain", job).stdout
    assert re.search(
        r"Time: .* of its limit of 1h\nCPU: .* 1 CPU\nMemory: .* MiB of its 1 GiB", story
    )


def test_a_spike_between_samples_counts_and_the_page_cache_does_not(limited):
    write = "head -c 150M /dev/zero > cached; rm cached"
    job = limited.submit(f"{write}; {sys.executable} -c \"b'x' * (60 << 20)\"", "--memory", "1G")
    limited.wait(job)
    assert 60 << 20 < limited.row(job)["used"]["peakMemoryBytes"] < 90 << 20


def test_no_cgroup_is_left(limited):
    job = limited.submit("echo $BERTH_RUN")
    limited.wait(job)
    facts, name = limited.json("doctor")["facts"], f"berth-{limited.log(job).strip()}"
    assert not any(Path(facts[each].split()[-1], name).exists() for each in ("cpus", "memory"))


def test_a_supervisor_keeps_nothing_from_one_job_to_the_next(limited):
    look = "ls /proc/$PPID/fd | wc -l; grep -c berth- /proc/$PPID/cgroup"
    job = limited.submit(f"sleep 0.2; {look}", "--array", "1-4%1")
    limited.wait(job)
    first, last = (limited.log(f"{job}.{index}").split() for index in (1, 4))
    assert last == [first[0], "0"]


def test_it_runs_on_as_many_cpus_as_it_asked_for(station):
    job = station.submit(
        "echo $OMP_NUM_THREADS; env -u OMP_NUM_THREADS nproc", "--cpus", CPUS, OMP_NUM_THREADS=None
    )
    station.wait(job)
    assert station.log(job).split() == [str(CPUS)] * 2


def test_a_time_limit_ends_the_job(station):
    status, _, err = station.run("--time", "0.2s", "sleep", "99")
    assert status == 124
    assert "time limit of 0.2 s" in err


def test_cancel_sends_term_and_then_kill_to_the_whole_tree(station):
    job = station.hold(first=f"trap 'echo TERM; exit 3' TERM; {STUBBORN.format('escaped')}")
    station.berth("cancel", job)
    assert station.wait(job) == 3
    assert (station.row(job)["state"], "TERM" in station.log(job)) == ("cancelled", True)
    assert not is_alive(int(station.words("escaped")[0]))


def test_a_job_that_ends_well_at_a_shutdown_is_lost_all_the_same(station):
    job = station.hold(first="trap 'echo saved; exit 0' TERM; echo $$ $PPID > both")
    for pid in station.words("both"):
        os.kill(int(pid), SHUTDOWN_SIGNAL)
    assert (station.wait(job), "saved" in station.log(job)) == (125, True)


def test_what_a_job_leaves_behind_is_ended(station):
    assert station.wait(station.submit(STUBBORN.format("straggler"))) == 0
    assert not is_alive(int(station.words("straggler")[0]))


def test_the_least_memory_kills_the_job_and_never_its_supervisor(limited):
    hog = "x=x; while [ ${#x} -lt 4000000 ]; do x=$x$x; done; sleep 99; : $x"
    job = limited.submit(hog, "--memory", "1M", "--array", "1-4")
    limited.wait(job)
    assert {row["state"] for row in limited.json("explain", job)["jobs"]} == {"out-of-memory"}
