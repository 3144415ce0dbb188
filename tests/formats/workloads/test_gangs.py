"""The gangs that operators, or annotations on a workload, make of its pods."""

import pytest

import berth
from berth.model.dialects import Dialect, QueueRef
from berth.model.topology import ANY_TREE, TopologyConstraint
from tests.support.manifests import dumped, loaded_from, marked_pod, template, workload
from tests.support.objects import node

POD = {"template": template()}
RACK = {"kueue.x-k8s.io/podset-required-topology": "rack"}
IN_RACK = {"template": template() | {"metadata": {"annotations": RACK}}}
GANG_LABEL = {"ray.io/gang-scheduling-enabled": "true"}
YUNIKORN_LABELS = GANG_LABEL | {"yunikorn.apache.org/app-id": "a", "yunikorn.apache.org/queue": "q"}


def pytorch(policy=None, pod=POD):
    specs = {"Master": pod, "Worker": {"replicas": 3, **pod}}
    run = {"schedulingPolicy": policy}
    return workload("kubeflow.org/v1", "PyTorchJob", pytorchReplicaSpecs=specs, runPolicy=run)


def volcano(worker=None, **spec):
    tasks = [{"name": "ps", "replicas": 1, **POD}, {"name": "w", "replicas": 3, **POD}]
    tasks[1] |= worker or {}
    return workload("batch.volcano.sh/v1alpha1", "Job", tasks=tasks, **spec)


def ray(labels, kind="RayCluster", least=2, **spec):
    workers = [{"groupName": "w", "replicas": 3, "minReplicas": least, **POD}]
    spec |= {"headGroupSpec": POD, "workerGroupSpecs": workers}
    spec = {"rayClusterSpec": spec} if kind == "RayJob" else spec
    return workload("ray.io/v1", kind, metadata={"labels": labels}, **spec)


def spark(scheduler):
    options = {"batchScheduler": scheduler, "batchSchedulerOptions": {"queue": "q"}}
    pods = {"driver": {}, "executor": {"instances": 3}}
    return workload("sparkoperator.k8s.io/v1beta2", "SparkApplication", **pods, **options)


def deployment(annotations):
    return workload(
        "apps/v1", "Deployment", metadata={"annotations": annotations}, replicas=4, **POD
    )


def gangs_of(*objects):
    loaded, pods = loaded_from(*objects)
    declared = {pod.membership.declared for pod in pods if pod.membership} - {None}
    return [*loaded.cluster_objects, *declared], pods


@pytest.mark.parametrize(
    ("written", "minimum", "roles", "queue"),
    [
        (pytorch({}), 4, {}, ""),
        (pytorch({"minAvailable": 2, "queue": "q"}), 2, {}, "q"),
        (volcano(), 4, {"ps": 1, "w": 3}, ""),
        (volcano({"minAvailable": 2}, queue="q"), 3, {"ps": 1, "w": 2}, "q"),
        (volcano(minAvailable=2), 2, {}, ""),
        (ray(GANG_LABEL | {"volcano.sh/queue-name": "q"}), 4, {"headgroup": 1, "w": 3}, "q"),
        (ray(GANG_LABEL, enableInTreeAutoscaling=True), 3, {"headgroup": 1, "w": 2}, ""),
        (ray(GANG_LABEL, "RayJob"), 4, {"headgroup": 1, "w": 3}, ""),
        (ray(YUNIKORN_LABELS), 3, {"headgroup": 1, "w": 2}, "q"),
        (ray(YUNIKORN_LABELS, "RayJob"), 4, {"headgroup": 1, "w": 2, "submittergroup": 1}, "q"),
        (spark("yunikorn"), 4, {"spark-driver": 1, "spark-executor": 3}, "q"),
        (spark("volcano"), 1, {}, "q"),
        (spark("kube-scheduler"), 1, {}, ""),
        (deployment({"scheduling.volcano.sh/group-min-member": "3"}), 3, {}, ""),
        (workload("batch/v1", "Job", parallelism=5, **IN_RACK), 5, {}, ""),
    ],
)
def test_all_pods_are_in_the_one_gang(written, minimum, roles, queue):
    [gang], pods = gangs_of(written)
    assert (gang.minimum, {role.name: role.minimum for role in gang.roles}) == (minimum, roles)
    assert {(pod.membership.gang, pod.unmodelled) for pod in pods} == {(gang.name, ())}
    assert {pod.submission.queue or gang.queue for pod in pods} == {queue}
    assert roles.keys() <= {pod.membership.role for pod in pods}


@pytest.mark.parametrize("written", [pytorch(), ray({}), spark(None), deployment({})])
def test_no_gang_unless_one_is_asked_for(written):
    gangs, pods = gangs_of(written)
    assert (gangs, {pod.membership for pod in pods}) == ([], {None})


def test_kuberay_writes_a_task_group_of_zero_which_is_malformed():
    loaded, pods = loaded_from(ray(YUNIKORN_LABELS, least=0))
    assert {pod.membership for pod in pods} == {None}
    assert ["minMember" in warning for warning in loaded.warnings] == [True]


def test_sparks_templates_are_as_large_as_its_pods():
    [gang], [driver, executor, *_] = gangs_of(spark("yunikorn"))
    sizes = [role.template.resources for role in gang.roles]
    assert sizes == [driver.demand.resources, executor.demand.resources]


def test_sparks_templates_hold_no_gpus():
    application = spark("yunikorn")
    application["spec"]["executor"]["gpu"] = {"name": "nvidia.com/gpu", "quantity": 1}
    [gang], _ = gangs_of(application)
    assert [set(role.template.resources) for role in gang.roles] == [{"cpu", "memory", "pods"}] * 2


def test_a_suspended_ray_group_is_not_waited_for():
    cluster = ray({"ray.io/scheduler-name": "volcano"}, enableInTreeAutoscaling=True)
    cluster["spec"]["workerGroupSpecs"][0]["suspend"] = True
    [gang], pods = gangs_of(cluster)
    assert gang.minimum == len(pods) == 1


@pytest.mark.parametrize("kind", ["RayCluster", "RayJob"])
def test_neither_a_spare_worker_nor_the_submitter_stands_in_for_rays_head(kind):
    cluster = ray(GANG_LABEL, kind, enableInTreeAutoscaling=True)
    too_small, enough = (
        berth.plan([node(f"n{n}", cpu=cpu) for n in range(9)], cluster) for cpu in "12"
    )
    assert {pod.state for pod in too_small.pods} == {"waiting"}
    assert enough.complete


def test_kais_label_gives_rays_pods_that_scheduler_and_queue():
    gangs, pods = gangs_of(ray(GANG_LABEL | {"kai.scheduler/queue": "q"}))
    assert not gangs
    assert {(pod.scheduler, pod.submission.named) for pod in pods} == {
        ("kai-scheduler", QueueRef(Dialect.KAI, "q"))
    }


def test_each_pod_set_takes_a_domain_of_its_own():
    _, pods = gangs_of(pytorch(pod=IN_RACK))
    assert {pod.membership.topology[0] for pod in pods} == {
        TopologyConstraint("rack", True, "master", ANY_TREE),
        TopologyConstraint("rack", True, "worker", ANY_TREE),
    }


def test_each_group_of_a_leader_worker_set_is_a_gang():
    group = {"size": 3, "workerTemplate": IN_RACK["template"]}
    api = "leaderworkerset.x-k8s.io/v1"
    gangs, pods = gangs_of(workload(api, "LeaderWorkerSet", replicas=2, leaderWorkerTemplate=group))
    assert [gang.minimum for gang in gangs] == [3, 3]
    assert [pod.membership.gang for pod in pods] == [gangs[0].name] * 3 + [gangs[1].name] * 3


def running_master(job, annotations):
    labels = {"training.kubeflow.org/replica-type": "master"}
    return dumped(marked_pod("web-master-0", labels, annotations, nodeName="n", priority=0), job)


def test_missing_pods_join_the_pod_group_of_those_in_the_dump():
    job, api = pytorch({}), "scheduling.volcano.sh/v1beta1"
    group = dumped(workload(api, "PodGroup", "made", minMember=2))
    master = running_master(job, {"scheduling.k8s.io/group-name": "made"})
    [gang], pods = gangs_of(dumped(job), group, master)
    assert (gang.minimum, [pod.membership.gang for pod in pods]) == (2, ["volcano/made"] * 4)


def test_a_dump_shows_when_the_operator_makes_no_pod_groups():
    job = pytorch({})
    gangs, pods = gangs_of(dumped(job), running_master(job, None))
    assert (gangs, [pod.membership for pod in pods]) == ([], [None] * 4)
