"""Berth's placements and victims on tiny random clusters, against brute force.

    .venv/bin/python -m benchmarks.victims [--cases 10000] [--seed 0] [--show SEED]

Each cluster has 2 to 4 nodes, up to 8 running pods, and one job of up to 5 pods. Together they
cover every ledger, budgets, guarantees, maxima, topology and running gangs. It exits with 1 if any
answer is missed, undecided, invalid or dearer than the cheapest.
"""

import argparse
import json
import sys

from tests.support import tiny


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cases", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0, help="of the first case")
    parser.add_argument("--show", type=int, metavar="SEED", help="print one case for `berth plan`")
    options = parser.parse_args()
    if options.show is not None:
        items = list(tiny.documents(tiny.draw(options.show)))
        print(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
        return
    counts, faults = tiny.tally(range(options.seed, options.seed + options.cases))
    for verdict, count in counts.most_common():
        seeds = [str(seed) for seed, fault in faults.items() if fault == verdict]
        print(f"{verdict:16}{count:7,}  {' '.join(seeds[:20])}")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
