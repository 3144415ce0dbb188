"""Ordinary jobs that a scheduler without a tree of domains splits."""

import pytest

import berth
from tests.support.kueue_objects import flavor, queue, queued
from tests.support.manifests import workload
from tests.support.topologies import (
    BLOCK,
    RACK,
    annotated_template,
    hyper_nodes,
    indexed_job,
    kueue,
    racks,
    topology,
)

KUEUE = topology(), flavor("h100", topologyName="default"), queue()
APART, HARD = racks(b1r1=1, b2r2=1), {"mode": "hard", "highestTierAllowed": 1}
VOLCANO = APART, hyper_nodes(APART)
KAI = {"kai.scheduler/topology": "default", "kai.scheduler/topology-required-placement": RACK}
BY_POD = {
    "volcano.sh/network-topology-mode": "hard",
    "volcano.sh/network-topology-highest-tier": "1",
}
PARTITION = {"partitionSize": 2, "totalPartitions": 1, "networkTopology": HARD}


def volcano_job(task=None, **spec):
    tasks = [{"name": "w", "replicas": 2, "template": annotated_template(), **(task or {})}]
    return workload("batch.volcano.sh/v1alpha1", "Job", minAvailable=2, tasks=tasks, **spec)


def queued_job(pods, **asked):
    return indexed_job(pods, kueue(**asked), metadata=queued())


TASKS = {
    "slice": (
        [KUEUE, racks(b1r1=1, b1r2=1, b1r3=1, b1r4=1)],
        queued_job(4, required=BLOCK, slices=(RACK, 2)),
        "waiting " * 4,
    ),
    "same-rack-name": (
        [KUEUE, racks(b1r1=1, b2r1=1)],
        queued_job(2, required=RACK),
        "waiting " * 2,
    ),
    "kai-required": ([APART], indexed_job(2, metadata={"annotations": KAI}), "waiting " * 2),
    "volcano-job": (VOLCANO, volcano_job(networkTopology=HARD), "waiting " * 2),
    "volcano-partition": (VOLCANO, volcano_job({"partitionPolicy": PARTITION}), "waiting " * 2),
    "volcano-annotation": (VOLCANO, indexed_job(2, BY_POD), "b1 waiting"),
    "preferred-climb": (
        [topology(), APART, racks(b3r3=1, b3r4=1)],
        queued_job(2, preferred=RACK),
        "b3 b3",
    ),
}


@pytest.mark.parametrize("task", TASKS)
def test_no_job_is_split(task):
    cluster, job, blocks = TASKS[task]
    pods = berth.plan(*cluster, job).pods
    assert [pod.node[:2] if pod.node else pod.state for pod in pods] == blocks.split()
