"""ResourceQuotas, as far as HAMi enforces them: `limits.*` on cards' memory and cores."""

from collections.abc import Iterator
from typing import cast

from berth.formats import schema
from berth.formats.admission.quotas import QuotaSpec, ResourceQuota, ScopeTerm
from berth.formats.names import DEFAULT_NAMESPACE
from berth.formats.pods.requests import limits_of, requests_of
from berth.formats.quantities import read_list
from berth.model.frozen import FrozenMap, interned
from berth.model.resources import CPU, MEMORY
from berth.model.selectors import Operator, Requirement, Selector
from berth.model.shares import QuotaScopes, ShareQuota

_LIMITS = "limits."
_CLASS = "PriorityClass"
_OPPOSITES = {"NotTerminating": "Terminating", "NotBestEffort": "BestEffort"}
_OPERATORS = ("In", "NotIn", "DoesNotExist")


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
        yield ShareQuota(namespace, quota.metadata.name or "", FrozenMap(limits), _selector(spec))


def quota_scopes(spec: schema.PodSpec) -> tuple[QuotaScopes, ...]:
    """None for a pod that is only in the scopes `NotTerminating` and `NotBestEffort`."""
    holders: list[schema.PodSpec | schema.Container] = [
        spec,
        *(spec.init_containers or ()),
        *(spec.containers or ()),
    ]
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
    return (interned(QuotaScopes(FrozenMap(labels))),) if labels else ()


def _terms(spec: schema.PodSpec) -> Iterator[schema.PodAffinityTerm]:
    affinity = spec.affinity or schema.Affinity()
    for side in filter(None, (affinity.pod_affinity, affinity.pod_anti_affinity)):
        yield from side.required or ()
        yield from filter(None, (each.pod_affinity_term for each in side.preferred or ()))


def _selector(spec: QuotaSpec) -> Selector:
    return Selector(tuple(map(_requirement, spec.terms)))


def _requirement(written: ScopeTerm) -> Requirement:
    """A scope that is not about pods matches none, as no pod has its label."""
    scope = written.scope_name or ""
    if scope in _OPPOSITES:
        return Requirement(_OPPOSITES[scope], "DoesNotExist")
    if scope == _CLASS and written.operator in _OPERATORS:
        return Requirement(scope, cast(Operator, written.operator), written.values or ())
    return Requirement(scope, "Exists")


def _is_share_limit(key: str) -> bool:
    return key.startswith(_LIMITS) and "/" in key
