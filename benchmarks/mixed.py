"""`berth plan` on a busy cluster with every feature at once, beside the bare NumPy loop.

    .venv/bin/python -m benchmarks.mixed [--nodes 5000] [--seed 1] [--dialect kai] [--newest]
        [--write FILE]

A decision is a waiting pod, and its time is the plan's `stats.decideSeconds`. The exit status is 1
if the checker finds a fault or a pod is undecided; a missed target is only printed.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from benchmarks.decide import bare_numpy, make_nodes, make_pods
from tests.support import busy
from tests.support.command import BERTH

SMALL = 250
LOOP_NODES, LOOP_PODS, LOOP_SHAPES = 5000, 50_000, 100
MOST_TIMES_SLOWER, MOST_GROWTH = 40, 2

# A child's peak memory starts from its parent's, so a small process stands between.
_METER = """
import resource, subprocess, sys, time
start = time.perf_counter()
with open(sys.argv[1], "wb") as output:
    subprocess.run(sys.argv[2:], stdout=output, check=True)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(time.perf_counter() - start, peak / (2**20 if sys.platform == "darwin" else 2**10))
"""
HEADING = (
    "  Nodes  Waiting  Decide s  Decisions/s  Whole s  Peak MiB  Placed  Victims"
    "  GPUs placed  GPUs evicted  Undecided  Checker"
)


class Run(NamedTuple):
    plan: dict
    seconds: float
    peak_mib: float

    @property
    def decide_seconds(self):
        return self.plan["stats"]["decideSeconds"]

    def pods_in(self, state):
        return sum(pod["state"] == state for pod in self.plan["pods"])


class Result(NamedTuple):
    rate: float
    sound: bool


def run_plan(source, output):
    command = [sys.executable, "-c", _METER, output, *BERTH, "plan", source, "-o", "json"]
    seconds, peak_mib = map(float, subprocess.check_output(command).split())
    return Run(json.loads(output.read_bytes()), seconds, peak_mib)


def measure(size, options, count, keep=None):
    """Prints a row for the median of `count` runs. Every run's plan is checked."""
    cluster, dialect = busy.generate(size, options.seed), options.dialect
    with tempfile.TemporaryDirectory() as folder:
        source = keep or Path(folder, "cluster.json")
        written = busy.translated(cluster, dialect) if dialect else cluster
        written = busy.on_newest_kubernetes(written) if options.newest else written
        source.write_text(json.dumps(written, separators=(",", ":")))
        runs = [run_plan(source, Path(folder, "plan.json")) for _ in range(count)]
    faults = {
        kind: it for run in runs for kind, it in busy.faults(cluster, run.plan, dialect).items()
    }
    undecided = max(run.pods_in("undecided") for run in runs)
    run = sorted(runs, key=lambda run: run.decide_seconds)[count // 2]
    pods, gpus = run.plan["pods"], busy.gpus_moved(cluster, run.plan)
    rate, victims = len(pods) / run.decide_seconds, sum(len(pod["evicts"]) for pod in pods)
    placed = run.pods_in("placed")
    print(
        f"{run.plan['stats']['nodes']:7,}{len(pods):9,}{run.decide_seconds:10.2f}{rate:13,.0f}"
        f"{run.seconds:9.1f}{run.peak_mib:10,.0f}{placed:8,}{victims:9,}{gpus.placed:13,.1f}"
        f"{gpus.evicted:14,.1f}{undecided:11,}  {'FAULTS' if faults else 'clean'}"
    )
    for kind, subjects in faults.items():
        print(f"  {kind} ({len(subjects)}): {'; '.join(subjects[:3])}")
    return Result(rate, sound=not (faults or undecided))


def loop_rate():
    return LOOP_PODS / bare_numpy(make_nodes(LOOP_NODES), make_pods(LOOP_PODS, LOOP_SHAPES))


def verdict(figure, most):
    return "met" if figure <= most else "MISSED"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--runs", type=int, default=5, help=f"on {SMALL} nodes")
    parser.add_argument("--dialect", choices=busy.DIALECTS, help="in place of the queue file")
    parser.add_argument("--newest", action="store_true", help="with what Kubernetes 1.37 adds")
    parser.add_argument("--write", type=Path, metavar="FILE", help="keep the cluster of --nodes")
    options = parser.parse_args()
    if min(options.nodes, options.runs) < 1:
        parser.error("--nodes and --runs must be 1 or more")
    sys.stdout.reconfigure(line_buffering=True)
    before = loop_rate()
    print(HEADING)
    small = measure(SMALL, options, options.runs)
    large = measure(options.nodes, options, 1, options.write)
    after = loop_rate()
    slower, growth = statistics.mean((before, after)) / large.rate, small.rate / large.rate
    print(
        f"\nThe bare NumPy loop places {before:,.0f} pods a second before, and {after:,.0f} after."
        f"\nOn {options.nodes:,} nodes Berth decides at 1/{slower:.1f} of their mean."
        f" Target: at least 1/{MOST_TIMES_SLOWER}, {verdict(slower, MOST_TIMES_SLOWER)}."
        f"\nA decision costs {growth:.2f} times what it does on {SMALL} nodes."
        f" Target: at most {MOST_GROWTH}, {verdict(growth, MOST_GROWTH)}."
    )
    return 0 if small.sound and large.sound else 1


if __name__ == "__main__":
    sys.exit(main())
