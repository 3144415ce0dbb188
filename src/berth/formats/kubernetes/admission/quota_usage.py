"""What a pod and its claims count toward a ResourceQuota, by the quota's keys, in thousandths."""

from collections import Counter
from collections.abc import Iterator

from berth.formats.kubernetes import schema
from berth.formats.kubernetes.admission.quota_scopes import scopes_of
from berth.formats.kubernetes.pods.defaults import with_defaults
from berth.formats.kubernetes.pods.requests import (
    HUGE_PAGES,
    STANDARD_RESOURCES,
    is_pod_level,
    limits_of,
    peak,
    requests_of,
)
from berth.formats.kubernetes.quantities import Millis, read_list
from berth.model.claims import ClaimSpec, quota_name
from berth.model.frozen import FrozenMap, Value
from berth.model.resources import CPU, MEMORY
from berth.model.selectors import Labels

ONE = 1000
_MOST_DEVICES = 32
"""What a request for all devices counts as."""


class PodUsage(Value, frozen=True):
    """A detail that only `Quotas` reads, and then removes."""

    amounts: FrozenMap[int]
    unstated: tuple[str, ...]
    """The keys that some container has no value for."""
    scopes: Labels
    exists: bool
    """It has been through admission."""


def of_pod(written: schema.PodSpec, exists: bool) -> PodUsage:
    spec = with_defaults(written)
    overhead = read_list(spec.overhead)
    requests = Counter(peak(spec, requests_of) | _pod_level(requests_of(spec)))
    limits = Counter(peak(spec, limits_of) | _pod_level(limits_of(spec)))
    requests.update(overhead)
    limits.update({name: amount for name, amount in overhead.items() if limits[name]})
    amounts = {"pods": ONE, "count/pods": ONE}
    for name, amount in requests.items():
        amounts[f"requests.{name}"] = amount
        if name in STANDARD_RESOURCES or name.startswith(HUGE_PAGES):
            amounts[name] = amount
    amounts |= {f"limits.{name}": limits[name] for name in STANDARD_RESOURCES}
    unstated = tuple(sorted(set(_unstated(spec))))
    return PodUsage(FrozenMap(amounts), unstated, scopes_of(spec), exists)


def of_volume_claim(size: int, storage_class: str | None) -> Millis:
    amounts = {"persistentvolumeclaims": ONE, "requests.storage": size * ONE}
    by_class = {f"{storage_class}.storageclass.storage.k8s.io/{k}": v for k, v in amounts.items()}
    return amounts | by_class | {"count/persistentvolumeclaims": ONE}


def of_device_claim(spec: ClaimSpec) -> Millis:
    """Of a request's alternatives, the largest for each class counts."""
    amounts = Counter({"count/resourceclaims.resource.k8s.io": ONE})
    for options in spec.requests:
        most = Counter[str]()
        for each in options:
            most |= Counter({quota_name(each.device_class): (each.count or _MOST_DEVICES) * ONE})
        amounts += most
    return amounts


def _pod_level(amounts: Millis) -> Millis:
    return {name: amount for name, amount in amounts.items() if is_pod_level(name)}


def _unstated(spec: schema.PodSpec) -> Iterator[str]:
    for container in () if requests_of(spec) or limits_of(spec) else spec.every_container:
        for name in (CPU, MEMORY):
            if name not in requests_of(container):
                yield from (name, f"requests.{name}")
            if name not in limits_of(container):
                yield f"limits.{name}"
