"""New pods that fit, each timed from the request that creates it to the sight of its binding."""

import itertools
import math
import time
from dataclasses import dataclass

from benchmarks.soak.judge import name_of, node_of
from benchmarks.soak.nodes import unless_gone
from tests.support.busy.teams import SYSTEM, queue_of
from tests.support.installed import queued
from tests.support.objects import namespace
from tests.support.scheduler import condition_of

NAMESPACE = "probes"
_PODS = f"/api/v1/namespaces/{NAMESPACE}/pods"
_SIZES = [(f"{cpu}m", f"{mib}Mi") for cpu in (10, 20, 30) for mib in (16, 32, 64)]
_LIFETIME = 5
"""Seconds from its binding. Probes that stayed would use up the room that the next ones need."""


@dataclass
class Probe:
    sent: float
    created: float = math.inf
    bound: float = math.inf
    refusal: str = ""

    @property
    def seconds(self):
        return self.bound - self.sent


def percentile(values, percent):
    """By nearest rank, so it is one of the values."""
    return sorted(values)[math.ceil(len(values) * percent / 100) - 1]


class Probes:
    """They have the lowest priority, and go to the CPU pool through the queue without a limit."""

    def __init__(self, api, loop):
        self._api, self._loop, self._sizes = api, loop, itertools.cycle(_SIZES)
        self._probes, self._stopped = {}, False
        api.create(namespace(NAMESPACE))
        loop.watch(_PODS, self._see)  # Their own, so that other pods' changes are not read first.

    def start(self, rate):
        self._send(time.monotonic(), 1 / rate)

    def stop(self):
        self._stopped = True

    def sent_between(self, start, end):
        return [probe for probe in self._probes.values() if start <= probe.sent < end]

    def are_bound(self):
        return all(probe.bound < math.inf for probe in self._probes.values())

    def _send(self, due, interval):
        """On a fixed beat. Waiting for the last one would leave a stall with too few samples."""
        if not self._stopped:
            name = f"probe-{len(self._probes)}"
            self._probes[name] = Probe(time.monotonic())
            self._loop.write(self._create, name, *next(self._sizes))
            self._loop.later(
                due + interval - time.monotonic(), self._send, due + interval, interval
            )

    def _create(self, name, cpu, memory):
        where = {"namespace": NAMESPACE, "nodeSelector": {"pool": "cpu"}}
        self._api.create(queued(name, queue_of(SYSTEM), cpu=cpu, memory=memory, **where))
        self._probes[name].created = time.monotonic()

    def _see(self, pod, _gone, when):
        probe = self._probes[name_of(pod)]
        if not node_of(pod):
            probe.refusal = condition_of(pod).get("message", probe.refusal)
        elif probe.bound == math.inf:
            probe.bound = when
            self._loop.later(_LIFETIME, self._loop.write, self._remove, name_of(pod))

    def _remove(self, name):
        with unless_gone():
            self._api.delete(f"{_PODS}/{name}")
