"""Philly's jobs on eight-GPU nodes, in racks of 4 and blocks of 16: Berth beside Kueue's rule."""

import csv
import heapq
import math
import statistics
from collections import deque
from datetime import datetime
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from berth.engine import api
from berth.model.gangs import Gang
from berth.model.topology import Topology
from tests.support.model import node, pod
from tests.support.trees import member, with_gpus

GPUS, RACK, BLOCK = 8, 4, 16


class Job(NamedTuple):
    submitted: float
    name: str
    seconds: float
    gpus: int

    @property
    def pods(self):
        return math.ceil(self.gpus / GPUS)

    @property
    def each(self):
        return min(self.gpus, GPUS)


def read(path):
    with path.open(newline="") as file:
        rows = list(csv.DictReader(file))
    times = (datetime.fromisoformat(f"{row['timestamp']}Z").timestamp() for row in rows)
    return sorted(
        Job(time, f"j{at}", float(row["duration"]), int(row["num_gpus"]))
        for at, (time, row) in enumerate(zip(times, rows, strict=True))
    )


class Berth:
    """The engine as it is by default. Without a Topology it knows of no rack."""

    def __init__(self, nodes, knows_racks):
        self._engine, self._jobs, self._pods = api.Engine(), {}, {}
        if knows_racks:
            self._engine.handle(api.ObjectSeen(Topology("Kueue", "net", ("block", "rack"))), 0)
        for at in range(nodes):
            each = node(f"{at:04}", 96, block=str(at // BLOCK), rack=str(at // RACK))
            self._engine.handle(api.NodeSeen(with_gpus(each, GPUS)), 0)

    @property
    def next_wake(self):
        return self._engine.next_wake

    def submit(self, job, now):
        pods = [with_gpus(pod(job.name, created=now), job.each)]
        if job.pods > 1:
            pods = [member(rank, GPUS, gang=job.name, created=now) for rank in range(job.pods)]
            gang = Gang("default", job.name, job.pods)
            pods = [replace(it, membership=replace(it.membership, declared=gang)) for it in pods]
        self._pods[job] = pods
        for each in pods:
            self._jobs[each.uid] = job
            self._engine.handle(api.PodSeen(each), now)

    def end(self, job, now):
        for each in self._pods.pop(job):
            self._engine.handle(api.PodGone(each.uid, succeeded=True), now)

    def start(self, now):
        started, decisions = {}, self._engine.decide(now)
        while decisions or self._engine.busy:
            for each in (it for it in decisions if isinstance(it, api.Placed)):
                self._engine.handle(
                    api.PodSeen(replace(each.pod, node=each.node, started=now)), now
                )
                started.setdefault(self._jobs[each.pod.uid], []).append(int(each.node))
            decisions = self._engine.decide(now)
        return started


class Kueue:
    """BestEffortFIFO, with BestFit for a preferred rack, as Kueue's documents describe them.

    A job of one pod prefers a rack too, or else is unconstrained, and takes the fullest node.
    """

    next_wake = None

    def __init__(self, nodes, small_jobs_prefer):
        self._free, self._small_jobs_prefer = np.full(nodes, GPUS), small_jobs_prefer
        self._waiting, self._nodes = {}, {}

    def submit(self, job, now):
        self._waiting.setdefault((job.pods, job.each), deque()).append(job)

    def end(self, job, now):
        self._free[self._nodes.pop(job)] += job.each

    def start(self, now):
        started, sizes = {}, {size for size, jobs in self._waiting.items() if jobs}
        while sizes:
            job = min(self._waiting[size][0] for size in sizes)
            room, waiting = self._free // job.each, self._waiting[job.pods, job.each]
            if fits := room.sum() >= job.pods:
                started[job] = self._nodes[job] = self._place(room, waiting.popleft())
                self._free[started[job]] -= job.each
            if not (fits and waiting):
                sizes.remove((job.pods, job.each))
        return started

    def _place(self, room, job):
        if job.pods == 1 and not self._small_jobs_prefer:
            return self._descend(room, range(len(room)), 1, [1])
        for sizes in ([RACK, 1], [BLOCK, RACK, 1]):
            if (
                max(room[at : at + sizes[0]].sum() for at in range(0, len(room), sizes[0]))
                >= job.pods
            ):
                break
        return self._descend(room, range(len(room)), job.pods, sizes)

    def _descend(self, room, nodes, wanted, sizes):
        """The roomiest until one can hold the rest, and for that the tightest."""
        if not sizes:
            return [nodes[0]] * wanted
        parts = (nodes[at : at + sizes[0]] for at in range(0, len(nodes), sizes[0]))
        holds, taken = {part: room[part.start : part.stop].sum() for part in parts}, []
        while wanted:
            enough = [part for part in holds if holds[part] >= wanted]
            part = min(enough, key=holds.get) if enough else max(holds, key=holds.get)
            count = min(holds.pop(part), wanted)
            taken += self._descend(room, part, count, sizes[1:])
            wanted -= count
        return taken


def replay(jobs, scheduler):
    """Each job's wait and nodes."""
    to_come, ends, runs = deque(jobs), [], {}
    while len(runs) < len(jobs):
        moments = to_come and to_come[0].submitted, ends and ends[0][0], scheduler.next_wake
        now = min(filter(None, moments))
        while ends and ends[0][0] <= now:
            scheduler.end(heapq.heappop(ends)[1], now)
        while to_come and to_come[0].submitted <= now:
            scheduler.submit(to_come.popleft(), now)
        for job, nodes in scheduler.start(now).items():
            runs[job] = now - job.submitted, nodes
            heapq.heappush(ends, (now + job.seconds, job))
    return runs


def row(name, runs):
    gangs = [run for job, run in runs.items() if job.pods > 1]
    waited = [run for run in gangs if run[0]]
    counts = len(gangs), extra(gangs, RACK), extra(waited, RACK), extra(gangs, BLOCK)
    wait = statistics.mean(wait for wait, _ in runs.values())
    print(f"{name:40}{''.join(f'{each:14}' for each in counts)}{wait:14.1f}")


def extra(runs, size):
    """The domains of that size that they span above their minimum."""
    return sum(len({it // size for it in on}) - math.ceil(len(on) / size) for _, on in runs)


def run(path, nodes):
    jobs = read(path)
    headings = "Gangs", "Extra racks", "after a wait", "Extra blocks", "Mean wait, s"
    print(f"{'':40}{''.join(f'{each:>14}' for each in headings)}")
    row("Kueue's rule, small jobs unconstrained", replay(jobs, Kueue(nodes, False)))
    row("Kueue's rule, all jobs prefer a rack", replay(jobs, Kueue(nodes, True)))
    row("Berth without a tree", replay(jobs, Berth(nodes, knows_racks=False)))
    row("Berth", replay(jobs, Berth(nodes, knows_racks=True)))
