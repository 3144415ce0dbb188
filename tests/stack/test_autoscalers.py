"""Cluster Autoscaler and Karpenter, on their kwok providers."""

import json
import time

import pytest

from tests.support import machines
from tests.support.control_plane import free_ports
from tests.support.installed import (
    Installation,
    annotated,
    bound,
    queue,
    queue_file,
    queued,
    task_member,
)
from tests.support.objects import node, pod
from tests.support.scheduler import condition_of, nodes_of_pods
from tests.support.shares import GPU, REGISTER, card, gpu, share_pod
from tests.support.stack import PEERS, needs

ROOM = {"cpu": "8500m", "memory": "32Gi", "pods": "110", GPU: "10"}
TYPE = "node.kubernetes.io/instance-type"
LAYOUT = "berth/cpu-topology"
SETTLING = 12
"""Seconds in which either has looked at the waiting pods several times."""


def config_map(name, **data):
    metadata = {"name": name, "namespace": "default"}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}


def cluster_autoscaler(stack):
    template = annotated(node("template", resources=ROOM, labels={TYPE: "gpu"}), {"a": "b"})
    config = {
        "apiVersion": "v1alpha1",
        "readNodesFrom": "configmap",
        "nodegroups": {"fromNodeLabelKey": TYPE},
        "nodes": {"skipTaint": True},
        "configmap": {"name": "kwok-provider-templates"},
    }
    templates = json.dumps({"apiVersion": "v1", "kind": "List", "items": [template]})
    stack.api.create(config_map("kwok-provider-config", config=json.dumps(config)))
    stack.api.create(config_map("kwok-provider-templates", templates=templates))
    stack.run(
        "cluster-autoscaler",
        *("--cloud-provider=kwok", f"--kubeconfig={stack.cluster.kubeconfig}", "--v=2"),
        *("--namespace=default", "--leader-elect=false", "--address=127.0.0.1:0"),
        *("--scan-interval=1s", "--scale-down-enabled=false"),
        KWOK_PROVIDER_MODE="local",
        POD_NAMESPACE="default",
    )


def karpenter(stack):
    source = PEERS / "karpenter"
    stack.define(*(source / "pkg/apis/crds").iterdir(), *(source / "kwok/apis/crds").iterdir())
    requirements = [
        {"key": "karpenter.sh/capacity-type", "operator": "In", "values": ["on-demand"]},
        {"key": "topology.kubernetes.io/zone", "operator": "In", "values": ["a"]},
    ]
    offering = {"Requirements": requirements, "Price": 1, "Available": True}
    kind = {"name": "gpu", "offerings": [offering], "resources": ROOM, "architecture": "amd64"}
    (types := stack.folder / "types.json").write_text(
        json.dumps([kind | {"operatingSystems": ["linux"]}])
    )
    reference = {"group": "karpenter.kwok.sh", "kind": "KWOKNodeClass", "name": "any"}
    spec = {
        "template": {"spec": {"requirements": [], "nodeClassRef": reference}},
        "disruption": {"consolidateAfter": "Never"},
    }
    named = {"metadata": {"name": "any"}}
    stack.apply(
        {"apiVersion": "karpenter.kwok.sh/v1alpha1", "kind": "KWOKNodeClass", **named},
        {"apiVersion": "karpenter.sh/v1", "kind": "NodePool", **named, "spec": spec},
    )
    metrics, health = free_ports(2)
    stack.run(
        "karpenter",
        *(
            "--disable-leader-election",
            "--batch-max-duration=2s",
            f"--instance-types-file-path={types}",
        ),
        *(f"--metrics-port={metrics}", f"--health-probe-port={health}"),
    )


class Cloud:
    """An autoscaler, and what a plugin or an agent would add to each of its nodes."""

    def __init__(self, stack):
        self.stack, self.marks = stack, {}

    def nodes(self):
        nodes = self.stack.api.items("/api/v1/nodes")
        for metadata in (each["metadata"] for each in nodes):
            # Cluster Autoscaler's provider copies its template's host name to every node.
            host = {"kubernetes.io/hostname": metadata["name"]}
            if (
                not (self.marks | host).items()
                <= (metadata["annotations"] | metadata["labels"]).items()
            ):
                patch = {"metadata": {"annotations": self.marks, "labels": host}}
                self.stack.api.patch(f"/api/v1/nodes/{metadata['name']}", patch)
        return len(nodes)

    def settles_on(self, nodes, *names):
        def has_settled():
            return self.nodes() == nodes and bound(self.stack.cluster) == set(names)

        self.stack.until(f"{nodes} nodes for {names}", has_settled)

    def stays_at(self, nodes):
        time.sleep(SETTLING)
        assert self.nodes() == nodes


@pytest.fixture(
    params=[
        pytest.param(cluster_autoscaler, marks=needs("cluster-autoscaler", "kwok")),
        pytest.param(karpenter, marks=needs("karpenter", "kwok")),
    ]
)
def cloud(request, stack, start):
    stages = (f"--config={it}" for it in PEERS.glob("kwok/kustomize/stage/*/fast/*-*.yaml"))
    kubeconfig = f"--kubeconfig={stack.cluster.kubeconfig}"
    stack.run("kwok", "--manage-all-nodes", kubeconfig, *stages, HOME=stack.folder)
    request.param(stack)
    berth = Installation(stack.cluster, start, "hami.enabled=true")
    stack.api.create(queue_file(queue("a"), queue("small", most=12)))
    berth.start("--autoscaler", "--reserve-after=1s")
    return Cloud(stack)


def in_queue(document):
    document["metadata"]["labels"] |= {"queue": "root.a"}
    return document


def test_a_gang_gets_its_nodes_also_for_members_that_do_not_exist_yet(cloud):
    sized = {
        f"gang.scheduling.koordinator.sh/{key}": it
        for key, it in (("name", "g"), ("min-available", "2"))
    }
    cloud.stack.api.create_all(annotated(queued(it, "root.a", "g", cpu="7"), sized) for it in "ab")
    cloud.settles_on(2, "a", "b")
    cloud.stack.api.create(task_member("driver", "driver", {"driver": 1, "workers": 19}))
    cloud.settles_on(5, "driver", "a", "b")
    cloud.stays_at(5)


def test_no_node_is_added_for_what_quota_holds_back(cloud):
    cloud.stack.api.create_all(queued(f"p{n}", "root.small", cpu="6") for n in range(6))
    cloud.stack.until(
        "two to start", lambda: cloud.nodes() and len(bound(cloud.stack.cluster)) == 2
    )
    cloud.stays_at(2)
    waiting = (each for each in cloud.stack.pods() if not each["spec"].get("nodeName"))
    assert {condition_of(each)["reason"] for each in waiting} == {"QueueQuotaExceeded"}


@pytest.mark.timeout(300)  # Cluster Autoscaler lets a pod that wants a GPU wait for 30 s.
def test_a_share_gets_a_node_and_one_that_no_card_can_hold_gets_only_one(cloud):
    cloud.marks = {REGISTER: json.dumps([card("GPU-0", 16000, index=0)])}
    for count, name in enumerate("ab", 1):
        cloud.stack.api.create(in_queue(share_pod(name, gpu(12000))))
        cloud.settles_on(count, *"ab"[:count])
    cloud.stack.api.create(in_queue(share_pod("huge", gpu(99000))))
    cloud.settles_on(3, "a", "b")
    cloud.stays_at(3)


def test_whole_cores_get_a_node(cloud):
    """Three of each NUMA node's four cores are taken, so two are free, but not together."""
    rows = machines.machine(sockets=2, numa=2, cores=10, threads=1)
    kubelet = machines.static(policy="single-numa-node", reserved="0,5")
    cloud.marks = {LAYOUT: machines.annotations(rows, kubelet)[LAYOUT]}
    held = {}
    for name, cpus, given, nodes in (("a", 3, "1-3", 1), ("b", 3, "6-8", 1), ("c", 2, "1-2", 2)):
        sizes = {"cpu": str(cpus), "memory": "64Mi"}
        made = cloud.stack.api.create(in_queue(pod(name, resources=sizes, **sizes)))
        cloud.settles_on(nodes, *"abc"[: "abc".index(name) + 1])
        if nodes == 1:  # As the first node's agent would.
            held[made["metadata"]["uid"]] = {"main": given}
            first = nodes_of_pods(cloud.stack.cluster)[name]
            report = {"metadata": {"annotations": {"berth/cpu-held": json.dumps(held)}}}
            cloud.stack.api.patch(f"/api/v1/nodes/{first}", report)
    cloud.stays_at(2)


def test_a_pod_that_waits_for_reserved_room_gets_a_node(cloud):
    cloud.stack.api.create(task_member("driver", "driver", {"driver": 1, "workers": 6}))
    cloud.settles_on(1, "driver")
    cloud.stack.api.create(queued("other", "root.a", cpu="4"))
    cloud.settles_on(2, "driver", "other")
    cloud.stays_at(2)
