"""Many seeds of the whole-system simulation, or one of them event by event.

python -m benchmarks.simulate --events 1000000 --answers-every 50 --journal run.jsonl
python -m benchmarks.simulate --replay 17
"""

import argparse
import itertools
import json
import logging
import subprocess
import sys
import time
import traceback
from collections import Counter
from functools import partial
from pathlib import Path

from tests.support.simulation import History
from tests.support.simulation.coverage import LEDGERS
from tests.support.simulation.dialects import DIALECTS

COLUMNS = "granted", "refused", "preempted for"


def commit():
    command = ["git", "describe", "--always", "--dirty"]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip() or "unknown"


def play(history, version):
    started, fault = time.process_time(), None
    try:
        history.run()
    except Exception as error:
        fault = "".join(traceback.format_exception_only(error))
        print(fault, file=sys.stderr, flush=True)
    seconds = time.process_time() - started
    row = {"seed": history.seed, "commit": version, "fault": fault, "CPU seconds": seconds}
    return row | history.counts


def report(rows):
    total = Counter()
    for row in rows:
        total.update({name: n for name, n in row.items() if isinstance(n, int | float)})
    print(f"{'':10}", *(f"{column:>14}" for column in COLUMNS))
    for ledger in LEDGERS:
        print(f"{ledger:10}", *(f"{total.pop(f'{c} {ledger}', 0):14,}" for c in COLUMNS))
    del total["seed"]
    for name, count in sorted(total.items()):
        print(f"{count:12,.0f}  {name}")
    for version in dict.fromkeys(row["commit"] for row in rows):
        own = [row for row in rows if row["commit"] == version]
        seeds, events = [row["seed"] for row in own], sum(row["events"] for row in own)
        print(f"{version}: {len(own):,} seeds in {min(seeds)}-{max(seeds)}, {events:,} events")
    print("failed seeds:", *[row["seed"] for row in rows if row["fault"]] or ["none"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=20_000, help="stop after this many")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--journal", type=Path, help="note each seed here; skip those that passed")
    parser.add_argument("--replay", type=int, metavar="SEED", help="print all that happens")
    parser.add_argument("--check-every", type=int, default=1, help="events; 0 for never")
    parser.add_argument("--answers-every", type=int, default=1, help="checks, for their slow part")
    parser.add_argument("--changes", type=int, default=60, help="to the cluster, in each seed")
    parser.add_argument("--focus", choices=LEDGERS, help="the ledger that most jobs concern")
    parser.add_argument("--dialect", choices=DIALECTS, help="in place of a queue file")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    history = partial(
        History,
        changes=options.changes,
        check_every=options.check_every,
        answers_every=options.answers_every,
        focus=options.focus,
        dialect=options.dialect,
    )
    if options.replay is not None:
        history(options.replay, log=print).run()
        return
    journal, version = options.journal, commit()
    earlier = journal.read_text().splitlines() if journal and journal.exists() else []
    rows = {row["seed"]: row for row in map(json.loads, earlier) if not row["fault"]}
    events = sum(row["events"] for row in rows.values())
    for seed in (seed for seed in itertools.count(options.first) if seed not in rows):
        if events >= options.events:
            break
        rows[seed] = play(history(seed), version)
        events += rows[seed]["events"]
        if journal:
            with journal.open("a") as file:
                print(json.dumps(rows[seed]), file=file)
    report(list(rows.values()))
    sys.exit(any(row["fault"] for row in rows.values()))


if __name__ == "__main__":
    main()
