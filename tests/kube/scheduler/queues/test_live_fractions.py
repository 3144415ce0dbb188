"""GPU fractions in place of KAI's scheduler, with the chart's rights. The test is the binder."""

import pytest

import berth as library
from tests.support.command import run
from tests.support.control_plane import path_of
from tests.support.installed import (
    Installation,
    annotated,
    bound,
    terminating,
    wait_for_bound,
    wait_for_reason,
)
from tests.support.objects import custom_kind, namespace, node, pod, priority_class
from tests.support.processes import wait_for
from tests.support.scheduler import condition_of

GPU, GROUP, NAME = "nvidia.com/gpu", "runai-gpu-group", "--scheduler-name=kai-scheduler"
REQUESTS = "/apis/scheduling.run.ai/v1alpha2/namespaces/default/bindrequests"


@pytest.fixture
def berth(cluster, start):
    cluster.api.create(node("n", resources={GPU: "1"}, labels={"nvidia.com/gpu.memory": "16384"}))
    return Installation(cluster, start, 'scheduler.names=["kai-scheduler"]')


@pytest.fixture
def api(cluster):
    cluster.api.create(custom_kind("scheduling.run.ai", "v1alpha2", "BindRequest"))
    return cluster.api


def fraction(name, portion, **fields):
    return annotated(pod(name, schedulerName="kai-scheduler", **fields), {"gpu-fraction": portion})


def requests(api):
    return {each["metadata"]["name"]: each for each in api.items(REQUESTS)}


def request_of(api, name):
    return wait_for(f"the request of {name}", lambda: requests(api).get(name))


def bind(api, name):
    spec, path = request_of(api, name)["spec"], f"/api/v1/namespaces/default/pods/{name}"
    api.patch(path, {"metadata": {"labels": {GROUP: spec["selectedGPUGroups"][0]}}})
    binding = {"metadata": {"name": name}, "target": {"name": spec["selectedNode"]}}
    api.request("POST", f"{path}/binding", binding)


def fail(api, name):
    api.patch(f"{REQUESTS}/{name}", {"status": {"phase": "Failed", "reason": "no card"}})


def test_a_request_keeps_its_room_until_the_binder_has_bound_the_pod(cluster, api, berth, tmp_path):
    api.create(first := fraction("a", "0.5"))
    scheduler = berth.start(NAME)
    request = request_of(api, "a")
    [group] = request["spec"]["selectedGPUGroups"]
    assert request["spec"] == {
        "podName": "a",
        "selectedNode": "n",
        "selectedGPUGroups": [group],
        "receivedResourceType": "Fraction",
        "receivedGPU": {"count": 1, "portion": "0.50"},
    }
    assert request["metadata"]["labels"] == {"selected-node": "n"}
    [owner] = request["metadata"]["ownerReferences"]
    assert owner["uid"] == api.get(path_of(first))["metadata"]["uid"]
    api.create(whole := pod("whole", resources={GPU: "1"}, schedulerName="kai-scheduler"))
    wait_for_reason(cluster, whole, "Unschedulable")
    assert not bound(cluster)

    bind(api, "a")
    api.create(fraction("b", "0.25"))
    assert request_of(api, "b")["spec"]["selectedGPUGroups"] == [group]
    bind(api, "b")
    scheduler.stop()
    api.create(fraction("c", "0.25"))
    api.create(annotated(fraction("d", "0.1"), {"gpu-fraction-num-devices": "2"}))
    run("snapshot", "--kubeconfig", cluster.kubeconfig, saved := tmp_path / "saved.json")
    plan = {each.name: each for each in library.plan(saved).pods}
    assert plan["c"].gpu_groups == (group,)
    assert "fewer than 2" in plan["d"].reasons[0].message


@pytest.mark.parametrize("restarts", [False, True])
def test_a_failed_request_is_deleted_and_frees_its_room(cluster, api, berth, restarts):
    api.create(priority_class("first", 9, preemptionPolicy="Never"))
    api.create(fraction("a", "0.6"))
    scheduler = berth.start(NAME)
    request_of(api, "a")
    if restarts:
        berth.crash(scheduler)
    api.create(rival := fraction("b", "0.6", priorityClassName="first"))
    if restarts:
        berth.start(NAME)
    stored = wait_for_reason(cluster, rival, "Unschedulable")
    assert "at most 0.4 of one is free" in condition_of(stored)["message"]
    fail(api, "a")
    bind(api, "b")
    wait_for_reason(cluster, fraction("a", "0.6"), "Unschedulable")
    assert set(requests(api)) == bound(cluster) == {"b"}


def test_without_the_binders_kind_it_says_so_and_stays_unbound(cluster, berth):
    cluster.api.create(waiting := fraction("a", "0.5"))
    berth.start(NAME)

    def message():
        return condition_of(cluster.api.get(path_of(waiting))).get("message", "")

    wait_for("the reason", lambda: "its BindRequest for n failed: 404" in message())
    assert not bound(cluster)


def test_a_whole_card_is_bound_only_after_its_reservation_pod_has_gone(cluster, api, berth):
    home, held = "kai-resource-reservation", {"labels": {GROUP: "g"}, "nodeName": "n"}
    api.create_all([namespace(home), priority_class("urgent", 9)])
    api.create(holder := pod("r", namespace=home, resources={GPU: "1"}, **held))
    api.create(victim := fraction("a", "0.5", **held))
    urgent = {"schedulerName": "kai-scheduler", "priorityClassName": "urgent"}
    api.create(pod("whole", resources={GPU: "1"}, **urgent))
    berth.start(NAME)
    assert set(wait_for("the eviction", lambda: terminating(cluster))) == {"a"}
    api.delete(path_of(victim))
    api.create(pod("later", schedulerName="kai-scheduler"))
    wait_for("a later pod", lambda: "later" in bound(cluster))
    assert "whole" not in bound(cluster)
    api.delete(path_of(holder))
    wait_for_bound(cluster, "later", "whole")
