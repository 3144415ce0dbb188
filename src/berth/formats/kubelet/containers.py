"""What each container of a pod asks of kubelet's CPU, device and memory managers."""

from berth.formats.kubernetes import schema
from berth.formats.kubernetes.pods.requests import HUGE_PAGES, is_pod_level, limits_of, requests_of
from berth.model.cpus import Amounts, Containers, CpuRequest
from berth.model.frozen import FrozenMap, of_type
from berth.model.pod import Pod
from berth.model.resources import CPU, MEMORY

MIRROR = "kubernetes.io/config.mirror"
"""On a mirror pod, the static pod's own UID."""


def to_containers(spec: schema.PodSpec) -> Containers | None:
    """None for a pod that is not Guaranteed and asks for no device."""
    init, main = spec.init_containers or (), spec.containers or ()
    pod_level = any(map(is_pod_level, requests_of(spec) | limits_of(spec)))
    pinned = not pod_level and all(map(_requests_its_limits, init + main))
    asks = (
        *[
            CpuRequest(_amounts(each, pinned), "sidecar" if each.is_sidecar else "init")
            for each in init
        ],
        *[CpuRequest(_amounts(each, pinned)) for each in main],
    )
    if not any(ask.amounts for ask in asks):
        return None
    return Containers(tuple(each.name or "" for each in init + main), asks)


def is_guaranteed(pod: Pod) -> bool:
    """In the way that kubelet's managers require."""
    containers = of_type(Containers, pod.details)
    return containers is not None and MEMORY in containers.asks[0].amounts


def pinned_details(size: schema.ResourceList | None) -> tuple[Containers, ...]:
    """Those of a Guaranteed pod with one container of this size."""
    member = schema.Container(resources=schema.Requirements(requests=size, limits=size))
    return tuple(filter(None, [to_containers(schema.PodSpec((member,)))]))


def _requests_its_limits(container: schema.Container) -> bool:
    requests, limits = requests_of(container), limits_of(container)
    return all(requests.get(name) == limits.get(name, 0) > 0 for name in (CPU, MEMORY))


def _amounts(container: schema.Container, pinned: bool) -> Amounts:
    # Only a class's own resource may have a request without an equal limit.
    stated = limits_of(container) | requests_of(container)
    millis = {name: amount for name, amount in stated.items() if "/" in name}
    for name, amount in requests_of(container).items() if pinned else ():
        if name == MEMORY or name.startswith(HUGE_PAGES) or (name == CPU and not amount % 1000):
            millis[name] = amount
    return FrozenMap({name: -(-amount // 1000) for name, amount in millis.items()})
