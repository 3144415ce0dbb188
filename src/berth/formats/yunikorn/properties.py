"""A queue's properties. A bad value of YuniKorn's own just means the default, as it does there."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from berth.formats.budgets import read_budgets, stops_jobs
from berth.formats.kubernetes.names import suggestion
from berth.formats.yunikorn.report import Report, quoted
from berth.formats.yunikorn.schema import Words
from berth.model import go_text
from berth.model.dialects import NodeLimit
from berth.model.frozen import FrozenMap
from berth.model.queues import QueueSettings
from berth.model.resources import GPUS
from berth.model.selectors import Selector
from berth.model.times import duration

PREEMPTION_POLICY = "preemption.policy"
QUOTA_PREEMPTION_DELAY = "quota.preemption.delay"
LEAVES_ONLY = ("application.sort.policy", "preemption.delay")
_SHORTEST_HALF_LIFE = 60
_NUMBER = re.compile(r"[0-9]{1,9}(\.[0-9]{1,9})?")
_NOT_PASSED_DOWN = ("berth.fair-share.weight", "berth.budget.gpu-hours")
_MODEL_LABEL = "nvidia.com/gpu.product"
_GPU_MODEL = re.compile(r"(?:(?P<label>[\w./-]+)=)?(?P<model>[\w.-]+) *: *(?P<count>[0-9]{1,9})")


def _one_of(meanings: Mapping[str, object], fold: Callable[[str], str]) -> Callable[[str], object]:
    def read(text: str) -> object:
        if fold(text) not in meanings:
            raise ValueError(f"expected {' or '.join(meanings)}")
        return meanings[fold(text)]

    return read


def _wait(text: str) -> float:
    if (seconds := go_text.seconds(text)) < 0:
        raise ValueError("expected a duration that is not negative")
    return seconds


def _delay(text: str) -> float:
    if (seconds := go_text.seconds(text)) <= 0:
        raise ValueError("expected a duration above 0")
    return seconds


def _count(text: str) -> int:
    if text.startswith(("+", "-")):
        raise ValueError("expected a whole number without a sign")
    return go_text.integer(text, bits=65)


def _half_life(text: str) -> float:
    if text.lower() in ("0", "off"):
        return 0
    if (seconds := duration(text)) < _SHORTEST_HALF_LIFE:
        raise ValueError("expected at least a minute")
    return seconds


def _weight(text: str) -> float:
    if not (_NUMBER.fullmatch(text) and float(text)):
        raise ValueError("expected a number above 0")
    return float(text)


def _user_weights(text: str) -> FrozenMap[float]:
    entries = [entry.partition("=") for entry in text.split(",") if entry.strip()]
    if not all(user.strip() and sign for user, sign, _ in entries):
        raise ValueError("expected USER=WEIGHT, joined by commas")
    return FrozenMap((user.strip(), _weight(weight.strip())) for user, _, weight in entries)


def _gpu_models(text: str) -> tuple[NodeLimit, ...]:
    limits = []
    for entry in filter(None, map(str.strip, text.split(","))):
        if not (found := _GPU_MODEL.fullmatch(entry)):
            raise ValueError("expected MODEL:COUNT or LABEL=MODEL:COUNT, joined by commas")
        nodes = Selector.of({found["label"] or _MODEL_LABEL: found["model"]})
        limits.append(NodeLimit(GPUS, nodes, 1000 * int(found["count"])))
    return tuple(limits)


# The field of QueueSettings that each property sets, if any, and how its text is read.
_PROPERTIES: dict[str, tuple[str | None, Callable[[str], Any]]] = {
    "application.sort.policy": (
        "sort_policy",
        _one_of({"fifo": "fifo", "fair": "fair", "stateaware": "fifo"}, str),
    ),
    "application.sort.priority": (
        "sort_by_priority",
        _one_of({"enabled": True, "disabled": False}, str.lower),
    ),
    "priority.policy": ("priority_fence", _one_of({"default": False, "fence": True}, str.lower)),
    "priority.offset": ("priority_offset", lambda text: go_text.integer(text, bits=32)),
    PREEMPTION_POLICY: (
        "preemption_policy",
        _one_of({each: each for each in ("default", "fence", "disabled")}, str.lower),
    ),
    "preemption.delay": ("preemption_delay", _delay),
    QUOTA_PREEMPTION_DELAY: ("quota_preemption_delay", _wait),
    "berth.max.gpu-models": ("gpu_models", _gpu_models),
    "berth.fair-share.half-life": ("half_life", _half_life),
    "berth.fair-share.weight": ("weight", _weight),
    "berth.fair-share.user-weights": ("user_weights", _user_weights),
    "berth.movable": ("movable", _one_of({"true": True, "false": False}, str.lower)),
    "berth.budget.gpu-hours": ("budgets", read_budgets),
    "berth.budget.when-spent": ("spent_stops", stops_jobs),
    "application.unschedasks.backoff": (None, _count),
    "application.unschedasks.backoff.delay": (None, _delay),
}
_NOT_INHERITED = {"priority.policy": "default", "priority.offset": "0"}


def read(written: Words, inherited: FrozenMap[str], report: Report) -> FrozenMap[str]:
    for key, value in written.items():
        if key not in _PROPERTIES:
            advice = suggestion(key, _PROPERTIES)
            report.warn(key.line, f"the property {quoted(key)} has no effect{advice}")
            continue
        try:
            _PROPERTIES[key][1](value)
        except ValueError as error:
            if key.startswith("berth."):  # The default would lift a budget or a limit.
                raise report.error(key.line, f"{key}: {quoted(value)}: {error}") from None
            report.warn(key.line, f"{key}: {quoted(value)} gives the default; {error}")
    if not written:
        return inherited
    return FrozenMap({**inherited, **{str(key): str(value) for key, value in written.items()}})


def passed_down(properties: FrozenMap[str]) -> FrozenMap[str]:
    resets = dict(_NOT_INHERITED)
    if properties.get(PREEMPTION_POLICY, "").lower() != "disabled":
        resets[PREEMPTION_POLICY] = "default"
    return FrozenMap(
        {
            key: resets.get(key, value)
            for key, value in properties.items()
            if key not in _NOT_PASSED_DOWN
        }
    )


@lru_cache(maxsize=256)
def settings(properties: FrozenMap[str]) -> QueueSettings:
    values = {}
    for key, (field, read_text) in _PROPERTIES.items():
        if field and key in properties:
            with suppress(ValueError):
                values[field] = read_text(properties[key])
    return QueueSettings(**values)
