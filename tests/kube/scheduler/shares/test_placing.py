"""Shares on a real API server: adoption, rollback, policies, metrics and the handshake."""

import json

import pytest
import urllib3

from tests.support.control_plane import path_of
from tests.support.device_plugin import SHARED, Plugins
from tests.support.manifests import manifest
from tests.support.processes import wait_for
from tests.support.scheduler import events_of, nodes_of_pods, wait_for_condition
from tests.support.share_cluster import (
    annotations_of,
    locks_of,
    node_of,
    placed_by_hami,
    set_phase,
    wait_for_node,
    wait_until_served,
    wait_until_unlocked,
)
from tests.support.shares import (
    NPU,
    RECORD,
    card,
    card_node,
    gpu,
    mig_card,
    npu,
    quota,
    share_pod,
)

NODE = card_node("n1", card("a"))


def is_leaving(cluster, pod):
    return "deletionTimestamp" in cluster.api.get(path_of(pod))["metadata"]


@pytest.mark.parametrize("by", ["berth", "hami"])
def test_an_init_container_without_a_card_keeps_its_place_in_the_record(cluster, start, by):
    if by == "berth":
        first = share_pod("first", gpu(10000), init=[{}])
    else:
        first = placed_by_hami("first", "a,NVIDIA,10000,0:;", gpu(10000), init=[{}])
    cluster.api.create_all([NODE, first])
    start()
    wait_for_node(cluster, first)
    set_phase(cluster, first, "Running")
    second = cluster.api.create(share_pod("second", gpu(10000)))
    wait_for_condition(cluster, second, "at most 6,000 MiB is free")
    assert annotations_of(cluster, first)[RECORD].startswith(";") == (by == "berth")


def test_a_sidecar_is_charged_for_as_long_as_its_pod(cluster, start):
    first = share_pod("first", gpu(6000), sidecars=[gpu(6000)])
    cluster.api.create_all([NODE, first])
    start()
    wait_for_node(cluster, first)
    set_phase(cluster, first, "Running")
    second = cluster.api.create(share_pod("second", gpu(6000)))
    wait_for_condition(cluster, second, "at most 4,000 MiB is free")


@pytest.mark.parametrize("when", ["before its Binding", "in a gap of the watch"])
def test_a_deleted_pod_gives_its_card_back(cluster, start, proxy, when):
    first = share_pod("first", gpu())
    cluster.api.create_all([NODE, first])
    held = proxy.hold("POST .*/first/binding")
    start(kubeconfig=proxy.kubeconfig)
    wait_for("its Binding", lambda: held.hits)
    if when == "in a gap of the watch":
        held.release()
        wait_for_node(cluster, first)
        held = proxy.hold("GET /api/v1/pods")
        expired = proxy.answer("GET /api/v1/pods.*watch=true", 410, times=1)
        proxy.cut("/api/v1/pods")
        wait_for("the gap", lambda: held.hits or expired.hits)
    cluster.api.delete(path_of(first))
    second = cluster.api.create(share_pod("second", gpu()))
    held.release()
    assert wait_for_node(cluster, second) == "n1"


def test_a_failed_binding_gives_back_its_card_its_quota_and_the_lock(cluster, start, proxy):
    first, second = share_pod("first", gpu(9000)), share_pod("second", gpu(9000))
    limit = quota(gpumem=9000)
    cluster.api.create_all([NODE, first])
    cluster.api.create(limit)
    hard = limit["spec"]["hard"]
    cluster.api.patch(f"{path_of(limit)}/status", {"status": {"hard": hard, "used": hard}})
    refused = proxy.answer("POST .*/first/binding", 403)
    start(kubeconfig=proxy.kubeconfig)
    wait_for("a refusal", lambda: refused.hits)
    cluster.api.create(second)
    wait_for_node(cluster, second)
    assert locks_of(cluster, NODE)[SHARED].endswith(",default,second")
    wait_for_condition(cluster, first, "ResourceQuota has 0 of 9,000 left")
    wait_for("the record to go", lambda: RECORD not in annotations_of(cluster, first))


def test_spread_goes_by_load_whatever_the_numa_nodes(cluster, start):
    nodes = [
        card_node(name, card("busy", numa=numa), card("idle", numa=1 - numa))
        for numa, name in enumerate(("n1", "n2"))
    ]
    old = (
        placed_by_hami("old1", "busy,NVIDIA,4000,0:;"),
        placed_by_hami("old2", "busy,NVIDIA,4000,0:;", on="n2"),
    )
    old[1]["metadata"]["annotations"]["hami.io/vgpu-node"] = "n2"
    spread = {"hami.io/gpu-scheduler-policy": "spread"}
    pods = [
        share_pod(
            f"p-{n}", gpu(1000), annotations=spread, nodeSelector={"kubernetes.io/hostname": n}
        )
        for n in ("n1", "n2")
    ]
    cluster.api.create_all([*nodes, *old, *pods])
    start()
    for pod in pods:
        wait_for_node(cluster, pod)
        assert annotations_of(cluster, pod)[RECORD] == "idle,NVIDIA,1000,0:;"


def gang_of_two(timeout=900):
    each = {"nvidia.com/gpu": 1, "nvidia.com/gpumem": 8000}
    parameters = f"gangSchedulingStyle=Hard placeholderTimeoutInSeconds={timeout}"
    gang = {
        "task-groups": json.dumps([{"name": "all", "minMember": 2, "minResource": each}]),
        "task-group-name": "all",
        "schedulingPolicyParameters": parameters,
    }
    annotations = {f"yunikorn.apache.org/{key}": value for key, value in gang.items()}
    labels = {"applicationId": "job"}
    return [share_pod(name, gpu(8000), annotations=annotations, labels=labels) for name in "ab"]


def test_gang_members_on_one_node_bind_back_to_back(cluster, start):
    cluster.api.create_all([NODE, *gang_of_two()])
    with Plugins(cluster) as plugins:
        start()
        wait_until_served(plugins, 2)
    assert nodes_of_pods(cluster) == {"a": "n1", "b": "n1"}


@pytest.mark.parametrize(
    "write", ["PATCH /api/v1/nodes", r"PATCH .*/pods/b\?", "POST .*/b/binding"]
)
def test_no_member_is_bound_while_another_would_be_refused(cluster, start, proxy, write):
    first, second = gang_of_two()
    cluster.api.create_all([NODE, first, second])
    refusals = proxy.answer(write, 403)
    with Plugins(cluster) as plugins:
        scheduler = start(kubeconfig=proxy.kubeconfig)
        wait_for("two attempts", lambda: len(scheduler.logged("a dry run of")) >= 2)
        assert nodes_of_pods(cluster) == {"a": None, "b": None}
        refusals.release()
        wait_until_served(plugins, 2)


def test_no_member_is_bound_while_anothers_node_is_stuck(cluster, start, proxy):
    stuck = placed_by_hami("stuck", "x,NVIDIA,1000,0:;", phase="allocating")
    nodes = [card_node(name, card(id, 9000)) for name, id in (("n1", "x"), ("n2", "y"))]
    cluster.api.create_all([*nodes, stuck, *gang_of_two()])
    with Plugins(cluster, ignored=["stuck"]) as plugins:
        start(kubeconfig=proxy.kubeconfig)
        wait_for("dry runs", lambda: sum("/binding" in line for line in proxy.requests) >= 2)
        cluster.api.create(
            share_pod("later", gpu(500), nodeSelector=nodes[1]["metadata"]["labels"])
        )
        wait_until_served(plugins, 1)
        assert {name for name, node in nodes_of_pods(cluster).items() if node} == {"stuck", "later"}
        cluster.api.delete(path_of(stuck))
        wait_until_served(plugins, 3)


def test_a_pod_behind_a_stuck_node_says_so(cluster, start):
    stuck, behind = (
        placed_by_hami("stuck", "x,NVIDIA,1000,0:;", phase="allocating"),
        share_pod("p", gpu(500)),
    )
    cluster.api.create_all([card_node("n1", card("x")), stuck, behind])
    with Plugins(cluster, ignored=["stuck"]) as plugins:
        scheduler = start()
        assert wait_for_condition(cluster, behind, "plugin of n1")["reason"] == "NodeLocked"
        assert "NodeLocked" in str(scheduler.get("/waiting").data)
        cluster.api.delete(path_of(stuck))
        wait_until_served(plugins, 1)
    assert set(wait_for("its event", lambda: events_of(cluster, "p"))) == {"Scheduled"}


def test_a_gang_is_undone_if_a_member_cannot_start_after_all(cluster, start, proxy):
    members = gang_of_two(timeout=2)
    cluster.api.create_all([NODE, *members])
    proxy.answer("POST .*/binding(?!.*dryRun)", 403, spare=1)  # Either may go first.
    with Plugins(cluster) as plugins:
        start(kubeconfig=proxy.kubeconfig)
        wait_until_served(plugins, 1)
        first, second = sorted(members, key=lambda member: not node_of(cluster, member))
        wait_for("an eviction", lambda: is_leaving(cluster, first))
    wait_until_unlocked(cluster, NODE)
    assert node_of(cluster, second) is None


def test_a_preemptor_evicts_on_the_card_that_it_gets_and_keeps_what_is_freed(cluster, start):
    node = card_node("n1", card("a"), card("b", 7000))
    low = placed_by_hami("low", "a,NVIDIA,12000,0:;", gpu(12000), schedulerName="berth")
    spared = placed_by_hami("spared", "b,NVIDIA,7000,0:;", gpu(7000), schedulerName="berth")
    urgent = manifest("scheduling.k8s.io/v1", "PriorityClass", "urgent", value=100)
    cluster.api.create_all([node, low, spared, urgent])
    high = share_pod("high", gpu(8000), priorityClassName="urgent")
    start()
    wait_for("its class", lambda: cluster.api.find(path_of(urgent)))
    cluster.api.create(high)
    wait_for("an eviction", lambda: is_leaving(cluster, low))
    thief = cluster.api.create(share_pod("thief", gpu(12000)))
    cluster.api.delete(path_of(low))
    wait_for_node(cluster, high)
    assert annotations_of(cluster, high)[RECORD] == "a,NVIDIA,8000,0:;"
    assert not is_leaving(cluster, spared)
    assert node_of(cluster, thief) is None


def test_resource_names_come_from_hamis_config_map(cluster, start):
    text = "nvidia: {resourceMemoryName: example.com/vram, memoryFactor: 1024}"
    home = {"namespace": "kube-system"}
    config = manifest(
        "v1", "ConfigMap", "hami-scheduler-device", home, data={"device-config.yaml": text}
    )
    pod = share_pod("p", {"nvidia.com/gpu": 1, "example.com/vram": 2})
    cluster.api.create_all([NODE, config, pod])
    start()
    wait_for_node(cluster, pod)
    assert annotations_of(cluster, pod)[RECORD] == "a,NVIDIA,2048,0:;"
    assert cluster.api.get(path_of(pod))["metadata"]["labels"] == {"hami.io/vgpu-node": "n1"}


def test_plugins_are_asked_for_a_handshake_and_silent_ones_lose_their_cards(cluster, start):
    key = "hami.io/node-handshake-Ascend910B3"
    alive = card_node(
        "alive", others={NPU: [npu("a")]}, annotations={key: "Reported_2026.01.01 00:00:00"}
    )
    silent = card_node(
        "silent", others={NPU: [npu("b")]}, annotations={key: "Requesting_2020-01-01 00:00:00"}
    )
    del silent["status"]["allocatable"][NPU]
    pod = share_pod("p", {NPU: 1}, nodeSelector={"kubernetes.io/hostname": "silent"})
    cluster.api.create_all([alive, silent, pod])
    start()
    wait_for("a request", lambda: annotations_of(cluster, alive)[key].startswith("Requesting_"))
    wait_for_condition(cluster, pod, f"OutOf{NPU}")
    assert annotations_of(cluster, silent)[key] == "Requesting_2020-01-01 00:00:00"


def test_metrics_have_hamis_names_and_name_pods_only_to_a_token(cluster, start, tmp_path):
    old = placed_by_hami("old", "a,NVIDIA,4000,25:;")
    sliced = placed_by_hami("sliced", "m,NVIDIA,4864,14:;")
    instance = {"containerIndex": 0, "deviceIndex": 0, "gpuUUID": "m", "profile": "1g.5gb"}
    instance |= {"placement": {"start": 6, "size": 1}, "migUUID": "MIG-1"}
    instance |= {"gpuInstanceID": 13, "computeInstanceID": 0}
    sliced["metadata"]["annotations"]["hami.io/vgpu-mig-allocations"] = json.dumps([instance])
    cluster.api.create_all([card_node("n1", card("a"), mig_card("m")), old, sliced])
    (tmp_path / "token").write_text("secret")
    scheduler = start("--token-file", tmp_path / "token")
    scheduler.wait_for_log("caught up")

    labels = 'device_index="0",device_type="NVIDIA T4",device_uuid="a",node="n1",zone="vGPU"'
    assert scheduler.metric(f"hami_gpu_memory_limit_bytes{{{labels}}}") == 16000 * 2**20
    assert scheduler.metric(f"hami_gpu_core_allocated_ratio{{{labels}}}") == 25
    assert scheduler.metric(f"hami_node_gpu_memory_allocated_ratio{{{labels}}}") == 0.25
    public = scheduler.get("/metrics").data.decode()
    assert 'mig_uuid="MIG-1"' in public
    assert "default" not in "".join(line for line in public.splitlines() if line.startswith("hami"))

    headers = {"Authorization": "Bearer secret"}
    guarded = urllib3.request("GET", f"{scheduler.url}/metrics", headers=headers).data.decode()
    allocation = (
        'container_index="0",device_uuid="a",namespace="default",node="n1",pod="old",zone="vGPU"'
    )
    assert f"hami_vgpu_core_allocated_ratio{{{allocation}}} 25.0" in guarded
    used = 'limit="0",namespace="default",quota_name="nvidia.com/gpumem",zone="vGPU"'
    assert f"hami_resource_quota_used{{{used}}} 8864.0" in guarded
