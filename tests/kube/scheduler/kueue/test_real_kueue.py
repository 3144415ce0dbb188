"""The admission check with real Kueue, and Kubernetes' own Job controller.

KUEUE=path/to/kueue KUEUE_CRDS=path/to/config/components/crd/bases pytest -s THIS_FILE
"""

import contextlib
import os
import random
import time
from collections import Counter

import pytest

from tests.support import kueue
from tests.support import kueue_objects as k
from tests.support.control_plane import Rejected, path_of
from tests.support.kueue_check import (
    admission_check,
    check_of,
    gpu_pod,
    has_condition,
    wait_for_placeholders,
)
from tests.support.manifests import manifest
from tests.support.processes import wait_for

pytestmark = pytest.mark.skipif(
    not (os.environ.get("KUEUE") and os.environ.get("KUEUE_CRDS")),
    reason="fetched peer: set KUEUE and KUEUE_CRDS",
)
CHECKED = {"admissionChecksStrategy": {"admissionChecks": [{"name": "berth"}]}}
LEASE = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/berth"
PODS = "/api/v1/namespaces/default/pods"


class Site:
    """The test plays kubelet: it ends pods."""

    def __init__(self, cluster):
        self.api = cluster.api

    def create(self, *objects):
        for each in objects:
            if each["kind"] in ("Job", "LocalQueue"):
                each["metadata"]["namespace"] = "default"
            self.api.create(each)

    def submit(self, name, gpus, pods, **options):
        job = k.job(name, gpus, pods, schedulerName="berth", restartPolicy="Never", **options)
        job["spec"]["completions"] = pods
        self.create(job)

    def workloads(self):
        """By their Job's name."""
        stored = self.api.items(f"{kueue.API}/namespaces/default/workloads")
        return {each["metadata"]["ownerReferences"][0]["name"]: each for each in stored}

    def admitted(self):
        return {
            name: each["spec"]["podSets"][0]["count"]
            for name, each in self.workloads().items()
            if has_condition(each, "Admitted") and not has_condition(each, "Finished")
        }

    def pods(self, job=None):
        query = f"?labelSelector=job-name%3D{job}" if job else "?labelSelector=job-name"
        return [it for it in self.api.items(PODS + query) if it["status"]["phase"] == "Pending"]

    def bound(self):
        pods = (each for each in self.pods() if each["spec"].get("nodeName"))
        return Counter(each["metadata"]["labels"]["job-name"] for each in pods)

    def finish(self, job):
        for each in self.pods(job):
            self.api.patch(f"{path_of(each | POD)}/status", {"status": {"phase": "Succeeded"}})

    def reap(self):
        for each in self.pods():
            if each["metadata"].get("deletionTimestamp"):
                with contextlib.suppress(Rejected):
                    self.api.patch(f"{path_of(each | POD)}/status", {"status": {"phase": "Failed"}})
                    self.api.delete(path_of(each | POD))

    def wait_until_running(self, job, pods):
        wait_for(f"{job} to run", lambda: self.bound()[job] == pods)

    def wait_for_retry(self, job):
        def refused():
            stored = self.workloads().get(job, {})
            return (
                check_of(stored).get("retryCount")
                and "admission" not in stored["status"]
                and stored
            )

        return wait_for(f"{job} to give its quota back", refused)


POD = {"apiVersion": "v1", "kind": "Pod"}


@pytest.fixture
def site(cluster):
    controllers = "--controllers=job-controller", "--kube-api-qps=500", "--kube-api-burst=500"
    with (
        kueue.running(
            cluster,
            os.environ["KUEUE"],
            os.environ["KUEUE_CRDS"],
            integrations={"frameworks": ["batch/job"]},
        ),
        cluster.component("kube-controller-manager", *controllers),
    ):
        yield Site(cluster)


@pytest.mark.parametrize("has_check", [False, True])
def test_on_a_fragmented_cluster_only_the_check_admits_nothing_that_cannot_start(
    site, start, has_check
):
    """The quota is exactly the GPUs that are free. Each round ends the jobs that run."""
    chance = random.Random(1)
    taken = [chance.choice((0, 1, 2, 3, 5)) for _ in range(12)]
    site.create(*(k.gpu_node(f"n{n}") for n in range(12)))
    site.create(*(gpu_pod(f"x{n}", it, nodeName=f"n{n}") for n, it in enumerate(taken) if it))
    site.create(admission_check(), k.flavor("h100"))
    site.create(*k.queue(quotas=96 - sum(taken), **(CHECKED if has_check else {})))
    berth = start()
    berth.wait_for_log("caught up")
    for number in range(30):
        site.submit(f"j{number}", chance.choice((2, 4, 4, 8, 8)), chance.choice((2, 3, 4)))
    stuck, ran, busy = set(), set(), []
    for _ in range(4):
        time.sleep(10)
        admitted = site.admitted()
        time.sleep(2)
        bound, workloads = site.bound(), site.workloads()
        running = {name for name, pods in admitted.items() if bound[name] == pods}
        stuck |= admitted.keys() - running
        ran |= running
        sizes = (workloads[name]["spec"]["podSets"][0] for name in running)
        busy.append(sum(it["count"] * _gpus(it["template"]) for it in sizes))
        for name in running:
            site.finish(name)
    retries = berth.metric('berth_admission_checks_total{answer="retry"}')
    print(
        f"\n{has_check=} free={96 - sum(taken)} ran={len(ran)} stuck={len(stuck)}"
        f" {busy=} {retries=}"
    )
    assert ran
    assert bool(stuck) != has_check


def _gpus(template):
    return int(template["spec"]["containers"][0]["resources"]["limits"][k.GPU])


def test_killing_berth_at_any_step_leaks_no_room_and_breaks_no_promise(cluster, site, proxy, start):
    """The job takes every GPU, so it runs only if all that went before was released."""
    site.create(k.gpu_node("n1"), k.gpu_node("n2"), admission_check(), k.flavor("h100"))
    site.create(*k.queue(quotas=32, **CHECKED))
    answer, binding = "PATCH .*/workloads/.*/status", "POST .*/binding"
    steps = {
        "before-ready": (answer, {"at": "request"}),
        "after-ready": (answer, {"at": "reply"}),
        "before-binding": (binding, {"at": "request"}),
        "amid-bindings": (binding, {"at": "request", "spare": 1}),
        "after-binding": (binding, {"at": "reply"}),
    }

    def kill(berth, fault):
        wait_for("the step", lambda: fault.hits)
        berth.stop()
        fault.release()
        site.api.delete(LEASE)

    berth = start(kubeconfig=proxy.kubeconfig)
    for name, (pattern, when) in steps.items():
        fault = proxy.drop(pattern, **when)
        site.submit(name, 4, 4)
        kill(berth, fault)
        is_promised = check_of(site.workloads()[name])["state"] == "Ready"
        assert is_promised == (name != "before-ready")
        rival = gpu_pod(f"rival-{name}", 8)
        site.create(*[rival] * is_promised)
        berth = start(kubeconfig=proxy.kubeconfig)
        site.wait_until_running(name, 4)
        assert not check_of(site.workloads()[name]).get("retryCount")
        if is_promised:
            site.api.delete(path_of(rival))
        site.finish(name)
        wait_for_placeholders(berth, 0)

    site.create(blocker := gpu_pod("blocker", 1, nodeName="n1"))
    for at in ("request", "reply"):
        fault = proxy.drop(answer, at=at)
        site.submit(name := f"retry-{at}", 4, 4)
        kill(berth, fault)
        berth = start(kubeconfig=proxy.kubeconfig)
        site.wait_for_retry(name)
        wait_for_placeholders(berth, 0)
        site.api.patch(path_of(site.workloads()[name]), {"spec": {"active": False}})
    site.api.delete(path_of(blocker))

    fault = proxy.drop(answer, at="reply")
    site.submit("abandoned", 4, 4)
    kill(berth, fault)
    site.api.patch(path_of(site.workloads()["abandoned"]), {"spec": {"active": False}})
    wait_for("its eviction", lambda: site.reap() or not (site.admitted() or site.pods()))
    site.create(gpu_pod("last-1", 8), gpu_pod("last-2", 8))
    start(kubeconfig=proxy.kubeconfig)
    wait_for("all GPUs", lambda: all(_node(site, f"last-{n}") for n in (1, 2)))


def _node(site, name):
    return site.api.get(f"{PODS}/{name}")["spec"].get("nodeName")


def test_it_works_with_kueues_preemption_and_for_a_queue_that_opts_in_late(site, start):
    high = manifest(k.VERSION, "WorkloadPriorityClass", "high", value=10)
    site.create(k.gpu_node("n1"), high, admission_check(), k.flavor("h100"))
    site.create(*(queue := k.queue(preemption={"withinClusterQueue": "LowerPriority"})))
    start()
    site.submit("low", 4, 2)
    site.wait_until_running("low", 2)
    site.api.patch(path_of(queue[0]), {"spec": CHECKED})
    wait_for("a pass", lambda: check_of(site.workloads()["low"]).get("state") == "Ready")
    assert "admitted already" in check_of(site.workloads()["low"])["message"]
    assert site.admitted() == {"low": 2}

    site.submit("high", 8, 1, priority="high")
    wait_for(
        "the victim's pods to be awaited",
        lambda: (
            "WaitingForVictims" in check_of(site.workloads().get("high", {})).get("message", "")
        ),
    )
    site.reap()
    site.wait_until_running("high", 1)
    assert not check_of(site.workloads()["high"]).get("retryCount")
    site.finish("high")
    site.wait_until_running("low", 2)


def test_it_reserves_in_the_domains_that_kueue_has_chosen(site, start):
    levels = [{"nodeLabel": "rack"}, {"nodeLabel": "kubernetes.io/hostname"}]
    for name in ("a1", "a2", "b1", "b2"):
        node = k.gpu_node(name)
        node["metadata"]["labels"]["rack"] = name[0]
        site.create(node)
    site.create(manifest(k.VERSION, "Topology", "racks", spec={"levels": levels}))
    site.create(admission_check(), k.flavor("h100", topologyName="racks"))
    site.create(*k.queue(quotas=32, **CHECKED))
    berth = start()
    job = k.job("racked", 4, 3, schedulerName="berth", restartPolicy="Never")
    job["spec"]["template"]["metadata"] = {
        "annotations": {k.K + "podset-required-topology": "rack"}
    }
    site.create(job)
    site.wait_until_running("racked", 3)
    message = check_of(site.workloads()["racked"])["message"]
    for node, count in Counter(it["spec"]["nodeName"] for it in site.pods()).items():
        assert f'["main/{node}","{node}",{count}]' in message
    assert berth.metric("berth_placeholders") == 0
