"""Node locks on a real API server. Most cases are failures that HAMi's users have reported."""

import json
import re
import subprocess
import sys
import time

import pytest

from tests.support import objects
from tests.support.control_plane import path_of
from tests.support.device_plugin import DSMLU, SHARED, Plugins
from tests.support.manifests import manifest
from tests.support.processes import wait_for
from tests.support.scheduler import events_of, nodes_of_pods, wait_until_bound
from tests.support.share_cluster import (
    annotations_of,
    lock_value,
    locks_of,
    node_of,
    placed_by_hami,
    set_phase,
    wait_for_node,
    wait_until_served,
    wait_until_unlocked,
)
from tests.support.shares import NPU, card, card_node, gpu, mlu, npu, share_pod

NODE = card_node("n1", card("a"), mlus=1, others={NPU: [npu("npu")]})
TIME = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ"


def with_locks(node, name, locks):
    metadata = node["metadata"]
    annotations = metadata["annotations"] | locks
    return node | {"metadata": metadata | {"name": name, "annotations": annotations}}


def after_a_round(cluster, name="probe"):
    """A plain pod that is created later is bound, so the scheduler has seen all before it."""
    wait_for_node(cluster, cluster.api.create(objects.pod(name)))


def test_a_lock_that_a_plugin_leaves_behind_does_not_hold_up_the_next_pod(cluster, start):
    cluster.api.create_all([NODE, share_pod("p", gpu(1000)), share_pod("q", gpu(1000))])
    with Plugins(cluster, leak=True) as plugins:
        scheduler = start()
        wait_until_served(plugins, 2)
        wait_until_unlocked(cluster, NODE)
    wait_for("a count", lambda: scheduler.metric('berth_locks_cleared_total{reason="served"}') == 2)
    wait_for("a clean node", lambda: "berth/last-bind" not in annotations_of(cluster, NODE))


@pytest.mark.parametrize("ending", ["deleted", "recreated", "failed"])
def test_a_lock_goes_with_its_owner(cluster, start, ending):
    first, second = share_pod("a", gpu(1000)), share_pod("b", gpu(1000))
    cluster.api.create_all([NODE, first])
    start()
    wait_for_node(cluster, first)
    cluster.api.create(second)
    after_a_round(cluster)
    assert re.fullmatch(f"{TIME},default,a", locks_of(cluster, NODE)[SHARED])
    assert node_of(cluster, second) is None

    if ending == "failed":
        set_phase(cluster, first, "Failed")
    else:
        cluster.api.delete(path_of(first))
    if ending == "recreated":
        cluster.api.create(share_pod("a", gpu(1000), schedulerName="another"))
    wait_for_node(cluster, second)
    assert locks_of(cluster, NODE)[SHARED].endswith(",default,b")


def test_forty_pods_for_one_node_bind_in_turn_without_a_failure(cluster, start):
    node = card_node("n1", *(card(f"c{n}") for n in range(4)))
    pods = [share_pod(f"p{n}", gpu(1000 + n)) for n in range(40)]
    cluster.api.create_all([node, *pods])
    with Plugins(cluster) as plugins:
        start()
        wait_until_served(plugins, 40)
    given = {pod: int(devices.split(",")[2]) for pod, _, devices in plugins.served}
    assert given == {f"p{n}": 1000 + n for n in range(40)}
    events = cluster.api.items("/apis/events.k8s.io/v1/events")
    assert {event["reason"] for event in events} == {"Scheduled"}


def test_a_long_queue_at_a_stuck_node_holds_up_no_other_node(cluster, start):
    stuck = card_node("stuck", *(card(f"c{n}") for n in range(10)))
    to_stuck = {"nodeSelector": {"kubernetes.io/hostname": "stuck"}}
    cluster.api.create_all([stuck, *(share_pod(f"p{n}", gpu(1), **to_stuck) for n in range(100))])
    start()
    wait_until_bound(cluster, 1)
    elsewhere = share_pod("q", gpu(1), nodeSelector={"kubernetes.io/hostname": "n1"})
    cluster.api.create_all([NODE, elsewhere, objects.pod("plain")])
    bound = wait_until_bound(cluster, 3)
    assert (len(bound), bound["q"], "plain" in bound) == (3, "n1", True)


def test_the_lock_names_a_pod_until_all_of_its_containers_are_served(cluster, start):
    pods = [share_pod(f"p{n}", gpu(100 + n), gpu(200 + n), init=[gpu(300 + n)]) for n in range(3)]
    cluster.api.create_all([NODE, *pods])
    with Plugins(cluster, pause=0.03) as plugins:
        start()
        wait_until_served(plugins, 9)
    assert sorted(plugins.served) == sorted(
        (f"p{n}", container, f"a,NVIDIA,{size + n},0:")
        for n in range(3)
        for container, size in (("app0", 100), ("app1", 200), ("init0", 300))
    )


def test_cambricons_plugin_releases_the_very_key_that_was_written(cluster, start):
    first, second = share_pod("mlu", mlu(20, 10)), share_pod("gpu", gpu(1000))
    cluster.api.create_all([NODE, first])
    scheduler = start()
    wait_for_node(cluster, first)
    cluster.api.create(second)
    [(key, value)] = locks_of(cluster, NODE).items()
    assert (key, bool(re.fullmatch(TIME, value))) == (DSMLU, True)

    with Plugins(cluster) as plugins:
        wait_until_served(plugins, 2)
        wait_until_unlocked(cluster, NODE)
    assert plugins.served == [("mlu", "app0", "0_10_20"), ("gpu", "app0", "a,NVIDIA,1000,0:")]
    assert plugins.released[0] == (DSMLU, value)
    assert not scheduler.logged("has expired")


def test_two_mlu_pods_are_never_unassigned_on_one_node(cluster, start):
    cluster.api.create_all([NODE, *(share_pod(f"p{n}", mlu(10 + n)) for n in range(4))])
    with Plugins(cluster, pause=0.02) as plugins:
        start()
        wait_until_served(plugins, 4)
    assert sorted(plugins.served) == [(f"p{n}", "app0", f"0_10_{10 + n}") for n in range(4)]


def test_a_pod_with_three_vendors_takes_each_key_once_and_gets_back_one_dropped_early(
    cluster, start
):
    mixed = share_pod("mixed", gpu(1000), {NPU: 1, f"{NPU}-memory": 100}, mlu())
    cluster.api.create_all([NODE, mixed])
    start()
    wait_for_node(cluster, mixed)
    held = locks_of(cluster, NODE)
    assert held == {SHARED: f"{held[DSMLU]},default,mixed", DSMLU: held[DSMLU]}

    cluster.api.create(share_pod("next", gpu(2000)))
    cluster.api.patch(path_of(NODE), {"metadata": {"annotations": {SHARED: None}}})
    wait_for("the lock", lambda: locks_of(cluster, NODE).get(SHARED, "").endswith(",mixed"))
    with Plugins(cluster, pause=0.05) as plugins:
        wait_until_served(plugins, 4)
        wait_until_unlocked(cluster, NODE)
    assert [given for _, _, given in plugins.served] == [
        "a,NVIDIA,1000,0:",
        "npu,Ascend910B3,16384,0:vir05_1c_16g",
        "0_10_20",
        "a,NVIDIA,2000,0:",
    ]


@pytest.mark.parametrize("first", [gpu(2000), {NPU: 1, f"{NPU}-memory": 100}])
def test_a_plugin_that_finds_the_lock_gone_early_cannot_take_an_older_pod(cluster, start, first):
    pulling = placed_by_hami("a-pulling", "a,NVIDIA,1000,0:;")
    pod = share_pod("p", first, {NPU: 1, f"{NPU}-memory": 100})
    cluster.api.create_all([NODE, pulling, pod])
    scheduler = start()
    wait_for_node(cluster, pod)
    scheduler.stop()  # So it cannot win the race to restore the lock.
    with Plugins(cluster, ignored=["a-pulling"]) as plugins:
        wait_until_served(plugins, 2)


def test_the_other_vendors_are_served_through_the_shared_lock(cluster, start):
    counts = {"hygon.com/dcunum": "dcu", "amd.com/gpu": "amd", "birentech.com/gpu": "br"}
    cards = {count: [card(id, type="MI300X", devcore=100)] for count, id in counts.items()}
    pods = [share_pod(id, {count: 1}) for count, id in counts.items()]
    cluster.api.create_all([card_node(others=cards), *pods])
    with Plugins(cluster) as plugins:
        start()
        wait_until_served(plugins, 3)
    assert sorted(given for _, _, given in plugins.served) == [
        "amd,MI300X,16000,100:",
        "br,Biren,0,0:",
        "dcu,DCU,16000,100:",
    ]


def test_locks_found_at_the_start_are_each_judged(cluster, start):
    kept = {
        "awaited": {SHARED: lock_value("awaited")},
        "others": {SHARED: lock_value("unbound")},
        "nameless": {DSMLU: lock_value()},
    }
    quietly = {"orphaned": {SHARED: lock_value("nobody")}, "served": {SHARED: lock_value("served")}}
    loudly = {
        "expired": {SHARED: lock_value("unbound", age=301), DSMLU: lock_value(age=121)},
        "malformed": {SHARED: "yesterday"},
    }
    nodes = {name: with_locks(NODE, name, each) for name, each in (kept | quietly | loudly).items()}
    cluster.api.create_all(
        [
            *nodes.values(),
            placed_by_hami("awaited", "a,NVIDIA,1000,0:;", phase="allocating", on="awaited"),
            placed_by_hami("served", "a,NVIDIA,1000,0:;", on="served"),
            share_pod("unbound", gpu(1000), schedulerName="hami-scheduler"),
        ]
    )
    start()
    for name in quietly | loudly:
        wait_until_unlocked(cluster, nodes[name])
    wait_for(
        "events", lambda: len(events_of(cluster, "expired") + events_of(cluster, "malformed")) == 3
    )
    assert {name: locks_of(cluster, nodes[name]) for name in kept} == kept
    assert {name: events for name in nodes if (events := events_of(cluster, name))} == {
        "expired": ["NodeLockExpired"] * 2,
        "malformed": ["NodeLockMalformed"],
    }


@pytest.mark.parametrize(
    ("age", "fate"), [(400, ("Failed", "NodeLockExpired")), (0, ("Pending", None))]
)
def test_a_pod_that_no_plugin_served_is_disowned_before_the_next_binds(cluster, start, age, fate):
    overdue = placed_by_hami("overdue", "a,NVIDIA,1000,0:;", phase="allocating")
    overdue["metadata"]["annotations"]["hami.io/bind-time"] = str(int(time.time()) - age)
    pod = share_pod("p", gpu(2000))
    cluster.api.create_all(
        [with_locks(NODE, "n1", {SHARED: lock_value("overdue", 400)}), overdue, pod]
    )
    start()
    wait_for_node(cluster, pod)
    assert annotations_of(cluster, overdue)["hami.io/bind-phase"] == "failed"
    status = cluster.api.get(path_of(overdue))["status"]
    assert (status["phase"], status.get("reason")) == fate
    assert locks_of(cluster, NODE)[SHARED].endswith(",default,p")


def test_a_lock_that_another_scheduler_takes_first_is_not_overwritten(cluster, start, proxy):
    node = with_locks(NODE, "n1", {"hami.io/node-handshake": "Requesting_"})
    node["metadata"]["annotations"]["hami.io/node-handshake-Ascend910B3"] = "Requesting_"
    other = share_pod("other", gpu(1000), schedulerName="hami-scheduler")
    cluster.api.create_all([node, other, share_pod("p", gpu(1000))])
    held = proxy.hold("PATCH /api/v1/nodes", times=1)
    start(kubeconfig=proxy.kubeconfig)
    wait_for("the write", lambda: held.hits)
    theirs = {SHARED: lock_value("other")}
    cluster.api.patch(path_of(node), {"metadata": {"annotations": theirs}})
    held.release()
    wait_for("a fresh read", lambda: any("GET /api/v1/nodes/n1" in r for r in proxy.requests))
    assert (locks_of(cluster, node), nodes_of_pods(cluster)["p"]) == (theirs, None)
    cluster.api.delete(path_of(other))
    assert wait_until_bound(cluster, 1) == {"p": "n1"}


def test_the_commands_read_locks_and_renamed_resources_from_a_live_cluster(cluster):
    data = {"device-config.yaml": "nvidia: {resourceMemoryName: a.b/vram}", "other": "secret"}
    home = {"namespace": "kube-system"}
    cluster.api.create_all(
        [
            with_locks(NODE, "n1", {SHARED: lock_value("old")}),
            placed_by_hami("old", "a,NVIDIA,1000,0:;", phase="allocating"),
            manifest("v1", "ConfigMap", "hami-scheduler-device", home, data=data),
            share_pod("new", {"nvidia.com/gpu": 1, "a.b/vram": 500}),
        ]
    )

    def run(*arguments):
        command = [sys.executable, "-m", "berth", *arguments, "-o", "json"]
        return json.loads(subprocess.check_output([*command, "--kubeconfig", cluster.kubeconfig]))

    [lock] = wait_for("the lock", lambda: run("locks")["locks"])
    assert (lock["owner"], lock["state"]) == ("default/old", "held")
    [pod] = wait_for("the pod", lambda: run("plan", "--cluster")["pods"])
    assert [each["memoryMiB"] for each in pod["devices"]] == [500]
