"""KAI's SchedulingShard, of which only the time-based fair share is read."""

import re
from collections.abc import Iterator

import msgspec

from berth.formats.kubernetes import schema
from berth.model import go_text
from berth.model.dialects import Dialect, KaiUsageSettings

KIND = "kai.scheduler", "SchedulingShard"
_PARAMS = "spec", "usageDBConfig", "usageParams"
_UNITS = {"y": 31_536_000, "w": 604_800, "d": 86_400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}
_PROMETHEUS_DURATION = re.compile("".join(f"(?:([0-9]{{1,9}}){unit})?" for unit in _UNITS))


class UsageParams(schema.Fields, frozen=True):
    """Which use counts, and how it decays."""

    half_life_period: str | None = None
    window_size: str | None = None
    window_type: str | None = None
    tumbling_window_start_time: schema.Time | None = None


class UsageDatabase(schema.Fields, frozen=True):
    """Berth keeps the history itself, so only the parameters count."""

    usage_params: UsageParams | None = None


class Spec(schema.Fields, frozen=True):
    """The settings of one node pool's scheduler."""

    usage: UsageDatabase | None = msgspec.field(default=None, name="usageDBConfig")
    partition_label_value: str | None = None
    k_value: float | None = None


class SchedulingShard(schema.Object, frozen=True):
    """A SchedulingShard of `kai.scheduler`."""

    spec: Spec | None = None


def usage_settings(written: SchedulingShard) -> Iterator[KaiUsageSettings]:
    if not (spec := written.spec) or spec.usage is None:
        return
    params = spec.usage.usage_params or UsageParams()
    found = _PROMETHEUS_DURATION.fullmatch(params.window_size or "1w")
    parts = zip(found.groups("0"), _UNITS.values(), strict=True) if found else ()
    if not (window := sum(int(count) * unit for count, unit in parts)):
        raise schema.InvalidObject(
            (*_PARAMS, "windowSize"), "windowSize is not a time such as 1w or 36h"
        )
    if (kind := params.window_type or "sliding") not in ("sliding", "tumbling"):
        raise schema.InvalidObject(
            (*_PARAMS, "windowType"), "Berth knows only sliding and tumbling windows"
        )
    try:
        half_life = max(go_text.seconds(params.half_life_period or "0s"), 0)
    except ValueError as error:
        raise schema.InvalidObject(
            (*_PARAMS, "halfLifePeriod"), f"halfLifePeriod: {error}"
        ) from None
    start = params.tumbling_window_start_time
    yield KaiUsageSettings(
        Dialect.KAI,
        written.name,
        spec.partition_label_value or "",
        1.0 if spec.k_value is None else max(spec.k_value, 0),
        window,
        half_life,
        (start.timestamp() if start else 0) if kind == "tumbling" else None,
    )
