"""Two `berth scheduler` processes: killing them, starting them again, and weighing them."""

import itertools
import json
import signal
import statistics
import time
from collections import Counter, defaultdict
from functools import partial
from typing import NamedTuple

import psutil
import urllib3

from benchmarks.soak.judge import LOCK, annotation, label, node_of
from benchmarks.soak.webhook import Webhook
from tests.support.installed import ACCOUNT, Installation
from tests.support.scheduler import Scheduler

BETWEEN_KILLS = 30
SIGNALS = (signal.SIGKILL, signal.SIGTERM)
ROUTES = ("/page/picture", "/waiting", "/metrics", "/ws/v1/partition/default/queues")
SCHEDULERS = ("berth", "volcano", "kai-scheduler")
FLAGS = "--autoscaler", "--compaction=on", *(f"--scheduler-name={each}" for each in SCHEDULERS)
CHART = f"scheduler.names={json.dumps(SCHEDULERS)}", "hami.enabled=true", "kueue.enabled=true"
WARM_UP = 1 / 2
"""The part of a term that its slope leaves out. The last 1,000 applications are remembered, and
at this load it takes five minutes for that many to end."""


class Sample(NamedTuple):
    time: float
    bound: int
    memory: int


class Growth(NamedTuple):
    minutes: float
    pods: int
    first: int
    last: int
    bytes_a_pod: float


def growth(samples):
    """Of one term's memory, by least squares."""
    kept = samples[int(len(samples) * WARM_UP) :]
    first, last = kept[0], kept[-1]
    line = statistics.linear_regression([s.bound for s in kept], [s.memory for s in kept])
    minutes, pods = (last.time - first.time) / 60, last.bound - first.bound
    return Growth(minutes, pods, first.memory, last.memory, line.slope)


def _own_memory(replica):
    """Without mapped files: the kernel drops their pages at will, which would hide a leak."""
    used = psutil.Process(replica.pid).memory_full_info()
    return used.rss - used.shared + used.swap


def _is_delicate(change):
    """Whether a placement is half written: a gang's first member is bound, or a lock is taken."""
    thing = change.object
    if thing["kind"] == "Pod" and node_of(thing) and thing["status"]["phase"] == "Pending":
        return bool(label(thing, "scheduling.x-k8s.io/pod-group"))
    if thing["kind"] == "ResourceClaim":
        return "allocation" in thing["status"] and "deletionTimestamp" not in thing["metadata"]
    return thing["kind"] == "Node" and bool(annotation(thing, LOCK))


class Replicas:
    def __init__(self, cluster, later, random, stack):
        self._later, self._random, self._stack = later, random, stack
        self.spare_leader, self.kills, self.faults = True, Counter(), []
        self.terms = defaultdict(list)
        """By the Lease's holder, samples of its memory."""
        self._started, self._running, self._signalled = [], [], {}
        self._holder, self._identities, self._aimed = "", {}, None
        self._signals = {role: itertools.cycle(SIGNALS) for role in ("leader", "standby")}
        self._routes = itertools.cycle(ROUTES)
        self._webhook, self._ports = Webhook(cluster), {}
        self._installation = Installation(cluster, partial(Scheduler, cluster), *CHART)

    def start(self):
        self._start()
        self._start()
        for replica in self._running:
            replica.wait_for_log("standing by")
        self._later(BETWEEN_KILLS, self._choose_kill)
        self._later(1, self._restart)

    def see(self, change):
        if change.object["kind"] == "Lease":
            self._holder = change.object["spec"].get("holderIdentity", "")
        elif self._aimed == change.object["kind"] and _is_delicate(change) and self._leader():
            self._aimed = None
            self._kill(self._leader(), "leader")

    def weigh(self, bound):
        """After reading the page or another route, as a dashboard does."""
        if leader := self._leader():
            try:
                status = leader.get(route := next(self._routes)).status
            except urllib3.exceptions.HTTPError as error:
                raise RuntimeError(f"the leader does not answer; see {leader.log}") from error
            if status not in (200, 503):  # A new leader is still reading the cluster.
                self.faults.append(f"{route} answered {status}")
            self.terms[self._holder].append(Sample(time.monotonic(), bound, _own_memory(leader)))

    def finish(self):
        for replica in self._started:
            text = replica.log.read_text()
            if "Traceback" in text:
                self.faults.append(f"{replica.log.name} has a traceback")
            if f'{ACCOUNT}\\" cannot' in text:
                self.faults.append(f"{replica.log.name} lacked a right that the chart should give")

    def _start(self):
        port, serving = self._webhook.new_server()
        replica = self._stack.enter_context(self._installation.start(*FLAGS, *serving))
        self._ports[replica] = port
        self._started.append(replica)
        self._running.append(replica)

    def _leader(self):
        living = [each for each in self._running if each not in self._signalled]
        if self._holder and self._holder not in self._identities:
            for replica in living:
                if replica.logged(f"leading as {self._holder}"):
                    self._identities[self._holder] = replica
        leader = self._identities.get(self._holder)
        return leader if leader in living and leader.poll() is None else None

    def _choose_kill(self):
        self._later(BETWEEN_KILLS, self._choose_kill)
        aim = self._random.choice(("Pod", "Pod", "Node", "ResourceClaim", None))
        if aim and not self.spare_leader:
            self._aimed = aim
        elif leader := self._leader():
            for standby in self._running:
                if standby is not leader and standby.logged("standing by"):
                    self._kill(standby, "standby")

    def _kill(self, replica, role):
        self._signalled[replica] = number = next(self._signals[role])
        self.kills[f"{number.name} to a {role}"] += 1
        replica.send_signal(number)

    def _restart(self):
        self._later(1, self._restart)
        if leader := self._leader():
            self._webhook.point_to(self._ports[leader])
        for replica in [each for each in self._running if each.poll() is not None]:
            expected = {signal.SIGKILL: -signal.SIGKILL, signal.SIGTERM: 0}
            if replica not in self._signalled:
                replica.assert_running()
            if replica.returncode != expected[self._signalled[replica]]:
                self.faults.append(f"{replica.log.name} ended with status {replica.returncode}")
            self._running.remove(replica)
            self._start()
