import json
import re
from pathlib import Path

import pytest
import yaml

from berth.formats.errors import InputError
from berth.formats.files import inventory
from berth.formats.files.manifests import load
from berth.formats.workloads.changes import pod_templates
from berth.model.node import Taint
from tests.support.manifests import (
    GIB,
    bare_pod,
    container,
    dumped,
    loaded_from,
    manifest,
    pod_of,
    pods_of,
    template,
    workload,
)
from tests.support.objects import namespace, node

SAMPLES = Path(__file__).parents[3] / "shared/samples/manifests"


def test_nodes_and_namespaces():
    written = node("n1", unschedulable=True, taints=[{"key": "a", "effect": "NoExecute"}])
    del written["status"]["allocatable"]
    loaded = load([written, namespace("ml")])
    [found] = loaded.nodes
    assert found.allocatable == {"cpu": 8000, "memory": 32 * GIB, "pods": 110}
    assert (found.cordoned, found.taints) == (True, (Taint("a", "", "NoExecute"),))
    assert loaded.namespaces[0].labels == {"kubernetes.io/metadata.name": "ml"}


def test_input_order_stands_in_for_a_missing_age():
    aged = bare_pod("aged", {"creationTimestamp": "2024-01-01T00:00:00Z"})
    pods = pods_of(
        bare_pod("z"), workload("v1", "ReplicationController", template=template()), aged
    )
    assert [(p.name, p.position) for p in pods] == [("z", 1), ("web-00001", 2), ("aged", 0)]


def test_generated_names_and_derived_uids_are_distinct():
    nameless = bare_pod(None, {"generateName": "run-"})
    pods = pods_of(nameless, nameless, bare_pod("run-00001", {"namespace": "other"}))
    assert [pod.name for pod in pods] == ["run-00001", "run-00002", "run-00001"]
    assert len({pod.uid for pod in pods}) == 3


def test_the_later_object_wins_but_a_manifest_beats_a_dump():
    first, second = bare_pod(priority=1), bare_pod(priority=2)
    assert pod_of(first, second).priority == 2
    assert pod_of(dumped(first), dumped(second)).priority == 2
    assert pod_of(first, dumped(second)).priority == 1


def test_a_bound_pod_keeps_what_a_drain_could_not_judge():
    pod = pod_of(dumped(bare_pod(nodeName="n1", volumes=[{"name": "tmp", "rbd": {}}])))
    assert pod.unmodelled == ('the inline disk "tmp", which has no name',)


def saved(tmp_path, written, marker):
    """A YAML file, and the place of the line that holds `marker`."""
    path, text = tmp_path / "in.yaml", yaml.safe_dump(json.loads(json.dumps(written)))
    path.write_text(text)
    return path, f"{path}:{text[: text.index(marker)].count(chr(10)) + 1}: "


def asking(**requests):
    return bare_pod(containers=[container(requests=requests)])


def deployment(pod=None, **spec):
    return workload("apps/v1", "Deployment", template=template(**(pod or {})), **spec)


def spark(**executor):
    return workload(
        "sparkoperator.k8s.io/v1beta2", "SparkApplication", driver={}, executor=executor
    )


@pytest.mark.parametrize(
    ("written", "marker", "cause"),
    [
        (asking(memory="1GB"), "1GB", "write 1Gi or 1G"),
        (dumped(asking(memory="1GB")), "1GB", "write 1Gi or 1G"),
        (dumped(deployment({"cpu": "1,5"})), "1,5", "decimal point"),
        (dumped(node("n1", cpu="many")), "many", "not a quantity"),
        (asking(cpu=-1), "-1", "negative"),
        (bare_pod(nodeSelector={"gpu": True}), "gpu", "nodeSelector"),
        (bare_pod(tolerations=[{"operator": "exists"}]), "exists", "one of Equal, Exists"),
        (node("n1", taints=[{"effect": "Never"}]), "Never", "one of NoSchedule"),
        (bare_pod(None), "metadata", "no metadata.name"),
        (deployment(replicas=-2), "-2", "replicas"),
        (deployment(replicas=10**9), "replicas", "limit for one workload is 250,000"),
        (workload("apps/v1", "Deployment"), "spec", "template is required"),
        (spark(memory="4Gi"), "4Gi", "JVM size"),
    ],
)
def test_bad_input_is_located(tmp_path, written, marker, cause):
    path, place = saved(tmp_path, written, marker)
    with pytest.raises(InputError, match=f"^{re.escape(place)}.*{cause}"):
        pods_of(path)


def test_all_workloads_together_have_a_limit():
    many = [deployment(replicas=250_000) | {"metadata": {"name": name}} for name in "abcde"]
    with pytest.raises(InputError, match=r'Deployment "e".* 1,000,000 pods'):
        pods_of(*many)


SPREAD = {"topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}
ROLLOUT = workload("argoproj.io/v1alpha1", "Rollout", template=template())
RAY_HEAD = {"template": template(), "tolerations": []}


@pytest.mark.parametrize(
    ("written", "marker", "warning"),
    [
        (bare_pod(nodeselector={}), "nodeselector", 'did you mean "nodeSelector"'),
        (bare_pod(toleration=[]), "toleration", 'did you mean "tolerations"'),
        (bare_pod(afinity={}), "afinity", 'did you mean "affinity"'),
        (bare_pod(nodeAffinity={}), "nodeAffinity", 'belongs under "affinity"'),
        (bare_pod(containers=[{"resource": {}}]), "resource", 'did you mean "resources"'),
        (bare_pod(containers=[{"resources": {"limit": {}}}]), "limit", 'did you mean "limits"'),
        (bare_pod(containers=[{"resources": {"cpu": 1}}]), "cpu", "fields are requests, limits"),
        (bare_pod(containers=[{"limits": {}}]), "limits", 'belongs under "resources"'),
        (bare_pod(containers=[{"nodeSelector": {}}]), "nodeSelector", "belongs in the pod's spec"),
        (bare_pod(topologySpreadConstraints=[SPREAD | {"maxskew": 1}]), "maxskew", '"maxSkew"'),
        (bare_pod(metadata={"label": {}}), "label", 'did you mean "labels"'),
        (deployment(replica=3), "replica", 'did you mean "replicas"'),
        (deployment(nodeSelector={}), "nodeSelector", "belongs in the pod's spec"),
        (deployment({"nodename": "n1"}), "nodename", 'did you mean "nodeName"'),
        (workload("ray.io/v1", "RayCluster", headGroupSpec=RAY_HEAD), "tolerations", "pod's spec"),
        (asking(CPU=1), "CPU", 'did you mean "cpu"'),
        (asking(gpu=1), "gpu", 'did you mean "nvidia.com/gpu"'),
        (asking(memory="512m"), "512m", "0.512 bytes; did you mean 512Mi"),
        (node("n1", pods="0"), "allocatable", "can hold no pod"),
        (deployment() | {"kind": "deployment"}, "kind", 'did you mean the kind "Deployment"'),
        (deployment() | {"apiVersion": "v1"}, "kind", 'did you mean the API group "apps"'),
        (ROLLOUT, "kind", 'Rollout "web" is skipped: it holds a pod template'),
        (
            manifest("workload.codeflare.dev/v1beta2", "AppWrapper"),
            "kind",
            "does not know this kind",
        ),
        (workload("batch/v1", "Job", suspend=True, template=template()), "kind", "no pods"),
    ],
)
def test_warnings_are_located(tmp_path, written, marker, warning):
    path, place = saved(tmp_path, written, marker)
    [found] = loaded_from(path)[0].warnings
    assert found.startswith(place)
    assert warning in found


@pytest.mark.parametrize(
    "written",
    [
        manifest("v1", "Service", spec={"ports": []}),
        manifest("v1", "PodTemplate", template=template()),
        bare_pod(someFutureField=True),
        asking(memory="1181116006400m"),
        dumped(bare_pod(nodeselector={})),
    ],
)
def test_these_draw_no_warning(written):
    assert load([written]).warnings == []


def test_warnings_are_capped(monkeypatch):
    monkeypatch.setattr(inventory, "MAX_WARNINGS", 2)
    assert load([ROLLOUT] * 5).warnings[2:] == ["3 more warnings are left out"]


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="../shared/samples is absent")
def test_every_template_in_other_projects_manifests_yields_pods():
    paths = sorted(SAMPLES.rglob("*.yaml"))
    assert paths
    for path in paths:
        loaded = load([path])
        pods = loaded.pods(loaded.nodes)
        codes = {refusal.code for pod in pods for refusal in pod.obstacles}
        # One of HAMi's examples needs a device configuration that renames its resources.
        # One of Kueue's needs the Configuration that transforms them.
        assert codes <= {"UnknownShareResource", "ResourceNotCovered"}, path
        expected = "as if admitted", "NodeResourceTopology"
        assert loaded.queues or all(any(it in w for it in expected) for w in loaded.warnings), path
        for written in yaml.safe_load_all(path.read_text()):
            if templates := list(pod_templates(written)):
                name = written["metadata"].get("name") or written["metadata"]["generateName"]
                shapes = {pod.demand for pod in pods if (pod.owner or pod).name.startswith(name)}
                assert len(shapes) >= len(templates), (path, name)
