"""Real operators, from `kubectl apply` to a gang that is bound whole, and as `plan` predicts it.

With `RECORD=1`, what each made of this folder's manifests is kept in `made/`, for CI.
"""

import json
import os
import sys
from collections import Counter
from pathlib import Path

import msgspec
import pytest
import yaml

import berth
from berth.formats.files.manifests import load
from berth.formats.kubernetes import schema
from berth.formats.objects.abridge import abridge
from tests.support.binaries import minor_version
from tests.support.control_plane import encoded, free_ports
from tests.support.installed import NO_AUTOSCALER, Installation
from tests.support.manifests import workload
from tests.support.objects import custom_kind, node, pod
from tests.support.scheduler import condition_of
from tests.support.stack import PEERS, documents, needs

HERE = Path(__file__).parent
NAMES = ["berth", "volcano", "yunikorn"]
POD_GROUPS = (
    "scheduling.x-k8s.io/v1alpha1",
    "scheduling.volcano.sh/v1beta1",
    "scheduling.k8s.io/v1beta1",
)
STATUS = {"subresources": {"status": {}}}


def machine(name, pods):
    labels = {"kubernetes.io/os": "linux"}
    gpus = {"nvidia.com/gpu": "64"}
    return node(name, cpu="512", memory="2048Gi", pods=str(pods), resources=gpus, labels=labels)


def job_sets(stack, **gates):
    source = PEERS / "jobset/config/components"
    stack.define(*(source / "crd/bases").iterdir())
    settings = {"internalCertManagement": {"enable": False}, "featureGates": gates}
    stack.operator(
        "jobset", "config.jobset.x-k8s.io", source / "webhook/manifests.yaml", **settings
    )


def scheduled_job_sets(stack):
    if minor_version() < 37:
        pytest.skip("fetched peer: JobSet makes the PodGroups of Kubernetes 1.37")
    job_sets(stack, JobSetWorkloadAwareSchedulingAPI=True)


def leader_worker_sets(stack):
    stack.define(*(PEERS / "lws/config/crd/bases").iterdir())
    stack.operator(
        "lws",
        "config.lws.x-k8s.io",
        PEERS / "lws/config/webhook/manifests.yaml",
        internalCertManagement={"enable": False},
        gangSchedulingManagement={"schedulerProvider": "volcano"},
    )


def kuberay(scheduler):
    def install(stack):
        stack.define(*(PEERS / "kuberay/config/crd/bases").iterdir())
        quiet = (
            "--metrics-addr=0",
            "--health-probe-bind-address=0",
            "--enable-leader-election=false",
        )
        stack.run("kuberay", f"--batch-scheduler={scheduler}", *quiet)

    return install


def trainer(stack):
    job_sets(stack)
    source = PEERS / "trainer/manifests/base"
    stack.define(*(source / "crds").glob("trainer*"))
    webhooks = source / "webhook/manifests.yaml"
    settings = {"certManagement": {"enable": False}, "featureGates": {"TrainJobStatus": False}}
    stack.operator("trainer", "config.trainer.kubeflow.org", webhooks, **settings)


def spark(stack):
    """`pyspark` in the peers' folder is Spark itself, as pip installs it."""
    stack.define(*(PEERS / "spark/config/crd/bases").iterdir())
    [port], folder = free_ports(1), stack.certificate()
    data = {each.name: encoded(each.read_bytes()) for each in folder.iterdir()}
    metadata = {"name": "certs", "namespace": "default"}
    stack.api.create({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data})
    common = "--namespaces=default", "--health-probe-bind-address=0"
    stack.run(
        "spark-operator",
        *("webhook", "start", *common, "--enable-cert-manager", f"--webhook-port={port}"),
        *("--webhook-secret-name=certs", "--webhook-secret-namespace=default"),
        f"--webhook-cert-dir={folder}",
    )
    stack.webhooks("spark", PEERS / "spark/config/webhook/manifests.yaml", port)
    stack.run(
        "spark-operator",
        *("controller", "start", *common, "--enable-batch-scheduler", "--enable-ui-service=false"),
        SPARK_HOME=PEERS / "pyspark",
        KUBERNETES_SERVICE_HOST="127.0.0.1",
        KUBERNETES_SERVICE_PORT=stack.cluster.port,
        SPARK_LOCAL_IP="127.0.0.1",
    )


def run_spark_driver(stack):
    """As its container would, so that it asks for the executors."""

    def mounted():
        maps = stack.api.items("/api/v1/namespaces/default/configmaps")
        files = {name: text for each in maps for name, text in each["data"].items()}
        return "spark.properties" in files and "podspec-configmap-key" in files and files

    for name, text in stack.until("its ConfigMaps", mounted).items():
        (stack.folder / name).write_text(text)
    settings = {
        "driver.host": "127.0.0.1",
        "kubernetes.driver.master": stack.cluster.url,
        "ui.enabled": "false",
        "jars": "",
        "kubernetes.executor.podTemplateFile": stack.folder / "podspec-configmap-key",
    }
    stack.run(
        PEERS / "pyspark/bin/spark-submit",
        *("--deploy-mode=client", f"--properties-file={stack.folder}/spark.properties"),
        *(f"--conf=spark.{key}={value}" for key, value in settings.items()),
        PEERS / "pyspark/examples/src/main/python/pi.py",
        PYSPARK_PYTHON=sys.executable,
        SPARK_HOME=PEERS / "pyspark",
        SPARK_LOCAL_IP="127.0.0.1",
    )


def case(install, programs, path, together):
    """`together` is how many pods' room the gang needs at once."""
    path = HERE / "manifests" / path if "/" not in path else PEERS / path
    return pytest.param(install, path, together, marks=needs(*programs.split()), id=path.stem)


RAY = "kuberay/config/samples/"
CASES = [
    case(job_sets, "jobset", "jobset-annotation.yaml", 5),
    case(scheduled_job_sets, "jobset", "jobset-scheduling.yaml", 4),
    case(leader_worker_sets, "lws", "lws-volcano.yaml", 3),
    case(
        leader_worker_sets,
        "lws",
        "lws/docs/examples/sample/gang-scheduling/lws-sample-volcano.yaml",
        4,
    ),
    case(kuberay("yunikorn"), "kuberay", "ray-yunikorn.yaml", 4),
    case(kuberay("yunikorn"), "kuberay", "ray-yunikorn-sidecar.yaml", 3),
    case(kuberay("yunikorn"), "kuberay", RAY + "ray-cluster.yunikorn-scheduler.yaml", 3),
    case(kuberay("volcano"), "kuberay", "ray-volcano-sidecar.yaml", 3),
    case(kuberay("volcano"), "kuberay", "ray-volcano-autoscaling.yaml", 2),
    case(kuberay("volcano"), "kuberay", RAY + "ray-job.volcano-scheduler-queue.yaml", 3),
    case(trainer, "jobset trainer", "trainer-coscheduling.yaml", 3),
    case(trainer, "jobset trainer", "trainer-mpi.yaml", 4),
    case(trainer, "jobset trainer", "trainer/examples/yaml/04-volcano-integration.yaml", 4),
    case(spark, "spark-operator", "spark-yunikorn.yaml", 4),
    case(spark, "spark-operator", "spark/examples/spark-pi-yunikorn.yaml", 3),
]


def asked(*sources):
    """What the pods of some input ask of their nodes."""
    loaded = load(sources)
    demands = (pod.demand for pod in loaded.pods(loaded.nodes))
    return Counter((it.resources, it.node_affinity, frozenset(it.tolerations)) for it in demands)


def assert_predicted(manifest, made, together):
    assert asked(manifest) == asked(*made)
    for source in manifest, made:
        rooms = together - 1, together, 100
        too_few, exact, enough = (berth.plan(machine("n", room), source) for room in rooms)
        assert {each.state for each in too_few.pods} <= {"waiting", "placed"}
        assert not any(each.node for each in too_few.pods)
        assert any(each.node for each in exact.pods)
        assert enough.complete


def install_pod_groups(stack):
    stack.api.create(custom_kind("scheduling.x-k8s.io", "v1alpha1", "PodGroup", **STATUS))
    stack.api.create(custom_kind("scheduling.volcano.sh", "v1beta1", "PodGroup", **STATUS))
    stack.api.create(custom_kind("scheduling.volcano.sh", "v1beta1", "Queue", "Cluster", **STATUS))


def volcano_queue(name):
    return workload("scheduling.volcano.sh/v1beta1", "Queue", name, weight=1)


def all_lack_nodes(stack):
    pods = stack.pods()
    assert not any(each["spec"].get("nodeName") for each in pods)
    return all(condition_of(each).get("reason") == "Unschedulable" for each in pods) and pods


@pytest.mark.parametrize(("install", "manifest", "together"), CASES)
def test_a_gang_is_bound_whole_and_as_planned(stack, start, install, manifest, together):
    install_pod_groups(stack)
    stack.controllers("job", "statefulset", "root-ca-cert-publisher")
    install(stack)
    berth_ = Installation(
        stack.cluster, start, f"scheduler.names={json.dumps(NAMES)}", NO_AUTOSCALER
    )
    berth_.start(*(f"--scheduler-name={name}" for name in NAMES))
    stack.api.create(machine("small", together - 1))
    for each in documents(manifest):
        if queue := each["metadata"].get("labels", {}).get("volcano.sh/queue-name"):
            stack.apply(volcano_queue(queue))
        stack.apply(each)
    stack.until("the gang to be refused", lambda: all_lack_nodes(stack))
    stack.api.create(machine("large", 100))
    count = asked(manifest).total()
    if install is spark:
        run_spark_driver(stack)

    def all_bound():
        stack.start_bound_pods()
        pods = stack.pods()
        return len(pods) >= count and all(each["spec"].get("nodeName") for each in pods) and pods

    made = list(map(as_made, stack.until("every pod to be bound", all_bound)))
    made += pod_groups_made(stack)
    assert_predicted(manifest, made, together)
    if os.environ.get("RECORD") and manifest.is_relative_to(HERE):
        (HERE / "made" / manifest.name).write_text(yaml.safe_dump_all(made))


@needs("kuberay")
def test_rays_workers_do_not_start_without_their_head(stack, start):
    install_pod_groups(stack)
    kuberay("volcano")(stack)
    berth_ = Installation(stack.cluster, start, 'scheduler.names=["volcano"]', NO_AUTOSCALER)
    berth_.start("--scheduler-name=volcano")
    stack.api.create(node("small", cpu="4", resources={"nvidia.com/gpu": "4"}))
    stack.apply(
        volcano_queue("default"), *documents(HERE / "manifests/ray-volcano-autoscaling.yaml")
    )
    stack.until("the gang to be refused", lambda: len(all_lack_nodes(stack) or ()) == 4)


def pod_groups_made(stack):
    for version in POD_GROUPS:
        for each in (stack.api.find(f"/apis/{version}/podgroups") or {}).get("items", ()):
            head = {"apiVersion": version, "kind": "PodGroup"}
            yield head | {"metadata": {"name": each["metadata"]["name"]}, "spec": each["spec"]}


def as_made(stored):
    cut = abridge(msgspec.convert(stored, schema.Pod))
    kept = "name", "labels", "annotations", "ownerReferences"
    metadata = {key: value for key, value in cut["metadata"].items() if key in kept}
    spec = {key: value for key, value in cut["spec"].items() if key not in ("nodeName", "volumes")}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


@pytest.mark.parametrize(
    ("manifest", "together"),
    [
        pytest.param(*each.values[1:], id=each.id)
        for each in CASES
        if HERE in each.values[1].parents
    ],
)
def test_a_plan_predicts_what_the_operator_was_seen_to_make(manifest, together):
    assert_predicted(manifest, documents(HERE / "made" / manifest.name), together)


def test_a_pod_that_needs_a_rays_heads_room_evicts_its_workers_too():
    made = documents(HERE / "made/ray-volcano-autoscaling.yaml")
    for each in (it for it in made if it["kind"] == "Pod"):
        each["spec"]["nodeName"] = "n"
    full = node("n", cpu="12", resources={"nvidia.com/gpu": "4"})
    [urgent] = berth.plan(full, made, pod("urgent", cpu="4", priority=9)).pods
    assert len(urgent.evicts) == 4
