"""What autoscalers are shown as pods and gangs come and go, without an API server."""

from unittest.mock import Mock

from msgspec.structs import replace

from berth.engine.messages import GangChanged, PodGone, Refused
from berth.kube.scheduler.autoscalers.scale_up import BEYOND_QUOTA, ScaleUp
from berth.model.gangs import Membership
from tests.support.queues import World, group, jobs, queues, task_groups


class Shown(World):
    def __init__(self, *things):
        self.reasons = {}
        super().__init__(*things)
        conditions = Mock(instead=self.reasons.__setitem__)
        self.scale_up = ScaleUp(None, Mock(), None, self.engine, conditions, False)

    def run(self, *things):
        super().run(*things).scale_up.settle()
        return self

    def _carry_out(self, decision):
        super()._carry_out(decision)
        if isinstance(decision, Refused):
            self.scale_up.refused(decision)
        elif isinstance(decision, GangChanged):
            self.scale_up.gang_changed(decision)


def test_a_pod_that_joins_a_gang_follows_its_quota_still():
    first, second = jobs("p", 2, "a", cpu=2)
    world = Shown(queues("{name: a, resources: {max: {vcore: 3}}}")).run(first, second)
    assert world.reasons == {"p0": None, "p1": BEYOND_QUOTA}
    world.run(group("g", 1), joined := replace(second, membership=Membership("g")))
    world.scale_up.refused(Refused(joined, world.told["p1"]))
    world.run().scale_up.review()
    world.scale_up._show("p1")  # As when its stand-in comes or goes.
    assert world.reasons == {"p0": None, "p1": BEYOND_QUOTA}
    world.scale_up.drop("p0")
    world.run(PodGone("p0")).scale_up.review()
    assert world.reasons == {"p0": None, "p1": None}


def test_a_gang_that_is_deleted_while_it_lacks_nodes_is_forgotten():
    spark = task_groups("spark", driver=(1, 1), executor=(2, 1))
    world = Shown().run(spark("driver"))
    kept = [name for name, it in vars(world.scale_up).items() if isinstance(it, dict)]
    assert any(getattr(world.scale_up, name) for name in kept)
    world.scale_up.drop("spark-driver0")
    world.run(PodGone("spark-driver0")).scale_up.review()
    assert not any(getattr(world.scale_up, name) for name in kept)
