"""In the place of Volcano's, KAI's and Koordinator's schedulers, under the chart's rights."""

import json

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
from tests.support.manifests import manifest, workload
from tests.support.objects import custom_kind, namespace, node, pod
from tests.support.processes import wait_for

VOLCANO, KAI = "scheduling.volcano.sh/v1beta1", "scheduling.run.ai/v2"
KAI_GROUPS, KOORDINATOR = "scheduling.run.ai/v2alpha2", "scheduling.sigs.k8s.io/v1alpha1"
STATUS = {"subresources": {"status": {}}}
HERE = {"namespace": "default"}


@pytest.fixture
def berth(cluster, start):
    cluster.api.create(node("n1", cpu="4"))
    return Installation(cluster, start, 'scheduler.names=["volcano","koord-scheduler"]')


def in_volcano(name, queue, scheduler="volcano"):
    marks = {"scheduling.volcano.sh/queue-name": queue}
    return annotated(pod(name, cpu="1", schedulerName=scheduler), marks)


def status_of(cluster, document):
    return cluster.api.get(path_of(document)).get("status", {})


def test_volcanos_queues_and_config_map_are_followed_and_their_status_written(
    cluster, berth, tmp_path
):
    api = cluster.api
    api.create(custom_kind(*VOLCANO.split("/"), "Queue", "Cluster", **STATUS))
    a, b = workload(VOLCANO, "Queue", "a", capability={"cpu": 3}), workload(VOLCANO, "Queue", "b")
    api.create_all([a, b, namespace("volcano-system")])
    for number in range(4):
        api.create(last := in_volcano(f"a{number}", "a"))
    scheduler = berth.start("--scheduler-name=volcano")
    wait_for_bound(cluster, "a0", "a1", "a2")
    wait_for_reason(cluster, last, "QueueQuotaExceeded")
    api.patch(path_of(a), {"spec": {"capability": {"cpu": 4}}})
    wait_for_bound(cluster, "a0", "a1", "a2", "a3")
    wait_for("the status", lambda: status_of(cluster, a).get("allocated", {}).get("pods") == "4")
    assert status_of(cluster, a)["allocated"]["cpu"] == "4000m"

    api.create(owed := in_volcano("b0", "b"))
    wait_for_reason(cluster, owed, "Unschedulable")
    labels = 'dialect="volcano",kind="deserved",queue="volcano.a",resource="cpu"'
    assert f"berth_queue_resource{{{labels}}} 3.0" in scheduler.get("/metrics").data.decode()
    assert not terminating(cluster)
    plugins = [{"name": "proportion"}, {"name": "extender", "arguments": {"url": "a-secret"}}]
    text = json.dumps({"actions": "allocate, reclaim", "tiers": [{"plugins": plugins}]})
    home, data = {"namespace": "volcano-system"}, {"volcano-scheduler.conf": text}
    api.create(manifest("v1", "ConfigMap", "volcano-scheduler-configmap", home, data=data))
    [victim] = wait_for("the eviction", lambda: terminating(cluster))
    api.delete(f"/api/v1/namespaces/default/pods/{victim}")
    wait_for("its room to be taken", lambda: "b0" in bound(cluster))

    scheduler.stop()
    api.create(in_volcano("b1", "b"))
    run("snapshot", "--kubeconfig", cluster.kubeconfig, saved := tmp_path / "saved.json")
    assert "a-secret" not in saved.read_text()
    assert len(library.plan(saved).pods[0].evicts) == 1


def test_under_another_name_it_keeps_to_the_queue_and_writes_no_status(cluster, berth):
    api = cluster.api
    api.create(custom_kind(*VOLCANO.split("/"), "Queue", "Cluster", **STATUS))
    api.create(queue := workload(VOLCANO, "Queue", "a", capability={"cpu": 1}))
    for name in ("a0", "a1"):
        api.create(last := in_volcano(name, "a", "berth"))
    berth.start()
    wait_for_bound(cluster, "a0")
    wait_for_reason(cluster, last, "QueueQuotaExceeded")
    assert status_of(cluster, queue) == {}


def test_a_kai_pod_waits_for_its_pod_group_which_says_why_it_waits(cluster, berth):
    api = cluster.api
    api.create(custom_kind(*KAI.split("/"), "Queue", "Cluster"))
    api.create(custom_kind(*KAI_GROUPS.split("/"), "PodGroup", **STATUS))
    resources = {"cpu": {"quota": 0, "limit": 1000}, "memory": {"quota": -1, "limit": -1}}
    api.create(queue := workload(KAI, "Queue", "a", resources=resources))
    marks = {"kai.scheduler/queue": "a"}
    members = [pod(name, cpu="1", labels=marks, schedulerName="kai-scheduler") for name in "xy"]
    api.create_all(members)
    berth.start("--scheduler-name=kai-scheduler")
    wait_for_reason(cluster, members[0], "PodGroupMissing")

    for member in members:
        api.patch(path_of(member), {"metadata": {"annotations": {"pod-group-name": "g"}}})
    api.create(group := workload(KAI_GROUPS, "PodGroup", "g", HERE, minMember=2, queue="a"))

    def reasons():
        return [
            each["reason"] for each in status_of(cluster, group).get("schedulingConditions", ())
        ]

    wait_for("the condition", lambda: reasons() == ["QueueQuotaExceeded"])
    assert not bound(cluster)
    api.patch(path_of(queue), {"spec": {"resources": {"cpu": {"limit": -1}}}})
    wait_for_bound(cluster, "x", "y")
    wait_for("the condition to go", lambda: not reasons())


def test_koordinators_quota_gets_its_usage_and_runtime(cluster, berth):
    api = cluster.api
    api.create(custom_kind(*KOORDINATOR.split("/"), "ElasticQuota"))
    quota = workload(KOORDINATOR, "ElasticQuota", "default", HERE, min={"cpu": 1}, max={"cpu": 2})
    api.create(quota)
    for name in "xyz":
        api.create(pod(name, cpu="1", schedulerName="koord-scheduler"))
    berth.start("--scheduler-name=koord-scheduler")
    wait_for_bound(cluster, "x", "y")
    wait_for("the status", lambda: status_of(cluster, quota).get("used") == {"cpu": "2000m"})
    assert api.get(path_of(quota))["metadata"]["annotations"] == {
        "quota.scheduling.koordinator.sh/runtime": '{"cpu":"2000m"}',
        "quota.scheduling.koordinator.sh/request": '{"cpu":"3000m"}',
    }
