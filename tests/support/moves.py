"""A world whose controllers make evicted pods again, and brute force for the cheapest moves."""

from itertools import chain, combinations, count
from random import Random

from msgspec.structs import replace

from berth.engine.api import CompactionSettings, Evict, Notice, PodGone
from berth.model.gangs import Budget, Membership
from berth.model.pod import Disruption, Owner
from berth.model.selectors import Selector
from tests.support.model import node, pod
from tests.support.queues import World, group
from tests.support.trees import with_gpus

NOW, GPU = 100_000.0, "nvidia.com/gpu"


def machine(name, gpus=8, cpu=64, **fields):
    return replace(with_gpus(node(name, cpu, 512), gpus), **fields)


def waiting(name, gpus, **fields):
    return with_gpus(pod(name, **fields), gpus)


def running(name, gpus, on, age=3600, owner=None, allowed=True, terms=None, **fields):
    disruption = Disruption(allowed, **(terms or {}))
    owner = Owner("Deployment", name) if owner is None else owner or None
    fields |= {"owner": owner, "started": NOW - age, "disruption": disruption}
    return waiting(name, gpus, on=on, **fields)


class Controlled(World):
    """A replacement has its pod's name with a `'`, unless `keeps_names`."""

    def __init__(self, *things, mode="on", keeps_names=False, **settings):
        self.moves, self.notices, self._keeps_names = {}, {}, keeps_names
        self._serial, self.leaving = count(), []
        super().__init__(compaction=CompactionSettings(mode, **settings))
        self.now = NOW
        self.run(*things)

    def replacements_come(self, most=None):
        coming, self.leaving = self.leaving[:most], self.leaving[most:] if most else []
        for old in coming:
            name = old.name if self._keeps_names else f"{old.name}'"
            self.run(replace(old, uid=f"{old.name}'", name=name, node=None, started=None))
        return self

    def all_move(self):
        while self.leaving:
            self.victims_leave().replacements_come()
        return self

    def ends(self, *names):
        return self.run(*map(PodGone, names))

    @property
    def reserved(self):
        return sorted(
            node for each in self.engine.reservations.nominations.values() for node in each.nodes
        )

    def _carry_out(self, decision):
        if isinstance(decision, Evict) and decision.to:
            self.moves[decision.pod.name] = decision
            self.leaving.append(decision.pod)
        elif isinstance(decision, Notice):
            self.notices[decision.pod.name] = decision.evict_at
        super()._carry_out(decision)


def draw(seed):
    """Three or four nodes, up to eight running pods of which some are a gang, and a job."""
    chance = Random(seed)
    nodes = [machine(f"n{n}", chance.choice([4, 8, 8]), 16) for n in range(chance.randint(3, 4))]
    free, pods = {it.name: [it.allocatable[GPU], 16] for it in nodes}, []
    for number in range(8):
        gpus, cpu, on = (
            chance.choice([1, 1, 2, 2, 3, 4]),
            chance.randint(1, 6),
            chance.choice(nodes),
        )
        if gpus <= free[on.name][0] and cpu <= free[on.name][1]:
            free[on.name] = [free[on.name][0] - gpus, free[on.name][1] - cpu]
            fields = {"labels": {"app": chance.choice("xyy")}, "allowed": chance.random() > 0.1}
            if chance.random() < 0.25:
                fields |= {"membership": Membership("old"), "owner": Owner("StatefulSet", "old")}
            age = chance.choice([300, *[chance.randint(600, 9000)] * 9])
            pods.append(running(f"r{number}", gpus, on.name, age, cpu=cpu, **fields))
    size, gpus = chance.choice([1, 1, 2]), chance.choice([4, 6, 8])
    member = Membership("new") if size > 1 else None
    job = [waiting(f"m{n}", gpus, cpu=chance.randint(2, 9), membership=member) for n in range(size)]
    objects = group("old", sum(bool(it.membership) for it in pods) or 1), group("new", size)
    return nodes, pods, job, chance.randint(0, 3), objects


def least_lost(nodes, pods, job, budget):
    """In GPU seconds. None if no moves will do."""
    gang = [it for it in pods if it.membership]
    units = [[it] for it in pods if not it.membership] + [gang] * bool(gang)
    units = [u for u in units if all(it.disruption.allowed and it.started <= NOW - 600 for it in u)]
    sets = ([*chain(*it)] for n in range(len(units) + 1) for it in combinations(units, n))
    for moved in sorted(sets, key=lost):
        free = {it.name: (it.allocatable[GPU], it.allocatable["cpu"]) for it in nodes}
        for each in (it for it in pods if it not in moved):
            free[each.node] = _less(free[each.node], each)
        covered = sum(it.demand.labels["app"] == "x" for it in moved)
        if covered <= budget and _fit(list(free.values()), [*job, *moved]):
            return lost(moved)
    return None


def lost(pods):
    return sum(it.demand.resources[GPU] * (NOW - it.started) for it in pods)


def verdict(seed):
    """`free`, `moves` or `blocked` if Berth is right; else what is wrong, in capitals."""
    nodes, pods, job, budget, objects = draw(seed)
    limit = Budget("default", "x", Selector.of({"app": "x"}), budget)
    world = Controlled(*nodes, *objects, limit, *pods, *job).all_move()
    least, own = least_lost(nodes, pods, job, budget), lost(it.pod for it in world.moves.values())
    if world.reserved or sum(name[0] == "r" for name in world.running) != len(pods):
        return "NOT CLEAN"
    if job[0].uid not in world.running:
        return "MOVES IN VAIN" if own else "blocked" if least is None else "MISSED"
    return "WRONG COST" if own != least else "moves" if own else "free"


def _less(free, each):
    return free[0] - each.demand.resources[GPU], free[1] - each.demand.resources["cpu"]


def _fit(free, pods):
    return not pods or any(
        min(left := _less(room, pods[0])) >= 0 and _fit([*free[:n], left, *free[n + 1 :]], pods[1:])
        for n, room in enumerate(free)
    )
