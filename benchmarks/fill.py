"""The fill experiment of "Beware of Fragmentation" (Weng et al., ATC 2023), beside best fit.

    .venv/bin/python benchmarks/fill.py FOLDER [--seeds 10] [--only LIST]

FOLDER holds Alibaba's openb CSV files. A list is shuffled, and then grown or cut at random until
it asks for 130% of the GPUs. The figure is the share of them that is allocated when the arrivals
reach 100%. It is recounted here from the JSON and the CSV, and every placement is checked.
"""

import argparse
import csv
import gc
import json
import random
import statistics
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

from berth.offline.replay.fill import filled
from berth.offline.replay.replaying import read_trace

NODES = "openb_node_list_gpu_node.csv"
# The authors' figures for best fit and FGD, and Berth's target.
LISTS = {
    "default": (92.86, 95.23, 95.8),
    "gpushare100": (84.62, 86.64, 87.1),
    "cpu250": (91.21, 93.20, 93.20),
    "multigpu50": (95.62, 97.09, 97.3),
    "gpuspec33": (80.40, 87.84, 87.84),
}


def rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def asked(pod):
    return int(pod["num_gpu"]) * int(pod["gpu_milli"])


def models(pod):
    return pod["gpu_spec"].split("|") if pod.get("gpu_spec") else None


def arrivals(listed, capacity, seed):
    chance, pods = random.Random(seed), list(listed)
    chance.shuffle(pods)
    total, wanted = sum(map(asked, pods)), capacity * 1.3
    while total > wanted:
        total -= asked(pods.pop())
    while total < wanted:
        pods.append(chance.choice(listed))
        total += asked(pods[-1])
    return pods


def until_full(pods, capacity):
    """How many have arrived when they ask for the whole capacity."""
    return int(np.searchsorted(np.cumsum(list(map(asked, pods))), capacity)) + 1


def berth(folder, pods):
    with tempfile.NamedTemporaryFile("w", suffix=".csv", newline="") as file:
        writer = csv.DictWriter(file, pods[0])
        writer.writeheader()
        writer.writerows(pods)
        file.flush()
        gc.collect()
        start = time.process_time()
        text = filled(read_trace(folder / NODES, file.name), "frugal")[0].to_json()
        return json.loads(text)["pods"], time.process_time() - start


def recount(nodes, pods, outcomes):
    """What each pod was given, in thousandths of a GPU."""
    by_name, used, cards, given = {node["sn"]: node for node in nodes}, Counter(), {}, []
    for pod, outcome in zip(pods, outcomes, strict=True):
        assert outcome["name"] == pod["name"]
        given.append(sum(device["milli"] for device in outcome["devices"]))
        if outcome["state"] != "placed":
            assert not given[-1]
            continue
        node = by_name[outcome["node"]]
        for resource in ("cpu_milli", "memory_mib"):
            used[node["sn"], resource] += int(pod[resource])
            assert used[node["sn"], resource] <= int(node[resource])
        devices = {device["device"]: device["milli"] for device in outcome["devices"]}
        assert list(devices.values()) == [int(pod["gpu_milli"])] * int(pod["num_gpu"])
        assert not models(pod) or node["model"] in models(pod)
        loads = cards.setdefault(node["sn"], Counter())
        loads.update(devices)
        assert len(loads) <= int(node["gpu"])
        assert max(loads.values(), default=0) <= 1000
    return given


def best_fit(nodes, pods):
    """The paper's: the node with the least CPU and GPU left, and there the fullest card."""
    cpu, memory, gpus = (
        np.array([int(node[name]) for node in nodes]) for name in ("cpu_milli", "memory_mib", "gpu")
    )
    free = (np.arange(gpus.max())[:, None] < gpus) * 1000
    model, largest = np.array([node["model"] for node in nodes]), (cpu.max(), gpus.max() * 1000)
    allocated = 0
    for pod in pods:
        count, share = int(pod["num_gpu"]), int(pod["gpu_milli"])
        fits = (cpu >= int(pod["cpu_milli"])) & (memory >= int(pod["memory_mib"]))
        fits &= (free >= share).sum(axis=0) >= count
        if models(pod):
            fits &= np.isin(model, models(pod))
        if fits.any():
            node = np.where(fits, cpu / largest[0] + free.sum(axis=0) / largest[1], 9).argmin()
            cards = np.where(free[:, node] >= share, free[:, node], 2000).argsort()[:count]
            free[cards, node] -= share
            cpu[node] -= int(pod["cpu_milli"])
            memory[node] -= int(pod["memory_mib"])
            allocated += count * share
    return allocated


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--only", default="", help="run the lists whose name holds this")
    options = parser.parse_args()
    gc.disable()  # as `berth replay --fill` does
    nodes = rows(options.folder / NODES)
    capacity = sum(int(node["gpu"]) for node in nodes) * 1000
    header = "list", "Berth", "lowest", "target", "FGD", "best fit", "published", "s a fill"
    print(f"{header[0]:12}", *(f"{name:>9}" for name in header[1:]))
    for name, (published, fgd, target) in LISTS.items():
        if options.only not in name:
            continue
        listed, ours, peers, times = rows(options.folder / f"openb_pod_list_{name}.csv"), [], [], []
        for seed in range(options.seeds):
            pods = arrivals(listed, capacity, seed)
            outcomes, seconds = berth(options.folder, pods)
            counted = until_full(pods, capacity)
            ours.append(100 * sum(recount(nodes, pods, outcomes)[:counted]) / capacity)
            peers.append(100 * best_fit(nodes, pods[:counted]) / capacity)
            times.append(seconds)
        mean, peer, seconds = (
            statistics.mean(ours),
            statistics.mean(peers),
            statistics.median(times),
        )
        figures = mean, min(ours), target, fgd, peer, published, seconds
        print(f"{name:12}", *(f"{figure:9.2f}" for figure in figures), flush=True)


if __name__ == "__main__":
    main()
