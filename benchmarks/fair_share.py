"""Philly's teams on 64 nodes, by their use over time, beside YuniKorn's order by present use.

    .venv/bin/python -m benchmarks.fair_share FILE [--half-life 7d]

`trace` replays the jobs as they were submitted. A light team has under 2% of all GPU hours.
`backlog` gives three teams the weights 3, 2 and 1: those with most jobs, and then those with most
GPU hours, whose jobs are larger and longer. Each keeps 500 of its own jobs submitted, in a random
order, beside the other teams' jobs as they came. Their parts of the GPU hours that the three get
are taken week by week.
"""

import argparse
import json
import statistics
import sys
from collections import Counter, deque
from itertools import count, cycle
from random import Random

from msgspec.structs import replace

from berth.formats.yunikorn.reader import read_text
from berth.model.usage import DAY
from berth.offline.replay.replaying import read_trace
from berth.offline.replay.simulation import Simulation

WEEK, WEEKS, WEIGHTS, LIGHT, BACKLOG = 7 * DAY, 2, (3, 2, 1), 0.02, 500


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


class Backlogged(Simulation):
    """Whenever a job of these teams ends, its team submits the next of its own."""

    def __init__(self, trace, config, teams, first):
        super().__init__(trace, None, "backfill", config)
        jobs = Random(0).sample(list(self._jobs.values()), len(self._jobs))
        self._next = {team: cycle([job for job in jobs if job.queue == team]) for team in teams}
        self._until, self._serial = first + WEEKS * WEEK, count()
        others = (it for it in self._to_come if it.queue not in teams)
        self._to_come = deque(it for it in others if it.submitted < self._until)
        self._now = first
        for team in list(teams) * BACKLOG:
            self._submit_next(team)

    def _submit_next(self, team):
        job, name = next(self._next[team]), f"again-{next(self._serial)}"
        pod = replace(job.pod, uid=name, name=name)
        self._submit(job._replace(pod=pod, submitted=self._now))

    def _remove(self, job, *, succeeded=False):
        team = self._job_of[self._pods_of[job][0]].queue
        super()._remove(job, succeeded=succeeded)
        if team in self._next and self._now < self._until:
            self._submit_next(team)


def backlogs(trace, half_life):
    hours = Counter()
    for job in trace.jobs:
        hours[job.queue] += job.size * job.runs_for
    for name, counts in {"jobs": Counter(it.queue for it in trace.jobs), "hours": hours}.items():
        print(f" the teams with most {name}")
        parts(trace, half_life, counts)


def parts(trace, half_life, counts):
    weights = dict(zip((team for team, _ in counts.most_common(3)), WEIGHTS, strict=True))
    first = min(job.submitted for job in trace.jobs)
    runs = Backlogged(trace, queues(counts, half_life, weights), weights, first).run()
    for week in range(WEEKS):
        start, used = first + week * WEEK, Counter()
        for run in runs:
            seconds = max(min(run.end, start + WEEK) - max(run.start, start), 0)
            used[run.job.queue] += run.job.size * seconds
        got = [used[team] / sum(used[it] for it in weights) for team in weights]
        pairs = zip(got, WEIGHTS, strict=True)
        off = max(abs(it * sum(WEIGHTS) / weight - 1) for it, weight in pairs)
        shares, busy = ", ".join(f"{it:.1%}" for it in got), used.total() / trace.capacity / WEEK
        print(f"  week {week + 1}: {shares}; at most {off:.1%} off; {busy:.0%} of the GPUs held")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file")
    parser.add_argument("--half-life", default="7d")
    parser.add_argument("--only", choices=("trace", "backlog"))
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    trace = read_trace("64x8", options.file)
    for name, measure in {"trace": waits, "backlog": backlogs}.items():
        for half_life in (options.half_life, "off") if options.only in (None, name) else ():
            print(f"{name}, half-life {half_life}:")
            measure(trace, half_life)


if __name__ == "__main__":
    main()
