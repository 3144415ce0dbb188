"""What the API server does to a new pod: its defaults, then its admission plugins, in order.

Only pods that no API server has stored come here. A LimitRange or class that is in the input
now may be younger than a stored pod, and says nothing about it.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from berth.formats.kubernetes import schema
from berth.formats.kubernetes.pods.defaults import (
    with_container_defaults,
    with_pod_level_defaults,
    with_resources,
)
from berth.formats.kubernetes.pods.requests import limits_of, peak, requests_of
from berth.model.gangs import SYSTEM_CLASSES
from berth.model.quantities import Millis, read_list, show
from berth.model.refusal import Refusal
from berth.model.resources import CPU, MEMORY
from berth.model.versions import KubernetesVersion

NOT_READY_TAINTS = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")


class Admission:
    """Applies the input's LimitRanges, priority classes and runtime classes to new pods."""

    def __init__(
        self, objects: Iterable[schema.Object], version: KubernetesVersion | None = None
    ) -> None:
        self._sizes_pod_last = bool(version and version.minor >= 37)
        self._classes = {
            name: schema.PriorityClass(value=it.value) for name, it in SYSTEM_CLASSES.items()
        }
        self._runtimes: dict[str | None, schema.RuntimeClass] = {}
        self._limit_ranges: dict[str | None, list[schema.LimitRange]] = defaultdict(list)
        defaults = []
        for each in objects:
            if isinstance(each, schema.PriorityClass):
                self._classes[each.metadata.name or ""] = each
                if each.global_default:
                    defaults.append((each.value or 0, each.metadata.name or ""))
            elif isinstance(each, schema.RuntimeClass):
                self._runtimes[each.metadata.name] = each
            elif isinstance(each, schema.LimitRange):
                self._limit_ranges[each.metadata.namespace].append(each)
        _, self._default_class = min(defaults, default=(0, ""))

    def admit(self, spec: schema.PodSpec, namespace: str) -> tuple[schema.PodSpec, list[Refusal]]:
        """The spec as it would be stored, and why the plugins would refuse it."""
        limit_ranges = self._limit_ranges.get(namespace, ())
        spec = with_container_defaults(spec)
        spec = spec if self._sizes_pod_last else with_pod_level_defaults(spec)
        for limit_range in limit_ranges:
            spec = with_resources(spec, container_defaults(limit_range))
        spec = with_pod_level_defaults(spec) if self._sizes_pod_last else spec
        refusals: list[Refusal] = []
        spec = self._with_priority(spec, refusals)
        spec = self._with_runtime(_with_default_tolerations(spec), refusals)
        for limit_range in limit_ranges:
            refusals += violations(limit_range, spec)
        return spec, refusals

    def _with_priority(self, spec: schema.PodSpec, refusals: list[Refusal]) -> schema.PodSpec:
        """What no class at hand contradicts is believed: it marks a trimmed dump."""
        name = spec.priority_class_name or (self._default_class if spec.priority is None else "")
        class_ = self._classes.get(name)
        if class_ is None:
            if name and spec.priority is None:
                message = f'the PriorityClass "{name}" does not exist'
                refusals.append(Refusal("PriorityClassMissing", message))
            return spec
        value, policy = class_.value or 0, class_.preemption_policy or "PreemptLowerPriority"
        for field, own, given in (
            ("priority", spec.priority, value),
            ("preemptionPolicy", spec.preemption_policy, policy),
        ):
            if own not in (None, given):
                message = f'its {field} is {own}, but the PriorityClass "{name}" has {given}'
                refusals.append(Refusal("PriorityClassConflict", message, final=True))
        priority = value if spec.priority is None else spec.priority
        return replace(spec, priority=priority, priority_class_name=name, preemption_policy=policy)

    def _with_runtime(self, spec: schema.PodSpec, refusals: list[Refusal]) -> schema.PodSpec:
        """An overhead that no class at hand contradicts is believed, as a priority is."""
        name = spec.runtime_class_name
        runtime = self._runtimes.get(name)
        if runtime is None:
            if name and not spec.overhead:
                message = f'the RuntimeClass "{name}" does not exist'
                refusals.append(Refusal("RuntimeClassMissing", message))
            return spec
        overhead = runtime.overhead.pod_fixed if runtime.overhead else None
        scheduling = runtime.scheduling or schema.Scheduling()
        for conflict in _runtime_conflicts(spec, overhead, scheduling):
            message = f'its {conflict} differs from that of the RuntimeClass "{name}"'
            refusals.append(Refusal("RuntimeClassConflict", message, final=True))
        return replace(
            spec,
            overhead=overhead,
            node_selector=(spec.node_selector or {}) | (scheduling.node_selector or {}),
            tolerations=(spec.tolerations or ()) + (scheduling.tolerations or ()),
        )


def _runtime_conflicts(
    spec: schema.PodSpec, overhead: schema.ResourceList | None, scheduling: schema.Scheduling
) -> Iterator[str]:
    if spec.overhead and read_list(spec.overhead) != read_list(overhead):
        yield "overhead"
    own = schema.strings(spec.node_selector)
    for key, value in schema.strings(scheduling.node_selector).items():
        if own.get(key, value) != value:
            yield f'node selector for "{key}"'


def _with_default_tolerations(spec: schema.PodSpec) -> schema.PodSpec:
    own = spec.tolerations or ()
    covered = {each.key or None for each in own if (each.effect or "NoExecute") == "NoExecute"}
    added = tuple(
        schema.Toleration(key, "Exists", effect="NoExecute", toleration_seconds=300)
        for key in NOT_READY_TAINTS
        if covered.isdisjoint((key, None))
    )
    return replace(spec, tolerations=own + added)


def _items(limit_range: schema.LimitRange, type_: str) -> list[schema.LimitRangeItem]:
    items = limit_range.spec and limit_range.spec.limits
    return [item for item in items or () if item.type == type_]


def container_defaults(limit_range: schema.LimitRange) -> schema.Requirements:
    """A missing default limit is the maximum. A missing default request is the default limit,
    or else the minimum."""
    requests: schema.ResourceList = {}
    limits: schema.ResourceList = {}
    for item in _items(limit_range, "Container"):
        default = (item.max or {}) | (item.default or {})
        limits |= default
        requests |= (item.min or {}) | default | (item.default_request or {})
    return schema.Requirements(requests, limits)


def violations(limit_range: schema.LimitRange, spec: schema.PodSpec) -> Iterator[Refusal]:
    subjects = [
        (item, f'container "{container.name}"', requests_of(container), limits_of(container))
        for item in _items(limit_range, "Container")
        for container in (*(spec.containers or ()), *(spec.init_containers or ()))
    ]
    for item in _items(limit_range, "Pod"):
        requests = peak(spec, requests_of) | _cpu_and_memory(requests_of(spec))
        limits = peak(spec, limits_of) | _cpu_and_memory(limits_of(spec))
        subjects.append((item, "the pod", requests, limits))
    for item, subject, requests, limits in subjects:
        for found, allowed in _breaches(item, requests, limits):
            message = (
                f'{subject} has {found}; the LimitRange "{limit_range.metadata.name}" {allowed}'
            )
            yield Refusal("LimitRangeViolated", message, final=True)


def _cpu_and_memory(amounts: Millis) -> Millis:
    return {name: amounts[name] for name in (CPU, MEMORY) if name in amounts}


def _breaches(
    item: schema.LimitRangeItem, requests: Millis, limits: Millis
) -> Iterator[tuple[str, str]]:
    """What the subject has, and what the LimitRange wants instead."""

    def stated(name: str, side: str) -> str:
        amount = (requests if side == "request" else limits).get(name)
        return f"no {name} {side}" if amount is None else f"a {name} {side} of {show(name, amount)}"

    for name, least in read_list(item.min).items():
        wanted = f"requires at least {show(name, least)}"
        if requests.get(name, -1) < least:
            yield stated(name, "request"), wanted
        elif limits.get(name, least) < least:
            yield stated(name, "limit"), wanted
    for name, most in read_list(item.max).items():
        wanted = f"allows at most {show(name, most)}"
        if name not in limits or limits[name] > most:
            yield stated(name, "limit"), wanted
        elif requests.get(name, 0) > most:
            yield stated(name, "request"), wanted
    for name, ratio in read_list(item.max_limit_request_ratio).items():
        request, limit = requests.get(name), limits.get(name)
        if not request or not limit or limit * 1000 > request * ratio:
            found = f"{stated(name, 'request')} and {stated(name, 'limit')}"
            yield found, f"requires both, at a ratio of at most {ratio / 1000:g}"
