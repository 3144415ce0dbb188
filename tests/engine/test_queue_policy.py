"""Each question of a queue policy reaches the engine, whichever dialect answers it."""

import pytest

from berth.engine.messages import PodGone
from berth.model.frozen import FrozenMap
from berth.model.refusal import Refusal
from berth.queues import quota
from berth.queues.order import PriorityActiveQueue
from berth.queues.policy import QueuePolicy
from tests.support.model import node, pod
from tests.support.queues import World, group, job, members, queues


@pytest.fixture
def world(monkeypatch):
    def under(policy, *things):
        monkeypatch.setattr(quota, "policy_for", policy)
        return World(node("n", cpu=8), *things)

    return under


class SharedLimit(QueuePolicy):
    """All queues together may use 3 CPUs, though none has a maximum."""

    has_objections = True

    def objection(self, queue, charge):
        used = self.applications.tree.root.account.used.get("cpu", 0)
        if used + charge["cpu"] > 3000:
            return Refusal("CohortIsFull", f"{queue.spec.path} cannot borrow", curable=True)
        return None


def test_an_objection_holds_a_pod_until_another_queues_usage_falls(world):
    world = world(SharedLimit).run(pod("a", cpu=2, namespace="one"))
    world.run(pod("b", cpu=2, namespace="two"))
    assert set(world.running) == {"a"}
    assert world.why("b") == ["CohortIsFull"]
    assert set(world.run(PodGone(world.pods["a"].uid)).running) == {"b"}


@pytest.mark.parametrize(("size", "running"), [(3, 3), (4, 0)])
def test_a_gang_is_admitted_as_a_whole(world, size, running):
    world = world(SharedLimit).run(group("g", size), *members("g", size, cpu=1))
    assert len(world.running) == running


def test_the_order_is_the_policys(world):
    class SmallestFirst(PriorityActiveQueue):
        def position(self, pod):
            return pod.demand.resources["cpu"], pod.uid

    class Policy(QueuePolicy):
        def order(self):
            return SmallestFirst()

        def victim_rule(self, pod, queue):
            return None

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
        def victim_rule(self, pod, queue):
            return super().victim_rule(pod, queue) if evicts else None

    world = world(Policy).run(pod("low", cpu=8)).run(pod("high", cpu=8, priority=9))
    world.victims_leave()
    assert set(world.running) == {survivor}
