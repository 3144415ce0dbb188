"""The CPU time to decide one gang of 1,024 whole nodes, on 5,000 nodes and three levels."""

import gc
import random
import statistics
import time

from benchmarks.decide import bare_numpy
from benchmarks.queues import timed
from berth.engine.core import Engine
from berth.engine.messages import Evict, NodeSeen, ObjectSeen, Placed, PodSeen
from berth.model.topology import Topology
from tests.support.model import node, pod
from tests.support.queues import group
from tests.support.trees import LEVELS, member, with_gpus, within

SIZE, SLICE, RUNS = 1024, 16, 5
PATHS = [
    {"zone": f"z{n // 2560}", "block": f"b{n // 512}", "rack": f"r{n // 32}"} for n in range(5000)
]
NODES = [with_gpus(node(f"n{n:04}", 96, 1024, **path), 8) for n, path in enumerate(PATHS)]
# The part of the nodes that is taken, the size of a slice, the gang's priority, and what it does.
CASES = {
    "slices of 16, an empty cluster": (0.0, SLICE, 0, Placed),
    "slices of 16, 40% of nodes taken": (0.4, SLICE, 0, Placed),
    "slices of 16, 60% taken: it waits": (0.6, SLICE, 0, None),
    "slices of 16, 60% taken: it evicts": (0.6, SLICE, 9, Evict),
    "no constraint, 40% taken": (0.4, 0, 0, Placed),
}


def decide(taken, size, priority, outcome, seed):
    engine, chance = Engine(instant=False), random.Random(seed)
    running = [with_gpus(pod(it.name, on=it.name), 8) for it in NODES if chance.random() < taken]
    objects = Topology("Kueue", "net", LEVELS), group("g", SIZE), group("first", 2)
    first = [member(rank, 8, gang="first") for rank in range(2)]  # It has the tree built.
    timed(
        engine, [*map(ObjectSeen, objects), *map(NodeSeen, NODES), *map(PodSeen, running + first)]
    )
    slices = [[within("rack", f"slice {at // size}")] if size else [] for at in range(SIZE)]
    pods = [member(at, 8, *it, memory=64, priority=priority) for at, it in enumerate(slices)]
    gc.collect()
    start = time.process_time()
    for each in pods:
        engine.handle(PodSeen(each), 0)
    arriving = time.process_time() - start
    seconds, count = timed(engine, [], outcome or Placed)
    assert bool(count) == bool(outcome), count
    return arriving, seconds, bare_numpy(NODES, pods)


def run():
    print(f"{'Median of five, in ms':38}{'Arrive':>8}{'Decide':>8}{'NumPy':>8}")
    for name, case in CASES.items():
        runs = [decide(*case, seed) for seed in range(RUNS)]
        medians = (statistics.median(each) * 1e3 for each in zip(*runs, strict=True))
        print(f"{name:38}{''.join(f'{each:8.0f}' for each in medians)}")
