"""A gang's nodes and victims are one choice."""

import random

import pytest

from berth.model.demand import PodAffinity
from berth.model.topology import TopologyConstraint
from tests.support.model import node, pod, term
from tests.support.queues import World, group, members

HOST = "kubernetes.io/hostname"
CACHE = {"app": "cache"}
NEAR_CACHE = {"pod_affinity": PodAffinity(required=(term(HOST, **CACHE),))}


def gang(*each):
    pods = [members("g", 1, start=n, priority=100, **fields)[0] for n, fields in enumerate(each)]
    return group("g", len(pods)), *pods


def placed(world):
    return {name: at for name, at in world.victims_leave().running.items() if name[:2] == "g-"}


def test_the_pod_that_one_member_must_run_beside_is_not_evicted_for_another():
    running = pod("cache", 4, on="a", labels=CACHE), pod("batch", 5, on="b")
    world = World(node("a", 8), node("b", 5), *running)
    assert world.run(*gang({"cpu": 2, **NEAR_CACHE}, {"cpu": 3})).evicted == ["batch"]
    assert placed(world) == {"g-0": "a", "g-1": "b"}


def test_dearer_victims_are_taken_where_the_cheapest_is_needed():
    running = pod("cache", 2, on="n", labels=CACHE), pod("x", 3, on="n"), pod("y", 3, on="n")
    world = World(node("n"), *running).run(*gang(*[{"cpu": 2, **NEAR_CACHE}] * 2))
    assert (sorted(world.evicted), len(placed(world))) == (["x", "y"], 2)


class TestAPodInTheWayOfAWholeZone:
    APART = PodAffinity(forbidden=(term("zone", app="noisy"),))

    def zone(self, first):
        noisy = pod("noisy", on="a", labels={"app": "noisy"})
        return World(node("a", first, zone="z"), node("b", 4, zone="z"), noisy)

    def test_is_evicted_once_for_all_members(self):
        world = self.zone(4).run(*gang(*[{"cpu": 3, "pod_affinity": self.APART}] * 2))
        assert (world.evicted, len(placed(world))) == (["noisy"], 2)

    def test_is_not_evicted_for_a_lone_pod_that_would_go_elsewhere(self):
        assert self.zone(2).run(pod("p", 3, priority=100, pod_affinity=self.APART)).evicted == []


class TestAPreferredTopology:
    MEMBER = (("cpu", 8), ("topology", TopologyConstraint("zone", False)))

    def zones(self, *running):
        nodes = [node(f"{zone}{n}", zone=zone) for zone in "ab" for n in range(2)]
        world = World(*nodes, *running).run(*gang(dict(self.MEMBER), dict(self.MEMBER)))
        return len({name[0] for name in placed(world).values()}), len(world.evicted)

    def test_is_kept_if_that_costs_no_more_victims(self):
        ages = {"a0": 1, "b0": 2, "a1": 3, "b1": 4}
        assert self.zones(*(pod(at, 8, on=at, created=age) for at, age in ages.items())) == (1, 2)

    def test_never_costs_another_victim(self):
        assert self.zones(*(pod(at, 8, on=at) for at in ("a0", "a1", "b0"))) == (1, 1)
        running = pod("a0", 8, on="a0"), pod("b0", 8, on="b0", priority=1000)
        assert self.zones(*running, pod("a1", 8, on="a1")) == (2, 1)

    def test_is_kept_on_free_room_if_any_policy_packs_the_members_into_one_domain(self):
        nodes = [node(f"{zone}{n}", 10, zone=zone) for zone in "ab" for n in range(2)]
        asks = [
            {"cpu": cpu, "topology": TopologyConstraint("zone", False)} for cpu in (5, 5, 4, 3, 3)
        ]
        assert len({at[0] for at in placed(World(*nodes).run(*gang(*asks))).values()}) == 1


def unequal_gang_on_a_full_cluster(seed):
    chance, nodes, running = random.Random(seed), [], []
    for name in (f"n{n:02}" for n in range(60)):
        nodes.append(node(name, 32, gpu=8))
        sizes = [(chance.choice([2, 4, 6, 8]), chance.choice([0, 1, 2])) for _ in range(4)]
        running += [pod(f"{name}-{k}", cpu, gpu=gpu, on=name) for k, (cpu, gpu) in enumerate(sizes)]
    asks = [{"cpu": 16, "gpu": 1}] * 20 + [{"cpu": 4, "gpu": 4}] * 25 + [{"cpu": 12, "gpu": 2}] * 25
    return nodes, running, gang(*asks)


def run_to_the_end(*things, **options):
    world = World(**options)
    world.engine.check = lambda: None
    world.run(*things)
    while world.to_solve:
        world.solver_answers()
    return world


@pytest.mark.parametrize("is_live", [False, True])
@pytest.mark.parametrize("seed", range(2))
def test_a_large_unequal_gang_can_spare_none_of_its_victims(seed, is_live):
    nodes, running, job = unequal_gang_on_a_full_cluster(seed)
    victims = set(run_to_the_end(*nodes, *running, *job, defer_solving=is_live).evicted)
    assert len(victims) > 5
    for spared in victims:
        staying = [each for each in running if each.name == spared or each.name not in victims]
        assert not placed(run_to_the_end(*nodes, *staying, *job, preemption="off"))
