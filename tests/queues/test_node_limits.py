"""Quota by GPU model, by Volcano's node groups and by KAI's node pools."""

import json

import pytest

import berth
from tests.queues.test_dialects import GPU, in_kai, in_volcano, kai, pods, volcano
from tests.support.manifests import manifest, workload

MODEL, GROUP, POOL = (
    "nvidia.com/gpu.product",
    "volcano.sh/nodegroup-name",
    "kai.scheduler/node-pool",
)


def nodes(label, *values):
    status = {"allocatable": {"cpu": 64, "pods": 110, GPU: 4}}
    return [
        manifest(
            "v1",
            "Node",
            (value or "none").lower(),
            {"labels": {label: value} if value else {}},
            status=status,
        )
        for value in values
    ]


def queue_file(models):
    leaves = [{"name": "a", "properties": {"berth.max.gpu-models": models}}]
    text = json.dumps(
        {
            "partitions": [
                {
                    "name": "default",
                    "queues": [{"name": "root", "submitacl": "*", "queues": leaves}],
                }
            ]
        }
    )
    return manifest("v1", "ConfigMap", "yunikorn-configs", data={"queues.yaml": text})


def where(*objects):
    return sorted(pod.node for pod in berth.plan(*objects).pods if pod.node)


def test_a_queue_takes_other_models_once_one_is_used_up():
    cluster = (
        nodes(MODEL, "H100", "L4"),
        queue_file("H100:1"),
        pods("a", 6, {"labels": {"queue": "root.a"}}),
    )
    assert where(cluster) == ["h100", "l4", "l4", "l4", "l4"]
    plan = berth.plan(cluster)
    name = f"GPU on nodes with {MODEL}=H100"
    assert (plan.queues[1].max, plan.queues[1].used[name]) == ({name: 1000}, 1000)
    assert {reason.code for reason in plan.pods[-1].reasons} == {
        "QueueQuotaExceeded",
        f"OutOf{GPU}",
    }
    assert plan.pods[-1].nearest_miss.shortfalls[1].fix == (
        f"raise the limit of queue root.a to 2 GPUs on nodes with {MODEL}=H100"
    )


def test_running_pods_count_toward_their_model():
    [running] = pods("r", 1, {"labels": {"queue": "root.a"}}, nodeName="h100")
    waiting = pods("a", 2, {"labels": {"queue": "root.a"}})
    assert where(nodes(MODEL, "H100"), queue_file("H100: 2, L4:0"), running, waiting) == ["h100"]


def test_a_gang_is_counted_within_its_models_and_is_never_undecided():
    def gang(size):
        group = workload("scheduling.x-k8s.io/v1alpha1", "PodGroup", "g", minMember=size)
        return group, pods(
            "g", size, {"labels": {"queue": "root.a", "scheduling.x-k8s.io/pod-group": "g"}}
        )

    cluster = nodes(MODEL, "H100", "L4"), queue_file("H100:2")
    assert where(cluster, gang(6)) == ["h100"] * 2 + ["l4"] * 4
    assert {pod.state for pod in berth.plan(cluster, gang(7)).pods} == {"waiting"}


def test_a_malformed_property_is_an_error():
    with pytest.raises(berth.InputError, match="expected MODEL:COUNT"):
        berth.plan(nodes(MODEL, "H100"), queue_file("H100=many"))


def test_volcanos_node_groups_confine_and_limit_a_queue():
    text = json.dumps({"actions": "allocate", "tiers": [{"plugins": [{"name": "nodegroup"}]}]})
    config = manifest("v1", "ConfigMap", "scheduler", data={"volcano-scheduler.conf": text})
    allowed = {"nodeGroupAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": ["x", "y"]}}
    queue = volcano("a", affinity=allowed)
    limits = json.dumps({"y": {GPU: "1"}})
    queue["metadata"]["annotations"] = {"volcano.sh/nodegroup-resource-limits": limits}
    cluster = nodes(GROUP, "x", "y", "z", None), queue, in_volcano("a", 9)
    assert where(config, cluster) == ["x"] * 4 + ["y"]
    assert "QueueNodeAffinity" in {it.code for it in berth.plan(config, cluster).pods[-1].reasons}
    assert len(where(cluster)) == 9


def test_each_of_kais_node_pools_is_divided_among_its_own_queues():
    pooled = [kai(name, 0) for name in "bc"]
    for queue in pooled:
        queue["metadata"]["labels"] = {POOL: "x"}
    work = in_kai("a", 8), *(in_kai(name, 8, labels={POOL: "x"}) for name in "bc")
    plan = berth.plan(nodes(POOL, "x", None), kai("a", 0), pooled, work)
    assert sorted((pod.name[0], pod.node) for pod in plan.pods if pod.node) == (
        [("a", "none")] * 4 + [("b", "x")] * 2 + [("c", "x")] * 2
    )
    assert [queue.owed["GPU"] for queue in plan.queues[1:]] == [4000, 2000, 2000]


@pytest.mark.parametrize(("models", "more"), [("H100:2", 5), ("H100:1,L4:2", 2), ("L4:0", 3)])
def test_headroom_stops_at_each_models_limit(models, more):
    cluster = nodes(MODEL, "H100", "L4"), queue_file(models)
    [one] = berth.plan(
        cluster, pods("a", 1, {"labels": {"queue": "root.a"}}), headroom=True
    ).workloads
    assert one.headroom.pods == more
    assert len(where(cluster, pods("a", 9, {"labels": {"queue": "root.a"}}))) == more + 1
