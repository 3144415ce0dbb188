"""What a plan says of input that would otherwise look complete, and the forms a source takes."""

import json
import os

import pytest

import berth
from berth.formats.workloads import batch
from tests.support.manifests import dumped, manifest, template, workload
from tests.support.objects import node, pod

NO_OBJECTS = "it holds no Kubernetes object: nothing in it has a `kind`"


@pytest.mark.parametrize("text", ["", "---\n# Source: a.yaml\n---\n", "replicas: 3\n", "[]"])
@pytest.mark.parametrize("named", ["a.yaml", "."])
def test_a_source_without_objects_is_a_warning_or_alone_an_error(tmp_path, text, named):
    (tmp_path / "a.yaml").write_text(text)
    source = tmp_path / named
    assert berth.plan(node("a"), source).warnings == [f"{source}: {NO_OBJECTS}"]
    with pytest.raises(berth.InputError) as caught:
        berth.plan(source)
    assert (caught.value.file, caught.value.cause) == (str(source), NO_OBJECTS)


@pytest.mark.parametrize("other", [{"kind": "List", "items": []}, manifest("v1", "Service")])
def test_any_object_in_a_folder_is_enough(tmp_path, other):
    (tmp_path / "a.json").write_text(json.dumps(other))
    (tmp_path / "values.yaml").write_text("replicas: 3\n")
    plan = berth.plan(node("a"), tmp_path)
    assert plan.warnings == [f"{tmp_path}/values.yaml:1: an object is skipped: it has no kind"]
    assert plan.complete


def test_a_file_name_need_not_be_utf_8(tmp_path):
    (path := tmp_path / os.fsdecode(b"\xff.yaml")).touch()
    [warning] = json.loads(berth.plan(node("a"), path).to_json())["warnings"]
    assert warning == f"{tmp_path}/\\xff.yaml: {NO_OBJECTS}"


def daemons(**spec):
    return workload("apps/v1", "DaemonSet", template=template(**spec))


@pytest.mark.parametrize(
    ("objects", "warning"),
    [
        ([pod("p"), pod("p", cpu="2")], 'Pod "p" takes the place of another of that name, in <obj'),
        ([daemons(nodeSelector={"os": "linux"})], 'DaemonSet "web" makes no pods'),
        ([manifest("monitoring.coreos.com/v1", "Prometheus")], "does not know this kind"),
        ([pod("p", nodeName="x"), pod("q", nodeName="y")], "pods are bound to x and 1 more"),
        ([pod(name, cpu="5", nodeName="a") for name in "pq"], "a ask for more cpu than it has"),
        ([pod(name, cpu="4", nodeName="a") for name in "pq"], None),
        ([pod("p"), pod("p")], None),
        ([dumped(pod("p")), pod("p", cpu="2")], None),
        ([daemons()], None),
        ([dumped(daemons(nodeSelector={"os": "linux"}))], None),
    ],
)
def test_what_the_plan_leaves_out_is_a_warning(objects, warning):
    warnings = berth.plan(node("a"), objects).warnings
    assert [warning in each for each in warnings] == ([True] if warning else [])


@pytest.mark.parametrize(
    ("app", "needed", "stalls"), [("web", 1, True), ("web", 0, False), ("other", 1, False)]
)
def test_a_budget_that_would_stall_a_drain(app, needed, stalls):
    web = workload("apps/v1", "Deployment", template=template())
    running = dumped(pod("p", nodeName="a", labels={"app": "web"}), owner=web)
    selector = {"matchLabels": {"app": app}}
    budget = workload("policy/v1", "PodDisruptionBudget", minAvailable=needed, selector=selector)
    warning = 'PodDisruptionBudget "web" allows no eviction: a real drain would wait at default/p'
    assert berth.plan(node("a"), running, budget, drain="a").warnings == [warning] * stalls


def test_input_without_nodes_says_where_to_get_them():
    plan = berth.plan(pod("p"))
    assert [reason.code for reason in plan.pods[0].reasons] == ["NoNodes"]
    assert "kubectl get nodes" in plan.warnings[0]


def test_job_sets_past_the_total_limit_are_refused_before_any_role_is_made(monkeypatch):
    monkeypatch.delattr(batch.JobSet, "roles")
    jobs = [{"name": "a", "replicas": 250_000, "template": {"spec": {"template": template()}}}]
    sets = (workload("jobset.x-k8s.io/v1alpha2", "JobSet", n, replicatedJobs=jobs) for n in "abcde")
    with pytest.raises(berth.InputError, match=r'JobSet "e".* 1,000,000 pods'):
        berth.plan(sets)


def test_sources_are_paths_objects_and_lists_of_those(tmp_path):
    for name in "ab":
        (tmp_path / name).write_text(json.dumps(node(name)))
    plan = berth.plan(tmp_path / "a", [str(tmp_path / "b"), [node("c")]], map(node, "de"))
    assert plan.stats.nodes == 5


@pytest.mark.parametrize("source", [None, 3, b"a.yaml", [None]])
def test_anything_else_is_no_source(source):
    with pytest.raises(TypeError, match="a source is a path, a mapping or a list of those"):
        berth.plan(source)
