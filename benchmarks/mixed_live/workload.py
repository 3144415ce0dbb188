"""The cluster's own pods: what their kubelets would do, their ends, and counts of what happens."""

import time
from collections import Counter
from typing import NamedTuple

from benchmarks.mixed_live import probes
from benchmarks.soak.judge import awaits_plugin, is_leaving, label, name_of, node_of
from benchmarks.soak.nodes import TO_STOP, unless_gone
from tests.support.busy.pools import POD_GROUP
from tests.support.busy.teams import SYSTEM
from tests.support.scheduler import condition_of

ENDED, BOUND, EVICTED = "ended", "bound from the backlog", "evicted"


class Running(NamedTuple):
    pool: str
    job: str


def _pool(pod):
    return pod["spec"]["nodeSelector"]["pool"]


class Workload:
    def __init__(self, api, loop, random):
        self._api, self._loop, self._random = api, loop, random
        self.waiting = {}
        """By its path, the reason in each one's condition, or None before it has one."""
        self.counts = Counter()
        """By what happened, and in which pool."""
        self.gone = set()
        """The UIDs of those that ran."""
        self._last_move = time.monotonic()
        self._running, self._starting, self._ended, self._leaving = {}, set(), set(), set()
        loop.watch("/api/v1/pods", self._see)

    def has_rested(self, seconds):
        return (
            time.monotonic() > self._last_move + seconds
            and not (self._starting or self._leaving)
            and all(self.waiting.values())
        )

    def end_pods(self, rate, due=None):
        """Ends a job at random, again and again. A gang ends whole, and a longer pause follows."""
        jobs = sorted({each.job for each in self._running.values()})
        job = self._random.choice(jobs) if jobs else None
        paths = [path for path, each in self._running.items() if each.job == job]
        for path in paths:
            self._ended.add(path)
            self.counts[ENDED, self._running.pop(path).pool] += 1
            self._loop.write(self._delete, path, 30)
        due = (due or time.monotonic()) + max(1, len(paths)) / rate
        self._loop.later(due - time.monotonic(), self.end_pods, rate, due)

    def _see(self, pod, gone, when):
        namespace = pod["metadata"]["namespace"]
        if namespace in (SYSTEM, probes.NAMESPACE):
            return
        path = f"/api/v1/namespaces/{namespace}/pods/{name_of(pod)}"
        if not node_of(pod):
            self.waiting[path] = condition_of(pod).get("reason")
            if gone or pod["status"]["phase"] == "Failed":
                del self.waiting[path]
            return
        if path in self.waiting:
            del self.waiting[path]
            self._moved(BOUND, pod, when)
            self._starting.add(path)
        if gone:
            self._leaving.discard(path)
            self.gone.add(pod["metadata"]["uid"])
        elif is_leaving(pod):
            self._stop(path, pod, when)
        elif pod["status"]["phase"] == "Running":
            if path not in self._ended:
                self._running[path] = Running(_pool(pod), label(pod, POD_GROUP) or path)
        elif path in self._starting and not awaits_plugin(pod):
            self._starting.remove(path)
            self._loop.write(self._start, path)

    def _stop(self, path, pod, when):
        if path not in self._leaving:
            self._leaving.add(path)
            self._starting.discard(path)
            self._running.pop(path, None)
            if path not in self._ended:
                self._moved(EVICTED, pod, when)
            self._loop.later(TO_STOP, self._loop.write, self._delete, path, 0)

    def _moved(self, how, pod, when):
        self.counts[how, _pool(pod)] += 1
        self._last_move = when

    def _start(self, path):
        with unless_gone():
            self._api.patch(f"{path}/status", {"status": {"phase": "Running"}})

    def _delete(self, path, grace):
        with unless_gone():
            self._api.delete(path, grace)
