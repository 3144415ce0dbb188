"""A ResourceQuota's scopes as a selector, and a pod's as the labels that it reads."""

from collections.abc import Iterable, Iterator
from typing import cast

from berth.formats.kubernetes import schema
from berth.formats.kubernetes.pods.requests import limits_of, requests_of
from berth.model.frozen import FrozenMap
from berth.model.resources import CPU, MEMORY
from berth.model.selectors import Labels, Operator, Requirement, Selector

_CLASS = "PriorityClass"
_OPPOSITES = {"NotTerminating": "Terminating", "NotBestEffort": "BestEffort"}
_OPERATORS = ("In", "NotIn", "DoesNotExist")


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
