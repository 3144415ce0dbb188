"""The order of users, against what a real Slurm's `sshare` gave for the same tree and usage."""

import json
from itertools import combinations
from pathlib import Path

import pytest

from berth.engine.messages import PodGone, UsageSeen
from berth.model.usage import HOUR, Amounts, History, Span, UsageKey
from tests.support.model import node
from tests.support.queues import World, job, queues

CASES = json.loads(
    Path(__file__).with_name("recorded").joinpath("slurm_fair_tree.json").read_text()
)


def queue(case, name, shares=1):
    users = (f"{it['name']}={it['shares']}" for it in case["users"] if it["account"] == name)
    below = (it for it in case["accounts"] if it["parent"] == name)
    return {
        "name": name,
        "properties": {
            "berth.fair-share.half-life": "7d",
            "berth.fair-share.weight": str(shares),
            "berth.fair-share.user-weights": ",".join(users),
        },
        "queues": [queue(case, it["name"], it["shares"]) for it in below],
    }


def lineage(case, name):
    account = next((it for it in case["accounts"] if it["name"] == name), None)
    return [*lineage(case, account["parent"]), account] if account else []


def in_berths_order(case, users):
    """Each has one job, and they run in turn, in no time."""
    paths = [".".join(["top", *(it["name"] for it in lineage(case, u["account"]))]) for u in users]
    world = World(node("n", 1, 1))
    world.now = now = 1000 * HOUR
    spans = [
        Span(UsageKey(f"root.{path}", it["name"]), now - HOUR, now, Amounts(cpus=it["rawUsage"]))
        for it, path in zip(users, paths, strict=True)
    ]
    jobs = [job(str(n), paths[n], user=it["name"], cpu=1) for n, it in enumerate(users)]
    tree = queues(json.dumps(queue(case, "root") | {"name": "top"}))
    world.run(tree, UsageSeen(History(spans, now)), *jobs)
    while world.running:
        [name] = world.running
        yield users[int(name)]
        world.run(PodGone(name))


@pytest.mark.parametrize("case", CASES["cases"])
def test_users_go_in_the_order_of_sshare(case):
    """Slurm merges accounts that are exactly level, where Berth takes one after the other."""
    users = [it for it in case["users"] if it["account"] != "root"]
    order, compared = list(in_berths_order(case, users)), 0
    assert len(order) == len(users)
    for first, later in combinations(order, 2):
        paths = zip(lineage(case, first["account"]), lineage(case, later["account"]), strict=False)
        fork = next((pair for pair in paths if pair[0] is not pair[1]), None)
        if not (fork and fork[0]["levelFS"] == fork[1]["levelFS"] != "inf"):
            assert first["fairShare"] >= later["fairShare"]
            compared += 1
    assert compared
