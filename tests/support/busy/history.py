"""Four weeks of past use, as the scheduler stores it. One team has spent its budget."""

import base64
import gzip
import json
from datetime import UTC, datetime

from tests.support.busy.teams import OVERSPENT, queue_of

_HOUR, _DAY, _USERS = 3600, 86_400, 5
_NOW = datetime(2026, 1, 29, tzinfo=UTC).timestamp()
_HOURLY_FROM = _NOW - _DAY


def add_all(draft):
    draft.random.seed(f"{draft.seed}/history")
    hours = [_HOURLY_FROM + n * _HOUR for n in range(24)]
    days = [_HOURLY_FROM - n * _DAY for n in range(1, 28)]
    _add(draft, "past", _rows(draft, hours, _HOUR), asOf=_NOW, since=_HOURLY_FROM)
    _add(draft, "past-01", _rows(draft, days, _DAY))


def _rows(draft, starts, seconds):
    for team, budget in draft.teams.budgets.items():
        for user in range(_USERS):
            part = 2 if team == OVERSPENT else draft.random.random()
            gpus = part * budget * _HOUR / _USERS / (28 * _DAY) * seconds
            use = [[start, gpus, 8 * gpus, 64 * gpus, 0] for start in starts]
            yield [queue_of(team), f"user-{user}", "", use]


def _add(draft, name, rows, **times):
    packed = gzip.compress(
        json.dumps({"version": 1, "rows": list(rows), **times}).encode(), mtime=0
    )
    data = {"usage.json.gz": base64.b64encode(packed).decode()}
    draft.add("ConfigMap", name, "yunikorn", {"labels": {"berth/usage": "past"}}, binaryData=data)
