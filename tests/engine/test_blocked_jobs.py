"""A blocked job gets no cycle until a change could overturn the proof of why it is blocked."""

from unittest.mock import Mock

import pytest

from berth.engine.messages import PodGone
from berth.engine.trial import Trial
from berth.model.demand import NodeAffinity
from berth.model.selectors import Selector
from tests.support.model import node, pod
from tests.support.queues import World, group, job, jobs, members, queues

VIP = {"priority": 100}


def within(pool):
    return {"node_affinity": NodeAffinity(Selector.of({"pool": pool}))}


def two_pools():
    """Pool a is full of pods that cannot be evicted, and pool b of pods that can."""
    nodes = [node(f"{pool}{n}", pool=pool) for pool in "ab" for n in range(3)]
    dear = [pod(f"dear{n}-{k}", 2, on=f"a{n}", priority=1000) for n in range(3) for k in range(4)]
    return World(*nodes, *dear, *(pod(f"low{n}", 8, on=f"b{n}") for n in range(3)))


def turns(world, *things):
    before = world.engine.steps
    world.run(*things).victims_leave().run(seconds=60)
    return world.engine.steps - before


BLOCKED = {
    "pod": [pod("job", 4, **VIP, **within("a"))],
    "gang": [group("job", 2), *members("job", 2, cpu=4, **VIP, **within("a"))],
}


@pytest.mark.parametrize("blocked", BLOCKED)
class TestAJobBlockedInOnePool:
    def test_an_eviction_in_another_costs_it_no_turn(self, blocked):
        preemptor, world = pod("vip", 8, **VIP, **within("b")), two_pools().run(*BLOCKED[blocked])
        assert turns(world, preemptor) == turns(two_pools(), preemptor)
        assert len(world.evicted) == 1

    def test_too_little_freed_room_costs_it_no_turn(self, blocked):
        world = two_pools().run(*BLOCKED[blocked])
        assert turns(world, PodGone("dear0-0")) == turns(world, PodGone("dear1-0")) == 0
        world.run(PodGone("dear0-1"), PodGone("dear1-1"))
        assert not world.engine.tasks

    def test_it_preempts_once_its_own_pool_has_victims(self, blocked):
        world = two_pools().run(*BLOCKED[blocked])
        demoted = [pod(f"cheap{k}", 2, on="a0") for k in range(4)]
        world.run(*(PodGone(f"dear0-{k}") for k in range(4)), *demoted).run(seconds=15)
        assert not world.victims_leave().engine.tasks


def test_freed_room_that_one_pod_uses_up_costs_the_other_shapes_no_turn():
    waiting = [pod(f"p{n}", 8, memory=n + 1, position=n) for n in range(20)]
    world = World(node("n"), pod("old", 8, on="n")).run(*waiting)
    assert turns(world, PodGone("old")) == 1
    assert list(world.running) == ["p0"]


def test_freed_quota_that_one_pod_uses_up_costs_the_other_shapes_no_turn():
    tree = queues("{name: a, resources: {max: {vcore: 8}}}")
    waiting = [job(f"p{n}", "a", cpu=8 - n / 10, position=n) for n in range(20)]
    world = World(node("n", 100), tree, job("old", "a", cpu=8, on="n")).run(*waiting)
    assert turns(world, PodGone("old")) == 1
    assert list(world.running) == ["p0"]


def test_a_pod_with_no_lower_pod_to_evict_preempts_once_there_is_one():
    world = World(node("n"), pod("peer", 8, on="n", **VIP)).run(pod("vip", 8, **VIP))
    assert world.run(PodGone("peer"), pod("low", 8, on="n")).evicted == ["low"]


def test_reserved_room_is_judged_without_a_trial(monkeypatch):
    nodes = [node(f"n{n}") for n in range(20)]
    victims = [pod(f"low{n}", 4, on=f"n{n}") for n in range(20)]
    world = World(*nodes, *victims, group("g", 20)).run(*members("g", 20, cpu=8, **VIP))
    world.engine.check, trials = lambda: None, Mock(wraps=Trial.__init__)
    monkeypatch.setattr(Trial, "__init__", lambda *arguments: trials(*arguments))
    assert world.run(pod("newcomer", 2, preempts=False)).why("newcomer") == ["RoomIsHeld"]
    assert trials.call_count == 0


def test_a_pod_is_told_once_that_the_room_it_lacked_is_now_reserved():
    running = [pod(f"old{n}", 2, on="n") for n in range(4)]
    world = World(node("n"), *running).run(pod("large", 8)).run(seconds=900)
    assert world.run(pod("small", 2, position=1)).why("small") == ["OutOfcpu"]
    assert world.run(PodGone("old0")).why("small") == ["RoomIsReserved"]
    assert turns(world, PodGone("old1")) == 1  # the large pod's


def test_a_job_gives_up_its_reservation_once_its_quota_is_used_up():
    tree = queues("{name: a, resources: {max: {vcore: 9}}}, {name: b}")
    world = World(node("m", 2), node("n"), tree, job("old", "b", cpu=4, on="n"))
    world.run(job("large", "a", cpu=8)).run(seconds=900).run(job("other", "b", cpu=4))
    assert world.why("other") == ["OutOfcpu", "RoomIsReserved"]
    assert "other" in world.run(*jobs("small", 2, "a")).running
