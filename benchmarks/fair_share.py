"""Philly's teams on 64 nodes, by their use over time, beside YuniKorn's order by present use.

    .venv/bin/python -m benchmarks.fair_share FILE [--half-life 7d]

`trace` replays the jobs as they were submitted. A light team has under 2% of all GPU hours.
`backlog` gives the three teams with most jobs the weights 3, 2 and 1. Beside the other teams' first
month, each submits at once as many of its jobs as would last it a month. Their parts of the GPU
hours that the three get are then taken week by week, while all still wait.
"""

import argparse
import json
import statistics
import sys
from collections import Counter

from berth.formats.yunikorn.reader import read_text
from berth.model.usage import DAY
from berth.offline.replay.replaying import read_trace
from berth.offline.replay.simulation import Simulation

WEEK, MONTH, WEIGHTS, LIGHT, GPUS = 7 * DAY, 30 * DAY, (3, 2, 1), 0.02, 64 * 8


def queues(teams, half_life, weights):
    leaves = [
        {"name": team, "properties": {"berth.fair-share.weight": str(weights.get(team, 1))}}
        for team in teams
    ]
    root = {"name": "root", "submitacl": "*", "queues": leaves}
    root["properties"] = {"berth.fair-share.half-life": half_life}
    return read_text(json.dumps({"partitions": [{"name": "default", "queues": [root]}]})).config


def waits(trace, half_life):
    hours = Counter()
    for job in trace.jobs:
        hours[job.queue] += job.size * job.runs_for
    light = {team for team in hours if hours[team] < LIGHT * hours.total()}
    runs = Simulation(trace, None, "backfill", queues(hours, half_life, {})).run()
    for name, is_light in ((f"{len(light)} light teams", True), ("the others", False)):
        own = (it.start - it.job.submitted for it in runs if (it.job.queue in light) == is_light)
        print(f"  {name} wait {statistics.mean(own) / 3600:.2f} h on average")


def parts(trace, half_life):
    counts = Counter(job.queue for job in trace.jobs)
    weights = {
        team: weight for (team, _), weight in zip(counts.most_common(3), WEIGHTS, strict=True)
    }
    first = min(job.submitted for job in trace.jobs)
    jobs = [it for it in trace.jobs if it.queue not in weights and it.submitted < first + MONTH]
    for team, weight in weights.items():
        left = GPUS * 1000 * MONTH * weight / sum(WEIGHTS)
        for job in (each for each in trace.jobs if each.queue == team):
            if left > 0:
                jobs.append(job._replace(submitted=first))
            left -= job.size * min(job.runs_for, MONTH)
    runs = Simulation(
        trace._replace(jobs=jobs), None, "backfill", queues(counts, half_life, weights)
    ).run()
    last = min(max(it.start for it in runs if it.job.queue == team) for team in weights)
    for week in range(int((last - first) // WEEK)):
        start, used = first + week * WEEK, Counter()
        for run in (it for it in runs if it.job.queue in weights):
            used[run.job.queue] += run.job.size * max(
                min(run.end, start + WEEK) - max(run.start, start), 0
            )
        got = [used[team] / used.total() for team in weights]
        off = max(
            abs(it * sum(WEIGHTS) / weight - 1) for it, weight in zip(got, WEIGHTS, strict=True)
        )
        print(f"  week {week + 1}: {', '.join(f'{it:.1%}' for it in got)}; at most {off:.1%} off")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file")
    parser.add_argument("--half-life", default="7d")
    parser.add_argument("--only", choices=("trace", "backlog"))
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    trace = read_trace("64x8", options.file)
    for name, measure in {"trace": waits, "backlog": parts}.items():
        for half_life in (options.half_life, "off") if options.only in (None, name) else ():
            print(f"{name}, half-life {half_life}:")
            measure(trace, half_life)


if __name__ == "__main__":
    main()
