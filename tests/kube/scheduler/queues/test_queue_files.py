"""Queue files on a live cluster, and YuniKorn's routes onto them."""

import json

import urllib3
import yaml

from tests.support.control_plane import path_of
from tests.support.installed import (
    HOME,
    YUNIKORN,
    annotated,
    bound,
    from_chart,
    queue,
    queue_file,
    queued,
    wait_for_bound,
    wait_for_reason,
)
from tests.support.objects import node, pod
from tests.support.processes import wait_for
from tests.support.scheduler import condition_of, events_of, nodes_of_pods

DEFAULT = "/ws/v1/partition/default"


def failing_checks(scheduler):
    checks = scheduler.get("/ws/v1/scheduler/healthcheck").json()["HealthChecks"]
    return {each["Name"]: each["DiagnosisMessage"] for each in checks if not each["Succeeded"]}


def test_quota_follows_the_file_and_outlasts_a_bad_one(cluster, berth):
    api, file = cluster.api, queue_file(queue("a", most=1))
    first, second, third, fourth = (queued(f"p{n}", "root.a") for n in range(1, 5))
    stray = queued("stray", "root.none")
    api.create_all([node("n1"), file, first, stray])
    scheduler = berth.start()
    wait_for_bound(cluster, "p1")
    status = wait_for_reason(cluster, stray, "ApplicationRejected")["status"]
    assert (status["phase"], status["reason"]) == ("Failed", "ApplicationRejected")

    api.create(second)
    message = condition_of(wait_for_reason(cluster, second, "QueueQuotaExceeded"))["message"]
    assert "queue root.a allows 1" in message
    assert "held by p1" in message
    api.patch(path_of(file), queue_file(queue("a", most=2)))
    wait_for_bound(cluster, "p1", "p2")

    api.patch(path_of(file), queue_file(queue("b.ad")))
    assert "b.ad" in wait_for("bad health", lambda: failing_checks(scheduler))["Queue file"]
    assert scheduler.metric("berth_queue_file_bad") == 1
    assert "b.ad" in scheduler.wait_for_log("the last good queues stay")[0]["message"]
    api.delete(path_of(file))
    wait_for("two events", lambda: len(events_of(cluster, "yunikorn-configs")) == 2)
    api.create(third)
    wait_for_reason(cluster, third, "QueueQuotaExceeded")
    api.delete(path_of(first))
    wait_for_bound(cluster, "p2", "p3")

    api.create(queue_file(queue("b")))
    wait_for("good health", lambda: not failing_checks(scheduler))
    assert scheduler.get(f"{DEFAULT}/queue/root.a").json()["status"] == "Draining"
    api.create(fourth)
    wait_for_reason(cluster, fourth, "ApplicationRejected")
    assert not scheduler.logged("forbidden")


def test_with_a_bad_file_at_the_start_pods_wait_untouched(cluster, berth):
    file = queue_file(queue("b.ad"))
    *_, before = cluster.api.create_all([node("n1"), file, queued("p", "root.a")])
    scheduler = berth.start()
    wait_for("an event", lambda: events_of(cluster, "yunikorn-configs") == ["QueueFileNotUsed"])
    assert scheduler.get("/readyz").data == b"the queue file cannot be used\n"
    assert not scheduler.logged("standing by")
    assert cluster.api.get(path_of(before)) == before

    cluster.api.patch(path_of(file), queue_file(queue("a")))
    wait_for_bound(cluster, "p")


def test_the_charts_file_sets_the_policy_and_no_other_namespaces_counts(cluster, berth):
    text = queue_file(queue("a"), nodesortpolicy={"type": "binpacking"})["data"]["queues.yaml"]
    carried = from_chart("ConfigMap", f"queues.file={json.dumps(text)}")
    elsewhere = queue_file(queue("a", most=1))
    elsewhere["metadata"]["namespace"] = "default"
    odd = annotated(queued("p2", "root.a"), {YUNIKORN + "task-groups": "[{"})
    cluster.api.create_all(
        [node("n1"), node("n2"), carried, elsewhere, queued("p1", "root.a"), odd]
    )
    berth.start()
    wait_for_bound(cluster, "p1", "p2")
    assert set(nodes_of_pods(cluster).values()) == {"n1"}
    wait_for("a warning", lambda: events_of(cluster, "p2") == ["Scheduled", "SettingIgnored"])


def test_a_shadow_knows_the_file_and_writes_nothing(cluster, berth, proxy):
    waiting = queued("over", "root.a", schedulerName="yunikorn")
    running = queued("within", "root.a", schedulerName="yunikorn", nodeName="n1")
    cluster.api.create_all([node("n1"), queue_file(queue("a", most=1)), running, waiting])
    shadow = berth.start("--shadow", proxy=proxy)
    wait_for("the lists", lambda: shadow.get("/readyz").status == 200)
    binding = {"metadata": {"name": "over"}, "target": {"name": "n1"}}
    cluster.api.request("POST", f"{path_of(waiting)}/binding", binding)
    (difference,) = wait_for("a difference", lambda: shadow.get("/shadow").json()["differences"])
    assert difference["outcome"] == "wouldRefuse"
    assert "queue root.a allows 1" in difference["reasons"][0]["message"]
    assert all(line.startswith("GET ") for line in proxy.requests)


def test_the_routes(cluster, berth):
    limits = [{"limit": "l", "groups": ["ml"], "maxresources": {"vcore": "3"}}]
    file = queue_file(queue("a", most=2, guaranteed=1), queue("b", limits=limits))
    stamp = {YUNIKORN + "user.info": '{"user": "ada", "groups": ["ml"]}'}
    pods = [queued(f"p{n}", "root.a", "big") for n in range(3)]
    stray, brief = queued("stray", "root.none"), annotated(queued("hers", "root.b"), stamp)
    foreign = pod("other", cpu="500m", schedulerName="another", nodeName="n1")
    for document in (node("n1"), file, *pods, stray, brief, foreign):
        cluster.api.create(document)
    leader = berth.start()
    wait_for_bound(cluster, "p0", "p1", "hers", "other")
    wait_for_reason(cluster, stray, "ApplicationRejected")
    standby = berth.start()

    def get(path):
        return leader.get(DEFAULT + path).json()

    root = get("/queues")
    a = root["children"][0]
    assert (root["maxResource"]["vcore"], root["childNames"]) == (8000, ["root.a", "root.b"])
    amounts = ("maxResource", "guaranteedResource", "allocatedResource", "pendingResource")
    assert [a[key]["vcore"] for key in (*amounts, "headroom")] == [2000, 1000, 2000, 1000, 0]
    assert (a["isLeaf"], a["runningApps"], a["preemptionDelay"]) == (True, 1, "30s")
    assert get("/queue/root.a") == a
    assert "children" not in get("/queue/root")
    assert get("/queue/root?subtree") == root

    big = get("/application/big")
    assert (big["queueName"], big["applicationState"]) == ("root.a", "Running")
    assert [each["applicationState"] for each in big["stateLog"]] == ["Accepted", "Running"]
    assert [each["nodeId"] for each in big["allocations"]] == ["n1", "n1"]
    assert "allows 2" in big["requests"][0]["allocationLog"][0]["message"]
    assert get("/queue/root.a/applications") == [big] == [get("/queue/root.a/application/big")]
    for listing, names in (
        ("active", ["big", "hers"]),
        ("active?status=running", ["big", "hers"]),
        ("active?status=new", []),
        ("rejected", ["stray"]),
        ("completed", []),
    ):
        assert sorted(each["applicationID"] for each in get(f"/applications/{listing}")) == names

    n1 = get("/node/n1")
    assert get("/nodes") == [n1]
    assert [n1[key]["vcore"] for key in ("allocated", "occupied", "available")] == [3000, 500, 4500]
    assert (len(n1["allocations"]), len(n1["foreignAllocations"])) == (3, 1)
    assert [each["userName"] for each in get("/usage/users")] == ["ada", "nobody"]
    assert get("/usage/user/ada")["groups"] == {"hers": "ml"}
    (in_b,) = get("/usage/group/ml")["queues"]["children"]
    assert (in_b["resourceUsage"]["vcore"], in_b["maxResources"]) == (1000, {"vcore": 3000})
    (partition,) = leader.get("/ws/v1/partitions").json()
    assert (partition["totalNodes"], partition["totalContainers"]) == (1, 3)

    for path, status in (
        ("/ws/v1/partition/other/queues", 404),
        (f"{DEFAULT}/queue/root.none", 404),
        (f"{DEFAULT}/queue/root.a!", 400),
        (f"{DEFAULT}/queue/root.b/application/big", 404),
        (f"{DEFAULT}/application/big?namespace={HOME}", 404),
        (f"{DEFAULT}/applications/running", 400),
        (f"{DEFAULT}/applications/active?status=failed", 400),
        (f"{DEFAULT}/node/n2", 404),
        (f"{DEFAULT}/usage/user/bob", 404),
    ):
        reply = leader.get(path)
        assert (reply.status, reply.json()["status_code"]) == (status, status), path

    cluster.api.delete(path_of(brief))
    released = 'yunikorn_root_b_queue_container{state="released"} 1'
    wait_for("the release", lambda: released in leader.get("/ws/v1/metrics").data.decode())
    assert set(leader.get("/ws/v1/metrics").data.decode().splitlines()) >= {
        'yunikorn_queue_resource{queue="root.a",resource="vcore",state="pending"} 1000',
        'yunikorn_queue_app{queue="root.b",state="completing"} 1',
        'yunikorn_root_a_queue_container{state="allocated"} 2',
    }

    wait_for("the standby", lambda: standby.get("/readyz").status == 200)
    refusal = standby.get(f"{DEFAULT}/queues")
    assert (refusal.status, "the leader is" in refusal.json()["message"]) == (503, True)
    assert not failing_checks(standby)
    written = yaml.safe_load(standby.get("/ws/v1/config").data)
    assert written["partitions"] == json.loads(file["data"]["queues.yaml"])["partitions"]
    url = f"{standby.url}/ws/v1"
    named = urllib3.request("GET", f"{url}/config", headers={"Accept": "application/json"}).json()
    assert named["Partitions"][0]["Queues"][0]["SubmitACL"] == "*"
    for body, allowed in ((file["data"]["queues.yaml"], True), ("a: [", False), (b"\xff", False)):
        verdict = urllib3.request("POST", f"{url}/validate-conf", body=body).json()
        assert (verdict["allowed"], "reason" in verdict) == (allowed, not allowed)
    assert urllib3.request("GET", f"{url}/config", headers={"Host": "a.invalid"}).status == 403
    assert bound(cluster) == {"p0", "p1", "other"}
