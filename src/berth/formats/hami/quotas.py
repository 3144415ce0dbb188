"""ResourceQuotas, as far as HAMi enforces them: `limits.*` on cards' memory and cores."""

from collections.abc import Iterator

from berth.formats.kubernetes.admission.quotas import QuotaSpec, ResourceQuota
from berth.formats.kubernetes.names import DEFAULT_NAMESPACE
from berth.formats.kubernetes.quantities import read_list
from berth.model.frozen import FrozenMap
from berth.model.shares import ShareQuota

_LIMITS = "limits."


def share_quotas(quota: ResourceQuota) -> Iterator[ShareQuota]:
    spec = quota.spec or QuotaSpec()
    hard = read_list(spec.hard)
    limits = {
        key.removeprefix(_LIMITS): max(millis // 1000, 0)
        for key, millis in hard.items()
        if _is_share_limit(key)
    }
    if limits:
        namespace = quota.metadata.namespace or DEFAULT_NAMESPACE
        yield ShareQuota(namespace, quota.metadata.name or "", FrozenMap(limits), spec.selector)


def _is_share_limit(key: str) -> bool:
    return key.startswith(_LIMITS) and "/" in key
