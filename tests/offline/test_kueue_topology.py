"""Kueue's topology-aware admission in a plan."""

from collections import Counter

import pytest

import berth
from tests.support import kueue_objects
from tests.support.kueue_objects import K, admitted, flavor, queue, queued
from tests.support.manifests import dumped, manifest, workload
from tests.support.topologies import (
    BLOCK,
    HOST,
    RACK,
    annotated_template,
    indexed_job,
    kueue,
    racks,
    racks_of,
    topology,
)

TREE = topology(), flavor("h100", topologyName="default")
IN_RACK = kueue(required=RACK)
URGENT = manifest(K + "v1beta2", "WorkloadPriorityClass", "urgent", value=9)
EVICTS = {"withinClusterQueue": "LowerPriority"}


def job(name, pods, annotations=IN_RACK, priority=None, **spec):
    return indexed_job(pods, annotations, name=name, metadata=queued(priority=priority), **spec)


def fates(*objects, **options):
    """By workload: the racks of its pods, or else the first reason's code."""
    found = {}
    for pod in berth.plan(objects, **options).pods:
        fate = pod.node[:5] if pod.node else pod.reasons[0].code
        found.setdefault(pod.workload.partition("/")[2], Counter())[fate] += 1
    return {name: " ".join(sorted(counts)) for name, counts in found.items()}


def test_a_workload_without_room_waits_and_leaves_its_quota_to_the_next():
    objects = *racks(b1r1=2, b1r2=1), *TREE, *queue(quotas=3), job("a", 3), job("b", 2)
    assert fates(*objects) == {"a": "WaitingForTopology", "b": "b1-r1"}
    plan = berth.plan(objects)
    assert plan.pods[0].state == "waiting"
    assert "GangDoesNotFit" in {reason.code for reason in plan.pods[0].reasons}
    assert plan.queues[-1].used == {"nvidia.com/gpu": 2}


def test_in_a_strict_queue_it_blocks_the_next():
    strict = queue(queueingStrategy="StrictFIFO")
    found = fates(*racks(b1r1=2), *TREE, *strict, job("a", 3), job("b", 2))
    assert found == {"a": "WaitingForTopology", "b": "QueueBlocked"}


def test_many_alike_need_no_retry_each():
    jobs = [job(f"j{number}", 3) for number in range(30)]
    plan = berth.plan(racks(b1r1=2, b1r2=2), TREE, queue(quotas=3), jobs, job("last", 2))
    assert (plan.warnings, plan.pods[-1].state) == ([], "placed")


def test_the_next_flavor_is_tried():
    nodes = *racks(b1r1=1, b1r2=1), *racks(labels={"model": "a100"}, b2r1=2)
    second, both = flavor("a100", topologyName="default"), queue(quotas={"h100": 8, "a100": 8})
    assert fates(*nodes, *TREE, second, *both, job("a", 2)) == {"a": "b2-r1"}


def test_the_flavors_topology_is_the_one_that_counts():
    flat = topology(RACK, HOST, name="flat"), flavor("h100", topologyName="flat")
    objects = *racks(b1r1=1, b2r1=1), topology(), *queue(), job("a", 2)
    assert fates(*objects, *flat) == {"a": "b1-r1 b2-r1"}
    assert fates(*objects, flat[0], TREE[1]) == {"a": "WaitingForTopology"}


@pytest.mark.parametrize(
    "annotations", [kueue(required="hall"), kueue(required=RACK, slices=(BLOCK, 1))]
)
def test_a_flavor_needs_the_levels_in_their_order(annotations):
    found = fates(*racks(b1r1=2), *TREE, *queue(), job("a", 2, annotations))
    assert found == {"a": "NoMatchingFlavor"}


@pytest.mark.parametrize("annotations", [{}, kueue(unconstrained="true"), kueue(preferred=RACK)])
def test_any_workload_starts_whole_and_on_labelled_nodes(annotations):
    nodes = racks(b1r1=1, b2r1=2)
    objects = *TREE, *queue(), job("a", 3, annotations)
    assert fates(*nodes, *objects) == {"a": "b1-r1 b2-r1"}
    del nodes[0]["metadata"]["labels"][RACK]
    assert fates(*nodes, *objects) == {"a": "WaitingForTopology"}


def test_each_pod_of_a_deployment_is_a_workload():
    written = workload("apps/v1", "Deployment", "d", queued(), replicas=3)
    written["spec"]["template"] = annotated_template(IN_RACK)
    found = fates(*racks(b1r1=1, b1r2=1), *TREE, *queue(), written)
    assert found == {"d": "WaitingForTopology b1-r1 b1-r2"}


def test_room_goes_by_kueues_order_and_not_by_the_pods_priority():
    high = manifest("scheduling.k8s.io/v1", "PriorityClass", "high", value=5)
    jobs = job("a", 2, priorityClassName="high"), job("b", 2, priority="urgent")
    found = fates(*racks(b1r1=2), *TREE, *queue(), URGENT, high, *jobs)
    assert found == {"a": "WaitingForTopology", "b": "b1-r1"}


def test_evictions_for_quota_are_judged_but_not_those_for_a_domain():
    old = kueue_objects.running("old", "b1-r1-0", gpus=1, pods=2)
    objects = *racks(2, b1r1=1), *TREE, URGENT, *old, job("a", 2, priority="urgent")
    first = berth.plan(objects, queue(quotas=2, preemption=EVICTS)).pods[0]
    assert (first.state, first.evicts) == ("placed", ("default/old-0", "default/old-1"))
    roomy = queue(quotas=4, preemption=EVICTS)
    assert fates(*objects, *roomy) == {"a": "NotModelled"}
    assert fates(*objects, *roomy, preemption="off") == {"a": "WaitingForTopology"}
    assert fates(*objects, *queue(quotas=4)) == {"a": "WaitingForTopology"}


HOSTS = "b2-r1-1", "b1-r1-0"
ASSIGNMENTS = [
    {"levels": [HOST], "domains": [{"values": [it], "count": 1} for it in HOSTS]},
    {
        "levels": [HOST],
        "slices": [
            {
                "domainCount": 2,
                "valuesPerLevel": [{"individual": {"prefix": "b", "roots": ["2-r1-1", "1-r1-0"]}}],
                "podCounts": {"universal": 1},
            }
        ],
    },
]
GATED = {"schedulingGates": [{"name": K + "topology"}]}


def assigned_job(assignment):
    status = admitted(pods=2)
    status["admission"]["podSetAssignments"][0]["topologyAssignment"] = assignment
    owner = dumped(job("a", 2, kueue(preferred=RACK) | {K + "workload": "job-a"}, **GATED))
    return owner, dumped(kueue_objects.workload("job-a", pods=2, status=status), owner)


def pod_of(owner, index, **spec):
    labels = {"batch.kubernetes.io/job-completion-index": str(index)}
    written = annotated_template({K + "workload": "job-a"}, labels, **spec)
    return dumped(
        manifest("v1", "Pod", f"a-{index}", written["metadata"], spec=written["spec"]), owner
    )


def nodes_of(*objects):
    plan = berth.plan(racks(b1r1=2, b2r1=2), TREE, queue(), objects)
    return {pod.name: pod.node for pod in plan.pods}


@pytest.mark.parametrize("assignment", ASSIGNMENTS)
def test_assigned_domains_stand_in_the_order_of_ranks(assignment):
    owner, written = assigned_job(assignment)
    expected = {"a-0": HOSTS[0], "a-1": HOSTS[1]}
    assert nodes_of(owner, written) == expected
    gated = [pod_of(owner, index, **GATED) for index in (1, 0)]
    assert nodes_of(owner, written, *gated) == nodes_of(written, *gated) == expected
    assert nodes_of(owner, written, pod_of(owner, 0, nodeName=HOSTS[0])) == {"a-1": HOSTS[1]}
    assert tuple(nodes_of(written).values()) == HOSTS


def test_and_no_newcomer_takes_their_room():
    high = manifest("scheduling.k8s.io/v1", "PriorityClass", "high", value=5)
    newcomer = job("b", 2, priorityClassName="high")
    objects = *racks(b1r1=2, b2r1=2), *TREE, *queue(), high, newcomer, *assigned_job(ASSIGNMENTS[0])
    assert racks_of(*objects) == {
        "a-0": "b2-r1",
        "a-1": "b1-r1",
        "b-0": "waiting",
        "b-1": "waiting",
    }
