"""A LimitRange's defaults for containers, and its bounds on containers and pods."""

from collections.abc import Iterator

from berth.formats.kubernetes import schema
from berth.formats.kubernetes.pods.requests import limits_of, peak, requests_of
from berth.formats.kubernetes.quantities import Millis, read_list, show
from berth.model.refusal import Refusal
from berth.model.resources import CPU, MEMORY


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
