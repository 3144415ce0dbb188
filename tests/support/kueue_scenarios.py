"""Random setups and workloads for Kueue, by seed. Those of one configuration can run together.

A scenario has two steps. In the first, a wave of workloads meets empty queues. Before the second,
some of those end, some queues change, and another wave comes.
"""

import copy
import random
from dataclasses import dataclass, field

VERSION, K = "kueue.x-k8s.io/v1beta2", "kueue.x-k8s.io/"
GPU, MIG, SCRATCH = "nvidia.com/gpu", "nvidia.com/mig-1g.5gb", "scratch.example.com/disk"
FINAL, INITIAL = "LessThanOrEqualToFinalShare", "LessThanInitialShare"
CONTESTED = 6000
PRIORITIES = {"low": -10, "mid": 10, "high": 100}

_FRAMEWORKS = ["batch/job", "pod", "jobset.x-k8s.io/jobset", "kubeflow.org/pytorchjob"]
_RESOURCES = {
    "excludeResourcePrefixes": ["scratch.example.com/"],
    "transformations": [{"input": MIG, "strategy": "Replace", "outputs": {GPU: 1, "cpu": "500m"}}],
    "deviceClassMappings": [{"name": GPU, "deviceClassNames": ["gpu.example.com"]}],
}
CONFIGURATIONS = [
    {"integrations": {"frameworks": _FRAMEWORKS}, **each}
    for each in (
        {},
        {"fairSharing": {"preemptionStrategies": [FINAL, INITIAL]}},
        {"resources": _RESOURCES},
        {"fairSharing": {"preemptionStrategies": [FINAL]}, "resources": _RESOURCES},
        {"resources": {"quotaCheckStrategy": "IgnoreUndeclared"}},
        {"fairSharing": {"preemptionStrategies": [INITIAL]}},
    )
]
"""A seed has the one at its remainder."""


def thing(kind, name, version=VERSION, namespace=None, labels=None, annotations=None, **fields):
    metadata = {"name": name, "namespace": namespace, "labels": labels, "annotations": annotations}
    metadata = {key: value for key, value in metadata.items() if value}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **fields}


def _taint(key):
    return {"key": key, "value": "true", "effect": "NoSchedule"}


_FLAVORS = {
    "plain": {},
    "owned": {"nodeLabels": {"pool": "owned"}},
    "spot": {"nodeLabels": {"pool": "spot"}, "nodeTaints": [_taint("spot")]},
    "a100": {"nodeLabels": {"model": "a100"}},
    "h100": {
        "nodeLabels": {"model": "h100"},
        "nodeTaints": [_taint("new")],
        "tolerations": [{**_taint("new"), "operator": "Equal"}],
    },
    "l4": {"nodeLabels": {"model": "l4"}},
}
SHARED = [
    *(thing("ResourceFlavor", name, spec=spec) for name, spec in _FLAVORS.items()),
    *(thing("WorkloadPriorityClass", name, value=value) for name, value in PRIORITIES.items()),
    thing("PriorityClass", "pods-first", "scheduling.k8s.io/v1", value=50),
    thing("AdmissionCheck", "budget", spec={"controllerName": "example.com/budget"}),
    thing("DeviceClass", "gpu.example.com", "resource.k8s.io/v1", spec={}),
]
"""What all scenarios use."""


@dataclass
class Submitted:
    """One of Kueue's workloads, and the objects that a user would write for it."""

    name: str
    namespace: str
    kind: str
    queue: str
    priority_class: str | None
    pod_sets: list
    objects: list = field(default_factory=list)


class Scenario:
    """From seed `CONTESTED` on, small workloads contest the GPUs of queues that all reclaim."""

    def __init__(self, seed):
        self.seed, self.name = seed, f"s{seed}"
        self.configuration = CONFIGURATIONS[seed % len(CONFIGURATIONS)]
        self._is_contested = contested = seed >= CONTESTED
        self._random = rng = random.Random(seed)
        self.namespaces = [self.name, f"{self.name}-guests"]
        self._groups = self._resource_groups()
        cohorts = self._cohorts()
        parents = [each["metadata"]["name"] for each in cohorts] + [f"{self.name}-root"] * 2
        queues = [
            self._cluster_queue(n, parents)
            for n in range(rng.choice((3, 4, 5) if contested else (1, 2, 3, 3, 4, 4)))
        ]
        self._queues = [each["metadata"]["name"] for each in queues]
        declared = [each for each in cohorts if each["spec"]]
        self.setups = [[*self._local_objects(), *declared, *queues]]
        """For each step."""
        self.setups.append(self._changed(copy.deepcopy(self.setups[0])))
        crowded = rng.sample(
            self._queues,
            rng.randint(2, len(queues) - 1) if contested else rng.randint(1, len(queues)),
        )
        others = [each for each in self._queues if each not in crowded]
        first = [
            self._submitted(n, crowded, 0) for n in range(8 if contested else rng.randint(5, 8))
        ]
        second = [
            self._submitted(8 + n, self._queues + others * 2, 1)
            for n in range(rng.randint(1 + contested, 4))
        ]
        self.waves = [first, second]
        self.ending = {each.name for each in first if each.kind != "Pod" and self._chance(0.06)}
        self.deactivated = {
            each.name for each in first if each.kind != "Pod" and self._chance(0.02)
        }
        self.shrinking = {
            each.name for each in first if each.kind == "Workload" and self._chance(0.3)
        }
        """One pod of their last pod set becomes reclaimable."""

    def _chance(self, probability):
        return self._random.random() < probability

    def _resource_groups(self):
        rng, general = self._random, ["cpu", "memory", "pods"][: self._random.choice((1, 2, 2, 3))]
        pools, models = ["plain", "owned", "spot"], ["a100", "h100", "l4"]
        if self._is_contested:
            return [(["cpu", GPU], ["a100", "h100"][: rng.choice((1, 1, 2))])]
        return rng.choice(
            (
                [([*general, GPU], rng.sample(models, rng.choice((1, 2, 3))))],
                [([*general, GPU], rng.sample(models, rng.choice((1, 2))))],
                [(general, rng.sample(pools, rng.choice((1, 2)))), ([GPU], rng.sample(models, 2))],
            )
        )

    def _quotas(self, has_parent, is_cohort=False):
        rng, groups = self._random, []
        for resources, flavors in self._groups:
            kept = [each for each in flavors if self._chance(0.9)] or flavors
            kept = rng.sample(kept, len(kept)) if self._chance(0.3) else kept
            quotas = [
                {
                    "name": it,
                    "resources": [self._quota(r, has_parent, is_cohort) for r in resources],
                }
                for it in kept
            ]
            groups.append({"coveredResources": resources, "flavors": quotas})
        return groups

    def _quota(self, resource, has_parent, is_cohort):
        rng, unit = self._random, "Gi" if resource == "memory" else ""
        sizes = {GPU: (0, 2, 2, 4, 4, 6), "cpu": (4, 8, 12, 16, 40)}.get(resource, (8, 16, 64))
        if self._is_contested:
            sizes = (0, 1, 2, 3, 4, 5) if resource == GPU else (6, 20, 20)
        nominal = rng.choice(sizes) // (2 if is_cohort else 1)
        quota = {"name": resource, "nominalQuota": f"{nominal}{unit}"}
        if has_parent and self._chance(0.2):
            quota["borrowingLimit"] = f"{rng.randint(0, 6)}{unit}"
        if has_parent and self._chance(0.2):
            quota["lendingLimit"] = f"{rng.randint(0, nominal)}{unit}"
        return quota

    def _weighted(self, spec):
        if self._chance(0.4):
            spec["fairSharing"] = {"weight": self._random.choice(("0", "500m", "2", "3"))}
        return spec

    def _cohorts(self):
        rng, names = self._random, [f"{self.name}-root"]
        specs = [{"resourceGroups": self._quotas(False, True)} if self._chance(0.2) else {}]
        for number in range(rng.choice((0, 0, 1, 2, 3))):
            spec = self._weighted({"parentName": rng.choice(names)})
            if self._chance(0.4):
                spec["resourceGroups"] = self._quotas(True, True)
            names.append(f"{self.name}-c{number}")
            specs.append(spec)
        if len(names) > 1 and self._chance(0.03):
            specs[1]["parentName"] = names[1]
        return [thing("Cohort", name, spec=spec) for name, spec in zip(names, specs, strict=True)]

    def _cluster_queue(self, number, parents):
        rng, parent = self._random, self._chance(0.93) and self._random.choice(parents)
        reclaims = rng.choice(("Never", "LowerPriority", "Any", "Any")[self._is_contested :])
        within = rng.choice(
            ("Never", "LowerPriority", "LowerPriority", "LowerOrNewerEqualPriority")
        )
        spec = {
            "namespaceSelector": {} if self._chance(0.8) else {"matchLabels": {"tier": "members"}},
            "queueingStrategy": "StrictFIFO" if self._chance(0.2) else "BestEffortFIFO",
            "resourceGroups": self._quotas(bool(parent)),
            "preemption": {"reclaimWithinCohort": reclaims, "withinClusterQueue": within},
            **({"cohortName": parent} if parent else {}),
        }
        if reclaims != "Never" and self._chance(0.35):
            most = {"maxPriorityThreshold": rng.choice((0, 10))} if self._chance(0.5) else {}
            spec["preemption"]["borrowWithinCohort"] = {"policy": "LowerPriority", **most}
        if self._chance(0.5):
            borrow, preempt = rng.choices(("MayStopSearch", "TryNextFlavor"), k=2)
            spec["flavorFungibility"] = {"whenCanBorrow": borrow, "whenCanPreempt": preempt}
            if borrow == preempt == "TryNextFlavor" and self._chance(0.6):
                spec["flavorFungibility"]["preference"] = "PreemptionOverBorrowing"
        if self._chance(0.06):
            some = {"onFlavors": [spec["resourceGroups"][-1]["flavors"][0]["name"]]}
            rule = {"name": "budget", **(some if self._chance(0.5) else {})}
            spec["admissionChecksStrategy"] = {"admissionChecks": [rule]}
        if self._chance(0.02):
            spec["resourceGroups"][0]["flavors"][0]["name"] = "absent"
        if self._chance(0.02):
            del spec["namespaceSelector"]
        return thing("ClusterQueue", f"{self.name}-q{number}", spec=self._weighted(spec))

    def _local_objects(self):
        members, guests = self.namespaces
        yield thing("Namespace", members, "v1", labels={"tier": "members"})
        yield thing("Namespace", guests, "v1")
        if self._chance(0.15):
            limits = [{"type": "Container", "defaultRequest": {"cpu": "1500m"}}]
            yield thing("LimitRange", "defaults", "v1", members, spec={"limits": limits})
        request = {"name": "gpu", "exactly": {"deviceClassName": "gpu.example.com", "count": 2}}
        for namespace in self.namespaces:
            if "deviceClassMappings" in self.configuration.get("resources", ()):
                spec = {"spec": {"devices": {"requests": [request]}}}
                yield thing(
                    "ResourceClaimTemplate", "two", "resource.k8s.io/v1", namespace, spec=spec
                )
            for queue in self._queues:
                yield thing("LocalQueue", queue, namespace=namespace, spec={"clusterQueue": queue})

    def _changed(self, setup):
        rng = self._random
        for each in setup:
            if each["kind"] == "ClusterQueue" and self._chance(0.15):
                each["spec"]["resourceGroups"] = self._quotas("cohortName" in each["spec"])
            if self._chance({"ClusterQueue": 0.06, "LocalQueue": 0.02}.get(each["kind"], 0)):
                each["spec"]["stopPolicy"] = rng.choice(("Hold", "HoldAndDrain"))
        return setup

    def _template(self, pod_class):
        rng, covered = self._random, self._groups[0][0]
        requests, limits, spec = {}, {}, {"restartPolicy": "Never"}
        if self._is_contested:
            resources = {"limits": {"cpu": rng.choice("23"), GPU: rng.choice("1112")}}
            return {
                "spec": {
                    **spec,
                    "containers": [{"name": "c", "image": "x", "resources": resources}],
                }
            }
        if self._chance(0.9):
            (requests if self._chance(0.8) else limits)["cpu"] = rng.choice(("500m", "1", "2", "3"))
        if "memory" in covered or self._chance(0.04):
            requests["memory"] = rng.choice(("512Mi", "1Gi", "3Gi"))
        rules = self.configuration.get("resources", {})
        if "deviceClassMappings" in rules and self._chance(0.1):
            spec["resourceClaims"] = [{"name": "gpus", "resourceClaimTemplateName": "two"}]
        elif "transformations" in rules and self._chance(0.2):
            limits[MIG] = rng.choice(("1", "2"))
        elif self._chance(0.85):
            limits[GPU] = rng.choice(("0", "1", "1", "1", "1", "2", "2", "3"))
        if self._chance(0.15 if rules else 0.02):
            limits[SCRATCH] = "1"
        if self._chance(0.6):
            spec["tolerations"] = [{"key": "spot", "operator": "Exists"}]
        if self._chance(0.08):
            spec["nodeSelector"] = {"model": rng.choice(("a100", "l4"))}
        elif self._chance(0.1):
            key, value = rng.choice((("model", "a100"), ("model", "l4"), ("pool", "spot")))
            terms = [{"matchExpressions": [{"key": key, "operator": "NotIn", "values": [value]}]}]
            required = {
                "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}
            }
            spec["affinity"] = {"nodeAffinity": required}
        if pod_class:
            spec["priorityClassName"] = pod_class
        resources = {"requests": requests, "limits": limits}
        return {
            "spec": {**spec, "containers": [{"name": "c", "image": "x", "resources": resources}]}
        }

    def _submitted(self, number, queues, wave):
        rng = self._random
        kind = rng.choices(("Job", "Workload", "JobSet", "PyTorchJob", "Pod"), (10, 3, 1, 1, 1))[0]
        names = {"JobSet": ["driver", "workers"], "PyTorchJob": ["master", "worker"]}.get(kind)
        names = names or ["main", "more"][: 1 + (kind == "Workload" and self._chance(0.7))]
        classes = (None, None, "low", "mid", "high", *("mid", "high") * wave)
        priority_class = rng.choice(classes)
        pod_class = "pods-first" if kind != "Workload" and self._chance(0.1) else None
        pod_sets = []
        for name in names:
            count = (
                1
                if name in ("driver", "master")
                else rng.choice((1, 1, 1, 2) if self._is_contested else (1, 1, 2, 2, 3, 4))
            )
            pod_sets.append({"name": name, "count": count, "template": self._template(pod_class)})
            if kind in ("Job", "Workload") and count > 1 and self._chance(0.25):
                pod_sets[-1]["minCount"] = rng.randint(1, count - 1)
        namespace, queue = self.namespaces[self._chance(0.1)], rng.choice(queues)
        each = Submitted(f"w{number:02}", namespace, kind, queue, priority_class, pod_sets)
        each.objects = list(_objects(each))
        return each


def _objects(each):
    labels = {K + "queue-name": each.queue}
    if each.priority_class:
        labels[K + "priority-class"] = each.priority_class
    first = each.pod_sets[0]

    def made(version, spec, name=each.name, labels=labels, annotations=None):
        return thing(each.kind, name, version, each.namespace, labels, annotations, spec=spec)

    def job(pod_set, count):
        return {"parallelism": count, "completions": count, "template": pod_set["template"]}

    if each.kind == "Job":
        least = {K + "job-min-parallelism": str(first["minCount"])} if "minCount" in first else None
        yield made("batch/v1", {"suspend": True, **job(first, first["count"])}, annotations=least)
    elif each.kind == "JobSet":
        jobs = [
            {"name": it["name"], "replicas": it["count"], "template": {"spec": job(it, 1)}}
            for it in each.pod_sets
        ]
        yield made("jobset.x-k8s.io/v1alpha2", {"suspend": True, "replicatedJobs": jobs})
    elif each.kind == "PyTorchJob":
        replicas = {
            it["name"].title(): {"replicas": it["count"], "template": it["template"]}
            for it in reversed(each.pod_sets)
        }
        yield made(
            "kubeflow.org/v1", {"runPolicy": {"suspend": True}, "pytorchReplicaSpecs": replicas}
        )
    elif each.kind == "Workload":
        priority = PRIORITIES.get(each.priority_class, 0)
        spec = {"queueName": each.queue, "priority": priority, "podSets": each.pod_sets}
        yield made(VERSION, spec, labels=None)
    else:
        gated = {**first["template"]["spec"], "schedulingGates": [{"name": K + "admission"}]}
        marks, size = {**labels, K + "managed": "true"}, None
        if first["count"] > 1:
            marks[K + "pod-group-name"] = each.name
            size = {K + "pod-group-total-count": str(first["count"]), K + "role-hash": "main"}
        for index in range(first["count"]):
            yield made("v1", gated, f"{each.name}-{index}", marks, size)
