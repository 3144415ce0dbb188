"""Each member's rank, live from its labels and in a plan from its workload."""

import msgspec
import pytest

from berth.formats.kubernetes import schema
from berth.formats.objects.pods import FromJob, PodReader
from berth.formats.topology.constraints import NO_RANK
from tests.support.manifests import marked_pod, pods_of, read_stored, workload
from tests.support.topologies import (
    RACK,
    annotated_template,
    indexed_job,
    job_spec,
    racks,
    racks_of,
    topology,
)

IN_GANG = {"scheduling.x-k8s.io/pod-group": "g"}
COMPLETION, JOB = "batch.kubernetes.io/job-completion-index", "jobset.sigs.k8s.io/job-index"
POD_INDEX = "apps.kubernetes.io/pod-index"
MEMBER = annotated_template(labels=IN_GANG)


@pytest.mark.parametrize(
    ("labels", "rank"),
    [
        ({}, None),
        ({COMPLETION: "3"}, 3),
        ({COMPLETION: "-3"}, None),
        ({COMPLETION: "٣"}, None),
        ({"training.kubeflow.org/replica-index": "4"}, 4),
        ({POD_INDEX: "5"}, 5),
        ({POD_INDEX: "5", "leaderworkerset.sigs.k8s.io/worker-index": "0"}, 0),
        ({"kueue.x-k8s.io/pod-group-pod-index": "6"}, 6),
        ({"volcano.sh/task-index": "7"}, 7),
        ({"ray.io/worker-group-replica-index": "8"}, 8),
    ],
)
def test_a_label_gives_the_rank(labels, rank):
    assert read_stored(marked_pod("p", IN_GANG | labels)).membership.rank == rank


def test_an_old_job_has_only_an_annotation():
    assert read_stored(marked_pod("p", IN_GANG, {COMPLETION: "2"})).membership.rank == 2


def test_a_jobsets_ranks_are_in_order_and_exact_once_its_job_is_known():
    slices = {"kueue.x-k8s.io/podset-slice-required-topology": RACK}
    slices["kueue.x-k8s.io/podset-slice-size"] = "4"

    def read(job, index, told):
        written = marked_pod("p", {JOB: str(job), COMPLETION: str(index)}, slices)
        return PodReader().read(msgspec.convert(written, schema.Pod), told)

    last, first = read(0, 9, FromJob()), read(1, 0, FromJob())
    assert last.membership.rank < first.membership.rank
    assert first.unmodelled == (NO_RANK,)
    known = read(2, 1, FromJob(size=2))
    assert (known.membership.rank, known.unmodelled) == (5, ())
    assert [each.group for each in known.membership.topology] == ["slice 1"]


JOBS = [{"name": "w", "replicas": 2, "template": {"spec": job_spec(2, labels=IN_GANG)}}]
REPLICAS = {"Master": {"template": MEMBER}, "Worker": {"replicas": 2, "template": MEMBER}}
HOSTS = [{"groupName": "w", "replicas": 1, "numOfHosts": 2, "template": MEMBER}]


@pytest.mark.parametrize(
    ("written", "ranks"),
    [
        (indexed_job(3, labels=IN_GANG), "0 1 2"),
        (indexed_job(3, labels=IN_GANG, mode="NonIndexed"), "0 1 2"),
        (workload("jobset.x-k8s.io/v1alpha2", "JobSet", replicatedJobs=JOBS), "w0 w1 w2 w3"),
        (
            workload("kubeflow.org/v1", "PyTorchJob", pytorchReplicaSpecs=REPLICAS),
            "master0 worker0 worker1",
        ),
        (
            workload("apps/v1", "StatefulSet", replicas=2, ordinals={"start": 7}, template=MEMBER),
            "0 1",
        ),
        (
            workload(
                "ray.io/v1",
                "RayCluster",
                headGroupSpec={"template": MEMBER},
                workerGroupSpecs=HOSTS,
            ),
            "headgroup0 w0 w1",
        ),
        (
            workload(
                "leaderworkerset.x-k8s.io/v1",
                "LeaderWorkerSet",
                replicas=2,
                leaderWorkerTemplate={"size": 2, "workerTemplate": MEMBER},
            ),
            "0 1 0 1",
        ),
    ],
)
def test_a_workloads_pods_have_ranks_in_their_roles(written, ranks):
    members = (pod.membership for pod in pods_of(written))
    assert [f"{each.role}{each.rank}" for each in members] == ranks.split()


def test_consecutive_ranks_share_a_rack():
    group = workload("scheduling.x-k8s.io/v1alpha1", "PodGroup", "g", minMember=12)
    nodes = racks(b1r1=4, b1r2=4, b1r3=4)
    found = racks_of(*nodes, topology(), group, indexed_job(12, labels=IN_GANG))
    assert [len({found[f"t-{n + k}"] for k in range(4)}) for n in (0, 4, 8)] == [1, 1, 1]
