"""Autoscalers heed only the reason `Unschedulable`. `tests/stack` has the real ones."""

import json
from collections import Counter

from tests.support.control_plane import path_of
from tests.support.installed import (
    Installation,
    queue,
    queue_file,
    queued,
    task_member,
    wait_for_bound,
    wait_for_reason,
)
from tests.support.objects import node
from tests.support.processes import wait_for
from tests.support.scheduler import condition_of
from tests.support.shares import GPU, REGISTER, card, gpu, share_pod


def wait_for_reasons(cluster, **counts):
    def reasons():
        waiting = (it for it in cluster.api.items("/api/v1/pods") if "nodeName" not in it["spec"])
        return Counter(condition_of(each).get("reason") for each in waiting)

    wait_for(f"{counts}", lambda: reasons() == counts)


def stand_ins(cluster):
    return cluster.api.items("/api/v1/pods?labelSelector=berth/stand-in")


def test_only_as_many_pods_ask_for_nodes_as_their_quota_could_start(cluster, berth):
    file = cluster.api.create(queue_file(queue("a", most=5)))
    cluster.api.create_all(queued(f"p{n}", "root.a", cpu="2") for n in range(5))
    berth.start()
    wait_for_reasons(cluster, Unschedulable=2, BeyondQuota=3)
    cluster.api.patch(path_of(file), queue_file(queue("a", most=8)))
    wait_for_reasons(cluster, Unschedulable=4, BeyondQuota=1)
    cluster.api.create(node("n1", cpu="2"))
    wait_for_reasons(cluster, Unschedulable=3, BeyondQuota=1)
    cluster.api.patch(path_of(file), queue_file(queue("a", most=4)))
    wait_for_reasons(cluster, Unschedulable=1, BeyondQuota=3)


def test_a_share_has_a_stand_in_that_asks_for_a_card_until_it_starts(cluster, start):
    cluster.api.create(waiter := share_pod("p", gpu(12000)))
    Installation(cluster, start, "hami.enabled=true").start("--autoscaler")
    wait_for_reasons(cluster, WaitingForNewNode=1, Unschedulable=1)
    [made] = stand_ins(cluster)
    limits = made["spec"]["containers"][0]["resources"]["limits"]
    assert {name: n for name, n in limits.items() if "/" in name} == {GPU: "1"}
    new = node("n1", resources={GPU: "10"})
    new["metadata"]["annotations"] = {REGISTER: json.dumps([card("GPU-0", 16000, index=0)])}
    cluster.api.create(new)
    wait_for_bound(cluster, waiter["metadata"]["name"])
    wait_for("the stand-in to go", lambda: not stand_ins(cluster))


def test_a_pod_that_waits_for_reserved_room_asks_for_a_node_without_other_pods(cluster, berth):
    cluster.api.create_all([node("n1"), queue_file(queue("a"))])
    cluster.api.create(task_member("driver", "driver", {"driver": 1, "workers": 6}))
    berth.start("--autoscaler")
    wait_for_bound(cluster, "driver")
    waiter = cluster.api.create(queued("other", "root.a", cpu="4"))
    wait_for_reason(cluster, waiter, "WaitingForNewNode")
    [made] = stand_ins(cluster)
    assert made["spec"]["affinity"]["podAntiAffinity"]
    cluster.api.delete(path_of(waiter))
    wait_for("the stand-in to go", lambda: not stand_ins(cluster))
