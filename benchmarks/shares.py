"""Shares of cards: how fast they are decided, and how fast one node's pods follow each other.

    .venv/bin/python -m benchmarks.shares [--only decide|bind]

Deciding is timed in CPU seconds, beside a bare NumPy loop that keeps no cache. Binding runs on a
real API server with stand-in plugins. Berth's own delay runs from a plugin's unlock to the next
pod being seen bound, so it holds three writes; those are timed alone beside it.
"""

import argparse
import gc
import random
import statistics
import tempfile
import time
from collections import Counter
from itertools import pairwise
from pathlib import Path

import numpy as np

from berth.engine.core import Engine
from berth.engine.messages import NodeSeen, Placed, PodSeen
from berth.formats.files.manifests import load
from tests.support import objects
from tests.support.control_plane import ControlPlane, path_of
from tests.support.device_plugin import Plugins
from tests.support.scheduler import Scheduler
from tests.support.share_cluster import wait_until_served
from tests.support.shares import card, card_node, gpu, share_pod

CARD_MEMORY = 81920


def eight_cards(name):
    return card_node(name, *(card(f"{name}-{n}", CARD_MEMORY, numa=n // 4) for n in range(8)))


def one_share(chance):
    return [gpu(chance.choice([2, 4, 8, 16, 24, 40]) * 1024, chance.choice([10, 20, 30, 50]))]


def own_size(chance):
    return [gpu(chance.randint(1000, 40000), chance.randint(1, 50))]


def mixed(chance):
    roll = chance.random()
    if roll < 0.1:
        return [gpu(count=chance.choice([1, 1, 2]))]
    if roll < 0.2:
        return [gpu(percent=25, cores=20, count=2)]
    return [gpu(8192, 20), gpu(24576, 30)] if roll < 0.3 else one_share(chance)


def berth(nodes, pods):
    gc.collect()
    start = time.process_time()
    engine, decisions = Engine(), []
    for event in (*map(NodeSeen, nodes), *map(PodSeen, pods)):
        engine.handle(event, 0)
    while engine.busy:
        decisions += engine.decide(0)
    seconds = time.process_time() - start
    placed = [each for each in decisions if isinstance(each, Placed)]
    assert len(placed) == len(pods), f"only {len(placed)} of {len(pods)} pods were placed"
    memory, cores = Counter(), Counter()
    for allocation in (
        allocation for each in placed for allocation in each.allotments[0].allocations
    ):
        memory[allocation.card] += allocation.memory
        cores[allocation.card] += allocation.cores
    assert max(memory.values()) <= CARD_MEMORY
    assert max(cores.values()) <= 100
    return seconds


def bare_numpy(nodes, pods):
    """One card for each pod, by memory and cores, on the fullest node."""
    start = time.process_time()
    memory, cores = np.full((8, nodes), CARD_MEMORY, np.int32), np.full((8, nodes), 100, np.int32)
    fullness = np.zeros(nodes)
    for number in range(pods):
        size = 2048 << number % 4
        fitting = (memory >= size) & (cores >= 20)
        node = np.where(fitting.any(axis=0), fullness, -1).argmax()
        row = np.where(fitting[:, node], memory[:, node], -1).argmax()
        memory[row, node] -= size
        cores[row, node] -= 20
        fullness[node] += size
    return time.process_time() - start


def decide(options):
    gc.disable()  # as `berth plan` does
    machines = [eight_cards(f"node-{n:04}") for n in range(options.nodes)]
    spread = {"hami.io/node-scheduler-policy": "spread"}
    cases = {
        "24 shapes": (one_share, None),
        "24 shapes, spread over nodes": (one_share, spread),
        "every pod its own size": (own_size, None),
        "whole, multi-card, multi-container": (mixed, None),
    }
    print(f"{'case':38}{'Berth/s':>10}{'µs/pod':>9}{'NumPy/s':>10}")
    for name, (shape, annotations) in cases.items():
        chance, numbers = random.Random(0), range(options.pods)
        written = [share_pod(f"p{n}", *shape(chance), annotations=annotations) for n in numbers]
        loaded = load([*machines, *written])
        seconds = berth(loaded.nodes, loaded.pods(loaded.nodes))
        peer = options.pods / bare_numpy(options.nodes, options.pods)
        rate, each = options.pods / seconds, seconds / options.pods * 1e6
        print(f"{name:38}{rate:10,.0f}{each:9.0f}{peer:10,.0f}")
    gc.enable()


def three_writes(cluster, node):
    """What any scheduler must send between two pods."""
    pod = cluster.api.create(objects.pod(f"alone-{time.monotonic_ns()}", schedulerName="none"))
    mark = {"metadata": {"annotations": {"at": str(time.time())}}}
    target = {"kind": "Node", "name": "elsewhere"}
    binding = {"metadata": {"name": pod["metadata"]["name"]}, "target": target}
    start = time.monotonic()
    cluster.api.patch(path_of(node), mark)
    cluster.api.patch(path_of(pod), mark)
    cluster.api.request("POST", f"{path_of(pod)}/binding", binding)
    return time.monotonic() - start


def bind(_):
    def pods_for(node, count):
        selector = {"kubernetes.io/hostname": node}
        return [share_pod(f"{node}-{n}", gpu(1000), nodeSelector=selector) for n in range(count)]

    busy = card_node("busy", *(card(f"c{n}") for n in range(4)))
    others = [card_node(f"other{n}", card(f"o{n}")) for n in range(4)]
    waiting = [pod for node in others for pod in pods_for(node["metadata"]["name"], 2)]
    with tempfile.TemporaryDirectory() as folder, ControlPlane(Path(folder)) as cluster:
        cluster.api.create_all([busy, *others, *pods_for("busy", 40)])
        cluster.api.create_all(waiting)
        floor = statistics.median(three_writes(cluster, busy) for _ in range(20))
        with Plugins(cluster, pause=0.02) as plugins, Scheduler(cluster):
            wait_until_served(plugins, 40 + len(waiting))
    order = sorted((name for name in plugins.bound_at if "busy" in name), key=plugins.bound_at.get)
    delays = sorted(plugins.bound_at[b] - plugins.unlocked_at[a] for a, b in pairwise(order))
    last_other = max(at for name, at in plugins.bound_at.items() if "other" in name)
    ahead = sum(plugins.bound_at[name] < last_other for name in order)
    median, high, worst = (1000 * delays[n] for n in (len(delays) // 2, -3, -1))
    print(
        f"40 pods, one node: delay median {median:.0f} ms, p95 {high:.0f} ms, worst {worst:.0f} ms"
    )
    print(f"three bare writes: {1000 * floor:.0f} ms")
    print(f"the other nodes' {len(waiting)} younger pods were all bound after {ahead} of the 40")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1250)
    parser.add_argument("--pods", type=int, default=20_000)
    parser.add_argument("--only", choices=["decide", "bind"])
    options = parser.parse_args()
    for part in (decide, bind):
        if options.only in (None, part.__name__):
            part(options)


if __name__ == "__main__":
    main()
