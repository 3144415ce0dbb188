"""What a pod group says counts for its pods: priority, disruption, queue and claims."""

import pytest

import berth
from tests.support.manifests import bare_pod, dumped, manifest, template, workload
from tests.support.objects import node, pod

CLASSES = [
    manifest("scheduling.k8s.io/v1", "PriorityClass", name, value=value)
    for name, value in (("high", 1000), ("low", 10))
]
QUEUES = {
    "partitions": [
        {
            "name": "default",
            "placementrules": [{"name": "provided"}, {"name": "tag", "value": "namespace"}],
            "queues": [
                {
                    "name": "root",
                    "submitacl": "*",
                    "queues": [{"name": "default"}, {"name": "team"}, {"name": "other"}],
                }
            ],
        }
    ]
}


def volcano(name, count=1, metadata=None, fields=None, **spec):
    group = workload(
        "scheduling.volcano.sh/v1beta1", "PodGroup", name, metadata, minMember=1, **spec
    )
    members = [pod(f"{name}{n}", **fields or {}) for n in range(count)]
    for each in members:
        each["metadata"]["annotations"] = {"scheduling.k8s.io/group-name": name}
    return [group, *members]


def kubernetes(name, count=1, least=1, fields=None, **spec):
    policy = {"gang": {"minCount": least}}
    group = workload("scheduling.k8s.io/v1beta1", "PodGroup", name, schedulingPolicy=policy, **spec)
    named = {"schedulingGroup": {"podGroupName": name}, **(fields or {})}
    return [group, *(pod(f"{name}{n}", **named) for n in range(count))]


def evicted(*objects):
    plan = berth.plan(node("n"), objects)
    return sorted(name.removeprefix("default/") for each in plan.pods for name in each.evicts)


RUNNING, WAITING = {"cpu": "8", "nodeName": "n"}, {"cpu": "8"}


@pytest.mark.parametrize("group", [volcano, kubernetes])
@pytest.mark.parametrize(("own", "victims"), [("high", []), ("low", ["g0"])])
def test_a_running_group_has_its_own_priority_not_its_pods(group, own, victims):
    running = group(
        "g",
        fields=RUNNING | {"priority": 1010 - CLASSES[own == "low"]["value"]},
        priorityClassName=own,
    )
    assert evicted(CLASSES, running, pod("new", **WAITING, priority=500)) == victims


@pytest.mark.parametrize("group", [volcano, kubernetes])
def test_a_waiting_group_preempts_by_it(group):
    running = pod("old", **RUNNING, priority=500)
    assert evicted(CLASSES, running, group("g", fields=WAITING, priorityClassName="high")) == [
        "old"
    ]
    assert evicted(CLASSES, running, group("g", fields=WAITING)) == []


def test_a_stored_priority_needs_no_class_and_a_policy_is_kept():
    running, stored = pod("old", **RUNNING), {"priority": 7, "priorityClassName": "gone"}
    assert evicted(running, kubernetes("g", fields=WAITING, **stored)) == ["old"]
    assert (
        evicted(running, kubernetes("g", fields=WAITING, **stored, preemptionPolicy="Never")) == []
    )


def test_a_group_is_not_evicted_if_the_input_has_no_classes_at_all():
    running, new = (
        volcano("g", fields=RUNNING, priorityClassName="x"),
        pod("new", **WAITING, priority=1),
    )
    assert evicted(running, new) == []
    assert evicted(CLASSES, running, new) == ["g0"]
    assert 'lacks the PriorityClass "x"' in berth.plan(node("n"), running).warnings[0]


def test_a_group_that_is_not_preemptable():
    new = pod("new", **WAITING, priority=1)
    for value, victims in (("false", []), ("true", ["g0"])):
        marks = {"annotations": {"volcano.sh/preemptable": value}}
        assert evicted(volcano("g", metadata=marks, fields=RUNNING), new) == victims


WHOLE = {"template": template(cpu="8")}
SPARK = {"cores": 4}


@pytest.mark.parametrize(
    "job",
    [
        workload(
            "kubeflow.org/v1",
            "PyTorchJob",
            pytorchReplicaSpecs={"Master": WHOLE},
            runPolicy={"schedulingPolicy": {"priorityClass": "high"}},
        ),
        workload(
            "batch.volcano.sh/v1alpha1",
            "Job",
            priorityClassName="high",
            tasks=[{"replicas": 1, "template": template(cpu="8", priorityClassName="low")}],
        ),
        workload(
            "ray.io/v1",
            "RayCluster",
            headGroupSpec=WHOLE,
            metadata={
                "labels": {
                    "ray.io/gang-scheduling-enabled": "true",
                    "ray.io/priority-class-name": "high",
                }
            },
        ),
        workload(
            "sparkoperator.k8s.io/v1beta2",
            "SparkApplication",
            driver=SPARK,
            executor=SPARK,
            batchScheduler="volcano",
            batchSchedulerOptions={"priorityClassName": "high"},
        ),
    ],
    ids=lambda job: job["kind"],
)
def test_an_operators_group_has_the_class_that_its_job_names(job):
    assert evicted(CLASSES, pod("old", **RUNNING, priority=500), job) == ["old"]


@pytest.mark.parametrize(
    ("least", "mode", "count"),
    [
        (1, None, 1),
        (4, None, 4),
        (1, "PodGroup", 4),
        (1, {"all": {}}, 4),
        (4, "Pod", 1),
        (4, {"single": {}}, 1),
    ],
)
def test_the_disruption_mode_says_how_many_go(least, mode, count):
    running = kubernetes("g", 4, least, {"cpu": "2", "nodeName": "n"}, disruptionMode=mode)
    assert len(evicted(running, pod("new", cpu="2", priority=1))) == count


@pytest.mark.parametrize(("written", "queue"), [("default", "root.team"), ("other", "root.other")])
def test_volcanos_default_queue_is_no_choice(written, queue):
    team = {"namespace": "team"}
    annotated = bare_pod(
        metadata=team | {"annotations": {"scheduling.volcano.sh/queue-name": written}}
    )
    job = workload(
        "batch.volcano.sh/v1alpha1",
        "Job",
        metadata=team,
        queue=written,
        tasks=[{"replicas": 1, "template": template()}],
    )
    plan = berth.plan(node("n"), QUEUES, volcano("g", 1, team, team, queue=written), annotated, job)
    assert [each.queue for each in plan.pods] == [queue] * 3


DRA = "resource.k8s.io/v1"
ASKS = {"devices": {"requests": [{"name": "r", "exactly": {"deviceClassName": "link"}}]}}
ENTRY = {"name": "link", "resourceClaimTemplateName": "t"}
ONE_DEVICE = [
    node("n"),
    manifest(DRA, "DeviceClass", "link", spec={}),
    workload(
        DRA,
        "ResourceSlice",
        driver="a.io",
        nodeName="n",
        pool={"name": "n"},
        devices=[{"name": "d"}],
    ),
    workload(DRA, "ResourceClaimTemplate", "t", spec=ASKS),
]


def test_members_share_the_claim_of_their_group():
    members = {"resourceClaims": [ENTRY]}
    assert not berth.plan(ONE_DEVICE, kubernetes("g", 2, 2, members)).complete
    plan = berth.plan(ONE_DEVICE, kubernetes("g", 2, 2, members, resourceClaims=[ENTRY]))
    assert [[it["device"] for it in each.devices] for each in plan.pods] == [["d"], ["d"]]


def test_a_dumped_group_has_its_claim_already():
    group, *members = kubernetes("g", 2, 2, {"resourceClaims": [ENTRY]}, resourceClaims=[ENTRY])
    status = {"resourceClaimStatuses": [{"name": "link", "resourceClaimName": "g-link-x"}]}
    claim = dumped(manifest(DRA, "ResourceClaim", "g-link-x", spec=ASKS), owner=group)
    stored = [dumped(each | {"status": status}) for each in (group, *members)]
    assert berth.plan(ONE_DEVICE, claim, stored).complete


def test_a_system_class_needs_no_object():
    running = volcano("g", fields=RUNNING, priorityClassName="system-cluster-critical")
    assert evicted(CLASSES, running, pod("new", **WAITING, priority=500)) == []


def test_a_dumped_job_stands_in_for_its_missing_group():
    policy = {"schedulingPolicy": {"priorityClass": "high"}}
    job = workload(
        "kubeflow.org/v1", "TFJob", "g", tfReplicaSpecs={"Worker": WHOLE}, runPolicy=policy
    )
    _, member = volcano(
        "g", fields=RUNNING | {"labels": {"training.kubeflow.org/replica-type": "worker"}}
    )
    member["metadata"]["name"] = "g-worker-0"
    objects = CLASSES, dumped(member, job), pod("new", **WAITING, priority=500)
    assert evicted(dumped(job), objects) == []
    assert "lacks the PodGroup of default/g-worker-0" in berth.plan(node("n"), objects).warnings[0]


@pytest.mark.parametrize(
    ("asks", "state"),
    [
        ({"resourceClaims": [ENTRY]}, "waiting"),
        ({"resources": {"deviceclass.resource.kubernetes.io/link": 1}}, "waiting"),
        ({"resourceClaims": [{"name": "link", "resourceClaimName": "gone"}]}, "undecided"),
    ],
)
def test_a_bound_pod_holds_devices_though_the_input_lacks_its_claim(asks, state):
    holder = dumped(pod("old", nodeName="n", **asks))
    plan = berth.plan(ONE_DEVICE, holder, pod("new", resourceClaims=[ENTRY]))
    assert plan.pods[0].state == state
    assert "kubectl get resourceclaims" in plan.warnings[0]
    [urgent] = berth.plan(ONE_DEVICE, holder, pod("new", priority=1, resourceClaims=[ENTRY])).pods
    assert urgent.evicts == (("default/old",) if state == "waiting" else ())


@pytest.mark.parametrize(
    ("version", "state"), [("v1.34.3", "waiting"), ("v1.35.0-eks-1", "placed")]
)
def test_a_resource_listed_at_zero_is_from_slices_under_a_newer_kubelet(version, state):
    listed = node("n", resources={"a.io/link": "0"})
    listed["status"]["nodeInfo"] = {"kubeletVersion": version}
    named = manifest(DRA, "DeviceClass", "named", spec={"extendedResourceName": "a.io/link"})
    assert (
        berth.plan(ONE_DEVICE[1:], listed, named, pod("p", resources={"a.io/link": 1}))
        .pods[0]
        .state
        == state
    )
