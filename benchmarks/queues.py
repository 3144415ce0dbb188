"""Queues, gangs and preemption on 5,000 nodes, in CPU time.

    .venv/bin/python -m benchmarks.queues [--only CASE]

The peer is the bare NumPy loop of `decide.py`, on the same nodes and pods in the same run.
"""

import argparse
import gc
import random
import statistics
import time

from msgspec.structs import replace

from benchmarks.decide import GIB, ZONE, bare_numpy, make_nodes, make_pods
from berth.engine.core import Engine
from berth.engine.messages import Evict, NodeSeen, ObjectSeen, Placed, PodGone, PodSeen, QueuesSeen
from berth.formats.yunikorn.reader import read_text
from berth.model.demand import Demand
from berth.model.frozen import FrozenMap
from berth.model.gangs import Gang, Membership
from berth.model.pod import Pod, Submission
from berth.model.topology import TopologyConstraint

NODES = make_nodes(5000)
SECONDS = 30


def thousand_queues(most_cores=2000):
    bounds = f"resources: {{guaranteed: {{vcore: 20}}, max: {{vcore: {most_cores}}}}}"
    leaves = ", ".join(f"{{name: q{n}, {bounds}}}" for n in range(25))
    parents = ", ".join(f"{{name: p{n}, queues: [{leaves}]}}" for n in range(40))
    root = f"{{name: root, submitacl: '*', queues: [{parents}]}}"
    return read_text(f"partitions: [{{name: default, queues: [{root}]}}]").config


def submission(application, queues=1000):
    queue = application % queues
    return Submission(f"app-{application}", f"root.p{queue // 25}.q{queue % 25}")


def submitted(pods):
    chance = random.Random(3)
    return [replace(pod, submission=submission(chance.randrange(10_000))) for pod in pods]


def sized(name, cores, gib=1, **fields):
    demand = Demand(FrozenMap({"cpu": int(cores * 1000), "memory": gib * GIB, "pods": 1}))
    return Pod(name, name, demand, **fields)


def timed(engine, events, wanted=Placed, now=0):
    """Seconds until the engine rests, and how many decisions of the wanted type it made."""
    start, decisions = time.process_time(), []
    for event in events:
        decisions += engine.handle(event, now)
    decisions += engine.decide(now)
    while engine.busy:
        decisions += engine.decide(now)
    return time.process_time() - start, sum(isinstance(each, wanted) for each in decisions)


def cluster(config=None, pods=(), instant=True):
    engine = Engine(instant=instant)
    timed(engine, [QueuesSeen(config), *map(NodeSeen, NODES), *map(PodSeen, pods)])
    return engine


def fillers():
    """Ten pods fill each node's CPUs."""
    chance = random.Random(4)
    for node in NODES:
        for number in range(10):
            yield sized(
                f"{node.name}-{number}",
                node.allocatable["cpu"] / 10_000,
                node=node.name,
                priority=chance.randrange(3),
                submission=submission(chance.randrange(10_000) * 2),
            )


def throughput():
    pods = submitted(make_pods(50_000, 100))
    events = [QueuesSeen(thousand_queues()), *map(NodeSeen, NODES), *map(PodSeen, pods)]
    seconds, placed = timed(Engine(), events)
    assert placed == len(pods)
    peer = len(pods) / bare_numpy(NODES, pods)
    yield "1,000 queues, 10,000 applications", f"{placed / seconds:,.0f}/s (NumPy: {peer:,.0f}/s)"


def gangs():
    cases = {
        "fits": (NODES, [8], None, 1000),
        "fits, three shapes": (NODES, [8, 30, 60], None, 1000),
        "fits in one zone": (NODES, [8], TopologyConstraint(ZONE, True), 1000),
        "just does not fit": (NODES[:2800], [90], None, 0),
        "just does not fit, two shapes": (NODES[:1400], [60, 62], None, 0),
    }
    for name, (nodes, shapes, topology, expected) in cases.items():
        engine, member = Engine(), Membership("g", topology=(topology,) if topology else ())
        timed(engine, [*map(NodeSeen, nodes), ObjectSeen(Gang("default", "g", 1000))])
        pods = [sized(f"m{n}", shapes[n % len(shapes)], membership=member) for n in range(1000)]
        seconds, placed = timed(engine, map(PodSeen, pods))
        assert placed == expected, (name, placed)
        peer = bare_numpy(nodes, pods)
        yield f"a gang of 1,000 {name}", f"{seconds * 1e3:.0f} ms (NumPy: {peer * 1e3:.0f} ms)"


def preemption():
    for name, config in {"by priority": None, "among 1,000 queues": thousand_queues()}.items():
        engine, runs = cluster(config, fillers()), []
        for number in range(9):
            vip = sized(f"vip{number}", 12, priority=9, submission=submission(number * 2 + 1))
            seconds, evicted = timed(engine, [PodSeen(vip)], Evict)
            assert evicted
            runs.append(seconds * 1e3)
        yield f"preemption {name}", f"{statistics.median(runs):.1f} ms, at worst {max(runs):.1f}"


def backlog():
    """Each pod that fits follows the release of the one before, which stirs the backlog."""
    blocked = submitted(make_pods(50_000, 100))
    too_large = [
        replace(pod, demand=sized("", 100 + pod.demand.resources["cpu"] / 1000).demand)
        for pod in blocked
    ]
    over_quota = [
        replace(pod, demand=sized("", 3 + pod.position % 100 / 10).demand) for pod in blocked
    ]
    cases = {"none": [], "50,000 too large": too_large, "50,000 over quota": over_quota}
    for name, waiting in cases.items():
        engine, runs = cluster(thousand_queues(2000 if waiting is too_large else 20), waiting), []
        for number in range(500):
            fits = sized(f"fits{number}", 0, submission=submission(number))
            fits = replace(fits, demand=Demand(FrozenMap({"cpu": 1, "pods": 1})))
            seconds, placed = timed(engine, [PodGone(f"fits{number - 1}"), PodSeen(fits)])
            runs += [seconds * 1e6] * placed
        assert len(runs) > 400
        yield f"a pod that fits; backlog: {name}", f"{statistics.median(runs):,.0f} µs"


def futile():
    """Pods under their guarantee, on a full cluster whose pods all outrank them."""
    engine = cluster(thousand_queues(), fillers())
    pods = [
        sized(f"low{n}", 1 + n % 16, 1 + n % 7, priority=-1, submission=submission(n * 2 + 1))
        for n in range(50_000)
    ]
    seconds, evicted = timed(engine, map(PodSeen, pods), Evict)
    assert not evicted
    yield "50,000 pods that find no victim", f"{len(pods) / seconds:,.0f}/s"


def blocked_gangs():
    """Gangs that may evict, on a full cluster whose low pods are too few for any of them."""
    running = [replace(pod, priority=9 * bool(n % 5000)) for n, pod in enumerate(fillers())]
    engine, count = cluster(None, running, instant=False), 2000
    events = [ObjectSeen(Gang("default", f"g{n}", 8)) for n in range(count)]
    events += [
        PodSeen(
            sized(f"g{n}-{m}", 12 + n % 16, 1 + n % 7, priority=5, membership=Membership(f"g{n}"))
        )
        for n in range(count)
        for m in range(8)
    ]
    seconds, evicted = timed(engine, events, Evict)
    assert not evicted
    yield f"{count:,} gangs that find too few victims", f"{seconds * 1e3 / count:.2f} ms each"
    for name, churn in {"at rest": 0, "a pod replaced every second": 1}.items():
        seconds = 0
        for second in range(1, SECONDS + 1):
            old = running.pop()
            events = [PodGone(old.uid), PodSeen(replace(old, uid=f"{old.uid} again"))] * churn
            seconds += timed(engine, events, now=churn * SECONDS + second)[0]
        yield f"waiting, {name}", f"{seconds / SECONDS:.1%} of a core"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", default="", help="throughput, gangs, preemption, backlog, futile or blocked_gangs"
    )
    only = parser.parse_args().only
    gc.disable()
    for case in (throughput, gangs, preemption, backlog, futile, blocked_gangs):
        if only in case.__name__:
            for name, figure in case():
                print(f"{name:52}{figure}", flush=True)
            gc.collect()


if __name__ == "__main__":
    main()
