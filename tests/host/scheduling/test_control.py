"""What a user does to jobs after submitting them, and what a job may ask for at its end."""

import os
import pty
import signal

import pytest

from berth.host.supervisor.messages import RunRecord
from tests.support.processes import wait_for
from tests.support.workstation import CPUS

LOOP = "while :; do sleep 0.05; done"


def ids(station, *arguments):
    return [row["id"] for row in station.json("queue", *arguments)["jobs"]]


def test_a_job_is_warned_before_its_limit_and_requeued_as_often_as_it_asked(station):
    script = f"trap 'echo warned $BERTH_RESTART_COUNT' USR1; {LOOP}"
    flags = "-q", "--time", "1s", "--signal", "USR1@0.4s", "--requeue", "1"
    status, out, err = station.run(*flags, "sh", "-c", script)
    assert (status, out) == (124, b"warned 0\nwarned 1\n")
    assert "reached its time limit, and is queued again" in err


def test_a_requeue_gives_the_job_its_own_grace_and_keeps_its_id_and_log(station):
    first = "trap 'sleep 0.8; echo saved; exit 1' TERM; echo run $BERTH_RESTART_COUNT"
    job = station.hold("--grace", "30s", first=first)
    assert station.berth("requeue", job).exit_code == 0
    wait_for("its second run", lambda: "run 1" in station.log(job))
    station.release(job)
    assert (station.wait(job), station.row(job)["restarts"]) == (0, 1)
    assert [word for word in station.log(job).split() if word != "Terminated"] == [
        *("run", "0", "saved", "run", "1")
    ]
    assert "is not running" in station.berth("requeue", job).stderr


def test_a_lost_job_is_requeued_if_it_asked(station):
    job = station.hold("--requeue", 0)
    (record,) = station.home.runs.glob("*.record")
    os.kill(RunRecord.read(record.read_bytes()).supervisor, signal.SIGKILL)
    wait_for("its second run", lambda: station.row(job)["restarts"])
    station.release(job)
    assert station.wait(job) == 0


@pytest.mark.skipif(CPUS < 2, reason="kernel feature: two CPUs")
def test_dependencies_on_an_end_a_failure_and_one_task(station):
    gate = "until [ -e gate-$BERTH_JOB_ID ]; do sleep .05; done"
    array = station.submit(
        f"[ $BERTH_ARRAY_INDEX = 0 ] || {{ {gate}; exit 1; }}", "--array", "0-1", "--hold"
    )
    asked = [
        ("--after", f"{array}.0"),
        ("--after-failure", f"{array}.0"),
        ("--after", f"{array}.1"),
    ]
    asked += [("--after-any", array), ("--after-failure", array)]
    jobs = [station.submit("true", *flags) for flags in asked]
    station.berth("release", array)
    assert [station.wait(job) for job in jobs[:2]] == [0, 143]
    assert station.why(jobs[3]) == f"runs after job {array} has ended"
    station.release(array)
    assert [station.wait(job) for job in jobs] == [0, 143, 143, 0, 0]
    assert station.row(jobs[1])["message"].endswith(f"{array}.0 failed, and that succeeded")


def test_holds_and_changes_decide_the_order_and_outlast_the_daemon(fresh):
    blocker = fresh.hold_machine()
    a, b, c = (fresh.submit(f"echo {name} >> order", "--cpus", CPUS) for name in "abc")
    assert fresh.berth("hold", a).exit_code == 0
    assert fresh.berth("update", c, "--priority", 5, "--time", "2h").exit_code == 0
    assert "runs already" in fresh.berth("hold", b, blocker).stderr
    fresh.kill_daemon()
    assert (fresh.codes(a), fresh.row(c)["timeLimitSeconds"]) == (["Held"], 7200)
    fresh.release(blocker)
    assert (fresh.wait(b, c), ids(fresh, "--state", "held")) == (0, [a])
    fresh.berth("release", "--state", "held")
    assert (fresh.wait(a), fresh.words("order")) == (0, ["c", "b", "a"])


def test_jobs_are_selected_by_name_state_user_and_range(station):
    running = station.hold("--name", "pick-run")
    one, two, other = (station.submit("true", "--hold", "-n", n) for n in ("pick-1", "pick-2", "x"))
    array = station.submit("true", "--hold", "--array", "0-9")
    assert ids(station, "--name", "pick-*") == [running, one, two]
    assert ids(station, f"{two}-{other}") == [two, other]
    assert ids(station, "--user", "someone-else") == []
    assert "is empty" in station.berth("cancel", "--name", "pick-*", "--state", "").stderr
    assert "2 jobs" in station.berth("cancel", "--name", "pick-*", "--state", "waiting").stderr
    station.berth("cancel", f"{array}.2-8")
    assert (ids(station), station.row(array)["indices"]) == ([running, other, array], "0-1,9")
    assert station.wait(f"{one}-{two}") == 143
    assert station.berth("cancel").exit_code == 2


def test_an_ended_array_is_one_line_until_it_is_named(station):
    job = station.submit("[ $BERTH_ARRAY_INDEX -lt 4 ]", "--array", "0-5", "--name", "folded")
    station.wait(job)
    _, line, _ = station.berth("queue", "--ended", "--name", "folded").stdout.splitlines()
    assert line.startswith(f"{job} (6 tasks)")
    assert line.endswith("2 failed (4-5), 4 succeeded")
    assert len(station.berth("queue", job).stdout.splitlines()) == 8
    assert sorted(ids(station, job, "--state", "failed")) == [f"{job}.4", f"{job}.5"]


def test_a_shell_is_inside_the_job_and_is_no_part_of_its_log_or_status(station):
    place = (
        "echo $BERTH_JOB_ID $PWD; grep Cpus_allowed_list /proc/self/status; cat /proc/self/cgroup"
    )
    job = station.hold("--grace", "5m", first=place)
    guest = station.spawn("shell", job, "--", "sh", "-c", f"{place}; cat; exit 7")
    assert guest.communicate(b"typed", timeout=60)[0].decode() == station.log(job) + "typed"
    assert guest.returncode == 7
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    guest = station.spawn(
        "shell",
        job,
        env={"SHELL": "sh"},
        start_new_session=True,
        preexec_fn=lambda: os.close(os.open(os.ttyname(0), os.O_RDWR)),
        **streams,
    )
    os.write(ours, b"[ -t 0 ] && touch has-terminal\n")
    wait_for("the shell", (station.folder / "has-terminal").exists)
    station.release(job)
    assert station.wait(job) == 0
    guest.wait(60)
    os.close(ours)
    os.close(theirs)
    assert "is not running" in station.berth("shell", job).stderr


def test_a_command_is_called_once_when_a_job_ends_however_and_whenever(fresh):
    note = "--on-end", "echo $BERTH_JOB_ID:$BERTH_JOB_STATE:$BERTH_EXIT_STATUS >> ended; echo said"
    array, held = (
        fresh.submit("exit 3", "--array", "0-2", *note),
        fresh.submit("true", "--hold", *note),
    )
    fresh.berth("cancel", held)
    wait_for("both calls", lambda: len(fresh.words("ended")) == 2)
    late = fresh.hold(*note, then="touch over")
    fresh.kill_daemon()
    fresh.release(late)
    wait_for("its end", (fresh.folder / "over").exists)
    fresh.wait()
    wait_for("the last call", lambda: fresh.log(late) == "said\n")
    expected = [f"{array}:failed:3", f"{held}:cancelled:143", f"{late}:succeeded:0"]
    assert sorted(fresh.words("ended")) == expected


@pytest.mark.skipif(CPUS < 2, reason="kernel feature: two CPUs")
def test_limits_cap_each_user_and_bound_the_time(fresh):
    fresh.set_gpus({"uuid": "GPU-a"}, {"uuid": "GPU-b"})
    fresh.berth("limits", "--gpus", 1, "--default-time", "1h", "--max-time", "1d")
    assert "allows 1" in fresh.berth("run", "--gpus", 2, "true").stderr
    assert "may run for 1d" in fresh.berth("run", "--time", "25h", "true").stderr
    assert "may run for 1d" in fresh.berth("sbatch", "--time=0", "--wrap=true").stderr
    assert "longer than the longest" in fresh.berth("limits", "--default-time", "2d").stderr
    first, second = fresh.hold("--gpus", 1), fresh.submit("true", "--gpus", 1)
    fresh.kill_daemon()
    assert (fresh.codes(second), fresh.row(first)["timeLimitSeconds"]) == (
        ["UserLimitExceeded"],
        3600,
    )
    root = fresh.json("queues", "--local")["queues"][0]
    assert (root["used"]["nvidia.com/gpu"], root["demand"]["nvidia.com/gpu"]) == (1, 1)
    fresh.berth("limits", "--user", fresh.row(first)["user"], "--gpus", 2)
    assert fresh.wait(second) == 0
    fresh.berth("limits", "--jobs", 1, "--max-time", "none")
    fresh.release(first)
    assert fresh.wait(first) == 0
    third, fourth = fresh.hold("--time", "9d"), fresh.submit("true")
    assert fresh.why(fourth).startswith("is one more job, and the cap of user")
    fresh.release(third)
    assert fresh.wait(fourth) == 0
    assert [(it["gpuCount"], it["jobs"]) for it in fresh.json("limits")["users"]] == [
        (1, 1),
        (2, 1),
    ]


def test_a_shorter_retention_prunes_but_never_reports_a_pruned_failure_as_a_success(fresh):
    slow, failed = fresh.hold("--memory", "64M"), fresh.submit("exit 1", "--hold")
    waiter = fresh.spawn("wait", slow, failed)
    fresh.berth("cancel", failed)
    fresh.berth("config", "--keep-jobs", 0)
    fresh.kill_daemon()
    wait_for("it to be pruned", lambda: not ids(fresh, failed))
    fresh.release(slow)
    assert (waiter.wait(60), fresh.json("config")["keepJobs"]) == (2, 0)
