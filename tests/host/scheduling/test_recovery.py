"""Jobs outlive the daemon; and what happens when the machine or the disk fails it."""

import os
import resource
import shlex
import signal
import sqlite3
from contextlib import closing

from berth.host.jobs.values import JobRef
from tests.support.command import BERTH
from tests.support.processes import wait_for
from tests.support.workstation import is_alive, survive_kills


def test_killing_the_daemon_at_random_moments_loses_no_job_and_repeats_none(fresh):
    accepted, ran, recorded = survive_kills(fresh, kills=5)
    assert sorted(ran) == sorted(accepted)
    assert recorded == {task: int(task[-1]) for task in accepted}
    assert not list(fresh.home.runs.iterdir())


def test_jobs_are_adopted_with_their_true_status_and_clients_carry_on(fresh):
    ends_meanwhile = fresh.hold("--cpus", 1, first="echo $PPID > supervisor", then="exit 3")
    attached = fresh.spawn("run", "sh", "-c", "echo up; cat; exit 6")
    assert attached.stdout.readline() == b"up\n"
    queued = fresh.spawn("run", "--after", "2", "true")
    assert any(b"waits" in line for line in queued.stderr)
    fresh.berth("daemon", "stop")
    assert b"the daemon has stopped" in queued.stderr.readline()
    fresh.release(ends_meanwhile)
    wait_for("the job's end", lambda: not is_alive(int(fresh.words("supervisor")[0])))
    assert fresh.daemon_pid() is None
    assert fresh.wait(ends_meanwhile) == 3
    assert fresh.row(2)["state"] == "running"
    fresh.kill_daemon()
    assert attached.communicate(b"still here", timeout=30)[0] == b"still here"
    assert (attached.returncode, fresh.wait(2), queued.wait(60)) == (6, 6, 143)


def test_a_job_cannot_start_its_own_daemon(fresh):
    job = fresh.hold(then=f"{shlex.join(BERTH)} queue; touch asked")
    fresh.berth("daemon", "stop")
    fresh.release(job)
    wait_for("the job to ask", (fresh.folder / "asked").exists)
    assert "its own jobs cannot start it" in fresh.log(job)


def test_a_job_whose_supervisor_is_killed_is_lost_and_leaves_no_process(station):
    job = station.hold(first="echo $PPID $$ > pids")
    supervisor, shell = map(int, station.words("pids"))
    os.kill(supervisor, signal.SIGKILL)
    assert station.wait(job) == 125
    assert not is_alive(shell)


def test_after_a_reboot_what_ran_is_lost_and_the_queue_remains(fresh):
    ran = fresh.hold_machine(first="echo $PPID $$ >> pids")
    queued = fresh.submit("true")
    fresh.kill_daemon()
    for pid in fresh.words("pids"):
        os.kill(int(pid), signal.SIGKILL)
    for record in fresh.home.runs.glob("*.record"):
        record.unlink()  # A record is not synced, so a power cut may take it.
    with closing(sqlite3.connect(fresh.home.database)) as db, db:
        earlier = "json_set(\"grant\", '$.boot', 'earlier')"
        db.execute(f'UPDATE tasks SET "grant" = {earlier} WHERE job = ?', (ran,))
    assert fresh.wait(queued) == 0
    assert fresh.row(ran)["message"] == "the machine restarted while it ran"
    assert len(fresh.words("pids")) == 2


def test_a_disk_that_takes_no_more_is_reported_and_loses_nothing(station):
    job, daemon = station.hold(then="exit 8"), station.daemon_pid()
    limits = resource.prlimit(daemon, resource.RLIMIT_FSIZE)
    resource.prlimit(daemon, resource.RLIMIT_FSIZE, (1, limits[1]))
    try:
        refused = station.berth("run", "-d", "true")
        station.release(job)
        wait_for("the end", lambda: not station.json("queue")["counts"]["running"])
        assert "state.db cannot be used" in station.berth("queue").stderr
    finally:
        resource.prlimit(daemon, resource.RLIMIT_FSIZE, limits)
    assert (refused.exit_code, refused.stdout) == (2, "")
    assert "state.db cannot be used" in refused.stderr
    assert station.wait(job) == 8


def test_a_damaged_database_is_reported_and_left_alone(fresh):
    fresh.home.path.mkdir()
    fresh.home.database.write_bytes(damaged := b"not a database" * 1000)
    result = fresh.berth("run", "true")
    assert result.exit_code == 2
    assert "state.db is damaged" in result.stderr
    assert fresh.home.database.read_bytes() == damaged
    fresh.home.database.unlink()
    (old := fresh.home.log(7, JobRef(41))).parent.mkdir(parents=True)
    old.touch()
    assert fresh.submit("true") == "42"
