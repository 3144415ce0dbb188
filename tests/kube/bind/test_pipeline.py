"""The pipeline's order and its gang barrier, with stages whose outcomes the test sets."""

import asyncio
from unittest.mock import AsyncMock, MagicMock

import pytest
from msgspec.structs import replace

from berth.engine.messages import BindFailed, Placed
from berth.kube.bind.pipeline import LOOK_AHEAD, Phases, Pipeline
from berth.kube.bind.stage import Stage
from berth.model.gangs import Membership
from berth.model.refusal import Refusal
from berth.operations.gate import OperationGate
from tests.support.model import pod


class Recorded(Stage):
    """It concerns the pods that it holds, or else all."""

    name = "recorded"

    def __init__(self, *held):
        self.outcomes = {name: asyncio.get_running_loop().create_future() for name in held}
        self.ran, self.undone = [], []

    def concerns(self, placement):
        return not self.outcomes or placement.pod.name in self.outcomes

    async def run(self, placement):
        self.ran.append(placement.pod.name)
        return await self.outcomes[placement.pod.name] if self.outcomes else None

    async def unreserve(self, placement):
        self.undone.append(placement.pod.name)


class Harness:
    def __init__(self, **phases):
        self.binding, self.uids = Recorded(), []
        view = MagicMock(catch_up=AsyncMock())
        phases = Phases(**{name: [stage] for name, stage in phases.items()}, bind=[self.binding])
        self.pipeline = Pipeline(
            phases, OperationGate(), view, asyncio.get_running_loop(), self._tell
        )

    def _tell(self, event):
        if isinstance(event, BindFailed):  # As the engine does for a gang that has not started.
            for uid in self.uids:
                self.pipeline.withdraw(uid)

    def submit(self, *names, gang=None):
        for name in names:
            member = replace(pod(name), membership=gang and Membership(gang))
            self.uids.append(member.uid)
            self.pipeline.submit(Placed(member, "n1"))

    async def bound(self):
        for _ in range(20):
            await asyncio.sleep(0)
        return self.binding.ran


@pytest.mark.parametrize("phase", ["provision", "reserve"])
async def test_a_gang_waits_for_its_slowest_member_and_goes_on_in_the_order_decided(phase):
    slow = Recorded("b")
    harness = Harness(**{phase: slow})
    harness.submit("a", "b", "c", gang="g")
    harness.submit("alone")
    assert await harness.bound() == ["alone"]
    slow.outcomes["b"].set_result(None)
    assert await harness.bound() == ["alone", "a", "b", "c"]


@pytest.mark.parametrize("phase", ["order", "permit"])
async def test_a_member_that_waits_for_its_node_does_not_hold_up_its_gang(phase):
    harness = Harness(**{phase: Recorded("b")})
    harness.submit("a", "b", gang="g")
    assert await harness.bound() == ["a"]
    await harness.pipeline.stop(lambda uid: False)


async def test_one_refusal_binds_no_member_and_unreserves_all():
    claims = Recorded("a", "b")
    harness = Harness(reserve=claims)
    harness.submit("a", "b", "c", gang="g")
    claims.outcomes["a"].set_result(None)
    await harness.bound()
    claims.outcomes["b"].set_result(Refusal("BindFailed", "no"))
    assert (await harness.bound(), sorted(claims.undone)) == ([], ["a", "b"])


@pytest.mark.parametrize(
    ("phase", "has_room"),
    [("provision", True), ("order", True), ("reserve", False), ("permit", True)],
)
async def test_only_pods_that_wait_for_berths_own_writes_pause_deciding(phase, has_room):
    names = [f"p{number}" for number in range(LOOK_AHEAD)]
    harness = Harness(**{phase: Recorded(*names)})
    harness.submit(*names)
    assert (await harness.bound(), harness.pipeline.has_room) == ([], has_room)
    await harness.pipeline.stop(lambda uid: False)
    assert harness.pipeline.has_room


async def test_stopping_finishes_a_started_gang_but_waits_for_no_provisioner():
    claims = Recorded("a")
    harness = Harness(provision=Recorded("b"), reserve=claims)
    harness.submit("a", "b")
    await harness.bound()
    asyncio.get_running_loop().call_soon(claims.outcomes["a"].set_result, None)
    await harness.pipeline.stop(lambda uid: True)
    assert harness.binding.ran == ["a"]
