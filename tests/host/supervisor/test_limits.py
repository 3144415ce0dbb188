"""Cores, memory and time, read back from the kernel: with cgroups, and without."""

import os
import sys
from pathlib import Path

import pytest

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


def test_what_a_job_leaves_behind_is_ended(station):
    assert station.wait(station.submit(STUBBORN.format("straggler"))) == 0
    assert not is_alive(int(station.words("straggler")[0]))


def test_the_least_memory_kills_the_job_and_never_its_supervisor(limited):
    hog = "x=x; while [ ${#x} -lt 4000000 ]; do x=$x$x; done; sleep 99; : $x"
    job = limited.submit(hog, "--memory", "1M", "--array", "1-4")
    limited.wait(job)
    assert {row["state"] for row in limited.json("explain", job)["jobs"]} == {"out-of-memory"}
