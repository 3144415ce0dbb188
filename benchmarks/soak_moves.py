"""Moves under Kubernetes' real controllers, while leaders are killed in the middle of them.

    .venv/bin/python -m benchmarks.soak_moves [--minutes 5] [--seed 1]

Deployments, StatefulSets, Jobs and a gang hold 60% of six nodes' GPUs. In turn a node is cordoned,
or a pod asks for a whole one; pods are spread, so that takes moves. After two of three first
evictions the leader is killed. Every revision is judged against each workload's disruption budget,
and at the end of each turn every workload must have all its pods.
"""

import argparse
import contextlib
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from random import Random

from benchmarks.soak.history import History
from tests.support.control_plane import ControlPlane, path_of
from tests.support.controlled import GPU, controllers_and_kubelets, is_ready, movable
from tests.support.installed import HOME, LEASE, from_chart
from tests.support.manifests import workload
from tests.support.objects import namespace, node, pod
from tests.support.processes import wait_for
from tests.support.scheduler import Scheduler

NODES = [node(f"n{n}", cpu="64", resources={GPU: "8"}) for n in range(6)]
WORKLOADS = {
    "web": ("Deployment", 5, 1, 2),
    "api": ("Deployment", 3, 2, 1),
    "db": ("StatefulSet", 3, 2, 1),
    "batch": ("Job", 4, 1, 2),
    "gang": ("StatefulSet", 3, 2, 3),
    "cache": ("Deployment", 2, 1, 0),
}
"""Each one's kind, pods, GPUs for a pod, and how many pods its budget lets be away."""
PATIENCE, SETTLING = 25, 90


class Run:
    def __init__(self, cluster, stack, seed):
        self._cluster, self._stack, self._random = cluster, stack, Random(seed)
        self.counts, self.faults, self._pods, self._watching = Counter(), [], {}, False
        api, here = cluster.api, {"namespace": "default"}
        api.create_all(
            [namespace(HOME), from_chart("CustomResourceDefinition", "podGroups.installCRD=true")]
        )
        api.create(workload("scheduling.x-k8s.io/v1alpha1", "PodGroup", "gang", here, minMember=3))
        self._history = History(cluster)
        api.create_all(NODES)
        for name, (kind, count, gpus, away) in WORKLOADS.items():
            labels = {"scheduling.x-k8s.io/pod-group": name} if name == "gang" else {}
            budget = {"selector": {"matchLabels": {"app": name}}, "minAvailable": count - away}
            api.create(workload("policy/v1", "PodDisruptionBudget", name, here, **budget))
            api.create(movable(kind, name, count, gpus, labels=labels))
        self._start()
        self._until(self._is_whole, SETTLING)
        self._watching = True

    def turn(self, number):
        api, before = self._cluster.api, self.counts["evictions"]
        target = (
            self._random.choice(NODES) if number % 2 else pod(f"big-{number}", resources={GPU: "8"})
        )
        if number % 2:
            api.patch(path_of(target), {"spec": {"unschedulable": True}})
        else:
            api.create(target)
        if self._until(lambda: self.counts["evictions"] > before, PATIENCE) and number % 3:
            self.counts["leaders killed mid-move"] += 1
            self._leader.kill()
            self._leader.wait()
            api.delete(LEASE)
            self._start()
        if number % 2 == 0:
            is_bound = self._until(lambda: self._ready()[target["metadata"]["name"]], PATIENCE)
            self.counts["whole nodes granted" if is_bound else "whole nodes refused"] += 1
        self._until(lambda: False, 2)
        if not self._until(self._is_whole, SETTLING):
            self.faults.append(f"after turn {number}, only these run: {dict(self._ready())}")
        if number % 2:
            api.patch(path_of(target), {"spec": {"unschedulable": False}})
        else:
            api.delete(path_of(target))

    def _start(self):
        flags = f"--lease-namespace={HOME}", "--compaction=on", "--policy=spread"
        flags += "--moves-per-hour=100000", "--preemption=off"
        self._leader = self._stack.enter_context(Scheduler(self._cluster, *flags))
        self._leader.wait_for_log("caught up")

    def _ready(self):
        ready = (each["metadata"] for each in self._pods.values() if is_ready(each))
        return Counter(each.get("labels", {}).get("app", each["name"]) for each in ready)

    def _is_whole(self):
        return all(self._ready()[name] >= each[1] for name, each in WORKLOADS.items())

    def _until(self, is_done, seconds):
        deadline = time.monotonic() + seconds
        while not is_done() and time.monotonic() < deadline:
            for change in self._history.news(patience=0.2):
                if change.object["kind"] == "Pod":
                    self._see(change.object, change.gone)
        return is_done()

    def _see(self, stored, gone):
        was = self._pods.pop(uid := stored["metadata"]["uid"], None)
        if not gone:
            self._pods[uid] = stored
        app = stored["metadata"].get("labels", {}).get("app")
        if self._watching and app and was and is_ready(was) and (gone or not is_ready(stored)):
            _, count, _, away = WORKLOADS[app]
            self.counts.update(["evictions", f"of {app}"])
            if self._ready()[app] < count - away:
                self.faults.append(f"the budget of {app} is broken")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        cluster = stack.enter_context(ControlPlane(folder))
        stack.enter_context(controllers_and_kubelets(cluster))
        wait_for("the default namespace", lambda: cluster.api.find("/api/v1/namespaces/default"))
        run, end = Run(cluster, stack, options.seed), time.monotonic() + options.minutes * 60
        while time.monotonic() < end:
            run.turn(run.counts["turns"])
            run.counts["turns"] += 1
        logs = {each.name: each.read_text() for each in folder.glob("berth-*.log")}
    faults = run.faults + [
        f"{name} has a traceback" for name, it in logs.items() if "Traceback" in it
    ]
    faults += ["no leader was killed mid-move"] * (not run.counts["leaders killed mid-move"])
    for what, count in sorted(run.counts.items()):
        print(f"{what:28}{count:6}")
    print("\n".join(faults) or "No faults.")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
