"""Random networks, each with one job that requires a topology, and with real Kueue's answers.

    python -m tests.queues.kueue.topology_cases BINARY CRDS

records them in one run. A label of its own keeps each case's flavor to its own nodes.
"""

import argparse
import hashlib
import json
import random
import tempfile
import time
from pathlib import Path

from tests.queues.kueue import recorded
from tests.queues.kueue.record import admission_of, definition
from tests.support import kueue as real
from tests.support.control_plane import ControlPlane
from tests.support.kueue_objects import GPU, VERSION, K, cluster_queue, local_queue, queued
from tests.support.manifests import manifest
from tests.support.objects import node, pod
from tests.support.processes import wait_for
from tests.support.topologies import (
    BLOCK,
    HOST,
    RACK,
    annotated_template,
    job_spec,
    kueue,
    topology,
)

ANSWERS = Path(__file__).with_name("topology_answers.json.xz")
ZONE = "example.com/zone"
HERE = {"namespace": "default"}
_TREES = [(BLOCK, RACK, HOST)] * 3 + [(ZONE, BLOCK, RACK, HOST), (RACK, HOST), (BLOCK, RACK)]
_FRAMEWORKS = ["batch/job", "jobset.x-k8s.io/jobset", "kubeflow.org/pytorchjob"]
_KINDS = ["level", "level", "slices", "slices", "layers", "group", "jobset"]


class Case:
    def __init__(self, seed):
        self.name, self._random = f"c{seed}", random.Random(seed)
        self.levels = self._random.choice(_TREES)
        # Without the hostname, Kueue sees only a rack's sum, which tells only for pods of one GPU.
        self.gpus = self._random.choice([1, 2, 2, 4]) if HOST in self.levels else 1
        self.nodes, self.running = [], []
        for block in range(self._random.randint(1, 3)):
            for rack in range(self._random.randint(1, 3)):
                for _ in range(self._random.randint(1, 3)):
                    self._add_node({ZONE: f"z{block // 2}", BLOCK: f"b{block}", RACK: f"r{rack}"})
        self.kind = self._random.choice(_KINDS)
        self.job = getattr(self, f"_{self.kind}")()
        self.job["metadata"] |= HERE | queued(self.name)

    @property
    def cluster(self):
        name = self.name
        spec = {"nodeLabels": {"case": name}, "topologyName": name}
        local = local_queue(name)
        local["metadata"] |= HERE
        return [
            *self.nodes,
            *self.running,
            topology(*self.levels, name=name),
            manifest(VERSION, "ResourceFlavor", name, spec=spec),
            cluster_queue(name, {name: 1000}),
            local,
        ]

    @property
    def digest(self):
        text = json.dumps([self.cluster, self.job], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:8]

    def _add_node(self, labels):
        name, chance = f"{self.name}-n{len(self.nodes)}", self._random.random
        if chance() < 0.1:
            del labels[self._random.choice([BLOCK, RACK])]
        spec, gpus = {}, self._random.choice([4, 4, 8])
        if chance() < 0.05:
            spec = {"unschedulable": True}
        elif chance() < 0.05 and HOST in self.levels:
            spec = {"taints": [{"key": "broken", "effect": "NoSchedule"}]}
        labels |= {HOST: name, "case": self.name}
        self.nodes.append(node(name, resources={GPU: str(gpus)}, labels=labels, **spec))
        if chance() < 0.4:
            used = {GPU: str(self._random.randint(1, gpus))}
            self.running.append(pod(f"{name}-busy", resources=used, nodeName=name))

    def _about(self, level):
        """A number of pods near to what the level's roomiest domain is likely to hold."""
        nodes = {ZONE: 7, BLOCK: 4.5, RACK: 2.5, HOST: 1.5}[level]
        return max(1, round(nodes * 4.5 / self.gpus * self._random.uniform(0.5, 1.4)))

    def _spec(self, pods, asked):
        return job_spec(pods, asked, gpus=self.gpus, restartPolicy="Never")

    def _job(self, pods, asked):
        return manifest("batch/v1", "Job", self.name, spec=self._spec(pods, asked) | _SUSPENDED)

    def _level(self):
        level = self._random.choice(self.levels)
        return self._job(self._about(level), kueue(required=level))

    def _sliced(self):
        """The number of slices, their size, and the annotations."""
        wide, narrow = sorted(self._random.sample(self.levels, 2), key=self.levels.index)
        size = max(1, self._about(narrow) * 2 // 3)
        whole = {"required": wide} if self._random.random() < 0.7 else {}
        count = max(1, self._about(wide if whole else ZONE) // size)
        return count, size, kueue(slices=(narrow, size), **whole)

    def _slices(self):
        count, size, asked = self._sliced()
        return self._job(count * size, asked)

    def _jobset(self):
        count, size, asked = self._sliced()
        jobs = [{"name": "w", "replicas": count, "template": {"spec": self._spec(size, asked)}}]
        spec = {"replicatedJobs": jobs, **_SUSPENDED}
        return manifest("jobset.x-k8s.io/v1alpha2", "JobSet", self.name, spec=spec)

    def _layers(self):
        wide, narrow = self.levels[-2:]
        inner = max(1, self._about(narrow) // 2)
        outer = inner * self._random.randint(2, 3)
        layers = [{"topology": wide, "size": outer}, {"topology": narrow, "size": inner}]
        asked = {K + "podset-slice-required-topology-constraints": json.dumps(layers)}
        if len(self.levels) > 2 and self._random.random() < 0.5:
            asked |= kueue(required=self.levels[0])
        return self._job(outer * self._random.randint(1, 3), asked)

    def _group(self):
        level = self._random.choice(self.levels)
        asked = kueue(required=level, group="all")
        leading = self._random.choice([1, 2, 4]) if HOST in self.levels else 1
        specs = {
            name: {"replicas": count, "template": annotated_template(asked, gpus=gpus)}
            for name, count, gpus in (
                ("Master", 1, leading),
                ("Worker", max(1, self._about(level) - 1), self.gpus),
            )
        }
        spec = {"pytorchReplicaSpecs": specs, "runPolicy": _SUSPENDED}
        return manifest("kubeflow.org/v1", "PyTorchJob", self.name, spec=spec)


_SUSPENDED = {"suspend": True}


class Differing(Case):
    """One rack of two nodes with 3 GPUs each, where Berth knowingly answers otherwise."""

    def __init__(self, name, levels, gpus, pods, asked):
        self.name, self.levels, self.gpus, self.running = name, levels, gpus, []
        self.nodes = [
            node(host, resources={GPU: "3"}, labels={RACK: "r", HOST: host, "case": name})
            for host in (f"{name}-a", f"{name}-b")
        ]
        self.job = self._job(pods, asked)
        self.job["metadata"] |= HERE | queued(name)


BY_SUM = Differing("sum", (RACK,), 2, 3, kueue(required=RACK))
WITH_REMAINDER = Differing("remainder", (RACK, HOST), 3, 3, kueue(slices=(RACK, 2)))


def _answer(workload):
    """None until Kueue has judged it."""
    if admission := admission_of(workload):
        return {"admission": admission}
    conditions = workload.get("status", {}).get("conditions", ())
    message = next((it["message"] for it in conditions if it["type"] == "QuotaReserved"), "")
    return {"refusal": message} if "couldn't assign flavors" in message else None


def record(binary, crds, cases, folder):
    with ControlPlane(folder) as plane:
        api = plane.api
        api.create(definition("jobset.x-k8s.io", "v1alpha2", "JobSet"))
        api.create(definition("kubeflow.org", "v1", "PyTorchJob"))
        real.install(plane, crds)
        api.create_all(each for case in cases for each in case.cluster)

        def answers():
            workloads = api.items(f"{real.API}/workloads")
            found = {it["metadata"]["ownerReferences"][0]["name"]: _answer(it) for it in workloads}
            time.sleep(2)
            return found if sum(map(bool, found.values())) == len(cases) else None

        def are_active():
            time.sleep(2)
            statuses = (it.get("status", {}) for it in api.items(f"{real.API}/clusterqueues"))
            return all(it.get("conditions", [{}])[0].get("status") == "True" for it in statuses)

        with real.running(plane, binary, crds, integrations={"frameworks": _FRAMEWORKS}):
            wait_for("the ClusterQueues", are_active, 120)
            time.sleep(5)  # Nothing shows when it has counted the nodes and the running pods.
            api.create_all(case.job for case in cases)
            found = wait_for("Kueue's verdicts", answers, 120)
    return {case.name: found[case.name] | {"digest": case.digest} for case in cases}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("crds", type=Path)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--cases", type=int, default=300)
    given = parser.parse_args()
    cases = [Case(given.first + number) for number in range(given.cases)]
    cases += BY_SUM, WITH_REMAINDER
    with tempfile.TemporaryDirectory() as scratch:
        answers = record(given.binary, given.crds, cases, Path(scratch))
    recorded.save((recorded.load(ANSWERS) if ANSWERS.exists() else {}) | answers, ANSWERS)


if __name__ == "__main__":
    main()
