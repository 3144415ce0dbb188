"""Volumes on a real API server, bound by the real controller manager. The tests provision."""

import pytest

from tests.support import storage as s
from tests.support.control_plane import path_of
from tests.support.installed import Installation, annotated, queue, queue_file
from tests.support.objects import custom_kind, node, pod
from tests.support.processes import wait_for
from tests.support.scheduler import nodes_of_pods, wait_for_condition, wait_until_bound

FAST = s.storage_class("fast", s.DRIVER)
CLAIMS = "/api/v1/namespaces/default/persistentvolumeclaims"


@pytest.fixture(scope="module", autouse=True)
def controllers(control_plane):
    wanted = "--controllers=persistentvolume-binder-controller,ephemeral-volume-controller"
    rates = "--pvclaimbinder-sync-period=1s", "--kube-api-qps=500", "--kube-api-burst=500"
    with control_plane.component("kube-controller-manager", wanted, *rates):
        yield
    control_plane.reset()


def selections(cluster):
    marks = {
        it["metadata"]["name"]: it["metadata"].get("annotations", {})
        for it in cluster.api.items(CLAIMS)
    }
    return {name: each[s.SELECTED] for name, each in marks.items() if s.SELECTED in each}


def selected(cluster, name):
    return wait_for(f"a node for {name}", lambda: selections(cluster).get(name))


def provision(cluster, name, on=None):
    on, uid = on or selected(cluster, name), cluster.api.get(f"{CLAIMS}/{name}")["metadata"]["uid"]
    reference = {"namespace": "default", "name": name, "uid": uid}
    cluster.api.create(s.volume(f"pv-{name}", "1Ti", on, "fast", claimRef=reference))
    return on


def test_the_charts_account_binds_static_dynamic_and_ephemeral_claims(cluster, start):
    volumes = [s.volume("small", "10Gi", "n2"), s.volume("large", "20Gi", "n2")]
    claims = [s.claim("static"), s.claim("dynamic", of="fast")]
    cluster.api.create_all([node("n1"), node("n2"), s.storage_class(), FAST, *volumes, *claims])
    cluster.api.create_all([s.user("p", "static"), s.scratcher("q", "15Gi")])
    cluster.api.create(waiter := s.user("r", "dynamic"))
    Installation(cluster, start).start()

    assert wait_until_bound(cluster, 2) == {"p": "n2", "q": "n2"}
    assert wait_for_condition(cluster, waiter, '"dynamic"')["reason"] == "VolumeBinding"
    chosen = provision(cluster, "dynamic")
    assert wait_until_bound(cluster, 3)["r"] == chosen
    assert {
        it["metadata"]["name"]: it["spec"]["volumeName"] for it in cluster.api.items(CLAIMS)
    } == {
        "static": "small",
        "q-tmp": "large",
        "dynamic": "pv-dynamic",
    }


def test_claims_that_never_bind_delay_only_their_own_pods_and_gang(cluster, start):
    names = [f"c{number}" for number in range(70)]  # More than the pipeline looks ahead.
    cluster.api.create_all([node("n1", cpu="64"), FAST, *(s.claim(n, of="fast") for n in names)])
    gang = [s.user("g0", "c0"), s.user("g1", "c1"), pod("g2")]
    cluster.api.create_all([s.in_gang(member, 3) for member in gang])
    cluster.api.create_all(s.user(f"user-{name}", name) for name in names[2:])
    berth = start()
    wait_for("every claim to have a node", lambda: len(selections(cluster)) == len(names))

    provision(cluster, "c0")
    wait_for("c0", lambda: cluster.api.get(f"{CLAIMS}/c0")["status"]["phase"] == "Bound")
    cluster.api.create(pod("plain"))
    assert wait_until_bound(cluster, 1).keys() == {"plain"}
    provision(cluster, "c1")
    assert wait_until_bound(cluster, 4).keys() == {"plain", "g0", "g1", "g2"}

    def reasons_on_the_page():
        picture = berth.get("/page/picture").json()
        return len(picture["waiting"]) == len(names[2:]) and str(picture["reasons"])

    assert "c69" in wait_for("the page to list those that still wait", reasons_on_the_page)


def test_a_provisioner_that_gives_up_sends_the_whole_gang_elsewhere(cluster, start):
    objects = [FAST, s.driver(reports_capacity=True), first := s.pool("first", "1Ti", "n1")]
    cluster.api.create_all([node("n1"), node("n2"), s.claim("a", of="fast"), *objects])
    cluster.api.create_all([s.in_gang(s.user("p", "a"), 2), s.in_gang(pod("q"), 2)])
    start()
    assert selected(cluster, "a") == "n1"

    cluster.api.delete(path_of(first))
    cluster.api.patch(f"{CLAIMS}/a", {"metadata": {"annotations": {s.SELECTED: None}}})
    wait_for_condition(cluster, pod("p"), "StorageCapacity")
    assert nodes_of_pods(cluster) == {"p": None, "q": None}
    cluster.api.create(s.pool("second", "1Ti", "n2"))
    assert provision(cluster, "a") == wait_until_bound(cluster, 2)["p"] == "n2"


def test_a_volume_that_is_made_out_of_reach_moves_the_pod(cluster, start):
    cluster.api.create_all(
        [node("n1"), node("n2"), FAST, s.claim("a", of="fast"), s.user("p", "a")]
    )
    start()
    assert selected(cluster, "a") == "n1"
    provision(cluster, "a", on="n2")
    assert wait_until_bound(cluster, 1) == {"p": "n2"}


def test_claims_that_fit_only_one_at_a_time_are_left_alone(cluster, start):
    claims = [s.claim(name, "60Gi", of="fast") for name in "abcd"]
    storage = [FAST, s.driver(reports_capacity=True), s.pool("pool", "100Gi", "n1")]
    cluster.api.create_all([node("n1"), *storage, *claims])
    gang = [s.in_gang(s.user(name, name), 2) for name in "cd"]
    cluster.api.create_all([both := s.user("p", "a", "b"), *gang])
    start()
    wait_for_condition(cluster, both, "60 GiB + 60 GiB")
    wait_for_condition(cluster, gang[0], "StorageCapacity")
    assert selections(cluster) == {}


def test_limits_wait_for_the_driver_and_for_a_disk_to_detach(cluster, start):
    objects = [node("n1"), s.driver(), s.csi_node("n1", registered=False)]
    cluster.api.create_all([*objects, s.volume("pv-a"), s.volume("pv-b")])
    cluster.api.create_all(s.claim(name, volumeName=f"pv-{name}") for name in "ab")
    cluster.api.create_all(pods := [s.user(name, name) for name in "ab"])
    start()
    for each in pods:
        wait_for_condition(cluster, each, "VolumeDriverMissing")

    cluster.api.patch(path_of(objects[2]), {"spec": s.csi_node("n1", 1)["spec"]})
    [first] = wait_until_bound(cluster, 1)
    second = pod("b" if first == "a" else "a")
    wait_for_condition(cluster, second, "VolumeLimit")
    cluster.api.create(lingering := s.attachment(f"pv-{first}", "n1"))
    cluster.api.create(marker := pod("marker", cpu="100"))
    wait_for_condition(cluster, marker, "cpu")
    cluster.api.delete(path_of(pod(first)))
    wait_for_condition(cluster, second, "VolumesDetaching")
    cluster.api.delete(path_of(lingering))
    assert wait_until_bound(cluster, 1).keys() == {second["metadata"]["name"]}


def test_a_group_whose_claim_times_out_is_not_running_and_is_tried_again(cluster, start):
    api, installation, settings = cluster.api, Installation(cluster, start), queue_file(queue("a"))
    settings["data"]["service.volumeBindTimeout"] = "1s"
    version = "scheduling.volcano.sh/v1beta1"
    api.create_all([node("n1"), FAST, s.claim("a", of="fast"), settings])
    api.create(custom_kind(*version.split("/"), "PodGroup"))
    group = {"apiVersion": version, "kind": "PodGroup", "spec": {"minMember": 1}}
    cluster.api.create(group := group | {"metadata": {"name": "g", "namespace": "default"}})
    member = s.user("p", "a", labels={"queue": "root.a"})
    api.create(annotated(member, {"scheduling.k8s.io/group-name": "g"}))
    scheduler = installation.start()

    def phase():
        return api.get(path_of(group)).get("status", {}).get("phase")

    scheduler.wait_for_log("was not bound in 1 s")
    assert wait_for("a phase", phase) != "Running"
    provision(cluster, "a")
    wait_for("the group to run", lambda: phase() == "Running")
    assert wait_until_bound(cluster, 1) == {"p": "n1"}
