"""Usage history on a workstation: it outlives the daemon and the jobs, and sets the order."""

import sqlite3
import time
from contextlib import closing

import pytest

from berth.host.daemon.main import prune
from berth.host.storage.database import Database
from berth.host.storage.store import JobStore
from berth.model.usage import DAY, Amounts, Span, UsageKey
from tests.host.test_stored import restore
from tests.support.processes import wait_for

CARD = {"uuid": "GPU-a", "bus": 1}
BUDGET = """
partitions:
  - name: default
    queues:
      - name: root
        submitacl: "*"
        queues:
          - name: default
            properties: {berth.budget.gpu-hours: 0.0001/month, berth.budget.when-spent: %s}
          - name: other
"""


def seconds(station, field):
    return 3600 * sum(row[field] for row in station.json("usage")["rows"])


def ran_for(station, job):
    row = station.row(job)
    return row["ended"] - row["started"]


def stop(station):
    assert station.berth("daemon", "stop").exit_code == 0


def test_a_job_that_ends_while_the_daemon_is_dead_counts_once_and_outlives_pruning(fresh):
    fresh.set_gpus(CARD)
    job = fresh.hold("--gpus", 1, then="sleep 1; touch done")
    wait_for("its use so far", lambda: seconds(fresh, "gpuHours"))
    fresh.kill_daemon()
    fresh.release(job)
    wait_for("its end", (fresh.folder / "done").exists)
    time.sleep(1)
    assert fresh.wait(job) == 0
    assert seconds(fresh, "gpuHours") == pytest.approx(truth := ran_for(fresh, job), abs=0.5)
    stop(fresh)
    with closing(Database(fresh.home.path / "state.db")) as database:
        prune(fresh.home, JobStore(database), time.time(), kept=0)
    assert fresh.json("queue", "--ended")["jobs"] == []
    assert seconds(fresh, "gpuHours") == pytest.approx(truth, abs=0.01)


def test_the_jobs_of_a_released_folder_are_counted_once(fresh):
    with closing(sqlite3.connect(restore(fresh.home.path, 2))) as db, db:
        db.execute("DELETE FROM tasks WHERE ended IS NULL")
        db.execute(
            "UPDATE tasks SET started = ?, ended = ?", (day := time.time() - DAY, day + 3600)
        )
    for _ in range(2):
        [row] = fresh.json("usage")["rows"]
        assert (row["queue"], row["user"], row["cpuHours"]) == ("root.lab", "ada", pytest.approx(5))
        stop(fresh)


def test_the_stored_sample_opens_whole(tmp_path):
    with closing(Database(restore(tmp_path, 4))) as database:
        assert list(JobStore(database).usage.history(7200).spans()) == [
            Span(UsageKey("root.lab", "ada", "L4"), 3600, 7200, Amounts(1800, 3600, 225, 900))
        ]


def spend(station, effect):
    station.set_gpus(CARD)
    station.home.path.mkdir(exist_ok=True)
    station.home.queue_file.write_text(BUDGET % effect)
    assert station.wait(station.submit("sleep 0.5", "--gpus", 1)) == 0


def test_a_spent_budget_is_remembered_and_holds_a_job_back(fresh):
    spend(fresh, "stop")
    stop(fresh)
    job = fresh.submit("true", "--gpus", 1)
    assert "has spent its" in wait_for("a reason", lambda: fresh.why(job))
    assert fresh.wait(fresh.submit("true")) == 0


def test_a_job_over_its_budget_gives_way(fresh):
    spend(fresh, "preemptible")
    stop(fresh)
    over = fresh.hold("--gpus", 1)
    assert fresh.wait(fresh.submit("true", "--gpus", 1, "--queue", "root.other")) == 0
    fresh.release(over)
    assert fresh.wait(over) == 0
    stop(fresh)
    assert seconds(fresh, "lostGpuHours") > 0
