"""Volcano's, KAI's and ElasticQuota's queues, from their manifests to a plan."""

import copy
import json
from collections import Counter
from itertools import combinations
from random import Random

import pytest

import berth
from berth.formats import usage
from berth.model.usage import DAY, Amounts, History, Span, UsageKey
from tests.support import claims
from tests.support.command import run
from tests.support.manifests import bare_pod, container, dumped, manifest, template, workload

GPU = "nvidia.com/gpu"
VOLCANO, KAI = "scheduling.volcano.sh/v1beta1", "scheduling.run.ai/v2"
PLUGINS, KOORDINATOR = "scheduling.x-k8s.io/v1alpha1", "scheduling.sigs.k8s.io/v1alpha1"
QUOTA = "quota.scheduling.koordinator.sh/"
NODE = manifest("v1", "Node", "n", status={"allocatable": {"cpu": 64, "pods": 110, GPU: 8}})


def pods(stem, count, metadata=None, *, runs=False, started=None, **spec):
    containers = [container(requests={GPU: 1}, limits={GPU: 1})]
    spec = {"priority": 0, **spec, **({"nodeName": "n"} if runs else {})}
    status = {"startTime": started} if started else None
    written = (
        bare_pod(f"{stem}-{n}", metadata, status, containers=containers, **spec)
        for n in range(count)
    )
    return [dumped(each) for each in written]


def in_volcano(queue, count, stem=None, **fields):
    marks = {"annotations": {"scheduling.volcano.sh/queue-name": queue}}
    return pods(stem or queue, count, marks, schedulerName="volcano", **fields)


def in_kai(queue, count, stem=None, labels=None, **fields):
    marks = {"labels": {"kai.scheduler/queue": queue, **(labels or {})}}
    return pods(stem or queue, count, marks, schedulerName="kai-scheduler", **fields)


def volcano(name, state=None, **spec):
    return workload(VOLCANO, "Queue", name, status={"state": state}, **spec)


def configured(actions="allocate", plugin="proportion", **options):
    tiers = [{"plugins": [{"name": plugin, **options}]}]
    text = json.dumps({"actions": actions, "tiers": tiers})
    return manifest("v1", "ConfigMap", "scheduler", data={"volcano-scheduler.conf": text})


def kai(name, quota, limit=-1, weight=1, **spec):
    free = {"quota": -1, "limit": -1}
    gpu = {"quota": quota, "limit": limit, "overQuotaWeight": weight}
    return workload(KAI, "Queue", name, resources={"gpu": gpu, "cpu": free, "memory": free}, **spec)


def elastic(version, name, least, most, **metadata):
    metadata = {"namespace": name, **metadata}
    return workload(version, "ElasticQuota", name, metadata, min={GPU: least}, max={GPU: most})


def outcome(*objects, **options):
    """By the stem of their names: the pods placed, and as negative numbers those evicted."""
    plan = berth.plan(NODE, *objects, **options)
    counts = Counter(pod.name.split("-")[0] for pod in plan.pods if pod.state == "placed")
    counts.subtract(name.split("/")[1].split("-")[0] for pod in plan.pods for name in pod.evicts)
    return dict(counts)


def last(*objects):
    return berth.plan(NODE, *objects).pods[-1]


def test_without_queue_objects_a_name_changes_nothing():
    assert outcome(in_volcano("a", 4), in_kai("b", 4)) == {"a": 4, "b": 4}


def test_with_several_dialects_a_job_follows_the_one_that_it_names():
    queues = volcano("a", capability={GPU: 1}), kai("a", 0, limit=2), elastic(PLUGINS, "c", 3, 3)
    work = (
        in_volcano("a", 4, "v"),
        in_kai("a", 4, "k"),
        pods("e", 4, {"namespace": "c"}),
        pods("o", 1),
    )
    assert outcome(queues, work) == {"v": 1, "k": 2, "e": 3, "o": 1}
    paths = {pod.queue for pod in berth.plan(NODE, queues, work).pods}
    assert paths == {"volcano.a", "kai.a", "elasticquota.c", "root.default"}


def test_proportion_divides_by_weight_and_passes_on_what_is_not_wanted():
    queues = volcano("a", weight=1), volcano("b", weight=3)
    assert outcome(queues, in_volcano("a", 8), in_volcano("b", 8)) == {"a": 2, "b": 6}
    assert outcome(queues, in_volcano("a", 8), in_volcano("b", 1)) == {"a": 7, "b": 1}


@pytest.mark.parametrize("plugin", ["proportion", "capacity"])
def test_a_guarantee_is_withheld_even_when_idle(plugin):
    queues = volcano("a"), volcano("b", guarantee={"resource": {GPU: 3}})
    assert outcome(configured(plugin=plugin), queues, in_volcano("a", 8)) == {"a": 5}


def test_volcano_evicts_only_by_the_actions_that_are_listed():
    cluster = volcano("a"), volcano("b"), in_volcano("a", 8, runs=True), in_volcano("b", 8)
    assert outcome(cluster) == {}
    [*_, note] = berth.plan(NODE, cluster).pods[0].reasons
    assert note.code == "QuotaBorrowed"
    assert "volcano.a has borrowed 4; reclaim is not among" in note.message
    assert outcome(configured("allocate, reclaim"), cluster) == {"a": -4, "b": 4}
    assert (
        outcome(configured("allocate, reclaim"), cluster[1:], volcano("a", reclaimable=False)) == {}
    )
    urgent = volcano("a"), in_volcano("a", 8, runs=True), in_volcano("a", 1, "u", priority=9)
    assert outcome(urgent) == {}
    assert outcome(configured("allocate, preempt"), urgent) == {"a": -1, "u": 1}


@pytest.mark.parametrize("seed", range(40))
def test_a_gang_reclaims_the_fewest_pods_that_brute_force_finds(seed):
    chance, sizes = Random(seed), [[4, 4], [2, 2, 4], [1, 1, 2, 4], [1, 1, 6], [2, 2, 2, 2]]
    held = [(node, size) for node in range(3) for size in chance.choice(sizes)]
    above, members, each = chance.randint(2, 9), chance.randint(2, 3), chance.choice([3, 4, 5])

    def serves(victims):
        freed = [sum(size for at, size in victims if at == node) for node in range(3)]
        before_the_last = sum(freed) - max(size for _, size in victims)
        return before_the_last < above and sum(n // each for n in freed) >= members

    def member(name, size, marks, **spec):
        asks = [container(requests={GPU: size}, limits={GPU: size})]
        return dumped(bare_pod(name, {"annotations": marks}, containers=asks, priority=0, **spec))

    in_a, in_gang = {"scheduling.volcano.sh/queue-name": "a"}, {"scheduling.k8s.io/group-name": "g"}
    plan = berth.plan(
        [NODE | {"metadata": {"name": f"n{node}"}} for node in range(3)],
        configured("allocate, reclaim", "capacity"),
        [volcano("a", deserved={GPU: 24 - above}), volcano("b", deserved={GPU: 24})],
        workload(VOLCANO, "PodGroup", "g", minMember=members, queue="b"),
        [member(f"a-{n}", size, in_a, nodeName=f"n{at}") for n, (at, size) in enumerate(held)],
        [member(f"b-{n}", each, in_gang) for n in range(members)],
    )
    counts = (n for n in range(1, len(held) + 1) if any(map(serves, combinations(held, n))))
    assert sum(len(pod.evicts) for pod in plan.pods) == (fewest := next(counts, 0))
    assert {pod.state for pod in plan.pods} == {"placed" if fewest else "waiting"}


def test_the_queue_furthest_above_its_share_loses_pods_first():
    queues = [volcano(name, deserved={GPU: n}) for name, n in {"a": 1, "b": 4, "c": 3}.items()]
    running = in_volcano("a", 3, runs=True, priority=5), in_volcano("b", 5, runs=True)
    settings = configured("allocate, reclaim", "capacity")
    assert outcome(settings, queues, running, in_volcano("c", 1)) == {"a": -1, "c": 1}


def test_a_parents_capability_counts_only_in_a_hierarchy():
    cluster = volcano("lab", capability={GPU: 2}), volcano("a", parent="lab"), in_volcano("a", 4)
    assert outcome(configured(plugin="capacity"), cluster) == {"a": 4}
    assert outcome(configured(plugin="capacity", enableHierarchy=True), cluster) == {"a": 2}


def test_a_volcano_job_is_admitted_whole():
    tasks = [{"replicas": 3, "template": template()}]
    job = workload("batch.volcano.sh/v1alpha1", "Job", "j", queue="a", tasks=tasks)
    assert outcome(volcano("a", capability={"cpu": 3}), job) == {"j": 3}
    waits = last(volcano("a", capability={"cpu": 2}), job)
    assert (waits.state, waits.reasons[0].code) == ("waiting", "QueueQuotaExceeded")


@pytest.mark.parametrize(
    ("queues", "code", "words"),
    [
        ([volcano("a", "Closed")], "QueueStopped", "is Closed"),
        ([], "QueueNotFound", "does not exist"),
        ([volcano("a", parent="c"), volcano("c", parent="a")], "QueueInvalid", "a > c > a"),
        ([volcano("a", parent="gone")], "QueueInvalid", '"gone", which does not exist'),
        ([dumped(volcano("a", capability={GPU: "-1"}))], "QueueInvalid", "is negative"),
        ([volcano("a"), volcano("c", parent="a")], "QueueInvalid", "only leaves"),
    ],
)
def test_a_bad_queue_stops_only_its_own_pods(queues, code, words):
    config = configured(plugin="capacity", enableHierarchy=True)
    cluster = config, queues, volcano("b"), in_volcano("b", 1), in_volcano("a", 1)
    assert outcome(cluster) == {"b": 1}
    pod = last(cluster)
    assert (pod.state, pod.reasons[0].code) == ("waiting", code)
    assert words in pod.reasons[0].message


@pytest.mark.parametrize(
    ("queues", "status", "lines"),
    [
        ([kai("a", 1), kai("b", 1, parentQueue="a")], 0, ["is valid, with 2 queues"]),
        ([kai("a", 1, parentQueue="b")], 0, ['"b", which does not exist', "is valid"]),
        ([kai("a", 1, parentQueue="a")], 2, ["its parents form a cycle: a > a"]),
        ([volcano("a", parent="c"), volcano("c", parent="a")], 2, ["a cycle: a > c > a"]),
        ([elastic(KOORDINATOR, "a", 3, 2)], 0, [f"min of 3 {GPU} is above its max of 2", "valid"]),
    ],
)
def test_queues_check_judges_the_objects(queues, status, lines):
    result = run("queues", "check", "-", given=queues)
    assert result.exit_code == status
    assert all(it in line for it, line in zip(lines, result.output.splitlines(), strict=True))


def test_a_lone_pod_under_kai_is_not_called_a_gang():
    assert [it.code for it in last(kai("a", 0), in_kai("a", 9)).reasons] == [f"OutOf{GPU}"]
    assert last(kai("a", 0, limit=1), in_kai("a", 2)).reasons[0].message.startswith("needs 1 GPU")


def test_kai_reclaims_down_to_the_fair_share_and_no_non_preemptible_work():
    queues, waiting = (kai("a", 2, weight=1), kai("b", 2, weight=3)), in_kai("b", 8)
    assert outcome(queues, in_kai("a", 8, runs=True), waiting) == {"a": -5, "b": 5}
    assert outcome(queues, in_kai("a", 8, runs=True, priority=100), waiting) == {}


def test_kais_non_preemptible_work_stays_within_quota():
    assert outcome(kai("a", 2), in_kai("a", 4)) == {"a": 4}
    assert outcome(kai("a", 2), in_kai("a", 4, labels={"priorityClassName": "build"})) == {"a": 2}
    marked = {"kai.scheduler/preemptibility": "preemptible"}
    assert outcome(kai("a", 2), in_kai("a", 4, labels=marked, priority=100)) == {"a": 4}


def test_kai_counts_a_gpu_once_if_a_device_class_serves_it():
    served = claims.device_class("gpu.nvidia.com", extendedResourceName=GPU)
    node = claims.machine("d"), claims.resource_slice(claims.gpus(4), "d")
    plan = berth.plan(node, served, kai("a", 0, limit=3), in_kai("a", 4))
    assert [len(pod.devices) for pod in plan.pods] == [1, 1, 1, 0]


def test_only_koordinators_max_bounds_what_no_node_lists():
    served = claims.device_class(extendedResourceName=GPU)
    node = claims.machine("d"), claims.resource_slice(claims.gpus(4), "d")
    most = {"gpu.deviceclass.resource.k8s.io/devices": 3}
    quota = workload(KOORDINATOR, "ElasticQuota", "a", {"namespace": "a"}, max=most)
    plan = berth.plan(node, served, quota, pods("a", 4, {"namespace": "a"}))
    assert [len(pod.devices) for pod in plan.pods] == [1, 1, 1, 0]


def test_what_a_kai_queue_leaves_out_is_zero():
    assert outcome(workload(KAI, "Queue", "a"), in_kai("a", 1)) == {}


def test_kais_pod_grouper_gives_a_workload_its_class_and_its_gang():
    named = {"labels": {"kai.scheduler/queue": "a"}}
    spec = {"metadata": {}, "spec": {"containers": [container(limits={GPU: 1})]}}
    serving = workload("apps/v1", "Deployment", "s", named, replicas=4, template=spec)
    assert outcome(kai("a", 2), serving) == {"s": 2}
    roles = {"Worker": {"replicas": 4, "template": spec}}
    training = workload("kubeflow.org/v1", "PyTorchJob", "t", named, pytorchReplicaSpecs=roles)
    assert outcome(kai("a", 2), training) == {"t": 4}
    assert outcome(kai("a", 2, limit=3), training) == {}


@pytest.mark.parametrize(("runtime", "evicted"), [("30m", {"a": -1, "b": 1}), ("2h", {})])
def test_a_job_keeps_its_minimum_run_time(runtime, evicted):
    running = in_kai("a", 8, runs=True, started="2026-01-01T10:00:00Z")
    [waiting] = in_kai("b", 1)
    waiting["metadata"]["creationTimestamp"] = "2026-01-01T11:00:00Z"
    assert outcome(kai("a", 0, reclaimMinRuntime=runtime), kai("b", 4), running, waiting) == evicted


def test_a_kai_pod_group_names_the_queue_and_its_subgroups_are_roles():
    groups = [{"name": "lead", "minMember": 1}, {"name": "work", "minMember": 2}]
    group = workload("scheduling.run.ai/v2alpha2", "PodGroup", "g", queue="a", subGroups=groups)

    def members(role, count):
        marks = {
            "annotations": {"pod-group-name": "g"},
            "labels": {"kai.scheduler/subgroup-name": role},
        }
        return pods(role, count, marks)

    assert outcome(kai("a", 0, limit=3), group, members("work", 4)) == {}
    assert outcome(kai("a", 0, limit=3), group, members("work", 4), members("lead", 1)) == {
        "lead": 1,
        "work": 2,
    }


def test_elastic_quotas_lend_only_their_mins_and_take_them_back():
    quotas = elastic(PLUGINS, "a", 2, 8), elastic(PLUGINS, "b", 4, 8)
    assert outcome(quotas, pods("a", 8, {"namespace": "a"})) == {"a": 6}
    running = pods("a", 6, {"namespace": "a"}, runs=True, priority=9)
    assert outcome(quotas, running, pods("b", 8, {"namespace": "b"})) == {"a": -4, "b": 4}
    assert outcome(quotas, running, pods("o", 3, priority=99)) == {"o": 2}


def test_koordinator_divides_the_surplus_by_max_unless_a_min_is_kept():
    work = pods("a", 8, {"namespace": "a"}), pods("b", 8, {"labels": {QUOTA + "name": "b"}})
    quotas = elastic(KOORDINATOR, "a", 1, 8), elastic(KOORDINATOR, "b", 1, 4)
    assert outcome(quotas, work) == {"a": 5, "b": 3}
    keeps = elastic(KOORDINATOR, "b", 3, 4, labels={QUOTA + "allow-lent-resource": "false"})
    assert outcome(quotas[0], keeps, work[0]) == {"a": 5}
    pinned = pods("a", 4, {"namespace": "a", "labels": {QUOTA + "preemptible": "false"}})
    assert outcome(quotas, pinned) == {"a": 1}


@pytest.mark.parametrize(("size", "placed"), [(8, {"g": 8}), (9, {})])
def test_koordinators_annotations_declare_a_gang(size, placed):
    prefix = "gang.scheduling.koordinator.sh/"
    marks = {"annotations": {prefix + "name": "g", prefix + "min-available": str(size)}}
    assert outcome(pods("g", size, marks)) == placed


def with_field(queue, path, value):
    changed = part = copy.deepcopy(queue)
    *steps, name = ["spec", *path]
    for step in steps:
        part = part.setdefault(step, {})
    part[name] = value
    return changed


@pytest.mark.parametrize(
    ("queue", "others", "advice", "path", "value"),
    [
        (
            volcano("a", capability={GPU: 2}),
            [in_volcano("a", 3)],
            "capability of queue volcano.a to 3",
            ["capability", GPU],
            3,
        ),
        (
            volcano("a"),
            # Those of b claim their share and take no room, so only the weight is in the way.
            [
                volcano("b", weight=3),
                in_volcano("b", 8, nodeSelector={"x": "y"}),
                in_volcano("a", 3),
            ],
            "weight of queue volcano.a to 2",
            ["weight"],
            2,
        ),
        (
            kai("a", 0, limit=2),
            [in_kai("a", 3)],
            "limit of queue kai.a to 3",
            ["resources", "gpu", "limit"],
            3,
        ),
        (
            kai("a", 2),
            [in_kai("a", 3, priority=100)],
            "quota of queue kai.a to 3",
            ["resources", "gpu", "quota"],
            3,
        ),
        (
            elastic(PLUGINS, "a", 2, 8),
            [pods("a", 3, {"namespace": "a"})],
            "min of queue elasticquota.a to 3",
            ["min", GPU],
            3,
        ),
        (
            elastic(KOORDINATOR, "a", 1, 2),
            [pods("a", 3, {"namespace": "a"})],
            "max of queue koordinator.a to 3",
            ["max", GPU],
            3,
        ),
    ],
)
def test_the_advice_names_a_limit_and_works(queue, others, advice, path, value):
    waits = last(queue, others)
    assert waits.state == "waiting"
    [fix] = (each.fix for each in waits.nearest_miss.shortfalls if each.kind == "raise")
    assert advice in fix
    assert last(with_field(queue, path, value), others).state == "placed"


@pytest.mark.parametrize("runs", [False, True])
def test_a_closed_queue_has_no_headroom(runs):
    plan = berth.plan([NODE, volcano("a", "Closed"), *in_volcano("a", 1, runs=runs)], headroom=True)
    assert plan.workloads[0].headroom.pods == 0


@pytest.mark.parametrize("queue", [volcano("a", capability={GPU: 5}), kai("a", 2, 5)])
def test_headroom_stops_at_a_queues_limit(queue):
    pod = (in_volcano if queue["apiVersion"] == VOLCANO else in_kai)("a", 1)
    assert berth.plan([NODE, queue, *pod], headroom=True).workloads[0].headroom.pods == 4


def after_kai_a_held_all(days_ago, k_value=1, **params):
    """For a day, with nothing held since."""
    now = 1_800_000_000 // DAY * DAY
    span = Span(
        UsageKey("kai.a"), now - (days_ago + 1) * DAY, now - days_ago * DAY, Amounts(8 * DAY)
    )
    history = History([span], now)
    parts = {"u": usage.latest_part(history)}
    parts |= {f"u-{month:02}": part for month, part in usage.month_parts(history).items()}
    settings = {"usageDBConfig": {"usageParams": params}, "kValue": k_value}
    stamp = {"creationTimestamp": "2027-01-15T00:00:00Z"}
    return [
        workload("kai.scheduler/v1", "SchedulingShard", "default", stamp, **settings),
        *(usage.config_map("u", name, part) for name, part in parts.items()),
        *(kai(name, 0) for name in "ab"),
        *(in_kai(name, 8) for name in "ab"),
    ]


@pytest.mark.parametrize(
    ("days_ago", "settings", "of_a"),
    [
        (0, {}, 0),
        (0, {"k_value": 0}, 4),
        (1, {}, 3),
        (1, {"windowSize": "20h"}, 4),
        (1, {"halfLifePeriod": "1h"}, 4),
        (1, {"windowSize": "1d", "windowType": "tumbling"}, 4),
    ],
)
def test_kai_gives_less_of_the_surplus_to_a_queue_that_has_used_more(days_ago, settings, of_a):
    counts = outcome(after_kai_a_held_all(days_ago, **settings))
    assert (counts.get("a", 0), counts["b"]) == (of_a, 8 - of_a)


def with_budget(queue, text):
    queue["metadata"]["annotations"] = {"berth/budget-gpu-hours": text}
    return queue


@pytest.mark.parametrize(
    ("queue", "work"), [(volcano, in_volcano), (lambda name: kai(name, 0), in_kai)]
)
def test_a_queue_whose_budget_is_spent_leaves_its_share_to_the_others(queue, work):
    queues = with_budget(queue("a"), "0/day"), queue("b")
    assert outcome(*queues, work("a", 8), work("b", 8)) == {"b": 8}


def test_explain_gives_the_budget_of_a_pod_that_fits():
    given = [NODE, with_budget(volcano("a"), "5/day"), *in_volcano("a", 1)]
    assert "Note:    queue volcano.a has 5 left of 5" in run("explain", "-", given=given).stdout


def test_a_shard_that_cannot_be_read_is_told_and_leaves_the_shares_by_weight():
    plan = berth.plan(NODE, after_kai_a_held_all(0, windowSize="a week"))
    assert any("windowSize is not a time" in str(each) for each in plan.warnings)
    assert Counter(pod.name[0] for pod in plan.pods if pod.node) == {"a": 4, "b": 4}
