"""A namespace's quota annotations, which use Kubernetes' names and units, unlike the queue file."""

from collections.abc import Mapping

import msgspec

from berth.formats.yunikorn.amounts import VCORE, name_fault
from berth.formats.yunikorn.report import quoted
from berth.model import go_text
from berth.model.frozen import EMPTY, FrozenMap
from berth.model.quantities import to_millis, whole
from berth.model.queues import NamespaceQuota
from berth.model.resources import CPU, MEMORY, Resources

_PREFIX = "yunikorn.apache.org/"
_QUOTA = _PREFIX + "namespace.quota"
_GUARANTEED = _PREFIX + "namespace.guaranteed"
_MAX_APPLICATIONS = _PREFIX + "namespace.maxApps"
_LEGACY = _PREFIX + "namespace.max."
_PARENT_QUEUE = _PREFIX + "parentqueue"


def read_namespace_quota(annotations: Mapping[str, str]) -> tuple[NamespaceQuota, list[str]]:
    """The quota, and a warning for each annotation or key that has no effect."""
    warnings: list[str] = []

    def bound(key: str, written: str | dict[str, str]) -> Resources:
        try:
            amounts = _resources(written) if written else EMPTY
        except ValueError as error:
            warnings.append(f"{key} is ignored: {error}")
            return EMPTY
        for name in amounts:
            if advice := name_fault(name, CPU):
                warnings.append(f"{key}: the key {quoted(name)} has no effect: {advice}")
        return amounts

    legacy = {name: text for name in (CPU, MEMORY) if (text := annotations.get(_LEGACY + name))}
    if quota := annotations.get(_QUOTA):
        warnings += [f"{_LEGACY}{name} is ignored: {_QUOTA} replaces it" for name in legacy]
    maximum = bound(_QUOTA, quota) if quota else bound(_LEGACY + "*", legacy)
    guaranteed = bound(_GUARANTEED, annotations.get(_GUARANTEED, ""))
    try:
        applications = _count(annotations.get(_MAX_APPLICATIONS) or "0")
    except ValueError as error:
        warnings.append(f"{_MAX_APPLICATIONS} is ignored: {error}")
        applications = 0
    parent = annotations.get(_PARENT_QUEUE, "")
    return NamespaceQuota(guaranteed, maximum, applications, parent), warnings


def _count(text: str) -> int:
    if (number := go_text.integer(text)) < 0:
        raise ValueError("it is negative")
    return number


def _resources(written: str | dict[str, str]) -> Resources:
    if isinstance(written, str):
        try:
            written = msgspec.json.decode(written, type=dict[str, str])
        except msgspec.DecodeError:
            raise ValueError('expected JSON with quoted amounts, such as {"cpu": "4"}') from None
    millis = {name: to_millis(text) for name, text in written.items()}
    if any(amount < 0 for amount in millis.values()):
        raise ValueError("an amount is negative")
    if not any(millis.values()):
        raise ValueError("it has no amount above 0")
    amounts = dict.fromkeys(millis, 0) | whole(millis)
    if VCORE in amounts:  # it is passed on unscaled, so here it counts thousandths
        amounts.setdefault(CPU, amounts.pop(VCORE))
    return FrozenMap(amounts)
