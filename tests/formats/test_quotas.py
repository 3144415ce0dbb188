"""A plan makes no pod that a ResourceQuota would keep the API server from creating."""

import random

import pytest

import berth
from tests.support import storage
from tests.support.control_plane import Rejected
from tests.support.installed import set_status
from tests.support.manifests import (
    bare_pod,
    container,
    dumped,
    manifest,
    pods_of,
    sidecar,
    template,
    workload,
)
from tests.support.objects import namespace, node
from tests.support.processes import wait_for

HIGH = manifest("scheduling.k8s.io/v1", "PriorityClass", "high", value=1)
OF_HIGH = {"scopeName": "PriorityClass", "operator": "In", "values": ["high"]}
SPECS = [
    {"hard": {"cpu": "9", "pods": "7"}},
    {"hard": {"requests.memory": "5Gi", "limits.cpu": "14", "requests.example.com/fpga": "3"}},
    {"hard": {"pods": "2"}, "scopes": ["BestEffort"]},
    {"hard": {"limits.memory": "4Gi"}, "scopes": ["NotTerminating", "NotBestEffort"]},
    {"hard": {"count/pods": "3"}, "scopeSelector": {"matchExpressions": [OF_HIGH]}},
]


def quota(hard, status=None, **spec):
    return workload("v1", "ResourceQuota", "q", status=status, hard=hard, **spec)


def random_pod(chance, name, home):
    def sized(make, name):
        limits = {"cpu": chance.randint(1, 3), "memory": "1Gi", "example.com/fpga": 1}
        limits = {key: value for key, value in limits.items() if chance.random() < 0.7}
        requests = {"cpu": "500m"} if chance.random() < 0.4 else {}
        return make(name, **({"limits": limits, "requests": requests} if is_sized else {}))

    is_sized = chance.random() < 0.75
    return bare_pod(
        name,
        {"namespace": home},
        containers=[sized(container, "main")],
        initContainers=[sized(chance.choice([container, sidecar]), "first")] * chance.randint(0, 1),
        activeDeadlineSeconds=chance.choice([None, 60]),
        priorityClassName=chance.choice([None, "high"]),
    )


def test_random_pods_are_refused_as_by_the_server(cluster):
    chance, api, verdicts = random.Random(1), cluster.api, []
    api.create(HIGH)

    def is_created(written):
        try:
            return bool(api.create(written))
        except Rejected as rejection:
            assert "quota" in str(rejection)  # noqa: PT017
            return False

    for number, spec in enumerate(SPECS * 2):
        home, written = f"team{number}", quota(**spec)
        written["metadata"]["namespace"] = home
        api.create(namespace(home))
        api.create(written)
        set_status(cluster, written, hard=spec["hard"], used=dict.fromkeys(spec["hard"], "0"))
        pods = [random_pod(chance, f"p{n}", home) for n in range(25)]
        wait_for("the quota to count", lambda home=home: _is_enforced(api, home))
        theirs = list(map(is_created, pods))
        assert [not each.obstacles for each in pods_of(HIGH, written, *pods)] == theirs, spec
        verdicts += theirs
    assert 50 < sum(verdicts) < 200


def _is_enforced(api, home):
    try:
        api.request("POST", f"/api/v1/namespaces/{home}/pods?dryRun=All", bare_pod())
    except Rejected as rejection:
        return "status unknown" not in str(rejection)
    return True


def states(*objects):
    return [each.state for each in berth.plan(node("n", cpu="64"), objects).pods]


def web(replicas, cpu="1"):
    return workload("apps/v1", "Deployment", replicas=replicas, template=template(cpu=cpu))


def test_what_runs_counts_and_so_does_the_status():
    running = dumped(bare_pod(nodeName="n", **template()["spec"]))
    assert states(quota({"cpu": 2}), running, web(2)) == ["placed", "waiting"]
    assert states(quota({"cpu": 2}, {"used": {"cpu": "2"}}), running, web(1)) == ["waiting"]
    assert states(quota({"limits.cpu": 2}), web(1)) == ["rejected"]


def test_a_replaced_pod_gives_its_share_back():
    old = dumped(
        bare_pod(metadata={"labels": {"app": "web"}}, nodeName="n", **template()["spec"]), web(1)
    )
    full = quota({"cpu": 2}, {"used": {"cpu": "1"}})
    assert states(full, dumped(web(1)), old, web(1, cpu="2")) == ["placed"]


@pytest.mark.parametrize(
    ("hard", "expected"),
    [
        ({"requests.storage": "25Gi"}, ["placed", "placed", "waiting"]),
        (
            {"fast.storageclass.storage.k8s.io/persistentvolumeclaims": 1},
            ["placed", "waiting", "waiting"],
        ),
        ({"count/statefulsets.apps": 0}, ["waiting"] * 3),
        ({"services": 0}, ["placed"] * 3),
    ],
)
def test_claims_and_workloads_count(hard, expected):
    claims = [{"metadata": {"name": "data"}, "spec": storage.claim_spec(of=None)}]
    members = workload(
        "apps/v1", "StatefulSet", replicas=3, template=template(), volumeClaimTemplates=claims
    )
    fast = storage.storage_class("fast", storage.DRIVER, default=True)
    assert states(quota(hard), fast, members) == expected


def test_a_pod_waits_for_a_new_claim_that_is_refused():
    fast = storage.storage_class("fast", storage.DRIVER)
    user = bare_pod(volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}])
    claim, small = storage.claim("data", of="fast"), quota({"requests.storage": "1Gi"})
    assert states(small, fast, claim, user) == ["waiting"]
    assert states(small, fast, dumped(claim), user) == ["placed"]


def test_headroom_stops_at_the_quota():
    plan = berth.plan(node("n", cpu="64"), quota({"cpu": 7}), web(2), headroom=True)
    assert plan.workloads[0].headroom == berth.Headroom(2, 5, True)
