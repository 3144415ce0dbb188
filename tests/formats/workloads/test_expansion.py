"""Workloads beside a dump that already holds some of their pods."""

import pytest

from berth.formats.files.manifests import load
from berth.model.pod import Owner
from tests.support.manifests import (
    bare_pod,
    container,
    dumped,
    pod_of,
    pods_of,
    template,
    workload,
)
from tests.support.objects import node

POD = {"template": template()}
REPLICA_SET = workload("apps/v1", "ReplicaSet", "web-abc", replicas=2, **POD)


def running(name, owner, labels=None, node="n1", phase="Running", day=1, **spec):
    metadata = {"labels": {"app": "web", **(labels or {})}}
    metadata["creationTimestamp"] = f"2024-01-0{day}T00:00:00Z"
    spec = template()["spec"] | spec
    return dumped(bare_pod(name, metadata, {"phase": phase}, nodeName=node, **spec), owner)


def replica(name, **fields):
    return running(name, REPLICA_SET, {"pod-template-hash": "abc"}, **fields)


def deployment(replicas=2, **pod):
    return workload("apps/v1", "Deployment", replicas=replicas, template=template(**pod))


def outcome(*objects):
    """How many pods are made, and the names of those that are dropped."""
    loaded = load(objects)
    made = [pod for pod in loaded.pods(loaded.nodes) if pod.position]
    return len(made), sorted(pod.name for pod in loaded.replaced)


def main(**fields):
    return {"containers": [container(requests={"cpu": "1"}) | fields]}


PODS = [replica("old"), replica("young", day=2)]
BOTH = ["old", "young"]


@pytest.mark.parametrize(
    "above", [[], [dumped(deployment())], [dumped(deployment()), dumped(REPLICA_SET, deployment())]]
)
@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (deployment(), (0, [])),
        (deployment(cpu="1000m"), (0, [])),
        (deployment(None), (0, [])),
        (deployment(5), (3, [])),
        (deployment(1), (0, ["young"])),
        (deployment(cpu="2"), (2, BOTH)),
        (deployment(None, cpu="2"), (2, BOTH)),
        (deployment(3, nodeSelector={"a": "b"}), (3, BOTH)),
        (deployment(**main(image="newer")), (2, BOTH)),
    ],
)
def test_a_manifest_scales_or_replaces_in_either_order(above, written, expected):
    assert outcome(*above, *PODS, written) == expected
    assert outcome(written, *PODS, *above) == expected


@pytest.mark.parametrize("pod", [main(args=["--fast"]), {"containers": [container()]}])
def test_the_dumps_copy_reveals_changes_that_pods_cannot(pod):
    assert outcome(dumped(deployment()), *PODS, deployment(**pod)) == (2, BOTH)


def test_an_edited_export_replaces_the_earlier_copy():
    assert outcome(dumped(deployment()), *PODS, dumped(deployment(cpu="2"))) == (2, BOTH)


def test_an_injected_sidecar_is_no_change():
    meshed = replica("meshed", containers=[container("proxy"), *main()["containers"]])
    assert outcome(meshed, deployment(1)) == (0, [])


def test_a_dump_alone_loses_no_pod_and_gains_the_missing_ones():
    assert outcome(dumped(deployment(1, cpu="2")), *PODS) == (0, [])
    assert outcome(dumped(deployment(3)), *PODS, replica("gone", phase="Failed")) == (1, [])


def test_scaling_down_takes_unbound_pods_first():
    assert outcome(replica("waiting", node=None), *PODS, deployment()) == (0, ["waiting"])


def test_new_replicas_join_the_running_revision():
    pods = pods_of(*PODS, deployment(3))
    assert {(pod.demand.labels["pod-template-hash"], pod.owner) for pod in pods} == {
        ("abc", Owner("Deployment", "web"))
    }


def test_a_stateful_set_fills_its_gaps_and_drops_its_tail():
    claims = [{"metadata": {"name": "data"}}]
    written = workload("apps/v1", "StatefulSet", replicas=2, volumeClaimTemplates=claims, **POD)
    pods = pods_of(running("web-1", written), running("web-2", written), written)
    assert [(pod.name, pod.node) for pod in pods] == [("web-1", "n1"), ("web-0", None)]


@pytest.mark.parametrize(("effect", "dropped"), [("NoSchedule", []), ("NoExecute", ["agent"])])
def test_a_daemon_outlasts_a_taint_that_does_not_evict(effect, dropped):
    written = workload("apps/v1", "DaemonSet", **POD)
    nodes = [node(name, taints=[{"key": "a", "effect": effect}]) for name in ("n1", "n2")]
    assert outcome(*nodes, running("agent", written), written) == (0, dropped)


def test_an_indexed_job_goes_on_from_where_its_pods_are():
    fields = {"completionMode": "Indexed", "parallelism": 2, "completions": 9}
    job = workload("batch/v1", "Job", **fields, **POD)
    held = [
        running(f"x{index}", job, {"batch.kubernetes.io/job-completion-index": index}, phase=phase)
        for index, phase in (("0", "Succeeded"), ("1", "Failed"), ("2", "Running"))
    ]
    assert [pod.name for pod in pods_of(*held, job)] == ["x2", "web-1"]


def test_an_unchanged_job_stays_finished():
    job = workload("batch/v1", "Job", **POD)
    done = dumped(job) | {"status": {"conditions": [{"type": "Complete", "status": "True"}]}}
    assert pods_of(done, job) == []


def test_a_cron_job_runs_once_if_it_is_a_manifest_and_not_already_running():
    cron = workload("batch/v1", "CronJob", jobTemplate={"spec": POD})
    run = workload("batch/v1", "Job", "web-29000000", **POD)
    assert outcome(dumped(cron)) == (0, [])
    assert outcome(dumped(cron), dumped(run, cron)) == (1, [])
    assert outcome(dumped(cron), running("past", run, phase="Succeeded"), cron) == (1, [])
    assert outcome(running("present", run), cron) == (0, [])


CHAINS = [
    (
        workload(
            "jobset.x-k8s.io/v1alpha2",
            "JobSet",
            replicatedJobs=[{"name": "w", "template": {"spec": POD}}],
        ),
        workload("batch/v1", "Job", "web-w-0", **POD),
        {
            f"jobset.sigs.k8s.io/{key}": value
            for key, value in (
                ("jobset-name", "web"),
                ("replicatedjob-name", "w"),
                ("job-index", "0"),
            )
        },
    ),
    (
        workload("ray.io/v1", "RayService", rayClusterConfig={"headGroupSpec": POD}),
        workload("ray.io/v1", "RayCluster", "web-raycluster-x7k2p", headGroupSpec=POD),
        {"ray.io/node-type": "head", "ray.io/group": "headgroup"},
    ),
    (
        workload("kubeflow.org/v2beta1", "MPIJob", mpiReplicaSpecs={"Launcher": POD}),
        workload("batch/v1", "Job", "web-launcher", **POD),
        {"training.kubeflow.org/job-role": "launcher"},
    ),
    (
        workload(
            "leaderworkerset.x-k8s.io/v1",
            "LeaderWorkerSet",
            leaderWorkerTemplate={"workerTemplate": template()},
        ),
        workload("apps/v1", "StatefulSet", **POD),
        {
            f"leaderworkerset.sigs.k8s.io/{key}": value
            for key, value in (("name", "web"), ("group-index", "0"), ("worker-index", "0"))
        },
    ),
]


@pytest.mark.parametrize("with_middle", [True, False])
@pytest.mark.parametrize(("top", "middle", "labels"), CHAINS)
def test_pods_are_found_through_any_chain_of_owners(top, middle, labels, with_middle):
    between = [dumped(middle, top)] if with_middle else []
    pod = pod_of(running("web-0", middle, labels), *between, top)
    assert (pod.node, pod.owner) == ("n1", Owner(top["kind"], "web"))


def test_a_role_that_a_manifest_removes_loses_its_pods():
    def job(*types):
        specs = dict.fromkeys(types, POD)
        return workload("kubeflow.org/v1", "PyTorchJob", pytorchReplicaSpecs=specs)

    held = [
        running(f"web-{type_}-0", job(), {"training.kubeflow.org/replica-type": type_})
        for type_ in ("master", "worker")
    ]
    assert outcome(dumped(job("Master", "Worker")), *held, job("Master")) == (0, ["web-worker-0"])


def test_owners_in_a_circle_end():
    first, second = (workload("apps/v1", "ReplicaSet", name, **POD) for name in "ab")
    assert pod_of(dumped(first, second), dumped(second, first), running("p", first)).name == "p"
