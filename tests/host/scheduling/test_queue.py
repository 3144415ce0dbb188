"""Order, arrays, dependencies, eviction and cordons."""

import re

import pytest

from tests.support.processes import wait_for
from tests.support.workstation import CPUS

ALL = "--cpus", CPUS


def test_priority_orders_ones_own_jobs_and_the_queue_says_why_they_wait(station):
    blocker = station.hold_machine("--name", "blocker")
    jobs = [station.submit(f"echo {p} >> order", *ALL, "--priority", p) for p in (0, -1, 5)]
    assert "OutOfcpu" in station.codes(jobs[0])
    assert "none is free" in station.berth("queue").stdout
    assert f"/{blocker}" in station.berth("explain", jobs[0]).stdout
    station.release(blocker)
    assert station.wait() == 0
    assert station.words("order") == ["5", "0", "-1"]


def test_the_queue_says_when_each_job_will_start(station):
    blocker = station.hold_machine("--time", "1h")
    first, second = (station.submit("true", *ALL, *limit) for limit in (["--time", "2h"], []))
    last, started = station.submit("true", *ALL), station.row(blocker)["started"]
    waits = [station.row(job)["start"]["time"] - started for job in (first, second)]
    assert waits == pytest.approx([3600, 10800])
    shown = station.berth("queue").stdout
    assert re.search(rf"by \d\d:\d\d, after job {blocker} ends", shown)
    assert station.row(last)["start"] == {
        "time": None,
        "after": f"{station.row(second)['user']}/{second}",
        "message": f"unknown: job {second} has no time limit",
    }


def test_an_array_keeps_its_cap_and_its_failures_can_be_rerun(station):
    script = "mkdir busy || exit 99; echo $BERTH_ARRAY_INDEX >> seen; sleep 0.02; rmdir busy"
    job = station.submit(f"{script}; [ $BERTH_ARRAY_INDEX != 4 ]", "--array", "0-6:2,9%1")
    assert station.wait(job) == 1
    assert station.wait(f"{job}.6") == 0
    assert station.wait(station.berth("rerun", "--failed", job).stdout.strip()) == 1
    assert station.words("seen") == ["0", "2", "4", "6", "9", "4"]


def test_a_large_array_is_one_line_and_a_task_can_be_cancelled_alone(station):
    station.hold_machine()
    job = station.submit("true", "--array", "1-5000")
    station.berth("cancel", f"{job}.1", f"{job}.4000")
    assert station.row(job)["tasks"] == 4998
    assert station.row(f"{job}.4000")["state"] == "cancelled"
    assert "is an array" in station.berth("logs", job).stderr


@pytest.mark.parametrize(("ending", "state"), [("true", "succeeded"), ("false", "cancelled")])
def test_a_chain_goes_on_only_after_success(station, ending, state):
    first = station.hold(then=ending)
    second = station.submit("true", "--after", first)
    third = station.submit("true", "--after", second)
    assert station.why(third) == f"runs after job {second}"
    station.release(first)
    late = station.submit("true", "--after", f"{first},{third}")
    station.wait()
    assert [station.row(job)["state"] for job in (second, third, late)] == [state] * 3


def test_only_a_preemptible_job_is_evicted_and_it_runs_again(station):
    victim = station.hold_machine("--preemptible", first="echo start")
    steady = station.hold_machine()
    assert station.row(victim)["state"] == "waiting"
    urgent = station.submit("true", *ALL, "--priority", 1000)
    assert station.row(urgent)["state"] == "waiting"
    station.release(victim)
    station.release(steady)
    assert station.wait(steady, urgent, victim) == 0
    assert station.log(victim).split().count("start") == 2


def test_a_cordon_holds_jobs_back(station):
    station.berth("cordon")
    job = station.submit("true")
    assert station.why(job) == "the machine is cordoned"
    station.berth("cordon", "--lift")
    assert station.wait(job) == 0


def test_names_cannot_steer_the_terminal(station):
    station.hold("--name", "\x1b[2Jx")
    assert "\\x1b[2Jx" in station.berth("queue").stdout


QUEUES = """
partitions:
- name: default
  placementrules: [{name: provided}]
  queues:
  - name: root
    submitacl: "*"
    queues:
    - {name: small, resources: {max: {memory: 300Mi}}}
    - {name: spare}
    - name: owed
      resources: {guaranteed: {vcore: 100000}}
      properties: {preemption.delay: 1ms}
"""


def test_a_queue_file_sets_quotas_but_cannot_have_a_steady_job_evicted(fresh):
    fresh.home.path.mkdir()
    fresh.home.queue_file.write_text("partitions: [")
    assert f"{fresh.home.queue_file}:" in fresh.berth("queue").stderr
    fresh.home.queue_file.write_text(QUEUES)
    assert "root.small" in fresh.berth("run", "--queue", "small", "-m", "1G", "true").stderr
    assert "no queue takes it" in fresh.berth("run", "--queue", "nope", "true").stderr
    steady = fresh.hold_machine("--queue", "spare")
    owed = fresh.submit("true", *ALL, "--queue", "owed")
    wait_for("a refusal", lambda: "OutOfcpu" in fresh.codes(owed))
    assert "WouldPreempt" not in fresh.codes(owed)
    fresh.release(steady)
    assert fresh.wait(steady, owed) == 0
    assert (fresh.folder / f"up-{steady}").stat().st_mtime < fresh.row(owed)["started"]
    victim = fresh.hold_machine("--queue", "spare", "--preemptible")
    assert fresh.wait(fresh.submit("true", *ALL, "--queue", "owed")) == 0
    assert fresh.row(victim)["ended"] is None


def test_a_queue_file_is_reloaded_under_its_jobs_and_a_bad_one_changes_nothing(station):
    def save(text):
        (new := station.folder / "queues.new").write_text(text)
        new.replace(station.home.queue_file)

    ran = station.hold_machine()
    save(QUEUES)
    try:
        waits = station.submit("true", "--queue", "small", "-m", "200M")
        assert station.row(waits)["queue"] == "root.small"
        for bad, said in (("partitions: [", "queues.yaml:"), ("", "is empty")):
            save(bad)
            warning = station.berth("queue").stderr
            assert ("stay as they were" in warning, said in warning) == (True, True)
            assert (
                "root.small" in station.berth("run", "--queue", "small", "-m", "1G", "true").stderr
            )
        save(QUEUES.replace("300Mi", "2Gi"))
        larger = station.submit("true", "--queue", "small", "-m", "400M")
        assert "stay as they were" not in station.berth("queue").stderr
        save(QUEUES.replace("name: small", "name: renamed"))
        assert station.row(waits)["queue"] == "root.small"
        assert station.berth("run", "-d", "--queue", "small", "true").exit_code == 2
    finally:
        station.home.queue_file.unlink()
    assert station.row(waits)["queue"].startswith("root.users.")
    assert [station.row(job)["state"] for job in (ran, waits)] == ["running", "waiting"]
    station.release(ran)
    assert station.wait(ran, waits, larger) == 0


def test_a_job_that_has_ended_keeps_the_queue_that_it_started_in(fresh):
    fresh.berth("daemon", "start")
    fresh.home.queue_file.write_text(QUEUES)
    fresh.wait(job := fresh.submit("true", "--queue", "small", "-m", "200M"))
    fresh.berth("daemon", "stop")
    fresh.home.queue_file.unlink()
    assert fresh.row(job)["queue"] == "root.small"
