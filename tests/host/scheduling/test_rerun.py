"""`berth rerun` keeps what a job came after."""

import itertools
import sqlite3
import time
from contextlib import closing

import pytest

from berth.host.storage.database import Database
from berth.host.storage.store import JobStore

FAILS_ONCE = "f=tried-$1-$BERTH_ARRAY_INDEX; test -e $f || { touch $f; exit 1; }"
_serial = itertools.count()


def flaky(station, then, *flags):
    return station.submit(f"set -- {next(_serial)}; {FAILS_ONCE}; {then}", *flags)


def rerun(station, *arguments):
    result = station.berth("rerun", *arguments)
    assert result.exit_code == 0, result.output
    return result.stdout.strip()


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_a_chain_runs_in_its_own_order_however_it_is_rerun(station, order):
    name = f"steps-{next(_serial)}"
    chain = [flaky(station, f"sleep 0.1; echo 0 >> {name}")]
    for step in (1, 2):
        chain.append(station.submit(f"echo {step} >> {name}", "--after", chain[-1]))
    assert station.wait(chain[-1]) == 143
    assert station.wait(*(rerun(station, chain[step]) for step in order)) == 0
    assert station.words(name) == ["0", "1", "2"]


def test_it_waits_for_every_failed_task_and_says_so_also_after_a_restart(fresh):
    array = flaky(fresh, "true", "--array", "0-1")
    fresh.wait(second := fresh.submit("true", "--after", array))
    result = fresh.berth("rerun", second)
    assert f"waits until `berth rerun {array}` does" in result.stderr
    assert fresh.wait(rerun(fresh, f"{array}.0")) == 0
    fresh.kill_daemon()
    assert f"job {array} (which did not succeed" in fresh.why(again := result.stdout.strip())
    rerun(fresh, f"{array}.1")
    assert fresh.wait(again) == 0


@pytest.mark.parametrize("dependency_first", [False, True])
def test_it_is_cancelled_if_its_dependency_fails_after_it_was_submitted(station, dependency_first):
    first = station.submit("false")
    station.wait(second := station.submit("true", "--after", first))
    blocker = station.hold_machine()
    if dependency_first:
        cause = rerun(station, first)
    again = rerun(station, second)
    if not dependency_first:
        cause = rerun(station, first)
    station.release(blocker)
    assert station.wait(again) == 143
    assert f"after job {cause}, which did not succeed" in station.row(again)["message"]
    assert station.codes(rerun(station, again)) == ["Dependency"]


def test_it_waits_however_often_its_dependency_had_failed_before(station):
    prep = station.submit("test -e mended")
    station.wait(train := station.submit("true", "--after", prep))
    assert station.wait(second := rerun(station, prep)) == 1
    result = station.berth("rerun", train)
    assert f"waits until `berth rerun {second}` does" in result.stderr
    (station.folder / "mended").touch()
    rerun(station, prep)
    assert station.wait(result.stdout.strip()) == 0


def test_a_rerun_that_was_stored_without_its_original_is_not_denied(fresh):
    prep = flaky(fresh, "true")
    fresh.wait(train := fresh.submit("true", "--after", prep))
    assert fresh.wait(rerun(fresh, prep)) == 0
    fresh.berth("daemon", "stop")
    with closing(sqlite3.connect(fresh.home.database)) as db, db:
        db.execute("UPDATE jobs SET original = NULL")
    result = fresh.berth("rerun", train)
    assert "if another job has done its work" in result.stderr
    assert fresh.why(again := result.stdout.strip()).endswith(f"waits for `berth rerun {prep}`)")
    rerun(fresh, prep)
    assert fresh.wait(again) == 0


def test_one_that_has_not_started_goes_behind_a_new_run_of_its_dependency(station):
    first = station.submit("echo first >> behind")
    station.wait(second := station.submit("echo second >> behind", "--after", first))
    blocker = station.hold_machine()
    again = rerun(station, second)
    rerun_of_first = rerun(station, first)
    assert station.why(again) == f"runs after job {rerun_of_first}"
    station.release(blocker)
    assert (station.wait(again), station.words("behind")) == (0, ["first", "second"] * 2)


def test_a_pruned_dependency_is_not_taken_for_a_success(fresh):
    failed, passed = fresh.submit("false"), fresh.submit("true")
    after_failed, after_passed = (fresh.submit("true", "--after", it) for it in (failed, passed))
    fresh.wait(after_failed, after_passed)
    waiting = rerun(fresh, after_failed)
    fresh.berth("daemon", "stop")
    with closing(Database(fresh.home.database)) as database:
        assert JobStore(database).expired(time.time(), 0) == [2, 3, 4]
    fresh.berth("cancel", waiting)
    fresh.berth("daemon", "stop")
    with closing(Database(fresh.home.database)) as database:
        JobStore(database).forget([1, 2])
    assert "has been pruned" in fresh.berth("rerun", after_failed).stderr
    assert fresh.wait(rerun(fresh, after_passed)) == 0


def test_it_keeps_everything_else_that_was_written(fresh):
    flags = "--cpus 1 --memory 99M --time 1h --priority 3 --name n --preemptible --array 0-4:2%1"
    job = fresh.submit("true", *flags.split(), "--after", fresh.submit("true"), OWN="variable")
    fresh.wait(job)
    fresh.wait(again := rerun(fresh, job))
    fresh.berth("daemon", "stop")
    query = "SELECT spec, program, group_concat(task) FROM jobs JOIN tasks ON job = id WHERE id = ?"
    with closing(sqlite3.connect(fresh.home.database)) as db:
        assert db.execute(query, (again,)).fetchall() == db.execute(query, (job,)).fetchall()
