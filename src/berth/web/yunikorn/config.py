"""The queue file in force, as YuniKorn prints it: YAML, or JSON under its Go fields' names."""

from collections.abc import Callable
from typing import Any

import yaml

from berth.formats.yunikorn import nodes, schema
from berth.formats.yunikorn.decoding import decode
from berth.formats.yunikorn.report import Report
from berth.model.queues import ROOT, QueueConfig
from berth.web.yunikorn.wire import Json

_TWO_WORDS = {
    name.lower(): name
    for name in (
        *("AdminACL", "SubmitACL", "ChildTemplate", "MaxApplications", "MaxResources"),
        *("NodeSortPolicy", "PlacementRules", "QuotaPreemptionEnabled", "ResourceWeights"),
        "UserGroupResolver",
    )
}


def as_json(config: QueueConfig) -> Json:
    return _written(config, lambda key: _TWO_WORDS.get(key, key.capitalize()))


def as_yaml(config: QueueConfig) -> str:
    return yaml.safe_dump(_written(config, str), sort_keys=False)


def _written(config: QueueConfig, spell: Callable[[str], str]) -> Json:
    def plain(value: Any) -> Any:
        if isinstance(value, schema.Section):
            given = (key for key in value.__struct_fields__ if key in value.given)
            return {spell(key): plain(getattr(value, key)) for key in given}
        if isinstance(value, dict):
            return {str(key): plain(each) for key, each in value.items()}
        if isinstance(value, list):
            return [plain(each) for each in value]
        return str(value) if isinstance(value, str) else value

    report = Report(ROOT)
    file = decode(nodes.parse(config.source, report), report)
    return {**plain(file), spell("checksum"): config.checksum}
