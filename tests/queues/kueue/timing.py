"""Kueue's cycles under the timings that a real one may have, to tell its races from faults.

A real victim keeps its quota until its job's controller has stopped it, parked workloads return
by a timer, reservations are dated by the second, and cohorts are visited in the order of a map.
If a pod group's last pod goes before Kueue notes that it lacks pods, its Workload queues again
without any, and nothing makes it give its quota back a second time.
"""

import contextlib
import math
import random
from unittest import mock

from berth.queues.kueue import admission
from berth.queues.kueue.cycles import Cycles

_MOST_CYCLES = 150


class Timed(Cycles):
    def __init__(self, rng, *arguments):
        super().__init__(*arguments)
        self._random, self._leaving = rng, {}
        self._deserted = set()
        self._longest, self._waking = rng.choice((0, 1, 2, 4)), rng.choice((0.02, 0.1, 0.4))

    def settle(self):
        for _ in range(_MOST_CYCLES):
            for node in self.tree.nodes:
                self._random.shuffle(node.cohorts)
            self.run_cycle()
            self._changes += 1
            for victim, (*held, due) in list(self._leaving.items()):
                self._stay(victim, *held) if due > self._cycle else self._leave(victim)
            if self._random.random() < self._waking:
                for pending in self.pending.values():
                    pending.wake()
        if not self._deserted.isdisjoint(self._leaving):
            return
        self._longest = 0
        for victim in list(self._leaving):
            self._leave(victim)
        self._changes += 1
        super().settle()

    def _evict(self, victim, preemptor):
        if self._longest or victim in self._deserted:
            due = self._cycle + self._random.randint(0, self._longest)
            due = math.inf if victim in self._deserted else due
            self._leaving.setdefault(victim, (victim.holder, victim.reservation, due))
        super()._evict(victim, preemptor)

    def requeue(self, victim):
        if victim in self._leaving:
            return
        is_group = not victim.workload.requeues and victim.workload.pod_sets[0].count > 1
        if is_group and self._random.random() < 0.3:
            self._deserted.add(victim)
            self.pending[victim.queue].add(victim)
        else:
            super().requeue(victim)

    def _stay(self, victim, holder, reservation):
        if victim.holder is None:
            victim.holder, victim.reservation, victim.turn = holder, reservation, -1
            holder.queue.add(holder.usage)
            holder.queue.enlist(holder)

    def _leave(self, victim):
        holder, *_ = self._leaving.pop(victim)
        if victim.holder:
            holder.queue.add(holder.usage, -1)
            holder.queue.delist(holder)
        victim.holder, victim.reservation, victim.turn = None, None, 0
        self.requeue(victim)

    def _reserve(self, head):
        super()._reserve(head)
        holder = head.state.holder
        holder.queue.delist(holder)
        head.state.holder = holder._replace(age=(holder.age[0], self._random.randrange(99), ""))
        holder.queue.enlist(head.state.holder)


@contextlib.contextmanager
def timed(seed):
    """Plans inside it admit under the timing of that seed."""
    rng = random.Random(seed)
    with mock.patch.object(admission, "Cycles", lambda *arguments: Timed(rng, *arguments)):
        yield
