"""The defaults that the API server gives every pod. A trimmed dump may have lost them."""

from collections.abc import Callable

from msgspec.structs import replace

from berth.formats.kubernetes import schema
from berth.formats.kubernetes.pods.requests import (
    HUGE_PAGES,
    is_pod_level,
    limits_of,
    peak,
    requests_of,
)
from berth.model.quantities import Millis
from berth.model.resources import CPU, MEMORY


def with_defaults(spec: schema.PodSpec) -> schema.PodSpec:
    return with_pod_level_defaults(with_container_defaults(spec))


def with_container_defaults(spec: schema.PodSpec) -> schema.PodSpec:
    spec = _each_container(spec, _with_requests_from_limits)
    return _each_container(spec, _with_host_ports) if spec.host_network else spec


def with_resources(spec: schema.PodSpec, defaults: schema.Requirements) -> schema.PodSpec:
    """For what each container leaves unsaid."""
    return _each_container(spec, lambda container: _filled(container, defaults))


def without_images(spec: schema.PodSpec) -> schema.PodSpec:
    """No decision reads them, and jobs that differ in nothing else can then share their work."""
    return _each_container(spec, lambda container: replace(container, image=None))


def _each_container(
    spec: schema.PodSpec, change: Callable[[schema.Container], schema.Container]
) -> schema.PodSpec:
    return replace(
        spec,
        containers=tuple(map(change, spec.containers or ())),
        init_containers=tuple(map(change, spec.init_containers or ())),
    )


def _filled(container: schema.Container, defaults: schema.Requirements) -> schema.Container:
    own = container.resources or schema.Requirements()
    requests = (defaults.requests or {}) | (own.requests or {})
    limits = (defaults.limits or {}) | (own.limits or {})
    return replace(container, resources=replace(own, requests=requests, limits=limits))


def _with_requests_from_limits(container: schema.Container) -> schema.Container:
    limits = container.resources and container.resources.limits
    return _filled(container, schema.Requirements(requests=limits)) if limits else container


def _with_host_ports(container: schema.Container) -> schema.Container:
    ports = container.ports or ()
    opened = (replace(port, host_port=port.host_port or port.container_port) for port in ports)
    return replace(container, ports=tuple(opened))


def _written(amounts: Millis) -> schema.ResourceList:
    return {name: f"{millis}m" for name, millis in amounts.items()}


def with_pod_level_defaults(spec: schema.PodSpec) -> schema.PodSpec:
    """With pod-level limits, a missing pod-level request is the containers', or else the limit."""
    requests, limits = requests_of(spec), limits_of(spec)
    if not requests and not limits:
        return spec
    for name, amount in peak(spec, limits_of).items():
        if name.startswith(HUGE_PAGES) and name not in requests:
            limits.setdefault(name, amount)
    if limits:
        for name, amount in peak(spec, requests_of).items():
            if name in (CPU, MEMORY):
                requests.setdefault(name, amount)
        for name in filter(is_pod_level, limits):
            requests.setdefault(name, limits[name])
    return replace(spec, resources=schema.Requirements(_written(requests), _written(limits)))
