import json
from pathlib import Path

import pytest

from tests.support.command import EXAMPLE, run, run_process
from tests.support.manifests import template, workload
from tests.support.objects import node, pod
from tests.support.shares import card, card_node, gpu, share_pod

DEMO = Path(__file__).with_name("demo_plan.txt").read_text()


def test_the_demo():
    result = run("plan", EXAMPLE)
    assert (result.exit_code, result.stdout, result.stderr) == (0, DEMO, "")


@pytest.mark.parametrize(
    ("flags", "status", "text"),
    [
        ("--strict", 1, "Placed 5 of 6 pods"),
        ("--strict -o json", 1, '"state":"waiting"'),
        ("--strict --add-nodes 1 --like l4-1", 0, "Placed 6 of 6 pods, evicting 2; the"),
        ("--drain h100-1 --drain h100-2", 0, "Placed 6 of 9 pods, 3 waiting"),
        ("--headroom --add-nodes 4 --like l4-1", 0, "3 copies (15 pods)"),
        ("--like l4-1", 2, "--like: needs --add-nodes N"),
        ("--drain nowhere", 2, 'error: --drain: the input has no node "nowhere"'),
        ("--kubeconfig missing.conf", 2, "missing.conf"),
        ("missing.yaml", 2, "error: missing.yaml: cannot be read: no such file"),
    ],
)
def test_flags(flags, status, text):
    result = run("plan", EXAMPLE, *flags.split())
    assert result.exit_code == status
    assert text in (result.stderr if status == 2 else result.stdout)


def test_json_has_the_assumed_fields_and_stands_alone():
    result = run("plan", "-", "-ojson", given=[node("a"), pod("p", nodeselector={})])
    plan = json.loads(result.stdout)
    promised = {"namespace": "default", "name": "p", "state": "placed", "node": "a", "cpus": {}}
    promised |= {"queue": "root.default", "devices": [], "volumes": [], "evicts": [], "reasons": []}
    assert {field: plan["pods"][0][field] for field in promised} == promised
    assert {"decideSeconds", "searchSteps"} <= plan["stats"].keys()
    assert ('did you mean "nodeSelector"' in plan["warnings"][0], result.stderr) == (True, "")


def test_warnings_go_to_standard_error():
    result = run("plan", "-", given=[node("a"), pod("p", nodeselector={})])
    assert result.stderr.startswith("warning: <stdin>:1: ")
    assert "warning" not in result.stdout


def test_a_long_table_is_cut_but_shows_what_waits():
    objects = [node("a"), *(pod(f"p{n}") for n in range(59)), pod("large", cpu="9")]
    short, whole = (run("plan", "-", *flags, given=objects).stdout for flags in ([], ["--all"]))
    assert (short.count("Pod/"), whole.count("Pod/")) == (50, 60)
    assert "Pod/large" in short.splitlines()[3]
    assert "10 more workloads; --all shows them" in short


def test_a_gang_of_bare_pods_is_told_of_once():
    group = "pod-group.scheduling.sigs.k8s.io"
    labels = {f"{group}/name": "g", f"{group}/min-available": "9"}
    objects = [node("a"), *(pod(f"p{n}", cpu="1", labels=labels) for n in range(9))]
    shown = " ".join(run("plan", "-", given=objects).stdout.split())
    assert "default Gang/g 0/9 9 576 MiB - 9 waiting default/p0 and 8 more of Gang/g:" in shown
    assert shown.count("Fix:") == 1


def test_a_resource_written_as_an_annotation_is_pointed_out():
    slipped = pod("p", resources={"nvidia.com/gpu": "1"})
    slipped["metadata"]["annotations"] = {"nvidia.com/gpumem": "3000"}
    told = run("plan", "-", given=[node("a"), slipped]).stderr
    assert "nvidia.com/gpumem is a resource, so as an annotation it asks for nothing" in told


def test_a_long_list_of_grants_is_cut():
    objects = [
        card_node("n", card("c", count=20)),
        *(share_pod(n, gpu(10)) for n in "abcdefghijkl"),
    ]
    short, whole = (run("plan", "-", *flags, given=objects).stdout for flags in ([], ["--all"]))
    assert (short.count("c (10 MiB)"), whole.count("c (10 MiB)")) == (10, 12)
    assert "2 more pods; --all shows them" in short


@pytest.mark.parametrize("command", ["plan", "explain"])
def test_the_output_does_not_depend_on_the_hash_seed(tmp_path, command):
    spread = {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}
    spread["labelSelector"] = {"matchLabels": {"app": "web"}}
    pods = template(cpu="3", topologySpreadConstraints=[spread])
    devices = {f"example.com/{name}": "1" for name in "abcdef"}
    objects = [
        *(node(f"n{n}", labels={"zone": f"z{n % 3}"}, resources=devices) for n in range(7)),
        *(pod(f"low{n}", cpu="2", nodeName=f"n{n % 7}", priority=-1) for n in range(14)),
        workload("apps/v1", "Deployment", replicas=60, template=pods),
        pod("greedy", resources=dict.fromkeys(devices, "2")),
    ]
    (path := tmp_path / "input.json").write_text(json.dumps(objects))
    flags = ["--headroom", "--drain=n1", "--drain=n2"] if command == "plan" else []
    runs = [
        run_process(command, EXAMPLE, path, "--all", *flags, env={"PYTHONHASHSEED": seed})
        for seed in "123"
    ]
    assert [each.returncode for each in runs] == [0, 0, 0]
    assert len({(each.stdout, each.stderr) for each in runs}) == 1


@pytest.mark.parametrize(
    ("command", "field", "answers"),
    [("plan", "node", ["a", None]), ("explain", "fits", [["a"]] * 2)],
)
def test_a_live_cluster_needs_only_the_right_to_list(cluster, command, field, answers):
    cluster.api.create_all([node("a"), pod("running", cpu="2", nodeName="a"), pod("p", cpu="4")])
    reader = cluster.user_with({"apiGroups": ["*"], "resources": ["*"], "verbs": ["list"]})
    flags = ["--cluster", "--kubeconfig", cluster.write_kubeconfig(reader), "-ojson"]
    result = run(command, "-", *flags, given=pod("new", cpu="4"))
    pods = json.loads(result.stdout)["pods"]
    assert [(each["name"], each[field]) for each in pods] == [
        ("p", answers[0]),
        ("new", answers[1]),
    ]
    assert (result.exit_code, result.stderr) == (0, "")


def test_a_cluster_that_refuses_is_bad_input(cluster):
    reader = cluster.user_with({"apiGroups": [""], "resources": ["pods"], "verbs": ["list"]})
    result = run("plan", "--cluster", "--kubeconfig", cluster.write_kubeconfig(reader))
    assert (result.exit_code, result.stdout) == (2, "")
    assert "/api/v1/nodes: 403" in result.stderr
