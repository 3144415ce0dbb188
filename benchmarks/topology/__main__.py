"""Gangs on a network of blocks and racks.

    .venv/bin/python -m benchmarks.topology trees [--cases 10000] [--seed 0]
    .venv/bin/python -m benchmarks.topology philly FILE [--nodes 96]
    .venv/bin/python -m benchmarks.topology large

`trees` judges small cases against brute force, and exits with 1 if any is wrong. `philly` replays
that trace beside Kueue's best-fit rule. `large` times gangs of 1,024 on 5,000 nodes.
"""

import argparse
import sys
from collections import Counter
from pathlib import Path

from benchmarks.topology import large, philly
from tests.support import trees


def judge(options):
    kinds, wrong = Counter(), 0
    for seed in range(options.seed, options.seed + options.cases):
        case = trees.random_case(seed)
        fewest = trees.fewest_victims(case)
        outcome = "waits" if fewest is None else "evicts" if fewest else "fits"
        kinds["like pods" if case.is_alike else "unlike pods", outcome] += 1
        if faults := list(trees.faults(seed)):
            wrong += 1
            print(f"seed {seed}: {'; '.join(faults)}")
    for (pods, outcome), count in sorted(kinds.items()):
        print(f"{pods:12}{outcome:8}{count:7,}")
    print(f"{wrong} wrong")
    sys.exit(bool(wrong))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parts = parser.add_subparsers(required=True)
    (part := parts.add_parser("trees")).set_defaults(run=judge)
    part.add_argument("--cases", type=int, default=10_000)
    part.add_argument("--seed", type=int, default=0, help="of the first case")
    (part := parts.add_parser("philly")).set_defaults(run=lambda it: philly.run(it.file, it.nodes))
    part.add_argument("file", type=Path)
    part.add_argument("--nodes", type=int, default=96)
    parts.add_parser("large").set_defaults(run=lambda _: large.run())
    sys.stdout.reconfigure(line_buffering=True)
    options = parser.parse_args()
    options.run(options)


if __name__ == "__main__":
    main()
