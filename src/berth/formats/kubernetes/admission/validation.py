"""Why the API server would refuse a well-formed pod, as far as the scheduling fields go.

Each rule judges one part of a spec, after admission has filled in its defaults.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from berth.formats.kubernetes import schema
from berth.formats.kubernetes.names import is_domain, is_domain_label, is_label_key, is_label_value
from berth.formats.kubernetes.pods.requests import (
    HUGE_PAGES,
    STANDARD_RESOURCES,
    is_pod_level,
    limits_of,
    peak,
    requests_of,
)
from berth.formats.kubernetes.schema import walk
from berth.model.demand import as_integer
from berth.model.quantities import QuantityError, show, to_millis
from berth.model.refusal import Refusal
from berth.model.resources import CPU, MEMORY, is_extended
from berth.model.selectors import Labels

Faults = Iterator[str]


@lru_cache(maxsize=1024)
def label_refusals(labels: Labels) -> tuple[Refusal, ...]:
    return tuple(Refusal("InvalidLabel", fault, final=True) for fault in _labels(labels))


def name_refusals(name: str, namespace: str) -> tuple[Refusal, ...]:
    faults = list(_short_name(namespace, "namespace"))
    if not is_domain(name):
        faults.append(
            f'"{name}" is not a valid name: use up to 253 of a-z, 0-9, and - or . between'
        )
    return tuple(Refusal("InvalidName", fault, final=True) for fault in faults)


def refusals(spec: schema.PodSpec, label_keys: Collection[str]) -> list[Refusal]:
    found = []
    for _, part in walk(spec):
        for code, rule in _RULES.get(type(part), ()):
            found += [(code, fault) for fault in rule(part)]
        if isinstance(part, schema.PodAffinityTerm | schema.SpreadConstraint):
            found += [("InvalidSelector", fault) for fault in _merged_keys(part, label_keys)]
    return [Refusal(code, fault, final=True) for code, fault in dict.fromkeys(found)]


def _repeated(items: Iterable[Any]) -> list[Any]:
    return [item for item, count in Counter(items).items() if count > 1]


def _short_name(name: str | None, role: str) -> Faults:
    if name and not is_domain_label(name):
        yield f'"{name}" is not a valid {role}: use up to 63 of a-z, 0-9, and - between'


def _key(key: str | None, role: str = "label key") -> Faults:
    if not key:
        yield f"a {role} is missing"
    elif not is_label_key(key):
        yield f'"{key}" is not a valid {role}'


def _values(values: Iterable[str | None]) -> Faults:
    for value in values:
        if not is_label_value(value or ""):
            yield f'"{value}" is not a valid label value'


def _labels(labels: Mapping[str, str | None] | None) -> Faults:
    for key, value in (labels or {}).items():
        yield from _key(key)
        yield from _values([value])


def _fills_pages(resource: str, millis: int) -> bool:
    with suppress(QuantityError):
        page = to_millis(resource.removeprefix(HUGE_PAGES))
        return page > 0 and -(-millis // 1000) * 1000 % page == 0
    return False


def _amounts(subject: str, holder: schema.Container | schema.PodSpec) -> Faults:
    requests, limits = requests_of(holder), limits_of(holder)
    for name, request in (limits | requests).items():
        asks, limit = f"{subject} requests {show(name, request)} of {name}", limits.get(name)
        pages = name.startswith(HUGE_PAGES)
        if not (name in STANDARD_RESOURCES or pages or ("/" in name and is_label_key(name))):
            yield f'{subject} names "{name}", which is neither standard nor of the form domain/name'
        elif is_extended(name) and request % 1000:
            yield f"{asks}, which comes only in whole units"
        elif pages and not _fills_pages(name, request):
            yield f"{asks}, which is not a whole number of pages"
        elif pages and {CPU, MEMORY}.isdisjoint(limits | requests):
            yield f"{asks}, which needs a cpu or memory request beside it"
        elif (pages or is_extended(name)) and request != limit:
            found = "it has none" if limit is None else f"that is {show(name, limit)}"
            yield f"{asks}, which must equal its limit, but {found}"
        elif limit is not None and request > limit:
            yield f"{asks}, above its limit of {show(name, limit)}"


def _pod_resources(spec: schema.PodSpec) -> Faults:
    requests, limits = requests_of(spec), limits_of(spec)
    yield from _amounts("the pod", spec)
    for name in limits | requests:
        if not is_pod_level(name):
            yield f"{name} cannot be set for the whole pod, only for a container"
    for name, needed in peak(spec, requests_of).items():
        if needed > requests.get(name, needed):
            asks = f"the pod requests {show(name, requests[name])} of {name}"
            yield f"{asks}, less than its containers' {show(name, needed)}"
    for container in spec.containers or ():
        for name, limit in limits_of(container).items():
            if limit > limits.get(name, limit):
                has = f'container "{container.name}" has a {name} limit of {show(name, limit)}'
                yield f"{has}, above the pod's {show(name, limits[name])}"


def _containers(spec: schema.PodSpec) -> Faults:
    if not spec.containers:
        yield "it has no containers"
    everyone = (*(spec.containers or ()), *(spec.init_containers or ()))
    for name in _repeated(each.name for each in everyone if each.name):
        yield f'it has two containers named "{name}"'


def _ports(spec: schema.PodSpec) -> Faults:
    together = [port for container in spec.containers or () for port in container.ports or ()]
    for ports in (together, *(each.ports or () for each in spec.init_containers or ())):
        opened = [(p.host_port, p.protocol or "TCP", p.host_ip or "") for p in ports if p.host_port]
        for number, protocol, _ in _repeated(opened):
            yield f"it opens host port {number}/{protocol} twice"
        for number, _, _ in opened:
            if not 0 < number < 2**16:
                yield f"host port {number} is not between 1 and 65535"
    for port in together if spec.host_network else ():
        if port.host_port != port.container_port:
            yield f"with hostNetwork, host port {port.host_port} must equal its containerPort"


def _gates(spec: schema.PodSpec) -> Faults:
    for name in _repeated(gate.name for gate in spec.scheduling_gates or ()):
        yield f'it has the scheduling gate "{name}" twice'


def _toleration(toleration: schema.Toleration) -> Faults:
    if toleration.key:
        yield from _key(toleration.key, "taint key")
    elif toleration.operator != "Exists":
        yield "a toleration without a key needs the operator Exists"
    if toleration.operator == "Exists" and toleration.value:
        yield "a toleration with the operator Exists cannot have a value"
    if toleration.toleration_seconds is not None and toleration.effect != "NoExecute":
        yield "tolerationSeconds needs the effect NoExecute"
    if toleration.operator not in ("Gt", "Lt"):
        yield from _values([toleration.value])
    elif as_integer(toleration.value or "") is None:
        yield f"the operator {toleration.operator} needs a whole number as its value"


def _expression(expression: schema.Expression) -> Faults:
    yield from _key(expression.key)
    count, subject = len(expression.values or ()), f'"{expression.key} {expression.operator}"'
    if expression.operator in ("In", "NotIn") and not count:
        yield f"{subject} needs values"
    elif expression.operator in ("Exists", "DoesNotExist") and count:
        yield f"{subject} cannot have values"
    elif expression.operator in ("Gt", "Lt") and count != 1:
        yield f"{subject} needs exactly one value"


def _label_selector(selector: schema.LabelSelector) -> Faults:
    yield from _labels(selector.match_labels)
    for expression in selector.match_expressions or ():
        yield from _expression(expression)
        yield from _values(expression.values or ())


def _required_nodes(selector: schema.NodeSelector) -> Faults:
    if not selector.node_selector_terms:
        yield "required node affinity needs at least one term"
    for term in selector.node_selector_terms or ():
        for expression in term.match_expressions or ():
            yield from _values(expression.values or ())


def _node_fields(term: schema.NodeSelectorTerm) -> Faults:
    for each in term.match_fields or ():
        shape = each.key, each.operator in ("In", "NotIn"), len(each.values or ())
        if shape != (schema.NODE_NAME_FIELD, True, 1):
            yield "matchFields takes only metadata.name, In or NotIn, and one value"


def _weight(term: schema.WeightedNodeTerm | schema.WeightedPodTerm) -> Faults:
    if not 1 <= (term.weight or 0) <= 100:
        yield f"a preference has the weight {term.weight or 0}, which is not between 1 and 100"
    if isinstance(term, schema.WeightedPodTerm) and term.pod_affinity_term is None:
        yield "a preference has no podAffinityTerm"


def _merged_keys(
    term: schema.PodAffinityTerm | schema.SpreadConstraint, labels: Collection[str]
) -> Faults:
    """The API server merges the keys first, and then refuses one that the selector has twice."""
    matched = term.match_label_keys or ()
    mismatched = term.mismatch_label_keys or () if isinstance(term, schema.PodAffinityTerm) else ()
    selector = term.label_selector
    if selector is None:
        if matched or mismatched:
            yield "matchLabelKeys and mismatchLabelKeys need a labelSelector"
        return
    for key in (*matched, *mismatched):
        yield from _key(key)
    used = [*(selector.match_labels or ()), *(e.key for e in selector.match_expressions or ())]
    for key in _repeated([*used, *(key for key in matched if key in labels)]):
        if key in matched:
            yield f'"{key}" is in both matchLabelKeys and the labelSelector'
    for key in matched:
        if key in mismatched:
            yield f'"{key}" is in both matchLabelKeys and mismatchLabelKeys'


def _spread(spec: schema.PodSpec) -> Faults:
    constraints = spec.topology_spread_constraints or ()
    for each in constraints:
        if not each.topology_key:
            yield "a topologyKey is missing"
        if (each.max_skew or 0) < 1:
            yield f"maxSkew is {each.max_skew or 0}, but must be at least 1"
        if each.min_domains is not None and each.min_domains < 1:
            yield f"minDomains is {each.min_domains}, but must be at least 1"
        if each.min_domains is not None and each.when_unsatisfiable != "DoNotSchedule":
            yield "minDomains needs whenUnsatisfiable: DoNotSchedule"
    for key, action in _repeated((c.topology_key, c.when_unsatisfiable) for c in constraints):
        yield f'it has two {action} spread constraints on "{key}"'


_RULES: dict[type, list[tuple[str, Callable[[Any], Faults]]]] = {
    schema.PodSpec: [
        ("InvalidContainers", _containers),
        ("InvalidResources", _pod_resources),
        ("InvalidPort", _ports),
        ("InvalidGate", _gates),
        ("InvalidSpread", _spread),
        ("InvalidSelector", lambda spec: _labels(spec.node_selector)),
    ],
    schema.Container: [
        ("InvalidResources", lambda each: _amounts(f'container "{each.name}"', each)),
        ("InvalidName", lambda each: _short_name(each.name, "container name")),
    ],
    schema.Toleration: [("InvalidToleration", _toleration)],
    schema.Expression: [("InvalidSelector", _expression)],
    schema.LabelSelector: [("InvalidSelector", _label_selector)],
    schema.NodeSelector: [("InvalidAffinity", _required_nodes)],
    schema.NodeSelectorTerm: [("InvalidAffinity", _node_fields)],
    schema.WeightedNodeTerm: [("InvalidAffinity", _weight)],
    schema.WeightedPodTerm: [("InvalidAffinity", _weight)],
    schema.PodAffinityTerm: [("InvalidAffinity", lambda t: _key(t.topology_key, "topologyKey"))],
}
