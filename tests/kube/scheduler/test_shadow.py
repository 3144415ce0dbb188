"""`--shadow`, beside a scheduler in charge."""

from tests.support.control_plane import path_of
from tests.support.objects import custom_kind, node, pod
from tests.support.processes import wait_for
from tests.support.scheduler import wait_until_bound

REFUSED = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}


def differences(scheduler):
    return {each["name"]: each for each in scheduler.get("/shadow").json()["differences"]}


def test_reports_each_kind_of_difference_and_writes_nothing(cluster, proxy, start):
    def theirs(name, cpu, bound_to=None):
        path = path_of(cluster.api.create(pod(name, cpu=cpu, schedulerName="other")))
        if bound_to:
            binding = {"metadata": {"name": name}, "target": {"name": bound_to}}
            cluster.api.request("POST", f"{path}/binding", binding)
        else:
            cluster.api.patch(f"{path}/status", {"status": {"conditions": [REFUSED]}})

    cluster.api.create_all([node("big", cpu="16"), node("small", cpu="2")])
    shadow = start("--shadow", kubeconfig=proxy.kubeconfig)
    wait_for("readiness", lambda: shadow.get("/readyz").status == 200)
    theirs("agreed", "1", bound_to="big")
    theirs("crowded", "1500m", bound_to="small")
    theirs("overcommitted", "1", bound_to="small")
    theirs("left-1", "10")
    theirs("left-2", "10")  # The room is only enough for one.
    theirs("too-big", "100")
    cluster.api.create(pod("not-yet-judged", schedulerName="other"))

    wait_for("the sweep", lambda: "left-1" in differences(shadow))
    found = differences(shadow)
    assert {name: (it["outcome"], it["node"], it["berth"]) for name, it in found.items()} == {
        "crowded": ("otherNode", "small", "big"),
        "overcommitted": ("wouldRefuse", "small", "big"),
        "left-1": ("wouldPlace", None, "big"),
    }
    [reason] = found["overcommitted"]["reasons"]
    assert (reason["code"], reason["nodes"]) == ("OutOfcpu", 1)
    assert "cpu" in reason["message"]
    assert shadow.metric('berth_shadow_comparisons_total{outcome="sameNode"}') == 1

    cluster.api.delete(path_of(pod("left-1")))
    wait_for(
        "the next in line", lambda: differences(shadow).keys() & {"left-1", "left-2"} == {"left-2"}
    )
    shadow.terminate()
    assert shadow.wait() == 0
    assert proxy.seen("^GET") == proxy.requests


def test_refuses_nothing_that_the_real_kube_scheduler_does(cluster, start):
    cluster.api.create_all(node(f"n{n}", cpu="4") for n in range(5))
    shadow = start("--shadow")
    wait_for("readiness", lambda: shadow.get("/readyz").status == 200)
    with cluster.component("kube-scheduler"):
        pods = (pod(f"p{n}", cpu="1", schedulerName="default-scheduler") for n in range(25))
        cluster.api.create_all(pods)
        wait_until_bound(cluster, 20)

    def counts():
        return shadow.get("/shadow").json()["counts"]

    wait_for("all comparisons", lambda: sum(counts().values()) == 20)
    assert counts().keys() <= {"sameNode", "otherNode"}


def gang(cluster, name, count, **spec):
    group = {"metadata": {"name": name, "namespace": "default"}, "spec": {"minMember": count}}
    cluster.api.create({"apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "PodGroup", **group})
    labels = {"scheduling.x-k8s.io/pod-group": name}
    members = (pod(f"{name}{n}", cpu="1", labels=labels, **spec) for n in range(count))
    return [path_of(cluster.api.create(each)) for each in members]


def test_judges_a_gang_as_a_whole(cluster, start):
    cluster.api.create(custom_kind("scheduling.x-k8s.io", "v1alpha1", "PodGroup"))
    cluster.api.create_all([node("a", cpu="2"), node("b", cpu="2")])
    half, large, small = (
        gang(cluster, "half", 5),
        gang(cluster, "large", 4),
        gang(cluster, "small", 3),
    )
    shadow = start("--shadow")
    wait_for("readiness", lambda: shadow.get("/readyz").status == 200)
    binding = {"metadata": {"name": "half0"}, "target": {"name": "a"}}
    cluster.api.request("POST", f"{half[0]}/binding", binding)
    for path in large + small:
        cluster.api.patch(f"{path}/status", {"status": {"conditions": [REFUSED]}})

    found = wait_for("the sweep", lambda: "small2" in (found := differences(shadow)) and found)
    assert {name: each["outcome"] for name, each in found.items()} == {
        "half0": "wouldRefuse",
        **{f"small{n}": "wouldPlace" for n in range(3)},
    }
    assert found["half0"]["reasons"][0]["code"] == "GangDoesNotFit"


def with_priority(cluster, **values):
    for name, value in values.items():
        kind = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
        cluster.api.create({**kind, "metadata": {"name": name}, "value": value})


def test_judges_victims_and_says_whom_it_would_evict(cluster, proxy, start):
    def evict(name):
        mark = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}
        cluster.api.patch(f"{path_of(pod(name))}/status", {"status": {"conditions": [mark]}})

    with_priority(cluster, low=1, middle=2, high=3)
    cluster.api.create(custom_kind("scheduling.x-k8s.io", "v1alpha1", "PodGroup"))
    cluster.api.create(node("n", cpu="4"))
    running = {"low1": "low", "low2": "low", "middle": "middle", "high": "high"}
    cluster.api.create_all(
        pod(name, cpu="1", nodeName="n", priorityClassName=rank) for name, rank in running.items()
    )
    shadow = start("--shadow", kubeconfig=proxy.kubeconfig)
    wait_for("readiness", lambda: shadow.get("/readyz").status == 200)
    evict("high")
    assert wait_for("a verdict", lambda: differences(shadow))["high"]["outcome"] == "wouldSpare"

    for path in gang(cluster, "urgent", 2, priorityClassName="high"):
        cluster.api.patch(f"{path}/status", {"status": {"conditions": [REFUSED]}})
    found = wait_for("the sweep", lambda: differences(shadow).get("urgent0"))
    cheapest = ["default/low1", "default/low2"]
    assert (found["outcome"], sorted(found["victims"])) == ("wouldPreempt", cheapest)

    evict("low1")
    evict("middle")
    found = wait_for("a verdict", lambda: differences(shadow).get("middle"))
    assert (found["outcome"], sorted(found["victims"])) == ("otherVictim", cheapest)
    assert shadow.metric('berth_shadow_comparisons_total{outcome="sameVictim"}') == 1
    assert proxy.seen("^GET") == proxy.requests


def test_agrees_with_the_victim_of_the_real_kube_scheduler(cluster, start):
    with_priority(cluster, low=1, middle=2, high=3)
    cluster.api.create(node("n", cpu="2"))
    theirs = {"cpu": "1", "schedulerName": "default-scheduler"}
    cluster.api.create_all(
        pod(rank, nodeName="n", priorityClassName=rank, **theirs) for rank in ("low", "middle")
    )
    shadow = start("--shadow")
    wait_for("readiness", lambda: shadow.get("/readyz").status == 200)
    with cluster.component("kube-scheduler"):
        cluster.api.create(pod("high", priorityClassName="high", **theirs))
        counts = wait_for("a verdict", lambda: shadow.get("/shadow").json()["counts"])
    assert counts == {"sameVictim": 1}
