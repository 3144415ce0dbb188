import json
from pathlib import Path

import pytest

from berth.formats.documents import read
from berth.formats.files import manifests
from berth.formats.files.checks.kinds import every_type
from berth.formats.kubernetes.pods.owners import group_of
from berth.formats.objects.abridge import abridge
from tests.support.objects import node

SAMPLES = Path(__file__).parents[3] / "shared/samples/manifests"

CONTAINER = {
    "name": "main",
    "env": [{"name": "KEY", "value": "secret"}],
    "command": ["secret"],
    "args": ["secret"],
    "livenessProbe": {"httpGet": {"httpHeaders": [{"name": "Key", "value": "secret"}]}},
    "lifecycle": {"preStop": {"exec": {"command": ["secret"]}}},
    "fieldOfTheFuture": "secret",
    "resources": {"requests": {"cpu": "2"}},
}
METADATA = {
    "name": "a",
    "labels": {"annotations": "a", "conditions": "b"},
    "annotations": {"example.com/spec": "secret", "scheduling.k8s.io/group-name": "gang"},
    "managedFields": [{"manager": "secret"}],
}
TEMPLATE = {
    "metadata": METADATA,
    "spec": {
        "containers": [CONTAINER],
        "initContainers": [CONTAINER],
        "ephemeralContainers": [CONTAINER],
        "volumes": [{"name": "v", "csi": {"volumeAttributes": {"key": "secret"}}}],
    },
}
STATUS = {"conditions": [{"type": "Ready", "status": "False", "message": "secret"}]}
SPARK_POD = {"annotations": METADATA["annotations"], "javaOptions": "secret", "template": TEMPLATE}
SPARK_CONF = {
    "spark.executor.memory": "4g",
    "spark.executor.instances": "3",
    "spark.executorEnv.KEY": "secret",
    "spark.hadoop.fs.s3a.access.key": "secret",
}
SPECS = {
    ("v1", "Pod"): TEMPLATE["spec"],
    ("batch/v1", "CronJob"): {
        "jobTemplate": {"metadata": METADATA, "spec": {"template": TEMPLATE}}
    },
    ("kubeflow.org/v1", "PyTorchJob"): {"pytorchReplicaSpecs": {"Worker": {"template": TEMPLATE}}},
    ("ray.io/v1", "RayJob"): {
        "entrypoint": "secret",
        "runtimeEnvYAML": "secret",
        "rayClusterSpec": {
            "headGroupSpec": {"rayStartParams": {"k": "secret"}, "template": TEMPLATE}
        },
    },
    ("sparkoperator.k8s.io/v1beta2", "SparkApplication"): {
        "arguments": ["secret"],
        "sparkConf": SPARK_CONF,
        "driver": SPARK_POD,
        "executor": SPARK_POD,
    },
}


def abridged(source):
    return [
        {"apiVersion": each.api_version, "kind": each.kind, **abridge(each.decode(shape))}
        for each in read([source])
        if (shape := every_type().get((group_of(each.api_version), each.kind)))
    ]


def needs(*sources):
    """Names and revision labels are left out: they hold a hash of the whole template."""
    loaded = manifests.load([node("n"), *sources])
    return [
        (pod.owner, pod.demand.resources, pod.unmodelled, pod.obstacles, sorted(pod.demand.labels))
        for pod in loaded.pods(loaded.nodes)
    ]


@pytest.mark.parametrize(("version", "kind"), SPECS)
def test_secrets_go_at_any_depth_and_the_pods_stay_the_same(version, kind):
    whole = {"apiVersion": version, "kind": kind, "metadata": METADATA, "status": STATUS}
    whole["spec"] = SPECS[version, kind]
    (short,) = abridged(whole)
    assert "secret" not in json.dumps(short)
    assert needs(short) == needs(whole) != []


@pytest.mark.skipif(not SAMPLES.exists(), reason="the shared samples are absent")
def test_real_manifests_give_the_same_pods():
    files = [path for path in SAMPLES.rglob("*") if path.suffix in (".yaml", ".yml", ".json")]
    assert files
    for path in files:
        assert needs(*abridged(path)) == needs(path), path
