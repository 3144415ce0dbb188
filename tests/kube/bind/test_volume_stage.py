from unittest.mock import AsyncMock, MagicMock

from berth.kube.bind import volumes
from berth.kube.bind.stage import Placement
from berth.kube.watch.scope import Scope
from berth.kube.write.conditions import ConditionWriter
from berth.model.volumes import Use, VolumeGrant
from tests.support.model import pod


async def test_a_reminder_just_after_the_last_claim_is_bound_says_nothing(monkeypatch):
    monkeypatch.setattr(volumes, "REPORT_AFTER", 0)
    placement = Placement(pod("p"), "n1", (VolumeGrant("p", (Use(("default", "data")),)),))
    conditions = ConditionWriter(MagicMock(), MagicMock(), MagicMock())
    conditions.want = MagicMock()
    stage = volumes.VolumeBinding(AsyncMock(), MagicMock(claims={}), Scope(), conditions)
    assert stage.concerns(placement)
    assert await stage.run(placement) is None
    conditions.want.assert_not_called()
