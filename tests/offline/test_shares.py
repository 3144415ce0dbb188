"""Shares in plans: what-ifs, queues, gangs and preemption; `berth devices` and `berth locks`."""

import json

import pytest
from click.testing import CliRunner

import berth
from berth.cli import main
from tests.support.device_plugin import DSMLU, SHARED
from tests.support.manifests import manifest
from tests.support.share_cluster import lock_value, placed_by_hami
from tests.support.shares import (
    CORES,
    MEM,
    NPU,
    card,
    card_node,
    gpu,
    mig_card,
    npu,
    running,
    share_pod,
)

NODE = card_node("n1", card("a"), card("b"))


def by_name(plan):
    return {pod.name: pod for pod in plan.pods}


def cards_of(pod):
    return [each["device"] for each in pod.devices]


def queues(*children):
    root = {"name": "root", "submitacl": "*", "queues": children}
    text = json.dumps({"partitions": [{"name": "default", "queues": [root]}]})
    return manifest("v1", "ConfigMap", "yunikorn-configs", data={"queues.yaml": text})


def test_devices_in_json():
    plan = json.loads(berth.plan(NODE, share_pod("p", {}, gpu(6000, 20))).to_json())
    assert plan["pods"][0]["devices"] == [
        {"container": "app1", "device": "a", "memoryMiB": 6000, "cores": 20}
    ]
    rows = {row["resource"]: row for row in plan["capacity"]}
    assert (rows[MEM]["allocatable"], rows[MEM]["requestedAfter"]) == (32000, 6000)
    assert plan["workloads"][0]["requests"][CORES] == 20


@pytest.mark.parametrize(
    ("annotated", "chosen", "node"),
    [
        (None, None, "busy"),
        ("spread", None, "idle"),
        (None, "spread", "idle"),
        ("binpack", "spread", "busy"),
    ],
)
def test_shares_are_packed_unless_the_pod_or_the_user_says_otherwise(annotated, chosen, node):
    nodes = card_node("idle", card("a")), card_node("busy", card("b"))
    pod = share_pod(
        "p", gpu(1), annotations=annotated and {"hami.io/node-scheduler-policy": annotated}
    )
    [planned] = berth.plan(nodes, running("old", "b", 1000, on="busy"), pod, policy=chosen).pods
    assert planned.node == node


def test_a_node_is_preferred_where_npus_share_a_network():
    def npus(name, *networks):
        cards = [npu(f"{name}{n}", custominfo={"NetworkID": id}) for n, id in enumerate(networks)]
        return card_node(name, others={NPU: cards})

    assert (
        berth.plan(npus("a", 0, 1), npus("b", 1, 1), share_pod("p", {NPU: 2})).pods[0].node == "b"
    )


def test_an_added_node_has_healthy_cards_of_its_own():
    node = card_node("n1", card("a", health=False))
    [pod] = berth.plan(node, share_pod("p", gpu(1)), add_nodes=1, like="n1").pods
    assert cards_of(pod) == ["n1-new-1-NVIDIA-0"]


def test_a_drained_pod_gets_new_cards():
    [pod] = berth.plan(NODE, card_node("n2", card("c")), running("old", "a", 9), drain="n1").pods
    assert (pod.node, cards_of(pod)) == ("n2", ["c"])


@pytest.mark.parametrize(
    ("node", "limits", "more"),
    [
        (NODE, [gpu(5000)], 5),
        (NODE, [gpu(1, 40)], 3),
        (NODE, [gpu(1)], 19),
        (NODE, [gpu()], 1),
        (NODE, [gpu(5000, count=2)], 2),
        (NODE, [gpu(5000), gpu(3000)], 3),
        (card_node("n1", mig_card("m")), [gpu(8000)], 2),
    ],
)
def test_headroom(node, limits, more):
    [workload] = berth.plan(node, share_pod("p", *limits), headroom=True).workloads
    assert workload.headroom.pods == more


def test_a_pod_without_a_record_is_guessed_onto_what_the_others_left():
    unrecorded = share_pod("unrecorded", gpu(12000), on="n1")
    plan = berth.plan(NODE, unrecorded, running("old", "a", 12000), share_pod("p", gpu(5000)))
    assert plan.pods[0].state == "waiting"
    assert plan.warnings == [
        "default/unrecorded: no annotation says which cards it runs on, so that is a guess"
    ]


def test_a_queues_maximum_counts_mebibytes_over_cards():
    config = queues({"name": "a", "resources": {"max": {MEM: 10000}}})
    asks = {"half": gpu(percent=50), "two": gpu(1001, count=2), "whole": gpu(), "rest": gpu(2000)}
    pods = [share_pod(name, each, labels={"queue": "root.a"}) for name, each in asks.items()]
    plan = by_name(berth.plan(NODE, config, pods))
    assert [name for name, pod in plan.items() if pod.node] == ["half", "rest"]
    assert [reason.code for reason in plan["two"].reasons] == ["QueueQuotaExceeded"]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("policy", ["spread", "binpack", "mutex"])
def test_a_pod_gets_the_card_that_its_queue_can_afford_or_hears_why_not(order, policy):
    node = card_node("n1", *[card("small"), card("large", 80000)][::order])
    config = queues({"name": "a", "resources": {"max": {MEM: 35000}}})
    fields = {
        "labels": {"queue": "root.a"},
        "annotations": {"hami.io/gpu-scheduler-policy": policy},
    }
    pods = [share_pod(name, gpu(percent=60), **fields) for name in "pq"]
    first, second = berth.plan(node, config, pods).pods
    assert cards_of(first) == ["small"]
    assert [reason.code for reason in second.reasons] == ["QueueQuotaExceeded"]


def test_queues_share_fairly_by_card_memory():
    def pods(queue, memory):
        labels = {"queue": f"root.{queue}", "applicationId": queue}
        return [share_pod(f"{queue}{n}", gpu(memory), labels=labels) for n in range(8)]

    node = card_node("n1", card("a", count=100))
    plan = berth.plan(node, queues({"name": "a"}, {"name": "b"}), pods("a", 4000), pods("b", 1000))
    assert sorted(pod.name[0] for pod in plan.pods if pod.node) == ["a"] * 2 + ["b"] * 8


@pytest.mark.parametrize(("members", "placed"), [(4, 4), (5, 0)])
def test_a_gang_gets_all_of_its_places_or_none(members, placed):
    group = manifest("scheduling.x-k8s.io/v1alpha1", "PodGroup", "g", spec={"minMember": members})
    labels = {"scheduling.x-k8s.io/pod-group": "g"}
    pods = [share_pod(f"p{n}", gpu(8000), labels=labels) for n in range(members)]
    assert sum(bool(pod.node) for pod in berth.plan(NODE, group, pods).pods) == placed


def first_of_a_gang(members, size):
    groups = json.dumps([{"name": "all", "minMember": members, "minResource": size}])
    annotations = {
        "yunikorn.apache.org/task-groups": groups,
        "yunikorn.apache.org/task-group-name": "all",
    }
    return share_pod("first", gpu(8000), annotations=annotations, labels={"applicationId": "job"})


@pytest.mark.parametrize(
    ("members", "size", "placed"),
    [
        (3, gpu(8000), ["first", "other"]),
        (4, gpu(8000), ["first"]),
        (4, gpu(percent=50), ["first"]),
        (4, {MEM: 8000}, ["first"]),
        (5, gpu(8000), ["other"]),
        (3, gpu(), ["other"]),
    ],
)
def test_a_gang_holds_cards_for_members_that_do_not_exist_yet(members, size, placed):
    plan = berth.plan(NODE, first_of_a_gang(members, size), share_pod("other", gpu(8000)))
    assert [pod.name for pod in plan.pods if pod.node] == placed


def test_a_task_group_with_an_invalid_share_is_warned_of():
    [warning] = berth.plan(NODE, first_of_a_gang(2, gpu("8Gi"))).warnings
    assert 'the task group "all" holds no cards' in warning


@pytest.mark.parametrize(
    ("held", "limits", "evicted", "cards"),
    [
        ([("a", 12000), ("b", 9000)], gpu(8000), [1], ["b"]),
        ([("a", 16000), *[("b", 4000)] * 4], gpu(8000), [0], ["a"]),
        ([("a", 100), ("b", 100), ("b", 100)], gpu(), [0], ["a"]),
        ([("a", 12000), ("b", 12000), ("b", 1000)], gpu(8000, count=2), [0, 1], ["a", "b"]),
        ([("a", 12000), ("b", 12000)], gpu(16001), [], []),
    ],
)
def test_the_fewest_victims_are_chosen_on_the_cards_that_will_be_used(held, limits, evicted, cards):
    low = [running(f"low{n}", *allocation) for n, allocation in enumerate(held)]
    [pod] = berth.plan(NODE, low, share_pod("high", limits, priority=10)).pods
    assert (sorted(pod.evicts), cards_of(pod)) == ([f"default/low{n}" for n in evicted], cards)


def run(*arguments, given):
    result = CliRunner().invoke(
        main, [*arguments, "-"], input="\n---\n".join(map(json.dumps, given))
    )
    assert result.exit_code == 0, result.output
    return result.stdout


def test_devices_lists_each_card_with_its_holders():
    node = card_node("n1", card("a"), card("b"), card("c"), card("d", health=False))
    given = node, running("some", "a", 6000, 20), running("all", "b", 1, 100)
    listed = json.loads(run("devices", "-o", "json", given=given))["devices"]
    assert [each["state"] for each in listed] == ["shared", "held", "free", "blocked"]
    assert listed[0]["free"] == {"memory": "10000Mi", "cores": "80", "slots": "9"}
    assert listed[0]["holders"] == [{"claim": None, "pods": ["default/some"]}]


def test_locks_lists_each_lock_with_its_owner_and_age():
    given = [
        card_node("n1", annotations={SHARED: lock_value("p", age=65), DSMLU: "\x1b[2J"}),
        card_node("n2", annotations={SHARED: lock_value("nobody"), DSMLU: lock_value(age=7210)}),
        placed_by_hami("p", "a,NVIDIA,1,0:;", phase="allocating"),
    ]
    listed = json.loads(run("locks", "-o", "json", given=given))["locks"]
    assert [(each["node"], each["key"], each["owner"], each["state"]) for each in listed] == [
        ("n1", DSMLU, None, "malformed"),
        ("n1", SHARED, "default/p", "held"),
        ("n2", DSMLU, None, "expired"),
        ("n2", SHARED, "default/nobody", "gone"),
    ]
    assert 65 <= listed[1]["ageSeconds"] < 120
    assert " 2h  expired" in run("locks", given=given)
    assert run("locks", given=[NODE]) == "No node is locked.\n"
