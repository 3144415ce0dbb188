"""Each question of a queue policy reaches the engine, whichever dialect answers it."""

import pytest

from berth.model.frozen import FrozenMap
from berth.model.refusal import Refusal
from berth.queues import quota
from berth.queues.order import PriorityActiveQueue
from berth.queues.policy import QueuePolicy
from tests.support.model import node, pod
from tests.support.queues import World, job, queues


@pytest.fixture
def world(monkeypatch):
    def under(policy, *things):
        monkeypatch.setattr(quota, "policy_for", policy)
        return World(node("n", cpu=8), *things)

    return under


def test_a_refusal_holds_a_pod_without_ending_it(world):
    class Paused(QueuePolicy):
        def refusal(self, pod, queue):
            return Refusal("Paused", "it is paused") if queue.spec.name == "two" else None

    world = world(Paused).run(pod("a", cpu=2, namespace="one"), pod("b", cpu=2, namespace="two"))
    assert set(world.running) == {"a"}
    assert world.why("b") == ["Paused"]


def test_the_order_is_the_policys(world):
    class SmallestFirst(PriorityActiveQueue):
        def position(self, pod):
            return pod.demand.resources["cpu"], pod.uid

    class Policy(QueuePolicy):
        def order(self):
            return SmallestFirst()

        def victim_rules(self, pod, application):
            return ()

    pods = pod("large", cpu=8, priority=9), pod("small", cpu=1)
    assert set(world(Policy).run(*pods).running) == {"small"}


def test_a_queue_is_charged_what_the_policy_says(world):
    class HalfPrice(QueuePolicy):
        def charge(self, pod, amounts):
            return FrozenMap({name: amount // 2 for name, amount in amounts.items()})

    world = world(HalfPrice, queues("{name: a, resources: {max: {vcore: 2}}}"))
    assert len(world.run(*(job(f"p{n}", "a", cpu=2) for n in range(3))).running) == 2


@pytest.mark.parametrize(("evicts", "survivor"), [(True, "high"), (False, "low")])
def test_the_policy_says_whom_a_pod_may_evict(world, evicts, survivor):
    class Policy(QueuePolicy):
        def victim_rules(self, pod, application):
            return super().victim_rules(pod, application) if evicts else ()

    world = world(Policy).run(pod("low", cpu=8)).run(pod("high", cpu=8, priority=9))
    world.victims_leave()
    assert set(world.running) == {survivor}
