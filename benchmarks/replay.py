"""How long `berth replay` takes on Philly, and how that grows with the trace.

    .venv/bin/python -m benchmarks.replay philly.csv [--copies 1,10] [--nodes 64x8] [--speedup X]

Copies follow one another in time. A speedup of 2 asks 64 nodes for half as much again as they
have, so that the backlog grows to the end. It also checks `berth usage` against a plain sum.
"""

import argparse
import csv
import json
import math
import resource
import subprocess
import sys
import tempfile
from collections import Counter
from datetime import datetime
from pathlib import Path


def berth(*arguments):
    """Its JSON, and its CPU seconds from start to exit."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    command = [sys.executable, "-m", "berth", *map(str, arguments), "-o", "json"]
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    return json.loads(printed), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def check_usage(path, rows):
    expected = Counter()
    for row in rows:
        expected[row["cluster"]] += float(row["gpu_time"]) / 3600
    usage, seconds = berth("usage", path)
    found = {row["queue"]: row["gpuHours"] for row in usage["rows"]}
    assert found.keys() == expected.keys()
    assert all(math.isclose(found[queue], hours) for queue, hours in expected.items())
    print(f"usage: {expected.total():,.2f} GPU hours, as the plain sum, in {seconds:.1f} s")


def write_copies(rows, copies, path):
    times = [datetime.fromisoformat(row["timestamp"]) for row in rows]
    length = max(times) - min(times)
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        for copy in range(copies):
            pairs = zip(rows, times, strict=True)
            writer.writerows(row | {"timestamp": time + copy * length} for row, time in pairs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path)
    parser.add_argument("--copies", default="1")
    parser.add_argument("--nodes", default="64x8")
    parser.add_argument("--jobs", type=int, help="only so many, the earliest")
    options, for_replay = parser.parse_known_args()
    with options.trace.open(newline="") as file:
        rows = sorted(csv.DictReader(file), key=lambda row: row["timestamp"])
    check_usage(options.trace, rows)
    print(f"{'jobs':>10}{'CPU seconds':>13}{'us a job':>10}{'mean wait, h':>14}")
    for copies in map(int, options.copies.split(",")):
        with tempfile.TemporaryDirectory() as folder:
            write_copies(rows[: options.jobs], copies, path := Path(folder, "trace.csv"))
            reports, seconds = berth("replay", path, "--nodes", options.nodes, *for_replay)
        waits = reports["runs"][0]["waits"]
        jobs, hours = waits["jobs"], waits["meanSeconds"] / 3600
        print(f"{jobs:10,}{seconds:13.1f}{seconds / jobs * 1e6:10.0f}{hours:14.1f}", flush=True)


if __name__ == "__main__":
    main()
