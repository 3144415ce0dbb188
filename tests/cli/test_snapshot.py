import copy
import gzip
import json
import os
import stat
import subprocess
import sys

import pytest
from click.testing import CliRunner

import berth
from berth.cli import main
from berth.cli.common.inputs import read_cluster
from berth.formats.documents import read
from berth.formats.files import manifests
from berth.formats.kueue import CONFIG_KEY, CONFIG_MAP
from berth.kube.api.pages import PAGE_SIZE
from tests.support import kueue_objects as kueue
from tests.support import topologies as network
from tests.support.binaries import binary
from tests.support.control_plane import free_ports
from tests.support.manifests import manifest
from tests.support.objects import custom_kind, namespace, node, pod

LIST_ANYTHING = {"apiGroups": ["*"], "resources": ["*"], "verbs": ["list"]}
OLDER = '{"apiVersion":"v1","kind":"List","items":[\n{"kind":"Node"}\n]}\n'


def snapshot(kubeconfig, *arguments):
    command = ["snapshot", f"--kubeconfig={kubeconfig}", *map(str, arguments)]
    return CliRunner().invoke(main, command, catch_exceptions=False)


def kubectl(cluster, *arguments, given=None):
    command = [binary("kubectl"), f"--kubeconfig={cluster.kubeconfig}", *arguments]
    return subprocess.check_output(
        command, input=json.dumps(given), text=True, env={"HOME": str(cluster.folder)}
    )


def template(command="secret", cpu="1"):
    spec = pod("", cpu=cpu)["spec"]
    spec["containers"][0] |= {"command": [command], "env": [{"name": "KEY", "value": "secret"}]}
    return {"metadata": {"labels": {"app": "web"}, "annotations": {"a": "secret"}}, "spec": spec}


def deployment(**changes):
    selector = {"matchLabels": {"app": "web"}}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "web", "namespace": "default"},
        "spec": {"replicas": 1, "selector": selector, "template": template(**changes)},
    }


def running_pod():
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web-abc", "uid": "1"}
    running = pod("web-abc-x") | {"spec": template()["spec"] | {"nodeName": "a"}}
    running["metadata"] |= {
        "labels": {"app": "web", "pod-template-hash": "abc"},
        "ownerReferences": [owner | {"controller": True}],
    }
    return running


def decisions(*sources):
    return json.loads(berth.plan(*sources).to_json())["pods"]


def test_it_plans_like_a_full_dump_holds_no_secret_and_only_lists(cluster, tmp_path):
    objects = [
        namespace("team", labels={"tier": "a"}),
        node("a", cpu="4"),
        node("b", cpu="4", taints=[{"key": "gpu", "effect": "NoSchedule"}]),
        deployment(),
        running_pod(),
        pod("fits", cpu="3"),
        pod("tolerant", namespace="team", cpu="4", tolerations=[{"operator": "Exists"}]),
        pod("waits", cpu="3500m"),
    ]
    kubectl(cluster, "apply", "-f-", given={"apiVersion": "v1", "kind": "List", "items": objects})
    dump = kubectl(cluster, "get", "ns,nodes,pods,deploy", "-A", "-ojson", "--show-managed-fields")
    reader = cluster.write_kubeconfig(cluster.user_with(LIST_ANYTHING))

    saved = tmp_path / "cluster.json"
    result = snapshot(reader, saved)
    assert (result.exit_code, result.stdout) == (0, "")
    assert (
        result.stderr == f"Saved {len(json.loads(saved.read_text())['items'])} objects to {saved}\n"
    )
    assert stat.S_IMODE(saved.stat().st_mode) == 0o600
    for word in ("secret", "last-applied", "managedFields"):
        assert word in dump
        assert word not in saved.read_text()
    assert snapshot(reader).stdout == saved.read_text()

    expected = decisions(json.loads(dump))
    assert {each["name"]: each["node"] for each in expected} == {
        "fits": "a",
        "tolerant": "b",
        "waits": None,
    }
    assert decisions(saved) == decisions(read_cluster(str(reader), None)) == expected


@pytest.mark.parametrize(
    ("changes", "live", "saved"), [({}, 0, 0), ({"cpu": "2"}, 1, 1), ({"command": "new"}, 1, 0)]
)
def test_what_was_left_out_does_not_make_a_manifest_look_changed(cluster, changes, live, saved):
    cluster.api.create_all([node("a"), deployment(), running_pod()])
    written = deployment(**changes)
    assert len(decisions(read_cluster(str(cluster.kubeconfig), None), written)) == live
    plan = berth.plan(json.loads(snapshot(cluster.kubeconfig).stdout), written)
    assert len(plan.pods) == saved
    assert any("a snapshot cannot show" in each for each in plan.warnings) == (not saved)


def test_custom_workloads_are_found_at_their_own_version(cluster):
    cluster.api.create(custom_kind("kubeflow.org", "v1", "TFJob"))
    cluster.api.create(custom_kind("kubeflow.org", "v2beta1", "MPIJob"))
    good = {
        "apiVersion": "kubeflow.org/v2beta1",
        "kind": "MPIJob",
        "metadata": {"name": "good", "namespace": "default"},
        "spec": {"mpiReplicaSpecs": {"Worker": {"replicas": 2, "template": template()}}},
    }
    bad = copy.deepcopy(good)
    bad["metadata"]["name"], bad["spec"]["mpiReplicaSpecs"]["Worker"]["replicas"] = "bad", "two"
    cluster.api.create_all([good, bad])

    result = snapshot(cluster.kubeconfig)
    assert result.stderr.startswith("warning: MPIJob default/bad is left out: Expected `int")
    pods = manifests.load([json.loads(result.stdout)]).pods([])
    assert [each.name for each in pods] == ["good-worker-0", "good-worker-1"]


def test_of_config_maps_only_the_queue_file_is_saved(cluster):
    file = "partitions: [{name: default, queues: [{name: root, queues: [{name: ml}]}]}]"
    data = {"service.policyGroup": "mine", "mine.yaml": file, "ldap.bindPassword": "secret"}
    cluster.api.create_all(
        manifest("v1", "ConfigMap", name, {"namespace": "default"}, data=content)
        for name, content in (("yunikorn-configs", data), ("other", {"queues.yaml": "secret"}))
    )
    saved = snapshot(cluster.kubeconfig).stdout
    assert "secret" not in saved
    assert manifests.load([json.loads(saved)]).queues.source == file


def test_a_forbidden_optional_kind_is_a_warning_now_and_when_it_is_read(cluster, tmp_path):
    cluster.api.create(node("a"))
    user = cluster.user_with({"apiGroups": [""], "resources": ["nodes", "pods"], "verbs": ["list"]})
    result = snapshot(cluster.write_kubeconfig(user))
    assert [item["kind"] for item in json.loads(result.stdout)["items"]] == ["Node"]
    assert result.exit_code == 0
    assert "warning: Deployment objects are missing" in result.stderr
    assert "RayJob" not in result.stderr, "the cluster has no such kind to miss"
    (saved := tmp_path / "cluster.json").write_text(result.stdout)
    warnings = []
    assert len(list(read([saved], warn=lambda _, message: warnings.append(message)))) == 1
    assert "Deployment" in warnings[0].partition("this snapshot lacks")[2]


def test_a_name_that_ends_in_gz_is_compressed_and_can_be_saved_over(cluster, tmp_path):
    saved = tmp_path / "cluster.json.gz"
    for name in "a", "b":
        cluster.api.create(node(name))
        assert snapshot(cluster.kubeconfig, saved).exit_code == 0
    assert gzip.decompress(saved.read_bytes()).decode() == snapshot(cluster.kubeconfig).stdout
    assert [each.name for each in manifests.load([saved]).nodes] == ["a", "b"]


def test_every_page_is_saved(cluster, proxy):
    cluster.api.create_all(node(f"n{index}") for index in range(PAGE_SIZE + 1))
    items = json.loads(snapshot(proxy.kubeconfig).stdout)["items"]
    assert sum(item["kind"] == "Node" for item in items) == PAGE_SIZE + 1
    assert len(proxy.seen("/nodes")) == 2


@pytest.mark.parametrize(
    ("inject", "message"),
    [
        (lambda proxy: proxy.answer("/nodes", 403), "/api/v1/nodes: 403"),
        (lambda proxy: proxy.answer("/pods", 403), "/api/v1/pods: 403"),
        (lambda proxy: proxy.answer("/jobs", 401), "/apis/batch/v1/jobs: 401"),
        (lambda proxy: proxy.drop("/jobs"), "/apis/batch/v1/jobs: "),
    ],
)
def test_a_failure_is_one_line_and_leaves_the_old_file(proxy, tmp_path, inject, message):
    inject(proxy)
    (saved := tmp_path / "cluster.json").write_text(OLDER)
    result = snapshot(proxy.kubeconfig, saved)
    (line,) = result.stderr.splitlines()
    assert (result.exit_code, line.startswith("error: "), message in line) == (2, True, True)
    assert (list(tmp_path.iterdir()), saved.read_text()) == ([saved], OLDER)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "cannot connect"),
        (["--context", "other"], "no context 'other'; found: test"),
        (["missing/a.json"], "missing/a.json: cannot be written: no such file"),
        (["."], "cannot be written: is a directory"),
    ],
)
def test_bad_arguments(cluster, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    closed = cluster.write_kubeconfig(server=f"https://127.0.0.1:{free_ports(1)[0]}")
    result = snapshot(closed, *arguments)
    (line,) = result.stderr.splitlines()
    assert (result.exit_code, result.stdout, message in line) == (2, "", True)


def test_links_and_pipes_are_written_through(cluster, tmp_path):
    (link := tmp_path / "link").symlink_to("target")
    os.mkfifo(pipe := tmp_path / "pipe")
    snapshot(cluster.kubeconfig, link)
    with subprocess.Popen(["cat", pipe], stdout=subprocess.PIPE) as reader:
        snapshot(cluster.kubeconfig, pipe)
        assert reader.stdout.read() == (tmp_path / "target").read_bytes()
    assert (link.is_symlink(), pipe.is_fifo()) == (True, True)


def test_the_shared_options_load_no_client():
    code = "import sys, berth.cli.snapshot; sys.exit('aiohttp' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_plan_of_the_snapshot_admits_as_one_of_the_cluster(cluster):
    evicting = kueue.queue("vision", 4, cohortName="lab", preemption={"reclaimWithinCohort": "Any"})
    holders = []
    for name, second in ("newer", 9), ("older", 1):
        status = kueue.admitted(4, into="nlp")
        status["conditions"][0]["lastTransitionTime"] = f"2026-01-01T00:00:0{second}Z"
        holders.append(kueue.workload(name, 4, into="nlp", status=status))
    settings = kueue.configuration(resources={"excludeResourcePrefixes": ["cpu"]}, tls="secret")
    elastic = kueue.job("t", 2, pods=9, metadata=kueue.queued("vision", job_min_parallelism="1"))
    elastic["spec"]["template"]["spec"]["restartPolicy"] = "Never"
    elastic["spec"]["template"]["spec"]["containers"][0]["resources"]["requests"] = {"cpu": "1"}
    objects = [
        *(kueue.flavor("h100"), *evicting, *kueue.queue("nlp", 4, cohortName="lab"), *holders),
        manifest("v1", "ConfigMap", CONFIG_MAP, data={CONFIG_KEY: json.dumps(settings)}),
        elastic,
    ]
    for kind in "ResourceFlavor", "ClusterQueue", "LocalQueue", "Workload":
        cluster.api.create(custom_kind(*kueue.VERSION.split("/"), kind))
    for each in objects:
        each["metadata"]["namespace"] = "default"
    stored = cluster.api.create_all([kueue.gpu_node("h"), *objects])
    saved = snapshot(cluster.kubeconfig).stdout
    plan = berth.plan(json.loads(saved))
    assert (plan.pods[0].evicts, "secret" in saved) == (("default/newer",), False)
    assert [each.node for each in plan.pods] == ["h", "h", *[None] * 7]
    assert (plan.pods, plan.queues) == (berth.plan(stored).pods, berth.plan(stored).queues)


def test_it_has_the_network_and_what_workloads_ask_of_it(cluster):
    nodes, here = network.racks(b1r1=1, b2r1=1, b2r2=3), {"namespace": "default"}
    domain = network.compute_domain("channel")
    domain["metadata"] |= here
    trees = [network.topology(), network.topology(version=network.KAI_VERSION, name="kai")]
    trees += network.hyper_nodes(nodes)
    for version, kind in {(each["apiVersion"], each["kind"]) for each in trees}:
        cluster.api.create(custom_kind(*version.split("/"), kind, "Cluster"))
    cluster.api.create(custom_kind(*domain["apiVersion"].split("/"), "ComputeDomain"))
    asked = network.kueue(slices=(network.RACK, 2))
    job = network.indexed_job(4, asked, metadata=here, restartPolicy="Never")
    cluster.api.create_all([*nodes, *trees, domain, job])
    saved = json.loads(snapshot(cluster.kubeconfig).stdout)
    kept = {(it["apiVersion"], it["metadata"]["name"]): it.get("spec") for it in saved["items"]}
    assert all(kept[it["apiVersion"], it["metadata"]["name"]] == it["spec"] for it in trees)
    assert kept[domain["apiVersion"], "domain"] == {"channel": domain["spec"]["channel"]}
    assert [each.state for each in berth.plan(saved).pods] == ["waiting"] * 4
