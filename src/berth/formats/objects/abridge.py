"""An object cut down to what planning reads, so that it can be shared without its secrets.

Nothing is removed by name. Decoding has already skipped every field outside `schema`, at any
depth; of the few free-form fields inside it, only the keys listed here are kept.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from berth.formats import kueue
from berth.formats.dialects import elastic_quota, fractions, volcano
from berth.formats.dialects.common import BUDGET, WHEN_SPENT
from berth.formats.hami import asks, locks, records, registration
from berth.formats.kubelet import annotations as cores
from berth.formats.kubelet.containers import MIRROR
from berth.formats.kubernetes import schema, volumes
from berth.formats.kubernetes.pods import disruption
from berth.formats.kubernetes.pods.time_limits import TIME_LIMIT
from berth.formats.objects import members, unmodelled
from berth.formats.objects.nodes import is_quota_annotation
from berth.formats.topology import constraints
from berth.formats.yunikorn import submissions
from berth.formats.yunikorn.task_groups import TASK_GROUPS, Malformed, read_task_groups
from berth.model.vendors import LOCKS, VENDORS

MARK = "berth/abridged"
"""An annotation: a manifest that says more than this object does has not thereby changed it."""

_ANNOTATIONS = {
    *unmodelled.KEYS,
    *submissions.ANNOTATIONS,
    *members.ANNOTATIONS,
    *constraints.QUALIFIERS,
    *cores.ANNOTATIONS,
    *volumes.ANNOTATIONS,
    *kueue.ANNOTATIONS,
    *fractions.ANNOTATIONS,
    MIRROR,
    *elastic_quota.ANNOTATIONS,
    volcano.NODE_GROUP_LIMITS,
    TIME_LIMIT,
    *disruption.ANNOTATIONS,
    *asks.annotation_keys(VENDORS),
    *records.DSMLU_FLAGS,
    *(kind.key for kind in LOCKS),
    locks.NOTE,
    registration.SOFT_NODE,
    "batch.kubernetes.io/job-completion-index",
    "resource.kubernetes.io/extended-resource-claim",
}
_SPARK_SETTING = re.compile(
    r"spark\.("
    r"(driver|executor)\.(cores|instances|memory|memoryOverhead|memoryOverheadFactor)"
    r"|(driver|executor)\.(pyspark\.memory|resource\.gpu\.(amount|vendor))"
    r"|kubernetes\.(memoryOverheadFactor|(driver|executor)\.(request|limit)\.cores)"
    r"|dynamicAllocation\.(enabled|initialExecutors|minExecutors)"
    r"|kubernetes\.((driver|executor)\.)?(node\.selector\..+|label\..+|podTemplateFile)"
    r"|kubernetes\.(driver|executor)\.volumes\.persistentVolumeClaim\..+\.claimName"
    r"|memory\.offHeap\.(enabled|size)"
    r")"
)
_QUEUE_SETTING = re.compile(
    r"service\.(policyGroup|disableGangScheduling)"
    r"|admissionController\.filtering\.generateUniqueAppId"
)


def _is_read(annotation: str) -> bool:
    return (
        annotation in _ANNOTATIONS
        or annotation.startswith("hami.io/")
        or annotation in (BUDGET, WHEN_SPENT)
        or is_quota_annotation(annotation)
    )


_KEPT_KEYS: dict[str, Callable[[str], object]] = {
    "annotations": _is_read,
    "sparkConf": lambda key: (
        _SPARK_SETTING.fullmatch(key) or _is_read(key.partition(".annotation.")[2])
    ),
    # A message may quote anything.
    "conditions": {"type", "status", "reason", "lastTransitionTime"}.__contains__,
}


def abridge(value: schema.Fields) -> dict[str, Any]:
    """The object as plain data, without `apiVersion` and `kind`."""
    plain: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(value))
    _filter(plain)
    return plain


def abridge_settings(data: Mapping[str, str], policy_groups: set[str]) -> dict[str, str]:
    """Of a YuniKorn ConfigMap's keys: the queue file, and the settings that change a plan."""
    files = {f"{group}.yaml" for group in policy_groups}
    names = {key: key.removesuffix(".gz") for key in data}
    return {
        k: data[k] for k, name in names.items() if name in files or _QUEUE_SETTING.fullmatch(name)
    }


def is_abridged(value: schema.Object) -> bool:
    return MARK in (value.metadata.annotations or ())


def _filter(fields: dict[str, Any]) -> None:
    for name, value in fields.items():
        for part in value if isinstance(value, list) else (value,):
            if not isinstance(part, dict):
                continue
            if is_kept := _KEPT_KEYS.get(name):
                for key in [key for key in part if not is_kept(key)]:
                    del part[key]
                for key in [key for key in part if key.endswith(TASK_GROUPS)]:
                    part[key] = _abridged_task_groups(part[key] or "[]")
            else:
                _filter(part)


def _abridged_task_groups(text: str) -> str:
    """A task group has annotations of its own. A malformed list stays malformed, but says less."""
    try:
        return msgspec.json.encode(list(map(abridge, read_task_groups(text)))).decode()
    except Malformed:
        return "malformed"
