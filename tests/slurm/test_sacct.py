"""The exports of a real Slurm, beside sums that share no code with the reader."""

import json
from collections import Counter, defaultdict
from datetime import datetime
from pathlib import Path

import pytest

from berth.formats.traces.kinds import read_log
from berth.formats.traces.trace import read_lines
from tests.support.command import run

RECORDED = Path(__file__).with_name("recorded")
WITH_ELAPSED = "usual", "steps", "raw", "free_text", "all"


def plain_sums(with_running):
    """From the one export that has no free text and no steps, and by the clock where it can."""
    sums = defaultdict(Counter)
    for line in (RECORDED / "usual.txt").read_text().splitlines()[1:]:
        _, user, account, _, start, end, elapsed, _, tres, state = line.split("|")
        if not tres or (state == "RUNNING" and not with_running):
            continue
        seconds = int(elapsed[-2:])
        if state != "RUNNING":
            seconds = (datetime.fromisoformat(end) - datetime.fromisoformat(start)).seconds
        held = dict(each.split("=") for each in tres.split(","))
        gpus, memory = int(held.get("gres/gpu", 0)), held["mem"]
        sums[account, user].update(
            gpuHours=gpus * seconds,
            cpuHours=int(held["cpu"]) * seconds,
            memoryGiBHours=int(memory[:-1]) / {"M": 1024, "G": 1}[memory[-1]] * seconds,
            lostGpuHours=gpus * seconds * (state in ("PREEMPTED", "REQUEUED")),
        )
    return sums


def usage(name, *flags):
    return json.loads(run("usage", RECORDED / f"{name}.txt", *flags, "-o", "json").stdout)


@pytest.mark.parametrize("name", [*WITH_ELAPSED, "no_elapsed"])
def test_usage_is_the_plain_sum(name):
    """The exports were made one after another, so the job that runs differs by a second or so."""
    expected = plain_sums(with_running=False)
    running = read_log(read_lines(RECORDED / f"{name}.txt")).records[-1]
    assert (running.user, running.request.gpus) == ("cy", (("a100", 1),))
    seconds = running.seconds
    assert 7 <= seconds <= 10 or name == "no_elapsed"
    expected["bio", "cy"].update(
        gpuHours=seconds, cpuHours=seconds, memoryGiBHours=seconds * 500 / 1024
    )
    rows = {(row["queue"], row["user"]): row for row in usage(name)["rows"]}
    assert rows.keys() == expected.keys()
    for whose, amounts in expected.items():
        assert {it: rows[whose][it] * 3600 for it in amounts} == pytest.approx(dict(amounts))


def test_the_running_job_counts_for_its_elapsed_time():
    total = sum(each["gpuHours"] for each in plain_sums(with_running=True).values())
    by_model = {row["model"]: row["gpuHours"] for row in usage("usual", "--by", "model")["rows"]}
    assert by_model["a100"] + by_model["t4"] == pytest.approx(total / 3600)
    assert by_model[""] == 0


@pytest.mark.parametrize("name", WITH_ELAPSED)
def test_only_the_jobs_that_never_started_are_warned_of(name):
    [warning] = usage(name)["warnings"]
    assert warning.endswith("jobs that never started are left out: 2")


@pytest.mark.parametrize("name", WITH_ELAPSED)
def test_every_run_replays_on_nodes_like_its_own(name):
    flags = "--nodes", "3x4,cpu=16,mem=1000000", "-o", "json"
    [report] = json.loads(run("replay", RECORDED / f"{name}.txt", *flags).stdout)["runs"]
    started = (RECORDED / "usual.txt").read_text().count("cpu=")
    assert (report["waits"]["jobs"], list(report["queues"])) == (started, ["bio", "physics"])


def test_the_recording_has_every_trap():
    text = (RECORDED / "steps.txt").read_text()
    traps = "a|b|c", ".batch|", "_[1-9]|", "+1|", "node=3", "gres/gpu:t4=", "|None|", "|Unknown|"
    states = "TIMEOUT", "REQUEUED", "PREEMPTED", "CANCELLED by", "FAILED", "RUNNING", "PENDING"
    assert [each for each in (*traps, *states) if each not in text] == []
