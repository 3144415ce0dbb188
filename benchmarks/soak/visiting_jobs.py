"""Jobs under rules that the judge does not know: it checks only their room, queues and usage.

Each is deleted before it could be blamed for waiting. The queue file is also reloaded.
"""

import itertools
import json

from benchmarks.soak.nodes import RACK, unless_gone
from tests.support import objects
from tests.support.control_plane import path_of
from tests.support.installed import annotated, queued, replica_set
from tests.support.manifests import manifest, workload
from tests.support.topologies import VOLCANO_VERSION, hyper_node

VOLCANO, KAI = "scheduling.volcano.sh/v1beta1", "scheduling.run.ai/v2"
ELASTIC, KAI_GROUPS = "scheduling.x-k8s.io/v1alpha1", "scheduling.run.ai/v2alpha2"
HOST, SPARE, SERVICE = "kubernetes.io/hostname", "root.spare", "root.service"
BETWEEN_JOBS, BETWEEN_RELOADS, LIFE, LONGEST_WAIT = 2, 60, 8, 35
MOVABLE_AFTER = 630
"""Seconds. A pod must have run for ten minutes."""
NAMES = ("volcano", "subgroups", "kai", "elastic", "urgent", "apart", "spread")
"""Some pod whose name begins with each must be bound."""
_STATUS = {"subresources": {"status": {}}}
_HERE = {"namespace": "default"}


def _rack(number):
    return hyper_node(f"rack-{number}", 1, ("Node", {"regexMatch": {"pattern": f"-{number}$"}}))


class VisitingJobs:
    def __init__(self, api, later, random, queue_file):
        self._api, self._later, self._random, self._queue_file = api, later, random, queue_file
        self._numbers, self._arriving, self._things = itertools.count(), True, {}
        for version, kind, scope in (
            (VOLCANO, "Queue", "Cluster"),
            (VOLCANO, "PodGroup", "Namespaced"),
            (VOLCANO_VERSION, "HyperNode", "Cluster"),
            (KAI, "Queue", "Cluster"),
            (KAI_GROUPS, "PodGroup", "Namespaced"),
            (ELASTIC, "ElasticQuota", "Namespaced"),
        ):
            api.create(objects.custom_kind(*version.split("/"), kind, scope, **_STATUS))
        any_amount = {"quota": -1, "limit": -1}
        limits = {"cpu": {"quota": 2000, "limit": 3000}, "memory": any_amount, "gpu": any_amount}
        most = {"cpu": 3, "memory": "1Gi"}
        for each in (
            *(_rack(number) for number in range(3)),
            objects.namespace("elastic"),
            objects.priority_class("urgent", 1000),
            workload(VOLCANO, "Queue", "volcano", capability={"cpu": 4}),
            workload(KAI, "Queue", "kai", resources=limits),
            workload(ELASTIC, "ElasticQuota", "it", {"namespace": "elastic"}, min=most, max=most),
        ):
            api.create(each)
        later(0, self._arrive)
        later(BETWEEN_RELOADS, self._reload)

    def finish(self):
        self._arriving = False
        for path in list(self._things):
            self._delete(path)

    def _arrive(self):
        if self._arriving:
            self._later(BETWEEN_JOBS, self._arrive)
            kinds = self._volcano, self._kai, self._elastic, self._urgent, self._apart, self._spread
            kinds += self._subgroups, self._fractions, self._batch, self._in_the_way
            kind = self._random.choice(kinds)
            kind(f"{kind.__name__.strip('_').replace('_', '-')}-{next(self._numbers)}")

    def _reload(self):
        self._later(BETWEEN_RELOADS, self._reload)
        file = json.loads(self._queue_file["data"]["queues.yaml"])
        file["partitions"][0]["queues"][0]["queues"].append({"name": f"q{next(self._numbers)}"})
        self._api.patch(path_of(self._queue_file), {"data": {"queues.yaml": json.dumps(file)}})

    def _create(self, *things, life=LIFE):
        for each in things if self._arriving else ():
            self._things[path := path_of(each)] = self._api.create(each)
            self._later(life, self._delete, path)

    def _delete(self, path):
        if self._things.pop(path, None):
            with unless_gone():
                self._api.delete(path, grace=30)

    def _volcano(self, name):
        """A gang that must stay in one rack."""
        marks = {
            "scheduling.k8s.io/group-name": name,
            "kueue.x-k8s.io/podset-required-topology": RACK,
        }
        by = {"schedulerName": "volcano"}
        members = (annotated(objects.pod(f"{name}-{n}", cpu="1", **by), marks) for n in range(3))
        group = workload(VOLCANO, "PodGroup", name, _HERE, minMember=3, queue="volcano")
        self._create(group, *members)

    def _subgroups(self, name):
        """A head and spare workers in one HyperNode, as an autoscaling Ray cluster has them."""
        policies = [
            {"name": part, "labelSelector": {"matchLabels": {"part": part}}}
            | {"matchLabelKeys": ["index"], "subGroupSize": 1, "minSubGroups": 1}
            for part in ("head", "worker")
        ]
        spec = {"subGroupPolicy": policies, "networkTopology": {"highestTierAllowed": 1}}
        group = workload(VOLCANO, "PodGroup", name, _HERE, minMember=2, queue="volcano", **spec)
        by, marks = {"schedulerName": "volcano"}, {"scheduling.k8s.io/group-name": name}
        members = (
            objects.pod(f"{name}-{n}", cpu="1", labels={"part": part, "index": str(n)}, **by)
            for n, part in enumerate(("worker", "worker", "worker", "head"))
        )
        self._create(group, *(annotated(each, marks) for each in members))

    def _kai(self, name, cpu="2", marks=()):
        """With the PodGroup that KAI's pod-grouper would give it."""
        pod = objects.pod(name, cpu=cpu, schedulerName="kai-scheduler")
        group = workload(KAI_GROUPS, "PodGroup", name, _HERE, minMember=1, queue="kai")
        self._create(group, annotated(pod, {"pod-group-name": name, **dict(marks)}))

    def _fractions(self, name):
        for number, portion in enumerate(self._random.choices(("0.25", "0.5", "0.7"), k=3)):
            self._kai(f"{name}-{number}", "100m", {"gpu-fraction": portion})

    def _batch(self, name):
        """A Job, whose deadline is its pods' time limit."""
        pod = queued(name, SPARE, restartPolicy="Never")
        template = {"metadata": {"labels": pod["metadata"]["labels"]}, "spec": pod["spec"]}
        spec = {"parallelism": 2, "activeDeadlineSeconds": 2 * LIFE, "template": template}
        self._create(workload("batch/v1", "Job", name, _HERE, **spec))

    def _elastic(self, name):
        self._create(objects.pod(name, namespace="elastic", cpu="2"))

    def _urgent(self, name):
        self._create(queued(name, SERVICE, cpu="6", priorityClassName="urgent"))

    def _apart(self, name):
        """Under a disruption budget that allows nothing."""
        own = {"matchLabels": {"applicationId": name}}
        term = {"labelSelector": own, "topologyKey": HOST}
        apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
        spec = {"selector": own, "maxUnavailable": 0}
        budget = manifest("policy/v1", "PodDisruptionBudget", name, _HERE, spec=spec)
        self._create(budget, *(queued(f"{name}-{n}", SPARE, name, affinity=apart) for n in "ab"))

    def _spread(self, name):
        rule = {"maxSkew": 1, "topologyKey": RACK, "whenUnsatisfiable": "DoNotSchedule"}
        rules = [rule | {"labelSelector": {"matchLabels": {"applicationId": name}}}]
        self._create(
            *(queued(f"{name}-{n}", SPARE, name, topologySpreadConstraints=rules) for n in "ab")
        )

    def _in_the_way(self, name):
        """A movable pod, and then one that needs its port on its node. Few live that long."""
        port = 1024 + next(self._numbers) % 60_000

        def with_port(pod):
            pod["spec"]["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": port}]
            return pod

        def block():
            for each in self._api.items(f"/api/v1/pods?labelSelector=set={name}"):
                if node := each["spec"].get("nodeName"):
                    pod = queued(f"{name}-blocked", SPARE, cpu="100m", nodeSelector={HOST: node})
                    self._create(with_port(pod), life=LONGEST_WAIT)
                    return

        movable = with_port(queued(name, SERVICE, cpu="100m", priorityClassName="urgent"))
        annotated(movable, {"berth/movable": "true"})
        self._create(replica_set(name, movable, 1), life=MOVABLE_AFTER + LONGEST_WAIT)
        self._later(MOVABLE_AFTER, block)
