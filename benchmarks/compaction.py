"""What moves gain, what they lose, and how long they take to find.

    .venv/bin/python -m benchmarks.compaction replay TRACE --nodes 80x8 [--only on]
    .venv/bin/python -m benchmarks.compaction search [--size 5000]
    .venv/bin/python -m benchmarks.compaction exact [--cases 2000]

`replay` runs a trace without moves, with them, and on one node that has all the GPUs. The nodes are
alike. A large job has eight GPUs or more. A node is partly filled if only some GPUs are held.
`search` lets the busy cluster come to rest, and then times each slice of a round in `report` mode.
`exact` judges the work lost on small random clusters against brute force.
"""

import argparse
import statistics
import sys
import time
from collections import Counter

from msgspec.structs import replace

from berth.engine import api
from berth.offline.replay.replaying import read_trace
from berth.offline.replay.simulation import CHECKPOINT_COST, Simulation
from berth.offline.scenario import read_scenario
from tests.support import busy, moves

LARGE = 8000


class Watched(Simulation):
    """Also sums, over time, the nodes that are partly filled."""

    def __init__(self, trace, order, mode):
        super().__init__(trace, None, order, None, mode)
        self._whole = trace.capacity // len(trace.nodes)
        self._held, self._places, self._partly = Counter(), {}, set()
        self.partly_filled, self._since = 0.0, 0.0

    def _send(self, event):
        self.partly_filled += len(self._partly) * (self._now - self._since)
        self._since, node = self._now, None
        if isinstance(event, api.PodGone) and event.uid in self._places:
            node, size = self._places.pop(event.uid)
            self._held[node] -= size
        elif isinstance(event, api.PodSeen) and (node := event.pod.node):
            job = self._job_of[event.pod.uid]
            self._places[event.pod.uid] = node, job.size // (len(job.ranks) or 1)
            self._held[node] += self._places[event.pod.uid][1]
        if node:
            is_partly = 0 < self._held[node] < self._whole
            (self._partly.add if is_partly else self._partly.discard)(node)
        super()._send(event)


def one_run(name, trace, options, mode):
    started = time.process_time()
    simulation = Watched(trace, options.order, mode)
    runs = simulation.run()
    waits = [(run.job.size, (run.start - run.job.submitted) / 3600) for run in runs]
    large = statistics.mean(wait for size, wait in waits if size >= LARGE)
    used = sum(run.job.size * (run.end - run.start) for run in runs)
    spent = sum(run.moves * run.job.size for run in runs) * CHECKPOINT_COST / used
    seconds = max(run.end for run in runs) - min(run.job.submitted for run in runs)
    print(
        f"{name:5} large jobs wait {large:.3f} h, all {statistics.mean(w for _, w in waits):.3f} h;"
        f" {sum(run.moves for run in runs):,} jobs moved, for {spent:.3%} of the GPU hours;"
        f" {simulation.partly_filled / seconds:.1f} nodes partly filled;"
        f" {time.process_time() - started:.0f} s"
    )
    return large


def replay(options):
    trace = read_trace(options.nodes, options.trace)
    pool = read_trace(f"1x{trace.capacity // 1000}", options.trace)
    runs = {"off": (trace, "off"), "on": (trace, "on"), "pool": (pool, "off")}
    waits = {
        name: one_run(name, each, options, mode)
        for name, (each, mode) in runs.items()
        if name in (options.only or runs)
    }
    if len(waits) == 3:
        closed = (waits["off"] - waits["on"]) / (waits["off"] - waits["pool"])
        print(f"moves close {closed:.0%} of the gap")


def search(options):
    scenario = read_scenario([busy.generate(options.size, 1)], None)
    scenario.pods = [replace(it, started=it.created) if it.node else it for it in scenario.pods]
    engine = scenario.engine(preemption="off", compaction="off")
    while engine.busy:
        engine.decide(scenario.now)
    engine.compaction.mode, engine.evictions.instant = "report", False
    for name, now in ("first", scenario.now + 3600), ("later", scenario.now + 7200):
        slices = []
        engine.state.outside_changes += 1
        engine.decide(now)
        while engine.busy:
            started = time.process_time()
            engine.decide(now)
            slices.append((time.process_time() - started) * 1000)
        told = sum(task.note is not None for task in engine.tasks.values())
        print(
            f"{name} round: {sum(slices):.0f} ms in {len(slices)} slices, the longest"
            f" {max(slices):.0f} ms; {told} of {len(engine.tasks):,} pods are told of moves"
        )
    started = time.process_time()
    found = api.proposals(engine, engine.tasks.values())
    seconds, moved = time.process_time() - started, sum(len(it.moves) for it, _ in found)
    print(f"as --compact: {len(found)} of 50 jobs fit after {moved} moves, in {seconds:.1f} s")


def exact(options):
    verdicts = {seed: moves.verdict(seed) for seed in range(options.cases)}
    for verdict, count in Counter(verdicts.values()).most_common():
        seeds = [seed for seed in verdicts if verdicts[seed] == verdict and verdict.isupper()]
        print(f"{verdict:14}{count:7,}", *seeds[:20])
    sys.exit(any(each.isupper() for each in verdicts.values()))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=("replay", "search", "exact"))
    parser.add_argument("trace", nargs="?")
    parser.add_argument("--nodes", default="80x8")
    parser.add_argument("--order", default="backfill", choices=("backfill", "greedy"))
    parser.add_argument("--only", action="append", choices=("off", "on", "pool"))
    parser.add_argument("--size", type=int, default=5000)
    parser.add_argument("--cases", type=int, default=2000)
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    {"replay": replay, "search": search, "exact": exact}[options.part](options)


if __name__ == "__main__":
    main()
