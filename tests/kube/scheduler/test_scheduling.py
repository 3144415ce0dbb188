"""What a user sees of `berth scheduler` on a healthy cluster."""

import json
import random
import subprocess
import sys

from tests.support.control_plane import path_of
from tests.support.objects import namespace, node, pod
from tests.support.processes import wait_for
from tests.support.scheduler import (
    condition_of,
    events_of,
    nodes_of_pods,
    wait_for_condition,
    wait_until_bound,
)

GPU = "nvidia.com/gpu"


def test_binds_its_own_pods_with_no_flags_and_announces_each(cluster, start):
    cluster.api.create_all([node("n1"), pod("ours"), pod("theirs", schedulerName="other")])
    first, second = start(listen=None), start(listen=None)

    assert wait_until_bound(cluster, 1) == {"ours": "n1"}
    assert wait_for("the event", lambda: events_of(cluster, "ours")) == ["Scheduled"]
    assert first.url != second.url
    for scheduler in (first, second):
        wait_for("readiness", lambda it=scheduler: it.get("/readyz").status == 200)
    assert first.metric("berth_leader") + second.metric("berth_leader") == 1
    assert not first.logged('"warning"') + second.logged('"warning"')


def test_keeps_within_its_scope_and_answers_to_several_names(cluster, start):
    cluster.api.create_all([namespace("trial"), namespace("other")])
    too_big = pod("too-big", namespace="trial", cpu="4", schedulerName="yunikorn")
    cluster.api.create_all(
        [
            node("inside", cpu="2", labels={"pool": "trial"}),
            node("outside", cpu="64"),
            pod("a", namespace="trial", schedulerName="yunikorn"),
            pod("b", namespace="trial", schedulerName="hami-scheduler"),
            pod("wrong-name", namespace="trial"),
            pod("wrong-namespace", namespace="other", schedulerName="yunikorn"),
            too_big,
        ]
    )
    names = ["--scheduler-name=yunikorn", "--scheduler-name=hami-scheduler"]
    scheduler = start(*names, "--node-selector=pool in (trial)", "--namespaces=trial,default")

    wait_for_condition(cluster, too_big, "pool=trial")
    assert wait_until_bound(cluster, 2) == {"a": "inside", "b": "inside"}
    assert scheduler.metric('berth_decisions_total{decision="placed"}') == 2


def test_a_waiting_pod_says_why_and_is_bound_when_room_appears(cluster, start):
    holder, waiter = pod("holder", cpu="1", schedulerName="other", nodeName="n1"), pod("waiter")
    cluster.api.create_all([node("n1", cpu="1"), holder, waiter])
    scheduler = start()

    condition = wait_for_condition(cluster, waiter, "cpu")
    assert (condition["status"], condition["reason"]) == ("False", "Unschedulable")
    [listed] = scheduler.get("/waiting").json()["pods"]
    assert condition["message"].endswith(f"[{listed['reasons'][0]['code']}]")
    assert b"waiter" not in scheduler.get("/metrics").data

    cluster.api.patch(path_of(holder) + "/status", {"status": {"phase": "Succeeded"}})
    wait_for(
        "both events", lambda: events_of(cluster, "waiter") == ["FailedScheduling", "Scheduled"]
    )
    assert nodes_of_pods(cluster)["waiter"] == "n1"


def test_a_condition_is_written_only_when_its_codes_change_even_by_a_new_leader(cluster, start):
    waiter = pod("waiter", cpu="2")
    cluster.api.create_all([node("n1", cpu="1"), waiter])
    first = start()
    before = wait_for_condition(cluster, waiter, "1 node:")
    version = cluster.api.get(path_of(waiter))["metadata"]["resourceVersion"]
    first.terminate()
    assert first.wait() == 0

    cluster.api.create_all([node("n2", cpu="1"), later := pod("later", cpu="2")])
    start()
    wait_for_condition(cluster, later, "2 nodes:")
    assert cluster.api.get(path_of(waiter))["metadata"]["resourceVersion"] == version
    assert events_of(cluster, "waiter") == ["FailedScheduling"]

    cluster.api.create(node("n3", taints=[{"key": "reserved", "effect": "NoSchedule"}]))
    after = wait_for_condition(cluster, waiter, "reserved")
    assert after["lastTransitionTime"] == before["lastTransitionTime"]


def test_pods_that_no_new_node_would_help_do_not_call_for_one(cluster, start):
    gated = pod("gated", schedulingGates=[{"name": "example.com/wait"}])
    cluster.api.create(node("n1"))
    version = cluster.api.create(gated)["metadata"]["resourceVersion"]
    cluster.api.create(
        unmodelled := pod("unmodelled", labels={"volcano.sh/numa-topology-policy": "restricted"})
    )
    start()

    assert wait_for_condition(cluster, unmodelled, '"restricted"')["reason"] == "NotModelled"
    assert cluster.api.get(path_of(gated))["metadata"]["resourceVersion"] == version
    cluster.api.patch(path_of(gated), {"spec": {"schedulingGates": None}})
    assert wait_until_bound(cluster, 1) == {"gated": "n1"}


def test_warns_of_other_schedulers_under_its_name_or_on_its_devices(cluster, start):
    def foreign(name, node, **more):
        return pod(name, schedulerName="other", nodeName=node, **more)

    cluster.api.create_all(
        [
            node("inside", resources={GPU: "64"}, labels={"pool": "a"}),
            node("outside", resources={GPU: "8"}),
            foreign("from-before", "inside", resources={GPU: "1"}),
            waiter := pod("waiter", cpu="100"),
        ]
    )
    scheduler = start("--node-selector=pool=a")
    wait_for_condition(cluster, waiter, "cpu")

    cluster.api.create(foreign("plain", "inside"))
    cluster.api.create(foreign("out-of-scope", "outside", resources={GPU: "1"}))
    cluster.api.create_all(foreign(f"other-{n}", "inside", resources={GPU: "1"}) for n in range(20))
    binding = {"metadata": {"name": "waiter"}, "target": {"name": "outside"}}
    cluster.api.request("POST", path_of(waiter) + "/binding", binding)

    assert scheduler.wait_for_log("under Berth's name")[0]["pod"] == "default/waiter"
    assert scheduler.metric('berth_rival_bindings_total{kind="devices"}') == 20
    assert len(scheduler.logged("allocates devices")) == 5


def test_a_fresh_scheduler_chooses_the_nodes_that_plan_chose_on_a_snapshot(
    cluster, start, tmp_path
):
    def berth(*arguments):
        command = [sys.executable, "-m", "berth", *map(str, arguments)]
        return subprocess.run(command, check=True, capture_output=True).stdout

    chance, zone = random.Random(3), "topology.kubernetes.io/zone"
    ours = {"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": zone}
    spread = [{**ours, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}]
    apart = [{"labelSelector": {"matchLabels": {"app": "db"}}, "topologyKey": zone}]
    shapes = [
        {"cpu": "500m"},
        {"cpu": "2", "memory": "6Gi"},
        {"cpu": "1", "resources": {GPU: "2"}},
        {"labels": {"app": "web"}, "topologySpreadConstraints": spread},
        {
            "labels": {"app": "db"},
            "affinity": {
                "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}
            },
        },
    ]
    nodes = [
        node(f"n{n}", cpu=chance.choice("48"), resources={GPU: "4"}, labels={zone: f"z{n % 3}"})
        for n in range(20)
    ]
    running = [pod(f"old-{n}", schedulerName="other", nodeName=f"n{n}") for n in range(7)]
    waiting = [pod(f"p{n}", **chance.choice(shapes)) for n in range(250)]
    cluster.api.create_all(nodes + running + waiting)

    snapshot = tmp_path / "snapshot.json"
    snapshot.write_bytes(berth("snapshot", "--kubeconfig", cluster.kubeconfig))
    planned = json.loads(berth("plan", snapshot, "-o", "json"))["pods"]
    expected = {each["name"]: each.get("node") for each in planned}
    assert 100 < sum(map(bool, expected.values())) < len(waiting)

    start()
    berths = "/api/v1/pods?fieldSelector=spec.schedulerName=berth"
    wait_for("a verdict on every pod", lambda: all(map(condition_of, cluster.api.items(berths))))
    chosen = nodes_of_pods(cluster)
    assert {name: chosen[name] for name in expected} == expected


def test_a_condition_that_another_overwrites_is_restored(cluster, start):
    cluster.api.create(waiter := pod("waiter"))
    start()
    assert wait_for_condition(cluster, waiter, "[NoNodes]")["reason"] == "Unschedulable"

    theirs = {"type": "PodScheduled", "status": "False", "reason": "Other", "message": "other"}
    cluster.api.patch(path_of(waiter) + "/status", {"status": {"conditions": [theirs]}})
    assert wait_for_condition(cluster, waiter, "[NoNodes]")["reason"] == "Unschedulable"
