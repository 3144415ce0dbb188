"""Compaction while pods, nodes and queues come and go, also between the slices of one round."""

from collections import Counter
from itertools import count
from random import Random

import pytest
from msgspec.structs import replace

from berth.engine.api import Evict, EvictionFailed, NodeGone, PodGone, Refused, codes
from berth.engine.moves.compaction import WOULD_MOVE, Compaction
from berth.model.gangs import Membership, Role
from berth.model.node import CORDON
from berth.model.pod import Owner
from tests.support.moves import Controlled, machine, running, waiting
from tests.support.queues import group, job, queues

TREES = [
    queues(text)
    for text in (
        "{name: a}, {name: b}",
        "{name: a, resources: {max: {nvidia.com/gpu: 16}}}, {name: b}",
        "{name: b}",
    )
]


class Churn(Controlled):
    """In a `calm` one, pods only come, end and move, so that every move must succeed."""

    def __init__(self, seed, mode, calm):
        self.chance, self.calm, self.numbers = Random(seed), calm, count()
        self.seen, self.served = Counter(), set()
        nodes = [machine(name) for name in "abcd"]
        super().__init__(TREES[0], *nodes, mode=mode, empty_below=self.chance.choice([0, 0.3]))
        for each in nodes:
            self.arrive(self.chance.choice([1, 1, 2]), each.name)
        self.arrive(8)

    def arrive(self, gpus=None, on=None):
        chance, name = self.chance, f"p{next(self.numbers)}"
        size, gpus = chance.choice([1, 1, 2, 3]), gpus or chance.choice([1, 2, 7, 8, 8])
        size = min(size, chance.choice([1, 2])) if gpus > 2 else size
        fields = {
            "submission": job(name, chance.choice("ab")).submission,
            "terms": {"notice": chance.choice([0, 0, 30])},
            "owner": Owner("StatefulSet", name),
            "priority": chance.choice([0, 0, 5]),
            "preempts": not self.calm,
        }
        objects = []
        if size > 1 and chance.random() < 0.3:
            role = Role("w", size, waiting("", gpus).demand)
            gang = group(name, size, roles=(role,), style="Soft", timeout=5000)
            fields["membership"] = Membership(name, "w", declared=gang)
        elif size > 1 or chance.random() < 0.3:
            objects.append(group(name, chance.randint(1, size)))
            fields["membership"] = Membership(name)
        pods = [running(f"{name}-{n}", gpus, on, **fields) for n in range(size)]
        self.carry_out(self.send(*objects, *pods))

    def carry_out(self, decisions):
        for decision in decisions:
            self._carry_out(decision)

    def send(self, *things):
        """What an event sets off is carried out too."""
        self.carry_out(super().send(*things))
        return []

    def one_slice(self):
        self.carry_out(self.engine.decide(self.now, self.chance.choice([1, 256])))
        self.engine.check()

    def happen(self):
        chance, engine = self.chance, self.engine
        calm = ["arrive"] * 2 + ["wait"] * 3 + ["leave", "come", "come", "end"]
        kind = chance.choice(calm if self.calm else [*calm, "node", "queues", "change", "drop"])
        name, tasks = chance.choice("abcd"), [it.pod for it in engine.tasks.values()]
        if kind == "arrive":
            self.arrive()
        elif kind == "wait" and not (self.calm and self.reserved):
            self.now += chance.choice([10, 60, 200])
        elif kind == "wait":
            self.now += 5
        elif kind == "leave":
            self.send(*(PodGone(uid) for uid, it in self.pods.items() if it.terminating))
        elif kind == "come" and self.leaving:
            old = self.leaving.pop(0)
            self.send(replace(old, uid=f"{old.uid}'", name=f"{old.name}'", node=None, started=None))
        elif kind == "end" and (lone := [u for u, it in self.pods.items() if not it.membership]):
            self.served.discard(uid := chance.choice(lone))
            self.send(PodGone(uid))
        elif kind == "node":
            cordoned = machine(name, cordoned=True, taints=(CORDON,))
            self.send(chance.choice([NodeGone(name), cordoned, machine(name), machine(name, 4)]))
        elif kind == "queues":
            self.send(chance.choice(TREES))
        elif kind == "change" and tasks:
            pod = chance.choice(tasks)
            self.send(replace(pod, submission=job(pod.name, chance.choice("ab")).submission))
        elif kind == "drop" and (uids := [*engine.tasks, *self.pods]):
            self.send(PodGone(chance.choice(uids)))
        for _ in range(chance.randint(0, 4)):
            self.one_slice()

    def come_to_rest(self):
        for _ in range(60):
            self.run().victims_leave().all_move()
            if not (self.reserved or Compaction in self.engine.state.timers):
                return
            self.now = max(self.engine.next_wake, self.now + 30 * (1 if self.reserved else 30))
        raise AssertionError("it never comes to rest")

    def _carry_out(self, decision):
        if isinstance(decision, Evict):
            if decision.pod.uid not in self.pods:
                return
            if not self.calm and self.chance.random() < 0.2:
                self.send(EvictionFailed(decision.pod.uid))
                return
            self.seen["on"] += bool(decision.to)
            self.served.update([decision.preemptor.uid] if decision.preemptor else [])
        elif isinstance(decision, Refused):
            self.seen["report"] += WOULD_MOVE in codes(decision.reasons)
        super()._carry_out(decision)


def lived(seed, mode, calm):
    world = Churn(seed, mode, calm)
    for _ in range(25):
        world.happen()
    world.come_to_rest()
    assert not world.reserved, seed
    if calm:
        assert not [uid for uid in world.engine.tasks if "'" in uid or uid in world.served], seed
    return world.seen


@pytest.mark.parametrize(("mode", "calm"), [("report", False), ("on", False), ("on", True)])
def test_it_comes_to_rest_with_nothing_reserved(mode, calm):
    seen = sum((lived(seed, mode, calm) for seed in range(6)), Counter())
    assert seen[mode] > 3
    assert mode == "on" or not seen["on"]
