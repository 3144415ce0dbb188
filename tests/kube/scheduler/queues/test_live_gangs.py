"""Gangs on a live cluster: with operators, controllers, autoscalers, failed binds and restarts."""

import json

import pytest

from tests.support.control_plane import path_of
from tests.support.installed import (
    annotated,
    bound,
    from_chart,
    queue,
    queue_file,
    queued,
    replica_set,
    set_status,
    task_member,
    wait_for_bound,
    wait_for_reason,
)
from tests.support.objects import custom_kind, namespace, node, pod
from tests.support.processes import wait_for
from tests.support.scheduler import condition_of, events_of, nodes_of_pods

SPARK = {"driver": 1, "executor": 2}
VOLCANO, COSCHEDULING = "scheduling.volcano.sh/v1beta1", "scheduling.x-k8s.io/v1alpha1"


def nodes(*numbers, **fields):
    return [node(f"n{number}", cpu="1", **fields) for number in numbers]


def workers(count, size=None):
    return [task_member(f"w{n}", "worker", {"worker": size or count}) for n in range(count)]


def pod_group(api_version, name, minimum):
    metadata, spec = {"name": name, "namespace": "default"}, {"minMember": minimum}
    return {"apiVersion": api_version, "kind": "PodGroup", "metadata": metadata, "spec": spec}


def members_of(group, count):
    name = group["metadata"]["name"]
    pods = [queued(f"{name}{n}", "root.a", name) for n in range(count)]
    for each in pods:
        if group["apiVersion"] == VOLCANO:
            annotated(each, {"scheduling.k8s.io/group-name": name})
        else:
            each["metadata"]["labels"]["scheduling.x-k8s.io/pod-group"] = name
    return pods


def wait_for_status(cluster, group, **wanted):
    def status():
        return cluster.api.get(path_of(group)).get("status", {})

    wait_for(f"the status {wanted}", lambda: wanted.items() <= status().items())


def stand_ins(cluster):
    return cluster.api.items("/api/v1/pods?labelSelector=berth/stand-in")


def test_an_operator_waits_for_volcanos_phase_and_a_finished_group_holds_nothing(cluster, berth):
    api = cluster.api
    api.create_all([*nodes(1, 2, 3, 4), queue_file(queue("a", most=2))])
    scheduler = berth.start()
    scheduler.wait_for_log("caught up")
    api.create(custom_kind(*VOLCANO.split("/"), "PodGroup"))  # It comes late, and has no /status.
    first, second = (pod_group(VOLCANO, name, 2) for name in "ab")
    for group in (first, second):
        cluster.api.create(group)
        wait_for_status(cluster, group, phase="Inqueue")
    pods = api.create_all(members_of(first, 2))
    wait_for_status(cluster, first, phase="Running", running=2)
    for member in api.create_all(members_of(second, 2)):
        wait_for_reason(cluster, member, "QueueQuotaExceeded")
    wait_for_status(cluster, second, phase="Pending")

    for member in pods:
        set_status(cluster, member, phase="Succeeded")
    wait_for_status(cluster, first, phase="Completed", succeeded=2)
    wait_for_status(cluster, second, phase="Running")
    assert not scheduler.logged("forbidden")

    berth.crash(scheduler)
    volcanos = api.create(pod_group(VOLCANO, "c", 1))
    set_status(cluster, members_of(second, 1)[0], phase="Succeeded")
    berth.start("--beside-volcano")
    wait_for_status(cluster, second, succeeded=1)
    assert api.get(path_of(volcanos)) == volcanos


def test_of_two_gangs_that_would_deadlock_one_binds_whole(cluster, berth):
    cluster.api.create(from_chart("CustomResourceDefinition", "podGroups.installCRD=true"))
    first, second = (cluster.api.create(pod_group(COSCHEDULING, n, 2)) for n in "ab")
    losers = members_of(second, 2)
    for document in (*nodes(1, 2, 3), *members_of(first, 2), *losers):
        cluster.api.create(document)
    berth.start()
    for member in losers:
        wait_for_reason(cluster, member, "Unschedulable")
    wait_for_status(cluster, first, phase="Running", running=2)
    wait_for_status(cluster, second, phase="Scheduling")
    assert bound(cluster) == {"a0", "a1"}


def test_a_restart_starts_no_part_of_a_gang_that_waits(cluster, berth):
    members = workers(3)
    cluster.api.create_all([*nodes(1, 2), *members])
    scheduler = berth.start()
    for member in members:
        wait_for_reason(cluster, member, "Unschedulable")
    berth.crash(scheduler)
    cluster.api.create(pod("witness", cpu="0"))
    berth.start()
    wait_for_bound(cluster, "witness")
    cluster.api.create_all(nodes(3))
    wait_for_bound(cluster, "witness", "w0", "w1", "w2")


def test_a_driver_starts_first_and_its_executors_room_outlives_a_crash(cluster, berth, proxy):
    driver, thief = task_member("driver", "driver", SPARK), pod("thief", cpu="1")
    cluster.api.create_all([*nodes(1, 2, 3), driver])
    scheduler = berth.start(proxy=proxy)
    wait_for_bound(cluster, "driver")
    berth.crash(scheduler)
    writes = [line.split()[0] for line in proxy.requests if "/pods/driver" in line]
    assert writes[:2] == ["PATCH", "POST"], "the note comes before the Binding"
    note = cluster.api.get(path_of(driver))["metadata"]["annotations"]["berth/reservation"]
    kept = {name for _, name, _ in json.loads(note)["seats"]}

    cluster.api.create(thief)
    berth.start()
    wait_for_reason(cluster, thief, "Unschedulable")
    cluster.api.create_all(task_member(name, "executor", SPARK) for name in ("e1", "e2"))
    wait_for_bound(cluster, "driver", "e1", "e2")
    assert {nodes_of_pods(cluster)[name] for name in ("e1", "e2")} == kept


def test_a_refused_binding_is_made_good_before_others_get_the_room(cluster, berth, proxy):
    thief = pod("thief", cpu="1")
    cluster.api.create_all([*nodes(1, 2), *workers(2)])
    refusal = proxy.answer("POST .*/w1/binding", 403)
    berth.start(proxy=proxy)
    wait_for("two refusals", lambda: refusal.hits >= 2)
    cluster.api.create(thief)
    wait_for_reason(cluster, thief, "Unschedulable")
    assert "Scheduled" not in events_of(cluster, "w1")
    refusal.release()
    wait_for_bound(cluster, "w0", "w1")


@pytest.mark.parametrize("crashes", [False, True])
def test_a_large_gang_is_completed_though_its_leader_ends(cluster, berth, proxy, crashes):
    members = workers(100)
    cluster.api.create_all([node("n1", cpu="100"), *members])
    proxy.delay("POST .*/binding", 0.4)
    scheduler = berth.start(proxy=proxy)
    wait_for("the first Binding", lambda: proxy.seen("POST .*/binding"))
    if crashes:
        wait_for("some to land", lambda: scheduler.metric('berth_bindings_total{result="bound"}'))
        berth.crash(scheduler)
        cluster.api.create(pod("a-thief", cpu="1"))
        berth.start()
    else:
        scheduler.terminate()
        assert scheduler.wait() == 0
    wait_for_bound(cluster, *(member["metadata"]["name"] for member in members))


def test_members_that_succeeded_count_after_a_restart(cluster, berth):
    done, running, replacement = workers(3)
    for number, member in enumerate((done, running), 1):
        member["spec"]["nodeName"] = f"n{number}"
    cluster.api.create_all([*nodes(1, 2), done, running, replacement])
    set_status(cluster, done, phase="Succeeded")
    cluster.api.delete(path_of(running))
    cluster.api.create(task_member("w3", "worker", {"worker": 3}))
    berth.start()
    wait_for_bound(cluster, "w0", "w2", "w3")


def test_a_stuck_terminating_pod_is_usage_and_no_demand_after_a_restart(cluster, berth):
    stuck, later = queued("stuck", "root.a", nodeName="n1"), queued("later", "root.a")
    cluster.api.create_all([*nodes(1), queue_file(queue("a")), stuck])
    cluster.api.delete(path_of(stuck), grace=600)
    cluster.api.create(later)
    scheduler = berth.start()
    wait_for_reason(cluster, later, "Unschedulable")
    assert [each["name"] for each in scheduler.get("/waiting").json()["pods"]] == ["later"]
    cluster.api.create_all(nodes(2))
    wait_for_bound(cluster, "stuck", "later")


def test_a_controllers_gang_is_repaired_first_and_leaks_no_quota(cluster, berth, controller):
    api, thief = cluster.api, queued("thief", "root.b")
    owner = replica_set("gang", workers(2)[0], 2)
    api.create_all([*nodes(1, 2), queue_file(queue("a", most=2), queue("b")), owner])
    berth.start()
    wait_for("the gang", lambda: len(bound(cluster)) == 2)
    drained = next(name for name, where in nodes_of_pods(cluster).items() if where == "n2")
    api.patch("/api/v1/nodes/n2", {"spec": {"unschedulable": True}})
    api.create(thief)
    wait_for_reason(cluster, thief, "Unschedulable")
    api.delete(f"/api/v1/namespaces/default/pods/{drained}")
    wait_for("a replacement", lambda: len(nodes_of_pods(cluster)) == 3)
    api.patch("/api/v1/nodes/n2", {"spec": {"unschedulable": False}})
    wait_for("the repair", lambda: len(bound(cluster)) == 2)
    before = bound(cluster)
    assert "thief" not in before

    api.delete(path_of(thief))
    api.request("DELETE", "/api/v1/namespaces/default/pods?gracePeriodSeconds=0")
    wait_for("a whole new gang", lambda: len(bound(cluster) - before) == 2)


def test_a_hard_gang_fails_and_its_controllers_next_attempt_pauses(cluster, berth, controller):
    hard = "placeholderTimeoutInSeconds=1 gangSchedulingStyle=Hard"
    template = task_member("w", "worker", {"worker": 2}, hard)
    cluster.api.create_all([*nodes(1), replica_set("gang", template, 2)])
    berth.start()

    def outcomes():
        pods = cluster.api.items("/api/v1/pods")
        return sorted(
            (each["status"]["phase"], condition_of(each).get("reason", "")) for each in pods
        )

    expected = [("Failed", "ResourceReservationTimeout")] * 2 + [("Pending", "GangBackingOff")] * 2
    wait_for("one failure, and a pause", lambda: outcomes() == expected)


def test_an_autoscaler_sees_the_whole_gang_from_zero_nodes(cluster, berth):
    pool, file = {"pool": "gpu"}, queue_file(queue("a", most=2))
    driver = task_member("driver", "driver", SPARK, nodeSelector=pool)
    driver["metadata"]["namespace"] = "strict"
    strict = cluster.api.create(namespace("strict"))
    _, owner = cluster.api.create_all([file, driver])
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    cluster.api.patch(path_of(strict), {"metadata": {"labels": labels}})
    scheduler = berth.start("--autoscaler")
    wait_for_reason(cluster, driver, "QueueQuotaExceeded")
    assert not stand_ins(cluster)

    def marked():
        found = [each for each in stand_ins(cluster) if condition_of(each)]
        return found if len(found) == 2 else None

    cluster.api.patch(path_of(file), queue_file(queue("a", most=3)))
    wait_for_reason(cluster, driver, "Unschedulable")
    for each in wait_for("two stand-ins", marked):
        assert condition_of(each)["reason"] == "Unschedulable"
        assert each["metadata"]["ownerReferences"][0]["uid"] == owner["metadata"]["uid"]
        assert each["spec"]["nodeSelector"] == pool
        assert each["spec"]["containers"][0]["resources"]["requests"]["cpu"] == "1"
    assert [each["name"] for each in scheduler.get("/waiting").json()["pods"]] == ["driver"]

    earlier = marked()
    berth.crash(scheduler)
    cluster.api.create_all(nodes(1, 2, labels=pool))
    scheduler = berth.start("--autoscaler")
    cluster.api.delete(path_of({"apiVersion": "v1", "kind": "Pod", **earlier[0]}))
    assert wait_for("the one to be made again", marked)[1] == earlier[1]
    assert not bound(cluster)

    berth.crash(scheduler)
    cluster.api.create_all(nodes(3, labels=pool))
    berth.start("--autoscaler")
    wait_for("only the driver to be left", lambda: not stand_ins(cluster))
    wait_for_bound(cluster, "driver")


def test_a_stand_in_whose_deletion_stopped_halfway_is_deleted_again(cluster, berth, proxy):
    # A finalizer leaves it as a DELETE does whose caller has died.
    left = pod("left", schedulerName="berth-stand-in", labels={"berth/stand-in": "owner"})
    left["metadata"]["finalizers"] = ["example.com/held"]
    cluster.api.create(left)
    cluster.api.delete(path_of(left))
    berth.start(proxy=proxy)
    wait_for("a deletion", lambda: proxy.seen("DELETE .*/pods/left"))
