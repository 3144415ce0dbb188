"""A pod's rules about where it may run, as the model's values.

Selectors come out in one canonical order, so that equal rules are equal values. A value that
only a newer Kubernetes knows raises `Unknown`; the caller decides what that means for the pod.
"""

from collections.abc import Iterable, Mapping
from itertools import product
from typing import TypeVar, get_args

from berth.formats.kubernetes import schema
from berth.formats.kubernetes.names import is_label_key, is_label_value
from berth.model.demand import (
    NodeAffinity,
    NodeTerm,
    PodAffinity,
    PodSet,
    PodTerm,
    Spread,
    Toleration,
)
from berth.model.node import Effect
from berth.model.selectors import NOTHING, Operator, Requirement, Selector

T = TypeVar("T", bound=str)

EFFECTS: tuple[Effect, ...] = get_args(Effect)
NODE_OPERATORS: tuple[Operator, ...] = get_args(Operator)
LABEL_OPERATORS: tuple[Operator, ...] = ("In", "NotIn", "Exists", "DoesNotExist")
TOLERATION_OPERATORS = ("Equal", "Exists", "Gt", "Lt")
SPREAD_ACTIONS = ("DoNotSchedule", "ScheduleAnyway")
INCLUSION_POLICIES = ("Honor", "Ignore")
_OTHER_SYSTEM: dict[str | None, tuple[str]] = {"linux": ("windows",), "windows": ("linux",)}


class Unknown(Exception):
    """Its text is a noun phrase for `Pod.unmodelled`."""


def _known(value: str | None, choices: tuple[T, ...], what: str) -> T:
    for choice in choices:
        if choice == value:
            return choice
    raise Unknown(f'the {what} "{value or ""}"')


def _requirement(expression: schema.Expression, operators: tuple[Operator, ...]) -> Requirement:
    operator = _known(expression.operator, operators, "selector operator")
    values = sorted({value or "" for value in expression.values or ()})
    return Requirement(expression.key or "", operator, tuple(values))


def _selector(requirements: Iterable[Requirement]) -> Selector:
    return Selector(tuple(sorted(set(requirements), key=lambda r: (r.key, r.operator, r.values))))


def label_selector(selector: schema.LabelSelector | None, *more: Requirement) -> Selector:
    if selector is None:
        return NOTHING
    exact = Selector.of(schema.strings(selector.match_labels)).requirements
    others = (_requirement(each, LABEL_OPERATORS) for each in selector.match_expressions or ())
    return _selector((*exact, *others, *more))


def _node_term(term: schema.NodeSelectorTerm | None) -> NodeTerm:
    """A term that is empty matches no node, nor does one that older API servers let through
    with a value that no label could have."""
    if term is None or not (term.match_expressions or term.match_fields):
        return NodeTerm(NOTHING)
    labels = [_requirement(each, NODE_OPERATORS) for each in term.match_expressions or ()]
    if not all(is_label_key(each.key) and all(map(is_label_value, each.values)) for each in labels):
        return NodeTerm(NOTHING)
    fields = [_requirement(each, NODE_OPERATORS) for each in term.match_fields or ()]
    return NodeTerm(_selector(labels), _selector(fields))


def node_affinity(
    selector: schema.StringMap | None,
    affinity: schema.NodeAffinity | None,
    os: schema.Named | None = None,
) -> NodeAffinity | None:
    """Kubelet refuses a pod for another `os`, though kube-scheduler does not look at it."""
    affinity = affinity or schema.NodeAffinity()
    required = None
    if affinity.required is not None:
        required = tuple(map(_node_term, affinity.required.node_selector_terms or ()))
    preferred = tuple(
        (each.weight, _node_term(each.preference))
        for each in affinity.preferred or ()
        if each.weight
    )
    wanted = Selector.of(schema.strings(selector))
    if os and (other := _OTHER_SYSTEM.get(os.name)):
        wanted = _selector((*wanted.requirements, Requirement("kubernetes.io/os", "NotIn", other)))
    if not wanted.requirements and required is None and not preferred:
        return None
    return NodeAffinity(wanted, required, preferred)


def _toleration(written: schema.Toleration) -> Toleration:
    operator = _known(written.operator or "Equal", TOLERATION_OPERATORS, "toleration operator")
    return Toleration(
        written.key or None,
        None if operator == "Exists" else written.value or "",
        _known(written.effect, EFFECTS, "taint effect") if written.effect else None,
        "Gt" if operator == "Gt" else "Lt" if operator == "Lt" else "Equal",
    )


def tolerations(written: Iterable[schema.Toleration]) -> tuple[Toleration, ...]:
    """Without those that a wider one makes needless."""
    found = set(map(_toleration, written))

    def covering(each: Toleration) -> set[Toleration]:
        fields = product((each.key, None), (each.value, None), (each.effect, None))
        wider = (Toleration(*it, "Equal" if it[1] is None else each.operator) for it in fields)
        return found.intersection(wider)

    return tuple(sorted((each for each in found if covering(each) == {each}), key=repr))


def _own_values(
    keys: Iterable[str] | None, operator: Operator, labels: Mapping[str, str]
) -> list[Requirement]:
    return [Requirement(key, operator, (labels[key],)) for key in keys or () if key in labels]


def pod_affinity(
    attracted: schema.PodAffinity | None,
    repelled: schema.PodAffinity | None,
    namespace: str,
    labels: Mapping[str, str],
) -> PodAffinity | None:
    """`labels` are what `matchLabelKeys` read. The API server merges those in once, when it
    creates the pod, so there are none to give for a pod that it has stored."""

    def term(written: schema.PodAffinityTerm) -> PodTerm:
        selector = label_selector(
            written.label_selector,
            *_own_values(written.match_label_keys, "In", labels),
            *_own_values(written.mismatch_label_keys, "NotIn", labels),
        )
        listed = tuple(sorted(set(written.namespaces or ())))
        if written.namespace_selector is None:
            pods = PodSet(selector, listed or (namespace,))
        else:
            pods = PodSet(selector, listed, label_selector(written.namespace_selector))
        return PodTerm(pods, written.topology_key or "")

    attracted, repelled = attracted or schema.PodAffinity(), repelled or schema.PodAffinity()
    affinity = PodAffinity(
        tuple(map(term, attracted.required or ())),
        tuple(map(term, repelled.required or ())),
        tuple(
            (sign * each.weight, term(each.pod_affinity_term))
            for sign, side in ((1, attracted), (-1, repelled))
            for each in side.preferred or ()
            if each.weight and each.pod_affinity_term
        ),
    )
    return None if affinity == PodAffinity() else affinity


def spread(
    constraints: Iterable[schema.SpreadConstraint], labels: Mapping[str, str]
) -> tuple[Spread, ...]:
    """The scheduler merges these `matchLabelKeys` itself, whether or not the API server did."""

    def honors(policy: str) -> bool:
        return _known(policy, INCLUSION_POLICIES, "node inclusion policy") == "Honor"

    def rule(each: schema.SpreadConstraint) -> Spread:
        action = _known(each.when_unsatisfiable, SPREAD_ACTIONS, "spread action")
        return Spread(
            each.topology_key or "",
            max(each.max_skew or 1, 1),
            label_selector(each.label_selector, *_own_values(each.match_label_keys, "In", labels)),
            "ScheduleAnyway" if action == "ScheduleAnyway" else "DoNotSchedule",
            each.min_domains or 1,
            honors(each.node_affinity_policy or "Honor"),
            honors(each.node_taints_policy or "Ignore"),
        )

    return tuple(map(rule, constraints))


def node_terms(selector: schema.NodeSelector) -> tuple[NodeTerm, ...]:
    try:
        affinity = node_affinity(None, schema.NodeAffinity(selector))
    except Unknown:
        return ()
    return (affinity.required or ()) if affinity else ()
