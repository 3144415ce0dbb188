"""Evictions on a real API server. No kubelet runs, so a victim stays until a test removes it."""

import pytest

from tests.support.control_plane import path_of
from tests.support.installed import (
    bound,
    queue,
    queue_file,
    queued,
    replica_set,
    set_status,
    terminating,
    wait_for_bound,
    wait_for_reason,
)
from tests.support.objects import namespace, node, pod
from tests.support.processes import wait_for
from tests.support.scheduler import events_of, wait_for_condition

EVICTION = "POST .*/eviction"
AT_ONCE = {"preemption.delay": "1ms"}
HIGH = {
    "apiVersion": "scheduling.k8s.io/v1",
    "kind": "PriorityClass",
    "metadata": {"name": "high"},
    "value": 100,
}


@pytest.fixture
def urgent(cluster):
    """A pod of high priority that exists."""
    cluster.api.create(HIGH)
    return cluster.api.create(pod("urgent", cpu="1", priorityClassName="high"))


def running(cluster, name, **fields):
    """It fills a node of its own name. The API server checks no budget for a pending pod."""
    document = pod(name, cpu="1", nodeName=name, labels={"app": name}, **fields)
    cluster.api.create_all([node(name, cpu="1"), document])
    set_status(cluster, document, phase="Running", conditions=[{"type": "Ready", "status": "True"}])
    return document


def protect(cluster, name, allowed):
    budget = {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": name, "namespace": "default"},
        "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": name}}},
    }
    cluster.api.create(budget)
    counts = {"currentHealthy": 1 + allowed, "desiredHealthy": 1, "expectedPods": 1 + allowed}
    set_status(cluster, budget, observedGeneration=1, disruptionsAllowed=allowed, **counts)


def test_the_victim_is_one_that_its_budget_allows_and_the_room_outlives_a_crash(
    cluster, berth, urgent
):
    running(cluster, "guarded")
    running(cluster, "foreign", schedulerName="another")
    victim = running(cluster, "victim")
    protect(cluster, "guarded", allowed=0)
    protect(cluster, "victim", allowed=1)
    scheduler = berth.start()
    waiting = wait_for_reason(cluster, urgent, "WaitingForVictims")
    assert waiting["status"]["nominatedNodeName"] == "victim"

    def reasons():
        conditions = cluster.api.get(path_of(victim))["status"]["conditions"]
        return {each["type"]: each.get("reason") for each in conditions}

    wait_for("the cause", lambda: reasons().get("DisruptionTarget") == "PreemptionByScheduler")
    wait_for("the event", lambda: events_of(cluster, "victim") == ["Preempted"])
    assert not scheduler.logged("forbidden")

    berth.crash(scheduler)
    thief = cluster.api.create(pod("thief", cpu="1"))
    berth.start()
    wait_for_reason(cluster, thief, "Unschedulable")
    assert terminating(cluster) == {"victim"}
    cluster.api.delete(path_of(victim))
    wait_for_bound(cluster, "guarded", "foreign", "urgent")


def test_a_refused_eviction_takes_the_nomination_back(cluster, berth, proxy, urgent):
    running(cluster, "victim")
    refusal = proxy.hold(EVICTION)
    scheduler = berth.start("--lease-duration=9s", proxy=proxy)
    wait_for_reason(cluster, urgent, "WaitingForVictims")
    protect(cluster, "victim", allowed=0)
    refusal.release()
    assert "nominatedNodeName" not in wait_for_reason(cluster, urgent, "Unschedulable")["status"]
    assert "disruption budget" in scheduler.wait_for_log("cannot evict")[0]["message"]
    assert not terminating(cluster)


@pytest.mark.parametrize("at", ["request", "reply"])
def test_an_unanswered_eviction_is_settled_and_costs_no_second_victim(
    cluster, berth, proxy, urgent, at
):
    running(cluster, "a")
    running(cluster, "b")
    proxy.drop(EVICTION, at=at, times=1)
    berth.start(proxy=proxy)
    (victim,) = wait_for("a victim", lambda: terminating(cluster))
    wait_for("the event", lambda: events_of(cluster, victim) == ["Preempted"])
    assert terminating(cluster) == {victim}


@pytest.mark.parametrize(
    ("flags", "unreadable"),
    [(["--preemption=report"], "^$"), ([], "GET .*/poddisruptionbudgets"), ([], "/configmaps")],
)
def test_it_only_reports_when_told_to_or_when_it_cannot_know_better(
    cluster, berth, proxy, urgent, flags, unreadable
):
    running(cluster, "victim")
    proxy.answer(unreadable, 403)
    proxy.answer("GET .*/(priorityclasses|resourceclaims|resourcequotas)", 403)
    cluster.api.create(pod("small", cpu="0"))
    berth.start(*flags, proxy=proxy)
    wait_for_condition(cluster, urgent, "would fit by evicting 1 pod (victim)")
    wait_for_bound(cluster, "victim", "small")
    assert not proxy.seen(EVICTION)


def test_a_pod_out_of_scope_is_no_victim(cluster, berth, urgent):
    cluster.api.create(namespace("beyond"))
    running(cluster, "victim", namespace="beyond")
    berth.start("--namespaces=default")
    wait_for_reason(cluster, urgent, "Unschedulable")
    assert not terminating(cluster)


def test_a_pod_on_a_node_out_of_scope_is_in_no_queue(cluster, berth):
    nodes = node("in", labels={"pool": "ours"}), node("out")
    pods = queued("there", "root.a", nodeName="out"), queued("here", "root.a")
    cluster.api.create_all([*nodes, *pods, queue_file(queue("a", most=1))])
    berth.start("--node-selector=pool=ours")
    wait_for_bound(cluster, "there", "here")


def test_a_guarantee_is_reclaimed_once_though_a_controller_replaces_the_victim(
    cluster, berth, controller
):
    file = queue_file(*(queue(name, guaranteed=1, properties=AT_ONCE) for name in "ab"))
    greedy = replica_set("greedy", queued("greedy", "root.a"), 2)
    cluster.api.create_all([node("n1", cpu="2"), file, greedy])
    scheduler = berth.start()
    wait_for("a full node", lambda: len(bound(cluster)) == 2)
    before = bound(cluster)
    cluster.api.create(queued("owed", "root.b"))
    (victim,) = wait_for("a victim", lambda: terminating(cluster))
    wait_for("its replacement", lambda: len(scheduler.get("/waiting").json()["pods"]) == 2)
    cluster.api.delete(f"/api/v1/namespaces/default/pods/{victim}")
    wait_for_bound(cluster, "owed", *before - {victim})
    (replacement,) = (p for p in cluster.api.items("/api/v1/pods") if not p["spec"].get("nodeName"))
    wait_for_reason(cluster, {"apiVersion": "v1", "kind": "Pod", **replacement}, "Unschedulable")
    assert scheduler.metric('berth_evictions_total{result="evicted"}') == 1
