"""Kueue's admission: 15,000 workloads in 30 ClusterQueues, and `berth plan` on a dump.

    .venv/bin/python -m benchmarks.kueue [--only CASE] [--save DUMP]

Admission is timed in CPU seconds, from the values to a verdict with reasons for each workload.
The plan is a whole process, by the clock. Each figure is the median of three runs.
"""

import argparse
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from msgspec.structs import replace

from berth.model.frozen import FrozenMap
from berth.model.selectors import EVERYTHING
from berth.offline.arguments import collector_paused
from berth.queues.kueue import values
from berth.queues.kueue.verdicts import Verdicts

GPU, GIB, K = "nvidia.com/gpu", 2**30, "kueue.x-k8s.io/"
PER_GPU = {"cpu": 12_000, "memory": 128 * GIB, GPU: 1}
FLAVORS, QUEUES, PENDING = ("h100", "a100"), 30, 15_000
BOTH = "LessThanOrEqualToFinalShare", "LessThanInitialShare"
EVICTING = values.Preemption("LowerPriority", "Any")
CASES = {
    "all fit": {"gpus": 2000},
    "borrowing": {},
    "preemption": {"preemption": EVICTING},
    "preemption, one cohort": {"preemption": EVICTING, "cohorts": 1},
    "fair sharing": {"preemption": EVICTING, "strategies": BOTH},
    "fair sharing, one cohort": {"preemption": EVICTING, "strategies": BOTH, "cohorts": 1},
    "fair sharing, a tree": {"preemption": EVICTING, "strategies": BOTH, "root": "all"},
}


def setup_of(gpus=200, cohorts=5, root="", strategies=(), **rules):
    """`gpus` are one queue's, in each flavor."""
    quotas = tuple(values.Quota(f, name, n * gpus) for f in FLAVORS for name, n in PER_GPU.items())
    groups = (values.ResourceGroup(tuple(PER_GPU), FLAVORS),)
    queues = [
        values.ClusterQueue(
            f"q{n}", f"c{n % cohorts}", quotas, 1 + n % 3, "", groups, EVERYTHING, **rules
        )
        for n in range(QUEUES)
    ]
    return values.Setup(
        {each.name: each for each in queues},
        {f"c{n}": values.Cohort(f"c{n}", root) for n in range(cohorts)},
        {name: values.Flavor(name, FrozenMap({"model": name})) for name in FLAVORS},
        {(it.name, "main"): values.LocalQueue(it.name, "main", it.name) for it in queues},
        strategies=strategies,
    )


def workloads_of(count, queues, rng, since=0):
    """Of 48 shapes and 4 priorities."""
    for number in range(since, since + count):
        gpus, cores = rng.choice((1, 1, 2, 4, 8)), rng.choice((4, 8, 12))
        requests = FrozenMap({"cpu": gpus * cores * 1000, "memory": gpus * 64 * GIB, GPU: gpus})
        pod_set = values.PodSet("main", rng.choice((1, 1, 1, 2, 3, 4)), requests)
        priority = rng.choice((0, 0, 10, 100, 1000))
        yield values.Workload(
            f"q{rng.choice(queues)}", f"w{number}", "main", (pod_set,), priority, number
        )


def running(setup, count, rng):
    """What half of the queues get while the others are idle, so that they borrow."""
    given = list(workloads_of(count, range(QUEUES // 2), rng))
    verdicts = Verdicts(setup, given, "off")
    return [
        replace(each, reservation=replace(held, time=each.created, is_admitted=True))
        for number, each in enumerate(given)
        if (held := verdicts[number].reservation)
    ]


def admission(name):
    rng, setup = random.Random(1), setup_of(**CASES[name])
    first = running(setup, 3000, rng)
    workloads, seconds = [*first, *workloads_of(PENDING, range(QUEUES), rng, 3000)], []
    for _ in range(3):
        with collector_paused():
            start = time.process_time()
            verdicts = Verdicts(setup, workloads)
            seconds.append(time.process_time() - start)
    admitted = sum(bool(each.reservation) for each in verdicts.states[len(first) :])
    evicted = sum(bool(each.eviction) for each in verdicts.states)
    print(
        f"{name:26}{PENDING / statistics.median(seconds):8,.0f} a second (target 5,000):"
        f" admits {admitted:,}, and evicts {evicted:,} of {len(first):,}"
    )


def stored(version, kind, name, namespace=None, owner=None, labels=None, **fields):
    metadata = {"name": name, "uid": f"{kind}-{name}", "resourceVersion": "1", "labels": labels}
    metadata |= {"namespace": namespace, "creationTimestamp": fields.pop("created", None)}
    if owner:
        metadata["ownerReferences"] = [{"apiVersion": "batch/v1", "kind": "Job", "name": owner}]
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **fields}


def written(amounts):
    return {name: f"{n}m" if name == "cpu" else str(n) for name, n in amounts.items()}


def job_objects(workload, free):
    """Its Job and its Workload, and its pods if it is admitted and `free` has room for them."""
    (pod_set,), name, namespace = workload.pod_sets, workload.name, workload.namespace
    created = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(1.7e9 + workload.created))
    amounts, status = written(pod_set.requests), {}
    container = {
        "name": "train",
        "image": name,
        "resources": {"requests": amounts, "limits": amounts},
    }
    template = spec = {"containers": [container], "restartPolicy": "Never"}
    if held := workload.reservation:
        (given,) = held.pod_sets
        spec = {**template, "nodeSelector": {"model": given.flavors[GPU]}}
        assigned = {"name": "main", "flavors": given.flavors, "resourceUsage": written(given.usage)}
        status["admission"] = {"clusterQueue": held.cluster_queue, "podSetAssignments": [assigned]}
        status["conditions"] = [
            {"type": each, "status": "True", "lastTransitionTime": created}
            for each in ("QuotaReserved", "Admitted")
        ]
        for index in range(pod_set.count):
            nodes, gpus = free[given.flavors[GPU]], pod_set.requests[GPU]
            if node := next((each for each in nodes if nodes[each] >= gpus), None):
                nodes[node] -= gpus
            own = {**spec, "nodeName": node, "priority": 0}
            yield stored("v1", "Pod", f"{name}-{index}", namespace, name, spec=own, created=created)
    size = {"parallelism": pod_set.count, "completions": pod_set.count}
    job = {"suspend": not held, "template": {"spec": spec}, **size}
    labels = {K + "queue-name": "main"}
    yield stored("batch/v1", "Job", name, namespace, None, labels, spec=job, created=created)
    pod_sets = [{"name": "main", "count": pod_set.count, "template": {"spec": template}}]
    asked = {"queueName": "main", "priority": workload.priority, "podSets": pod_sets}
    fields = {"spec": asked, "status": status, "created": created}
    yield stored(K + "v1beta2", "Workload", f"job-{name}", namespace, name, **fields)


def dump():
    """200 nodes of 8 GPUs, and 2,000 workloads, of which those that fit 1,560 GPUs run."""
    rng, gpus = random.Random(2), 26
    setup, free = setup_of(gpus), {name: {} for name in FLAVORS}
    fair = {"fairSharing": {"preemptionStrategies": BOTH}}
    yield {"apiVersion": f"config.{K}v1beta2", "kind": "Configuration", **fair}
    room = written({name: n * 8 for name, n in PER_GPU.items()} | {"pods": 110})
    for number in range(200):
        name, model = f"n{number:03}", FLAVORS[number % 2]
        free[model][name] = 8
        yield stored("v1", "Node", name, labels={"model": model}, status={"allocatable": room})
    for name in FLAVORS:
        yield stored(K + "v1beta2", "ResourceFlavor", name, spec={"nodeLabels": {"model": name}})
    nominal = written({name: n * gpus for name, n in PER_GPU.items()})
    quotas = [{"name": name, "nominalQuota": amount} for name, amount in nominal.items()]
    flavors = [{"name": name, "resources": quotas} for name in FLAVORS]
    for name, queue in setup.cluster_queues.items():
        spec = {
            "cohortName": queue.parent,
            "namespaceSelector": {},
            "preemption": {"withinClusterQueue": "LowerPriority", "reclaimWithinCohort": "Any"},
            "resourceGroups": [{"coveredResources": list(PER_GPU), "flavors": flavors}],
        }
        yield stored(K + "v1beta2", "ClusterQueue", name, spec=spec)
        yield stored(K + "v1beta2", "LocalQueue", "main", name, spec={"clusterQueue": name})
    first = running(setup, 400, rng)
    for workload in (*first, *workloads_of(2000 - len(first), range(QUEUES), rng, 400)):
        yield from job_objects(workload, free)


def plan(saved):
    with tempfile.TemporaryDirectory() as folder:
        path, seconds = saved or Path(folder) / "dump.json", []
        path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": list(dump())}))
        for _ in range(3):
            start = time.perf_counter()
            command = [sys.executable, "-m", "berth", "plan", path]
            report = subprocess.run(command, check=True, capture_output=True, text=True).stdout
            seconds.append(time.perf_counter() - start)
    print(f"{'plan':26}{statistics.median(seconds):8.2f} s (target 2): {report.splitlines()[-1]}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=[*CASES, "plan"])
    parser.add_argument("--save", type=Path, help="Keep the dump in this file.")
    given = parser.parse_args()
    for name in [given.only] if given.only else [*CASES, "plan"]:
        plan(given.save) if name == "plan" else admission(name)


if __name__ == "__main__":
    main()
