"""Usage history on a workstation: it outlives the daemon and the jobs, and sets the order."""

import asyncio
import os
import sqlite3
import subprocess
import time
from contextlib import closing
from datetime import datetime

import pytest
import urllib3

from berth.host.daemon.main import prune
from berth.host.storage.database import Database
from berth.host.storage.store import JobStore
from berth.machine.processes import acting_as
from berth.model.usage import DAY, HOUR, Amounts, Span, UsageKey
from tests.host.test_stored import restore
from tests.support.processes import wait_for
from tests.support.workstation import CPUS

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
    fresh.berth("config", "--keep-jobs", 0)
    stop(fresh)
    with closing(Database(fresh.home.path / "state.db")) as database:
        prune(fresh.home, JobStore(database), time.time())
    assert fresh.json("queue", "--ended")["jobs"] == []
    assert seconds(fresh, "gpuHours") == pytest.approx(truth, abs=0.01)


def test_a_window_takes_the_runs_that_lie_in_it_also_after_a_restart(fresh):
    fresh.set_gpus(CARD)
    assert fresh.wait(fresh.submit("sleep 0.3", "--gpus", 1)) == 0
    between = datetime.now().astimezone().isoformat()
    job = fresh.submit("sleep 0.3")
    assert fresh.wait(job) == 0
    for _ in range(2):
        [row] = fresh.json("usage", "--since", between)["rows"]
        assert row["gpuHours"] == 0 < row["cpuHours"]
        gib = fresh.row(job)["memoryBytes"] / 2**30
        assert row["memoryGiBHours"] * HOUR == pytest.approx(ran_for(fresh, job) * gib, rel=0.01)
        stop(fresh)


def test_all_but_the_last_runs_are_folded_and_nothing_is_lost(tmp_path):
    now, key = 1000 * DAY, UsageKey("root.a", "ada")
    runs = [Span(key, now - ago - 1, now - ago, Amounts(1)) for ago in range(0, 1_000_000, 1000)]
    with closing(Database(tmp_path / "state.db")) as database:
        store = JobStore(database)
        for span in (*runs, Span(key, 1, 2, Amounts(1))):
            store.usage.stage(span)
        asyncio.run(store.durable())
        for _ in range(2):
            store.usage.compact(now, kept=10)
            spans = list(store.usage.spans())
            assert set(runs[:10]) < set(spans)
            assert len(spans) < 50
            assert sum(span.amounts.gpus for span in spans) == pytest.approx(len(runs))


def test_a_queue_file_that_appears_counts_no_run_twice(fresh):
    fresh.set_gpus(CARD)
    job = fresh.hold("--gpus", 1)
    time.sleep(1.6)
    fresh.home.queue_file.write_text(BUDGET % "stop")
    fresh.json("queue")
    fresh.release(job)
    assert fresh.wait(job) == 0
    address, token = fresh.page()
    headers = {"Authorization": f"Bearer {token}"}
    chart = urllib3.request("GET", f"{address}page/picture", headers=headers).json()["usage"]
    assert chart["runs"] == ["root.default"]


def test_a_machine_that_lost_power_used_nothing_while_it_was_off(fresh):
    started = time.time() - 5 * DAY
    with closing(sqlite3.connect(restore(fresh.home.path, 2))) as db, db:
        db.execute("DELETE FROM tasks WHERE job != 3")
        db.execute("UPDATE tasks SET started = ?", (started,))
    (record := fresh.home.runs / "a5.record").write_text('{"supervisor": 1}')
    os.utime(record, (started + HOUR, started + HOUR))
    assert seconds(fresh, "cpuHours") == pytest.approx(HOUR, abs=1)


def test_the_daemon_notes_that_a_run_still_lives(fresh):
    fresh.hold()
    stop(fresh)
    [record] = fresh.home.runs.glob("*.record")
    os.utime(record, (1, 1))
    fresh.json("queue")
    wait_for("a newer time", lambda: record.stat().st_mtime > 1)


def test_the_jobs_of_a_released_folder_are_counted_once(fresh):
    fresh.set_gpus(CARD)
    with closing(sqlite3.connect(restore(fresh.home.path, 2))) as db, db:
        db.execute("DELETE FROM tasks WHERE ended IS NULL")
        db.execute(
            "UPDATE tasks SET started = ?, ended = ?", (day := time.time() - DAY, day + 3600)
        )
    for _ in range(2):
        [row] = fresh.json("usage")["rows"]
        assert (row["queue"], row["user"], row["cpuHours"]) == ("root.lab", "ada", pytest.approx(5))
        assert row["gpuHours"] == pytest.approx(5 / 4)  # Each had 4 of the card's 16 GiB.
        stop(fresh)


def test_the_stored_sample_opens_whole(tmp_path):
    with closing(Database(restore(tmp_path, 4))) as database:
        assert list(JobStore(database).usage.spans()) == [
            Span(UsageKey("root.lab", "ada", "L4"), 3600, 7200, Amounts(1800, 3600, 225, 900))
        ]


@pytest.mark.skipif(os.geteuid() != 0, reason="kernel feature: changing user needs root")
def test_by_default_who_used_least_lately_goes_first_and_explain_says_so(fresh):
    fresh.home.path.mkdir(0o755)
    (fresh.home.path / "shared").touch()
    with closing(Database(fresh.home.database)) as database:
        store, now = JobStore(database), time.time()
        store.usage.stage(
            Span(UsageKey("root.users.root", "root"), now - DAY, now, Amounts(0, DAY))
        )
        asyncio.run(store.durable())
    fresh.spawn("daemon", "serve", stderr=subprocess.DEVNULL)
    wait_for("the daemon", fresh.daemon_pid)
    blocker = fresh.hold("--cpus", CPUS)
    heavy = fresh.submit("true", "--cpus", CPUS)
    with acting_as(54321, 54321, []):
        light = fresh.submit("true", "--cpus", CPUS)
    assert "place 2 of 2" in fresh.berth("explain", heavy).stdout
    fresh.release(blocker)
    assert fresh.wait(heavy, light) == 0
    assert fresh.row(light)["started"] < fresh.row(heavy)["started"]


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
