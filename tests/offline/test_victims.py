"""Which pods a plan evicts. The right answers are brute force's."""

from pathlib import Path

import pytest

import berth
from berth.engine.placement.search import JobSearch
from berth.engine.preemption.choices import Finding
from berth.engine.preemption.victims import VictimSearch
from tests.support import claims, storage, tiny
from tests.support.manifests import manifest
from tests.support.objects import node, pod

CASES = Path(__file__).with_name("victim_cases")
VIP = {"priority": 100}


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
    assert {each.state for each in pods} == {"placed"}
    assert [name.removeprefix("default/") for each in pods for name in each.evicts] == victims


@pytest.mark.parametrize("first", range(0, 200, 100))
def test_brute_force_finds_nothing_better_on_tiny_clusters(first):
    counts, faults = tiny.tally(range(first, first + 100))
    assert faults == {}
    assert min(counts["free"], counts["preempts"], counts["blocked"]) >= 10


def test_brute_force_notices_a_search_that_stops_at_its_first_answer(monkeypatch):
    monkeypatch.setattr(
        VictimSearch, "_solve", lambda _, usable, best, is_last: Finding(best, True)
    )
    monkeypatch.setattr(JobSearch, "_by_solver", lambda _, trial: (False, None))
    counts, _ = tiny.tally(range(150))
    assert counts["MISSED"]
    assert counts["NEEDLESS VICTIM"] + counts["DEARER VICTIMS"]


def gang_of(*pods):
    for each in pods:
        each["metadata"]["labels"]["scheduling.x-k8s.io/pod-group"] = "g"
    spec = {"minMember": len(pods)}
    return [manifest("scheduling.x-k8s.io/v1alpha1", "PodGroup", "g", spec=spec), *pods]


def victims_of(documents):
    pods = berth.plan([node("a", cpu="4"), node("b", cpu="4"), *documents]).pods
    assert {each.state for each in pods} == {"placed"}
    return [name for each in pods for name in each.evicts]


def test_a_volume_s_holder_is_evicted_for_a_member_that_goes_to_another_node():
    data = {"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]}
    running = pod("holder", cpu="1", nodeName="a", **data), pod("x", cpu="3", nodeName="a", **VIP)
    job = gang_of(pod("large", cpu="4", **data, **VIP), pod("small", cpu="1", **VIP))
    volume = storage.bound("data", mode="ReadWriteOncePod")
    assert victims_of([*volume, *running, *job]) == ["default/holder"]


def test_the_holder_of_network_devices_is_evicted_once_for_members_on_two_nodes():
    def claiming(name, **fields):
        return pod(name, resourceClaims=[{"name": "c", "resourceClaimName": name}], **fields)

    holder = claiming("holder", cpu="1", nodeName="a")
    holder["metadata"]["uid"] = "holder"
    documents = [
        claims.device_class(),
        claims.resource_slice(claims.gpus(2), None, pool="net", allNodes=True),
        claims.held("holder", "gpu-0", "gpu-1", node=None, pool="net", pods=["holder"]),
        holder,
        *map(claims.claim, "pq"),
        *gang_of(*(claiming(name, cpu="3", **VIP) for name in "pq")),
    ]
    assert victims_of(documents) == ["default/holder"]
