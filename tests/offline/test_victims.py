"""Which pods a plan evicts. The right answers are brute force's."""

from pathlib import Path

import pytest

import berth
from berth.engine.placement.search import JobSearch
from berth.engine.preemption.victims import VictimSearch, _Finding
from tests.support import tiny

CASES = Path(__file__).with_name("victim_cases")


@pytest.mark.parametrize(
    ("case", "victims"),
    [
        ("missed-claims", ["r2"]),
        ("missed-zone", ["r2"]),
        ("missed-shares", []),
        ("evicts-though-free", []),
        ("needless-victim", ["r1"]),
        ("needless-victim-alike", ["r3"]),
        ("dearer-victim", ["r1"]),
        ("spare-gang-member", ["worker-1"]),
    ],
)
def test_a_job_is_placed_with_the_cheapest_victims(case, victims):
    pods = berth.plan(CASES / f"{case}.json").pods
    assert {pod.state for pod in pods} == {"placed"}
    assert [name.removeprefix("default/") for pod in pods for name in pod.evicts] == victims


@pytest.mark.parametrize("first", range(0, 400, 100))
def test_brute_force_finds_nothing_better_on_tiny_clusters(first):
    counts, faults = tiny.tally(range(first, first + 100))
    assert faults == {}
    assert min(counts["free"], counts["preempts"], counts["blocked"]) >= 10


def test_brute_force_notices_a_search_that_stops_at_its_first_answer(monkeypatch):
    monkeypatch.setattr(VictimSearch, "_spare", lambda _, choice: choice)
    monkeypatch.setattr(
        VictimSearch, "_solve", lambda _, usable, best, is_last: _Finding(best, True)
    )
    monkeypatch.setattr(JobSearch, "_by_solver", lambda _, trial: (False, None))
    counts, _ = tiny.tally(range(150))
    assert counts["MISSED"]
    assert counts["NEEDLESS VICTIM"] + counts["DEARER VICTIMS"]
