"""What a pod and its claims count toward a ResourceQuota, by the quota's keys, in thousandths.

A quota's scopes are read as a selector, and a pod's as the labels that it matches.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import cast

from berth.formats.kubernetes import schema
from berth.formats.kubernetes.pods.defaults import with_defaults
from berth.formats.kubernetes.pods.requests import (
    HUGE_PAGES,
    STANDARD_RESOURCES,
    is_pod_level,
    limits_of,
    peak,
    requests_of,
)
from berth.model.claims import ClaimSpec, quota_name
from berth.model.frozen import FrozenMap, Value
from berth.model.quantities import Millis, read_list
from berth.model.resources import CPU, MEMORY
from berth.model.selectors import Labels, Operator, Requirement, Selector

ONE = 1000
_MOST_DEVICES = 32
"""What a request for all devices counts as."""

_CLASS = "PriorityClass"
_OPPOSITES = {"NotTerminating": "Terminating", "NotBestEffort": "BestEffort"}
_OPERATORS = ("In", "NotIn", "DoesNotExist")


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


class ScopeTerm(schema.Fields, frozen=True):
    """One expression of a quota's `scopeSelector`."""

    scope_name: str | None = None
    operator: str | None = None
    values: tuple[str, ...] | None = None


def scopes_of(spec: schema.PodSpec) -> Labels:
    """Empty for a pod that is only in the scopes `NotTerminating` and `NotBestEffort`."""
    holders: list[schema.PodSpec | schema.Container] = [spec, *spec.every_container]
    stated = (amounts for each in holders for amounts in (requests_of(each), limits_of(each)))
    holds = {
        "Terminating": spec.active_deadline_seconds is not None,
        "BestEffort": not any(each.get(CPU) or each.get(MEMORY) for each in stated),
        "CrossNamespacePodAffinity": any(
            term.namespaces or term.namespace_selector is not None for term in _terms(spec)
        ),
    }
    labels = {scope: "" for scope, held in holds.items() if held}
    if spec.priority_class_name:
        labels[_CLASS] = spec.priority_class_name
    return FrozenMap(labels)


def _terms(spec: schema.PodSpec) -> Iterator[schema.PodAffinityTerm]:
    affinity = spec.affinity or schema.Affinity()
    for side in filter(None, (affinity.pod_affinity, affinity.pod_anti_affinity)):
        yield from side.required or ()
        yield from filter(None, (each.pod_affinity_term for each in side.preferred or ()))


def selector(terms: Iterable[ScopeTerm]) -> Selector:
    return Selector(tuple(map(_requirement, terms)))


def _requirement(written: ScopeTerm) -> Requirement:
    """A scope that is not about pods matches none, as no pod has its label."""
    scope = written.scope_name or ""
    if scope in _OPPOSITES:
        return Requirement(_OPPOSITES[scope], "DoesNotExist")
    if scope == _CLASS and written.operator in _OPERATORS:
        return Requirement(scope, cast(Operator, written.operator), written.values or ())
    return Requirement(scope, "Exists")
