"""Berth's defaults, verdicts and controllers, held against the real ones."""

import json
import random
from collections import Counter

import pytest
from msgspec.structs import replace

from berth.formats.errors import InputError
from berth.formats.files.checks import spelling
from berth.formats.files.manifests import load
from berth.formats.kubernetes import schema
from berth.formats.workloads import apps, batch
from tests.support.control_plane import Rejected
from tests.support.manifests import (
    bare_pod,
    container,
    manifest,
    pod_of,
    pods_of,
    read_stored,
    template,
    workload,
)
from tests.support.objects import namespace, node
from tests.support.processes import wait_for

GPU = "nvidia.com/gpu"
LIMIT_RANGES = {
    "defaults": [{"type": "Container", "default": {"cpu": "2"}, "defaultRequest": {"cpu": "0.3"}}],
    "bounds": [{"type": "Container", "max": {"memory": "2Gi"}, "min": {"cpu": "100m"}}],
    "ratio": [{"type": "Container", "max": {"cpu": "2"}, "maxLimitRequestRatio": {"cpu": "4"}}],
    "whole": [{"type": "Pod", "max": {"cpu": "3"}, "min": {"cpu": "200m"}}],
}
SETTING = [
    *map(namespace, LIMIT_RANGES),
    *(
        manifest("v1", "LimitRange", "range", {"namespace": name}, spec={"limits": limits})
        for name, limits in LIMIT_RANGES.items()
    ),
    manifest("scheduling.k8s.io/v1", "PriorityClass", "usual", value=5, globalDefault=True),
    manifest("scheduling.k8s.io/v1", "PriorityClass", "high", value=900),
    manifest(
        "node.k8s.io/v1",
        "RuntimeClass",
        "sandbox",
        handler="runsc",
        overhead={"podFixed": {"cpu": "250m", "memory": "0.1Gi"}},
        scheduling={
            "nodeSelector": {"zone": "a"},
            "tolerations": [{"key": "sandbox", "operator": "Exists"}],
        },
    ),
]


class RandomPods(random.Random):
    """Mostly valid pods, with a rare fault of every sort."""

    def pick(self, *usual, rare=()):
        return self.choice(rare if rare and self.random() < 0.06 else usual)

    def some(self, chance, **makers):
        return {field: make() for field, make in makers.items() if self.random() < chance}

    def several(self, make, most=2):
        return [make() for _ in range(self.randint(1, most))]

    def resources(self, scale=1):
        requests = self.some(
            0.5,
            cpu=lambda: self.pick(0.25 * scale, f"{100 * scale}m", "1e-4", rare=["9", "0"]),
            memory=lambda: self.pick(f"{0.1 * scale}Gi", f"{scale}e8", rare=["9Gi"]),
        )
        limits = self.some(0.4, cpu=lambda: scale, memory=lambda: f"{scale}.5Gi")
        scarce = self.pick(
            *[{}] * 4 * scale,
            {GPU: 2},
            {"hugepages-2Mi": "4Mi"},
            {"ephemeral-storage": "1G"},
            rare=[{GPU: "0.5"}, {"hugepages-2Mi": "3Mi"}, {"gpu": 1}],
        )
        requests |= self.pick({}, scarce, rare=[{GPU: 1}])
        return {"requests": requests, "limits": limits | scarce}

    def port(self):
        return {"containerPort": self.pick(80, 81, 82)} | self.some(
            0.4,
            hostPort=lambda: self.pick(80, 81, 82, 83, rare=[70000]),
            protocol=lambda: "UDP",
            hostIP=lambda: "127.0.0.1",
        )

    def containers(self, prefix, **extra):
        return [
            container(f"{prefix}{index}", **self.resources())
            | self.some(0.3, ports=lambda: self.several(self.port), **extra)
            for index in range(self.randint(1, 2))
        ]

    def expression(self, *extra):
        operator, values = self.pick(
            ("In", ["1", "2"]),
            ("NotIn", ["1"]),
            ("Exists", []),
            *extra,
            rare=[("In", []), ("DoesNotExist", ["1"]), ("In", ["a b"]), ("Gt", ["1", "2"])],
        )
        key = self.pick("app", "tier", rare=["rev", "a b", "absent"])
        return {"key": key, "operator": operator, "values": values}

    def selector(self):
        return self.some(
            0.5,
            matchLabels=lambda: {self.pick("app", rare=["rev", "absent"]): "web"},
            matchExpressions=lambda: self.several(self.expression),
        )

    def node_term(self):
        name = {"key": "metadata.name", "operator": self.pick("In", rare=["Exists"])}
        return self.some(
            0.6,
            matchExpressions=lambda: self.several(lambda: self.expression(("Lt", ["3"]))),
            matchFields=lambda: [name | {"values": self.pick(["n1"], rare=[["n1", "n2"]])}],
        )

    def pod_term(self):
        return {
            "topologyKey": self.pick("zone", "rack", "host", rare=[""]),
            **self.some(0.9, labelSelector=self.selector),
            **self.some(0.4, matchLabelKeys=lambda: self.pick(["rev"], ["absent"])),
        }

    def affinity_term(self):
        return self.pod_term() | self.some(
            0.3,
            namespaces=lambda: ["b", "a"],
            namespaceSelector=self.selector,
            mismatchLabelKeys=lambda: self.pick(["app"], rare=[["rev"]]),
        )

    def rules(self, required, field, term):
        preferred = [{"weight": self.pick(1, 100, rare=[0, 101]), field: term()}]
        return self.some(0.6, **{schema.REQUIRED: required, schema.PREFERRED: lambda: preferred})

    def pod_rules(self):
        return self.rules(lambda: [self.affinity_term()], "podAffinityTerm", self.affinity_term)

    def node_rules(self):
        terms = self.pick(self.several(self.node_term), rare=[[]])
        return self.rules(lambda: {"nodeSelectorTerms": terms}, "preference", self.node_term)

    def spread(self):
        return {
            **self.pod_term(),
            "maxSkew": self.pick(1, 3, rare=[0]),
            "whenUnsatisfiable": self.pick("DoNotSchedule", "ScheduleAnyway"),
        } | self.some(
            0.2,
            minDomains=lambda: self.pick(2, rare=[0]),
            nodeAffinityPolicy=lambda: "Ignore",
            nodeTaintsPolicy=lambda: "Honor",
        )

    def toleration(self):
        return self.pick(
            {"key": "pool", "value": "x"},
            {"key": "pool", "operator": "Exists", "effect": "NoSchedule"},
            {"key": "node.kubernetes.io/not-ready", "value": "x"},
            {"operator": "Exists", "effect": self.pick("NoSchedule", "NoExecute", "")},
            rare=[
                {"value": "x"},
                {"key": "pool", "operator": "Exists", "value": "x"},
                {"key": "pool", "tolerationSeconds": 5},
            ],
        )

    def pod(self):
        affinity = {"nodeAffinity": self.node_rules, "podAffinity": self.pod_rules}
        spec = self.some(
            0.25,
            initContainers=lambda: self.containers("init", restartPolicy=lambda: "Always"),
            resources=lambda: self.resources(scale=3),
            hostNetwork=lambda: True,
            nodeSelector=lambda: self.pick({"zone": "a"}, {"disk": None}, rare=[{"zone": "b"}]),
            affinity=lambda: self.some(0.5, podAntiAffinity=self.pod_rules, **affinity),
            topologySpreadConstraints=lambda: self.several(self.spread),
            tolerations=lambda: self.several(self.toleration),
            runtimeClassName=lambda: self.pick("sandbox", rare=["absent"]),
            priorityClassName=lambda: self.pick("high", "system-node-critical", rare=["absent"]),
        )
        metadata = {
            "namespace": self.pick(*["default"] * 4, *LIMIT_RANGES),
            "labels": {"app": "web", "rev": self.pick("1", rare=["not valid"])},
        }
        return bare_pod("p", metadata, containers=self.containers("main"), **spec)


def by_server(api, pod):
    """What the scheduler would see of the pod, or the reason why it never would."""
    path = f"/api/v1/namespaces/{pod['metadata'].get('namespace', 'default')}/pods?dryRun=All"
    try:
        stored = read_stored(api.request("POST", path, pod))
    except Rejected as rejection:
        return None, str(rejection)
    return (stored.demand, stored.priority), "accepted"


def by_berth(*objects):
    try:
        pod = pod_of(*objects)
    except InputError as error:
        return None, str(error)
    return (None if pod.obstacles else (pod.demand, pod.priority)), pod.obstacles


def test_random_pods_are_defaulted_and_refused_as_the_server_does(cluster):
    for each in SETTING:
        cluster.api.create(each)
    probe = bare_pod(metadata={"namespace": "defaults"}, runtimeClassName="sandbox")
    wait_for("admission", lambda: by_server(cluster.api, probe)[0] == by_berth(*SETTING, probe)[0])
    generator, accepted = RandomPods(1), Counter()
    for _ in range(1500):
        pod = generator.pod()
        (expected, reason), (found, obstacles) = (
            by_server(cluster.api, pod),
            by_berth(*SETTING, pod),
        )
        assert found == expected, (json.dumps(pod), reason, obstacles)
        accepted[expected is not None] += 1
    assert min(accepted[True], accepted[False]) > 400
    # Admission reads a cache, which would give the next test's first pods the default class.
    cluster.api.delete("/apis/scheduling.k8s.io/v1/priorityclasses/usual")
    wait_for("admission", lambda: by_server(cluster.api, bare_pod())[0] == by_berth(bare_pod())[0])


QUANTITIES = [
    *["1", "+1", "-0", "1.", ".5", ".", "+", "Mi", "007", " 2 ", "1n", "1500u", "1.0001", "1.1Gi"],
    *[
        "1e3",
        "1E3",
        "1E",
        "1Ei",
        "8Ei",
        "1e-30",
        "1e+2",
        "1e30",
        "0.3Ki",
        "1k",
        "9" * 40,
        0.1,
        1e-7,
    ],
    *["", "1K", "1ki", "1GB", "1,5", "1 Gi", "1e", "1e1.5", "1Mi2", "0x10", "1_000", "-1", None],
]


def test_quantities_are_read_as_the_server_does(cluster):
    for quantity in QUANTITIES:
        pod = bare_pod(containers=[container(requests={"cpu": quantity, "memory": quantity})])
        assert by_berth(pod)[0] == by_server(cluster.api, pod)[0], quantity


OPENAPI_NAMES = {
    schema.Metadata: "ObjectMeta",
    schema.Port: "ContainerPort",
    schema.PodTemplate: "PodTemplateSpec",
    schema.Requirements: "ResourceRequirements",
    schema.Expression: "NodeSelectorRequirement",
    schema.LabelExpression: "LabelSelectorRequirement",
    schema.WeightedNodeTerm: "PreferredSchedulingTerm",
    schema.WeightedPodTerm: "WeightedPodAffinityTerm",
    schema.SpreadConstraint: "TopologySpreadConstraint",
    apps.ReplicaSetSpec: "DeploymentSpec",
    batch.JobTemplate: "JobTemplateSpec",
}


def test_no_field_of_the_servers_is_taken_for_a_slip(cluster):
    definitions = cluster.api.get("/openapi/v2")["definitions"]
    fields = {name.split(".")[-1]: each.get("properties") for name, each in definitions.items()}
    types = [each for module in (schema, apps, batch) for each in vars(module).values()]
    checked = [
        (type_, field)
        for type_ in types
        if isinstance(type_, type) and issubclass(type_, schema.Fields)
        for field in fields.get(OPENAPI_NAMES.get(type_, type_.__name__)) or ()
        if field not in type_.__struct_encode_fields__
    ]
    assert len(checked) > 150
    assert [each for each in checked if spelling.hint(*each)] == []


NODES = [
    node("plain", labels={"gpu": "yes"}),
    node("cordoned", labels={"gpu": "yes"}, unschedulable=True),
    node("tainted", labels={"gpu": "yes"}, taints=[{"key": "pool", "effect": "NoSchedule"}]),
    node("other"),
]


def workloads(cpu="0.5"):
    def row(api_version, kind, name, pod=None, **spec):
        spec["template"] = template({"app": name}, cpu=cpu, **(pod or {}))
        if api_version == "apps/v1":
            spec["selector"] = {"matchLabels": {"app": name}}
        return workload(api_version, kind, name, {"namespace": "default"}, **spec)

    once = {"restartPolicy": "Never"}
    return [
        row("v1", "ReplicationController", "old", replicas=2),
        row("apps/v1", "Deployment", "web", replicas=3),
        row("apps/v1", "StatefulSet", "db", replicas=2, podManagementPolicy="Parallel"),
        row("apps/v1", "DaemonSet", "agent", {"nodeSelector": {"gpu": "yes"}, "hostNetwork": True}),
        row("batch/v1", "Job", "plain", once, parallelism=3, completions=2),
        row(
            "batch/v1", "Job", "ranks", once, parallelism=2, completions=9, completionMode="Indexed"
        ),
    ]


MADE_UP = ("pod-template-hash", "controller-revision-hash", "controller-uid")


def likeness(pod):
    labels = [(k, "" if k.endswith(MADE_UP) else v) for k, v in pod.demand.labels.items()]
    return pod.owner, tuple(labels), replace(pod.demand, labels=None)


@pytest.mark.parametrize("held", ["pods", "pods replicasets", "everything"])
def test_workloads_make_the_controllers_pods_and_never_twice(controllers_dump, held):
    dump = [each for kind, each in controllers_dump.items() if held == "everything" or kind in held]
    real, predicted = pods_of(*dump, *NODES), pods_of(*workloads(), *NODES)
    assert Counter(map(likeness, predicted)) == Counter(map(likeness, real))
    assert pods_of(*dump, *NODES, *workloads()) == real
    assert pods_of(*workloads(), *dump, *NODES) == real

    changed = load([*dump, *NODES, *workloads(cpu="2")])
    pods = changed.pods(changed.nodes)
    assert [pod.demand.resources["cpu"] for pod in pods] == [2000] * len(real)
    assert changed.replaced == real


@pytest.fixture(scope="module")
def controllers_dump(control_plane):
    api = control_plane.api
    api.create_all([*NODES, *workloads()])
    controllers = "replicationcontroller,replicaset,deployment,statefulset,daemonset,job"
    with control_plane.component("kube-controller-manager", f"--controllers={controllers}"):
        wait_for("the controllers", lambda: len(api.items("/api/v1/pods")) == 13)
    roots = {"pods": "/api/v1", "replicationcontrollers": "/api/v1", "jobs": "/apis/batch/v1"}
    kinds = (*roots, "replicasets", "deployments", "statefulsets", "daemonsets")
    dump = {kind: api.get(f"{roots.get(kind, '/apis/apps/v1')}/{kind}") for kind in kinds}
    control_plane.reset()
    return dump
