"""ResourceQuotas, as far as HAMi enforces them: `limits.*` on cards' memory and cores."""

from collections.abc import Iterator

from berth.formats.kubernetes.admission.quotas import QuotaSpec, ResourceQuota
from berth.model.frozen import FrozenMap
from berth.model.quantities import read_list
from berth.model.shares import ShareQuota

_LIMITS = "limits."


def share_quotas(quota: ResourceQuota) -> Iterator[ShareQuota]:
    spec = quota.spec or QuotaSpec()
    hard = read_list(spec.hard)
    limits = {
        key.removeprefix(_LIMITS): max(millis // 1000, 0)
        for key, millis in hard.items()
        if key.startswith(_LIMITS) and "/" in key
    }
    if limits:
        yield ShareQuota(quota.namespace, quota.name, FrozenMap(limits), spec.selector)
