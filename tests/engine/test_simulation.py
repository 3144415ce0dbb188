"""Every ledger at once. `python -m benchmarks.simulate` runs the same for longer."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from berth.engine.gangs.lifecycle import Gangs
from berth.engine.waiting.backlog import Backlog
from berth.fit.affinity import AffinityLedger
from berth.fit.claims.allocations import Allocations
from berth.fit.cpus.ledger import CpuLedger
from berth.fit.labels import LabelFilter
from berth.fit.ports import PortLedger
from berth.fit.resources import ResourceLedger
from berth.fit.shares.ledger import ShareLedger
from berth.fit.spread import SpreadFilter
from berth.fit.taints import TaintFilter
from berth.fit.volumes.ledger import VolumeLedger
from berth.queues.applications import Applications
from berth.queues.tree import Account
from tests.support.simulation import History
from tests.support.simulation.coverage import INCURABLE, LEDGERS
from tests.support.simulation.dialects import DIALECTS

SEEDS = range(200)
"""A search among them ends with the first that serves, so it survives a change of policy."""


@pytest.mark.parametrize("seed", range(3))
def test_the_cache_hold_after_every_event(seed):
    counts = History(seed, changes=30).run().counts
    assert counts["checks"] > counts["events"] > 50


@pytest.mark.parametrize("dialect", DIALECTS)
def test_no_queue_goes_over_a_limit_under_a_dialect(dialect):
    counts = Counter()
    for seed in SEEDS:
        counts += History(seed, changes=30, check_every=10, dialect=dialect).run().counts
        if seed >= 2 and counts["refused quota"] and counts["preempted for quota"]:
            return
    pytest.fail("no seed has both a refusal and an eviction")


def test_a_placeholder_leaves_no_request_behind():
    history = History(110, check_every=0, dialect="koordinator").run()
    assert history.counts["decision Placed"]


@pytest.mark.parametrize("ledger", LEDGERS)
def test_each_ledger_grants_refuses_and_is_preempted_for(ledger):
    verbs = ["granted", "refused", *["preempted for"] * (ledger not in INCURABLE)]
    counts = Counter()
    for seed in SEEDS:
        counts += History(seed, changes=25, check_every=40, focus=ledger).run().counts
        if all(counts[f"{verb} {ledger}"] for verb in verbs):
            return
    pytest.fail(f"it never got that far: {counts}")


def nothing(*_, **__):
    return None


def no_hints(*_):
    return ()


@pytest.mark.parametrize(
    ("focus", "owner", "method", "fault", "finding"),
    [
        ("resources", ResourceLedger, "take", no_hints, "against .*resources"),
        ("labels", LabelFilter, "need", nothing, "against .*labels"),
        ("taints", TaintFilter, "need", nothing, "against .*taints"),
        ("ports", PortLedger, "need", nothing, "against .*ports"),
        ("affinity", AffinityLedger, "need", nothing, "against .*affinity"),
        ("spread", SpreadFilter, "need", nothing, "against .*spread"),
        ("gangs", Gangs, "attempt", nothing, "is (partly|left partly) bound"),
        ("claims", Allocations, "_count", nothing, "a device is given out twice|against .*claims"),
        ("shares", ShareLedger, "need", nothing, "against .*shares|has the wrong share"),
        ("cpus", CpuLedger, "need", nothing, "kubelet has no cores"),
        ("volumes", VolumeLedger, "need", nothing, "against .*volumes|without its volume"),
        ("quota", Account, "exceeded", nothing, "against .*quota"),
        ("resources", Backlog, "wake", nothing, "is left asleep"),
        ("resources", Applications, "finish", nothing, "left behind: .*applications"),
    ],
)
def test_the_judge_alone_finds_a_planted_fault(monkeypatch, focus, owner, method, fault, finding):
    monkeypatch.setattr(owner, method, fault)
    with pytest.raises(AssertionError, match=finding):
        all(History(seed, changes=25, check_every=0, focus=focus).run() for seed in SEEDS)


def test_check_finds_a_leak_and_the_failure_says_how_to_replay_it(monkeypatch):
    monkeypatch.setattr(ResourceLedger, "release", no_hints)
    with pytest.raises(AssertionError, match=r"(?s)usage of .*simulate .*--replay 7$"):
        History(7).run()


def test_a_seed_replays_alike_under_any_hash_seed():
    command = [sys.executable, "-m", "benchmarks.simulate", "--replay=4", "--check-every=0"]
    options = {"cwd": Path(__file__).parents[2], "text": True}
    logs = [
        subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": seed}, **options)
        for seed in "12"
    ]
    assert logs[0] == logs[1]
    assert "Placed" in logs[0]
