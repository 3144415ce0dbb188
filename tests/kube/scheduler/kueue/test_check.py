"""Berth's admission check on a real API server, with a stand-in for Kueue."""

import time

import pytest

from tests.support import claims as c
from tests.support import machines, shares, storage
from tests.support.control_plane import path_of
from tests.support.kueue_check import (
    GROUP,
    StandIn,
    admission_check,
    gpu_pod,
    pod_set,
    wait_for_placeholders,
)
from tests.support.kueue_objects import GPU, gpu_node
from tests.support.manifests import container, manifest
from tests.support.objects import pod
from tests.support.processes import wait_for
from tests.support.scheduler import nodes_of_pods, wait_for_condition, wait_until_bound

HOST = "kubernetes.io/hostname"


@pytest.fixture
def kueue(cluster):
    return StandIn(cluster)


def kill(cluster, berth):
    """Its Lease goes too, which spares the wait."""
    berth.stop()
    cluster.api.delete("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/berth")


@pytest.mark.parametrize("version", ["v1beta1", "v1beta2"])
def test_a_workload_gets_real_room_or_gives_its_quota_back(cluster, start, version):
    kueue, api = StandIn(cluster, version), cluster.api
    api.create_all([gpu_node("n1"), gpu_node("n2"), gpu_node("other", model="a100")])
    api.create_all(gpu_pod(f"on-{it}", 3, nodeName=it) for it in ("n1", "n2"))
    check, theirs = admission_check(version), admission_check(version, "theirs", "example.com/x")
    api.create_all([check, theirs])
    berth = start()
    wait_for("the check to be active", lambda: kueue.is_active(check))

    kueue.submit("wide", pod_set(gpus=8), retries=2)
    refused = kueue.answer("wide")
    assert (refused["state"], refused["requeueAfterSeconds"], refused["retryCount"]) == (
        "Retry",
        8,
        2,
    )
    assert refused["message"].endswith(f"[GangDoesNotFit, NodeAffinity, OutOf{GPU}]")

    kueue.submit("fits", pod_set("lead", gpus=1), pod_set("work", count=2, gpus=4))
    assert kueue.answer("fits")["message"].startswith("room is reserved for 3 pods on 2 nodes")
    rival = api.create(gpu_pod("rival", 2, nodeSelector={"model": "h100"}))
    wait_for_condition(cluster, rival, f"OutOf{GPU}")
    assert berth.get("/waiting").json()["pods"][0]["name"] == "rival"
    api.create_all(kueue.pods("fits"))
    assert "rival" not in wait_until_bound(cluster, 5)
    assert berth.metric("berth_placeholders") == 0
    assert berth.metric('berth_admission_checks_total{answer="ready"}') == 1
    assert "status" not in api.get(path_of(theirs))


def test_room_is_released_however_the_workload_ends(cluster, start, kueue):
    api = cluster.api
    api.create_all([gpu_node("n1"), check := admission_check()])
    berth = start()
    ends = {
        "evicted": lambda name: kueue.set_condition(name, "Evicted"),
        "finished": lambda name: kueue.set_condition(name, "Finished"),
        "deactivated": lambda name: api.patch(kueue.path(name), {"spec": {"active": False}}),
        "deleted": lambda name: api.delete(kueue.path(name)),
        "strayed": lambda name: api.create(kueue.pods(name, schedulerName="other")[0]),
        "unchecked": lambda name: kueue.set_status(name, admissionChecks=[]),
    }
    for name, end in ends.items():
        kueue.submit(name, pod_set(count=2, gpus=4))
        assert kueue.answer(name)["state"] == "Ready"
        wait_for_placeholders(berth, 2)
        end(name)
        wait_for_placeholders(berth, 0)

    api.patch(path_of(check), {"metadata": {"annotations": {"berth/timeout": "soon"}}})
    berth.wait_for_log("berth/timeout of the AdmissionCheck berth is ignored")
    api.patch(path_of(check), {"metadata": {"annotations": {"berth/timeout": "1s"}}})
    time.sleep(0.2)
    kueue.submit("late", pod_set(count=2, gpus=4))
    assert kueue.answer("late")["state"] == "Ready"
    api.create(gpu_pod("rival", 1))
    wait_until_bound(cluster, 1)
    api.create_all(kueue.pods("late"))
    assert "GangDoesNotFit" in kueue.answer("late", "Retry")["message"]
    assert [name for name, node in nodes_of_pods(cluster).items() if node] == ["rival"]


def test_a_new_leader_restores_what_was_promised_before_it_places_a_pod(cluster, start, kueue):
    api = cluster.api
    api.create_all([*(gpu_node(f"n{n}") for n in range(4)), admission_check()])
    berth = start()
    kueue.submit("half", pod_set(count=2, gpus=8))
    kueue.answer("half")
    api.create(kueue.pods("half")[0])
    wait_until_bound(cluster, 1)
    for name in ("whole", "lost"):
        kueue.submit(name, pod_set(gpus=8))
        promise = kueue.answer(name)
    kill(cluster, berth)

    taken = next(f"n{n}" for n in range(4) if f'"n{n}"' in promise["message"])
    api.create(gpu_pod("squatter", 1, nodeName=taken))
    rival = api.create(gpu_pod("rival", 8))
    berth = start()
    wait_for_condition(cluster, rival, f"OutOf{GPU}")
    assert "GangDoesNotFit" in kueue.answer("lost", "Retry")["message"]
    assert berth.metric("berth_placeholders") == 2
    api.create_all([kueue.pods("half")[1], *kueue.pods("whole")])
    assert "rival" not in wait_until_bound(cluster, 4)


def test_it_answers_last_and_only_for_its_own_pods(cluster, start, kueue):
    api = cluster.api
    api.create_all([gpu_node("n1"), gpu_node("n2"), admission_check()])
    berth = start()
    first = {"name": "first", "state": "Pending", "message": "", "unknown": "kept"}
    kueue.submit("second", pod_set(gpus=8), others=[first])
    kueue.submit("theirs", pod_set(gpus=99, schedulerName="other"))
    assert kueue.answer("theirs")["message"].endswith("Berth schedules none of its pods")
    assert (kueue.check("second")["state"], berth.metric("berth_placeholders")) == ("Pending", 0)
    first |= {"state": "Ready", "podSetUpdates": [{"name": "main", "nodeSelector": {HOST: "n2"}}]}
    kueue.reserve("second", others=[first])
    assert '["main","n2",1]' in kueue.answer("second")["message"]
    assert api.get(kueue.path("second"))["status"]["admissionChecks"][0] == first

    kueue.submit("mixed", pod_set("ours"), pod_set("theirs", gpus=99, schedulerName="other"))
    assert [each["name"] for each in kueue.answer("mixed")["podSetUpdates"]] == ["ours"]
    kueue.submit("classless", pod_set(priorityClassName="none"))
    assert kueue.answer("classless")["message"].endswith("[PriorityClassMissing]")

    # Without `requeueAfterSeconds`, an older Kueue would come back at once.
    began = time.monotonic()
    kueue.reserve("classless")
    assert kueue.answer("classless")["requeueAfterSeconds"] == 4
    assert time.monotonic() - began > 0.5


def test_it_preempts_and_keeps_a_large_jobs_hold_between_attempts(cluster, start, kueue):
    api = cluster.api
    high = manifest("scheduling.k8s.io/v1", "PriorityClass", "high", value=10)
    api.create_all(
        [gpu_node("n1"), admission_check(), high, low := gpu_pod("low", 4, nodeName="n1")]
    )
    berth = start("--reserve-after=0.1s")
    kueue.submit("urgent", pod_set(gpus=6, priorityClassName="high"))
    wait_for("word of victims", lambda: "WaitingForVictims" in kueue.check("urgent")["message"])
    assert kueue.check("urgent")["state"] == "Pending"
    api.delete(path_of(low))
    kueue.answer("urgent", "Ready")
    kueue.set_condition("urgent", "Finished")
    wait_for_placeholders(berth, 0)
    api.create(low)

    kueue.submit("large", pod_set(gpus=8))
    while "Starts" not in kueue.answer("large", "Retry")["message"]:  # It was not yet overdue.
        kueue.reserve("large")
    kueue.set_status("large", admission=None)
    kueue.submit("small", pod_set(gpus=1))
    assert "RoomIsReserved" in kueue.answer("small", "Retry")["message"]
    api.delete(path_of(low))
    wait_for_placeholders(berth, 1)
    kueue.reserve("large")
    assert kueue.answer("large")["state"] == "Ready"


def test_devices_shares_cores_volumes_and_domains_are_reserved(cluster, start, kueue):
    api, labels = cluster.api, {"model": "h100"}
    cores = machines.machine(sockets=2, numa=2, cores=8, threads=1)
    c.create(
        cluster,
        *(
            c.machine("devices", labels | {HOST: "devices"}),
            c.device_class(),
            c.resource_slice(c.gpus(3), "devices"),
        ),
        c.claim_template("two", c.request("r", 2)),
        shares.card_node("cards", shares.card("a"), labels=labels),
        machines.node("cores", cores, machines.static(policy="single-numa-node"), labels=labels),
        *(storage.storage_class(), storage.volume("disk", on="cards"), admission_check()),
    )
    api.patch("/api/v1/persistentvolumes/disk/status", {"status": {"phase": "Available"}})
    limits = {"limits": [{"type": "Container", "defaultRequest": {"memory": "1Gi"}}]}
    api.create(manifest("v1", "LimitRange", "usual", {"namespace": "default"}, spec=limits))
    start()

    def pinned(cpu, memory="1Gi"):
        sized = [container(limits={"cpu": cpu, "memory": memory})]
        return {"containers": sized, "nodeSelector": {HOST: "cores"}}

    claimed = {"resourceClaims": [{"name": "gpus", "resourceClaimTemplateName": "two"}]}
    for name, spec, code in (
        ("devices", claimed, "OutOfDevices"),
        (
            "shares",
            {"containers": [container(limits=shares.gpu(memory=9000))]},
            "CardInsufficientMemory",
        ),
        ("cores", pinned("4"), "TopologyAffinityError"),
        ("volumes", {"volumes": storage.scratcher("")["spec"]["volumes"]}, "NoMatchingVolume"),
    ):
        kueue.submit(name, pod_set(gpus=0, **spec))
        assert kueue.answer(name)["state"] == "Ready", kueue.check(name)
        kueue.submit(f"more-{name}", pod_set(gpus=0, **spec))
        assert code in kueue.answer(f"more-{name}")["message"]
    kueue.set_condition("cores", "Finished")
    kueue.submit("never", pod_set(gpus=0, **pinned("5")))
    assert "TopologyAffinityError" in kueue.answer("never")["message"]
    kueue.submit("defaulted", pod_set(count=33, gpus=0, nodeSelector={HOST: "cores"}))
    assert "OutOfmemory" in kueue.answer("defaulted", "Retry")["message"]

    [member] = api.create_all(kueue.pods("devices"))
    wait_for_condition(cluster, member, "ClaimMissing")
    owner = {"apiVersion": "v1", "kind": "Pod", "controller": True}
    owner |= {key: member["metadata"][key] for key in ("name", "uid")}
    made = c.claim("made", c.request("r", 2))
    made["metadata"]["ownerReferences"] = [owner]
    statuses = [{"name": "gpus", "resourceClaimName": "made"}]
    api.patch(f"{path_of(member)}/status", {"status": {"resourceClaimStatuses": statuses}})
    c.create(cluster, made)
    assert wait_until_bound(cluster, 1) == {"devices-main-0": "devices"}

    domains = [{"values": ["cores"], "count": 1}, {"values": ["devices"], "count": 2}]
    chosen = {"levels": [HOST], "domains": domains}
    kueue.submit("racked", pod_set(count=3, gpus=0), topologyAssignment=chosen)
    assert '["main/devices","devices",2]' in kueue.answer("racked")["message"]
    for each, host in zip(kueue.pods("racked"), ("devices", "cores", "devices"), strict=True):
        each["spec"]["nodeSelector"][HOST] = host
        api.create(each)
    wait_until_bound(cluster, 4)


def test_without_a_check_or_the_rights_nothing_else_changes(cluster, proxy, start, kueue):
    api = cluster.api
    api.create_all([gpu_node("n1"), pod("first")])
    kueue.submit("job", pod_set())
    berth = start(kubeconfig=proxy.kubeconfig)
    wait_until_bound(cluster, 1)
    asked = {line.partition("?")[0] for line in proxy.requests if f"{GROUP}/v1beta2/" in line}
    assert asked == {f"GET /apis/{GROUP}/v1beta2/admissionchecks"}

    shadow = start("--shadow")
    refusal = proxy.answer(f"GET /apis/{GROUP}/.*/workloads", 403)
    api.create(check := admission_check())
    wait_for("the check to be inactive", lambda: kueue.is_active(check, "False"))
    api.create(pod("second"))
    wait_until_bound(cluster, 2)
    wait_for("the shadow", lambda: shadow.get("/readyz").status == 200)
    assert kueue.check("job")["state"] == "Pending"
    refusal.release()
    assert kueue.answer("job")["state"] == "Ready"
    assert berth.get("/readyz").status == 200
