"""No object, file or constraint of the input is left out in silence."""

import gzip
import json

import pytest
import yaml

import berth
from tests.support.command import run
from tests.support.manifests import (
    bare_pod,
    container,
    dumped,
    manifest,
    marked_pod,
    template,
    workload,
)
from tests.support.objects import node, pod

KUEUE, QUEUED = "kueue.x-k8s.io/v1beta2", {"labels": {"kueue.x-k8s.io/queue-name": "main"}}
UNKNOWN = manifest("example.com/v1", "Serving", "llm", spec={"replicas": 400})


def job(name="web", metadata=None, count=1, **spec):
    return workload(
        "batch/v1", "Job", name, metadata, parallelism=count, **{"template": template(), **spec}
    )


def states(*objects):
    return [each.state for each in berth.plan(node("n"), objects).pods]


@pytest.mark.parametrize(
    ("written", "status", "code"),
    [
        (UNKNOWN, 1, "UnknownKind"),
        (job("llm") | {"kind": "job"}, 1, "UnknownKind"),
        ({"metadata": {"name": "llm"}, "spec": {}}, 1, "UnknownKind"),
        (dumped(UNKNOWN), 0, "UnknownKind"),
        (job("llm", suspend=True), 0, "Suspended"),
        (dumped(job("llm", suspend=True)), 0, "Suspended"),
    ],
)
def test_what_is_skipped_is_named(written, status, code):
    given = [node("n"), written]
    table, as_json = (
        run("plan", "-", "--strict", "-o", it, given=given) for it in ("table", "json")
    )
    assert (table.exit_code, as_json.exit_code) == (status, status)
    assert '"llm" is skipped' in table.stderr
    [skipped] = json.loads(as_json.stdout)["skipped"]
    assert (skipped["name"], skipped["code"], skipped["failsStrict"]) == ("llm", code, bool(status))


def test_harmless_kinds_are_not_named():
    kinds = (
        ("v1", "Service"),
        ("rbac.authorization.k8s.io/v1", "Role"),
        ("networking.k8s.io/v1", "Ingress"),
    )
    plan = berth.plan(node("n"), [manifest(*each) for each in kinds])
    assert (plan.warnings, plan.skipped, plan.complete) == ([], (), True)


def test_a_dumps_objects_of_one_kind_share_a_warning():
    plan = berth.plan(node("n"), [dumped(manifest("a.io/v1", "B", f"b{n}")) for n in range(500)])
    [warning] = plan.warnings
    assert 'B "b0", "b1", "b2" and 497 more are skipped' in warning
    assert len(plan.skipped) == 500


HELD = dumped(job(metadata=QUEUED, count=2, suspend=True))
PENDING = {"type": "QuotaReserved", "status": "False", "reason": "Pending", "message": "8 more"}


@pytest.mark.parametrize(
    ("objects", "ending"),
    [
        ([HELD], "has not admitted it"),
        ([HELD, job(metadata=QUEUED, count=2, suspend=True)], "has not admitted it"),
        (
            [HELD, dumped(workload(KUEUE, "Workload", status={"conditions": [PENDING]}), HELD)],
            ": 8 more",
        ),
        (
            [dumped(job(count=2, suspend=True)), dumped(workload(KUEUE, "Workload"), HELD)],
            "admitted it",
        ),
    ],
)
def test_a_job_that_kueue_holds_waits(objects, ending):
    plan = berth.plan(node("n"), objects)
    assert [(each.state, each.reasons[0].code) for each in plan.pods] == [
        ("waiting", "NotAdmitted")
    ] * 2
    assert plan.pods[0].reasons[0].message.endswith(ending)
    assert not plan.complete


EXCLUSIVE = {"annotations": {"alpha.jobset.sigs.k8s.io/exclusive-topology": "rack"}}


def test_what_its_own_project_has_settled_can_be_judged():
    assert states(dumped(bare_pod(metadata=EXCLUSIVE))) == ["placed"]
    slices = {"kueue.x-k8s.io/podset-slice-required-topology": "rack"}
    assert states(marked_pod(annotations=slices | {"kueue.x-k8s.io/workload": "w"})) == ["placed"]
    soft = {
        "volcano.sh/network-topology-mode": "soft",
        "volcano.sh/network-topology-highest-tier": "1",
    }
    assert states(marked_pod(annotations=soft)) == ["placed"]


@pytest.mark.parametrize(("least", "other"), [(2, "undecided"), (1, "placed")])
def test_a_gang_that_needs_an_undecided_member_is_undecided(least, other):
    group = workload("scheduling.x-k8s.io/v1alpha1", "PodGroup", "g", minMember=least)
    label = {"scheduling.x-k8s.io/pod-group": "g"}
    members = marked_pod("a", label, {"gpu-fraction": "0.5"}), marked_pod("b", label)
    assert states(group, members) == ["undecided", other]


def test_an_undecided_pod_evicts_nobody_and_fits_nowhere():
    urgent = marked_pod(
        annotations={"gpu-fraction": "0.5"}, priority=9, containers=[container(limits={"cpu": 8})]
    )
    objects = node("n"), pod("old", cpu="8", nodeName="n"), urgent
    assert berth.plan(objects).pods[0].evicts == ()
    assert berth.explain(objects[0], urgent).pods[0].fits == ()


def queue_file(cpu):
    leaf = {"name": "default", "resources": {"max": {"vcore": cpu}}}
    return {
        "partitions": [
            {"name": "default", "queues": [{"name": "root", "submitacl": "*", "queues": [leaf]}]}
        ]
    }


def test_a_plain_queue_file_counts_wherever_it_is(tmp_path):
    objects, queues = [node("n1"), job(count=3)], tmp_path / "in" / "queues.yaml"
    queues.parent.mkdir()
    queues.write_text(yaml.safe_dump(queue_file(1)))
    (topology := tmp_path / "all.yaml").write_text(yaml.safe_dump_all([*objects, queue_file(1)]))
    stored = manifest(
        "v1", "ConfigMap", "yunikorn-configs", data={"queues.yaml": json.dumps(queue_file(3))}
    )
    for sources in (
        [objects, queues],
        [objects, queues.parent],
        [topology],
        [queues, stored, objects],
    ):
        assert [each.state for each in berth.plan(sources).pods] == ["placed", "waiting", "waiting"]
    assert berth.plan(objects, queues).warnings == []


def test_two_queue_files_are_an_ambiguity_that_the_flag_settles(tmp_path):
    for cpu in (1, 2):
        (tmp_path / f"{cpu}.yaml").write_text(yaml.safe_dump(queue_file(cpu)))
    with pytest.raises(berth.InputError, match=r"2\.yaml:1: .* differs from .*1\.yaml"):
        berth.plan(node("n"), tmp_path)
    assert berth.plan(node("n"), job(count=2), tmp_path, queues=tmp_path / "2.yaml").complete


def test_a_trimmed_dump_has_the_servers_defaults():
    def trimmed(name, **spec):
        return dumped(bare_pod(name, **spec))

    limits = {"containers": [container(limits={"cpu": 8})]}
    ports = {"hostNetwork": True, "containers": [container(ports=[{"containerPort": 80}])]}
    for spec in (limits, ports, {"resources": {"limits": {"cpu": 8}}}):
        assert states(trimmed("a", nodeName="n", **spec), trimmed("b", **spec)) == ["waiting"]
    high = manifest("scheduling.k8s.io/v1", "PriorityClass", "high", value=1000)
    running = trimmed("a", nodeName="n", priorityClassName="high", **limits)
    assert states(high, running, trimmed("b", priority=10, **limits)) == ["waiting"]


@pytest.mark.parametrize(
    ("asked", "given", "reason", "held"),
    [(2, 6, None, 6), (6, 2, "Deferred", 6), (6, 2, "Infeasible", 2)],
)
def test_a_pod_level_resize_holds_the_larger_size(asked, given, reason, held):
    conditions = [{"type": "PodResizePending", "status": "True", "reason": reason}] * bool(reason)
    status = {"resources": {"requests": {"cpu": given}}, "allocatedResources": {"cpu": given}}
    resizing = bare_pod(
        nodeName="n",
        resources={"requests": {"cpu": asked}},
        status=status | {"conditions": conditions},
    )
    assert berth.plan(node("n"), resizing).capacity[0].requested_before == held * 1000


def test_a_pod_goes_to_no_node_of_another_system():
    nodes = [node(name, labels={"kubernetes.io/os": name}) for name in ("linux", "windows")]
    for name in ("linux", "windows"):
        assert berth.explain(nodes, bare_pod(os={"name": name})).pods[0].fits == (name,)


def test_sparks_settings_select_nodes():
    conf = {
        "spark.kubernetes.node.selector.a": "1",
        "spark.kubernetes.executor.node.selector.b": "2",
    }
    spark = workload(
        "sparkoperator.k8s.io/v1beta2", "SparkApplication", driver={}, executor={}, sparkConf=conf
    )
    nodes = node("n"), node("a", labels={"a": "1"}), node("ab", labels={"a": "1", "b": "2"})
    assert [each.fits for each in berth.explain(nodes, spark).pods] == [("a", "ab"), ("ab",)]


def test_an_autoscalers_minimum_counts():
    target = {"kind": "Deployment", "name": "web"}
    scaler = workload(
        "autoscaling/v2", "HorizontalPodAutoscaler", scaleTargetRef=target, minReplicas=3
    )
    for replicas, pods in ((None, 3), (5, 5), (0, 0)):
        assert (
            len(
                states(
                    scaler,
                    workload("apps/v1", "Deployment", replicas=replicas, template=template()),
                )
            )
            == pods
        )


def test_a_constraint_on_a_pod_group_binds_its_members():
    marks = {"annotations": {"gang.scheduling.koordinator.sh/network-topology-spec": "{}"}}
    group = workload("scheduling.x-k8s.io/v1alpha1", "PodGroup", "g", marks, minMember=1)
    assert states(group, marked_pod(labels={"scheduling.x-k8s.io/pod-group": "g"})) == ["undecided"]


def test_of_a_folders_other_files_the_dumps_are_read_or_fail_strict(tmp_path):
    (tmp_path / "values.yaml").write_text("partitions: 3\n")
    (tmp_path / "metrics.jsonl").write_text('{"loss": NaN}\n')
    (tmp_path / "job.json").write_text(json.dumps(job()))
    assert berth.plan(node("n"), tmp_path).complete
    (tmp_path / "dump.tar.gz").write_bytes(gzip.compress(b""))
    plan = berth.plan(node("n"), tmp_path)
    assert (plan.pods[0].state, plan.skipped[0].code, plan.complete) == (
        "placed",
        "FileNotRead",
        False,
    )
    running = json.dumps(pod("old", cpu="8", nodeName="n"))
    (tmp_path / "pods.json.1.gz").write_bytes(gzip.compress(running.encode()))
    assert states(tmp_path) == ["waiting"]


def test_a_byte_order_mark_beside_a_windows_1252_comment(tmp_path):
    (path := tmp_path / "a.yaml").write_bytes(
        b"\xef\xbb\xbf---\n# Jos\xe9\n" + yaml.safe_dump(job()).encode()
    )
    assert states(path) == ["placed"]
