"""The pods that each kind of workload makes on an empty cluster."""

import json
import random
from collections import Counter

import pytest

from berth.formats.errors import InputError
from berth.model.pod import Owner
from tests.support.manifests import container, dumped, pods_of, template, workload
from tests.support.objects import node, pod

POD = {"template": template()}
INDEXED = {"completionMode": "Indexed", "parallelism": 3, "completions": 6}
QUEUED = {"labels": {"kueue.x-k8s.io/queue-name": "q"}}
FAILED = {"conditions": [{"type": "Failed", "status": "True"}]}
RAY = {
    "headGroupSpec": POD,
    "workerGroupSpecs": [
        {"groupName": "a", "replicas": 5, "maxReplicas": 1, "numOfHosts": 2, **POD},
        {"groupName": "b", "minReplicas": 1, **POD},
        {"groupName": "c", "replicas": 4, "suspend": True, **POD},
    ],
}
RAY_PODS = "head-00001 a-worker-00001 a-worker-00002 b-worker-00001"


def job(**fields):
    return workload("batch/v1", "Job", **POD, **fields)


def jobset(replicas=2, **fields):
    runs = {"spec": {"parallelism": 2, "completions": 2, **POD}}
    jobs = [{"name": "w", "replicas": replicas, "template": runs}]
    return workload("jobset.x-k8s.io/v1alpha2", "JobSet", replicatedJobs=jobs, **fields)


def leader_worker_set(replicas=2):
    group = {"size": 2, "workerTemplate": template()}
    kind = "leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet"
    return workload(*kind, replicas=replicas, leaderWorkerTemplate=group)


def training(kind, field, leader="Master", version="v1"):
    specs = {f"{field}ReplicaSpecs": {leader: POD, "Worker": {"replicas": 2, **POD}}}
    return workload(f"kubeflow.org/{version}", kind, **specs)


def volcano(**fields):
    tasks = [{"name": "t", "replicas": 2, **POD}]
    return workload("batch.volcano.sh/v1alpha1", "Job", tasks=tasks, **fields)


def spark(executor=None, **spec):
    kind = "sparkoperator.k8s.io/v1beta2", "SparkApplication"
    return workload(*kind, driver={}, executor=executor or {}, **spec)


KINDS = [
    (workload("apps/v1", "ReplicaSet", **POD), "00001"),
    (workload("apps/v1", "StatefulSet", replicas=2, ordinals={"start": 5}, **POD), "5 6"),
    (leader_worker_set(), "0 0-1 1 1-1"),
    (job(), "00001"),
    (job(parallelism=2), "00001 00002"),
    (job(parallelism=5, completions=4, status={"succeeded": 3}), "00001"),
    (job(**INDEXED, status={"succeeded": 3, "completedIndexes": "0,2-3"}), "1 4 5"),
    (job(suspend=True, metadata=QUEUED), "00001"),
    (workload("batch/v1", "CronJob", jobTemplate={"spec": POD}), "run-00001"),
    (jobset(), "w-0-0 w-0-1 w-1-0 w-1-1"),
    (volcano(), "t-0 t-1"),
    (workload("ray.io/v1", "RayCluster", **RAY), RAY_PODS),
    (workload("ray.io/v1", "RayJob", rayClusterSpec=RAY), f"{RAY_PODS} 00001"),
    (workload("ray.io/v1", "RayJob", rayClusterSpec=RAY, submissionMode="HTTPMode"), RAY_PODS),
    (workload("ray.io/v1", "RayService", rayClusterConfig=RAY), RAY_PODS),
    (training("PyTorchJob", "pytorch"), "master-0 worker-0 worker-1"),
    (training("TFJob", "tf", "PS"), "ps-0 worker-0 worker-1"),
    (training("XGBoostJob", "xgb"), "master-0 worker-0 worker-1"),
    (training("PaddleJob", "paddle"), "master-0 worker-0 worker-1"),
    (training("JAXJob", "jax", "Worker"), "worker-0 worker-1"),
    (training("MXJob", "mx", "Server"), "server-0 worker-0 worker-1"),
    (training("MPIJob", "mpi", "Launcher", "v2beta1"), "launcher-00001 worker-0 worker-1"),
    (spark({"instances": 2}), "driver exec-1 exec-2"),
    (spark(dynamicAllocation={"enabled": True, "minExecutors": 2}), "driver exec-1 exec-2"),
]


@pytest.mark.parametrize(("written", "suffixes"), KINDS)
def test_names_and_owners(written, suffixes):
    pods = pods_of(written)
    assert [pod.name for pod in pods] == [f"web-{suffix}" for suffix in suffixes.split()]
    assert {(pod.owner, pod.obstacles) for pod in pods} == {(Owner(written["kind"], "web"), ())}


@pytest.mark.parametrize(
    "written",
    [
        workload("apps/v1", "Deployment", replicas=0, **POD),
        job(suspend=True),
        job(status=FAILED),
        job(parallelism=3, status={"succeeded": 1}),
        job(metadata={"deletionTimestamp": "now"}),
        jobset(status=FAILED),
        volcano(status={"state": {"phase": "Completed"}}),
        workload("ray.io/v1", "RayJob", status={"jobDeploymentStatus": "Complete"}),
        spark(status={"applicationState": {"state": "COMPLETED"}}),
    ],
)
def test_idle_workloads_make_no_pods(written):
    assert pods_of(written) == []


@pytest.mark.parametrize(
    ("written", "labels"),
    [
        (jobset(), {"jobset.sigs.k8s.io/job-index": "1", "job-name": "web-w-1"}),
        (leader_worker_set(), {"leaderworkerset.sigs.k8s.io/worker-index": "1"}),
        (training("TFJob", "tf"), {"training.kubeflow.org/replica-index": "1", "app": "web"}),
        (volcano(), {"volcano.sh/task-spec": "t", "volcano.sh/job-name": "web"}),
        (spark(), {"spark-role": "executor", "sparkoperator.k8s.io/app-name": "web"}),
    ],
)
def test_labels_of_the_last_pod(written, labels):
    assert labels.items() <= pods_of(written)[-1].demand.labels.items()


@pytest.mark.parametrize(
    ("written", "cpu", "mebibytes"),
    [
        (spark(), 1000, 1024 + 384),
        (spark({"cores": 4, "memory": "10g"}), 4000, 11264),
        (spark({"coreRequest": "500m", "cores": 4, "memory": "10g"}, type="Python"), 500, 14336),
        (spark({"memory": "2g", "memoryOverhead": "100"}), 1000, 2148),
        (spark({"memory": "4g"}, memoryOverheadFactor="0.5"), 1000, 6144),
        (spark(sparkConf={"spark.executor.cores": "2", "spark.executor.memory": "2g"}), 2000, 2432),
    ],
)
def test_spark_executors_add_the_jvms_overhead(written, cpu, mebibytes):
    resources = pods_of(written)[-1].demand.resources
    assert resources == {"cpu": cpu, "memory": mebibytes * 2**20, "pods": 1}


def test_spark_gpus_go_to_the_role_that_asks():
    pods = pods_of(spark({"gpu": {"name": "nvidia.com/gpu", "quantity": 2}}))
    assert [pod.demand.resources.get("nvidia.com/gpu") for pod in pods] == [None, 2]


def test_a_spark_role_gets_the_volumes_that_it_mounts_and_both_lists_of_tolerations():
    one, other = ({"tolerations": [{"key": key, "operator": "Exists"}]} for key in "ab")
    executor = {"volumeMounts": [{"name": "data"}], "template": {"spec": other}, **one}
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "c"}}]
    pods = pods_of(spark(executor, volumes=volumes))
    assert [len(pod.details) for pod in pods] == [0, 1]
    assert {"a", "b"} <= {each.key for each in pods[1].demand.tolerations}


@pytest.mark.parametrize(("name", "cpu"), [("spark-kubernetes-executor", 3000), ("other", 6000)])
def test_spark_sizes_the_container_of_its_own_name_or_else_the_first(name, cpu):
    containers = [container("logs", requests={"cpu": "2"}), container(name, requests={"cpu": "5"})]
    pods = pods_of(spark({"cores": 1, "template": {"spec": {"containers": containers}}}))
    assert pods[-1].demand.resources["cpu"] == cpu


def test_rays_autoscaler_runs_beside_the_head():
    head, *_ = pods_of(workload("ray.io/v1", "RayCluster", enableInTreeAutoscaling=True, **RAY))
    assert head.demand.resources["cpu"] == 1500


def test_a_daemon_set_follows_the_nodes_that_it_is_given():
    pods = pods_of(workload("apps/v1", "DaemonSet", **POD), node("a"), node("b"))
    pins = [str(pod.demand.node_affinity.required[0].fields) for pod in pods]
    assert pins == ["metadata.name=a", "metadata.name=b"]


def test_replicas_share_one_demand():
    pods = pods_of(workload("apps/v1", "Deployment", replicas=1000, **POD))
    assert (len({pod.uid for pod in pods}), len({id(pod.demand) for pod in pods})) == (1000, 1)


def test_match_label_keys_read_each_pods_own_labels():
    rule = {"topologyKey": "zone", "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    rule |= {"labelSelector": {}, "matchLabelKeys": ["apps.kubernetes.io/pod-index"]}
    spread = template(topologySpreadConstraints=[rule])
    pods = pods_of(workload("apps/v1", "StatefulSet", replicas=2, template=spread))
    assert [str(pod.demand.spread[0].selector)[-2:] for pod in pods] == ["=0", "=1"]


@pytest.mark.parametrize("written", [jobset(2**31 - 1), jobset(200_000), leader_worker_set(10**9)])
def test_groups_count_toward_the_limit(written):
    with pytest.raises(InputError, match="limit for one workload"):
        pods_of(written)


JUNK = [None, "", "x", "1GB", -1, 0, 3, 1.5, 10**30, True, [], [None], [{}], {}, {"a": None}]
SPARK_CONF = {"spark.executor.instances": "2", "spark.executor.memory": "1g"}
OBJECTS = [
    *(written for written, _ in KINDS),
    workload("apps/v1", "DaemonSet", **POD),
    workload("example.com/v1", "Unknown", **POD),
    workload("v1", "LimitRange", limits=[{"type": "Container", "max": {"cpu": "1"}}]),
    spark({"coreLimit": "2", "memory": "1g"}, sparkConf=SPARK_CONF),
    pod("p", tolerations=[{"key": "a", "operator": "Exists"}], nodeName="n1"),
    node("n2", taints=[{"key": "a", "effect": "NoSchedule"}]),
]


def places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def test_any_damage_gives_pods_or_an_input_error():
    choose, outcomes = random.Random(1).choice, Counter()
    for _ in range(4000):
        whole = choose(OBJECTS)
        damaged = json.loads(json.dumps(choose([whole, dumped(whole)])))
        holder, key = choose(list(places(damaged)))
        holder[key] = choose(JUNK)
        beside = choose([[], [whole], [dumped(whole)]])
        try:
            pods_of(node("n1"), pod("other"), damaged, *beside)
            outcomes["read"] += 1
        except InputError:
            outcomes["refused"] += 1
    assert min(outcomes["read"], outcomes["refused"]) > 1000
