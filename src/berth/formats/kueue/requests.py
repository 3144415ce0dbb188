"""A pod template as a pod set: what Kueue charges for each pod, and which flavors it accepts."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from fractions import Fraction
from functools import reduce

import msgspec
from msgspec.structs import replace

from berth.formats.kubernetes import schema
from berth.formats.kubernetes.admission.plugins import container_defaults, violations
from berth.formats.kubernetes.pods import placement
from berth.formats.kubernetes.pods.defaults import with_defaults, with_resources, without_images
from berth.formats.kubernetes.pods.requests import is_pod_level, limits_of, peak, requests_of
from berth.formats.kueue.configuration import Configuration, DeviceClassMapping, ResourceRules
from berth.formats.topology import constraints, pod_sets
from berth.model.claims import ClaimTemplate
from berth.model.devices import DeviceClass
from berth.model.frozen import FrozenMap
from berth.model.quantities import Millis, read_list, show
from berth.model.refusal import Refusal, not_modelled
from berth.model.resources import CPU, MAX_AMOUNT, Resources
from berth.queues.kueue.values import PodSet


class Inadmissible(Exception):
    """A template that Kueue refuses, or of which Berth cannot tell the charge."""

    def __init__(self, refusal: Refusal) -> None:
        super().__init__(refusal.message)
        self.refusal = refusal


def in_units(resource: str, millis: int) -> int:
    return min(millis if resource == CPU else -(-millis // 1000), MAX_AMOUNT)


def amounts(millis: Millis) -> Resources:
    """Zeros are kept: a pod set that asks for none of a resource still gets its flavor."""
    return FrozenMap({name: in_units(name, max(each, 0)) for name, each in millis.items()})


class PodSets:
    """Reads templates under one Configuration, and lets equal ones share their values."""

    def __init__(self, config: Configuration, objects: Iterable[object]) -> None:
        """Of `objects`, it reads LimitRanges, RuntimeClasses, and the model's `ClaimTemplate`s
        and `DeviceClass`es."""
        rules = config.resources or ResourceRules()
        self._excluded = rules.exclude_resource_prefixes or ()
        self._transformations = {each.input: each for each in rules.transformations or ()}
        self._mappings = {
            name: mapping
            for mapping in rules.device_class_mappings or ()
            for name in mapping.device_class_names or ()
        }
        self.is_configured = bool(config.api_version)
        self._ranges: defaultdict[str | None, list[schema.LimitRange]] = defaultdict(list)
        self._overheads: dict[str | None, schema.ResourceList | None] = {}
        self._templates: dict[tuple[str, str | None], ClaimTemplate] = {}
        classes = []
        for each in objects:
            if isinstance(each, schema.LimitRange):
                self._ranges[each.metadata.namespace].append(each)
            elif isinstance(each, schema.RuntimeClass) and each.overhead:
                self._overheads[each.metadata.name] = each.overhead.pod_fixed
            elif isinstance(each, ClaimTemplate):
                self._templates[each.namespace, each.name] = each
            elif isinstance(each, DeviceClass) and each.extended_resource:
                classes.append(each)
        newest_last = sorted(classes, key=lambda each: (-each.created, each.name), reverse=True)
        self._served_by = {each.extended_resource: each.name for each in newest_last}
        self._known: dict[bytes, PodSet] = {}

    def read(self, name: str, count: int, template: schema.PodTemplate, namespace: str) -> PodSet:
        """Raises `Inadmissible`, or `QuantityError` for a bad amount."""
        spec = without_images(template.spec)
        is_local = spec.resource_claims or namespace in self._ranges
        shape = msgspec.json.encode((is_local and namespace, spec))
        if (known := self._known.get(shape)) is None:
            known = self._known[shape] = self._read(spec, namespace)
        try:
            topology = pod_sets.request_of(template.metadata)
        except pod_sets.InvalidRequest as fault:
            raise Inadmissible(constraints.refused_by_kueue(fault)) from None
        return replace(known, name=name, count=count, topology=topology)

    def _read(self, spec: schema.PodSpec, namespace: str) -> PodSet:
        wanted = spec.affinity.node_affinity if spec.affinity else None
        try:
            affinity = placement.node_affinity(spec.node_selector, wanted)
            tolerations = placement.tolerations(spec.tolerations or ())
        except placement.Unknown as phrase:
            raise Inadmissible(not_modelled(str(phrase))) from None
        # Unlike the API server, Kueue lets a LimitRange's default request beat a stated limit.
        ranges = self._ranges.get(namespace, ())
        spec = with_defaults(reduce(with_resources, map(container_defaults, ranges), spec))
        asked = self._asked(spec)
        charged = Counter(self._transformed(asked))
        for name in asked.keys() & self._served_by:
            charged.pop(name, None)
        for name in (it for it in asked if asked[it] and it in self._served_by):
            mapping = self._mappings.get(self._served_by[name])
            charged[_counted_as(mapping) if mapping else name] += asked[name]
        for name, count in self._devices(spec, namespace):
            charged[name] += count * 1000
        return PodSet(
            "", 0, amounts(charged), None, affinity, tolerations, fault=_fault(spec, ranges)
        )

    def _asked(self, spec: schema.PodSpec) -> Millis:
        total = peak(spec, requests_of)
        total |= {name: each for name, each in requests_of(spec).items() if is_pod_level(name)}
        overhead = spec.overhead or self._overheads.get(spec.runtime_class_name)
        return total | {it: total.get(it, 0) + n for it, n in read_list(overhead).items()}

    def _transformed(self, asked: Millis) -> Millis:
        asked = {name: each for name, each in asked.items() if not name.startswith(self._excluded)}
        kept, made = dict(asked), defaultdict[str, Fraction](Fraction)
        for name, millis in asked.items():
            if rule := self._transformations.get(name):
                times = Fraction(millis * asked.get(rule.multiply_by or "", 1000), 1000**2)
                for output, factor in read_list(rule.outputs).items():
                    made[output] += times * factor
                if rule.strategy == "Replace":
                    del kept[name]
        return kept | {it: kept.get(it, 0) + max(math.ceil(n), 0) for it, n in made.items()}

    def _devices(self, spec: schema.PodSpec, namespace: str) -> Iterator[tuple[str, int]]:
        for claim in spec.resource_claims or ():
            name = claim.resource_claim_template_name
            if not name:
                raise _refused(f'Kueue takes only claim templates, and "{claim.name}" is a claim')
            if (template := self._templates.get((namespace, name))) is None:
                raise _refused(f'its ResourceClaimTemplate "{name}" does not exist')
            for first, *others in template.spec.requests:
                if others or "/" in first.name or (first.count is None and not first.admin):
                    raise _refused(f'Kueue cannot count firstAvailable or All, which "{name}" has')
                if not first.admin:
                    yield self._resource_of(first.device_class), first.count or 0

    def _resource_of(self, device_class: str) -> str:
        if mapping := self._mappings.get(device_class):
            return _counted_as(mapping)
        subject = f'the DeviceClass "{device_class}"'
        if not self.is_configured:
            raise Inadmissible(
                not_modelled(f"the quota of {subject} without Kueue's Configuration")
            )
        raise _refused(f"{subject} is not in the deviceClassMappings of Kueue's Configuration")


def _fault(spec: schema.PodSpec, ranges: Iterable[schema.LimitRange]) -> str:
    for container in spec.every_container:
        requests = requests_of(container)
        for name, limit in limits_of(container).items():
            if requests[name] > limit:
                return (
                    f'under its LimitRange, Kueue finds that container "{container.name}"'
                    f" requests {show(name, requests[name])} of {name}, above its limit of"
                    f" {show(name, limit)}; state the request"
                )
    return next((it.message for each in ranges for it in violations(each, spec)), "")


def _counted_as(mapping: DeviceClassMapping) -> str:
    if mapping.sources:
        raise Inadmissible(not_modelled(f"Kueue's quota of {mapping.name} by counters or capacity"))
    return mapping.name or ""


def _refused(cause: str) -> Inadmissible:
    return Inadmissible(Refusal("NotAdmitted", cause))
