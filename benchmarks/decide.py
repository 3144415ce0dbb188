"""Decisions per second, beside a bare NumPy loop that scores every node for every pod.

    .venv/bin/python benchmarks/decide.py [--nodes 5000] [--pods 50000] [--only CASE]

Berth's time runs from the engine's first event to its last decision, nodes included.
"""

import argparse
import gc
import random
import statistics
import time
from collections import Counter

import numpy as np
from msgspec.structs import replace

from berth.engine.core import Engine
from berth.engine.messages import NodeSeen, Placed, PodSeen
from berth.model.demand import Demand, PodAffinity, PodSet, PodTerm, Spread
from berth.model.frozen import FrozenMap
from berth.model.node import HOSTNAME_LABEL, Node
from berth.model.pod import Pod
from berth.model.selectors import Selector

GIB = 2**30
GPU = "nvidia.com/gpu"
ZONE = "topology.kubernetes.io/zone"


def make_nodes(count):
    chance = random.Random(1)
    nodes = []
    for number in range(count):
        name, cores = f"node-{number:05}", chance.choice((32, 64, 96))
        allocatable = FrozenMap({"cpu": cores * 1000, "memory": cores * 4 * GIB, "pods": 110})
        nodes.append(
            Node(name, allocatable, FrozenMap({HOSTNAME_LABEL: name, ZONE: f"z{number % 3}"}))
        )
    return nodes


def with_gpus(nodes, pods):
    """Every second node gets eight GPUs, and every fifth shape asks for one or two."""
    nodes = [
        replace(node, allocatable=FrozenMap({**node.allocatable, GPU: 8})) if number % 2 else node
        for number, node in enumerate(nodes)
    ]
    shapes = {pod.demand: pod.demand for pod in pods}
    for number, demand in enumerate(list(shapes)[::5]):
        shapes[demand] = replace(
            demand, resources=FrozenMap({**demand.resources, GPU: 1 + number % 2})
        )
    return nodes, [replace(pod, demand=shapes[pod.demand]) for pod in pods]


def zone_spread(selector):
    return {"spread": (Spread(ZONE, 1, selector),)}


def anti_affinity(selector):
    term = PodTerm(PodSet(selector, ("default",)), HOSTNAME_LABEL)
    return {"pod_affinity": PodAffinity(forbidden=(term,))}


def make_pods(count, shapes, rules=lambda selector: {}):
    chance = random.Random(2)
    demands = []
    for shape in range(shapes):
        cpu, memory = chance.randrange(100, 4000, 50), chance.randrange(1, 64) * GIB // 4
        labels = FrozenMap({"app": f"app-{shape}"})
        resources = FrozenMap({"cpu": cpu, "memory": memory, "pods": 1})
        demands.append(Demand(resources, labels=labels, **rules(Selector.of(labels))))
    return [Pod(f"uid-{n}", f"pod-{n}", chance.choice(demands), position=n) for n in range(count)]


def berth(nodes, pods, policy=None):
    gc.collect()
    start = time.process_time()
    engine = Engine(policy)
    for node in nodes:
        engine.handle(NodeSeen(node), 0)
    for pod in pods:
        engine.handle(PodSeen(pod), 0)
    decisions = []
    while engine.busy:
        decisions += engine.decide(0)
    seconds = time.process_time() - start
    placed = [decision for decision in decisions if isinstance(decision, Placed)]
    assert len(placed) == len(pods), f"only {len(placed)} of {len(pods)} pods were placed"
    used = Counter()
    for decision in placed:
        used.update({(decision.node, r): n for r, n in decision.pod.demand.resources.items()})
    assert all(used[node.name, r] <= n for node in nodes for r, n in node.allocatable.items())
    return seconds


def bare_numpy(nodes, pods):
    """CPU and memory fit, with the least-allocated and balanced scores. No cache, no reasons."""
    start = time.process_time()
    cpu_all = np.array([node.allocatable["cpu"] for node in nodes], dtype=float)
    memory_all = np.array([node.allocatable["memory"] for node in nodes], dtype=float)
    cpu_free, memory_free = cpu_all.copy(), memory_all.copy()
    for pod in pods:
        cpu, memory = pod.demand.resources["cpu"], pod.demand.resources["memory"]
        cpu_left, memory_left = (cpu_free - cpu) / cpu_all, (memory_free - memory) / memory_all
        scores = cpu_left + memory_left - np.abs(cpu_left - memory_left)
        best = np.where((cpu_left >= 0) & (memory_left >= 0), scores, -1).argmax()
        cpu_free[best] -= cpu
        memory_free[best] -= memory
    return time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--pods", type=int, default=50_000)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--only", default="", help="run the cases whose name holds this")
    options = parser.parse_args()
    gc.disable()  # as `berth plan` does
    nodes, count = make_nodes(options.nodes), options.pods
    plain = make_pods(count, 100)
    cases = {
        "100 shapes": (nodes, plain, None),
        "100 shapes, a tenth of the pods": (nodes, plain[: count // 10], None),
        "100 shapes, pack": (nodes, plain, "pack"),
        "a fifth of them with GPUs": (*with_gpus(nodes, plain), None),
        "2,000 shapes": (nodes, make_pods(count, 2000), None),
    }
    for name, rules in {"zone spread": zone_spread, "anti-affinity": anti_affinity}.items():
        pods = make_pods(count, 100, rules)
        cases[name] = nodes, pods, None
        cases[f"{name}, a tenth of the pods"] = nodes, pods[: count // 10], None
    print(f"{'case':36}{'Berth/s':>10}{'µs/pod':>9}{'NumPy/s':>10}{'ratio':>8}")
    for name, (nodes, pods, policy) in cases.items():
        if options.only in name:
            runs = [
                (berth(nodes, pods, policy), bare_numpy(nodes, pods)) for _ in range(options.runs)
            ]
            ours, peers = map(statistics.median, zip(*runs, strict=True))
            rate, each = len(pods) / ours, ours / len(pods) * 1e6
            print(f"{name:36}{rate:10,.0f}{each:9.0f}{len(pods) / peers:10,.0f}{peers / ours:8.2f}")


if __name__ == "__main__":
    main()
