"""Plans on input with Kueue's queues. `tests/queues/kueue/` compares its rules with real Kueue."""

import json

import pytest

import berth
from tests.support.claims import device_class
from tests.support.command import run
from tests.support.kueue_objects import (
    GPU,
    VERSION,
    K,
    admitted,
    cluster_queue,
    configuration,
    flavor,
    gpu_node,
    gpu_template,
    groups,
    job,
    local_queue,
    queue,
    queued,
    running,
    with_fix,
    workload,
)
from tests.support.manifests import container, dumped, manifest
from tests.support.objects import namespace

CLUSTER = [gpu_node("h"), gpu_node("a", model="a100"), flavor("h100"), flavor("a100")]
URGENT = manifest(VERSION, "WorkloadPriorityClass", "urgent", value=100)
EVICTS = {"withinClusterQueue": "LowerPriority", "reclaimWithinCohort": "Any"}
LAB = [*queue("vision", 4, cohortName="lab", preemption=EVICTS), *queue("nlp", 4, cohortName="lab")]


def plan(*objects, **options):
    return berth.plan(CLUSTER, *objects, **options)


def fates(*objects, **options):
    """Each pod's node, or else its first reason but that other flavors' nodes are not its own."""
    pods = plan(*objects, **options).pods
    return [it.node or next(r.code for r in it.reasons if r.code != "NodeAffinity") for it in pods]


def test_a_pod_set_takes_one_flavor():
    both = queue(quotas={"h100": 8, "a100": 8})
    first, second = plan(both, job("big", 8, pods=2)).pods
    assert (first.state, second.state) == ("waiting", "waiting")
    assert [each.code for each in first.reasons] == ["ExceedsMaxQuota"] * 2
    assert fates(both, job("one", 8), job("two", 8), job("three")) == ["h", "a", "WaitingForQuota"]


def test_a_flavor_adds_its_tolerations_and_its_labels():
    taint = {"key": "pool", "value": "h100", "effect": "NoSchedule"}
    nodes = gpu_node("a", model="a100"), gpu_node("h", taints=[taint])
    [pod] = berth.plan(nodes, flavor("h100", tolerations=[taint]), queue(), job("t")).pods
    assert (pod.node, pod.queue, pod.flavors) == ("h", "kueue.main", {GPU: "h100"})
    [pod] = berth.plan(nodes, flavor("h100"), queue(), job("t")).pods
    assert {each.code for each in pod.reasons} == {"TaintToleration", "NodeAffinity"}


def test_a_suspended_job_of_a_dump_waits_with_kueues_reason_or_is_judged():
    held = dumped(job("t", 8))
    pending = {"type": "QuotaReserved", "status": "False", "message": "8 more needed"}
    own = dumped(workload("job-t", 8, status={"conditions": [pending]}), held)
    assert plan(held, own).pods[0].reasons[0].message.endswith("8 more needed")
    assert fates(queue(), running("old", "h"), held, own) == ["WaitingForQuota"]
    assert fates(queue(), held, own) == fates(queue(), held) == ["h"]


def test_a_queues_path_has_its_cohorts():
    tree = manifest(VERSION, "Cohort", "lab", spec={"parentName": "uni.edu"})
    result = plan(tree, LAB, job("t", into="nlp"))
    assert result.pods[0].queue == "kueue.uni_dot_edu.lab.nlp"
    assert [(each.path, each.configured) for each in result.queues][:3] == [
        ("kueue", True),
        ("kueue.uni_dot_edu", False),
        ("kueue.uni_dot_edu.lab", True),
    ]


@pytest.mark.parametrize(
    "holder",
    [
        running("old", "h", 6),
        running("old", "h", 6)[1:2],
        running("old", "h", 6)[1:],
        running("old", "h", 6)[::2],
        [workload("bare", 6, status=admitted(6))],
    ],
    ids=["all", "the Workload", "no Job", "no Workload", "a manifest"],
)
@pytest.mark.parametrize(("asked", "fate"), [(2, "h"), (3, "WaitingForQuota")])
def test_what_is_admitted_holds_its_quota_once(holder, asked, fate):
    _, local = queue()
    reserved = [{"name": "h100", "resources": [{"name": GPU, "total": "6"}]}]
    stored = dumped(
        cluster_queue("main", {"h100": 8}) | {"status": {"flavorsReservation": reserved}}
    )
    assert fates(queue(), holder, job("t", asked)) == [fate]
    assert fates(stored, local, holder, job("t", asked)) == [fate]
    alone = plan(stored, local, job("t", asked))
    assert (alone.pods[0].node or alone.pods[0].reasons[0].code) == fate
    assert "has reserved 6 GPUs for workloads that are not in the input" in alone.warnings[0]


@pytest.mark.parametrize(
    ("status", "fate"),
    [
        (admitted(2, 3), "WaitingForQuota"),
        (admitted(2, 3) | {"reclaimablePods": [{"name": "main", "count": 1}]}, "h"),
        (admitted(2, 3, conditions=("Admitted", "Finished")), "h"),
    ],
)
def test_quota_is_given_back(status, fate):
    assert fates(queue(), dumped(workload("old", 2, 3, status=status)), job("t", 4)) == [fate]


def test_victims_are_whole_workloads_and_leave_before_the_engine_places():
    borrower = running("old", "h", 2, pods=4, into="nlp")
    result = plan(LAB, borrower, job("t", 4, into="vision"))
    [pod] = result.pods
    assert (pod.node, pod.evicts) == ("h", tuple(f"default/old-{n}" for n in range(4)))
    [gpus] = [each for each in result.capacity if each.resource == GPU]
    assert (gpus.requested_before, gpus.requested_after) == (8, 4)
    assert {each.path: each.pending for each in result.queues}["kueue.lab.nlp"] == 1


@pytest.mark.parametrize(
    ("mode", "codes"),
    [("off", ["WaitingForQuota"]), ("report", ["WaitingForQuota", "WouldPreempt"])],
)
def test_preemption_can_be_held_back(mode, codes):
    objects = LAB, running("old", "h", 8, into="nlp"), job("t", 4, into="vision")
    [pod] = plan(*objects, preemption=mode).pods
    assert ([each.code for each in pod.reasons], pod.evicts) == (codes, ())
    assert berth.explain(CLUSTER, *objects).pods[0].reasons[-1].code == "WouldPreempt"


def test_a_victim_starts_again_in_another_flavor():
    nlp = queue("nlp", {"h100": 4, "a100": 8}, cohortName="lab")
    result = plan(LAB[:2], nlp, running("old", "h", 8, into="nlp"), job("t", 4, into="vision"))
    assert [(each.name, each.node, each.evicts) for each in result.pods] == [
        ("old-0", "a", ()),
        ("t-00001", "h", ("default/old-0",)),
    ]


def test_a_victim_evicts_in_its_turn():
    nlp = queue("nlp", {"h100": 4, "a100": 8}, cohortName="lab", preemption=EVICTS)
    holders = (
        running("old", "h", 8, into="nlp", priority=1),
        running("low", "a", 8, 1, "nlp", "a100"),
    )
    result = plan(LAB[:2], nlp, *holders, job("t", 4, into="vision"))
    assert [(each.node, each.evicts) for each in result.pods] == [
        ("a", ("default/low-0",)),
        ("h", ("default/old-0",)),
    ]


def test_a_victim_without_pods_goes_by_its_workloads_name():
    old = dumped(workload("old", 8, into="nlp", status=admitted(8, into="nlp")))
    assert plan(LAB, old, job("t", 4, into="vision")).pods[0].evicts == ("default/old",)


def test_a_workloads_priority_is_not_its_pods():
    result = plan(URGENT, queue(), job("first", 8), job("second", 8, priority="urgent"))
    assert [each.node for each in result.pods] == [None, "h"]
    assert fates(queue(), job("t", priority="urgent")) == ["PriorityClassMissing"]
    default = manifest(VERSION, "WorkloadPriorityClass", "default", value=200)
    assert fates(URGENT, default, queue(), job("a", 8), job("b", 8, priority="urgent"))[0] == "h"


def test_the_first_to_be_admitted_gets_the_nodes():
    objects = URGENT, queue(quotas=16), job("first", 8), job("second", 8, priority="urgent")
    assert fates(*objects) == ["OutOfnvidia.com/gpu", "h"]


@pytest.mark.parametrize(
    ("strategy", "fate"), [("BestEffortFIFO", "h"), ("StrictFIFO", "QueueBlocked")]
)
def test_only_a_strict_queue_is_blocked_by_its_head(strategy, fate):
    objects = queue(queueingStrategy=strategy), job("big", 9), job("small")
    assert fates(*objects) == ["ExceedsMaxQuota", fate]
    assert bool(berth.explain(CLUSTER, *objects).pods[1].fits) == (fate == "h")


def test_partial_admission():
    elastic = job("t", 3, pods=4, metadata=queued(job_min_parallelism="2"))
    assert fates(queue(), elastic) == ["h", "h", "PartiallyAdmitted", "PartiallyAdmitted"]
    assert fates(queue(quotas=5), elastic) == ["ExceedsMaxQuota"] * 4


@pytest.mark.parametrize(
    ("queues", "code", "words"),
    [
        (queue()[:1], "QueueNotFound", 'LocalQueue "main" does not exist'),
        ([*queue("other"), local_queue("main")], "QueueNotFound", 'ClusterQueue "main", which'),
        (queue(stopPolicy="Hold"), "QueueStopped", "stopPolicy Hold"),
        ([queue()[0], local_queue("main", stopPolicy="Hold")], "QueueStopped", "LocalQueue"),
        ([local_queue("main", stopPolicy="Hold")], "NotAdmitted", "stopPolicy Hold"),
        (queue(quotas={"h100": 8, "l4": 1}), "QueueInvalid", 'ResourceFlavor "l4", which does not'),
        (queue(namespaceSelector=None), "NamespaceMismatch", "admits nobody"),
        (
            [*queue(namespaceSelector={"matchLabels": {"a": "b"}}), namespace("default")],
            "NamespaceMismatch",
            "match a=b",
        ),
        (
            queue(namespaceSelector={"matchLabels": {"a": "b"}}),
            "NotModelled",
            "without the Namespace",
        ),
        (
            [*queue(), flavor("h100", nodeTaints=[{"key": "k", "effect": "NoSchedule"}])],
            "NoMatchingFlavor",
            "taint k",
        ),
        (
            [*queue(), configuration(integrations={"frameworks": ["pod"]})],
            "NotAdmitted",
            '"batch/job"',
        ),
    ],
)
def test_why_a_job_is_still_suspended(queues, code, words):
    [pod] = plan(queues, job("t")).pods
    assert (pod.node, pod.reasons[0].code) == (None, code)
    assert words in pod.reasons[0].message


def test_a_resource_that_the_queue_does_not_cover():
    asks = job("t", containers=[container(requests={"cpu": 1}, limits={GPU: 1})])
    assert fates(queue(), asks) == ["ResourceNotCovered"]
    for rules in ({"quotaCheckStrategy": "IgnoreUndeclared"}, {"excludeResourcePrefixes": ["cp"]}):
        assert fates(configuration(resources=rules), queue(), asks) == ["h"]


def test_a_dump_without_the_configuration_goes_by_what_kueue_has_written():
    counted = {"resourceRequests": [{"name": "main", "resources": {GPU: "10"}}]}
    assert fates(queue(), dumped(workload("w", 1, 2, status=counted))) == ["ExceedsMaxQuota"] * 2
    assert plan(LAB).queues[-1].share is None
    assert plan(LAB[0] | {"status": {"fairSharing": {"weightedShare": 0}}}).queues[-1].share == 0


def test_a_limit_ranges_default_request_can_keep_a_job_out_and_block_its_queue():
    limits = [{"type": "Container", "defaultRequest": {"cpu": 2}}]
    defaults = manifest("v1", "LimitRange", "defaults", spec={"limits": limits})
    free = configuration(resources={"excludeResourcePrefixes": ["cpu"]})
    odd = job("odd", containers=[container(limits={"cpu": 1})])
    objects = free, defaults, queue(queueingStrategy="StrictFIFO"), odd, job("t")
    assert fates(*objects) == ["NotAdmitted", "QueueBlocked"]
    free["integrations"] = {"frameworks": ["pod"]}
    plain = manifest("v1", "Pod", "p", queued(), spec=odd["spec"]["template"]["spec"])
    assert plan(free, defaults, queue(), plain).complete


def test_a_bad_or_cyclic_object_stops_only_its_own_queues():
    cycle = [manifest(VERSION, "Cohort", a, spec={"parentName": b}) for a, b in ("xy", "yx")]
    queues = queue("bad", {"h100": "8 GPUs"}, cohortName="lab"), queue("loop", cohortName="x"), LAB
    result = plan(cycle, *queues, *(job(it, into=it) for it in ("bad", "loop", "nlp")))
    bad, loop, good = result.pods
    assert '"8 GPUs" is not a quantity' in bad.reasons[0].message
    assert loop.reasons[0].message.endswith("a cycle of Cohorts: x -> y -> x")
    assert (good.node, len(result.warnings)) == ("h", 2)


def test_hold_and_drain_evicts():
    stopped = queue(stopPolicy="HoldAndDrain"), queue("other"), running("old", "h", 8)
    result = plan(*stopped, job("t", 8, into="other"))
    assert result.pods[0].node == "h"
    assert "default/job-old would be evicted, as its ClusterQueue" in result.warnings[0]
    assert fates(*stopped, job("t", 8, into="other"), preemption="off") != ["h"]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"active": False}, "deactivated"),
        ({"status": {"admissionChecks": [{"name": "c", "state": "Retry"}]}}, '"c" has answered'),
        (
            {
                "status": {
                    "conditions": [{"type": "Requeued", "status": "False"}],
                    "requeueState": {"requeueAt": "2026-01-02T03:04:05Z"},
                }
            },
            "backs off until 2026-01-02 03:04:05",
        ),
    ],
)
def test_a_workload_that_does_not_queue(changes, words):
    second, first = plan(queue(), workload("w", 8, **changes), job("t", 8)).pods
    assert (first.workload, second.node) == ("Workload/w", "h")
    assert words in first.reasons[0].message


def checked(controller, **rule):
    check = manifest(VERSION, "AdmissionCheck", "check", spec={"controllerName": controller})
    rules = {"admissionChecks": [{"name": "check", **rule}]}
    return [check, *queue(quotas={"h100": 12, "a100": 0}, admissionChecksStrategy=rules)]


def test_a_reserved_workload_waits_for_its_checks():
    first, second = plan(checked("example.com/budget"), job("t", 8), job("u", 8)).pods
    assert 'the admission check "check" of example.com/budget' in first.reasons[0].message
    assert (first.flavors, second.reasons[0].code) == ({GPU: "h100"}, "WaitingForQuota")
    assert fates(checked("example.com/budget", onFlavors=["a100"]), job("t")) == ["h"]
    status = admitted(conditions=["QuotaReserved"])
    for state, fate in ("Pending", "AdmissionCheckPending"), ("Ready", "h"):
        own = workload(
            "w", status=status | {"admissionChecks": [{"name": "check", "state": state}]}
        )
        assert fates(checked("example.com/budget"), dumped(own)) == [fate]


def test_berths_own_check_admits_only_what_can_be_placed_whole():
    jobs = job("gang", 4, pods=3), job("small", 2, pods=2)
    assert fates(queue(quotas=12), *jobs) == [
        "h",
        "h",
        "OutOfnvidia.com/gpu",
        *["WaitingForQuota"] * 2,
    ]
    result = plan(checked("berth/capacity"), *jobs)
    assert [each.node for each in result.pods] == [None, None, None, "h", "h"]
    assert [each.code for each in result.pods[0].reasons][:2] == [
        "AdmissionCheckRetry",
        "GangDoesNotFit",
    ]


def plain_pod(name, gpus, **annotations):
    metadata = queued(**annotations)
    return manifest("v1", "Pod", name, metadata, spec=gpu_template(gpus)["spec"])


def test_plain_pods_behind_the_gate():
    gated = [dumped(plain_pod(name, 6)) for name in "ab"]
    for each in gated:
        each["spec"] |= {"schedulingGates": [{"name": K + "admission"}], "priority": 0}
    assert fates(gated) == ["SchedulingGated"] * 2
    assert fates(queue(), gated) == ["h", "WaitingForQuota"]
    gated[0]["spec"]["schedulingGates"].append({"name": "example.com/data"})
    assert plan(queue(), gated).pods[0].reasons[0].message.endswith('gate "example.com/data"')


def test_a_plain_pod_that_is_evicted_does_not_come_back():
    borrower = plain_pod("p", 8)
    borrower["metadata"] = {"name": "p", **queued("nlp")}
    objects = LAB, borrower, job("never", 9, into="vision"), job("t", 4, into="vision")
    first, _, last = plan(*objects).pods
    assert first.reasons[0].message.endswith("a workload that is admitted later needs it")
    assert (last.node, last.evicts) == ("h", ())


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ((4, 2), ["h", "h"]),
        ((4, 5), ["ExceedsMaxQuota"] * 2),
        ((4,), ["NotAdmitted"]),
        ((4, 4, 4), ["h", "h", "NotAdmitted"]),
    ],
)
def test_a_pod_group_is_one_workload(sizes, expected):
    marks = {"pod_group_name": "g", "pod_group_total_count": "2"}
    assert (
        fates(queue(), [plain_pod(f"p{n}", it, **marks) for n, it in enumerate(sizes)]) == expected
    )


def replicas(count):
    return {"replicas": count, "template": gpu_template(3)}


_LEADERS = {"size": 2, "workerTemplate": gpu_template(3)}
_RAY = {
    "headGroupSpec": {"template": gpu_template(3)},
    "workerGroupSpecs": [{"groupName": "w", **replicas(2)}],
}
_JOB = {"parallelism": 3, "template": gpu_template(3)}
WHOLE, ONE_BY_ONE = [None] * 3, ["h", "h", None]


@pytest.mark.parametrize(
    ("version", "kind", "spec", "nodes"),
    [
        ("apps/v1", "Deployment", replicas(3), ONE_BY_ONE),
        ("apps/v1", "StatefulSet", replicas(3), WHOLE),
        (
            "kubeflow.org/v1",
            "TFJob",
            {"tfReplicaSpecs": {"PS": replicas(1), "Worker": replicas(2)}},
            WHOLE,
        ),
        ("ray.io/v1", "RayCluster", _RAY, WHOLE),
        ("ray.io/v1", "RayService", {"rayClusterConfig": _RAY}, WHOLE),
        (
            "jobset.x-k8s.io/v1alpha2",
            "JobSet",
            {"replicatedJobs": [{"name": "a", "template": {"spec": _JOB}}]},
            WHOLE,
        ),
        (
            "leaderworkerset.x-k8s.io/v1",
            "LeaderWorkerSet",
            {"replicas": 2, "leaderWorkerTemplate": _LEADERS},
            ["h", "h", None, None],
        ),
        ("batch/v1", "CronJob", {"jobTemplate": {"metadata": queued(), "spec": _JOB}}, WHOLE),
    ],
)
def test_what_is_admitted_together(version, kind, spec, nodes):
    written = manifest(version, kind, "w", queued(), spec=spec)
    assert [each.node for each in plan(queue(), written).pods] == nodes


def test_each_role_is_a_pod_set_with_a_flavor_of_its_own():
    roles = {"Worker": replicas(2), "Master": replicas(1)}
    written = manifest(
        "kubeflow.org/v1", "PyTorchJob", "w", queued(), spec={"pytorchReplicaSpecs": roles}
    )
    assert fates(queue(quotas={"h100": 6, "a100": 6}), written) == ["a", "a", "h"]


def test_which_jobs_kueue_manages():
    loose, default = job("t", 9, metadata={}), local_queue("default", "main")
    assert fates(queue(), default, loose) == ["ExceedsMaxQuota"]
    assert plan(queue(), loose).skipped[0].code == "Suspended"
    everything = configuration(manageJobsWithoutQueueName=True)
    assert fates(queue(), everything, loose) == ["QueueNotFound"]
    system = job("t", metadata={"namespace": "kube-system"})
    system["spec"]["suspend"] = False
    assert plan(queue(), everything, system).pods[0].queue == "root.kube-system"


def test_a_kind_that_kueue_does_not_integrate_gets_past_its_queue_with_a_warning():
    written = manifest("apps/v1", "StatefulSet", "w", queued(), spec=replicas(2))
    result = plan(configuration(), queue(quotas=0), written)
    assert result.complete
    assert 'does not list "statefulset" among its frameworks' in result.warnings[0]


def test_a_changed_job_gives_its_quota_back_and_queues_again():
    old = running("t", "h", 8)
    assert fates(queue(), old, job("t", 4, pods=2)) == ["h", "h"]
    assert fates(queue(), old, job("t", 4, pods=3)) == ["ExceedsMaxQuota"] * 3


def test_headroom_stops_at_the_quota():
    [planned] = plan(queue(quotas=7), job("t", pods=2), headroom=True).workloads
    assert planned.headroom == berth.Headroom(copies=2, pods=5, exact=True)


def test_a_suspended_job_takes_nothing_of_a_resource_quota():
    most = manifest("v1", "ResourceQuota", "q", spec={"hard": {f"requests.{GPU}": 9}})
    assert fates(most, queue(), job("big", 9), job("small")) == ["ExceedsMaxQuota", "h"]


@pytest.mark.parametrize(
    ("mappings", "code"),
    [
        (None, "NotModelled"),
        ([], "NotAdmitted"),
        ([{"name": GPU, "deviceClassNames": ["gpu.example.com"]}], "ExceedsMaxQuota"),
        ([{"name": GPU, "deviceClassNames": ["gpu.example.com"], "sources": [{}]}], "NotModelled"),
    ],
)
def test_claimed_devices_count_under_their_mapping(mappings, code):
    requests = [{"name": "r", "exactly": {"deviceClassName": "gpu.example.com", "count": 9}}]
    spec = {"spec": {"devices": {"requests": requests}}}
    template = manifest("resource.k8s.io/v1", "ResourceClaimTemplate", "nine", spec=spec)
    claims = job("t", 0, resourceClaims=[{"name": "c", "resourceClaimTemplateName": "nine"}])
    given = [] if mappings is None else [configuration(resources={"deviceClassMappings": mappings})]
    assert fates(given, device_class("gpu.example.com"), template, queue(), claims) == [code]


def test_topology_is_undecided_unless_quota_alone_refuses():
    racks = flavor("h100", topologyName="racks")
    result = plan(racks, queue(), job("a", 6), job("b", 6), job("c", 9))
    assert [each.state for each in result.pods] == ["undecided", "undecided", "waiting"]
    evicting = queue(preemption=EVICTS), URGENT, running("old", "h", 8)
    [pod] = plan(racks, *evicting, job("t", priority="urgent")).pods
    assert (pod.state, pod.evicts) == ("undecided", ())
    asks = job("t")
    asks["spec"]["template"]["metadata"] = {"annotations": {K + "podset-required-topology": "rack"}}
    assert fates(queue(), asks) == ["NoMatchingFlavor"]


@pytest.mark.parametrize(
    ("second", "gpus", "states"),
    [
        ("other", 6, ["undecided"] * 2),
        ("other", 2, ["placed"] * 2),
        ("main", 6, ["placed", "waiting"]),
    ],
)
def test_admission_fair_sharing_is_undecided_where_the_order_matters(second, gpus, states):
    by_usage = queue(admissionScope={"admissionMode": "UsageBasedAdmissionFairSharing"})
    result = plan(by_usage, local_queue("other", "main"), job("a", 6), job("b", gpus, into=second))
    assert [each.state for each in result.pods] == states


@pytest.mark.parametrize(
    ("used", "weight", "settings", "placed"),
    [
        ({GPU: "3"}, "1", {}, "b0 b1 b2 b3"),
        ({GPU: "3"}, "4", {}, "a0 a1 a2 a3"),
        ({GPU: "500m", "cpu": "9"}, "1", {"resourceWeights": {"cpu": 0}}, "a0 a1 a2 a3"),
        ({GPU: "1100m"}, "1", {"usageHalfLifeTime": "5m"}, "a0 a1 b0 b1"),
    ],
)
def test_the_local_queue_that_has_used_least_is_admitted_first(used, weight, settings, placed):
    def noted(local, consumed):
        sharing = {"admissionFairSharingStatus": {"consumedResources": consumed}}
        return local | {"status": {"fairSharing": sharing}}

    by_usage = queue(admissionScope={"admissionMode": "UsageBasedAdmissionFairSharing"})
    a, b = local_queue("a", "main", fairSharing={"weight": weight}), local_queue("b", "main")
    config = configuration(admissionFairSharing={"usageHalfLifeTime": "168h"} | settings)
    jobs = [job(f"{name}{n}", 2, into=name) for name in "ab" for n in range(4)]
    result = plan(by_usage, config, noted(a, used), noted(b, {GPU: "1"}), *jobs)
    assert " ".join(each.name[:2] for each in result.pods if each.node) == placed


def test_the_nearest_miss_names_the_borrower_and_the_limit():
    objects = [*CLUSTER, *LAB, *running("old", "h", 7, into="vision"), job("t", 3, into="nlp")]
    waiting, shortfall = berth.explain(objects).pods[0].nearest_miss.shortfalls
    assert waiting.fix == "wait for default/old-0 to end"
    assert shortfall.fix.startswith("add 1 node like h, and raise")  # Quota alone would not do.
    assert waiting.message == (
        'ClusterQueue "nlp" lacks 2 GPUs in the flavor "h100":'
        " it uses 0 of its nominal 4; borrowed by vision (3)"
    )
    assert shortfall.fix.endswith('of ClusterQueue "nlp" from 4 to 6')
    assert shortfall.blockers == ("default/old-0",)


def test_a_borrowing_limit_is_raised_where_the_cohort_has_enough():
    limit = {"h100": {"nominalQuota": 0, "borrowingLimit": 1}}
    inner = manifest(
        VERSION, "Cohort", "inner", spec={"parentName": "lab", "resourceGroups": groups(**limit)}
    )
    objects = [*CLUSTER, *LAB, inner, *queue(quotas=limit, cohortName="inner"), job("t", 5)]
    fix = berth.plan(objects).pods[0].nearest_miss.shortfalls[0].fix
    assert (fix.count("borrowingLimit"), fix.count("from 1 to 5")) == (2, 2)
    assert berth.plan(with_fix(objects, fix)).complete


def test_a_fix_counts_in_the_workloads_ahead():
    objects = [*CLUSTER, *queue(quotas=2), *(job(name, 2) for name in "abc")]
    fixes = [each.nearest_miss.shortfalls[-1].fix for each in berth.plan(objects).pods[1:]]
    assert [each.rpartition(" from ")[2] for each in fixes] == ["2 to 4", "2 to 6"]


def changes_of(tmp_path, given, *objects):
    (file := tmp_path / "queues.json").write_text(json.dumps(given))
    found = plan(*objects, queues=file).changes
    return [(it.workload, it.pods, it.state_before, it.state_after) for it in found]


def test_queue_objects_are_applied_over_the_inputs(tmp_path):
    bare = dumped(workload("bare", 1, 2, "nlp", admitted(1, 2, "nlp")))
    objects = (
        list(map(dumped, LAB)),
        running("old", "h", 6, into="nlp"),
        bare,
        job("t", 5, into="vision"),
    )
    more = dumped(cluster_queue("vision", {"h100": 5}, cohortName="lab", preemption=EVICTS))
    assert changes_of(tmp_path, more, *objects) == [
        ("Job/t", 1, "waiting", "placed"),
        ("Job/old", 1, "running", "evicted"),
    ]
    drain = local_queue("nlp", stopPolicy="HoldAndDrain")
    assert ("Workload/bare", 2, "running", "evicted") in changes_of(tmp_path, [drain], *objects)
    assert changes_of(tmp_path, LAB, *objects) == []


def test_and_so_are_a_configuration_and_any_other_kind(tmp_path):
    asks = job("t", containers=[container(requests={"cpu": 1})])
    lenient = configuration(resources={"quotaCheckStrategy": "IgnoreUndeclared"})
    assert changes_of(tmp_path, lenient, configuration(), queue(), asks) == [
        ("Job/t", 1, "waiting", "placed")
    ]
    asks["spec"]["suspend"] = False
    quota = manifest("scheduling.x-k8s.io/v1alpha1", "ElasticQuota", spec={"max": {"cpu": "500m"}})
    assert changes_of(tmp_path, quota, asks | {"metadata": {"name": "t"}})[0][2:] == (
        "placed",
        "waiting",
    )


def test_queues_show_speaks_kueues_words():
    fair = configuration(fairSharing={"preemptionStrategies": ["LessThanInitialShare"]})
    limited = queue("nlp", {"h100": {"nominalQuota": 4, "lendingLimit": 3}}, cohortName="lab")
    objects = [
        *CLUSTER,
        fair,
        *LAB[:2],
        *limited,
        *running("old", "h", 6, into="vision"),
        job("t", into="nlp"),
    ]
    assert [line.split() for line in run("queues", "-", given=objects).stdout.splitlines()] == [
        [
            "QUEUE",
            "FLAVOR",
            "RESOURCE",
            "NOMINAL",
            "BORROWING",
            "LIMIT",
            "LENDING",
            "LIMIT",
            "USED",
            "BORROWED",
            "PENDING",
            "SHARE",
        ],
        ["lab", "h100", "GPU", "7", "-", "-", "6", "0", "1", "0"],
        ["nlp", "h100", "GPU", "4", "-", "3", "0", "0", "1", "0"],
        ["vision", "h100", "GPU", "4", "-", "-", "6", "2", "0", "286"],
    ]


def test_queues_check_judges_queue_objects():
    good = run("queues", "check", "-", given=[flavor("h100"), *LAB])
    assert (good.exit_code, good.output) == (0, "<stdin> is valid, with 3 queues.\n")
    assert 'ResourceFlavor "h100", which does not' in run("queues", "check", "-", given=LAB).output
    bad = run("queues", "check", "-", "-o", "json", given=queue(queueingStrategy="FIFO"))
    assert bad.exit_code == 2
    assert 'queueingStrategy "FIFO" is not one of' in json.loads(bad.stdout)["error"]["message"]
