"""Moves on a cluster, with Kubernetes' own controllers, under the chart's rights."""

from datetime import UTC, datetime

import pytest

from tests.support.control_plane import path_of
from tests.support.controlled import GPU, controllers_and_kubelets, is_ready, movable
from tests.support.installed import Installation
from tests.support.objects import node, pod
from tests.support.processes import wait_for
from tests.support.scheduler import nodes_of_pods, wait_for_condition

BIG = pod("big", resources={GPU: "8"})


@pytest.fixture
def berth(cluster, start):
    installation = Installation(cluster, start, 'scheduler.compaction="on"')
    cluster.api.create(node("a", resources={GPU: "8"}))
    with controllers_and_kubelets(cluster):
        yield installation


def scatter(cluster, workload):
    """Its pod runs on a, and one that may not move on b."""
    cluster.api.create(workload)
    [own] = wait_for("its pod", lambda: list(filter(is_ready, cluster.api.items("/api/v1/pods"))))
    cluster.api.create(node("b", resources={GPU: "8"}))
    cluster.api.create(pod("fixed", resources={GPU: "3"}, nodeName="b"))
    return own | {"apiVersion": "v1", "kind": "Pod"}


def test_a_pod_gets_notice_saves_its_work_and_is_made_again_elsewhere(cluster, berth):
    scheduler = berth.start("--compaction=on")
    own = scatter(cluster, movable("Deployment", "web", 1, 2, {"berth/notice": "5m"}))
    cluster.api.create(BIG)
    wait_for(
        "notice",
        lambda: "berth/evict-at" in cluster.api.get(path_of(own))["metadata"]["annotations"],
    )
    saved = {"berth/checkpointed-at": datetime.now(UTC).isoformat()}
    cluster.api.patch(path_of(own), {"metadata": {"annotations": saved}})

    def by_workload():
        return {name.split("-")[0]: on for name, on in nodes_of_pods(cluster).items()}

    wait_for("the move", lambda: by_workload() == {"big": "a", "fixed": "b", "web": "b"})
    events = cluster.api.items("/apis/events.k8s.io/v1/events")
    [note] = (each["note"] for each in events if each["reason"] == "Moved")
    assert note == "makes room for the pod big; its replacement goes to b"
    assert scheduler.metric('berth_evictions_total{result="moved"}') == 1


def test_by_default_the_moves_are_only_reported(cluster, berth):
    berth.start()
    cluster.api.create(node("b", resources={GPU: "8"}))
    started = {"startTime": "2026-01-01T00:00:00Z", "phase": "Running"}
    for name, gpus in ("a", "2"), ("b", "3"):
        cluster.api.create(held := pod(f"on-{name}", resources={GPU: gpus}, nodeName=name))
        cluster.api.patch(f"{path_of(held)}/status", {"status": started})
    cluster.api.create(BIG)
    wait_for_condition(cluster, BIG, "on-a from a to b")
    assert nodes_of_pods(cluster) == {"big": None, "on-a": "a", "on-b": "b"}
