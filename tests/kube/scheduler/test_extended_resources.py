"""Extended resources from device classes on a real API server, and beside kube-scheduler."""

import pytest

import berth
from tests.support import claims as c
from tests.support.claims import EXTENDED as GPU
from tests.support.control_plane import ControlPlane, path_of
from tests.support.installed import from_chart
from tests.support.manifests import container, manifest, sidecar
from tests.support.processes import wait_for
from tests.support.scheduler import (
    condition_of,
    nodes_of_pods,
    wait_for_condition,
    wait_until_bound,
)

GATE = "--feature-gates=DRAExtendedResource=true"
CONTROLLERS = "--controllers=resourceclaim-controller,garbage-collector-controller"
CLAIMS = f"/apis/{c.V1}/namespaces/default/resourceclaims"
PODS = "/api/v1/namespaces/default/pods"
STATUS = "extendedResourceClaimStatus"
CREATE, ALLOCATE = r"POST .*/resourceclaims\b", "PATCH .*/resourceclaims/.*/status"
ANNOUNCE, BINDING = "PATCH .*/pods/first/status", "POST .*/first/binding"
CLASS = c.device_class(extendedResourceName=GPU)


@pytest.fixture(scope="module")
def control_plane(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("control-plane"), [GATE]) as running:
        yield running


def pod(name, *arguments, **spec):
    return c.asking(name, *arguments, schedulerName="berth", **spec)


def node_with(gpus, name="n1", **allocatable):
    return c.machine(name, {"name": name}, **allocatable), c.resource_slice(c.gpus(gpus), name)


def devices_of(cluster):
    """By bound pod and container, as kubelet would look them up. No other claim may be left."""
    claims = {each["metadata"]["name"]: each for each in cluster.api.items(CLAIMS)}
    found = {}
    for each in cluster.api.items(PODS):
        if status := each["status"].get(STATUS):
            claim, uid = claims.pop(status["resourceClaimName"]), each["metadata"]["uid"]
            assert [it["uid"] for it in claim["metadata"]["ownerReferences"]] == [uid]
            assert [it["uid"] for it in claim["status"]["reservedFor"]] == [uid]
            results = claim["status"]["allocation"]["devices"]["results"]
            assert {it["pool"] for it in results} == {each["spec"]["nodeName"]}
            found[each["metadata"]["name"]] = {
                mapping["containerName"]: sum(
                    it["request"] == mapping["requestName"] for it in results
                )
                for mapping in status["requestMappings"]
            }
    assert not claims
    return found


def test_kube_scheduler_a_plan_and_the_scheduler_give_the_same(cluster, start):
    def pods(**spec):
        first = [container("init", limits={GPU: 2}), sidecar("side", limits={GPU: 1})]
        for name in ("four", "three", "plugin", "zero"):
            yield c.asking(name, initContainers=first, nodeSelector={"name": name}, **spec)

    def settled():
        return all(it["spec"].get("nodeName") or condition_of(it) for it in cluster.api.items(PODS))

    sizes = {"four": (4, {}), "three": (3, {}), "plugin": (8, {GPU: "2"}), "zero": (8, {GPU: "0"})}
    nodes = [it for name, (n, listed) in sizes.items() for it in node_with(n, name, **listed)]
    c.create(cluster, CLASS, *nodes, *pods())
    with cluster.component("kube-scheduler", GATE):
        wait_for("kube-scheduler", settled)
    expected = nodes_of_pods(cluster), devices_of(cluster)
    assert expected[1] == {"four": {"init": 2, "side": 1, "main": 1}}
    assert {it.name: it.node for it in berth.plan(CLASS, *nodes, *pods()).pods} == expected[0]

    kinds = {"Pod": ("v1", PODS), "ResourceClaim": (c.V1, CLAIMS)}
    dump = [
        each | {"kind": kind, "apiVersion": version}
        for kind, (version, path) in kinds.items()
        for each in cluster.api.items(path)
    ]
    urgent = c.asking("urgent", priority=5, nodeSelector={"name": "four"})
    planned = {each.name: each for each in berth.plan(CLASS, *nodes, dump, urgent).pods}
    assert planned["urgent"].evicts == ("default/four",)

    cluster.reset()
    c.create(cluster, CLASS, *nodes, *pods(schedulerName="berth"))
    start()
    wait_for("Berth", settled)
    assert (nodes_of_pods(cluster), devices_of(cluster)) == expected


def test_the_claim_and_the_pods_status_are_written_before_the_binding(cluster, proxy, start):
    implicit = "deviceclass.resource.kubernetes.io/gpu"
    c.create(cluster, c.device_class(), *node_with(2), pod("first", 2, resource=implicit))
    start(kubeconfig=proxy.kubeconfig)
    wait_until_bound(cluster, 1)
    assert devices_of(cluster) == {"first": {"main": 2}}
    steps = CREATE, ALLOCATE, ANNOUNCE, BINDING
    assert proxy.seen("|".join(steps)) == [line for step in steps for line in proxy.seen(step)]
    assert len(proxy.seen("|".join(steps))) == len(steps)
    [claim] = cluster.api.items(CLAIMS)
    assert claim["metadata"]["finalizers"] == ["resource.kubernetes.io/delete-protection"]


@pytest.mark.parametrize("refused", [ANNOUNCE, BINDING])
def test_a_failed_bind_leaves_no_claim_and_no_status(cluster, proxy, start, refused):
    c.create(cluster, CLASS, *node_with(1), pod("first"), pod("second"))
    proxy.answer(refused, 403)
    start(kubeconfig=proxy.kubeconfig)
    assert wait_until_bound(cluster, 1) == {"second": "n1"}
    wait_for("the claim to go", lambda: len(cluster.api.items(CLAIMS)) == 1)
    assert devices_of(cluster) == {"second": {"main": 1}}


@pytest.mark.parametrize("lost", [CREATE, ALLOCATE, ANNOUNCE])
def test_a_write_without_an_answer_is_settled(cluster, proxy, start, lost):
    c.create(cluster, CLASS, *node_with(1), pod("first"))
    proxy.drop(lost, at="reply", times=1)
    start(kubeconfig=proxy.kubeconfig)
    wait_until_bound(cluster, 1)
    assert devices_of(cluster) == {"first": {"main": 1}}


@pytest.mark.parametrize(("lost", "moves"), [(ALLOCATE, False), (BINDING, False), (BINDING, True)])
def test_a_crash_is_recovered(cluster, proxy, start, lost, moves):
    node, *_ = c.create(cluster, *node_with(1), CLASS, pod("first"))
    rule = proxy.hold(lost)
    victim = start(kubeconfig=proxy.kubeconfig)
    wait_for("the write", lambda: rule.hits)
    victim.kill()
    if moves:
        cluster.api.patch(path_of(node), {"spec": {"unschedulable": True}})
        c.create(cluster, c.machine("plugin", **{GPU: "1"}))
    cluster.api.delete("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/berth")
    start()
    assert wait_until_bound(cluster, 1) == {"first": "plugin" if moves else "n1"}
    wait_for("the claim to go", lambda: len(cluster.api.items(CLAIMS)) == (not moves))
    assert devices_of(cluster) == ({} if moves else {"first": {"main": 1}})


def test_a_holder_is_evicted_and_its_device_goes_to_the_preemptor(cluster, start):
    urgent = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "value": 9}
    c.create(cluster, urgent | {"metadata": {"name": "urgent"}}, CLASS, *node_with(1))
    low, waiting = c.create(cluster, pod("low"), pod("waiting"))
    with cluster.component("kube-controller-manager", GATE, CONTROLLERS):
        start()
        assert wait_until_bound(cluster, 1) == {"low": "n1"}
        wait_for_condition(cluster, waiting, f"for {GPU}")
        c.create(cluster, pod("high", priorityClassName="urgent"))
        wait_for(
            "the eviction", lambda: "deletionTimestamp" in cluster.api.get(path_of(low))["metadata"]
        )
        cluster.api.delete(path_of(low))
        assert wait_until_bound(cluster, 1) == {"high": "n1"}


def test_a_gang_spans_a_plugin_and_slices_once_all_its_claims_are_written(cluster, proxy, start):
    cluster.api.create(from_chart("CustomResourceDefinition", "podGroups.installCRD=true"))
    group = manifest(
        "scheduling.x-k8s.io/v1alpha1",
        "PodGroup",
        "g",
        {"namespace": "default"},
        spec={"minMember": 3},
    )
    labels = {"labels": {"scheduling.x-k8s.io/pod-group": "g"}}
    members = [pod(name, 1, labels) for name in ("first", "second", "third")]
    c.create(cluster, CLASS, *node_with(2), c.machine("plugin", **{GPU: "1"}), group, *members)
    held = proxy.hold(ALLOCATE, times=1)
    start(kubeconfig=proxy.kubeconfig)
    wait_for(
        "the other claim", lambda: any(STATUS in it["status"] for it in cluster.api.items(PODS))
    )
    assert not any(nodes_of_pods(cluster).values())
    held.release()
    assert sorted(wait_until_bound(cluster, 3).values()) == ["n1", "n1", "plugin"]
    assert list(devices_of(cluster).values()) == [{"main": 1}] * 2
