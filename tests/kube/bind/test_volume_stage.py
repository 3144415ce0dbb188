from unittest.mock import AsyncMock, MagicMock

from berth.kube.bind.stage import Placement
from berth.kube.bind.volumes import stage
from berth.kube.watch.scope import Scope
from berth.kube.write.conditions import ConditionWriter
from berth.model.volumes import Use, VolumeGrant
from tests.support.model import pod


async def test_a_reminder_just_after_the_last_claim_is_bound_says_nothing(monkeypatch):
    monkeypatch.setattr(stage, "REPORT_AFTER", 0)
    placement = Placement(pod("p"), "n1", (VolumeGrant("p", (Use(("default", "data")),)),))
    conditions = ConditionWriter(MagicMock(), MagicMock(), MagicMock())
    conditions.want = MagicMock()
    volumes = stage.VolumeBinding(AsyncMock(), MagicMock(claims={}), Scope(), conditions)
    assert volumes.concerns(placement)
    assert await volumes.run(placement) is None
    conditions.want.assert_not_called()
