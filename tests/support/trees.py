"""Small random trees of blocks and racks, one gang on each, and brute force to judge its places."""

import random
from itertools import combinations, groupby
from typing import NamedTuple

from msgspec.structs import replace

from berth.engine.messages import NodeSeen, PodSeen
from berth.model.frozen import FrozenMap
from berth.model.gangs import Membership
from berth.model.topology import Topology, TopologyConstraint
from tests.support.model import node, pod
from tests.support.queues import World, group

GPU, HOST = "nvidia.com/gpu", "kubernetes.io/hostname"
LEVELS = "zone", "block", "rack"


def with_gpus(thing, count):
    """A node or a pod."""
    if hasattr(thing, "allocatable"):
        return replace(thing, allocatable=FrozenMap({**thing.allocatable, GPU: count}))
    resources = FrozenMap(
        {**thing.demand.resources, GPU: count} if count else thing.demand.resources
    )
    return replace(thing, demand=replace(thing.demand, resources=resources))


def within(level, name="", required=True):
    return TopologyConstraint(level, required, name, "net")


def member(rank, gpus, *constraints, role="", gang="g", **fields):
    membership = Membership(gang, role, constraints, rank=rank)
    return with_gpus(pod(f"{gang}-{role}{rank}", membership=membership, **fields), gpus)


class Case(NamedTuple):
    levels: tuple[str, ...]
    paths: dict[str, tuple[str, ...] | None]
    """By node, down to the node itself. None if it lacks a label."""
    gpus: dict[str, int]
    running: list[tuple[str, int]]
    members: list
    """In the order of their ranks."""
    may_evict: bool

    @property
    def is_alike(self):
        """Its members differ only in their slices, which are of one size."""
        shapes = {
            (it.demand, *((each.key, each.required) for each in it.membership.topology))
            for it in self.members
        }
        sizes = {}
        for constraint, pods in self.groups().items():
            sizes.setdefault((constraint.key, constraint.group[:1]), set()).add(len(pods))
        return len(shapes) == 1 and all(len(each) == 1 for each in sizes.values())

    def groups(self):
        found = {}
        for at, each in enumerate(self.members):
            for constraint in each.membership.topology:
                found.setdefault(constraint, []).append(at)
        return found

    def domain(self, name, level):
        path = self.paths[name]
        return path and path[: (*self.levels, HOST).index(level) + 1]

    def spans(self, nodes):
        levels = *self.levels, HOST
        return [len({self.domain(it, level) or it for it in nodes}) for level in levels]


def random_case(seed):
    chance = random.Random(seed)
    levels = LEVELS[-chance.randint(1, 3) :]
    names = chance.sample("abcdefghij", chance.randint(3, 9))
    paths = {
        it: (*(chance.choice("xyz"[: 2 + (at == "rack")]) for at in levels), it) for it in names
    }
    if chance.random() < 0.2:
        paths[names[-1]] = None
    gpus = {name: chance.choice([1, 2, 2, 3, 4]) for name in names}
    may_evict = chance.random() < 0.25
    busy = chance.sample(names, min(chance.randint(0, 6), len(names)))
    running = [(name, chance.randint(1, gpus[name])) for name in busy]
    return Case(levels, paths, gpus, running, _members(chance, levels, may_evict), may_evict)


def _members(chance, levels, may_evict):
    levels, size = (*levels, HOST), chance.choice([2, 3, 4, 4, 5, 6, 6, 8])
    depth, whole = chance.randrange(len(levels)), []
    if chance.random() < 0.5:
        whole = [within(levels[depth], required=chance.random() < 0.7)]
    slicing, last = [], size
    for name in "st":
        if last > 2 and chance.random() < 0.4:
            depth = chance.randrange(depth if whole or slicing else 0, len(levels))
            last = chance.choice(
                [n for n in range(2, last) if last % n == 0] or [2] * (name == "s") or [last]
            )
            slicing.append((levels[depth], name, last))
    each, leader = chance.choice([1, 1, 2]), chance.choice([None] * 6 + [0, 1, 3])
    return [
        member(
            rank,
            leader if rank == 0 and leader is not None else each,
            *whole,
            *(within(level, f"{name}{rank // size}") for level, name, size in slicing),
            priority=9 * may_evict,
        )
        for rank in range(size)
    ]


def layouts(case, gone=()):
    """Each way to give the members nodes, but for those that only swap like members."""
    free = dict(case.gpus)
    for at, (name, gpus) in enumerate(case.running):
        free[name] -= gpus * (at not in gone)
    names, nodes, groups = sorted(free), [], case.groups()

    def extend(at):
        if at == len(case.members):
            yield list(nodes)
            return
        own, before = case.members[at], case.members[at - 1]
        gpus, constraints = own.demand.resources.get(GPU, 0), own.membership.topology
        is_like = at and (own.demand, constraints) == (before.demand, before.membership.topology)
        for name in names[names.index(nodes[-1]) if is_like else 0 :]:
            nodes.append(name)
            if free[name] >= gpus and all(
                case.domain(name, it.key)
                and case.domain(name, it.key) == case.domain(nodes[groups[it][0]], it.key)
                for it in constraints
                if it.required
            ):
                free[name] -= gpus
                yield from extend(at + 1)
                free[name] += gpus
            nodes.pop()

    return extend(0)


def fewest_victims(case):
    """None if no set would do."""
    everyone = range(len(case.running) if case.may_evict else 0)
    if any(layouts(case, everyone)):
        sets = (it for count in range(len(everyone) + 1) for it in combinations(everyone, count))
        return len(next(it for it in sets if any(layouts(case, it))))
    return None


def play(case, seed=0):
    """The members' nodes, if it starts, and how many pods it evicts."""
    nodes = (
        with_gpus(
            node(name, 64, **dict(zip(case.levels, path or (), strict=False))), case.gpus[name]
        )
        for name, path in case.paths.items()
    )
    running = (with_gpus(pod(f"r{at}", on=it[0]), it[1]) for at, it in enumerate(case.running))
    topology = Topology("Kueue", "net", (*case.levels, HOST))
    world = World(topology, group("g", len(case.members)))
    members = random.Random(seed).sample(case.members, len(case.members))
    for event in (*map(NodeSeen, nodes), *map(PodSeen, (*running, *members))):
        world.engine.handle(event, world.now)  # A check after each would take most of the time.
    world.run().victims_leave()
    places = [world.running[each.uid] for each in case.members if each.uid in world.running]
    return places, len(world.evicted), world


def faults(seed):
    case = random_case(seed)
    places, evicted, world = play(case, seed)
    if (least := fewest_victims(case)) is None:
        yield from ["placed, though nothing fits"] * bool(places or evicted)
        yield from ["undecided"] * ("GangDoesNotFit" not in world.why(case.members[0].name))
        return
    if len(places) < len(case.members):
        yield "wrongly refused"
        return
    if evicted != least:
        yield f"{evicted} victims for {least}"
    for constraint, pods in case.groups().items():
        domains = {case.domain(places[at], constraint.key) for at in pods}
        if constraint.required and (len(domains) > 1 or None in domains):
            yield "a required constraint is broken"
    if case.is_alike:
        gone = [int(name[1:]) for name in world.evicted]
        if (spans := case.spans(places)) != (best := min(map(case.spans, layouts(case, gone)))):
            yield f"spans {spans}, and not {best}"
        for level, span in zip((*case.levels, HOST), spans, strict=True):
            if len(list(groupby(case.domain(it, level) or it for it in places))) > span:
                yield f"ranks are scattered over {level}"
